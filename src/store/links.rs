//! Telling with one system call that a path needs no resolving.

use std::path::Path;

/// Whether `path` is absolute and has neither `..` nor a link in it, whether or not it exists. `false`
/// may also mean that this is not known. Resolving a path costs a call for each of its names.
#[cfg(target_os = "linux")]
pub fn is_free_of_links(path: &Path) -> bool {
    use std::path::Component;

    use rustix::{
        fs::{CWD, Mode, OFlags, ResolveFlags, openat2},
        io::Errno,
    };

    if path.is_relative() || path.components().any(|part| part == Component::ParentDir) {
        return false;
    }
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let opened = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    matches!(opened, Ok(_) | Err(Errno::NOENT))
}

/// Only Linux has such a call.
#[cfg(not(target_os = "linux"))]
pub fn is_free_of_links(_: &Path) -> bool {
    false
}
