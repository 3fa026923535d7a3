//! The interface through which the file broker asks whether a sandboxed command may read or change
//! a file.

use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::store::access;

/// One change to the file system. Paths are as the host sees them, with every link before the last
/// name resolved.
#[derive(Debug, Clone, Copy)]
pub enum FileOperation<'a> {
    /// Creates a folder, a named pipe or a socket.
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
    /// Changes permissions, an owner, times or extended attributes.
    ChangeAttributes(&'a Path),
}

impl<'a> FileOperation<'a> {
    /// Returns the operation's two paths, or its only path twice.
    pub fn paths(self) -> [&'a Path; 2] {
        match self {
            Self::Move { from, to, .. } | Self::Link { from, to } => [from, to],
            Self::Create(path)
            | Self::CreateSymlink(path)
            | Self::Write(path)
            | Self::NameOpenFile(path)
            | Self::Remove(path)
            | Self::ChangeAttributes(path) => [path, path],
        }
    }

    /// Returns the path at which the operation may create an entry.
    pub fn created_path(self) -> Option<&'a Path> {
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

/// A file or folder of the host that a command wants to read, list or execute.
#[derive(Clone, Copy)]
pub struct FileToRead<'a> {
    pub path: &'a Path,
    /// The last name in the path that the command gave, which may be that of a link.
    pub requested_name: Option<&'a OsStr>,
    /// The permissions and the file type bits.
    pub mode: u32,
    pub owner: u32,
    pub size: u64,
    /// The file itself, if it is already open.
    pub opened: Option<&'a File>,
    /// The id of the thread that asks for it, if that is known.
    pub reader: Option<u32>,
}

impl FileToRead<'_> {
    /// Whether it is a folder.
    pub fn is_folder(&self) -> bool {
        rustix::fs::FileType::from_raw_mode(self.mode as _).is_dir()
    }
}

/// A copy of a file without its withheld parts, which a command gets instead of the file.
#[derive(Clone)]
pub enum RedactedCopy {
    Text(String),
    UnnamedFile(std::sync::Arc<File>),
}

/// Something that the sandbox blocked by itself, without asking the supervisor.
#[derive(Debug, Clone, Copy)]
pub enum BlockedAction<'a> {
    /// A write outside the folders that the command may change.
    OutsideWrite(&'a Path),
    /// Use of a socket or a named pipe that leads to a process outside the sandbox.
    HostChannel(&'a Path),
    /// Running a readable program from a folder that was not known when the command started.
    NotYetExecutable(&'a Path),
    /// Reading a file that is in the host's `/tmp` but not in the sandbox's.
    OnlyInHostTmp(&'a Path),
    /// Creating a user namespace.
    UserNamespace,
    /// Signalling or controlling a process that is not the command's own.
    OtherProcess,
    Device(&'a Path),
    /// Adding to one of the user's caches. Later commands get a private version of that cache.
    CacheWasInPlace(&'a Path),
    /// Running a program that other commands installed in their private layer, which an elevated
    /// command does not share.
    InOtherLayer(&'a Path),
    OverLimit(ResourceLimit),
}

/// A limit that a command exceeded, with its configured value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceLimit {
    Processes(u64),
    Memory(u64),
    TemporaryFiles(u64),
}

/// Why a file operation was not performed.
pub enum NotPerformed {
    Failed(io::Error),
    /// The user must be asked. The file broker calls this with no lock held, and then tries the
    /// operation again.
    NeedsApproval(Box<dyn FnOnce() + Send>),
}

impl<E: Into<io::Error>> From<E> for NotPerformed {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Decides what one command may read and change, and records its changes for undo.
///
/// The file broker calls it from its own threads, so every method may block.
pub trait Supervisor: Send + Sync {
    /// Checks that the command may read `file`, and returns the copy that it gets instead, if any.
    /// It is called for every open.
    fn check_read(&self, file: &FileToRead<'_>) -> Result<Option<RedactedCopy>, NotPerformed>;

    /// Whether the command may change this path of the host in its private layer, where the user
    /// will not see it.
    fn may_change_privately(&self, path: &Path) -> bool;

    /// Calls `carry_out` if the operation is allowed, after saving whatever it would destroy.
    fn change(
        &self,
        operation: FileOperation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotPerformed>;

    /// Returns a path of the open `file`, trying `last_path` first. If only undo still has a link
    /// to the file, that link is released.
    fn find_name(&self, file: &Path, last_path: &Path) -> Option<PathBuf>;

    /// Whether `path` names the same inode as `file`.
    fn is_name_of(&self, file: &Path, path: &Path) -> bool {
        let identity = |found: Metadata| (found.dev(), found.ino());
        let at_path = access::metadata(path).ok().flatten().map(identity);
        at_path.is_some() && at_path == file.metadata().ok().map(identity)
    }

    /// Tells the supervisor about something that the sandbox blocked, so that it can be explained.
    fn report_blocked(&self, incident: BlockedAction<'_>);
}

/// A supervisor that allows every read and no change, for the command that checks that a back end
/// starts.
pub(super) struct ReadOnlySupervisor;

impl Supervisor for ReadOnlySupervisor {
    fn check_read(&self, _: &FileToRead<'_>) -> Result<Option<RedactedCopy>, NotPerformed> {
        Ok(None)
    }

    fn may_change_privately(&self, _: &Path) -> bool {
        false
    }

    fn change(
        &self,
        _: FileOperation<'_>,
        _: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotPerformed> {
        Err(rustix::io::Errno::ACCESS.into())
    }

    fn find_name(&self, _: &Path, _: &Path) -> Option<PathBuf> {
        None
    }

    fn report_blocked(&self, _: BlockedAction<'_>) {}
}
