//! What one confined command may read and change in the workspace, decided call by call for its broker.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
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
    Checkpoints, Terms, access,
    checkpoint::{self, FirstStates, NotRecorded},
    generated::has_build_folder_name,
    protection::{Protection, Refusal},
    zones::{has_protected_name, has_secret_name, is_secret_file},
};
use crate::{
    event::Access,
    sandbox::{Halt, Operation, Supervisor},
    sync::Locked,
};

const MOST_NAMED: usize = 20;
/// Tools go on without these, so a command that only reads is refused them with no question.
const PURE_CACHES: [&str; 3] = ["__pycache__", ".pytest_cache", "pytest-cache-files-"];

/// What a command needs a yes for while it runs.
#[derive(Debug)]
pub enum Need {
    /// It has `read`, and this is the first path that it wants to change.
    Write(PathBuf),
    /// It would destroy content that cannot be kept for undo.
    Loss { path: PathBuf, size: u64, why: String },
}

/// Asks the gate, and blocks until there is an answer.
pub type Asker = Arc<dyn Fn(Need) -> bool + Send + Sync>;

/// The [`Supervisor`] of one command.
pub struct CommandSupervisor {
    checkpoints: Arc<Checkpoints>,
    terms: Terms,
    protection: Protection,
    ask: Asker,
    /// Cancelled when the command is stopped or has ended.
    cancel: CancellationToken,
    /// Each is asked once, and holds for the whole command.
    may_write: Arc<OnceLock<bool>>,
    may_lose: Arc<OnceLock<bool>>,
    /// What a reading command has written to the private caches. A job has none, since it never ends to be rolled back.
    cache_writes: Option<Mutex<FirstStates>>,
    /// Files with a secret name that this command has made itself.
    own_secrets: Mutex<HashSet<PathBuf>>,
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
            checkpoints,
            terms,
            ask,
            cancel,
            may_write: may_write.into(),
            may_lose: Arc::default(),
            cache_writes: (!is_job).then(Mutex::default),
            own_secrets: Mutex::default(),
            refusals: Mutex::default(),
        }
    }

    /// What it was refused, with some of the paths for each reason.
    pub fn refusals(&self) -> BTreeMap<Refusal, BTreeSet<PathBuf>> {
        self.refusals.locked().clone()
    }

    /// What a command that never got `write` has left in the private caches, where a later one could run it.
    pub fn take_writes_to_roll_back(&self) -> Option<FirstStates> {
        let writes = std::mem::take(&mut *self.cache_writes.as_ref()?.locked());
        (!writes.is_empty() && self.may_write.get() != Some(&true)).then_some(writes)
    }

    fn refuse(&self, refusal: Refusal, path: &Path) -> io::Error {
        let mut refusals = self.refusals.locked();
        let paths = refusals.entry(refusal).or_default();
        if paths.len() < MOST_NAMED {
            paths.insert(path.into());
        }
        Errno::ACCESS.into()
    }

    fn is_withheld(&self, path: &Path) -> bool {
        let workspace = self.checkpoints.workspace();
        path.file_name().is_some_and(|name| self.may_be_withheld(name))
            && workspace.contains(path)
            && !self.terms.rules.named.iter().any(|named| named == path)
            && !self.own_secrets.locked().contains(path)
            && !path.iter().any(|name| name == ".git")
            && !self.protection.is_in_build_folder(path)
            && is_secret_file(path, &workspace.repositories)
    }

    fn check_change(&self, path: &Path) -> io::Result<()> {
        self.protection.of(path)?.map_or(Ok(()), |refusal| Err(self.refuse(refusal, path)))
    }

    /// For a path at which a link or a whole folder may appear, or from which a folder goes.
    fn check_change_of_all_below(&self, path: &Path, is_symlink: bool) -> io::Result<()> {
        self.check_change(path)?;
        match self.protection.of_what_is_below(path, is_symlink)? {
            Some((refusal, below)) => Err(self.refuse(refusal, &below)),
            None => Ok(()),
        }
    }

    /// For a rename or a link. Returns the files that are then readable under a secret name.
    fn check_new_name(&self, from: &Path, to: &Path) -> io::Result<Vec<PathBuf>> {
        let Some(found) = access::metadata(from)? else { return Err(Errno::NOENT.into()) };
        self.check_change_of_all_below(from, false)?;
        self.check_change_of_all_below(to, found.is_symlink())?;
        if found.is_file() && self.is_withheld(from) {
            return Err(self.refuse(Refusal::Secret, from));
        }
        if !found.is_dir() {
            return Ok(vec![to.into()]);
        }
        let mut readable = Vec::new();
        let is_into_git =
            to.iter().any(|name| name == ".git") || !self.checkpoints.workspace().contains(to);
        for (inner, kind) in access::descendants(from)? {
            let name = inner.file_name().unwrap_or_default();
            let (old, new) = (from.join(&inner), to.join(&inner));
            if is_into_git || has_protected_name(name) {
                self.check_change(&old)?;
                self.check_change_of_all_below(&new, kind.is_symlink())?;
            }
            if !kind.is_file() || !self.may_be_withheld(name) {
                continue;
            }
            if !self.is_withheld(&old) {
                readable.push(new);
            } else if !self.is_withheld(&new)
                || to.iter().any(has_build_folder_name) && to.parent() != from.parent()
                || to.file_name().is_some_and(has_build_folder_name)
            {
                // A folder with a build folder's name needs only a line in `.gitignore` to become one.
                return Err(self.refuse(Refusal::Secret, &old));
            }
        }
        Ok(readable)
    }

    /// Returns the path that the operation is about, and the files that it leaves readable whatever their names.
    fn check<'a>(&self, operation: Operation<'a>) -> io::Result<(&'a Path, Vec<PathBuf>)> {
        Ok(match operation {
            Operation::Create(path) | Operation::Write(path) | Operation::NameOpenFile(path) => {
                self.check_change(path)?;
                // The broker has checked an existing file as it does for a read.
                (path, vec![path.into()])
            }
            // git tries this on `.git` itself, and expects it to fail, so it is no refusal to tell of.
            Operation::Remove(path)
                if self.protection.of(path)?.is_some() && is_full_folder(path) =>
            {
                return Err(Errno::NOTEMPTY.into());
            }
            Operation::Remove(path) | Operation::ChangeAttributes(path) => {
                self.check_change(path)?;
                (path, Vec::new())
            }
            Operation::CreateSymlink(path) => {
                self.check_change_of_all_below(path, true)?;
                (path, Vec::new())
            }
            Operation::Link { from, to } | Operation::Move { from, to, is_exchange: false } => {
                (to, self.check_new_name(from, to)?)
            }
            Operation::Move { from, to, is_exchange: true } => {
                (to, [self.check_new_name(from, to)?, self.check_new_name(to, from)?].concat())
            }
        })
    }

    fn question(&self, answer: &Arc<OnceLock<bool>>, need: Need) -> Halt {
        let (answer, ask) = (answer.clone(), self.ask.clone());
        Halt::Question(Box::new(move || _ = answer.get_or_init(|| ask(need))))
    }
}

impl Supervisor for CommandSupervisor {
    fn may_be_withheld(&self, name: &OsStr) -> bool {
        !self.terms.is_approved && has_secret_name(name)
    }

    fn check_read(&self, path: &Path) -> io::Result<()> {
        if self.is_withheld(path) { Err(self.refuse(Refusal::Secret, path)) } else { Ok(()) }
    }

    fn change(
        &self,
        operation: Operation<'_>,
        carry_out: &mut dyn FnMut() -> io::Result<()>,
    ) -> Result<(), Halt> {
        let (path, readable) = self.check(operation)?;
        let may_write = self.may_write.get().copied();
        let is_private = self.checkpoints.workspace().is_private(path);
        let cache_writes =
            self.cache_writes.as_ref().filter(|_| is_private && may_write != Some(true));
        if may_write != Some(true) && cache_writes.is_none() {
            return Err(match may_write {
                _ if is_pure_cache(path) => Errno::ACCESS.into(),
                None => self.question(&self.may_write, Need::Write(path.into())),
                Some(_) => self.refuse(Refusal::NeedsWrite, path).into(),
            });
        }
        let mut cache_writes = cache_writes.map(Locked::locked);
        let mut terms = checkpoint::Terms {
            may_lose: self.may_lose.get() == Some(&true),
            cancel: self.cancel.clone(),
            ..cache_writes.as_deref_mut().map(FirstStates::collector).unwrap_or_default()
        };
        match self.checkpoints.perform(operation, &mut terms, carry_out) {
            Ok(()) => {
                let with_secret_name = readable
                    .into_iter()
                    .filter(|path| path.file_name().is_some_and(has_secret_name));
                self.own_secrets.locked().extend(with_secret_name);
                Ok(())
            }
            Err(NotRecorded::Failed(error)) => Err(error.into()),
            Err(NotRecorded::NoRoom { path, size, why }) if self.may_lose.get().is_none() => {
                Err(self.question(&self.may_lose, Need::Loss { path, size, why }))
            }
            Err(NotRecorded::NoRoom { path, .. }) => {
                Err(self.refuse(Refusal::NoRoom, &path).into())
            }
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

    fn note_outside_write(&self, path: &Path) {
        if !is_pure_cache(path) {
            self.refuse(Refusal::Outside, path);
        }
    }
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
