//! The part of a dialog that shows what a call would do.

use std::{ops::Range, rc::Rc, sync::Arc};

use unicode_width::UnicodeWidthStr;

use super::{
    document::{Section, parts_of},
    paragraph::Paragraph,
    style,
};
use crate::{protocol::Preview, render::diff_lines, text::secret, types::DiffLine};

const MAX_NAME_WIDTH: usize = 20;
const LINES_IN_SECTION: usize = 100;
const LONG_LINE_BYTES: usize = 2000;

/// Returns a diff, a command or a list of fields in full, with a warning under each line that seems
/// to contain a secret.
pub fn sections(preview: &Preview) -> Vec<Section> {
    match preview {
        Preview::Diff(lines) => diff_sections(lines),
        Preview::Command(command) => labelled("$ ", "", command),
        Preview::Fields(fields) if fields.is_empty() => {
            vec![Box::new(|_| vec![Paragraph::text("(no arguments)", style::FAINT)])]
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

fn diff_sections(lines: &Arc<Vec<DiffLine>>) -> Vec<Section> {
    let is_heading = |line: &DiffLine| matches!(line, DiffLine::Heading(_));
    let is_long = |line: &DiffLine| line.text().len() > LONG_LINE_BYTES;
    let has_one_file = lines.iter().filter(|line| is_heading(line)).count() == 1;
    let mut sections: Vec<Section> = Vec::new();
    let mut file: Rc<str> = "".into();
    let mut start = 0;
    while let Some(first) = lines.get(start) {
        let ordinary = lines[start..]
            .iter()
            .take(LINES_IN_SECTION)
            .take_while(|line| !is_heading(line) && !is_long(line));
        let range = start..start + ordinary.count().max(1);
        start = range.end;
        if is_heading(first) {
            file = first.text().into();
            // The question names a single file.
            if has_one_file {
                continue;
            } else if range.start > 0 {
                sections.push(Box::new(|_| vec![Paragraph::default()]));
            }
        }
        let parts = if is_long(first) {
            Vec::from_iter(parts_of(first.text()).into_iter().map(Some))
        } else {
            vec![None]
        };
        for part in parts {
            let (lines, file, range) = (lines.clone(), file.clone(), range.clone());
            sections.push(Box::new(move |_| paint(&file, &lines[range.clone()], part.clone())));
        }
    }
    sections
}

/// Paints some lines of `file`, or only a `part` of one long line.
fn paint(file: &str, lines: &[DiffLine], part: Option<Range<usize>>) -> Vec<Paragraph> {
    let part = part.map(|bytes| [lines[0].with_text(lines[0].text()[bytes].into())]);
    let lines = part.as_ref().map_or(lines, |part| part);
    let with_warning = |(line, para): (&DiffLine, Paragraph)| match line {
        DiffLine::Added(_, text) => with_secret_warning(para, text, 6),
        _ => vec![para],
    };
    lines
        .iter()
        .zip(Paragraph::of_report_about(file, diff_lines(lines)))
        .flat_map(with_warning)
        .collect()
}

/// Lays out `value` after `label`. The field's `name` is scanned too, since a name such as
/// `password` can be what makes a value look secret.
fn labelled(label: &str, name: &str, value: &str) -> Vec<Section> {
    let indent = label.width().min(MAX_NAME_WIDTH + 2);
    let section = |bytes: Range<usize>| -> Section {
        let (is_first, text) = (bytes.start == 0, value[bytes].to_owned());
        let (label, name) = (label.to_owned(), name.to_owned());
        Box::new(move |_| {
            let line = |(index, line): (usize, &str)| {
                let prefix =
                    if is_first && index == 0 { label.clone() } else { " ".repeat(indent) };
                let para = Paragraph::text(line, style::PLAIN).prefixed(prefix, style::FAINT);
                with_secret_warning(para, &format!("{name}: {line}"), indent)
            };
            text.split('\n').enumerate().flat_map(line).collect()
        })
    };
    parts_of(value).into_iter().map(section).collect()
}

/// Returns `para`, followed by a warning if `text` seems to contain a secret.
fn with_secret_warning(para: Paragraph, text: &str, indent: usize) -> Vec<Paragraph> {
    let warning = |kind| {
        Paragraph::text(format!("⚠ this looks like {kind}"), style::WARN.bold())
            .prefixed(" ".repeat(indent), style::PLAIN)
    };
    [para].into_iter().chain(secret::find(text).map(warning)).collect()
}
