//! The paths that a confined command must not change, because they decide what git or weir runs.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, SystemTime},
};

use crate::{
    sandbox::path_within,
    sync::Locked,
    types::Access,
    workspace::{
        Refusal, Terms, Workspace,
        generated::has_build_folder_name,
        git_files::STEERING_NAMES,
        zones::{GIT, PROJECT_CONFIG, has_protected_name},
    },
};

/// Decides by the path alone, so that it needs no scan and holds for what does not exist yet.
pub struct Protection {
    workspace: Arc<Workspace>,
    may_change_git: bool,
    unwritable: Vec<PathBuf>,
    /// Looked up at the first write, which most commands never make.
    by_path: OnceLock<io::Result<BTreeMap<PathBuf, &'static str>>>,
    build_folders: Mutex<HashMap<PathBuf, bool>>,
    nested: Mutex<foldhash::HashMap<OsString, Arc<[PathBuf]>>>,
    began: SystemTime,
}

impl Protection {
    pub fn new(workspace: Arc<Workspace>, terms: &Terms) -> Self {
        Self {
            workspace,
            may_change_git: terms.access >= Access::Git,
            unwritable: [&terms.rules.unwritable[..], &terms.rules.unreadable].concat(),
            by_path: OnceLock::new(),
            build_folders: Mutex::default(),
            nested: Mutex::default(),
            // Files get their times from a clock that is up to a tick behind.
            began: SystemTime::now() - Duration::from_millis(10),
        }
    }

    pub fn of(&self, path: &Path) -> Option<Refusal> {
        if self.workspace.is_private(path) {
            return None;
        }
        let by_path = match self.by_path() {
            Ok(by_path) => by_path,
            Err(why) => return Some(Refusal::Unrecorded(why.to_string())),
        };
        let over_it =
            by_path.iter().filter(|(protected, _)| path_within(path, protected).is_some());
        // What no yes can lift comes first.
        if let Some(what) =
            over_it.map(|(_, what)| *what).min_by_key(|what| [GIT, PROJECT_CONFIG].contains(what))
        {
            return Some(Refusal::Protected(what));
        }
        if self.of_nested_repositories(path).iter().any(|file| path.starts_with(file)) {
            return Some(Refusal::Protected(GIT));
        }
        match self.protected_by_name(path) {
            None => None,
            Some(named) if !self.is_git_folder(named) => Some(Refusal::Protected(PROJECT_CONFIG)),
            Some(folder) if folder == path || steers_git(folder, path) => {
                Some(Refusal::Protected(GIT))
            }
            Some(_) => (!self.may_change_git).then_some(Refusal::NeedsGit),
        }
    }

    /// The protected paths below `path`, which a link or a moved folder there would let a command choose.
    pub fn of_what_is_below(&self, path: &Path, is_symlink: bool) -> Vec<(Refusal, PathBuf)> {
        if self.workspace.is_private(path) {
            return Vec::new();
        }
        let by_path = self.by_path().iter().flatten().map(|(protected, what)| (protected, *what));
        let nested = self.of_nested_repositories(path);
        let mut below = Vec::new();
        for (protected, what) in by_path.chain(nested.iter().map(|file| (file, GIT))) {
            if path_within(protected, path).is_some() {
                below.push((Refusal::Protected(what), protected.clone()));
            }
        }
        if is_symlink && self.protected_by_name(path).is_some() {
            below.push((Refusal::Protected(GIT), path.into()));
        }
        below
    }

    pub fn is_denied(&self, path: &Path) -> bool {
        self.unwritable.iter().any(|denied| path.starts_with(denied))
    }

    pub fn is_in_git_folder(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.is_git_folder(above))
    }

    /// Whether it is the config of a repository, and only protected for being that.
    pub fn is_git_config(&self, path: &Path) -> bool {
        path.ends_with("config")
            && path.with_file_name("HEAD").is_file()
            && self.is_in_git_folder(path)
            && self.of(path) == Some(Refusal::Protected(GIT))
    }

    /// Removing a build folder removes the repositories that were fetched into it, and that makes git run nothing new.
    pub fn is_in_build_folder_and_so_may_go(&self, path: &Path) -> bool {
        let is_named_by_path =
            || self.by_path().iter().flatten().any(|(protected, _)| path.starts_with(protected));
        self.of(path) == Some(Refusal::Protected(GIT))
            && self.is_in_build_folder(path)
            && !is_named_by_path()
    }

    /// The hooks and config of the repositories that hold `path` within the workspace.
    fn of_nested_repositories(&self, path: &Path) -> Arc<[PathBuf]> {
        let Some(folder) = path.parent() else { return Arc::default() };
        if let Some(known) = self.nested.locked().get(folder.as_os_str()) {
            return known.clone();
        }
        let mut files = Arc::default();
        if folder.parent().is_some_and(|above| self.workspace.is_writable_place(above)) {
            files = self.of_nested_repositories(folder);
            // One that the command is fetching is not the user's, and has yet to get its config.
            let born = folder
                .join(".git")
                .symlink_metadata()
                .and_then(|found| found.created().or(found.modified()));
            if born.is_ok_and(|born| born < self.began) {
                let own = self.workspace.git_files_of(folder).of(folder).unwrap_or_default();
                files = files.iter().cloned().chain(own).collect();
            }
        }
        self.nested.locked().insert(folder.into(), Arc::clone(&files));
        files
    }

    /// Packages and builds bring their own repositories and agent configs, which nobody's tools read.
    fn is_in_build_folder(&self, path: &Path) -> bool {
        let Some(root) = self.workspace.root_of(path) else { return false };
        let is_build_folder = |folder: &Path| {
            let repositories = &self.workspace.repositories;
            *self.build_folders.locked().entry(folder.into()).or_insert_with(|| {
                repositories.leaves_out(folder, true)
                    || folder.ends_with("node_modules") && !repositories.tracks(folder)
            })
        };
        let folders = path.ancestors().skip(1).take_while(|folder| *folder != root);
        folders
            .filter(|folder| folder.file_name().is_some_and(has_build_folder_name))
            .any(is_build_folder)
    }

    fn by_path(&self) -> &io::Result<BTreeMap<PathBuf, &'static str>> {
        self.by_path.get_or_init(|| self.workspace.protected_paths(&self.unwritable))
    }

    /// The outermost `.git`, `.weir` or `.mcp.json` that is or holds `path`.
    fn protected_by_name<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        // Few paths have a hidden name in them, and for the rest nothing need be taken apart.
        let has_hidden_name =
            path.as_os_str().as_encoded_bytes().windows(2).any(|pair| pair == b"/.");
        if !has_hidden_name && self.workspace.git_folders_elsewhere().is_empty() {
            return None;
        }
        let root = self.workspace.root_of(path);
        let root_length = root.as_ref().map_or(usize::MAX, |root| root.as_os_str().len());
        let within_root =
            path.ancestors().take_while(|above| above.as_os_str().len() > root_length);
        let named =
            within_root.filter(|above| above.file_name().is_some_and(has_protected_name)).last();
        let named = named.filter(|named| !self.is_in_build_folder(named));
        named.or_else(|| {
            let elsewhere = self.workspace.git_folders_elsewhere();
            let folder =
                path.ancestors().find(|above| elsewhere.iter().any(|known| known == above))?;
            // A linked worktree can be kept inside its own repository's git folder.
            root.is_none_or(|root| !root.starts_with(folder)).then_some(folder)
        })
    }

    fn is_git_folder(&self, folder: &Path) -> bool {
        folder.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
            || self.workspace.git_folders_elsewhere().iter().any(|known| known == folder)
    }
}

/// Whether `path` is or could become a hook or a config of this git folder, or of a submodule's or worktree's in it.
fn steers_git(git_folder: &Path, path: &Path) -> bool {
    let is_repository =
        |folder: &Path| folder.join("config").is_file() || folder.join("commondir").is_file();
    let mut folder = git_folder.to_owned();
    let mut is_in_repository = true;
    for name in path.strip_prefix(git_folder).unwrap_or(path) {
        let is = |word: &str| name.eq_ignore_ascii_case(word);
        folder.push(name);
        // A submodule may itself be called `config`.
        if STEERING_NAMES.into_iter().any(is) && (is_in_repository || !is_repository(&folder)) {
            return true;
        }
        // So may a branch, but git takes nothing under `refs` for a repository.
        if is_in_repository && !is("modules") && !is("worktrees") {
            return false;
        }
        is_in_repository = !is_in_repository && is_repository(&folder);
    }
    false
}
