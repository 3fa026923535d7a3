//! A stdio server's sandbox, and the hosts that it may connect to.

use std::{
    path::Path,
    sync::{Arc, Once},
};

use super::{McpContext, stdio::ServerIsolation};
use crate::{
    config::{self, ServerSandbox},
    egress::{
        AllowedAddresses, Egress, EgressCause, EgressChannel, EgressStatus, HostDecision,
        ProxyCaller,
    },
    error::{Error, Result},
    proof,
    protocol::Ask,
    sandbox::{BackEndKind, BackEndSetup, Program, SandboxOptions, allowed_loopback_name},
    types::{Host, HostPattern},
    workspace::ServerSupervisor,
};

/// Starts a sandbox for a server, and adjusts `program` to run in it. Each server has its own
/// sandbox, so that no command can modify the code that the server runs.
pub(super) async fn prepare_sandbox(
    config: &config::ServerConfig,
    settings: &ServerSandbox,
    program: &mut Program,
    context: &McpContext,
) -> Result<ServerIsolation> {
    let workspace = context.workspace.clone();
    let hosts = settings.hosts.iter().filter_map(HostPattern::only_host);
    let local_services: Vec<_> = hosts.filter(Host::is_loopback).collect();
    let setup = BackEndSetup {
        layout: workspace.layout().clone(),
        layers_folder: context.state_folder.join("servers").join(&config.identity()[..16]),
        repository: "/".into(),
        egress: context.egress.clone(),
    };
    let sandbox =
        proof::start_sandbox(BackEndKind::FOR_SERVERS, &setup, workspace.state_folder()).await;
    if sandbox.kind().is_none() {
        let why = sandbox.fallback_reason().unwrap_or_default();
        let problem = format!("its `sandbox` cannot be enforced: {why}. `weir doctor` has the fix");
        return Err(Error::failed(problem));
    }
    sandbox.forward_local_ports(local_services.clone());
    let paths = settings.paths.clone();
    let view = crate::sync::blocking(move || workspace.server_view(&paths)).await;
    let mut view = view
        .map_err(|error| Error::usage("a path of its `sandbox` cannot be used").because(error))?;
    let command = Path::new(&program.command);
    if command.is_absolute()
        && let Ok(executable) = command.canonicalize()
        && !view.is_visible(&executable)
    {
        program.command = executable.clone().into();
        view.make_visible(executable, false);
    }
    if !view.is_visible(program.cwd.as_ref()) {
        program.cwd = "/tmp".into();
    }
    let hosts = ServerHostFilter {
        server: config.name.clone(),
        allowed: settings.hosts.clone(),
        local_services,
        egress: context.egress.clone(),
        ask: context.ask.clone(),
        warned: Once::new(),
    };
    let mut options = SandboxOptions { view, has_own_home: true, ..SandboxOptions::default() };
    if sandbox.strength().has_broker() {
        let supervisor = ServerSupervisor::new(context.workspace.clone(), options.view.clone());
        options.supervisor = Some(Arc::new(supervisor));
    }
    Ok(ServerIsolation::Sandboxed { sandbox: sandbox.into(), options, hosts: hosts.into() })
}

/// Decides which hosts a sandboxed server may connect to. Only its `sandbox.hosts` counts, and the
/// user is never asked.
pub(super) struct ServerHostFilter {
    server: String,
    allowed: Vec<HostPattern>,
    local_services: Vec<Host>,
    egress: Egress,
    ask: Ask,
    warned: Once,
}

impl ServerHostFilter {
    /// Returns what the proxy needs to check and record this server's connections.
    pub fn caller(self: &Arc<Self>) -> ProxyCaller {
        let hosts = self.clone();
        ProxyCaller {
            channel: EgressChannel::Mcp,
            cause: EgressCause::of_server(&self.server),
            decide: Box::new(move |host| Box::pin(std::future::ready(hosts.decide(&host)))),
        }
    }

    /// Allows a host that a pattern matches. Only an exact pattern allows a private address.
    fn decide(&self, host: &Host) -> HostDecision {
        let host = &allowed_loopback_name(host.clone(), &self.local_services);
        let matching = self.allowed.iter().filter(|pattern| pattern.matches(host));
        match matching.map(HostPattern::is_exact).max() {
            Some(true) => Ok(AllowedAddresses::Any),
            Some(false) if !host.is_private_by_name() => Ok(AllowedAddresses::Public),
            _ => {
                let problem = format!("{host} was blocked, because it is not in `sandbox.hosts`");
                let warning = format!("MCP server {}: {problem}", self.server);
                self.warned.call_once(|| self.ask.warn(warning));
                let cause = EgressCause::of_server(&self.server);
                let noted = self.egress.record(
                    EgressChannel::Mcp,
                    Some(host),
                    cause,
                    EgressStatus::Blocked,
                );
                noted.map_err(Error::wrap)?;
                Err(Error::failed("it is not in the server's `sandbox.hosts`"))
            }
        }
    }
}
