//! Shortening a whole text by leaving out its middle.

use super::HeadAndTail;

/// Shortens `text` by dropping its middle. The end is kept because it often has the error, and has
/// the quarantine's closing marker.
pub fn head_and_tail(text: &str, limit: usize) -> String {
    let mut kept = HeadAndTail::new(limit);
    kept.push(text.as_bytes());
    kept.text()
}
