//! Renders the lines of a diff, and highlights the words that changed.

use similar::{ChangeTag, TextDiff};
use unicode_segmentation::UnicodeSegmentation;

use super::{Report, Tone};
use crate::{text::mask, types::DiffLine};

/// Longer lines are not compared word by word.
const MAX_COMPARED_BYTES: usize = 500;

/// Renders a diff, with exactly one line of the report for each of `lines`.
pub fn diff_lines(lines: &[DiffLine]) -> Report {
    let is_removed = |line: &DiffLine| matches!(line, DiffLine::Removed(..));
    let is_one_change = |a: &DiffLine, b: &DiffLine| {
        matches!(
            (a, b),
            (DiffLine::Removed(..), DiffLine::Removed(..))
                | (DiffLine::Removed(..) | DiffLine::Added(..), DiffLine::Added(..))
        )
    };
    let mut report = Report::default();
    for change in lines.chunk_by(is_one_change) {
        let (old, new) = change.split_at(change.iter().take_while(|line| is_removed(line)).count());
        for (index, line) in change.iter().enumerate() {
            let (number, sign, text, tone, partner) = match line {
                DiffLine::Context(number, text) => (number, ' ', text, Tone::Faint, None),
                DiffLine::Removed(number, text) => (number, '-', text, Tone::Bad, new.get(index)),
                DiffLine::Added(number, text) => {
                    (number, '+', text, Tone::Good, old.get(index - old.len()))
                }
                DiffLine::Heading(title) => {
                    report = report.line([(Tone::File, title.clone())]);
                    continue;
                }
                DiffLine::Gap => {
                    report = report.text(Tone::Faint, "   ⋮");
                    continue;
                }
            };
            let text = mask::apply(text);
            let marked = match partner {
                Some(DiffLine::Removed(_, other) | DiffLine::Added(_, other)) => {
                    highlight_changed_words(&text, &mask::apply(other), tone)
                }
                _ => None,
            };
            // The empty piece marks the end of the margin, to which a wrapped line is indented.
            let number = (Tone::Faint, format!("{number:>4} "));
            let margin = [number, (tone, format!("{sign} ")), (tone, String::new())];
            let pieces = marked.unwrap_or_else(|| vec![(tone, text.into())]);
            report = report.line(margin.into_iter().chain(pieces));
        }
    }
    report
}

/// Splits `line` into pieces, and highlights the words that `other` lacks. Returns `None` if the
/// lines are too long to compare, or have too little in common for highlights to help.
fn highlight_changed_words(line: &str, other: &str, tone: Tone) -> Option<Vec<(Tone, String)>> {
    if line.len().max(other.len()) > MAX_COMPARED_BYTES {
        return None;
    }
    let [line, other] = [line, other].map(|text| Vec::from_iter(text.split_word_bounds()));
    let diff = TextDiff::from_slices(&line, &other);
    let changed = if tone == Tone::Bad { Tone::RemovedWord } else { Tone::AddedWord };
    let piece = |change: similar::Change<&str>| match change.tag() {
        ChangeTag::Equal => Some((tone, change.value().to_owned())),
        ChangeTag::Delete => Some((changed, change.value().to_owned())),
        ChangeTag::Insert => None,
    };
    (diff.ratio() > 0.5).then(|| diff.iter_all_changes().filter_map(piece).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_words_that_differ_are_marked_and_no_text_is_lost() {
        let report = diff_lines(&crate::workspace::diff::lines(
            "x = a - b\nold\n",
            "x = a + b\nquite new here\n",
        ));
        let marked = report
            .lines
            .concat()
            .into_iter()
            .filter(|(tone, _)| matches!(tone, Tone::AddedWord | Tone::RemovedWord));
        assert_eq!(marked.map(|(_, word)| word).collect::<Vec<_>>(), ["-", "+"]);
        assert_eq!(
            report.to_string(),
            "   1 - x = a - b\n   2 - old\n   1 + x = a + b\n   2 + quite new here\n"
        );
    }
}
