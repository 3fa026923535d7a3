//! Learning what is at a path, before a change and after it.

use std::{
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{FileId, KnownFile, Maker, Present, Recorder, Terms};
use crate::{
    store::access,
    workspace::undo::{
        record::Line,
        state::{Content, Stamp, State},
    },
};

impl Recorder {
    /// Makes sure that the record has what is at `path` now. Returns it if it is a file.
    pub(super) fn look(
        &mut self,
        path: &Path,
        terms: &mut Terms<'_>,
    ) -> io::Result<Option<FileId>> {
        self.take_in(path, access::metadata(path)?, terms)?;
        Ok(self.file_at(path))
    }

    pub(super) fn take_in(
        &mut self,
        path: &Path,
        found: Option<Metadata>,
        terms: &mut Terms<'_>,
    ) -> io::Result<()> {
        let left = self.state_at(path);
        let before = self.paths.get(path).cloned();
        let number_before = self.file_at(path).map(|file| self.known(file).number);
        self.attach(path, found, Maker::SomeoneElse)?;
        let is_as_left = before.as_ref() == self.paths.get(path)
            && number_before == self.file_at(path).map(|file| self.known(file).number);
        if let Some(Present::File(file)) = before {
            self.forget_if_nameless(file);
            if let Some(content) = number_before.filter(|_| !self.files.contains_key(&file)) {
                self.pending.push(Line::Replaced { content });
            }
        }
        let is_unsealed = self.unsealed.contains_key(path);
        if is_unsealed && !is_as_left {
            self.disturbed.insert(path.into());
            self.pending.push(Line::Now { path: path.into(), state: left });
        }
        if !is_unsealed || !is_as_left {
            let state = self.state_at(path);
            self.pending.push(Line::Was { path: path.into(), state: state.clone() });
            self.unsealed.entry(path.into()).or_insert(state);
            self.note_generated_folder_above(path);
        }
        if let Some(first_states) = &mut terms.first_states
            && !first_states.contains_key(path)
        {
            first_states.insert(path.into(), self.state_at(path));
            self.disturbed.remove(path);
            // Rolling one command back may need what an earlier one of the same turn has made.
            if let Some(file) = self.file_at(path).filter(|&file| !self.known(file).needs_keeping) {
                let known = self.known(file);
                (known.needs_keeping, known.may_have_a_copy) = (true, true);
            }
        }
        Ok(())
    }

    /// For a file that the turn has touched since the last seal, and nobody else has: the mode and the stamp of the file
    /// that it was before the turn, if any, and of the one that was at its path.
    pub fn origins_of_unsealed(
        &mut self,
        path: &Path,
        found: &Metadata,
    ) -> Option<Vec<(u32, Stamp)>> {
        self.foreign_writes.catch_up(None);
        let file = FileId::of(found);
        if let Some(&origin) = self.origins_of_removed.get(&file)
            && !self.files.contains_key(&file)
        {
            return Some(vec![origin]);
        }
        let before = self.unsealed.get(path)?.as_ref();
        let before = before.and_then(|before| Some((before.mode, before.stamp()?)));
        let known = self.files.get(&file)?;
        let is_as_left = match known.opened {
            Some(_) => !self.has_another_writer(file, path, found),
            None => Stamp::of(&known.found) == Stamp::of(found),
        };
        is_as_left.then(|| before.into_iter().chain(known.origin).collect())
    }

    /// Whether someone else has changed `path` since a writer that collects first states began with it. For after a seal.
    pub fn was_disturbed(&self, path: &Path) -> bool {
        let left = self.state_at(path).and_then(|state| state.stamp());
        let found = access::metadata(path).ok().flatten().filter(Metadata::is_file);
        self.disturbed.contains(path) || found.is_some_and(|found| left != Some(Stamp::of(&found)))
    }

    fn note_generated_folder_above(&mut self, path: &Path) {
        if let Some(folder) = self.generated.above(path)
            && self.announced_generated.insert(folder.clone())
        {
            self.pending.push(Line::Generated { folder: folder.as_ref().into() });
        }
    }

    /// Takes in what the turn's own change has left at these paths.
    pub(super) fn observe(&mut self, paths: &[&Path]) -> io::Result<()> {
        self.observe_all(paths, &[])
    }

    /// `vacated` paths are empty now, unless they are among `paths`. A link may stand where their folder was.
    pub(super) fn observe_all(&mut self, paths: &[&Path], vacated: &[PathBuf]) -> io::Result<()> {
        let mut files_before = Vec::new();
        for path in vacated {
            files_before.extend(self.file_at(path));
            self.attach(path, None, Maker::Turn)?;
        }
        for path in paths {
            files_before.extend(self.file_at(path));
            let was_hiding = self.workspace.is_private(path) && self.is_folder(path);
            self.attach(path, access::metadata(path)?, Maker::Turn)?;
            if was_hiding {
                let inside = self.unsealed.keys().filter(|inner| inner.parent() == Some(path));
                for inner in Vec::from_iter(inside.cloned()) {
                    self.attach(&inner, access::metadata(&inner)?, Maker::Turn)?;
                }
            }
        }
        for file in files_before {
            self.forget_if_nameless(file);
        }
        Ok(())
    }

    /// Notes that `found` is at `path`.
    fn attach(&mut self, path: &Path, found: Option<Metadata>, maker: Maker) -> io::Result<()> {
        if let Some(file) = self.file_at(path) {
            self.known(file).names.retain(|name| name.as_os_str() != path.as_os_str());
        }
        let present = match found {
            None => Present::Nothing,
            Some(found) if found.is_file() => Present::File(self.attach_file(path, found, maker)),
            Some(found) => Present::Other(State::of(path, &found, Content::Unknown)?),
        };
        match self.paths.get_mut(path) {
            Some(known) => *known = present,
            None => _ = self.paths.insert(path.into(), present),
        }
        Ok(())
    }

    fn attach_file(&mut self, path: &Path, found: Metadata, maker: Maker) -> FileId {
        let (file, stamp) = (FileId::of(&found), Stamp::of(&found));
        let mut names = vec![path.to_owned()];
        let has_another_writer =
            maker != Maker::Turn && self.has_another_writer(file, path, &found);
        if let Some(known) = self.files.get_mut(&file) {
            let old_stamp = Stamp::of(&known.found);
            let is_as_left = match known.opened {
                Some(_) => !has_another_writer,
                None => old_stamp == stamp,
            };
            if maker == Maker::Turn || is_as_left {
                if known.opened.is_none() && old_stamp != stamp {
                    self.pending.push(Line::Same { was: old_stamp, is: stamp });
                }
                known.found = found;
                known.names.append(&mut names);
                return file;
            }
            names.append(&mut known.names);
            self.stop_watching(file);
        }
        let is_generated = self.workspace.is_private(path) || self.generated.above(path).is_some();
        let origin = (maker == Maker::SomeoneElse).then_some((found.mode(), stamp));
        let known = KnownFile {
            found,
            number: self.new_number(),
            names,
            needs_keeping: maker == Maker::SomeoneElse,
            is_generated,
            origin,
            is_stray: maker == Maker::SomeoneElse && !is_generated,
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
                && (known.opened.is_some() || known.found.mode() != first_mode)
            {
                self.origins_of_removed.insert(file, origin);
            }
        }
    }
}
