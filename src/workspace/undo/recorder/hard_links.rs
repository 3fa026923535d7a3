//! Recording files with several hard links. A write shows under the links in the workspace, and
//! never under one outside it.

use std::{
    fs, io,
    os::unix::fs::{DirEntryExt, MetadataExt, lchown},
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use tokio_util::sync::CancellationToken;

use super::{ChangeError, FileId, LastSeen, RecordOptions, Recorder, SaveBy};
use crate::{
    store::access::{self, replace_by_rename, with_owner_access},
    text,
    workspace::{
        undo::{
            git_folder,
            saved::copy_file,
            state::{PathKind, PathState},
        },
        zones::has_protected_name,
    },
};

impl Recorder {
    /// Whether the file at `path` has several hard links, all of which are in the workspace.
    pub fn is_linked_only_within(&mut self, path: &Path) -> io::Result<bool> {
        let file = self.record_with_links(path, &mut RecordOptions::default())?;
        let Some(file) = file else { return Ok(false) };
        Ok(self.known(file).names.len() > 1 && !self.has_unknown_names(file))
    }

    /// Returns a path that the turn knows for an open file. If the file's only remaining name is
    /// its saved link, that link is replaced by a copy, so that the file is free to change.
    pub fn find_name(&mut self, metadata: &fs::Metadata) -> Option<PathBuf> {
        let file = FileId::of(metadata);
        if metadata.nlink() == 1
            && let Some(copy_path) = self.saved_by_link.remove(&file)
        {
            drop(self.saved.copy(&copy_path, &copy_path, &CancellationToken::new()));
        }
        self.files.get(&file)?.names.first().cloned()
    }

    /// Records what is at `path`, and at the file's other hard links in the workspace.
    pub(super) fn record_with_links(
        &mut self,
        path: &Path,
        options: &mut RecordOptions<'_>,
    ) -> io::Result<Option<FileId>> {
        let Some(file) = self.record_path(path, options)? else { return Ok(None) };
        if self.known(file).metadata.nlink() == 1 && self.known(file).names.len() == 1 {
            return Ok(Some(file));
        }
        let mut names = self.known(file).names.clone();
        // In a generated folder or a git folder, the other links belong to a package store or
        // another clone.
        if self.has_unknown_names(file)
            && !self.known(file).is_generated
            && git_folder::split(&self.workspace, path).is_none()
        {
            if self.shared_inodes.is_none() {
                self.shared_inodes = Some(self.find_shared_inodes());
            }
            let found = self.shared_inodes.as_ref().and_then(|shared| shared.get(&file.inode));
            // The current state of a name that the turn has touched is already known.
            let others = found.into_iter().flatten();
            names.extend(others.filter(|name| !self.paths.contains_key(*name)).cloned());
        }
        for name in names.iter().filter(|name| *name != path) {
            self.record_path(name, options)?;
        }
        Ok(self.file_at(path))
    }

    /// Records and returns the other hard links that the turn knows for a named pipe or a socket.
    pub(super) fn record_pipe_links(
        &mut self,
        path: &Path,
        options: &mut RecordOptions<'_>,
    ) -> io::Result<Vec<PathBuf>> {
        let is_special = |present: &LastSeen| {
            matches!(present, LastSeen::Other(PathState { kind: PathKind::Special(_), .. }))
        };
        let mut names = Vec::new();
        if self.paths.get(path).is_some_and(is_special) {
            let inode = |path: &Path| Some(access::metadata(path).ok()??.ino());
            for (other, present) in &self.paths {
                if is_special(present) && other != path && inode(other) == inode(path) {
                    names.push(other.clone());
                }
            }
        }
        for name in &names {
            self.record_path(name, options)?;
        }
        Ok(names)
    }

    /// Replaces the file with a copy under all its known names, if it has other hard links that
    /// must not see the change. Returns the file to change.
    pub(super) fn detach_if_linked_outside(
        &mut self,
        path: &Path,
        file: Option<FileId>,
        options: &mut RecordOptions<'_>,
    ) -> Result<Option<FileId>, ChangeError> {
        // No file outside is linked to a private layer, whose files must not be replaced while it
        // is mounted.
        let Some(file) = file else { return Ok(None) };
        if !self.has_unknown_names(file) || self.workspace.is_in_private_layer(path) {
            return Ok(Some(file));
        }
        let names = self.known(file).names.clone();
        let old = self.known(file).metadata.clone();
        let link = self.save(path, file, SaveBy::Link, options)?;
        let cancel = options.cancel.clone();
        let draft_name = format!(".weir-{}", text::nonce());
        self.flush_and_carry_out(options, link, &mut || {
            replace_by_rename(path, &draft_name, |draft| {
                copy_file(path, draft, &cancel)?;
                drop(lchown(draft, Some(old.uid()), Some(old.gid())));
                fs::set_permissions(draft, old.permissions())
            })?;
            for name in names.iter().filter(|name| *name != path) {
                replace_by_rename(name, &draft_name, |draft| fs::hard_link(path, draft))?;
            }
            Ok(())
        })?;
        self.observe(&Vec::from_iter(names.iter().map(PathBuf::as_path)))?;
        Ok(self.file_at(path))
    }

    fn has_unknown_names(&mut self, file: FileId) -> bool {
        let known = self.known(file);
        known.metadata.nlink() > known.names.len() as u64
    }

    /// Returns the paths of each inode that has several in the workspace. This reads every folder
    /// that is not generated, so it runs only when a file with several links is changed.
    fn find_shared_inodes(&mut self) -> HashMap<u64, Vec<PathBuf>> {
        let mut names: HashMap<u64, Vec<PathBuf>> = HashMap::default();
        let protected = self
            .workspace
            .protected_paths(&Default::default(), &self.workspace.code_of_all_hooks())
            .unwrap_or_default();
        let mut unread = self.workspace.writable_roots();
        while let Some(folder) = unread.pop() {
            let entries = with_owner_access(&folder, || fs::read_dir(&folder));
            for entry in entries.into_iter().flatten().flatten() {
                let path = entry.path();
                if has_protected_name(&entry.file_name()) || protected.contains_key(&path) {
                    continue;
                }
                match entry.file_type() {
                    Ok(kind) if kind.is_file() => names.entry(entry.ino()).or_default().push(path),
                    Ok(kind) if kind.is_dir() && self.generated.at_or_above(&path).is_none() => {
                        unread.push(path);
                    }
                    _ => {}
                }
            }
        }
        names.retain(|_, names| names.len() > 1);
        names
    }
}
