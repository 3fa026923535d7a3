//! Systems other than Linux, where nothing can be confined.

use std::{
    collections::BTreeSet, convert::Infallible, io, os::fd::OwnedFd, os::unix::net::UnixStream,
    process::ExitCode,
};

use super::{
    Streams,
    plan::{Backing, CommandPlan, Restriction, Stage},
    ports::SocketKind,
};

pub struct Holder(Infallible);

impl Holder {
    pub fn start(_: &Stage) -> io::Result<(Self, Vec<Backing>)> {
        Err(unsupported())
    }

    pub fn spawn(
        &self,
        _: &CommandPlan,
        _: Streams,
        _: Option<UnixStream>,
    ) -> io::Result<UnixStream> {
        match self.0 {}
    }

    pub fn socket(&self, _: SocketKind) -> io::Result<OwnedFd> {
        match self.0 {}
    }

    pub fn listening_ports(&self) -> BTreeSet<u16> {
        match self.0 {}
    }

    pub fn is_running(&self) -> bool {
        match self.0 {}
    }
}

pub mod broker {
    use std::{io, os::unix::net::UnixStream, sync::Arc};

    use crate::{
        config::Limits,
        sandbox::{Supervisor, areas::Areas, routing::Router},
    };

    pub struct Commons;

    impl Commons {
        pub fn new(_: std::path::PathBuf) -> Self {
            Self
        }
    }

    pub fn while_no_command_changes_files<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    pub fn start(
        _: UnixStream,
        _: Areas,
        _: Arc<Commons>,
        _: Arc<dyn Supervisor>,
        _: Router,
        _: Limits,
    ) -> io::Result<()> {
        Err(super::unsupported())
    }
}

pub fn listening_ports(_: &str) -> BTreeSet<u16> {
    BTreeSet::new()
}

/// Asking would change it for every thread meanwhile, so a new file has to show it.
pub fn own_umask() -> u32 {
    use std::os::unix::fs::PermissionsExt;
    let file =
        tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o777)).tempfile();
    file.and_then(|file| file.as_file().metadata())
        .map_or(0, |found| !found.permissions().mode() & 0o777)
}

pub fn can_landlock() -> bool {
    false
}

pub fn can_cut_off() -> bool {
    false
}

pub fn restrict(_: &Restriction) -> io::Result<()> {
    Err(unsupported())
}

pub fn run_holder_if_asked() -> Option<ExitCode> {
    None
}

fn unsupported() -> io::Error {
    io::Error::other("weir can confine commands only on Linux")
}
