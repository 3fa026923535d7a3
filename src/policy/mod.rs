//! What may run: one pure function over the rules, the call and what the conversation has taken in.

mod call;
mod decide;
mod rule;

use url::Url;

pub use call::{Call, McpTool, Place, Reach, Zone};
pub use decide::{Decision, Reason, Refusal, decide};
pub use rule::{Effect, Rule, Source, Target};

use crate::config::{Host, PolicySettings, QuarantineMode, Threshold};

/// The one agent there is.
pub const MAIN_AGENT: &str = "main";

#[derive(Debug, Clone)]
pub struct Policy {
    pub threshold: Threshold,
    /// Runs every tier, and keeps `threshold` for when the gate is closed again.
    pub open: bool,
    pub airgap: bool,
    /// False in a folder that is or holds the user's home.
    pub has_workspace: bool,
    pub quarantine: QuarantineMode,
    pub rules: Vec<Rule>,
    /// A URL that the user typed is allowed as typed.
    pub typed_urls: Vec<Url>,
}

impl Policy {
    pub fn new(settings: &PolicySettings) -> Self {
        Self {
            threshold: settings.auto_approve,
            open: false,
            airgap: settings.airgap,
            has_workspace: true,
            quarantine: settings.quarantine,
            rules: Rule::from_config(settings).collect(),
            typed_urls: Vec::new(),
        }
    }

    pub fn effective_threshold(&self) -> Threshold {
        if self.open { Threshold::OPEN } else { self.threshold }
    }

    /// Why nothing may go to `host`, if that is so.
    pub fn refuses_host(&self, host: &Host) -> Option<Refusal> {
        let denied = self
            .rules
            .iter()
            .find(|rule| rule.effect == Effect::Deny && rule.target.covers_host(host));
        denied
            .map(|rule| Refusal::Rule(rule.clone().into()))
            .or(self.airgap.then_some(Refusal::Airgap))
    }

    /// Whether the user wrote this very host down, and so knows where it leads. A wildcard or a
    /// yes at the gate does not say that, and reaches only public addresses.
    pub fn vouches_for(&self, url: &Url, host: &Host) -> bool {
        let names_it = |rule: &Rule| {
            rule.effect == Effect::Allow
                && rule.source != Source::Answer
                && matches!(&rule.target, Target::Host(pattern) if pattern.is_exact() && pattern.matches(host))
        };
        self.typed_urls.contains(url) || self.rules.iter().any(names_it)
    }
}
