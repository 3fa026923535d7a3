//! Why a request to a model failed, and whether trying again could help.

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;

use super::retry_delay;
use crate::{
    egress::{self, EgressResponse},
    error::{Error, ErrorKind},
    text,
};

/// How providers say that an account has no credit left.
const OUT_OF_QUOTA: [&str; 4] =
    ["insufficient_quota", "credit balance", "insufficient credits", "insufficient balance"];
/// A message that has a word from each of these two lists says that a request is too long.
const WHAT_IS_TOO_LONG: [&str; 8] = [
    "context",
    "prompt",
    "input is",
    "input length",
    "input token",
    "token limit",
    "many tokens",
    "length of the messages",
];
const HOW_IT_IS_TOO_LONG: [&str; 8] = [
    "exceed",
    "too long",
    "too large",
    "too many",
    "longer than",
    "greater than",
    "maximum",
    "reduce",
];
const TOO_LONG_HINT: &str =
    "The conversation does not fit the model. Use /compact or /rewind, or start over with /clear.";

/// A failed request to a model, classified by what weir should do next.
#[derive(Debug)]
pub enum ModelError {
    /// Something broke, and may work at once when it is tried again.
    Temporary { cause: Error, wait: Option<Duration> },
    /// The provider is overloaded or limits the rate. `wait` is the delay that it asked for.
    Busy { cause: Error, wait: Option<Duration> },
    /// The user has reached their plan's limit. `wait` is how long that lasts, if the provider says.
    UsageLimit { cause: Error, wait: Option<Duration> },
    /// Trying again would not help.
    Permanent(Error),
    /// The provider does not accept something in the request. `complaint` is all that it said.
    Rejected { cause: Error, complaint: String },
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
    pub fn in_stream(event: &Value) -> Self {
        let error = event.get("error").filter(|error| error.is_object()).unwrap_or(event);
        let cause = format!("the model's stream ended in an error: {}", message(event));
        let body = error.to_string();
        Self::classify(status_of(error), cause, &body, retry_delay::in_body(&body))
    }

    /// Classifies an unsuccessful response. `key_source` says where the API key came from.
    pub async fn from_response(response: EgressResponse, key_source: Option<String>) -> Self {
        let status = response.status();
        let wait = retry_delay::in_headers(&response);
        let should_retry = response.header("x-should-retry").and_then(|text| text.parse().ok());
        let answered = format!("{} answered {}", response.host(), status.as_u16());
        let body = response.excerpt().await;
        let wait = wait.or_else(|| retry_delay::in_body(&body));
        let reason = serde_json::from_str(&body)
            .map_or_else(|_| text::clip(&body, 300).into_owned(), |json| message(&json));
        let fallback = status.canonical_reason().unwrap_or("no reason given");
        let cause = format!("{answered}: {}", if reason.is_empty() { fallback } else { &reason });
        match (Self::classify(status, cause, &body, wait), should_retry) {
            (Self::Temporary { cause, .. } | Self::Busy { cause, .. }, Some(false)) => {
                Self::Permanent(cause)
            }
            (Self::Permanent(cause) | Self::Rejected { cause, .. }, Some(true)) => {
                Self::Temporary { cause, wait }
            }
            (Self::Permanent(error), _) if let Some(hint) = hint_for(status, key_source) => {
                Self::Permanent(error.hint(hint))
            }
            (failure, _) => failure,
        }
    }

    fn classify(status: StatusCode, cause: String, body: &str, wait: Option<Duration>) -> Self {
        let complaint = without_quoted_input(body).to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
        // A gateway's own deadline is a "context" too, and a limit on the rate counts tokens too.
        let is_too_long = says(&WHAT_IS_TOO_LONG)
            && says(&HOW_IT_IS_TOO_LONG)
            && !says(&[
                "deadline",
                "rate limit",
                "rate_limit",
                "throttl",
                "please wait",
                "too many requests",
                "\"retrydelay\"",
                "schema",
            ]);
        let cause = Error::failed(cause);
        match status.as_u16() {
            // The server could not parse the model's call, and the next one may be well formed.
            _ if says(&["tool_use_failed", "output_parse_failed"]) => {
                Self::Temporary { cause, wait }
            }
            _ if says(&OUT_OF_QUOTA) => Self::Permanent(
                cause.hint("The account's quota is spent, so waiting will not help."),
            ),
            _ if says(&["usage_limit_exceeded", "usage_limit_reached"]) => {
                let cause =
                    cause.hint("Your plan's usage is at https://chatgpt.com/settings/usage");
                Self::UsageLimit { cause, wait }
            }
            // OpenAI forbids sending such a request again.
            _ if says(&["misalignment_policy_violation"]) => Self::Permanent(cause),
            // This is about bytes, usually those of images, or about what a plan allows in one
            // minute. It says nothing of the context window, and waiting does not help.
            413 | 429
                if status == StatusCode::PAYLOAD_TOO_LARGE || says(&["request too large"]) =>
            {
                let cause = cause.with_kind(ErrorKind::TooManyBytes).hint(TOO_LONG_HINT);
                Self::Rejected { cause, complaint }
            }
            429 | 503 | 529 => Self::Busy { cause, wait },
            401 | 403 => Self::Permanent(cause),
            _ if is_too_long => {
                let cause = cause.with_kind(ErrorKind::TooLong).hint(TOO_LONG_HINT);
                // It may fit if it asks for a shorter reply.
                if says(&["max_tokens", "max_completion_tokens"]) {
                    Self::Rejected { cause, complaint }
                } else {
                    Self::Permanent(cause)
                }
            }
            // llama.cpp says this with a 500, and OpenRouter with a 404.
            _ if says(&["image input", "invalid_image"]) => Self::Rejected { cause, complaint },
            // A local server's chat template fails with a 500 on messages that it cannot take.
            500 if says(&["role"]) => Self::Rejected { cause, complaint },
            408 | 409 | 500.. => Self::Temporary { cause, wait },
            300..=399 | 402 | 404 => Self::Permanent(cause),
            _ => Self::Rejected { cause: cause.with_kind(ErrorKind::Rejected), complaint },
        }
    }
}

/// Returns an error's body without the parts of the request or the reply that it repeats, whose words
/// say nothing about the error.
fn without_quoted_input(body: &str) -> String {
    const QUOTING_FIELDS: [&str; 2] = ["failed_generation", "input"];
    fn remove_quotes(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|name, _| !QUOTING_FIELDS.contains(&name.as_str()));
                for inner in fields.values_mut() {
                    remove_quotes(inner);
                }
            }
            Value::Array(items) => {
                for inner in items {
                    remove_quotes(inner);
                }
            }
            _ => {}
        }
    }
    if let Ok(mut json) = serde_json::from_str(body) {
        remove_quotes(&mut json);
        return json.to_string();
    }
    // Only the start of a long body is read, which is not valid JSON.
    let starts = QUOTING_FIELDS.iter().filter_map(|name| body.find(&format!("\"{name}\":")));
    body[..starts.min().unwrap_or(body.len())].into()
}

/// Returns the HTTP status that an error in a stream stands for.
fn status_of(error: &Value) -> StatusCode {
    let number = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
    if let Some(status) = number.and_then(|number| StatusCode::from_u16(number).ok()) {
        return status;
    }
    let labels = format!("{} {}", error["type"], error["code"]);
    let says = |words: &[&str]| words.iter().any(|word| labels.contains(word));
    if says(&["rate_limit", "overloaded", "slow_down"]) {
        StatusCode::TOO_MANY_REQUESTS
    } else if says(&["request_too_large"]) {
        StatusCode::PAYLOAD_TOO_LARGE
    } else if says(&["authentication", "permission", "policy", "not_eligible", "not_authorized"]) {
        StatusCode::FORBIDDEN
    } else if says(&["invalid", "unsupported", "image"]) {
        StatusCode::BAD_REQUEST
    } else {
        StatusCode::BAD_GATEWAY
    }
}

/// Returns what the user can do about a response with this status.
fn hint_for(status: StatusCode, key_source: Option<String>) -> Option<String> {
    Some(match (status.as_u16(), key_source) {
        (401 | 403, Some(source)) => format!("Check the key. It comes from {source}."),
        (401 | 403, None) => "No key was sent. Give the provider an `api_key`.".into(),
        (404, _) => "Check the model's name, and the provider's `protocol` and `url`, which \
                     usually ends in /v1."
            .into(),
        (300..=399, _) => "weir does not follow the provider's redirect. Correct its `url`.".into(),
        _ => return None,
    })
}

impl From<Error> for ModelError {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

impl From<ModelError> for Error {
    fn from(failure: ModelError) -> Self {
        use ModelError::*;
        let (Temporary { cause, .. }
        | Busy { cause, .. }
        | UsageLimit { cause, .. }
        | Permanent(cause)
        | Rejected { cause, .. }) = failure;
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
    // OpenRouter's own message says only that the provider behind it has failed.
    if let Some(raw) = json["metadata"]["raw"].as_str() {
        let provider = json["metadata"]["provider_name"].as_str().unwrap_or("the provider");
        let inner = serde_json::from_str(raw).unwrap_or_else(|_| Value::from(raw));
        return format!("{} said: {}", text::clip(provider, 60), message(&inner));
    }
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
