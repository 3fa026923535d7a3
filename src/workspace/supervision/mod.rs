//! What one confined command may read and change, decided call by call for its broker.

mod checks;
mod protection;
pub(super) mod reading;
mod refusal;
mod server;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

pub use refusal::Refusal;
pub use server::ServerSupervisor;

use super::{
    Checkpoints, Terms,
    undo::{self, FirstStates, NotRecorded},
    zones::{Region, sought_at},
};
use crate::{
    sandbox::{Halt, Incident, Operation, Replacement, Sort, Sought, Supervisor},
    sync::Locked,
    types::Access,
};
use protection::Protection;
use reading::{ReadingRights, Verdict};

const MOST_NAMED: usize = 20;
/// A command that has been refused this many folders is searching the machine, and is asked about no more.
const MOST_DECLINED_FOLDERS: usize = 3;
/// Tools go on without these, so a command that only reads is refused them with no question.
const PURE_CACHES: [&str; 3] = ["__pycache__", ".pytest_cache", "pytest-cache-files-"];

/// What a command needs a yes for while it runs.
#[derive(Debug)]
pub enum Need {
    /// It has `read`, and this is the first path that it wants to change.
    Write(PathBuf),
    /// It would destroy content that cannot be kept for undo.
    Loss { path: PathBuf, size: u64, why: String },
    /// It wants to read `path`, and a yes covers `subject`.
    Read { path: PathBuf, subject: PathBuf },
    /// It runs git, which wants to change a protected path. A yes covers the others of its kind.
    Steering { path: PathBuf, is_in_git_folder: bool },
}

/// Asks the gate, and blocks until there is an answer.
pub type Asker = Arc<dyn Fn(Need) -> bool + Send + Sync>;

/// The [`Supervisor`] of one command.
pub struct CommandSupervisor {
    checkpoints: Arc<Checkpoints>,
    terms: Terms,
    protection: Protection,
    reading: Arc<ReadingRights>,
    ask: Asker,
    /// Cancelled when the command is stopped or has ended.
    cancel: CancellationToken,
    /// Each is asked once, and holds for the whole command.
    may_write: Arc<OnceLock<bool>>,
    may_lose: Arc<OnceLock<bool>>,
    may_steer_in_git_folder: Arc<OnceLock<bool>>,
    may_steer_in_worktree: Arc<OnceLock<bool>>,
    /// Held while a question about reading is open, so that threads which want the same folder share it.
    asking_to_read: Arc<Mutex<()>>,
    declined_folders: Arc<Mutex<Vec<PathBuf>>>,
    /// What it has changed that may have to be rolled back.
    first_states: Mutex<FirstStates>,
    /// The same for what git-lfs stores when git only looks at a file, as `git status` does. That is always rolled back.
    first_states_in_lfs: Option<Mutex<FirstStates>>,
    refusals: Mutex<BTreeMap<Refusal, BTreeSet<PathBuf>>>,
}

impl CommandSupervisor {
    pub fn new(
        checkpoints: Arc<Checkpoints>,
        terms: Terms,
        ask: Asker,
        cancel: CancellationToken,
    ) -> Self {
        let may_write = if terms.access > Access::Read { true.into() } else { OnceLock::new() };
        Self {
            protection: Protection::new(checkpoints.workspace().clone(), &terms),
            reading: ReadingRights::new(checkpoints.clone(), &terms).into(),
            first_states_in_lfs: (!terms.is_job && terms.access < Access::Git).then(Mutex::default),
            checkpoints,
            terms,
            ask,
            cancel,
            may_write: may_write.into(),
            may_lose: Arc::default(),
            may_steer_in_git_folder: Arc::default(),
            may_steer_in_worktree: Arc::default(),
            asking_to_read: Arc::default(),
            declined_folders: Arc::default(),
            first_states: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    /// What it was refused, with some of the paths for each reason.
    pub fn refusals(&self) -> BTreeMap<Refusal, BTreeSet<PathBuf>> {
        self.refusals.locked().clone()
    }

    /// The same, for telling of each only once.
    pub fn take_refusals(&self) -> BTreeMap<Refusal, BTreeSet<PathBuf>> {
        std::mem::take(&mut self.refusals.locked())
    }

    /// A command that never got `write` has changed only the private caches, where a later one could run what it left.
    pub fn has_only_read(&self) -> bool {
        self.may_write.get() != Some(&true)
    }

    /// What was at the paths that it changed, if it has only read or its terms let it be rolled back.
    pub fn take_first_states(&self) -> Option<FirstStates> {
        take_unless_empty(&self.first_states)
    }

    /// Whether it has written a mask so far. It blocks.
    pub fn has_written_a_mask(&self) -> bool {
        let states = self.first_states.locked().clone();
        self.checkpoints.find_written_mask(&states).is_some()
    }

    pub fn take_first_states_in_lfs(&self) -> Option<FirstStates> {
        take_unless_empty(self.first_states_in_lfs.as_ref()?)
    }

    fn refuse(&self, refusal: Refusal, path: &Path) -> Halt {
        let mut refusals = self.refusals.locked();
        let paths = refusals.entry(refusal).or_default();
        if paths.len() < MOST_NAMED {
            paths.insert(path.into());
        }
        Errno::ACCESS.into()
    }

    fn question(&self, answer: &Arc<OnceLock<bool>>, need: Need) -> Halt {
        let (answer, ask) = (answer.clone(), self.ask.clone());
        Halt::Question(Box::new(move || _ = answer.get_or_init(|| ask(need))))
    }

    fn question_about_reading(&self, path: &Path, subject: PathBuf) -> Halt {
        let declined = self.declined_folders.locked();
        if let Some(folder) = declined.iter().find(|folder| path.starts_with(folder)) {
            return self.refuse(Refusal::OutsideRead, folder);
        }
        if declined.len() >= MOST_DECLINED_FOLDERS {
            return self.refuse(Refusal::OutsideRead, &subject);
        }
        let (ask, reading, path) = (self.ask.clone(), self.reading.clone(), path.to_owned());
        let (asking, declined) = (self.asking_to_read.clone(), self.declined_folders.clone());
        Halt::Question(Box::new(move || {
            let Ok(_alone) = asking.try_lock() else { return drop(asking.locked()) };
            if ask(Need::Read { path, subject: subject.clone() }) {
                reading.grant(subject);
            } else {
                declined.locked().push(subject);
            }
        }))
    }
}

impl Supervisor for CommandSupervisor {
    fn check_read(&self, sought: &Sought<'_>) -> Result<Option<Replacement>, Halt> {
        match self.reading.judge(sought) {
            Verdict::Shown => Ok(None),
            Verdict::Replaced(replacement, loss) => {
                if let Some(refusal) = loss {
                    self.refuse(refusal, sought.path);
                }
                Ok(Some(replacement))
            }
            Verdict::Refused(refusal) => Err(self.refuse(refusal, sought.path)),
            Verdict::Question(subject) => Err(self.question_about_reading(sought.path, subject)),
        }
    }

    /// Anywhere else, a change that the user never sees would be a lie. Changing a file copies it to where it can be read.
    fn may_change_privately(&self, path: &Path) -> bool {
        let workspace = self.checkpoints.workspace();
        let region = workspace.region(path);
        let is_toolchain = matches!(region, Region::Machine(Sort::Toolchain { .. }));
        if self.protection.is_denied(path)
            || workspace.users_git().configs.iter().any(|config| config == path)
        {
            return false;
        }
        match (path.symlink_metadata(), region) {
            (_, Region::Own | Region::Machine(Sort::Settings)) => false,
            (Ok(found), _) => {
                is_toolchain
                    && !(found.is_file() && workspace.is_secret(region, &sought_at(path, &found)))
            }
            (Err(_), _) => {
                let is_allowed =
                    is_toolchain || workspace.surface().is_vacant_place_for_a_program(path);
                if is_allowed && workspace.surface().is_expected_to_last(path) {
                    self.refuse(Refusal::OnlyInPrivateHome, path);
                }
                is_allowed
            }
        }
    }

    fn change(
        &self,
        operation: Operation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), Halt> {
        if let Some(collector) = self.collector_for_lfs(operation) {
            let mut collector = collector.locked();
            let mut terms = undo::Terms { cancel: self.cancel.clone(), ..collector.collector() };
            return self.checkpoints.perform(operation, &mut terms, carry_out).map_err(|error| {
                match error {
                    NotRecorded::Failed(error) | NotRecorded::Unwritten(error) => error.into(),
                    NotRecorded::NoRoom { .. } => Errno::NOSPC.into(),
                }
            });
        }
        let path = self.check(operation)?;
        let may_write = self.may_write.get().copied();
        let is_for_now = may_write != Some(true)
            && !self.terms.is_job
            && self.checkpoints.workspace().is_private(path);
        if may_write != Some(true) && !is_for_now {
            return Err(match may_write {
                _ if is_pure_cache(path) => Errno::ACCESS.into(),
                None => self.question(&self.may_write, Need::Write(path.into())),
                Some(_) => self.refuse(Refusal::NeedsWrite, path),
            });
        }
        if self.terms.access == Access::Git {
            self.checkpoints.workspace().remember_index_at(path, &self.terms.earlier_indexes);
        }
        let mut first_states =
            (is_for_now || self.terms.may_be_rolled_back).then(|| self.first_states.locked());
        let mut terms = undo::Terms {
            may_lose: self.may_lose.get() == Some(&true),
            cancel: self.cancel.clone(),
            ..first_states.as_deref_mut().map(FirstStates::collector).unwrap_or_default()
        };
        match self.checkpoints.perform(operation, &mut terms, carry_out) {
            Ok(()) => Ok(()),
            Err(NotRecorded::Failed(error)) => Err(error.into()),
            Err(NotRecorded::NoRoom { path, size, source }) if self.may_lose.get().is_none() => {
                let loss = Need::Loss { path, size, why: source.to_string() };
                Err(self.question(&self.may_lose, loss))
            }
            Err(NotRecorded::NoRoom { path, .. }) => Err(self.refuse(Refusal::NoRoom, &path)),
            Err(NotRecorded::Unwritten(error)) => {
                self.refuse(Refusal::Unrecorded(error.to_string()), path);
                Err(error.into())
            }
        }
    }

    fn find_name(&self, file: &Path, last_path: &Path) -> Option<PathBuf> {
        if self.is_name_of(file, last_path) {
            return Some(last_path.into());
        }
        let name = self.checkpoints.find_name(&file.metadata().ok()?)?;
        self.is_name_of(file, &name).then_some(name)
    }

    fn note(&self, incident: Incident<'_>) {
        match incident {
            Incident::OutsideWrite(path) if is_pure_cache(path) => return,
            Incident::OutsideWrite(path) => self.refuse(Refusal::OutsideWrite, path),
            Incident::HostChannel(path) => self.refuse(Refusal::HostChannel, path),
            Incident::NotYetExecutable(path) => self.refuse(Refusal::NotYetExecutable, path),
            Incident::OnlyInHostTmp(path) => self.refuse(Refusal::OnlyInHostTmp, path),
            Incident::InOtherLayer(path) => self.refuse(Refusal::InOtherLayer, path),
            Incident::OtherProcess => self.refuse(Refusal::OtherProcess, "/".as_ref()),
            Incident::Device(path) => self.refuse(Refusal::Device, path),
            Incident::CacheWasInPlace(path) => self.refuse(Refusal::CacheWasInPlace, path),
            Incident::UserNamespace => self.refuse(Refusal::Namespace, "/".as_ref()),
            Incident::OverLimit(limit) => self.refuse(Refusal::OverLimit(limit), "/".as_ref()),
        };
    }
}

fn take_unless_empty(states: &Mutex<FirstStates>) -> Option<FirstStates> {
    Some(std::mem::take(&mut *states.locked())).filter(|states| !states.is_empty())
}

fn is_pure_cache(path: &Path) -> bool {
    let is_cache = |name: &OsStr| {
        PURE_CACHES.iter().any(|cache| name.as_encoded_bytes().starts_with(cache.as_bytes()))
    };
    path.iter().any(is_cache)
}
