//! The part of a dialog that shows what a call would do.

use unicode_width::UnicodeWidthStr;

use super::{paragraph::Paragraph, style};
use crate::{protocol::Preview, render::diff_lines, text::secret, types::DiffLine};

const MAX_NAME_WIDTH: usize = 20;

/// Lays out a diff, a command or a list of fields in full, with a warning under each line that
/// seems to contain a secret.
pub fn preview(preview: &Preview) -> Vec<Paragraph> {
    match preview {
        Preview::Diff(lines) => {
            let rendered = Paragraph::of_report(diff_lines(lines));
            let with_warning = |(line, para): (&DiffLine, Paragraph)| match line {
                DiffLine::Added(_, text) => with_secret_warning(para, text, 6),
                _ => vec![para],
            };
            lines.iter().zip(rendered).flat_map(with_warning).collect()
        }
        Preview::Command(command) => labelled("$ ", "", command),
        Preview::Fields(fields) if fields.is_empty() => {
            vec![Paragraph::text("(no arguments)", style::FAINT)]
        }
        Preview::Fields(fields) => {
            let widths = fields.iter().map(|(name, _)| name.width());
            let widest = widths.filter(|&width| width <= MAX_NAME_WIDTH).max().unwrap_or(0);
            let label =
                |name: &str| format!("{name}{}  ", " ".repeat(widest.saturating_sub(name.width())));
            fields.iter().flat_map(|(name, value)| labelled(&label(name), name, value)).collect()
        }
    }
}

/// Lays out `value` after `label`. The field's `name` is scanned too, since a name such as
/// `password` can be what makes a value look secret.
fn labelled(label: &str, name: &str, value: &str) -> Vec<Paragraph> {
    let indent = label.width().min(MAX_NAME_WIDTH + 2);
    let line = |(index, line): (usize, &str)| {
        let prefix = if index == 0 { label.to_owned() } else { " ".repeat(indent) };
        let para = Paragraph::text(line, style::PLAIN).prefixed(prefix, style::FAINT);
        with_secret_warning(para, &format!("{name}: {line}"), indent)
    };
    value.split('\n').enumerate().flat_map(line).collect()
}

/// Returns `para`, followed by a warning if `text` seems to contain a secret.
fn with_secret_warning(para: Paragraph, text: &str, indent: usize) -> Vec<Paragraph> {
    let warning = |kind| {
        Paragraph::text(format!("⚠ this looks like {kind}"), style::WARN.bold())
            .prefixed(" ".repeat(indent), style::PLAIN)
    };
    [para].into_iter().chain(secret::find(text).map(warning)).collect()
}
