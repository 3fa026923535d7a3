//! The private layer: a home folder for confined processes, and what they write over the toolchains.
//! It lasts from session to session, so that a project's dependencies are fetched once.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{Surface, find_program, git, plan::Stage};
use crate::{
    store,
    text::{self, mask, secret},
};

/// What git needs to commit as the user. `commit.gpgsign` is here so that a commit fails rather than goes unsigned.
const GIT_SETTINGS: [&str; 16] = [
    "user.name",
    "user.email",
    "author.",
    "committer.",
    "init.defaultbranch",
    "core.autocrlf",
    "core.eol",
    "core.whitespace",
    "commit.gpgsign",
    "tag.gpgsign",
    "pull.",
    "merge.conflictstyle",
    "merge.ff",
    "rebase.",
    "diff.algorithm",
    "alias.",
];

/// Holds a folder for each toolchain, whose `upper` is what has been written over it.
pub const LAYERS: &str = "layers";

#[derive(Debug)]
pub struct Layer {
    folder: PathBuf,
    /// Each settings file as processes see it: its place, and the copy that stands there.
    pub settings: Vec<(PathBuf, PathBuf)>,
    /// Two sessions on one layer would break each other.
    _lock: File,
}

impl Layer {
    /// The first one under `layers` that no other session is using.
    pub fn claim(layers: &Path, surface: &Surface, repository: &Path) -> io::Result<Self> {
        store::create_private_dir(layers)?;
        let layers = layers.canonicalize()?;
        let mut number = 0;
        let (folder, lock) = loop {
            let folder = layers.join(number.to_string());
            let lock = store::append_private(&folder.join("lock"))?;
            match lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => number += 1,
                locked => break locked.map(|()| (folder, lock))?,
            }
        };
        let mut layer = Self { folder, settings: Vec::new(), _lock: lock };
        for folder in [
            layer.home(),
            layer.elevated_home(),
            layer.pinned_programs(),
            layer.folder.join("stage"),
            layer.folder.join("settings"),
        ] {
            store::create_private_dir(&folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        }
        let pinned_git = layer.pinned_programs().join("git");
        store::remove_file(&pinned_git).map_err(io::Error::other)?;
        if let Ok(git) = find_program("git") {
            std::os::unix::fs::symlink(git, pinned_git)?;
        }
        let copies = surface.settings.iter().filter_map(|file| {
            Some((file.clone(), without_credentials(&text::decode(&fs::read(file).ok()?))))
        });
        for (place, content) in
            copies.chain([(surface.home().join(".gitconfig"), git_config(repository))])
        {
            let copy = layer.folder.join("settings").join(key(&place));
            File::create(&copy)?.write_all(content.as_bytes())?;
            layer.settings.push((place, copy));
        }
        Ok(layer)
    }

    pub fn home(&self) -> PathBuf {
        self.folder.join("home")
    }

    /// The home of commands that have more access than others get unasked.
    pub fn elevated_home(&self) -> PathBuf {
        self.folder.join("elevated-home")
    }

    pub fn pinned_programs(&self) -> PathBuf {
        self.folder.join("programs")
    }

    /// Where the host stores what is written over a toolchain.
    pub fn written_over(&self, toolchain: &Path) -> PathBuf {
        self.folder.join(LAYERS).join(key(toolchain)).join("upper")
    }

    /// A path in the holder's own mounts.
    pub fn staged(&self, name: &str) -> PathBuf {
        self.folder.join("stage").join(name)
    }

    pub fn scratch(&self) -> io::Result<TempDir> {
        tempfile::Builder::new().prefix("tmp-").tempdir_in(&self.folder)
    }

    pub fn stage(&self, surface: &Surface) -> Stage {
        Stage {
            folder: self.folder.clone().into(),
            links: surface
                .links
                .iter()
                .map(|(link, target)| (link.into(), target.into()))
                .collect(),
            toolchains: surface.toolchains.values().map(|real| (key(real), real.into())).collect(),
        }
    }
}

pub fn key(path: &Path) -> String {
    text::digest(path.as_os_str().as_bytes())[..16].to_owned()
}

fn without_credentials(settings: &str) -> String {
    let is_harmless = |line: &&str| {
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        let name = key.trim().rsplit([':', '.']).next().unwrap_or_default();
        let has_login = line
            .split("://")
            .skip(1)
            .any(|rest| rest.split('/').next().is_some_and(|host| host.contains('@')));
        !(line.trim_start().starts_with(['#', ';'])
            || secret::is_credential_name(name)
            || has_login
            || mask::holds_credential(line)
            || value.contains("token"))
    };
    settings.lines().filter(is_harmless).flat_map(|line| [line, "\n"]).collect()
}

/// Asked in the repository, so that a conditional include gives the right identity.
fn git_config(repository: &Path) -> String {
    let listing = git(repository, &["config", "--global", "--includes", "--list", "--null"])
        .unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let settings = listing
        .split('\0')
        .filter_map(|setting| setting.split_once('\n').or(Some((setting, "true"))));
    let kept = settings.filter(|(key, value)| {
        GIT_SETTINGS.iter().any(|kept| key.starts_with(kept))
            && !(key.starts_with("alias.") && value.starts_with('!'))
    });
    let section = |(key, value): (&str, &str)| {
        let (section, name) = key.split_once('.').filter(|(_, name)| !name.contains('.'))?;
        let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        Some(format!("[{section}]\n\t{name} = \"{value}\"\n"))
    };
    // Where ids are not all mapped, a repository can seem to belong to nobody.
    kept.filter_map(section).chain(["[safe]\n\tdirectory = *\n".to_owned()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_keep_their_mirrors_and_lose_their_tokens() {
        let settings = "registry=https://m.test/\n//m.test/:_authToken=abc\n_auth = abc\n[r]\ntoken = \"abc\"\nindex-url = https://u:abc@m.test/\n# old: abc\n  https://u:abc@m.test/\nurl: https://u:abc@m.test/\nlinks = https://m.test/ https://u:abc@m.test/\n";
        assert_eq!(without_credentials(settings), "registry=https://m.test/\n[r]\n");
    }
}
