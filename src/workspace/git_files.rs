//! Git's hooks and config wherever they are: a repository can keep both outside `.git`.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::resolve;
use crate::sandbox::git;

/// Whether the resolved `path` is among the files that decide what git runs in `root`.
pub async fn among(root: &Path, path: &Path) -> io::Result<bool> {
    let listing = match git(root, &["config", "--list", "--show-origin", "--null"]).await {
        Ok(listing) => listing,
        // Without git nothing runs them.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            return Err(io::Error::other(format!("git cannot say which files it runs: {error}")));
        }
    };
    let mut configs = Vec::new();
    let mut hook_folders = vec![root.join(".git/hooks")];
    let mut fields = listing.split(|&byte| byte == 0);
    while let (Some(origin), Some(setting)) = (fields.next(), fields.next()) {
        let Some(file) = origin.strip_prefix(b"file:").map(|file| from(root, file)) else {
            continue;
        };
        let mut halves = setting.splitn(2, |&byte| byte == b'\n');
        match (halves.next().unwrap_or_default(), halves.next()) {
            (b"core.hookspath", Some(value)) => hook_folders.push(from(root, value)),
            // An include counts even if it is empty or missing, and so shows as no origin.
            (key, Some(value)) if key.starts_with(b"include") && key.ends_with(b".path") => {
                configs.push(from(file.parent().unwrap_or(root), value));
            }
            _ => {}
        }
        configs.push(file);
    }
    // husky points git at `.husky/_`, whose scripts run their namesakes one folder up.
    let husky = hook_folders
        .iter()
        .filter(|folder| folder.ends_with(".husky/_"))
        .filter_map(|folder| folder.parent());
    let hooks =
        hook_folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|hook| hook.path());
    configs.dedup();
    let all = configs
        .into_iter()
        .chain(hooks)
        .chain(husky.map(Path::to_owned))
        .chain(hook_folders.iter().cloned());
    // `hooksPath = .` or an empty one would otherwise freeze the whole workspace.
    Ok(all
        .filter_map(|file| resolve(&file).ok())
        .any(|file| path.starts_with(&file) && !root.starts_with(&file)))
}

fn from(folder: &Path, written: &[u8]) -> PathBuf {
    let written = Path::new(OsStr::from_bytes(written));
    match (written.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(written),
    }
}
