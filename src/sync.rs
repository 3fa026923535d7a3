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

/// Waits until weir has been running for `duration`. Time for which it was suspended, by Ctrl+Z or
/// by a closed lid, does not count.
pub async fn sleep_while_awake(duration: std::time::Duration) {
    const TICK: std::time::Duration = std::time::Duration::from_millis(250);
    let mut left = duration;
    // A suspension makes one tick last longer, and only the tick's own length is counted.
    while !left.is_zero() {
        let tick = left.min(TICK);
        tokio::time::sleep(tick).await;
        left -= tick;
    }
}
