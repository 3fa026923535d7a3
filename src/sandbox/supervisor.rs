//! What the file broker asks before it reads or changes a file for a confined command.

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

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
            | Self::Move { to: path, .. }
            | Self::Link { to: path, .. } => Some(path),
            Self::Remove(_) | Self::ChangeAttributes(_) => None,
        }
    }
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
    /// Whether a file of this name needs [`Self::check_read`]. Nearly every open ends here, so it must be quick.
    fn may_be_withheld(&self, name: &OsStr) -> bool;

    fn check_read(&self, path: &Path) -> io::Result<()>;

    /// Calls `carry_out` if the operation is allowed, once whatever it would destroy has been kept.
    fn change(
        &self,
        operation: Operation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), Halt>;

    /// A path that the open `file` has, trying `last_path` first. If it is only being kept for undo, it is let go.
    fn find_name(&self, file: &Path, last_path: &Path) -> Option<PathBuf>;

    fn is_name_of(&self, file: &Path, path: &Path) -> bool;

    /// The command tried to change something that is outside all that it may write.
    fn note_outside_write(&self, path: &Path);
}

/// Supervises a command that is only a trial of the sandbox.
pub(super) struct NoChanges;

impl Supervisor for NoChanges {
    fn may_be_withheld(&self, _: &OsStr) -> bool {
        false
    }

    fn check_read(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn change(&self, _: Operation<'_>, _: &mut dyn FnMut() -> io::Result<()>) -> Result<(), Halt> {
        Err(rustix::io::Errno::ACCESS.into())
    }

    fn find_name(&self, _: &Path, _: &Path) -> Option<PathBuf> {
        None
    }

    fn is_name_of(&self, _: &Path, _: &Path) -> bool {
        false
    }

    fn note_outside_write(&self, _: &Path) {}
}
