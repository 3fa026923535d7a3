//! Which paths are ordinary, secret or protected.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    Workspace,
    checkpoint::Survey,
    git_files::{steering, with_links},
    read::open_regular,
    repository::{Repositories, git_folders},
    resolve,
};
use crate::{policy::Zone, sandbox::Visibility, sync::Locked};

pub const GIT: &str = "part of git's own files, hooks or config";
const OWN: &str = "weir's own config or state";
const PROJECT_CONFIG: &str = "the project's agent config";

pub const PROJECT_CONFIG_NAMES: [&str; 2] = [".weir", ".mcp.json"];

impl Workspace {
    /// The zone of a resolved path, for reading it.
    pub(super) fn zone(&self, path: &Path) -> Zone {
        match () {
            () if self
                .own_paths()
                .iter()
                .any(|own| path.starts_with(own) && !self.is_project_within(own, path)) =>
            {
                Zone::Protected(OWN)
            }
            () if path.file_name().is_some_and(has_secret_name)
                && is_secret_file(path, &self.repositories) =>
            {
                Zone::SecretFile
            }
            () if self.contains(path) => Zone::Workspace,
            () if !self.is_real => Zone::Outside,
            () if self.sandbox_paths.locked().holds(path) => Zone::Readable,
            () => match self.surface().visibility(path) {
                Visibility::Shown => Zone::Readable,
                Visibility::Hidden => Zone::SecretFile,
                Visibility::Absent => Zone::Outside,
            },
        }
    }

    /// weir's state, its config and the files that the config reads.
    pub fn own_paths(&self) -> std::sync::Arc<Vec<PathBuf>> {
        self.own_paths.locked().clone()
    }

    /// A project may be kept beside weir's files, in one `WEIR_HOME`.
    fn is_project_within(&self, own: &Path, path: &Path) -> bool {
        self.is_real
            && path.starts_with(&self.root)
            && self.root != own
            && self.root.starts_with(own)
    }

    /// What `path` is, if writing it would change what git or weir runs.
    pub(super) fn steers_tools(&self, path: &Path) -> Option<&'static str> {
        // Some file systems ignore case.
        let inner = path.strip_prefix(&self.root).unwrap_or(path);
        let has = |name: &str| inner.iter().any(|component| component.eq_ignore_ascii_case(name));
        let is_behind = |name: &str| {
            has(name) || resolve(&self.root.join(name)).is_ok_and(|real| path.starts_with(real))
        };
        let elsewhere = self
            .home
            .iter()
            .map(|home| home.join(".config/git"))
            .chain(git_folders(&self.root).map(|folders| folders.common));
        if is_behind(".git") || elsewhere.into_iter().any(|folder| path.starts_with(folder)) {
            return Some(GIT);
        }
        PROJECT_CONFIG_NAMES.into_iter().any(is_behind).then_some(PROJECT_CONFIG)
    }

    /// What git's config names as its hooks and config, in every folder of the workspace.
    pub(super) fn git_files(&self) -> io::Result<Vec<PathBuf>> {
        let of_each: io::Result<Vec<_>> =
            self.roots.locked().iter().map(|root| root.git_files.of(&root.path)).collect();
        Ok(of_each?.concat())
    }

    /// Every repository's git folder, which for a linked worktree is outside it.
    pub(super) fn git_folders(&self, survey: &Survey) -> BTreeSet<PathBuf> {
        let tops = survey.gits.iter().filter_map(|dot_git| dot_git.parent());
        tops.filter_map(git_folders).map(|folders| folders.common).collect()
    }

    /// The protected paths that exist now, less the git folders themselves.
    pub(super) fn protected(
        &self,
        survey: &Survey,
        unwritable: &[PathBuf],
    ) -> io::Result<BTreeSet<PathBuf>> {
        let git_folders = self.git_folders(survey);
        let pointers = survey.gits.iter().filter(|dot_git| !git_folders.contains(*dot_git));
        let in_config_folders = survey
            .project_configs
            .iter()
            .map(|config| config.join("config.yaml"))
            .filter(|file| file.is_symlink());
        let named = pointers
            .chain(&survey.project_configs)
            .chain(unwritable)
            .cloned()
            .chain(in_config_folders)
            .chain(git_folders.iter().flat_map(|folder| steering(folder)));
        let all = named
            .flat_map(|path| with_links(&path))
            .chain(self.git_files()?)
            .chain(self.own_paths().to_vec());
        let is_in_reach = |path: &PathBuf| {
            self.contains(path) || git_folders.iter().any(|folder| path.starts_with(folder))
        };
        Ok(all
            .filter(|path| {
                is_in_reach(path) && !self.root.starts_with(path) && path.symlink_metadata().is_ok()
            })
            .collect())
    }
}

pub fn has_secret_name(name: &OsStr) -> bool {
    const NAMES: [&str; 10] = [
        ".envrc",
        ".netrc",
        ".npmrc",
        ".pypirc",
        ".pgpass",
        ".git-credentials",
        "id_rsa",
        "id_dsa",
        "id_ecdsa",
        "id_ed25519",
    ];
    const ENDINGS: [&str; 5] = [".env", ".pem", ".key", ".p12", ".pfx"];
    const SAMPLES: [&str; 4] = ["example", "sample", "template", "dist"];
    let name = name.as_bytes();
    let is = |part: Option<&[u8]>, word: &str| {
        part.is_some_and(|part| part.eq_ignore_ascii_case(word.as_bytes()))
    };
    let is_named = NAMES.iter().any(|word| is(Some(name), word))
        || is(name.get(..5), ".env.")
        || ENDINGS.iter().any(|ending| is(name.get(name.len().saturating_sub(4)..), ending));
    is_named
        && !name
            .split(|&byte| byte == b'.')
            .any(|part| SAMPLES.iter().any(|word| is(Some(part), word)))
}

/// For a path with a secret name. `.env` may be a Python environment, and a `.pem` is often only certificates.
pub fn is_secret_file(path: &Path, repositories: &Repositories) -> bool {
    const LARGEST_BUNDLE: u64 = 1 << 20;
    let is_public = || {
        let mut text = String::new();
        open_regular(path)
            .and_then(|file| file.take(LARGEST_BUNDLE).read_to_string(&mut text))
            .is_ok()
            && text.contains("-----BEGIN")
            && !text.contains("PRIVATE KEY")
    };
    !(path.is_dir()
        || repositories.tracks(path)
        || path.extension().is_some_and(|ending| ending == "pem") && is_public())
}
