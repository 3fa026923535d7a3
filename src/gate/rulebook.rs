//! Making and revoking rules, for the session or for longer.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use crate::{
    config::{Config, check_tool},
    error::{Error, Kind, Result},
    policy::{Effect, Policy, Rule, SavedRules, Source, Target},
    protocol::Lifetime,
    store::Dirs,
    sync::Locked,
    workspace::Workspace,
};

pub struct Rulebook {
    pub(super) policy: watch::Sender<Policy>,
    saved: SavedRules,
    /// In a linked worktree, the rules of the repository. They name paths and servers as its main worktree would.
    shared: Option<SavedRules>,
    workspace: Arc<Workspace>,
    servers: Mutex<Vec<Known>>,
    agents: Mutex<Vec<String>>,
}

struct Known {
    name: String,
    ns: String,
    identity: String,
    identity_in_repository: String,
}

impl Rulebook {
    pub fn open(
        policy: watch::Sender<Policy>,
        dirs: &Dirs,
        workspace: Arc<Workspace>,
        config: &Config,
    ) -> Result<Self> {
        let rulebook = Self {
            policy,
            saved: SavedRules::new(dirs, &dirs.project(workspace.root())),
            shared: workspace
                .is_linked_worktree()
                .then(|| SavedRules::new(dirs, &dirs.project(workspace.repository_root()))),
            workspace,
            servers: Mutex::default(),
            agents: Mutex::default(),
        };
        rulebook.follow(config)?;
        rulebook.read_saved()?;
        for rule in rulebook.rules() {
            if let (Effect::Allow, Target::Read(path)) = (rule.effect, &rule.target) {
                rulebook.workspace.mask_values_if_secret(path);
            }
        }
        Ok(rulebook)
    }

    /// On an error nothing has changed.
    pub fn follow(&self, config: &Config) -> Result<()> {
        let managed = managed_rules(config, &self.workspace)?;
        self.policy.send_modify(|policy| {
            policy.rules.retain(|rule| !rule.is_configured());
            policy.rules.splice(..0, managed.into_iter().chain(Rule::from_config(&config.policy)));
        });
        *self.agents.locked() = config.agents.iter().map(|agent| agent.name.clone()).collect();
        *self.servers.locked() = config
            .servers
            .iter()
            .map(|server| Known {
                name: server.name.clone(),
                ns: server.ns.clone(),
                identity: server.identity(),
                identity_in_repository: server.identity_in(self.workspace.repository_root()),
            })
            .collect();
        Ok(())
    }

    /// Takes in what another weir has saved or revoked.
    pub fn read_saved(&self) -> Result<()> {
        let mut saved = self.saved.load()?;
        for (_, rule) in self.shared_rules()? {
            if !saved.contains(&rule) {
                saved.push(rule);
            }
        }
        self.policy.send_modify(|policy| {
            policy.rules.retain(|rule| rule.lifetime == Lifetime::Session || rule.is_configured());
            policy.rules.extend(saved);
        });
        Ok(())
    }

    pub fn rules(&self) -> Vec<Rule> {
        self.policy.borrow().rules.clone()
    }

    /// Whether it was made for a server that is no longer the one of that name.
    pub fn is_void(&self, rule: &Rule) -> bool {
        rule.server
            .as_ref()
            .is_some_and(|bound| self.servers.locked().iter().all(|known| known.identity != *bound))
    }

    /// Resolves its path, and ties it to the server that it allows.
    pub fn complete(&self, mut rule: Rule) -> Result<Rule> {
        if let Some(agent) =
            rule.agent.as_ref().filter(|agent| !self.agents.locked().contains(agent))
        {
            return Err(Error::usage(format!("there is no agent `{agent}`")));
        }
        let servers = self.servers.locked();
        let server = match &mut rule.target {
            Target::Read(path) | Target::Write(path) => {
                *path = self
                    .workspace
                    .resolve(&*path)
                    .map_err(|error| Error::io("find", path, error).with_kind(Kind::Usage))?;
                return Ok(rule);
            }
            Target::Server(name) => servers.iter().find(|known| known.name == *name),
            Target::Tool(pattern) if pattern.stem().names_a_server() => servers
                .iter()
                .filter(|known| pattern.is_within_namespace(&known.ns))
                .max_by_key(|known| known.ns.len()),
            Target::Tool(_) | Target::Command { .. } | Target::Host(_) | Target::Variable(_) => {
                return Ok(rule);
            }
        };
        // A denial holds for whatever comes to have that name.
        if rule.effect == Effect::Allow {
            rule.server = Some(
                server
                    .ok_or_else(|| Error::usage(format!("`{rule}` names no configured server")))?
                    .identity
                    .clone(),
            );
        }
        Ok(rule)
    }

    /// For a rule that has been through [`Self::complete`].
    pub fn add(&self, rule: Rule) -> Result<()> {
        match (&self.shared, self.as_in_repository(&rule)) {
            (Some(shared), Some(stored)) => shared.add(&stored)?,
            _ => self.saved.add(&rule)?,
        }
        self.policy.send_modify(|policy| {
            policy.rules.retain(|other| {
                (other.to_string(), other.lifetime) != (rule.to_string(), rule.lifetime)
                    || other.is_configured()
            });
            policy.rules.push(rule);
        });
        Ok(())
    }

    pub fn revoke(&self, rule: &Rule) -> Result<()> {
        if rule.source == Source::Managed {
            return Err(Error::usage(format!("`{rule}` comes from the managed policy")));
        }
        if rule.source == Source::Config {
            return Err(Error::usage(format!("`{rule}` comes from the config; remove it there")));
        }
        self.saved.revoke(rule)?;
        for (stored, here) in self.shared_rules()? {
            if let Some(shared) = &self.shared
                && (here.to_string(), here.lifetime) == (rule.to_string(), rule.lifetime)
            {
                shared.revoke(&stored)?;
            }
        }
        self.policy.send_modify(|policy| policy.rules.retain(|other| other != rule));
        self.read_saved()
    }

    /// Returns each rule of the repository as it is stored, with what it means in this linked worktree.
    fn shared_rules(&self) -> Result<Vec<(Rule, Rule)>> {
        let Some(shared) = &self.shared else { return Ok(Vec::new()) };
        let mut rules = Vec::new();
        for stored in shared.load()?.into_iter().filter(|rule| rule.lifetime == Lifetime::Project) {
            let mut here = stored.clone();
            // The new path is not resolved, or a link on this branch could lead an allowance anywhere.
            if let Target::Read(path) | Target::Write(path) = &mut here.target
                && !path.starts_with(self.workspace.root())
                && let Ok(inner) = path.strip_prefix(self.workspace.repository_root())
            {
                *path = self.workspace.root().iter().chain(inner).collect();
                // What is denied in the main worktree must not be reached from here either.
                if stored.effect == Effect::Deny {
                    rules.push((stored.clone(), stored.clone()));
                }
            }
            if let Some(known) = self
                .servers
                .locked()
                .iter()
                .find(|known| stored.server.as_ref() == Some(&known.identity_in_repository))
            {
                here.server = Some(known.identity.clone());
            }
            rules.push((stored, here));
        }
        Ok(rules)
    }

    /// Returns a rule as the main worktree would have made it. One about the main worktree's own files has no such form.
    fn as_in_repository(&self, rule: &Rule) -> Option<Rule> {
        let repository = self.workspace.repository_root();
        let mut stored = rule.clone();
        if let Target::Read(path) | Target::Write(path) = &mut stored.target {
            match path.strip_prefix(self.workspace.root()) {
                Ok(inner) => *path = repository.iter().chain(inner).collect(),
                Err(_) if path.starts_with(repository) => return None,
                Err(_) => {}
            }
        }
        if let Some(known) =
            self.servers.locked().iter().find(|known| rule.server.as_ref() == Some(&known.identity))
        {
            stored.server = Some(known.identity_in_repository.clone());
        }
        Some(stored)
    }
}

pub fn managed_rules(config: &Config, workspace: &Workspace) -> Result<Vec<Rule>> {
    let read = |text: &String| {
        let unreadable = |why: Error| {
            Error::usage(format!("the managed policy's denial `{text}` cannot be read"))
                .because(why)
        };
        let mut rule: Rule = format!("deny {text}").parse().map_err(unreadable)?;
        match &mut rule.target {
            Target::Read(path) | Target::Write(path) => {
                // From the root, or what it denies would depend on where weir is started.
                let whole = if path.starts_with("~") {
                    path.clone()
                } else {
                    workspace.root().join(&*path)
                };
                *path = workspace.resolve(&whole).unwrap_or(whole)
            }
            Target::Tool(pattern) => check_tool(pattern).map_err(unreadable)?,
            _ => {}
        }
        Ok(Rule { lifetime: Lifetime::Everywhere, source: Source::Managed, ..rule })
    };
    config.policy.managed.denials.iter().map(read).collect()
}
