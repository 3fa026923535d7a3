//! Writing planned edits to the disk: all of them, or none.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tokio_util::sync::CancellationToken;

use super::{
    edit::{Edit, read_content},
    resolve,
    undo::{ChangeError, Checkpoints, RecordOptions},
    zones::Region,
};
use crate::{
    sandbox::{self, FileOperation},
    store,
};

/// Why a set of edits was not applied.
pub struct EditFailure {
    /// The file whose edit failed.
    pub path: PathBuf,
    pub error: ChangeError,
    /// The files that had been changed by then, and that could not be changed back.
    pub not_restored: Vec<PathBuf>,
}

impl Checkpoints {
    /// Applies `edits`, after saving each file's old content to disk for undo. If one fails, those
    /// before it are reversed. The files in `may_lose` are changed even if there is no room to save
    /// their content.
    pub fn apply_edits(
        &self,
        edits: &[Edit],
        may_lose: &[PathBuf],
        cancel: &CancellationToken,
    ) -> Result<(), EditFailure> {
        let failure = |edit: &Edit, error, not_restored| EditFailure {
            path: edit.path.clone(),
            error,
            not_restored,
        };
        for edit in edits {
            let checked = edit.check_unchanged().and_then(|()| store::check_writable(&edit.path));
            checked.map_err(|error| failure(edit, error.into(), Vec::new()))?;
        }
        // Files are deleted last, because a deleted file comes back without its links and owner.
        let mut ordered = Vec::from_iter(edits);
        ordered.sort_by_key(|edit| edit.after.is_none());
        let mut new_folders = Vec::new();
        for (index, edit) in ordered.iter().enumerate() {
            let mut options = RecordOptions {
                may_lose: may_lose.contains(&edit.path),
                must_sync: edit.before.is_some(),
                cancel: cancel.clone(),
                first_states: None,
            };
            if let Err(error) = self.apply_edit(edit, &mut options, &mut new_folders) {
                return Err(failure(edit, error, self.reverse(&ordered[..index], &new_folders)));
            }
        }
        Ok(())
    }

    /// Reverses the edits that were applied, and returns the files for which that failed.
    fn reverse(&self, applied: &[&Edit], new_folders: &[PathBuf]) -> Vec<PathBuf> {
        let mut options = RecordOptions { may_lose: true, ..RecordOptions::default() };
        let mut not_restored = Vec::new();
        for edit in applied.iter().rev() {
            if self.apply_edit(&edit.reversed(), &mut options, &mut Vec::new()).is_err() {
                not_restored.push(edit.path.clone());
            }
        }
        for folder in new_folders.iter().rev() {
            let mut remove = || fs::remove_dir(folder);
            drop(self.perform(FileOperation::Remove(folder), &mut options, &mut remove));
        }
        not_restored
    }

    /// Applies one edit, and adds the folders that it creates in the workspace to `new_folders`.
    fn apply_edit(
        &self,
        edit: &Edit,
        options: &mut RecordOptions<'_>,
        new_folders: &mut Vec<PathBuf>,
    ) -> Result<(), ChangeError> {
        let path = &*edit.path;
        let missing =
            Vec::from_iter(path.ancestors().skip(1).take_while(|folder| !folder.exists()));
        if self.workspace().region(path) == Region::Temporary {
            return Ok(self.apply_in_temporary_folder(edit, &missing)?);
        }
        for folder in missing.into_iter().rev() {
            self.perform(FileOperation::Create(folder), options, &mut || {
                fs::create_dir_all(folder)
            })?;
            new_folders.push(folder.into());
        }
        let mut swap = || edit.check_unchanged().and_then(|()| edit.swap());
        let Some(content) = &edit.after else {
            return self.perform(FileOperation::Remove(path), options, &mut swap);
        };
        let has_links = path.metadata().is_ok_and(|metadata| metadata.nlink() > 1);
        if !has_links || !self.is_linked_only_within(path).map_err(ChangeError::Unrecorded)? {
            match self.perform(FileOperation::Remove(path), options, &mut swap) {
                Err(ChangeError::Failed(error)) if error.kind() == io::ErrorKind::ResourceBusy => {}
                swapped => return swapped,
            }
        }
        // A mount point, or a file whose hard links must all change, can only be written in place.
        self.perform(FileOperation::Write(path), options, &mut || {
            edit.check_unchanged()?;
            sandbox::overwrite_in_fork(&File::options().write(true).open(path)?, content)
        })
    }

    fn apply_in_temporary_folder(&self, edit: &Edit, missing: &[&Path]) -> io::Result<()> {
        sandbox::while_no_command_changes_files(|| {
            edit.check_unchanged()?;
            edit.path.parent().map_or(Ok(()), fs::create_dir_all)?;
            edit.swap()?;
            if let Some(files) = self.workspace().shared_temporary_files()
                && edit.after.is_some()
            {
                for made in missing.iter().copied().chain([&*edit.path]) {
                    files.record_created(made);
                }
            }
            Ok(())
        })
    }
}

impl Edit {
    fn check_unchanged(&self) -> io::Result<()> {
        if resolve(&self.path)? == self.path && read_content(&self.path)? == self.before {
            return Ok(());
        }
        Err(io::Error::other(
            "it changed while the edit was waiting, so nothing was written; read it again",
        ))
    }

    /// Replaces, creates or deletes the file in one step.
    fn swap(&self) -> io::Result<()> {
        let Some(content) = &self.after else { return fs::remove_file(&self.path) };
        store::replace_atomically(&self.path, content)?;
        match &self.permissions {
            Some(permissions) if self.before.is_none() => {
                fs::set_permissions(&self.path, permissions.clone())
            }
            _ => Ok(()),
        }
    }

    fn reversed(&self) -> Self {
        Self { before: self.after.clone(), after: self.before.clone(), ..self.clone() }
    }
}
