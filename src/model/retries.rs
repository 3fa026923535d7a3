//! How often a failed request is sent again, and how long weir waits before it.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};

use super::{ModelError, ReplyDraft};
use crate::{
    error::Error,
    protocol::{Answer, Event, Preview, Question},
    text,
};

const ATTEMPTS_WHEN_BROKEN: u32 = 4;
/// With the waits below, this takes one and a half to two minutes.
const ATTEMPTS_WHEN_BUSY: u32 = 10;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_OWN_WAIT: Duration = Duration::from_secs(30);
/// A provider that asks for more than this has a limit on usage, and the user decides what to do.
const LONGEST_UNASKED_WAIT: Duration = Duration::from_secs(120);

/// How often weir tries again when it does not know when a limit on usage lifts.
const PROBE_INTERVAL: Duration = Duration::from_secs(15 * 60);

/// The failed attempts of one request.
#[derive(Default)]
pub struct Retries {
    broken: u32,
    busy: u32,
    /// Whether the user has chosen to wait for a limit on usage to lift.
    is_waiting_for_limit: bool,
}

impl Retries {
    /// Waits until it is time to try again after `failure`, or returns it if that is not worth it.
    pub async fn wait_after(
        &mut self,
        failure: ModelError,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<(), ModelError> {
        let (cause, asked_wait, attempts, limit) = match failure {
            ModelError::Temporary { cause, wait } => {
                (cause, wait, &mut self.broken, ATTEMPTS_WHEN_BROKEN)
            }
            ModelError::Busy { cause, wait } => (cause, wait, &mut self.busy, ATTEMPTS_WHEN_BUSY),
            ModelError::UsageLimit { cause, wait } => {
                return self.offer_to_wait(cause, wait, draft).await;
            }
            ModelError::Permanent(_) | ModelError::Rejected { .. } => return Err(failure),
        };
        *attempts += 1;
        if *attempts == limit {
            let error = Error::failed(format!("{cause} (tried {limit} times)"));
            return Err(error.restating(cause).into());
        }
        tracing::warn!(attempt = *attempts, "model.fail");
        let wait = asked_wait.unwrap_or_else(|| own_wait(*attempts));
        if wait > LONGEST_UNASKED_WAIT {
            return self.offer_to_wait(cause, Some(wait), draft).await;
        }
        draft.start_over();
        draft.ask.emit(Event::Retrying { cause: cause.to_string(), wait });
        tokio::time::sleep(wait).await;
        Ok(())
    }

    /// Says when a limit on usage lifts, and waits until then if the user wants that.
    async fn offer_to_wait(
        &mut self,
        cause: Error,
        lasts: Option<Duration>,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<(), ModelError> {
        let wait = lasts.unwrap_or(PROBE_INTERVAL).max(FIRST_WAIT);
        let Ok(next_try) = Timestamp::now().checked_add(wait) else { return Err(cause.into()) };
        let time = next_try.to_zoned_datetime(TimeZone::system()).strftime("%H:%M on %a %-d %b");
        let (when, plan) = match lasts {
            Some(_) => (
                format!("The limit lifts at {time}, in {}.", text::seconds(wait)),
                "waits until then".into(),
            ),
            None => (
                "The provider does not say when the limit lifts.".into(),
                format!("tries again every {}", text::seconds(wait)),
            ),
        };
        let heading = vec!["you have reached a limit on usage".into()];
        let preview = Preview::Fields(vec![("weir".into(), plan)]);
        let question = Question::yes_or_no("wait?", heading, format!("{cause}\n{when}"), preview);
        if !self.is_waiting_for_limit && draft.ask.ask(question).await != Answer::Once {
            return Err(cause.hint(when).into());
        }
        self.is_waiting_for_limit = true;
        draft.start_over();
        draft.ask.emit(Event::Retrying { cause: "the limit on usage has not lifted".into(), wait });
        // The limit follows the calendar, which a timer does not while the machine sleeps.
        while let Ok(left) = Duration::try_from(next_try.duration_since(Timestamp::now())) {
            tokio::time::sleep(left.min(LONGEST_OWN_WAIT)).await;
        }
        Ok(())
    }
}

/// Returns a wait that doubles with each attempt. Up to a quarter is taken off at random, so that
/// runs which were turned away together do not come back together.
fn own_wait(attempt: u32) -> Duration {
    let [random] = text::random_bytes();
    let full = LONGEST_OWN_WAIT.min(FIRST_WAIT * 2_u32.pow(attempt - 1));
    full.mul_f64(1.0 - f64::from(random) / 1024.0)
}
