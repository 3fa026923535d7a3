//! The back end with namespaces: a private network, `/tmp` and home, which the commands of one session share.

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
    Holder, broker,
    loopback::{HostLoopback, Loopback},
    machine,
    plan::{Backing, Overlay, PINNED_PROGRAMS, Stage},
    routing::{Directory, Router},
    skeleton,
};
use crate::{
    egress::{Caller, Proxy},
    sandbox::{
        Child, Confined, Program, Streams, Surface, TemporaryFiles,
        back_end::{BackEnd, Site},
        environment, find_program,
        layer::Layer,
    },
    sync::{Locked, blocking},
    types::Host,
};

pub struct Enclosure {
    holder: Arc<Holder>,
    layer: Layer,
    surface: Arc<Surface>,
    proxy: Proxy,
    /// The ports of the host that have been brought in.
    brought_in: Mutex<HashSet<u16>>,
    /// Absent where this system cannot run the file broker, and for an MCP server.
    brokers: Option<Brokers>,
}

/// What the commands that have a broker share.
pub struct Brokers {
    commons: Arc<broker::Commons>,
    directory: Arc<Directory>,
    host_loopback: Arc<HostLoopback>,
    pub overlays: Vec<(Overlay, Backing)>,
    /// Each stays brought in, since its mount leaves an empty place behind that would pass for the file itself.
    pub entries_of_host_tmp: Mutex<HashSet<PathBuf>>,
}

impl Enclosure {
    pub async fn start(site: &Site, has_broker: bool) -> io::Result<Self> {
        let for_setup = site.clone();
        let prepare = move || {
            let (layer, surface) = (for_setup.claim_layer(has_broker)?, &for_setup.surface);
            let overlays =
                if has_broker { machine::overlays(surface) } else { skeleton::overlays(surface) };
            let links = surface.links.iter().map(|(link, target)| (link.into(), target.into()));
            let (holder, backings) = Holder::start(&Stage {
                folder: layer.folder().into(),
                links: links.collect(),
                overlays: overlays.clone(),
                real_git: find_program("git").ok().map(Into::into),
            })?;
            Ok((Arc::new(holder), layer, overlays.into_iter().zip(backings).collect()))
        };
        let (holder, layer, overlays) = blocking(prepare).await?;
        let listener = Loopback::Private(holder.clone()).listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let proxy = Proxy::serve(listener, site.egress.clone())?;
        let mut brokers = None;
        if has_broker {
            let temporary_files = TemporaryFiles::Private(layer.temporary_folder().into());
            brokers = Some(Brokers {
                commons: broker::Commons::new(temporary_files).into(),
                directory: Directory::serve_datagrams(&holder)?.into(),
                host_loopback: Arc::default(),
                overlays,
                entries_of_host_tmp: Mutex::default(),
            });
        }
        let (surface, brought_in) = (site.surface.clone(), Mutex::default());
        Ok(Self { holder, layer, surface, proxy, brought_in, brokers })
    }

    fn loopback(&self) -> Loopback {
        Loopback::Private(self.holder.clone())
    }
}

impl BackEnd for Enclosure {
    fn spawn(
        &self,
        mut program: Program,
        confined: &Confined,
        caller: Caller,
        streams: Streams,
    ) -> io::Result<Child> {
        let (surface, layer) = (&self.surface, &self.layer);
        let pass = Arc::new(self.proxy.admit(caller));
        environment::enclose(&mut program.env, surface.home().path(), "/tmp".as_ref(), &pass.url());
        if confined.is_elevated {
            environment::put_first_on_path(&mut program.env, PINNED_PROGRAMS.as_ref());
        }
        let Some((brokers, supervisor)) = self.brokers.as_ref().zip(confined.supervisor.clone())
        else {
            environment::send_node_to_proxy(&mut program.env);
            let plan = skeleton::command(program, confined, surface, layer);
            return Ok(Child::confined(self.holder.spawn(&plan, streams, None)?)?.owning(pass));
        };
        let (plan, areas) = machine::command(program, confined, surface, layer, brokers);
        let router = Router {
            loopback: self.loopback(),
            host_loopback: brokers.host_loopback.clone(),
            directory: brokers.directory.clone(),
            pass: Arc::downgrade(&pass),
            runtime: tokio::runtime::Handle::current(),
        };
        let (handover, for_init) = UnixStream::pair()?;
        let child = Child::confined(self.holder.spawn(&plan, streams, Some(for_init))?)?;
        let (commons, limits) = (brokers.commons.clone(), confined.limits);
        let duties = broker::Duties { areas, commons, supervisor, router, limits, sharing: None };
        Ok(child.owning(broker::start(handover, duties)?).owning(pass))
    }

    fn temporary_files(&self) -> Option<TemporaryFiles> {
        self.brokers.as_ref().map(|_| TemporaryFiles::Private(self.layer.temporary_folder().into()))
    }

    fn has_died(&self) -> bool {
        !self.holder.is_running()
    }

    fn bring_in(&self, services: Vec<Host>) {
        for host in services.into_iter().filter(|_| self.brokers.is_none()) {
            // A port that a job is using stays the job's, and is tried again for the next command.
            if !self.brought_in.locked().contains(&host.port())
                && let Ok(listener) =
                    self.loopback().listen((Ipv4Addr::LOCALHOST, host.port()).into())
            {
                self.brought_in.locked().insert(host.port());
                self.proxy.forward(listener, host);
            }
        }
    }

    fn listening_ports(&self) -> Vec<u16> {
        let is_weirs =
            |port: &u16| *port == self.proxy.port() || self.brought_in.locked().contains(port);
        self.holder.listening_ports().into_iter().filter(|port| !is_weirs(port)).collect()
    }

    fn private_socket(&self, address: IpAddr) -> Option<io::Result<TcpSocket>> {
        Some(self.loopback().socket_for(address))
    }
}
