//! Claude Code's names for weir's tools and their arguments.

use std::path::Path;

use serde_json::Value;

use crate::types::JsonMap;

/// One of weir's tools, as Claude Code knows it.
pub struct ClaudeTool {
    pub own_name: &'static str,
    /// The present name, and then any older ones.
    pub names: &'static [&'static str],
    /// Weir's name and Claude Code's for each argument that differs.
    arguments: &'static [(&'static str, &'static str)],
}

const FILE: (&str, &str) = ("path", "file_path");

const fn tool(
    own_name: &'static str,
    names: &'static [&'static str],
    arguments: &'static [(&'static str, &'static str)],
) -> ClaudeTool {
    ClaudeTool { own_name, names, arguments }
}

const TOOLS: [ClaudeTool; 12] = [
    tool("run_shell", &["Bash"], &[("background", "run_in_background")]),
    tool("read_file", &["Read"], &[FILE]),
    tool("write_file", &["Write"], &[FILE]),
    tool(
        "edit_file",
        &["Edit", "MultiEdit"],
        &[FILE, ("old", "old_string"), ("new", "new_string"), ("all", "replace_all")],
    ),
    tool("list_files", &["Glob", "LS"], &[("glob", "pattern")]),
    tool("search", &["Grep"], &[]),
    tool("web_fetch", &["WebFetch"], &[]),
    tool("web_search", &["WebSearch"], &[]),
    tool("delegate", &["Agent", "Task"], &[("agent", "subagent_type")]),
    tool("load_skill", &["Skill"], &[("name", "skill")]),
    tool("plan", &["TodoWrite"], &[]),
    tool("ask_user", &["AskUserQuestion"], &[]),
];

impl ClaudeTool {
    /// Returns every tool that both programs have.
    pub fn all() -> &'static [Self] {
        &TOOLS
    }

    /// Finds a tool by Claude Code's name for it.
    pub fn named(name: &str) -> Option<&'static Self> {
        TOOLS.iter().find(|tool| tool.names.contains(&name))
    }

    /// Finds a tool by weir's name for it.
    pub fn of_own(own_name: &str) -> Option<&'static Self> {
        TOOLS.iter().find(|tool| tool.own_name == own_name)
    }

    /// Returns a call's arguments as a hook expects them. `resolve` makes a file's path absolute.
    pub fn input_for(&self, arguments: &JsonMap, resolve: impl Fn(&Path) -> String) -> JsonMap {
        let translate = |(name, value): (&String, &Value)| {
            let renamed = self.arguments.iter().find(|(own, _)| own == name);
            let name = renamed.map_or(name.as_str(), |(_, theirs)| theirs);
            let value = match (name, value) {
                ("file_path", Value::String(path)) => resolve(path.as_ref()).into(),
                ("timeout", _) => value.as_u64().map(|seconds| seconds.saturating_mul(1000)).into(),
                _ => value.clone(),
            };
            (name.to_owned(), value)
        };
        arguments.iter().map(translate).collect()
    }

    /// Returns the arguments for the input that a hook has rewritten.
    pub fn arguments_for(&self, input: &JsonMap) -> JsonMap {
        let translate = |(name, value): (&String, &Value)| {
            let renamed = self.arguments.iter().find(|(_, theirs)| theirs == name);
            let value = match name.as_str() {
                "timeout" => value.as_u64().map(|milliseconds| milliseconds.div_ceil(1000)).into(),
                _ => value.clone(),
            };
            (renamed.map_or(name.as_str(), |(own, _)| own).to_owned(), value)
        };
        input.iter().filter(|(name, _)| *name != "description").map(translate).collect()
    }
}
