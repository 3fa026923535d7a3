//! The user's files: where a path really leads, and reading, searching and editing it.

mod confine;
mod denied_objects;
pub mod diff;
mod edit;
mod generated;
mod git_config;
mod git_files;
mod instructions;
mod locate;
mod read;
mod reindent;
mod repository;
mod resolve;
mod search;
mod secret_links;
mod secrets;
mod splice;
mod supervision;
mod temporary;
mod undo;
mod vouching;
mod zones;

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

pub use confine::Terms;
pub use edit::Edit;
pub use read::{read_image, read_page};
pub use search::Listing;
pub use supervision::{Asker, CommandSupervisor, Need, Refusal, ServerSupervisor};
pub use undo::{
    Checkpoints, Decision, Direction, FileDiff, NotRecorded, Tracking, Undone, storage,
};
pub use vouching::EarlierIndexes;
#[cfg(any(test, fuzzing))]
pub use {instructions::fuzz as fuzz_imports, locate::fuzz};

use crate::{
    config::{Config, Endpoint, Limits, Paths, StorageSettings},
    error::{Error, Kind, Result},
    policy::{Place, Zone},
    sandbox::{self, SettingsCopies, Surface, path_within},
    store::Dirs,
    sync::Locked,
};
use git_files::{GitFiles, UsersGit};
use repository::Repositories;
use resolve::resolve;

#[derive(Debug)]
pub struct Workspace {
    /// Where commands and relative paths start.
    start: PathBuf,
    root: PathBuf,
    /// The same as `root`, except in a linked worktree.
    repository_root: PathBuf,
    /// False in a folder that is or holds the user's home, where everything counts as outside.
    is_real: bool,
    /// `root` if it is real, and the folders that the user has added. None holds another.
    roots: Mutex<Vec<Root>>,
    home: Option<PathBuf>,
    config_folder: PathBuf,
    state_folder: PathBuf,
    /// Holds the private homes and caches of every project's sandboxes.
    private_folder: PathBuf,
    own_paths: Mutex<Arc<Vec<PathBuf>>>,
    sandbox_paths: Mutex<Paths>,
    /// Those of `sandbox.write` that do not exist, and so give nothing.
    missing_write_paths: Mutex<Vec<PathBuf>>,
    surface: OnceLock<Arc<Surface>>,
    repositories: Repositories,
    earlier_indexes: vouching::AllEarlierIndexes,
    /// Absent until this call has searched for the links.
    files_behind_secret_links: Mutex<Option<Vec<PathBuf>>>,
    changes: AtomicU64,
    storage_budget: AtomicU64,
    limits: Mutex<Limits>,
    git_folders_elsewhere: Mutex<Option<Arc<[PathBuf]>>>,
    /// For the repositories inside the workspace, and for where weir started if that is no workspace.
    other_git_files: Mutex<HashMap<PathBuf, Arc<GitFiles>>>,
    copies_of_settings: SettingsCopies,
    censored_packs: Mutex<denied_objects::CensoredPacks>,
    /// The sandbox's `/tmp`, once there is one.
    temporary_files: Mutex<Option<sandbox::TemporaryFiles>>,
}

#[derive(Debug)]
struct Root {
    path: PathBuf,
    git_files: Arc<GitFiles>,
}

impl Root {
    fn new(path: &Path) -> Self {
        sandbox::distrust(path);
        Self { path: path.into(), git_files: Arc::default() }
    }
}

impl Workspace {
    pub fn open(start: &Path, dirs: &Dirs) -> Result<Self> {
        let start = start
            .canonicalize()
            .map_err(|error| Error::io("start in", start, error).with_kind(Kind::Usage))?;
        if !start.is_dir() {
            let problem = format!("cannot start in {}: it is not a folder", start.display());
            return Err(Error::usage(problem));
        }
        let real = |path: &Path| resolve(path).map_err(|error| Error::io("find", path, error));
        let home = dirs.home.as_deref().map(real).transpose()?;
        let holds_home = |folder: &Path| {
            folder.parent().is_none() || home.as_ref().is_some_and(|home| home.starts_with(folder))
        };
        // Dotfiles kept in git must not make the whole home folder the workspace of everything in it.
        let worktree = start
            .ancestors()
            .take_while(|folder| !holds_home(folder))
            .find(|folder| folder.join(".git").exists());
        let root = worktree.unwrap_or(&start).to_owned();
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
            roots: Mutex::new(is_real.then(|| Root::new(&root)).into_iter().collect()),
            own_paths: Mutex::new(vec![config_folder.clone(), state_folder.clone()].into()),
            repository_root: repository::repository_root(&root),
            start,
            root,
            is_real,
            home,
            config_folder,
            sandbox_paths: Mutex::default(),
            missing_write_paths: Mutex::default(),
            surface: OnceLock::new(),
            repositories: Repositories::default(),
            earlier_indexes: Default::default(),
            files_behind_secret_links: Mutex::default(),
            changes: 0.into(),
            storage_budget: StorageSettings::default().budget.into(),
            limits: Mutex::default(),
            git_folders_elsewhere: Mutex::default(),
            other_git_files: Mutex::default(),
            copies_of_settings: SettingsCopies::default(),
            censored_packs: Mutex::default(),
            temporary_files: Mutex::default(),
            private_folder: state_folder.join("projects"),
            state_folder,
        })
    }

    /// For a scratch folder that is gone before weir ends, so that later runs need not distrust it.
    pub fn open_for_a_trial(start: &Path, dirs: &Dirs) -> Result<Self> {
        let workspace = Self::open(start, dirs)?;
        sandbox::forget_distrusted(workspace.root());
        Ok(workspace)
    }

    pub fn state_folder(&self) -> &Path {
        &self.state_folder
    }

    /// Makes another folder part of the workspace, and returns where it really is.
    pub fn add_folder(&self, written: &Path) -> Result<PathBuf> {
        let refused = |why| Error::usage(format!("cannot add {}", written.display())).because(why);
        let path = self.absolute(written).canonicalize().map_err(refused)?;
        if !path.is_dir() {
            return Err(refused(io::Error::other("it is not a folder")));
        }
        if self.home.iter().chain([&self.state_folder]).any(|private| private.starts_with(&path))
            || self.own_paths().iter().any(|own| path.starts_with(own))
        {
            let problem = "it is or holds your home folder, or weir's own";
            return Err(refused(io::Error::other(problem)));
        }
        if !self.contains(&path) {
            let mut roots = self.roots.locked();
            roots.retain(|root| !root.path.starts_with(&path));
            roots.push(Root::new(&path));
            drop(roots);
            *self.git_folders_elsewhere.locked() = None;
        }
        Ok(path)
    }

    /// A count that grows whenever weir changes a file, or lets a call run that may.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed)
    }

    fn note_change(&self) {
        self.changes.fetch_add(1, Ordering::Relaxed);
    }

    pub fn roots(&self) -> Vec<PathBuf> {
        self.roots.locked().iter().map(|root| root.path.clone()).collect()
    }

    /// What confined commands read beside the workspace.
    pub fn surface(&self) -> &Arc<Surface> {
        self.surface.get_or_init(|| Surface::discover(self.home.as_deref()).into())
    }

    pub fn start(&self) -> &Path {
        &self.start
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the top of the repository's main worktree, under which the rules and the trust of all its worktrees are stored.
    pub fn repository_root(&self) -> &Path {
        &self.repository_root
    }

    /// Whether `git worktree add` made this workspace.
    pub fn is_linked_worktree(&self) -> bool {
        self.repository_root != self.root
    }

    pub fn is_real(&self) -> bool {
        self.is_real
    }

    pub fn contains(&self, resolved: &Path) -> bool {
        self.roots.locked().iter().any(|root| path_within(resolved, &root.path).is_some())
    }

    /// The folder of the workspace that holds a resolved path.
    fn root_of(&self, resolved: &Path) -> Option<PathBuf> {
        let roots = self.roots.locked();
        roots.iter().map(|root| &root.path).find(|root| resolved.starts_with(root)).cloned()
    }

    /// The folders of the workspace, and the further paths that the config lets commands write.
    fn writable_places(&self) -> Vec<PathBuf> {
        let further = self.sandbox_paths.locked().write.clone();
        self.roots()
            .into_iter()
            .chain(further.into_iter().filter(|path| !self.contains(path)))
            .collect()
    }

    fn is_writable_place(&self, resolved: &Path) -> bool {
        self.contains(resolved)
            || self.sandbox_paths.locked().write.iter().any(|path| resolved.starts_with(path))
    }

    /// Whether the host stores a sandbox's private home or caches at this path.
    pub fn is_private(&self, resolved: &Path) -> bool {
        let folder = self.private_folder.as_os_str().as_encoded_bytes();
        resolved
            .as_os_str()
            .as_encoded_bytes()
            .strip_prefix(folder)
            .is_some_and(|rest| rest.starts_with(b"/"))
    }

    /// The git folders of linked worktrees and submodules, which are not the `.git` at their top.
    fn git_folders_elsewhere(&self) -> Arc<[PathBuf]> {
        let elsewhere = |root: PathBuf| {
            repository::git_folders(&root)
                .map(|folders| folders.common)
                .filter(|common| *common != root.join(".git"))
        };
        let mut known = self.git_folders_elsewhere.locked();
        known
            .get_or_insert_with(|| self.roots().into_iter().filter_map(elsewhere).collect())
            .clone()
    }

    pub fn limits(&self) -> Limits {
        *self.limits.locked()
    }

    fn storage_budget(&self) -> u64 {
        self.storage_budget.load(Ordering::Relaxed)
    }

    /// Protects the files that `config` reads and the user's instructions, and takes over its further paths for the sandbox.
    pub fn follow(&self, config: &Config) {
        self.storage_budget.store(config.storage.budget, Ordering::Relaxed);
        *self.limits.locked() = config.sandbox.limits;
        let files = [config.files(), self.own_instruction_files()].concat();
        let mut own = self.own_paths.locked();
        let new: Vec<PathBuf> = files
            .iter()
            .flat_map(|file| git_files::with_links(file))
            .filter(|step| self.contains(step) || !step.is_symlink())
            .filter(|file| {
                !own.iter().any(|own| file.starts_with(own) && !self.contains(file) || own == file)
            })
            .collect();
        *own = [&own[..], &new].concat().into();
        let existing =
            |paths: &[PathBuf]| paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
        *self.sandbox_paths.locked() = Paths {
            read: existing(&config.sandbox.paths.read),
            write: existing(&config.sandbox.paths.write),
        };
        let missing = config.sandbox.paths.write.iter().filter(|path| !path.exists());
        *self.missing_write_paths.locked() = missing.cloned().collect();
        let of_servers = config.servers.iter().filter_map(|server| match &server.endpoint {
            Endpoint::Stdio(launch) => Some(&launch.sandbox.as_ref()?.paths),
            Endpoint::Remote(_) => None,
        });
        for paths in of_servers.chain([&config.sandbox.paths]) {
            for path in paths.write.iter().filter_map(|path| path.canonicalize().ok()) {
                sandbox::distrust(&path);
            }
        }
    }

    pub fn missing_write_paths(&self) -> Vec<PathBuf> {
        self.missing_write_paths.locked().clone()
    }

    /// For a file that a saved rule lets commands read, whose values an earlier run may have left in a log.
    pub fn mask_values_if_secret(&self, resolved: &Path) {
        if resolved.is_file() && self.zone(resolved) == Zone::SecretFile {
            supervision::reading::mask_values_in(resolved);
        }
    }

    /// Where a path that a user or a model wrote really leads.
    pub fn resolve(&self, written: impl AsRef<Path>) -> io::Result<PathBuf> {
        resolve(&self.absolute(written.as_ref()))
    }

    fn place_to_read(&self, path: &Path) -> io::Result<Place> {
        let name_as_asked = path.file_name();
        let path = self.resolve_for_tools(path)?;
        Ok(Place { zone: self.zone_as_asked(&path, name_as_asked), path })
    }

    /// It may block, to ask git.
    fn place_to_write(&self, path: &Path) -> io::Result<Place> {
        let place = self.place_to_read(path)?;
        if matches!(place.zone, Zone::Protected(_) | Zone::Temporary) {
            return Ok(place);
        }
        // A link may have a protected name and an ordinary target, or the other way round.
        let protected =
            match self.steers_tools(&self.absolute(path)).or(self.steers_tools(&place.path)) {
                None => {
                    let mut files = self.git_files()?;
                    // A repository inside the workspace or outside it has hooks of its own.
                    let repositories =
                        place.path.ancestors().filter(|above| above.join(".git").exists());
                    for top in repositories.chain([&*self.root]) {
                        files.extend(self.git_files_of(top).of(top)?);
                    }
                    files.iter().any(|file| place.path.starts_with(file)).then_some(zones::GIT)
                }
                by_name => by_name,
            };
        Ok(Place { zone: protected.map_or(place.zone, Zone::Protected), ..place })
    }

    /// Fails if a link has been put in the way of a resolved path while a question about it was open.
    pub fn still_leads_to(&self, resolved: &Path) -> io::Result<()> {
        if resolve(resolved)? == resolved {
            Ok(())
        } else {
            Err(io::Error::other("the path now leads somewhere else"))
        }
    }

    /// A resolved path as the user would write it.
    pub fn show(&self, path: &Path) -> String {
        if let Some(inner) = self.within_temporary_folder(path) {
            return Path::new("/tmp").join(inner).display().to_string();
        }
        match path.strip_prefix(&self.start) {
            Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
            Ok(relative) if self.is_real && !relative.starts_with("~") => {
                relative.display().to_string()
            }
            _ => path.display().to_string(),
        }
    }

    /// The same, with `~` for the home folder.
    pub fn show_briefly(&self, path: &Path) -> String {
        if self.is_real && path.starts_with(&self.start) {
            self.show(path)
        } else {
            self.with_tilde(path)
        }
    }

    /// Where weir started, with `~` for the home folder.
    pub fn title(&self) -> String {
        self.with_tilde(&self.start)
    }

    fn with_tilde(&self, path: &Path) -> String {
        let below_home = self.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
        below_home
            .map_or_else(
                || path.into(),
                |rest| PathBuf::from_iter(Path::new("~").iter().chain(rest)),
            )
            .display()
            .to_string()
    }

    fn git_files_of(&self, top: &Path) -> Arc<GitFiles> {
        let own = self
            .roots
            .locked()
            .iter()
            .find(|root| root.path == top)
            .map(|root| root.git_files.clone());
        own.unwrap_or_else(|| self.other_git_files.locked().entry(top.into()).or_default().clone())
    }

    /// It may block, to ask git.
    fn users_git(&self) -> Arc<UsersGit> {
        self.git_files_of(&self.root).of_user(&self.root)
    }

    fn absolute(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.start.join(path),
        }
    }
}
