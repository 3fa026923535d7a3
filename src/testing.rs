//! Seeded random cases for property tests.

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use fastrand::Rng;

/// A failure names its seed.
pub fn for_seeds(count: u64, check: impl Fn(&mut Rng)) {
    for seed in 0..count {
        let held = catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed))));
        assert!(held.is_ok(), "it failed with the seed {seed}");
    }
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub fn joined(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| pick(rng, pieces)).collect()
}
