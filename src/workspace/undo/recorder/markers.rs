//! Stopping a turn from making the user's files count as generated, which would let a later turn
//! destroy them without asking.

use std::{fs, io, path::Path};

use super::Recorder;
use crate::{
    store::access::with_owner_access,
    workspace::generated::{GeneratedFolders, is_marker_name},
};

impl Recorder {
    /// Stops a marker at `path` from counting if its folder contains older files, because a real
    /// tool marks only a folder that it creates. Call it before `path` is created.
    pub(super) fn distrust_planted_marker(&mut self, path: &Path) -> io::Result<()> {
        let is_marker = path.file_name().is_some_and(is_marker_name);
        let Some(folder) = path.parent().filter(|_| is_marker) else { return Ok(()) };
        if self.workspace.is_in_private_layer(folder)
            || self.generated.at_or_above(folder).is_some()
        {
            return Ok(());
        }
        let user_files = self.files.values().filter(|known| known.is_user_file);
        let has_user_file =
            user_files.flat_map(|known| &known.names).any(|name| name.starts_with(folder));
        if has_user_file || self.has_entry_older_than_turn(folder)? {
            self.workspace.distrust_markers_in(folder)?;
        }
        Ok(())
    }

    /// Stops a folder from counting as generated if one of the user's files is now in it. Call it
    /// after files have been moved or linked to `paths`.
    pub(super) fn distrust_folders_with_user_files(&mut self, paths: &[&Path]) -> io::Result<()> {
        let mut as_marked_now = GeneratedFolders::new(self.workspace.clone());
        for path in paths {
            if !self.file_at(path).is_some_and(|file| self.known(file).is_user_file) {
                continue;
            }
            // Repeat, because an inner folder's marker would count once the outer one's does not.
            while let Some(folder) = as_marked_now.above(path) {
                self.workspace.distrust_markers_in(&folder)?;
                as_marked_now = GeneratedFolders::new(self.workspace.clone());
            }
        }
        Ok(())
    }

    fn has_entry_older_than_turn(&self, folder: &Path) -> io::Result<bool> {
        for entry in with_owner_access(folder, || fs::read_dir(folder))?.flatten() {
            let created = entry.metadata().and_then(|entry| entry.created().or(entry.modified()));
            let is_older = created.is_ok_and(|created| created < self.began);
            if is_older || !self.paths.contains_key(&entry.path()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
