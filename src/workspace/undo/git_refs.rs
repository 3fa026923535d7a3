//! Finding conflicts over git's refs. No single file shows them, because a ref can be in its own
//! file or in `packed-refs`.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{history::UndoTarget, record::time_of_id, state::FileStamp};

/// Returns the branches that the record created and that someone has since switched a worktree to.
/// Deleting one would leave that worktree without history.
pub fn checked_out_since(folder: &Path, target: &UndoTarget) -> Vec<PathBuf> {
    let began = time_of_id(&target.id).map_or(0, |time| time.as_nanosecond());
    let linked = fs::read_dir(folder.join("worktrees")).into_iter().flatten().flatten();
    let mut branches = Vec::new();
    for own_folder in linked.map(|entry| entry.path()).chain([folder.into()]) {
        let head = own_folder.join("HEAD");
        let is_switched = !target.effect.differences.contains_key(&head)
            && head.metadata().is_ok_and(|file| i128::from(FileStamp::of(&file).modified) > began);
        let content = fs::read(&head).unwrap_or_default();
        if is_switched && let Some(name) = content.trim_ascii_end().strip_prefix(b"ref: ") {
            let name = Path::new(std::ffi::OsStr::from_bytes(name));
            if ref_exists(folder, name, |path| Some(path.into()))
                && !ref_exists(folder, name, |path| file_after_undo(path, target))
            {
                branches.push(folder.join(name));
            }
        }
    }
    branches
}

/// Returns the refs whose files the record created and git has since packed. Removing such a file
/// would revert nothing.
pub fn packed_since(folder: &Path, target: &UndoTarget) -> Vec<PathBuf> {
    let (refs, packed) = (folder.join("refs"), folder.join("packed-refs"));
    let mut found = Vec::new();
    for (path, difference) in &target.effect.differences {
        if difference.before.is_none()
            && path.starts_with(&refs)
            && !path.starts_with(refs.join("remotes"))
            && !path.exists()
            && !target.effect.differences.contains_key(&packed)
            && path.strip_prefix(folder).is_ok_and(|name| is_listed(name, &packed))
        {
            found.push(path.clone());
        }
    }
    found
}

/// Describes what undo would overwrite in the git folder `folder`, given the conflicting `paths`.
pub fn describe_conflicts(folder: &Path, paths: &[PathBuf]) -> Vec<String> {
    let mut details = Vec::new();
    for inner in paths.iter().filter_map(|path| path.strip_prefix(folder).ok()) {
        if let Ok(branch) = inner.strip_prefix("refs/heads") {
            details.push(format!("branch {}", branch.display()));
        } else if inner == Path::new("packed-refs") {
            details.push("branches and tags, with the commits made since".into());
        } else if inner == Path::new("refs/stash") {
            details.push("the stash".into());
        } else if inner == Path::new("index") {
            details.push("what is staged".into());
        }
    }
    details
}

/// Whether the ref `name` exists. `file_for` returns where to read each of git's files from.
fn ref_exists(folder: &Path, name: &Path, file_for: impl Fn(&Path) -> Option<PathBuf>) -> bool {
    file_for(&folder.join(name)).is_some_and(|file| file.is_file())
        || file_for(&folder.join("packed-refs")).is_some_and(|packed| is_listed(name, &packed))
}

fn file_after_undo(path: &Path, target: &UndoTarget) -> Option<PathBuf> {
    match target.effect.differences.get(path) {
        Some(difference) => target.saved.source_of(path, difference.before.as_ref()?),
        None => Some(path.into()),
    }
}

fn is_listed(name: &Path, packed_refs: &Path) -> bool {
    let ending = [b" ", name.as_os_str().as_bytes()].concat();
    let listing = fs::read(packed_refs).unwrap_or_default();
    listing.split(|&byte| byte == b'\n').any(|line| line.ends_with(&ending))
}
