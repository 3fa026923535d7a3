//! Translating one of Claude Code's permission rules, such as `Bash(git push:*)`, to weir's syntax.

use std::path::Path;

use crate::{
    config::{ServerConfig, valid_server_name},
    hooks::ClaudeTool,
    text,
    types::{HostPattern, ToolName},
};

/// How a rule starts that is about a parameter of a subagent, and not about a plugin's agent.
const AGENT_PARAMETERS: [&str; 4] =
    ["model:", "isolation:", "run_in_background:", "subagent_type:"];

/// What a permission rule is about, in weir's terms.
#[derive(Debug, PartialEq, Eq)]
pub enum Permission {
    /// The targets of rules, such as `command git push`. There are none for a tool that weir lacks.
    Targets(Vec<String>),
    /// The subagents whose names match.
    Agent(String),
    /// The skills whose names match.
    Skill(String),
    /// Something that weir's rules cannot say.
    Unknown,
}

/// What the paths and names in a permission rule refer to.
pub struct PermissionContext<'a> {
    /// Where a relative path starts.
    pub project: &'a Path,
    /// Where a path with one leading slash starts.
    pub settings_folder: &'a Path,
    pub servers: &'a [ServerConfig],
}

impl PermissionContext<'_> {
    /// Translates a rule. Where weir cannot say exactly the same, the targets cover more.
    pub fn translate(&self, rule: &str) -> Permission {
        let (tool, detail) = split_rule(rule);
        if is_miswritten(tool) {
            return Permission::Unknown;
        }
        let target = match (tool, detail) {
            _ if tool.starts_with("mcp__") => return Permission::Targets(self.mcp_targets(tool)),
            (_, "" | "*") => return Permission::Targets(whole_tools(tool)),
            ("Bash", _)
                if ["run_in_background:", "dangerouslyDisableSandbox:"]
                    .iter()
                    .any(|name| detail.starts_with(name)) =>
            {
                return Permission::Unknown;
            }
            ("Bash", _) => command_target(detail),
            _ if has_shell_syntax(detail) => return Permission::Unknown,
            ("Read" | "Grep" | "Glob" | "LS", _) => format!("read {}", self.path(detail)),
            ("Edit" | "Write" | "MultiEdit" | "NotebookEdit", _) => {
                format!("write {}", self.path(detail))
            }
            ("WebFetch", _)
                if let Some(target) = detail.strip_prefix("domain:").and_then(host_target) =>
            {
                target
            }
            ("Agent" | "Task", _)
                if !AGENT_PARAMETERS.iter().any(|name| detail.starts_with(name)) =>
            {
                return Permission::Agent(detail.into());
            }
            ("Skill", _) => {
                return Permission::Skill(
                    detail.trim_end_matches(" *").trim_end_matches(":*").into(),
                );
            }
            _ if ClaudeTool::named(tool).is_none() && !tool.contains('*') => {
                return Permission::Targets(Vec::new());
            }
            _ => return Permission::Unknown,
        };
        Permission::Targets(vec![target])
    }

    /// Returns the targets of a rule. If weir has none that say the same, they cover its whole tool.
    pub fn targets_or_whole_tool(&self, rule: &str) -> Vec<String> {
        match self.translate(rule) {
            Permission::Targets(targets) => targets,
            _ => whole_tools(split_rule(rule).0),
        }
    }

    /// Returns what a rule about a path also covers in Claude Code: the same relative path from the
    /// folder `start`, and whatever a link of that name leads to.
    pub fn further_path_targets(&self, rule: &str, start: &Path) -> Vec<String> {
        let Permission::Targets(targets) =
            PermissionContext { project: start, ..*self }.translate(rule)
        else {
            return Vec::new();
        };
        let at_any_depth = format!("{}/**/", start.display());
        let mut further = Vec::new();
        for target in targets {
            let Some((kind @ ("read" | "write"), path)) = target.split_once(' ') else { continue };
            let Some(name) = path.strip_prefix(&at_any_depth) else {
                further.extend((start != self.project).then_some(target));
                continue;
            };
            // weir matches real paths, and resolves only the part of a rule before its wildcard.
            let links =
                [self.project, start].map(|folder| folder.join(name.trim_end_matches("/**")));
            for link in links.iter().filter(|link| link.is_symlink()) {
                further.push(format!("{kind} {}", link.display()));
            }
        }
        further
    }

    /// Translates a path, which is written as in `.gitignore` after an anchor.
    fn path(&self, written: &str) -> String {
        let mut path = String::new();
        let unescaped = written.replace('\\', "");
        let mut rest = unescaped.trim_end_matches('/');
        // weir's only wildcard is `*`. Brackets may be a class or part of a name, and it covers both.
        while let Some(start) = rest.find(['?', '[']) {
            let length = if rest[start..].starts_with('[') {
                rest[start..].find(']').unwrap_or(0)
            } else {
                0
            };
            path += &rest[..start];
            let name = rest[start..].split('/').next().unwrap_or_default();
            // As a class, `[id]` would stand for a name of one letter, so it is a web route's folder.
            if path.ends_with('/') && name.len() == length + 1 && length > 0 && !name.contains('-')
            {
                path += name;
                rest = &rest[start + name.len()..];
                continue;
            }
            path += if path.ends_with('*') { "" } else { "*" };
            rest = rest[start + length + 1..].trim_start_matches('*');
        }
        path += rest;
        let is_one_name =
            !path.trim_end_matches("/**").contains('/') && !path.starts_with("./") && path != ".";
        let absolute = match path.strip_prefix('/') {
            _ if path == "~" || path.starts_with("~/") => return path,
            Some(absolute) if absolute.starts_with('/') => absolute.into(),
            Some(inner) => self.settings_folder.join(inner),
            None if is_one_name && path != "**" => self.project.join("**").join(&path),
            None => self.project.join(path.trim_start_matches("./")),
        };
        absolute.display().to_string()
    }

    fn mcp_targets(&self, name: &str) -> Vec<String> {
        let (server, tool) = split_mcp_name(name);
        let namespaces = Vec::from_iter(self.servers.iter().map(|server| &server.namespace));
        let target = |name: &str, namespace: &str| match tool.split_once('*') {
            _ if ["", "*"].contains(&tool) => format!("server {name}"),
            Some((start, _)) => format!("tool {}{start}*", ToolName::prefix_of(namespace)),
            None => format!("tool {}", ToolName::of_mcp_tool(namespace, tool, &namespaces)),
        };
        if let Some((start, _)) = server.split_once('*') {
            return vec![format!("tool {}{start}*", ToolName::MCP_PREFIX)];
        }
        let configured = find_servers(self.servers, server);
        if configured.is_empty() {
            let name = valid_server_name(server);
            return vec![target(&name, &name)];
        }
        configured.iter().map(|found| target(&found.name, &found.namespace)).collect()
    }
}

/// Whether a path has a variable or a choice in braces, which would be taken for part of a name.
fn has_shell_syntax(path: &str) -> bool {
    let in_braces = path.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    path.starts_with('$') && path.contains('/')
        || in_braces.is_some_and(|(inner, _)| inner.contains(','))
}

/// Whether this cannot be the name of a tool, or is a slip of the pen for one that rules often name.
fn is_miswritten(tool: &str) -> bool {
    const COMMON: [&str; 5] = ["Bash", "Read", "Edit", "Write", "WebFetch"];
    if tool.contains(['(', ')', ' ', ',']) {
        return true;
    }
    if tool.starts_with("mcp__") {
        let (server, _) = split_mcp_name(tool);
        return !server.contains('*') && valid_server_name(server).is_empty();
    }
    !tool.contains('*')
        && ClaudeTool::named(tool).is_none()
        && (!tool.starts_with(char::is_uppercase) || text::typo_of(tool, &COMMON).is_some())
}

/// Splits `Tool(detail)` into its two parts. The detail is empty if there is none.
pub fn split_rule(rule: &str) -> (&str, &str) {
    let parts = rule.trim().strip_suffix(')').and_then(|rule| rule.split_once('('));
    parts.map_or((rule.trim(), ""), |(tool, detail)| (tool.trim(), detail.trim()))
}

/// Splits `mcp__SERVER__TOOL` into its two names. The tool's is empty if there is none.
pub fn split_mcp_name(name: &str) -> (&str, &str) {
    let name = name.trim_start_matches("mcp__");
    name.split_once("__").unwrap_or((name, ""))
}

/// Finds the servers that Claude Code knows by `name`, whose punctuation may differ from weir's.
/// Several projects may each have one.
pub fn find_servers<'a>(servers: &'a [ServerConfig], name: &str) -> Vec<&'a ServerConfig> {
    let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let mut found =
        Vec::from_iter(servers.iter().filter(|server| plain(&server.known_as) == plain(name)));
    if found.iter().any(|server| server.known_as == name) {
        found.retain(|server| server.known_as == name);
    }
    found
}

/// Returns the target for a domain, or for all that end alike if it has a wildcard in the middle.
pub fn host_target(domain: &str) -> Option<String> {
    let domain = domain.trim().trim_end_matches('.');
    let pattern: HostPattern = match domain.rsplit_once('*') {
        Some((_, end)) => {
            end.split_once('.').map_or("*".into(), |(_, end)| format!("*.{end}")).parse().ok()?
        }
        None => domain.parse().ok()?,
    };
    Some(format!("host {pattern}"))
}

/// Returns the targets for a rule that names only a tool, or a pattern for tools.
fn whole_tools(name: &str) -> Vec<String> {
    let is_named = |tool: &&ClaudeTool| {
        tool.names.iter().any(|known| text::matches_wildcards(name, known))
            || name == "Edit" && tool.own_name == "write_file"
    };
    match name {
        "*" => vec!["tool *".into()],
        "NotebookEdit" => vec!["write **/*.ipynb".into()],
        _ => ClaudeTool::all()
            .iter()
            .filter(is_named)
            .map(|tool| format!("tool {}", tool.own_name))
            .collect(),
    }
}

fn command_target(written: &str) -> String {
    match written.strip_suffix(":*").or(written.strip_suffix(" *")) {
        Some(start) => prefix_target(&Vec::from_iter(start.split_whitespace())),
        None => format!("command '{written}'"),
    }
}

/// Returns the target for the commands that start with these words.
pub fn prefix_target(words: &[&str]) -> String {
    let is_plain = words.iter().all(|word| text::is_plain_word(word))
        && words.first().is_some_and(|first| !first.starts_with('-') && !first.contains('='));
    if is_plain {
        format!("command {}", words.join(" "))
    } else {
        format!("command '{} *'", words.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_rule_has_its_target() {
        let context = PermissionContext {
            project: "/p".as_ref(),
            settings_folder: "/s".as_ref(),
            servers: &[],
        };
        for (rule, target) in [
            ("Bash", "tool run_shell"),
            ("Bash(git push:*)", "command git push"),
            ("Bash(chmod :*)", "command chmod"),
            ("Bash(git push *)", "command git push"),
            ("Bash(rm -rf ~:*)", "command 'rm -rf ~ *'"),
            ("Bash(env)", "command 'env'"),
            ("Read(.env)", "read /p/**/.env"),
            ("Read(./.env.*)", "read /p/.env.*"),
            ("Read(./secrets/**)", "read /p/secrets/**"),
            ("Read(secrets/**)", "read /p/**/secrets/**"),
            ("Read(config/key?.[ab])", "read /p/config/key*.*"),
            ("Edit(/docs/)", "write /s/docs"),
            ("Edit(//etc/hosts)", "write /etc/hosts"),
            ("Read(~/.aws/**)", "read ~/.aws/**"),
            ("WebFetch(domain:*.a.test)", "host *.a.test"),
            ("WebFetch(domain:api.*.a.test)", "host *.a.test"),
            ("mcp__db", "server db"),
            ("mcp__db__drop", "tool mcp_db_drop"),
            ("mcp__db__drop_*", "tool mcp_db_drop_*"),
            ("mcp__*", "tool mcp_*"),
        ] {
            assert_eq!(context.translate(rule), Permission::Targets(vec![target.into()]), "{rule}");
        }
    }
}
