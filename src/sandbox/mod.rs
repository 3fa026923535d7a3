//! Starts every child process, sandboxed or not. Only the user's browser is meant to outlive weir.
//!
//! In this module, "the host" is the machine outside the sandbox, while a [`Host`] is a network
//! destination.

mod back_end;
mod browser;
mod caches;
mod child;
mod clipboard;
mod converter;
mod editor;
mod environment;
mod git;
mod keeper;
mod known_places;
mod lasting;
mod layer;
#[cfg(target_os = "linux")]
mod linux;
mod machine_layout;
mod overwrite;
mod paths;
mod ports;
mod programs;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", expect(dead_code, reason = "here only its rules are tested"))]
#[cfg_attr(not(target_os = "linux"), warn(dead_code))]
mod seatbelt;
mod settings;
mod shell;
mod software;
mod supervisor;
mod temporary;
mod terminal;
mod trusted_shell;
mod variables;
mod view;
mod watch;

use std::{io, path::Path, sync::Arc};

pub use back_end::BackEndSetup;
pub use browser::open_browser;
pub use child::{Child, ChildStreams, Program};
pub use clipboard::{ClipboardContent, is_over_ssh, read_clipboard};
pub use converter::Converter;
pub use editor::open_editor;
pub use git::{git, git_with};
pub use keeper::executable as own_executable;
use lasting::ProcessLifetime;
#[cfg(target_os = "linux")]
use linux as system;
pub use machine_layout::{MachineLayout, PathCategory};
pub use overwrite::{make_node, overwrite_in_fork};
pub use paths::{is_cache_among_packages, path_within};
pub use ports::allowed_loopback_name;
pub use programs::{
    SearchPath, distrust_earlier_workspaces, distrust_folder, find_program, is_trusted,
    resolve_unless_diverted, save_distrusted, skip_saving_distrusted,
};
#[cfg(not(target_os = "linux"))]
use seatbelt as system;
pub use settings::{SettingsCopies, SettingsCopy, git_settings};
pub use shell::{
    LAST_OUTPUT_TIMEOUT, OutputSink, ProcessOutcome, ProcessStreams, RunningProcess,
    attended_shell_program, collect_output, shell_program,
};
pub use supervisor::{
    BlockedAction, FileOperation, FileToRead, NotPerformed, RedactedCopy, ResourceLimit, Supervisor,
};
pub use system::{BackEndKind, can_cut_off, own_umask, while_no_command_changes_files};
pub use temporary::{SharedTemporaryFiles, TemporaryFiles};
pub use terminal::{Terminal, Typist};
pub use trusted_shell::trusted_shell_program;
pub use variables::{is_harmless_variable, remove_secrets};
pub use view::{PathRestriction, SandboxView};
pub use watch::{
    FileWatch, FileWriters, WriteWatcher, is_open_for_writing, stays_open_for_writing,
};

use crate::{config::SandboxLimits, egress::ProxyCaller, policy::SandboxStrength, types::Host};
use back_end::BackEnd;

/// The sandbox of a project or an MCP server, in which processes are started.
///
/// It wraps the back end that works on this system, or records why none does.
pub struct Sandbox {
    back_end: Option<(BackEndKind, Box<dyn BackEnd>)>,
    /// Why a better back end is not in use.
    fallback_reason: Option<String>,
}

/// What one sandboxed process may do, and who supervises it.
#[derive(Default)]
pub struct SandboxOptions {
    /// The paths that it may read and change.
    pub view: SandboxView,
    /// If there is one, the file broker makes all of the process's changes. Otherwise only mounts,
    /// Landlock or Seatbelt restrict it.
    pub supervisor: Option<Arc<dyn Supervisor>>,
    /// Whether its access level is `read`.
    pub is_read_only: bool,
    pub limits: SandboxLimits,
    /// Whether it has more access than earlier commands got without asking. If so, it must run
    /// nothing that they left behind.
    pub is_elevated: bool,
    /// Whether it keeps its state in a home folder of its own, as an MCP server does.
    pub has_own_home: bool,
}

impl Sandbox {
    /// Returns a sandbox with no back end, which cannot start anything.
    pub fn absent(reason: impl Into<String>) -> Self {
        Self { back_end: None, fallback_reason: Some(reason.into()) }
    }

    /// Starts one back end, and checks that it can run a command that does nothing. The self-test
    /// of what it enforces is in the `proof` module.
    pub async fn start(kind: BackEndKind, setup: &BackEndSetup) -> io::Result<Self> {
        let sandbox =
            Self { back_end: Some((kind, kind.start(setup).await?)), fallback_reason: None };
        let mut no_op = shell_program(":", Path::new("/"), &[])?;
        no_op.env.retain(|(name, _)| name == "PATH");
        let supervisor =
            kind.strength().has_broker().then(|| Arc::new(supervisor::ReadOnlySupervisor) as _);
        let options = SandboxOptions { supervisor, ..SandboxOptions::default() };
        let spawn = |streams| sandbox.spawn(no_op, &options, ProxyCaller::for_self_test(), streams);
        let mut running = RunningProcess::start(None, 500, spawn)?;
        match running.finish_self_test().await? {
            ProcessOutcome::Exited(0) => Ok(sandbox),
            _ => Err(io::Error::other(running.failure_reason())),
        }
    }

    /// Records why a better back end could not be used. An empty reason means that this is the
    /// best.
    pub fn with_fallback_reason(self, reason: String) -> Self {
        Self { fallback_reason: Some(reason).filter(|reason| !reason.is_empty()), ..self }
    }

    /// Returns which back end is in use, if any.
    pub fn kind(&self) -> Option<BackEndKind> {
        self.back_end.as_ref().map(|(kind, _)| *kind)
    }

    /// Returns how much the back end can enforce.
    pub fn strength(&self) -> SandboxStrength {
        self.kind().map_or(SandboxStrength::Absent, BackEndKind::strength)
    }

    /// Returns why a better back end is not in use, unless this is the best.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason.as_deref()
    }

    /// Returns the sandbox's `/tmp`, if the file tools can share it.
    pub fn temporary_files(&self) -> Option<TemporaryFiles> {
        self.back_end().and_then(BackEnd::temporary_files)
    }

    /// Whether the back end's helper process has been killed, so that a new sandbox must be
    /// started.
    pub fn has_died(&self) -> bool {
        self.back_end().is_some_and(BackEnd::has_died)
    }

    /// Removes the sandbox's files from folders that it shares with the user. Call it when weir
    /// exits, since the sandbox may never be dropped.
    pub fn clean_up(&self) {
        if let Some(back_end) = self.back_end() {
            back_end.clean_up();
        }
    }

    /// Makes these ports of the machine reachable inside the sandbox under the same numbers. It is
    /// needed only where no file broker routes connections.
    pub fn forward_local_ports(&self, hosts: Vec<Host>) {
        if let Some(back_end) = self.back_end() {
            back_end.forward_local_ports(hosts);
        }
    }

    /// Returns the ports that sandboxed processes listen on.
    pub fn listening_ports(&self) -> Vec<u16> {
        self.back_end().map(BackEnd::listening_ports).unwrap_or_default()
    }

    /// Starts `program` in the sandbox. `caller` decides which hosts it may connect to.
    pub fn spawn(
        &self,
        program: Program,
        options: &SandboxOptions,
        caller: ProxyCaller,
        streams: ChildStreams,
    ) -> io::Result<Child> {
        let back_end = self.back_end().ok_or_else(|| io::Error::other("there is no sandbox"))?;
        // A restarted sandbox may have a different back end from the one that the gate assumed.
        if options.supervisor.is_some() != self.strength().has_broker() {
            return Err(io::Error::other("the sandbox has changed; run the command again"));
        }
        back_end.spawn(program, options, caller, streams)
    }

    fn back_end(&self) -> Option<&dyn BackEnd> {
        self.back_end.as_ref().map(|(_, back_end)| &**back_end)
    }
}

impl Program {
    /// Starts the program outside the sandbox, but unable to open any socket.
    pub fn spawn_without_network(mut self, streams: ChildStreams) -> io::Result<Child> {
        // Otherwise `npx` or `uvx` would wait for its registry before trying its cache.
        self.env.push(("npm_config_offline".into(), "true".into()));
        self.env.push(("UV_OFFLINE".into(), "1".into()));
        system::spawn_cut_off(&self, streams)
    }
}

/// Runs one of weir's helper processes if this process was started as one, and returns its exit
/// code.
pub fn run_helper_if_asked() -> Option<std::process::ExitCode> {
    keeper::run_if_asked().or_else(lasting::run_drain_if_asked).or_else(system::run_helper_if_asked)
}
