//! Adds and revokes rules, for this session or permanently.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use tokio::sync::watch;

use super::worktree_rules::RepositoryRules;
use crate::{
    config::{Config, OtherAgentRule, check_tool},
    error::{Error, ErrorKind, Result},
    policy::{Policy, Rule, RuleEffect, RuleSource, RuleTarget, SavedRules},
    protocol::RuleLifetime,
    store::Dirs,
    sync::Locked,
    text,
    types::ToolName,
    workspace::Workspace,
};

/// The keeper of a project's rules, through which they are added and revoked.
///
/// It keeps the live [`Policy`] in step with the config and with the saved rules, which other weir
/// processes may change at any time.
pub struct Rulebook {
    pub(super) policy: watch::Sender<Policy>,
    saved: SavedRules,
    /// The rules that a linked worktree shares with its repository. `None` elsewhere.
    repository_rules: Option<RepositoryRules>,
    workspace: Arc<Workspace>,
    servers: Mutex<Vec<ConfiguredServer>>,
    agents: Mutex<Vec<String>>,
}

/// An MCP server from the config, which a rule can refer to.
pub(super) struct ConfiguredServer {
    name: String,
    known_as: String,
    namespace: String,
    pub identity: String,
    /// The identity that the server has in the repository's main worktree.
    pub identity_in_repository: String,
}

impl Rulebook {
    /// Loads the managed, configured and saved rules into `policy`.
    pub fn open(
        policy: watch::Sender<Policy>,
        dirs: &Dirs,
        workspace: Arc<Workspace>,
        config: &Config,
    ) -> Result<Self> {
        let rulebook = Self {
            policy,
            saved: SavedRules::new(dirs, &dirs.project(workspace.original_root())),
            repository_rules: RepositoryRules::open(dirs, &workspace),
            workspace,
            servers: Mutex::default(),
            agents: Mutex::default(),
        };
        rulebook.apply_config(config)?;
        rulebook.reload_saved()?;
        for rule in rulebook.rules() {
            if let (RuleEffect::Allow, RuleTarget::Read(pattern)) = (rule.effect, &rule.target)
                && let Some(path) = pattern.as_literal()
            {
                rulebook.workspace.mask_values_if_secret(path);
            }
        }
        Ok(rulebook)
    }

    /// Replaces the rules that come from the config. After an error, nothing has changed.
    pub fn apply_config(&self, config: &Config) -> Result<()> {
        let mut configured = managed_rules(config, &self.workspace)?;
        configured.extend(Rule::from_config(&config.policy));
        configured.extend(self.rules_of_other_agents(config)?);
        self.workspace.extend_rules_to_copy(&mut configured);
        self.policy.send_modify(|policy| {
            policy.rules.retain(|rule| !rule.is_configured());
            policy.rules.splice(..0, configured);
        });
        *self.agents.locked() = config.agents.iter().map(|agent| agent.name.clone()).collect();
        let in_repository = |folder: &Path| {
            let subfolder = folder.strip_prefix(self.workspace.root()).unwrap_or(Path::new(""));
            PathBuf::from_iter(self.workspace.repository_root().iter().chain(subfolder))
        };
        let servers = config.servers.iter().map(|server| ConfiguredServer {
            name: server.name.clone(),
            known_as: server.known_as.clone(),
            namespace: server.namespace.clone(),
            identity: server.identity(),
            identity_in_repository: server.identity_in(&in_repository(server.vars.folder())),
        });
        *self.servers.locked() = servers.collect();
        Ok(())
    }

    /// Returns the deny and ask rules of Claude Code and Codex that the user has not switched off.
    fn rules_of_other_agents(&self, config: &Config) -> Result<Vec<Rule>> {
        let found = &config.other_agents.rules;
        let switched_off = if found.is_empty() { Vec::new() } else { self.saved.switched_off()? };
        let mut rules = Vec::new();
        let mut left_out = HashSet::<String>::from_iter(switched_off);
        for OtherAgentRule { text, file } in found {
            let problem = format!("{file} has a rule that weir reads as `{text}`");
            let mut rule: Rule = text.parse().map_err(|why| Error::usage(problem).because(why))?;
            resolve_if_possible(&mut rule.target, &self.workspace);
            (rule.lifetime, rule.source) = (RuleLifetime::Project, RuleSource::OtherAgent);
            if left_out.insert(rule.to_string()) {
                rules.push(Rule { file: Some(file.clone()), ..rule });
            }
        }
        Ok(rules)
    }

    /// Returns a deny rule for each target, which binds as another agent's rule does.
    pub(super) fn rules_that_deny(&self, targets: &[String]) -> Result<Vec<Rule>> {
        let mut rules = Vec::new();
        for target in targets {
            let mut rule: Rule = format!("deny {target}").parse()?;
            resolve_if_possible(&mut rule.target, &self.workspace);
            rules.push(Rule { source: RuleSource::OtherAgent, ..rule });
        }
        Ok(rules)
    }

    /// Returns a sentence that says how many rules of other agents are in effect, if any are.
    pub fn describe_rules_of_other_agents(&self) -> Option<String> {
        let mut files =
            Vec::from_iter(self.policy.borrow().rules.iter().filter_map(|rule| rule.file.clone()));
        let count = Some(files.len()).filter(|&count| count > 0)?;
        files.dedup();
        let verb = if count == 1 { "is" } else { "are" };
        let rules = text::count(count, "deny or ask rule");
        Some(format!("{rules} from {} {verb} in effect", text::short_list(&files)))
    }

    /// Reads the saved rules again, to pick up what another weir process has saved or revoked.
    pub fn reload_saved(&self) -> Result<()> {
        let mut saved = self.saved.load()?;
        if let Some(repository) = &self.repository_rules {
            for (_, rule) in repository.load(&self.servers.locked())? {
                if !saved.contains(&rule) {
                    saved.push(rule);
                }
            }
        }
        self.workspace.extend_rules_to_copy(&mut saved);
        self.policy.send_modify(|policy| {
            policy
                .rules
                .retain(|rule| rule.lifetime == RuleLifetime::Session || rule.is_configured());
            policy.rules.extend(saved);
        });
        Ok(())
    }

    /// Returns all rules that are in force.
    pub fn rules(&self) -> Vec<Rule> {
        self.policy.borrow().rules.clone()
    }

    /// Whether `rule` was made for an MCP server that has since been removed or reconfigured.
    pub fn is_for_replaced_server(&self, rule: &Rule) -> bool {
        let Some(identity) = &rule.server_identity else { return false };
        self.servers.locked().iter().all(|known| known.identity != *identity)
    }

    /// Splits the name of an MCP tool into the name that other agents have for its server, and the rest.
    pub(super) fn server_and_tool_of(&self, name: &ToolName) -> Option<(String, String)> {
        let servers = self.servers.locked();
        let fitting = servers.iter().filter(|known| name.is_in_namespace(&known.namespace));
        let server = fitting.max_by_key(|known| known.namespace.len())?;
        Some((server.known_as.clone(), name[ToolName::prefix_of(&server.namespace).len()..].into()))
    }

    /// Checks a newly parsed rule, resolves its path, and ties it to the server that it allows.
    pub fn resolve(&self, mut rule: Rule) -> Result<Rule> {
        if let Some(agent) = &rule.agent
            && !self.agents.locked().contains(agent)
        {
            return Err(Error::usage(format!("there is no agent `{agent}`")));
        }
        let servers = self.servers.locked();
        let server = match &mut rule.target {
            RuleTarget::Read(pattern) | RuleTarget::Write(pattern) => {
                let base = pattern.base();
                let not_found = |error| Error::io("find", base, error).with_kind(ErrorKind::Usage);
                *pattern = pattern.with_base(self.workspace.resolve(base).map_err(not_found)?);
                return Ok(rule);
            }
            RuleTarget::Server(name) => servers.iter().find(|known| known.name == *name),
            RuleTarget::Tool(pattern) if pattern.stem().names_a_server() => servers
                .iter()
                .filter(|known| pattern.is_within_namespace(&known.namespace))
                .max_by_key(|known| known.namespace.len()),
            RuleTarget::Tool(_)
            | RuleTarget::Command { .. }
            | RuleTarget::CommandPattern(_)
            | RuleTarget::Host(_)
            | RuleTarget::Variable(_) => {
                return Ok(rule);
            }
        };
        // A deny rule applies to any server that ever has that name.
        if rule.effect == RuleEffect::Allow {
            let unknown = || Error::usage(format!("`{rule}` names no configured server"));
            rule.server_identity = Some(server.ok_or_else(unknown)?.identity.clone());
        }
        Ok(rule)
    }

    /// Adds a rule, and saves it if it outlasts the session. It must come from [`Self::resolve`].
    pub fn add(&self, rule: Rule) -> Result<()> {
        if let Some(repository) = &self.repository_rules
            && let Some(stored) = repository.to_stored_form(&rule, &self.servers.locked())
        {
            repository.saved.add(&stored)?;
        } else {
            self.saved.add(&rule)?;
        }
        let key = rule.key();
        self.policy.send_modify(|policy| {
            policy.rules.retain(|other| other.is_configured() || other.key() != key);
            policy.rules.push(rule);
        });
        Ok(())
    }

    /// Removes a rule, also from where it is saved. Fails for a managed or configured rule.
    pub fn revoke(&self, rule: &Rule) -> Result<()> {
        if rule.source == RuleSource::Managed {
            return Err(Error::usage(format!("`{rule}` comes from the managed policy")));
        }
        if rule.source == RuleSource::Config {
            return Err(Error::usage(format!("`{rule}` comes from the config; remove it there")));
        }
        if rule.source == RuleSource::OtherAgent {
            self.saved.switch_off(rule)?;
        } else {
            self.saved.revoke(rule)?;
            if let Some(repository) = &self.repository_rules {
                repository.revoke(rule, &self.servers.locked())?;
            }
        }
        self.policy.send_modify(|policy| policy.rules.retain(|other| other != rule));
        self.reload_saved()
    }
}

/// Parses the managed policy's denials into rules.
pub fn managed_rules(config: &Config, workspace: &Workspace) -> Result<Vec<Rule>> {
    let read = |text: &String| {
        let problem = format!("the managed policy's denial `{text}` cannot be read");
        let unreadable = |why: Error| Error::usage(&problem).because(why);
        let mut rule: Rule = format!("deny {text}").parse().map_err(unreadable)?;
        if let RuleTarget::Tool(pattern) = &rule.target {
            check_tool(pattern).map_err(unreadable)?;
        }
        resolve_if_possible(&mut rule.target, workspace);
        Ok(Rule { lifetime: RuleLifetime::Everywhere, source: RuleSource::Managed, ..rule })
    };
    config.policy.managed.deny_rules.iter().map(read).collect()
}

/// Resolves the path of a rule from a file. A relative one starts at the workspace's root, or what
/// it denies would depend on the subfolder in which weir was started.
fn resolve_if_possible(target: &mut RuleTarget, workspace: &Workspace) {
    if let RuleTarget::Read(pattern) | RuleTarget::Write(pattern) = target {
        let base = pattern.base();
        let base = if base.starts_with("~") { base.into() } else { workspace.root().join(base) };
        *pattern = pattern.with_base(workspace.resolve(&base).unwrap_or(base));
    }
}
