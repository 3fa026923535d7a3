//! Compares and classifies resolved paths.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

/// The folders in `node_modules` to which builds and tests write, and in which Node finds no package.
pub const CACHES_AMONG_PACKAGES: [&str; 7] =
    [".astro", ".cache", ".tmp", ".vite", ".vite-temp", ".vitest", ".vitest-cache"];

/// Whether `path` is in one of the [`CACHES_AMONG_PACKAGES`].
pub fn is_cache_among_packages(path: &Path) -> bool {
    let mut after_packages = path.iter().skip_while(|name| *name != "node_modules").skip(1);
    after_packages
        .next()
        .is_some_and(|name| CACHES_AMONG_PACKAGES.iter().any(|known| name == *known))
}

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
