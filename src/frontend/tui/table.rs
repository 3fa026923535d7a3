//! Lays out Markdown tables.

use super::{
    markdown::inline,
    paragraph::{Paragraph, Piece, ScreenRow, piece, width},
    style,
};

const GAP: usize = 2;
const MIN_WRAPPED_WIDTH: usize = 8;

/// Aligns a table's columns, and wraps the widest until all fit. If the table has too many columns
/// for that, or `lines` are not a table, they stay as they were written.
pub fn lay_out(lines: &[String], screen_width: usize) -> Vec<Paragraph> {
    let as_written =
        || lines.iter().map(|line| Paragraph::new(inline(line, style::PLAIN))).collect();
    let is_divider = |line: &str| line.contains('-') && line.chars().all(|c| "|-: ".contains(c));
    let [header, divider, body @ ..] = lines else { return as_written() };
    if !is_divider(divider) {
        return as_written();
    }
    let styled =
        [(header, style::STRONG)].into_iter().chain(body.iter().map(|line| (line, style::PLAIN)));
    let mut rows: Vec<Vec<Vec<Piece>>> = styled
        .map(|(line, style)| cells(line).iter().map(|cell| inline(cell.trim(), style)).collect())
        .collect();
    let column_width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| width(cell)).max();
    let natural_widths: Vec<usize> = (0..).map_while(column_width).collect();
    let capped = |limit: usize| natural_widths.iter().map(move |&width| width.min(limit));
    let fits = |&limit: &usize| {
        capped(limit).map(|width| width + GAP).sum::<usize>() <= screen_width + GAP
    };
    let Some(limit) = (MIN_WRAPPED_WIDTH..=screen_width).rfind(fits) else { return as_written() };
    let widths: Vec<usize> = capped(limit).collect();
    let underline = |&width: &usize| vec![piece("─".repeat(width), style::FAINT)];
    rows.insert(1, widths.iter().map(underline).collect());
    let wrap = |row: Vec<Vec<Piece>>| {
        let wrap_cell =
            |(cell, &width): (Vec<Piece>, &usize)| Paragraph::new(cell).rows(width.max(2));
        let cells: Vec<_> = row.into_iter().zip(&widths).map(wrap_cell).collect();
        let line = |at: usize| {
            let mut pieces: Vec<Piece> = Vec::new();
            for (cell, column_width) in cells.iter().zip(&widths) {
                let part = cell.get(at).map_or(&[][..], ScreenRow::pieces);
                let padding = " ".repeat((column_width + GAP).saturating_sub(width(part)));
                pieces.extend_from_slice(part);
                pieces.push(piece(padding, style::PLAIN));
            }
            pieces.pop();
            Paragraph::new(pieces)
        };
        (0..cells.iter().map(Vec::len).max().unwrap_or(0)).map(line).collect::<Vec<_>>()
    };
    rows.into_iter().flat_map(wrap).collect()
}

/// Splits a line of a table at each `|` that is not escaped.
fn cells(line: &str) -> Vec<String> {
    let inner = line.strip_prefix('|').unwrap_or(line).replace("\\|", "\n");
    let inner = inner.strip_suffix('|').unwrap_or(&inner);
    inner.split('|').map(|cell| cell.replace('\n', "|")).collect()
}

#[cfg(test)]
mod tests {
    use super::{super::paragraph::plain, *};

    #[test]
    fn a_wide_column_wraps_and_the_narrow_ones_stay() {
        let lines =
            ["| name | about | n |", "|---|:-:|--:|", "| add | one two three four five | 12 |"];
        let rows: Vec<ScreenRow> =
            lay_out(&lines.map(String::from), 24).iter().flat_map(|para| para.rows(24)).collect();
        assert_eq!(
            Vec::from_iter(plain(&rows).iter().map(|row| row.trim_end())),
            [
                "name  about           n",
                "────  ──────────────  ──",
                "add   one two three   12",
                "      four five"
            ]
        );
    }
}
