//! Comparing resolved paths.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

/// The rest of `path` after `folder`. Both must be resolved, since it compares bytes, which is far quicker than components.
pub fn path_within<'a>(path: &'a Path, folder: &Path) -> Option<&'a Path> {
    let folder = folder.as_os_str().as_bytes();
    let folder = folder.strip_suffix(b"/").unwrap_or(folder);
    match path.as_os_str().as_bytes().strip_prefix(folder)? {
        rest @ [] | [b'/', rest @ ..] => Some(OsStr::from_bytes(rest).as_ref()),
        _ => None,
    }
}
