//! Asking a model for its next reply, whatever protocol it speaks.

mod anthropic;
mod calls;
mod choose;
mod draft;
mod endpoint;
mod facts;
mod fault;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod history;
mod listing;
mod local;
mod ollama;
mod openai_chat;
mod openai_responses;
mod reply;
mod stream;

use std::sync::{
    Arc, Mutex, OnceLock,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use futures::future::BoxFuture;
use http::HeaderName;
use serde_json::Value;

pub use choose::{Found, find, has_key, none_found};
pub use draft::Draft;
pub use listing::{Listed, list};
pub use local::Ollama;

use crate::{
    config::{self, Config, Effort, ModelName, Price},
    egress::Egress,
    error::Result,
    types::{Host, Message, ToolSpec, Usage},
};
use endpoint::Endpoint;
use fault::Fault;
use history::Said;
use stream::Parts;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [Message<'a>],
    pub tools: &'a [&'a ToolSpec],
    /// When false the tools are still listed, since the history refers to them.
    pub may_call: bool,
    /// Names the conversation, for a provider that routes its cache by that.
    pub session: &'a str,
}

/// One wire format. Retries, time limits and the boundary are the same for all, and are not its business.
trait Protocol: Sync {
    /// The path of a request, below the provider's URL.
    fn path(&self) -> &'static [&'static str];

    /// The path of the provider's URL, as this protocol needs it. Each vendor's own clients write it another way.
    fn base_path(&self, as_written: &str) -> String {
        as_written.into()
    }

    fn listing(&self) -> ListingForm {
        ListingForm { path: &["models"], list_key: "data", name_key: "id" }
    }

    /// Asks what the server knows of one model, if the protocol has a request for that.
    fn describe<'a>(
        &self,
        _: &'a Endpoint,
        _model: &'a str,
    ) -> Option<BoxFuture<'a, Result<ollama::Shown>>> {
        None
    }

    fn framing(&self) -> Framing {
        Framing::Events
    }

    /// Whether a request's size says how many tokens it has. Signatures and encrypted reasoning are long, and are not tokens.
    fn sends_only_text(&self) -> bool {
        false
    }

    fn headers(&self, key: Option<&str>) -> Vec<(HeaderName, String)> {
        key.map(|key| (http::header::AUTHORIZATION, format!("Bearer {key}"))).into_iter().collect()
    }

    /// The conversation comes last, so that each body starts with the one before it.
    fn encode(&self, model: &Model, request: &Request<'_>, history: &[Said<'_>]) -> Vec<u8>;

    /// Takes in one event of the stream.
    fn absorb(&self, event: &Value, parts: &mut Parts) -> Result<(), Fault>;
}

/// Where a protocol lists its models, and under which keys.
struct ListingForm {
    path: &'static [&'static str],
    list_key: &'static str,
    name_key: &'static str,
}

/// How a streamed reply is cut into pieces.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    /// Server-sent events, one of which says that the reply has ended.
    Events,
    /// The same, but the last is the text `[DONE]`.
    EventsUntilDone,
    JsonLines,
}

fn protocol(kind: config::Protocol) -> &'static dyn Protocol {
    match kind {
        config::Protocol::OpenAiChat => &openai_chat::OpenAiChat,
        config::Protocol::OpenAiResponses => &openai_responses::OpenAiResponses,
        config::Protocol::Anthropic => &anthropic::Anthropic,
        config::Protocol::Ollama => &ollama::OllamaChat,
    }
}

pub struct Model {
    name: ModelName,
    endpoint: Endpoint,
    effort: Option<Effort>,
    /// In tokens, and 0 while it is not known.
    window: AtomicU64,
    has_asked_window: AtomicBool,
    /// Set once Ollama has said whether it passes this model's requests on, and to where.
    forwarded_to: OnceLock<Option<Host>>,
    has_warned_of_truncation: AtomicBool,
    /// How many messages with images it last refused, and the size of the last image, by which that is known again.
    refused_images: Mutex<(usize, usize)>,
}

impl Model {
    /// It dials nothing.
    pub fn new(
        name: &ModelName,
        effort: Option<Effort>,
        config: &Config,
        egress: &Egress,
    ) -> Result<Arc<Self>> {
        let provider = config.provider(&name.provider)?;
        let known = || provider.is_preset.then(|| facts::window(name)).flatten();
        let window = provider.context_window.or_else(known).unwrap_or(0);
        Ok(Arc::new(Self {
            name: name.clone(),
            endpoint: Endpoint::new(provider, &config.vars, egress)?,
            effort,
            window: window.into(),
            has_asked_window: false.into(),
            forwarded_to: OnceLock::new(),
            has_warned_of_truncation: false.into(),
            refused_images: Mutex::default(),
        }))
    }

    /// The same model, with all that has been learnt of it, for a conversation with other ledger entries.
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
            refused_images: Mutex::default(),
        }
    }

    pub fn name(&self) -> &ModelName {
        &self.name
    }

    /// Where its requests end up.
    pub fn host(&self) -> Host {
        self.forwarded_to().unwrap_or_else(|| self.endpoint.host.clone())
    }

    fn forwarded_to(&self) -> Option<Host> {
        let by_name =
            || ollama::cloud_by_name(&self.name.model).filter(|_| self.endpoint.host.is_loopback());
        self.forwarded_to.get().cloned().flatten().or_else(by_name)
    }

    pub fn effort(&self) -> Option<Effort> {
        self.effort
    }

    pub fn context_window(&self) -> Option<u64> {
        Some(self.window.load(Relaxed)).filter(|&window| window > 0)
    }

    /// Asks the server once, where nothing else has said. It is put off until the answer can matter.
    pub async fn learn_window(&self) {
        if self.context_window().is_none() && !self.has_asked_window.swap(true, Relaxed) {
            if self.endpoint.protocol().describe(&self.endpoint, &self.name.model).is_some() {
                drop(self.ask_server().await);
            } else {
                let window = listing::window(&self.endpoint, &self.name.model).await;
                self.window.store(window.unwrap_or(0), Relaxed);
            }
        }
    }

    /// After a request of `tokens` has been turned down as too long.
    pub fn window_is_below(&self, tokens: u64) {
        self.window
            .store(self.context_window().map_or(tokens, |window| window.min(tokens)), Relaxed);
    }

    /// Has the server describe the model, if it can. Nothing is sent to such a server before it has said where that would go.
    pub async fn ask_server(&self) -> Result<()> {
        if self.forwarded_to.get().is_none()
            && let Some(asking) =
                self.endpoint.protocol().describe(&self.endpoint, &self.name.model)
        {
            let shown = asking.await?;
            self.window.store(self.context_window().unwrap_or(shown.window), Relaxed);
            self.forwarded_to.get_or_init(|| shown.forwarded_to);
        }
        Ok(())
    }

    /// The variables that hold this model's key.
    pub fn key_variables(&self) -> Vec<String> {
        let credentials = self.endpoint.provider.credentials();
        credentials.flat_map(|key| key.variables()).map(String::from).collect()
    }

    fn cost(&self, usage: &Usage) -> Option<f64> {
        let provider = &self.endpoint.provider;
        let known =
            || provider.is_preset.then(|| facts::price(&self.name, usage.input_tokens)).flatten();
        let Price { input, cached, cache_write, output } = provider.price.or_else(known)?;
        let fresh = usage
            .input_tokens
            .saturating_sub(usage.cached_tokens.saturating_add(usage.cache_write_tokens));
        let parts = [
            (fresh, input),
            (usage.cached_tokens, cached),
            (usage.cache_write_tokens, cache_write),
            (usage.output_tokens, output),
        ];
        Some(parts.iter().map(|&(tokens, price)| tokens as f64 * price).sum::<f64>() / 1e6)
    }
}
