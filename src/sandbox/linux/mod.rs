//! Confinement on Linux: namespaces, Landlock and the file broker, as far as the system has each.

mod areas;
mod broker;
mod enclosure;
mod helper;
mod holder;
mod init;
mod landlock;
mod landlock_alone;
mod loopback;
mod machine;
mod mirror;
mod mounts;
mod plan;
mod restriction;
mod routing;
mod seccomp;
mod skeleton;
mod stage;
mod starter;
mod unenclosed;
mod wire;
mod zygote;

use std::{
    env, io,
    os::{fd::AsFd, unix::net::UnixStream},
    process::ExitCode,
};

pub use broker::{own_umask, while_no_command_changes_files};
use holder::Holder;
pub use plan::Restriction;
pub use restriction::restrict;
pub use seccomp::can_cut_off;

use super::{
    Child, Program, Streams,
    back_end::{BackEnd, Site},
};
use crate::{error::Error, policy::Strength};

/// The back ends of this system.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    NamespacesAndBroker,
    BrokerAlone,
    NamespacesAlone,
    LandlockAlone,
}

impl Kind {
    /// The best first.
    pub const FOR_COMMANDS: &[Self] =
        &[Self::NamespacesAndBroker, Self::BrokerAlone, Self::NamespacesAlone, Self::LandlockAlone];
    /// What a server may touch is settled when it starts, so mounts are enough for it.
    pub const FOR_SERVERS: &[Self] = &[Self::NamespacesAlone, Self::BrokerAlone];

    /// What it claims that it can enforce.
    pub fn strength(self) -> Strength {
        match self {
            Self::NamespacesAndBroker | Self::BrokerAlone => Strength::Full,
            Self::NamespacesAlone | Self::LandlockAlone => Strength::Partial,
        }
    }

    /// What sets it apart for a user, if it is not the best.
    pub fn peculiarity(self) -> Option<&'static str> {
        (self == Self::BrokerAlone).then_some(
            "It works without namespaces, so commands share this machine's loopback and /tmp, and write to private caches.",
        )
    }

    pub(super) async fn start(self, site: &Site) -> io::Result<Box<dyn BackEnd>> {
        Ok(match self {
            Self::NamespacesAndBroker => Box::new(enclosure::Enclosure::start(site, true).await?),
            Self::BrokerAlone => Box::new(unenclosed::Unenclosed::start(site).await?),
            Self::NamespacesAlone => Box::new(enclosure::Enclosure::start(site, false).await?),
            Self::LandlockAlone => Box::new(landlock_alone::LandlockAlone::start(site).await?),
        })
    }
}

/// If this process was started as a holder or a starter, does that job.
pub fn run_helper_if_asked() -> Option<ExitCode> {
    let serve = match env::args_os().next()?.to_str()? {
        zygote::NAME => zygote::serve,
        starter::NAME => starter::serve,
        _ => return None,
    };
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    Some(if serve(&socket).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn spawn_cut_off(program: &Program, streams: Streams) -> io::Result<Child> {
    program.spawn_restricted(streams, Some(&Restriction::NoSockets))
}

/// Adds what was being done to an error from the kernel.
fn doing<T, E: Into<io::Error>>(
    what: impl std::fmt::Display,
    result: Result<T, E>,
) -> io::Result<T> {
    let explain = |error: E| Error::failed(format!("cannot {what}")).because(error.into());
    result.map_err(explain).map_err(io::Error::other)
}
