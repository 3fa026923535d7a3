//! The tool `find_tools`, with which the model searches the deferred MCP tools. Their schemas would
//! make every request too large.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::McpEntry;
use crate::{
    gate::{GateResult, Intent, PreparedCall, Tool, ToolOutput, Turn},
    text,
    types::{JsonMap, Origin, Tier, ToolName, ToolSpec},
};

/// The tool's name.
pub const NAME: &str = "find_tools";
const MAX_FOUND: usize = 5;
/// The room in the tool's description for listing each server's tool names.
const INDEX_BYTES: usize = 1000;
const NAME_WEIGHT: f64 = 3.0;

/// The tool `find_tools`.
pub struct FindTools {
    spec: ToolSpec,
    deferred: Arc<Vec<McpEntry>>,
}

impl FindTools {
    /// Creates the tool. `deferred` must be grouped by server.
    pub fn new(deferred: Arc<Vec<McpEntry>>) -> Self {
        let servers: Vec<_> = deferred.chunk_by(|a, b| Arc::ptr_eq(&a.server, &b.server)).collect();
        let line = |tools: &&[McpEntry]| {
            let names = tools.iter().map(|tool| tool.definition.name.as_str());
            let names: Vec<&str> = names.take(INDEX_BYTES / 4).collect();
            let prefix = ToolName::prefix_of(&tools[0].server.config().namespace);
            let head = format!("\n{prefix} ({}): ", text::count(tools.len(), "tool"));
            let room = (INDEX_BYTES / servers.len()).saturating_sub(head.len() + 3);
            head + &text::clip(&names.join(" "), room)
        };
        let index: String = servers.iter().map(line).collect();
        let description = format!(
            "Search these further tools by keywords or name. Those found can then be called.{}",
            text::clip(&index, INDEX_BYTES + 200)
        );
        let properties = json!({"query": {"type": "string"}});
        let parameters = json!({"type": "object", "properties": properties, "required": ["query"]});
        Self { spec: ToolSpec { name: NAME.into(), description, parameters }, deferred }
    }
}

impl Tool for FindTools {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn tier(&self) -> Option<Tier> {
        Some(Tier::ReadOnly)
    }

    fn subject(&self, arguments: &JsonMap) -> String {
        arguments.get("query").and_then(Value::as_str).unwrap_or_default().into()
    }

    fn prepare<'a>(
        &'a self,
        arguments: &'a JsonMap,
        _: &'a Turn,
    ) -> BoxFuture<'a, GateResult<PreparedCall>> {
        let query = self.subject(arguments);
        let deferred = self.deferred.clone();
        let intent = Intent::internal(vec![("query".into(), query.clone())]);
        let search = move |_| async move { Ok(search(&deferred, &query)) };
        Box::pin(async { Ok(PreparedCall::new(intent, search)) })
    }
}

/// Searches the tools, and loads those that match. The result counts as weir's own text, because it
/// contains only pinned text that the model could have been given anyway.
fn search(tools: &[McpEntry], query: &str) -> ToolOutput {
    let texts: Vec<_> = tools.iter().map(|tool| (&*tool.name, tool.description())).collect();
    let found = best_matches(&texts, &text::clip(query, 1000));
    if found.is_empty() {
        return ToolOutput::new(Origin::Weir, "No tool matches. Try other words.").note("0 tools");
    }
    let line = |&index: &usize| {
        let (name, description) = &texts[index];
        format!("\n{name}: {}", text::clip(description.lines().next().unwrap_or_default(), 200))
    };
    let names: Vec<ToolName> = found.iter().map(|&index| tools[index].name.clone()).collect();
    let list: String = found.iter().map(line).collect();
    let note = text::short_list(&Vec::from_iter(names.iter().map(ToolName::to_string)));
    ToolOutput::new(Origin::Weir, format!("You can now call these:{list}"))
        .note(note)
        .load_tools(names)
}

/// Returns the indexes of the `(name, description)` pairs that match `query`, best first. A rare
/// word counts for more, and so does a word in the name.
pub(super) fn best_matches(tools: &[(&str, String)], query: &str) -> Vec<usize> {
    let tools: Vec<_> = tools
        .iter()
        .map(|(name, description)| (*name, word_stems(name), word_stems(description)))
        .collect();
    let mut scores = vec![0.0; tools.len()];
    let mut wanted = word_stems(query);
    wanted.sort();
    wanted.dedup();
    for word in &wanted {
        let weight = |(_, name, description): &(_, Vec<String>, Vec<String>)| {
            if name.contains(word) { NAME_WEIGHT } else { f64::from(description.contains(word)) }
        };
        let weights: Vec<f64> = tools.iter().map(weight).collect();
        let matches = weights.iter().filter(|&&weight| weight > 0.0).count();
        let rarity = (1.0 + tools.len() as f64 / matches.max(1) as f64).ln();
        for (score, weight) in scores.iter_mut().zip(weights) {
            *score += weight * rarity;
        }
    }
    let is_named = |name: &str| {
        query.split([' ', ',']).any(|word| {
            name == word || word.contains(['_', '-']) && name.ends_with(&format!("_{word}"))
        })
    };
    let mut order: Vec<_> = (0..tools.len()).filter(|&index| scores[index] > 0.0).collect();
    order.sort_by_cached_key(|&index| {
        let (name, name_words, _) = &tools[index];
        (!is_named(name), std::cmp::Reverse((scores[index] * 1000.0) as u64), name_words.len())
    });
    order.truncate(MAX_FOUND);
    order
}

/// Splits text into lower-case words, also at a change of case, and strips the commonest English
/// endings.
fn word_stems(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in text.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let stem = |word: &str| {
        let endings = ["ies", "ing", "es", "ed", "s", "e", "y"];
        let mut stems = endings.iter().filter_map(|ending| word.strip_suffix(ending));
        stems.find(|stem| stem.len() >= 3).unwrap_or(word).to_owned()
    };
    let text = spaced.to_lowercase();
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(stem).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tool_that_the_words_describe_comes_first() {
        let tools = [
            ("mcp_gh_list_issue_comments", "List the comments of an issue in a repository."),
            ("mcp_gh_list_issues", "List issues in a repository."),
            ("mcp_gh_createIssue", "Open a new issue in a repository."),
            ("mcp_gh_search_repositories", "Find repositories by keywords."),
            ("mcp_sky_now", "The current weather of a city."),
        ]
        .map(|(name, description)| (name, description.to_owned()));
        let first = |query| best_matches(&tools, query).first().copied();
        let queries = [
            "list issues",
            "creating an issue",
            "search repository",
            "weather in Oslo",
            "mcp_gh_list_issue_comments",
            "zebra",
        ];
        assert_eq!(queries.map(first), [Some(1), Some(2), Some(3), Some(4), Some(0), None]);
    }
}
