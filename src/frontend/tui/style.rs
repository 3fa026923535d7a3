//! The colours. A theme's own yellow or blue is often unreadable, so these are middle tones that
//! stand out on both white and black.

use ratatui::style::{Color, Style};

use crate::render::Tone;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const GOOD: Style = Style::new().fg(Color::Indexed(28));
pub const WARN: Style = Style::new().fg(Color::Indexed(166));
pub const BAD: Style = Style::new().fg(Color::Indexed(167));
pub const ACCENT: Style = Style::new().fg(Color::Indexed(32));
pub const KEYWORD: Style = Style::new().fg(Color::Indexed(134));

/// Returns the style in which a report's tone is drawn.
pub fn of(tone: Tone) -> Style {
    match tone {
        Tone::Plain => PLAIN,
        Tone::Strong | Tone::File => STRONG,
        Tone::Faint => FAINT,
        Tone::Good => GOOD,
        Tone::Warn => WARN,
        Tone::Bad => BAD,
        Tone::AddedWord => GOOD.bold().reversed(),
        Tone::RemovedWord => BAD.bold().reversed(),
    }
}

/// Takes note of the terminal's background colour.
pub fn set_background([red, green, blue]: [u8; 3]) {
    tracing::debug!(red, green, blue, "terminal.background");
}
