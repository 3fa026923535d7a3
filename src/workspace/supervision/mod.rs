//! Deciding, for each file operation of a sandboxed command, whether the file broker may perform
//! it.
//!
//! This code runs for every file call that a command makes, so it avoids allocations and system
//! calls where it can.

mod checks;
mod guard_start;
mod protection;
pub(super) mod reading;
mod refusal;
mod server;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

pub use refusal::SandboxRefusal;
pub use server::ServerSupervisor;

use super::{
    Checkpoints, CommandRights,
    undo::{self, ChangeError, FirstStates},
    zones::{Region, describe_file},
};
use crate::{
    sandbox::{
        BlockedAction, FileOperation, FileToRead, NotPerformed, PathCategory, RedactedCopy,
        Supervisor,
    },
    sync::Locked,
    types::Access,
};
use protection::WriteProtection;
use reading::{ReadVerdict, ReadingRights};

const MAX_PATHS_PER_REFUSAL: usize = 20;
/// After this many folders are declined, the command is probably searching the machine, so weir
/// stops asking.
const MAX_DECLINED_FOLDERS: usize = 3;
/// Caches that tools work without. A command with `read` access is blocked from writing them,
/// without a prompt.
const OPTIONAL_CACHES: [&str; 3] = ["__pycache__", ".pytest_cache", "pytest-cache-files-"];

/// An approval that a command needs while it is running.
#[derive(Debug)]
pub enum NeededApproval {
    /// The command has `read` access, and this is the first path that it wants to change.
    Write(PathBuf),
    /// The command would destroy content that cannot be saved for undo.
    Loss { path: PathBuf, size: u64, why: String },
    /// The command wants to read `path`. Approval applies to `subject`, which is or contains
    /// `path`.
    Read { path: PathBuf, subject: PathBuf },
    /// The command runs git, which wants to change a hook or a config file. Approval applies to all
    /// such paths on the same side of `.git`.
    ProtectedChange { path: PathBuf, is_in_git_folder: bool },
    /// The command wants to change `path` in a `folder` of installed packages, which a guard loads.
    PackageChange { path: PathBuf, folder: PathBuf },
}

/// A function that asks the gate for an approval, and blocks until there is an answer.
pub type ApprovalCallback = Arc<dyn Fn(NeededApproval) -> bool + Send + Sync>;

/// The [`Supervisor`] of one sandboxed command.
///
/// The file broker calls it for each read and each change. It applies the rules, pauses the command
/// when an approval is needed, and has each change recorded for undo. It also collects what it
/// blocked, so that the model can be told afterwards.
pub struct CommandSupervisor {
    checkpoints: Arc<Checkpoints>,
    rights: CommandRights,
    /// Whether the command is a job, which it may become after it has started.
    is_job: AtomicBool,
    protection: WriteProtection,
    reading: Arc<ReadingRights>,
    ask: ApprovalCallback,
    /// Cancelled when the command is stopped or has ended.
    cancel: CancellationToken,
    /// The answers to approval prompts. Each is asked at most once, and applies to the whole
    /// command.
    may_write: Arc<OnceLock<bool>>,
    may_lose: Arc<OnceLock<bool>>,
    may_change_in_git_folder: Arc<OnceLock<bool>>,
    may_change_in_worktree: Arc<OnceLock<bool>>,
    may_change_packages_in: Mutex<BTreeMap<PathBuf, Arc<OnceLock<bool>>>>,
    /// Locked while a prompt about reading is open, so that threads which want the same folder
    /// share one prompt.
    asking_to_read: Arc<Mutex<()>>,
    declined_folders: Arc<Mutex<Vec<PathBuf>>>,
    /// The earlier states of the changed paths that may have to be rolled back.
    first_states: Mutex<FirstStates>,
    /// The same for the files that git-lfs stores when git only inspects a file, as `git status`
    /// does. Those are always rolled back.
    first_states_in_lfs: Option<Mutex<FirstStates>>,
    refusals: Mutex<BTreeMap<SandboxRefusal, BTreeSet<PathBuf>>>,
    /// The pipe from which the command reads its event, if it is a guard whose start is watched.
    event_of_guard: OnceLock<std::os::fd::OwnedFd>,
}

impl CommandSupervisor {
    /// Creates the supervisor for one command. `ask` is called whenever the command needs an
    /// approval.
    pub fn new(
        checkpoints: Arc<Checkpoints>,
        rights: CommandRights,
        ask: ApprovalCallback,
        cancel: CancellationToken,
    ) -> Self {
        let may_write = if rights.access > Access::Read { true.into() } else { OnceLock::new() };
        Self {
            protection: WriteProtection::new(checkpoints.workspace().clone(), &rights),
            reading: ReadingRights::new(checkpoints.clone(), &rights).into(),
            first_states_in_lfs: (!rights.is_job && rights.access < Access::Git)
                .then(Mutex::default),
            is_job: rights.is_job.into(),
            checkpoints,
            rights,
            ask,
            cancel,
            may_write: may_write.into(),
            may_lose: Arc::default(),
            may_change_in_git_folder: Arc::default(),
            may_change_in_worktree: Arc::default(),
            may_change_packages_in: Mutex::default(),
            asking_to_read: Arc::default(),
            declined_folders: Arc::default(),
            first_states: Mutex::default(),
            refusals: Mutex::default(),
            event_of_guard: OnceLock::new(),
        }
    }

    /// Returns why the command was blocked so far, with some of the paths for each reason.
    pub fn refusals(&self) -> BTreeMap<SandboxRefusal, BTreeSet<PathBuf>> {
        self.refusals.locked().clone()
    }

    /// Returns and clears the refusals, so that each is reported only once.
    pub fn take_refusals(&self) -> BTreeMap<SandboxRefusal, BTreeSet<PathBuf>> {
        std::mem::take(&mut self.refusals.locked())
    }

    /// Whether the command never got `write` access. It can then have changed only the private
    /// layer, where a later command could run what it left.
    pub fn has_only_read(&self) -> bool {
        self.may_write.get() != Some(&true)
    }

    /// Treats the command as a job from now on, and returns true, unless it has made changes that
    /// must be gone before another command runs. It blocks.
    pub fn try_to_become_job(&self) -> bool {
        crate::sandbox::while_no_command_changes_files(|| {
            let can_become_job = !self.has_only_read() || self.first_states.locked().is_empty();
            self.is_job.store(can_become_job, Relaxed);
            can_become_job
        })
    }

    /// Takes the earlier states of the paths that the command changed. They are collected only
    /// while it has `read` access, or if its rights say that it may be rolled back.
    pub fn take_first_states(&self) -> Option<FirstStates> {
        take_unless_empty(&self.first_states)
    }

    /// Whether the command has written a mask to a file so far. It blocks.
    pub fn has_written_a_mask(&self) -> bool {
        let states = self.first_states.locked().clone();
        self.checkpoints.find_written_mask(&states).is_some()
    }

    /// Takes the earlier states of the paths that the command added to git-lfs's store.
    pub fn take_first_states_in_lfs(&self) -> Option<FirstStates> {
        take_unless_empty(self.first_states_in_lfs.as_ref()?)
    }

    /// Records a refusal for the report, and returns the error that the command gets.
    fn refuse(&self, refusal: SandboxRefusal, path: &Path) -> NotPerformed {
        let mut refusals = self.refusals.locked();
        let paths = refusals.entry(refusal).or_default();
        if paths.len() < MAX_PATHS_PER_REFUSAL {
            paths.insert(path.into());
        }
        Errno::ACCESS.into()
    }

    /// Returns a prompt that stores its result in `answer`. The broker shows it, and then retries
    /// the operation.
    fn approval_prompt(&self, answer: &Arc<OnceLock<bool>>, need: NeededApproval) -> NotPerformed {
        let (answer, ask) = (answer.clone(), self.ask.clone());
        NotPerformed::NeedsApproval(Box::new(move || _ = answer.get_or_init(|| ask(need))))
    }

    /// Returns a prompt to read `subject`, or a refusal if the user has already declined it or too
    /// many others.
    fn read_prompt(&self, path: &Path, subject: PathBuf) -> NotPerformed {
        let declined = self.declined_folders.locked();
        if let Some(folder) = declined.iter().find(|folder| path.starts_with(folder)) {
            return self.refuse(SandboxRefusal::OutsideRead, folder);
        }
        if declined.len() >= MAX_DECLINED_FOLDERS {
            return self.refuse(SandboxRefusal::OutsideRead, &subject);
        }
        let (ask, reading, path) = (self.ask.clone(), self.reading.clone(), path.to_owned());
        let (asking, declined) = (self.asking_to_read.clone(), self.declined_folders.clone());
        NotPerformed::NeedsApproval(Box::new(move || {
            let Ok(_alone) = asking.try_lock() else { return drop(asking.locked()) };
            if ask(NeededApproval::Read { path, subject: subject.clone() }) {
                reading.grant(subject);
            } else {
                declined.locked().push(subject);
            }
        }))
    }
}

impl Supervisor for CommandSupervisor {
    fn check_read(&self, file: &FileToRead<'_>) -> Result<Option<RedactedCopy>, NotPerformed> {
        match self.reading.judge(file) {
            ReadVerdict::Allowed if self.is_new_code_for_guard(file) => {
                Err(self.refuse(SandboxRefusal::NewCodeForGuard, file.path))
            }
            ReadVerdict::Allowed => Ok(None),
            ReadVerdict::Replaced(replacement, loss) => {
                if let Some(refusal) = loss {
                    self.refuse(refusal, file.path);
                }
                Ok(Some(replacement))
            }
            ReadVerdict::Refused(refusal) => Err(self.refuse(refusal, file.path)),
            ReadVerdict::Hidden => Err(Errno::ACCESS.into()),
            ReadVerdict::NeedsApproval(subject) => Err(self.read_prompt(file.path, subject)),
        }
    }

    /// Allows this only for toolchains and new programs. Anywhere else, a change that the user
    /// never sees would mislead. Secret files are excluded, because changing a file copies it to
    /// where it can be read.
    fn may_change_privately(&self, path: &Path) -> bool {
        let workspace = self.checkpoints.workspace();
        let region = workspace.region(path);
        let is_toolchain = matches!(region, Region::Machine(PathCategory::Toolchain { .. }));
        if self.protection.is_denied(path)
            || workspace.user_git_config().configs.iter().any(|config| config == path)
        {
            return false;
        }
        match (path.symlink_metadata(), region) {
            (_, Region::Weir | Region::Machine(PathCategory::Settings)) => false,
            (Ok(metadata), _) => {
                is_toolchain
                    && !(metadata.is_file()
                        && workspace.is_secret(region, &describe_file(path, &metadata)))
            }
            (Err(_), _) => {
                let is_allowed = is_toolchain || workspace.layout().is_for_new_program_data(path);
                if is_allowed && workspace.layout().is_expected_to_persist(path) {
                    self.refuse(SandboxRefusal::OnlyInPrivateLayer, path);
                }
                is_allowed
            }
        }
    }

    fn change(
        &self,
        operation: FileOperation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), NotPerformed> {
        if let Some(lfs_states) = self.lfs_states_for(operation) {
            let mut lfs_states = lfs_states.locked();
            let mut options = undo::RecordOptions {
                cancel: self.cancel.clone(),
                ..lfs_states.collecting_options()
            };
            return match self.checkpoints.perform(operation, &mut options, carry_out) {
                Ok(()) => Ok(()),
                Err(ChangeError::Failed(error) | ChangeError::Unrecorded(error)) => {
                    Err(error.into())
                }
                Err(ChangeError::NoRoom { .. }) => Err(Errno::NOSPC.into()),
            };
        }
        let path = self.check(operation)?;
        let may_write = self.may_write.get().copied();
        let is_provisional = may_write != Some(true)
            && !self.is_job.load(Relaxed)
            && self.checkpoints.workspace().is_in_private_layer(path);
        if may_write != Some(true) && !is_provisional {
            return Err(match may_write {
                _ if is_optional_cache(path) => Errno::ACCESS.into(),
                None => self.approval_prompt(&self.may_write, NeededApproval::Write(path.into())),
                Some(_) => self.refuse(SandboxRefusal::NeedsWrite, path),
            });
        }
        if self.rights.access == Access::Git {
            self.checkpoints.workspace().remember_index_at(path, &self.rights.earlier_indexes);
        }
        let mut first_states =
            (is_provisional || self.rights.may_be_rolled_back).then(|| self.first_states.locked());
        let mut options = undo::RecordOptions {
            may_lose: self.may_lose.get() == Some(&true),
            cancel: self.cancel.clone(),
            ..first_states.as_deref_mut().map(FirstStates::collecting_options).unwrap_or_default()
        };
        match self.checkpoints.perform(operation, &mut options, carry_out) {
            Ok(()) => Ok(()),
            Err(ChangeError::Failed(error)) => Err(error.into()),
            Err(ChangeError::NoRoom { path, size, source }) if self.may_lose.get().is_none() => {
                let loss = NeededApproval::Loss { path, size, why: source.to_string() };
                Err(self.approval_prompt(&self.may_lose, loss))
            }
            Err(ChangeError::NoRoom { path, .. }) => {
                Err(self.refuse(SandboxRefusal::NoRoom, &path))
            }
            Err(ChangeError::Unrecorded(error)) => {
                self.refuse(SandboxRefusal::Unrecorded(error.to_string()), path);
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

    fn report_blocked(&self, incident: BlockedAction<'_>) {
        match incident {
            BlockedAction::OutsideWrite(path) if is_optional_cache(path) => return,
            BlockedAction::OutsideWrite(path) => self.refuse(SandboxRefusal::OutsideWrite, path),
            BlockedAction::HostChannel(path) => self.refuse(SandboxRefusal::HostChannel, path),
            BlockedAction::NotYetExecutable(path) => {
                self.refuse(SandboxRefusal::NotYetExecutable, path)
            }
            BlockedAction::OnlyInHostTmp(path) => self.refuse(SandboxRefusal::OnlyInHostTmp, path),
            BlockedAction::InOtherLayer(path) => self.refuse(SandboxRefusal::InOtherLayer, path),
            BlockedAction::OtherProcess => self.refuse(SandboxRefusal::OtherProcess, "/".as_ref()),
            BlockedAction::Device(path) => self.refuse(SandboxRefusal::Device, path),
            BlockedAction::CacheWasInPlace(path) => self.refuse(SandboxRefusal::SharedCache, path),
            BlockedAction::UserNamespace => self.refuse(SandboxRefusal::Namespace, "/".as_ref()),
            BlockedAction::OverLimit(limit) => {
                self.refuse(SandboxRefusal::OverLimit(limit), "/".as_ref())
            }
        };
    }
}

fn take_unless_empty(states: &Mutex<FirstStates>) -> Option<FirstStates> {
    Some(std::mem::take(&mut *states.locked())).filter(|states| !states.is_empty())
}

fn is_optional_cache(path: &Path) -> bool {
    let is_cache = |name: &OsStr| {
        OPTIONAL_CACHES.iter().any(|cache| name.as_encoded_bytes().starts_with(cache.as_bytes()))
    };
    path.iter().any(is_cache)
}
