//! Enforces the `rate` and the `breaker` of servers and services.

use std::{
    collections::{HashMap, VecDeque},
    sync::Mutex,
    time::{Duration, Instant},
};

use super::Server;
use crate::{
    config::{Breaker, CallLimits, LimitOwner, Rate},
    error::{Error, Result},
    sync::Locked,
    text,
};

/// The recent calls of each server and service that has a limit.
///
/// It is kept apart from the servers, so that neither a reconnect nor a reload starts a count anew.
#[derive(Default)]
pub struct CallHistories(Mutex<HashMap<LimitOwner, CallHistory>>);

#[derive(Default)]
struct CallHistory {
    /// When the latest calls started, oldest first. There are no more than the rate's number.
    starts: VecDeque<Instant>,
    failures_in_a_row: usize,
    /// When the last failure came, or the last trial call through an open breaker started.
    cooling_since: Option<Instant>,
}

/// A rate that keeps a call from starting now.
struct RateWait<'a> {
    owner: &'a LimitOwner,
    rate: Rate,
    time: Duration,
}

impl CallHistory {
    /// Returns how long the next call has to wait, if it does.
    fn wait_for(&self, rate: Rate) -> Option<Duration> {
        let oldest_counted = self.starts[self.starts.len().checked_sub(rate.calls)?];
        rate.period.checked_sub(oldest_counted.elapsed())
    }

    /// Returns how long the breaker stays open, if it is open.
    fn open_for(&self, breaker: Breaker) -> Option<Duration> {
        let since = self.cooling_since.filter(|_| self.failures_in_a_row >= breaker.failures)?;
        breaker.cooldown.checked_sub(since.elapsed())
    }

    fn count_start(&mut self, limits: &CallLimits) {
        if let Some(rate) = limits.rate {
            self.starts.push_back(Instant::now());
            self.starts.drain(..self.starts.len().saturating_sub(rate.calls));
        }
        // After a cooldown, this call is the only trial until it has succeeded.
        if limits.breaker.is_some_and(|breaker| self.failures_in_a_row >= breaker.failures) {
            self.cooling_since = Some(Instant::now());
        }
    }
}

impl CallHistories {
    /// Counts a call under all of `limits`, or under none of them if it has to wait.
    fn try_start<'a>(&self, limits: &'a [CallLimits]) -> Option<RateWait<'a>> {
        let mut histories = self.0.locked();
        let wait = |CallLimits { owner, rate, .. }: &'a CallLimits| {
            let rate = (*rate)?;
            Some(RateWait { owner, rate, time: histories.get(owner)?.wait_for(rate)? })
        };
        let longest = limits.iter().filter_map(wait).max_by_key(|wait| wait.time);
        if longest.is_none() {
            for limit in limits {
                histories.entry(limit.owner.clone()).or_default().count_start(limit);
            }
        }
        longest
    }
}

impl Server {
    /// Fails with the reason if its own breaker, or that of one of its services, is open.
    pub fn check_breakers(&self) -> Result<()> {
        let histories = self.context.call_histories.0.locked();
        for CallLimits { owner, breaker, .. } in &self.config().limits {
            if let (Some(breaker), Some(history)) = (breaker, histories.get(owner))
                && let Some(left) = history.open_for(*breaker)
            {
                return Err(Error::failed(format!(
                    "not run: the breaker of {owner} is open after {} in a row; it lets a call \
                     through in {}",
                    text::count(history.failures_in_a_row, "failed call"),
                    text::seconds(left)
                )));
            }
        }
        Ok(())
    }

    /// Waits until its rates let a call start, and counts that call. `on_wait` is told once why it
    /// waits. Dropping the future counts nothing.
    pub async fn wait_to_call(&self, on_wait: impl FnOnce(String)) -> Result<()> {
        let mut on_wait = Some(on_wait);
        loop {
            self.check_breakers()?;
            let config = self.config();
            let Some(RateWait { owner, rate, time }) =
                self.context.call_histories.try_start(&config.limits)
            else {
                return Ok(());
            };
            if let Some(on_wait) = on_wait.take() {
                on_wait(format!("waits {} for the rate of {owner}, {rate}", text::seconds(time)));
            }
            tokio::time::sleep(time).await;
        }
    }

    /// Tells its breakers whether a call got a result.
    pub fn record_call_end(&self, has_result: bool) {
        let mut histories = self.context.call_histories.0.locked();
        for limits in self.config().limits.iter().filter(|limits| limits.breaker.is_some()) {
            let history = histories.entry(limits.owner.clone()).or_default();
            if has_result {
                history.failures_in_a_row = 0;
            } else {
                history.failures_in_a_row += 1;
                history.cooling_since = Some(Instant::now());
            }
        }
    }
}
