//! The gate's text: the approval prompt, the rules that "always" offers, and the advice on how to
//! allow a call that was denied in a headless run.

use std::path::Path;

use super::Intent;
use crate::{
    policy::{
        AskReason, CallFacts, CallTarget, CommandFacts, PathZone, Rule, RuleSource, RuleTarget,
        SandboxStrength, ShellScript, leading_words,
    },
    protocol::{AskedCall, Question, RAISE_AUTO_APPROVE},
    types::{Access, HostPattern, NamePattern, PathPattern, Tier},
};

/// Builds the approval prompt for the call with this `id`.
pub fn approval_prompt(
    id: &str,
    call: &CallFacts<'_>,
    intent: &Intent,
    reasons: &[AskReason],
) -> Question {
    let destination = match call.target {
        CallTarget::Command(command) => Some(describe_access(command).into()),
        CallTarget::Mcp { host: None, server, .. } => {
            Some(if server.is_tracked { "sandboxed" } else { "unsandboxed, untracked" }.into())
        }
        target => target.host().map(|host| format!("sends to {host}")),
    };
    let mut heading = vec![call.tool.into(), call.tier.to_string(), format!("agent {}", call.role)];
    heading.extend(destination);
    Question {
        call: Some(AskedCall { id: id.into(), tool: call.tool.into() }),
        title: "approve?",
        heading,
        because: reason_texts(intent, reasons),
        caution: intent.caution.clone(),
        preview: intent.preview.clone(),
        always: rules_to_offer(call, reasons),
        takes_reason: true,
    }
}

fn reason_texts(intent: &Intent, reasons: &[AskReason]) -> Vec<String> {
    intent.trigger.iter().cloned().chain(reasons.iter().map(AskReason::to_string)).collect()
}

fn path_rule_target(call: &CallFacts<'_>, path: &Path) -> RuleTarget {
    match call.target {
        CallTarget::Write(_) | CallTarget::Patch { .. } => {
            RuleTarget::Write(PathPattern::literal(path))
        }
        _ => RuleTarget::Read(PathPattern::literal(path)),
    }
}

/// Returns what a rule must allow to remove this reason, if it is about a host, path or variable.
fn rule_target_for(call: &CallFacts<'_>, reason: &AskReason) -> Option<RuleTarget> {
    match reason {
        AskReason::Host(host) => Some(RuleTarget::Host(host.into())),
        AskReason::Path(place) => Some(path_rule_target(call, &place.path)),
        AskReason::Variable(name) => Some(RuleTarget::Variable(name.clone())),
        _ => None,
    }
}

fn describe_access(command: &CommandFacts) -> &'static str {
    match (command.access, command.sandbox) {
        (Access::Host, _) | (_, SandboxStrength::Absent) => "unsandboxed, untracked",
        (Access::Read, _) => "may read the workspace",
        (_, SandboxStrength::Partial) => "may change the workspace and .git, untracked",
        (Access::Write, _) => "may change the workspace",
        (Access::Git, _) => "may change the workspace and .git",
    }
}

/// Returns the choices under "always", narrowest first. Each is one or more rules, one to a line.
/// There are none if no rule could remove any of the reasons.
fn rules_to_offer(call: &CallFacts<'_>, reasons: &[AskReason]) -> Vec<String> {
    let named = Vec::from_iter(reasons.iter().filter_map(|reason| rule_target_for(call, reason)));
    let mut destinations: Vec<Vec<RuleTarget>> = Vec::new();
    if !named.is_empty() && !reasons.contains(&AskReason::ConnectionFromRead) {
        destinations.push(named);
    }
    if let CallTarget::Read(place) | CallTarget::Write(place) = call.target
        && reasons.contains(&AskReason::Path(place.clone()))
        && place.zone != PathZone::SecretFile
    {
        destinations.extend(place.path.parent().map(|folder| vec![path_rule_target(call, folder)]));
    }
    let needs_tool_rule = |reason: &AskReason| {
        matches!(reason, AskReason::Tier(_) | AskReason::NoWorkspace) || reason.needs_command_rule()
    };
    let allow =
        |target| Rule { agent: call.role.rule_scope(), ..Rule::allow(target, RuleSource::Answer) };
    let this_tool = vec![allow(RuleTarget::Tool(NamePattern::Exact(call.tool.into())))];
    let actions: Vec<Vec<Rule>> = match call.target {
        _ if !reasons.iter().any(needs_tool_rule) => Vec::new(),
        CallTarget::Command(command)
            if command.sandbox == SandboxStrength::Absent
                && ShellScript::parse(&command.text).runs_inline_code() =>
        {
            Vec::new()
        }
        CallTarget::Command(command) => {
            let by_words =
                command_rules(command).map(|targets| targets.into_iter().map(allow).collect());
            let by_tool = (!reasons.iter().any(AskReason::needs_command_rule)).then_some(this_tool);
            by_words.into_iter().chain(by_tool).collect()
        }
        CallTarget::Mcp { server, .. } => {
            let whole = RuleTarget::Server(server.name.clone());
            let mut sets = vec![
                this_tool,
                vec![allow(whole.clone())],
                vec![Rule::allow(whole, RuleSource::Answer)],
            ];
            sets.dedup();
            sets
        }
        _ => vec![this_tool],
    };
    let with_action = |destination: Vec<RuleTarget>| {
        let action = actions.first().cloned().unwrap_or_default();
        destination.into_iter().map(allow).chain(action).collect()
    };
    let sets: Vec<Vec<Rule>> = if destinations.is_empty() {
        actions.clone()
    } else {
        destinations.into_iter().map(with_action).collect()
    };
    // A name that the model chose must not make the text parse as a different rule.
    let reads_back =
        |rule: &Rule| rule.to_string().parse::<Rule>().is_ok_and(|read| read.target == rule.target);
    let texts = sets
        .iter()
        .filter(|rules| rules.iter().all(reads_back))
        .map(|rules| rules.iter().map(Rule::to_string).collect::<Vec<_>>().join("\n"));
    let may_raise = call.tier == Tier::SideEffecting
        && !call.target.sends_data_out()
        && matches!(reasons, [AskReason::Tier(_)]);
    texts.chain(may_raise.then(|| RAISE_AUTO_APPROVE.into())).collect()
}

/// Returns a rule target for each part of a command chain, or `None` if rules cannot allow it.
fn command_rules(command: &CommandFacts) -> Option<Vec<RuleTarget>> {
    let script = Some(ShellScript::parse(&command.text)).filter(|script| script.is_plain)?;
    let mut targets = Vec::new();
    for words in script.commands.iter().map(|part| leading_words(part)) {
        let words = Some(words).filter(|words| !words.is_empty())?;
        let target = RuleTarget::Command { words, access: command.access };
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    Some(targets)
}

/// Explains a denial in a headless run: why the call needs approval, and which flags or rules would
/// allow it, if any.
pub fn headless_denial(call: &CallFacts<'_>, intent: &Intent, reasons: &[AskReason]) -> String {
    let because = reason_texts(intent, reasons).join("; ");
    let add_rule = |target| format!("`weir policy {}`", Rule::allow(target, RuleSource::Typed));
    let remedy = |reason: &AskReason| match (reason, call.target) {
        (AskReason::Host(host), _) => Some(format!("--allow-host {}", HostPattern::from(host))),
        (AskReason::Path(place), _)
            if place.zone == PathZone::SecretFile || call.tool == "run_shell" =>
        {
            Some(add_rule(path_rule_target(call, &place.path)))
        }
        (AskReason::Variable(name), _) => Some(add_rule(RuleTarget::Variable(name.clone()))),
        (AskReason::HookOrConfig(path), _) => {
            Some(add_rule(RuleTarget::Write(PathPattern::literal(path))))
        }
        (AskReason::Path(place), _) => {
            let folder = place.path.ancestors().find(|folder| folder.is_dir())?;
            Some(format!("--add-dir {}", folder.display()))
        }
        (_, CallTarget::Command(command)) if reason.needs_command_rule() => {
            Some(Vec::from_iter(command_rules(command)?.into_iter().map(add_rule)).join(" and "))
        }
        (AskReason::NoUndo, _) => Some("free some disk space, or raise `storage.budget`".into()),
        (AskReason::Trifecta, _) => Some("--allow-trifecta".into()),
        (AskReason::NoWorkspace, _) => Some(format!("--allow-tool {}", call.tool)),
        (AskReason::Tier(_), _) => {
            Some(format!("--allow-tool {} (or --auto-approve {})", call.tool, call.tier))
        }
        _ => None,
    };
    // A rule that allows the command also removes the reason about its tier.
    let is_covered = |reason: &&AskReason| {
        matches!(reason, AskReason::Tier(_))
            && reasons
                .iter()
                .any(|other| *other == AskReason::NoWorkspace || other.needs_command_rule())
    };
    let remedies = reasons.iter().filter(|reason| !is_covered(reason)).map(remedy);
    match remedies.collect::<Option<Vec<_>>>() {
        Some(remedies) => format!("{because}. To allow it: {}", remedies.join(" and ")),
        None => format!("{because}. Only a person can approve that, in an interactive session"),
    }
}
