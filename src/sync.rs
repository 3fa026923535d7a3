//! Locks and threads, without the ceremony.

use std::{
    io,
    sync::{Mutex, MutexGuard, PoisonError},
};

pub trait Locked<T> {
    /// A panic ends the process, so a poisoned lock is never seen in use.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs file work off the thread that draws the screen.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
