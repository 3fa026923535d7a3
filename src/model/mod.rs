//! Asking a model for its next reply, whichever protocol its provider uses.

mod adaptations;
mod anthropic;
mod calls;
mod chat_messages;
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
mod reasoning;
mod reply;
mod retries;
mod retry_delay;
mod stream;
mod think_tags;
mod vertex;
mod wire_protocol;

use std::sync::{
    Arc, Mutex, OnceLock,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

pub use choose::{FoundModel, find, found_credential, no_model_error};
pub use draft::ReplyDraft;
pub use listing::{ListedModel, list};
pub use local::LocalOllama;
pub use login::{log_in, log_out};

use crate::{
    config::{self, Config, Effort, ModelName, Price},
    egress::Egress,
    error::Result,
    sync::Locked,
    types::{Host, Message, ToolSpec, Usage},
};
use adaptations::Adaptations;
use endpoint::ProviderEndpoint;
pub use known_models::KnownModel;
use model_error::ModelError;
pub use reasoning::reasoning_in;
use stream::PartialReply;
use wire_protocol::{Framing, ModelListFormat, Protocol, RequestToEncode, protocol};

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

/// One model at one provider, which can be asked for replies with [`Model::reply`].
///
/// It also remembers what weir has found out about the model: its context window, where its
/// requests are forwarded, and what its server rejects.
pub struct Model {
    name: ModelName,
    endpoint: ProviderEndpoint,
    effort: Option<Effort>,
    known: Option<KnownModel>,
    adaptations: Mutex<Adaptations>,
    /// The context window in tokens, or 0 while it is unknown.
    window: AtomicU64,
    has_asked_window: AtomicBool,
    /// Set once Ollama has said whether it forwards this model's requests, and to which host.
    forwarded_to: OnceLock<Option<Host>>,
    has_warned_of_truncation: AtomicBool,
    /// Whether the server is known to say why a reply ended. Some send only the end marker.
    gives_stop_reasons: AtomicBool,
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
        let known = KnownModel::find(name);
        let is_vendor = provider.is_preset && is_hosted(&name.provider);
        // Another server may run a model of the same name with a smaller window.
        let of_vendor = known.as_ref().filter(|_| is_vendor);
        let window_of = |known: &KnownModel| match provider.platform {
            // A plan does not include the dearer, long requests.
            Some(config::Platform::ChatGpt) => known.price_step().unwrap_or(known.window),
            _ => known.window,
        };
        let window = provider.context_window.or(of_vendor.map(window_of)).unwrap_or(0);
        Ok(Arc::new(Self {
            name: name.clone(),
            endpoint: ProviderEndpoint::new(provider, &config.vars, egress)?,
            effort,
            known,
            adaptations: Mutex::default(),
            window: window.into(),
            has_asked_window: false.into(),
            forwarded_to: OnceLock::new(),
            has_warned_of_truncation: false.into(),
            gives_stop_reasons: is_vendor.into(),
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
            known: self.known.clone(),
            adaptations: self.adaptations.locked().clone().into(),
            window: self.window.load(Relaxed).into(),
            has_asked_window: self.has_asked_window.load(Relaxed).into(),
            forwarded_to: self.forwarded_to.clone(),
            has_warned_of_truncation: self.has_warned_of_truncation.load(Relaxed).into(),
            gives_stop_reasons: self.gives_stop_reasons.load(Relaxed).into(),
            rejected_images: Mutex::default(),
        }
    }

    /// Returns a copy whose context window is at most `tokens`.
    pub fn with_context_window(&self, tokens: u64) -> Self {
        let copy = self.for_conversation(&self.endpoint.egress);
        copy.lower_context_window(tokens);
        copy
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

    /// Returns the chosen effort, or the nearest one that the model takes.
    fn effort_to_send(&self) -> Option<Effort> {
        match &self.known {
            Some(known) => known.nearest_effort(self.effort?),
            None => self.effort,
        }
    }

    fn is_on_a_chatgpt_plan(&self) -> bool {
        self.endpoint.provider.platform == Some(config::Platform::ChatGpt)
    }

    /// Whether the provider is that of a preset, by its name or by its domain.
    fn is_served_by(&self, preset: &str, domain: &str) -> bool {
        self.endpoint.provider.name == preset || self.endpoint.is_at(domain)
    }

    /// Returns the model's name as its vendor writes it, whichever provider serves it.
    fn vendors_name(&self) -> String {
        known_models::vendors_name(&self.name.model)
    }

    /// Whether the model was trained to edit files with `apply_patch`, as OpenAI's are from GPT-5 on.
    pub fn prefers_patches(&self) -> bool {
        let name = self.vendors_name();
        name.contains("codex")
            || name
                .strip_prefix("gpt-")
                .is_some_and(|version| version.starts_with(['5', '6', '7', '8', '9']))
    }

    /// Returns the day on which its vendor retired the model, if that has passed.
    pub fn retired_on(&self) -> Option<jiff::civil::Date> {
        let today = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).date();
        self.known_at_list_price()?.retires.filter(|day| *day <= today)
    }

    /// Returns what is known of the model, if a vendor or a cloud serves it at the list price. A
    /// subscription has no price for a token, and OpenRouter reports its own.
    fn known_at_list_price(&self) -> Option<&KnownModel> {
        let provider = &self.endpoint.provider;
        let has_list_prices =
            is_hosted(&provider.name) && !matches!(&*provider.name, "chatgpt" | "openrouter");
        self.known.as_ref().filter(|_| provider.is_preset && has_list_prices)
    }

    /// Returns how many tokens a request should stay below: the context window, or the size at which
    /// the price rises if that is less.
    pub fn working_window(&self) -> Option<u64> {
        let step = self.known.as_ref().and_then(KnownModel::price_step);
        self.context_window().into_iter().chain(step).min()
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
        let listed = || self.known_at_list_price().map(|known| known.price(usage.input_tokens));
        let Price { input, cached, cache_write, output } =
            self.endpoint.provider.price.or_else(listed)?;
        let total = stream::uncached_tokens(usage) as f64 * input
            + usage.cached_tokens as f64 * cached
            + usage.cache_write_tokens as f64 * cache_write
            + usage.output_tokens as f64 * output;
        Some(total / 1e6)
    }
}

/// Whether the preset of this name runs on its vendor's servers.
fn is_hosted(preset_name: &str) -> bool {
    config::PRESETS.iter().any(|preset| preset.name == preset_name && preset.hosted.is_some())
}
