//! Recognising new git objects, which need no record because undo leaves them in place. This
//! matters because `git add` creates one for each file.

use std::{io, path::Path};

use super::Recorder;
use crate::{sandbox::FileOperation, store::access};

impl Recorder {
    /// Whether `operation` is one step of adding a git object. git writes a temporary file, links
    /// or renames it to the object's name, and removes the temporary file.
    pub(super) fn only_adds_git_objects(&self, operation: FileOperation<'_>) -> io::Result<bool> {
        let is_draft = |path: &Path| self.object_drafts.contains(path);
        let is_new_object = |path: &Path| {
            let is_candidate = self.is_loose_object_path(path) && !self.paths.contains_key(path);
            io::Result::Ok(is_candidate && access::metadata(path)?.is_none())
        };
        Ok(match operation {
            FileOperation::Write(path) => is_new_object(path)?,
            FileOperation::Remove(path) => is_draft(path) && !self.paths.contains_key(path),
            FileOperation::Link { from, to }
            | FileOperation::Move { from, to, is_exchange: false } => {
                is_draft(from) && is_new_object(to)?
            }
            _ => false,
        })
    }

    /// Updates the set of temporary object files after such an operation has succeeded.
    pub(super) fn note_git_objects(&mut self, operation: FileOperation<'_>) {
        match operation {
            FileOperation::Write(path) => _ = self.object_drafts.insert(path.into()),
            FileOperation::Remove(path) | FileOperation::Move { from: path, .. } => {
                _ = self.object_drafts.remove(path)
            }
            _ => {}
        }
    }

    /// Whether `path` is where a loose object of the workspace's own repository goes. A repository
    /// that the turn has created is removed whole, so all of it is recorded.
    fn is_loose_object_path(&self, path: &Path) -> bool {
        let root = self.workspace.root().as_os_str().as_encoded_bytes();
        let Some(inner) = path.as_os_str().as_encoded_bytes().strip_prefix(root) else {
            return false;
        };
        matches!(inner.strip_prefix(b"/.git/objects/"), Some([first, second, b'/', name @ ..])
            if first.is_ascii_hexdigit() && second.is_ascii_hexdigit() && !name.contains(&b'/'))
    }
}
