//! Which paths are ordinary, secret or protected.

use std::path::Path;

use super::{Workspace, resolve};
use crate::{policy::Zone, sync::Locked};

pub const GIT: &str = "part of git's own files, hooks or config";
const OWN: &str = "weir's own config or state";
const PROJECT_CONFIG: &str = "the project's agent config";

const PROJECT_CONFIG_NAMES: [&str; 2] = [".weir", ".mcp.json"];

impl Workspace {
    /// The zone of a resolved path, for reading it.
    pub(super) fn zone(&self, path: &Path) -> Zone {
        // A project may be kept beside weir's files, in one `WEIR_HOME`.
        let is_project = |folder: &Path| {
            self.contains(path) && self.root != folder && self.root.starts_with(folder)
        };
        let is_own = [&self.state_folder, &self.config_folder]
            .iter()
            .any(|folder| path.starts_with(folder) && !is_project(folder))
            || self.config_files.locked().iter().any(|file| file == path);
        match () {
            () if is_own => Zone::Protected(OWN),
            () if is_secret_file(path) => Zone::SecretFile,
            () if self.contains(path) => Zone::Workspace,
            () => Zone::Outside,
        }
    }

    /// What `path` is, if writing it would change what git or weir runs.
    pub(super) fn steers_tools(&self, path: &Path) -> Option<&'static str> {
        // Some file systems ignore case.
        let inner = path.strip_prefix(&self.root).unwrap_or(path);
        let has = |name: &str| inner.iter().any(|component| component.eq_ignore_ascii_case(name));
        let is_behind = |name: &str| {
            has(name) || resolve(&self.root.join(name)).is_ok_and(|real| path.starts_with(real))
        };
        let global_git =
            self.home.iter().flat_map(|home| [home.join(".gitconfig"), home.join(".config/git")]);
        if is_behind(".git") || global_git.into_iter().any(|config| path.starts_with(config)) {
            return Some(GIT);
        }
        PROJECT_CONFIG_NAMES.into_iter().any(is_behind).then_some(PROJECT_CONFIG)
    }
}

fn is_secret_file(path: &Path) -> bool {
    const NAMES: [&str; 11] = [
        ".env",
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
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_named = NAMES.contains(&&*name)
        || name.starts_with(".env.")
        || ENDINGS.iter().any(|ending| name.ends_with(ending));
    // `.env` is also a common name for a Python virtual environment.
    is_named && !name.split('.').any(|part| SAMPLES.contains(&part)) && !path.is_dir()
}
