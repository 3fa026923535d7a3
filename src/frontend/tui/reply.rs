//! Telling a yes or a no from the start of a sentence.

use std::time::{Duration, Instant};

use crate::protocol::Answer;

/// Longer than the time between two letters of a word.
const PAUSE: Duration = Duration::from_millis(400);

/// `y` or `n`, and as much more of "yes" or "no" as has been typed.
pub struct Reply {
    pub typed: String,
    last_key: Instant,
}

impl Reply {
    /// Absent if no yes or no starts like that.
    pub fn starting(typed: String) -> Option<Self> {
        let fits = ["yes", "no"].iter().any(|word| word.starts_with(&typed.to_lowercase()));
        fits.then(|| Self { typed, last_key: Instant::now() })
    }

    pub fn answer(&self) -> Option<Answer> {
        match &*self.typed.to_lowercase() {
            "y" | "yes" => Some(Answer::Once),
            "n" | "no" => Some(Answer::No { reason: None }),
            _ => None,
        }
    }

    /// How long until it counts, if no other key comes.
    pub fn counts_in(&self) -> Duration {
        self.answer().map_or(Duration::MAX, |_| PAUSE.saturating_sub(self.last_key.elapsed()))
    }
}
