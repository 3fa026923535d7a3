//! Lays out the parts of a conversation, for the scrollback and the transcript alike.

use super::{paragraph::Paragraph, style};
use crate::{
    protocol::CallView,
    render::{calls, diff_lines},
    text,
};

/// The columns to the left of a reply's text.
pub const MARGIN: usize = 2;

/// Lays out up to `limit` lines of a message from the user.
pub fn message(message: &str, limit: usize) -> Vec<Paragraph> {
    let line = |(index, line): (usize, &str)| {
        Paragraph::text(text::clip(line, limit.saturating_mul(100)), style::PLAIN)
            .prefixed(if index == 0 { "› " } else { "  " }, style::ACCENT.bold())
    };
    let shown = message.lines().take(limit).enumerate().map(line);
    let hidden = more(message.lines().count().saturating_sub(limit), "");
    shown.chain(hidden).map(|para| para.filled(style::SURFACE)).collect()
}

/// Puts a line of the model's reply in its margin, which marks the first.
pub fn in_reply(line: Paragraph, is_first: bool) -> Paragraph {
    line.prefixed(if is_first { "● " } else { "  " }, style::PLAIN)
}

/// Lays out a finished call with these lines of `output`, and the first `diff_limit` lines of its diff.
pub fn call(
    call: &CallView,
    output: impl Iterator<Item = String>,
    diff_limit: usize,
) -> Vec<Paragraph> {
    let diff = diff_lines(&call.diff[..call.diff.len().min(diff_limit)]);
    let heading = Paragraph::of_report(calls::finished(call));
    heading
        .chain(output.map(Paragraph::output_line))
        .chain(Paragraph::of_report_about(&call.subject, diff))
        .collect()
}

/// Returns the line that says how many lines are `hidden`, if any are.
pub fn more(hidden: usize, hint: &str) -> Option<Paragraph> {
    let text = format!("  … {}{hint}", text::count(hidden, "more line"));
    (hidden > 0).then(|| Paragraph::text(text, style::FAINT))
}
