//! Reading a streamed reply, for any protocol.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::{Draft, Fault, Framing, Protocol, calls::Calls};
use crate::{
    egress::Response,
    error::Error,
    protocol::Event,
    text,
    types::{JsonMap, Reply, Usage},
};

const LARGEST_EVENT: usize = 16 << 20;
const LARGEST_STREAM: usize = 64 << 20;
/// Reading past the end marker lets the connection be used again, but is not worth waiting for.
const DRAIN: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Finished,
    Length,
    Filtered,
}

/// What the stream has brought so far.
#[derive(Default)]
pub struct Parts {
    /// Since the last event.
    pub new_text: String,
    pub calls: Calls,
    pub opaque: JsonMap,
    pub usage: Usage,
    /// Why the reply ended. Without it, or the end marker, the stream has only broken off.
    pub stop: Option<Stop>,
    pub is_done: bool,
}

impl Parts {
    /// The list of that name in `opaque`.
    pub fn list(&mut self, name: &str) -> &mut Vec<Value> {
        let list = self.opaque.entry(name).or_insert_with(|| Value::Array(Vec::new()));
        list.as_array_mut().expect("it is only ever made here")
    }
}

pub fn append(so_far: &mut Value, more: &str) {
    match so_far {
        Value::String(text) => *text += more,
        other => *other = more.into(),
    }
}

pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

pub(super) async fn read(
    protocol: &dyn Protocol,
    response: Response,
    draft: &mut Draft<'_>,
) -> Result<Reply, Fault> {
    let framing = protocol.framing();
    let media_type = response.media_type();
    if media_type == "text/html"
        || media_type == "application/json" && framing != Framing::JsonLines
    {
        let problem = format!("{} did not stream its answer: ", response.host());
        let error = Error::failed(problem + &text::clip(&response.excerpt().await, 300));
        return Err(error.hint("Check the provider's `url` and `protocol`.").into());
    }
    let mut events = match framing {
        Framing::JsonLines => response.lines(LARGEST_EVENT),
        Framing::Events | Framing::EventsUntilDone => response.events(LARGEST_EVENT),
    };
    let (mut parts, mut bytes) = (Parts::default(), 0);
    while !parts.is_done
        && let Some(event) = events.try_next().await?
    {
        if bytes == 0 {
            draft.emit(Event::Working("thinking".into()));
        }
        bytes += event.data.as_ref().map_or(0, String::len);
        if bytes > LARGEST_STREAM {
            return Err(Error::failed("the model's reply is over the limit of 64 MiB").into());
        }
        match event.data.as_deref().map(str::trim) {
            None | Some("") => {}
            Some("[DONE]") if framing == Framing::EventsUntilDone => parts.is_done = true,
            Some("[DONE]") => {}
            Some(data) => {
                let not_json = |_| {
                    let data = text::clip(data, 200);
                    Fault::passing(format!(
                        "the model's stream holds something that is not JSON: {data}"
                    ))
                };
                let chunk: Value = serde_json::from_str(data).map_err(not_json)?;
                if !chunk["error"].is_null()
                    || chunk["type"] == "error"
                    || event.event.as_deref() == Some("error")
                {
                    return Err(Fault::in_stream(&chunk));
                }
                protocol.absorb(&chunk, &mut parts)?;
                draft.push(&std::mem::take(&mut parts.new_text), false).await?;
            }
        }
    }
    if parts.is_done {
        let _ = tokio::time::timeout(DRAIN, events.next()).await;
    } else if parts.stop.is_none() {
        return Err(Fault::passing("the model's stream ended before its reply did"));
    }
    draft.push("", true).await?;
    let cut_short = match parts.stop {
        Some(Stop::Length) => Some("the reply reached the model's length limit".to_owned()),
        Some(Stop::Filtered) => Some("the provider's content filter ended the reply".to_owned()),
        Some(Stop::Finished) | None => None,
    };
    let (calls, Parts { opaque, usage, .. }) =
        (std::mem::take(&mut parts.calls).finish(cut_short.as_deref()), parts);
    Ok(Reply { text: draft.text.clone(), calls, opaque, usage, cut_short, ..Reply::default() })
}
