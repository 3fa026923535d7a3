//! Asking a model for its next reply, whichever protocol its provider uses.

mod anthropic;
mod calls;
mod choose;
mod credentials;
mod draft;
mod endpoint;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod history;
mod known_models;
mod listing;
mod local;
mod login;
mod model_error;
mod ollama;
mod openai_chat;
mod openai_responses;
mod reply;
mod stream;
mod vertex;

use std::sync::{
    Arc, Mutex, OnceLock,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use futures::future::BoxFuture;
use http::HeaderName;
use serde_json::Value;

pub use choose::{FoundModel, find, found_credential, no_model_error};
pub use draft::ReplyDraft;
pub use listing::{ListedModel, list};
pub use local::LocalOllama;
pub use login::{log_in, log_out};

use crate::{
    config::{self, Config, Effort, ModelName, Price},
    egress::Egress,
    error::Result,
    types::{Host, Message, ToolSpec, Usage},
};
use endpoint::ProviderEndpoint;
use history::PastMessage;
use model_error::ModelError;
use stream::PartialReply;

/// What a model is sent for one reply, independent of any protocol.
#[derive(Clone, Copy)]
pub struct ModelRequest<'a> {
    /// The system prompt.
    pub system: &'a str,
    pub messages: &'a [Message<'a>],
    pub tools: &'a [&'a ToolSpec],
    /// Whether the model may call tools. If not, they are still listed, because the history refers
    /// to them.
    pub may_call: bool,
    /// Identifies the conversation, for a provider that routes its prompt cache by it.
    pub session: &'a str,
}

/// One provider API: how to encode a request and decode the streamed reply.
///
/// Retries, time limits and `egress` are the same for all protocols, so [`Model`] handles them.
trait Protocol: Sync {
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
    fn encode(
        &self,
        model: &Model,
        request: &ModelRequest<'_>,
        history: &[PastMessage<'_>],
    ) -> Vec<u8>;

    /// Adds one event of the stream to `reply`.
    fn read_event(&self, event: &Value, reply: &mut PartialReply) -> Result<(), ModelError>;
}

/// Where a protocol lists its models, and under which keys.
struct ModelListFormat {
    path: &'static [&'static str],
    list_key: &'static str,
    name_key: &'static str,
}

/// How a streamed reply is split into events.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    /// Server-sent events, one of which says that the reply has ended.
    Events,
    /// Server-sent events, the last of which is the text `[DONE]`.
    EventsUntilDone,
    /// One JSON object per line.
    JsonLines,
}

fn protocol(kind: config::ProviderProtocol) -> &'static dyn Protocol {
    match kind {
        config::ProviderProtocol::OpenAiChat => &openai_chat::OpenAiChat,
        config::ProviderProtocol::OpenAiResponses => &openai_responses::OpenAiResponses,
        config::ProviderProtocol::Anthropic => &anthropic::Anthropic,
        config::ProviderProtocol::Ollama => &ollama::OllamaChat,
    }
}

/// One model at one provider, which can be asked for replies with [`Model::reply`].
///
/// It also remembers what weir has found out about the model: its context window, where its
/// requests are forwarded, and whether it rejects images.
pub struct Model {
    name: ModelName,
    endpoint: ProviderEndpoint,
    effort: Option<Effort>,
    /// The context window in tokens, or 0 while it is unknown.
    window: AtomicU64,
    has_asked_window: AtomicBool,
    /// Set once Ollama has said whether it forwards this model's requests, and to which host.
    forwarded_to: OnceLock<Option<Host>>,
    has_warned_of_truncation: AtomicBool,
    /// How many messages had images when the model last rejected them, and the size of the last
    /// image, by which weir recognizes the same messages later.
    rejected_images: Mutex<(usize, usize)>,
}

impl Model {
    /// Creates the model from the config, without connecting to anything.
    pub fn new(
        name: &ModelName,
        effort: Option<Effort>,
        config: &Config,
        egress: &Egress,
    ) -> Result<Arc<Self>> {
        let provider = config.provider(&name.provider)?;
        let known = || provider.is_preset.then(|| known_models::window(name)).flatten();
        let window = provider.context_window.or_else(known).unwrap_or(0);
        Ok(Arc::new(Self {
            name: name.clone(),
            endpoint: ProviderEndpoint::new(provider, &config.vars, egress)?,
            effort,
            window: window.into(),
            has_asked_window: false.into(),
            forwarded_to: OnceLock::new(),
            has_warned_of_truncation: false.into(),
            rejected_images: Mutex::default(),
        }))
    }

    /// Returns a copy for another conversation, whose traffic is recorded through `egress`. It
    /// keeps what is known about the model.
    pub fn for_conversation(&self, egress: &Egress) -> Self {
        let mut endpoint = self.endpoint.clone();
        endpoint.egress = egress.clone();
        Self {
            name: self.name.clone(),
            endpoint,
            effort: self.effort,
            window: self.window.load(Relaxed).into(),
            has_asked_window: self.has_asked_window.load(Relaxed).into(),
            forwarded_to: self.forwarded_to.clone(),
            has_warned_of_truncation: self.has_warned_of_truncation.load(Relaxed).into(),
            rejected_images: Mutex::default(),
        }
    }

    /// Returns its name, with the provider.
    pub fn name(&self) -> &ModelName {
        &self.name
    }

    /// Returns the host that finally receives its requests, which for an Ollama cloud model is not
    /// Ollama.
    pub fn host(&self) -> Host {
        self.forwarded_to().unwrap_or_else(|| self.endpoint.host.clone())
    }

    fn forwarded_to(&self) -> Option<Host> {
        let by_name =
            || ollama::cloud_by_name(&self.name.model).filter(|_| self.endpoint.host.is_loopback());
        self.forwarded_to.get().cloned().flatten().or_else(by_name)
    }

    /// Returns the reasoning effort that was chosen, if any.
    pub fn effort(&self) -> Option<Effort> {
        self.effort
    }

    /// Returns the context window in tokens, if it is known.
    pub fn context_window(&self) -> Option<u64> {
        Some(self.window.load(Relaxed)).filter(|&window| window > 0)
    }

    /// Asks the provider for the context window, once, if it is not yet known. Callers delay this
    /// until the answer matters.
    pub async fn fetch_context_window(&self) {
        if self.context_window().is_none() && !self.has_asked_window.swap(true, Relaxed) {
            if self.endpoint.protocol().describe(&self.endpoint, &self.name.model).is_some() {
                drop(self.fetch_details().await);
            } else {
                let window = listing::window(&self.endpoint, &self.name.model).await;
                self.window.store(window.unwrap_or(0), Relaxed);
            }
        }
    }

    /// Lowers the context window to `tokens`, after a request of that size was rejected as too
    /// long.
    pub fn lower_context_window(&self, tokens: u64) {
        let window = self.context_window().map_or(tokens, |window| window.min(tokens));
        self.window.store(window, Relaxed);
    }

    /// Fetches the model's details, if its protocol has them. No conversation is sent to such a
    /// server until it has said where it forwards requests.
    pub async fn fetch_details(&self) -> Result<()> {
        let protocol = self.endpoint.protocol();
        if self.forwarded_to.get().is_none()
            && let Some(request) = protocol.describe(&self.endpoint, &self.name.model)
        {
            let details = request.await?;
            self.window.store(self.context_window().unwrap_or(details.window), Relaxed);
            self.forwarded_to.get_or_init(|| details.forwarded_to);
        }
        Ok(())
    }

    /// Returns the names of the environment variables that contain this model's API key.
    pub fn key_variables(&self) -> Vec<String> {
        let credentials = self.endpoint.provider.credentials();
        credentials.flat_map(|key| key.variables()).map(String::from).collect()
    }

    /// Returns the cost of `usage` in dollars, if the price is known.
    fn cost(&self, usage: &Usage) -> Option<f64> {
        let provider = &self.endpoint.provider;
        let known = || {
            provider
                .is_preset
                .then(|| known_models::price(&self.name, usage.input_tokens))
                .flatten()
        };
        let Price { input, cached, cache_write, output } = provider.price.or_else(known)?;
        let total = stream::uncached_tokens(usage) as f64 * input
            + usage.cached_tokens as f64 * cached
            + usage.cache_write_tokens as f64 * cache_write
            + usage.output_tokens as f64 * output;
        Some(total / 1e6)
    }
}
