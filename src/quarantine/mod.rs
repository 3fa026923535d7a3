//! The only way into the conversation for text that the user did not type. It masks credentials,
//! scans for prompt injection and marks untrusted text.

mod approved_flags;
mod markers;
mod normalize;
mod scan;

use serde::{Deserialize, Serialize};

pub use approved_flags::ApprovedFlags;

use crate::{
    config::QuarantineMode,
    text::mask,
    types::{Image, InjectionFlag, Origin},
};

/// Text that has passed through the quarantine, and so may enter the conversation.
///
/// Only [`apply`] makes one, apart from reading one back from a session log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QuarantinedText {
    origin: Origin,
    flags: Vec<InjectionFlag>,
    content: String,
    /// Attached images, which the scanner cannot read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    images: Vec<Image>,
}

impl QuarantinedText {
    /// Returns the text as the model sees it.
    pub fn content(&self) -> &str {
        &self.content
    }

    /// Returns the text without its markers, to be shown to the user.
    pub fn for_the_user(&self) -> &str {
        markers::unwrap(&self.content)
    }

    /// Returns where the text came from.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Returns the attached images.
    pub fn images(&self) -> &[Image] {
        &self.images
    }

    /// Attaches images, which are not scanned.
    pub fn with_images(self, images: Vec<Image>) -> Self {
        Self { images, ..self }
    }

    /// Adds `other` and its flags at the end, under `heading`, which is weir's own text.
    pub fn append(&mut self, heading: &str, other: Self) {
        self.content = format!("{}\n[{heading}]\n{}", self.content.trim_end(), other.content);
        self.flags.extend(other.flags);
    }

    /// Returns the same result without its images, and with `content` for its text. That must be
    /// weir's own words, or a part of this text that keeps its markers.
    pub fn shortened_to(&self, content: &str) -> Self {
        Self {
            origin: self.origin.clone(),
            flags: self.flags.clone(),
            content: content.into(),
            images: Vec::new(),
        }
    }

    /// Returns the possible prompt injections that were found.
    pub fn flags(&self) -> &[InjectionFlag] {
        &self.flags
    }
}

/// Masks and scans `text`, and marks it as untrusted if it is outside content or is flagged.
/// `remark` is weir's own note about the text, and goes after the markers.
pub fn apply(
    text: &str,
    origin: Origin,
    remark: Option<&str>,
    mode: QuarantineMode,
) -> QuarantinedText {
    let text = mask::apply(text);
    let flags = scan(&text, &origin, mode);
    let mut content = if origin.is_outside() || !flags.is_empty() {
        markers::wrap(&text, &origin, !flags.is_empty())
    } else {
        text.into_owned()
    };
    if let Some(remark) = remark {
        let line_end = if content.is_empty() || content.ends_with('\n') { "" } else { "\n" };
        content += &format!("{line_end}[{}]", mask::apply(remark));
    }
    QuarantinedText { origin, flags, content, images: Vec::new() }
}

/// Returns the possible prompt injections in `text`, unless scanning is off or weir wrote the text.
pub fn scan(text: &str, origin: &Origin, mode: QuarantineMode) -> Vec<InjectionFlag> {
    let is_scanned = mode != QuarantineMode::Off && *origin != Origin::Weir;
    if is_scanned { scan::find_flags(text, origin) } else { Vec::new() }
}
