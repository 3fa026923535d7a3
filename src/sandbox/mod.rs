//! Every child process, confined or not. Only the user's browser is meant to outlive weir.

mod back_end;
mod browser;
mod caches;
mod child;
mod editor;
mod environment;
mod git;
mod jobs;
mod keeper;
mod known_places;
mod layer;
#[cfg(target_os = "linux")]
mod linux;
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
mod surface;
mod temporary;
mod variables;
mod view;
mod watch;

use std::{io, path::Path, sync::Arc};

pub use back_end::Site;
pub use browser::browse;
pub use child::{Child, Program, Streams};
pub use editor::edit;
pub use git::{git, git_with};
pub use jobs::{BackgroundJob, Jobs};
pub use keeper::executable as own_executable;
#[cfg(target_os = "linux")]
use linux as system;
pub use overwrite::{make_node, overwrite_to_the_end};
pub use paths::path_within;
pub use ports::name_of_service;
pub use programs::{
    SearchPath, distrust, distrust_earlier_workspaces, find_program, forget_distrusted,
    remember_distrusted, resolve_unless_diverted,
};
#[cfg(not(target_os = "linux"))]
use seatbelt as system;
pub use settings::{SettingsCopies, SettingsCopy, git_settings};
pub use shell::{End, Running, drain, shell};
pub use supervisor::{Halt, Incident, Limit, Operation, Replacement, Sought, Supervisor};
pub use surface::{Sort, Surface};
pub use system::{Kind, can_cut_off, own_umask, while_no_command_changes_files};
pub use temporary::{SharedTemporaryFiles, TemporaryFiles};
pub use variables::{is_harmless_variable, without_secrets};
pub use view::{Guard, View};
pub use watch::{ForeignWrites, Watch, Writers, is_open_for_writing, stays_open_for_writing};

use crate::{config::Limits, egress::Caller, policy::Strength, types::Host};
use back_end::BackEnd;

pub struct Sandbox {
    back_end: Option<(Kind, Box<dyn BackEnd>)>,
    /// Why it is not the best that this system could have.
    shortfall: Option<String>,
}

/// The terms for one process.
#[derive(Default)]
pub struct Confined {
    pub view: View,
    /// With one, a broker makes all its changes. Without, only mounts or Landlock hold it.
    pub supervisor: Option<Arc<dyn Supervisor>>,
    pub is_reader: bool,
    pub limits: Limits,
    /// It has more access than the commands before it had unasked, so it must run nothing that they left behind.
    pub is_elevated: bool,
    /// It is an MCP server, which keeps its state in a home of its own.
    pub has_own_home: bool,
}

impl Sandbox {
    pub fn absent(why: impl Into<String>) -> Self {
        Self { back_end: None, shortfall: Some(why.into()) }
    }

    /// Starts one back end, and runs a command in it that does nothing. Whether it holds is for the module `proof` to say.
    pub async fn start(kind: Kind, site: &Site) -> io::Result<Self> {
        let sandbox = Self { back_end: Some((kind, kind.start(site).await?)), shortfall: None };
        let mut trial = shell(":", Path::new("/"), &[])?;
        trial.env.retain(|(name, _)| name == "PATH");
        let supervisor = kind.strength().has_broker().then(|| Arc::new(supervisor::NoChanges) as _);
        let confined = Confined { supervisor, ..Confined::default() };
        let spawn = |streams| sandbox.spawn(trial, &confined, Caller::of_a_trial(), streams);
        let mut running = Running::start(None, 500, spawn)?;
        match running.finish_trial().await? {
            End::Exited(0) => Ok(sandbox),
            _ => Err(io::Error::other(running.complaint())),
        }
    }

    pub fn falling_short(self, why: String) -> Self {
        Self { shortfall: Some(why).filter(|why| !why.is_empty()), ..self }
    }

    pub fn kind(&self) -> Option<Kind> {
        self.back_end.as_ref().map(|(kind, _)| *kind)
    }

    pub fn strength(&self) -> Strength {
        self.kind().map_or(Strength::Absent, Kind::strength)
    }

    pub fn shortfall(&self) -> Option<&str> {
        self.shortfall.as_deref()
    }

    pub fn temporary_files(&self) -> Option<TemporaryFiles> {
        self.back_end().and_then(BackEnd::temporary_files)
    }

    /// Whether its helper process has been killed, so that a new sandbox must take its place.
    pub fn has_died(&self) -> bool {
        self.back_end().is_some_and(BackEnd::has_died)
    }

    /// For when weir ends, which need not drop it.
    pub fn clear_away(&self) {
        if let Some(back_end) = self.back_end() {
            back_end.clear_away();
        }
    }

    /// Makes these ports of the host reachable under the same numbers inside, where no broker leads connections out.
    pub fn bring_in(&self, services: Vec<Host>) {
        if let Some(back_end) = self.back_end() {
            back_end.bring_in(services);
        }
    }

    /// The ports that confined processes listen on.
    pub fn listening_ports(&self) -> Vec<u16> {
        self.back_end().map(BackEnd::listening_ports).unwrap_or_default()
    }

    pub fn spawn(
        &self,
        program: Program,
        confined: &Confined,
        caller: Caller,
        streams: Streams,
    ) -> io::Result<Child> {
        let back_end = self.back_end().ok_or_else(|| io::Error::other("there is no sandbox"))?;
        // A sandbox that was started again may not have come up as the one that the gate counted on.
        if confined.supervisor.is_some() != self.strength().has_broker() {
            return Err(io::Error::other("the sandbox has changed; run the command again"));
        }
        back_end.spawn(program, confined, caller, streams)
    }

    fn back_end(&self) -> Option<&dyn BackEnd> {
        self.back_end.as_ref().map(|(_, back_end)| &**back_end)
    }
}

impl Program {
    /// Unconfined, but unable to open any socket.
    pub fn spawn_cut_off(mut self, streams: Streams) -> io::Result<Child> {
        // A launcher would otherwise wait for its registry before it tried its cache.
        self.env.extend([
            ("npm_config_offline".into(), "true".into()),
            ("UV_OFFLINE".into(), "1".into()),
        ]);
        system::spawn_cut_off(&self, streams)
    }
}

/// If this process was started as one of weir's helpers, does that job and returns its exit code.
pub fn run_helper_if_asked() -> Option<std::process::ExitCode> {
    keeper::run_if_asked().or_else(system::run_helper_if_asked)
}
