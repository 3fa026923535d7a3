//! Reading a streamed reply, for any protocol.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::{Framing, ModelError, Protocol, ReplyDraft, calls::CallAssembler};
use crate::{
    egress::EgressResponse,
    error::Error,
    protocol::Event,
    text,
    types::{JsonMap, Reply, Usage},
};

const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_STREAM_BYTES: usize = 64 << 20;
/// How long to read past the end marker. That lets the connection be reused, but is not worth a
/// longer wait.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);

/// Why the model stopped generating.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopReason {
    Finished,
    Length,
    Filtered,
}

/// What the stream of one reply has delivered so far.
#[derive(Default)]
pub struct PartialReply {
    /// The text that has not yet been passed to the draft.
    pub new_text: String,
    pub calls: CallAssembler,
    /// Provider data, such as reasoning, that must be sent back in later requests.
    pub opaque: JsonMap,
    pub usage: Usage,
    /// Why the reply ended. A stream that ends without this or the end marker was interrupted.
    pub stop: Option<StopReason>,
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
    protocol: &dyn Protocol,
    response: EgressResponse,
    draft: &mut ReplyDraft<'_>,
) -> Result<Reply, ModelError> {
    let framing = protocol.framing();
    let media_type = response.media_type();
    let is_whole_json = media_type == "application/json" && framing != Framing::JsonLines;
    if media_type == "text/html" || is_whole_json {
        let problem = format!("{} did not stream its answer: ", response.host());
        let error = Error::failed(problem + &text::clip(&response.excerpt().await, 300));
        return Err(error.hint("Check the provider's `url` and `protocol`.").into());
    }
    let mut events = match framing {
        Framing::JsonLines => response.lines(MAX_EVENT_BYTES),
        Framing::Events | Framing::EventsUntilDone => response.events(MAX_EVENT_BYTES),
    };
    let mut reply = PartialReply::default();
    let mut bytes = 0;
    while !reply.is_done
        && let Some(event) = events.try_next().await?
    {
        if bytes == 0 {
            draft.emit(Event::Working("thinking".into()));
        }
        bytes += event.data.as_ref().map_or(0, String::len);
        if bytes > MAX_STREAM_BYTES {
            return Err(Error::failed("the model's reply is over the limit of 64 MiB").into());
        }
        match event.data.as_deref().map(str::trim) {
            None | Some("") => {}
            Some("[DONE]") if framing == Framing::EventsUntilDone => reply.is_done = true,
            Some("[DONE]") => {}
            Some(data) => {
                let chunk: Value = serde_json::from_str(data).map_err(|_| {
                    let data = text::clip(data, 200);
                    ModelError::temporary(format!("part of the model's stream is not JSON: {data}"))
                })?;
                let is_error = !chunk["error"].is_null() || chunk["type"] == "error";
                if is_error || event.event.as_deref() == Some("error") {
                    return Err(ModelError::in_stream(&chunk));
                }
                protocol.read_event(&chunk, &mut reply)?;
                draft.push(&std::mem::take(&mut reply.new_text), false).await?;
            }
        }
    }
    if reply.is_done {
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, events.next()).await;
    } else if reply.stop.is_none() {
        return Err(ModelError::temporary("the model's stream ended before its reply did"));
    }
    draft.push("", true).await?;
    let cut_short = match reply.stop {
        Some(StopReason::Length) => Some("the reply reached the model's length limit"),
        Some(StopReason::Filtered) => Some("the provider's content filter ended the reply"),
        Some(StopReason::Finished) | None => None,
    };
    let PartialReply { calls, opaque, usage, .. } = reply;
    let calls = calls.finish(cut_short);
    let cut_short = cut_short.map(String::from);
    Ok(Reply { text: draft.text.clone(), calls, opaque, usage, cut_short, ..Reply::default() })
}
