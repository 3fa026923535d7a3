//! The Linux sandbox, built from namespaces, Landlock and the file broker.
//!
//! There are three back ends. `namespaces` is the best. `broker_alone` is for systems without user
//! namespaces, and `landlock_alone` for those that cannot run the broker either.
//!
//! The *host* is the machine outside the sandbox. An *elevated* command has been approved for more
//! access than the commands that ran without asking, so it must run nothing that they left behind.

mod areas;
mod broker;
mod broker_alone;
mod helper;
mod holder;
mod holder_process;
mod init;
mod landlock;
mod landlock_alone;
mod loopback;
mod mirror;
mod mounts;
mod namespaces;
mod plan;
mod restriction;
mod routing;
mod seccomp;
mod stage;
mod starter;
mod wire;
mod with_broker;
mod without_broker;

use std::{
    env, io,
    os::{fd::AsFd, unix::net::UnixStream},
    process::ExitCode,
};

pub use broker::{own_umask, while_no_command_changes_files};
use holder::NamespaceHolder;
pub use plan::ProcessRestriction;
pub use restriction::restrict;
pub use seccomp::can_cut_off;

use super::{
    Child, ChildStreams, Program,
    back_end::{BackEnd, BackEndSetup},
};
use crate::{error::Error, policy::SandboxStrength};

/// A combination of Linux features from which a sandbox can be built.
///
/// A variant's name is also the name of the file that records its self-test.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackEndKind {
    NamespacesAndBroker,
    BrokerAlone,
    NamespacesAlone,
    LandlockAlone,
}

impl BackEndKind {
    /// The kinds to try for shell commands, best first.
    pub const FOR_COMMANDS: &[Self] =
        &[Self::NamespacesAndBroker, Self::BrokerAlone, Self::NamespacesAlone, Self::LandlockAlone];
    /// The kinds to try for an MCP server, best first. What a server may touch is fixed when it
    /// starts, so mounts are enough and the broker is only a fallback.
    pub const FOR_SERVERS: &[Self] = &[Self::NamespacesAlone, Self::BrokerAlone];

    /// Returns how much this kind claims to enforce. The self-test checks the claim.
    pub fn strength(self) -> SandboxStrength {
        match self {
            Self::NamespacesAndBroker | Self::BrokerAlone => SandboxStrength::Full,
            Self::NamespacesAlone | Self::LandlockAlone => SandboxStrength::Partial,
        }
    }

    /// Returns a note for `weir doctor` on how this kind differs from the best one, if it has any.
    pub fn peculiarity(self) -> Option<&'static str> {
        (self == Self::BrokerAlone).then_some(
            "It works without namespaces, so commands share this machine's loopback and /tmp, and write to private caches.",
        )
    }

    /// Starts a back end of this kind.
    pub(super) async fn start(self, setup: &BackEndSetup) -> io::Result<Box<dyn BackEnd>> {
        Ok(match self {
            Self::NamespacesAndBroker => {
                Box::new(namespaces::NamespaceBackEnd::start(setup, true).await?)
            }
            Self::BrokerAlone => Box::new(broker_alone::BrokerAlone::start(setup).await?),
            Self::NamespacesAlone => {
                Box::new(namespaces::NamespaceBackEnd::start(setup, false).await?)
            }
            Self::LandlockAlone => Box::new(landlock_alone::LandlockAlone::start(setup).await?),
        })
    }
}

/// If this process was started as a holder or a starter, runs as one and returns its exit code.
pub fn run_helper_if_asked() -> Option<ExitCode> {
    let serve = match env::args_os().next()?.to_str()? {
        holder_process::NAME => holder_process::serve,
        starter::NAME => starter::serve,
        _ => return None,
    };
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    Some(if serve(&socket).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Starts `program` outside the sandbox, but unable to open any socket.
pub fn spawn_cut_off(program: &Program, streams: ChildStreams) -> io::Result<Child> {
    program.spawn_restricted(streams, Some(&ProcessRestriction::NoSockets))
}

/// Turns the error in `result` into "cannot `action`", followed by the original error.
fn try_to<T, E: Into<io::Error>>(
    action: impl std::fmt::Display,
    result: Result<T, E>,
) -> io::Result<T> {
    let explain = |error: E| Error::failed(format!("cannot {action}")).because(error.into());
    result.map_err(explain).map_err(io::Error::other)
}

/// Converts the return value of a libc call, which is negative on failure, into a `Result`. It
/// reads `errno`, so it must directly follow the call.
fn os_result<T: Copy + Into<i64>>(returned: T) -> io::Result<T> {
    if returned.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}
