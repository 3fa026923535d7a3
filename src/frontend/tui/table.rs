//! Lays out Markdown tables.

use super::{
    markdown::inline,
    paragraph::{Paragraph, Piece, ScreenRow, piece, width},
    style,
};

/// The columns that a cell's bar and the spaces around its text take.
const CELL_FRAME: usize = 3;
const MIN_WRAPPED_WIDTH: usize = 8;

#[derive(Clone, Copy)]
enum Alignment {
    Left,
    Centre,
    Right,
}

/// The lines of a table so far. Each is parsed once, as it arrives.
#[derive(Default)]
pub struct Table {
    lines: Vec<String>,
    /// The cells of each line but the divider.
    rows: Vec<Vec<Vec<Piece>>>,
    natural_widths: Vec<usize>,
    /// How each column is aligned. It is `None` unless the second line is a divider.
    alignments: Option<Vec<Alignment>>,
}

impl Table {
    /// Whether it has no line yet.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Adds a line that starts with `|`.
    pub fn push(&mut self, line: &str) {
        let cells = cells(line);
        if self.lines.len() == 1 && line.contains('-') && line.chars().all(|c| "|-: ".contains(c)) {
            let alignment = |cell: &String| match (cell.starts_with(':'), cell.ends_with(':')) {
                (true, true) => Alignment::Centre,
                (false, true) => Alignment::Right,
                _ => Alignment::Left,
            };
            self.alignments = Some(cells.iter().map(alignment).collect());
        } else {
            let style = if self.is_empty() { style::STRONG } else { style::PLAIN };
            // A cell is measured as it will be shown, with its control characters escaped.
            let shown = |cell: &String| {
                Paragraph::new(inline(cell, style)).rows(usize::MAX)[0].pieces().to_vec()
            };
            let row = Vec::from_iter(cells.iter().map(shown));
            self.natural_widths.resize(self.natural_widths.len().max(row.len()), 1);
            for (natural, cell) in self.natural_widths.iter_mut().zip(&row) {
                *natural = width(cell).max(*natural);
            }
            self.rows.push(row);
        }
        self.lines.push(line.into());
    }

    /// Lays out the header and the `last` rows, and wraps the widest columns until all fit. If there
    /// are too many columns for that, or the lines are not a table, they stay as they were written.
    pub fn lay_out(&self, last: usize, screen_width: usize) -> Vec<Paragraph> {
        let capped = |limit: usize| self.natural_widths.iter().map(move |&width| width.min(limit));
        let fits = |&limit: &usize| {
            capped(limit).map(|width| width + CELL_FRAME).sum::<usize>() < screen_width
        };
        let (Some(alignments), Some(limit)) =
            (&self.alignments, (MIN_WRAPPED_WIDTH..=screen_width).rfind(fits))
        else {
            let lines = &self.lines[self.lines.len().saturating_sub(last)..];
            return lines.iter().map(|line| Paragraph::new(inline(line, style::PLAIN))).collect();
        };
        let widths: Vec<usize> = capped(limit).collect();
        let rule = |[left, middle, right]: [&str; 3]| {
            let lines = Vec::from_iter(widths.iter().map(|width| "─".repeat(width + 2)));
            Paragraph::text(format!("{left}{}{right}", lines.join(middle)), style::BORDER)
        };
        let mut paras = vec![rule(["╭", "┬", "╮"])];
        paras.extend(lay_out_row(&self.rows[0], &widths, alignments));
        paras.push(rule(["├", "┼", "┤"]));
        for row in &self.rows[self.rows.len().saturating_sub(last).max(1)..] {
            paras.extend(lay_out_row(row, &widths, alignments));
        }
        paras.push(rule(["╰", "┴", "╯"]));
        paras
    }
}

fn lay_out_row(row: &[Vec<Piece>], widths: &[usize], alignments: &[Alignment]) -> Vec<Paragraph> {
    let wrap =
        |(cell, &width): (&Vec<Piece>, &usize)| Paragraph::new(cell.clone()).rows(width.max(2));
    let cells = Vec::from_iter(row.iter().zip(widths).map(wrap));
    let line = |at: usize| {
        let mut pieces = vec![piece("│", style::BORDER)];
        for (column, column_width) in widths.iter().enumerate() {
            let part =
                cells.get(column).and_then(|cell| cell.get(at)).map_or(&[][..], ScreenRow::pieces);
            let spare = column_width.saturating_sub(width(part));
            let before = match alignments.get(column) {
                Some(Alignment::Right) => spare,
                Some(Alignment::Centre) => spare / 2,
                Some(Alignment::Left) | None => 0,
            };
            pieces.push(piece(" ".repeat(before + 1), style::PLAIN));
            pieces.extend_from_slice(part);
            pieces.push(piece(" ".repeat(spare - before + 1) + "│", style::BORDER));
        }
        Paragraph::new(pieces)
    };
    (0..cells.iter().map(Vec::len).max().unwrap_or(0)).map(line).collect()
}

/// Splits a line of a table at each `|` that is not escaped.
fn cells(line: &str) -> Vec<String> {
    let inner = line.strip_prefix('|').unwrap_or(line).replace("\\|", "\n");
    let inner = inner.strip_suffix('|').unwrap_or(&inner);
    inner.split('|').map(|cell| cell.replace('\n', "|").trim().into()).collect()
}

#[cfg(test)]
mod tests {
    use super::{
        super::paragraph::{plain, wrap_all},
        *,
    };

    #[test]
    fn columns_keep_their_alignment_and_only_a_wide_one_wraps() {
        let mut table = Table::default();
        for line in [
            "| name | about | n |",
            "|---|:-:|--:|",
            "| 日本 | one two three four five | 12 |",
            "| a |",
        ] {
            table.push(line);
        }
        assert_eq!(
            plain(&wrap_all(table.lay_out(usize::MAX, 30), 30)),
            [
                "╭──────┬────────────────┬────╮",
                "│ name │     about      │  n │",
                "├──────┼────────────────┼────┤",
                "│ 日本 │ one two three  │ 12 │",
                "│      │   four five    │    │",
                "│ a    │                │    │",
                "╰──────┴────────────────┴────╯",
            ]
        );
    }
}
