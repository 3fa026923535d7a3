//! From a logical line to rows that fit the screen. It is the only way to make a [`Row`], so no
//! text reaches the terminal unescaped.

use ratatui::{style::Style, text::Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::style;
use crate::{render::Report, text};

const LEAST_ROOM: usize = 20;

pub type Piece = Span<'static>;

/// Escaped text no wider than the screen unless it is unbroken.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Row(Vec<Piece>);

impl Row {
    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn width(&self) -> usize {
        width(&self.0)
    }
}

/// `lead` starts the first row, and the rows after it are indented to match.
#[derive(Debug, Clone, Default)]
pub struct Para {
    lead: Vec<Piece>,
    body: Vec<Piece>,
    is_unbroken: bool,
}

pub fn piece(text: impl Into<String>, style: Style) -> Piece {
    Span::styled(text.into(), style)
}

pub fn width(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.content.width()).sum()
}

impl Para {
    pub fn new(body: impl IntoIterator<Item = Piece>) -> Self {
        Self { body: body.into_iter().map(escaped).collect(), ..Self::default() }
    }

    pub fn text(text: impl Into<String>, style: Style) -> Self {
        Self::new([piece(text, style)])
    }

    /// Puts `text` in front of any lead there already is.
    pub fn led_by(mut self, text: impl Into<String>, style: Style) -> Self {
        self.lead.insert(0, escaped(piece(text, style)));
        self
    }

    /// The terminal wraps it, and so copies it as one line. It is only for the scrollback.
    pub fn unbroken(self) -> Self {
        Self { is_unbroken: true, ..self }
    }

    pub fn is_blank(&self) -> bool {
        self.lead.iter().chain(&self.body).all(|piece| piece.content.trim().is_empty())
    }

    /// A line hangs under its last column, or else under its own indentation.
    pub fn of_report(report: Report) -> impl Iterator<Item = Self> {
        report.lines.into_iter().map(|line| {
            let mut para =
                Self::new(line.into_iter().map(|(tone, text)| piece(text, style::of(tone))));
            let columns = para.body.iter().take_while(|piece| piece.content.ends_with(' ')).count();
            para.lead.extend(para.body.drain(..columns.min(para.body.len().saturating_sub(1))));
            if let Some(first) = para.lead.first_mut().or(para.body.first_mut()) {
                let text = first.content.trim_start().to_owned();
                let indent = " ".repeat(first.content.len() - text.len());
                first.content = text.into();
                para = para.led_by(indent, style::PLAIN);
            }
            para
        })
    }

    /// Breaks after a space where it can, and drops nothing but the one space at such a break.
    pub fn rows(&self, screen_width: usize) -> Vec<Row> {
        if self.is_unbroken {
            return vec![self.row(usize::MAX)];
        }
        // The part of a lead that would leave no room is wrapped with the rest.
        let leaves_room = |&count: &usize| {
            width(&self.lead[..count]) + LEAST_ROOM.min(screen_width.div_ceil(2)) <= screen_width
        };
        let (lead, spilled) =
            self.lead.split_at((0..=self.lead.len()).rfind(leaves_room).unwrap_or(0));
        let room = screen_width - width(lead);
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
                lead.to_vec()
            } else {
                vec![piece(" ".repeat(width(lead)), style::PLAIN)]
            };
            let runs = now.chunk_by(|a, b| a.1 == b.1);
            pieces.extend(
                runs.map(|run| {
                    piece(run.iter().map(|(cell, _)| *cell).collect::<String>(), run[0].1)
                }),
            );
            rows.push(Row(pieces));
            rest = later;
        }
        rows
    }

    /// One row, which ends in an ellipsis if there was more.
    pub fn clipped(&self, screen_width: usize) -> Row {
        if width(&self.lead) + width(&self.body) <= screen_width {
            return self.row(screen_width);
        }
        let mut row = self.row(screen_width.saturating_sub(1));
        row.0.push(piece("…", style::FAINT));
        row
    }

    /// As much as fits in one row.
    pub fn row(&self, screen_width: usize) -> Row {
        let mut room = screen_width;
        let mut fits = |cell: &&str| {
            let has_room = cell.width() <= room;
            room = if has_room { room - cell.width() } else { 0 };
            has_room
        };
        let cut = |whole: &Piece| {
            piece(
                whole.content.graphemes(true).take_while(&mut fits).collect::<String>(),
                whole.style,
            )
        };
        Row(self.lead.iter().chain(&self.body).map(cut).collect())
    }
}

type Cells<'a, 'b> = &'a [(&'b str, Style)];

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

fn escaped(piece: Piece) -> Piece {
    Span::styled(text::printable_line(&piece.content.replace('\t', "    ")), piece.style)
}

#[cfg(test)]
pub fn plain(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| row.0.iter().map(|piece| &*piece.content).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_break_at_words_and_hang_under_the_lead() {
        let para =
            Para::text("one two three fourfivesixseven", style::PLAIN).led_by("- ", style::PLAIN);
        assert_eq!(
            plain(&para.rows(9)),
            ["- one two", "  three", "  fourfiv", "  esixsev", "  en"]
        );
    }

    #[test]
    fn wide_characters_are_measured_in_cells_and_never_split() {
        assert_eq!(plain(&Para::text("a日本👩‍👩‍👧語", style::PLAIN).rows(4)), ["a日", "本👩‍👩‍👧", "語"]);
        assert_eq!(plain(&Para::text("日本", style::PLAIN).rows(1)), ["日", "本"]);
    }
}
