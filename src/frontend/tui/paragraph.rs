//! Wraps lines of styled text into rows that fit the screen. This is the only way to make a
//! [`ScreenRow`], so no text reaches the terminal unescaped.

use ratatui::{
    style::{Color, Style},
    text::Span,
};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::{diff::DiffPainter, style};
use crate::{
    render::{Report, Tone},
    text,
};

/// The fewest columns that a prefix must leave for the text after it.
const MIN_TEXT_WIDTH: usize = 20;

/// A run of text in one style.
pub type Piece = Span<'static>;

/// One row of the screen. Its text is escaped, and fits the screen unless it came from
/// [`Paragraph::unwrapped`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ScreenRow {
    pieces: Vec<Piece>,
    /// The background of the whole row.
    pub fill: Option<Color>,
}

impl ScreenRow {
    /// Returns the row's text.
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// Returns the row's width in columns.
    pub fn width(&self) -> usize {
        width(&self.pieces)
    }

    /// Returns the row padded to `inner_width`, between two pieces of a frame.
    pub fn between(mut self, left: Piece, inner_width: usize, right: Piece) -> Self {
        let padding = piece(" ".repeat(inner_width.saturating_sub(self.width())), style::PLAIN);
        self.pieces.insert(0, escaped(left));
        self.pieces.extend([padding, escaped(right)]);
        self
    }
}

/// One logical line of escaped text, which can be wrapped to any width.
///
/// Its prefix, such as a bullet, starts the first row, and the later rows are indented to match.
#[derive(Debug, Clone, Default)]
pub struct Paragraph {
    prefix: Vec<Piece>,
    body: Vec<Piece>,
    is_unwrapped: bool,
    fill: Option<Color>,
}

/// Creates a run of text in one style.
pub fn piece(text: impl Into<String>, style: Style) -> Piece {
    Span::styled(text.into(), style)
}

/// Returns the width of `pieces` in columns.
pub fn width(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.content.width()).sum()
}

/// Wraps each paragraph to `width`, and returns all of their rows.
pub fn wrap_all(paragraphs: impl IntoIterator<Item = Paragraph>, width: usize) -> Vec<ScreenRow> {
    paragraphs.into_iter().flat_map(|paragraph| paragraph.rows(width)).collect()
}

impl Paragraph {
    /// Creates a paragraph from pieces, and escapes them.
    pub fn new(body: impl IntoIterator<Item = Piece>) -> Self {
        Self { body: body.into_iter().map(escaped).collect(), ..Self::default() }
    }

    /// Creates a paragraph in a single style.
    pub fn text(text: impl Into<String>, style: Style) -> Self {
        Self::new([piece(text, style)])
    }

    /// Creates an entry of a menu, with a pointer in front if it is selected.
    pub fn menu_item(text: String, is_selected: bool) -> Self {
        let (mark, style) =
            if is_selected { ("❯ ", style::STRONG) } else { ("  ", style::PLAIN) };
        let item = Self::text(text, style).prefixed(mark, style::ACCENT);
        if is_selected { item.filled(style::SELECTION) } else { item }
    }

    /// Creates a line of a call's output.
    pub fn output_line(text: impl Into<String>) -> Self {
        Self::text(text, style::FAINT).prefixed("  │ ", style::BORDER)
    }

    /// Adds `text` to the start of the prefix.
    pub fn prefixed(mut self, text: impl Into<String>, style: Style) -> Self {
        self.prefix.insert(0, escaped(piece(text, style)));
        self
    }

    /// Makes the text's own indentation part of the prefix, so that later rows are indented too.
    pub fn with_hanging_indent(mut self) -> Self {
        let blank = self.body.iter().take_while(|piece| piece.content.trim().is_empty()).count();
        if blank < self.body.len() {
            self.prefix.extend(self.body.drain(..blank));
            let first = &mut self.body[0];
            let text = first.content.trim_start().to_owned();
            self.prefix
                .push(piece(&first.content[..first.content.len() - text.len()], first.style));
            first.content = text.into();
        }
        self
    }

    /// Gives each of its rows this background.
    pub fn filled(self, colour: Color) -> Self {
        Self { fill: Some(colour), ..self }
    }

    /// Leaves the wrapping to the terminal, so that the text is copied as one line. Use it only for
    /// the scrollback.
    pub fn unwrapped(self) -> Self {
        Self { is_unwrapped: true, ..self }
    }

    /// Whether it shows nothing but white space.
    pub fn is_blank(&self) -> bool {
        self.fill.is_none()
            && self.prefix.iter().chain(&self.body).all(|piece| piece.content.trim().is_empty())
    }

    /// Converts each line of a report.
    pub fn of_report(report: Report) -> impl Iterator<Item = Self> {
        Self::of_report_about("", report)
    }

    /// Like [`Self::of_report`], for a report whose diff is of `file` unless it names another.
    pub fn of_report_about(file: &str, report: Report) -> impl Iterator<Item = Self> + use<> {
        let mut painter = DiffPainter::for_file(file);
        report
            .lines
            .into_iter()
            .map(move |line| painter.paint(&line).unwrap_or_else(|| Self::of_line(line)))
    }

    /// Converts a line. If it wraps, it is indented to its last column, or else to its own indentation.
    fn of_line(line: Vec<(Tone, String)>) -> Self {
        let mut para = Self::new(line.into_iter().map(|(tone, text)| piece(text, style::of(tone))));
        let columns = para.body.iter().take_while(|piece| piece.content.ends_with(' ')).count();
        para.prefix.extend(para.body.drain(..columns.min(para.body.len().saturating_sub(1))));
        if let Some(first) = para.prefix.first_mut().or(para.body.first_mut()) {
            let text = first.content.trim_start().to_owned();
            let indent = " ".repeat(first.content.len() - text.len());
            first.content = text.into();
            para = para.prefixed(indent, style::PLAIN);
        }
        para
    }

    /// Wraps the paragraph. It breaks at a space where it can, and drops nothing but that one
    /// space.
    pub fn rows(&self, screen_width: usize) -> Vec<ScreenRow> {
        if self.is_unwrapped || width(&self.prefix) + width(&self.body) <= screen_width {
            return vec![ScreenRow {
                pieces: [&self.prefix[..], &self.body].concat(),
                fill: self.fill,
            }];
        }
        // The part of the prefix that would leave no room is wrapped with the rest.
        let leaves_room = |&count: &usize| {
            width(&self.prefix[..count]) + MIN_TEXT_WIDTH.min(screen_width.div_ceil(2))
                <= screen_width
        };
        let (prefix, spilled) =
            self.prefix.split_at((0..=self.prefix.len()).rfind(leaves_room).unwrap_or(0));
        let room = screen_width - width(prefix);
        let cells: Vec<(&str, Style)> = spilled
            .iter()
            .chain(&self.body)
            .flat_map(|piece| piece.content.graphemes(true).map(|cell| (cell, piece.style)))
            .collect();

        let mut rows = Vec::new();
        let mut rest = &cells[..];
        while !rest.is_empty() || rows.is_empty() {
            let (now, later) = first_row(rest, room);
            let mut pieces = if rows.is_empty() {
                prefix.to_vec()
            } else {
                prefix.iter().map(|above| continuation(above, self.fill.is_some())).collect()
            };
            for run in now.chunk_by(|a, b| a.1 == b.1) {
                pieces.push(piece(String::from_iter(run.iter().map(|(cell, _)| *cell)), run[0].1));
            }
            rows.push(ScreenRow { pieces, fill: self.fill });
            rest = later;
        }
        rows
    }

    /// Returns one row, which ends in an ellipsis if the text does not fit.
    pub fn clipped(&self, screen_width: usize) -> ScreenRow {
        if width(&self.prefix) + width(&self.body) <= screen_width {
            return self.row(screen_width);
        }
        let mut row = self.row(screen_width.saturating_sub(1));
        row.pieces.push(piece("…", style::FAINT));
        row
    }

    /// Returns as much of the text as fits in one row.
    pub fn row(&self, screen_width: usize) -> ScreenRow {
        let mut room = screen_width;
        let mut fits = |cell: &&str| {
            let has_room = cell.width() <= room;
            room = if has_room { room - cell.width() } else { 0 };
            has_room
        };
        let cut = |whole: &Piece| {
            let text: String = whole.content.graphemes(true).take_while(&mut fits).collect();
            piece(text, whole.style)
        };
        ScreenRow {
            pieces: self.prefix.iter().chain(&self.body).map(cut).collect(),
            fill: self.fill,
        }
    }
}

type Cells<'a, 'b> = &'a [(&'b str, Style)];

/// Splits `cells` into those of the first row and the rest.
fn first_row<'a, 'b>(cells: Cells<'a, 'b>, room: usize) -> (Cells<'a, 'b>, Cells<'a, 'b>) {
    let mut used = 0;
    let overflow = cells.iter().position(|(cell, _)| {
        used += cell.width();
        used > room
    });
    let Some(overflow) = overflow else { return (cells, &[]) };
    let indent = cells[..=overflow].iter().take_while(|(cell, _)| *cell == " ").count();
    match cells[..=overflow].iter().rposition(|(cell, _)| *cell == " ") {
        Some(space) if space > indent && space >= overflow / 3 => {
            (&cells[..space], &cells[space + 1..])
        }
        _ => cells.split_at(overflow.max(1)),
    }
}

/// Returns what stands under a piece of a prefix in the later rows: a bar goes on, as does the sign of
/// a diff's tinted row, and the rest is blank.
fn continuation(above: &Piece, is_tinted: bool) -> Piece {
    let mark = above.content.trim();
    if mark == "│" || is_tinted && ["+", "-"].contains(&mark) {
        above.clone()
    } else {
        piece(" ".repeat(above.content.width()), style::PLAIN)
    }
}

/// Returns `piece` as it will be shown, with its control characters made visible.
pub fn escaped(piece: Piece) -> Piece {
    Span::styled(text::printable_line(&piece.content.replace('\t', "    ")), piece.style)
}

/// Returns the text of each row, without styles.
#[cfg(test)]
pub fn plain(rows: &[ScreenRow]) -> Vec<String> {
    rows.iter().map(|row| row.pieces.iter().map(|piece| &*piece.content).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_break_at_words_and_are_indented_to_the_prefix() {
        let para = Paragraph::text("one two three fourfivesixseven", style::PLAIN)
            .prefixed("- ", style::PLAIN);
        assert_eq!(
            plain(&para.rows(9)),
            ["- one two", "  three", "  fourfiv", "  esixsev", "  en"]
        );
    }

    #[test]
    fn wide_characters_are_measured_in_cells_and_never_split() {
        assert_eq!(
            plain(&Paragraph::text("a日本👩‍👩‍👧語", style::PLAIN).rows(4)),
            ["a日", "本👩‍👩‍👧", "語"]
        );
        assert_eq!(plain(&Paragraph::text("日本", style::PLAIN).rows(1)), ["日", "本"]);
    }
}
