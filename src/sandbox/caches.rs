//! The caches that tools write to, and the variables that send them elsewhere.
//!
//! Without mounts no layer can lie over the user's own, so tools are sent to private ones. The list only saves a refusal:
//! a write to any other cache is refused like any write outside the workspace.

use std::path::{Path, PathBuf};

use super::{Program, software, surface::Home};

/// Each variable, with the folder of the home that it stands for when it is not set.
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

/// These lie in one of the above, unless the user has moved them.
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

/// On a Mac these are in `~/Library/Caches`, whatever `XDG_CACHE_HOME` says.
const CACHES_OF_A_MAC: [(&str, &str); 3] = [
    ("CLANG_MODULE_CACHE_PATH", ".cache/clang"),
    ("GOCACHE", ".cache/go-build"),
    ("PIP_CACHE_DIR", ".cache/pip"),
];

#[derive(Debug, Clone)]
pub struct Cache {
    pub variable: &'static str,
    /// The user's own, which need not exist.
    pub folder: PathBuf,
}

pub fn find(home: &Home) -> Vec<Cache> {
    let mut caches = Vec::new();
    let of_this_system = CACHES_OF_A_MAC.iter().filter(|_| cfg!(target_os = "macos"));
    for &(variable, usual) in USUAL_CACHES.iter().chain(of_this_system) {
        let folder =
            software::folder_named_for(variable, home).unwrap_or_else(|| home.place(usual));
        caches.push(Cache { variable, folder });
    }
    for variable in MOVABLE_CACHES {
        if let Some(folder) = software::folder_named_for(variable, home) {
            caches.push(Cache { variable, folder });
        }
    }
    caches
}

/// Where the private counterpart of one of the user's paths is.
pub fn counterpart(private_root: &Path, path: &Path) -> PathBuf {
    let names = path.components().filter(|part| matches!(part, std::path::Component::Normal(_)));
    private_root.components().chain(names).collect()
}

impl Cache {
    pub fn send_to(&self, private_root: &Path, program: &mut Program) {
        let private = counterpart(private_root, &self.folder);
        // Maven itself has no variable for it, and splits its options at spaces.
        if self.variable == "MAVEN_USER_HOME" && !private.to_string_lossy().contains(' ') {
            let own_options = program.env.iter().find(|(name, _)| name == "MAVEN_OPTS");
            let mut options = own_options.map(|(_, value)| value.clone()).unwrap_or_default();
            options.push(" -Dmaven.repo.local=");
            options.push(private.join("repository"));
            program.set_variable("MAVEN_OPTS", options);
        }
        program.set_variable(self.variable, private);
        self.add_counterparts_to_path(private_root, program);
    }

    /// A program that is installed into the private cache must be found as one in the user's would be.
    fn add_counterparts_to_path(&self, private_root: &Path, program: &mut Program) {
        let Some((_, path)) = program.env.iter().find(|(name, _)| name == "PATH") else { return };
        let mut folders = Vec::new();
        for folder in std::env::split_paths(path) {
            if folder.starts_with(&self.folder) {
                folders.push(counterpart(private_root, &folder));
            }
            folders.push(folder);
        }
        if let Ok(path) = std::env::join_paths(folders) {
            program.set_variable("PATH", path);
        }
    }
}
