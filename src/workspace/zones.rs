//! Classifying paths as ordinary, secret or protected.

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
    denied_to_commands::DeniedToCommands,
    git_files::{git_control_paths, with_links},
    repository::git_folders,
    resolve,
    secrets::has_secret_name,
};
use crate::{
    config::other_agents,
    policy::{ClassifiedPath, PathZone},
    sandbox::{FileToRead, PathCategory, path_within},
    sync::Locked,
};

/// Why a git file is protected. Like the next four, it completes the sentence "it is …".
pub const PROTECTED_GIT: &str = "part of git's own files, hooks or config";
const PROTECTED_WEIR: &str = "weir's own config or state";
/// Why a denied path is protected.
pub const PROTECTED_DENIED: &str = "a path that a deny rule matches";
/// Why a project's agent config is protected.
pub const PROTECTED_CONFIG: &str = "the project's agent config";

/// Why a hook's script is protected.
pub const PROTECTED_HOOK: &str = "code that a hook runs or could load";

/// Why a task may not change the files that it has a copy of.
pub const PROTECTED_ORIGINAL: &str = "the user's own workspace, of which this task has a copy";

/// The names of a project's agent config files and folders.
pub const PROJECT_CONFIG_NAMES: [&str; 2] = [".weir", ".mcp.json"];

/// The part of the file system that a path is in. Unlike the path's [`PathZone`], it does not depend on
/// the file that is there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Region {
    /// The sandbox's `/tmp`.
    Temporary,
    /// weir's own config and state.
    Weir,
    Workspace,
    /// A folder outside the workspace to which the config or the user has granted access.
    Granted,
    /// Anywhere else on the machine.
    Machine(PathCategory),
}

impl Checkpoints {
    /// Resolves a path that a user or a model wrote, and finds its zone for reading. It may block.
    pub fn place_to_read(&self, path: &Path) -> io::Result<ClassifiedPath> {
        self.workspace().forget_secret_link_search();
        Ok(self.exempt_agent_files(self.workspace().place_to_read(path)?, path.file_name()))
    }

    /// Resolves a path that a user or a model wrote, and finds its zone for writing. It may block.
    pub fn place_to_write(&self, path: &Path) -> io::Result<ClassifiedPath> {
        self.workspace().forget_secret_link_search();
        Ok(self.exempt_agent_files(self.workspace().place_to_write(path)?, path.file_name()))
    }

    /// Returns `place` as an ordinary workspace file if it seems secret only because of what this
    /// conversation did to it.
    pub(super) fn exempt_agent_files(
        &self,
        place: ClassifiedPath,
        name_as_asked: Option<&OsStr>,
    ) -> ClassifiedPath {
        let workspace = self.workspace();
        let path = &place.path;
        let is_own = place.zone == PathZone::SecretFile
            && workspace.contains(path)
            && path.metadata().is_ok_and(|metadata| {
                let name_as_asked = workspace.name_of_secret_link_to(path).or(name_as_asked);
                let file =
                    FileToRead { requested_name: name_as_asked, ..describe_file(path, &metadata) };
                self.is_secret_only_through_agent(Region::Workspace, &file)
            })
            && workspace.git_config_without_credentials(path).is_none();
        ClassifiedPath { zone: if is_own { PathZone::Workspace } else { place.zone }, ..place }
    }
}

impl Workspace {
    /// Returns the region of a resolved path.
    pub(super) fn region(&self, path: &Path) -> Region {
        let is_own =
            |own: &PathBuf| path_within(path, own).is_some() && !self.is_project_within(own, path);
        if self.weir_paths().iter().any(is_own) {
            let is_temporary = self.relative_to_sandbox_tmp(path).is_some();
            return if is_temporary { Region::Temporary } else { Region::Weir };
        }
        if self.contains(path) {
            return Region::Workspace;
        }
        if self.sandbox_paths.locked().contains(path)
            || self.external_git_folders().iter().any(|folder| path.starts_with(folder))
        {
            return Region::Granted;
        }
        if self.shared_temporary_files().is_some_and(|files| files.owns(path)) {
            return Region::Temporary;
        }
        Region::Machine(match self.layout().category_of(path) {
            PathCategory::Unknown => self.layout().category_above(self.original_root(), path),
            sort => sort,
        })
    }

    /// Returns the zone of a resolved path, for reading it.
    pub(super) fn zone(&self, path: &Path) -> PathZone {
        self.zone_with_name(path, None)
    }

    /// Returns the zone of a resolved path that was reached under the file name `name_as_asked`.
    /// That may be the name of a link, and a secret name makes the target secret too.
    pub(super) fn zone_with_name(&self, path: &Path, name_as_asked: Option<&OsStr>) -> PathZone {
        let region = self.region(path);
        let is_secret = || match path.metadata() {
            Ok(metadata) if metadata.is_file() => {
                let name_as_asked = self.name_of_secret_link_to(path).or(name_as_asked);
                self.is_secret(
                    region,
                    &FileToRead { requested_name: name_as_asked, ..describe_file(path, &metadata) },
                ) || self.git_config_without_credentials(path).is_some()
            }
            Ok(_) => false,
            Err(_) => region != Region::Workspace && path.file_name().is_some_and(has_secret_name),
        };
        match region {
            Region::Temporary => PathZone::Temporary,
            Region::Weir => PathZone::Protected(PROTECTED_WEIR),
            Region::Machine(PathCategory::Credentials | PathCategory::Settings) => {
                PathZone::SecretFile
            }
            _ if is_secret() => PathZone::SecretFile,
            Region::Workspace => PathZone::Workspace,
            Region::Machine(PathCategory::Unknown) => PathZone::Outside,
            _ if !self.has_usable_root => PathZone::Outside,
            Region::Granted | Region::Machine(_) => PathZone::Readable,
        }
    }

    /// Returns the paths of weir's state, its config and the files that the config reads.
    pub fn weir_paths(&self) -> std::sync::Arc<Vec<PathBuf>> {
        self.weir_paths.locked().clone()
    }

    /// Whether `path` is in a workspace that is itself inside weir's folder `own`. A project may be
    /// kept next to weir's files, in one `WEIR_HOME`.
    fn is_project_within(&self, own: &Path, path: &Path) -> bool {
        self.has_usable_root
            && path.starts_with(&self.root)
            && self.root != own
            && self.root.starts_with(own)
    }

    /// Returns why `path` is protected, if writing it would change what git or weir runs.
    pub(super) fn protection_reason(&self, path: &Path) -> Option<&'static str> {
        if self.is_in_original(path) {
            return Some(PROTECTED_ORIGINAL);
        }
        // Some file systems ignore case.
        let inner = path.strip_prefix(&self.root).unwrap_or(path);
        let has = |name: &str| inner.iter().any(|component| component.eq_ignore_ascii_case(name));
        let is_behind = |name: &str| {
            has(name) || resolve(&self.root.join(name)).is_ok_and(|real| path.starts_with(real))
        };
        let user_folder = self.home.iter().map(|home| home.join(".config/git"));
        let mut elsewhere = user_folder.chain(git_folders(&self.root).map(|git| git.common));
        if is_behind(".git") || elsewhere.any(|folder| path.starts_with(folder)) {
            return Some(PROTECTED_GIT);
        }
        let leads_here = |file: PathBuf| resolve(&file).is_ok_and(|real| path.starts_with(real));
        if PROJECT_CONFIG_NAMES.into_iter().any(is_behind)
            || self.settings_of_other_agents().any(leads_here)
        {
            return Some(PROTECTED_CONFIG);
        }
        let hook_code = self.hook_code.locked();
        hook_code.iter().any(|pattern| pattern.matches(path)).then_some(PROTECTED_HOOK)
    }

    /// Returns the paths at which the project keeps other agents' rules and hooks.
    pub(super) fn settings_of_other_agents(&self) -> impl Iterator<Item = PathBuf> {
        let others = self.other_folders_with_hooks.locked().clone();
        let folders = self.folders_on_the_way().map(PathBuf::from).chain(others);
        folders.flat_map(|folder| other_agents::PROJECT_SETTINGS.map(|name| folder.join(name)))
    }

    /// Returns the hooks and config files that git uses in every root of the workspace.
    pub(super) fn git_files(&self) -> io::Result<Vec<PathBuf>> {
        let of_each: io::Result<Vec<_>> =
            self.roots.locked().iter().map(|root| root.git_files.paths(&root.path)).collect();
        Ok(of_each?.concat())
    }

    /// Returns the protected paths that cannot be recognised by name, whether or not they exist,
    /// each with the reason.
    pub(super) fn protected_paths(
        &self,
        unwritable: &DeniedToCommands,
        hook_code: &DeniedToCommands,
    ) -> io::Result<BTreeMap<PathBuf, &'static str>> {
        let mut protected = BTreeMap::new();
        let mut protect = |paths: Vec<PathBuf>, what| {
            protected.extend(paths.into_iter().map(|path| (path, what)))
        };
        let with_all_links =
            |paths: Vec<PathBuf>| paths.iter().flat_map(|path| with_links(path)).collect();
        protect(self.git_files()?, PROTECTED_GIT);
        protect(with_all_links(hook_code.literal_paths()), PROTECTED_HOOK);
        protect(with_all_links(self.settings_of_other_agents().collect()), PROTECTED_CONFIG);
        for root in self.roots() {
            for name in PROJECT_CONFIG_NAMES.iter().chain(&[".weir/config.yaml"]) {
                protect(with_links(&root.join(name)), PROTECTED_CONFIG);
            }
            if root.join(".git").is_symlink() {
                protect(with_links(&root.join(".git")), PROTECTED_GIT);
            }
            for path in
                git_folders(&root).iter().flat_map(|folders| git_control_paths(&folders.common))
            {
                protect(with_links(&path), PROTECTED_GIT);
            }
        }
        // These come last and so take precedence, because no approval overrides them.
        protect(self.weir_paths().to_vec(), PROTECTED_WEIR);
        protect(with_all_links(unwritable.literal_paths()), PROTECTED_DENIED);
        // Protecting a path that contains the workspace would make all of it read-only.
        protected.retain(|path, _| !self.root.starts_with(path));
        Ok(protected)
    }
}

/// Whether a git command may change a path that is protected for this reason, once the user agrees.
pub fn git_may_change(reason: &str) -> bool {
    [PROTECTED_GIT, PROTECTED_CONFIG, PROTECTED_HOOK].contains(&reason)
}

/// Whether writing a path of this name, or one inside it, would change what git or weir runs. Some
/// file systems ignore case.
pub fn has_protected_name(name: &OsStr) -> bool {
    let mut names = PROJECT_CONFIG_NAMES.iter().chain(&[".git"]);
    names.any(|protected| name.eq_ignore_ascii_case(protected))
}

/// Describes a file that is not open, for the checks that decide whether it may be read.
pub fn describe_file<'a>(path: &'a Path, metadata: &Metadata) -> FileToRead<'a> {
    let (mode, owner, size) = (metadata.mode(), metadata.uid(), metadata.len());
    FileToRead { path, requested_name: None, mode, owner, size, opened: None, reader: None }
}
