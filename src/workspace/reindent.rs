//! Carrying new text over to a file's indentation, after a match that differed in white space.

/// `pairs` are the lines that the model wrote and the lines they matched. `None` if no one rule
/// leads from the first to the second, since a guess would break code in which indentation counts.
pub fn reindent(new: &str, pairs: &[(&str, &str)]) -> Option<String> {
    let indents: Vec<(&str, &str)> = pairs
        .iter()
        .filter(|(written, _)| !written.trim().is_empty())
        .map(|(written, real)| (indent(written), indent(real)))
        .collect();
    // Text is often copied from its first word on, and then says nothing of the first line's indentation.
    let (lead, telling) = match indents.split_first() {
        Some((&("", lead), rest)) if rest.iter().all(|(written, real)| written == real) => {
            (lead, rest)
        }
        _ => ("", &indents[..]),
    };
    let rule = Rule::candidates(telling).into_iter().find(|rule| {
        telling.iter().all(|(written, real)| rule.apply(written).as_deref() == Some(real))
    })?;
    let carry = |(index, line): (usize, &str)| {
        if line.trim().is_empty() {
            return Some(line.to_owned());
        }
        let indentation =
            format!("{}{}", if index == 0 { lead } else { "" }, rule.apply(indent(line))?);
        let unchanged = pairs.iter().find(|(written, _)| *written == line).map(|&(_, real)| real);
        Some(indentation + unchanged.unwrap_or(line).trim_start())
    };
    Some(new.split('\n').enumerate().map(carry).collect::<Option<Vec<_>>>()?.join("\n"))
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

enum Rule<'a> {
    /// Each level is written one way, and is another way in the file.
    Levels { written: &'a str, real: &'a str },
    /// The whole block is further in or out.
    Shift { written: &'a str, real: &'a str },
}

impl<'a> Rule<'a> {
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
        shift
            .into_iter()
            .chain(levels.map(|(written, real)| Self::Levels { written, real }))
            .collect()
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
