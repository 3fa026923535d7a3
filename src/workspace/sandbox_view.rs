//! Building the [`SandboxView`] of a sandboxed command or server: which paths it sees, and which of
//! them it may change.

use std::{collections::BTreeSet, io, path::PathBuf, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::{
    Checkpoints, CommandSupervisor, EarlierIndexes, Workspace,
    denied_to_commands::DeniedToCommands,
    git_files::{GIT_CONTROL_NAMES, git_control_paths, with_links},
    repository::{git_folders, linked_worktrees},
};
use crate::{
    error::Error,
    policy::{PathRules, PathZone, SandboxStrength},
    sandbox::{PathRestriction, SandboxOptions, SandboxView},
    sync::Locked,
    types::{Access, PathPattern},
};

/// What one sandboxed command is allowed to do, and how its changes are handled.
///
/// The shell tool builds this for each command. It decides the command's [`SandboxView`] and
/// configures its [`CommandSupervisor`].
#[derive(Debug, Clone)]
pub struct CommandRights {
    pub access: Access,
    /// The path rules, including the paths that were approved for this command alone.
    pub rules: PathRules,
    /// Whether the command line mentions git in a way that may change files.
    pub runs_git: bool,
    /// Whether to remember the first state of each path that it changes, so that it can be rolled
    /// back.
    pub may_be_rolled_back: bool,
    /// Whether it runs in the background, in which case none of its changes is provisional.
    pub is_job: bool,
    pub earlier_indexes: Arc<EarlierIndexes>,
    /// The folder with earlier commands' output, which is the only readable part of weir's state.
    pub saved_output: Option<PathBuf>,
    /// The user's own skills and hook scripts, which it may read and run wherever they are kept.
    pub lent: Vec<PathBuf>,
    /// Whether it is a hook, which may keep its logs among the scripts of hooks.
    pub is_hook: bool,
    /// Folders that it cannot read, and is meant to do without.
    pub hidden: Vec<PathBuf>,
}

impl CommandRights {
    /// Returns the rights of a foreground command that does not run git and will not be rolled
    /// back.
    pub fn new(access: Access, rules: PathRules) -> Self {
        Self {
            access,
            rules,
            runs_git: false,
            may_be_rolled_back: false,
            is_job: false,
            earlier_indexes: Arc::default(),
            saved_output: None,
            lent: Vec::new(),
            is_hook: false,
            hidden: Vec::new(),
        }
    }
}

impl Checkpoints {
    /// Prepares the sandbox for a command with which weir tests it. Every approval that the command
    /// needs is declined. It blocks.
    pub fn sandbox_for_self_test(
        self: &Arc<Self>,
        rights: CommandRights,
        strength: SandboxStrength,
    ) -> io::Result<(SandboxOptions, Option<Arc<CommandSupervisor>>)> {
        let workspace = self.workspace();
        let cancel = CancellationToken::new();
        let mut options = SandboxOptions {
            is_read_only: rights.access == Access::Read,
            ..SandboxOptions::default()
        };
        if !strength.has_broker() {
            options.view = workspace.scanned_view(self, &rights, strength, &cancel)?.0;
            return Ok((options, None));
        }
        options.view = workspace.brokered_view(&rights);
        let decline_all = Arc::new(|_| false);
        let supervisor =
            Arc::new(CommandSupervisor::new(self.clone(), rights, decline_all, cancel));
        options.supervisor = Some(supervisor.clone());
        Ok((options, Some(supervisor)))
    }
}

impl Workspace {
    /// Returns the view for a command that has a file broker. The broker decides each write, so
    /// every folder is mounted writable.
    pub fn brokered_view(&self, rights: &CommandRights) -> SandboxView {
        let mut view = self.view_of_folders(true, rights);
        for folder in self.external_git_folders().iter().filter(|folder| !self.contains(folder)) {
            view.make_visible(folder.clone(), true);
        }
        for path in &rights.rules.readable {
            view.make_visible(path.clone(), false);
        }
        for environment in [".venv", "venv"] {
            for folder in BTreeSet::from([&self.root, &self.start]) {
                self.layout().register_interpreter_of(&folder.join(environment));
            }
        }
        if self.is_task() {
            view.also_show(self.root.clone(), self.original_root().into());
        }
        // git forgets a worktree whose folder it does not find.
        view.reveal_existence(linked_worktrees(&self.root));
        view
    }

    /// Returns the view for a command that has no file broker, and the secret files that it hides.
    ///
    /// Nothing can be decided while such a command runs, so this scans the workspace for everything
    /// that must be hidden or read-only.
    pub fn scanned_view(
        &self,
        checkpoints: &Checkpoints,
        rights: &CommandRights,
        strength: SandboxStrength,
        cancel: &CancellationToken,
    ) -> io::Result<(SandboxView, Vec<PathBuf>)> {
        let survey = checkpoints.survey(cancel)?;
        let is_writing = rights.access > Access::Read;
        let mut view = self.view_of_folders(is_writing, rights);
        if strength.can_restrict_writers() {
            for path in &rights.rules.readable {
                view.make_visible(path.clone(), false);
            }
            // Such a command runs without approval, so it must not change what undo cannot restore.
            view.restrict(
                PathRestriction::ReadOnly,
                survey.linked_outside().chain(&survey.uncopied).cloned(),
            );
        }
        let tops = survey.gits.iter().filter_map(|dot_git| dot_git.parent());
        let git_folders =
            BTreeSet::from_iter(tops.clone().filter_map(git_folders).map(|folders| folders.common));
        if rights.access == Access::Git {
            for top in tops {
                self.remember_index_of(top, &rights.earlier_indexes);
            }
        }
        for folder in git_folders.iter().cloned() {
            match (self.contains(&folder), rights.access == Access::Git) {
                (false, is_writable) => view.make_visible(folder, is_writable),
                (true, true) => view.restrict(PathRestriction::Pin, [folder]),
                (true, false) => view.restrict(PathRestriction::ReadOnly, [folder]),
            }
        }
        let mut secrets = self.secrets_among(&survey.suspects);
        secrets.retain(|path| {
            !rights.rules.readable.contains(path) && !checkpoints.is_private_output(path)
        });
        view.restrict(
            PathRestriction::Hide,
            [secrets.clone(), survey.special, survey.unreadable].concat(),
        );
        let unreadable = DeniedToCommands::new(&rights.rules.unreadable);
        view.restrict(PathRestriction::Hide, unreadable.find_matches_of_globs(self));
        if is_writing {
            let pointers = survey.gits.into_iter().filter(|dot_git| !git_folders.contains(dot_git));
            let steering = git_folders.iter().flat_map(|folder| git_control_paths(folder));
            let found = pointers.chain(survey.project_configs).chain(steering);
            view.restrict(PathRestriction::ReadOnly, found.flat_map(|path| with_links(&path)));
            let can_guard_missing = strength.can_restrict_writers();
            for folder in git_folders.iter().filter(|_| can_guard_missing) {
                view.restrict(
                    PathRestriction::ReadOnly,
                    GIT_CONTROL_NAMES.map(|name| folder.join(name)),
                );
                let inner_gits = ["modules", "worktrees"].map(|name| folder.join(name));
                view.restrict(
                    PathRestriction::ReadOnly,
                    inner_gits.into_iter().filter(|path| !path.exists()),
                );
            }
            let unwritable = DeniedToCommands::new(&rights.rules.unwritable);
            let hook_code = self.code_of_all_hooks();
            for denied in [&unwritable, &hook_code] {
                view.restrict(PathRestriction::ReadOnly, denied.find_matches_of_globs(self));
            }
            let named = self.protected_paths(&unwritable, &hook_code)?.into_keys();
            let can_guard = |path: &PathBuf| can_guard_missing || path.symlink_metadata().is_ok();
            view.restrict(PathRestriction::ReadOnly, named.filter(can_guard));
        }
        Ok((view, secrets))
    }

    /// Returns the resolved paths of those `suspects` that are secret files or links to them.
    fn secrets_among(&self, suspects: &[PathBuf]) -> Vec<PathBuf> {
        let mut secrets = BTreeSet::new();
        for suspect in suspects {
            if let Ok(real) = suspect.canonicalize()
                && real.is_file()
                && self.zone_with_name(&real, suspect.file_name()) == PathZone::SecretFile
            {
                secrets.insert(real);
            }
        }
        secrets.into_iter().collect()
    }

    fn view_of_folders(&self, is_writable: bool, rights: &CommandRights) -> SandboxView {
        let mut view = SandboxView::default();
        let extra = self.sandbox_paths.locked().clone();
        for path in self.roots().into_iter().chain(extra.write) {
            view.make_visible(path, is_writable);
        }
        for path in extra.read.into_iter().chain(self.user_git_config().referenced.clone()) {
            view.make_visible(path, false);
        }
        view.restrict(PathRestriction::Hide, self.weir_paths_to_hide());
        view.restrict(PathRestriction::Hide, self.originals().iter().cloned());
        let unreadable = DeniedToCommands::new(&rights.rules.unreadable);
        view.restrict(PathRestriction::Hide, unreadable.literal_paths());
        view.restrict(PathRestriction::Hide, rights.hidden.iter().cloned());
        for path in rights.saved_output.iter().chain(&rights.lent) {
            if !unreadable.contains(path) {
                view.make_visible_despite_restrictions(path.clone());
            }
        }
        view
    }

    /// Returns the view for an MCP server, which sees only the paths that its config grants.
    pub fn server_view(&self, paths: &crate::config::ExtraPaths) -> io::Result<SandboxView> {
        let mut view = SandboxView::default();
        for (list, is_writable) in [(&paths.read, false), (&paths.write, true)] {
            for path in list {
                let explain = |error| Error::failed(path.to_string_lossy()).because(error);
                let real = path.canonicalize().map_err(explain).map_err(io::Error::other)?;
                view.make_visible(real, is_writable);
            }
        }
        view.restrict(PathRestriction::Hide, self.weir_paths_to_hide());
        let at_top = [".git", ".weir", ".mcp.json"].map(|name| self.root.join(name));
        let hook_code = self.hook_code.locked().clone();
        let scripts = hook_code.iter().filter_map(PathPattern::as_literal).map(PathBuf::from);
        let others = self.settings_of_other_agents().chain(scripts);
        view.restrict(
            PathRestriction::ReadOnly,
            others.filter_map(|path| path.canonicalize().ok()),
        );
        view.restrict(PathRestriction::ReadOnly, at_top.into_iter().chain(self.git_files()?));
        Ok(view)
    }

    /// Returns weir's own paths, except any that contains the workspace and so would hide it too.
    fn weir_paths_to_hide(&self) -> Vec<PathBuf> {
        self.weir_paths().iter().filter(|own| !self.root.starts_with(own)).cloned().collect()
    }
}
