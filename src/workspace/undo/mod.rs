//! Recording what each turn changes. The receipt, `/diff` and undo are all made from that one
//! *record*, which the manual calls a checkpoint.
//!
//! Changes become known in one of two ways. The file tools and the file broker *report* each change
//! to the `recorder` just before they make it. For writers that weir cannot observe, a `comparison`
//! scans the workspace before and after. Everything here may block.

mod agent_files;
mod changes;
mod comparison;
mod effect;
mod first_states;
mod git_folder;
mod git_refs;
mod git_summary;
mod history;
mod masks;
mod open_record;
mod plan;
mod record;
mod recorder;
mod restore;
mod revert;
mod saved;
mod state;
pub mod storage;
mod summary;
mod undone_paths;

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

pub(super) use comparison::{WorkspaceSurvey, blobs::content_id_if_same};
pub use first_states::FirstStates;
pub use history::UndoDirection;
pub use recorder::{ChangeError, RecordOptions};
pub use revert::{ConflictChoice, UndoOutcome};

use super::Workspace;
use crate::{
    sandbox::FileOperation,
    session::{ForkOrigin, LogPosition},
    store::Dirs,
    sync::Locked,
    types::{Change, ChangeKind},
};
use comparison::{Comparer, ScanMode, TreeSnapshot};
use effect::NetEffect;
use record::{RecordHeader, UndoLine};
use recorder::Recorder;

/// One conversation's access to the project's checkpoints: it records changes, and undoes them.
///
/// A turn runs from [`Self::begin_turn`] to [`Self::end_turn`]. Within it, each call or job is
/// bracketed by [`Self::begin_tracking`] and [`Self::end_tracking`], and makes its changes through
/// [`Self::perform`]. Records are stored in the state folder, so they outlive the process.
pub struct Checkpoints {
    workspace: Arc<Workspace>,
    dirs: Dirs,
    folder: PathBuf,
    pub(super) began: std::time::SystemTime,
    /// The header of a turn that has begun but has no record yet. It has its own lock, because a
    /// long copy can keep `recording` locked.
    next_turn: Mutex<Option<RecordHeader>>,
    is_in_turn: AtomicBool,
    turns_begun: AtomicU64,
    recording: Mutex<Recording>,
    /// For each session that is a fork, the sessions whose earlier turns are also its own.
    fork_origins: Mutex<BTreeMap<String, Vec<ForkOrigin>>>,
}

/// The mutable state of [`Checkpoints`]: the open record, and who is writing to it.
#[derive(Default)]
struct Recording {
    header: RecordHeader,
    /// The open record's recorder. The first change starts it, so a turn that only reads costs
    /// nothing.
    recorder: Option<Recorder>,
    /// Files that a job still had open for writing when the last record was closed.
    left_open: Vec<PathBuf>,
    /// What jobs have changed since the last receipt, for the next one.
    between_turns: Vec<Change>,
    /// How many running calls and jobs report their changes.
    reporting: usize,
    /// How many running calls and jobs are tracked by comparison.
    compared: usize,
    /// How many batches of changes have included a file.
    batches_with_files: u64,
    comparer: Option<Comparer>,
    /// The snapshot with which the comparison in progress began.
    compared_from: Option<TreeSnapshot>,
    agent_files: agent_files::AgentFiles,
    private_outputs: agent_files::PrivateOutputs,
}

/// How the changes of one call or job become known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tracking {
    /// Each is reported through [`Checkpoints::perform`].
    Reported,
    /// They are found by comparing, which cannot tell them from the user's own.
    Compared,
}

impl Checkpoints {
    /// Opens the project's checkpoints. Nothing is written before the first change.
    pub fn new(workspace: Arc<Workspace>, dirs: &Dirs) -> Self {
        Self {
            folder: dirs.checkpoints(workspace.root()),
            workspace,
            dirs: dirs.clone(),
            began: std::time::SystemTime::now(),
            next_turn: Mutex::default(),
            is_in_turn: false.into(),
            turns_begun: 0.into(),
            recording: Mutex::default(),
            fork_origins: Mutex::default(),
        }
    }

    /// Returns the workspace whose changes are recorded.
    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.workspace
    }

    /// Begins a turn, to which all changes from now on belong. `label` names it in `/undo`.
    pub fn begin_turn(&self, label: String, session: &str, position: LogPosition) {
        let (session, position) = (Some(session.into()), Some(position));
        let header = RecordHeader {
            time: Timestamp::now(),
            label,
            session,
            position,
            ..RecordHeader::default()
        };
        *self.next_turn.locked() = Some(header);
        self.is_in_turn.store(true, Relaxed);
        self.turns_begun.fetch_add(1, Relaxed);
    }

    /// Returns the number of the latest turn, for [`Self::is_in_turn`].
    pub fn turn_number(&self) -> u64 {
        self.turns_begun.load(Relaxed)
    }

    /// Whether the turn with this number is still running. A command can be rolled back only within
    /// its turn, because each turn has its own record.
    pub fn is_in_turn(&self, number: u64) -> bool {
        self.is_in_turn.load(Relaxed) && self.turn_number() == number
    }

    /// Does [`Self::begin_tracking`] for reported changes if that would not block, and returns
    /// whether it did.
    pub fn try_begin_tracking(&self) -> bool {
        self.recording.try_lock().map(|mut recording| recording.reporting += 1).is_ok()
    }

    /// Starts tracking the changes of a call or a job, until [`Self::end_tracking`].
    pub fn begin_tracking(&self, tracking: Tracking, cancel: &CancellationToken) -> io::Result<()> {
        let mut recording = self.recording.locked();
        if tracking == Tracking::Reported {
            recording.reporting += 1;
            return Ok(());
        }
        self.workspace.note_change();
        self.ensure_recorder(&mut recording)?;
        if recording.compared_from.is_none() {
            let snapshot = self.snapshot(&mut recording, ScanMode::WhereChanged, cancel)?.0;
            self.begin_comparison(&mut recording, snapshot)?;
        }
        recording.compared += 1;
        Ok(())
    }

    /// Does [`Self::end_tracking`] for reported changes if there were none and it would not block,
    /// and returns whether it did.
    pub fn try_end_tracking(&self) -> bool {
        let Ok(mut recording) = self.recording.try_lock() else { return false };
        let is_idle = recording.recorder.as_ref().is_none_or(Recorder::is_batch_empty);
        if is_idle {
            recording.reporting -= 1;
        }
        is_idle
    }

    /// Stops tracking a call or a job. Returns what has changed since any call or job last ended.
    pub fn end_tracking(&self, tracking: Tracking) -> io::Result<Vec<Change>> {
        let mut recording = self.recording.locked();
        let switched = self.switch_to_next_turn(&mut recording);
        match tracking {
            Tracking::Reported => recording.reporting -= 1,
            Tracking::Compared => recording.compared -= 1,
        }
        switched?;
        let changes = self.take_new_changes(&mut recording, tracking == Tracking::Compared)?;
        if !self.is_in_turn.load(Relaxed) {
            recording.note_between_turns(changes.clone());
            if !recording.has_writers() {
                self.close_record(&mut recording)?;
            }
        }
        Ok(changes)
    }

    fn take_new_changes(
        &self,
        recording: &mut Recording,
        also_compares: bool,
    ) -> io::Result<Vec<Change>> {
        let differences = self.finish_batch(recording, also_compares)?;
        let Some(recorder) = &recording.recorder else { return Ok(Vec::new()) };
        let mut effect = NetEffect::of_differences(differences, &self.workspace);
        effect.generated_folders = recorder.generated_folders();
        let changes = self.summarise(&effect, &recorder.saved);
        recording.batches_with_files += u64::from(changes.iter().any(Change::is_of_a_file));
        Ok(changes)
    }

    /// Returns a number that grows whenever a call, a hook or a job changes files. It includes what
    /// running jobs have done so far.
    pub fn count_file_changes(&self) -> io::Result<u64> {
        let mut recording = self.recording.locked();
        self.switch_to_next_turn(&mut recording)?;
        let also_compares = recording.compared > 0;
        self.take_new_changes(&mut recording, also_compares)?;
        Ok(recording.batches_with_files)
    }

    /// Records one change, and calls `carry_out` to make it. A change that cannot be recorded is
    /// not made.
    pub fn perform(
        &self,
        operation: FileOperation<'_>,
        options: &mut RecordOptions<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), ChangeError> {
        // Every change passes here, so no rule or approval can let a task reach the user's files.
        if operation.paths().iter().any(|path| self.workspace.is_in_original(path)) {
            let problem = format!("it is {}", super::zones::PROTECTED_ORIGINAL);
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, problem).into());
        }
        let mut recording = self.recording.locked();
        // This is checked under the lock, so that a command which has ended adds nothing after its
        // changes were summarised.
        if options.cancel.is_cancelled() {
            return Err(io::Error::from(io::ErrorKind::Interrupted).into());
        }
        let recorder = self.ensure_recorder(&mut recording).map_err(ChangeError::Unrecorded)?;
        recorder.perform(operation, options, carry_out)
    }

    /// Whether the file at `path` has several hard links, all of which are in the workspace.
    pub fn is_linked_only_within(&self, path: &Path) -> io::Result<bool> {
        self.ensure_recorder(&mut self.recording.locked())?.is_linked_only_within(path)
    }

    /// Returns another path that the turn knows for an open file, after the one that a command
    /// opened it by has been removed.
    pub(super) fn find_name(&self, file: &fs::Metadata) -> Option<PathBuf> {
        self.recording.locked().recorder.as_mut()?.find_name(file)
    }

    /// Scans the workspace for the paths that a command without a file broker must not reach.
    pub(super) fn survey(&self, cancel: &CancellationToken) -> io::Result<WorkspaceSurvey> {
        self.ensure_comparer(&mut self.recording.locked())?.survey(&self.workspace.roots(), cancel)
    }

    /// Ends the turn and returns true, if [`Self::end_turn`] would have nothing to do. It never
    /// waits.
    pub fn try_end_turn(&self) -> bool {
        let Ok(recording) = self.recording.try_lock() else { return false };
        let has_changes = recording.recorder.is_some() || !recording.between_turns.is_empty();
        let is_idle = !has_changes && !recording.has_writers();
        if is_idle {
            self.is_in_turn.store(false, Relaxed);
        }
        is_idle
    }

    /// Ends the turn, and returns its net changes. `irreversible` describes what it did that cannot
    /// be undone.
    pub fn end_turn(&self, irreversible: Vec<String>) -> io::Result<Vec<Change>> {
        let mut recording = self.recording.locked();
        self.is_in_turn.store(false, Relaxed);
        self.switch_to_next_turn(&mut recording)?;
        self.finish_batch(&mut recording, true)?;
        let between_turns = std::mem::take(&mut recording.between_turns);
        let Some(recorder) = &mut recording.recorder else { return Ok(between_turns) };
        for what in irreversible {
            recorder.push_line(UndoLine::Beyond { what });
        }
        recorder.flush()?;
        let effect = self.effect_so_far(recorder)?;
        let changes = self.summarise(&effect, &recorder.saved);
        if !recording.has_writers() {
            self.close_record_with(&mut recording, &effect)?;
        }
        Ok([changes, between_turns].concat())
    }
}

impl Recording {
    fn note_between_turns(&mut self, changes: Vec<Change>) {
        for change in changes {
            if change.kind != Some(ChangeKind::Private) {
                self.between_turns.push(Change { kind: Some(ChangeKind::BetweenTurns), ..change });
            }
        }
    }

    fn has_writers(&self) -> bool {
        self.reporting + self.compared > 0
    }
}
