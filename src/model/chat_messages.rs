//! The messages of a Chat Completions request, in an order that the server accepts.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    RequestToEncode,
    history::{PastCall, PastMessage},
    stream::TAGGED_REASONING,
};
use crate::types::JsonMap;

/// Fields of a reply that some servers need to have sent back unchanged.
pub const REASONING_FIELDS: [&str; 4] =
    ["reasoning_content", "reasoning", "reasoning_details", "extra_content"];
/// The key in `opaque` for Mistral's reasoning, which is a part of the message's content.
pub const MISTRAL_THINKING: &str = "thinking_part";
/// The text of the user message that carries the images from tool results.
pub const IMAGES_LABEL: &str = "[The images that are named above.]";

/// One message of a request.
#[derive(Serialize)]
pub struct ChatMessage<'a> {
    role: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    content: Option<ChatContent<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<WireCall<'a>>,
    #[serde(flatten)]
    reasoning: JsonMap,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ChatContent<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct WireCall<'a> {
    id: &'a str,
    function: WireFunction<'a>,
    #[serde(flatten)]
    opaque: Option<&'a JsonMap>,
}

#[derive(Serialize)]
struct WireFunction<'a> {
    name: &'a str,
    arguments: String,
}

impl<'a> ChatMessage<'a> {
    fn new(role: &'static str, content: Option<ChatContent<'a>>) -> Self {
        Self {
            role,
            tool_call_id: None,
            content,
            tool_calls: Vec::new(),
            reasoning: JsonMap::new(),
        }
    }

    fn text(role: &'static str, text: &'a str) -> Self {
        Self::new(role, Some(ChatContent::Text(text.into())))
    }

    /// Takes the content out of the message, as a list of parts.
    fn take_parts(&mut self) -> Vec<Value> {
        match self.content.take() {
            None => Vec::new(),
            Some(ChatContent::Text(text)) => vec![json!({"type": "text", "text": text})],
            Some(ChatContent::Parts(parts)) => parts,
        }
    }

    /// Adds the content of `next` to this message.
    fn absorb(&mut self, mut next: Self) {
        if let (Some(ChatContent::Text(text)), Some(ChatContent::Text(more))) =
            (&mut self.content, &next.content)
        {
            text.to_mut().extend(["\n\n", more]);
        } else {
            self.content =
                Some(ChatContent::Parts([self.take_parts(), next.take_parts()].concat()));
        }
    }

    /// Asks for the request to be cached up to the end of this message.
    fn mark_for_cache(&mut self) {
        let mut parts = self.take_parts();
        if let Some(last) = parts.last_mut() {
            last["cache_control"] = json!({"type": "ephemeral"});
            self.content = Some(ChatContent::Parts(parts));
        }
    }
}

/// Returns the system prompt and the conversation as messages.
pub fn chat_messages<'a>(input: &RequestToEncode<'a>) -> Vec<ChatMessage<'a>> {
    let RequestToEncode { model, request, history, adaptations, .. } = *input;
    let must_alternate = adaptations.needs_alternating_roles
        || adaptations.rejects_system_role
        || model.is_served_by("mistral", "api.mistral.ai");
    let system_role = if adaptations.rejects_system_role { "user" } else { "system" };
    let mut messages = vec![ChatMessage::text(system_role, request.system)];
    // Only a user message can contain images, and none may come between a step's results.
    for step in history.chunk_by(|a, b| a.is_result() && b.is_result()) {
        for message in step.iter().map(|message| convert(input, message)).chain(images(step)) {
            match messages.last_mut().filter(|_| must_alternate && message.role == "user") {
                Some(last) if last.role == "user" => last.absorb(message),
                Some(last) if last.role == "tool" => {
                    messages.extend([ChatMessage::text("assistant", "…"), message])
                }
                _ => messages.push(message),
            }
        }
    }
    // Claude caches only when asked, and gateways pass that on only as marks on messages.
    let is_claude_at_a_gateway =
        model.name.model.contains("claude") && !model.is_served_by("openrouter", "openrouter.ai");
    if is_claude_at_a_gateway && adaptations.accepts("cache_control") {
        for index in [0, messages.len() - 1] {
            messages[index].mark_for_cache();
        }
    }
    messages
}

/// Returns a user message that carries the images of `step`, or `None` if there are none.
fn images<'a>(step: &[PastMessage<'_>]) -> Option<ChatMessage<'a>> {
    let images = step.iter().flat_map(PastMessage::images);
    let mut parts = Vec::from_iter(
        images.map(|image| json!({"type": "image_url", "image_url": {"url": image.url()}})),
    );
    if parts.is_empty() {
        return None;
    }
    parts.insert(0, json!({"type": "text", "text": IMAGES_LABEL}));
    Some(ChatMessage::new("user", Some(ChatContent::Parts(parts))))
}

fn convert<'a>(input: &RequestToEncode<'_>, message: &'a PastMessage<'a>) -> ChatMessage<'a> {
    match message {
        PastMessage::User { text, .. } => ChatMessage::text("user", text),
        PastMessage::Result { id, content, .. } => {
            ChatMessage { tool_call_id: Some(id), ..ChatMessage::text("tool", content) }
        }
        PastMessage::Assistant { text, calls, opaque } => {
            let saved = |key: &str| opaque.and_then(|opaque| opaque.get(key));
            let mut message = ChatMessage::new("assistant", None);
            message.tool_calls = calls.iter().map(wire_call).collect();
            if let Some(Value::String(reasoning)) = saved(TAGGED_REASONING) {
                message.content = Some(ChatContent::Text(format!("{reasoning}{text}").into()));
            } else if !text.is_empty() {
                message.content = Some(ChatContent::Text((*text).into()));
            }
            if let Some(thought) =
                saved(MISTRAL_THINKING).filter(|_| input.adaptations.accepts("thinking"))
            {
                let mut parts = message.take_parts();
                parts.insert(
                    0,
                    json!({"type": "thinking", "thinking": [{"type": "text", "text": thought}]}),
                );
                message.content = Some(ChatContent::Parts(parts));
            }
            let needs_reasoning = input.adaptations.needs_reasoning_content
                || input.model.is_served_by("deepseek", "api.deepseek.com");
            for field in REASONING_FIELDS {
                let is_required = needs_reasoning && field == "reasoning_content";
                if let Some(value) =
                    saved(field).filter(|_| is_required || input.adaptations.accepts(field))
                {
                    message.reasoning.insert(field.into(), value.clone());
                } else if is_required {
                    message.reasoning.insert(field.into(), "".into());
                }
            }
            message
        }
    }
}

fn wire_call<'a>(call: &'a PastCall<'a>) -> WireCall<'a> {
    let function = WireFunction { name: &call.name, arguments: call.arguments_as_text() };
    WireCall { id: &call.id, function, opaque: call.opaque }
}
