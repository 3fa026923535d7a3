//! The palette. It uses only the terminal's own named colours, so that it suits any theme.

use ratatui::style::Style;

use crate::commands::Tone;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const GOOD: Style = Style::new().green();
pub const WARN: Style = Style::new().yellow();
pub const BAD: Style = Style::new().red();
pub const ACCENT: Style = Style::new().cyan();

pub fn of(tone: Tone) -> Style {
    match tone {
        Tone::Plain => PLAIN,
        Tone::Strong => STRONG,
        Tone::Faint => FAINT,
        Tone::Good => GOOD,
        Tone::Warn => WARN,
        Tone::Bad => BAD,
    }
}
