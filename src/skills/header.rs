//! Reading the header of a `SKILL.md` or of a command's file, however loosely it is written.

use super::{Skill, read_emits};
use crate::{
    error::{Error, Result},
    yaml::{Diagnostics, Field, tree, tree::Node},
};

impl Skill {
    /// Returns the skill with the values of the header that its body starts with, if it has one. With
    /// no description there, the first line of the text describes it.
    pub fn parse_header(self) -> Result<Self> {
        let (head, body) =
            header_and_body(&self.body).unwrap_or_else(|| (String::new(), self.body.clone()));
        let head = tree::parse(&head)
            .ok()
            .filter(|head| !head.entries().is_empty())
            .unwrap_or_else(|| parse_loosely(&head));
        // Unknown keys are ignored, since other agents define more of them.
        let findings = Diagnostics::default();
        let mut table = findings.root(&head).table();
        let name = table.read("name", Field::text).unwrap_or(&self.name);
        let given = table.take("description").and_then(|field| field.as_scalar());
        let first_line =
            body.lines().map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '#'));
        let descriptions = Vec::from_iter(
            given
                .into_iter()
                .chain([&*self.description])
                .chain(first_line.filter(|line| !line.is_empty()).take(1)),
        );
        let description =
            descriptions.into_iter().find(|text| !text.trim().is_empty()).unwrap_or_default();
        let skill = Self {
            is_for_model: table.read("disable-model-invocation", Field::boolean) != Some(true),
            emits: read_emits(&mut table),
            ..Self::new(name, description, &body, self.location.clone())
        };
        drop(table);
        findings.into_problems().into_iter().next().map(Error::usage).map_or(Ok(skill), Err)
    }
}

fn header_and_body(text: &str) -> Option<(String, String)> {
    let mut lines = text.lines();
    lines.next().filter(|line| line.trim_end() == "---")?;
    let head = Vec::from_iter(lines.by_ref().take_while(|line| line.trim_end() != "---"));
    Some((head.join("\n"), Vec::from_iter(lines).join("\n")))
}

/// Reads a header that is not valid YAML one key at a time. A value that is not valid by itself, as
/// in `description: Use when: asked`, is taken as plain text.
fn parse_loosely(head: &str) -> Node {
    let starts_a_key = |line: &str| {
        line.split_once(':').is_some_and(|(key, _)| {
            !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        })
    };
    let lines = Vec::from_iter(head.lines());
    let mut map = Node::Null;
    for entry in lines.chunk_by(|_, next| !starts_a_key(next)) {
        let text = entry.join("\n");
        let Some((key, written)) = text.split_once(':') else { continue };
        let parsed = tree::parse(&text).ok().and_then(|parsed| parsed.get(&[key]).cloned());
        let as_text = || {
            Vec::from_iter(written.split_whitespace()).join(" ").trim_matches(['"', '\'']).into()
        };
        map.set(&[key], parsed.unwrap_or_else(as_text));
    }
    map
}
