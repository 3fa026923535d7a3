//! Decoding a file into the text that the model sees, and applying changes to that text to the
//! file's original bytes.

use std::{ops::Range, time::Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use super::diff::DIFF_TIMEOUT;
use crate::error::{Error, Result};

const BOM: &[u8] = b"\xEF\xBB\xBF";

/// A file's bytes together with their decoded text.
///
/// It maps offsets in the text back to the bytes, so that an edit preserves the byte order mark,
/// the line endings and any invalid UTF-8 that it does not touch.
pub struct DecodedFile<'a> {
    bytes: &'a [u8],
    /// The text, with no byte order mark, `\n` for every line ending, and U+FFFD for bytes that are
    /// not UTF-8.
    pub text: String,
    /// Pairs of offsets in `text` and `bytes`. From each pair to the next, both advance equally.
    anchors: Vec<(usize, usize)>,
    is_utf8: bool,
}

/// A range of [`DecodedFile::text`], and the text that replaces it.
pub type TextReplacement = (Range<usize>, String);

impl<'a> DecodedFile<'a> {
    /// Decodes a file's bytes.
    pub fn of(bytes: &'a [u8]) -> Self {
        let mut at = if bytes.starts_with(BOM) { BOM.len() } else { 0 };
        let text = String::with_capacity(bytes.len());
        let mut view = Self { bytes, text, anchors: vec![(0, at)], is_utf8: true };
        for chunk in bytes[at..].utf8_chunks() {
            for piece in chunk.valid().split_inclusive("\r\n") {
                at += piece.len();
                match piece.strip_suffix("\r\n") {
                    Some(line) => view.push_substitute(line, '\n', at),
                    None => view.text += piece,
                }
            }
            if !chunk.invalid().is_empty() {
                at += chunk.invalid().len();
                view.is_utf8 = false;
                view.push_substitute("", char::REPLACEMENT_CHARACTER, at);
            }
        }
        view
    }

    /// Appends `unchanged`, and then `substitute` for the bytes that end at `bytes_end`.
    fn push_substitute(&mut self, unchanged: &str, substitute: char, bytes_end: usize) {
        self.text += unchanged;
        self.text.push(substitute);
        self.anchors.push((self.text.len(), bytes_end));
    }

    fn byte_offset(&self, offset: usize) -> usize {
        let (in_text, in_bytes) =
            self.anchors[self.anchors.partition_point(|anchor| anchor.0 <= offset) - 1];
        in_bytes + offset - in_text
    }

    /// Returns the file's bytes after `replacements`, which must be in order. Unchanged text keeps
    /// its bytes, and new lines get the line ending that is used around them.
    pub fn splice(&self, replacements: &[TextReplacement]) -> Result<Vec<u8>> {
        let mut spliced = Vec::with_capacity(self.bytes.len());
        let mut copied = 0;
        let mut ending = LineEnding::default();
        let narrowed = replacements.iter().flat_map(|(range, new)| self.differences(range, new));
        for (range, mut new) in narrowed {
            if !self.is_utf8 && !new.is_ascii() {
                let problem = "the file is not UTF-8, so only ASCII text can be added to it";
                return Err(Error::failed(problem));
            }
            let start = self.byte_offset(range.start);
            spliced.extend_from_slice(&self.bytes[copied..start]);
            if new.contains('\n') {
                new = new.replace('\n', ending.near(self.bytes, start));
            }
            spliced.extend_from_slice(new.as_bytes());
            copied = self.byte_offset(range.end);
        }
        spliced.extend_from_slice(&self.bytes[copied..]);
        Ok(spliced)
    }

    /// Narrows a replacement to what really differs: first to lines, then within them.
    fn differences(&self, range: &Range<usize>, new: &str) -> Vec<TextReplacement> {
        let old_lines: Vec<&str> = self.text[range.clone()].split_inclusive('\n').collect();
        let new_lines: Vec<&str> = new.split_inclusive('\n').collect();
        let mut differences = Vec::new();
        let mut at = range.start;
        let deadline = Some(Instant::now() + DIFF_TIMEOUT);
        for op in capture_diff_slices_deadline(Algorithm::Myers, &old_lines, &new_lines, deadline) {
            let old = old_lines[op.old_range()].concat();
            let new = new_lines[op.new_range()].concat();
            if op.tag() != DiffTag::Equal {
                let prefix = common_prefix_length(old.chars(), new.chars());
                let suffix =
                    common_prefix_length(old[prefix..].chars().rev(), new[prefix..].chars().rev());
                let changed = at + prefix..at + old.len() - suffix;
                differences.push((changed, new[prefix..new.len() - suffix].to_owned()));
            }
            at += old.len();
        }
        differences
    }
}

fn common_prefix_length(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum()
}

/// A cache of the last line ending that was looked up, so that many changes in one long line cost
/// one search.
#[derive(Default)]
struct LineEnding {
    valid_before: usize,
    is_crlf: bool,
}

impl LineEnding {
    /// Returns the ending of the line that contains `offset`, or of the last line that has one.
    fn near(&mut self, bytes: &[u8], offset: usize) -> &'static str {
        if offset >= self.valid_before {
            let next = (offset..bytes.len()).find(|&at| bytes[at] == b'\n');
            let feed = next.or_else(|| bytes.iter().rposition(|&byte| byte == b'\n'));
            self.is_crlf = feed.is_some_and(|feed| bytes[..feed].ends_with(b"\r"));
            self.valid_before = next.map_or(usize::MAX, |feed| feed + 1);
        }
        if self.is_crlf { "\r\n" } else { "\n" }
    }
}
