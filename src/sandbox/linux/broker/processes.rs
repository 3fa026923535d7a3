//! Keeping a command to its own processes where it has no list of processes of its own.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use rustix::io::Errno;

use super::{Broker, caller::read_status, listener::Response};
use crate::sandbox::{Incident, keeper::children_of};

/// A parent that ends while it is being looked up hands its children on, and the search starts again.
const MOST_SEARCHES: usize = 8;

/// Whom a call would signal, or whose limits or scheduling it would touch.
#[derive(Clone, Copy)]
pub enum Addressee {
    /// The caller, or its own group, which cannot hold a stranger.
    Itself,
    /// A process or a thread.
    Process(u32),
    Group(u32),
    Everyone,
}

impl Addressee {
    /// As `kill` and `F_SETOWN` name one.
    pub fn of_signed(number: i32) -> Self {
        match number {
            0 => Self::Itself,
            -1 => Self::Everyone,
            ..0 => Self::Group(number.unsigned_abs()),
            _ => Self::Process(number.unsigned_abs()),
        }
    }

    /// As `setpriority` names one, where `kind` is 0 for a process, 1 for a group and 2 for a user.
    pub fn of_kind(kind: i32, id: u32) -> Self {
        match (kind, id) {
            (0 | 1, 0) => Self::Itself,
            (0, _) => Self::Process(id),
            (1, _) => Self::Group(id),
            _ => Self::Everyone,
        }
    }
}

/// The processes of one command. Its keeper takes in every orphan, so they are exactly the keeper's descendants.
pub struct Family {
    keeper: u32,
}

impl Family {
    pub fn under(keeper: u32) -> Self {
        Self { keeper }
    }

    /// Each after its parent.
    pub fn members(&self) -> Vec<u32> {
        let mut members = children_of(self.keeper);
        let mut next = 0;
        while let Some(&parent) = members.get(next) {
            members.extend(children_of(parent));
            next += 1;
        }
        members
    }

    /// Fails if there is no such process or thread.
    fn has(&self, process: u32) -> io::Result<bool> {
        for _ in 0..MOST_SEARCHES {
            let mut ancestor = Ok(number_in_status(process, "PPid").map_err(|_| Errno::SRCH)?);
            while let Ok(id) = ancestor {
                if id == self.keeper || id <= 1 {
                    return Ok(id == self.keeper);
                }
                ancestor = number_in_status(id, "PPid");
            }
        }
        Ok(false)
    }

    /// A group lies within one session, and the command began a new one. So one member shows whose a group is.
    fn has_group(&self, group: u32) -> io::Result<bool> {
        let is_in_group = |&member: &u32| number_in_status(member, "NSpgid").ok() == Some(group);
        if self.members().iter().any(is_in_group) {
            return Ok(true);
        }
        let leader = rustix::process::Pid::from_raw(group as i32).ok_or(Errno::SRCH)?;
        rustix::process::test_kill_process_group(leader)?;
        Ok(false)
    }

    /// The inodes of the sockets that its processes have open.
    pub fn open_sockets(&self) -> Vec<u64> {
        let mut inodes = Vec::new();
        for member in self.members() {
            for entry in fs::read_dir(format!("/proc/{member}/fd")).into_iter().flatten().flatten()
            {
                let target = fs::read_link(entry.path()).unwrap_or_default();
                let number = target
                    .to_str()
                    .and_then(|text| text.strip_prefix("socket:[")?.strip_suffix(']'));
                inodes.extend(number.and_then(|number| number.parse::<u64>().ok()));
            }
        }
        inodes
    }
}

impl Broker {
    /// The addressee is in a register, which the command cannot change before the call goes on.
    pub(super) fn reach_process(
        &self,
        addressee: Addressee,
        is_felt: bool,
    ) -> io::Result<Response> {
        let family = &self.sharing.as_ref().ok_or(Errno::NOSYS)?.family;
        let is_own = match addressee {
            Addressee::Itself => true,
            Addressee::Process(id) => family.has(id)?,
            Addressee::Group(id) => family.has_group(id)?,
            Addressee::Everyone => false,
        };
        if is_own {
            return Ok(Response::GoOn);
        }
        if is_felt {
            self.supervisor.note(Incident::OtherProcess);
        }
        Err(Errno::PERM.into())
    }

    /// Whether a path in `/proc` is about a process that is not the command's. weir can open more of one than the command could.
    pub(super) fn is_about_a_stranger(&self, path_in_procfs: &Path) -> bool {
        let process = path_in_procfs.iter().nth(2).and_then(|name| name.to_str()?.parse().ok());
        match (&self.sharing, process) {
            (_, None) => false,
            (Some(sharing), Some(process)) => !sharing.family.has(process).unwrap_or(false),
            // The command's init has seen other commands' plans.
            (None, Some(process)) => process == 1,
        }
    }
}

fn number_in_status(process: u32, field: &str) -> io::Result<u32> {
    let status = File::open(format!("/proc/{process}/status"))?;
    read_status(status, field)?.parse().map_err(io::Error::other)
}
