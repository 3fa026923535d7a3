//! The reasons for which the sandbox blocks something that a command tries.

use crate::sandbox::ResourceLimit;

/// A reason for which something that a sandboxed command tried was blocked or altered.
///
/// The command itself sees only an error such as "permission denied". The shell tool turns each
/// reason into a remark that tells the model the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum SandboxRefusal {
    /// The command reached a resource limit.
    OverLimit(ResourceLimit),

    // Reads and other kinds of access.
    /// It tried to read a secret file.
    Secret,
    /// It tried to read outside the workspace, and that was not approved.
    OutsideRead,
    /// It tried to list a folder that contains the workspace, or much else.
    BroadListing,
    /// It tried to read weir's config or state.
    WeirFiles,
    /// It runs in a task, and tried to read the workspace that the task has a copy of.
    OriginalOfTask,
    /// It tried to read a path that a rule denies.
    Denied,
    /// It tried to get at git's copy of a denied file.
    DeniedInHistory,
    /// It got a copy of a git pack without the objects that a rule denies.
    DeniedInPack,
    /// It got a copy of a settings file without the credentials.
    WithoutCredentials,
    /// It looked in the sandbox's `/tmp` for a file that is only in the user's.
    OnlyInHostTmp,
    /// It tried to start a program from a folder that was not known when it began.
    NotYetExecutable,
    /// It looked for a program in a private layer that commands with `git` access do not see.
    InOtherLayer,
    /// It tried to use a socket or a named pipe that leads out of the sandbox.
    HostChannel,
    /// It tried to create a user namespace.
    Namespace,
    /// It tried to signal or control a process that it had not started.
    OtherProcess,
    /// It tried to open a device.
    Device,
    /// It is a guard, and tried to load code that has changed since weir started.
    NewCodeForGuard,

    // Changes.
    /// It tried to change a file, and `write` access was not approved.
    NeedsWrite,
    /// It tried to change a git folder without `git` access.
    NeedsGit,
    /// It tried to change a protected path. The text says why the path is protected.
    Protected(&'static str),
    /// It tried to change packages that a guard loads, and that was not approved.
    PackagesOfGuard,
    /// It tried to change a file outside the workspace.
    OutsideWrite,
    /// It tried to add to one of the user's caches. Later commands get a private one.
    SharedCache,
    /// The change was made, but only in the private layer, where the user will not see it.
    OnlyInPrivateLayer,
    /// The file's old content does not fit in the storage budget.
    NoRoom,
    /// The change could not be recorded for undo. The text says why.
    Unrecorded(String),
}

impl SandboxRefusal {
    /// Whether a command that continues after this leaves its work in the workspace half done.
    pub fn leaves_work_half_done(&self) -> bool {
        matches!(self, Self::Protected(_) | Self::NoRoom | Self::Unrecorded(_) | Self::OverLimit(_))
    }
}
