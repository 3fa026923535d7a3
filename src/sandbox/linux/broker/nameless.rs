//! Files that a command reaches through a descriptor, and that no path leads the broker to.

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
use crate::sandbox::{Halt, Operation, linux::areas::Area};

impl Broker {
    /// A path of the host at which a change to the file would show. There is none if the change would not last.
    pub(super) fn lasting_name_of(&self, pinned: &OwnedFd) -> io::Result<Option<PathBuf>> {
        let last_path = last_path_of(pinned)?;
        let has_links = || link_to(pinned).metadata().map(|found| found.nlink() > 0);
        if !last_path.is_absolute() || !has_links()? {
            return Ok(None);
        }
        let name = match self.areas.of(&last_path) {
            Area::Scratch => return Ok(None),
            area @ Area::Layered { .. } if !area.holds_own(&last_path) => {
                return Err(Errno::ROFS.into());
            }
            Area::Layered { upper: None } => return Ok(None),
            Area::ReadOnly => return Err(Errno::ROFS.into()),
            Area::Mirrored => self.supervisor.find_name(&link_to(pinned), &last_path),
            Area::Lasting(on_host) | Area::Layered { upper: Some(on_host) } => {
                self.supervisor.find_name(&link_to(pinned), &on_host)
            }
        };
        match name {
            // Its other names are outside the workspace, or are not known.
            None if has_links()? => Err(Errno::ACCESS.into()),
            name => Ok(name),
        }
    }

    /// Carries out an operation on a pinned file, which `path` is a name of.
    pub(super) fn change_nameless(
        &self,
        pinned: &OwnedFd,
        path: &Path,
        operation: Operation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), Halt> {
        self.supervisor.change(operation, &mut || {
            // A file with a link outside has just been given an inode of its own, and the pinned one is the outside's.
            if self.supervisor.is_name_of(&link_to(pinned), path) {
                carry_out()
            } else {
                Err(Errno::ACCESS.into())
            }
        })
    }
}

/// The path by which the file was opened. It is not absolute for a pipe or a socket that never had one.
pub fn last_path_of(pinned: &OwnedFd) -> io::Result<PathBuf> {
    let path = path_of(pinned)?;
    let bytes = path.as_os_str().as_bytes();
    Ok(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).into())
}
