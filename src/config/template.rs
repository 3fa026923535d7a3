//! Config text with `${…}` in it.

use std::{fmt, str::FromStr};

#[derive(Clone, PartialEq, Eq)]
pub struct Template {
    written: String,
    parts: Vec<Part>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Part {
    Text(String),
    Variable { name: String, default: Option<String> },
    File(String),
    Workspace,
}

impl Template {
    pub fn literal(text: &str) -> Self {
        Self { written: text.into(), parts: vec![Part::Text(text.into())] }
    }

    pub fn variable(name: &str) -> Self {
        Self {
            written: format!("${{{name}}}"),
            parts: vec![Part::Variable { name: name.into(), default: None }],
        }
    }

    pub fn as_written(&self) -> &str {
        &self.written
    }

    pub(super) fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn is_literal(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, Part::Text(_)))
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Variable { name, .. } => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::File(path) => Some(path.as_str()),
            _ => None,
        })
    }
}

/// A literal `api_key` is a template too.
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
                parts.push(Part::Text(format!("{before}${{")));
                rest = after;
                continue;
            }
            let (inside, after) = after
                .split_once('}')
                .ok_or("a `${` has no closing `}`; write `$${` for a literal one")?;
            parts.extend([Part::Text(before.into()), reference(inside)?]);
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        Ok(Self { written: written.into(), parts })
    }
}

fn reference(inside: &str) -> Result<Part, &'static str> {
    let (name, default) =
        inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match inside.strip_prefix("file:") {
        _ if inside.contains("${") => Err("one `${…}` cannot hold another"),
        _ if inside == "WORKSPACE" => Ok(Part::Workspace),
        _ if is_name => Ok(Part::Variable { name: name.into(), default: default.map(Into::into) }),
        Some(path) if !path.is_empty() => Ok(Part::File(path.into())),
        _ => Err(
            "write `${VAR}`, `${VAR:-default}`, `${file:PATH}` or `${WORKSPACE}`, or `$${` for a literal `${`",
        ),
    }
}
