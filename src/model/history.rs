//! The conversation as one model may be sent it: nothing of another's reasoning, and nothing that it would refuse.

use std::{borrow::Cow, collections::HashMap, sync::LazyLock};

use crate::types::{Arguments, Image, JsonMap, Message};

static NO_ARGUMENTS: LazyLock<JsonMap> = LazyLock::new(JsonMap::new);

pub enum Said<'a> {
    User { text: Cow<'a, str>, images: &'a [Image] },
    Assistant { text: &'a str, calls: Vec<PastCall<'a>>, opaque: Option<&'a JsonMap> },
    Result { id: Cow<'a, str>, tool: Cow<'a, str>, content: &'a str, images: &'a [Image] },
}

pub struct PastCall<'a> {
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    /// Empty for broken ones, since servers parse the history and would refuse every later request.
    pub arguments: &'a JsonMap,
    pub opaque: Option<&'a JsonMap>,
}

impl PastCall<'_> {
    pub fn arguments_as_text(&self) -> String {
        serde_json::to_string(self.arguments).expect("JSON has only string keys")
    }
}

impl<'a> Said<'a> {
    pub fn images(&self) -> &'a [Image] {
        match self {
            Self::User { images, .. } | Self::Result { images, .. } => images,
            Self::Assistant { .. } => &[],
        }
    }

    pub fn is_result(&self) -> bool {
        matches!(self, Self::Result { .. })
    }
}

/// The images of the first `without_images` messages that have any are left out.
pub fn history<'a>(
    messages: &[Message<'a>],
    model: &str,
    mut without_images: usize,
) -> Vec<Said<'a>> {
    let mut kept = |images: &'a [Image]| {
        let is_dropped = !images.is_empty() && without_images > 0;
        without_images -= usize::from(is_dropped);
        if is_dropped { &[] } else { images }
    };
    let (mut open, mut count) = (HashMap::new(), 0);
    let said = |message: &Message<'a>| match *message {
        Message::User { text, attachment, images } => {
            let joined = |attached| format!("{text}\n\n{attached}").trim_start().to_owned().into();
            Said::User { text: attachment.map_or(text.into(), joined), images: kept(images) }
        }
        Message::Assistant(reply) => {
            let is_own = reply.model == model;
            open.clear();
            let calls = reply.calls.iter().map(|call| {
                count += 1;
                // Nine letters and digits is the one form of id that every provider takes.
                let id: Cow<'a, str> =
                    if is_own { call.id.as_str().into() } else { format!("c{count:08}").into() };
                let name = plain_name(&call.name);
                open.insert(call.id.as_str(), (id.clone(), name.clone()));
                let arguments = if let Arguments::Valid(arguments) = &call.arguments {
                    arguments
                } else {
                    &*NO_ARGUMENTS
                };
                PastCall { id, name, arguments, opaque: is_own.then_some(&call.opaque) }
            });
            Said::Assistant {
                text: &reply.text,
                calls: calls.collect(),
                opaque: is_own.then_some(&reply.opaque),
            }
        }
        Message::Result { call_id, content, images } => {
            let (id, tool) = open.remove(call_id).unwrap_or((call_id.into(), "".into()));
            Said::Result {
                id,
                tool,
                content: if content.is_empty() { "(empty)" } else { content },
                images: kept(images),
            }
        }
    };
    messages.iter().map(said).collect()
}

/// A model may have made the name up.
fn plain_name(name: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.len() <= 64 && name.chars().all(is_plain) {
        name.into()
    } else {
        name.chars().map(|c| if is_plain(c) { c } else { '_' }).take(64).collect()
    }
}
