//! Telling which of one turn's changes undo has taken back.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use super::{
    Checkpoints,
    record::{UndoLine, UndoRecord},
};
use crate::sync::Locked;

impl Checkpoints {
    /// Returns the id of the current turn's record, once the turn has changed something.
    pub fn open_record_id(&self) -> Option<String> {
        self.recording.locked().recorder.as_ref().map(|recorder| recorder.writer.id())
    }

    /// Returns the paths at which the turn with this record is undone, and not redone. It is `None`
    /// if the records in the checkpoint folder `folder` no longer tell, as after pruning.
    pub fn undone_paths(folder: &Path, turn: &str) -> Option<BTreeSet<PathBuf>> {
        let ids = UndoRecord::ids(folder);
        let position = ids.iter().position(|id| id == turn)?;
        // A redo is the undo of an undo.
        let mut is_undo_by_id = HashMap::from([(turn, false)]);
        let mut undone = BTreeSet::new();
        for id in &ids[position + 1..] {
            let Some(target) = UndoRecord::read_header(folder, id).ok()?.undoes else { continue };
            let Some(&is_redo) = is_undo_by_id.get(target.as_str()) else { continue };
            is_undo_by_id.insert(id, !is_redo);
            for line in UndoRecord::read(folder, id).ok()?.lines {
                let UndoLine::Was { path, .. } = line else { continue };
                if is_redo {
                    undone.remove(&path.0);
                } else {
                    undone.insert(path.0);
                }
            }
        }
        Some(undone)
    }
}
