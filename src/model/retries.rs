//! How often a failed request is sent again, and how long weir waits before it.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};

use super::{ModelError, ReplyDraft};
use crate::{
    error::Error,
    protocol::{Answer, Ask, Event, Preview, Question},
    text,
};

const ATTEMPTS_WHEN_BROKEN: u32 = 4;
/// With the waits below, this takes one and a half to two minutes.
const ATTEMPTS_WHEN_BUSY: u32 = 10;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_OWN_WAIT: Duration = Duration::from_secs(30);
/// A provider that asks for more than this has a limit on usage, and the user decides what to do.
const LONGEST_UNASKED_WAIT: Duration = Duration::from_secs(120);

/// The failed attempts of one request.
#[derive(Default)]
pub struct Retries {
    broken: u32,
    busy: u32,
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
            ModelError::Permanent(_) | ModelError::Rejected { .. } => return Err(failure),
        };
        *attempts += 1;
        if *attempts == limit {
            let error = Error::failed(format!("{cause} (tried {limit} times)"));
            return Err(error.restating(cause).into());
        }
        tracing::warn!(attempt = *attempts, "model.fail");
        draft.start_over();
        let ask = draft.ask;
        let wait = asked_wait.unwrap_or_else(|| own_wait(*attempts));
        if wait > LONGEST_UNASKED_WAIT {
            return offer_to_wait(cause, wait, ask).await;
        }
        ask.emit(Event::Retrying { cause: cause.to_string(), wait });
        tokio::time::sleep(wait).await;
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

/// Says when a limit on usage lifts, and waits until then if the user wants that.
async fn offer_to_wait(cause: Error, wait: Duration, ask: &Ask) -> Result<(), ModelError> {
    let Ok(lifts_at) = Timestamp::now().checked_add(wait) else { return Err(cause.into()) };
    let time = lifts_at.to_zoned_datetime(TimeZone::system()).strftime("%H:%M on %a %-d %b");
    let when = format!("at {time}, in {}", text::seconds(wait));
    let preview = Preview::Fields(vec![("the limit lifts".into(), when.clone())]);
    let heading = vec!["the model has reached a limit on usage".into()];
    let question = Question::yes_or_no("wait?", heading, cause.to_string(), preview);
    if ask.ask(question).await != Answer::Once {
        return Err(cause.hint(format!("The limit lifts {when}.")).into());
    }
    ask.emit(Event::Retrying { cause: format!("the limit lifts at {time}"), wait });
    // The limit follows the calendar, which a timer does not while the machine sleeps.
    while let Ok(left) = Duration::try_from(lifts_at.duration_since(Timestamp::now())) {
        tokio::time::sleep(left.min(LONGEST_OWN_WAIT)).await;
    }
    Ok(())
}
