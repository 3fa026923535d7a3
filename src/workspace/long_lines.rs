//! Showing a part of a long line, and recognising the marks that say where text was cut.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use super::splice::common_prefix_length;
use crate::text::{self, mask};

/// How much text on each side of a part is needed to recognise a secret that the cut would split.
pub const MARGIN_BYTES: usize = 16 << 10;

/// A line of any length without its ending, of which only some bytes may be in memory.
pub struct LineWindow<'a> {
    pub bytes: &'a [u8],
    /// Where `bytes` starts in the line.
    pub start: usize,
    /// The length of the whole line.
    pub length: usize,
}

impl<'a> LineWindow<'a> {
    /// Returns a window on a line that is all in memory.
    pub fn of(line: &'a [u8]) -> Self {
        Self { bytes: line, start: 0, length: line.len() }
    }

    /// Returns the range nearest to `wanted` that is in the window and splits no character.
    pub fn fit(&self, wanted: Range<usize>) -> Range<usize> {
        let to_boundary = |offset: usize| {
            let at = offset.saturating_sub(self.start).min(self.bytes.len());
            let continues_character =
                |at: &usize| self.bytes.get(*at).is_some_and(|byte| byte & 0xC0 == 0x80);
            let boundary = (at.saturating_sub(3)..=at).rfind(|at| !continues_character(at));
            self.start + boundary.unwrap_or(at)
        };
        to_boundary(wanted.start)..to_boundary(wanted.end)
    }

    /// Returns about the bytes in `wanted` as text, with a mark for what is left out on each side.
    pub fn show(&self, wanted: Range<usize>) -> String {
        let part = self.fit(wanted);
        if part == (0..self.length) {
            return String::from_utf8_lossy(self.bytes).into_owned();
        }
        let mark = |bytes: usize, side: &str| match bytes {
            0 => String::new(),
            _ => format!("[… {} {side} bytes in this line]", text::thousands(bytes as u64)),
        };
        let masked = self.masked(part.start - self.start..part.end - self.start);
        mark(part.start, "earlier") + &masked + &mark(self.length - part.end, "more")
    }

    /// Masks the text before it is cut, because a fragment of a secret would not be recognised. A
    /// secret that a cut would split belongs to the part after that cut.
    fn masked(&self, part: Range<usize>) -> String {
        let from = part.start.saturating_sub(MARGIN_BYTES);
        let masked_up_to =
            |end: usize| mask::apply(&String::from_utf8_lossy(&self.bytes[from..end])).into_owned();
        let whole = masked_up_to(self.bytes.len().min(part.end + MARGIN_BYTES));
        let in_whole = |cut| common_prefix_length(masked_up_to(cut).chars(), whole.chars());
        let start = in_whole(part.start);
        whole[start..in_whole(part.end).max(start)].to_owned()
    }
}

/// Returns a mark that stands for text that weir left out of a result, if it occurs more often in
/// `after` than in `before`. Writing it to a file would lose that text.
pub fn find_added_cut_mark<'a>(before: &str, after: &'a str) -> Option<&'a str> {
    static MARKS: LazyLock<Regex> = LazyLock::new(|| {
        let in_text = r"\[… [0-9][0-9,]* (more |earlier )?(bytes|lines)[^\]\n]*\]";
        let after_page = r"\[Lines [0-9]+ to [0-9]+\. The file goes on [^\]\n]*\]";
        Regex::new(&format!("{in_text}|{after_page}")).expect("the patterns are valid")
    });
    if !after.contains("[… ") && !after.contains("[Lines ") {
        return None;
    }
    let mut marks_before = std::collections::HashMap::<&str, usize>::new();
    for mark in MARKS.find_iter(before) {
        *marks_before.entry(mark.as_str()).or_default() += 1;
    }
    for mark in MARKS.find_iter(after) {
        match marks_before.get_mut(mark.as_str()) {
            Some(count) if *count > 0 => *count -= 1,
            _ => return Some(mark.as_str()),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_shows_a_fragment_of_a_secret() {
        mask::remember("LINE_TOKEN", "Qv7Lx9Tk2Wm4Zr8P");
        let window = LineWindow::of(b"a = Qv7Lx9Tk2Wm4Zr8P; b");
        for cut in 0..=window.length {
            let joined = window.masked(0..cut) + &window.masked(cut..window.length);
            assert_eq!(joined, "a = [masked:LINE_TOKEN]; b");
        }
    }

    #[test]
    fn the_mark_in_a_commands_output_is_recognised() {
        let mut output = text::HeadAndTail::new(100);
        output.push("some words\n".repeat(200).as_bytes());
        assert!(find_added_cut_mark("", &output.text()).is_some());
        assert_eq!(find_added_cut_mark(&output.text(), &output.text()), None);
    }
}
