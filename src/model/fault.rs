//! Why a request failed, and whether asking again could help.

use std::time::Duration;

use http::{StatusCode, header};
use serde_json::Value;

use crate::{
    egress::{self, Response},
    error::{Error, Kind},
    text,
};

#[derive(Debug)]
pub enum Fault {
    Passing {
        cause: Error,
        wait: Option<Duration>,
    },
    Lasting(Error),
    /// The provider does not take something in the request.
    Rejected(Error),
}

impl Fault {
    pub fn passing(cause: impl Into<String>) -> Self {
        Self::Passing { cause: Error::failed(cause), wait: None }
    }

    pub fn no_first_token(limit: Duration) -> Self {
        let error = Error::failed(format!("the model sent nothing for {}", text::seconds(limit)));
        Self::Lasting(error.hint("If it is only slow, raise the provider's `first_token_timeout`."))
    }

    /// An error inside a stream that began as a success.
    pub fn in_stream(error: &Value) -> Self {
        let cause = format!("the model's stream ended in an error: {}", message(error));
        Self::known_to_last(&cause, &error.to_string()).unwrap_or(Self::passing(cause))
    }

    pub async fn of_status(response: Response, key_source: Option<String>) -> Self {
        let (status, wait) = (response.status(), retry_after(&response));
        let answered = format!("{} answered {}", response.host(), status.as_u16());
        let body = response.excerpt().await;
        let said = serde_json::from_str(&body)
            .map_or_else(|_| text::clip(&body, 300).into_owned(), |json| message(&json));
        let cause = format!(
            "{answered}: {}",
            if said.is_empty() {
                status.canonical_reason().unwrap_or("no reason given")
            } else {
                &said
            }
        );
        if let Some(lasting) = Self::known_to_last(&cause, &body) {
            return lasting;
        }
        let hint = match (status, key_source) {
            // llama.cpp says this with a 500, and OpenRouter with a 404.
            _ if said.contains("image input") => return Self::Rejected(Error::failed(cause)),
            (StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS, _) => {
                return Self::Passing { cause: Error::failed(cause), wait };
            }
            _ if status.is_server_error() => return Self::Passing { cause: Error::failed(cause), wait },
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, Some(source)) => {
                format!("Check the key. It comes from {source}.")
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, None) => {
                "No key was sent. Give the provider an `api_key`.".into()
            }
            (StatusCode::NOT_FOUND, _) => {
                "Check the model's name, and the provider's `protocol` and `url`, which usually ends in /v1."
                    .into()
            }
            _ if status.is_redirection() => {
                "weir does not follow a provider elsewhere. Correct its `url`.".into()
            }
            _ => return Self::Rejected(Error::failed(cause)),
        };
        Self::Lasting(Error::failed(cause).hint(hint))
    }

    /// Providers report these two under statuses that otherwise mean "try again".
    fn known_to_last(cause: &str, body: &str) -> Option<Self> {
        let body = body.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
        let (kind, hint) = if says(&[
            "insufficient_quota",
            "credit balance",
            "insufficient credits",
            "insufficient balance",
        ]) {
            (Kind::Failed, "The account's quota is spent, so waiting will not help.")
        } else if says(&[
            "context_length_exceeded",
            "maximum context length",
            "exceed_context_size",
            "prompt is too long",
            "exceeds the context",
            "exceed context limit",
            "exceeds the available context",
            "exceeds the maximum number of tokens",
            "request_too_large",
        ]) {
            (
                Kind::TooLong,
                "The conversation does not fit the model. Use /compact or /rewind, or start afresh with /clear.",
            )
        } else {
            return None;
        };
        Some(Self::Lasting(Error::new(kind, cause).hint(hint)))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let (Fault::Passing { cause, .. } | Fault::Lasting(cause) | Fault::Rejected(cause)) = fault;
        cause
    }
}

impl From<egress::Error> for Fault {
    fn from(error: egress::Error) -> Self {
        let hint = match &error {
            egress::Error::Connect { host, .. } if host.is_loopback() => {
                "Start the model's server, or correct the provider's `url`."
            }
            egress::Error::Connect { .. } | egress::Error::Broken { .. } => {
                return Self::Passing { cause: Error::wrap(error), wait: None };
            }
            egress::Error::Silent { .. } => {
                "If the model is only slow, raise the provider's `idle_timeout` or `first_token_timeout`."
            }
            egress::Error::Blocked { .. } => "Use a model on this machine, or change the policy.",
            _ => return Self::Lasting(Error::wrap(error)),
        };
        Self::Lasting(Error::failed("the model is out of reach").because(error).hint(hint))
    }
}

fn message(json: &Value) -> String {
    let inner = [
        json.get(0),
        json.get("error").filter(|error| error.is_object()),
        json.get("message"),
        json.get("detail"),
        json.get("error"),
    ];
    let inner = inner.into_iter().flatten().find(|inner| !inner.is_null());
    match (json, inner) {
        (Value::String(message), _) => text::clip(message, 500).into_owned(),
        (_, Some(inner)) => message(inner),
        (_, None) => text::clip(&json.to_string(), 500).into_owned(),
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.header(header::RETRY_AFTER)?.trim();
    if let Ok(seconds) = value.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::parse(value).ok()?;
    date.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok()
}
