//! An image for the model.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    /// In base64.
    pub data: String,
}

impl Image {
    /// The least that a provider takes, once it is in base64.
    pub const LARGEST: usize = 5_000_000 / 4 * 3;

    /// `None` for what providers would refuse, and with it every later request of the conversation.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let kind = match bytes {
            _ if bytes.len() > Self::LARGEST => return None,
            [0x89, b'P', b'N', b'G', ..] => "png",
            [0xff, 0xd8, 0xff, ..] => "jpeg",
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
            _ => return None,
        };
        Some(Self { media_type: format!("image/{kind}"), data: BASE64_STANDARD.encode(bytes) })
    }

    pub fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.data)
    }
}
