//! Locking without the ceremony.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub trait Locked<T> {
    /// A panic ends the process, so a poisoned lock is never seen in use.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
