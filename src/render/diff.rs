//! A diff's lines, with the words that changed marked.

use similar::{ChangeTag, TextDiff};

use super::{Report, Tone};
use crate::{text::mask, types::DiffLine};

/// Longer lines are not compared word by word.
const LONGEST_COMPARED: usize = 500;

type Pieces = Vec<(Tone, String)>;

/// One line of the report for each.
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
                DiffLine::Gap => {
                    report = report.text(Tone::Faint, "   ⋮");
                    continue;
                }
            };
            let text = mask::apply(text);
            let marked = match partner {
                Some(DiffLine::Removed(_, other) | DiffLine::Added(_, other)) => {
                    marked(&text, &mask::apply(other), tone)
                }
                _ => None,
            };
            // The empty piece ends the margin under which a long line hangs.
            let margin = [
                (Tone::Faint, format!("{number:>4} ")),
                (tone, format!("{sign} ")),
                (tone, String::new()),
            ];
            report = report.line(
                margin.into_iter().chain(marked.unwrap_or_else(|| vec![(tone, text.into())])),
            );
        }
    }
    report
}

/// `None` where the two have too little in common for marks to help.
fn marked(own: &str, other: &str, tone: Tone) -> Option<Pieces> {
    let words =
        |line| Vec::from_iter(unicode_segmentation::UnicodeSegmentation::split_word_bounds(line));
    let (own, other) =
        (own.len().max(other.len()) <= LONGEST_COMPARED).then(|| (words(own), words(other)))?;
    let diff = TextDiff::from_slices(&own, &other);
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
