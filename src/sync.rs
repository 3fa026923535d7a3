//! Helpers for mutexes and blocking work.

use std::{
    io,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// Locking a mutex without handling poisoning.
pub trait Locked<T> {
    /// Locks the mutex. A panic ends the process, so a poisoned lock is never seen in practice.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs blocking file work on another thread than the one that draws the screen.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
