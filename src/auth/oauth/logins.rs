//! The stored logins: one private file for each server.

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
    Result,
    token::{Endpoint, Tokens},
};
use crate::{
    error::Error as Failure,
    store::{self, Format},
};

const FORMAT: Format<'static> = Format { format: "weir.login", version: 1 };
/// Longer than the requests that a holder makes.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// Longer than one request may take.
const BEFORE_EXIT: Duration = Duration::from_secs(35);

#[derive(Serialize, Deserialize)]
pub struct Login {
    /// New with each login, and not with a refresh.
    pub id: String,
    pub endpoint: Endpoint,
    pub revocation_url: Option<String>,
    /// Those that were asked for, and those that the server has wanted since.
    pub scopes: Vec<String>,
    pub tokens: Tokens,
}

#[derive(Serialize, Deserialize)]
struct Bound<T> {
    binding: String,
    login: T,
}

pub struct Logins {
    folder: PathBuf,
    /// Read while this process holds any slot.
    in_use: RwLock<()>,
}

/// The place of one server's login. One that was made for another URL or client is not there.
#[derive(Clone)]
pub struct Slot {
    logins: Arc<Logins>,
    path: PathBuf,
    binding: String,
}

/// The right to change a slot, against every other weir.
pub struct Held<'a> {
    slot: &'a Slot,
    _lock: (File, RwLockReadGuard<'a, ()>),
}

impl Logins {
    pub fn new(state: &Path) -> Arc<Self> {
        Arc::new(Self { folder: state.join("logins"), in_use: RwLock::default() })
    }

    pub fn file(&self, identity: &str) -> PathBuf {
        self.folder.join(identity).with_extension("jsonl")
    }

    /// Changes when somebody logs in.
    pub fn id(&self, identity: &str) -> Option<String> {
        Some(read(&self.file(identity)).ok()??.login.id)
    }

    /// Waits for a refresh that is under way, whose token would otherwise be spent and lost.
    pub async fn settle(&self) {
        drop(tokio::time::timeout(BEFORE_EXIT, self.in_use.write()).await);
    }

    pub(super) fn slot(self: &Arc<Self>, identity: &str, binding: String) -> Slot {
        Slot { logins: self.clone(), path: self.file(identity), binding }
    }
}

fn read(path: &Path) -> Result<Option<Bound<Login>>> {
    let mut lines = store::Journal::read(path, FORMAT)?;
    Ok(lines.pop())
}

impl Slot {
    pub fn load(&self) -> Result<Option<Login>> {
        Ok(read(&self.path)?.filter(|bound| bound.binding == self.binding).map(|bound| bound.login))
    }

    /// Also one that was made under other settings.
    pub fn load_any(&self) -> Option<Login> {
        Some(read(&self.path).ok()??.login)
    }

    pub async fn hold(&self) -> Result<Held<'_>> {
        let path = self.path.with_extension("lock");
        let failed = |error: io::Error| Failure::io("lock", &path, error);
        let (in_use, lock) =
            (self.logins.in_use.read().await, store::append_private(&path).map_err(failed)?);
        for _ in 0..LONGEST_WAIT.div_duration_f32(LOOK_EVERY) as u32 {
            match lock.try_lock() {
                Ok(()) => return Ok(Held { slot: self, _lock: (lock, in_use) }),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOOK_EVERY).await,
                Err(TryLockError::Error(error)) => return Err(failed(error).into()),
            }
        }
        Err("another weir has been renewing its token for too long; is one suspended?".into())
    }
}

impl Held<'_> {
    /// Replaced whole, so that a reader needs no lock and no old token lingers.
    pub fn save(&self, login: &Login) -> Result<()> {
        let Slot { path, binding, .. } = self.slot;
        let write = || {
            let bound = serde_json::to_string(&Bound { binding: binding.clone(), login })?;
            store::replace_private(path, (FORMAT.header() + &bound + "\n").as_bytes())
        };
        write().map_err(|error| Failure::io("write", path, error).into())
    }

    /// Returns whether there was a file.
    pub fn remove(&self) -> Result<bool> {
        let was_there = fs::exists(&self.slot.path).unwrap_or(true);
        store::remove_file(&self.slot.path)?;
        Ok(was_there)
    }
}
