//! Whether a change that a command wants to make is allowed.

use std::{fs::Metadata, io, os::unix::fs::MetadataExt, path::Path, sync::Mutex};

use rustix::io::Errno;

use super::{CommandSupervisor, Need, reading::Verdict};
use crate::{
    sandbox::{Halt, Operation, Sought},
    store::access,
    sync::Locked,
    types::Access,
    workspace::{
        Refusal,
        git_config::is_harmless_change,
        read::open_regular,
        secrets::READABLE_BY_OTHERS,
        undo::FirstStates,
        zones::{GIT, PROJECT_CONFIG, has_protected_name, sought_at},
    },
};

impl CommandSupervisor {
    /// Why the command may not have the file at `path` as it is, if it may not. `name` is the path to judge it by.
    fn withholding(&self, path: &Path, name: &Path) -> io::Result<Option<Refusal>> {
        let found = access::metadata(path)?.filter(Metadata::is_file);
        let Some(found) = found.filter(|_| !self.checkpoints.workspace().is_private(path)) else {
            return Ok(None);
        };
        let opened = (path != name).then(|| open_regular(path).ok()).flatten();
        Ok(
            match self.reading.judge(&Sought { opened: opened.as_ref(), ..sought_at(name, &found) })
            {
                Verdict::Shown => None,
                Verdict::Refused(refusal) | Verdict::Replaced(_, Some(refusal)) => Some(refusal),
                Verdict::Replaced(..) | Verdict::Question(_) => Some(Refusal::Secret),
            },
        )
    }

    fn check_change(&self, path: &Path) -> Result<(), Halt> {
        if self.reading.is_index_of_a_censored_pack(path) {
            return Err(self.refuse(Refusal::DeniedInHistory, path));
        }
        self.protection.of(path).map_or(Ok(()), |refusal| self.ask_or_refuse(refusal, path))
    }

    /// A checkout has to change a tracked hook or agent config like any other file, or it leaves the tree half done.
    fn ask_or_refuse(&self, refusal: Refusal, path: &Path) -> Result<(), Halt> {
        let is_in_git_folder = self.protection.is_in_git_folder(path);
        if self.terms.runs_git
            && matches!(refusal, Refusal::Protected(GIT | PROJECT_CONFIG))
            && (!is_in_git_folder || self.terms.access == Access::Git)
        {
            let answer = if is_in_git_folder {
                &self.may_steer_in_git_folder
            } else {
                &self.may_steer_in_worktree
            };
            match answer.get() {
                None => {
                    return Err(self
                        .question(answer, Need::Steering { path: path.into(), is_in_git_folder }));
                }
                Some(true) => return Ok(()),
                Some(false) => {}
            }
        }
        Err(self.refuse(refusal, path))
    }

    /// For a path at which a link or a whole folder may appear, or from which a folder goes.
    fn check_change_of_all_below(&self, path: &Path, is_symlink: bool) -> Result<(), Halt> {
        self.check_change(path)?;
        for (refusal, below) in self.protection.of_what_is_below(path, is_symlink) {
            self.ask_or_refuse(refusal, &below)?;
        }
        Ok(())
    }

    /// For a rename or a link, by which a withheld file must not get a name under which it could be read.
    fn check_new_name(&self, from: &Path, to: &Path) -> Result<(), Halt> {
        let Some(found) = access::metadata(from)? else { return Err(Errno::NOENT.into()) };
        self.check_change_of_all_below(from, false)?;
        self.check_change_of_all_below(to, found.is_symlink())?;
        if let Some(refusal) = self.withholding(from, from)? {
            return Err(self.refuse(refusal, from));
        }
        if !found.is_dir() {
            return Ok(());
        }
        let is_into_git =
            to.iter().any(|name| name == ".git") || !self.checkpoints.workspace().contains(to);
        for (inner, kind) in access::descendants(from)? {
            let (old, new) = (from.join(&inner), to.join(&inner));
            if is_into_git || inner.file_name().is_some_and(has_protected_name) {
                self.check_change(&old)?;
                self.check_change_of_all_below(&new, kind.is_symlink())?;
            }
            if kind.is_symlink() {
                self.reading.note_secret_links_before_a_change(&old);
            }
            if kind.is_file()
                && let Some(refusal) = self.withholding(&old, &old)?
                && (refusal != Refusal::Secret || self.withholding(&old, &new)?.is_none())
            {
                return Err(self.refuse(refusal, &old));
            }
        }
        Ok(())
    }

    /// Returns the path that the operation is about.
    pub(super) fn check<'a>(&self, operation: Operation<'a>) -> Result<&'a Path, Halt> {
        if let Operation::Remove(path) | Operation::Move { to: path, .. } = operation {
            self.reading.note_secret_links_before_a_change(path);
        }
        if let Operation::Move { from, .. } = operation {
            self.reading.note_secret_links_before_a_change(from);
        }
        Ok(match operation {
            // The broker has checked an existing file as it does for a read.
            Operation::Create(path) | Operation::Write(path) | Operation::NameOpenFile(path) => {
                self.check_change(path)?;
                path
            }
            // git tries this on `.git` itself, and expects it to fail, so it is no refusal to tell of.
            Operation::Remove(path)
                if self.protection.of(path).is_some() && is_full_folder(path) =>
            {
                return Err(Errno::NOTEMPTY.into());
            }
            Operation::Remove(path) => {
                if !self.protection.is_in_build_folder_and_so_may_go(path) {
                    self.check_change(path)?;
                }
                path
            }
            Operation::ChangeAttributes(path) => {
                self.check_change(path)?;
                // Its mode may be all that shows it to be secret.
                let is_private = |found: Metadata| found.mode() & READABLE_BY_OTHERS == 0;
                if access::metadata(path)?.is_some_and(is_private)
                    && let Some(refusal) = self.withholding(path, path)?
                {
                    return Err(self.refuse(refusal, path));
                }
                path
            }
            Operation::CreateSymlink(path) => {
                self.check_change_of_all_below(path, true)?;
                path
            }
            Operation::Move { from, to, is_exchange: false }
                if self.protection.is_git_config(to)
                    && self.protection.of(from).is_none()
                    && is_harmless_change(from, to) =>
            {
                to
            }
            Operation::Link { from, to } | Operation::Move { from, to, is_exchange: false } => {
                self.check_new_name(from, to)?;
                to
            }
            Operation::Move { from, to, is_exchange: true } => {
                self.check_new_name(from, to)?;
                self.check_new_name(to, from)?;
                to
            }
        })
    }

    /// Returns where to collect the first states of what an operation changes, if that is a new file in git-lfs's store.
    pub(super) fn collector_for_lfs(
        &self,
        operation: Operation<'_>,
    ) -> Option<&Mutex<FirstStates>> {
        let is_in_store = |path: &Path| {
            let bytes = path.as_os_str().as_encoded_bytes();
            bytes.windows(5).any(|part| part == b"/lfs/")
                && path
                    .ancestors()
                    .any(|above| above.ends_with("lfs/tmp") || above.ends_with("lfs/objects"))
                && self.protection.of(path) == Some(Refusal::NeedsGit)
        };
        let collector = self.first_states_in_lfs.as_ref()?;
        let is_new = |path: &Path| {
            is_in_store(path)
                && (path.symlink_metadata().is_err() || collector.locked().was_empty(path))
        };
        let is_only_about_new_files = match operation {
            Operation::Create(path)
            | Operation::Write(path)
            | Operation::Remove(path)
            | Operation::ChangeAttributes(path) => is_new(path),
            Operation::Move { from, to, is_exchange: false } => is_new(from) && is_new(to),
            _ => false,
        };
        is_only_about_new_files.then_some(collector)
    }
}

fn is_full_folder(path: &Path) -> bool {
    !path.is_symlink() && path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}
