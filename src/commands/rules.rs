//! `allow`, `deny`, `rules` and `revoke`, for `/policy` and for `weir policy`.

use super::mcp::{ToolLookup, look_up_tool};
use crate::{
    commands::table::GivenIn,
    config::check_tool,
    engine::Conversation,
    error::{Error, Result},
    gate::Rulebook,
    policy::{Rule, RuleEffect, RuleSource, RuleTarget},
    protocol::RuleLifetime,
    render::{Report, Tone},
    text,
    types::{Host, HostPattern, NamePattern, ToolName},
};

/// Reads a rule from the words after its `effect`, which is `allow` or `deny`. A flag at their end
/// says how long it lasts.
pub fn parse(effect: &str, words: &[String], given_in: GivenIn) -> Result<Rule> {
    let words = Vec::from_iter([effect].into_iter().chain(words.iter().map(String::as_str)));
    // Only at the end, since a rule's command may have a flag of that name.
    let (words, lifetime) = match (words.as_slice(), given_in) {
        ([words @ .., "--everywhere"], _) => (words, RuleLifetime::Everywhere),
        ([words @ .., "--save"], GivenIn::Repl) | (words, GivenIn::CommandLine) => {
            (words, RuleLifetime::Project)
        }
        (words, GivenIn::Repl) => (words, RuleLifetime::Session),
    };
    let rule: Rule = with_kind(words)?.parse()?;
    if let RuleTarget::Tool(pattern) = &rule.target {
        check_tool(pattern)?;
    }
    Ok(Rule { lifetime, ..rule })
}

/// Returns the wire name of the one MCP tool that the rule is about, if it is about one.
pub fn mcp_tool_of(rule: &Rule) -> Option<ToolName> {
    match &rule.target {
        RuleTarget::Tool(exact @ NamePattern::Exact(_)) => {
            Some(exact.stem()).filter(ToolName::is_mcp)
        }
        _ => None,
    }
}

/// Puts a rule into effect, unless it names a tool that does not exist.
pub fn add(conversation: &Conversation, rule: Rule) -> Result<Report> {
    let rule = conversation.project.rulebook.resolve(rule)?;
    let mut report = Report::default()
        .line([(Tone::Strong, rule.to_string()), (Tone::Faint, format!(" · {}", rule.lifetime))]);
    if let Some(name) = mcp_tool_of(&rule) {
        match look_up_tool(conversation, &name)? {
            ToolLookup::Found(_) => {}
            // It must be possible to deny a tool before its server ever runs.
            ToolLookup::Unverified(reason) if rule.effect == RuleEffect::Deny => {
                let warning =
                    "⚠ weir could not check this name, and a misspelt one denies nothing:";
                report = report.text(Tone::Warn, format!("{warning} {reason}"));
            }
            ToolLookup::Absent(reason) | ToolLookup::Unverified(reason) => return Err(reason),
        }
    }
    conversation.project.rulebook.add(rule)?;
    Ok(report)
}

/// Joins a rule's words, and adds the kind of target if the user left it out, as in `allow
/// mcp_docs_*`, `allow docs.rs` or `allow git commit`.
fn with_kind(words: &[&str]) -> Result<String> {
    const KINDS: [&str; 7] = ["tool", "server", "command", "host", "read", "write", "env"];
    // A path or a pattern is taken as it was typed, since white space and quotes count in it.
    let typed = words.join(" ");
    if let Ok(Rule { target: RuleTarget::Read(path) | RuleTarget::Write(path), .. }) = typed.parse()
        && !path.to_string().starts_with(['"', '\''])
    {
        return Ok(typed);
    }
    if let Ok(Rule { target: RuleTarget::CommandPattern(_), .. }) = typed.parse()
        && typed.contains('*')
    {
        return Ok(typed);
    }
    let words = typed.split_ascii_whitespace();
    let words: Vec<&str> = words.map(|word| word.trim_matches(['"', '\''])).collect();
    let names_agent = words.get(1).is_some_and(|word| word.starts_with("agent:"));
    let (head, target) = words.split_at(words.len().min(1 + usize::from(names_agent)));
    let likely_words: &[&str] = if target.len() == 1 { &ToolName::BUILT_IN } else { &KINDS };
    let kind = match target {
        [] => "",
        [first, ..] if KINDS.contains(&first.split(':').next().unwrap_or_default()) => "",
        [only] if ToolName::from(*only).is_mcp() || ToolName::BUILT_IN.contains(only) => "tool",
        [only] if only.contains(['.', ':']) && !only.contains('/') => "host",
        [only] if let Some(host) = only.parse().ok().as_ref().and_then(Host::of) => {
            return Ok(format!("{} host {}", head.join(" "), HostPattern::from(&host)));
        }
        [first, ..] if let Some(meant) = text::typo_of(first, likely_words) => {
            return Err(Error::usage(format!("did you mean `{meant}`?"))
                .hint(format!("For a program of that name, write `command {first}`.")));
        }
        _ => "command",
    };
    Ok(format!("{} {kind} {}", head.join(" "), target.join(" ")))
}

/// Lists the rules with their numbers, and says where each comes from or how long it lasts.
pub fn list(rulebook: &Rulebook) -> Report {
    let rules = rulebook.rules();
    if rules.is_empty() {
        return Report::plain("There are no rules.");
    }
    Report::default().table(rules.iter().enumerate().map(|(index, rule)| {
        let from = match rule.source {
            _ if rulebook.is_for_replaced_server(rule) => "inactive: its server has changed".into(),
            RuleSource::Managed => "from the managed policy".into(),
            RuleSource::Config => "from the config".into(),
            RuleSource::OtherAgent => format!("from {}", rule.file.as_deref().unwrap_or_default()),
            RuleSource::Flag => "from the command line".into(),
            RuleSource::Typed | RuleSource::Answer => rule.lifetime.to_string(),
        };
        let tone = if rule.effect == RuleEffect::Allow { Tone::Plain } else { Tone::Warn };
        [(Tone::Faint, (index + 1).to_string()), (tone, rule.to_string()), (Tone::Faint, from)]
    }))
}

/// Removes the rule that has this number in [`list`].
pub fn revoke(rulebook: &Rulebook, number: &str) -> Result<Report> {
    let index = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
    let rule = index.and_then(|index| rulebook.rules().into_iter().nth(index));
    let rule = rule.ok_or_else(|| {
        Error::usage(format!(
            "there is no rule {number}; `/policy rules` or `weir policy rules` lists their numbers"
        ))
    })?;
    rulebook.revoke(&rule).map(|()| Report::plain(format!("Revoked: {rule}")))
}

/// Says in plain words what a choice under "always" would allow, and to whom. `rules` has one rule on
/// each line.
pub fn explain_rules(rules: &str) -> String {
    match rules.lines().find_map(|line| line.parse::<Rule>().ok()).map(|rule| rule.agent) {
        Some(Some(agent)) => format!("{}, for the agent {agent}", explain_targets(rules)),
        Some(None) => format!("{}, for any agent", explain_targets(rules)),
        None => "every edit, and every command that changes only the workspace".into(),
    }
}

/// Says in plain words what `rules` are about.
pub fn explain_targets(rules: &str) -> String {
    let explain = |rule: Rule| match rule.target {
        RuleTarget::Tool(tool) if tool.matches("run_shell") => {
            "every sandboxed command, even one that rewrites git's history".into()
        }
        RuleTarget::Tool(tool) => format!("every call of {tool}"),
        RuleTarget::Server(server) => format!("every tool of {server}"),
        RuleTarget::Command { words, .. } => {
            format!("commands that start with `{}`", words.join(" "))
        }
        RuleTarget::CommandPattern(pattern) => format!("commands like `{pattern}`"),
        RuleTarget::Host(host) => format!("connections to {host}"),
        RuleTarget::Read(path) => format!("reading {path}"),
        RuleTarget::Write(path) => format!("writing {path}"),
        RuleTarget::Variable(name) => format!("the variable {name} in commands"),
    };
    Vec::from_iter(rules.lines().filter_map(|line| line.parse().ok()).map(explain)).join(" and ")
}
