//! The back end for systems with no user namespaces, where Landlock and the broker do it all.
//!
//! Its commands share the host's mounts, network and processes, so the broker also keeps them to what they have made.

use std::{
    collections::BTreeSet,
    io,
    net::Ipv4Addr,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use super::{
    areas::{Area, Areas},
    broker::{self, Commons, Neighbours, Sharing, while_no_command_changes_files},
    loopback::{HostLoopback, Loopback},
    mirror::Mirror,
    routing::{Directory, Router},
    starter::{Starter, UnenclosedPlan},
};
use crate::{
    egress::{Caller, Proxy},
    sandbox::{
        Child, Confined, Program, SharedTemporaryFiles, Streams, Surface, TemporaryFiles,
        back_end::{BackEnd, Site},
        caches::{self, Cache},
        environment,
        layer::Layer,
        software::paths_in,
    },
    sync::{Locked, blocking},
};

pub struct Unenclosed {
    starter: Starter,
    layer: Layer,
    surface: Arc<Surface>,
    proxy: Proxy,
    directory: Arc<Directory>,
    loopback: Arc<HostLoopback>,
    commons: Arc<Commons>,
    neighbours: Arc<Neighbours>,
    caches: Vec<Cache>,
    /// By whether it is the one of elevated commands. Each is opened on first use.
    mirrors: [Mutex<Option<Arc<Mirror>>>; 2],
}

impl Unenclosed {
    pub async fn start(site: &Site) -> io::Result<Self> {
        let starter = Starter::start()?;
        let for_setup = site.clone();
        let layer = blocking(move || for_setup.claim_layer(true)).await?;
        layer.pin_git()?;
        let loopback = Arc::new(HostLoopback::default());
        let listen = || loopback.listen_for_commands((Ipv4Addr::LOCALHOST, 0).into());
        let caches = caches::find(site.surface.home());
        let temporary_files = Arc::new(SharedTemporaryFiles::new()?);
        let in_place = caches_to_use_in_place(&caches, &site.repository, &layer.mirror(false));
        Ok(Self {
            proxy: Proxy::serve(listen()?, site.egress.clone())?,
            directory: Directory::serve_streams(listen()?)?.into(),
            commons: Commons::new(TemporaryFiles::Shared(temporary_files.clone())).into(),
            neighbours: Neighbours::new(temporary_files, in_place).into(),
            surface: site.surface.clone(),
            mirrors: Default::default(),
            starter,
            layer,
            loopback,
            caches,
        })
    }

    fn mirror_for(&self, confined: &Confined) -> io::Result<Arc<Mirror>> {
        let mut opened = self.mirrors[usize::from(confined.is_elevated)].locked();
        while_no_command_changes_files(|| {
            let mirror = match &*opened {
                Some(mirror) => mirror.clone(),
                None => {
                    let folders = Vec::from_iter(self.caches.iter().map(|cache| &*cache.folder));
                    let place = self.layer.mirror(confined.is_elevated);
                    opened
                        .insert(Mirror::open(&place, self.surface.clone(), &folders)?.into())
                        .clone()
                }
            };
            mirror.refresh()?;
            if let Some(supervisor) = &confined.supervisor {
                mirror.unfold_tops_of_caches(&**supervisor);
            }
            Ok(mirror)
        })
    }

    fn send_to_mirror(&self, program: &mut Program, confined: &Confined, mirror: &Mirror) {
        for cache in &self.caches {
            if !self.neighbours.is_used_in_place(&cache.folder)
                && !confined.view.may_change(&cache.folder)
            {
                cache.send_to(mirror.root(), program);
            }
        }
        if confined.has_own_home {
            let home = caches::counterpart(mirror.root(), self.surface.home().path());
            program.set_variable("HOME", home);
        }
    }

    fn areas(&self, confined: &Confined, mirror: &Mirror) -> io::Result<Areas> {
        let (view, temporary_files) = (&confined.view, self.neighbours.temporary_files());
        let mut executable = self.surface.folders_with_programs();
        executable.extend(view.shown.keys().cloned());
        let on_path = paths_in("PATH");
        let known = executable.iter().chain(&view.present).chain(view.guards.keys());
        for path in known.chain(&on_path) {
            temporary_files.reserve(path);
        }
        executable.extend(temporary_files.shared_folders().iter().cloned());
        executable.push(mirror.root().into());

        let mut areas = Areas::on_the_host(executable, temporary_files.clone());
        let temporary_folder = temporary_files.own_folder()?;
        areas.add(temporary_folder.into(), Area::Scratch);
        areas.add(mirror.root().into(), Area::Mirrored);
        for folder in view.outermost_writable() {
            areas.add(folder.clone(), Area::Lasting(folder.clone()));
        }
        Ok(areas)
    }
}

impl BackEnd for Unenclosed {
    fn spawn(
        &self,
        mut program: Program,
        confined: &Confined,
        caller: Caller,
        streams: Streams,
    ) -> io::Result<Child> {
        let supervisor = confined.supervisor.clone().ok_or(io::ErrorKind::InvalidInput)?;
        let pass = Arc::new(self.proxy.admit(caller));
        let temporary_folder = self.neighbours.temporary_files().own_folder()?;
        let home = self.surface.home().path();
        environment::enclose(&mut program.env, home, temporary_folder, &pass.url());
        if confined.is_elevated {
            environment::put_first_on_path(&mut program.env, &self.layer.pinned_programs());
        }
        let mirror = self.mirror_for(confined)?;
        self.send_to_mirror(&mut program, confined, &mirror);

        let areas = self.areas(confined, &mirror)?;
        let (handover, for_child) = UnixStream::pair()?;
        let plan = UnenclosedPlan {
            program,
            executable: areas.executable().iter().map(Into::into).collect(),
            most_processes: confined.limits.processes,
        };
        let (child, keeper) = self.starter.spawn(&plan, streams, for_child)?;
        let router = Router {
            loopback: Loopback::Shared,
            host_loopback: self.loopback.clone(),
            directory: self.directory.clone(),
            pass: Arc::downgrade(&pass),
            runtime: tokio::runtime::Handle::current(),
        };
        let duties = broker::Duties {
            areas,
            commons: self.commons.clone(),
            supervisor,
            router,
            limits: confined.limits,
            sharing: Some(Sharing::new(self.neighbours.clone(), mirror, keeper)),
        };
        Ok(child.owning(broker::start(handover, duties)?).owning(pass))
    }

    fn temporary_files(&self) -> Option<TemporaryFiles> {
        Some(TemporaryFiles::Shared(self.neighbours.temporary_files().clone()))
    }

    fn clear_away(&self) {
        while_no_command_changes_files(|| self.neighbours.clear_away());
    }

    fn listening_ports(&self) -> Vec<u16> {
        let mut ports = self.loopback.own_ports();
        ports.retain(|&port| {
            port != self.proxy.port() && Some(port) != self.directory.stream_port()
        });
        ports
    }
}

impl Drop for Unenclosed {
    /// A broker's thread may hold on to these until weir has gone.
    fn drop(&mut self) {
        self.clear_away();
    }
}

/// cargo and pnpm write the path of their cache into a project, and would do all their work again for another path.
fn caches_to_use_in_place(caches: &[Cache], project: &Path, mirror: &Path) -> BTreeSet<PathBuf> {
    let is_needed = |cache: &&Cache| match cache.variable {
        "CARGO_HOME" => project.join("target").exists(),
        "PNPM_HOME" => {
            let installed = std::fs::read_to_string(project.join("node_modules/.modules.yaml"));
            !installed.is_ok_and(|installed| installed.contains(&*mirror.to_string_lossy()))
        }
        _ => false,
    };
    caches.iter().filter(is_needed).filter_map(|cache| cache.folder.canonicalize().ok()).collect()
}
