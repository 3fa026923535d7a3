//! The reasons for which a confined command is kept from something.

use crate::sandbox::Limit;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    OverLimit(Limit),

    // Of a read.
    Secret,
    OutsideRead,
    /// Of a folder that holds the workspace, or much else.
    Listing,
    Own,
    Denied,
    DeniedInHistory,
    /// It got a copy of a pack, less the objects that a rule denies.
    DeniedInPack,
    /// It got a copy of a settings file, less the credentials.
    LessCredentials,
    OnlyInHostTmp,
    NotYetExecutable,
    InOtherLayer,
    HostChannel,
    Namespace,
    OtherProcess,
    Device,

    // Of a change.
    NeedsWrite,
    NeedsGit,
    /// With what the path is.
    Protected(&'static str),
    OutsideWrite,
    /// Later commands get a private counterpart of this cache.
    CacheWasInPlace,
    /// The change was made, but not where the user will see it.
    OnlyInPrivateHome,
    /// Its old content does not fit in the storage budget.
    NoRoom,
    /// With why the change could not be recorded.
    Unrecorded(String),
}

impl Refusal {
    /// Whether a command that goes on after this leaves its work in the workspace half done.
    pub fn leaves_work_half_done(&self) -> bool {
        matches!(self, Self::Protected(_) | Self::NoRoom | Self::Unrecorded(_) | Self::OverLimit(_))
    }
}
