//! The back end for systems without user namespaces.

use std::{
    collections::BTreeSet,
    io,
    net::Ipv4Addr,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use super::{
    areas::{FileArea, FileAreas},
    broker::{self, CommonBrokerState, HostResources, HostSharing, while_no_command_changes_files},
    loopback::{HostLoopback, Loopback},
    mirror::CacheMirror,
    routing::{ConnectionRouter, NameServer},
    starter::{CommandStarter, KeeperPlan},
};
use crate::{
    egress::{Proxy, ProxyCaller},
    sandbox::{
        Child, ChildStreams, MachineLayout, Program, SandboxOptions, SharedTemporaryFiles,
        TemporaryFiles,
        back_end::{BackEnd, BackEndSetup},
        caches::{self, ToolCache},
        environment,
        layer::PrivateLayer,
        software::paths_in,
    },
    sync::{Locked, blocking},
};

/// A full sandbox that is enforced by Landlock and the broker alone.
///
/// Its commands share the host's mounts, network and processes, so the broker also restricts them
/// to what they have created there.
pub struct BrokerAlone {
    starter: CommandStarter,
    layer: PrivateLayer,
    layout: Arc<MachineLayout>,
    proxy: Proxy,
    name_server: Arc<NameServer>,
    loopback: Arc<HostLoopback>,
    common: Arc<CommonBrokerState>,
    resources: Arc<HostResources>,
    caches: Vec<ToolCache>,
    /// The mirror for ordinary commands, then the one for elevated commands. Each is opened on
    /// first use.
    mirrors: [Mutex<Option<Arc<CacheMirror>>>; 2],
}

impl BrokerAlone {
    /// Claims a private layer, and starts the starter, the proxy and the name server.
    pub async fn start(setup: &BackEndSetup) -> io::Result<Self> {
        let starter = CommandStarter::start()?;
        let for_setup = setup.clone();
        let layer = blocking(move || for_setup.claim_layer(true)).await?;
        layer.link_trusted_git()?;
        let loopback = Arc::new(HostLoopback::default());
        let listen = || loopback.listen_for_commands((Ipv4Addr::LOCALHOST, 0).into());
        let caches = caches::find(setup.layout.home());
        let temporary_files = Arc::new(SharedTemporaryFiles::new()?);
        let in_place = caches_to_use_in_place(&caches, &setup.repository, &layer.mirror(false));
        Ok(Self {
            proxy: Proxy::serve(listen()?, setup.egress.clone())?,
            name_server: NameServer::serve_tcp(listen()?)?.into(),
            common: CommonBrokerState::new(TemporaryFiles::Shared(temporary_files.clone())).into(),
            resources: HostResources::new(temporary_files, in_place).into(),
            layout: setup.layout.clone(),
            mirrors: Default::default(),
            starter,
            layer,
            loopback,
            caches,
        })
    }

    /// Returns the mirror for this command, brought up to date.
    fn prepare_mirror(&self, options: &SandboxOptions) -> io::Result<Arc<CacheMirror>> {
        let mut opened = self.mirrors[usize::from(options.is_elevated)].locked();
        while_no_command_changes_files(|| {
            let mirror = match &*opened {
                Some(mirror) => mirror.clone(),
                None => {
                    let folders = Vec::from_iter(self.caches.iter().map(|cache| &*cache.folder));
                    let place = self.layer.mirror(options.is_elevated);
                    let mirror = CacheMirror::open(&place, self.layout.clone(), &folders)?;
                    opened.insert(mirror.into()).clone()
                }
            };
            mirror.refresh()?;
            if let Some(supervisor) = &options.supervisor {
                mirror.materialize_cache_roots(&**supervisor);
            }
            Ok(mirror)
        })
    }

    /// Points the program's cache variables, and an MCP server's `HOME`, at the mirror.
    fn point_at_mirror(
        &self,
        program: &mut Program,
        options: &SandboxOptions,
        mirror: &CacheMirror,
    ) {
        for cache in &self.caches {
            if !self.resources.is_used_in_place(&cache.folder)
                && !options.view.may_change(&cache.folder)
            {
                cache.redirect(mirror.root(), program);
            }
        }
        if options.has_own_home {
            let home = caches::private_path(mirror.root(), self.layout.home().path());
            program.set_variable("HOME", home);
        }
    }

    fn prepare_areas(
        &self,
        options: &SandboxOptions,
        mirror: &CacheMirror,
    ) -> io::Result<FileAreas> {
        let view = &options.view;
        let temporary_files = self.resources.temporary_files();
        let mut executable = self.layout.folders_with_programs();
        executable.extend(view.visible.keys().cloned());
        let on_path = paths_in("PATH");
        let known = executable.iter().chain(&view.existence_only).chain(view.restrictions.keys());
        for path in known.chain(&on_path) {
            temporary_files.reserve(path);
        }
        executable.extend(temporary_files.shared_folders().iter().cloned());
        executable.push(mirror.root().into());

        let mut areas = FileAreas::without_namespaces(executable, temporary_files.clone());
        let temporary_folder = temporary_files.own_folder()?;
        areas.add(temporary_folder.into(), FileArea::Scratch);
        areas.add(mirror.root().into(), FileArea::Mirrored);
        for folder in view.outermost_writable() {
            areas.add(folder.clone(), FileArea::Persistent(folder.clone()));
        }
        Ok(areas)
    }
}

impl BackEnd for BrokerAlone {
    fn spawn(
        &self,
        mut program: Program,
        options: &SandboxOptions,
        caller: ProxyCaller,
        streams: ChildStreams,
    ) -> io::Result<Child> {
        let supervisor = options.supervisor.clone().ok_or(io::ErrorKind::InvalidInput)?;
        let pass = Arc::new(self.proxy.register(caller));
        let temporary_folder = self.resources.temporary_files().own_folder()?;
        let home = self.layout.home().path();
        environment::set_for_sandbox(&mut program.env, home, temporary_folder, &pass.url());
        if options.is_elevated {
            environment::put_first_on_path(&mut program.env, &self.layer.trusted_programs());
        }
        let mirror = self.prepare_mirror(options)?;
        self.point_at_mirror(&mut program, options, &mirror);

        let areas = self.prepare_areas(options, &mirror)?;
        let (handover, for_child) = UnixStream::pair()?;
        let plan = KeeperPlan {
            program,
            executable: areas.executable().iter().map(Into::into).collect(),
            max_processes: options.limits.processes,
        };
        let (child, keeper) = self.starter.spawn(&plan, streams, for_child)?;
        let router = ConnectionRouter {
            loopback: Loopback::Shared,
            host_loopback: self.loopback.clone(),
            name_server: self.name_server.clone(),
            pass: Arc::downgrade(&pass),
            runtime: tokio::runtime::Handle::current(),
        };
        let setup = broker::BrokerSetup {
            areas,
            common: self.common.clone(),
            supervisor,
            router,
            limits: options.limits,
            sharing: Some(HostSharing::new(self.resources.clone(), mirror, keeper)),
        };
        Ok(child.with_resource(broker::start(handover, setup)?).with_resource(pass))
    }

    fn temporary_files(&self) -> Option<TemporaryFiles> {
        Some(TemporaryFiles::Shared(self.resources.temporary_files().clone()))
    }

    fn clean_up(&self) {
        while_no_command_changes_files(|| self.resources.remove_all());
    }

    fn listening_ports(&self) -> Vec<u16> {
        let is_weirs =
            |port| port == self.proxy.port() || Some(port) == self.name_server.tcp_port();
        self.loopback.own_ports().into_iter().filter(|&port| !is_weirs(port)).collect()
    }
}

impl Drop for BrokerAlone {
    /// Cleans up now, since a broker's thread may keep the resources alive until weir exits.
    fn drop(&mut self) {
        self.clean_up();
    }
}

/// Returns the caches that commands should read at their real path instead of through the mirror.
/// cargo and pnpm store that path in the project, and would redo all their work if it changed.
fn caches_to_use_in_place(
    caches: &[ToolCache],
    project: &Path,
    mirror: &Path,
) -> BTreeSet<PathBuf> {
    let is_needed = |cache: &&ToolCache| match cache.variable {
        "CARGO_HOME" => project.join("target").exists(),
        "PNPM_HOME" => {
            let installed = std::fs::read_to_string(project.join("node_modules/.modules.yaml"));
            !installed.is_ok_and(|installed| installed.contains(&*mirror.to_string_lossy()))
        }
        _ => false,
    };
    caches.iter().filter(is_needed).filter_map(|cache| cache.folder.canonicalize().ok()).collect()
}
