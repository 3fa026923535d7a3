//! Changes to *nameless* files: those that a command reaches through a descriptor, and that the
//! broker cannot find by path.

use std::{
    ffi::OsStr,
    io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::io::Errno;

use super::{
    Broker,
    resolve::{link_to, path_of},
};
use crate::sandbox::{FileOperation, NotPerformed, linux::areas::FileArea};

impl Broker {
    /// Returns a path on the host at which a change to the pinned file would show, or `None` if the
    /// change would not last. Fails if the file may not be changed.
    pub(super) fn host_path_of(&self, pinned: &OwnedFd) -> io::Result<Option<PathBuf>> {
        let last_path = last_path_of(pinned)?;
        let has_links = || link_to(pinned).metadata().map(|found| found.nlink() > 0);
        if !last_path.is_absolute() || !has_links()? {
            return Ok(None);
        }
        let name = match self.areas.area_of(&last_path) {
            FileArea::Scratch => return Ok(None),
            area @ FileArea::Layered { .. } if !area.is_sandbox_file(&last_path) => {
                return Err(Errno::ROFS.into());
            }
            FileArea::Layered { upper: None } => return Ok(None),
            FileArea::ReadOnly => return Err(Errno::ROFS.into()),
            FileArea::Mirrored => self.supervisor.find_name(&link_to(pinned), &last_path),
            FileArea::Persistent(on_host) | FileArea::Layered { upper: Some(on_host) } => {
                self.supervisor.find_name(&link_to(pinned), &on_host)
            }
        };
        match name {
            // Its other names are outside the workspace, or are not known.
            None if has_links()? => Err(Errno::ACCESS.into()),
            name => Ok(name),
        }
    }

    /// Carries out `operation` through the supervisor, provided that `path` is still a name of the
    /// pinned file.
    pub(super) fn change_nameless(
        &self,
        pinned: &OwnedFd,
        path: &Path,
        operation: FileOperation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotPerformed> {
        self.supervisor.change(operation, &mut || {
            // If the file had a hard link outside the workspace, `path` has just become a copy, and
            // the pinned inode is now the outside file's.
            if self.supervisor.is_name_of(&link_to(pinned), path) {
                carry_out()
            } else {
                Err(Errno::ACCESS.into())
            }
        })
    }
}

/// Returns the last path that the pinned file had. It is not absolute for a pipe or a socket that
/// never had one.
pub fn last_path_of(pinned: &OwnedFd) -> io::Result<PathBuf> {
    let path = path_of(pinned)?;
    let bytes = path.as_os_str().as_bytes();
    Ok(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).into())
}
