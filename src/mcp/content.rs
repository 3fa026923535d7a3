//! A server's answer, converted to text and images.

use base64::{Engine, prelude::BASE64_STANDARD};
use rmcp::model::{ContentBlock, ResourceContents};

use crate::{text, types::Image};

const MAX_IMAGES: usize = 4;

/// The result of a tool call, a prompt or a resource read.
#[derive(Debug, Default)]
pub struct McpContent {
    pub(super) parts: Vec<String>,
    pub images: Vec<Image>,
    /// The structured content of a tool's result.
    pub structured: Option<serde_json::Value>,
    /// Whether the tool itself reported a failure.
    pub is_error: bool,
}

impl McpContent {
    /// Returns all the text, with a description in place of each binary part.
    pub fn text(&self) -> String {
        if self.parts.is_empty() { "(no content)".into() } else { self.parts.join("\n") }
    }

    /// Appends one content block.
    pub(super) fn add(&mut self, block: ContentBlock) {
        let part = match block {
            ContentBlock::Text(block) => block.text,
            ContentBlock::Image(image) => {
                self.store_binary(&format!("an image, {}", image.mime_type), &image.data)
            }
            ContentBlock::Audio(audio) => {
                self.store_binary(&format!("audio, {}", audio.mime_type), &audio.data)
            }
            ContentBlock::ResourceLink(link) => {
                format!("[a link to the resource {}: {}]", link.name, link.uri)
            }
            ContentBlock::Resource(embedded) => return self.add_resource(embedded.resource),
            _ => "[content of an unknown kind]".into(),
        };
        self.parts.push(part);
    }

    /// Appends the contents of a resource.
    pub(super) fn add_resource(&mut self, resource: ResourceContents) {
        let part = match resource {
            ResourceContents::TextResourceContents { uri, text, .. } => {
                format!("[the resource {uri}]\n{text}")
            }
            ResourceContents::BlobResourceContents { uri, blob, .. } => {
                self.store_binary(&format!("the binary resource {uri}"), &blob)
            }
            _ => "[a resource of an unknown kind]".into(),
        };
        self.parts.push(part);
    }

    /// Keeps binary data if it is an image and there is room for it. Returns a description either
    /// way.
    fn store_binary(&mut self, what: &str, base64: &str) -> String {
        let bytes = BASE64_STANDARD.decode(base64).ok();
        let image =
            bytes.and_then(|bytes| Image::new(&bytes)).filter(|_| self.images.len() < MAX_IMAGES);
        let remark = if image.is_some() { "" } else { ", not shown" };
        self.images.extend(image);
        format!("[{what}, {}{remark}]", text::size(base64.len() as u64 / 4 * 3))
    }
}
