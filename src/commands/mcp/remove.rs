//! `mcp remove`. It deletes only what belongs to this config's entry, since another config may
//! have a server of the same name.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::{
    auth::Secrets,
    config,
    engine::Conversation,
    error::{Error, Result},
    mcp::Pins,
    policy::{Rule, SavedRules},
    protocol::{Answer, Preview, Question},
    render::{Report, Tone},
    store, text,
};

/// Everything that removing one server would delete, so that the user can see it first.
pub struct ServerRemoval<'a> {
    conversation: &'a Conversation,
    name: String,
    has_entry: bool,
    pins: Option<PathBuf>,
    login: Option<PathBuf>,
    secrets: Vec<(String, PathBuf)>,
    /// The rules that allow the server, in any project. Deny rules stay, and apply to any later
    /// server with this name.
    rules: Vec<(SavedRules, Rule)>,
}

impl<'a> ServerRemoval<'a> {
    /// Finds what belongs to the server `name`, and changes nothing.
    pub fn of(conversation: &'a Conversation, name: &str) -> Result<Self> {
        let config = conversation.engine.config();
        let dirs = &conversation.engine.dirs;
        if !config::is_server_name(name) {
            return Err(Error::usage(format!("`{name}` cannot be a server's name")));
        }
        let server = config.server(name).ok();
        if let Some(server) = server {
            server.check_editable()?;
        }
        if server.is_some() {
            check_config_loads_without(&config, name, conversation.project.workspace.root())?;
        }
        let identity = server.map(config::ServerConfig::identity);
        let pins = identity.as_ref().map(|identity| Pins::file(&dirs.state, name, identity));
        let pins = pins.filter(|file| file.exists());
        let mut rules: Vec<(SavedRules, Rule)> = Vec::new();
        for project in dirs.projects().chain([dirs.project(conversation.project.workspace.root())])
        {
            let saved = SavedRules::new(dirs, &project);
            for rule in saved.load()? {
                let is_known = rules
                    .iter()
                    .any(|(other, own)| *own == rule && other.file(own) == saved.file(&rule));
                if !is_known && identity.is_some() && rule.server_identity == identity {
                    rules.push((saved.clone(), rule));
                }
            }
        }
        let secrets =
            server.map(|server| Secrets::of(name, dirs).used_by(server)).unwrap_or_default();
        let login =
            super::find_server(conversation, name).ok().and_then(|server| server.login_file());
        let has_entry = server.is_some();
        Ok(Self { conversation, name: name.into(), has_entry, pins, login, secrets, rules })
    }

    /// Returns a label and a description for each thing that the removal affects.
    fn parts(&self) -> Vec<(String, String)> {
        let config = self.conversation.engine.config();
        let mut parts = Vec::new();
        if self.has_entry {
            parts.push(("entry", format!("in {}", config.source.path.display())));
        }
        for contract in config.server(&self.name).iter().flat_map(|server| &server.contracts) {
            parts.push(("contract", format!("it serves {}", contract.kind.name)));
        }
        if self.pins.is_some() {
            parts.push(("pins", "the text of its tools, and what you accepted".into()));
        }
        parts.extend(self.rules.iter().map(|(_, rule)| ("rule", rule.to_string())));
        for agent in &config.agents {
            if self.has_entry && agent.servers.is_some() && agent.has_server(&self.name) {
                parts.push(("agent", format!("{} still lists it; edit its `servers`", agent.name)));
            }
        }
        parts.extend(self.secrets.iter().map(|(name, _)| ("credential", name.clone())));
        if self.login.is_some() {
            parts.push(("credential", "its login".into()));
        }
        parts.into_iter().map(|(label, description)| (label.into(), description)).collect()
    }

    /// Asks the user whether to go on, unless there is nothing to remove or nobody to ask.
    pub async fn is_confirmed(&self) -> bool {
        let ask = &self.conversation.tool_context.ask;
        let parts = self.parts();
        if parts.is_empty() || !ask.is_attended() {
            return true;
        }
        let heading = vec![format!("MCP server {}", self.name)];
        let because = "this removes the following";
        let question = Question::yes_or_no("remove it?", heading, because, Preview::Fields(parts));
        ask.ask(question).await == Answer::Once
    }

    /// Removes the server with its rules, secrets, login and pins.
    pub async fn perform(self) -> Result<Report> {
        let name = &self.name;
        let config = self.conversation.engine.config();
        let parts = self.parts();
        for (saved, rule) in &self.rules {
            saved.revoke(rule)?;
        }
        if self.has_entry {
            config::remove_contracts_of(&config.source.path, name)?;
            config::save_server(&config.source.path, name, None)?;
        }
        // Credentials cannot be restored, so they are deleted only after the entry is gone.
        for (_, file) in &self.secrets {
            Secrets::of(name, &self.conversation.engine.dirs).remove(file)?;
        }
        let logout_error = match &self.login {
            Some(_) => super::find_server(self.conversation, name)?.log_out().await.err(),
            None => None,
        };
        for file in self.pins.iter().chain(&self.login) {
            store::remove_file(file)?;
        }
        let mut report = if parts.is_empty() {
            let mut message = format!("There is no server {name} to remove.");
            let others = Vec::from_iter(config.servers.iter().map(|server| server.name.clone()));
            if !others.is_empty() {
                message += &format!(" The servers are: {}.", text::short_list(&others));
            }
            Report::plain(message)
        } else {
            Report::good(format!("Removed {name}:")).fields(parts)
        };
        if let Some(error) = logout_error {
            report = report.text(Tone::Warn, error.to_string());
        }
        Ok(report.with_json(json!({
            "name": name,
            "entry": self.has_entry,
            "pins": self.pins.is_some(),
            "rules": Vec::from_iter(self.rules.iter().map(|(_, rule)| rule.to_string())),
            "credentials": Vec::from_iter(self.secrets.iter().map(|(name, _)| name)),
            "login": self.login.is_some(),
        })))
    }
}

/// Fails if something else in the config, such as a workflow's step, needs the server `name`. It
/// tries the removal on a copy.
fn check_config_loads_without(config: &config::Config, name: &str, workspace: &Path) -> Result<()> {
    let file = &config.source.path;
    let cannot_copy = |error| Error::io("copy", file, error);
    let copy = tempfile::NamedTempFile::new().map_err(cannot_copy)?;
    std::fs::write(&copy, std::fs::read(file).map_err(cannot_copy)?).map_err(cannot_copy)?;
    config::remove_contracts_of(copy.path(), name)?;
    config::save_server(copy.path(), name, None)?;
    let text = store::read_text(copy.path())?.unwrap_or_default();
    let Err(problem) = config::Config::from_text(&text, config.source.clone(), workspace) else {
        return Ok(());
    };
    Err(Error::usage(format!("the config needs {name}, and would not load without it: {problem}"))
        .hint("Change that first. Nothing was removed."))
}
