//! Preparing the conversation for one model: no other model's reasoning, and nothing that it would
//! reject.

use std::{borrow::Cow, collections::HashMap, sync::LazyLock};

use crate::types::{Arguments, Image, JsonMap, Message};

static NO_ARGUMENTS: LazyLock<JsonMap> = LazyLock::new(JsonMap::new);

/// One message of the conversation, ready for a protocol to encode.
///
/// `opaque` is provider data such as reasoning, and is present only for the model that produced it.
pub enum PastMessage<'a> {
    User {
        text: Cow<'a, str>,
        images: &'a [Image],
    },
    Assistant {
        text: &'a str,
        calls: Vec<PastCall<'a>>,
        opaque: Option<&'a JsonMap>,
    },
    Result {
        id: Cow<'a, str>,
        tool: Cow<'a, str>,
        content: &'a str,
        images: &'a [Image],
        ends_dropped_batch: bool,
    },
}

/// A tool call in an earlier reply.
pub struct PastCall<'a> {
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    /// Empty if they were invalid, because servers parse the history and would reject every later
    /// request.
    pub arguments: &'a JsonMap,
    pub opaque: Option<&'a JsonMap>,
}

impl PastCall<'_> {
    /// Returns the arguments as a JSON string.
    pub fn arguments_as_text(&self) -> String {
        serde_json::to_string(self.arguments).expect("JSON has only string keys")
    }
}

impl<'a> PastMessage<'a> {
    /// Returns the images that are sent with the message.
    pub fn images(&self) -> &'a [Image] {
        match self {
            Self::User { images, .. } | Self::Result { images, .. } => images,
            Self::Assistant { .. } => &[],
        }
    }

    /// Whether the message is a tool's result.
    pub fn is_result(&self) -> bool {
        matches!(self, Self::Result { .. })
    }
}

/// Prepares `messages` for `model`. The first `without_images` messages that have images lose them.
pub fn history<'a>(
    messages: &[Message<'a>],
    model: &str,
    mut without_images: usize,
) -> Vec<PastMessage<'a>> {
    let mut kept = |images: &'a [Image]| {
        let is_dropped = !images.is_empty() && without_images > 0;
        without_images -= usize::from(is_dropped);
        if is_dropped { &[] } else { images }
    };
    let mut unanswered = HashMap::new();
    let mut count = 0;
    let convert = |message: &Message<'a>| match *message {
        Message::User { text, attachment, images } => {
            let joined = |attached| format!("{text}\n\n{attached}").trim_start().to_owned().into();
            let text = attachment.map_or(text.into(), joined);
            PastMessage::User { text, images: kept(images) }
        }
        Message::Assistant(reply) => {
            let is_own = reply.model == model;
            unanswered.clear();
            let calls = reply.calls.iter().map(|call| {
                count += 1;
                // Nine letters and digits is the only form of id that every provider accepts.
                let id: Cow<'a, str> =
                    if is_own { call.id.as_str().into() } else { format!("c{count:08}").into() };
                let name = plain_name(&call.name);
                unanswered.insert(call.id.as_str(), (id.clone(), name.clone()));
                let arguments = match &call.arguments {
                    Arguments::Valid(arguments) => arguments,
                    Arguments::Broken { .. } => &*NO_ARGUMENTS,
                };
                PastCall { id, name, arguments, opaque: is_own.then_some(&call.opaque) }
            });
            let opaque = is_own.then_some(&reply.opaque);
            PastMessage::Assistant { text: &reply.text, calls: calls.collect(), opaque }
        }
        Message::Result { call_id, content, images, ends_dropped_batch } => {
            let (id, tool) = unanswered.remove(call_id).unwrap_or((call_id.into(), "".into()));
            let content = if content.is_empty() { "(empty)" } else { content };
            PastMessage::Result { id, tool, content, images: kept(images), ends_dropped_batch }
        }
    };
    messages.iter().map(convert).collect()
}

/// Returns the results after which the cache should keep an entry of its own.
///
/// Dropping the next batch of results leaves a request the same up to the end of the last batch. One
/// mark stores that much now, and the one before it finds what was stored at the last drop.
pub fn cache_marks<'a, 'b>(history: &'b [PastMessage<'a>]) -> Vec<&'b PastMessage<'a>> {
    let ends_batch = |message: &&PastMessage<'_>| {
        matches!(message, PastMessage::Result { ends_dropped_batch: true, .. })
    };
    history.iter().rev().filter(ends_batch).take(2).collect()
}

/// Returns a tool name that every provider accepts, since the model may have made the name up.
fn plain_name(name: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.len() <= 64 && name.chars().all(is_plain) {
        name.into()
    } else {
        name.chars().map(|c| if is_plain(c) { c } else { '_' }).take(64).collect()
    }
}
