//! Why a request to a model failed, and whether trying again could help.

use std::time::Duration;

use http::{StatusCode, header};
use serde_json::Value;

use crate::{
    egress::{self, EgressResponse},
    error::{Error, ErrorKind},
    text,
};

/// How providers say that an account has no credit left.
const OUT_OF_QUOTA: [&str; 4] =
    ["insufficient_quota", "credit balance", "insufficient credits", "insufficient balance"];
/// How providers say that a request exceeds the context window.
const TOO_LONG: [&str; 9] = [
    "context_length_exceeded",
    "maximum context length",
    "exceed_context_size",
    "prompt is too long",
    "exceeds the context",
    "exceed context limit",
    "exceeds the available context",
    "exceeds the maximum number of tokens",
    "request_too_large",
];

/// A failed request to a model, classified by what weir should do next.
#[derive(Debug)]
pub enum ModelError {
    /// Trying again could help. `wait` is the delay that the provider asked for.
    Temporary { cause: Error, wait: Option<Duration> },
    /// Trying again would not help.
    Permanent(Error),
    /// The provider does not accept something in the request, which may be its images.
    Rejected(Error),
}

impl ModelError {
    /// Creates a temporary failure with no requested delay.
    pub fn temporary(cause: impl Into<String>) -> Self {
        Self::Temporary { cause: Error::failed(cause), wait: None }
    }

    /// Returns the failure for a model that sent nothing within `first_token_timeout`.
    pub fn no_first_token(limit: Duration) -> Self {
        let error = Error::failed(format!("the model sent nothing for {}", text::seconds(limit)));
        Self::Permanent(
            error.hint("If it is only slow, raise the provider's `first_token_timeout`."),
        )
    }

    /// Classifies an error event in a stream whose HTTP status was a success.
    pub fn in_stream(error: &Value) -> Self {
        let cause = format!("the model's stream ended in an error: {}", message(error));
        Self::known_permanent(&cause, &error.to_string()).unwrap_or(Self::temporary(cause))
    }

    /// Classifies an unsuccessful response. `key_source` says where the API key came from.
    pub async fn from_response(response: EgressResponse, key_source: Option<String>) -> Self {
        let status = response.status();
        let wait = retry_after(&response);
        let answered = format!("{} answered {}", response.host(), status.as_u16());
        let body = response.excerpt().await;
        let reason = serde_json::from_str(&body)
            .map_or_else(|_| text::clip(&body, 300).into_owned(), |json| message(&json));
        let fallback = status.canonical_reason().unwrap_or("no reason given");
        let cause = format!("{answered}: {}", if reason.is_empty() { fallback } else { &reason });
        if let Some(permanent) = Self::known_permanent(&cause, &body) {
            return permanent;
        }
        let error = Error::failed(cause);
        let is_temporary = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        let hint = match status {
            // llama.cpp says this with a 500, and OpenRouter with a 404.
            _ if reason.contains("image input") => return Self::Rejected(error),
            _ if is_temporary => return Self::Temporary { cause: error, wait },
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => match key_source {
                Some(source) => format!("Check the key. It comes from {source}."),
                None => "No key was sent. Give the provider an `api_key`.".into(),
            },
            StatusCode::NOT_FOUND => {
                "Check the model's name, and the provider's `protocol` and `url`, which usually \
                 ends in /v1."
                    .into()
            }
            _ if status.is_redirection() => {
                "weir does not follow the provider's redirect. Correct its `url`.".into()
            }
            _ => return Self::Rejected(error),
        };
        Self::Permanent(error.hint(hint))
    }

    /// Recognizes a spent quota and a request that is too long. Providers report both with statuses
    /// that otherwise mean "try again".
    fn known_permanent(cause: &str, body: &str) -> Option<Self> {
        let body = body.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
        let error = if says(&OUT_OF_QUOTA) {
            Error::failed(cause).hint("The account's quota is spent, so waiting will not help.")
        } else if says(&TOO_LONG) {
            let hint = "The conversation does not fit the model. \
                        Use /compact or /rewind, or start over with /clear.";
            Error::new(ErrorKind::TooLong, cause).hint(hint)
        } else {
            return None;
        };
        Some(Self::Permanent(error))
    }
}

impl From<Error> for ModelError {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

impl From<ModelError> for Error {
    fn from(failure: ModelError) -> Self {
        use ModelError::*;
        let (Temporary { cause, .. } | Permanent(cause) | Rejected(cause)) = failure;
        cause
    }
}

impl From<egress::EgressError> for ModelError {
    fn from(error: egress::EgressError) -> Self {
        let hint = match &error {
            egress::EgressError::Connect { host, .. } if host.is_loopback() => {
                "Start the model's server, or correct the provider's `url`."
            }
            egress::EgressError::Connect { .. } | egress::EgressError::Broken { .. } => {
                return Self::Temporary { cause: Error::wrap(error), wait: None };
            }
            egress::EgressError::Silent { .. } => {
                "If the model is only slow, raise the provider's `idle_timeout` or `first_token_timeout`."
            }
            egress::EgressError::Blocked { .. } => {
                "Use a model on this machine, or change the policy."
            }
            _ => return Self::Permanent(Error::wrap(error)),
        };
        Self::Permanent(Error::failed("the model is unavailable").because(error).hint(hint))
    }
}

/// Finds the message in a provider's error body, wherever that provider puts it.
fn message(json: &Value) -> String {
    let error_object = json.get("error").filter(|error| error.is_object());
    let fields = ["message", "detail", "error"].map(|field| json.get(field));
    let mut candidates = [json.get(0), error_object].into_iter().chain(fields).flatten();
    let inner = candidates.find(|inner| !inner.is_null());
    match (json, inner) {
        (Value::String(message), _) => text::clip(message, 500).into_owned(),
        (_, Some(inner)) => message(inner),
        (_, None) => text::clip(&json.to_string(), 500).into_owned(),
    }
}

/// Reads the `Retry-After` header, which is either a number of seconds or a date.
fn retry_after(response: &EgressResponse) -> Option<Duration> {
    let value = response.header(header::RETRY_AFTER)?.trim();
    if let Ok(seconds) = value.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::parse(value).ok()?;
    date.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok()
}
