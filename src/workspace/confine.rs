//! What a confined command sees of the workspace, and what it may change there.

use std::{collections::BTreeSet, io, path::PathBuf, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::{
    Checkpoints, CommandSupervisor, EarlierIndexes, Workspace,
    git_files::{STEERING_NAMES, steering, with_links},
    repository::{git_folders, linked_worktrees},
};
use crate::{
    error::Error,
    policy::{PathRules, Strength, Zone},
    sandbox::{Confined, Guard, View},
    sync::Locked,
    types::Access,
};

#[derive(Debug, Clone)]
pub struct Terms {
    pub access: Access,
    /// With what the command has been granted for itself.
    pub rules: PathRules,
    /// git is among its words, and may change files.
    pub runs_git: bool,
    pub may_be_rolled_back: bool,
    /// It runs in the background, so nothing that it changes is only for now.
    pub is_job: bool,
    pub earlier_indexes: Arc<EarlierIndexes>,
}

impl Terms {
    pub fn new(access: Access, rules: PathRules) -> Self {
        Self {
            access,
            rules,
            runs_git: false,
            may_be_rolled_back: false,
            is_job: false,
            earlier_indexes: Arc::default(),
        }
    }
}

impl Checkpoints {
    /// The confinement of a command with which weir tries the sandbox, and whose every question is answered no. It blocks.
    pub fn confine_a_trial(
        self: &Arc<Self>,
        terms: Terms,
        strength: Strength,
    ) -> io::Result<(Confined, Option<Arc<CommandSupervisor>>)> {
        let (workspace, cancel) = (self.workspace(), CancellationToken::new());
        let mut confined =
            Confined { is_reader: terms.access == Access::Read, ..Confined::default() };
        if !strength.has_broker() {
            confined.view = workspace.scanned_view(self, &terms, strength, &cancel)?.0;
            return Ok((confined, None));
        }
        confined.view = workspace.brokered_view(&terms);
        let no_to_all = Arc::new(|_| false);
        let supervisor = Arc::new(CommandSupervisor::new(self.clone(), terms, no_to_all, cancel));
        confined.supervisor = Some(supervisor.clone());
        Ok((confined, Some(supervisor)))
    }
}

impl Workspace {
    /// For a command with a broker, which decides each write and so needs every folder mounted writable.
    pub fn brokered_view(&self, terms: &Terms) -> View {
        let mut view = self.view_of_folders(true, terms);
        for folder in self.git_folders_elsewhere().iter().filter(|folder| !self.contains(folder)) {
            view.show(folder.clone(), true);
        }
        for path in &terms.rules.named {
            view.show(path.clone(), false);
        }
        for environment in [".venv", "venv"] {
            for folder in BTreeSet::from([&self.root, &self.start]) {
                self.surface().recognise_interpreter_of(&folder.join(environment));
            }
        }
        // git forgets a worktree whose folder it does not find.
        view.keep_present(linked_worktrees(&self.root));
        view
    }

    /// For a command with no broker, which only a scan can tell what to keep from. Returns the secret files that it hides too.
    pub fn scanned_view(
        &self,
        checkpoints: &Checkpoints,
        terms: &Terms,
        strength: Strength,
        cancel: &CancellationToken,
    ) -> io::Result<(View, Vec<PathBuf>)> {
        let survey = checkpoints.survey(cancel)?;
        let is_writing = terms.access > Access::Read;
        let mut view = self.view_of_folders(is_writing, terms);
        if strength.holds_writers() {
            for path in &terms.rules.named {
                view.show(path.clone(), false);
            }
            // Nobody is asked before such a command runs, so it must not change what undo cannot bring back.
            view.guard(Guard::ReadOnly, survey.linked_out().chain(&survey.uncopied).cloned());
        }
        let tops = survey.gits.iter().filter_map(|dot_git| dot_git.parent());
        let git_folders =
            BTreeSet::from_iter(tops.filter_map(git_folders).map(|folders| folders.common));
        if terms.access == Access::Git {
            for top in survey.gits.iter().filter_map(|dot_git| dot_git.parent()) {
                self.remember_index_of(top, &terms.earlier_indexes);
            }
        }
        for folder in git_folders.iter().cloned() {
            match (self.contains(&folder), terms.access == Access::Git) {
                (false, is_writable) => view.show(folder, is_writable),
                (true, true) => view.guard(Guard::Pin, [folder]),
                (true, false) => view.guard(Guard::ReadOnly, [folder]),
            }
        }
        let mut secrets = self.secrets_among(&survey.suspects);
        secrets.retain(|path| {
            !terms.rules.named.contains(path) && !checkpoints.is_secret_only_by_a_new_mode(path)
        });
        view.guard(Guard::Hide, [secrets.clone(), survey.special, survey.unreadable].concat());
        if is_writing {
            let pointers = survey.gits.into_iter().filter(|dot_git| !git_folders.contains(dot_git));
            let steering = git_folders.iter().flat_map(|folder| steering(folder));
            let found = pointers.chain(survey.project_configs).chain(steering);
            view.guard(Guard::ReadOnly, found.flat_map(|path| with_links(&path)));
            let can_guard_what_is_absent = strength.holds_writers();
            for folder in git_folders.iter().filter(|_| can_guard_what_is_absent) {
                view.guard(Guard::ReadOnly, STEERING_NAMES.map(|name| folder.join(name)));
                let inner_gits = ["modules", "worktrees"].map(|name| folder.join(name));
                view.guard(Guard::ReadOnly, inner_gits.into_iter().filter(|path| !path.exists()));
            }
            let named = self.protected_paths(&terms.rules.unwritable)?.into_keys();
            view.guard(
                Guard::ReadOnly,
                named.filter(|path| can_guard_what_is_absent || path.symlink_metadata().is_ok()),
            );
        }
        Ok((view, secrets))
    }

    /// A link gives the file that it leads to.
    fn secrets_among(&self, suspects: &[PathBuf]) -> Vec<PathBuf> {
        let mut secrets = BTreeSet::new();
        for suspect in suspects {
            if let Ok(real) = suspect.canonicalize()
                && real.is_file()
                && self.zone_as_asked(&real, suspect.file_name()) == Zone::SecretFile
            {
                secrets.insert(real);
            }
        }
        secrets.into_iter().collect()
    }

    fn view_of_folders(&self, is_writable: bool, terms: &Terms) -> View {
        let mut view = View::default();
        let further = self.sandbox_paths.locked().clone();
        for path in self.roots().into_iter().chain(further.write) {
            view.show(path, is_writable);
        }
        for path in further.read.into_iter().chain(self.users_git().named.clone()) {
            view.show(path, false);
        }
        view.guard(
            Guard::Hide,
            [self.own_paths_to_hide(), terms.rules.unreadable.clone()].concat(),
        );
        view
    }

    /// The view of an MCP server, which has only what its config gives it.
    pub fn server_view(&self, paths: &crate::config::Paths) -> io::Result<View> {
        let mut view = View::default();
        for (list, is_writable) in [(&paths.read, false), (&paths.write, true)] {
            for path in list {
                let explain = |error| Error::failed(path.to_string_lossy()).because(error);
                let real = path.canonicalize().map_err(explain).map_err(io::Error::other)?;
                view.show(real, is_writable);
            }
        }
        view.guard(Guard::Hide, self.own_paths_to_hide());
        let at_top = [".git", ".weir", ".mcp.json"].map(|name| self.root.join(name));
        view.guard(Guard::ReadOnly, at_top.into_iter().chain(self.git_files()?));
        Ok(view)
    }

    /// Hiding one that holds the workspace would hide that too.
    fn own_paths_to_hide(&self) -> Vec<PathBuf> {
        self.own_paths().iter().filter(|own| !self.root.starts_with(own)).cloned().collect()
    }
}
