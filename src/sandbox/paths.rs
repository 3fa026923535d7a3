//! Compares resolved paths.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

/// Returns `path` relative to `folder`, or `None` if it is outside. Both must be resolved, since
/// this compares bytes, which is much faster than comparing components.
pub fn path_within<'a>(path: &'a Path, folder: &Path) -> Option<&'a Path> {
    let folder = folder.as_os_str().as_bytes();
    let folder = folder.strip_suffix(b"/").unwrap_or(folder);
    match path.as_os_str().as_bytes().strip_prefix(folder)? {
        rest @ [] | [b'/', rest @ ..] => Some(OsStr::from_bytes(rest).as_ref()),
        _ => None,
    }
}
