//! One record of what each turn has changed, from which the receipt, `/diff` and undo are all made.
//!
//! File tools and the broker of confined commands report each change before they make it. For writers that weir cannot
//! follow, the workspace is compared before and after. Everything here may block.

mod comparison;
mod effect;
mod git_folder;
mod git_news;
mod git_refs;
mod history;
mod kept;
mod masks;
mod own_files;
mod plan;
mod record;
mod recorder;
mod restore;
mod state;
pub mod storage;
mod summary;
mod take_back;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

pub(super) use comparison::Survey;
pub use history::Direction;
pub use recorder::{NotRecorded, Terms};
pub use summary::FileDiff;
pub use take_back::{Decision, Undone};

use super::Workspace;
use crate::{
    sandbox::{self, Operation},
    session::Position,
    store::Dirs,
    sync::Locked,
    text,
    types::{Change, ChangeKind},
};
use comparison::{Comparer, Look, Snapshot};
use effect::Effect;
use kept::Kept;
use record::{By, Heading, Line, Record, Writer};
use recorder::Recorder;
use state::{Differences, State};
use storage::Room;

/// The record of one project's changes.
pub struct Checkpoints {
    workspace: Arc<Workspace>,
    dirs: Dirs,
    folder: PathBuf,
    began: std::time::SystemTime,
    /// A turn that has begun and has no record yet. It has a lock of its own, since a long copy holds the other.
    next_turn: Mutex<Option<Heading>>,
    is_in_turn: AtomicBool,
    turns_begun: AtomicU64,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    heading: Heading,
    /// Started by the first change, so that a turn which only looks costs nothing.
    recorder: Option<Recorder>,
    /// Files that a job still had open for writing when the last record was closed.
    left_open: Vec<PathBuf>,
    /// What jobs have changed since the last receipt, for the next one.
    between_turns: Vec<Change>,
    /// How many calls and jobs are being followed in each way.
    reporting: usize,
    compared: usize,
    comparer: Option<Comparer>,
    /// The snapshot from which a comparison is under way.
    compared_from: Option<Snapshot>,
    own_files: own_files::OwnFiles,
    private_outputs: own_files::PrivateOutputs,
}

/// How the changes of one call or job become known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tracking {
    /// Each is reported through [`Checkpoints::perform`].
    Reported,
    /// They are found by comparing, which cannot tell them from the user's own.
    Compared,
}

/// What was at each path before one command first changed it.
#[derive(Default, Clone)]
pub struct FirstStates(BTreeMap<PathBuf, Option<State>>);

impl FirstStates {
    pub fn collector(&mut self) -> Terms<'_> {
        Terms { first_states: Some(&mut self.0), ..Terms::default() }
    }

    /// Whether the command has told git of a worktree that is only in the sandbox, where the user's git would not find it.
    pub fn has_made_a_private_worktree(&self, workspace: &Workspace) -> bool {
        let mut pointers = self.0.keys().filter(|path| path.ends_with("gitdir") && path.is_file());
        pointers.any(|pointer| {
            fs::read_to_string(pointer).is_ok_and(|target| {
                let worktree = pointer.with_file_name(target.trim());
                !worktree.exists() || workspace.region(&worktree) == super::zones::Region::Temporary
            })
        })
    }

    /// Whether the command has touched `path`, and found nothing there.
    pub fn was_empty(&self, path: &Path) -> bool {
        self.0.get(path) == Some(&None)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Checkpoints {
    pub fn new(workspace: Arc<Workspace>, dirs: &Dirs) -> Self {
        Self {
            folder: dirs.checkpoints(workspace.root()),
            workspace,
            dirs: dirs.clone(),
            began: std::time::SystemTime::now(),
            next_turn: Mutex::default(),
            is_in_turn: false.into(),
            turns_begun: 0.into(),
            progress: Mutex::default(),
        }
    }

    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.workspace
    }

    /// The changes from now on belong to a new turn.
    pub fn name_turn(&self, label: String, session: &str, position: Position) {
        let (session, position) = (Some(session.into()), Some(position));
        let heading =
            Heading { time: Timestamp::now(), label, session, position, ..Heading::default() };
        *self.next_turn.locked() = Some(heading);
        self.is_in_turn.store(true, Relaxed);
        self.turns_begun.fetch_add(1, Relaxed);
    }

    pub fn turn_number(&self) -> u64 {
        self.turns_begun.load(Relaxed)
    }

    /// Changes can be rolled back only within their turn, since each turn has its own record.
    pub fn is_in_turn(&self, number: u64) -> bool {
        self.is_in_turn.load(Relaxed) && self.turn_number() == number
    }

    /// [`Self::begin`] for reported changes, if that would not block.
    pub fn begin_at_once(&self) -> bool {
        self.progress.try_lock().map(|mut progress| progress.reporting += 1).is_ok()
    }

    /// Starts following a call or a job, until [`Self::end`].
    pub fn begin(&self, tracking: Tracking, cancel: &CancellationToken) -> io::Result<()> {
        let mut progress = self.progress.locked();
        if tracking == Tracking::Reported {
            progress.reporting += 1;
            return Ok(());
        }
        self.workspace.note_change();
        self.recorder(&mut progress)?;
        if progress.compared_from.is_none() {
            let snapshot = self.snapshot(&mut progress, Look::WhereChanged, cancel)?.0;
            self.compare_from(&mut progress, snapshot)?;
        }
        progress.compared += 1;
        Ok(())
    }

    /// [`Self::end`] for reported changes, if there were none and it would not block.
    pub fn end_at_once(&self) -> bool {
        let Ok(mut progress) = self.progress.try_lock() else { return false };
        let is_idle = progress.recorder.as_ref().is_none_or(Recorder::is_sealed);
        if is_idle {
            progress.reporting -= 1;
        }
        is_idle
    }

    /// Returns what has changed since a call or a job last ended.
    pub fn end(&self, tracking: Tracking) -> io::Result<Vec<Change>> {
        let mut progress = self.progress.locked();
        let switched = self.switch_to_next_turn(&mut progress);
        match tracking {
            Tracking::Reported => progress.reporting -= 1,
            Tracking::Compared => progress.compared -= 1,
        }
        switched?;
        let changes = self.new_changes(&mut progress, tracking == Tracking::Compared)?;
        if !self.is_in_turn.load(Relaxed) {
            progress.note_between_turns(changes.clone());
            if !progress.has_writers() {
                self.close_record(&mut progress)?;
            }
        }
        Ok(changes)
    }

    fn new_changes(&self, progress: &mut Progress, also_compares: bool) -> io::Result<Vec<Change>> {
        let differences = self.settle(progress, also_compares)?;
        let Some(recorder) = &progress.recorder else { return Ok(Vec::new()) };
        let mut effect = Effect::of_differences(differences, &self.workspace);
        effect.generated_folders = recorder.generated_folders();
        Ok(self.summarise(&effect, &recorder.kept))
    }

    /// Records one change and has `carry_out` make it. Nothing is changed that could not be recorded.
    pub fn perform(
        &self,
        operation: Operation<'_>,
        terms: &mut Terms<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotRecorded> {
        let mut progress = self.progress.locked();
        // Checked under the lock, so that a command which has ended adds nothing after its changes were summed up.
        if terms.cancel.is_cancelled() {
            return Err(io::Error::from(io::ErrorKind::Interrupted).into());
        }
        self.recorder(&mut progress)
            .map_err(NotRecorded::Unwritten)?
            .perform(operation, terms, carry_out)
    }

    /// Whether the file at `path` has several names, all of which are in the workspace.
    pub fn is_linked_only_within(&self, path: &Path) -> io::Result<bool> {
        self.recorder(&mut self.progress.locked())?.is_linked_only_within(path)
    }

    /// A name that the turn knows a file by, after the one that a command opened it by has gone.
    pub(super) fn find_name(&self, file: &fs::Metadata) -> Option<PathBuf> {
        self.progress.locked().recorder.as_mut()?.find_name(file)
    }

    /// What a command with no broker must be kept from.
    pub(super) fn survey(&self, cancel: &CancellationToken) -> io::Result<Survey> {
        self.comparer(&mut self.progress.locked())?.survey(&self.workspace.roots(), cancel)
    }

    /// Ends the turn and returns true, if [`Self::end_turn`] would have nothing to do. It never waits.
    pub fn end_turn_at_once(&self) -> bool {
        let progress = self.progress.try_lock();
        let is_idle = progress.is_ok_and(|progress| {
            progress.recorder.is_none()
                && !progress.has_writers()
                && progress.between_turns.is_empty()
        });
        if is_idle {
            self.is_in_turn.store(false, Relaxed);
        }
        is_idle
    }

    /// `beyond` is what the turn did that cannot be undone. Returns the turn's net change.
    pub fn end_turn(&self, beyond: Vec<String>) -> io::Result<Vec<Change>> {
        let mut progress = self.progress.locked();
        self.is_in_turn.store(false, Relaxed);
        self.switch_to_next_turn(&mut progress)?;
        self.settle(&mut progress, true)?;
        let between_turns = std::mem::take(&mut progress.between_turns);
        let Some(recorder) = &mut progress.recorder else { return Ok(between_turns) };
        for what in beyond {
            recorder.note(Line::Beyond { what });
        }
        recorder.flush()?;
        let (kept, effect) = (recorder.kept.clone(), self.own_effect(recorder)?);
        let changes = self.summarise(&effect, &kept);
        if !progress.has_writers() {
            self.close_record_with(&mut progress, &effect)?;
        }
        Ok([changes, between_turns].concat())
    }

    /// The recorder of the present turn.
    fn recorder<'a>(&self, progress: &'a mut Progress) -> io::Result<&'a mut Recorder> {
        sandbox::remember_distrusted(&self.dirs)?;
        self.switch_to_next_turn(progress)?;
        if progress.recorder.is_none() {
            self.start_record(progress)?;
        }
        progress.recorder.as_mut().ok_or_else(|| io::Error::other("there is no record"))
    }

    fn switch_to_next_turn(&self, progress: &mut Progress) -> io::Result<()> {
        let Some(heading) = self.next_turn.locked().take() else { return Ok(()) };
        let by_jobs = self.new_changes(progress, false)?;
        progress.note_between_turns(by_jobs);
        self.close_record(progress)?;
        progress.heading = heading;
        self.go_on_following_jobs(progress)
    }

    fn start_record(&self, progress: &mut Progress) -> io::Result<()> {
        let writer = Writer::start(&self.folder, progress.heading.clone())?;
        writer.top_up_reserve();
        let kept = Kept::new(&self.folder, &writer.id());
        let room = Room::for_turn(&self.dirs, self.workspace.storage_budget());
        progress.recorder = Some(Recorder::new(self.workspace.clone(), writer, kept, room));
        Ok(())
    }

    /// Takes what running jobs may still do into a new record.
    fn go_on_following_jobs(&self, progress: &mut Progress) -> io::Result<()> {
        let left_open = std::mem::take(&mut progress.left_open);
        if left_open.is_empty() && progress.compared == 0 {
            return Ok(());
        }
        self.start_record(progress)?;
        if let Some(recorder) = &mut progress.recorder {
            recorder.resume_writes(&left_open);
            recorder.flush()?;
        }
        if progress.compared > 0 {
            let snapshot = self.snapshot(progress, Look::Afresh, &CancellationToken::new())?.0;
            self.compare_from(progress, snapshot)?;
        }
        Ok(())
    }

    /// Brings the record up to date, and returns what was new.
    fn settle(&self, progress: &mut Progress, also_compares: bool) -> io::Result<Differences> {
        let has_writers = progress.reporting > 0;
        let Some(recorder) = &mut progress.recorder else { return Ok(Differences::default()) };
        let mut differences = recorder.seal(has_writers)?;
        if also_compares && let Some((end, compared)) = self.end_comparison(progress)? {
            differences.extend(compared);
            if progress.compared > 0 {
                self.compare_from(progress, end)?;
            }
        }
        Ok(differences)
    }

    fn close_record(&self, progress: &mut Progress) -> io::Result<()> {
        self.end_comparison(progress)?;
        let Some(recorder) = &mut progress.recorder else { return Ok(()) };
        if progress.reporting > 0 {
            progress.left_open = recorder.files_still_open();
        }
        recorder.seal(false)?;
        let effect = self.own_effect(recorder)?;
        self.close_record_with(progress, &effect)
    }

    fn close_record_with(&self, progress: &mut Progress, effect: &Effect) -> io::Result<()> {
        let Some(recorder) = progress.recorder.take() else { return Ok(()) };
        let id = recorder.writer.id();
        // Even one with no net change may say which new stamps stand for old contents.
        if effect.is_empty() && effect.beyond.is_empty() && !recorder.has_renewed_stamps() {
            drop(fs::remove_dir_all(recorder.kept.folder()));
            return fs::remove_file(Record::path(&self.folder, &id));
        }
        recorder.writer.top_up_reserve();
        let copied = progress.comparer.as_ref().map_or(0, Comparer::take_bytes_stored);
        // The record is still locked, so it is not among what is pruned.
        storage::prune_if_due(
            &self.dirs,
            self.workspace.storage_budget(),
            recorder.size() + copied,
        );
        Ok(())
    }

    fn own_effect(&self, recorder: &Recorder) -> io::Result<Effect> {
        let record = Record::read(&self.folder, &recorder.writer.id())?;
        // A comparison that is still open has only just begun.
        let mut effect =
            Effect::of(&record, &self.workspace, &recorder.kept.objects, |from| Ok(from.clone()))?;
        effect.differences.retain(|_, difference| difference.is_change());
        Ok(effect)
    }

    fn comparer<'a>(&self, progress: &'a mut Progress) -> io::Result<&'a mut Comparer> {
        Ok(match &mut progress.comparer {
            Some(comparer) => comparer,
            none => none.insert(Comparer::open(self.workspace.clone(), &self.folder)?),
        })
    }

    fn snapshot(
        &self,
        progress: &mut Progress,
        look: Look,
        cancel: &CancellationToken,
    ) -> io::Result<(Snapshot, Survey)> {
        let room = progress.recorder.as_ref().map_or(0, Recorder::room_for_a_comparison);
        self.comparer(progress)?.snapshot(&self.workspace.roots(), look, room, cancel)
    }

    fn compare_from(&self, progress: &mut Progress, snapshot: Snapshot) -> io::Result<()> {
        if let Some(recorder) = &mut progress.recorder {
            recorder.note(Line::Before { snapshot: snapshot.clone() });
            recorder.flush()?;
        }
        progress.private_outputs.forget_changed_files();
        progress.compared_from = Some(snapshot);
        Ok(())
    }

    /// Returns the snapshot with which it ended, and what it found.
    fn end_comparison(
        &self,
        progress: &mut Progress,
    ) -> io::Result<Option<(Snapshot, Differences)>> {
        let Some(start) = progress.compared_from.take() else { return Ok(None) };
        let (end, survey) = self.snapshot(progress, Look::Afresh, &CancellationToken::new())?;
        let differences = self.comparer(progress)?.differences(&start, &end)?;
        progress.private_outputs.take_in(&differences);
        if let Some(recorder) = &mut progress.recorder {
            recorder.note(Line::After { snapshot: end.clone(), by: By::Anyone });
            let unseen =
                BTreeSet::from_iter(survey.generated.iter().map(|path| self.workspace.show(path)));
            if !unseen.is_empty() {
                let folders = text::some_of(&Vec::from_iter(unseen));
                recorder.note(Line::Beyond {
                    what: format!("whatever changed outside the sandbox in {folders}"),
                });
            }
            recorder.flush()?;
        }
        Ok(Some((end, differences)))
    }
}

impl Progress {
    fn note_between_turns(&mut self, changes: Vec<Change>) {
        for change in changes.into_iter().filter(|change| change.kind != Some(ChangeKind::Private))
        {
            self.between_turns.push(Change { kind: Some(ChangeKind::BetweenTurns), ..change });
        }
    }

    fn has_writers(&self) -> bool {
        self.reporting + self.compared > 0
    }
}
