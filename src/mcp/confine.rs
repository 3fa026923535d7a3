//! A stdio server's sandbox, and where it may connect.

use std::{
    path::Path,
    sync::{Arc, Once},
};

use super::{Surroundings, stdio::Bounds};
use crate::{
    config::{self, ServerSandbox},
    egress::{Addresses, Caller, Cause, Channel, Egress, Status, Verdict},
    error::{Error, Result},
    proof,
    protocol::Ask,
    sandbox::{Confined, Kind, Program, Site, name_of_service},
    types::{Host, HostPattern},
    workspace::ServerSupervisor,
};

/// Each server has a sandbox of its own, so that no command can write what it runs.
pub(super) async fn confine(
    config: &config::Server,
    terms: &ServerSandbox,
    program: &mut Program,
    around: &Surroundings,
) -> Result<Bounds> {
    let (workspace, layers) =
        (around.workspace.clone(), around.state.join("servers").join(&config.identity()[..16]));
    let local = terms
        .hosts
        .iter()
        .filter_map(HostPattern::only_host)
        .filter(Host::is_loopback)
        .collect::<Vec<_>>();
    let (surface, egress) = (workspace.surface().clone(), around.egress.clone());
    let site = Site { surface, layers, repository: "/".into(), egress };
    let sandbox = proof::start_sandbox(Kind::FOR_SERVERS, &site, workspace.state_folder()).await;
    if sandbox.kind().is_none() {
        let why = sandbox.shortfall().unwrap_or_default();
        let problem = format!("its `sandbox` cannot be enforced: {why}. `weir doctor` has the fix");
        return Err(Error::failed(problem));
    }
    sandbox.bring_in(local.clone());
    let paths = terms.paths.clone();
    let view = crate::sync::blocking(move || workspace.server_view(&paths)).await;
    let mut view = view
        .map_err(|error| Error::usage("a path of its `sandbox` cannot be used").because(error))?;
    if let Some(own) = Some(Path::new(&program.command))
        .filter(|path| path.is_absolute())
        .and_then(|path| path.canonicalize().ok())
        && !view.shows(&own)
    {
        program.command = own.clone().into();
        view.show(own, false);
    }
    if !view.shows(program.cwd.as_ref()) {
        program.cwd = "/tmp".into();
    }
    let hosts = Hosts {
        server: config.name.clone(),
        allowed: terms.hosts.clone(),
        local_services: local,
        egress: around.egress.clone(),
        ask: around.ask.clone(),
        warned: Once::new(),
    };
    let mut confined = Confined { view, has_own_home: true, ..Confined::default() };
    if sandbox.strength().has_broker() {
        confined.supervisor =
            Some(Arc::new(ServerSupervisor::new(around.workspace.clone(), confined.view.clone())));
    }
    Ok(Bounds::Confined { sandbox: sandbox.into(), confined, hosts: hosts.into() })
}

/// Where a confined server may connect. It never asks: the config has said it all.
pub(super) struct Hosts {
    server: String,
    allowed: Vec<HostPattern>,
    local_services: Vec<Host>,
    egress: Egress,
    ask: Ask,
    warned: Once,
}

impl Hosts {
    pub fn caller(self: &Arc<Self>) -> Caller {
        let hosts = self.clone();
        Caller {
            channel: Channel::Mcp,
            cause: Cause::of_server(&self.server),
            decide: Box::new(move |host| Box::pin(std::future::ready(hosts.decide(&host)))),
        }
    }

    fn decide(&self, host: &Host) -> Verdict {
        let host = &name_of_service(host.clone(), &self.local_services);
        let matching = self.allowed.iter().filter(|pattern| pattern.matches(host));
        match matching.map(HostPattern::is_exact).max() {
            Some(true) => Ok(Addresses::Any),
            Some(false) if !host.is_plainly_private() => Ok(Addresses::Public),
            _ => {
                self.warned.call_once(|| self.ask.warn(format!("MCP server {}: {host} was blocked, since its `sandbox.hosts` does not name it", self.server)));
                self.egress
                    .note(Channel::Mcp, Some(host), Cause::of_server(&self.server), Status::Blocked)
                    .map_err(Error::wrap)?;
                Err(Error::failed("the server's `sandbox.hosts` does not name it"))
            }
        }
    }
}
