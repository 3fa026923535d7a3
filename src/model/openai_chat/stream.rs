//! Reading a streamed reply.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::calls::Calls;
use crate::{
    egress::Response,
    error::Error,
    event::{JsonMap, Reply, Usage},
    model::{Draft, Fault},
    text,
};

const LARGEST_REPLY: usize = 16 << 20;

/// Reading past the end marker lets the connection be used again, but is not worth waiting for.
const DRAIN: Duration = Duration::from_millis(50);

/// Fields that some servers need sent back as they came.
const REASONING_FIELDS: [&str; 4] =
    ["reasoning_content", "reasoning", "reasoning_details", "extra_content"];

#[derive(Default)]
struct Parts {
    calls: Calls,
    opaque: JsonMap,
    usage: Usage,
    finish_reason: Option<String>,
}

pub async fn read(response: Response, draft: &mut Draft) -> Result<Reply, Fault> {
    if matches!(&*response.media_type(), "application/json" | "text/html") {
        let problem = format!("{} did not stream its answer: ", response.host());
        let error = Error::failed(problem + &text::clip(&response.excerpt().await, 300));
        return Err(Fault::Lasting(
            error.hint("Check that the provider's `url` is a Chat Completions API."),
        ));
    }
    let mut events = response.events(LARGEST_REPLY);
    let mut parts = Parts::default();
    let mut is_done = false;
    while !is_done && let Some(event) = events.try_next().await? {
        match event.data.as_deref().map(str::trim) {
            None | Some("") => {}
            Some("[DONE]") => is_done = true,
            Some(data) => {
                let not_json = |_| {
                    Fault::passing(format!(
                        "the model's stream holds something that is not JSON: {}",
                        text::clip(data, 200)
                    ))
                };
                let chunk: Value = serde_json::from_str(data).map_err(not_json)?;
                if !chunk["error"].is_null() || event.event.as_deref() == Some("error") {
                    return Err(Fault::in_stream(&chunk));
                }
                parts.absorb(&chunk, draft)?;
            }
        }
    }
    if is_done {
        let _ = tokio::time::timeout(DRAIN, events.next()).await;
    } else if parts.finish_reason.is_none() {
        return Err(Fault::passing("the model's stream ended before its reply did"));
    }
    parts.finish(draft)
}

impl Parts {
    fn absorb(&mut self, chunk: &Value, draft: &mut Draft) -> Result<(), Fault> {
        if let Some(input_tokens) = chunk["usage"]["prompt_tokens"].as_u64() {
            self.usage = Usage {
                input_tokens,
                output_tokens: chunk["usage"]["completion_tokens"].as_u64().unwrap_or(0),
            };
        }
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        ["content", "refusal"]
            .into_iter()
            .filter_map(|field| delta[field].as_str())
            .for_each(|text| draft.push(text));
        let parts = delta["content"].as_array().into_iter().flatten();
        parts.filter_map(|part| part["text"].as_str()).for_each(|text| draft.push(text));
        for field in REASONING_FIELDS {
            match (self.opaque.get_mut(field), &delta[field]) {
                (_, Value::Null) => {}
                (Some(Value::String(so_far)), Value::String(more)) => *so_far += more,
                (Some(Value::Array(so_far)), Value::Array(more)) => so_far.extend_from_slice(more),
                (_, first) => drop(self.opaque.insert(field.into(), first.clone())),
            }
        }
        delta["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|call| self.calls.absorb(call));
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.into());
        }
        if draft.text.len() + self.calls.size() > LARGEST_REPLY {
            return Err(Fault::Lasting(Error::failed(
                "the model's reply is over the limit of 16 MiB",
            )));
        }
        Ok(())
    }

    fn finish(self, draft: &Draft) -> Result<Reply, Fault> {
        let cut_short = match self.finish_reason.as_deref() {
            Some("error") => return Err(Fault::passing("the model's stream ended in an error")),
            Some("length") => Some("the reply reached the model's length limit".to_owned()),
            Some("content_filter") => {
                Some("the provider's content filter ended the reply".to_owned())
            }
            _ => None,
        };
        let calls = self.calls.finish(cut_short.as_deref());
        Ok(Reply {
            text: draft.text.clone(),
            calls,
            opaque: self.opaque,
            usage: self.usage,
            cut_short,
            ..Reply::default()
        })
    }
}
