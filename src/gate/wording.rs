//! The gate's text: the approval prompt, the rules that "always" offers, and the advice on how to
//! allow a call that was denied in a headless run.

use std::{collections::BTreeSet, path::Path};

use super::Intent;
use crate::{
    config::{AutoApprove, MAIN_AGENT},
    policy::{
        AskReason, CallFacts, CallTarget, CommandFacts, PathZone, Rule, RuleSource, RuleTarget,
        SandboxStrength, ShellScript, leading_words,
    },
    protocol::{AskedCall, Preview, Question, RAISE_AUTO_APPROVE},
    text,
    types::{Access, DiffLine, HostPattern, NamePattern, PathPattern, Tier},
};

/// Builds the approval prompt for the call with this `id`.
pub fn approval_prompt(
    id: &str,
    call: &CallFacts<'_>,
    intent: &Intent,
    reasons: &[AskReason],
) -> Question {
    let mut heading = vec![question_about(call, intent)];
    if call.role.parent.is_some() || call.role.agent.name != MAIN_AGENT {
        heading.push(format!("agent {}", call.role));
    }
    match call.target {
        CallTarget::Command(command) => heading.push(describe_access(command).into()),
        CallTarget::Mcp { host, server, contract, .. } => {
            heading.extend(contract.called_as.map(|name| format!("for {name}")));
            let place = if server.is_tracked {
                "runs in the sandbox"
            } else {
                "runs outside the sandbox, unwatched"
            };
            heading.extend([
                describe_tier(call.tier).into(),
                host.as_ref().map_or(place.into(), |host| format!("sends to {host}")),
            ])
        }
        CallTarget::Web { host, .. } => heading.push(format!("sends to {host}")),
        _ => {}
    }
    let in_plain_words = |reason: &AskReason| match (reason, call.target) {
        (AskReason::Tier(AutoApprove::None), _) => {
            "you have told weir to ask before every call".into()
        }
        (AskReason::Tier(_), CallTarget::Write(_) | CallTarget::Patch { .. }) => {
            "weir asks before it changes files".into()
        }
        (AskReason::Tier(_), CallTarget::Command(command)) if command.is_tracked() => {
            let changed =
                if command.access == Access::Git { "git's history or index" } else { "files" };
            format!("weir asks before a command changes {changed}")
        }
        (AskReason::Tier(_), _) if call.tier == Tier::Destructive => {
            "weir asks before a call that it may be unable to undo".into()
        }
        (AskReason::Tier(_), _) => "weir asks before a call that may make changes".into(),
        (reason, _) => reason.to_string(),
    };
    let is_routine = matches!(reasons, [AskReason::Tier(_)])
        && call.tier < Tier::Destructive
        && intent.trigger.is_none();
    Question {
        call: Some(AskedCall { id: id.into(), tool: call.tool.into(), is_routine }),
        title: "approve?",
        heading,
        because: intent.trigger.iter().cloned().chain(reasons.iter().map(in_plain_words)).collect(),
        caution: intent.caution.clone(),
        description: intent.description.clone(),
        preview: intent.preview.clone(),
        can_be_split: false,
        always: rules_to_offer(call, reasons),
        takes_reason: true,
    }
}

/// Asks about a call in a few words, such as "Edit cart.py?".
fn question_about(call: &CallFacts<'_>, intent: &Intent) -> String {
    let name_of =
        |path: &Path| path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
    match (call.target, &intent.preview) {
        (CallTarget::Write(_) | CallTarget::Patch { .. }, Preview::Diff(lines)) => {
            question_about_edits(lines)
        }
        (CallTarget::Write(place), _) => format!("Change {}?", name_of(&place.path)),
        (CallTarget::Patch { .. }, _) => "Apply this patch?".into(),
        (CallTarget::Read(place), _) => format!("Read {}?", name_of(&place.path)),
        (CallTarget::Command(_), _) if call.tool == "job" => "Type this into a running job?".into(),
        (CallTarget::Command(_), _) => "Run this command?".into(),
        (CallTarget::Connect { host, .. }, _) => format!("Let this command connect to {host}?"),
        (CallTarget::ContentLoss(path), _) => format!("Destroy the content of {}?", name_of(path)),
        (CallTarget::HookOrConfig(path), _) => {
            format!("Let this command change {}?", name_of(path))
        }
        (CallTarget::Variable(name), _) => format!("Give this command the variable {name}?"),
        (CallTarget::Web { .. }, _) => "Fetch this page?".into(),
        (CallTarget::Mcp { .. } | CallTarget::Internal, _) => format!("Call {}?", call.tool),
    }
}

/// Asks about the changes in a diff, which has a heading such as "edit cart.py" for each.
pub fn question_about_edits(lines: &[DiffLine]) -> String {
    let headings = Vec::from_iter(
        lines.iter().filter(|line| matches!(line, DiffLine::Heading(_))).map(DiffLine::text),
    );
    match headings[..] {
        [only] => format!("{}{}?", only[..1].to_uppercase(), &only[1..]),
        _ => {
            let files = BTreeSet::from_iter(
                headings.iter().filter_map(|heading| heading.split_once(' ')).map(|(_, file)| file),
            );
            format!(
                "Make {} changes to {}?",
                headings.len(),
                text::short_list(&Vec::from_iter(files.into_iter().map(String::from)))
            )
        }
    }
}

fn describe_tier(tier: Tier) -> &'static str {
    match tier {
        Tier::ReadOnly => "only reads",
        Tier::SideEffecting => "may make changes",
        Tier::Destructive => "may destroy data",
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
        (Access::Host, _) | (_, SandboxStrength::Absent) => "runs outside the sandbox, unwatched",
        (Access::Read, _) => "may read the workspace",
        (_, SandboxStrength::Partial) => "may change the workspace and .git, unwatched",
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
