//! Reading the header of a `SKILL.md` or of a command's file.

use super::{Skill, read_emits};
use crate::{
    error::{Error, Result},
    yaml::{Diagnostics, Field, Node, split_front_matter},
};

/// The keys that change what a skill does in Claude Code, but not in weir.
const UNUSED_KEYS: [&str; 6] =
    ["allowed-tools", "effort", "model", "paths", "shell", "user-invocable"];

/// Returns the keys that any of `skills` has to no effect.
pub fn unused_keys_of(skills: &[Skill]) -> Vec<&'static str> {
    let is_present = |key: &&str| skills.iter().any(|skill| skill.unused_keys.contains(key));
    UNUSED_KEYS.into_iter().filter(is_present).collect()
}

/// Returns each entry in a list of tools, or in one text that joins them, such as `Bash(git log:*)`.
pub fn tool_rules_in(tools: &Node) -> Vec<String> {
    let mut depth = 0_usize;
    let is_separator = |character: char| {
        depth =
            (depth + usize::from(character == '(')).saturating_sub(usize::from(character == ')'));
        depth == 0 && ", []\"'".contains(character)
    };
    let joined = tools.texts().join(",");
    joined.split(is_separator).filter(|rule| !rule.is_empty()).map(String::from).collect()
}

impl Skill {
    /// Returns the skill with the values of the header that its body starts with, if it has one. With
    /// no description there, the first line of the text describes it.
    pub fn parse_header(self) -> Result<Self> {
        let (head, body) = split_front_matter(&self.body);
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
        let names = head.get(&["arguments"]).map(Node::texts).unwrap_or_default();
        let skill = Self {
            is_for_model: table.read("disable-model-invocation", Field::boolean) != Some(true),
            emits: read_emits(&mut table),
            hooks: head.get(&["hooks"]).cloned().unwrap_or(Node::Null),
            disallowed_tools: head
                .get(&["disallowed-tools"])
                .map(tool_rules_in)
                .unwrap_or_default(),
            argument_names: names
                .into_iter()
                .flat_map(str::split_whitespace)
                .map(String::from)
                .collect(),
            unused_keys: UNUSED_KEYS.into_iter().filter(|key| head.get(&[key]).is_some()).collect(),
            ..Self::new(
                name,
                description,
                &with_request_to_delegate(&body, &head),
                self.location.clone(),
            )
        };
        drop(table);
        findings.into_problems().into_iter().next().map(Error::usage).map_or(Ok(skill), Err)
    }
}

/// A skill with `context: fork` is meant for a subagent, which its `agent` may name.
fn with_request_to_delegate(body: &str, header: &Node) -> String {
    let value = |key| header.get(&[key]).and_then(Node::text);
    if value("context") != Some("fork") || body.trim().is_empty() {
        return body.into();
    }
    let agent = value("agent").map(|name| format!(", with the agent {name} if there is one"));
    format!(
        "[This skill is for a subagent. Unless you are one, give all that follows to `delegate`{}.]\n\n{}",
        agent.unwrap_or_default(),
        body.trim()
    )
}
