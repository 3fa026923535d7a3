//! Checkpoints: the workspace before and after each change, so that a turn can be shown and taken back.
//!
//! They are weir's own copies, and touch neither git's index nor its history. Everything here blocks.

mod changes;
mod objects;
mod record;
mod restore;
mod revert;
mod scan;
mod sentinel;
mod tree;
mod undo;
mod vault;

use std::{
    collections::BTreeSet,
    fs::Permissions,
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use tokio_util::sync::CancellationToken;

pub use changes::FileDiff;
pub use scan::Survey;
pub use undo::{Direction, Undone};

use super::{Workspace, confine::Terms};
use crate::{
    event::{Access, Change},
    sandbox::View,
    sync::Locked,
};
use record::{By, Line, Links, Snapshot, Writer};
use vault::{Look, Vault};

pub struct Checkpoints {
    workspace: Arc<Workspace>,
    folder: PathBuf,
    /// What the running turn was asked. It has a lock of its own, since a scan holds the other for long.
    label: Mutex<Option<String>>,
    session: Mutex<Option<String>>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Opened on first use, so that a turn which only talks costs nothing.
    vault: Option<Vault>,
    turn: Option<TurnRecord>,
    /// The snapshot from which a change is under way.
    open: Option<Snapshot>,
    /// Whether that change is a call's, which only the call itself ends.
    is_in_call: bool,
    /// The protected paths that there were when a confined command or job last started.
    watch: Option<Watch>,
    /// Background jobs that may write, and so keep a change open between calls.
    writing_jobs: usize,
}

struct TurnRecord {
    writer: Writer,
    has_changes: bool,
}

struct Watch {
    existing: BTreeSet<PathBuf>,
    /// No snapshot holds the mode of its own root.
    root_modes: Vec<(PathBuf, Permissions)>,
    unreadable: Vec<PathBuf>,
    unwritable: Vec<PathBuf>,
    /// Whether a command can write in git folders. If none can, what appears there is the user's.
    covers_git: bool,
}

/// Who made a change.
pub enum Maker {
    ToolAt(PathBuf),
    Command,
    /// The command stood waiting for an answer, so the user may have been at work too.
    CommandOrUser,
}

/// What a change came to.
#[derive(Debug, Default)]
pub struct Aftermath {
    pub changes: Vec<Change>,
    /// Protected paths that a confined command made, and what became of each.
    pub reverted: Vec<String>,
}

/// What a confined command gets.
pub struct Confinement {
    pub view: View,
    pub hidden_secrets: Vec<PathBuf>,
}

impl Checkpoints {
    pub fn new(workspace: Arc<Workspace>, project: &std::path::Path) -> Self {
        Self {
            workspace,
            folder: project.join("checkpoints"),
            label: Mutex::default(),
            session: Mutex::default(),
            progress: Mutex::default(),
        }
    }

    /// The changes from now on belong to a new turn.
    pub fn name_turn(&self, label: String, session: &str) {
        *self.session.locked() = Some(session.into());
        *self.label.locked() = Some(label);
    }

    /// For a command that can change nothing, and so needs no checkpoint.
    pub fn confine_reader(
        &self,
        terms: &Terms,
        cancel: &CancellationToken,
    ) -> io::Result<Confinement> {
        let mut progress = self.progress.locked();
        let survey = self.vault(&mut progress.vault)?.survey(
            &self.workspace.roots(),
            &self.workspace.repositories,
            cancel,
        )?;
        let (view, hidden_secrets) = self.workspace.view(&survey, terms, BTreeSet::new());
        Ok(Confinement { view, hidden_secrets })
    }

    /// [`Self::begin`], for a confined command. Protected paths that it makes are reverted when it ends.
    pub fn confine_writer(
        &self,
        terms: &Terms,
        cancel: &CancellationToken,
    ) -> io::Result<(Confinement, Vec<String>)> {
        let mut progress = self.progress.locked();
        let (survey, reverted) = self.open_change(&mut progress, cancel)?;
        let protected = self.workspace.protected(&survey, &terms.rules.unwritable)?;
        // While a job runs its watch stands, or what it makes just now would count as having been there.
        let watch = match progress.watch.take() {
            Some(watch) if watch.covers_git || terms.access < Access::Git => watch,
            _ => self.watch(&survey, terms, &protected)?,
        };
        progress.watch = Some(watch);
        let (view, hidden_secrets) = self.workspace.view(&survey, terms, protected);
        Ok((Confinement { view, hidden_secrets }, reverted))
    }

    /// Takes a checkpoint before a change that may make anything. Returns what was reverted of a job's doing.
    pub fn begin(&self, cancel: &CancellationToken) -> io::Result<Vec<String>> {
        self.open_change(&mut self.progress.locked(), cancel).map(|(_, reverted)| reverted)
    }

    /// The same, for a tool that is about to write `path`.
    pub fn begin_at(&self, path: PathBuf, cancel: &CancellationToken) -> io::Result<Vec<String>> {
        let reverted = self.begin(cancel)?;
        if let Some(links) = Links::of(&path) {
            self.progress.locked().write(&Line::Linked { path, links })?;
        }
        Ok(reverted)
    }

    /// Takes one after it.
    pub fn end(&self, maker: Maker) -> io::Result<Aftermath> {
        let mut progress = self.progress.locked();
        let by = match maker {
            Maker::ToolAt(_) => By::Weir,
            Maker::Command => By::Command,
            Maker::CommandOrUser => By::Anyone,
        };
        let before = progress.open.clone().unwrap_or_default();
        let (snapshot, _, reverted) =
            self.close_change(&mut progress, by, &CancellationToken::new())?;
        let changes =
            self.summarise(&self.vault(&mut progress.vault)?.objects, &before, &snapshot)?;
        let unheld = match maker {
            Maker::ToolAt(path) if self.vault(&mut progress.vault)?.state_at(&path).is_err() => {
                Some(path)
            }
            _ => None,
        };
        if let Some(path) = &unheld {
            progress.write(&Line::Unheld { path: self.workspace.show(path) })?;
        }
        progress
            .turn
            .iter_mut()
            .for_each(|turn| turn.has_changes |= !changes.is_empty() || unheld.is_some());
        self.leave_open_for_jobs(&mut progress, snapshot)?;
        Ok(Aftermath { changes, reverted })
    }

    /// The change that has begun goes on in the background, until [`Self::job_ended`].
    pub fn job_started(&self) {
        let mut progress = self.progress.locked();
        (progress.writing_jobs, progress.is_in_call) = (progress.writing_jobs + 1, false);
    }

    /// Returns what was reverted.
    pub fn job_ended(&self) -> io::Result<Vec<String>> {
        let mut progress = self.progress.locked();
        progress.writing_jobs -= 1;
        self.settle(&mut progress)
    }

    /// `beyond` is what the turn did that cannot be undone. Returns what was reverted of a job's doing.
    pub fn end_turn(&self, beyond: Vec<String>) -> io::Result<Vec<String>> {
        let mut progress = self.progress.locked();
        progress.is_in_call = false;
        let reverted = self.settle(&mut progress)?;
        let is_ours = self.label.locked().take().is_none();
        if let Some(turn) = progress.turn.as_mut().filter(|_| is_ours) {
            turn.has_changes |= !beyond.is_empty();
            beyond
                .into_iter()
                .try_for_each(|what| turn.writer.append(&Line::Beyond { what }))
                .map_err(io::Error::other)?;
        }
        if progress.open.is_none()
            && let Some(turn) = progress.turn.take().filter(|turn| !turn.has_changes)
        {
            std::fs::remove_file(turn.writer.path)?;
        }
        Ok(reverted)
    }

    /// Whether [`Self::end_turn`] has anything to do. It never waits.
    pub fn is_idle(&self) -> bool {
        self.progress.try_lock().is_ok_and(|progress| progress.turn.is_none())
    }

    /// Records what jobs have done so far.
    fn settle(&self, progress: &mut Progress) -> io::Result<Vec<String>> {
        if progress.open.is_none() || progress.is_in_call {
            return Ok(Vec::new());
        }
        let (snapshot, _, reverted) =
            self.close_change(progress, By::Anyone, &CancellationToken::new())?;
        self.leave_open_for_jobs(progress, snapshot).map(|()| reverted)
    }

    fn open_change(
        &self,
        progress: &mut Progress,
        cancel: &CancellationToken,
    ) -> io::Result<(Survey, Vec<String>)> {
        let (snapshot, survey, reverted) = self.close_change(progress, By::Anyone, cancel)?;
        self.workspace.note_change();
        let label = self.label.locked().clone();
        if label.is_some() || progress.turn.is_none() {
            self.start_record(progress, &label.unwrap_or_default())?;
            self.label.locked().take();
        }
        progress.write(&Line::Before { snapshot: snapshot.clone() })?;
        (progress.open, progress.is_in_call) = (Some(snapshot), true);
        Ok((survey, reverted))
    }

    fn start_record(&self, progress: &mut Progress, label: &str) -> io::Result<()> {
        let folder = self.vault(&mut progress.vault)?.records();
        crate::sandbox::remember_distrusted()?;
        let writer = Writer::start(&folder, label, None, self.session.locked().clone())
            .map_err(io::Error::other)?;
        progress.turn = Some(TurnRecord { writer, has_changes: false });
        Ok(())
    }

    /// Takes a snapshot, which ends the change that is open if there is one.
    fn close_change(
        &self,
        progress: &mut Progress,
        by: By,
        cancel: &CancellationToken,
    ) -> io::Result<(Snapshot, Survey, Vec<String>)> {
        progress.is_in_call = false;
        let mut reverted =
            progress.watch.iter().flat_map(|watch| self.revert_root_modes(watch)).collect();
        let vault = self.vault(&mut progress.vault)?;
        let look = if progress.open.is_some() { Look::Afresh } else { Look::WhereChanged };
        let mut take =
            || vault.snapshot(&self.workspace.roots(), &self.workspace.repositories, look, cancel);
        let (mut snapshot, mut survey) = take()?;
        while let Some(watch) = &progress.watch
            && self.revert(watch, &survey, &mut reverted)?
        {
            (snapshot, survey) = take()?;
        }
        progress.watch.take_if(|_| progress.writing_jobs == 0);
        if let Some(before) = progress.open.take() {
            progress.write(&Line::After { snapshot: snapshot.clone(), by })?;
            progress
                .turn
                .iter_mut()
                .for_each(|turn| turn.has_changes |= by == By::Anyone && before != snapshot);
        }
        Ok((snapshot, survey, reverted))
    }

    fn leave_open_for_jobs(&self, progress: &mut Progress, snapshot: Snapshot) -> io::Result<()> {
        if progress.writing_jobs > 0 {
            progress.write(&Line::Before { snapshot: snapshot.clone() })?;
            progress.open = Some(snapshot);
        }
        Ok(())
    }

    fn vault<'a>(&self, vault: &'a mut Option<Vault>) -> io::Result<&'a mut Vault> {
        match vault {
            Some(vault) => Ok(vault),
            None => Ok(vault.insert(Vault::open(self.folder.clone())?)),
        }
    }
}

impl Progress {
    fn write(&mut self, line: &Line) -> io::Result<()> {
        self.turn.as_mut().map_or(Ok(()), |turn| turn.writer.append(line).map_err(io::Error::other))
    }
}
