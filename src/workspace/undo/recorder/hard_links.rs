//! Files with several names. A write shows under those in the workspace, and never under one outside it.

use std::{
    fs, io,
    os::unix::fs::{DirEntryExt, MetadataExt, lchown},
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use tokio_util::sync::CancellationToken;

use super::{FileId, KeepBy, NotRecorded, Present, Recorder, Terms};
use crate::{
    store::access::{self, replace_through_draft, with_owner_access},
    text,
    workspace::{
        undo::{
            git_folder,
            kept::copy_file,
            state::{Kind, State},
        },
        zones::has_protected_name,
    },
};

impl Recorder {
    /// Whether the file at `path` has several names, all of which are in the workspace.
    pub fn is_linked_only_within(&mut self, path: &Path) -> io::Result<bool> {
        let file = self.look_with_other_names(path, &mut Terms::default())?;
        Ok(file
            .is_some_and(|file| self.known(file).names.len() > 1 && !self.has_unknown_names(file)))
    }

    /// If the file has no name but the link that keeps it, that becomes a copy, so that the file is free to change.
    pub fn find_name(&mut self, found: &fs::Metadata) -> Option<PathBuf> {
        let file = FileId::of(found);
        if found.nlink() == 1
            && let Some(place) = self.kept_by_link.remove(&file)
        {
            drop(self.kept.copy(&place, &place, &CancellationToken::new()));
        }
        self.files.get(&file)?.names.first().cloned()
    }

    pub(super) fn look_with_other_names(
        &mut self,
        path: &Path,
        terms: &mut Terms<'_>,
    ) -> io::Result<Option<FileId>> {
        let Some(file) = self.look(path, terms)? else { return Ok(None) };
        if self.known(file).found.nlink() == 1 && self.known(file).names.len() == 1 {
            return Ok(Some(file));
        }
        let mut names = self.known(file).names.clone();
        // In a generated folder or in git's, the other names are those of a package store or another clone.
        if self.has_unknown_names(file)
            && !self.known(file).is_generated
            && git_folder::split(&self.workspace, path).is_none()
        {
            if self.shared_inodes.is_none() {
                self.shared_inodes = Some(self.find_shared_inodes());
            }
            let found = self.shared_inodes.as_ref().and_then(|shared| shared.get(&file.inode));
            // What has become of a name that the turn has touched is known already.
            names.extend(
                found.into_iter().flatten().filter(|name| !self.paths.contains_key(*name)).cloned(),
            );
        }
        for name in names.iter().filter(|name| *name != path) {
            self.look(name, terms)?;
        }
        Ok(self.file_at(path))
    }

    /// A named pipe or a socket can have hard links too. Returns the others that the turn knows of.
    pub(super) fn look_at_names_of_a_pipe(
        &mut self,
        path: &Path,
        terms: &mut Terms<'_>,
    ) -> io::Result<Vec<PathBuf>> {
        let is_special = |present: &Present| {
            matches!(present, Present::Other(State { kind: Kind::Special(_), .. }))
        };
        let mut names = Vec::new();
        if self.paths.get(path).is_some_and(is_special) {
            let inode = |path: &Path| Some(access::metadata(path).ok()??.ino());
            let others =
                self.paths.iter().filter(|(other, present)| is_special(present) && *other != path);
            names.extend(
                others.map(|(other, _)| other.clone()).filter(|other| inode(other) == inode(path)),
            );
        }
        for name in &names {
            self.look(name, terms)?;
        }
        Ok(names)
    }

    /// Gives the file an inode of its own, under all its known names, if it has others. Returns the file to change.
    pub(super) fn detach_if_linked_outside(
        &mut self,
        path: &Path,
        file: Option<FileId>,
        terms: &mut Terms<'_>,
    ) -> Result<Option<FileId>, NotRecorded> {
        // Nothing outside is linked to a layer, whose files must not be swapped while it is mounted.
        let Some(file) =
            file.filter(|&file| self.has_unknown_names(file) && !self.workspace.is_private(path))
        else {
            return Ok(file);
        };
        let (names, old) = (self.known(file).names.clone(), self.known(file).found.clone());
        let link = self.keep(path, file, KeepBy::Link, terms)?;
        let cancel = terms.cancel.clone();
        let draft_name = format!(".weir-{}", text::nonce());
        self.carry_out(terms, link, &mut || {
            replace_through_draft(path, &draft_name, |draft| {
                copy_file(path, draft, &cancel)?;
                drop(lchown(draft, Some(old.uid()), Some(old.gid())));
                fs::set_permissions(draft, old.permissions())
            })?;
            for name in names.iter().filter(|name| *name != path) {
                replace_through_draft(name, &draft_name, |draft| fs::hard_link(path, draft))?;
            }
            Ok(())
        })?;
        self.observe(&Vec::from_iter(names.iter().map(PathBuf::as_path)))?;
        Ok(self.file_at(path))
    }

    fn has_unknown_names(&mut self, file: FileId) -> bool {
        let known = self.known(file);
        known.found.nlink() > known.names.len() as u64
    }

    /// This reads every folder that is not generated, which is why it waits until a file with several names is changed.
    fn find_shared_inodes(&mut self) -> HashMap<u64, Vec<PathBuf>> {
        let mut names: HashMap<u64, Vec<PathBuf>> = HashMap::default();
        let protected = self.workspace.protected_paths(&[]).unwrap_or_default();
        let mut unread = self.workspace.writable_places();
        while let Some(folder) = unread.pop() {
            for entry in
                with_owner_access(&folder, || fs::read_dir(&folder)).into_iter().flatten().flatten()
            {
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
