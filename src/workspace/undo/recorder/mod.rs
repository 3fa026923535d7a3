//! Recording each change just before it is made.
//!
//! The recorder knows only the paths that the turn has touched, so its cost does not grow with the
//! workspace. Each version of a file's bytes gets a *content number*. A move or a change of
//! permissions keeps the number and copies nothing. A version that the turn did not make is saved
//! just before it would be destroyed.
//!
//! Changes are recorded in *batches*. A path gets a `Was` line when a batch first touches it, and a
//! `Now` line when the batch is finished, which happens whenever a call or a job ends.

mod batches;
mod git_objects;
mod hard_links;
mod markers;
mod observing;
mod saving;
mod writers;

use std::{
    collections::BTreeMap,
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use foldhash::{HashMap, HashSet};
use tokio_util::sync::CancellationToken;

pub use saving::{ChangeError, SaveBy};
use writers::OpenForWriting;

use super::{
    record::{RecordWriter, UndoLine},
    saved::SavedContents,
    state::{ContentId, FileStamp, PathState},
    storage::StorageQuota,
};
use crate::{
    sandbox::{FileOperation, WriteWatcher, stays_open_for_writing},
    store::access,
    text,
    workspace::{Workspace, generated::GeneratedFolders},
};

/// The writer of one open record.
///
/// It remembers what is at each path that the turn has touched, saves old contents, and notices
/// when someone else changes the same files. [`Self::perform`] runs for every change that a command
/// makes, so it must stay cheap.
pub struct Recorder {
    workspace: Arc<Workspace>,
    pub writer: RecordWriter,
    pub saved: SavedContents,
    quota: StorageQuota,
    paths: HashMap<PathBuf, LastSeen>,
    files: HashMap<FileId, KnownFile>,
    /// The paths that the current batch has touched, each with its state before that.
    batch: HashMap<PathBuf, Option<PathState>>,
    /// Lines that must be written before the next change is made.
    pending: Vec<UndoLine>,
    next_number: u64,
    generated: GeneratedFolders,
    /// The generated folders that the record already has a line for.
    announced_generated: HashSet<Arc<Path>>,
    foreign_writes: WriteWatcher,
    /// The files that have got an inotify watch since the watches of closed files were last
    /// released.
    newly_watched: Vec<FileId>,
    still_watched: Vec<FileId>,
    began: SystemTime,
    /// The paths that someone else has changed while a command was working on them.
    disturbed: HashSet<PathBuf>,
    /// The paths of each inode that has several in the workspace. They are looked up at most once
    /// per batch.
    shared_inodes: Option<HashMap<u64, Vec<PathBuf>>>,
    has_renewed_stamps: bool,
    /// The temporary files for git objects that commands have begun and not yet renamed.
    object_drafts: HashSet<PathBuf>,
    /// The saved link of each file that this batch has saved by a hard link. A command may still
    /// have the file open.
    saved_by_link: HashMap<FileId, PathBuf>,
    /// The original mode and stamp of each removed file whose mode a command may have changed, and
    /// which it may still have open.
    origins_of_removed: HashMap<FileId, (u32, FileStamp)>,
}

/// Options for recording one writer's changes.
#[derive(Default)]
pub struct RecordOptions<'a> {
    /// Whether the user has agreed to lose old content that there is no room to save.
    pub may_lose: bool,
    /// Whether old content must be flushed to the disk before the change is made.
    pub must_sync: bool,
    pub cancel: CancellationToken,
    /// Where to collect the state of each path before this writer first touched it.
    pub first_states: Option<&'a mut BTreeMap<PathBuf, Option<PathState>>>,
}

/// What the recorder last saw at a path.
#[derive(Clone, PartialEq)]
enum LastSeen {
    Nothing,
    File(FileId),
    Other(PathState),
}

/// The identity of a file. It includes the creation time, because inode numbers are soon reused.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileId {
    device: u64,
    inode: u64,
    created: Option<SystemTime>,
}

/// What the recorder knows about one file, under all its hard links.
struct KnownFile {
    metadata: Metadata,
    /// The content number of its current bytes.
    number: u64,
    names: Vec<PathBuf>,
    /// Whether its bytes must be saved before they are destroyed: the turn did not make them, and
    /// they have no copy yet.
    needs_saving: bool,
    /// Whether its number is from an earlier batch or record, which may have saved these bytes.
    may_have_a_copy: bool,
    /// Whether a tool can create it again, judged by where it was first seen.
    is_generated: bool,
    /// Whether neither the turn nor a tool made it, so that it does not belong in a generated
    /// folder.
    is_user_file: bool,
    /// Its mode and its stamp when it was first seen, unless the turn made it.
    origin: Option<(u32, FileStamp)>,
    /// Set while a command may have it open for writing.
    opened: Option<OpenForWriting>,
}

/// Who put a file where the recorder finds it.
#[derive(Clone, Copy, PartialEq)]
enum Maker {
    Turn,
    SomeoneElse,
}

impl FileId {
    fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino(), created: metadata.created().ok() }
    }
}

impl Recorder {
    /// Creates a recorder that appends to `writer`.
    pub fn new(
        workspace: Arc<Workspace>,
        writer: RecordWriter,
        saved: SavedContents,
        quota: StorageQuota,
    ) -> Self {
        Self {
            generated: GeneratedFolders::new(workspace.clone()),
            workspace,
            writer,
            saved,
            quota,
            paths: HashMap::default(),
            files: HashMap::default(),
            batch: HashMap::default(),
            pending: Vec::new(),
            // A turn and its undos save contents in one folder, so each starts at a random number.
            next_number: u64::from(u32::from_ne_bytes(text::random_bytes())) << 20,
            announced_generated: HashSet::default(),
            foreign_writes: WriteWatcher::default(),
            newly_watched: Vec::new(),
            still_watched: Vec::new(),
            disturbed: HashSet::default(),
            // Files get their times from a clock that is up to a tick behind.
            began: SystemTime::now() - Duration::from_millis(10),
            shared_inodes: None,
            saved_by_link: HashMap::default(),
            origins_of_removed: HashMap::default(),
            has_renewed_stamps: false,
            object_drafts: HashSet::default(),
        }
    }

    /// Records an operation, saves what it would destroy, and then calls `carry_out`.
    pub fn perform(
        &mut self,
        operation: FileOperation<'_>,
        options: &mut RecordOptions<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), ChangeError> {
        self.workspace.note_change();
        if self.only_adds_git_objects(operation)? {
            carry_out()?;
            self.note_git_objects(operation);
            return Ok(());
        }
        self.catch_up_with_writers();
        if let Some(path) = operation.created_path() {
            self.distrust_planted_marker(path)?;
        }
        match operation {
            FileOperation::Create(path) | FileOperation::CreateSymlink(path) => {
                self.record_path(path, options)?;
                self.flush_and_carry_out(options, None, carry_out)?;
                self.observe(&[path])?;
            }
            FileOperation::Write(path) => {
                self.write(path, options, carry_out)?;
                self.note_opened(path);
            }
            FileOperation::NameOpenFile(path) => {
                self.write(path, options, carry_out)?;
                self.note_opened_earlier(path);
            }
            FileOperation::Remove(path) => {
                let file = self.record_with_links(path, options)?;
                self.record_whiteouts(path, options)?;
                let link = self.save_if_last_name(path, file, options)?;
                self.flush_and_carry_out(options, link, carry_out)?;
                self.observe(&[path])?;
            }
            FileOperation::Move { from, to, is_exchange } => {
                self.move_entry(from, to, is_exchange, options, carry_out)?;
            }
            FileOperation::Link { from, to } => {
                self.record_with_links(from, options)?;
                self.record_path(to, options)?;
                self.flush_and_carry_out(options, None, carry_out)?;
                self.observe(&[to])?;
                self.distrust_folders_with_user_files(&[to])?;
            }
            FileOperation::ChangeAttributes(path) => {
                let file = self.record_with_links(path, options)?;
                let file = self.detach_if_linked_outside(path, file, options)?;
                let other_names = self.record_pipe_links(path, options)?;
                self.flush_and_carry_out(options, None, carry_out)?;
                self.skip_own_events(file);
                self.observe(&Vec::from_iter(
                    other_names.iter().map(PathBuf::as_path).chain([path]),
                ))?;
            }
        }
        Ok(())
    }

    /// Records one step of an undo, and calls `carry_out` to make it.
    ///
    /// `numbers` has the content numbers at `path` before and after, which undo already knows.
    /// `save_by` says how to save the file there, and is `None` if the step destroys no content.
    pub fn perform_restore(
        &mut self,
        path: &Path,
        numbers: (Option<u64>, Option<u64>),
        save_by: Option<SaveBy>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), ChangeError> {
        let (old_number, new_number) = numbers;
        // Content that the turn itself made is not worth failing for on a full disk.
        let mut options =
            RecordOptions { may_lose: old_number.is_some(), ..RecordOptions::default() };
        let file = self.record_numbered(path, old_number)?;
        let link = match file.zip(save_by) {
            Some((file, save_by)) => self.save(path, file, save_by, &options)?,
            None => None,
        };
        self.flush_and_carry_out(&mut options, link, carry_out)?;
        if let (Some(file), Some(SaveBy::Copy)) = (file, save_by) {
            // The file was written in place, so its new stamp must not be recorded as having the
            // old bytes.
            self.known(file).metadata = path.symlink_metadata()?;
        }
        self.observe(&[path])?;
        if save_by.is_some()
            && let Some(file) = self.file_at(path)
        {
            let number = new_number.unwrap_or_else(|| self.new_number());
            let known = self.known(file);
            known.number = number;
            known.needs_saving = false;
        }
        Ok(())
    }

    /// Records what is at `path`. If that is a file that the recorder has not seen, it gets
    /// `number`.
    fn record_numbered(&mut self, path: &Path, number: Option<u64>) -> io::Result<Option<FileId>> {
        let own_number = self.next_number;
        self.next_number = number.unwrap_or(own_number);
        let file = self.record_path(path, &mut RecordOptions::default());
        if number.is_some() {
            self.next_number = own_number;
            if let Ok(Some(file)) = file {
                self.known(file).may_have_a_copy = true;
            }
        }
        file
    }

    /// Adds a file to the record without changing it.
    pub fn include(&mut self, path: &Path, number: Option<u64>) -> io::Result<()> {
        self.record_numbered(path, number).map(drop)
    }

    /// Returns the state in which the recorder last saw `path`.
    pub fn state_at(&self, path: &Path) -> Option<PathState> {
        match self.paths.get(path)? {
            LastSeen::Nothing => None,
            LastSeen::File(file) => {
                let known = self.files.get(file)?;
                PathState::of(path, &known.metadata, ContentId::Numbered(known.number)).ok()
            }
            LastSeen::Other(state) => Some(state.clone()),
        }
    }

    fn write(
        &mut self,
        path: &Path,
        options: &mut RecordOptions<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), ChangeError> {
        let file = self.record_with_links(path, options)?;
        let file = self.detach_if_linked_outside(path, file, options)?;
        if let Some(file) = file
            && self.known(file).opened.is_none()
        {
            self.save(path, file, SaveBy::Copy, options)?;
            // Someone else already has it open for writing, as a database server would.
            if stays_open_for_writing(path) == Some(true) {
                self.pending.push(UndoLine::Shared { path: path.into() });
            }
        }
        self.flush_and_carry_out(options, None, carry_out)?;
        self.skip_own_events(file);
        if file.is_none() {
            self.observe(&[path])?;
        }
        Ok(())
    }

    /// Records a rename. A moved folder is recorded path by path, so that undo can leave what the
    /// user adds to it.
    fn move_entry(
        &mut self,
        from: &Path,
        to: &Path,
        is_exchange: bool,
        options: &mut RecordOptions<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), ChangeError> {
        let moved = self.record_path(from, options)?;
        let replaced = self.record_with_links(to, options)?;
        self.record_whiteouts(to, options)?;
        let mut directions = vec![(from, to)];
        if is_exchange {
            directions.push((to, from));
        }
        // The kernel refuses to move a folder into itself or onto one that contains it.
        directions.retain(|(source, _)| {
            self.is_folder(source) && !from.starts_with(to) && !to.starts_with(from)
        });
        let mut leaving = Vec::new();
        let mut arriving = Vec::new();
        for (source, target) in directions {
            for (inner, _) in access::descendants(source)? {
                leaving.push(source.join(&inner));
                arriving.push(target.join(inner));
            }
        }
        for path in leaving.iter().chain(&arriving) {
            // If the path's folder does not exist yet, a link that leads elsewhere may be in its
            // place.
            let has_folder = path.parent().is_some_and(|folder| self.is_folder(folder));
            let metadata = if has_folder { access::metadata(path)? } else { None };
            self.record_metadata(path, metadata, options)?;
        }
        let is_destroying = !is_exchange && replaced != moved;
        let link = self.save_if_last_name(to, replaced.filter(|_| is_destroying), options)?;
        self.flush_and_carry_out(options, link, carry_out)?;

        let mut touched = vec![from, to];
        touched.extend(arriving.iter().map(PathBuf::as_path));
        self.observe_move(&touched, &leaving)?;
        self.distrust_folders_with_user_files(&touched)?;
        Ok(())
    }

    /// Records the contents of a folder in a private layer. It can seem empty and still contain
    /// whiteouts, the entries that hide the real folder's files.
    fn record_whiteouts(&mut self, path: &Path, options: &mut RecordOptions<'_>) -> io::Result<()> {
        if self.workspace.is_in_private_layer(path) && self.is_folder(path) {
            for (inner, _) in access::descendants(path)? {
                self.record_path(&path.join(inner), options)?;
            }
        }
        Ok(())
    }

    /// Writes the pending lines and makes the change. `link` is the file that was saved by a hard
    /// link for this change, if any.
    fn flush_and_carry_out(
        &mut self,
        options: &mut RecordOptions<'_>,
        link: Option<(FileId, PathBuf)>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), ChangeError> {
        let mut attempt = || {
            self.flush().map_err(ChangeError::Unrecorded)?;
            if options.must_sync {
                self.writer.sync().map_err(ChangeError::Unrecorded)?;
            }
            if options.cancel.is_cancelled() {
                return Err(io::Error::from(io::ErrorKind::Interrupted).into());
            }
            Ok(carry_out()?)
        };
        let outcome = attempt();
        if let (Err(_), Some((file, link))) = (&outcome, link) {
            // The file is still there, and a write to it would change the saved link too.
            drop(std::fs::remove_file(link));
            self.saved_by_link.remove(&file);
            self.known(file).needs_saving = true;
        }
        outcome
    }

    /// Writes the pending lines to the record.
    pub fn flush(&mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            self.writer.append(&self.pending)?;
            self.has_renewed_stamps |=
                self.pending.iter().any(|line| matches!(line, UndoLine::Same { .. }));
            self.pending.clear();
        }
        Ok(())
    }

    /// Whether no path has been touched since the last batch was finished.
    pub fn is_batch_empty(&self) -> bool {
        self.batch.is_empty()
    }

    /// Whether the record says that some file has a new stamp but the same bytes.
    pub fn has_renewed_stamps(&self) -> bool {
        self.has_renewed_stamps
    }

    /// Returns the generated folders in which the turn has touched a path.
    pub fn generated_folders(&self) -> Vec<PathBuf> {
        self.announced_generated.iter().map(|folder| folder.to_path_buf()).collect()
    }

    /// Queues a line, which the next [`Self::flush`] writes.
    pub fn push_line(&mut self, line: UndoLine) {
        self.pending.push(line);
    }

    fn new_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    fn file_at(&self, path: &Path) -> Option<FileId> {
        if let LastSeen::File(file) = self.paths.get(path)? { Some(*file) } else { None }
    }

    fn number_at(&self, path: &Path) -> Option<u64> {
        Some(self.files.get(&self.file_at(path)?)?.number)
    }

    fn is_folder(&self, path: &Path) -> bool {
        matches!(self.paths.get(path), Some(LastSeen::Other(state)) if state.is_folder())
    }

    fn known(&mut self, file: FileId) -> &mut KnownFile {
        self.files.get_mut(&file).expect("a file is known for as long as it has a name")
    }
}
