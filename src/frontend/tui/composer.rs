//! The text being typed. It is edited by grapheme, and a long paste is folded.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::{buffer::Buffer, layout::Rect, widgets::Widget};
use ratatui_textarea::{CursorMove, DataCursor, TextArea, WrapMode};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::{
    para::Para,
    screen::{Caret, Live, Size, cell},
    style,
};
use crate::text;

const PROMPT: &str = "› ";
const UNFOLDED_LINES: usize = 10;
const UNFOLDED_BYTES: usize = 1000;

pub struct Composer {
    area: TextArea<'static>,
    /// Each folded paste's label and text.
    pastes: Vec<(String, String)>,
    /// The first row that is shown, for a text that is taller than its place.
    top_row: usize,
}

impl Default for Composer {
    fn default() -> Self {
        let mut area = TextArea::default();
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        Self { area, pastes: Vec::new(), top_row: 0 }
    }
}

impl Composer {
    pub fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    /// The text as it is shown, with pastes folded.
    pub fn shown(&self) -> String {
        self.area.lines().join("\n")
    }

    /// The text with pastes unfolded.
    pub fn text(&self) -> String {
        self.pastes
            .iter()
            .rfold(self.shown(), |text, (label, pasted)| text.replacen(label, pasted, 1))
    }

    /// Then a `!` or `/` at its start is not something that the user has seen.
    pub fn starts_with_folded_paste(&self) -> bool {
        self.pastes.iter().any(|(label, _)| self.area.lines()[0].starts_with(label))
    }

    pub fn take(&mut self) -> String {
        std::mem::take(self).text()
    }

    pub fn replace(&mut self, text: &str) {
        *self = Self::default();
        self.paste(text);
    }

    /// Replaces the text as it is shown, and keeps the pastes that are folded in it.
    pub fn retype(&mut self, shown: &str) {
        *self = Self { pastes: std::mem::take(&mut self.pastes), ..Self::default() };
        self.area.insert_str(text::printable(shown));
    }

    pub fn paste(&mut self, pasted: &str) {
        let pasted = pasted.replace("\r\n", "\n").replace('\r', "\n");
        let lines = pasted.lines().count();
        let has_controls = pasted.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
        if lines <= UNFOLDED_LINES && pasted.len() <= UNFOLDED_BYTES && !has_controls {
            self.area.insert_str(pasted);
            return;
        }
        let label = format!(
            "[paste {}: {}, {}]",
            self.pastes.len() + 1,
            text::count(lines, "line"),
            text::size(pasted.len() as u64)
        );
        self.area.insert_str(&label);
        self.pastes.push((label, pasted));
    }

    pub fn new_line(&mut self) {
        self.area.insert_newline();
    }

    /// Turns a backslash before the caret into a line break, for terminals that have no Shift+Enter.
    pub fn continue_line(&mut self) -> bool {
        let continues = self.around_caret().0.ends_with('\\') && self.area.delete_char();
        if continues {
            self.new_line();
        }
        continues
    }

    /// False if there is no row in that direction.
    pub fn move_vertically(&mut self, up: bool) -> bool {
        let before = self.area.cursor();
        self.area.move_cursor(if up { CursorMove::Up } else { CursorMove::Down });
        self.area.cursor() != before
    }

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

    pub fn view(&mut self, most: Size, placeholder: &str) -> Live {
        let led = |index: usize, para: Para| {
            para.led_by(if index == 0 { PROMPT } else { "  " }, style::ACCENT.bold())
                .row(most.width)
        };
        if self.is_empty() {
            return Live {
                rows: vec![led(0, Para::text(placeholder, style::FAINT))],
                caret: Some(Caret { row: 0, column: PROMPT.width() }),
            };
        }
        // One spare column gives the caret a place after a full row.
        let width = cell(most.width.saturating_sub(PROMPT.width() + 1).max(2));
        // The text area learns its width only by being drawn, and has no count of its rows but the caret's.
        let unbounded = Rect::new(0, 0, width, u16::MAX);
        self.area.render(unbounded, &mut Buffer::default());
        let mut at_end = self.area.clone();
        at_end.move_cursor(CursorMove::Jump(u16::MAX, u16::MAX));
        let row_count = at_end.screen_cursor().row + 1;
        let mut buffer = Buffer::empty(Rect { height: cell(row_count), ..unbounded });
        self.area.render(unbounded, &mut buffer);

        let caret = self.area.screen_cursor();
        let height = row_count.min(most.height.max(1));
        self.top_row = self
            .top_row
            .min(row_count - height)
            .clamp((caret.row + 1).saturating_sub(height), caret.row);
        let row = |index: usize| {
            let mut line = String::new();
            while let Some(next) = buffer
                .cell((cell(line.width()), cell(self.top_row + index)))
                .map(|cell| cell.symbol())
                .filter(|symbol| symbol.width() > 0)
            {
                line += next;
            }
            led(index, Para::text(line.trim_end(), style::PLAIN))
        };
        let caret = Caret { row: caret.row - self.top_row, column: caret.col + PROMPT.width() };
        Live { rows: (0..height).map(row).collect(), caret: Some(caret) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caret_and_height(composer: &mut Composer) -> (usize, usize, usize) {
        let live = composer.view(Size { width: 13, height: 3 }, "");
        let caret = live.caret.unwrap();
        (caret.row, caret.column, live.rows.len())
    }

    #[test]
    fn the_caret_follows_wide_characters_over_a_wrapped_row() {
        let mut composer = Composer::default();
        composer.paste("日本語日本語日");
        assert_eq!(caret_and_height(&mut composer), (1, 6, 2));
    }

    #[test]
    fn a_tall_text_scrolls_only_when_the_caret_leaves_the_view() {
        let mut composer = Composer::default();
        composer.paste("a\nb\nc\nd\ne");
        let mut caret_rows = Vec::new();
        for _ in 0..5 {
            caret_rows.push(caret_and_height(&mut composer).0);
            composer.move_vertically(true);
        }
        assert_eq!(caret_rows, [2, 1, 0, 0, 0]);
    }
}
