//! Making any input stricter never makes the decision looser.

use url::Url;

use super::*;
use crate::{
    config::{Agent, Tag},
    testing::{Rng, for_seeds, pick},
    types::{Access, Flag, Origin, Tier},
};

const THRESHOLDS: [Threshold; 4] = [
    Threshold::None,
    Threshold::UpTo(Tier::ReadOnly),
    Threshold::UpTo(Tier::SideEffecting),
    Threshold::OPEN,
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
struct Case {
    policy: Policy,
    intake: Intake,
    role: Role,
    tool: &'static str,
    tier: Tier,
    reach: Reach,
    secret: Option<&'static str>,
    actor: Actor,
    is_configured: bool,
}

fn rule(rng: &mut Rng, effect: &str) -> Rule {
    let text = format!(
        "{effect} {} {}",
        pick(rng, &["", "", "agent:main", "agent:other"]),
        pick(rng, &TARGETS)
    );
    Rule { source: pick(rng, &[Source::Typed, Source::Managed]), ..text.parse().unwrap() }
}

fn flag(rng: &mut Rng) -> Flag {
    Flag {
        origin: pick(rng, &[Origin::Command, Origin::Spill]),
        matched: String::new(),
        digest: String::new(),
    }
}

fn reach(rng: &mut Rng) -> (&'static str, Reach) {
    let url: Url =
        pick(rng, &["https://a.test/", "https://b.test/", "http://localhost/"]).parse().unwrap();
    let (host, access) = (
        Host::of(&url).unwrap(),
        pick(rng, &[Access::Read, Access::Write, Access::Git, Access::Host]),
    );
    let zone = pick(
        rng,
        &[Zone::Workspace, Zone::Readable, Zone::Outside, Zone::SecretFile, Zone::Protected("")],
    );
    let place = Place { path: pick(rng, &["/w/a", "/w/b", "/x"]).into(), zone };
    let text =
        pick(rng, &["echo a", "git push", "echo a && git push", "echo a > b", "echo 'open"]).into();
    let sandbox =
        pick(rng, &[Strength::Full, Strength::Fixed, Strength::Partial, Strength::Absent]);
    let server = McpServer {
        name: "s".into(),
        ns: "s".into(),
        identity: String::new(),
        is_tracked: rng.bool(),
    };
    let tags = Vec::from_iter(rng.bool().then_some(Tag::Egress));
    match rng.u8(..7) {
        0 => ("read_file", Reach::Read(place)),
        1 => ("write_file", Reach::Write(place)),
        2 => ("run_shell", Reach::Command(Command { text, access, sandbox, needs: Vec::new() })),
        3 => ("run_shell", Reach::Connect { host, access }),
        4 => ("web_fetch", Reach::Web { url, host }),
        5 => (
            "mcp_s_x",
            Reach::Mcp { server, host: rng.bool().then_some(host), tags, aliases: Vec::new() },
        ),
        _ => ("plan", Reach::Own),
    }
}

impl Case {
    /// It leans to the loose side, so that tightening it has something to change.
    fn random(rng: &mut Rng) -> Self {
        let policy = Policy {
            threshold: pick(rng, &THRESHOLDS),
            open: rng.bool(),
            ceiling: Threshold::OPEN,
            airgap: false,
            allow_trifecta: true,
            has_workspace: true,
            quarantine: pick(
                rng,
                &[QuarantineMode::Off, QuarantineMode::Warn, QuarantineMode::Gate],
            ),
            rules: (0..rng.usize(..5)).map(|_| rule(rng, "allow")).collect(),
        };
        let ((tool, reach), tier) = (reach(rng), pick(rng, &Tier::ALL));
        let (actor, is_configured) =
            pick(rng, &[(Actor::Model, false), (Actor::User, false), (Actor::Hook, true)]);
        Self {
            policy,
            intake: Intake {
                directions: super::Directions {
                    is_planning: false,
                    typed_urls: vec!["https://b.test/".parse().unwrap()],
                },
                ..Intake::default()
            },
            role: Role::default(),
            tool,
            tier,
            reach,
            secret: None,
            actor,
            is_configured,
        }
    }

    fn tighten(&mut self, rng: &mut Rng) {
        let policy = &mut self.policy;
        match rng.u8(..17) {
            0 => policy.threshold = policy.threshold.min(pick(rng, &THRESHOLDS)),
            1 => policy.ceiling = policy.ceiling.min(pick(rng, &THRESHOLDS)),
            2 => policy.open = false,
            3 => policy.airgap = true,
            4 => policy.allow_trifecta = false,
            5 => self.intake.directions.is_planning = true,
            6 => policy.quarantine = QuarantineMode::Gate,
            7 => policy.rules.insert(rng.usize(..=policy.rules.len()), rule(rng, "deny")),
            8 => policy.rules.retain(|rule| rule.effect == Effect::Deny || rng.bool()),
            9 => self.intake.directions.typed_urls.clear(),
            10 => policy.has_workspace = false,
            11 => self.intake.flags.push(flag(rng)),
            12 => (self.intake.has_outside, self.intake.has_sensitive) = (true, true),
            13 => self.tier = self.tier.max(pick(rng, &Tier::ALL)),
            14 => self.secret = Some("a key"),
            15 => (self.actor, self.is_configured) = (Actor::Model, false),
            _ => self.role.parent = Some(Agent { name: "other".into(), ..Agent::main() }.into()),
        }
    }

    fn strictness(&self) -> u8 {
        let &Self { tool, tier, secret, actor, is_configured, .. } = self;
        let call = CallFacts {
            role: &self.role,
            tool,
            tier,
            reach: &self.reach,
            secret,
            actor,
            is_configured,
        };
        match decide(&self.policy, &self.intake, &call) {
            Decision::Run => 0,
            Decision::Ask(_) => 1,
            Decision::Refuse(_) => 2,
        }
    }
}

#[test]
fn a_stricter_input_never_gives_a_looser_decision() {
    let rises = std::cell::Cell::new(0);
    for_seeds(5000, |rng| {
        let mut case = Case::random(rng);
        for _ in 0..12 {
            let before = case.clone();
            case.tighten(rng);
            assert!(case.strictness() >= before.strictness(), "{before:?}\nbecame\n{case:?}");
            rises.set(rises.get() + usize::from(case.strictness() > before.strictness()));
        }
    });
    assert!(rises.get() > 2000, "only {} steps changed the decision", rises.get());
}
