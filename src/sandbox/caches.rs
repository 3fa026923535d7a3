//! The caches that tools write to, and the environment variables that redirect them.
//!
//! A back end without mounts cannot put a private layer over the user's caches, so it points tools
//! at private caches instead. These lists are only a convenience: a write to any other cache is
//! blocked, like any write outside the workspace.

use std::path::{Component, Path, PathBuf};

use super::{Program, machine_layout::HomeFolder, software};

/// Each cache's environment variable, and its default location in the home folder.
const USUAL_CACHES: [(&str, &str); 10] = [
    ("BUN_INSTALL_CACHE_DIR", ".bun/install/cache"),
    ("CARGO_HOME", ".cargo"),
    // Its usual place holds the user's profile, which stays withheld.
    ("CHROME_CONFIG_HOME", ".cache/chrome-profiles"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("MAVEN_USER_HOME", ".m2"),
    ("NUGET_PACKAGES", ".nuget/packages"),
    ("PNPM_HOME", ".local/share/pnpm"),
    ("XDG_CACHE_HOME", ".cache"),
    ("npm_config_cache", ".npm"),
];

/// The variables of caches that are inside one of [`USUAL_CACHES`], unless the user has moved them.
const MOVABLE_CACHES: [&str; 8] = [
    "CCACHE_DIR",
    "GOCACHE",
    "GOMODCACHE",
    "NPM_CONFIG_CACHE",
    "PIP_CACHE_DIR",
    "PRE_COMMIT_HOME",
    "UV_CACHE_DIR",
    "npm_config_store_dir",
];

/// Caches that macOS keeps in `~/Library/Caches`, whatever `XDG_CACHE_HOME` says.
const MACOS_CACHES: [(&str, &str); 3] = [
    ("CLANG_MODULE_CACHE_PATH", ".cache/clang"),
    ("GOCACHE", ".cache/go-build"),
    ("PIP_CACHE_DIR", ".cache/pip"),
];

/// One of the user's cache folders, with the environment variable that moves it.
#[derive(Debug, Clone)]
pub struct ToolCache {
    pub variable: &'static str,
    /// The user's own cache folder, which need not exist.
    pub folder: PathBuf,
}

/// Returns the user's caches, in the locations that their variables and settings give.
pub fn find(home: &HomeFolder) -> Vec<ToolCache> {
    let mut caches = Vec::new();
    let macos_caches = MACOS_CACHES.iter().filter(|_| cfg!(target_os = "macos"));
    for &(variable, usual) in USUAL_CACHES.iter().chain(macos_caches) {
        let moved = software::configured_folder(variable, home);
        caches.push(ToolCache { variable, folder: moved.unwrap_or_else(|| home.locate(usual)) });
    }
    for variable in MOVABLE_CACHES {
        if let Some(folder) = software::configured_folder(variable, home) {
            caches.push(ToolCache { variable, folder });
        }
    }
    caches
}

/// Returns the path under `private_root` that stands in for the user's `path`.
pub fn private_path(private_root: &Path, path: &Path) -> PathBuf {
    let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
    private_root.components().chain(names).collect()
}

impl ToolCache {
    /// Sets `program`'s environment so that it uses a private cache under `private_root`.
    pub fn redirect(&self, private_root: &Path, program: &mut Program) {
        let private = private_path(private_root, &self.folder);
        // Maven itself has no variable for it, and splits its options at spaces.
        if self.variable == "MAVEN_USER_HOME" && !private.to_string_lossy().contains(' ') {
            let own_options = program.env.iter().find(|(name, _)| name == "MAVEN_OPTS");
            let mut options = own_options.map(|(_, value)| value.clone()).unwrap_or_default();
            options.push(" -Dmaven.repo.local=");
            options.push(private.join("repository"));
            program.set_variable("MAVEN_OPTS", options);
        }
        program.set_variable(self.variable, private);
        self.extend_search_path(private_root, program);
    }

    /// Adds the private cache's program folders to `PATH`, so that a program installed there is
    /// found like one in the user's cache.
    fn extend_search_path(&self, private_root: &Path, program: &mut Program) {
        let Some((_, path)) = program.env.iter().find(|(name, _)| name == "PATH") else { return };
        let mut folders = Vec::new();
        for folder in std::env::split_paths(path) {
            if folder.starts_with(&self.folder) {
                folders.push(private_path(private_root, &folder));
            }
            folders.push(folder);
        }
        if let Ok(path) = std::env::join_paths(folders) {
            program.set_variable("PATH", path);
        }
    }
}
