//! Restricts a command to its own processes when it has no PID namespace.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use rustix::io::Errno;

use super::{Broker, caller::read_status, listener::SyscallReply};
use crate::sandbox::{BlockedAction, keeper::children_of};

/// How often a search for a process's ancestors is tried. It must start again if an ancestor exits
/// meanwhile.
const MAX_SEARCHES: usize = 8;

/// The processes that a call would signal, or whose limits or scheduling it would touch.
#[derive(Clone, Copy)]
pub enum ProcessTarget {
    /// The caller or its own group, which cannot contain a process from outside the command.
    Itself,
    /// A process or a thread.
    Process(u32),
    Group(u32),
    Everyone,
}

impl ProcessTarget {
    /// Decodes the process argument of `kill` and `F_SETOWN`.
    pub fn from_signed(number: i32) -> Self {
        match number {
            0 => Self::Itself,
            -1 => Self::Everyone,
            ..0 => Self::Group(number.unsigned_abs()),
            _ => Self::Process(number.unsigned_abs()),
        }
    }

    /// Decodes the arguments of `setpriority`, where `kind` is 0 for a process, 1 for a group and 2
    /// for a user.
    pub fn from_kind(kind: i32, id: u32) -> Self {
        match (kind, id) {
            (0 | 1, 0) => Self::Itself,
            (0, _) => Self::Process(id),
            (1, _) => Self::Group(id),
            _ => Self::Everyone,
        }
    }
}

/// The processes of one command. Its keeper adopts every orphan, so they are exactly the keeper's
/// descendants.
pub struct ProcessTree {
    keeper: u32,
}

impl ProcessTree {
    /// Returns the tree of the keeper with this process id.
    pub fn under(keeper: u32) -> Self {
        Self { keeper }
    }

    /// Lists the ids of the processes, each after its parent.
    pub fn members(&self) -> Vec<u32> {
        let mut members = children_of(self.keeper);
        let mut next = 0;
        while let Some(&parent) = members.get(next) {
            members.extend(children_of(parent));
            next += 1;
        }
        members
    }

    /// Whether `process` is in the tree. Fails if there is no such process or thread.
    fn has(&self, process: u32) -> io::Result<bool> {
        for _ in 0..MAX_SEARCHES {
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

    /// Whether a process group is the command's. One member is enough to tell, because a group lies
    /// within one session and the command began a new session.
    fn has_group(&self, group: u32) -> io::Result<bool> {
        let is_in_group = |&member: &u32| number_in_status(member, "NSpgid").ok() == Some(group);
        if self.members().iter().any(is_in_group) {
            return Ok(true);
        }
        let leader = rustix::process::Pid::from_raw(group as i32).ok_or(Errno::SRCH)?;
        rustix::process::test_kill_process_group(leader)?;
        Ok(false)
    }

    /// Returns the inodes of the sockets that the processes have open.
    pub fn open_sockets(&self) -> Vec<u64> {
        let mut inodes = Vec::new();
        for member in self.members() {
            let descriptors = fs::read_dir(format!("/proc/{member}/fd"));
            for entry in descriptors.into_iter().flatten().flatten() {
                let target = fs::read_link(entry.path()).unwrap_or_default();
                let text = target.to_str().unwrap_or_default();
                let number = text.strip_prefix("socket:[").and_then(|rest| rest.strip_suffix(']'));
                inodes.extend(number.and_then(|number| number.parse::<u64>().ok()));
            }
        }
        inodes
    }
}

impl Broker {
    /// Lets a call continue only if `target` is among the command's own processes. The target is in
    /// a register, which the command cannot change after this check.
    pub(super) fn affect_process(
        &self,
        target: ProcessTarget,
        has_effect: bool,
    ) -> io::Result<SyscallReply> {
        let tree = &self.sharing.as_ref().ok_or(Errno::NOSYS)?.processes;
        let is_own = match target {
            ProcessTarget::Itself => true,
            ProcessTarget::Process(id) => tree.has(id)?,
            ProcessTarget::Group(id) => tree.has_group(id)?,
            ProcessTarget::Everyone => false,
        };
        if is_own {
            return Ok(SyscallReply::Continue);
        }
        if has_effect {
            self.supervisor.report_blocked(BlockedAction::OtherProcess);
        }
        Err(Errno::PERM.into())
    }

    /// Whether a path in `/proc` is about a process that is not the command's. This must be checked
    /// because weir can open more there than the command could.
    pub(super) fn is_about_other_process(&self, path_in_procfs: &Path) -> bool {
        let process = path_in_procfs.iter().nth(2).and_then(|name| name.to_str()?.parse().ok());
        match (&self.sharing, process) {
            (_, None) => false,
            (Some(sharing), Some(process)) => !sharing.processes.has(process).unwrap_or(false),
            // The command's init has seen other commands' plans.
            (None, Some(process)) => process == 1,
        }
    }
}

fn number_in_status(process: u32, field: &str) -> io::Result<u32> {
    let status = File::open(format!("/proc/{process}/status"))?;
    read_status(status, field)?.parse().map_err(io::Error::other)
}
