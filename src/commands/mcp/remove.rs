//! `weir mcp remove`. The config's entry goes last, so a run that is cut short can be run again.

use serde_json::json;

use crate::{
    commands::{Report, Tone},
    config::{self, Secrets},
    error::{Error, Result},
    event::{Preview, Question},
    mcp::Pins,
    policy::{Rule, SavedRules},
    runtime::Runtime,
    text,
};

pub struct Removal<'a> {
    runtime: &'a Runtime,
    name: String,
    has_entry: bool,
    has_pins: bool,
    secrets: Vec<String>,
    /// Those that allow it, in any project. A denial stays, for whatever comes to have its name.
    rules: Vec<(SavedRules, Rule)>,
}

impl<'a> Removal<'a> {
    pub fn of(runtime: &'a Runtime, name: &str) -> Result<Self> {
        let (config, dirs) = (runtime.config(), runtime.dirs());
        if !config::is_server_name(name) {
            return Err(Error::usage(format!("`{name}` cannot be a server's name")));
        }
        let server = config.server(name).ok();
        server.map(config::Server::check_editable).transpose()?;
        let mut identities = Pins::identities(&dirs.state, name);
        let has_pins = !identities.is_empty();
        identities.extend(server.map(config::Server::identity));
        let mut rules: Vec<(SavedRules, Rule)> = Vec::new();
        for project in dirs.projects().chain([dirs.project(runtime.workspace().root())]) {
            let saved = SavedRules::new(dirs, &project);
            for rule in saved.load()? {
                let is_known = rules
                    .iter()
                    .any(|(other, own)| *own == rule && other.file(own) == saved.file(&rule));
                if !is_known && rule.server.as_ref().is_some_and(|bound| identities.contains(bound))
                {
                    rules.push((saved.clone(), rule));
                }
            }
        }
        let secrets = Secrets::of(name, dirs).stored().into_iter().map(|(name, _)| name).collect();
        Ok(Self {
            runtime,
            name: name.into(),
            has_entry: server.is_some(),
            has_pins,
            secrets,
            rules,
        })
    }

    fn parts(&self) -> Vec<(String, String)> {
        let path = self.runtime.config().source.path.display().to_string();
        let entry = self.has_entry.then(|| ("entry", format!("in {path}")));
        let pins =
            self.has_pins.then(|| ("pins", "the text of its tools, and what you accepted".into()));
        let rules = self.rules.iter().map(|(_, rule)| ("rule", rule.to_string()));
        let secrets = self.secrets.iter().map(|name| ("credential", name.clone()));
        entry
            .into_iter()
            .chain(pins)
            .chain(rules)
            .chain(secrets)
            .map(|(what, which)| (what.into(), which))
            .collect()
    }

    /// `None` if there is nothing to remove.
    pub fn question(&self) -> Option<Question> {
        let (heading, parts) = (vec![format!("MCP server {}", self.name)], self.parts());
        (!parts.is_empty())
            .then(|| Question::yes_or_no("remove it?", heading, "these go", Preview::Fields(parts)))
    }

    pub fn carry_out(self) -> Result<Report> {
        let (name, dirs, config, parts) =
            (&self.name, self.runtime.dirs(), self.runtime.config(), self.parts());
        self.rules.iter().try_for_each(|(saved, rule)| saved.revoke(rule))?;
        Secrets::of(name, dirs).remove_all()?;
        Pins::remove_all(&dirs.state, name)?;
        self.has_entry.then(|| config::save_server(&config.source.path, name, None)).transpose()?;
        let rules: Vec<String> = self.rules.iter().map(|(_, rule)| rule.to_string()).collect();
        let json = json!({"name": name, "entry": self.has_entry, "pins": self.has_pins, "rules": rules, "credentials": self.secrets});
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
        Ok(Report::of(Tone::Good, format!("Removed {name}:")).table(rows).with_json(json))
    }
}
