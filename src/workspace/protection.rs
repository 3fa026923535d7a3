//! The paths that a confined command must not change, because they decide what git or weir runs.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use super::{
    Terms, Workspace,
    generated::has_build_folder_name,
    git_files::STEERING_NAMES,
    zones::{GIT, PROJECT_CONFIG, has_protected_name},
};
use crate::{event::Access, sandbox::path_within, sync::Locked};

/// Why a command was kept from a path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Secret,
    NeedsWrite,
    NeedsGit,
    /// With what the path is.
    Protected(&'static str),
    Outside,
    /// Its old content does not fit in the storage budget.
    NoRoom,
    /// With why the change could not be recorded.
    Unrecorded(String),
}

/// Decides by the path alone, so that it needs no scan and holds for what does not exist yet.
pub struct Protection {
    workspace: Arc<Workspace>,
    may_change_git: bool,
    unwritable: Vec<PathBuf>,
    /// Looked up at the first write, which most commands never make.
    by_path: OnceLock<Result<BTreeMap<PathBuf, &'static str>, String>>,
    build_folders: Mutex<HashMap<PathBuf, bool>>,
}

impl Protection {
    pub fn new(workspace: Arc<Workspace>, terms: &Terms) -> Self {
        Self {
            workspace,
            may_change_git: terms.access >= Access::Git,
            unwritable: [&terms.rules.unwritable[..], &terms.rules.unreadable].concat(),
            by_path: OnceLock::new(),
            build_folders: Mutex::default(),
        }
    }

    pub fn of(&self, path: &Path) -> io::Result<Option<Refusal>> {
        if self.workspace.is_private(path) {
            return Ok(None);
        }
        let by_path = match self.by_path() {
            Ok(by_path) => by_path,
            Err(why) => return Ok(Some(Refusal::Unrecorded(why.clone()))),
        };
        for (protected, what) in by_path {
            if path_within(path, protected).is_some() {
                return Ok(Some(Refusal::Protected(what)));
            }
        }
        Ok(match self.protected_by_name(path) {
            None => None,
            Some(named) if !self.is_git_folder(named) => Some(Refusal::Protected(PROJECT_CONFIG)),
            Some(folder) if folder == path || steers_git(folder, path) => {
                Some(Refusal::Protected(GIT))
            }
            Some(_) => (!self.may_change_git).then_some(Refusal::NeedsGit),
        })
    }

    /// A protected path below `path`, which a link or a moved folder there would let a command choose.
    pub fn of_what_is_below(
        &self,
        path: &Path,
        is_symlink: bool,
    ) -> io::Result<Option<(Refusal, PathBuf)>> {
        if self.workspace.is_private(path) {
            return Ok(None);
        }
        if is_symlink && self.protected_by_name(path).is_some() {
            return Ok(Some((Refusal::Protected(GIT), path.into())));
        }
        let mut by_path = self.by_path().iter().flatten();
        let below = by_path.find(|(protected, _)| protected.starts_with(path));
        Ok(below.map(|(protected, what)| (Refusal::Protected(what), protected.clone())))
    }

    /// Packages and builds bring their own repositories, agent configs and test keys, which nobody's tools read.
    pub fn is_in_build_folder(&self, path: &Path) -> bool {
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

    fn by_path(&self) -> &Result<BTreeMap<PathBuf, &'static str>, String> {
        let look_up =
            || self.workspace.protected_paths(&self.unwritable).map_err(|error| error.to_string());
        self.by_path.get_or_init(look_up)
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
