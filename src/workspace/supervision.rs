//! What one confined command may read and change, decided call by call for its broker.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use super::{
    Checkpoints, Refusal, Terms, access,
    checkpoint::{self, FirstStates, NotRecorded},
    git_config::is_harmless_change,
    protection::Protection,
    reading::{ReadingRights, Verdict},
    zones::{GIT, PROJECT_CONFIG, Region, has_protected_name, sought_at},
};
use crate::{
    event::Access,
    sandbox::{Halt, Incident, Operation, Replacement, Sort, Sought, Supervisor},
    sync::Locked,
};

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
    /// What it has changed that may have to be rolled back. A job has none, since it never ends to be.
    first_states: Option<Mutex<FirstStates>>,
    /// The same for what git-lfs stores when git only looks at a file, as `git status` does. That is always rolled back.
    first_states_in_lfs: Option<Mutex<FirstStates>>,
    refusals: Mutex<BTreeMap<Refusal, BTreeSet<PathBuf>>>,
}

impl CommandSupervisor {
    pub fn new(
        checkpoints: Arc<Checkpoints>,
        terms: Terms,
        is_job: bool,
        ask: Asker,
        cancel: CancellationToken,
    ) -> Self {
        let may_write = if terms.access > Access::Read { true.into() } else { OnceLock::new() };
        Self {
            protection: Protection::new(checkpoints.workspace().clone(), &terms),
            reading: ReadingRights::new(checkpoints.clone(), &terms).into(),
            first_states_in_lfs: (!is_job && terms.access < Access::Git).then(Mutex::default),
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
            first_states: (!is_job).then(Mutex::default),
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
        take_unless_empty(self.first_states.as_ref()?)
    }

    pub fn take_first_states_in_lfs(&self) -> Option<FirstStates> {
        take_unless_empty(self.first_states_in_lfs.as_ref()?)
    }

    /// Returns where to collect the first states of what an operation changes, if that is a new file in git-lfs's store.
    fn collector_for_lfs(&self, operation: Operation<'_>) -> Option<&Mutex<FirstStates>> {
        let is_in_store = |path: &Path| {
            let bytes = path.as_os_str().as_encoded_bytes();
            bytes.windows(5).any(|part| part == b"/lfs/")
                && path
                    .ancestors()
                    .any(|above| above.ends_with("lfs/tmp") || above.ends_with("lfs/objects"))
                && self.protection.of(path) == Some(Refusal::NeedsGit)
        };
        let collector = self.first_states_in_lfs.as_ref()?;
        let is_new = |path: &Path| {
            is_in_store(path)
                && (path.symlink_metadata().is_err() || collector.locked().was_empty(path))
        };
        let is_only_about_new_files = match operation {
            Operation::Create(path)
            | Operation::Write(path)
            | Operation::Remove(path)
            | Operation::ChangeAttributes(path) => is_new(path),
            Operation::Move { from, to, is_exchange: false } => is_new(from) && is_new(to),
            _ => false,
        };
        is_only_about_new_files.then_some(collector)
    }

    fn refuse(&self, refusal: Refusal, path: &Path) -> Halt {
        let mut refusals = self.refusals.locked();
        let paths = refusals.entry(refusal).or_default();
        if paths.len() < MOST_NAMED {
            paths.insert(path.into());
        }
        Errno::ACCESS.into()
    }

    /// Why the command may not have the file at `path` as it is, if it may not. `name` is the path to judge it by.
    fn withholding(&self, path: &Path, name: &Path) -> io::Result<Option<Refusal>> {
        let found = access::metadata(path)?.filter(Metadata::is_file);
        let Some(found) = found.filter(|_| !self.checkpoints.workspace().is_private(path)) else {
            return Ok(None);
        };
        let opened = (path != name).then(|| super::read::open_regular(path).ok()).flatten();
        Ok(
            match self.reading.judge(&Sought { opened: opened.as_ref(), ..sought_at(name, &found) })
            {
                Verdict::Shown => None,
                Verdict::Refused(refusal) | Verdict::Replaced(_, Some(refusal)) => Some(refusal),
                Verdict::Replaced(..) | Verdict::Question(_) => Some(Refusal::Secret),
            },
        )
    }

    fn check_change(&self, path: &Path) -> Result<(), Halt> {
        self.protection.of(path).map_or(Ok(()), |refusal| self.ask_or_refuse(refusal, path))
    }

    /// A checkout has to change a tracked hook or agent config like any other file, or it leaves the tree half done.
    fn ask_or_refuse(&self, refusal: Refusal, path: &Path) -> Result<(), Halt> {
        if self.terms.runs_git && matches!(refusal, Refusal::Protected(GIT | PROJECT_CONFIG)) {
            let is_in_git_folder = self.protection.is_in_git_folder(path);
            let answer = if is_in_git_folder {
                &self.may_steer_in_git_folder
            } else {
                &self.may_steer_in_worktree
            };
            match answer.get() {
                None => {
                    return Err(self
                        .question(answer, Need::Steering { path: path.into(), is_in_git_folder }));
                }
                Some(true) => return Ok(()),
                Some(false) => {}
            }
        }
        Err(self.refuse(refusal, path))
    }

    /// For a path at which a link or a whole folder may appear, or from which a folder goes.
    fn check_change_of_all_below(&self, path: &Path, is_symlink: bool) -> Result<(), Halt> {
        self.check_change(path)?;
        for (refusal, below) in self.protection.of_what_is_below(path, is_symlink) {
            self.ask_or_refuse(refusal, &below)?;
        }
        Ok(())
    }

    /// For a rename or a link, by which a withheld file must not get a name under which it could be read.
    fn check_new_name(&self, from: &Path, to: &Path) -> Result<(), Halt> {
        let Some(found) = access::metadata(from)? else { return Err(Errno::NOENT.into()) };
        self.check_change_of_all_below(from, false)?;
        self.check_change_of_all_below(to, found.is_symlink())?;
        if let Some(refusal) = self.withholding(from, from)? {
            return Err(self.refuse(refusal, from));
        }
        if !found.is_dir() {
            return Ok(());
        }
        let is_into_git =
            to.iter().any(|name| name == ".git") || !self.checkpoints.workspace().contains(to);
        for (inner, kind) in access::descendants(from)? {
            let (old, new) = (from.join(&inner), to.join(&inner));
            if is_into_git || inner.file_name().is_some_and(has_protected_name) {
                self.check_change(&old)?;
                self.check_change_of_all_below(&new, kind.is_symlink())?;
            }
            if kind.is_file()
                && let Some(refusal) = self.withholding(&old, &old)?
                && (refusal != Refusal::Secret || self.withholding(&old, &new)?.is_none())
            {
                return Err(self.refuse(refusal, &old));
            }
        }
        Ok(())
    }

    /// Returns the path that the operation is about.
    fn check<'a>(&self, operation: Operation<'a>) -> Result<&'a Path, Halt> {
        Ok(match operation {
            // The broker has checked an existing file as it does for a read.
            Operation::Create(path) | Operation::Write(path) | Operation::NameOpenFile(path) => {
                self.check_change(path)?;
                path
            }
            // git tries this on `.git` itself, and expects it to fail, so it is no refusal to tell of.
            Operation::Remove(path)
                if self.protection.of(path).is_some() && is_full_folder(path) =>
            {
                return Err(Errno::NOTEMPTY.into());
            }
            Operation::Remove(path) => {
                if !self.protection.is_in_build_folder_and_so_may_go(path) {
                    self.check_change(path)?;
                }
                path
            }
            Operation::ChangeAttributes(path) => {
                self.check_change(path)?;
                // Its mode may be all that shows it to be secret.
                let is_private = |found: Metadata| found.mode() & 0o044 == 0;
                if access::metadata(path)?.is_some_and(is_private)
                    && let Some(refusal) = self.withholding(path, path)?
                {
                    return Err(self.refuse(refusal, path));
                }
                path
            }
            Operation::CreateSymlink(path) => {
                self.check_change_of_all_below(path, true)?;
                path
            }
            Operation::Move { from, to, is_exchange: false }
                if self.protection.is_git_config(to)
                    && self.protection.of(from).is_none()
                    && is_harmless_change(from, to) =>
            {
                to
            }
            Operation::Link { from, to } | Operation::Move { from, to, is_exchange: false } => {
                self.check_new_name(from, to)?;
                to
            }
            Operation::Move { from, to, is_exchange: true } => {
                self.check_new_name(from, to)?;
                self.check_new_name(to, from)?;
                to
            }
        })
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
                if workspace.surface().is_among_users_own_files(path) {
                    self.refuse(Refusal::OnlyInPrivateHome, path);
                }
                is_toolchain || workspace.surface().is_vacant_place_for_a_program(path)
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
            let mut terms =
                checkpoint::Terms { cancel: self.cancel.clone(), ..collector.collector() };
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
            && self.first_states.is_some()
            && self.checkpoints.workspace().is_private(path);
        if may_write != Some(true) && !is_for_now {
            return Err(match may_write {
                _ if is_pure_cache(path) => Errno::ACCESS.into(),
                None => self.question(&self.may_write, Need::Write(path.into())),
                Some(_) => self.refuse(Refusal::NeedsWrite, path),
            });
        }
        let first_states =
            self.first_states.as_ref().filter(|_| is_for_now || self.terms.may_be_rolled_back);
        let mut first_states = first_states.map(Locked::locked);
        let mut terms = checkpoint::Terms {
            may_lose: self.may_lose.get() == Some(&true),
            cancel: self.cancel.clone(),
            ..first_states.as_deref_mut().map(FirstStates::collector).unwrap_or_default()
        };
        match self.checkpoints.perform(operation, &mut terms, carry_out) {
            Ok(()) => Ok(()),
            Err(NotRecorded::Failed(error)) => Err(error.into()),
            Err(NotRecorded::NoRoom { path, size, why }) if self.may_lose.get().is_none() => {
                Err(self.question(&self.may_lose, Need::Loss { path, size, why }))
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

    fn is_name_of(&self, file: &Path, path: &Path) -> bool {
        let identity = |found: Metadata| (found.dev(), found.ino());
        let at_path = access::metadata(path).ok().flatten().map(identity);
        at_path.is_some() && at_path == file.metadata().ok().map(identity)
    }

    fn note(&self, incident: Incident<'_>) {
        match incident {
            Incident::OutsideWrite(path) if is_pure_cache(path) => return,
            Incident::OutsideWrite(path) => self.refuse(Refusal::OutsideWrite, path),
            Incident::HostChannel(path) => self.refuse(Refusal::HostChannel, path),
            Incident::NotYetExecutable(path) => self.refuse(Refusal::NotYetExecutable, path),
            Incident::OnlyInHostTmp(path) => self.refuse(Refusal::OnlyInHostTmp, path),
            Incident::UserNamespace => self.refuse(Refusal::Namespace, "/".as_ref()),
            Incident::OverLimit(limit) => self.refuse(Refusal::OverLimit(limit), "/".as_ref()),
        };
    }
}

fn take_unless_empty(states: &Mutex<FirstStates>) -> Option<FirstStates> {
    Some(std::mem::take(&mut *states.locked())).filter(|states| !states.is_empty())
}

fn is_full_folder(path: &Path) -> bool {
    !path.is_symlink() && path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}

fn is_pure_cache(path: &Path) -> bool {
    let is_cache = |name: &OsStr| {
        PURE_CACHES.iter().any(|cache| name.as_encoded_bytes().starts_with(cache.as_bytes()))
    };
    path.iter().any(is_cache)
}
