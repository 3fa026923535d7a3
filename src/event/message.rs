//! The conversation, in no provider's format.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Image;

pub type JsonMap = serde_json::Map<String, Value>;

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

    pub fn drop_images(&mut self) {
        if let Self::User { images, .. } | Self::Result { images, .. } = self {
            *images = &[];
        }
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
    pub name: String,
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
    /// Equal for calls that ask for the same thing, whatever their ids and the order of their keys.
    pub fn fingerprint(&self) -> String {
        let mut arguments = self.arguments.to_value();
        arguments.sort_all_objects();
        crate::text::digest(format!("{} {arguments}", self.name))
    }
}

impl Arguments {
    pub fn to_value(&self) -> Value {
        match self {
            Self::Valid(arguments) => arguments.clone().into(),
            Self::Broken { text, .. } => text.as_str().into(),
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
    }
}
