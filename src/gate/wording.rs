//! What the gate says: the question, what "always" could mean, and how to allow a call that nobody could approve.

use std::path::Path;

use super::Intent;
use crate::{
    policy::{
        CallFacts, Command, Reach, Reason, Rule, Script, Source, Strength, Target, Zone,
        leading_words,
    },
    protocol::{AskedCall, Question, RAISE_THRESHOLD},
    types::{Access, HostPattern, NamePattern, Tier},
};

pub fn question(id: &str, call: &CallFacts<'_>, intent: &Intent, reasons: &[Reason]) -> Question {
    let destination = match call.reach {
        Reach::Command(command) => Some(confinement(command).into()),
        Reach::Mcp { host: None, server, .. } => {
            Some(if server.is_tracked { "confined" } else { "unconfined, untracked" }.into())
        }
        reach => reach.host().map(|host| format!("sends to {host}")),
    };
    Question {
        call: Some(AskedCall { id: id.into(), tool: call.tool.into() }),
        title: "approve?",
        heading: [call.tool.into(), call.tier.to_string(), format!("agent {}", call.role)]
            .into_iter()
            .chain(destination)
            .collect(),
        because: because(intent, reasons),
        caution: intent.caution.clone(),
        preview: intent.preview.clone(),
        always: choices(call, reasons),
        takes_reason: true,
    }
}

fn because(intent: &Intent, reasons: &[Reason]) -> Vec<String> {
    intent.occasion.clone().into_iter().chain(reasons.iter().map(Reason::to_string)).collect()
}

fn place_target(call: &CallFacts<'_>, path: &Path) -> Target {
    match call.reach {
        Reach::Write(_) => Target::Write(path.into()),
        _ => Target::Read(path.into()),
    }
}

/// What a rule would have to name to answer this reason, if it is about a destination.
fn target_of(call: &CallFacts<'_>, reason: &Reason) -> Option<Target> {
    match reason {
        Reason::Host(host) => Some(Target::Host(host.into())),
        Reason::Place(place) => Some(place_target(call, &place.path)),
        Reason::Variable(name) => Some(Target::Variable(name.clone())),
        _ => None,
    }
}

fn confinement(command: &Command) -> &'static str {
    match (command.access, command.sandbox) {
        (Access::Host, _) | (_, Strength::Absent) => "unconfined, untracked",
        (Access::Read, _) => "may read the workspace",
        (_, Strength::Partial) => "may change the workspace and .git, untracked",
        (Access::Write, _) => "may change the workspace",
        (Access::Git, _) => "may change the workspace and .git",
    }
}

/// Narrowest first. There are none for a call that is only held, since no rule lifts a hold.
fn choices(call: &CallFacts<'_>, reasons: &[Reason]) -> Vec<String> {
    let named = Vec::from_iter(reasons.iter().filter_map(|reason| target_of(call, reason)));
    let mut destinations: Vec<Vec<Target>> = Vec::new();
    if !named.is_empty() && !reasons.contains(&Reason::ConnectionFromRead) {
        destinations.push(named);
    }
    if let Reach::Read(place) | Reach::Write(place) = call.reach
        && reasons.contains(&Reason::Place(place.clone()))
        && place.zone != Zone::SecretFile
    {
        destinations.extend(place.path.parent().map(|folder| vec![place_target(call, folder)]));
    }
    let is_unnamed = reasons
        .iter()
        .any(|reason| matches!(reason, Reason::Tier(_) | Reason::NoWorkspace | Reason::Unconfined));
    let own =
        |target: Target| Rule { agent: call.role.scope(), ..Rule::allow(target, Source::Answer) };
    let this_tool = vec![own(Target::Tool(NamePattern::Exact(call.tool.into())))];
    let actions: Vec<Vec<Rule>> = match call.reach {
        _ if !is_unnamed => Vec::new(),
        Reach::Command(command)
            if command.sandbox == Strength::Absent
                && Script::parse(&command.text).runs_inline_code() =>
        {
            Vec::new()
        }
        Reach::Command(command) => {
            let by_words =
                command_rules(command).map(|targets| targets.into_iter().map(own).collect());
            by_words
                .into_iter()
                .chain((!reasons.contains(&Reason::Unconfined)).then_some(this_tool))
                .collect()
        }
        Reach::Mcp { server, .. } => {
            let whole = Target::Server(server.name.clone());
            let mut sets =
                vec![this_tool, vec![own(whole.clone())], vec![Rule::allow(whole, Source::Answer)]];
            sets.dedup();
            sets
        }
        _ => vec![this_tool],
    };
    let with_action = |destination: Vec<Target>| {
        destination
            .into_iter()
            .map(own)
            .chain(actions.first().cloned().unwrap_or_default())
            .collect()
    };
    let sets: Vec<Vec<Rule>> = if destinations.is_empty() {
        actions.clone()
    } else {
        destinations.into_iter().map(with_action).collect()
    };
    // A name that the model chose must not read back as some other rule.
    let reads_back =
        |rule: &Rule| rule.to_string().parse::<Rule>().is_ok_and(|read| read.target == rule.target);
    let texts = sets
        .iter()
        .filter(|rules| rules.iter().all(reads_back))
        .map(|rules| rules.iter().map(Rule::to_string).collect::<Vec<_>>().join("\n"));
    let may_raise = call.tier == Tier::SideEffecting
        && !call.reach.is_outward()
        && matches!(reasons, [Reason::Tier(_)]);
    texts.chain(may_raise.then(|| RAISE_THRESHOLD.into())).collect()
}

/// A rule for each part of the chain, if rules can cover it at all.
fn command_rules(command: &Command) -> Option<Vec<Target>> {
    let script = Some(Script::parse(&command.text)).filter(|script| script.is_plain)?;
    let mut targets = Vec::new();
    for words in script.commands.iter().map(|part| leading_words(part)) {
        let target = Target::Command {
            words: Some(words).filter(|words| !words.is_empty())?,
            access: command.access,
        };
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    Some(targets)
}

/// Why a call would ask, and the flags or rules that would let it run where there are any.
pub fn unattended(call: &CallFacts<'_>, intent: &Intent, reasons: &[Reason]) -> String {
    let because = because(intent, reasons).join("; ");
    let saved = |target: Target| Rule::allow(target, Source::Typed).to_string();
    let remedy = |reason: &Reason| match (reason, call.reach) {
        (Reason::Host(host), _) => Some(format!("--allow-host {}", HostPattern::from(host))),
        (Reason::Place(place), _) if place.zone == Zone::SecretFile || call.tool == "run_shell" => {
            Some(format!("`weir policy {}`", saved(place_target(call, &place.path))))
        }
        (Reason::Variable(name), _) => {
            Some(format!("`weir policy {}`", saved(Target::Variable(name.clone()))))
        }
        (Reason::Steering(path), _) => {
            Some(format!("`weir policy {}`", saved(Target::Write(path.clone()))))
        }
        (Reason::Place(place), _) => Some(format!(
            "--add-dir {}",
            place.path.ancestors().find(|folder| folder.is_dir())?.display()
        )),
        (Reason::Unconfined, Reach::Command(command)) => Some(
            command_rules(command)?
                .into_iter()
                .map(|target| format!("`weir policy {}`", saved(target)))
                .collect::<Vec<_>>()
                .join(" and "),
        ),
        (Reason::NoUndo, _) => Some("free some disk space, or raise `storage.budget`".into()),
        (Reason::Trifecta, _) => Some("--allow-trifecta".into()),
        (Reason::NoWorkspace, _) => Some(format!("--allow-tool {}", call.tool)),
        (Reason::Tier(_), _) => {
            Some(format!("--allow-tool {} (or --auto-approve {})", call.tool, call.tier))
        }
        _ => None,
    };
    // A rule that names the command also answers for its tier.
    let is_answered = |reason: &&Reason| {
        matches!(reason, Reason::Tier(_))
            && reasons.iter().any(|other| matches!(other, Reason::Unconfined | Reason::NoWorkspace))
    };
    match reasons
        .iter()
        .filter(|reason| !is_answered(reason))
        .map(remedy)
        .collect::<Option<Vec<_>>>()
    {
        Some(remedies) => format!("{because}. To allow it: {}", remedies.join(" and ")),
        None => format!("{because}. Only a person can approve that, in the REPL"),
    }
}
