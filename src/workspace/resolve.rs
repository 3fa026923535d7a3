//! Resolving the links in a path, whether or not the path exists yet.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

const MAX_LINKS: usize = 40;

/// Returns the absolute `path` with every link, `.` and `..` resolved, including dangling links.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    if crate::store::is_free_of_links(path) {
        return Ok(path.components().collect());
    }
    // On a file system that ignores case, only this gives the names as they are stored.
    if let Ok(real) = path.canonicalize() {
        return Ok(real);
    }
    if path.as_os_str().len() >= libc::PATH_MAX as usize {
        return Err(rustix::io::Errno::NAMETOOLONG.into());
    }
    let mut resolved = PathBuf::new();
    push_resolved(&mut resolved, path, None, &mut 0)?;
    for folder in resolved.ancestors() {
        if let (Ok(real), Ok(rest)) = (folder.canonicalize(), resolved.strip_prefix(folder)) {
            return Ok(real.components().chain(rest.components()).collect());
        }
    }
    Ok(resolved)
}

/// A folder that stands in for another, as if it were mounted there.
#[derive(Clone, Copy)]
pub struct StandIn<'a> {
    pub folder: &'a Path,
    pub replaced: &'a Path,
}

impl StandIn<'_> {
    /// Does [`resolve`], but a way into the replaced folder leads into this one, and `..` leads
    /// from this one to the replaced folder's parent.
    pub fn resolve(self, path: &Path) -> io::Result<PathBuf> {
        let mut resolved = PathBuf::new();
        push_resolved(&mut resolved, path, Some(self), &mut 0)?;
        resolve(&resolved)
    }
}

/// Appends `path` to `resolved`, following links. `links` counts those followed so far.
fn push_resolved(
    resolved: &mut PathBuf,
    path: &Path,
    stand_in: Option<StandIn<'_>>,
    links: &mut usize,
) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                if let Some(stand_in) = stand_in
                    && resolved == stand_in.folder
                {
                    *resolved = stand_in.replaced.into();
                }
                resolved.pop();
            }
            Component::RootDir | Component::Prefix(_) => resolved.push(component),
            Component::Normal(name) => match fs::read_link(resolved.join(name)) {
                Ok(_) if *links == MAX_LINKS => return Err(rustix::io::Errno::LOOP.into()),
                Ok(target) => {
                    *links += 1;
                    push_resolved(resolved, &target, stand_in, links)?;
                }
                Err(_) => {
                    resolved.push(name);
                    if let Some(stand_in) = stand_in
                        && resolved == stand_in.replaced
                    {
                        *resolved = stand_in.folder.into();
                    }
                }
            },
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_even_through_what_does_not_exist() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("proj")).unwrap();
        symlink("../elsewhere/new.txt", top.join("proj/dangling")).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        assert_eq!(resolve(&top.join("proj/dangling")).unwrap(), top.join("elsewhere/new.txt"));
        assert_eq!(
            resolve(&top.join("proj/absent/../dangling")).unwrap(),
            top.join("elsewhere/new.txt")
        );
        assert!(resolve(&top.join("loop/x")).is_err());
    }
}
