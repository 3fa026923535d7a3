//! Tells a typed yes or no from the start of a sentence.

use std::time::{Duration, Instant};

use crate::protocol::Answer;

/// How long a yes or no must stand before it counts. It is longer than the time between two letters
/// of a word.
const PAUSE: Duration = Duration::from_millis(400);

/// The letters of "yes" or "no" that have been typed at an approval prompt so far.
pub struct TypedAnswer {
    pub typed: String,
    last_key: Instant,
}

impl TypedAnswer {
    /// Returns `None` unless `typed` is the start of "yes" or "no".
    pub fn starting(typed: String) -> Option<Self> {
        let fits = ["yes", "no"].iter().any(|word| word.starts_with(&typed.to_lowercase()));
        fits.then(|| Self { typed, last_key: Instant::now() })
    }

    /// Returns the answer that the letters spell, if they spell one.
    pub fn answer(&self) -> Option<Answer> {
        match &*self.typed.to_lowercase() {
            "y" | "yes" => Some(Answer::Once),
            "n" | "no" => Some(Answer::No { reason: None }),
            _ => None,
        }
    }

    /// Returns how long it is until the answer counts, if no other key comes.
    pub fn time_until_confirmed(&self) -> Duration {
        self.answer().map_or(Duration::MAX, |_| PAUSE.saturating_sub(self.last_key.elapsed()))
    }
}
