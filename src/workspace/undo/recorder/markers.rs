//! Keeping a turn from making the user's files count as generated, which would let a later turn lose them unasked.

use std::{fs, io, path::Path};

use super::Recorder;
use crate::{
    store::access::with_owner_access,
    workspace::generated::{GeneratedFolders, is_marker_name},
};

impl Recorder {
    /// To be called before `path` is made. A tool marks the folder that it makes, and not one that holds older files.
    pub(super) fn distrust_planted_marker(&mut self, path: &Path) -> io::Result<()> {
        let Some(folder) = path.parent().filter(|_| path.file_name().is_some_and(is_marker_name))
        else {
            return Ok(());
        };
        if self.workspace.is_private(folder) || self.generated.at_or_above(folder).is_some() {
            return Ok(());
        }
        let holds_a_stray = self
            .files
            .values()
            .any(|known| known.is_stray && known.names.iter().any(|name| name.starts_with(folder)));
        if holds_a_stray || self.holds_something_older_than_the_turn(folder)? {
            self.workspace.distrust_markers_in(folder)?;
        }
        Ok(())
    }

    /// To be called when files have been moved or linked to `paths`.
    pub(super) fn distrust_folders_with_strays(&mut self, paths: &[&Path]) -> io::Result<()> {
        let mut as_marked_now = GeneratedFolders::new(self.workspace.clone());
        for path in paths {
            if !self.file_at(path).is_some_and(|file| self.known(file).is_stray) {
                continue;
            }
            // The marker of an inner folder would count once the outer one's does not.
            while let Some(folder) = as_marked_now.above(path) {
                self.workspace.distrust_markers_in(&folder)?;
                as_marked_now = GeneratedFolders::new(self.workspace.clone());
            }
        }
        Ok(())
    }

    fn holds_something_older_than_the_turn(&self, folder: &Path) -> io::Result<bool> {
        for entry in with_owner_access(folder, || fs::read_dir(folder))?.flatten() {
            let born = entry.metadata().and_then(|found| found.created().or(found.modified()));
            let is_older = born.is_ok_and(|born| born < self.began);
            if is_older || !self.paths.contains_key(&entry.path()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
