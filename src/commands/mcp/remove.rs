//! `weir mcp remove`. Only what the entry leads to goes, since another config may have a server of that name.

use std::path::PathBuf;

use serde_json::json;

use crate::{
    auth::Secrets,
    config,
    engine::Conversation,
    error::{Error, Result},
    mcp::Pins,
    policy::{Rule, SavedRules},
    protocol::{Preview, Question},
    render::{Report, Tone},
    store, text,
};

pub struct Removal<'a> {
    conversation: &'a Conversation,
    name: String,
    has_entry: bool,
    pins: Option<PathBuf>,
    login: Option<PathBuf>,
    secrets: Vec<(String, PathBuf)>,
    /// Those that allow it, in any project. A denial stays, for whatever comes to have its name.
    rules: Vec<(SavedRules, Rule)>,
}

impl<'a> Removal<'a> {
    pub fn of(conversation: &'a Conversation, name: &str) -> Result<Self> {
        let (config, dirs) = (conversation.engine.config(), &conversation.engine.dirs);
        if !config::is_server_name(name) {
            return Err(Error::usage(format!("`{name}` cannot be a server's name")));
        }
        let server = config.server(name).ok();
        server.map(config::Server::check_editable).transpose()?;
        let identity = server.map(config::Server::identity);
        let pins = identity
            .as_ref()
            .map(|identity| Pins::file(&dirs.state, name, identity))
            .filter(|file| file.exists());
        let mut rules: Vec<(SavedRules, Rule)> = Vec::new();
        for project in dirs.projects().chain([dirs.project(conversation.project.workspace.root())])
        {
            let saved = SavedRules::new(dirs, &project);
            for rule in saved.load()? {
                let is_known = rules
                    .iter()
                    .any(|(other, own)| *own == rule && other.file(own) == saved.file(&rule));
                if !is_known && identity.is_some() && rule.server == identity {
                    rules.push((saved.clone(), rule));
                }
            }
        }
        let secrets =
            server.map(|server| Secrets::of(name, dirs).used_by(server)).unwrap_or_default();
        let login = super::server(conversation, name).ok().and_then(|server| server.login_file());
        Ok(Self {
            conversation,
            name: name.into(),
            has_entry: server.is_some(),
            pins,
            login,
            secrets,
            rules,
        })
    }

    fn parts(&self) -> Vec<(String, String)> {
        let path = self.conversation.engine.config().source.path.display().to_string();
        let entry = self.has_entry.then(|| ("entry", format!("in {path}")));
        let pins = self
            .pins
            .is_some()
            .then(|| ("pins", "the text of its tools, and what you accepted".into()));
        let config = self.conversation.engine.config();
        let agents = config.agents.iter().filter(|agent| {
            self.has_entry && agent.servers.is_some() && agent.has_server(&self.name)
        });
        let agents = agents.map(|agent| {
            ("agent", format!("{} loses it; take it out of that agent's `servers`", agent.name))
        });
        let rules = self.rules.iter().map(|(_, rule)| ("rule", rule.to_string()));
        let secrets = self.secrets.iter().map(|(name, _)| ("credential", name.clone()));
        entry
            .into_iter()
            .chain(pins)
            .chain(rules)
            .chain(agents)
            .chain(secrets)
            .chain(self.login.is_some().then(|| ("credential", "its login".into())))
            .map(|(what, which)| (what.into(), which))
            .collect()
    }

    /// `None` if there is nothing to remove.
    pub fn question(&self) -> Option<Question> {
        let (heading, parts) = (vec![format!("MCP server {}", self.name)], self.parts());
        (!parts.is_empty())
            .then(|| Question::yes_or_no("remove it?", heading, "these go", Preview::Fields(parts)))
    }

    pub async fn carry_out(self) -> Result<Report> {
        let (name, dirs, config, parts) = (
            &self.name,
            &self.conversation.engine.dirs,
            self.conversation.engine.config(),
            self.parts(),
        );
        self.rules.iter().try_for_each(|(saved, rule)| saved.revoke(rule))?;
        self.has_entry.then(|| config::save_server(&config.source.path, name, None)).transpose()?;
        // These cannot be had back, so they go only once the server has.
        self.secrets.iter().try_for_each(|(_, file)| Secrets::of(name, dirs).remove(file))?;
        let logout = match &self.login {
            Some(_) => super::server(self.conversation, name)?.log_out().await.err(),
            None => None,
        };
        self.pins.iter().chain(&self.login).try_for_each(|file| store::remove_file(file))?;
        let secrets: Vec<&String> = self.secrets.iter().map(|(name, _)| name).collect();
        let rules: Vec<String> = self.rules.iter().map(|(_, rule)| rule.to_string()).collect();
        let json = json!({"name": name, "entry": self.has_entry, "pins": self.pins.is_some(), "rules": rules, "credentials": secrets, "login": self.login.is_some()});
        if parts.is_empty() {
            let others: Vec<String> =
                config.servers.iter().map(|server| server.name.clone()).collect();
            let others = if others.is_empty() {
                String::new()
            } else {
                format!(" There are: {}.", text::some_of(&others))
            };
            return Ok(Report::of(
                Tone::Plain,
                format!("There is nothing of {name} to remove.{others}"),
            )
            .with_json(json));
        }
        let rows = parts
            .into_iter()
            .map(|(what, which)| [(Tone::Faint, format!("  {what}")), (Tone::Plain, which)]);
        let report = Report::of(Tone::Good, format!("Removed {name}:")).table(rows);
        Ok(logout
            .iter()
            .fold(report, |report, error| report.text(Tone::Warn, error.to_string()))
            .with_json(json))
    }
}
