//! What a server answered, as text and images.

use base64::{Engine, prelude::BASE64_STANDARD};
use rmcp::model::{ContentBlock, ResourceContents};

use crate::{text, types::Image};

const MOST_IMAGES: usize = 4;

#[derive(Debug, Default)]
pub struct Content {
    pub(super) parts: Vec<String>,
    pub images: Vec<Image>,
    pub is_error: bool,
}

impl Content {
    pub fn text(&self) -> String {
        if self.parts.is_empty() { "(no content)".into() } else { self.parts.join("\n") }
    }

    pub(super) fn add(&mut self, block: ContentBlock) {
        let part = match block {
            ContentBlock::Text(block) => block.text,
            ContentBlock::Image(image) => {
                self.binary(&format!("an image, {}", image.mime_type), &image.data)
            }
            ContentBlock::Audio(audio) => {
                self.binary(&format!("audio, {}", audio.mime_type), &audio.data)
            }
            ContentBlock::ResourceLink(link) => {
                format!("[a link to the resource {}: {}]", link.name, link.uri)
            }
            ContentBlock::Resource(embedded) => return self.add_resource(embedded.resource),
            _ => "[content of an unknown kind]".into(),
        };
        self.parts.push(part);
    }

    pub(super) fn add_resource(&mut self, resource: ResourceContents) {
        let part = match resource {
            ResourceContents::TextResourceContents { uri, text, .. } => {
                format!("[the resource {uri}]\n{text}")
            }
            ResourceContents::BlobResourceContents { uri, blob, .. } => {
                self.binary(&format!("the binary resource {uri}"), &blob)
            }
            _ => "[a resource of an unknown kind]".into(),
        };
        self.parts.push(part);
    }

    /// Keeps it if it is an image, and says what it was either way.
    fn binary(&mut self, what: &str, base64: &str) -> String {
        let bytes = BASE64_STANDARD.decode(base64).ok();
        let image =
            bytes.and_then(|bytes| Image::new(&bytes)).filter(|_| self.images.len() < MOST_IMAGES);
        let fate = if image.is_some() { "" } else { ", not shown" };
        self.images.extend(image);
        format!("[{what}, {}{fate}]", text::size(base64.len() as u64 / 4 * 3))
    }
}
