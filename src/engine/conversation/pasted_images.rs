//! Images that the user has pasted. A label such as `[image 3fa9c1]` stands for one in a message.
//!
//! The label comes from the image's content, so a message that is recalled from the history can
//! never get another image than its own.

use super::Conversation;
use crate::{session::Record, sync::Locked, text, types::Image};

const LABEL_START: &str = "[image ";
const LABEL_DIGITS: usize = 6;

/// Returns the labels of pasted images in `message`, each once.
pub fn image_labels(message: &str) -> Vec<&str> {
    let mut labels = Vec::new();
    for (start, _) in message.match_indices(LABEL_START) {
        if let Some(label) = message.get(start..=start + LABEL_START.len() + LABEL_DIGITS)
            && let Some(digits) = label[LABEL_START.len()..].strip_suffix(']')
            && digits.chars().all(|digit| digit.is_ascii_hexdigit())
            && !labels.contains(&label)
        {
            labels.push(label);
        }
    }
    labels
}

impl Conversation {
    /// Keeps `image` for any message that has its label, and returns that label.
    pub fn keep_pasted_image(&self, image: Image) -> String {
        let label = format!("{LABEL_START}{}]", &text::digest(&image.data)[..LABEL_DIGITS]);
        self.pasted_images.locked().insert(label.clone(), image);
        label
    }

    /// Keeps the images of the session's messages that `message` has labels for. After a resume they
    /// are only in the session, and a rewind takes them out of it.
    pub fn keep_images_for(&self, message: &str) {
        let mut missing = image_labels(message);
        missing.retain(|label| !self.pasted_images.locked().contains_key(*label));
        for record in self.session().transcript().records() {
            if let Record::User { text, images, .. } = record
                && missing.iter().any(|label| text.contains(label))
            {
                for image in images {
                    self.keep_pasted_image(image.clone());
                }
            }
        }
    }

    /// Returns the images that `message` has labels for, and warns about any that is not known.
    pub(super) fn images_in(&self, message: &str) -> Vec<Image> {
        self.keep_images_for(message);
        let mut images = Vec::new();
        for label in image_labels(message) {
            match self.pasted_images.locked().get(label) {
                Some(image) => images.push(image.clone()),
                None => self.warn(format!("{label} is not attached; paste the image again")),
            }
        }
        images
    }
}
