//! Finds what every sandboxed process may read besides the workspace: the system, installed
//! software and its settings.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::{
    known_places::{
        BASE_FOLDERS, CREDENTIAL_STORES, OWNER_ONLY_CACHES, PLAIN_SETTINGS,
        SETTINGS_ABOVE_A_PROJECT, SETTINGS_NAMES, SETTINGS_VARIABLES, SETTINGS_WITH_CREDENTIALS,
        SYSTEM, SYSTEM_CREDENTIALS, SYSTEM_INFORMATION, TOOLCHAIN_CREDENTIALS, TOOLCHAINS,
    },
    path_within,
    programs::resolve_unless_diverted,
    software,
};
use crate::sync::Locked;

/// Folders that many users and programs share, so that none counts as one program's installation.
const SHARED_FOLDERS: [&str; 9] =
    ["/home", "/media", "/mnt", "/opt", "/run", "/srv", "/tmp", "/var", "/var/tmp"];

const TOOLCHAIN_LOGIN_FILES: [&str; 3] = ["credentials", "credentials.toml", "etc/npmrc"];

/// Where this machine keeps its system folders, software, settings files and credentials.
///
/// It decides the [`PathCategory`] of every path outside the workspace. Each map goes from a path
/// as the user knows it to its real path.
#[derive(Debug, Default)]
pub struct MachineLayout {
    home: HomeFolder,
    /// Links among the system folders, such as `/bin`, and their targets.
    pub(super) links: Vec<(PathBuf, PathBuf)>,
    pub(super) system: BTreeMap<PathBuf, PathBuf>,
    pub(super) software: BTreeMap<PathBuf, PathBuf>,
    /// The toolchains and caches that exist. A command may write to them, in its private layer.
    pub(super) toolchains: BTreeMap<PathBuf, PathBuf>,
    pub(super) settings: BTreeMap<PathBuf, PathBuf>,
    pub(super) credentials: Vec<PathBuf>,
    /// Paths and their categories. The first entry that contains a path decides its category.
    categories: Vec<(PathBuf, PathCategory)>,
    /// Toolchains that were found after startup, by [`Self::register_toolchain`].
    late_toolchains: Mutex<Vec<PathBuf>>,
}

/// What kind of thing a path outside the workspace is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathCategory {
    Credentials,
    /// A settings file, of which a command gets a copy without credentials.
    Settings,
    Toolchain {
        /// Whether its tool creates files that only the owner may read, so that such permissions do
        /// not suggest a secret.
        has_owner_only_files: bool,
    },
    Software,
    System,
    Unknown,
}

/// The user's home folder, and the XDG base folders wherever they have been moved to.
#[derive(Debug, Default)]
pub struct HomeFolder {
    path: PathBuf,
    base_folders: Vec<(&'static str, PathBuf)>,
}

impl HomeFolder {
    fn new(path: &Path) -> Self {
        let located = |&(name, variable): &(&'static str, &str)| {
            let moved = software::paths_in(variable).into_iter().next();
            let folder = moved.unwrap_or_else(|| path.join(name));
            (name, resolve_unless_diverted(&folder).unwrap_or(folder))
        };
        Self { path: path.into(), base_folders: BASE_FOLDERS.iter().map(located).collect() }
    }

    /// Returns the home folder itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns where this user has what is usually at `~/{usual}`, allowing for moved XDG base
    /// folders.
    pub fn locate(&self, usual: &str) -> PathBuf {
        for (name, folder) in &self.base_folders {
            if let Ok(rest) = Path::new(usual).strip_prefix(name) {
                return folder.components().chain(rest.components()).collect();
            }
        }
        self.path.join(usual)
    }

    /// Replaces a leading `~` with the home folder.
    pub fn expand(&self, written: &Path) -> PathBuf {
        written.strip_prefix("~").map_or_else(|_| written.into(), |rest| self.path.join(rest))
    }

    /// Whether `folder` contains the files of many programs or people, as the home folder and
    /// `~/.config` do.
    pub fn is_shared_by_programs(&self, folder: &Path) -> bool {
        self.path.starts_with(folder)
            || self.base_folders.iter().any(|(_, base)| base.starts_with(folder))
            || SHARED_FOLDERS.iter().any(|shared| folder == Path::new(shared))
    }

    /// Whether `folder` is one program's, under a hidden folder of the home. People keep their own
    /// files in the visible ones.
    pub fn may_contain_software(&self, folder: &Path) -> bool {
        let top = folder.strip_prefix(&self.path).ok().and_then(|inner| inner.iter().next());
        top.is_some_and(is_hidden_name) && !self.is_shared_by_programs(folder)
    }
}

impl MachineLayout {
    /// Searches the machine for its system folders, software, settings and credentials.
    pub fn discover(home: Option<&Path>) -> Self {
        let home = home.filter(|home| home.parent().is_some()).unwrap_or(Path::new("/home/user"));
        let mut layout = Self { home: HomeFolder::new(home), ..Self::default() };
        layout.find_system();
        layout.find_software();
        layout.find_settings_and_credentials();
        layout.list_categories();
        layout
    }

    /// Returns the user's home folder.
    pub fn home(&self) -> &HomeFolder {
        &self.home
    }

    /// Returns the category of a resolved path outside the workspace.
    pub fn category_of(&self, path: &Path) -> PathCategory {
        let is_in_home = path_within(path, self.home.path()).is_some();
        // A home folder inside a system folder does not count as part of that folder.
        let is_inside = |place: &Path| {
            path_within(path, place).is_some()
                && !(is_in_home && self.home.path().starts_with(place))
        };
        let category = match self.categories.iter().find(|(place, _)| is_inside(place)) {
            Some(&(_, category)) => category,
            None if self.late_toolchains.locked().iter().any(|place| is_inside(place)) => {
                PathCategory::Software
            }
            None => return PathCategory::Unknown,
        };
        if category != PathCategory::Credentials && has_name_among(path, SETTINGS_NAMES) {
            return PathCategory::Settings;
        }
        category
    }

    /// Returns the path by which tools know a resolved settings file.
    pub fn usual_name_of<'a>(&'a self, real: &'a Path) -> &'a Path {
        self.settings.iter().find(|(_, known)| *known == real).map_or(real, |(named, _)| named)
    }

    /// Returns the category of a file that tools look for in the folders above `project`, or
    /// `Unknown` for any other file.
    pub fn category_above(&self, project: &Path, path: &Path) -> PathCategory {
        let Some(folder) = path.parent() else { return PathCategory::Unknown };
        let is_for_cargo = folder.ends_with(".cargo")
            && has_name_among(path, &["config", "config.toml"])
            && folder.parent().is_some_and(|above| project.starts_with(above));
        if is_for_cargo || project.starts_with(folder) && has_name_among(path, SETTINGS_NAMES) {
            PathCategory::Settings
        } else if project.starts_with(folder) && has_name_among(path, SETTINGS_ABOVE_A_PROJECT) {
            PathCategory::Software
        } else {
            PathCategory::Unknown
        }
    }

    /// Treats the toolchain that contains `path` as software from now on. Returns whether there is
    /// such a toolchain.
    pub fn register_toolchain(&self, path: &Path) -> bool {
        let toolchain = software::toolchain_containing(path)
            .filter(|toolchain| !self.home.is_shared_by_programs(toolchain));
        self.late_toolchains.locked().extend(toolchain.map(Path::to_owned));
        toolchain.is_some()
    }

    /// Registers the toolchain of a Python environment's interpreter. Call it before a command
    /// starts, since it can run programs only from folders that were known by then.
    pub fn register_interpreter_of(&self, environment: &Path) {
        if let Some(interpreter) = software::interpreter_of(environment)
            && self.category_of(&interpreter) == PathCategory::Unknown
        {
            self.register_toolchain(&interpreter);
        }
    }

    /// Returns the resolved folders of the system and of all known software.
    pub(super) fn folders_with_programs(&self) -> Vec<PathBuf> {
        let known =
            self.system.values().chain(self.software.values()).chain(self.toolchains.values());
        known.cloned().chain(self.late_toolchains.locked().clone()).collect()
    }

    /// Returns the credential paths that exist. They must be hidden by name from a process that has
    /// no file broker to check each file.
    pub(super) fn existing_credentials(&self) -> impl Iterator<Item = PathBuf> {
        let toolchains = self.toolchains.values().chain(self.software.values());
        let logins =
            toolchains.flat_map(|folder| TOOLCHAIN_LOGIN_FILES.map(|name| folder.join(name)));
        let all = self.credentials.iter().cloned().chain(logins);
        all.filter(|path| path.symlink_metadata().is_ok())
    }

    /// Returns the XDG base folders, in which a program may create a folder for its cache or state.
    pub(super) fn base_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.home.base_folders.iter().map(|(_, folder)| folder)
    }

    /// Whether `path`, which does not exist on the host, is where a program would keep its own
    /// data.
    pub fn is_for_new_program_data(&self, path: &Path) -> bool {
        let Some(folder) = path.ancestors().find(|above| above.symlink_metadata().is_ok()) else {
            return false;
        };
        folder == self.home.path()
            || self.base_folders().any(|base| base.starts_with(folder))
            || folder.starts_with(self.home.locate(".cache"))
    }

    /// Whether a command that creates `path` would expect the user to find it there later, as with
    /// `~/notes` but not with a cache.
    pub fn is_expected_to_persist(&self, path: &Path) -> bool {
        let Some(folder) = path.parent() else { return false };
        let is_under = |name: &str| path.starts_with(self.home.locate(name));
        let is_toolchain = matches!(self.category_of(path), PathCategory::Toolchain { .. });
        let is_in_a_cache = is_toolchain || is_under(".cache") || is_under(".local/state");
        let is_above_a_cache = self.base_folders().any(|base| base.starts_with(path))
            || TOOLCHAINS.iter().any(|name| self.home.locate(name).starts_with(path));
        let is_in_home = path.starts_with(self.home.path());
        // The contents of a new folder were already reported with the folder.
        let is_outermost = folder.exists() || self.base_folders().any(|base| base == folder);
        let is_near_home = folder.components().count() <= self.home.path().components().count() + 2;
        let is_in_bin = folder.ends_with("bin") && is_near_home;
        is_in_home && (is_in_bin || !is_in_a_cache && !is_above_a_cache && is_outermost)
    }

    fn find_system(&mut self) {
        for path in SYSTEM.iter().map(PathBuf::from) {
            match fs::read_link(&path) {
                Ok(target) => self.links.push((path, target)),
                Err(_) => self.system.extend(path.canonicalize().ok().map(|real| (path, real))),
            }
        }
    }

    fn find_software(&mut self) {
        let listed = TOOLCHAINS.iter().chain(OWNER_ONLY_CACHES);
        let mut toolchains = Vec::from_iter(listed.map(|name| self.home.locate(name)));
        toolchains.extend(software::named_toolchains(&self.home));
        for path in toolchains {
            if let Some(real) = self.resolve_software(&path)
                && real.is_dir()
                && !is_within_any(&self.toolchains, &real)
            {
                self.toolchains.insert(self.visible_name(&path, &real), real);
            }
        }
        let mut others = software::programs_and_libraries(&self.home);
        others.extend(PLAIN_SETTINGS.iter().map(|name| self.home.locate(name)));
        // In this order, a folder comes before its contents.
        others.sort();
        for path in others {
            if let Some(real) = self.resolve_software(&path)
                && !is_within_any(&self.toolchains, &real)
                && !is_within_any(&self.software, &real)
                && !real.starts_with("/usr")
            {
                self.software.insert(self.visible_name(&path, &real), real);
            }
        }
    }

    /// Lists settings files and credentials, including those that do not exist, since logging in
    /// may create one while weir runs.
    fn find_settings_and_credentials(&mut self) {
        let mut settings =
            Vec::from_iter(SETTINGS_WITH_CREDENTIALS.iter().map(|name| self.home.locate(name)));
        settings.extend(SETTINGS_VARIABLES.iter().flat_map(|name| software::paths_in(name)));
        for folder in software::paths_in("CARGO_HOME") {
            settings.extend(["config", "config.toml"].map(|name| folder.join(name)));
        }
        for path in settings {
            let real = resolve_unless_diverted(&path).unwrap_or_else(|| path.clone());
            self.settings.insert(path, real);
        }

        self.credentials.extend(SYSTEM_CREDENTIALS.iter().map(PathBuf::from));
        for store in CREDENTIAL_STORES.iter().map(|name| self.home.locate(name)) {
            if store.is_symlink() {
                self.credentials.extend(store.canonicalize().ok());
            }
            self.credentials.push(store);
        }
        for toolchain in self.toolchains.values() {
            self.credentials.extend(TOOLCHAIN_CREDENTIALS.iter().map(|name| toolchain.join(name)));
        }
    }

    fn list_categories(&mut self) {
        let in_home =
            |names: &[&str]| Vec::from_iter(names.iter().map(|name| self.home.locate(name)));
        let real = |paths: &BTreeMap<PathBuf, PathBuf>| Vec::from_iter(paths.values().cloned());
        let toolchain = |has_owner_only_files| PathCategory::Toolchain { has_owner_only_files };
        let lists = [
            (self.credentials.clone(), PathCategory::Credentials),
            (real(&self.settings), PathCategory::Settings),
            (in_home(OWNER_ONLY_CACHES), toolchain(true)),
            (real(&self.toolchains), toolchain(false)),
            // One of these may be installed while weir runs.
            (in_home(TOOLCHAINS), toolchain(false)),
            (real(&self.software), PathCategory::Software),
            (real(&self.system), PathCategory::System),
            (SYSTEM_INFORMATION.iter().map(PathBuf::from).collect(), PathCategory::System),
        ];
        for (paths, category) in lists {
            self.categories.extend(paths.into_iter().map(|path| (path, category)));
        }
    }

    /// Returns the real path of `path`, unless allowing it would expose the home folder, a system
    /// folder or a shared folder such as `/tmp`.
    fn resolve_software(&self, path: &Path) -> Option<PathBuf> {
        path.symlink_metadata().ok()?;
        let real = resolve_unless_diverted(path)?;
        (!self.home.is_shared_by_programs(&real) && !self.system.contains_key(&real))
            .then_some(real)
    }

    /// Returns the path under which to make `real` visible. That is `real` itself if `path` is
    /// inside a visible folder, whose link already leads there.
    fn visible_name(&self, path: &Path, real: &Path) -> PathBuf {
        let is_plain = path.components().all(|part| part != std::path::Component::ParentDir);
        let folders = self.system.keys().chain(self.software.keys()).chain(self.toolchains.keys());
        let links = self.links.iter().map(|(link, _)| link);
        let is_inside = folders.chain(links).any(|visible| path.starts_with(visible));
        if is_plain && !is_inside { path.components().collect() } else { real.into() }
    }
}

fn is_within_any(paths: &BTreeMap<PathBuf, PathBuf>, path: &Path) -> bool {
    paths.values().any(|real| path.starts_with(real))
}

fn has_name_among(path: &Path, names: &[&str]) -> bool {
    path.file_name().is_some_and(|name| names.iter().any(|known| name == *known))
}

fn is_hidden_name(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}
