//! New git objects, which undo leaves where they are and so needs no record of. `git add` makes one for each file.

use std::{io, path::Path};

use super::Recorder;
use crate::{sandbox::Operation, store::access};

impl Recorder {
    /// git writes a draft, links or renames it to the object's name, and removes the draft.
    pub(super) fn only_adds_git_objects(&self, operation: Operation<'_>) -> io::Result<bool> {
        let is_draft = |path: &Path| self.object_drafts.contains(path);
        let is_new_object = |path: &Path| {
            io::Result::Ok(
                self.is_place_for_loose_object(path)
                    && !self.paths.contains_key(path)
                    && access::metadata(path)?.is_none(),
            )
        };
        Ok(match operation {
            Operation::Write(path) => is_new_object(path)?,
            Operation::Remove(path) => is_draft(path) && !self.paths.contains_key(path),
            Operation::Link { from, to } | Operation::Move { from, to, is_exchange: false } => {
                is_draft(from) && is_new_object(to)?
            }
            _ => false,
        })
    }

    pub(super) fn note_git_objects(&mut self, operation: Operation<'_>) {
        match operation {
            Operation::Write(path) => _ = self.object_drafts.insert(path.into()),
            Operation::Remove(path) | Operation::Move { from: path, .. } => {
                _ = self.object_drafts.remove(path)
            }
            _ => {}
        }
    }

    /// In the workspace's own repository. One that the turn has made is removed whole, and is recorded whole.
    fn is_place_for_loose_object(&self, path: &Path) -> bool {
        let Some(inner) = path
            .as_os_str()
            .as_encoded_bytes()
            .strip_prefix(self.workspace.root().as_os_str().as_encoded_bytes())
        else {
            return false;
        };
        matches!(inner.strip_prefix(b"/.git/objects/"), Some([first, second, b'/', name @ ..])
            if first.is_ascii_hexdigit() && second.is_ascii_hexdigit() && !name.contains(&b'/'))
    }
}
