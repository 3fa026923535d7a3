//! Reading a streamed reply, for any protocol.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::{
    Framing, Model, ModelError, ReplyDraft,
    calls::CallAssembler,
    think_tags::{self, ThinkTagFilter},
};
use crate::{
    egress::{EgressError, EgressResponse},
    error::Error,
    protocol::Event,
    sync::sleep_while_awake,
    text,
    types::{JsonMap, Reply, Usage},
};

const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_STREAM_BYTES: usize = 64 << 20;
/// How long to read past the end marker. That lets the connection be reused, but is not worth a
/// longer wait.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);

/// The key in `opaque` for reasoning that came as text, with its tags.
pub const TAGGED_REASONING: &str = "tagged_reasoning";

/// Why the model stopped generating.
#[derive(Clone, PartialEq, Eq)]
pub enum StopReason {
    Finished,
    /// It stopped in order to have its calls run.
    Called,
    Length,
    /// It, or its provider's filter, declined to go on. The text is the explanation, if there is one.
    Declined(String),
    /// The provider gave this reason, which is not a usual end.
    Other(String),
}

impl StopReason {
    /// Interprets a provider's word for why a reply has ended.
    pub fn named(word: &str) -> Self {
        match &*word.to_lowercase() {
            "stop" | "end_turn" | "stop_sequence" | "eos" | "eos_token" | "end" | "complete"
            | "completed" => Self::Finished,
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Self::Called,
            "length"
            | "model_length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_context_window_exceeded" => Self::Length,
            "content_filter" | "refusal" | "safety" | "sensitive" | "prohibited_content" => {
                Self::Declined(String::new())
            }
            _ => Self::Other(text::clip(word, 100).into()),
        }
    }
}

/// What the stream of one reply has delivered so far.
#[derive(Default)]
pub struct PartialReply {
    /// The text that has not yet been passed to the draft.
    pub new_text: String,
    /// The reasoning that has not yet been shown.
    pub new_reasoning: String,
    /// The notes on the model's progress that have not yet been shown.
    pub new_notes: Vec<String>,
    /// Whether the model is doing something that it does not stream, such as hidden reasoning.
    pub is_working_silently: bool,
    /// The model's words for why it declines, where a protocol has a field for them.
    pub refusal: String,
    pub calls: CallAssembler,
    /// Provider data, such as reasoning, that must be sent back in later requests.
    pub opaque: JsonMap,
    pub usage: Usage,
    /// Why the reply ended. A stream that ends without this or the end marker was interrupted.
    pub stop: Option<StopReason>,
    /// Whether any event has had a field for the stop reason, even an empty one.
    pub has_field_for_stop: bool,
    /// Whether the end marker has arrived.
    pub is_done: bool,
}

impl PartialReply {
    /// Returns the array called `name` in `opaque`, and creates it if necessary.
    pub fn opaque_list(&mut self, name: &str) -> &mut Vec<Value> {
        let list = self.opaque.entry(name).or_insert_with(|| Value::Array(Vec::new()));
        list.as_array_mut().expect("it is only ever made here")
    }
}

/// Appends text to a JSON string. Any other value is replaced.
pub fn append(so_far: &mut Value, more: &str) {
    match so_far {
        Value::String(text) => *text += more,
        other => *other = more.into(),
    }
}

/// Reads a token count, which is 0 if it is missing.
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Returns the input tokens that were neither read from the prompt cache nor written to it.
pub fn uncached_tokens(usage: &Usage) -> u64 {
    usage.input_tokens.saturating_sub(usage.cached_tokens.saturating_add(usage.cache_write_tokens))
}

/// Reads a whole reply from `response`, passing its text to `draft` as it arrives.
pub(super) async fn read(
    model: &Model,
    response: EgressResponse,
    draft: &mut ReplyDraft<'_>,
) -> Result<Reply, ModelError> {
    let mut reply = PartialReply::default();
    let read = read_events(model, response, draft, &mut reply).await;
    let mut usage = reply.usage;
    usage.cost_usd = usage.cost_usd.or_else(|| model.cost(&usage));
    if let Err(failure) = read {
        if usage.input_tokens > 0 {
            draft.discarded_usage += usage;
        }
        return Err(failure);
    }
    let is_chat_completions = model.endpoint.protocol().framing() == Framing::EventsUntilDone;
    if reply.has_field_for_stop || !is_chat_completions {
        model.gives_stop_reasons.store(true, Relaxed);
    } else if !model.gives_stop_reasons.load(Relaxed) {
        reply.stop = Some(StopReason::Finished);
    }
    // Only a server that applies a model's template itself can leave half of the tags in the text.
    let may_have_lone_tag = model.endpoint.protocol().sends_only_text() && model.known.is_none();
    let text = if may_have_lone_tag {
        think_tags::after_lone_closing_tag(&draft.text)
    } else {
        &draft.text
    };
    Ok(Reply { usage, ..reply.finish(text.into()) })
}

async fn read_events(
    model: &Model,
    response: EgressResponse,
    draft: &mut ReplyDraft<'_>,
    reply: &mut PartialReply,
) -> Result<(), ModelError> {
    let (protocol, provider) = (model.endpoint.protocol(), &model.endpoint.provider);
    let host = response.host().clone();
    let framing = protocol.framing();
    let media_type = response.media_type();
    let is_whole_json = media_type == "application/json" && framing != Framing::JsonLines;
    if media_type == "text/html" || is_whole_json {
        let problem = format!("{} did not stream its answer: ", response.host());
        let excerpt =
            response.with_timeouts(provider.idle_timeout, provider.idle_timeout).excerpt().await;
        let error = Error::failed(problem + &text::clip(&excerpt, 300));
        return Err(error.hint("Check the provider's `url` and `protocol`.").into());
    }
    let mut events = match framing {
        Framing::JsonLines => response.lines(MAX_EVENT_BYTES),
        Framing::Events | Framing::EventsUntilDone => response.events(MAX_EVENT_BYTES),
    };
    let mut think_tags = ThinkTagFilter::default();
    let mut bytes = 0;
    let mut limit = provider.first_token_timeout;
    let mut timer = std::pin::pin!(sleep_while_awake(limit));
    while !reply.is_done {
        let event = tokio::select! {
            biased;
            // The timer comes first, or a flood of keep-alives would starve it.
            () = &mut timer => return Err(EgressError::Silent { host, limit }.into()),
            event = events.try_next() => event?,
        };
        let Some(event) = event else { break };
        if bytes == 0 {
            draft.emit(Event::Working("thinking".into()));
        }
        bytes += event.data.as_ref().map_or(0, String::len);
        if bytes > MAX_STREAM_BYTES {
            return Err(Error::failed("the model's reply is over the limit of 64 MiB").into());
        }
        let data = event.data.as_deref().unwrap_or_default().trim();
        if data.is_empty() || data == "[DONE]" {
            reply.is_done = !data.is_empty() && framing == Framing::EventsUntilDone;
            continue;
        }
        let chunk: Value = serde_json::from_str(data).map_err(|_| {
            let data = text::clip(data, 200);
            ModelError::temporary(format!("part of the model's stream is not JSON: {data}"))
        })?;
        let is_error = !chunk["error"].is_null() || chunk["type"] == "error";
        if is_error || event.event.as_deref() == Some("error") {
            return Err(ModelError::in_stream(&chunk));
        }
        reply.is_working_silently = false;
        protocol.read_event(&chunk, reply)?;
        if protocol.is_keep_alive(&chunk) {
            continue;
        }
        let answer = think_tags.push(std::mem::take(&mut reply.new_text));
        let reasoning = std::mem::take(&mut reply.new_reasoning) + think_tags.take_new_reasoning();
        if !reasoning.is_empty() {
            draft.emit(Event::Reasoning(reasoning));
        }
        draft.push(&answer, false).await?;
        if let Some(progress) = reply.calls.take_progress() {
            draft.emit(progress);
        }
        for note in reply.new_notes.drain(..).filter(|_| protocol.sends_progress_notes(model)) {
            draft.emit(Event::ProgressNote(note));
        }
        limit = if reply.is_working_silently {
            provider.first_token_timeout
        } else {
            provider.idle_timeout
        };
        timer.set(sleep_while_awake(limit));
    }
    if reply.is_done {
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, events.next()).await;
    } else if reply.stop.is_none() {
        return Err(ModelError::temporary("the model's stream ended before its reply did"));
    }
    draft.push(&think_tags.finish(), true).await?;
    if !think_tags.held_back.is_empty() {
        reply.opaque.insert(TAGGED_REASONING.into(), think_tags.held_back.into());
    }
    Ok(())
}

impl PartialReply {
    /// Completes the reply, and notes why if it did not end as a reply should.
    fn finish(self, text: String) -> Reply {
        let Self { calls, opaque, usage, stop, refusal, .. } = self;
        let stop = if refusal.is_empty() { stop } else { Some(StopReason::Declined(refusal)) };
        let at_length_limit = "the reply reached the model's length limit";
        // After any other odd ending, a call whose arguments can be parsed is whole.
        let calls = calls.finish((stop == Some(StopReason::Length)).then_some(at_length_limit));
        let is_declined = matches!(stop, Some(StopReason::Declined(_)));
        let cut_short = match stop {
            Some(StopReason::Length) => Some(at_length_limit.into()),
            Some(StopReason::Declined(why)) if why.is_empty() => {
                Some("the model or its provider declined to go on".into())
            }
            Some(StopReason::Declined(why)) => Some(format!(
                "the model or its provider declined to go on: {}",
                text::clip(&why, 500)
            )),
            Some(StopReason::Other(why)) => {
                Some(format!("the provider ended the reply early, with the reason `{why}`"))
            }
            Some(StopReason::Called) if calls.is_empty() => {
                Some("the model made a call that did not arrive".into())
            }
            None if calls.is_empty() => {
                Some("the provider ended the reply without saying that it is complete".into())
            }
            Some(StopReason::Called | StopReason::Finished) | None => None,
        };
        Reply { text, calls, opaque, usage, cut_short, is_declined, ..Reply::default() }
    }
}
