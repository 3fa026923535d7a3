//! Checking whether a change that a command wants to make is allowed.

use std::{
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, Mutex, OnceLock},
};

use rustix::io::Errno;

use super::{CommandSupervisor, NeededApproval, is_optional_cache, reading::ReadVerdict};
use crate::{
    sandbox::{FileOperation, FileToRead, NotPerformed},
    store::access,
    sync::Locked,
    types::Access,
    workspace::{
        SandboxRefusal,
        git_config::is_harmless_change,
        read::open_regular,
        secrets::READABLE_BY_OTHERS,
        undo::FirstStates,
        zones::{PROTECTED_HOOK, describe_file, git_may_change, has_protected_name},
    },
};

impl CommandSupervisor {
    /// Returns why the command may not read the real file at `path`, or `None` if it may. The file
    /// is judged as if it were at `name`.
    fn read_refusal(&self, path: &Path, name: &Path) -> io::Result<Option<SandboxRefusal>> {
        let metadata = access::metadata(path)?.filter(Metadata::is_file);
        let Some(metadata) =
            metadata.filter(|_| !self.checkpoints.workspace().is_in_private_layer(path))
        else {
            return Ok(None);
        };
        let opened = (path != name).then(|| open_regular(path).ok()).flatten();
        let file = FileToRead { opened: opened.as_ref(), ..describe_file(name, &metadata) };
        Ok(match self.reading.judge(&file) {
            ReadVerdict::Allowed => None,
            ReadVerdict::Refused(refusal) | ReadVerdict::Replaced(_, Some(refusal)) => {
                Some(refusal)
            }
            ReadVerdict::Replaced(..) | ReadVerdict::NeedsApproval(_) | ReadVerdict::Hidden => {
                Some(SandboxRefusal::Secret)
            }
        })
    }

    fn check_change(&self, path: &Path) -> Result<(), NotPerformed> {
        if self.reading.is_censored_pack_index(path) {
            return Err(self.refuse(SandboxRefusal::DeniedInHistory, path));
        }
        self.protection
            .refusal_for(path)
            .map_or(Ok(()), |refusal| self.ask_or_refuse(refusal, path))
    }

    /// Blocks a change to a protected path, unless it is one that the user can approve, and does.
    fn ask_or_refuse(&self, refusal: SandboxRefusal, path: &Path) -> Result<(), NotPerformed> {
        // Python tries this on each import, and works without it.
        if refusal == SandboxRefusal::Protected(PROTECTED_HOOK)
            && !self.rights.runs_git
            && is_optional_cache(path)
            && path.symlink_metadata().is_err()
            && !self.has_approved_packages_at(path)
        {
            return Err(Errno::ACCESS.into());
        }
        let Some((answer, need)) = self.approval_for(&refusal, path) else {
            return Err(self.refuse(refusal, path));
        };
        match answer.get() {
            None => Err(self.approval_prompt(&answer, need)),
            Some(true) => Ok(()),
            Some(false) if matches!(need, NeededApproval::PackageChange { .. }) => {
                Err(self.refuse(SandboxRefusal::PackagesOfGuard, path))
            }
            Some(false) => Err(self.refuse(refusal, path)),
        }
    }

    fn has_approved_packages_at(&self, path: &Path) -> bool {
        let answers = self.may_change_packages_in.locked();
        answers
            .iter()
            .any(|(folder, answer)| path.starts_with(folder) && answer.get() == Some(&true))
    }

    /// Returns the approval that would allow a change to a protected path, with the place of its answer.
    ///
    /// A package manager has to change packages that a guard loads. A checkout has to change a tracked
    /// hook or agent config like any other file, or it leaves the tree half done.
    fn approval_for(
        &self,
        refusal: &SandboxRefusal,
        path: &Path,
    ) -> Option<(Arc<OnceLock<bool>>, NeededApproval)> {
        let &SandboxRefusal::Protected(what) = refusal else { return None };
        if what == PROTECTED_HOOK
            && let Some(folder) = self.checkpoints.workspace().folder_of_packages(path)
        {
            let answer =
                self.may_change_packages_in.locked().entry(folder.into()).or_default().clone();
            let need = NeededApproval::PackageChange { path: path.into(), folder: folder.into() };
            return Some((answer, need));
        }
        let is_in_git_folder = self.protection.is_in_git_folder(path);
        let has_the_access = !is_in_git_folder || self.rights.access == Access::Git;
        if !self.rights.runs_git || !git_may_change(what) || !has_the_access {
            return None;
        }
        let answer = if is_in_git_folder {
            &self.may_change_in_git_folder
        } else {
            &self.may_change_in_worktree
        };
        let need = NeededApproval::ProtectedChange { path: path.into(), is_in_git_folder };
        Some((answer.clone(), need))
    }

    /// Checks `path` and the protected paths below it. This is for a path at which a link or a
    /// whole folder may appear, or from which a folder is moved.
    fn check_tree_change(&self, path: &Path, is_symlink: bool) -> Result<(), NotPerformed> {
        self.check_change(path)?;
        for (refusal, below) in self.protection.refusals_below(path, is_symlink) {
            self.ask_or_refuse(refusal, &below)?;
        }
        Ok(())
    }

    /// Checks a rename or a hard link, which must not give a withheld file a name under which it
    /// could be read.
    fn check_new_name(&self, from: &Path, to: &Path) -> Result<(), NotPerformed> {
        let Some(metadata) = access::metadata(from)? else { return Err(Errno::NOENT.into()) };
        self.check_tree_change(from, false)?;
        self.check_tree_change(to, metadata.is_symlink())?;
        if let Some(refusal) = self.read_refusal(from, from)? {
            return Err(self.refuse(refusal, from));
        }
        if !metadata.is_dir() {
            return Ok(());
        }
        let is_into_git =
            to.iter().any(|name| name == ".git") || !self.checkpoints.workspace().contains(to);
        for (inner, kind) in access::descendants(from)? {
            let (old, new) = (from.join(&inner), to.join(&inner));
            if is_into_git
                || inner.file_name().is_some_and(has_protected_name)
                || [&old, &new].iter().any(|path| self.protection.is_protected_by_glob(path))
            {
                self.check_change(&old)?;
                self.check_tree_change(&new, kind.is_symlink())?;
            }
            if kind.is_symlink() {
                self.reading.remember_secret_links(&old);
            }
            if kind.is_file()
                && let Some(refusal) = self.read_refusal(&old, &old)?
                && (refusal != SandboxRefusal::Secret || self.read_refusal(&old, &new)?.is_none())
            {
                return Err(self.refuse(refusal, &old));
            }
        }
        Ok(())
    }

    /// Checks that `operation` is allowed, and returns the path that it changes.
    pub(super) fn check<'a>(&self, operation: FileOperation<'a>) -> Result<&'a Path, NotPerformed> {
        if let FileOperation::Remove(path) | FileOperation::Move { to: path, .. } = operation {
            self.reading.remember_secret_links(path);
        }
        if let FileOperation::Move { from, .. } = operation {
            self.reading.remember_secret_links(from);
        }
        Ok(match operation {
            // The broker has checked an existing file as it does for a read.
            FileOperation::Create(path)
            | FileOperation::Write(path)
            | FileOperation::NameOpenFile(path) => {
                self.check_change(path)?;
                path
            }
            // git tries this on `.git` itself and expects it to fail, so it is not reported as a
            // refusal.
            FileOperation::Remove(path)
                if self.protection.refusal_for(path).is_some() && is_non_empty_folder(path) =>
            {
                return Err(Errno::NOTEMPTY.into());
            }
            FileOperation::Remove(path) => {
                if !self.protection.is_removable_build_output(path) {
                    self.check_change(path)?;
                }
                path
            }
            FileOperation::ChangeAttributes(path) => {
                self.check_change(path)?;
                // The file's permissions may be the only sign that it is secret.
                let is_private = |metadata: Metadata| metadata.mode() & READABLE_BY_OTHERS == 0;
                if access::metadata(path)?.is_some_and(is_private)
                    && let Some(refusal) = self.read_refusal(path, path)?
                {
                    return Err(self.refuse(refusal, path));
                }
                path
            }
            FileOperation::CreateSymlink(path) => {
                self.check_tree_change(path, true)?;
                path
            }
            FileOperation::Move { from, to, is_exchange: false }
                if self.protection.is_git_config(to)
                    && self.protection.refusal_for(from).is_none()
                    && is_harmless_change(from, to) =>
            {
                to
            }
            FileOperation::Link { from, to }
            | FileOperation::Move { from, to, is_exchange: false } => {
                self.check_new_name(from, to)?;
                to
            }
            FileOperation::Move { from, to, is_exchange: true } => {
                self.check_new_name(from, to)?;
                self.check_new_name(to, from)?;
                to
            }
        })
    }

    /// Returns where to collect the first states for `operation`, if it changes only new files in
    /// git-lfs's store.
    pub(super) fn lfs_states_for(&self, operation: FileOperation) -> Option<&Mutex<FirstStates>> {
        let is_store = |above: &Path| above.ends_with("lfs/tmp") || above.ends_with("lfs/objects");
        let is_in_store = |path: &Path| {
            path.as_os_str().as_encoded_bytes().windows(5).any(|part| part == b"/lfs/")
                && path.ancestors().any(is_store)
                && self.protection.refusal_for(path) == Some(SandboxRefusal::NeedsGit)
        };
        let collector = self.first_states_in_lfs.as_ref()?;
        let is_new = |path: &Path| {
            is_in_store(path)
                && (path.symlink_metadata().is_err() || collector.locked().was_absent(path))
        };
        let is_only_about_new_files = match operation {
            FileOperation::Create(path)
            | FileOperation::Write(path)
            | FileOperation::Remove(path)
            | FileOperation::ChangeAttributes(path) => is_new(path),
            FileOperation::Move { from, to, is_exchange: false } => is_new(from) && is_new(to),
            _ => false,
        };
        is_only_about_new_files.then_some(collector)
    }
}

fn is_non_empty_folder(path: &Path) -> bool {
    !path.is_symlink() && path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}
