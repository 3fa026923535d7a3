//! How much one snapshot may copy.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The threads of a scan share it.
#[derive(Default)]
pub struct Allowance {
    left: AtomicU64,
    /// Ignored files get a quarter at most, so that data does not crowd out the user's work.
    left_for_ignored: AtomicU64,
    total: AtomicU64,
}

impl Allowance {
    pub fn renew(&self, bytes: u64) {
        self.left.store(bytes, Relaxed);
        self.left_for_ignored.store(bytes / 4, Relaxed);
    }

    /// Returns whether there was that much left.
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

    pub fn take_total(&self) -> u64 {
        self.total.swap(0, Relaxed)
    }
}
