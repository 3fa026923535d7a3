//! Renders Markdown while it streams in.

use std::time::{Duration, Instant};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use ratatui::style::Style;

use super::{
    highlight::Highlighter,
    paragraph::{Paragraph, Piece, piece},
    style,
    table::Table,
};
use crate::text::mask;

/// How much of an unfinished line is laid out in each frame. Only its end is on screen.
const LIVE_BYTES: usize = 4000;

/// How many of an unfinished table's latest rows are shown, and how often they are laid out anew.
const LIVE_TABLE_ROWS: usize = 10;
const LIVE_TABLE_INTERVAL: Duration = Duration::from_millis(90);

/// A Markdown renderer that works line by line. Except in a table, a line is final once it has
/// ended, so it can go to the scrollback at once.
#[derive(Default)]
pub struct Markdown {
    unfinished: String,
    /// The code block that is open, and the backticks or tildes that opened it.
    fence: Option<(Highlighter, String)>,
    /// A table that has not ended. Its column widths are known only at its end.
    table: Table,
    /// Its latest rows, and when they were laid out.
    live_table: Option<(Instant, Vec<Paragraph>)>,
}

impl Markdown {
    /// Adds streamed text, and returns the lines that it completes.
    pub fn push(&mut self, text: &str, width: usize) -> Vec<Paragraph> {
        let mut paras = Vec::new();
        for part in text.split_inclusive('\n') {
            self.unfinished += part;
            if part.ends_with('\n') {
                let line = std::mem::take(&mut self.unfinished);
                self.end_line(line.trim_end_matches(['\r', '\n']), width, &mut paras);
            }
        }
        paras
    }

    /// Ends the reply, and returns whatever was not final yet.
    pub fn finish(&mut self, width: usize) -> Vec<Paragraph> {
        let mut paras =
            if self.unfinished.is_empty() { Vec::new() } else { self.push("\n", width) };
        paras.extend(std::mem::take(self).table.lay_out(usize::MAX, width));
        paras
    }

    /// Lays out what is not final yet: an open table and the unfinished line.
    pub fn live(&mut self, width: usize) -> Vec<Paragraph> {
        let masked = mask::apply(&self.unfinished);
        let end = &masked[masked.ceil_char_boundary(masked.len().saturating_sub(LIVE_BYTES))..];
        let is_next_row = !self.table.is_empty() && end.trim_start().starts_with('|');
        let line = (!end.is_empty() && !is_next_row).then(|| {
            if self.fence.is_some() { code(vec![piece(end, style::PLAIN)]) } else { block(end) }
        });
        self.live_table
            .take_if(|(time, _)| self.table.is_empty() || time.elapsed() > LIVE_TABLE_INTERVAL);
        let lay_out = || (Instant::now(), self.table.lay_out(LIVE_TABLE_ROWS, width));
        self.live_table.get_or_insert_with(lay_out).1.iter().cloned().chain(line).collect()
    }

    fn end_line(&mut self, line: &str, width: usize, paras: &mut Vec<Paragraph>) {
        let line = mask::apply(line);
        let trimmed = line.trim();
        if self.fence.is_none() && trimmed.starts_with('|') {
            return self.table.push(trimmed);
        }
        paras.extend(std::mem::take(&mut self.table).lay_out(usize::MAX, width));
        let mark = trimmed.chars().next().filter(|c| matches!(c, '`' | '~'));
        let (marks, label) =
            trimmed.split_at(trimmed.chars().take_while(|&c| Some(c) == mark).count());
        match &mut self.fence {
            Some((_, opening)) if marks.starts_with(&*opening) && label.is_empty() => {
                self.fence = None
            }
            Some((block, _)) => paras.push(code(block.line(&line))),
            None if marks.len() >= 3 && !label.contains('`') => {
                let highlighter = Highlighter::new(label.trim());
                // The colours stand for a language's name. Any other label is text like the rest.
                if !label.is_empty()
                    && (!highlighter.has_colours() || label.trim().contains([' ', ',']))
                {
                    paras.push(code(vec![piece(label.trim(), style::FAINT)]));
                }
                self.fence = Some((highlighter, marks.into()));
            }
            None => paras.push(block(&line)),
        }
    }
}

fn code(line: Vec<Piece>) -> Paragraph {
    Paragraph::new(line).prefixed("  ", style::PLAIN).filled(style::SURFACE)
}

/// Renders a line outside a code block: a heading, a list item, a quote, a rule or ordinary text.
fn block(line: &str) -> Paragraph {
    let text = line.trim_start();
    let indent = &line[..line.len() - text.len()];
    let (marker, rest) = text.split_once(' ').unwrap_or_default();
    let is_numbered =
        marker.strip_suffix(['.', ')']).is_some_and(|number| number.parse::<u32>().is_ok());
    let para = match marker {
        _ if matches!(text.trim_end(), "---" | "***" | "___") => {
            Paragraph::text("─".repeat(24), style::BORDER)
        }
        "#" | "##" => Paragraph::new(inline(rest, style::ACCENT.bold())),
        "###" | "####" | "#####" | "######" => Paragraph::new(inline(rest, style::STRONG)),
        "-" | "*" | "+" => Paragraph::new(inline(rest, style::PLAIN)).prefixed("• ", style::FAINT),
        ">" => Paragraph::new(inline(rest, style::PLAIN.italic())).prefixed("│ ", style::BORDER),
        _ if is_numbered => {
            Paragraph::new(inline(rest, style::PLAIN)).prefixed(format!("{marker} "), style::FAINT)
        }
        _ => Paragraph::new(inline(text, style::PLAIN)),
    };
    para.prefixed(indent, style::PLAIN)
}

/// Renders emphasis, code and links within a line. A link's target is always shown, since its text
/// could say anything.
pub fn inline(text: &str, base: Style) -> Vec<Piece> {
    // A leading word stops the parser from reading the line as a block that it would hide, such as
    // a link definition. The word is removed again below.
    const WORD: &str = "x ";
    if !text.contains(['*', '_', '`', '[', '<', '~', '&', '\\', '\r']) {
        return vec![piece(text.trim_end(), base)];
    }
    let source = format!("{WORD}{}", text.replace('\r', "␍"));
    let mut pieces = Vec::new();
    let mut styles = vec![base];
    let mut links = Vec::new();
    for (event, span) in Parser::new_ext(&source, Options::ENABLE_STRIKETHROUGH).into_offset_iter()
    {
        let current = styles.last().copied().unwrap_or(base);
        // Around code, `__init__` and `2*3*4` are not emphasis.
        let is_literal = source[span.start..].starts_with("__")
            || source[..span.start].ends_with(char::is_alphanumeric);
        match event {
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) if is_literal => {
                pieces.push(piece(&source[span.start..][..2], current))
            }
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) if is_literal => {
                pieces.push(piece(&source[span.start..][..1], current))
            }
            Event::Text(text) | Event::InlineHtml(text) => pieces.push(piece(text, current)),
            Event::Code(text) => pieces.push(piece(text, current.patch(style::ACCENT))),
            Event::Start(Tag::Strong) => styles.push(current.bold()),
            Event::Start(Tag::Emphasis) => styles.push(current.italic()),
            Event::Start(Tag::Strikethrough) => styles.push(current.crossed_out()),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                links.push(dest_url);
                styles.push(current.underlined());
            }
            Event::End(TagEnd::Strong | TagEnd::Emphasis | TagEnd::Strikethrough) => {
                _ = styles.pop()
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                styles.pop();
                let target = links.pop().filter(|target| {
                    pieces.last().is_none_or(|label: &Piece| *label.content != **target)
                });
                pieces.extend(target.map(|target| piece(format!(" ({target})"), style::FAINT)));
            }
            _ => {}
        }
    }
    if let Some(first) = pieces.first_mut() {
        first.content = first.content.get(WORD.len()..).unwrap_or_default().to_owned().into();
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::tui::paragraph::plain;

    fn streamed(source: &str) -> Vec<String> {
        let mut markdown = Markdown::default();
        let mut paras: Vec<Paragraph> =
            source.chars().flat_map(|c| markdown.push(&c.to_string(), 40)).collect();
        paras.extend(markdown.finish(40));
        plain(&paras.iter().flat_map(|para| para.rows(40)).collect::<Vec<_>>())
    }

    #[test]
    fn markdown_syntax_becomes_layout() {
        let source = "## Plan\r\n- **one** `a_b`\n  2. [docs](https://d.test)\n\
                      ```py\n# **kept**\n```\n| a | long |\n|---|---|\n| xyz | 1 |";
        let rows = [
            "Plan",
            "• one a_b",
            "  2. docs (https://d.test)",
            "  # **kept**",
            "╭─────┬──────╮",
            "│ a   │ long │",
            "├─────┼──────┤",
            "│ xyz │ 1    │",
            "╰─────┴──────╯",
        ];
        assert_eq!(streamed(source), rows);
    }

    #[test]
    fn no_text_is_hidden_and_control_characters_are_escaped() {
        assert_eq!(streamed("__init__.py 2*3*4 *a*"), ["__init__.py 2*3*4 a"]);
        assert_eq!(
            streamed("[note]: secret\n<!-- aside -->\n&#27;[2J Vec<T>"),
            ["[note]: secret", "<!-- aside -->", "␛[2J Vec<T>"]
        );
    }
}
