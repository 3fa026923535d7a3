//! Translating one of Claude Code's permission rules, such as `Bash(git push:*)`, to weir's syntax.

use std::path::Path;

use crate::{
    config::{ServerConfig, valid_server_name},
    hooks::ClaudeTool,
    text,
    types::{HostPattern, ToolName},
};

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
            _ if tool.starts_with("mcp__") => self.mcp_target(tool),
            (_, "" | "*") => return Permission::Targets(whole_tools(tool)),
            ("Bash", _)
                if ["run_in_background:", "dangerouslyDisableSandbox:"]
                    .iter()
                    .any(|name| detail.starts_with(name)) =>
            {
                return Permission::Unknown;
            }
            ("Bash", _) => command_target(detail),
            ("Read" | "Grep" | "Glob" | "LS", _) => format!("read {}", self.path(detail)),
            ("Edit" | "Write" | "MultiEdit" | "NotebookEdit", _) => {
                format!("write {}", self.path(detail))
            }
            ("WebFetch", _)
                if let Some(target) = detail.strip_prefix("domain:").and_then(host_target) =>
            {
                target
            }
            ("Agent" | "Task", _) if !detail.contains(':') => {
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

    /// Translates a path, which is written as in `.gitignore` after an anchor.
    fn path(&self, written: &str) -> String {
        let mut path = String::new();
        let mut rest = written.trim_end_matches('/');
        // weir's only wildcard is `*`. Brackets may be a class or part of a name, and it covers both.
        while let Some(start) = rest.find(['?', '[']) {
            let length = if rest[start..].starts_with('[') {
                rest[start..].find(']').unwrap_or(0)
            } else {
                0
            };
            path += &rest[..start];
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

    fn mcp_target(&self, name: &str) -> String {
        let (server, tool) = split_mcp_name(name);
        if let Some((start, _)) = server.split_once('*') {
            return format!("tool {}{start}*", ToolName::MCP_PREFIX);
        }
        let configured = find_server(self.servers, server);
        let namespace =
            configured.map_or_else(|| valid_server_name(server), |found| found.namespace.clone());
        let namespaces = Vec::from_iter(self.servers.iter().map(|server| &server.namespace));
        match tool.split_once('*') {
            _ if ["", "*"].contains(&tool) => {
                format!("server {}", configured.map_or(&namespace, |found| &found.name))
            }
            Some((start, _)) => format!("tool {}{start}*", ToolName::prefix_of(&namespace)),
            None => format!("tool {}", ToolName::of_mcp_tool(&namespace, tool, &namespaces)),
        }
    }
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

/// Finds a server by Claude Code's name for it, whose punctuation may differ from weir's.
pub fn find_server<'a>(servers: &'a [ServerConfig], name: &str) -> Option<&'a ServerConfig> {
    let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let exact = servers.iter().find(|server| server.name == name);
    exact.or_else(|| servers.iter().find(|server| plain(&server.name) == plain(name)))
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
        && words.first().is_some_and(|first| !first.starts_with('-'));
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
