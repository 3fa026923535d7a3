//! Reading agents from files: Claude Code's in Markdown, and Codex's in TOML.

use std::{path::Path, sync::Arc};

use super::{
    is_toml,
    permission::{find_servers, split_mcp_name, split_rule},
    read_settings,
};
use crate::{
    config::{AgentConfig, Instruction, MAIN_AGENT, ServerConfig, valid_server_name},
    error::{Error, Result},
    hooks::ClaudeTool,
    skills::{find_files, read_within, tool_rules_in},
    text,
    types::{DefinedBy, NamePattern, ToolName},
    yaml::{Node, split_front_matter},
};

/// The keys that change what an agent does in its own program, but not in weir.
const IGNORED_KEYS: [&str; 9] = [
    "model",
    "effort",
    "allowedTools",
    "allowed-tools",
    "mcpServers",
    "mcp_servers",
    "isolation",
    "background",
    "initialPrompt",
];

/// Reads the agents under `folder`. One that is invalid, or that links to somewhere outside `within`,
/// is skipped with a warning. Also returns the keys that they have and that weir ignores.
pub fn read_agents(
    folder: &Path,
    within: &Path,
    source: DefinedBy,
    servers: &[ServerConfig],
    warnings: &mut Vec<String>,
) -> (Vec<Arc<AgentConfig>>, Vec<&'static str>) {
    let (mut agents, mut ignored) = (Vec::new(), Vec::new());
    for file in find_files(folder, &["md", "toml"], within, warnings) {
        match read_file(&file, within) {
            Ok((header, _)) if header.entries().is_empty() && file.ends_with("README.md") => {}
            Ok((header, instruction)) => {
                let is_set = |key: &&str| {
                    header.get(&[key]).is_some_and(|value| value.text() != Some("inherit"))
                };
                ignored.extend(IGNORED_KEYS.into_iter().filter(is_set));
                let limit = header.get(&["maxTurns"]).and_then(Node::text);
                if limit.is_some_and(|limit| limit.parse::<std::num::NonZeroUsize>().is_err()) {
                    ignored.push("a maxTurns that is not a number");
                }
                let tools = header.get(&["tools"]).map(tool_entries).unwrap_or_default();
                if tools.iter().any(|(name, limit)| name != "Bash" && !limit.is_empty()) {
                    ignored.push("the limits in parentheses on tools other than Bash");
                }
                agents.push(agent(&file, &header, &instruction, source, servers).into());
            }
            Err(problem) => warnings.push(format!("{} is skipped: {problem}", file.display())),
        }
    }
    ignored.sort_unstable();
    ignored.dedup();
    (agents, ignored)
}

/// Returns an agent's settings and its instructions.
fn read_file(file: &Path, within: &Path) -> Result<(Node, String)> {
    let text = read_within(file, within)?;
    if !is_toml(file) {
        return Ok(split_front_matter(&text));
    }
    let settings = read_settings(file)?.unwrap_or(Node::Null);
    let instruction =
        settings.get(&["developer_instructions"]).and_then(Node::text).map(String::from);
    Ok((settings, instruction.ok_or_else(|| Error::usage("it has no `developer_instructions`"))?))
}

fn agent(
    file: &Path,
    header: &Node,
    instruction: &str,
    source: DefinedBy,
    servers: &[ServerConfig],
) -> AgentConfig {
    let text_of =
        |key: &str| header.get(&[key]).and_then(Node::text).filter(|text| !text.trim().is_empty());
    let file_name = file.file_stem().unwrap_or_default().to_string_lossy();
    let first_line =
        instruction.lines().map(|line| line.trim_matches([' ', '#'])).find(|line| !line.is_empty());
    let allowed = header.get(&["tools"]).filter(|tools| **tools != Node::Null).map(tool_names);
    let mut allowed = allowed.filter(|names| names.iter().all(|name| name != "*"));
    let memory_folder = match text_of("memory") {
        Some("user") => Some("~/.claude/agent-memory"),
        Some("project") => Some(".claude/agent-memory"),
        Some("local") => Some(".claude/agent-memory-local"),
        _ => None,
    };
    if let Some(names) = allowed.as_mut().filter(|_| memory_folder.is_some()) {
        names.extend(["Read", "Write", "Edit"].map(String::from));
    }
    let mut withheld = header.get(&["disallowedTools"]).map(tool_names).unwrap_or_default();
    if text_of("sandbox_mode") == Some("read-only") || text_of("permissionMode") == Some("plan") {
        withheld.extend(["Edit".into(), "Write".into()]);
    }
    let is_in = |names: &[String], tool: &str| {
        let tool = if tool == "job" { "run_shell" } else { tool };
        names
            .iter()
            .any(|name| ClaudeTool::named(name).map_or(&**name, |known| known.own_name) == tool)
    };
    let skills = header.get(&["skills"]).map(Node::texts).unwrap_or_default();
    // The first two grant nothing by themselves, since each depends on other tools.
    let is_allowed = |tool: &&str| {
        (["apply_patch", "find_tools"].contains(tool)
            || *tool == "load_skill" && !skills.is_empty()
            || allowed.as_ref().is_none_or(|names| is_in(names, tool)))
            && !is_in(&withheld, tool)
    };
    let mut names =
        [text_of("name").unwrap_or_default(), &file_name].into_iter().map(valid_server_name);
    let name = match names.find(|name| !name.is_empty()) {
        // In its own program, that is the name of a subagent like any other.
        Some(name) if name == MAIN_AGENT => format!("{name}-agent"),
        Some(name) => name,
        None => format!("agent-{}", &text::digest(&*file_name)[..6]),
    };
    let mut instruction = instruction.trim().to_owned();
    if !skills.is_empty() {
        instruction += &format!("\n\nFirst load these skills: {}.", skills.join(", "));
    }
    if let Some(folder) = memory_folder {
        instruction += &format!(
            "\n\nYour notes from earlier work are in {folder}/{name}/MEMORY.md, if that exists. \
             Read them first, and add what you will need again. A relative path starts at the \
             repository's root."
        );
    }
    AgentConfig {
        name,
        name_in_plugin: None,
        source,
        description: text::clip(
            text_of("description").or(first_line).unwrap_or_default().trim(),
            1024,
        )
        .into(),
        instruction: Instruction::Text(instruction),
        model: None,
        max_steps: text_of("maxTurns").and_then(|number| number.parse().ok()),
        tools: ToolName::BUILT_IN
            .into_iter()
            .filter(is_allowed)
            .map(|tool| NamePattern::Exact(tool.into()))
            .collect(),
        commands: header.get(&["tools"]).and_then(allowed_commands),
        servers: allowed_servers(allowed.as_deref(), &withheld, servers),
        hooks: header.get(&["hooks"]).cloned().unwrap_or(Node::Null),
    }
}

/// Returns the commands to which a list of tools limits `Bash`, unless it also has all of it.
fn allowed_commands(tools: &Node) -> Option<Vec<String>> {
    let mut commands = Vec::new();
    for (name, limit) in tool_entries(tools) {
        match (&*name, &*limit) {
            ("*", _) | ("Bash" | "run_shell", "" | "*") => return None,
            ("Bash" | "run_shell", _) => commands.push(match limit.strip_suffix(":*") {
                Some(start) => format!("{} *", start.trim_end()),
                None => limit,
            }),
            _ => {}
        }
    }
    Some(commands).filter(|commands| !commands.is_empty())
}

/// Returns the names in a list of tools, without their parentheses.
fn tool_names(tools: &Node) -> Vec<String> {
    tool_entries(tools).into_iter().map(|(name, _)| name).collect()
}

/// Returns each name in a list of tools, or in one text that joins them, with what it has in parentheses.
fn tool_entries(tools: &Node) -> Vec<(String, String)> {
    let rules = tool_rules_in(tools);
    rules
        .iter()
        .map(|rule| split_rule(rule))
        .map(|(name, limit)| (name.into(), limit.into()))
        .collect()
}

/// Returns the servers and tools that the `mcp__` names allow. weir can only list what is allowed, so a
/// server with any withheld tool is left out whole.
fn allowed_servers(
    allowed: Option<&[String]>,
    withheld: &[String],
    servers: &[ServerConfig],
) -> Option<Vec<(String, Vec<NamePattern>)>> {
    let of_servers = |names: &[String]| {
        let mut found = Vec::new();
        for (server, tool) in
            names.iter().filter(|name| name.starts_with("mcp__")).map(|name| split_mcp_name(name))
        {
            let tools = if tool.is_empty() { Ok(NamePattern::ALL) } else { tool.parse() };
            let named = servers.iter().filter(|known| text::matches_wildcards(server, &known.name));
            for known in named.chain(find_servers(servers, server)) {
                found.push((known.name.clone(), Vec::from_iter(tools.as_ref().ok().cloned())));
            }
        }
        found.dedup();
        found
    };
    let withheld = of_servers(withheld);
    let mut allowed = match allowed {
        Some(names) => of_servers(names),
        None if withheld.is_empty() => return None,
        None => of_servers(&["mcp__*".into()]),
    };
    allowed.retain(|(server, _)| withheld.iter().all(|(other, _)| other != server));
    Some(allowed)
}
