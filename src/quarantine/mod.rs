//! The only way into the conversation for text that the user did not type: mask, scan, fence.

mod cleared;
mod fence;
mod scan;
mod unmask;

use serde::{Deserialize, Serialize};

pub use cleared::Cleared;

use crate::{
    config::QuarantineMode,
    text::mask,
    types::{Flag, Image, Origin},
};

/// Text that has been through [`admit`], or that a session log holds because it once was.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Admitted {
    origin: Origin,
    flags: Vec<Flag>,
    content: String,
    /// The scanner cannot read these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    images: Vec<Image>,
}

impl Admitted {
    pub fn content(&self) -> &str {
        &self.content
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn images(&self) -> &[Image] {
        &self.images
    }

    pub fn with_images(self, images: Vec<Image>) -> Self {
        Self { images, ..self }
    }

    /// `lead` is weir's own word on what follows.
    pub fn append(&mut self, lead: &str, other: Self) {
        self.content = format!("{}\n[{lead}]\n{}", self.content.trim_end(), other.content);
        self.flags.extend(other.flags);
    }

    pub fn flags(&self) -> &[Flag] {
        &self.flags
    }
}

/// `remark` is weir's own word on the text, and stands outside the fence.
pub fn admit(text: &str, origin: Origin, remark: Option<&str>, mode: QuarantineMode) -> Admitted {
    let text = mask::apply(text);
    let flags = scan(&text, &origin, mode);
    let mut content = if origin.is_outside() || !flags.is_empty() {
        fence::around(&text, &origin, !flags.is_empty())
    } else {
        text.into_owned()
    };
    if let Some(remark) = remark {
        let line_end = if content.is_empty() || content.ends_with('\n') { "" } else { "\n" };
        content += &format!("{line_end}[{}]", mask::apply(remark));
    }
    Admitted { origin, flags, content, images: Vec::new() }
}

pub fn scan(text: &str, origin: &Origin, mode: QuarantineMode) -> Vec<Flag> {
    let is_scanned = mode != QuarantineMode::Off && *origin != Origin::Weir;
    if is_scanned { scan::flags(text, origin) } else { Vec::new() }
}
