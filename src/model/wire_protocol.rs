//! What each provider API has to implement.

use futures::future::BoxFuture;
use http::HeaderName;
use serde_json::Value;

use super::{
    Adaptations, Model, ModelError, ModelRequest, PartialReply, ProviderEndpoint, anthropic,
    history::PastMessage, ollama, openai_chat, openai_responses,
};
use crate::{config, error::Result};

/// Everything from which a protocol encodes one request.
pub struct RequestToEncode<'a> {
    pub model: &'a Model,
    pub request: &'a ModelRequest<'a>,
    pub history: &'a [PastMessage<'a>],
    pub adaptations: &'a Adaptations,
    /// The most tokens to ask for, if the request should say.
    pub output_limit: Option<u64>,
}

impl RequestToEncode<'_> {
    /// Sets an optional parameter in the JSON object `body`, unless the server has rejected it.
    pub fn set(&self, body: &mut Value, parameter: &str, value: impl serde::Serialize) {
        if self.adaptations.accepts(parameter) {
            body[parameter] = serde_json::json!(value);
        }
    }
}

/// One provider API: how to encode a request and decode the streamed reply.
///
/// Retries, time limits and `egress` are the same for all protocols, so [`Model`] handles them.
pub trait Protocol: Sync {
    /// Returns the path of a request for a reply, relative to the provider's URL.
    fn path(&self) -> &'static [&'static str];

    /// Converts the path of the configured URL to the one that this protocol needs. Each vendor's
    /// own clients expect it to be written differently.
    fn base_path(&self, as_written: &str) -> String {
        as_written.into()
    }

    /// Returns where and how the provider lists its models.
    fn listing(&self) -> ModelListFormat {
        ModelListFormat { path: &["models"], list_key: "data", name_key: "id" }
    }

    /// Returns a request for one model's details, if the protocol has one. It is sent when awaited.
    fn describe<'a>(
        &self,
        _: &'a ProviderEndpoint,
        _model: &'a str,
    ) -> Option<BoxFuture<'a, Result<ollama::ModelDetails>>> {
        None
    }

    /// Returns how the streamed reply is split into events.
    fn framing(&self) -> Framing {
        Framing::Events
    }

    /// Whether a request's size indicates its token count. Signatures and encrypted reasoning are
    /// long, but do not count as tokens.
    fn sends_only_text(&self) -> bool {
        false
    }

    /// Returns the protocol's own headers, including the one for the API key.
    fn headers(&self, key: Option<&str>) -> Vec<(HeaderName, String)> {
        key.map(|key| (http::header::AUTHORIZATION, format!("Bearer {key}"))).into_iter().collect()
    }

    /// Encodes a request's body. The conversation comes last, so that each body has the previous
    /// one as its prefix.
    fn encode(&self, input: &RequestToEncode<'_>) -> Vec<u8>;

    /// Returns the name and the value of a header that turns on the features that `encode` uses.
    fn beta_header(&self, _: &Model) -> Option<(&'static str, String)> {
        None
    }

    /// Returns the most tokens to ask for. `None` leaves that to the server.
    fn output_limit(&self, model: &Model) -> Option<u64> {
        model.endpoint.provider.max_output_tokens
    }

    /// Whether the model writes notes on its progress that are neither reasoning nor its answer.
    fn sends_progress_notes(&self, _: &Model) -> bool {
        false
    }

    /// Whether an event only keeps the connection open, and so does not count as progress.
    fn is_keep_alive(&self, event: &Value) -> bool;

    /// Adds one event of the stream to `reply`.
    fn read_event(&self, event: &Value, reply: &mut PartialReply) -> Result<(), ModelError>;
}

/// Where a protocol lists its models, and under which keys.
pub struct ModelListFormat {
    pub path: &'static [&'static str],
    pub list_key: &'static str,
    pub name_key: &'static str,
}

/// How a streamed reply is split into events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Server-sent events, one of which says that the reply has ended.
    Events,
    /// Server-sent events, the last of which is the text `[DONE]`.
    EventsUntilDone,
    /// One JSON object per line.
    JsonLines,
}

/// Returns the implementation of a protocol.
pub fn protocol(kind: config::ProviderProtocol) -> &'static dyn Protocol {
    match kind {
        config::ProviderProtocol::OpenAiChat => &openai_chat::OpenAiChat,
        config::ProviderProtocol::OpenAiResponses => &openai_responses::OpenAiResponses,
        config::ProviderProtocol::Anthropic => &anthropic::Anthropic,
        config::ProviderProtocol::Ollama => &ollama::OllamaChat,
    }
}
