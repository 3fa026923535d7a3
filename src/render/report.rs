//! Lines of styled text, independent of any colours or screen width.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::{error::Result, text};

/// The widest cell that counts towards a column's width. One long cell must not push the columns of
/// every other row off the screen.
const MAX_COLUMN_WIDTH: usize = 44;

/// The role of a piece of text, from which a front end chooses its colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Warn,
    Bad,
    /// The path of the file that the following lines of a diff belong to.
    File,
    /// The text of a line of a diff.
    Unchanged,
    Added,
    Removed,
    /// A word that is new in an added line of a diff.
    AddedWord,
    /// A word that is gone from a removed line of a diff.
    RemovedWord,
}

/// Output for the user, as lines made of pieces of text that each have a [`Tone`].
///
/// Commands return a report instead of printing, so that every front end can show the same result
/// in its own way. The text may be hostile, and is escaped only when it is shown.
#[derive(Debug, Default)]
pub struct Report {
    pub lines: Vec<Vec<(Tone, String)>>,
    /// The same result for `--json`, if the command supports that.
    pub json: serde_json::Value,
}

impl Report {
    /// Creates a report from `text`, which may have several lines.
    pub fn of(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().text(tone, text)
    }

    /// Creates a report of ordinary text.
    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::of(Tone::Plain, text)
    }

    /// Creates a report of a minor remark.
    pub fn faint(text: impl AsRef<str>) -> Self {
        Self::of(Tone::Faint, text)
    }

    /// Creates a report of a success.
    pub fn good(text: impl AsRef<str>) -> Self {
        Self::of(Tone::Good, text)
    }

    /// Appends `text`, which may have several lines.
    pub fn text(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        self.lines.extend(text.as_ref().split('\n').map(|line| vec![(tone, line.to_owned())]));
        self
    }

    /// Appends one line made of `pieces`.
    pub fn line<S: Into<String>>(mut self, pieces: impl IntoIterator<Item = (Tone, S)>) -> Self {
        self.lines.push(pieces.into_iter().map(|(tone, text)| (tone, text.into())).collect());
        self
    }

    /// Appends `rows`, padded so that their columns line up.
    pub fn table<S: Into<String>, const N: usize>(
        mut self,
        rows: impl IntoIterator<Item = [(Tone, S); N]>,
    ) -> Self {
        let rows: Vec<[(Tone, String); N]> =
            rows.into_iter().map(|row| row.map(|(tone, cell)| (tone, cell.into()))).collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            let widths = rows.iter().map(|row| row[column].1.width());
            widths.filter(|&width| width <= MAX_COLUMN_WIDTH).max().unwrap_or(0)
        });
        for mut row in rows {
            let last = row.iter().rposition(|(_, cell)| !cell.is_empty()).unwrap_or(0);
            for ((_, cell), width) in row[..last].iter_mut().zip(widths) {
                *cell += &" ".repeat(width.saturating_sub(cell.width()) + 2);
            }
            self = self.line(row.into_iter().take(last + 1));
        }
        self
    }

    /// Appends an indented table of labels and their values.
    pub fn fields(self, fields: impl IntoIterator<Item = (impl fmt::Display, String)>) -> Self {
        let row = |(label, value)| [(Tone::Faint, format!("  {label}")), (Tone::Plain, value)];
        self.table(fields.into_iter().map(row))
    }

    /// Returns the report, or a report that shows the error.
    pub fn or_error(report: Result<Self>) -> Self {
        report.unwrap_or_else(|error| Self::of(Tone::Bad, error.to_string()))
    }

    /// Sets what `--json` prints.
    pub fn with_json(self, json: serde_json::Value) -> Self {
        Self { json, ..self }
    }

    /// Appends the lines of `other`, and ignores its JSON.
    pub fn then(mut self, other: Self) -> Self {
        self.lines.extend(other.lines);
        self
    }
}

/// Joins the lines of several reports.
impl FromIterator<Self> for Report {
    fn from_iter<I: IntoIterator<Item = Self>>(reports: I) -> Self {
        reports.into_iter().reduce(Self::then).unwrap_or_default()
    }
}

/// Writes escaped text without styles. Every line ends with a line feed.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in &self.lines {
            let joined: String = line.iter().map(|(_, text)| text.as_str()).collect();
            writeln!(f, "{}", text::printable_line(&joined))?;
        }
        Ok(())
    }
}
