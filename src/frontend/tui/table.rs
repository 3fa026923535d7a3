//! Markdown tables.

use super::{
    markdown::inline,
    para::{Para, Piece, Row, piece, width},
    style,
};

const GAP: usize = 2;
const NARROWEST_WRAPPED: usize = 8;

/// Wraps the widest columns until all fit. One with too many for that stays as it was written.
pub fn lay_out(lines: &[String], screen_width: usize) -> Vec<Para> {
    let as_written = || lines.iter().map(|line| Para::new(inline(line, style::PLAIN))).collect();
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
    let whole: Vec<usize> = (0..).map_while(column_width).collect();
    let capped = |most: usize| whole.iter().map(move |&width| width.min(most));
    let fits =
        |&most: &usize| capped(most).map(|width| width + GAP).sum::<usize>() <= screen_width + GAP;
    let Some(most) = (NARROWEST_WRAPPED..=screen_width).rfind(fits) else { return as_written() };
    let widths: Vec<usize> = capped(most).collect();
    rows.insert(
        1,
        widths.iter().map(|&width| vec![piece("─".repeat(width), style::FAINT)]).collect(),
    );
    let wrap = |row: Vec<Vec<Piece>>| {
        let cells: Vec<_> = row
            .into_iter()
            .zip(&widths)
            .map(|(cell, &width)| Para::new(cell).rows(width.max(2)))
            .collect();
        let line = |at: usize| {
            let mut pieces: Vec<Piece> = Vec::new();
            for (cell, column_width) in cells.iter().zip(&widths) {
                let part = cell.get(at).map_or(&[][..], Row::pieces);
                let padding = piece(
                    " ".repeat((column_width + GAP).saturating_sub(width(part))),
                    style::PLAIN,
                );
                pieces.extend(part.iter().cloned().chain([padding]));
            }
            pieces.pop();
            Para::new(pieces)
        };
        (0..cells.iter().map(Vec::len).max().unwrap_or(0)).map(line).collect::<Vec<_>>()
    };
    rows.into_iter().flat_map(wrap).collect()
}

fn cells(line: &str) -> Vec<String> {
    let inner = line.strip_prefix('|').unwrap_or(line).replace("\\|", "\n");
    inner
        .strip_suffix('|')
        .unwrap_or(&inner)
        .split('|')
        .map(|cell| cell.replace('\n', "|"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::{super::para::plain, *};

    #[test]
    fn a_wide_column_wraps_and_the_narrow_ones_stay() {
        let lines =
            ["| name | about | n |", "|---|:-:|--:|", "| add | one two three four five | 12 |"];
        let rows: Vec<Row> =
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
