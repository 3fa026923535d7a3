//! The decision.

use std::cell::LazyCell;

use super::{
    Actor, CallFacts, Directions, Effect, Intake, Policy, Reach, Reason, Refusal, Rule, Script,
    Source, Strength, Target, Zone,
};
use crate::{
    config::{QuarantineMode, Tag},
    types::{Access, Flag, Tier},
};

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Refuse(Refusal),
    /// Every reason that applies, the strongest first.
    Ask(Vec<Reason>),
    Run,
}

/// `intake` holds only the flags that nobody has yet approved a call past.
pub fn decide(policy: &Policy, intake: &Intake, call: &CallFacts<'_>) -> Decision {
    // Parsed only if there is a rule about commands.
    let script = LazyCell::new(|| match call.reach {
        Reach::Command(command) => Script::parse(&command.text),
        _ => Script::default(),
    });
    let case = Case { policy, directions: &intake.directions, call, script: &script };
    if let Some(refusal) = case.refusal() {
        return Decision::Refuse(refusal);
    }
    let mut reasons = case.holds(intake);
    reasons.extend(case.unnamed_target());
    if let Reach::Command(command) = call.reach {
        for reach in command.reaches_of_needs() {
            let need = Case { call: &CallFacts { reach: &reach, ..call.clone() }, ..case };
            if let Some(refusal) = need.refusal() {
                return Decision::Refuse(refusal);
            }
            for reason in need.holds(intake).into_iter().chain(need.unnamed_target()) {
                if !reasons.contains(&reason) {
                    reasons.push(reason);
                }
            }
        }
    }
    let threshold = policy.effective_threshold();
    // A connection, a loss or a protected path belongs to a call that has already passed for its tier.
    if !threshold.covers(call.tier)
        && !matches!(call.reach, Reach::Connect { .. } | Reach::Loss(_) | Reach::Steering(_))
    {
        if policy.ceiling.covers(call.tier) {
            reasons.extend((!case.is_allowed()).then_some(Reason::Tier(threshold)))
        } else {
            reasons.push(Reason::Ceiling(policy.ceiling))
        }
    }
    // Typing it was the user's answer to all but what they may not have known. A path may
    // stand in text that they only pasted.
    reasons.retain(|reason| {
        call.actor != Actor::User
            || matches!(
                reason,
                Reason::Airgap
                    | Reason::Secret(_)
                    | Reason::Unparsed
                    | Reason::Place(_)
                    | Reason::NoUndo
            )
    });
    if reasons.is_empty() { Decision::Run } else { Decision::Ask(reasons) }
}

struct Case<'a> {
    policy: &'a Policy,
    directions: &'a Directions,
    call: &'a CallFacts<'a>,
    script: &'a dyn std::ops::Deref<Target = Script>,
}

impl Case<'_> {
    fn rules(&self, effect: Effect) -> impl Iterator<Item = &Rule> {
        self.policy.rules.iter().filter(move |rule| rule.binds(effect, self.call.role))
    }

    fn refusal(&self) -> Option<Refusal> {
        let reach = self.call.reach;
        let covers = |rule: &&Rule| match &rule.target {
            Target::Command { words, .. } => self.script.runs(words),
            _ => rule.covers_tool(self.call) || rule.covers_destination(reach),
        };
        if let Some(rule) = self.rules(Effect::Deny).find(covers) {
            return Some(Refusal::Rule(rule.clone().into()));
        }
        if let Reach::Read(place) | Reach::Write(place) = reach
            && let Zone::Protected(what) = place.zone
        {
            return Some(Refusal::Protected(what));
        }
        let is_users_choice = self.call.actor == Actor::User || self.call.is_configured;
        if self.directions.is_planning && self.call.tier > Tier::ReadOnly && !is_users_choice {
            return Some(Refusal::Planning);
        }
        (self.policy.airgap && reach.host().is_some()).then_some(Refusal::Airgap)
    }

    fn holds(&self, intake: &Intake) -> Vec<Reason> {
        let CallFacts { reach, tier, secret, .. } = *self.call;
        let is_unseen = match reach {
            Reach::Command(command) => !command.is_tracked(),
            _ => matches!(reach, Reach::Mcp { host: None, .. }),
        };
        let is_held_by = |flag: &&Flag| {
            if flag.origin.is_outside() {
                !reach.is_local_read()
            } else {
                reach.is_outward() || tier == Tier::Destructive
            }
        };
        let flagged = intake
            .flags
            .iter()
            .filter(|_| self.policy.quarantine == QuarantineMode::Gate && !self.call.is_configured)
            .filter(is_held_by);
        let may_hide_a_denial = matches!(reach, Reach::Command(_))
            && self.rules(Effect::Deny).any(|rule| matches!(rule.target, Target::Command { .. }))
            && !self.script.is_parsed;
        let is_trifecta =
            intake.has_outside && intake.has_sensitive && reach.is_tagged(Tag::Egress);
        let others = [
            (is_trifecta && !self.policy.allow_trifecta).then_some(Reason::Trifecta),
            secret.filter(|_| reach.is_outward()).map(Reason::Secret),
            may_hide_a_denial.then_some(Reason::Unparsed),
            self.unenforced()
                .any(|rule| rule.source == Source::Managed)
                .then_some(Reason::Unenforced),
            matches!(reach, Reach::Connect { access: Access::Read, .. })
                .then_some(Reason::ConnectionFromRead),
            matches!(reach, Reach::Loss(path) if !self.names_for_writing(path))
                .then_some(Reason::NoUndo),
        ];
        let airgap = (self.policy.airgap && is_unseen).then_some(Reason::Airgap);
        airgap
            .into_iter()
            .chain(flagged.cloned().map(Reason::Flagged))
            .chain(others.into_iter().flatten())
            .collect()
    }

    fn unnamed_target(&self) -> Option<Reason> {
        let reach = self.call.reach;
        let mut naming = self.rules(Effect::Allow).filter(|rule| rule.covers_destination(reach));
        match reach {
            Reach::Web { url, .. } if self.directions.typed_urls.contains(url) => None,
            Reach::Web { host, .. } | Reach::Connect { host, .. } => {
                let is_exact = |rule: &Rule| matches!(&rule.target, Target::Host(pattern) if pattern.is_exact());
                (!naming.any(|rule| is_exact(rule) || !host.is_plainly_private()))
                    .then(|| Reason::Host(host.clone()))
            }
            Reach::Read(place) if place.zone == Zone::Readable => None,
            Reach::Read(place) | Reach::Write(place) => (![Zone::Workspace, Zone::Temporary]
                .contains(&place.zone)
                && naming.next().is_none())
            .then(|| Reason::Place(place.clone())),
            Reach::Command(command) => {
                let leaves_sandbox =
                    command.access == Access::Host && command.sandbox != Strength::Absent;
                if leaves_sandbox || self.unenforced().next().is_some() {
                    (!self.names_the_command()).then_some(Reason::Unconfined)
                } else {
                    (!self.policy.has_workspace && !self.is_allowed())
                        .then_some(Reason::NoWorkspace)
                }
            }
            Reach::Variable(name) => {
                naming.next().is_none().then(|| Reason::Variable(name.clone()))
            }
            Reach::Steering(path) => {
                naming.next().is_none().then(|| Reason::Steering(path.clone()))
            }
            Reach::Mcp { .. } | Reach::Loss(_) | Reach::Own => None,
        }
    }

    /// The denials that only a sandbox enforces, if the call is a command that is not in one.
    fn unenforced(&self) -> impl Iterator<Item = &Rule> {
        let is_loose = matches!(self.call.reach, Reach::Command(command) if !command.is_tracked());
        self.rules(Effect::Deny).filter(move |rule| {
            is_loose && matches!(rule.target, Target::Host(_) | Target::Read(_) | Target::Write(_))
        })
    }

    /// A rule on a folder is about where a call may write, and says nothing of what the user can do without.
    fn names_for_writing(&self, path: &std::path::Path) -> bool {
        self.rules(Effect::Allow)
            .any(|rule| matches!(&rule.target, Target::Write(named) if named == path))
    }

    fn is_allowed(&self) -> bool {
        self.rules(Effect::Allow).any(|rule| rule.covers_tool(self.call))
            || self.names_the_command()
    }

    /// Each part of a chain needs a rule, at this access or a wider one.
    fn names_the_command(&self) -> bool {
        let Reach::Command(command) = self.call.reach else { return false };
        let allowed = self.rules(Effect::Allow).filter_map(|rule| match &rule.target {
            Target::Command { words, access } if *access >= command.access => Some(words),
            _ => None,
        });
        let allowed: Vec<&Vec<String>> = allowed.collect();
        self.call.is_configured
            || !allowed.is_empty()
                && self.script.is_plain
                && self
                    .script
                    .commands
                    .iter()
                    .all(|part| allowed.iter().any(|words| part.starts_with(words)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Place;
    use crate::{
        config::Threshold,
        policy::{Command, McpServer},
        types::{Host, Origin},
    };

    fn policy(threshold: Threshold, allowed: &[Target]) -> Policy {
        Policy {
            ceiling: Threshold::OPEN,
            threshold,
            open: false,
            airgap: false,
            allow_trifecta: false,
            has_workspace: true,
            quarantine: QuarantineMode::Gate,
            rules: allowed
                .iter()
                .cloned()
                .map(|target| Rule::allow(target, Source::Flag))
                .collect(),
        }
    }

    fn call<'a>(tool: &'a str, tier: Tier, reach: &'a Reach) -> CallFacts<'a> {
        static MAIN: std::sync::LazyLock<crate::policy::Role> =
            std::sync::LazyLock::new(Default::default);
        CallFacts {
            role: &MAIN,
            tool,
            tier,
            reach,
            secret: None,
            actor: Actor::Model,
            is_configured: false,
        }
    }

    fn web(url: &str) -> Reach {
        let url = url.parse().unwrap();
        Reach::Web { host: Host::of(&url).unwrap(), url }
    }

    fn mcp(server: &str) -> Reach {
        Reach::Mcp {
            server: McpServer {
                name: server.into(),
                ns: server.into(),
                identity: String::new(),
                is_tracked: false,
            },
            host: None,
            tags: Vec::new(),
            aliases: Vec::new(),
        }
    }

    fn command(text: &str, access: Access) -> Reach {
        Reach::Command(Command {
            text: text.into(),
            access,
            sandbox: Strength::Full,
            needs: Vec::new(),
        })
    }

    #[test]
    fn a_command_rule_covers_its_words_up_to_its_access() {
        let allowed = ["command:git git commit", "command:host git push", "command echo"]
            .map(|text| text.parse().unwrap());
        let policy = policy(Threshold::None, &allowed);
        let runs = |text, access| {
            decide(
                &policy,
                &Intake::default(),
                &call("run_shell", Tier::Destructive, &command(text, access)),
            ) == Decision::Run
        };
        assert!(
            runs("git commit -m 'a; b' 2>&1 && git push", Access::Git)
                && runs("git push", Access::Host)
        );
        assert!(!runs("git commit", Access::Host) && !runs("git commit && echo", Access::Git));
        assert!(
            !["echo a && touch m", "echo a > m", "echoes", "git commit-tree"]
                .into_iter()
                .any(|text| runs(text, Access::Write))
        );
    }

    #[test]
    fn leaving_the_sandbox_asks_even_with_the_gate_open_and_the_tool_allowed() {
        let policy = policy(Threshold::OPEN, &[Target::Tool("*".parse().unwrap())]);
        assert_eq!(
            decide(
                &policy,
                &Intake::default(),
                &call("run_shell", Tier::Destructive, &command("ls", Access::Host))
            ),
            Decision::Ask(vec![Reason::Unconfined])
        );
    }

    #[test]
    fn a_wildcard_host_leaves_out_private_addresses() {
        let policy = policy(Threshold::OPEN, &[Target::Host("*".parse().unwrap())]);
        let runs = |url| {
            decide(&policy, &Intake::default(), &call("web_fetch", Tier::ReadOnly, &web(url)))
                == Decision::Run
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
        let runs = |server| {
            decide(
                &policy,
                &Intake::default(),
                &call("mcp_git_hub_push", Tier::Destructive, &mcp(server)),
            )
        };
        assert_eq!(runs("git"), Decision::Run);
        assert_ne!(runs("git_hub"), Decision::Run);
    }

    #[test]
    fn where_a_flag_came_from_sets_what_it_holds() {
        let policy = policy(Threshold::OPEN, &[Target::Tool("*".parse().unwrap())]);
        let place = Place { path: "/w/a".into(), zone: Zone::Workspace };
        let calls = [
            (Tier::ReadOnly, Reach::Read(place.clone())),
            (Tier::SideEffecting, Reach::Write(place)),
            (Tier::Destructive, command("ls", Access::Git)),
            (Tier::ReadOnly, mcp("docs")),
        ];
        let held = |origin: Origin| {
            let flags = vec![Flag { origin, matched: String::new(), digest: String::new() }];
            let intake = Intake { flags, ..Intake::default() };
            calls.each_ref().map(|(tier, reach)| {
                decide(&policy, &intake, &call("tool", *tier, reach)) != Decision::Run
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
            decide(&policy, &Intake::default(), &call("tool", Tier::ReadOnly, &reach))
                == Decision::Run
        };
        assert!(runs(Reach::Read(place("/proj/a", Zone::Outside))));
        assert!(!runs(Reach::Read(place("/proj2/a", Zone::Outside))));
        assert!(!runs(Reach::Read(place("/proj/.env", Zone::SecretFile))));
        assert!(!runs(Reach::Write(place("/proj/a", Zone::Outside))));
    }
}
