//! Telling the files and modes that this conversation has made from the user's. It need not be kept from its own.

use std::{
    collections::{HashMap, HashSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    Checkpoints, Progress,
    record::{Line, Record},
    state::{Difference, Differences, Stamp, State},
};
use crate::{
    sandbox::Sought,
    store::access,
    sync::Locked,
    workspace::{
        secrets::READABLE_BY_OTHERS,
        zones::{Region, sought_at},
    },
};

/// What a conversation's records say of its files, as far as they have been read.
#[derive(Default)]
pub struct OwnFiles {
    session: Option<String>,
    /// The versions of files that it has made from nothing.
    made: HashSet<Stamp>,
    /// Those that only their owner may read because of what it did.
    made_private: HashSet<Stamp>,
    /// The closed records that have been read or passed over, and the open one with its size when it was read.
    closed_records: HashSet<String>,
    open_record: Option<(String, u64)>,
}

/// The files that comparisons have seen become readable by their owner alone, each as it was then.
#[derive(Default)]
pub struct PrivateOutputs(HashMap<PathBuf, Stamp>);

/// The files of the user's that one record has touched. What takes the place of one, or is one under another name, is one too.
#[derive(Default)]
struct Lineage<'a> {
    paths: HashSet<&'a PathBuf>,
    inodes: HashSet<u64>,
}

impl Checkpoints {
    /// For a file that seems secret: whether it does only because of what this conversation has done.
    pub(in crate::workspace) fn is_secret_only_by_own_doing(
        &self,
        region: Region,
        file: &Sought<'_>,
    ) -> bool {
        let found = match file.opened {
            Some(opened) => opened.metadata().ok(),
            None => access::metadata(file.path).ok().flatten(),
        };
        let Some(found) = found else { return false };
        // A file of the user's lives on in the record when a command removes it, so this one was a command's own.
        if found.nlink() == 0 && found.created().is_ok_and(|born| born >= self.began) {
            return !self.is_secret_with_usual_mode(region, file);
        }
        let mut progress = self.progress.locked();
        let recorder = progress.recorder.as_mut();
        let origins = recorder.and_then(|recorder| recorder.origins_of_unsealed(file.path, &found));
        if origins.as_ref().is_some_and(Vec::is_empty) {
            return true;
        }
        self.read_own_files(&mut progress);
        let own = &progress.own_files;
        let stamp = Stamp::of(&found);
        let comes_from = |is_own: &dyn Fn(u32, &Stamp) -> bool| {
            origins
                .as_ref()
                .is_some_and(|origins| origins.iter().all(|(mode, stamp)| is_own(*mode, stamp)))
        };
        if own.made.contains(&stamp) || comes_from(&|_, stamp| own.made.contains(stamp)) {
            return true;
        }
        let has_own_mode = own.made_private.contains(&stamp)
            || comes_from(&|mode, stamp| !is_private(mode) || own.made_private.contains(stamp));
        drop(progress);
        has_own_mode && !self.is_secret_with_usual_mode(region, file)
    }

    /// For a secret file where no broker says who made it. Programs save their output through files that only they may read.
    pub(in crate::workspace) fn is_secret_only_by_a_new_mode(&self, path: &Path) -> bool {
        let Ok(found) = path.metadata() else { return false };
        let name_as_asked = self.workspace.name_of_secret_link_to(path);
        let file = Sought { name_as_asked, ..sought_at(path, &found) };
        let is_output =
            self.progress.locked().private_outputs.0.get(path) == Some(&Stamp::of(&found));
        is_output && !self.is_secret_with_usual_mode(self.workspace.region(path), &file)
    }

    fn is_secret_with_usual_mode(&self, region: Region, file: &Sought<'_>) -> bool {
        self.workspace.is_secret(region, &Sought { mode: file.mode | READABLE_BY_OTHERS, ..*file })
    }

    fn read_own_files(&self, progress: &mut Progress) {
        let next_session = self.next_turn.locked().as_ref().map(|heading| heading.session.clone());
        let session = next_session.unwrap_or_else(|| progress.heading.session.clone());
        let open = progress
            .recorder
            .as_ref()
            .map(|recorder| (recorder.writer.id(), recorder.writer.size()));
        let own = &mut progress.own_files;
        if own.session != session {
            *own = OwnFiles { session, ..OwnFiles::default() };
        }
        for id in Record::ids(&self.folder) {
            let is_new = match &open {
                Some((open_id, _)) if *open_id == id => own.open_record != open,
                _ => own.closed_records.insert(id.clone()),
            };
            let is_of_this_session = || {
                Record::heading(&self.folder, &id).is_ok_and(|heading| {
                    heading.session.is_some() && heading.session == own.session
                })
            };
            if is_new
                && is_of_this_session()
                && let Ok(record) = Record::read(&self.folder, &id)
            {
                own.take_in(&record);
            }
        }
        own.open_record = open;
    }
}

impl OwnFiles {
    fn take_in(&mut self, record: &Record) {
        let mut users = Lineage::default();
        let mut users_private = Lineage::default();
        let file_in =
            |state: &Option<State>| Some((state.as_ref()?.mode, state.as_ref()?.stamp()?));
        for line in &record.lines {
            match line {
                Line::Was { path, state } if let Some((mode, stamp)) = file_in(state) => {
                    if !self.made.contains(&stamp) {
                        users.add(&path.0, stamp);
                    }
                    if is_private(mode) && !self.made_private.contains(&stamp) {
                        users_private.add(&path.0, stamp);
                    }
                }
                Line::Shared { path } => _ = users.paths.insert(&path.0),
                Line::Now { path, state } if let Some((mode, stamp)) = file_in(state) => {
                    if !users.has(&path.0, stamp) {
                        self.made.insert(stamp);
                    }
                    if is_private(mode) && !users_private.has(&path.0, stamp) {
                        self.made_private.insert(stamp);
                    }
                }
                _ => {}
            }
        }
    }
}

impl PrivateOutputs {
    /// To be called before a comparison, which would not show what the user has written since the last.
    pub fn forget_changed_files(&mut self) {
        self.0.retain(|path, stamp| path.metadata().is_ok_and(|found| Stamp::of(&found) == *stamp));
    }

    pub fn take_in(&mut self, differences: &Differences) {
        let is_private_file = |state: &State| state.content().is_some() && is_private(state.mode);
        for (path, Difference { before, after }) in differences {
            let was_users =
                before.as_ref().is_some_and(is_private_file) && !self.0.contains_key(path);
            if after.as_ref().is_some_and(is_private_file)
                && !was_users
                && let Ok(found) = path.metadata()
            {
                self.0.insert(path.clone(), Stamp::of(&found));
            }
        }
    }
}

impl<'a> Lineage<'a> {
    fn add(&mut self, path: &'a PathBuf, stamp: Stamp) {
        self.paths.insert(path);
        self.inodes.insert(stamp.inode);
    }

    fn has(&self, path: &PathBuf, stamp: Stamp) -> bool {
        self.paths.contains(path) || self.inodes.contains(&stamp.inode)
    }
}

fn is_private(mode: u32) -> bool {
    mode & READABLE_BY_OTHERS == 0
}
