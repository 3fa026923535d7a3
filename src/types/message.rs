//! The conversation, in no provider's format.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Image, ToolName};

pub type JsonMap = serde_json::Map<String, Value>;

/// The fields of two objects.
pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(first), Value::Object(second)) = (first.as_object_mut(), second) {
        first.extend(second);
    }
    first
}

#[derive(Debug, Clone, Copy)]
pub enum Message<'a> {
    User { text: &'a str, attachment: Option<&'a str>, images: &'a [Image] },
    Assistant(&'a Reply),
    Result { call_id: &'a str, content: &'a str, images: &'a [Image] },
}

impl<'a> Message<'a> {
    pub fn images(&self) -> &'a [Image] {
        match self {
            Self::User { images, .. } | Self::Result { images, .. } => images,
            Self::Assistant(_) => &[],
        }
    }

    /// About how much of a request it takes. An image counts as what providers charge for a large one.
    pub fn bytes(&self) -> usize {
        const IMAGE_BYTES: usize = 6000;
        const WRAPPING_BYTES: usize = 20;
        let own = match self {
            Self::User { text, attachment, .. } => text.len() + attachment.map_or(0, str::len),
            Self::Result { content, .. } => content.len(),
            Self::Assistant(reply) => {
                let call =
                    |call: &ToolCall| call.name.len() + call.arguments.bytes() + WRAPPING_BYTES;
                reply.text.len() + reply.calls.iter().map(call).sum::<usize>()
            }
        };
        own + self.images().len() * IMAGE_BYTES + WRAPPING_BYTES
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Reply {
    /// `provider/model`. Only that model is sent the `opaque` fields again.
    pub model: String,
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// Reasoning and signatures, untouched.
    #[serde(default, skip_serializing_if = "JsonMap::is_empty")]
    pub opaque: JsonMap,
    pub usage: Usage,
    /// The provider ended the reply early, for this reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_short: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: ToolName,
    pub arguments: Arguments,
    #[serde(default, skip_serializing_if = "JsonMap::is_empty")]
    pub opaque: JsonMap,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arguments {
    Valid(JsonMap),
    /// Kept for the record, and never run or repaired.
    Broken {
        text: String,
        why: String,
    },
}

impl ToolCall {
    /// One that no model made. Its id says who did.
    pub fn made_by(maker: &str, name: &str, arguments: JsonMap) -> Self {
        let id = format!("{maker}_{}", crate::text::nonce());
        Self {
            id,
            name: name.into(),
            arguments: Arguments::Valid(arguments),
            opaque: JsonMap::new(),
        }
    }

    /// Equal for calls that ask for the same thing, whatever their ids and the order of their keys.
    pub fn fingerprint(&self) -> String {
        let mut arguments = self.arguments.to_value();
        arguments.sort_all_objects();
        crate::text::digest(format!("{} {arguments}", self.name))
    }
}

impl Arguments {
    fn bytes(&self) -> usize {
        let Self::Valid(arguments) = self else { return 0 };
        arguments
            .iter()
            .map(|(name, value)| {
                name.len() + value.as_str().map_or_else(|| value.to_string().len(), str::len)
            })
            .sum()
    }

    pub fn to_value(&self) -> Value {
        match self {
            Self::Valid(arguments) => arguments.clone().into(),
            Self::Broken { text, .. } => text.as_str().into(),
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct ToolSpec {
    pub name: ToolName,
    pub description: String,
    pub parameters: Value,
}

impl ToolSpec {
    pub fn bytes(&self) -> usize {
        serde_json::to_vec(self).map_or(0, |json| json.len())
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// With those that were read from the cache or written to it.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    /// Absent where the price is not known.
    pub cost_usd: Option<f64>,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.cost_usd = self.cost_usd.into_iter().chain(other.cost_usd).reduce(|a, b| a + b);
    }
}
