//! Recording each change just before it is made.
//!
//! The recorder knows only the paths that the turn has touched, so its cost does not grow with the workspace. Each
//! version of a file's bytes gets a number. A move or a change of mode keeps the number and copies nothing, and a
//! version that the turn did not make is kept at the moment when it would be destroyed.

mod git_objects;
mod hard_links;
mod keeping;
mod looking;
mod markers;
mod sealing;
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

pub use keeping::{KeepBy, NotRecorded};
use writers::Opened;

use super::{
    kept::Kept,
    record::{Line, Writer},
    state::{Content, Stamp, State},
    storage::Room,
};
use crate::{
    sandbox::{ForeignWrites, Operation, stays_open_for_writing},
    store::access,
    text,
    workspace::{Workspace, generated::GeneratedFolders},
};

pub struct Recorder {
    workspace: Arc<Workspace>,
    pub writer: Writer,
    pub kept: Kept,
    room: Room,
    paths: HashMap<PathBuf, Present>,
    files: HashMap<FileId, KnownFile>,
    /// The paths touched since the last seal, with what was there at first.
    unsealed: HashMap<PathBuf, Option<State>>,
    /// Lines that must be written before the next change is made.
    pending: Vec<Line>,
    next_number: u64,
    generated: GeneratedFolders,
    announced_generated: HashSet<Arc<Path>>,
    foreign_writes: ForeignWrites,
    /// The files that have been given a watch since the closed ones last gave theirs back.
    newly_watched: Vec<FileId>,
    still_watched: Vec<FileId>,
    began: SystemTime,
    /// The paths that someone else has changed while a writer was at work on them.
    disturbed: HashSet<PathBuf>,
    /// The names of each inode that has several in the workspace. It is looked up at most once between two seals.
    shared_inodes: Option<HashMap<u64, Vec<PathBuf>>>,
    has_renewed_stamps: bool,
    /// The drafts of git objects that commands have begun and not yet put in place.
    object_drafts: HashSet<PathBuf>,
    /// Where each file is that was kept by a link since the last seal. A command may still have it open.
    kept_by_link: HashMap<FileId, PathBuf>,
    /// The first mode and stamp of each removed file whose mode a command may have changed, and which it may still have open.
    origins_of_removed: HashMap<FileId, (u32, Stamp)>,
}

/// How one writer's changes are recorded.
#[derive(Default)]
pub struct Terms<'a> {
    /// The user has agreed to lose old content that does not fit.
    pub may_lose: bool,
    /// Old content must be on the disk itself before the change is made.
    pub must_sync: bool,
    pub cancel: CancellationToken,
    /// Collects what was at each path before this writer first touched it.
    pub first_states: Option<&'a mut BTreeMap<PathBuf, Option<State>>>,
}

/// What the recorder last saw at a path.
#[derive(Clone, PartialEq)]
enum Present {
    Nothing,
    File(FileId),
    Other(State),
}

/// With the time of birth, since an inode's number is soon used again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileId {
    device: u64,
    inode: u64,
    born: Option<SystemTime>,
}

struct KnownFile {
    found: Metadata,
    number: u64,
    names: Vec<PathBuf>,
    /// The turn did not make these bytes, and they have no copy yet.
    needs_keeping: bool,
    /// Its number is from an earlier stretch or record, which may have kept these bytes.
    may_have_a_copy: bool,
    /// A tool can make it again, judged by where it was first seen.
    is_generated: bool,
    /// Neither the turn nor a tool made it, so it does not belong in a generated folder.
    is_stray: bool,
    /// Its mode and its stamp when it was first seen, unless the turn made it.
    origin: Option<(u32, Stamp)>,
    /// Set while a command may have it open for writing.
    opened: Option<Opened>,
}

/// Who put a file where the recorder finds it.
#[derive(Clone, Copy, PartialEq)]
enum Maker {
    Turn,
    SomeoneElse,
}

impl FileId {
    fn of(found: &Metadata) -> Self {
        Self { device: found.dev(), inode: found.ino(), born: found.created().ok() }
    }
}

impl Recorder {
    pub fn new(workspace: Arc<Workspace>, writer: Writer, kept: Kept, room: Room) -> Self {
        Self {
            generated: GeneratedFolders::new(workspace.clone()),
            workspace,
            writer,
            kept,
            room,
            paths: HashMap::default(),
            files: HashMap::default(),
            unsealed: HashMap::default(),
            pending: Vec::new(),
            // A turn and its undos keep their contents in one folder, and must not use the same numbers.
            next_number: u64::from(u32::from_ne_bytes(text::random())) << 20,
            announced_generated: HashSet::default(),
            foreign_writes: ForeignWrites::default(),
            newly_watched: Vec::new(),
            still_watched: Vec::new(),
            disturbed: HashSet::default(),
            // Files get their times from a clock that is up to a tick behind.
            began: SystemTime::now() - Duration::from_millis(10),
            shared_inodes: None,
            kept_by_link: HashMap::default(),
            origins_of_removed: HashMap::default(),
            has_renewed_stamps: false,
            object_drafts: HashSet::default(),
        }
    }

    /// Records an operation, keeps what it would destroy, and then calls `carry_out`.
    pub fn perform(
        &mut self,
        operation: Operation<'_>,
        terms: &mut Terms<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotRecorded> {
        self.workspace.note_change();
        if self.only_adds_git_objects(operation)? {
            carry_out()?;
            self.note_git_objects(operation);
            return Ok(());
        }
        self.catch_up_with_writers();
        if let Some(path) = operation.new_name() {
            self.distrust_planted_marker(path)?;
        }
        match operation {
            Operation::Create(path) | Operation::CreateSymlink(path) => {
                self.look(path, terms)?;
                self.carry_out(terms, None, carry_out)?;
                self.observe(&[path])?;
            }
            Operation::Write(path) => {
                self.write(path, terms, carry_out)?;
                self.note_opened(path);
            }
            Operation::NameOpenFile(path) => {
                self.write(path, terms, carry_out)?;
                self.note_opened_unseen(path);
            }
            Operation::Remove(path) => {
                let file = self.look_with_other_names(path, terms)?;
                self.look_at_what_a_layer_hides(path, terms)?;
                let link = self.keep_if_last_name(path, file, terms)?;
                self.carry_out(terms, link, carry_out)?;
                self.observe(&[path])?;
            }
            Operation::Move { from, to, is_exchange } => {
                self.move_entry(from, to, is_exchange, terms, carry_out)?;
            }
            Operation::Link { from, to } => {
                self.look_with_other_names(from, terms)?;
                self.look(to, terms)?;
                self.carry_out(terms, None, carry_out)?;
                self.observe(&[to])?;
                self.distrust_folders_with_strays(&[to])?;
            }
            Operation::ChangeAttributes(path) => {
                let file = self.look_with_other_names(path, terms)?;
                let file = self.detach_if_linked_outside(path, file, terms)?;
                let twins = self.look_at_names_of_a_pipe(path, terms)?;
                self.carry_out(terms, None, carry_out)?;
                self.pass_over_own_events(file);
                self.observe(&Vec::from_iter(twins.iter().map(PathBuf::as_path).chain([path])))?;
            }
        }
        Ok(())
    }

    /// For undo, which knows what it finds at `path` and what it leaves there, and so gives their numbers.
    pub fn set_back(
        &mut self,
        path: &Path,
        numbers: (Option<u64>, Option<u64>),
        keep_by: Option<KeepBy>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotRecorded> {
        let (found_number, left_number) = numbers;
        // What the turn itself made is not worth failing for on a full disk.
        let mut terms = Terms { may_lose: found_number.is_some(), ..Terms::default() };
        let file = self.look_at_numbered(path, found_number)?;
        let link = match file.zip(keep_by) {
            Some((file, keep_by)) => self.keep(path, file, keep_by, &terms)?,
            None => None,
        };
        self.carry_out(&mut terms, link, carry_out)?;
        if let (Some(file), Some(KeepBy::Copy)) = (file, keep_by) {
            // It was written in place, so its new stamp is not that of the same bytes.
            self.known(file).found = path.symlink_metadata()?;
        }
        self.observe(&[path])?;
        if keep_by.is_some()
            && let Some(file) = self.file_at(path)
        {
            let number = left_number.unwrap_or_else(|| self.new_number());
            let known = self.known(file);
            (known.number, known.needs_keeping) = (number, false);
        }
        Ok(())
    }

    /// Looks at a path whose file, if it has not been seen yet, already has a number.
    fn look_at_numbered(&mut self, path: &Path, number: Option<u64>) -> io::Result<Option<FileId>> {
        let own_number = self.next_number;
        self.next_number = number.unwrap_or(own_number);
        let file = self.look(path, &mut Terms::default());
        if number.is_some() {
            self.next_number = own_number;
            if let Ok(Some(file)) = file {
                self.known(file).may_have_a_copy = true;
            }
        }
        file
    }

    /// Makes a file part of the record without changing it.
    pub fn include(&mut self, path: &Path, number: Option<u64>) -> io::Result<()> {
        self.look_at_numbered(path, number).map(drop)
    }

    pub fn state_at(&self, path: &Path) -> Option<State> {
        match self.paths.get(path)? {
            Present::Nothing => None,
            Present::File(file) => {
                let known = self.files.get(file)?;
                State::of(path, &known.found, Content::Numbered(known.number)).ok()
            }
            Present::Other(state) => Some(state.clone()),
        }
    }

    fn write(
        &mut self,
        path: &Path,
        terms: &mut Terms<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotRecorded> {
        let file = self.look_with_other_names(path, terms)?;
        let file = self.detach_if_linked_outside(path, file, terms)?;
        if let Some(file) = file
            && self.known(file).opened.is_none()
        {
            self.keep(path, file, KeepBy::Copy, terms)?;
            // As the user's database server has its files.
            if stays_open_for_writing(path) == Some(true) {
                self.pending.push(Line::Shared { path: path.into() });
            }
        }
        self.carry_out(terms, None, carry_out)?;
        self.pass_over_own_events(file);
        if file.is_none() {
            self.observe(&[path])?;
        }
        Ok(())
    }

    /// A moved folder is recorded path by path, so that undo can leave what the user adds to it.
    fn move_entry(
        &mut self,
        from: &Path,
        to: &Path,
        is_exchange: bool,
        terms: &mut Terms<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotRecorded> {
        let moved = self.look(from, terms)?;
        let replaced = self.look_with_other_names(to, terms)?;
        self.look_at_what_a_layer_hides(to, terms)?;
        let mut directions = vec![(from, to)];
        if is_exchange {
            directions.push((to, from));
        }
        // The kernel refuses to move a folder into itself or onto one that holds it.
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
            // Where its folder is yet to come, a link may stand that leads elsewhere.
            let has_folder = path.parent().is_some_and(|folder| self.is_folder(folder));
            let found = if has_folder { access::metadata(path)? } else { None };
            self.take_in(path, found, terms)?;
        }
        let is_destroying = !is_exchange && replaced != moved;
        let link = self.keep_if_last_name(to, replaced.filter(|_| is_destroying), terms)?;
        self.carry_out(terms, link, carry_out)?;

        let mut touched = vec![from, to];
        touched.extend(arriving.iter().map(PathBuf::as_path));
        self.observe_all(&touched, &leaving)?;
        self.distrust_folders_with_strays(&touched)?;
        Ok(())
    }

    /// A folder in a toolchain's layer can seem empty and still hold the marks that hide the real folder's files.
    fn look_at_what_a_layer_hides(&mut self, path: &Path, terms: &mut Terms<'_>) -> io::Result<()> {
        if self.workspace.is_private(path) && self.is_folder(path) {
            for (inner, _) in access::descendants(path)? {
                self.look(&path.join(inner), terms)?;
            }
        }
        Ok(())
    }

    /// Writes the pending lines and makes the change. `link` is a file that was kept by a link for its sake.
    fn carry_out(
        &mut self,
        terms: &mut Terms<'_>,
        link: Option<(FileId, PathBuf)>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotRecorded> {
        let mut attempt = || {
            self.flush().map_err(NotRecorded::Unwritten)?;
            if terms.must_sync {
                self.writer.sync().map_err(NotRecorded::Unwritten)?;
            }
            if terms.cancel.is_cancelled() {
                return Err(io::Error::from(io::ErrorKind::Interrupted).into());
            }
            Ok(carry_out()?)
        };
        let outcome = attempt();
        if let (Err(_), Some((file, link))) = (&outcome, link) {
            // The file is still there, and a write to it would reach the kept link too.
            drop(std::fs::remove_file(link));
            self.kept_by_link.remove(&file);
            self.known(file).needs_keeping = true;
        }
        outcome
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            self.writer.append(&self.pending)?;
            self.has_renewed_stamps |=
                self.pending.iter().any(|line| matches!(line, Line::Same { .. }));
            self.pending.clear();
        }
        Ok(())
    }

    pub fn is_sealed(&self) -> bool {
        self.unsealed.is_empty()
    }

    /// Whether the record says of some file that its stamp has changed and its bytes have not.
    pub fn has_renewed_stamps(&self) -> bool {
        self.has_renewed_stamps
    }

    pub fn generated_folders(&self) -> Vec<PathBuf> {
        self.announced_generated.iter().map(|folder| folder.to_path_buf()).collect()
    }

    pub fn note(&mut self, line: Line) {
        self.pending.push(line);
    }

    fn new_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    fn file_at(&self, path: &Path) -> Option<FileId> {
        if let Present::File(file) = self.paths.get(path)? { Some(*file) } else { None }
    }

    fn is_folder(&self, path: &Path) -> bool {
        matches!(self.paths.get(path), Some(Present::Other(state)) if state.is_folder())
    }

    fn known(&mut self, file: FileId) -> &mut KnownFile {
        self.files.get_mut(&file).expect("a file is known for as long as it has a name")
    }
}
