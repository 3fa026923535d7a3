//! Systems other than Linux, where nothing can be confined.

use std::{convert::Infallible, io, os::fd::OwnedFd, os::unix::net::UnixStream, process::ExitCode};

use super::{
    Streams,
    plan::{CommandPlan, Restriction, Stage},
};

pub struct Holder(Infallible);

impl Holder {
    pub fn start(_: &Stage) -> io::Result<Self> {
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

    pub fn socket(&self, _: bool) -> io::Result<OwnedFd> {
        match self.0 {}
    }

    pub fn listening_ports(&self) -> Vec<u16> {
        match self.0 {}
    }

    pub fn is_running(&self) -> bool {
        match self.0 {}
    }

    pub fn refresh(&self) {}
}

pub mod broker {
    use std::{io, os::unix::net::UnixStream, sync::Arc};

    use crate::sandbox::{Supervisor, areas::Areas};

    #[derive(Default)]
    pub struct Commons;

    pub fn start(
        _: UnixStream,
        _: Areas,
        _: Arc<Commons>,
        _: Arc<dyn Supervisor>,
    ) -> io::Result<()> {
        Err(super::unsupported())
    }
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
