//! Shortens text, always between characters.

use std::{borrow::Cow, collections::VecDeque};

use super::{mask, thousands};

/// Returns at most `limit` bytes of `text`, and an ellipsis if there was more.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    format!("{}…", mask::before_cut(&text[..text.floor_char_boundary(limit)])).into()
}

/// Returns what follows the last carriage return in `line`, clipped. A progress bar uses those to
/// draw over its earlier states.
pub fn final_redraw(line: &str) -> String {
    clip(line.trim_end().rsplit('\r').next().unwrap_or_default(), 400).into_owned()
}

/// A buffer that keeps both ends of a stream of any length, in bounded memory.
#[derive(Debug)]
pub struct HeadAndTail {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    half: usize,
    total: u64,
}

impl HeadAndTail {
    /// Returns a buffer that keeps `limit` bytes, half from each end.
    pub fn new(limit: usize) -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), half: limit / 2, total: 0 }
    }

    /// Adds the next bytes of the stream.
    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(&rest[rest.len().saturating_sub(self.half)..]);
        self.tail.drain(..self.tail.len().saturating_sub(self.half));
    }

    /// Returns how many bytes the stream has had, including those that are not kept.
    pub fn total_bytes(&self) -> u64 {
        self.total
    }

    /// Returns the text so far, with a note of how many bytes are missing from the middle.
    pub fn text(&self) -> String {
        self.text_within(usize::MAX)
    }

    /// Does the same as [`Self::text`] with no more than `limit` bytes of the stream.
    pub fn text_within(&self, limit: usize) -> String {
        let kept: Vec<u8> = self.head.iter().chain(&self.tail).copied().collect();
        if self.total == kept.len() as u64 && kept.len() <= limit {
            return String::from_utf8_lossy(&kept).into_owned();
        }
        let half = self.half.min(limit / 2);
        let (head, tail) = (&kept[..half], &kept[kept.len() - half..]);
        let partial_end = head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let partial_start = tail.iter().take(3).take_while(|&&byte| byte & 0xC0 == 0x80).count();
        let (head, tail) = (&head[..head.len() - partial_end], &tail[partial_start..]);
        format!(
            "{}\n[… {} bytes left out …]\n{}",
            mask::before_cut(&String::from_utf8_lossy(head)),
            thousands(self.total - (head.len() + tail.len()) as u64),
            mask::after_cut(&String::from_utf8_lossy(tail)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(limit: usize, text: &str) -> String {
        let mut ends = HeadAndTail::new(limit);
        for chunk in text.as_bytes().chunks(5) {
            ends.push(chunk);
        }
        ends.text()
    }

    #[test]
    fn text_that_fits_is_whole_even_where_the_halves_meet_inside_a_character() {
        assert_eq!(kept(10, "日本語"), "日本語");
    }

    #[test]
    fn the_middle_is_counted_and_no_character_is_split() {
        assert_eq!(kept(8, "一二三四五六"), "一\n[… 12 bytes left out …]\n六");
        assert_eq!(clip("一二三", 4), "一…");
    }
}
