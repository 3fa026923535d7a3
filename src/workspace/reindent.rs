//! Adapting new text to a file's indentation, after a match that differed in white space.

/// Returns `new` with the file's indentation. `pairs` has each line that the model wrote, with the
/// line that it matched.
///
/// Returns `None` if no single rule explains every pair, because a guess would break code in which
/// indentation matters.
pub fn reindent(new: &str, pairs: &[(&str, &str)]) -> Option<String> {
    let indents = indents_of(pairs);
    // Text is often copied from its first word on, so that the first line's indentation is missing.
    let (lead, evidence) = match indents.split_first() {
        Some((&("", lead), rest)) if rest.iter().all(|(written, real)| written == real) => {
            (lead, rest)
        }
        _ => ("", &indents[..]),
    };
    let rule = IndentRule::explaining(evidence)?;
    let reindent_line = |(index, line): (usize, &str)| {
        if line.trim().is_empty() {
            return Some(line.to_owned());
        }
        let indentation =
            format!("{}{}", if index == 0 { lead } else { "" }, rule.apply(indent(line))?);
        let unchanged = pairs.iter().find(|(written, _)| *written == line).map(|&(_, real)| real);
        Some(indentation + unchanged.unwrap_or(line).trim_start())
    };
    Some(new.split('\n').enumerate().map(reindent_line).collect::<Option<Vec<_>>>()?.join("\n"))
}

/// Like [`reindent`], for lines that are known to be whole, as those of a patch are.
pub fn reindent_lines(new: &[&str], pairs: &[(&str, &str)]) -> Option<Vec<String>> {
    let rule = IndentRule::explaining(&indents_of(pairs));
    let reindent_line = |line: &&str| match line.trim_start() {
        "" => Some((*line).to_owned()),
        words => Some(rule.as_ref()?.apply(indent(line))? + words),
    };
    new.iter().map(reindent_line).collect()
}

fn indents_of<'a>(pairs: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let non_blank = pairs.iter().filter(|(written, _)| !written.trim().is_empty());
    non_blank.map(|(written, real)| (indent(written), indent(real))).collect()
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

/// A way to convert the indentation that the model wrote into the file's real indentation.
enum IndentRule<'a> {
    /// Each level is `written` in the model's text and `real` in the file.
    Levels { written: &'a str, real: &'a str },
    /// The whole block is indented more or less.
    Shift { written: &'a str, real: &'a str },
}

impl<'a> IndentRule<'a> {
    /// Returns the first rule that turns each written indentation into its real one.
    fn explaining(indents: &[(&'a str, &'a str)]) -> Option<Self> {
        Self::candidates(indents).into_iter().find(|rule| {
            indents.iter().all(|(written, real)| rule.apply(written).as_deref() == Some(real))
        })
    }

    fn candidates(indents: &[(&'a str, &'a str)]) -> Vec<Self> {
        let (written, real) =
            indents.iter().copied().min_by_key(|(written, _)| written.len()).unwrap_or_default();
        let shift = match (real.strip_suffix(written), written.strip_suffix(real)) {
            (Some(real), _) => Some(Self::Shift { written: "", real }),
            (_, Some(written)) => Some(Self::Shift { written, real: "" }),
            _ => None,
        };
        let levels = [
            ("    ", "\t"),
            ("  ", "\t"),
            ("        ", "\t"),
            ("\t", "    "),
            ("\t", "  "),
            ("    ", "  "),
            ("  ", "    "),
        ];
        let levels = levels.map(|(written, real)| Self::Levels { written, real });
        shift.into_iter().chain(levels).collect()
    }

    fn apply(&self, indent: &str) -> Option<String> {
        match *self {
            Self::Shift { written, real } => {
                Some(format!("{real}{}", indent.strip_prefix(written)?))
            }
            Self::Levels { written, real } => {
                let depth = indent.len() / written.len();
                (indent == written.repeat(depth)).then(|| real.repeat(depth))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_copied_from_its_first_word_shifts_nothing() {
        let pairs = [("a = 1", "    a = 1"), ("    return a", "    return a  ")];
        assert_eq!(
            reindent("a = 1\n    return a\n\ndef g():\n    pass", &pairs).unwrap(),
            "    a = 1\n    return a  \n\ndef g():\n    pass"
        );
    }

    #[test]
    fn deeper_lines_follow_the_same_rule() {
        assert_eq!(
            reindent("    if x:\n        y", &[("    y", "\ty")]).unwrap(),
            "\tif x:\n\t\ty"
        );
        assert_eq!(
            reindent("if z:\n  if x:\n    y", &[("if x:", "    if x:"), ("  y", "      y")])
                .unwrap(),
            "    if z:\n      if x:\n        y"
        );
    }

    #[test]
    fn indentation_that_follows_no_rule_is_refused() {
        assert_eq!(reindent("  a\n  c", &[("  a", "    a"), ("  b", "        b")]), None);
    }
}
