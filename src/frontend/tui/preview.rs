//! What a call would do, in full, with a warning under each line that seems to hold a secret.

use unicode_width::UnicodeWidthStr;

use super::{para::Para, style};
use crate::{
    protocol::Preview,
    render::diff_lines,
    text::secret,
    types::{Diff, DiffLine},
};

const WIDEST_NAME: usize = 20;

pub fn preview(preview: &Preview) -> Vec<Para> {
    match preview {
        Preview::Diff(change) => {
            let title =
                format!("{} {}", if change.created { "create" } else { "edit" }, change.path);
            let lines = change.lines.iter().zip(diff(change)).flat_map(|(line, para)| match line {
                DiffLine::Added(_, text) => warned(para, text, 6),
                _ => vec![para],
            });
            [Para::text(title, style::STRONG)].into_iter().chain(lines).collect()
        }
        Preview::Command(command) => labelled("$ ", "", command),
        Preview::Fields(fields) if fields.is_empty() => {
            vec![Para::text("(no arguments)", style::FAINT)]
        }
        Preview::Fields(fields) => {
            let widest = fields
                .iter()
                .map(|(name, _)| name.width())
                .filter(|&width| width <= WIDEST_NAME)
                .max()
                .unwrap_or(0);
            let label =
                |name: &str| format!("{name}{}  ", " ".repeat(widest.saturating_sub(name.width())));
            fields.iter().flat_map(|(name, value)| labelled(&label(name), name, value)).collect()
        }
    }
}

/// One paragraph for each line of the diff.
fn diff(diff: &Diff) -> impl Iterator<Item = Para> {
    Para::of_report(diff_lines(&diff.lines))
}

/// `name` can be what makes a value look secret, as in `password`.
fn labelled(label: &str, name: &str, value: &str) -> Vec<Para> {
    let indent = label.width().min(WIDEST_NAME + 2);
    let line = |(index, line): (usize, &str)| {
        let lead = if index == 0 { label.to_owned() } else { " ".repeat(indent) };
        warned(
            Para::text(line, style::PLAIN).led_by(lead, style::FAINT),
            &format!("{name}: {line}"),
            indent,
        )
    };
    value.split('\n').enumerate().flat_map(line).collect()
}

fn warned(para: Para, text: &str, indent: usize) -> Vec<Para> {
    let warning = |kind| {
        Para::text(format!("⚠ this looks like {kind}"), style::WARN.bold())
            .led_by(" ".repeat(indent), style::PLAIN)
    };
    [para].into_iter().chain(secret::find(text).map(warning)).collect()
}
