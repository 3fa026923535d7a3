//! What the gate says: the question, what "always" could mean, and how to allow a call that nobody could approve.

use std::fmt;

use super::Intent;
use crate::{
    config::{HostPattern, NamePattern, Threshold},
    event::{Question, Tier},
    policy::{Call, Reach, Reason, Target, Zone},
};

/// A standing permission, for the rest of the session.
#[derive(Debug)]
pub enum Grant {
    Rules(Vec<Target>),
    Threshold(Threshold),
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rules(targets) => write!(
                f,
                "allow {}",
                targets.iter().map(Target::to_string).collect::<Vec<_>>().join(" and ")
            ),
            Self::Threshold(threshold) => write!(f, "raise auto_approve to {threshold}"),
        }
    }
}

pub fn question(
    call: &Call<'_>,
    intent: &Intent,
    reasons: &[Reason],
    grants: &[Grant],
) -> Question {
    let destination = match call.reach {
        Reach::Command(_) | Reach::Mcp { host: None, .. } => Some("unconfined, untracked".into()),
        reach => reach.host().map(|host| format!("sends to {host}")),
    };
    Question {
        title: "approve?",
        heading: [call.tool.into(), call.tier.to_string(), format!("agent {}", call.agent)]
            .into_iter()
            .chain(destination)
            .collect(),
        because: reasons.iter().map(Reason::to_string).collect(),
        preview: intent.preview.clone(),
        always: grants.iter().map(Grant::to_string).collect(),
        takes_reason: true,
    }
}

/// Narrowest first. There are none for a call that is only held, since no rule lifts a hold.
pub fn grants(call: &Call<'_>, reasons: &[Reason]) -> Vec<Grant> {
    let for_place = |path: &std::path::Path| match call.reach {
        Reach::Write(_) => Target::Write(path.into()),
        _ => Target::Read(path.into()),
    };
    let destinations: Vec<Target> =
        match reasons.iter().find(|reason| matches!(reason, Reason::Host(_) | Reason::Place(_))) {
            Some(Reason::Host(host)) => vec![Target::Host(host.into())],
            Some(Reason::Place(place)) => {
                let folder = place.path.parent().filter(|_| place.zone == Zone::Outside);
                [&*place.path].into_iter().chain(folder).map(for_place).collect()
            }
            _ => Vec::new(),
        };
    let is_above_threshold =
        reasons.iter().any(|reason| matches!(reason, Reason::Tier(_) | Reason::NoWorkspace));
    let this_tool = Target::Tool(NamePattern::Exact(call.tool.into()));
    let actions = match call.reach {
        _ if !is_above_threshold => Vec::new(),
        Reach::Command(command) => vec![Target::Command(command.clone()), this_tool],
        Reach::Mcp { tool, .. } => {
            vec![Target::McpTool(tool.clone()), Target::McpServer(tool.server.clone())]
        }
        Reach::Read(_) | Reach::Write(_) | Reach::Web { .. } => vec![this_tool],
    };
    if !destinations.is_empty() {
        let with_action = |destination| {
            Grant::Rules([destination].into_iter().chain(actions.first().cloned()).collect())
        };
        return destinations.into_iter().map(with_action).collect();
    }
    let raise = (is_above_threshold && matches!(call.reach, Reach::Write(_)))
        .then_some(Grant::Threshold(Threshold::UpTo(Tier::SideEffecting)));
    actions.into_iter().map(|action| Grant::Rules(vec![action])).chain(raise).collect()
}

/// Why a call would ask, and the flags that would let it run where there are any.
pub fn unattended(call: &Call<'_>, reasons: &[Reason]) -> String {
    let because = reasons.iter().map(Reason::to_string).collect::<Vec<_>>().join("; ");
    let flag = |reason: &Reason| match reason {
        Reason::Host(host) => Some(format!("--allow-host {}", HostPattern::from(host))),
        Reason::Tier(_) => {
            Some(format!("--allow-tool {} (or --auto-approve {})", call.tool, call.tier))
        }
        Reason::NoWorkspace => Some(format!("--allow-tool {}", call.tool)),
        Reason::Place(_) | Reason::Airgap | Reason::Flagged(_) | Reason::Secret(_) => None,
    };
    match reasons.iter().map(flag).collect::<Option<Vec<_>>>() {
        Some(flags) => format!("{because}. To allow it: {}", flags.join(" and ")),
        None => format!("{because}. Only a person can approve that, in the REPL"),
    }
}
