//! What may run: one pure function over the rules, the call and what the conversation has taken in.

mod call;
mod command;
mod decide;
#[cfg(test)]
mod properties;
mod reason;
mod role;
mod rule;
mod saved;
mod syntax;

use std::path::PathBuf;

pub use call::{
    Actor, CallFacts, Command, Directions, Intake, McpServer, Need, Place, Reach, Strength, Zone,
};
pub use command::{Script, leading_words};
pub use decide::{Decision, decide};
pub use reason::{Reason, Refusal};
pub use role::Role;
pub use rule::{Effect, Rule, Source, Target};
pub use saved::SavedRules;

use crate::{
    config::{PolicySettings, QuarantineMode, Threshold},
    types::Host,
};

#[derive(Debug, Clone)]
pub struct Policy {
    pub threshold: Threshold,
    /// Runs every tier, and keeps `threshold` for when the gate is closed again.
    pub open: bool,
    /// The managed policy's. Above it a call asks, whatever the rules say.
    pub ceiling: Threshold,
    pub airgap: bool,
    pub allow_trifecta: bool,
    /// False in a folder that is or holds the user's home.
    pub has_workspace: bool,
    pub quarantine: QuarantineMode,
    pub rules: Vec<Rule>,
}

/// What the rules say of paths, for the tools that reach many at once.
#[derive(Debug, Clone, Default)]
pub struct PathRules {
    /// Commands may read these. A secret file must itself be among them.
    pub named: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    pub unwritable: Vec<PathBuf>,
}

/// What the rules say of the variables that commands get.
#[derive(Debug, Default)]
pub struct VariableRules {
    pub allowed: Vec<String>,
    pub denied: Vec<String>,
}

impl Policy {
    pub fn new(settings: &PolicySettings) -> Self {
        Self {
            threshold: settings.auto_approve,
            open: false,
            ceiling: settings.managed.ceiling.unwrap_or(Threshold::OPEN),
            airgap: settings.airgap,
            allow_trifecta: settings.allow_trifecta,
            has_workspace: true,
            quarantine: settings.quarantine,
            rules: Rule::from_config(settings).collect(),
        }
    }

    pub fn effective_threshold(&self) -> Threshold {
        self.ceiling.min(if self.open { Threshold::OPEN } else { self.threshold })
    }

    /// Why nothing may go to `host`, if that is so.
    pub fn refuses_host(&self, host: &Host) -> Option<Refusal> {
        let denied = self.rules.iter().find(|rule| {
            rule.effect == Effect::Deny && rule.agent.is_none() && rule.covers_host(host)
        });
        denied
            .map(|rule| Refusal::Rule(rule.clone().into()))
            .or(self.airgap.then_some(Refusal::Airgap))
    }

    /// Whether the user wrote this very host down, and so knows where it leads. A wildcard or a
    /// yes at the gate does not say that, and reaches only public addresses.
    pub fn vouches_for(&self, host: &Host) -> bool {
        let names_it = |rule: &Rule| {
            rule.effect == Effect::Allow
                && rule.source != Source::Answer
                && matches!(&rule.target, Target::Host(pattern) if pattern.is_exact() && pattern.matches(host))
        };
        self.rules.iter().any(names_it)
    }

    /// The ports of this machine that a rule names.
    pub fn local_services(&self) -> Vec<Host> {
        let named =
            self.rules.iter().filter(|rule| rule.effect == Effect::Allow).filter_map(|rule| {
                match &rule.target {
                    Target::Host(pattern) => pattern.only_host(),
                    _ => None,
                }
            });
        named.filter(Host::is_loopback).collect()
    }

    /// To any agent, for text that every agent gets.
    pub fn denied_reads(&self) -> Vec<PathBuf> {
        let denied = self.rules.iter().filter_map(|rule| match (rule.effect, &rule.target) {
            (Effect::Deny, Target::Read(path)) => Some(path.clone()),
            _ => None,
        });
        denied.collect()
    }

    pub fn variable_rules(&self, role: &Role) -> VariableRules {
        let mut variables = VariableRules::default();
        for rule in self.rules.iter().filter(|rule| rule.binds(rule.effect, role)) {
            match (rule.effect, &rule.target) {
                (Effect::Allow, Target::Variable(name)) => variables.allowed.push(name.clone()),
                (Effect::Deny, Target::Variable(name)) => variables.denied.push(name.clone()),
                _ => {}
            }
        }
        variables
    }

    pub fn path_rules(&self, role: &Role) -> PathRules {
        let mut paths = PathRules::default();
        for rule in self.rules.iter().filter(|rule| rule.binds(rule.effect, role)) {
            match (rule.effect, &rule.target) {
                (Effect::Allow, Target::Read(path)) => paths.named.push(path.clone()),
                (Effect::Deny, Target::Read(path)) => paths.unreadable.push(path.clone()),
                (Effect::Deny, Target::Write(path)) => paths.unwritable.push(path.clone()),
                _ => {}
            }
        }
        paths
    }
}
