//! What a confined command sees of the workspace, and what it may change there.

use std::{collections::BTreeSet, io, path::PathBuf};

use super::{Workspace, checkpoint::Survey};
use crate::{
    event::Access,
    policy::PathRules,
    sandbox::{Guard, View},
    sync::Locked,
};

#[derive(Debug, Clone)]
pub struct Terms {
    pub access: Access,
    /// A person has seen this very command, and so it may use what no checkpoint or mask covers.
    pub is_approved: bool,
    pub rules: PathRules,
}

impl Workspace {
    /// The view, and the secret files that it hides.
    pub(super) fn view(
        &self,
        survey: &Survey,
        terms: &Terms,
        protected: BTreeSet<PathBuf>,
    ) -> (View, Vec<PathBuf>) {
        let mut view = View::default();
        let is_writing = terms.access > Access::Read;
        self.roots().into_iter().for_each(|root| view.show(root, is_writing));
        let extra = self.sandbox_paths.locked().clone();
        extra.read.into_iter().for_each(|path| view.show(path, false));
        extra.write.into_iter().for_each(|path| view.show(path, is_writing));

        for folder in self.git_folders(survey) {
            match (self.contains(&folder), terms.access == Access::Git) {
                (false, is_writable) => view.show(folder, is_writable),
                (true, true) => view.guard(Guard::Pin, [folder]),
                (true, false) => view.guard(Guard::ReadOnly, [folder]),
            }
        }
        let is_named = |path: &PathBuf| terms.rules.named.contains(path);
        let secrets: Vec<PathBuf> = survey
            .secrets
            .iter()
            .filter(|path| !terms.is_approved && !is_named(path))
            .cloned()
            .collect();
        let own = self.own_paths_to_hide();
        view.guard(
            Guard::Hide,
            [&secrets, &own, &survey.special, &survey.unreadable, &terms.rules.unreadable]
                .into_iter()
                .flatten()
                .cloned(),
        );
        if is_writing {
            view.guard(Guard::ReadOnly, protected);
            let beyond_undo = survey
                .large
                .iter()
                .chain(survey.linked_out())
                .filter(|path| !terms.is_approved && !is_named(path));
            view.guard(Guard::ReadOnly, beyond_undo.cloned());
        }
        (view, secrets)
    }

    /// The view of an MCP server, which has only what its config gives it.
    pub fn server_view(&self, paths: &crate::config::Paths) -> io::Result<View> {
        let mut view = View::default();
        for (list, is_writable) in [(&paths.read, false), (&paths.write, true)] {
            for path in list {
                let real = path
                    .canonicalize()
                    .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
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
