//! An image for the model.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

/// An image in a format that model providers accept.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    /// The image's bytes, in base64.
    pub data: String,
}

impl Image {
    /// The size of the largest image that fits the strictest provider's limit once it is in base64.
    pub const MAX_BYTES: usize = 5_000_000 / 4 * 3;

    /// Encodes an image. Returns `None` for a size or a format that providers would reject, since
    /// they would then reject every later request of the conversation too.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let kind = match bytes {
            _ if bytes.len() > Self::MAX_BYTES => return None,
            [0x89, b'P', b'N', b'G', ..] => "png",
            [0xff, 0xd8, 0xff, ..] => "jpeg",
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
            _ => return None,
        };
        Some(Self { media_type: format!("image/{kind}"), data: BASE64_STANDARD.encode(bytes) })
    }

    /// Returns the image as a `data:` URL.
    pub fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.data)
    }
}
