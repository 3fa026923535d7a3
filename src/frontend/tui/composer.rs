//! The text being typed. It is edited by grapheme, and a long paste is folded.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::{buffer::Buffer, layout::Rect, style::Style, widgets::Widget};
use tui_textarea::{CursorMove, CursorRenderMode, TextArea, WrapMode};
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
}

impl Default for Composer {
    fn default() -> Self {
        let mut area = TextArea::default();
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        area.set_cursor_render_mode(CursorRenderMode::Hidden);
        area.set_cursor_line_style(Style::new());
        Self { area, pastes: Vec::new() }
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
        let (row, column) = self.area.cursor();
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
        let rect = Rect::new(
            0,
            0,
            width,
            self.area.measure(width).content_rows.clamp(1, cell(most.height.max(1))),
        );
        let mut buffer = Buffer::empty(rect);
        self.area.render(rect, &mut buffer);
        let row = |y: u16| {
            let mut line = String::new();
            while let Some(next) = buffer
                .cell((cell(line.width()), y))
                .map(|cell| cell.symbol())
                .filter(|symbol| symbol.width() > 0)
            {
                line += next;
            }
            led(y.into(), Para::text(line.trim_end(), style::PLAIN))
        };
        let caret = self
            .area
            .rendered_cursor_position()
            .map(|at| Caret { row: at.y.into(), column: usize::from(at.x) + PROMPT.width() });
        Live { rows: (0..rect.height).map(row).collect(), caret }
    }
}
