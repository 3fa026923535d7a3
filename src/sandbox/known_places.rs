//! Where software, its settings and people's credentials are usually kept.
//!
//! These lists only reduce the number of approval prompts. weir asks about a path that is on none
//! of them, and withholds a secret file wherever it is.

/// The system folders that every sandboxed process may read.
pub const SYSTEM: &[&str] = &[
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

/// Where tools look up facts about the machine. Only a command that sees the whole file system gets
/// these.
pub const SYSTEM_INFORMATION: &[&str] = &[
    "/sys",
    "/run/opengl-driver",
    "/run/udev/data",
    "/var/cache/fontconfig",
    "/var/cache/man",
    "/var/lib/apt/lists",
    "/var/lib/ca-certificates",
    "/var/lib/dbus/machine-id",
    "/var/lib/dpkg",
    "/var/lib/gems",
    "/var/lib/ghc",
    "/var/lib/pacman",
    "/var/lib/rpm",
    "/var/lib/texmf",
];

/// Credentials in the system folders. They are withheld because weir may run as root, which could
/// read them.
pub const SYSTEM_CREDENTIALS: &[&str] = &[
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

/// Toolchains and caches in the home folder. What a command writes to them goes to the private
/// layer.
pub const TOOLCHAINS: &[&str] = &[
    ".asdf",
    ".bun",
    ".bundle/cache",
    ".cabal",
    ".cache/Cypress",
    ".cache/bazel",
    ".cache/bazelisk",
    ".cache/black",
    ".cache/ccache",
    ".cache/composer",
    ".cache/conda",
    ".cache/deno",
    ".cache/go-build",
    ".cache/golangci-lint",
    ".cache/matplotlib",
    ".cache/mesa_shader_cache",
    ".cache/mise",
    ".cache/ms-playwright",
    ".cache/node",
    ".cache/node-gyp",
    ".cache/pip",
    ".cache/pnpm",
    ".cache/puppeteer",
    ".cache/pypoetry",
    ".cache/sccache",
    ".cache/uv",
    ".cache/yarn",
    ".cache/zig",
    ".cargo",
    ".ccache",
    ".conda",
    ".config/go/telemetry",
    ".deno",
    ".dotnet",
    ".gem",
    ".ghcup",
    ".gradle",
    ".hex/packages",
    ".ivy2",
    ".jdks",
    ".local/bin",
    ".local/lib",
    ".local/share/fnm",
    ".local/share/gem",
    ".local/share/mamba",
    ".local/share/mise",
    ".local/share/pipx",
    ".local/share/pnpm",
    ".local/share/uv",
    ".local/share/virtualenv",
    ".local/share/virtualenvs",
    ".local/state/mise",
    ".local/state/pnpm",
    ".m2",
    ".mix",
    ".npm",
    ".nuget/packages",
    ".nvm",
    ".opam",
    ".pub-cache",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".rvm",
    ".sdkman",
    ".stack",
    ".volta",
    ".yarn/berry",
    "anaconda3",
    "go/bin",
    "go/pkg",
    "miniconda3",
    "miniforge3",
];

/// More caches, whose tools create files that only the owner may read. Such permissions do not
/// suggest a secret here.
pub const OWNER_ONLY_CACHES: &[&str] = &[
    ".cache/fontconfig",
    ".cache/pip/http",
    ".cache/pip/http-v2",
    ".cache/pip/selfcheck",
    ".cache/pre-commit",
    ".gradle/caches",
    ".gradle/wrapper",
];

/// Environment variables that name a toolchain or a cache, each with the subfolder that counts as
/// one.
pub const TOOLCHAIN_VARIABLES: &[(&str, &str)] = &[
    ("ANDROID_HOME", ""),
    ("ASDF_DATA_DIR", ""),
    ("BUN_INSTALL", ""),
    ("CARGO_HOME", ""),
    ("CCACHE_DIR", ""),
    ("CONDA_PREFIX", ""),
    ("DOTNET_ROOT", ""),
    ("GEM_HOME", ""),
    ("GOCACHE", ""),
    ("GOMODCACHE", ""),
    ("GOPATH", "bin"),
    ("GOPATH", "pkg"),
    ("GOROOT", ""),
    ("GRADLE_USER_HOME", ""),
    ("JAVA_HOME", ""),
    ("MAMBA_ROOT_PREFIX", ""),
    ("MAVEN_HOME", ""),
    ("MISE_DATA_DIR", ""),
    ("NPM_CONFIG_CACHE", ""),
    ("NVM_DIR", ""),
    ("PIP_CACHE_DIR", ""),
    ("PLAYWRIGHT_BROWSERS_PATH", ""),
    ("PNPM_HOME", ""),
    ("PRE_COMMIT_HOME", ""),
    ("PYENV_ROOT", ""),
    ("PYTHONUSERBASE", "lib"),
    ("RUSTUP_HOME", ""),
    ("SDKMAN_DIR", ""),
    ("UV_CACHE_DIR", ""),
    ("UV_PYTHON_INSTALL_DIR", ""),
    ("UV_TOOL_DIR", ""),
    ("VIRTUAL_ENV", ""),
    ("VOLTA_HOME", ""),
    ("npm_config_cache", ""),
];

/// Environment variables that list files or folders that tools only read.
pub const LIBRARY_VARIABLES: &[&str] = &[
    "CARGO_HTTP_CAINFO",
    "CPATH",
    "CURL_CA_BUNDLE",
    "GIT_EXEC_PATH",
    "GIT_SSL_CAINFO",
    "GIT_TEMPLATE_DIR",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "NODE_EXTRA_CA_CERTS",
    "NODE_PATH",
    "PIP_CERT",
    "PKG_CONFIG_PATH",
    "REQUESTS_CA_BUNDLE",
    "RIPGREP_CONFIG_PATH",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

/// Settings that move a toolchain or a cache: the file in the home folder, the key, and the
/// variable that overrides it.
pub const TOOLCHAIN_SETTINGS: &[(&str, &str, &str)] = &[
    (".config/go/env", "GOCACHE", "GOCACHE"),
    (".config/go/env", "GOMODCACHE", "GOMODCACHE"),
    (".config/pip/pip.conf", "cache-dir", "PIP_CACHE_DIR"),
    (".config/pnpm/rc", "store-dir", "npm_config_store_dir"),
    (".config/uv/uv.toml", "cache-dir", "UV_CACHE_DIR"),
    (".npmrc", "cache", "npm_config_cache"),
    (".npmrc", "store-dir", "npm_config_store_dir"),
];

/// The names of files and folders that may contain credentials, in any toolchain.
pub const TOOLCHAIN_CREDENTIALS: &[&str] =
    &["_logs", "auth.toml", "daemon", "init.gradle", "settings-security.xml", "upload"];

/// Credential stores in the home folder. Tools probe for these all the time, so they are withheld
/// without asking.
pub const CREDENTIAL_STORES: &[&str] = &[
    ".Xauthority",
    ".aws",
    ".azure",
    ".bash_history",
    ".cache/huggingface/token",
    ".claude.json",
    ".config/BraveSoftware",
    ".config/chromium",
    ".config/containers/auth.json",
    ".config/doctl",
    ".config/gcloud",
    ".config/gh",
    ".config/glab-cli",
    ".config/google-chrome",
    ".config/hub",
    ".config/microsoft-edge",
    ".config/op",
    ".config/rclone",
    ".config/sops",
    ".docker",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".local/share/pki",
    ".mozilla",
    ".my.cnf",
    ".oci",
    ".password-store",
    ".pki",
    ".ssh",
    ".terraform.d",
    ".zsh_history",
];

/// Settings files in the home folder that name package mirrors and may contain tokens. A process
/// gets copies without the tokens.
pub const SETTINGS_WITH_CREDENTIALS: &[&str] = &[
    ".bundle/config",
    ".bunfig.toml",
    ".cargo/config",
    ".cargo/config.toml",
    ".condarc",
    ".config/conda/.condarc",
    ".config/go/env",
    ".config/pip/pip.conf",
    ".config/pnpm/rc",
    ".config/pypoetry/config.toml",
    ".config/uv/uv.toml",
    ".curlrc",
    ".gemrc",
    ".gradle/gradle.properties",
    ".m2/settings.xml",
    ".mambarc",
    ".npmrc",
    ".pip/pip.conf",
    ".pydistutils.cfg",
    ".wgetrc",
    ".yarnrc",
    ".yarnrc.yml",
];

/// Environment variables that name a settings file like those in [`SETTINGS_WITH_CREDENTIALS`].
pub const SETTINGS_VARIABLES: &[&str] =
    &["CONDARC", "NPM_CONFIG_USERCONFIG", "PIP_CONFIG_FILE", "UV_CONFIG_FILE"];

/// The names of settings files that may contain tokens, in a toolchain, in `/etc` or above a
/// project.
pub const SETTINGS_NAMES: &[&str] = &[
    ".condarc",
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    "gitconfig",
    "gradle.properties",
    "npmrc",
    "pip.conf",
    "uv.toml",
];

/// Settings in the home folder that are not expected to contain credentials.
pub const PLAIN_SETTINGS: &[&str] = &[
    ".config/fd",
    ".config/fontconfig",
    ".config/git/attributes",
    ".config/git/ignore",
    ".config/husky",
    ".config/matplotlib",
    ".config/ruff",
    ".config/rustfmt",
    ".config/user-dirs.dirs",
    ".fonts",
    ".fonts.conf",
    ".inputrc",
    ".local/share/fonts",
    ".local/share/mime",
    ".psqlrc",
    ".sqliterc",
    ".terminfo",
    ".tool-versions",
];

/// The files that tools look for in each folder above a project.
pub const SETTINGS_ABOVE_A_PROJECT: &[&str] = &[
    ".clang-format",
    ".editorconfig",
    ".gitignore",
    ".ignore",
    ".node-version",
    ".nvmrc",
    ".prettierrc",
    ".python-version",
    ".rgignore",
    ".ruby-version",
    ".rustfmt.toml",
    ".tool-versions",
    "Cargo.toml",
    "go.mod",
    "go.work",
    "package.json",
    "pnpm-workspace.yaml",
    "pyproject.toml",
    "ruff.toml",
    "rust-toolchain",
    "rust-toolchain.toml",
    "rustfmt.toml",
    "setup.cfg",
    "tox.ini",
    "tsconfig.json",
];

/// The XDG base folders, in which each program keeps its own subfolder, with the variable that
/// moves each.
pub const BASE_FOLDERS: &[(&str, &str)] = &[
    (".cache", "XDG_CACHE_HOME"),
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".local/state", "XDG_STATE_HOME"),
];
