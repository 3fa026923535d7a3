//! Finds the lines of a file that the hunks of a patch change.

use std::{cell::OnceCell, ops::Range};

use super::{Hunk, HunkLineKind};
use crate::{
    error::{Error, Result},
    workspace::{
        locate::{nearest_hint, with_single_spaces},
        look_alike::plain_form,
        reindent::reindent_lines,
        splice::TextReplacement,
    },
};

/// The forms in which lines are compared, the strictest first.
const FORMS: [fn(&str) -> String; 3] = [
    |line| line.into(),
    |line| line.trim_end().into(),
    |line| with_single_spaces(&plain_form(line)),
];

/// A range of a file's lines, and the lines that replace it.
type LineChange = (Range<usize>, Vec<String>);

/// Returns the replacements that apply `hunks` to `text`.
///
/// As the format defines, a hunk applies at its first match after the hunk before it and after its
/// anchors. If there is none, a match elsewhere is accepted if it is the only one.
pub fn replacements(text: &str, hunks: &[Hunk]) -> Result<Vec<TextReplacement>> {
    let file =
        FileLines { lines: text.split_terminator('\n').collect(), forms: Default::default() };
    let mut changes = Vec::new();
    let mut next_line = 0;
    let mut last_anchors: &[String] = &[];
    for (number, hunk) in (1..).zip(hunks) {
        let failure = |problem| {
            let hint = nearest_hint(text, &hunk.old_text());
            Error::failed(format!("hunk {number} {problem}, so no file was changed.{hint}"))
        };
        let matched = file.locate(hunk, next_line, last_anchors).map_err(failure)?;
        changes.extend(changes_of(hunk, &file.lines, &matched).map_err(failure)?);
        // Lines that are appended say nothing about where the next hunk is.
        if matched.start < file.lines.len() {
            next_line = matched.end;
        }
        if !hunk.anchors.is_empty() {
            last_anchors = &hunk.anchors;
        }
    }
    changes.sort_by_key(|(lines, _)| (lines.start, lines.end));
    if changes.windows(2).any(|pair| pair[1].0.start < pair[0].0.end) {
        return Err(Error::failed("two hunks change the same lines, so no file was changed"));
    }
    Ok(to_replacements(text, changes))
}

/// A file's lines, and the same in each of [`FORMS`] once that is needed.
struct FileLines<'a> {
    lines: Vec<&'a str>,
    forms: [OnceCell<Vec<String>>; FORMS.len()],
}

impl FileLines<'_> {
    /// Returns the lines that a hunk expects, looking from the line `from` on. An error completes
    /// the sentence "hunk 2 …".
    fn locate(
        &self,
        hunk: &Hunk,
        mut from: usize,
        last_anchors: &[String],
    ) -> Result<Range<usize>, &'static str> {
        let mut has_lost_anchor = false;
        let mut anchor_line = None;
        let mut old = hunk.lines_without(HunkLineKind::Added);
        for anchor in &hunk.anchors {
            // Models repeat an anchor for each hunk in the same function.
            if last_anchors.contains(anchor)
                && !old.is_empty()
                && self.matches(&[anchor], from).is_empty()
            {
                continue;
            }
            let earliest = if anchor_line.is_none() { 0 } else { from };
            match self.find_anchor(anchor, from).or_else(|| self.find_anchor(anchor, earliest)) {
                Some(line) => (from, anchor_line) = (line + 1, Some(line)),
                None => has_lost_anchor = true,
            }
        }
        let end = self.lines.len();
        if old.is_empty() {
            return match anchor_line {
                _ if has_lost_anchor => Err("names a line after @@ that is not in the file"),
                Some(line) if !hunk.is_at_end_of_file => Ok(line + 1..line + 1),
                _ => Ok(end..end),
            };
        }
        let blank_context = (HunkLineKind::Context, String::new());
        if old.len() > 1
            && hunk.lines.last() == Some(&blank_context)
            && self.matches(&old, 0).is_empty()
        {
            // That line stands for the end of the hunk or of the file.
            old.pop();
        }
        let at_end = end.saturating_sub(old.len());
        let starts = [hunk.is_at_end_of_file.then_some(at_end), Some(from), anchor_line];
        // A loose match in the named block is a better one than an exact match in a later block.
        let block = anchor_line
            .filter(|_| !hunk.is_at_end_of_file)
            .map(|line| from..self.end_of_block(line));
        let in_block = block.and_then(|block| self.matches_within(&old, block).first().copied());
        let first = in_block.or_else(|| {
            starts.into_iter().flatten().find_map(|from| self.matches(&old, from).first().copied())
        });
        let start = match first {
            Some(start) if !has_lost_anchor => start,
            _ => match self.matches(&old, 0)[..] {
                [only] => only,
                [] => return Err("does not match the file"),
                _ => {
                    return Err(
                        "matches in several places, and neither its @@ line nor its order says which",
                    );
                }
            },
        };
        Ok(start..start + old.len())
    }

    /// Returns the first line after `start` that is indented no further, and does not continue it.
    fn end_of_block(&self, start: usize) -> usize {
        let indent = |line: &str| line.len() - line.trim_start().len();
        let ends_block = |line: &&str| {
            indent(line) <= indent(self.lines[start])
                && line.trim_start().starts_with(|c: char| !")]{".contains(c))
        };
        let length = self.lines[start + 1..].iter().position(ends_block);
        length.map_or(self.lines.len(), |length| start + 1 + length)
    }

    /// Returns the first line from `from` on that is `anchor`, or else that starts with its words.
    fn find_anchor(&self, anchor: &str, from: usize) -> Option<usize> {
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
        let starts_so = |&line: &usize| {
            let rest = self.lines[line].trim_start().strip_prefix(anchor.trim());
            rest.is_some_and(|rest| {
                !(rest.starts_with(is_in_word) && anchor.trim().ends_with(is_in_word))
            })
        };
        let whole = self.matches(&[anchor], from).first().copied();
        whole.or_else(|| (from..self.lines.len()).find(starts_so))
    }

    /// Returns the first two places from the line `from` on at which `wanted` starts, in the
    /// strictest form that has any.
    fn matches(&self, wanted: &[&str], from: usize) -> Vec<usize> {
        self.matches_within(wanted, from..self.lines.len())
    }

    /// Like [`Self::matches`], for the places that start within `starts`.
    fn matches_within(&self, wanted: &[&str], starts: Range<usize>) -> Vec<usize> {
        for (to_form, lines) in FORMS.iter().zip(&self.forms) {
            let lines = lines.get_or_init(|| self.lines.iter().copied().map(to_form).collect());
            let wanted = Vec::from_iter(wanted.iter().copied().map(to_form));
            let windows = starts.clone().zip(lines[starts.start..].windows(wanted.len()));
            let found = windows.filter(|(_, window)| *window == wanted).map(|(start, _)| start);
            let found = Vec::from_iter(found.take(2));
            if !found.is_empty() {
                return found;
            }
        }
        Vec::new()
    }
}

/// Returns the changes of a hunk that has matched these lines of the file. Its context is left as
/// the file has it, and its new lines get the file's indentation.
fn changes_of(
    hunk: &Hunk,
    lines: &[&str],
    matched: &Range<usize>,
) -> Result<Vec<LineChange>, &'static str> {
    let expected = hunk.lines.iter().filter(|(kind, _)| *kind != HunkLineKind::Added);
    let pairs = Vec::from_iter(expected.zip(&lines[matched.clone()]));
    // Models often leave out the space in front of context, so removed lines are better evidence.
    let has_removed = hunk
        .lines
        .iter()
        .any(|(kind, text)| *kind == HunkLineKind::Removed && !text.trim().is_empty());
    let evidence =
        pairs.iter().filter(|((kind, _), _)| !has_removed || *kind == HunkLineKind::Removed);
    let evidence = Vec::from_iter(evidence.map(|((_, written), real)| (written.as_str(), **real)));

    let mut changes = Vec::new();
    let mut line = matched.start;
    let is_context = |(kind, _): &(HunkLineKind, String)| *kind == HunkLineKind::Context;
    for run in hunk.lines.chunk_by(|one, next| is_context(one) == is_context(next)) {
        let added = run.iter().filter(|(kind, _)| *kind == HunkLineKind::Added);
        let added = Vec::from_iter(added.map(|(_, text)| text.as_str()));
        let end = line + run.len() - added.len();
        if !is_context(&run[0]) {
            let new = reindent_lines(&added, &evidence);
            changes.push((line..end, new.ok_or("differs from the file in its indentation")?));
        }
        line = end;
    }
    Ok(changes)
}

/// Turns changes of lines into replacements of text. A file that has no final line feed gets none.
fn to_replacements(text: &str, changes: Vec<LineChange>) -> Vec<TextReplacement> {
    let mut starts = vec![0];
    for line in text.split_inclusive('\n') {
        starts.push(starts[starts.len() - 1] + line.len());
    }
    let lacks_final_feed = !text.is_empty() && !text.ends_with('\n');
    let to_replacement = |(lines, new): LineChange| {
        let range = starts[lines.start]..starts[lines.end];
        let new = if lacks_final_feed && range.start == text.len() {
            String::from_iter(new.iter().flat_map(|line| ["\n", line]))
        } else if lacks_final_feed && range.end == text.len() {
            new.join("\n")
        } else {
            String::from_iter(new.iter().flat_map(|line| [line, "\n"]))
        };
        (range, new)
    };
    changes.into_iter().map(to_replacement).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        testing::{for_seeds, pick},
        workspace::{Patch, PatchAction, splice::DecodedFile},
    };

    fn patched(text: &str, hunks: &str) -> Result<String> {
        let patch = Patch::parse(&format!("*** Update File: a\n{hunks}\n*** End Patch"))?;
        let PatchAction::Update { hunks, .. } = &patch.operations[0].action else { panic!() };
        let view = DecodedFile::of(text.as_bytes());
        Ok(String::from_utf8(view.splice(&replacements(&view.text, hunks)?)?).unwrap())
    }

    #[test]
    fn anchors_choose_among_equal_lines() {
        let text = "class A:\n  def f():\n    x\nclass B:\n  def f():\n    x\n";
        let expected = "class A:\n  def f():\n    x\nclass B:\n  def f():\n    y\n";
        for anchors in ["@@ class B:\n@@   def f():", "@@ class B", "@@ -5,2 +5,2 @@ class B:"] {
            assert_eq!(patched(text, &format!("{anchors}\n-    x\n+    y")).unwrap(), expected);
        }
        assert_eq!(
            patched(text, "@@ class B:\n class B:\n   def f():\n-    x\n+    y").unwrap(),
            expected
        );
    }

    #[test]
    fn an_anchor_may_be_repeated_or_come_before_the_last_hunk() {
        let text = "f:\nx\nx\ng:\ny\nx\n";
        let repeated = patched(text, "@@ f:\n-x\n+1\n@@ f:\n-x\n+2");
        assert_eq!(repeated.unwrap(), "f:\n1\n2\ng:\ny\nx\n");
        let earlier = patched(text, "@@ g:\n-y\n+1\n@@ f:\n-x\n+2");
        assert_eq!(earlier.unwrap(), "f:\n2\nx\ng:\n1\nx\n");
    }

    #[test]
    fn an_anchor_that_is_not_in_the_file_never_leads_to_a_guess() {
        let error = patched("x\nx\n", "@@ absent\n-x\n+y").unwrap_err();
        assert!(error.to_string().contains("several places"), "{error}");
        assert_eq!(patched("w\nx\n", "@@ absent\n-x\n+y").unwrap(), "w\ny\n");
    }

    #[test]
    fn end_of_file_chooses_the_last_match() {
        assert_eq!(patched("}\n}\n", "@@\n }\n+end\n*** End of File").unwrap(), "}\n}\nend\n");
    }

    #[test]
    fn lines_without_context_go_after_their_anchor_or_at_the_end() {
        assert_eq!(patched("a\nb\n", "@@ a\n+new").unwrap(), "a\nnew\nb\n");
        assert_eq!(patched("a\nb\n", "@@\n+new\n@@\n-a\n+A").unwrap(), "A\nb\nnew\n");
        assert_eq!(patched("", "@@\n+new").unwrap(), "new\n");
    }

    #[test]
    fn a_missing_final_line_feed_stays_missing() {
        assert_eq!(patched("a\nb", "-b\n+B").unwrap(), "a\nB");
        assert_eq!(patched("a\nb", " b\n+c").unwrap(), "a\nb\nc");
    }

    #[test]
    fn a_tolerant_match_keeps_the_files_context_and_indentation() {
        let text = "if a:  \n\tsay(“hi”)\n\tgo()\n";
        let hunk = " if a:\n     say(\"hi\")\n-    go()\n+    stop()\n+    rest()\n ";
        assert_eq!(patched(text, hunk).unwrap(), "if a:  \n\tsay(“hi”)\n\tstop()\n\trest()\n");
    }

    #[test]
    fn hunks_out_of_order_apply_but_overlapping_ones_do_not() {
        assert_eq!(patched("a\nb\n", "@@\n-b\n+B\n@@\n-a\n+A").unwrap(), "A\nB\n");
        assert!(patched("a\nb\n", "@@\n-a\n+B\n@@\n-a\n+A").is_err());
    }

    #[test]
    fn a_patch_made_from_a_diff_gives_the_new_text() {
        for_seeds(2000, |rng| {
            let (mut old, mut new, mut hunk) = (String::new(), String::new(), Vec::new());
            let ending = pick(rng, &["\n", "\r\n"]);
            for index in 0..rng.usize(1..12) {
                let line = pick(rng, &["a", "  b", "", "}", "*** End Patch", "@@"]);
                let sign = if index == 0 { "-" } else { pick(rng, &[" ", " ", "-", "+"]) };
                if sign != "+" {
                    old.extend([line, ending]);
                }
                if sign != "-" {
                    new.extend([line, ending]);
                }
                hunk.push(format!("{sign}{line}"));
            }
            assert_eq!(patched(&old, &hunk.join("\n")).unwrap(), new);
        });
    }
}
