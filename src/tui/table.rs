//! Markdown tables.

use super::{
    markdown::inline,
    para::{Para, Piece, piece, width},
    style,
};

const GAP: usize = 2;

/// Aligns the columns if they fit, and otherwise leaves the lines as they were written.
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
    let widths: Vec<usize> = (0..).map_while(column_width).collect();
    if widths.iter().map(|width| width + GAP).sum::<usize>() > screen_width + GAP {
        return as_written();
    }
    rows.insert(
        1,
        widths.iter().map(|&width| vec![piece("─".repeat(width), style::FAINT)]).collect(),
    );
    let align = |row: Vec<Vec<Piece>>| {
        let mut pieces: Vec<Piece> = Vec::new();
        for (cell, column_width) in row.into_iter().zip(&widths) {
            let padding = piece(" ".repeat(column_width + GAP - width(&cell)), style::PLAIN);
            pieces.extend(cell.into_iter().chain([padding]));
        }
        pieces.pop();
        Para::new(pieces)
    };
    rows.into_iter().map(align).collect()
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
