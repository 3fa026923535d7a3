//! Config text with `${…}` in it.

use std::{fmt, str::FromStr};

/// A config value that may refer to variables, files or the workspace with `${…}`.
///
/// It is parsed when the config loads, and `Vars` expands it when the value is needed.
#[derive(Clone, PartialEq, Eq)]
pub struct Template {
    written: String,
    parts: Vec<TemplatePart>,
}

/// One piece of a template: plain text, or one `${…}`.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum TemplatePart {
    Text(String),
    Variable { name: String, default: Option<String> },
    File(String),
    Workspace,
}

impl Template {
    /// Returns a template that expands to exactly `text`.
    pub fn literal(text: &str) -> Self {
        Self { written: text.into(), parts: vec![TemplatePart::Text(text.into())] }
    }

    /// Returns the template `${name}`.
    pub fn variable(name: &str) -> Self {
        let parts = vec![TemplatePart::Variable { name: name.into(), default: None }];
        Self { written: format!("${{{name}}}"), parts }
    }

    /// Returns its text, unexpanded.
    pub fn as_written(&self) -> &str {
        &self.written
    }

    /// Returns its pieces, in order.
    pub(super) fn parts(&self) -> &[TemplatePart] {
        &self.parts
    }

    /// Whether it has nothing to expand.
    pub fn is_literal(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, TemplatePart::Text(_)))
    }

    /// Returns the names of the variables that it refers to.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            TemplatePart::Variable { name, .. } => Some(name.as_str()),
            _ => None,
        })
    }

    /// Returns the paths in its `${file:…}` references.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            TemplatePart::File(path) => Some(path.as_str()),
            _ => None,
        })
    }
}

/// Hides the text, since a literal `api_key` is a template too.
impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Template").finish_non_exhaustive()
    }
}

impl FromStr for Template {
    type Err = &'static str;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let mut parts = Vec::new();
        let mut rest = written;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                parts.push(TemplatePart::Text(format!("{before}${{")));
                rest = after;
                continue;
            }
            let (inside, after) = after
                .split_once('}')
                .ok_or("a `${` has no closing `}`; write `$${` for a literal one")?;
            parts.extend([TemplatePart::Text(before.into()), reference(inside)?]);
            rest = after;
        }
        parts.push(TemplatePart::Text(rest.into()));
        Ok(Self { written: written.into(), parts })
    }
}

/// Parses the text between `${` and `}`.
fn reference(inside: &str) -> Result<TemplatePart, &'static str> {
    let (name, default) =
        inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match inside.strip_prefix("file:") {
        _ if inside.contains("${") => Err("one `${…}` cannot contain another"),
        _ if inside == "WORKSPACE" => Ok(TemplatePart::Workspace),
        _ if is_name => {
            Ok(TemplatePart::Variable { name: name.into(), default: default.map(Into::into) })
        }
        Some(path) if !path.is_empty() => Ok(TemplatePart::File(path.into())),
        _ => Err(
            "write `${VAR}`, `${VAR:-default}`, `${file:PATH}` or `${WORKSPACE}`, or `$${` for a literal `${`",
        ),
    }
}
