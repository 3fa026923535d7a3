//! Seeded random cases for property tests.

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use fastrand::Rng;

/// Runs `check` once for each of `count` seeds. A failure names its seed.
pub fn for_seeds(count: u64, check: impl Fn(&mut Rng)) {
    for seed in 0..count {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "it failed with the seed {seed}");
    }
}

/// Returns one of `choices` at random.
pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Returns up to `max_pieces` random pieces, joined.
pub fn joined(rng: &mut Rng, pieces: &[&str], max_pieces: usize) -> String {
    (0..rng.usize(..=max_pieces)).map(|_| pick(rng, pieces)).collect()
}
