//! Confinement on Linux: namespaces where the system allows them, and Landlock with seccomp where it does not.

pub mod broker;
mod holder;
mod init;
mod landlock;
mod mounts;
mod seccomp;
mod stage;
mod wire;
mod zygote;

use std::io;

pub use broker::own_umask;
pub use holder::{Holder, listening_ports};
pub use landlock::can_landlock;
pub use seccomp::can_cut_off;
pub use zygote::run_holder_if_asked;

use super::plan::Restriction;

/// Restricts this process and all that it starts.
pub fn restrict(restriction: &Restriction) -> io::Result<()> {
    match restriction {
        Restriction::NoSockets => seccomp::apply(&seccomp::no_sockets()?),
        Restriction::Landlock { read, write, hidden, is_reader } => {
            let is_scoped = landlock::confine(read, write, hidden)?;
            init::drop_capabilities(!is_reader)?;
            seccomp::apply(&seccomp::without_namespaces(*is_reader, is_scoped)?)
        }
    }
}

/// Adds what was being done to an error from the kernel.
fn doing<T, E: Into<io::Error>>(
    what: impl std::fmt::Display,
    result: Result<T, E>,
) -> io::Result<T> {
    result.map_err(|error| io::Error::other(format!("cannot {what}: {}", error.into())))
}
