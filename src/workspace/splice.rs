//! A file as the model sees it, and the way back from a change in that text to the file's own bytes.

use std::{ops::Range, time::Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use super::diff::PATIENCE;
use crate::error::{Error, Result};

const BOM: &[u8] = b"\xEF\xBB\xBF";

pub struct View<'a> {
    bytes: &'a [u8],
    /// No byte order mark, `\n` for every line ending, U+FFFD for bytes that are not UTF-8.
    pub text: String,
    /// Offsets in `text` and in `bytes` from which the two run in step.
    anchors: Vec<(usize, usize)>,
    is_utf8: bool,
}

/// New text for a range of [`View::text`].
pub type Replacement = (Range<usize>, String);

impl<'a> View<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        let mut at = if bytes.starts_with(BOM) { BOM.len() } else { 0 };
        let mut view = Self {
            bytes,
            text: String::with_capacity(bytes.len()),
            anchors: vec![(0, at)],
            is_utf8: true,
        };
        for chunk in bytes[at..].utf8_chunks() {
            for piece in chunk.valid().split_inclusive("\r\n") {
                at += piece.len();
                match piece.strip_suffix("\r\n") {
                    Some(line) => view.push_standing_for(line, '\n', at),
                    None => view.text += piece,
                }
            }
            if !chunk.invalid().is_empty() {
                at += chunk.invalid().len();
                view.is_utf8 = false;
                view.push_standing_for("", char::REPLACEMENT_CHARACTER, at);
            }
        }
        view
    }

    fn push_standing_for(&mut self, same: &str, stand_in: char, bytes_end: usize) {
        self.text += same;
        self.text.push(stand_in);
        self.anchors.push((self.text.len(), bytes_end));
    }

    fn byte_offset(&self, offset: usize) -> usize {
        let (in_text, in_bytes) =
            self.anchors[self.anchors.partition_point(|anchor| anchor.0 <= offset) - 1];
        in_bytes + offset - in_text
    }

    /// The file's bytes after `replacements`, which are in order. Whatever they leave the same
    /// keeps its bytes, and new lines take the ending around them.
    pub fn splice(&self, replacements: &[Replacement]) -> Result<Vec<u8>> {
        let mut spliced = Vec::with_capacity(self.bytes.len());
        let mut copied = 0;
        let mut ending = LineEnding::default();
        for (range, new) in
            replacements.iter().flat_map(|(range, new)| self.differences(range, new))
        {
            if !self.is_utf8 && !new.is_ascii() {
                let problem = "the file is not UTF-8, so only ASCII text can be added to it";
                return Err(Error::failed(problem));
            }
            let start = self.byte_offset(range.start);
            spliced.extend_from_slice(&self.bytes[copied..start]);
            let new = if new.contains('\n') {
                new.replace('\n', ending.near(self.bytes, start))
            } else {
                new
            };
            spliced.extend_from_slice(new.as_bytes());
            copied = self.byte_offset(range.end);
        }
        spliced.extend_from_slice(&self.bytes[copied..]);
        Ok(spliced)
    }

    /// Narrows a replacement to what really differs: first to lines, then within them.
    fn differences(&self, range: &Range<usize>, new: &str) -> Vec<Replacement> {
        let old_lines: Vec<&str> = self.text[range.clone()].split_inclusive('\n').collect();
        let new_lines: Vec<&str> = new.split_inclusive('\n').collect();
        let mut differences = Vec::new();
        let mut at = range.start;
        for op in capture_diff_slices_deadline(
            Algorithm::Myers,
            &old_lines,
            &new_lines,
            Some(Instant::now() + PATIENCE),
        ) {
            let (old, new) =
                (old_lines[op.old_range()].concat(), new_lines[op.new_range()].concat());
            if op.tag() != DiffTag::Equal {
                let prefix = shared_length(old.chars(), new.chars());
                let suffix =
                    shared_length(old[prefix..].chars().rev(), new[prefix..].chars().rev());
                differences.push((
                    at + prefix..at + old.len() - suffix,
                    new[prefix..new.len() - suffix].to_owned(),
                ));
            }
            at += old.len();
        }
        differences
    }
}

fn shared_length(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum()
}

/// Remembers the line it last looked at, so that many changes in one long line cost one search.
#[derive(Default)]
struct LineEnding {
    valid_before: usize,
    is_crlf: bool,
}

impl LineEnding {
    /// The ending of the line that `offset` is in, or of the last line that has one.
    fn near(&mut self, bytes: &[u8], offset: usize) -> &'static str {
        if offset >= self.valid_before {
            let next = bytes[offset..]
                .iter()
                .position(|&byte| byte == b'\n')
                .map(|distance| offset + distance);
            let feed = next.or_else(|| bytes.iter().rposition(|&byte| byte == b'\n'));
            self.is_crlf = feed.is_some_and(|feed| bytes[..feed].ends_with(b"\r"));
            self.valid_before = next.map_or(usize::MAX, |feed| feed + 1);
        }
        if self.is_crlf { "\r\n" } else { "\n" }
    }
}
