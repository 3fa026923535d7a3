//! Renders the lines of a diff, and highlights the words that changed.

use similar::{ChangeTag, TextDiff};
use unicode_segmentation::UnicodeSegmentation;

use super::{Report, Tone};
use crate::{text::mask, types::DiffLine};

/// Longer lines are not compared word by word.
const MAX_COMPARED_BYTES: usize = 500;

/// Renders a diff, with exactly one line of the report for each of `lines`. A line of the
/// file has its number, then its sign in the tone of the line, and then its text.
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
                DiffLine::Context(number, text) => (number, ' ', text, Tone::Unchanged, None),
                DiffLine::Removed(number, text) => {
                    (number, '-', text, Tone::Removed, partner_of(line, index, new))
                }
                DiffLine::Added(number, text) => {
                    (number, '+', text, Tone::Added, partner_of(line, index - old.len(), old))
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
                Some(other) if other.text() == line.text() => {
                    let remark =
                        if tone == Tone::Added { "  (the final newline differs)" } else { "" };
                    Some(vec![(tone, text.to_string()), (Tone::Faint, remark.into())])
                }
                Some(other) if as_drawn(other.text()) == as_drawn(line.text()) => {
                    Some(vec![(tone, text.replace(' ', "·").replace('\t', "→   "))])
                }
                Some(DiffLine::Removed(_, other) | DiffLine::Added(_, other)) => {
                    highlight_changed_words(&text, &mask::apply(other), tone)
                }
                _ => None,
            };
            let margin = [(Tone::Faint, format!("{number:>4} ")), (tone, format!("{sign} "))];
            let pieces = marked.unwrap_or_else(|| vec![(tone, text.into())]);
            report = report.line(margin.into_iter().chain(pieces));
        }
    }
    report
}

/// Returns as much of a line as can be seen on screen.
fn as_drawn(line: &str) -> String {
    line.trim_end_matches([' ', '\t']).replace('\t', "    ")
}

/// Returns the line among `others` that the one at `position` of its side most likely became or was.
/// That is the one near the same position that shares the longest start and end with it.
fn partner_of<'a>(
    line: &DiffLine,
    position: usize,
    others: &'a [DiffLine],
) -> Option<&'a DiffLine> {
    const REACH: usize = 3;
    let own = line.text().trim();
    let shared_bytes = |other: &&DiffLine| {
        let (own, other) = (own.bytes(), other.text().trim().bytes());
        let at_start = own.clone().zip(other.clone()).take_while(|(a, b)| a == b).count();
        at_start + own.rev().zip(other.rev()).take_while(|(a, b)| a == b).count()
    };
    let near = others.iter().take(position + REACH + 1).skip(position.saturating_sub(REACH));
    near.chain(others.get(position)).max_by_key(shared_bytes)
}

/// Splits `line` into pieces, and highlights the words that `other` lacks. Returns `None` if the
/// lines are too long to compare, or have too little in common for highlights to help.
fn highlight_changed_words(line: &str, other: &str, tone: Tone) -> Option<Vec<(Tone, String)>> {
    if line.len().max(other.len()) > MAX_COMPARED_BYTES {
        return None;
    }
    let [line, other] = [line, other].map(|text| Vec::from_iter(text.split_word_bounds()));
    let diff = TextDiff::from_slices(&line, &other);
    let changed = if tone == Tone::Removed { Tone::RemovedWord } else { Tone::AddedWord };
    let piece = |change: similar::Change<&str>| match change.tag() {
        ChangeTag::Equal => Some((tone, change.value().to_owned())),
        ChangeTag::Delete => Some((changed, change.value().to_owned())),
        ChangeTag::Insert => None,
    };
    // Shared spaces make no two lines alike.
    let is_word = |word: &&str| !word.trim().is_empty();
    let kept = diff
        .iter_all_changes()
        .filter(|change| change.tag() == ChangeTag::Equal && is_word(&change.value()));
    let is_alike =
        kept.count() * 4 > line.iter().chain(&other).filter(|word| is_word(word)).count();
    let mut pieces = Vec::from_iter(diff.iter_all_changes().filter_map(piece));
    // The space after new words only keeps them apart from the old ones.
    for index in 1..pieces.len().saturating_sub(1) {
        let [before, own, after] = [index - 1, index, index + 1].map(|at| pieces[at].0);
        if pieces[index].1 == " " && [before, own, after] == [changed, changed, tone] {
            pieces[index].0 = tone;
        }
    }
    is_alike.then_some(pieces)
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

    #[test]
    fn a_change_that_cannot_be_seen_is_made_visible() {
        let lines = crate::workspace::diff::lines("\tcc a\nsame\nend\n", "    cc a\nsame\nend");
        assert_eq!(
            diff_lines(&lines).to_string(),
            "   1 - →   cc·a\n   1 + ····cc·a\n   2   same\n   3 - end\n   3 + end  (the final newline differs)\n"
        );
    }
}
