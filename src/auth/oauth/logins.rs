//! The stored logins: one private file for each server or provider.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::sync::{RwLock, RwLockReadGuard};

use super::{
    AuthResult, CHATGPT_IDENTITY,
    token::{TokenEndpoint, Tokens},
};
use crate::{
    error::Error,
    store::{self, JournalFormat},
};

const FORMAT: JournalFormat<'static> = JournalFormat { format: "weir.login", version: 1 };
/// Longer than the requests that a process makes while it has the lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(120);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long weir waits for a refresh before it exits. It is longer than one request may take.
const EXIT_TIMEOUT: Duration = Duration::from_secs(35);

/// Locked for reading while this process has any login locked.
static IN_USE: RwLock<()> = RwLock::const_new(());

/// One stored OAuth login: its tokens, and what is needed to refresh and revoke them.
#[derive(Serialize, Deserialize)]
pub struct Login {
    /// A random id that changes with each login, but not with a refresh.
    pub id: String,
    pub endpoint: TokenEndpoint,
    pub revocation_url: Option<String>,
    /// The scopes that were requested, and those that the server has asked for since.
    pub scopes: Vec<String>,
    pub tokens: Tokens,
}

/// A login as it is stored, with a digest of the settings under which it was made.
#[derive(Serialize, Deserialize)]
struct StoredLogin<T> {
    binding: String,
    login: T,
}

/// The folder of stored logins, which every weir process of this user shares.
pub struct LoginStore {
    folder: PathBuf,
}

/// The place where one server's login is stored. A login that was made for another URL or client
/// counts as absent.
#[derive(Clone)]
pub struct LoginSlot {
    path: PathBuf,
    binding: String,
}

/// The right to change a stored login, which only one weir process has at a time.
pub struct LoginLock<'a> {
    slot: &'a LoginSlot,
    _lock: (File, RwLockReadGuard<'a, ()>),
}

impl LoginStore {
    /// Returns the store in this state folder.
    pub fn new(state: &Path) -> Arc<Self> {
        Arc::new(Self { folder: state.join("logins") })
    }

    /// Returns the path of the login of the server with this identity.
    pub fn file(&self, identity: &str) -> PathBuf {
        self.folder.join(identity).with_extension("jsonl")
    }

    /// Returns the id of the stored login, which changes whenever somebody logs in.
    pub fn id(&self, identity: &str) -> Option<String> {
        Some(read(&self.file(identity)).ok()??.login.id)
    }

    /// Whether the user has logged in to ChatGPT, and not logged out since.
    pub fn has_chatgpt_login(&self) -> bool {
        self.file(CHATGPT_IDENTITY).exists()
    }

    /// Waits for any refresh that is in progress, whose token would otherwise be spent and lost.
    pub async fn wait_for_refreshes(&self) {
        drop(tokio::time::timeout(EXIT_TIMEOUT, IN_USE.write()).await);
    }

    /// Returns a server's slot. `binding` is a digest of the settings that a login must match.
    pub(super) fn slot(&self, identity: &str, binding: String) -> LoginSlot {
        LoginSlot { path: self.file(identity), binding }
    }
}

fn read(path: &Path) -> AuthResult<Option<StoredLogin<Login>>> {
    Ok(store::Journal::read(path, FORMAT)?.pop())
}

impl LoginSlot {
    /// Returns the stored login, if it was made under the current settings.
    pub fn load(&self) -> AuthResult<Option<Login>> {
        Ok(read(&self.path)?.filter(|bound| bound.binding == self.binding).map(|bound| bound.login))
    }

    /// Returns the path of a further file in the folder of logins.
    pub(super) fn sibling(&self, name: &str) -> PathBuf {
        self.path.with_file_name(name)
    }

    /// Returns the stored login, even if it was made under other settings.
    pub fn load_any(&self) -> Option<Login> {
        Some(read(&self.path).ok()??.login)
    }

    /// Waits for the exclusive right to change this login.
    pub async fn lock(&self) -> AuthResult<LoginLock<'_>> {
        let path = self.path.with_extension("lock");
        let failed = |error: io::Error| Error::io("lock", &path, error);
        let in_use = IN_USE.read().await;
        let lock = store::append_private(&path).map_err(failed)?;
        for _ in 0..LOCK_TIMEOUT.div_duration_f32(LOCK_POLL_INTERVAL) as u32 {
            match lock.try_lock() {
                Ok(()) => return Ok(LoginLock { slot: self, _lock: (lock, in_use) }),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL_INTERVAL).await,
                Err(TryLockError::Error(error)) => return Err(failed(error).into()),
            }
        }
        Err("another weir has been renewing its token for too long; is one suspended?".into())
    }
}

impl LoginLock<'_> {
    /// Replaces the whole file, so that a reader needs no lock and no old token remains.
    pub fn save(&self, login: &Login) -> AuthResult<()> {
        let LoginSlot { path, binding } = self.slot;
        let write = || {
            let bound = serde_json::to_string(&StoredLogin { binding: binding.clone(), login })?;
            store::replace_private(path, (FORMAT.header() + &bound + "\n").as_bytes())
        };
        write().map_err(|error| Error::io("write", path, error).into())
    }

    /// Deletes the login, and returns whether there was a file.
    pub fn remove(&self) -> AuthResult<bool> {
        let was_there = fs::exists(&self.slot.path).unwrap_or(true);
        store::remove_file(&self.slot.path)?;
        Ok(was_there)
    }
}
