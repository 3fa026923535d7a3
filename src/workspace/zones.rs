//! Which paths are ordinary, secret or protected.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    Checkpoints, Workspace,
    git_files::{steering, with_links},
    repository::git_folders,
    resolve,
    secrets::has_secret_name,
};
use crate::{
    policy::{Place, Zone},
    sandbox::{Sort, Sought, path_within},
    sync::Locked,
};

pub const GIT: &str = "part of git's own files, hooks or config";
const OWN: &str = "weir's own config or state";
const DENIED: &str = "the subject of a deny rule";
pub const PROJECT_CONFIG: &str = "the project's agent config";

pub const PROJECT_CONFIG_NAMES: [&str; 2] = [".weir", ".mcp.json"];

/// Where a path lies. Unlike its zone, this needs no look at the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Region {
    Temporary,
    Own,
    Workspace,
    /// A further folder that the config or the user has let commands into.
    Given,
    Machine(Sort),
}

impl Checkpoints {
    /// Where a path that a user or a model wrote leads, and what is there. It may block.
    pub fn place_to_read(&self, path: &Path) -> io::Result<Place> {
        self.workspace().forget_search_for_secret_links();
        Ok(self.knowing_own_files(self.workspace().place_to_read(path)?, path.file_name()))
    }

    pub fn place_to_write(&self, path: &Path) -> io::Result<Place> {
        self.workspace().forget_search_for_secret_links();
        Ok(self.knowing_own_files(self.workspace().place_to_write(path)?, path.file_name()))
    }

    pub(super) fn knowing_own_files(&self, place: Place, name_as_asked: Option<&OsStr>) -> Place {
        let (workspace, path) = (self.workspace(), &place.path);
        let is_own = place.zone == Zone::SecretFile
            && workspace.contains(path)
            && path.metadata().is_ok_and(|found| {
                let name_as_asked = workspace.name_of_secret_link_to(path).or(name_as_asked);
                let file = Sought { name_as_asked, ..sought_at(path, &found) };
                self.is_secret_only_by_own_doing(Region::Workspace, &file)
            })
            && workspace.git_config_without_credentials(path).is_none();
        Place { zone: if is_own { Zone::Workspace } else { place.zone }, ..place }
    }
}

impl Workspace {
    pub(super) fn region(&self, path: &Path) -> Region {
        let is_own =
            |own: &PathBuf| path_within(path, own).is_some() && !self.is_project_within(own, path);
        if self.own_paths().iter().any(is_own) {
            return if self.within_temporary_folder(path).is_some() {
                Region::Temporary
            } else {
                Region::Own
            };
        }
        if self.contains(path) {
            return Region::Workspace;
        }
        if self.sandbox_paths.locked().holds(path)
            || self.git_folders_elsewhere().iter().any(|folder| path.starts_with(folder))
        {
            return Region::Given;
        }
        if self.shared_temporary_files().is_some_and(|files| files.holds(path)) {
            return Region::Temporary;
        }
        Region::Machine(match self.surface().sort_of(path) {
            Sort::Unknown => self.surface().sort_above(&self.root, path),
            sort => sort,
        })
    }

    /// The zone of a resolved path, for reading it.
    pub(super) fn zone(&self, path: &Path) -> Zone {
        self.zone_as_asked(path, None)
    }

    /// `name_as_asked` is the last name of the path as it was written, which may be that of a link.
    pub(super) fn zone_as_asked(&self, path: &Path, name_as_asked: Option<&OsStr>) -> Zone {
        let region = self.region(path);
        let is_secret = || match path.metadata() {
            Ok(found) if found.is_file() => {
                let name_as_asked = self.name_of_secret_link_to(path).or(name_as_asked);
                self.is_secret(region, &Sought { name_as_asked, ..sought_at(path, &found) })
                    || self.git_config_without_credentials(path).is_some()
            }
            Ok(_) => false,
            Err(_) => region != Region::Workspace && path.file_name().is_some_and(has_secret_name),
        };
        match region {
            Region::Temporary => Zone::Temporary,
            Region::Own => Zone::Protected(OWN),
            Region::Machine(Sort::Credentials | Sort::Settings) => Zone::SecretFile,
            _ if is_secret() => Zone::SecretFile,
            Region::Workspace => Zone::Workspace,
            Region::Machine(Sort::Unknown) => Zone::Outside,
            _ if !self.is_real => Zone::Outside,
            Region::Given | Region::Machine(_) => Zone::Readable,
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
        // These come last, since no yes lifts them.
        protect(self.own_paths().to_vec(), OWN);
        protect(unwritable.iter().flat_map(|path| with_links(path)).collect(), DENIED);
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

/// A file that is not open.
pub fn sought_at<'a>(path: &'a Path, found: &Metadata) -> Sought<'a> {
    Sought {
        path,
        name_as_asked: None,
        mode: found.mode(),
        owner: found.uid(),
        size: found.len(),
        opened: None,
    }
}
