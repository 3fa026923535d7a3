//! Finding out how long a provider wants weir to wait before it tries again.

use std::{sync::LazyLock, time::Duration};

use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use crate::egress::EgressResponse;

/// Reads `retry-after-ms`, or else `Retry-After`, which is a number of seconds or a date.
pub fn in_headers(response: &EgressResponse) -> Option<Duration> {
    let milliseconds =
        response.header("retry-after-ms").and_then(|text| text.trim().parse::<f64>().ok());
    if let Some(milliseconds) = milliseconds {
        return Duration::try_from_secs_f64(milliseconds / 1000.0).ok();
    }
    let value = response.header(http::header::RETRY_AFTER)?.trim();
    if let Ok(seconds) = value.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    until(jiff::fmt::rfc2822::parse(value).ok()?.timestamp())
}

/// Finds a delay in an error's body, either in a field or in a sentence such as "Try again in 6s".
pub fn in_body(body: &str) -> Option<Duration> {
    static DELAY: LazyLock<Regex> = LazyLock::new(|| {
        let label = r#"retrydelay|retry_after(?:_seconds)?|resets_in_seconds|resets_at|(?:try again|retry) (?:in|after)"#;
        let value = r"[0-9][0-9.]*(?: ?(?:ms|h|m|s)[a-z]*(?:[0-9][0-9.]*)?)*";
        Regex::new(&format!(r#"({label})[\\": ]+({value})"#)).expect("the pattern is valid")
    });
    let body = body.to_lowercase();
    let found = DELAY.captures(&body)?;
    let value = found[2].trim_end_matches('.');
    match value.parse::<f64>() {
        Ok(seconds) if &found[1] == "resets_at" => {
            until(Timestamp::from_second(seconds as i64).ok()?)
        }
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => value.parse::<SignedDuration>().ok()?.try_into().ok(),
    }
}

fn until(time: Timestamp) -> Option<Duration> {
    time.duration_since(Timestamp::now()).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_is_found_however_the_provider_words_it() {
        for (body, milliseconds) in [
            (r#"{"details": [{"retryDelay": "6.2s"}]}"#, 6200),
            ("Rate limit reached. Please try again in 1m3.5s. Visit", 63_500),
            ("Please try again in 20ms.", 20),
            ("Please retry after 7 seconds.", 7000),
            (r#"{"resets_in_seconds":3600}"#, 3_600_000),
        ] {
            assert_eq!(in_body(body), Some(Duration::from_millis(milliseconds)), "{body}");
        }
        assert_eq!(in_body("Please try again in a while."), None);
    }
}
