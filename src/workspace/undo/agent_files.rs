//! Telling the files and permissions that this conversation has made from the user's. A file that
//! looks secret only because of the agent's own work need not be withheld from it.

use std::{
    collections::{HashMap, HashSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    Checkpoints, Recording,
    record::{UndoLine, UndoRecord},
    state::{FileStamp, PathDifference, PathDifferences, PathState},
};
use crate::{
    sandbox::FileToRead,
    store::access,
    sync::Locked,
    workspace::{
        secrets::READABLE_BY_OTHERS,
        zones::{Region, describe_file},
    },
};

/// The files that a conversation has made, according to those of its records that have been read.
#[derive(Default)]
pub struct AgentFiles {
    session: Option<String>,
    /// The stamps of the files that it has created from nothing.
    made: HashSet<FileStamp>,
    /// The stamps of the files that are private to their owner because of what it did.
    made_private: HashSet<FileStamp>,
    /// The ids of the closed records that have been read or skipped.
    closed_records: HashSet<String>,
    /// The id of the open record, and its size when it was read.
    open_record: Option<(String, u64)>,
}

/// The user's files that one record has touched. A file that replaces one, or is one under another
/// name, counts too.
#[derive(Default)]
struct UserFiles<'a> {
    paths: HashSet<&'a PathBuf>,
    inodes: HashSet<u64>,
}

impl Checkpoints {
    /// Whether a file that seems secret does so only because of what this conversation has done.
    pub(in crate::workspace) fn is_secret_only_through_agent(
        &self,
        region: Region,
        file: &FileToRead<'_>,
    ) -> bool {
        let metadata = match file.opened {
            Some(opened) => opened.metadata().ok(),
            None => access::metadata(file.path).ok().flatten(),
        };
        let Some(metadata) = metadata else { return false };
        // A user's file keeps a link in the saved contents when it is removed. This one has none,
        // so a command made it.
        if metadata.nlink() == 0 && metadata.created().is_ok_and(|created| created >= self.began) {
            return !self.is_secret_ignoring_mode(region, file);
        }
        let mut recording = self.recording.locked();
        let recorder = recording.recorder.as_mut();
        let origins = recorder.and_then(|recorder| recorder.origins_in_batch(file.path, &metadata));
        if origins.as_ref().is_some_and(Vec::is_empty) {
            return true;
        }
        self.update_agent_files(&mut recording);
        let own = &recording.agent_files;
        let stamp = FileStamp::of(&metadata);
        let comes_from = |is_own: &dyn Fn(u32, &FileStamp) -> bool| {
            origins.as_ref().is_some_and(|all| all.iter().all(|(mode, stamp)| is_own(*mode, stamp)))
        };
        if own.made.contains(&stamp) || comes_from(&|_, stamp| own.made.contains(stamp)) {
            return true;
        }
        let has_own_mode = own.made_private.contains(&stamp)
            || comes_from(&|mode, stamp| !is_private(mode) || own.made_private.contains(stamp));
        drop(recording);
        has_own_mode && !self.is_secret_ignoring_mode(region, file)
    }

    /// Whether this conversation created the file at `path`, and nobody else has changed it since.
    pub fn is_made_by_agent(&self, path: &Path) -> bool {
        let Ok(metadata) = path.metadata() else { return false };
        let mut recording = self.recording.locked();
        self.update_agent_files(&mut recording);
        recording.agent_files.made.contains(&FileStamp::of(&metadata))
    }

    /// Returns the stamps of the files that a session has created from nothing.
    pub(super) fn files_made_by(&self, session: &str) -> HashSet<FileStamp> {
        let mut files = AgentFiles::default();
        for id in UndoRecord::ids(&self.folder) {
            if let Some(record) = self.record_of_session(&id, session) {
                files.add_record(&record);
            }
        }
        files.made
    }

    fn record_of_session(&self, id: &str, session: &str) -> Option<UndoRecord> {
        let header = UndoRecord::read_header(&self.folder, id).ok()?;
        self.is_of_session(&header, session).then(|| UndoRecord::read(&self.folder, id).ok())?
    }

    /// Whether a file seems secret only because of permissions that it got during a comparison.
    ///
    /// This is for commands without a file broker, where weir cannot see who made a file. Programs
    /// often save their output through temporary files that only the owner may read.
    pub(in crate::workspace) fn is_private_output(&self, path: &Path) -> bool {
        let Ok(metadata) = path.metadata() else { return false };
        let name_as_asked = self.workspace.name_of_secret_link_to(path);
        let file = FileToRead { requested_name: name_as_asked, ..describe_file(path, &metadata) };
        let is_output =
            self.recording.locked().private_outputs.0.get(path) == Some(&FileStamp::of(&metadata));
        is_output && !self.is_secret_ignoring_mode(self.workspace.region(path), &file)
    }

    fn is_secret_ignoring_mode(&self, region: Region, file: &FileToRead<'_>) -> bool {
        self.workspace
            .is_secret(region, &FileToRead { mode: file.mode | READABLE_BY_OTHERS, ..*file })
    }

    /// Updates the conversation's [`AgentFiles`] from the records that are new or have grown.
    fn update_agent_files(&self, recording: &mut Recording) {
        let next_session = self.next_turn.locked().as_ref().map(|header| header.session.clone());
        let session = next_session.unwrap_or_else(|| recording.header.session.clone());
        let writer = recording.recorder.as_ref().map(|recorder| &recorder.writer);
        let open = writer.map(|writer| (writer.id(), writer.size()));
        let own = &mut recording.agent_files;
        if own.session != session {
            *own = AgentFiles { session, ..AgentFiles::default() };
        }
        for id in UndoRecord::ids(&self.folder) {
            let is_new = match &open {
                Some((open_id, _)) if *open_id == id => own.open_record != open,
                _ => own.closed_records.insert(id.clone()),
            };
            if is_new
                && let Some(session) = &own.session
                && let Some(record) = self.record_of_session(&id, session)
            {
                own.add_record(&record);
            }
        }
        own.open_record = open;
    }
}

impl AgentFiles {
    fn add_record(&mut self, record: &UndoRecord) {
        let mut user_files = UserFiles::default();
        let mut private_user_files = UserFiles::default();
        let file_in =
            |state: &Option<PathState>| Some((state.as_ref()?.mode, state.as_ref()?.stamp()?));
        for line in &record.lines {
            match line {
                UndoLine::Was { path, state } if let Some((mode, stamp)) = file_in(state) => {
                    if !self.made.contains(&stamp) {
                        user_files.add(&path.0, stamp);
                    }
                    if is_private(mode) && !self.made_private.contains(&stamp) {
                        private_user_files.add(&path.0, stamp);
                    }
                }
                UndoLine::Shared { path } => _ = user_files.paths.insert(&path.0),
                UndoLine::Now { path, state } if let Some((mode, stamp)) = file_in(state) => {
                    if !user_files.has(&path.0, stamp) {
                        self.made.insert(stamp);
                    }
                    if is_private(mode) && !private_user_files.has(&path.0, stamp) {
                        self.made_private.insert(stamp);
                    }
                }
                _ => {}
            }
        }
    }
}

/// The files that became private to their owner during a comparison, each with its stamp at the
/// time.
#[derive(Default)]
pub struct PrivateOutputs(HashMap<PathBuf, FileStamp>);

impl PrivateOutputs {
    /// Forgets the files that have changed since they were added. Call it before a comparison,
    /// which would not show what the user has written since the last one.
    pub fn forget_changed_files(&mut self) {
        self.0.retain(|path, stamp| {
            path.metadata().is_ok_and(|metadata| FileStamp::of(&metadata) == *stamp)
        });
    }

    /// Adds the files that a comparison has found to have become private.
    pub fn add_differences(&mut self, differences: &PathDifferences) {
        let is_private_file =
            |state: &PathState| state.content().is_some() && is_private(state.mode);
        for (path, PathDifference { before, after }) in differences {
            let was_private_before =
                before.as_ref().is_some_and(is_private_file) && !self.0.contains_key(path);
            if after.as_ref().is_some_and(is_private_file)
                && !was_private_before
                && let Ok(metadata) = path.metadata()
            {
                self.0.insert(path.clone(), FileStamp::of(&metadata));
            }
        }
    }
}

impl<'a> UserFiles<'a> {
    fn add(&mut self, path: &'a PathBuf, stamp: FileStamp) {
        self.paths.insert(path);
        self.inodes.insert(stamp.inode);
    }

    fn has(&self, path: &PathBuf, stamp: FileStamp) -> bool {
        self.paths.contains(path) || self.inodes.contains(&stamp.inode)
    }
}

fn is_private(mode: u32) -> bool {
    mode & READABLE_BY_OTHERS == 0
}
