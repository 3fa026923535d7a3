//! The input box, in which the user types.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::{buffer::Buffer, layout::Rect, widgets::Widget};
use ratatui_textarea::{CursorMove, DataCursor, TextArea, WrapMode};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::{
    paragraph::Paragraph,
    screen::{Caret, LiveRegion, Size, cell},
    style,
};
use crate::text;

const PROMPT: &str = "› ";
/// A paste with more lines than this is collapsed.
const MAX_PASTE_LINES: usize = 10;
/// A paste with more bytes than this is collapsed.
const MAX_PASTE_BYTES: usize = 1000;

/// A multi-line text field, used for messages and in dialogs.
///
/// It edits by grapheme. A paste that is long or has control characters is collapsed to a label,
/// which stands for it until the text is taken.
pub struct InputBox {
    area: TextArea<'static>,
    /// The label and the text of each collapsed paste.
    pastes: Vec<(String, String)>,
    /// The first row that is shown, when the text is taller than the box.
    top_row: usize,
}

impl Default for InputBox {
    fn default() -> Self {
        let mut area = TextArea::default();
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        Self { area, pastes: Vec::new(), top_row: 0 }
    }
}

impl InputBox {
    /// Whether it contains no text.
    pub fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    /// Returns the text as it is shown, with labels for collapsed pastes.
    pub fn shown(&self) -> String {
        self.area.lines().join("\n")
    }

    /// Returns the full text, with pastes expanded.
    pub fn text(&self) -> String {
        let pastes = self.pastes.iter();
        pastes.rfold(self.shown(), |text, (label, pasted)| text.replacen(label, pasted, 1))
    }

    /// Whether the text starts with a collapsed paste, so that the user cannot have seen a leading
    /// `!` or `/`.
    pub fn starts_with_collapsed_paste(&self) -> bool {
        self.pastes.iter().any(|(label, _)| self.area.lines()[0].starts_with(label))
    }

    /// Returns the full text, and empties the box.
    pub fn take(&mut self) -> String {
        std::mem::take(self).text()
    }

    /// Replaces the content with `text`, as if it had been pasted.
    pub fn replace(&mut self, text: &str) {
        *self = Self::default();
        self.paste(text);
    }

    /// Replaces the text that is shown, and keeps the collapsed pastes whose labels are in it.
    pub fn retype(&mut self, shown: &str) {
        *self = Self { pastes: std::mem::take(&mut self.pastes), ..Self::default() };
        self.area.insert_str(text::printable(shown));
    }

    /// Inserts pasted text at the caret, collapsed if necessary.
    pub fn paste(&mut self, pasted: &str) {
        let pasted = pasted.replace("\r\n", "\n").replace('\r', "\n");
        let lines = pasted.lines().count();
        let has_controls = pasted.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
        if lines <= MAX_PASTE_LINES && pasted.len() <= MAX_PASTE_BYTES && !has_controls {
            self.area.insert_str(pasted);
            return;
        }
        let size = format!("{}, {}", text::count(lines, "line"), text::size(pasted.len() as u64));
        let label = format!("[paste {}: {size}]", self.pastes.len() + 1);
        self.area.insert_str(&label);
        self.pastes.push((label, pasted));
    }

    /// Inserts a line break.
    pub fn new_line(&mut self) {
        self.area.insert_newline();
    }

    /// Turns a backslash before the caret into a line break, for terminals that have no
    /// Shift+Enter. Returns whether there was one.
    pub fn continue_line(&mut self) -> bool {
        let continues = self.around_caret().0.ends_with('\\') && self.area.delete_char();
        if continues {
            self.new_line();
        }
        continues
    }

    /// Moves the caret up or down. Returns false if there is no row in that direction.
    pub fn move_vertically(&mut self, up: bool) -> bool {
        let before = self.area.cursor();
        self.area.move_cursor(if up { CursorMove::Up } else { CursorMove::Down });
        self.area.cursor() != before
    }

    /// Applies a key that types, deletes or moves the caret.
    pub fn edit(&mut self, key: KeyEvent) {
        let (before, after) = self.around_caret();
        let grapheme = match key.code {
            _ if !key.modifiers.is_empty() => None,
            KeyCode::Backspace | KeyCode::Left => before.graphemes(true).next_back(),
            KeyCode::Delete | KeyCode::Right => after.graphemes(true).next(),
            _ => None,
        };
        // The text area counts in characters, and would split a joined emoji.
        let steps = grapheme.map_or(1, |grapheme| grapheme.chars().count());
        match (key.code, key.modifiers) {
            (KeyCode::Char('u'), KeyModifiers::CONTROL) => _ = self.area.delete_line_by_head(),
            // The text area would erase the line, and would type a letter that is pressed with Cmd.
            (KeyCode::Char('j'), KeyModifiers::CONTROL) => {}
            (_, held) if held.intersects(KeyModifiers::SUPER | KeyModifiers::META) => {}
            (KeyCode::Left, KeyModifiers::ALT) => self.area.move_cursor(CursorMove::WordBack),
            (KeyCode::Right, KeyModifiers::ALT) => self.area.move_cursor(CursorMove::WordForward),
            _ => {
                for _ in 0..steps {
                    self.area.input(key);
                }
            }
        }
        // A selection is not drawn, so the next key must not replace it.
        self.area.cancel_selection();
    }

    fn around_caret(&self) -> (&str, &str) {
        let DataCursor(row, column) = self.area.cursor();
        let line = &self.area.lines()[row];
        line.split_at(line.char_indices().nth(column).map_or(line.len(), |(offset, _)| offset))
    }

    /// Lays out the box within `limit`, and shows `placeholder` if it is empty.
    pub fn view(&mut self, limit: Size, placeholder: &str) -> LiveRegion {
        let with_prompt = |index: usize, para: Paragraph| {
            let prompt = if index == 0 { PROMPT } else { "  " };
            para.prefixed(prompt, style::ACCENT.bold()).row(limit.width)
        };
        if self.is_empty() {
            let rows = vec![with_prompt(0, Paragraph::text(placeholder, style::FAINT))];
            return LiveRegion { rows, caret: Some(Caret { row: 0, column: PROMPT.width() }) };
        }
        // One spare column gives the caret a place after a full row.
        let width = cell(limit.width.saturating_sub(PROMPT.width() + 1).max(2));
        // The text area learns its width only by being drawn, and the only way to count its rows is
        // to move the caret to the end.
        let unbounded = Rect::new(0, 0, width, u16::MAX);
        self.area.render(unbounded, &mut Buffer::default());
        let mut at_end = self.area.clone();
        at_end.move_cursor(CursorMove::Jump(u16::MAX, u16::MAX));
        let row_count = at_end.screen_cursor().row + 1;
        let mut buffer = Buffer::empty(Rect { height: cell(row_count), ..unbounded });
        self.area.render(unbounded, &mut buffer);

        let caret = self.area.screen_cursor();
        let height = row_count.min(limit.height.max(1));
        let top_row = self.top_row.min(row_count - height);
        self.top_row = top_row.clamp((caret.row + 1).saturating_sub(height), caret.row);
        let row = |index: usize| {
            let mut line = String::new();
            while let Some(next) = buffer
                .cell((cell(line.width()), cell(self.top_row + index)))
                .map(|cell| cell.symbol())
                .filter(|symbol| symbol.width() > 0)
            {
                line += next;
            }
            with_prompt(index, Paragraph::text(line.trim_end(), style::PLAIN))
        };
        let caret = Caret { row: caret.row - self.top_row, column: caret.col + PROMPT.width() };
        LiveRegion { rows: (0..height).map(row).collect(), caret: Some(caret) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caret_and_height(composer: &mut InputBox) -> (usize, usize, usize) {
        let live = composer.view(Size { width: 13, height: 3 }, "");
        let caret = live.caret.unwrap();
        (caret.row, caret.column, live.rows.len())
    }

    #[test]
    fn the_caret_follows_wide_characters_over_a_wrapped_row() {
        let mut composer = InputBox::default();
        composer.paste("日本語日本語日");
        assert_eq!(caret_and_height(&mut composer), (1, 6, 2));
    }

    #[test]
    fn a_tall_text_scrolls_only_when_the_caret_leaves_the_view() {
        let mut composer = InputBox::default();
        composer.paste("a\nb\nc\nd\ne");
        let mut caret_rows = Vec::new();
        for _ in 0..5 {
            caret_rows.push(caret_and_height(&mut composer).0);
            composer.move_vertically(true);
        }
        assert_eq!(caret_rows, [2, 1, 0, 0, 0]);
    }
}
