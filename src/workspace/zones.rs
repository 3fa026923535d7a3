//! Which paths are ordinary, secret or protected.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    Workspace,
    git_files::{steering, with_links},
    read::open_regular,
    repository::{Repositories, git_folders},
    resolve,
};
use crate::{policy::Zone, sandbox::Visibility, sync::Locked};

pub const GIT: &str = "part of git's own files, hooks or config";
const OWN: &str = "weir's own config or state";
const DENIED: &str = "the subject of a deny rule";
pub const PROJECT_CONFIG: &str = "the project's agent config";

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

    /// The protected paths that no name gives away, whether they exist or not, each with what it is.
    pub(super) fn protected_paths(
        &self,
        unwritable: &[PathBuf],
    ) -> io::Result<BTreeMap<PathBuf, &'static str>> {
        let mut protected = BTreeMap::new();
        let mut protect = |paths: Vec<PathBuf>, what| {
            protected.extend(paths.into_iter().map(|path| (path, what)))
        };
        protect(self.own_paths().to_vec(), OWN);
        protect(unwritable.iter().flat_map(|path| with_links(path)).collect(), DENIED);
        protect(self.git_files()?, GIT);
        for root in self.roots() {
            for name in PROJECT_CONFIG_NAMES.iter().chain(&[".weir/config.yaml"]) {
                protect(with_links(&root.join(name)), PROJECT_CONFIG);
            }
            if root.join(".git").is_symlink() {
                protect(with_links(&root.join(".git")), GIT);
            }
            for path in
                git_folders(&root).map(|folders| steering(&folders.common)).unwrap_or_default()
            {
                protect(with_links(&path), GIT);
            }
        }
        // Protecting one that holds the workspace would freeze all of it.
        protected.retain(|path, _| !self.root.starts_with(path));
        Ok(protected)
    }
}

/// Whether writing a path of this name, or one inside it, would change what git or weir runs. Some file systems ignore case.
pub fn has_protected_name(name: &OsStr) -> bool {
    PROJECT_CONFIG_NAMES
        .iter()
        .chain(&[".git"])
        .any(|protected| name.eq_ignore_ascii_case(protected))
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
