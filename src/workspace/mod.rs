//! The user's files: resolving paths, reading, searching and editing them, deciding what a
//! sandboxed command may do with them, and undoing changes.
//!
//! Throughout this module, a *resolved* path is an absolute path with no links, `.` or `..` in it,
//! and `top` is the top folder of a git worktree.

mod apply_edits;
mod change_list;
mod denied_objects;
mod denied_to_commands;
mod denied_versions;
pub mod diff;
mod edit;
mod generated;
mod git_changes;
mod git_config;
mod git_files;
mod git_state;
mod hook_code;
mod index_changes;
mod instructions;
mod list;
mod loaded_scripts;
mod locate;
mod long_lines;
mod look_alike;
mod notebook;
mod patch;
mod paths;
mod pdf;
mod python_environments;
mod python_imports;
mod read;
mod reindent;
mod repository;
mod resolve;
mod sandbox_view;
mod search;
mod search_page;
mod search_paths;
mod searched_modules;
mod secret_links;
mod secrets;
mod settings;
mod splice;
mod supervision;
mod tasks;
mod temporary;
mod undo;
mod zones;

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

pub use apply_edits::EditFailure;
pub use change_list::{DiffRequest, FileDiff};
pub use edit::{Edit, EditKind};
pub use index_changes::EarlierIndexes;
pub use instructions::Instructions;
pub use list::FileListing;
pub use patch::{Patch, PatchAction, with_corrected_paths};
pub use pdf::run_pdf_helper_if_asked;
pub use read::{FileFormat, FilePage, PageLimits, read_image, read_page};
pub use repository::version_of;
pub use sandbox_view::CommandRights;
pub use search::{SearchQuery, SearchResult};
pub use supervision::{
    ApprovalCallback, CommandSupervisor, NeededApproval, SandboxRefusal, ServerSupervisor,
};
pub use tasks::{
    ApplyOutcome, ClaimedTask, Task, TaskConflict, TaskRecord, TaskState, TaskStore, TaskSummary,
};
pub use undo::{
    ChangeError, Checkpoints, ConflictChoice, Tracking, UndoDirection, UndoOutcome, storage,
};
#[cfg(any(test, fuzzing))]
pub use {instructions::fuzz as fuzz_imports, locate::fuzz};

use crate::{
    config::{ExtraPaths, SandboxLimits, StorageSettings},
    error::{Error, ErrorKind, Result},
    policy::PathZone,
    sandbox::{self, MachineLayout, SettingsCopies, path_within},
    store::Dirs,
    sync::Locked,
    types::PathPattern,
};
use git_files::{GitFiles, UserGitConfig};
use repository::Repositories;
use resolve::resolve;

/// The folders that the agent works in, and what weir knows about the files in them.
///
/// It consists of the git worktree (or plain folder) in which weir started, plus the folders that
/// the user has added. It resolves paths, tells which files are secret or protected, and caches
/// what git says about them. All conversations of a project share one.
#[derive(Debug)]
pub struct Workspace {
    /// The folder in which commands run, and to which paths are relative.
    start: PathBuf,
    /// The top of the git worktree that contains `start`, or `start` itself outside git.
    root: PathBuf,
    /// The same as `root`, except in a linked worktree.
    repository_root: PathBuf,
    /// False if `root` is or contains the user's home. Its files then count as outside the
    /// workspace.
    has_usable_root: bool,
    /// `root` if it is usable, and the folders that the user has added. None contains another.
    roots: Mutex<Vec<WorkspaceRoot>>,
    home: Option<PathBuf>,
    config_folder: PathBuf,
    state_folder: PathBuf,
    /// The folder that contains every project's private layers.
    private_layers_folder: PathBuf,
    weir_paths: Mutex<Arc<Vec<PathBuf>>>,
    sandbox_paths: Mutex<ExtraPaths>,
    /// The code that hooks run, which the model may not change.
    hook_code: Mutex<Vec<PathPattern>>,
    /// The subfolders off the way to the starting one whose hooks the user has trusted.
    other_folders_with_hooks: Mutex<std::collections::BTreeSet<PathBuf>>,
    /// The hooks that are kept from some of the project's code.
    isolated_hooks: Mutex<Vec<(Arc<crate::hooks::Hook>, hook_code::HookIsolation)>>,
    /// The folders of the user's own skills, whose scripts commands may run.
    skill_folders: Mutex<Vec<PathBuf>>,
    /// The paths in `sandbox.write` that do not exist, and so grant nothing.
    missing_write_paths: Mutex<Vec<PathBuf>>,
    layout: OnceLock<Arc<MachineLayout>>,
    repositories: Repositories,
    earlier_indexes: index_changes::AllEarlierIndexes,
    /// The result of the last search for links such as `.env`. Each tool call resets it to `None`.
    files_behind_secret_links: Mutex<Option<Vec<PathBuf>>>,
    /// Whether a search of git's history has failed, and the user is yet to be told.
    has_skipped_history: AtomicBool,
    change_count: AtomicU64,
    storage_budget: AtomicU64,
    limits: Mutex<SandboxLimits>,
    external_git_folders: Mutex<Option<Arc<[PathBuf]>>>,
    /// The caches for worktrees that are not in `roots`, such as nested repositories.
    other_git_files: Mutex<HashMap<PathBuf, Arc<GitFiles>>>,
    settings_copies: SettingsCopies,
    censored_packs: Mutex<denied_objects::CensoredPacks>,
    /// The sandbox's `/tmp`, once there is one.
    temporary_files: Mutex<Option<sandbox::TemporaryFiles>>,
    /// Present if this is a task's copy of the user's workspace.
    task: Option<tasks::TaskPlace>,
}

/// One top-level folder of the workspace.
#[derive(Debug)]
struct WorkspaceRoot {
    path: PathBuf,
    git_files: Arc<GitFiles>,
}

impl WorkspaceRoot {
    /// Also marks `path` as distrusted by the sandbox, because commands can write there.
    fn new(path: &Path) -> Self {
        sandbox::distrust_folder(path);
        Self { path: path.into(), git_files: Arc::default() }
    }
}

impl Workspace {
    /// Opens the workspace around `start`. Fails if weir's state folder is inside it.
    pub fn open(start: &Path, dirs: &Dirs) -> Result<Self> {
        Self::open_within(start, None, dirs)
    }

    /// Opens the workspace whose root is `known_root`, or else is found from `start`.
    fn open_within(start: &Path, known_root: Option<&Path>, dirs: &Dirs) -> Result<Self> {
        let start = start
            .canonicalize()
            .map_err(|error| Error::io("start in", start, error).with_kind(ErrorKind::Usage))?;
        if !start.is_dir() {
            let problem = format!("cannot start in {}: it is not a folder", start.display());
            return Err(Error::usage(problem));
        }
        let real = |path: &Path| resolve(path).map_err(|error| Error::io("find", path, error));
        let home = dirs.home.as_deref().map(real).transpose()?;
        let holds_home = |folder: &Path| {
            folder.parent().is_none() || home.as_ref().is_some_and(|home| home.starts_with(folder))
        };
        // A git repository of dotfiles must not turn the whole home folder into the workspace.
        let worktree = start
            .ancestors()
            .take_while(|folder| !holds_home(folder))
            .find(|folder| folder.join(".git").exists());
        let root = known_root.or(worktree).unwrap_or(&start).to_owned();
        let is_real = !holds_home(&root);
        let state_folder = real(&dirs.state)?;
        if is_real && state_folder.starts_with(&root) {
            let problem = format!(
                "weir's state folder {} is inside the workspace {}",
                state_folder.display(),
                root.display()
            );
            return Err(Error::usage(problem).hint("Set WEIR_HOME to a folder outside it."));
        }
        sandbox::distrust_earlier_workspaces(&Dirs { home: home.clone(), ..dirs.clone() });
        let config_folder = real(&dirs.config)?;
        Ok(Self {
            roots: Mutex::new(is_real.then(|| WorkspaceRoot::new(&root)).into_iter().collect()),
            weir_paths: Mutex::new(vec![config_folder.clone(), state_folder.clone()].into()),
            repository_root: repository::repository_root(&root),
            start,
            root,
            has_usable_root: is_real,
            home,
            config_folder,
            sandbox_paths: Mutex::default(),
            hook_code: Mutex::default(),
            other_folders_with_hooks: Mutex::default(),
            isolated_hooks: Mutex::default(),
            skill_folders: Mutex::default(),
            missing_write_paths: Mutex::default(),
            layout: OnceLock::new(),
            repositories: Repositories::default(),
            earlier_indexes: Default::default(),
            files_behind_secret_links: Mutex::default(),
            has_skipped_history: false.into(),
            change_count: 0.into(),
            storage_budget: StorageSettings::default().budget.into(),
            limits: Mutex::default(),
            external_git_folders: Mutex::default(),
            other_git_files: Mutex::default(),
            settings_copies: SettingsCopies::default(),
            censored_packs: Mutex::default(),
            temporary_files: Mutex::default(),
            task: None,
            private_layers_folder: state_folder.join("projects"),
            state_folder,
        })
    }

    /// Opens a scratch folder that is removed before weir exits, so later runs need not distrust
    /// it.
    pub fn open_scratch(start: &Path, dirs: &Dirs) -> Result<Self> {
        let workspace = Self::open(start, dirs)?;
        sandbox::skip_saving_distrusted(workspace.root());
        Ok(workspace)
    }

    /// Returns the resolved path of weir's state folder.
    pub fn state_folder(&self) -> &Path {
        &self.state_folder
    }

    /// Adds a folder to the workspace, and returns its resolved path.
    pub fn add_folder(&self, written: &Path) -> Result<PathBuf> {
        let refused = |why| Error::usage(format!("cannot add {}", written.display())).because(why);
        let path = self.absolute(written).canonicalize().map_err(refused)?;
        if !path.is_dir() {
            return Err(refused(io::Error::other("it is not a folder")));
        }
        if self.is_task() {
            return Err(refused(io::Error::other("a task changes only its own copy")));
        }
        if self.home.iter().chain([&self.state_folder]).any(|private| private.starts_with(&path))
            || self.weir_paths().iter().any(|own| path.starts_with(own))
        {
            let problem = "it is or contains your home folder, or overlaps weir's config or state";
            return Err(refused(io::Error::other(problem)));
        }
        if !self.contains(&path) {
            let mut roots = self.roots.locked();
            roots.retain(|root| !root.path.starts_with(&path));
            roots.push(WorkspaceRoot::new(&path));
            drop(roots);
            *self.external_git_folders.locked() = None;
        }
        Ok(path)
    }

    /// Returns a count that grows whenever weir changes a file, or runs a call that might.
    pub fn change_count(&self) -> u64 {
        self.change_count.load(Ordering::Relaxed)
    }

    fn note_change(&self) {
        self.change_count.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns the top-level folders of the workspace.
    pub fn roots(&self) -> Vec<PathBuf> {
        self.roots.locked().iter().map(|root| root.path.clone()).collect()
    }

    /// Returns what sandboxed commands may read outside the workspace, such as toolchains.
    pub fn layout(&self) -> &Arc<MachineLayout> {
        self.layout.get_or_init(|| MachineLayout::discover(self.home.as_deref()).into())
    }

    /// Returns the folder in which weir started.
    pub fn start(&self) -> &Path {
        &self.start
    }

    /// Returns the top of the git worktree in which weir started, or the start folder outside git.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the top of the repository's main worktree, under which the rules and the trust of
    /// all its worktrees are stored.
    pub fn repository_root(&self) -> &Path {
        &self.repository_root
    }

    /// Whether `git worktree add` made this workspace.
    pub fn is_linked_worktree(&self) -> bool {
        self.repository_root != self.root
    }

    /// Whether the root counts as part of the workspace. It does not if it is or contains the
    /// user's home folder.
    pub fn has_usable_root(&self) -> bool {
        self.has_usable_root
    }

    /// Whether a resolved path is inside the workspace.
    pub fn contains(&self, resolved: &Path) -> bool {
        self.roots.locked().iter().any(|root| path_within(resolved, &root.path).is_some())
    }

    /// Returns the top-level folder of the workspace that contains a resolved path.
    fn root_of(&self, resolved: &Path) -> Option<PathBuf> {
        let roots = self.roots.locked();
        roots.iter().map(|root| &root.path).find(|root| resolved.starts_with(root)).cloned()
    }

    /// Returns the folders of the workspace, and the paths in `sandbox.write` outside them.
    fn writable_roots(&self) -> Vec<PathBuf> {
        let mut extra = self.sandbox_paths.locked().write.clone();
        extra.retain(|path| !self.contains(path));
        [self.roots(), extra].concat()
    }

    /// Whether a resolved path is in the workspace or under a path in `sandbox.write`.
    fn is_in_writable_root(&self, resolved: &Path) -> bool {
        self.contains(resolved)
            || self.sandbox_paths.locked().write.iter().any(|path| resolved.starts_with(path))
    }

    /// Whether a resolved path is inside the folder in which weir stores the private layers.
    pub fn is_in_private_layer(&self, resolved: &Path) -> bool {
        let folder = self.private_layers_folder.as_os_str().as_encoded_bytes();
        let rest = resolved.as_os_str().as_encoded_bytes().strip_prefix(folder);
        rest.is_some_and(|rest| rest.starts_with(b"/"))
    }

    /// Returns the git folders of the roots that are linked worktrees or submodules. Such a root
    /// has only a `.git` file, which points to its git folder.
    fn external_git_folders(&self) -> Arc<[PathBuf]> {
        let elsewhere = |root: PathBuf| {
            let common = repository::git_folders(&root)?.common;
            (common != root.join(".git")).then_some(common)
        };
        let find = || self.roots().into_iter().filter_map(elsewhere).collect();
        self.external_git_folders.locked().get_or_insert_with(find).clone()
    }

    /// Whether git tracks a resolved path, or anything under it.
    pub fn is_tracked(&self, path: &Path) -> bool {
        self.repositories.tracks(path)
    }

    /// Masks the values in a file from now on, if it is a secret file. This is for files that a
    /// saved rule lets commands read, because an earlier run may have left their values in a log.
    pub fn mask_values_if_secret(&self, resolved: &Path) {
        if resolved.is_file() && self.zone(resolved) == PathZone::SecretFile {
            supervision::reading::mask_values_in(resolved);
        }
    }

    fn git_files_of(&self, top: &Path) -> Arc<GitFiles> {
        if let Some(root) = self.roots.locked().iter().find(|root| root.path == top) {
            return root.git_files.clone();
        }
        self.other_git_files.locked().entry(top.into()).or_default().clone()
    }

    /// Returns the user's global git configuration. It may block to run git.
    fn user_git_config(&self) -> Arc<UserGitConfig> {
        self.git_files_of(&self.root).user_config(&self.root)
    }
}
