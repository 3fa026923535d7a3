//! The paths that a sandboxed command must not change, because they decide what git or weir runs.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, SystemTime},
};

use crate::{
    sandbox::{is_cache_among_packages, path_within},
    sync::Locked,
    types::Access,
    workspace::{
        CommandRights, SandboxRefusal, Workspace,
        denied_to_commands::DeniedToCommands,
        generated::has_build_folder_name,
        git_files::GIT_CONTROL_NAMES,
        hook_code::is_log,
        zones::{
            PROTECTED_CONFIG, PROTECTED_DENIED, PROTECTED_GIT, PROTECTED_HOOK, git_may_change,
            has_protected_name,
        },
    },
};

/// The write protection for one command. It decides by the path alone, so it needs no scan and also
/// covers paths that do not exist yet.
pub struct WriteProtection {
    workspace: Arc<Workspace>,
    may_change_git: bool,
    unwritable: DeniedToCommands,
    /// The code that hooks run.
    hook_code: DeniedToCommands,
    is_hook: bool,
    /// The protected paths, with the reason for each. They are looked up at the first write, which
    /// most commands never make.
    by_path: OnceLock<io::Result<BTreeMap<PathBuf, &'static str>>>,
    /// For each folder with a build folder's name, whether it really is one.
    build_folders: Mutex<HashMap<PathBuf, bool>>,
    /// For each folder, the hooks and config files of the nested repositories that contain it.
    nested: Mutex<foldhash::HashMap<OsString, Arc<[PathBuf]>>>,
    began: SystemTime,
}

impl WriteProtection {
    /// Creates the protection for a command that is about to start.
    pub fn new(workspace: Arc<Workspace>, rights: &CommandRights) -> Self {
        Self {
            hook_code: workspace.code_of_all_hooks(),
            is_hook: rights.is_hook,
            workspace,
            may_change_git: rights.access >= Access::Git,
            unwritable: DeniedToCommands::new(
                rights.rules.unwritable.iter().chain(&rights.rules.unreadable),
            ),
            by_path: OnceLock::new(),
            build_folders: Mutex::default(),
            nested: Mutex::default(),
            // Files get their times from a clock that is up to a tick behind.
            began: SystemTime::now() - Duration::from_millis(10),
        }
    }

    /// Returns why the command may not change `path`, or `None` if it may.
    pub fn refusal_for(&self, path: &Path) -> Option<SandboxRefusal> {
        if self.workspace.is_in_private_layer(path) {
            return None;
        }
        let by_path = match self.by_path() {
            Ok(by_path) => by_path,
            Err(why) => return Some(SandboxRefusal::Unrecorded(why.to_string())),
        };
        if self.is_denied(path) {
            return Some(SandboxRefusal::Protected(PROTECTED_DENIED));
        }
        let covering =
            by_path.iter().filter(|(protected, _)| path_within(path, protected).is_some());
        // A reason that no approval can override takes precedence.
        let of_hooks = self.hook_code.contains(path).then_some(PROTECTED_HOOK);
        let reasons = covering.map(|(_, what)| *what).chain(of_hooks);
        let is_only_data = || self.is_hook && is_log(path) || is_cache_among_packages(path);
        let applying = reasons.filter(|what| *what != PROTECTED_HOOK || !is_only_data());
        let ease_of_approval = |what: &&str| (git_may_change(what), *what == PROTECTED_HOOK);
        if let Some(what) = applying.min_by_key(ease_of_approval) {
            return Some(SandboxRefusal::Protected(what));
        }
        if self.nested_git_files(path).iter().any(|file| path.starts_with(file)) {
            return Some(SandboxRefusal::Protected(PROTECTED_GIT));
        }
        match self.protected_by_name(path) {
            None => None,
            Some(named) if !self.is_git_folder(named) => {
                Some(SandboxRefusal::Protected(PROTECTED_CONFIG))
            }
            Some(folder) if folder == path || is_git_control_path(folder, path) => {
                Some(SandboxRefusal::Protected(PROTECTED_GIT))
            }
            Some(_) => (!self.may_change_git).then_some(SandboxRefusal::NeedsGit),
        }
    }

    /// Returns the protected paths below `path`. A link or a moved folder at `path` would let a
    /// command choose their content.
    pub fn refusals_below(&self, path: &Path, is_symlink: bool) -> Vec<(SandboxRefusal, PathBuf)> {
        if self.workspace.is_in_private_layer(path) {
            return Vec::new();
        }
        let by_path = self.by_path().iter().flatten().map(|(protected, what)| (protected, *what));
        let nested = self.nested_git_files(path);
        let mut below = Vec::new();
        for (protected, what) in by_path.chain(nested.iter().map(|file| (file, PROTECTED_GIT))) {
            if path_within(protected, path).is_some() {
                below.push((SandboxRefusal::Protected(what), protected.clone()));
            }
        }
        if is_symlink && self.protected_by_name(path).is_some() {
            below.push((SandboxRefusal::Protected(PROTECTED_GIT), path.into()));
        }
        below
    }

    /// Whether a deny rule matches `path`.
    pub fn is_denied(&self, path: &Path) -> bool {
        self.unwritable.contains(path)
    }

    /// Whether a glob protects `path`, which the folders above it do not show.
    pub fn is_protected_by_glob(&self, path: &Path) -> bool {
        self.is_denied(path) || self.is_code_of_hooks(path)
    }

    /// Whether `path` is protected because a hook runs it or could load it.
    pub fn is_code_of_hooks(&self, path: &Path) -> bool {
        self.hook_code.contains(path)
    }

    /// Whether `path` is or is inside a git folder.
    pub fn is_in_git_folder(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.is_git_folder(above))
    }

    /// Whether `path` is the config of a repository, and is protected for no other reason.
    pub fn is_git_config(&self, path: &Path) -> bool {
        path.ends_with("config")
            && path.with_file_name("HEAD").is_file()
            && self.is_in_git_folder(path)
            && self.refusal_for(path) == Some(SandboxRefusal::Protected(PROTECTED_GIT))
    }

    /// Whether a protected git path may be removed because it is in a build folder. Cleaning a
    /// build removes the repositories that were fetched into it, which makes git run nothing new.
    pub fn is_removable_build_output(&self, path: &Path) -> bool {
        let is_named_by_path =
            || self.by_path().iter().flatten().any(|(protected, _)| path.starts_with(protected));
        self.refusal_for(path) == Some(SandboxRefusal::Protected(PROTECTED_GIT))
            && self.is_in_build_folder(path)
            && !is_named_by_path()
    }

    /// Returns the hooks and config files of the nested repositories that contain `path`.
    fn nested_git_files(&self, path: &Path) -> Arc<[PathBuf]> {
        let Some(folder) = path.parent() else { return Arc::default() };
        if let Some(known) = self.nested.locked().get(folder.as_os_str()) {
            return known.clone();
        }
        let mut files = Arc::default();
        if folder.parent().is_some_and(|above| self.workspace.is_in_writable_root(above)) {
            files = self.nested_git_files(folder);
            // A repository that the command is fetching is not the user's, and still needs its
            // config written.
            let dot_git = folder.join(".git").symlink_metadata();
            let created = dot_git.and_then(|metadata| metadata.created().or(metadata.modified()));
            if created.is_ok_and(|created| created < self.began) {
                let own = self.workspace.git_files_of(folder).paths(folder).unwrap_or_default();
                files = files.iter().cloned().chain(own).collect();
            }
        }
        self.nested.locked().insert(folder.into(), Arc::clone(&files));
        files
    }

    /// Whether `path` is in an ignored build folder. Packages and builds bring their own
    /// repositories and agent configs, which the user's tools do not read.
    fn is_in_build_folder(&self, path: &Path) -> bool {
        let Some(root) = self.workspace.root_of(path) else { return false };
        let is_build_folder = |folder: &Path| {
            let repositories = &self.workspace.repositories;
            *self.build_folders.locked().entry(folder.into()).or_insert_with(|| {
                repositories.ignores(folder, true)
                    || folder.ends_with("node_modules") && !repositories.tracks(folder)
            })
        };
        let has_build_name = |folder: &&Path| folder.file_name().is_some_and(has_build_folder_name);
        let folders = path.ancestors().skip(1).take_while(|folder| *folder != root);
        folders.filter(has_build_name).any(is_build_folder)
    }

    fn by_path(&self) -> &io::Result<BTreeMap<PathBuf, &'static str>> {
        self.by_path
            .get_or_init(|| self.workspace.protected_paths(&self.unwritable, &self.hook_code))
    }

    /// Returns the outermost `.git`, `.weir` or `.mcp.json` that is or contains `path`.
    fn protected_by_name<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        // Few paths contain a hidden name, and the rest need not be split into components.
        let has_hidden_name =
            path.as_os_str().as_encoded_bytes().windows(2).any(|pair| pair == b"/.");
        if !has_hidden_name && self.workspace.external_git_folders().is_empty() {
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
            let elsewhere = self.workspace.external_git_folders();
            let folder =
                path.ancestors().find(|above| elsewhere.iter().any(|known| known == above))?;
            // A linked worktree can be kept inside its own repository's git folder.
            root.is_none_or(|root| !root.starts_with(folder)).then_some(folder)
        })
    }

    fn is_git_folder(&self, folder: &Path) -> bool {
        folder.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
            || self.workspace.external_git_folders().iter().any(|known| known == folder)
    }
}

/// Whether `path` is or could become a hook or a config file of this git folder, or of a submodule
/// or worktree in it.
fn is_git_control_path(git_folder: &Path, path: &Path) -> bool {
    let is_repository =
        |folder: &Path| folder.join("config").is_file() || folder.join("commondir").is_file();
    let mut folder = git_folder.to_owned();
    let mut is_in_repository = true;
    for name in path.strip_prefix(git_folder).unwrap_or(path) {
        let is = |word: &str| name.eq_ignore_ascii_case(word);
        folder.push(name);
        // A submodule may itself be called `config`.
        if GIT_CONTROL_NAMES.into_iter().any(is) && (is_in_repository || !is_repository(&folder)) {
            return true;
        }
        // A branch may be called `config` too, but git treats nothing under `refs` as a repository.
        if is_in_repository && !is("modules") && !is("worktrees") {
            return false;
        }
        is_in_repository = !is_in_repository && is_repository(&folder);
    }
    false
}
