//! Lines of text with a meaning for each piece, and no idea of colours or widths.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::{error::Result, text};

/// One long cell must not push the columns of every other row off the screen.
const WIDEST_COLUMN: usize = 44;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Warn,
    Bad,
    AddedWord,
    RemovedWord,
}

#[derive(Debug, Default)]
pub struct Report {
    pub lines: Vec<Vec<(Tone, String)>>,
    /// The same for `--json`, where a command has that.
    pub json: serde_json::Value,
}

impl Report {
    /// `text` may have several lines.
    pub fn of(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().text(tone, text)
    }

    pub fn text(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        self.lines.extend(text.as_ref().split('\n').map(|line| vec![(tone, line.to_owned())]));
        self
    }

    pub fn line<S: Into<String>>(mut self, pieces: impl IntoIterator<Item = (Tone, S)>) -> Self {
        self.lines.push(pieces.into_iter().map(|(tone, text)| (tone, text.into())).collect());
        self
    }

    pub fn table<S: Into<String>, const N: usize>(
        self,
        rows: impl IntoIterator<Item = [(Tone, S); N]>,
    ) -> Self {
        let rows: Vec<[(Tone, String); N]> =
            rows.into_iter().map(|row| row.map(|(tone, cell)| (tone, cell.into()))).collect();
        let width = |column: usize| {
            rows.iter()
                .map(|row| row[column].1.width())
                .filter(|&width| width <= WIDEST_COLUMN)
                .max()
        };
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        rows.into_iter().fold(self, |report, row| {
            let last = row.iter().rposition(|(_, cell)| !cell.is_empty()).unwrap_or(0);
            report.line(row.into_iter().take(last + 1).enumerate().map(|(column, (tone, cell))| {
                let padding = if column == last {
                    0
                } else {
                    widths[column].saturating_sub(cell.width()) + 2
                };
                (tone, cell + &" ".repeat(padding))
            }))
        })
    }

    pub fn or_error(report: Result<Self>) -> Self {
        report.unwrap_or_else(|error| Self::of(Tone::Bad, error.to_string()))
    }

    pub fn with_json(self, json: serde_json::Value) -> Self {
        Self { json, ..self }
    }

    pub fn then(mut self, other: Self) -> Self {
        self.lines.extend(other.lines);
        self
    }
}

/// Plain, escaped text, each line with its line feed.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |line: &Vec<(Tone, String)>| {
            line.iter().map(|(_, text)| text.as_str()).collect::<String>()
        };
        self.lines
            .iter()
            .try_for_each(|line| writeln!(f, "{}", text::printable_line(&joined(line))))
    }
}
