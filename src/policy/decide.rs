//! The decision.

use std::fmt;

use super::{Call, Effect, Place, Policy, Reach, Rule, Target, Zone};
use crate::{
    config::{Host, QuarantineMode, Threshold},
    event::{Flag, Tier},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Refuse(Refusal),
    /// Every reason that applies, the strongest first.
    Ask(Vec<Reason>),
    Run,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    Rule(Box<Rule>),
    Protected(&'static str),
    Airgap,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    // Holds, which no rule or tier lifts.
    Airgap,
    Flagged(Flag),
    Secret(&'static str),
    // Destinations, which a rule must name.
    Host(Host),
    Place(Place),
    NoWorkspace,
    // The ordinary question.
    Tier(Threshold),
}

/// `flags` are the scanner's hits that nobody has yet approved a call past.
pub fn decide(policy: &Policy, flags: &[Flag], call: &Call<'_>) -> Decision {
    if let Some(refusal) = refusal(policy, call) {
        return Decision::Refuse(refusal);
    }
    let mut reasons = holds(policy, flags, call);
    reasons.extend(unnamed_destination(policy, call));
    let threshold = policy.effective_threshold();
    if !threshold.covers(call.tier)
        && !allowed(policy, call).any(|target| target.covers_action(call))
    {
        reasons.push(Reason::Tier(threshold));
    }
    if reasons.is_empty() { Decision::Run } else { Decision::Ask(reasons) }
}

fn refusal(policy: &Policy, call: &Call<'_>) -> Option<Refusal> {
    let covers =
        |target: &Target| target.covers_action(call) || target.covers_destination(call.reach);
    if let Some(rule) =
        policy.rules.iter().find(|rule| rule.applies(Effect::Deny, call) && covers(&rule.target))
    {
        return Some(Refusal::Rule(rule.clone().into()));
    }
    if let Reach::Read(place) | Reach::Write(place) = call.reach
        && let Zone::Protected(what) = place.zone
    {
        return Some(Refusal::Protected(what));
    }
    (policy.airgap && call.reach.host().is_some()).then_some(Refusal::Airgap)
}

fn holds(policy: &Policy, flags: &[Flag], call: &Call<'_>) -> Vec<Reason> {
    let is_unseen = matches!(call.reach, Reach::Command(_) | Reach::Mcp { host: None, .. });
    let is_held_by = |flag: &&Flag| match flag.origin.is_outside() {
        true => !matches!(call.reach, Reach::Read(_)),
        false => call.reach.is_outward() || call.tier == Tier::Destructive,
    };
    let flagged =
        flags.iter().filter(|_| policy.quarantine == QuarantineMode::Gate).filter(is_held_by);
    let airgap = (policy.airgap && is_unseen).then_some(Reason::Airgap);
    let secret = call.secret.filter(|_| call.reach.is_outward()).map(Reason::Secret);
    airgap.into_iter().chain(flagged.cloned().map(Reason::Flagged)).chain(secret).collect()
}

fn unnamed_destination(policy: &Policy, call: &Call<'_>) -> Option<Reason> {
    let mut naming = allowed(policy, call).filter(|target| target.covers_destination(call.reach));
    match call.reach {
        Reach::Web { url, host } => {
            let suffices = |target: &Target| {
                !host.is_plainly_private()
                    || matches!(target, Target::Host(pattern) if pattern.is_exact())
            };
            (!policy.typed_urls.contains(url) && !naming.any(suffices))
                .then(|| Reason::Host(host.clone()))
        }
        Reach::Read(place) | Reach::Write(place) => (place.zone != Zone::Workspace
            && naming.next().is_none())
        .then(|| Reason::Place(place.clone())),
        Reach::Command(_) => (!policy.has_workspace
            && !allowed(policy, call).any(|target| target.covers_action(call)))
        .then_some(Reason::NoWorkspace),
        Reach::Mcp { .. } => None,
    }
}

fn allowed<'a>(policy: &'a Policy, call: &'a Call<'_>) -> impl Iterator<Item = &'a Target> {
    policy.rules.iter().filter(|rule| rule.applies(Effect::Allow, call)).map(|rule| &rule.target)
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(rule) => write!(f, "the rule \"{rule}\" forbids it"),
            Self::Protected(what) => write!(f, "the path is protected: it is {what}"),
            Self::Airgap => f.write_str("airgap is on"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Airgap => {
                f.write_str("airgap is on, and weir cannot see what this process sends")
            }
            Self::Flagged(flag) => write!(f, "earlier, {flag}"),
            Self::Secret(kind) => write!(f, "it would send what looks like {kind}"),
            Self::Host(host) => write!(f, "{host} is not an allowed host"),
            Self::Place(Place { path, zone: Zone::SecretFile }) => {
                write!(f, "{} usually holds secrets", path.display())
            }
            Self::Place(Place { path, .. }) => {
                write!(f, "{} is outside the workspace", path.display())
            }
            Self::NoWorkspace => f.write_str("weir was started in a folder that is no workspace"),
            Self::Tier(Threshold::None) => f.write_str("auto_approve is none"),
            Self::Tier(threshold) => write!(f, "its tier is above {threshold}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{event::Origin, policy::McpTool};

    fn policy(threshold: Threshold, allowed: &[Target]) -> Policy {
        Policy {
            threshold,
            open: false,
            airgap: false,
            has_workspace: true,
            quarantine: QuarantineMode::Gate,
            rules: allowed.iter().cloned().map(Rule::from_flag).collect(),
            typed_urls: Vec::new(),
        }
    }

    fn call<'a>(tool: &'a str, tier: Tier, reach: &'a Reach) -> Call<'a> {
        Call { agent: "main", tool, tier, reach, secret: None }
    }

    fn web(url: &str) -> Reach {
        let url = url.parse().unwrap();
        Reach::Web { host: Host::of(&url).unwrap(), url }
    }

    fn mcp(server: &str, name: &str) -> Reach {
        Reach::Mcp { tool: McpTool { server: server.into(), name: name.into() }, host: None }
    }

    #[test]
    fn a_wildcard_host_leaves_out_private_addresses() {
        let policy = policy(Threshold::OPEN, &[Target::Host("*".parse().unwrap())]);
        let runs = |url| {
            decide(&policy, &[], &call("web_fetch", Tier::ReadOnly, &web(url))) == Decision::Run
        };
        assert!(runs("https://example.com"));
        assert!(
            !["http://localhost", "http://10.1.2.3", "http://169.254.0.9", "http://[::1]"]
                .into_iter()
                .any(runs)
        );
    }

    #[test]
    fn a_pattern_for_one_server_never_covers_another() {
        let policy = policy(Threshold::None, &[Target::Tool("mcp_git_*".parse().unwrap())]);
        let runs = |server, name| {
            decide(&policy, &[], &call("mcp_git_hub_push", Tier::Destructive, &mcp(server, name)))
        };
        assert_eq!(runs("git", "hub_push"), Decision::Run);
        assert_ne!(runs("git_hub", "push"), Decision::Run);
    }

    #[test]
    fn where_a_flag_came_from_sets_what_it_holds() {
        let policy = policy(Threshold::OPEN, &[Target::Tool("*".parse().unwrap())]);
        let place = Place { path: "/w/a".into(), zone: Zone::Workspace };
        let calls = [
            (Tier::ReadOnly, Reach::Read(place.clone())),
            (Tier::SideEffecting, Reach::Write(place)),
            (Tier::Destructive, Reach::Command("ls".into())),
            (Tier::ReadOnly, mcp("docs", "find")),
        ];
        let held = |origin: Origin| {
            let flags = [Flag { origin, matched: String::new(), digest: String::new() }];
            calls.each_ref().map(|(tier, reach)| {
                decide(&policy, &flags, &call("tool", *tier, reach)) != Decision::Run
            })
        };
        assert_eq!(held(Origin::Web("example.com".into())), [false, true, true, true]);
        assert_eq!(held(Origin::File("a".into())), [false, false, true, true]);
    }

    #[test]
    fn a_rule_on_a_folder_covers_neither_its_sibling_nor_its_secrets_nor_a_write() {
        let policy = policy(Threshold::OPEN, &[Target::Read("/proj".into())]);
        let place = |path: &str, zone| Place { path: path.into(), zone };
        let runs = |reach: Reach| {
            decide(&policy, &[], &call("tool", Tier::ReadOnly, &reach)) == Decision::Run
        };
        assert!(runs(Reach::Read(place("/proj/a", Zone::Outside))));
        assert!(!runs(Reach::Read(place("/proj2/a", Zone::Outside))));
        assert!(!runs(Reach::Read(place("/proj/.env", Zone::SecretFile))));
        assert!(!runs(Reach::Write(place("/proj/a", Zone::Outside))));
    }
}
