//! What every confined process reads: the system's folders and the user's toolchains, less their credentials.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use super::programs::resolve_unless_diverted;

const SYSTEM: [&str; 17] = [
    "/bin",
    "/etc",
    "/gnu",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix",
    "/opt",
    "/sbin",
    "/snap",
    "/usr",
    "/home/linuxbrew/.linuxbrew",
    "/run/current-system",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/var/lib/alternatives",
];

/// Root could read these.
const SYSTEM_SECRETS: [&str; 13] = [
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/krb5.keytab",
    "/etc/ssh",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/letsencrypt",
    "/etc/wireguard",
    "/etc/kubernetes",
    "/etc/NetworkManager/system-connections",
    "/etc/apt/auth.conf.d",
];

/// In the home folder. Each gets a private layer that takes what is written to it.
const TOOLCHAINS: [&str; 43] = [
    ".asdf",
    ".bun",
    ".cabal",
    ".cache/deno",
    ".cache/go-build",
    ".cache/ms-playwright",
    ".cache/node",
    ".cache/pip",
    ".cache/pnpm",
    ".cache/pypoetry",
    ".cache/uv",
    ".cache/yarn",
    ".cargo",
    ".deno",
    ".dotnet",
    ".gem",
    ".ghcup",
    ".gradle",
    ".ivy2",
    ".local/bin",
    ".local/lib",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx",
    ".local/share/pnpm",
    ".local/share/uv",
    ".m2",
    ".npm",
    ".nuget/packages",
    ".nvm",
    ".opam",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".rvm",
    ".sdkman",
    ".stack",
    ".volta",
    "anaconda3",
    "go/bin",
    "go/pkg",
    "miniconda3",
    "miniforge3",
];
const TOOLCHAIN_VARIABLES: [&str; 12] = [
    "CARGO_HOME",
    "CONDA_PREFIX",
    "GOCACHE",
    "GOMODCACHE",
    "GOROOT",
    "GRADLE_USER_HOME",
    "JAVA_HOME",
    "NVM_DIR",
    "PNPM_HOME",
    "PYENV_ROOT",
    "RUSTUP_HOME",
    "VIRTUAL_ENV",
];
const CERTIFICATE_VARIABLES: [&str; 8] = [
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

/// Looked for in every toolchain.
const CREDENTIALS: [&str; 11] = [
    "_logs",
    "auth.toml",
    "credentials",
    "credentials.toml",
    "daemon",
    "etc/npmrc",
    "gradle.properties",
    "init.gradle",
    "settings-security.xml",
    "settings.xml",
    "upload",
];

/// In the home folder. They name mirrors and hold tokens, so a process gets copies without the tokens.
const SETTINGS: [&str; 8] = [
    ".cargo/config",
    ".cargo/config.toml",
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
    ".npmrc",
    ".pip/pip.conf",
    ".tool-versions",
    ".config/git/ignore",
];

#[derive(Debug)]
pub struct Surface {
    home: PathBuf,
    /// Links at the top of the system, such as `/bin`, and their targets.
    pub(super) links: Vec<(PathBuf, PathBuf)>,
    /// By the name that the user knows each under, with where it really is.
    pub(super) read_only: BTreeMap<PathBuf, PathBuf>,
    pub(super) toolchains: BTreeMap<PathBuf, PathBuf>,
    pub(super) hidden: Vec<PathBuf>,
    pub(super) settings: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Visibility {
    Shown,
    Hidden,
    Absent,
}

impl Surface {
    pub fn discover(home: Option<&Path>) -> Self {
        let home = home
            .filter(|home| home.parent().is_some())
            .unwrap_or(Path::new("/home/user"))
            .to_owned();
        let mut surface = Self {
            links: Vec::new(),
            read_only: BTreeMap::new(),
            toolchains: BTreeMap::new(),
            hidden: Vec::new(),
            settings: Vec::new(),
            home: home.clone(),
        };
        for path in SYSTEM.map(PathBuf::from) {
            match fs::read_link(&path) {
                Ok(target) => surface.links.push((path, target)),
                Err(_) => {
                    surface.read_only.extend(path.canonicalize().ok().map(|real| (path, real)))
                }
            }
        }
        let from_variables =
            |names: &'static [&str]| names.iter().filter_map(env::var_os).map(PathBuf::from);
        for path in TOOLCHAINS
            .map(|name| home.join(name))
            .into_iter()
            .chain(from_variables(&TOOLCHAIN_VARIABLES))
        {
            if let Some(real) = surface.admissible(&path).filter(|real| {
                real.is_dir() && !surface.is_system(real) && !holds(&surface.toolchains, real)
            }) {
                surface.toolchains.insert(surface.name_for(&path, &real), real);
            }
        }
        // A program on the PATH often needs the libraries beside its folder.
        let on_path = env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .flat_map(|folder| {
                let beside = ["lib", "libexec", "include", "pyvenv.cfg"]
                    .map(|name| folder.with_file_name(name));
                let has_prefix = folder.ends_with("bin") && folder.parent() != Some(&home);
                [folder].into_iter().chain(beside.into_iter().filter(move |_| has_prefix))
            })
            .collect::<Vec<_>>();
        for path in on_path.into_iter().chain(from_variables(&CERTIFICATE_VARIABLES)) {
            if let Some(real) = surface
                .admissible(&path)
                .filter(|real| surface.visibility(real) == Visibility::Absent)
            {
                surface.read_only.insert(surface.name_for(&path, &real), real);
            }
        }
        let credentials = surface
            .toolchains
            .values()
            .flat_map(|toolchain| CREDENTIALS.map(|name| toolchain.join(name)));
        // Also those that are not there, since a login may make one while weir runs.
        surface.hidden = SYSTEM_SECRETS.map(PathBuf::from).into_iter().chain(credentials).collect();
        let cargo = from_variables(&["CARGO_HOME"])
            .flat_map(|folder| ["config", "config.toml"].map(|name| folder.join(name)));
        surface.settings = SETTINGS
            .map(|name| home.join(name))
            .into_iter()
            .chain(cargo)
            .filter(|path| path.is_absolute())
            .collect();
        surface
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// For a resolved path outside the workspace.
    pub fn visibility(&self, path: &Path) -> Visibility {
        // A home under a system folder is no part of that folder.
        let is_shown = |real: &PathBuf| {
            path.starts_with(real) && !(path.starts_with(&self.home) && self.home.starts_with(real))
        };
        match self.read_only.values().chain(self.toolchains.values()).any(is_shown) {
            true if self
                .hidden
                .iter()
                .chain(&self.settings)
                .any(|hidden| path.starts_with(hidden)) =>
            {
                Visibility::Hidden
            }
            true => Visibility::Shown,
            false => Visibility::Absent,
        }
    }

    /// Where `path` really is, unless that would show the home folder or everyone's temporary files.
    fn admissible(&self, path: &Path) -> Option<PathBuf> {
        let real = resolve_unless_diverted(path)?;
        (!self.home.starts_with(&real)
            && !["/tmp", "/var/tmp", "/var", "/run"].iter().any(|shared| real == Path::new(shared)))
        .then_some(real)
    }

    fn is_system(&self, real: &Path) -> bool {
        self.read_only.contains_key(real)
    }

    /// A link inside something that is shown leads to the real path by itself.
    fn name_for(&self, path: &Path, real: &Path) -> PathBuf {
        let is_plain = path.components().all(|part| part != std::path::Component::ParentDir);
        let is_inside = self
            .read_only
            .keys()
            .chain(self.toolchains.keys())
            .chain(self.links.iter().map(|(link, _)| link))
            .any(|shown| path.starts_with(shown));
        if is_plain && !is_inside { path.components().collect() } else { real.into() }
    }
}

fn holds(paths: &BTreeMap<PathBuf, PathBuf>, path: &Path) -> bool {
    paths.values().any(|real| path.starts_with(real))
}
