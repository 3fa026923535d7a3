//! What every confined process may read beside the workspace: the system, and installed software with its settings.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::{
    known_places::{
        BASE_FOLDERS, CACHES_WITH_PRIVATE_MODES, CREDENTIAL_STORES, PLAIN_SETTINGS,
        SETTINGS_ABOVE_A_PROJECT, SETTINGS_NAMES, SETTINGS_VARIABLES, SETTINGS_WITH_CREDENTIALS,
        SYSTEM, SYSTEM_CREDENTIALS, SYSTEM_FACTS, TOOLCHAIN_CREDENTIALS, TOOLCHAINS,
    },
    path_within,
    programs::resolve_unless_diverted,
    software,
};
use crate::sync::Locked;

/// Everyone keeps things here, so none of these is one program's.
const SHARED_FOLDERS: [&str; 9] =
    ["/home", "/media", "/mnt", "/opt", "/run", "/srv", "/tmp", "/var", "/var/tmp"];

const LOGINS_IN_TOOLCHAINS: [&str; 3] = ["credentials", "credentials.toml", "etc/npmrc"];

/// Each map leads from the name that the user knows a path under to where it really is.
#[derive(Debug)]
pub struct Surface {
    home: Home,
    /// Links at the top of the system, such as `/bin`, and their targets.
    pub(super) links: Vec<(PathBuf, PathBuf)>,
    pub(super) system: BTreeMap<PathBuf, PathBuf>,
    pub(super) software: BTreeMap<PathBuf, PathBuf>,
    /// Those that exist. A command may write to them, in its private layer.
    pub(super) toolchains: BTreeMap<PathBuf, PathBuf>,
    pub(super) settings: BTreeMap<PathBuf, PathBuf>,
    pub(super) credentials: Vec<PathBuf>,
    /// The first that holds a path says what it is.
    places: Vec<(PathBuf, Sort)>,
    recognised: Mutex<Vec<PathBuf>>,
}

/// What a path outside the workspace is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    Credentials,
    /// A file that a command gets a copy of, less its credentials.
    Settings,
    Toolchain {
        has_private_modes: bool,
    },
    Software,
    System,
    Unknown,
}

/// The user's home folder.
#[derive(Debug)]
pub struct Home {
    path: PathBuf,
    base_folders: Vec<(&'static str, PathBuf)>,
}

impl Home {
    fn new(path: &Path) -> Self {
        let located = |&(name, variable): &(&'static str, &str)| {
            let moved = software::paths_in(variable).into_iter().next();
            let folder = moved.unwrap_or_else(|| path.join(name));
            (name, resolve_unless_diverted(&folder).unwrap_or(folder))
        };
        Self { path: path.into(), base_folders: BASE_FOLDERS.iter().map(located).collect() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where this user has what others have at `usual` in their home.
    pub fn place(&self, usual: &str) -> PathBuf {
        for (name, folder) in &self.base_folders {
            if let Ok(rest) = Path::new(usual).strip_prefix(name) {
                return folder.components().chain(rest.components()).collect();
            }
        }
        self.path.join(usual)
    }

    pub fn expand(&self, written: &Path) -> PathBuf {
        written.strip_prefix("~").map_or_else(|_| written.into(), |rest| self.path.join(rest))
    }

    /// Whether `folder` holds the things of many programs or people, as the home and `~/.config` do.
    pub fn is_shared_by_programs(&self, folder: &Path) -> bool {
        self.path.starts_with(folder)
            || self.base_folders.iter().any(|(_, base)| base.starts_with(folder))
            || SHARED_FOLDERS.iter().any(|shared| folder == Path::new(shared))
    }

    /// People keep their own files in the home's visible folders, and programs in its hidden ones.
    pub fn is_place_for_software(&self, folder: &Path) -> bool {
        let top = folder.strip_prefix(&self.path).ok().and_then(|inner| inner.iter().next());
        top.is_some_and(is_hidden_name) && !self.is_shared_by_programs(folder)
    }
}

impl Surface {
    pub fn discover(home: Option<&Path>) -> Self {
        let home = home.filter(|home| home.parent().is_some()).unwrap_or(Path::new("/home/user"));
        let mut surface = Self {
            home: Home::new(home),
            links: Vec::new(),
            system: BTreeMap::new(),
            software: BTreeMap::new(),
            toolchains: BTreeMap::new(),
            settings: BTreeMap::new(),
            credentials: Vec::new(),
            places: Vec::new(),
            recognised: Mutex::default(),
        };
        surface.find_system();
        surface.find_software();
        surface.find_settings_and_credentials();
        surface.list_places();
        surface
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// For a resolved path outside the workspace.
    pub fn sort_of(&self, path: &Path) -> Sort {
        let is_in_home = path_within(path, self.home.path()).is_some();
        // A home under a system folder is no part of that folder.
        let holds = |place: &Path| {
            path_within(path, place).is_some()
                && !(is_in_home && self.home.path().starts_with(place))
        };
        let sort = match self.places.iter().find(|(place, _)| holds(place)) {
            Some(&(_, sort)) => sort,
            None if self.recognised.locked().iter().any(|place| holds(place)) => Sort::Software,
            None => return Sort::Unknown,
        };
        if sort != Sort::Credentials && has_name_among(path, SETTINGS_NAMES) {
            return Sort::Settings;
        }
        sort
    }

    /// The name by which tools know a resolved settings file.
    pub fn usual_name_of<'a>(&'a self, real: &'a Path) -> &'a Path {
        self.settings.iter().find(|(_, known)| *known == real).map_or(real, |(named, _)| named)
    }

    /// What a file is to the tools that look in each folder above `project`.
    pub fn sort_above(&self, project: &Path, path: &Path) -> Sort {
        let Some(folder) = path.parent() else { return Sort::Unknown };
        let is_for_cargo = folder.ends_with(".cargo")
            && has_name_among(path, &["config", "config.toml"])
            && folder.parent().is_some_and(|above| project.starts_with(above));
        if is_for_cargo || project.starts_with(folder) && has_name_among(path, SETTINGS_NAMES) {
            Sort::Settings
        } else if project.starts_with(folder) && has_name_among(path, SETTINGS_ABOVE_A_PROJECT) {
            Sort::Software
        } else {
            Sort::Unknown
        }
    }

    /// Counts the toolchain that holds `path` as software from now on, if there is one. Returns whether there is.
    pub fn recognise(&self, path: &Path) -> bool {
        let toolchain = software::toolchain_holding(path)
            .filter(|toolchain| !self.home.is_shared_by_programs(toolchain));
        self.recognised.locked().extend(toolchain.map(Path::to_owned));
        toolchain.is_some()
    }

    /// Programs can be started only from folders that were known when their command began.
    pub fn recognise_interpreter_of(&self, environment: &Path) {
        if let Some(interpreter) = software::interpreter_of(environment)
            && self.sort_of(&interpreter) == Sort::Unknown
        {
            self.recognise(&interpreter);
        }
    }

    /// The resolved folders of the system and of all known software.
    pub(super) fn folders_with_programs(&self) -> Vec<PathBuf> {
        let known =
            self.system.values().chain(self.software.values()).chain(self.toolchains.values());
        known.cloned().chain(self.recognised.locked().clone()).collect()
    }

    /// What must be hidden by name from a process that has no broker to look at each file.
    pub(super) fn present_credentials(&self) -> impl Iterator<Item = PathBuf> {
        let toolchains = self.toolchains.values().chain(self.software.values());
        let logins =
            toolchains.flat_map(|folder| LOGINS_IN_TOOLCHAINS.map(|name| folder.join(name)));
        let all = self.credentials.iter().cloned().chain(logins);
        all.filter(|path| path.symlink_metadata().is_ok())
    }

    /// The folders in which a program may make one of its own, for its cache or its state.
    pub(super) fn base_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.home.base_folders.iter().map(|(_, folder)| folder)
    }

    /// Whether a program would keep its own things at `path`, which the host does not have.
    pub fn is_vacant_place_for_a_program(&self, path: &Path) -> bool {
        let Some(folder) = path.ancestors().find(|above| above.symlink_metadata().is_ok()) else {
            return false;
        };
        folder == self.home.path()
            || self.base_folders().any(|base| base.starts_with(folder))
            || folder.starts_with(self.home.place(".cache"))
    }

    /// Whether someone who makes `path` would expect the user to find it there, as with `~/notes` and not in a cache.
    pub fn is_expected_to_last(&self, path: &Path) -> bool {
        let Some(folder) = path.parent() else { return false };
        let is_in_a_cache = matches!(self.sort_of(path), Sort::Toolchain { .. })
            || [".cache", ".local/state"]
                .iter()
                .any(|name| path.starts_with(self.home.place(name)));
        let is_on_the_way = self.base_folders().any(|base| base.starts_with(path))
            || TOOLCHAINS.iter().any(|name| self.home.place(name).starts_with(path));
        let is_in_home = path.starts_with(self.home.path());
        // What is inside a new folder has been told of with the folder.
        let is_outermost = folder.exists() || self.base_folders().any(|base| base == folder);
        is_in_home
            && (folder.ends_with("bin")
                && folder.components().count() <= self.home.path().components().count() + 2
                || !is_in_a_cache && !is_on_the_way && is_outermost)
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
        let listed = TOOLCHAINS.iter().chain(CACHES_WITH_PRIVATE_MODES);
        let mut toolchains = Vec::from_iter(listed.map(|name| self.home.place(name)));
        toolchains.extend(software::named_toolchains(&self.home));
        for path in toolchains {
            if let Some(real) = self.admissible(&path)
                && real.is_dir()
                && !holds(&self.toolchains, &real)
            {
                self.toolchains.insert(self.name_for(&path, &real), real);
            }
        }
        let mut others = software::programs_and_libraries(&self.home);
        others.extend(PLAIN_SETTINGS.iter().map(|name| self.home.place(name)));
        // In this order, a folder comes before what it holds.
        others.sort();
        for path in others {
            if let Some(real) = self.admissible(&path)
                && !holds(&self.toolchains, &real)
                && !holds(&self.software, &real)
                && !real.starts_with("/usr")
            {
                self.software.insert(self.name_for(&path, &real), real);
            }
        }
    }

    /// Also those that are not there, since a login may make one while weir runs.
    fn find_settings_and_credentials(&mut self) {
        let mut settings =
            Vec::from_iter(SETTINGS_WITH_CREDENTIALS.iter().map(|name| self.home.place(name)));
        settings.extend(SETTINGS_VARIABLES.iter().flat_map(|name| software::paths_in(name)));
        for folder in software::paths_in("CARGO_HOME") {
            settings.extend(["config", "config.toml"].map(|name| folder.join(name)));
        }
        for path in settings {
            let real = resolve_unless_diverted(&path).unwrap_or_else(|| path.clone());
            self.settings.insert(path, real);
        }

        self.credentials.extend(SYSTEM_CREDENTIALS.iter().map(PathBuf::from));
        for store in CREDENTIAL_STORES.iter().map(|name| self.home.place(name)) {
            let is_link = store.is_symlink();
            self.credentials.extend(is_link.then(|| store.canonicalize().ok()).flatten());
            self.credentials.push(store);
        }
        for toolchain in self.toolchains.values() {
            self.credentials.extend(TOOLCHAIN_CREDENTIALS.iter().map(|name| toolchain.join(name)));
        }
    }

    fn list_places(&mut self) {
        let in_home =
            |names: &[&str]| Vec::from_iter(names.iter().map(|name| self.home.place(name)));
        let real = |paths: &BTreeMap<PathBuf, PathBuf>| Vec::from_iter(paths.values().cloned());
        let toolchain = |has_private_modes| Sort::Toolchain { has_private_modes };
        let lists = [
            (self.credentials.clone(), Sort::Credentials),
            (real(&self.settings), Sort::Settings),
            (in_home(CACHES_WITH_PRIVATE_MODES), toolchain(true)),
            (real(&self.toolchains), toolchain(false)),
            // One of these may be installed while weir runs.
            (in_home(TOOLCHAINS), toolchain(false)),
            (real(&self.software), Sort::Software),
            (real(&self.system), Sort::System),
            (SYSTEM_FACTS.iter().map(PathBuf::from).collect(), Sort::System),
        ];
        for (paths, sort) in lists {
            self.places.extend(paths.into_iter().map(|path| (path, sort)));
        }
    }

    /// Where `path` really is, unless that would show the home folder, the system or everyone's temporary files.
    fn admissible(&self, path: &Path) -> Option<PathBuf> {
        path.symlink_metadata().ok()?;
        let real = resolve_unless_diverted(path)?;
        (!self.home.is_shared_by_programs(&real) && !self.system.contains_key(&real))
            .then_some(real)
    }

    /// A link inside something that is shown leads to the real path by itself.
    fn name_for(&self, path: &Path, real: &Path) -> PathBuf {
        let is_plain = path.components().all(|part| part != std::path::Component::ParentDir);
        let is_inside = (self.system.keys().chain(self.software.keys()))
            .chain(self.toolchains.keys())
            .chain(self.links.iter().map(|(link, _)| link))
            .any(|shown| path.starts_with(shown));
        if is_plain && !is_inside { path.components().collect() } else { real.into() }
    }
}

fn holds(paths: &BTreeMap<PathBuf, PathBuf>, path: &Path) -> bool {
    paths.values().any(|real| path.starts_with(real))
}

fn has_name_among(path: &Path, names: &[&str]) -> bool {
    path.file_name().is_some_and(|name| names.iter().any(|known| name == *known))
}

fn is_hidden_name(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}
