//! The back end that uses namespaces.

use std::{
    collections::HashSet,
    io,
    net::{IpAddr, Ipv4Addr},
    os::unix::net::UnixStream,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use tokio::net::TcpSocket;

use super::{
    NamespaceHolder, broker,
    loopback::{HostLoopback, Loopback},
    plan::{OverlayBacking, OverlayPlan, REAL_GIT_FOLDER, StagePlan},
    routing::{ConnectionRouter, NameServer},
    with_broker, without_broker,
};
use crate::{
    egress::{Proxy, ProxyCaller},
    sandbox::{
        Child, ChildStreams, MachineLayout, Program, SandboxOptions, TemporaryFiles,
        back_end::{BackEnd, BackEndSetup},
        environment, find_program,
        layer::PrivateLayer,
    },
    sync::{Locked, blocking},
    types::Host,
};

/// A sandbox with a private network, `/tmp` and home folder, which all commands of a session share.
///
/// A holder process owns the namespaces and starts each command in them. Where the system allows,
/// each command also gets a file broker.
pub struct NamespaceBackEnd {
    holder: Arc<NamespaceHolder>,
    layer: PrivateLayer,
    layout: Arc<MachineLayout>,
    proxy: Proxy,
    /// The host's ports that are forwarded into the private network.
    forwarded_ports: Mutex<HashSet<u16>>,
    /// Absent where this system cannot run the file broker, and for an MCP server.
    brokers: Option<BrokerSupport>,
}

/// The state that a [`NamespaceBackEnd`] needs only when its commands have a broker.
pub struct BrokerSupport {
    common: Arc<broker::CommonBrokerState>,
    name_server: Arc<NameServer>,
    host_loopback: Arc<HostLoopback>,
    /// Each planned overlay, and where it turned out to store its writes.
    pub overlays: Vec<(OverlayPlan, OverlayBacking)>,
    /// The entries of the host's `/tmp` that are mounted into the private one. Later commands get
    /// them too, because a mount leaves an empty mount point that would pass for the real file.
    pub entries_of_host_tmp: Mutex<HashSet<PathBuf>>,
}

impl NamespaceBackEnd {
    /// Claims a private layer, and starts the holder, the proxy and, if `has_broker`, the name
    /// server.
    pub async fn start(setup: &BackEndSetup, has_broker: bool) -> io::Result<Self> {
        let for_setup = setup.clone();
        let prepare = move || {
            let layer = for_setup.claim_layer(has_broker)?;
            let layout = &for_setup.layout;
            let overlays = if has_broker {
                with_broker::overlays(layout)
            } else {
                without_broker::overlays(layout)
            };
            let links = layout.links.iter().map(|(link, target)| (link.into(), target.into()));
            let (holder, backings) = NamespaceHolder::start(&StagePlan {
                folder: layer.folder().into(),
                links: links.collect(),
                overlays: overlays.clone(),
                real_git: find_program("git").ok().map(Into::into),
            })?;
            Ok((Arc::new(holder), layer, overlays.into_iter().zip(backings).collect()))
        };
        let (holder, layer, overlays) = blocking(prepare).await?;
        let listener = Loopback::Private(holder.clone()).listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let proxy = Proxy::serve(listener, setup.egress.clone())?;
        let mut brokers = None;
        if has_broker {
            let temporary_files = TemporaryFiles::Private(layer.temporary_folder().into());
            brokers = Some(BrokerSupport {
                common: broker::CommonBrokerState::new(temporary_files).into(),
                name_server: NameServer::serve_udp(&holder)?.into(),
                host_loopback: Arc::default(),
                overlays,
                entries_of_host_tmp: Mutex::default(),
            });
        }
        let layout = setup.layout.clone();
        Ok(Self { holder, layer, layout, proxy, forwarded_ports: Mutex::default(), brokers })
    }

    fn loopback(&self) -> Loopback {
        Loopback::Private(self.holder.clone())
    }
}

impl BackEnd for NamespaceBackEnd {
    fn spawn(
        &self,
        mut program: Program,
        options: &SandboxOptions,
        caller: ProxyCaller,
        streams: ChildStreams,
    ) -> io::Result<Child> {
        let Self { layout, layer, .. } = self;
        let pass = Arc::new(self.proxy.register(caller));
        environment::set_for_sandbox(
            &mut program.env,
            layout.home().path(),
            "/tmp".as_ref(),
            &pass.url(),
        );
        if options.is_elevated {
            environment::put_first_on_path(&mut program.env, REAL_GIT_FOLDER.as_ref());
        }
        let Some((brokers, supervisor)) = self.brokers.as_ref().zip(options.supervisor.clone())
        else {
            environment::send_node_to_proxy(&mut program.env);
            let plan = without_broker::plan_command(program, options, layout, layer);
            return Ok(
                Child::from_socket(self.holder.spawn(&plan, streams, None)?)?.with_resource(pass)
            );
        };
        let (plan, areas) = with_broker::plan_command(program, options, layout, layer, brokers);
        let router = ConnectionRouter {
            loopback: self.loopback(),
            host_loopback: brokers.host_loopback.clone(),
            name_server: brokers.name_server.clone(),
            pass: Arc::downgrade(&pass),
            runtime: tokio::runtime::Handle::current(),
        };
        let (handover, for_init) = UnixStream::pair()?;
        let child = Child::from_socket(self.holder.spawn(&plan, streams, Some(for_init))?)?;
        let common = brokers.common.clone();
        let limits = options.limits;
        let setup =
            broker::BrokerSetup { areas, common, supervisor, router, limits, sharing: None };
        Ok(child.with_resource(broker::start(handover, setup)?).with_resource(pass))
    }

    fn temporary_files(&self) -> Option<TemporaryFiles> {
        self.brokers.as_ref().map(|_| TemporaryFiles::Private(self.layer.temporary_folder().into()))
    }

    fn has_died(&self) -> bool {
        !self.holder.is_running()
    }

    fn forward_local_ports(&self, services: Vec<Host>) {
        if self.brokers.is_some() {
            return;
        }
        for host in services {
            let address = (Ipv4Addr::LOCALHOST, host.port()).into();
            // If a job is using the port, it keeps it, and the next command tries again.
            if !self.forwarded_ports.locked().contains(&host.port())
                && let Ok(listener) = self.loopback().listen(address)
            {
                self.forwarded_ports.locked().insert(host.port());
                self.proxy.forward(listener, host);
            }
        }
    }

    fn listening_ports(&self) -> Vec<u16> {
        let is_weirs =
            |port: &u16| *port == self.proxy.port() || self.forwarded_ports.locked().contains(port);
        self.holder.listening_ports().into_iter().filter(|port| !is_weirs(port)).collect()
    }

    fn private_socket(&self, address: IpAddr) -> Option<io::Result<TcpSocket>> {
        Some(self.loopback().socket_for(address))
    }
}
