//! The styles of text. Each colour here names a role, which the palette turns into a real colour.

use ratatui::style::{Color, Style};

use super::palette::{Ink, Tint};
use crate::render::Tone;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Ink::Faint.style();
pub const GOOD: Style = Ink::Good.style();
pub const WARN: Style = Ink::Warn.style();
pub const BAD: Style = Ink::Bad.style();
pub const ACCENT: Style = Ink::Accent.style();
pub const KEYWORD: Style = Ink::Keyword.style();
/// For the lines of a frame or a table, which are no text.
pub const BORDER: Style = Ink::Border.style();

/// The background of the user's messages and of code.
pub const SURFACE: Color = Tint::Surface.colour();
pub const SELECTION: Color = Tint::Selection.colour();
pub const ADDED_ROW: Color = Tint::AddedRow.colour();
pub const REMOVED_ROW: Color = Tint::RemovedRow.colour();

/// Returns the style in which a report's tone is drawn.
pub fn of(tone: Tone) -> Style {
    match tone {
        Tone::Plain | Tone::Unchanged | Tone::Added | Tone::Removed => PLAIN,
        Tone::Strong | Tone::File => STRONG,
        Tone::Faint => FAINT,
        Tone::Good => GOOD,
        Tone::Warn => WARN,
        Tone::Bad => BAD,
        Tone::AddedWord => STRONG.bg(Tint::AddedWord.colour()),
        Tone::RemovedWord => STRONG.bg(Tint::RemovedWord.colour()),
    }
}
