//! Observing what is at a path, before a change and after it.

use std::{
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{FileId, KnownFile, LastSeen, Maker, RecordOptions, Recorder};
use crate::{
    store::access,
    workspace::undo::{
        record::UndoLine,
        state::{ContentId, FileStamp, PathState},
    },
};

impl Recorder {
    /// Makes sure that the record has what is at `path` now, before a change. Returns its id if it
    /// is a file.
    pub(super) fn record_path(
        &mut self,
        path: &Path,
        options: &mut RecordOptions<'_>,
    ) -> io::Result<Option<FileId>> {
        self.record_metadata(path, access::metadata(path)?, options)?;
        Ok(self.file_at(path))
    }

    /// Records that `metadata` describes what is at `path` before a change. If that is not what the
    /// recorder last saw there, someone else has changed it.
    pub(super) fn record_metadata(
        &mut self,
        path: &Path,
        metadata: Option<Metadata>,
        options: &mut RecordOptions<'_>,
    ) -> io::Result<()> {
        let last_state = self.state_at(path);
        let before = self.paths.get(path).cloned();
        let number_before = self.number_at(path);
        self.set_last_seen(path, metadata, Maker::SomeoneElse)?;
        let is_unchanged =
            before.as_ref() == self.paths.get(path) && number_before == self.number_at(path);
        if let Some(LastSeen::File(file)) = before {
            self.forget_if_nameless(file);
            if let Some(content) = number_before.filter(|_| !self.files.contains_key(&file)) {
                self.pending.push(UndoLine::Replaced { content });
            }
        }
        let is_in_batch = self.batch.contains_key(path);
        if is_in_batch && !is_unchanged {
            self.disturbed.insert(path.into());
            self.pending.push(UndoLine::Now { path: path.into(), state: last_state });
        }
        if !is_in_batch || !is_unchanged {
            let state = self.state_at(path);
            self.pending.push(UndoLine::Was { path: path.into(), state: state.clone() });
            self.batch.entry(path.into()).or_insert(state);
            self.note_generated_folder_above(path);
        }
        if let Some(first_states) = &mut options.first_states
            && !first_states.contains_key(path)
        {
            first_states.insert(path.into(), self.state_at(path));
            self.disturbed.remove(path);
            // Rolling one command back may need what an earlier one of the same turn has made.
            if let Some(file) = self.file_at(path).filter(|&file| !self.known(file).needs_saving) {
                let known = self.known(file);
                known.needs_saving = true;
                known.may_have_a_copy = true;
            }
        }
        Ok(())
    }

    /// Returns the mode and stamp of each earlier file that this one comes from: the file that was
    /// at its path, and the file itself before the turn. The list is empty if the turn made it from
    /// nothing.
    ///
    /// Returns `None` unless the current batch has touched the file, and nobody else has.
    pub fn origins_in_batch(
        &mut self,
        path: &Path,
        metadata: &Metadata,
    ) -> Option<Vec<(u32, FileStamp)>> {
        self.foreign_writes.process_events(None);
        let file = FileId::of(metadata);
        if let Some(&origin) = self.origins_of_removed.get(&file)
            && !self.files.contains_key(&file)
        {
            return Some(vec![origin]);
        }
        let before = self.batch.get(path)?.as_ref();
        let before = before.and_then(|before| Some((before.mode, before.stamp()?)));
        let known = self.files.get(&file)?;
        let is_unchanged = match known.opened {
            Some(_) => !self.has_another_writer(file, path, metadata),
            None => FileStamp::of(&known.metadata) == FileStamp::of(metadata),
        };
        is_unchanged.then(|| before.into_iter().chain(known.origin).collect())
    }

    /// Whether someone else has changed `path` since a writer that collects first states first
    /// touched it. Call it after finishing the batch.
    pub fn was_disturbed(&self, path: &Path) -> bool {
        let last_state = self.state_at(path).and_then(|state| state.stamp());
        let metadata = access::metadata(path).ok().flatten().filter(Metadata::is_file);
        self.disturbed.contains(path)
            || metadata.is_some_and(|metadata| last_state != Some(FileStamp::of(&metadata)))
    }

    fn note_generated_folder_above(&mut self, path: &Path) {
        if let Some(folder) = self.generated.above(path)
            && self.announced_generated.insert(folder.clone())
        {
            self.pending.push(UndoLine::Generated { folder: folder.as_ref().into() });
        }
    }

    /// Notes what the turn's own change has left at these paths.
    pub(super) fn observe(&mut self, paths: &[&Path]) -> io::Result<()> {
        self.observe_move(paths, &[])
    }

    /// Notes what a move has left at `paths`. The `vacated` paths count as empty unless they are
    /// among `paths`. They are not read, because a link may have replaced their folder.
    pub(super) fn observe_move(&mut self, paths: &[&Path], vacated: &[PathBuf]) -> io::Result<()> {
        let mut files_before = Vec::new();
        for path in vacated {
            files_before.extend(self.file_at(path));
            self.set_last_seen(path, None, Maker::Turn)?;
        }
        for path in paths {
            files_before.extend(self.file_at(path));
            let was_hiding = self.workspace.is_in_private_layer(path) && self.is_folder(path);
            self.set_last_seen(path, access::metadata(path)?, Maker::Turn)?;
            if was_hiding {
                let inside = self.batch.keys().filter(|inner| inner.parent() == Some(path));
                for inner in Vec::from_iter(inside.cloned()) {
                    self.set_last_seen(&inner, access::metadata(&inner)?, Maker::Turn)?;
                }
            }
        }
        for file in files_before {
            self.forget_if_nameless(file);
        }
        Ok(())
    }

    /// Notes that `metadata` describes what is at `path`, or with `None` that nothing is there.
    fn set_last_seen(
        &mut self,
        path: &Path,
        metadata: Option<Metadata>,
        maker: Maker,
    ) -> io::Result<()> {
        if let Some(file) = self.file_at(path) {
            self.known(file).names.retain(|name| name.as_os_str() != path.as_os_str());
        }
        let present = match metadata {
            None => LastSeen::Nothing,
            Some(metadata) if metadata.is_file() => {
                LastSeen::File(self.add_file_name(path, metadata, maker))
            }
            Some(metadata) => LastSeen::Other(PathState::of(path, &metadata, ContentId::Unknown)?),
        };
        match self.paths.get_mut(path) {
            Some(known) => *known = present,
            None => _ = self.paths.insert(path.into(), present),
        }
        Ok(())
    }

    /// Adds `path` to a file's names. A file that is new, or that someone else has changed, gets a
    /// new content number.
    fn add_file_name(&mut self, path: &Path, metadata: Metadata, maker: Maker) -> FileId {
        let (file, stamp) = (FileId::of(&metadata), FileStamp::of(&metadata));
        let mut names = vec![path.to_owned()];
        let has_another_writer =
            maker != Maker::Turn && self.has_another_writer(file, path, &metadata);
        if let Some(known) = self.files.get_mut(&file) {
            let old_stamp = FileStamp::of(&known.metadata);
            let is_unchanged = match known.opened {
                Some(_) => !has_another_writer,
                None => old_stamp == stamp,
            };
            if maker == Maker::Turn || is_unchanged {
                if known.opened.is_none() && old_stamp != stamp {
                    self.pending.push(UndoLine::Same { was: old_stamp, is: stamp });
                }
                known.metadata = metadata;
                known.names.append(&mut names);
                return file;
            }
            names.append(&mut known.names);
            self.stop_watching(file);
        }
        let is_generated =
            self.workspace.is_in_private_layer(path) || self.generated.above(path).is_some();
        let origin = (maker == Maker::SomeoneElse).then_some((metadata.mode(), stamp));
        let known = KnownFile {
            metadata,
            number: self.new_number(),
            names,
            needs_saving: maker == Maker::SomeoneElse,
            is_generated,
            origin,
            is_user_file: maker == Maker::SomeoneElse && !is_generated,
            may_have_a_copy: false,
            opened: None,
        };
        self.files.insert(file, known);
        file
    }

    fn forget_if_nameless(&mut self, file: FileId) {
        if self.files.get(&file).is_some_and(|known| known.names.is_empty()) {
            self.stop_watching(file);
            if let Some(known) = self.files.remove(&file)
                && let Some(origin @ (first_mode, _)) = known.origin
                && (known.opened.is_some() || known.metadata.mode() != first_mode)
            {
                self.origins_of_removed.insert(file, origin);
            }
        }
    }
}
