//! A property test: making any input stricter never makes the decision looser.

use url::Url;

use super::*;
use crate::{
    config::{AgentConfig, Tag},
    testing::{Rng, for_seeds, pick},
    types::{Access, InjectionFlag, Origin, Tier},
};

const THRESHOLDS: [AutoApprove; 4] = [
    AutoApprove::None,
    AutoApprove::UpTo(Tier::ReadOnly),
    AutoApprove::UpTo(Tier::SideEffecting),
    AutoApprove::OPEN,
];
const TARGETS: [&str; 13] = [
    "tool *",
    "tool run_shell",
    "tool mcp_s_*",
    "server s",
    "command:host git push",
    "command git",
    "command echo",
    "host *",
    "host a.test",
    "host localhost",
    "read /w",
    "write /w/a",
    "read /w/a",
];

#[derive(Debug, Clone)]
struct PolicyTestCase {
    policy: Policy,
    seen: ConversationFacts,
    role: Role,
    tool: &'static str,
    tier: Tier,
    target: CallTarget,
    secret: Option<&'static str>,
    actor: Actor,
    is_configured: bool,
}

fn random_rule(rng: &mut Rng, effect: &str) -> Rule {
    let text = format!(
        "{effect} {} {}",
        pick(rng, &["", "", "agent:main", "agent:other"]),
        pick(rng, &TARGETS)
    );
    Rule { source: pick(rng, &[RuleSource::Typed, RuleSource::Managed]), ..text.parse().unwrap() }
}

fn random_flag(rng: &mut Rng) -> InjectionFlag {
    InjectionFlag {
        origin: pick(rng, &[Origin::Command, Origin::Spill]),
        matched: String::new(),
        digest: String::new(),
    }
}

fn random_target(rng: &mut Rng) -> (&'static str, CallTarget) {
    let url: Url =
        pick(rng, &["https://a.test/", "https://b.test/", "http://localhost/"]).parse().unwrap();
    let host = Host::of(&url).unwrap();
    let access = pick(rng, &[Access::Read, Access::Write, Access::Git, Access::Host]);
    let zone = pick(
        rng,
        &[
            PathZone::Workspace,
            PathZone::Readable,
            PathZone::Outside,
            PathZone::SecretFile,
            PathZone::Protected(""),
        ],
    );
    let place = ClassifiedPath { path: pick(rng, &["/w/a", "/w/b", "/x"]).into(), zone };
    let text =
        pick(rng, &["echo a", "git push", "echo a && git push", "echo a > b", "echo 'open"]).into();
    let sandbox = pick(
        rng,
        &[
            SandboxStrength::Full,
            SandboxStrength::FixedRules,
            SandboxStrength::Partial,
            SandboxStrength::Absent,
        ],
    );
    let server = McpServerFacts {
        name: "s".into(),
        namespace: "s".into(),
        identity: String::new(),
        is_tracked: rng.bool(),
    };
    let tags = Vec::from_iter(rng.bool().then_some(Tag::Egress));
    match rng.u8(..7) {
        0 => ("read_file", CallTarget::Read(place)),
        1 => ("write_file", CallTarget::Write(place)),
        2 => (
            "run_shell",
            CallTarget::Command(CommandFacts { text, access, sandbox, needs: Vec::new() }),
        ),
        3 => ("run_shell", CallTarget::Connect { host, access }),
        4 => ("web_fetch", CallTarget::Web { url, host }),
        5 => (
            "mcp_s_x",
            CallTarget::Mcp {
                server,
                host: rng.bool().then_some(host),
                tags,
                aliases: Vec::new(),
                contract: Default::default(),
            },
        ),
        _ => ("plan", CallTarget::Internal),
    }
}

impl PolicyTestCase {
    /// Returns a mostly permissive case, so that tightening it can change the decision.
    fn random(rng: &mut Rng) -> Self {
        let policy = Policy {
            auto_approve: pick(rng, &THRESHOLDS),
            approves_every_tier: rng.bool(),
            managed_maximum: AutoApprove::OPEN,
            airgap: false,
            allow_trifecta: true,
            has_workspace: true,
            is_throwaway: false,
            quarantine: pick(
                rng,
                &[QuarantineMode::Off, QuarantineMode::Warn, QuarantineMode::Gate],
            ),
            rules: (0..rng.usize(..5)).map(|_| random_rule(rng, "allow")).collect(),
        };
        let (tool, target) = random_target(rng);
        let tier = pick(rng, &Tier::ALL);
        let (actor, is_configured) =
            pick(rng, &[(Actor::Model, false), (Actor::User, false), (Actor::Hook, true)]);
        Self {
            policy,
            seen: ConversationFacts {
                user_choices: super::UserChoices {
                    is_planning: false,
                    typed_urls: vec!["https://b.test/".parse().unwrap()],
                },
                ..ConversationFacts::default()
            },
            role: Role::default(),
            tool,
            tier,
            target,
            secret: None,
            actor,
            is_configured,
        }
    }

    fn tighten(&mut self, rng: &mut Rng) {
        let policy = &mut self.policy;
        match rng.u8(..17) {
            0 => policy.auto_approve = policy.auto_approve.min(pick(rng, &THRESHOLDS)),
            1 => policy.managed_maximum = policy.managed_maximum.min(pick(rng, &THRESHOLDS)),
            2 => policy.approves_every_tier = false,
            3 => policy.airgap = true,
            4 => policy.allow_trifecta = false,
            5 => self.seen.user_choices.is_planning = true,
            6 => policy.quarantine = QuarantineMode::Gate,
            7 => policy.rules.insert(rng.usize(..=policy.rules.len()), random_rule(rng, "deny")),
            8 => policy.rules.retain(|rule| rule.effect == RuleEffect::Deny || rng.bool()),
            9 => self.seen.user_choices.typed_urls.clear(),
            10 => policy.has_workspace = false,
            11 => self.seen.flags.push(random_flag(rng)),
            12 => (self.seen.has_outside_content, self.seen.has_sensitive_data) = (true, true),
            13 => self.tier = self.tier.max(pick(rng, &Tier::ALL)),
            14 => self.secret = Some("a key"),
            15 => (self.actor, self.is_configured) = (Actor::Model, false),
            _ => {
                self.role.parent =
                    Some(AgentConfig { name: "other".into(), ..AgentConfig::main() }.into())
            }
        }
    }

    fn strictness(&self) -> u8 {
        let &Self { tool, tier, secret, actor, is_configured, .. } = self;
        let call = CallFacts {
            role: &self.role,
            tool,
            tier,
            target: &self.target,
            secret,
            actor,
            is_configured,
        };
        match decide(&self.policy, &self.seen, &call) {
            Decision::Run => 0,
            Decision::Ask(_) => 1,
            Decision::Block(_) => 2,
        }
    }
}

#[test]
fn a_stricter_input_never_gives_a_looser_decision() {
    let rises = std::cell::Cell::new(0);
    for_seeds(5000, |rng| {
        let mut case = PolicyTestCase::random(rng);
        for _ in 0..12 {
            let before = case.clone();
            case.tighten(rng);
            assert!(case.strictness() >= before.strictness(), "{before:?}\nbecame\n{case:?}");
            rises.set(rises.get() + usize::from(case.strictness() > before.strictness()));
        }
    });
    assert!(rises.get() > 2000, "only {} steps changed the decision", rises.get());
}
