//! What the file broker asks before it reads or changes a file for a confined command.

use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::store::access;

/// One change to the file system. Paths are the host's, with every link before the last name resolved.
#[derive(Debug, Clone, Copy)]
pub enum Operation<'a> {
    /// Makes a folder, a named pipe or a socket.
    Create(&'a Path),
    CreateSymlink(&'a Path),
    /// Opens a file for writing or truncates it. The file may be new.
    Write(&'a Path),
    /// Gives a first name to a file that the command has open, as one from `O_TMPFILE`.
    NameOpenFile(&'a Path),
    /// Removes what is at the path, or puts a new file in its place.
    Remove(&'a Path),
    Move {
        from: &'a Path,
        to: &'a Path,
        is_exchange: bool,
    },
    Link {
        from: &'a Path,
        to: &'a Path,
    },
    /// Changes a mode, an owner, times or extended attributes.
    ChangeAttributes(&'a Path),
}

impl<'a> Operation<'a> {
    /// The path at which it may make a new entry.
    pub fn new_name(self) -> Option<&'a Path> {
        match self {
            Self::Create(path)
            | Self::CreateSymlink(path)
            | Self::Write(path)
            | Self::NameOpenFile(path)
            | Self::Remove(path)
            | Self::Move { to: path, .. }
            | Self::Link { to: path, .. } => Some(path),
            Self::ChangeAttributes(_) => None,
        }
    }
}

/// A file or a folder of the host that a command wants to read, list or start.
#[derive(Clone, Copy)]
pub struct Sought<'a> {
    pub path: &'a Path,
    /// The last name in the path that the command gave, which may be that of a link.
    pub name_as_asked: Option<&'a OsStr>,
    /// With the bits of its type.
    pub mode: u32,
    pub owner: u32,
    pub size: u64,
    pub opened: Option<&'a File>,
}

impl Sought<'_> {
    pub fn is_folder(&self) -> bool {
        rustix::fs::FileType::from_raw_mode(self.mode as _).is_dir()
    }
}

/// A copy of a file, less what is withheld in it.
#[derive(Clone)]
pub enum Replacement {
    Text(String),
    Nameless(std::sync::Arc<File>),
}

/// Something that the sandbox itself has kept a command from.
#[derive(Debug, Clone, Copy)]
pub enum Incident<'a> {
    OutsideWrite(&'a Path),
    /// A socket or a named pipe that leads to a process of the host.
    HostChannel(&'a Path),
    /// A program that may be read, in a folder that was not known when the command began.
    NotYetExecutable(&'a Path),
    OnlyInHostTmp(&'a Path),
    UserNamespace,
    /// It tried to signal or to control a process that is not its own.
    OtherProcess,
    Device(&'a Path),
    /// It had to add to a cache of the user's, which later commands get a private counterpart of.
    CacheWasInPlace(&'a Path),
    /// A program that other commands have installed in their private layer, which an elevated one does not have.
    InOtherLayer(&'a Path),
    OverLimit(Limit),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Processes(u64),
    Memory(u64),
    TemporaryFiles(u64),
}

/// Why an operation was not carried out.
pub enum Halt {
    Failed(io::Error),
    /// The user must be asked. The broker calls this with no lock held, and then tries the operation again.
    Question(Box<dyn FnOnce() + Send>),
}

impl<E: Into<io::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Decides what one command may read and change, and records its changes. Every method may block.
pub trait Supervisor: Send + Sync {
    /// Returns what the command gets in place of the file, if it is not to have the file itself. It is called for every open.
    fn check_read(&self, sought: &Sought<'_>) -> Result<Option<Replacement>, Halt>;

    /// Whether the command may change this path of the host in its private layer, where the user will not see it.
    fn may_change_privately(&self, path: &Path) -> bool;

    /// Calls `carry_out` if the operation is allowed, once whatever it would destroy has been kept.
    fn change(
        &self,
        operation: Operation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), Halt>;

    /// A path that the open `file` has, trying `last_path` first. If it is only being kept for undo, it is let go.
    fn find_name(&self, file: &Path, last_path: &Path) -> Option<PathBuf>;

    fn is_name_of(&self, file: &Path, path: &Path) -> bool {
        let identity = |found: Metadata| (found.dev(), found.ino());
        let at_path = access::metadata(path).ok().flatten().map(identity);
        at_path.is_some() && at_path == file.metadata().ok().map(identity)
    }

    fn note(&self, incident: Incident<'_>);
}

/// Supervises a command that is only a trial of the sandbox.
pub(super) struct NoChanges;

impl Supervisor for NoChanges {
    fn check_read(&self, _: &Sought<'_>) -> Result<Option<Replacement>, Halt> {
        Ok(None)
    }

    fn may_change_privately(&self, _: &Path) -> bool {
        false
    }

    fn change(&self, _: Operation<'_>, _: &mut dyn FnMut() -> io::Result<()>) -> Result<(), Halt> {
        Err(rustix::io::Errno::ACCESS.into())
    }

    fn find_name(&self, _: &Path, _: &Path) -> Option<PathBuf> {
        None
    }

    fn note(&self, _: Incident<'_>) {}
}
