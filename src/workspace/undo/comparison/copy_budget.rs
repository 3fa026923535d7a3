//! Limiting how much one snapshot may copy.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The number of bytes that a snapshot may still copy. The threads of a scan share it.
#[derive(Default)]
pub struct CopyBudget {
    left: AtomicU64,
    /// Ignored files get a quarter at most, so that data does not crowd out the user's work.
    left_for_ignored: AtomicU64,
    total: AtomicU64,
}

impl CopyBudget {
    /// Resets the budget to `bytes`, for a new snapshot.
    pub fn renew(&self, bytes: u64) {
        self.left.store(bytes, Relaxed);
        self.left_for_ignored.store(bytes / 4, Relaxed);
    }

    /// Takes `bytes` from the budget, and returns whether that many were left.
    pub fn take(&self, bytes: u64, is_ignored: bool) -> bool {
        let take_from = |left: &AtomicU64| {
            left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok()
        };
        let fits = (!is_ignored || take_from(&self.left_for_ignored)) && take_from(&self.left);
        if fits {
            self.total.fetch_add(bytes, Relaxed);
        }
        fits
    }

    /// Returns how many bytes have been taken since this was last called.
    pub fn take_total(&self) -> u64 {
        self.total.swap(0, Relaxed)
    }
}
