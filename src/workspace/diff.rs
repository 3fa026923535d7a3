//! Line diffs.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use crate::types::DiffLine;

const CONTEXT_LINES: usize = 3;

/// Past this a diff is still right, though no longer the shortest.
pub const PATIENCE: Duration = Duration::from_millis(500);

pub fn lines(old: &str, new: &str) -> Vec<DiffLine> {
    with_context(old, new, CONTEXT_LINES)
}

/// With every line that stays.
pub fn whole(old: &str, new: &str) -> Vec<DiffLine> {
    if old == new {
        (1..)
            .zip(new.split_terminator('\n'))
            .map(|(number, line)| DiffLine::Context(number, line.into()))
            .collect()
    } else {
        with_context(old, new, old.len() + new.len())
    }
}

fn with_context(old: &str, new: &str, context: usize) -> Vec<DiffLine> {
    let (old, new): (Vec<&str>, Vec<&str>) =
        (old.split_inclusive('\n').collect(), new.split_inclusive('\n').collect());
    let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new);
    let mut lines = Vec::new();
    for group in diff.grouped_ops(context) {
        lines.extend((!lines.is_empty()).then_some(DiffLine::Gap));
        for change in group.iter().flat_map(|op| diff.iter_changes(op)) {
            let number = change.new_index().or(change.old_index()).map_or(0, |index| index + 1);
            let text = change.value().trim_end_matches('\n').to_owned();
            lines.push(match change.tag() {
                ChangeTag::Equal => DiffLine::Context(number, text),
                ChangeTag::Delete => DiffLine::Removed(number, text),
                ChangeTag::Insert => DiffLine::Added(number, text),
            });
        }
    }
    lines
}
