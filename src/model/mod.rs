//! Asking a model for its next reply, whatever protocol it speaks.

mod choose;
mod fault;
mod openai_chat;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

pub use choose::choose;

use crate::{
    config::{self, Host, ModelName, Provider, Vars},
    egress::{self, Addresses, Cause, Channel, Egress, Response},
    error::{Error, Result},
    event::{Ask, Event, Message, Reply, ToolSpec},
    text,
};
use fault::Fault;

const ATTEMPTS: u32 = 4;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Older images are left out, this many at a time, so that the request's start changes seldom.
const IMAGES_KEPT: usize = 10;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [Message<'a>],
    pub tools: &'a [&'a ToolSpec],
    /// When false the tools are still listed, since the history refers to them.
    pub may_call: bool,
}

/// One wire format. Retries, time limits and the boundary are the same for all, and are not its business.
trait Protocol: Sync {
    /// The path of a request, below the provider's URL.
    fn path(&self) -> &'static [&'static str];

    fn authorization(&self, key: &str) -> (HeaderName, String);

    fn encode(&self, model: &ModelName, request: &Request<'_>) -> Vec<u8>;

    /// Reads a successful response to its end, passing text to `draft` as it comes.
    fn read<'a>(
        &self,
        response: Response,
        draft: &'a mut Draft,
    ) -> BoxFuture<'a, Result<Reply, Fault>>;
}

/// The text of a reply so far, which is all that is left of one that is interrupted.
pub struct Draft {
    ask: Ask,
    pub text: String,
}

impl Draft {
    pub fn new(ask: Ask) -> Self {
        Self { ask, text: String::new() }
    }

    fn push(&mut self, text: &str) {
        if !text.is_empty() {
            self.text += text;
            self.ask.emit(Event::Text(text.into()));
        }
    }
}

pub struct Model {
    name: ModelName,
    provider: Provider,
    url: Url,
    protocol: &'static dyn Protocol,
    vars: Arc<Vars>,
    egress: Egress,
    has_warned_of_truncation: AtomicBool,
    refuses_images: AtomicBool,
}

impl Model {
    fn new(name: ModelName, provider: Provider, vars: Arc<Vars>, egress: Egress) -> Result<Self> {
        let unusable = |problem| {
            Error::usage(format!("the provider `{}` cannot be used: {problem}", provider.name))
        };
        let protocol: &dyn Protocol = match provider.protocol {
            config::Protocol::OpenAiChat => &openai_chat::OpenAiChat,
        };
        let url = below(provider.base_url(&vars).map_err(unusable)?, protocol.path());
        let model = Self {
            name,
            provider: provider.clone(),
            url,
            protocol,
            vars,
            egress,
            has_warned_of_truncation: false.into(),
            refuses_images: false.into(),
        };
        model.headers().map_err(unusable)?;
        Ok(model)
    }

    pub fn name(&self) -> &ModelName {
        &self.name
    }

    pub fn host(&self) -> Option<Host> {
        Host::of(&self.url)
    }

    pub fn context_window(&self) -> Option<u64> {
        self.provider.context_window
    }

    /// The variables that hold this model's key.
    pub fn key_variables(&self) -> Vec<String> {
        self.provider.api_key.iter().flat_map(|key| key.variables()).map(String::from).collect()
    }

    /// Nothing says beforehand whether a model takes images, so one that rejects them is asked again without.
    pub async fn reply(&self, request: &Request<'_>, draft: &mut Draft) -> Result<Reply> {
        let count = request.messages.iter().filter(|message| !message.images().is_empty()).count();
        let mut left_out = match self.refuses_images.load(Ordering::Relaxed) {
            true => count,
            false => (count / IMAGES_KEPT).saturating_sub(1) * IMAGES_KEPT,
        };
        let mut was_rejected = false;
        loop {
            let mut messages = request.messages.to_vec();
            let with_images = messages.iter_mut().filter(|message| !message.images().is_empty());
            with_images.take(left_out).for_each(Message::drop_images);
            match self.persist(&Request { messages: &messages, ..*request }, draft).await {
                Err(Fault::Rejected(_)) if left_out < count => {
                    (left_out, was_rejected) = (count, true)
                }
                Err(Fault::Rejected(error) | Fault::Lasting(error)) => return Err(error),
                Err(Fault::Passing { cause, .. }) => {
                    return Err(Error::failed(format!("{cause} (tried {ATTEMPTS} times)")));
                }
                Ok(reply) => {
                    if was_rejected && !self.refuses_images.swap(true, Ordering::Relaxed) {
                        draft
                            .ask
                            .warn("the model did not take the images, so it is only told of them");
                    }
                    return Ok(reply);
                }
            }
        }
    }

    async fn persist(&self, request: &Request<'_>, draft: &mut Draft) -> Result<Reply, Fault> {
        let body = bytes::Bytes::from(self.protocol.encode(&self.name, request));
        let images = request.messages.iter().flat_map(Message::images);
        let text_bytes = body.len() - images.map(|image| image.data.len()).sum::<usize>();
        let mut attempt = 1;
        loop {
            draft.ask.emit(Event::Requested);
            let (cause, asked_wait) = match self.attempt(body.clone(), draft).await {
                Ok(reply) => {
                    self.notice_truncation(text_bytes, &reply, &draft.ask);
                    draft.ask.emit(Event::Replied(reply.usage));
                    return Ok(Reply { model: self.name.to_string(), ..reply });
                }
                Err(Fault::Passing { cause, wait }) if attempt < ATTEMPTS => (cause, wait),
                Err(fault) => return Err(fault),
            };
            tracing::warn!(model = %self.name, attempt, "model.fail");
            let wait = asked_wait.unwrap_or(FIRST_WAIT * 2_u32.pow(attempt - 1));
            if wait > LONGEST_WAIT {
                let hint = format!("The provider asks to try again in {}.", text::seconds(wait));
                return Err(Fault::Lasting(Error::failed(cause).hint(hint)));
            }
            draft.text.clear();
            draft.ask.emit(Event::Retrying { cause, wait });
            tokio::time::sleep(wait).await;
            attempt += 1;
        }
    }

    async fn attempt(&self, body: bytes::Bytes, draft: &mut Draft) -> Result<Reply, Fault> {
        let request = egress::Request {
            channel: Channel::Model,
            cause: Cause::new(self.name.to_string()),
            method: Method::POST,
            url: self.url.clone(),
            headers: self.headers().map_err(|problem| Fault::Lasting(Error::failed(problem)))?,
            body,
            addresses: Addresses::Any,
        };
        let Provider { first_token_timeout, idle_timeout, .. } = self.provider;
        let sent =
            tokio::time::timeout(first_token_timeout, self.egress.send_within_origin(request))
                .await;
        let response = sent.map_err(|_| Fault::no_first_token(first_token_timeout))??;
        if !response.status().is_success() {
            let key_source = self.provider.api_key.as_ref().map(|key| self.vars.source(key));
            return Err(Fault::of_status(
                response.with_patience(idle_timeout, idle_timeout),
                key_source,
            )
            .await);
        }
        self.protocol.read(response.with_patience(first_token_timeout, idle_timeout), draft).await
    }

    /// Built for each request, since `${file:…}` may have changed.
    fn headers(&self) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::from_iter([(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )]);
        if let Some(template) = &self.provider.api_key {
            let key: SecretString = self.vars.expand("api_key", template)?;
            let (name, value) = self.protocol.authorization(key.expose_secret().trim());
            let invalid = |_| {
                format!("{} holds a line break or a control character", self.vars.source(template))
            };
            let mut value = HeaderValue::try_from(value).map_err(invalid)?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }

    /// Ollama drops the oldest messages of a request that is too long, and answers as if it had not.
    fn notice_truncation(&self, request_bytes: usize, reply: &Reply, ask: &Ask) {
        let (sent, read) = (text::tokens(request_bytes), reply.usage.input_tokens);
        if sent > 4000
            && (1..sent / 2).contains(&read)
            && !self.has_warned_of_truncation.swap(true, Ordering::Relaxed)
        {
            ask.warn(format!(
                "the model read {} tokens of about {}, so its server is probably dropping old messages. \
                 Raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH), or start afresh.",
                text::thousands(read),
                text::thousands(sent),
            ));
        }
    }
}

fn below(mut base: Url, path: &[&str]) -> Url {
    if let Ok(mut segments) = base.path_segments_mut() {
        segments.pop_if_empty().extend(path);
    }
    base
}
