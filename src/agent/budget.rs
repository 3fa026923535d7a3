//! The limit that `--budget` sets on what a run may cost.

use std::sync::Mutex;

use crate::{sync::Locked, types::Usage};

/// What all the conversations of one process have spent, and how much they may.
#[derive(Debug)]
pub struct Budget {
    /// In US dollars.
    limit: Option<f64>,
    /// `None` once there has been a reply whose cost is not known.
    spent: Mutex<Option<f64>>,
}

impl Budget {
    /// Creates a budget of which nothing is spent.
    pub fn new(limit: Option<f64>) -> Self {
        Self { limit, spent: Mutex::new(Some(0.0)) }
    }

    /// Counts the cost of one reply.
    pub fn add(&self, usage: &Usage) {
        // A server that reports no tokens would seem to be free.
        let cost = usage.cost_usd.filter(|cost| *cost > 0.0 || usage.input_tokens > 0);
        let mut spent = self.spent.locked();
        *spent = spent.zip(cost).map(|(spent, cost)| spent + cost);
    }

    /// Returns why no further request may be made, if that is so.
    pub fn reason_to_stop(&self) -> Option<String> {
        let limit = self.limit?;
        match *self.spent.locked() {
            Some(spent) => (spent >= limit).then(|| format!("it has spent its budget of ${limit} (--budget)")),
            None => Some("--budget needs the cost of each reply, and weir does not know it; set the provider's `price`".into()),
        }
    }
}
