//! The `hooks` and `automations` sections: what weir does on an event.

use std::{sync::Arc, time::Duration};

use super::{AgentConfig, Config, MAIN_AGENT, ServerConfig, check_tool, is_server_name, steps};
use crate::{
    error::{Error, Result},
    hooks::{Automation, AutomationAction, Hook, HookAction, HookTrigger, Topic, Trigger},
    skills::Skill,
    text,
    types::{Access, DefinedBy, NamePattern, ToolName},
    yaml::{Field, Table},
};

const HOOK_TIMEOUT: Duration = Duration::from_secs(60);
const STARTS_PER_HOUR: usize = 30;

/// The servers, agents and skills that a hook or an automation may name.
///
/// Any other name is an error, since a `call.before` hook with a typo would silently never run.
pub(super) struct KnownNames<'a> {
    pub servers: Vec<&'a ServerConfig>,
    pub agents: Vec<&'a AgentConfig>,
    pub skills: Vec<&'a Skill>,
}

impl KnownNames<'_> {
    /// Reads the `hooks` section.
    pub fn hooks(&self, section: Option<Field<'_>>, source: DefinedBy) -> Vec<Arc<Hook>> {
        let access = |field: &Field<'_>| match field.parse()? {
            Access::Git | Access::Host if source == DefinedBy::Project => {
                field.warn("ignored, since a project's hook can have at most `write` access");
                None
            }
            access => Some(access),
        };
        read_entries(section, |entry, table| {
            let trigger = self.trigger(entry, table);
            let command = required_text(entry, table, "command");
            let access = table.read("access", access).unwrap_or(Access::Write);
            let timeout = table.read("timeout", Field::timeout).unwrap_or(HOOK_TIMEOUT);
            Some(Hook {
                trigger: HookTrigger::Own(trigger?),
                source,
                action: HookAction::Command(command?),
                access,
                timeout,
            })
        })
    }

    /// Reads the `automations` section.
    pub fn automations(&self, section: Option<Field<'_>>) -> Vec<Arc<Automation>> {
        let mut names = Vec::new();
        read_entries(section, |entry, table| {
            let has_name = table.has("name");
            let name = table.read("name", |field| read_name(field, &names));
            names.extend(name.clone());
            table.expect(&["on", "match"]);
            let trigger = if table.has("on") || table.has("match") {
                self.trigger(entry, table).map(Some)
            } else if has_name {
                Some(None)
            } else {
                entry.fail("needs `on`, the event that it waits for, or a `name` for `weir run`")
            };
            let agent =
                table.read("agent", |field| self.read_agent(field)).unwrap_or(MAIN_AGENT.into());
            let topics = match &trigger {
                Some(trigger) => Vec::from_iter(trigger.iter().map(|trigger| trigger.on.clone())),
                // The trigger's mistake is reported already, and any event may have been meant.
                None => [&Topic::BUILT_IN[..], &[Topic::Emitted(String::new())]].concat(),
            };
            let action = match (table.take("prompt"), table.take("steps")) {
                (Some(prompt), None) => filled_text(&prompt).map(AutomationAction::Prompt),
                (None, Some(field)) => {
                    steps::read(&field, self, &agent, &event_fields(&topics, has_name))
                        .map(AutomationAction::Steps)
                }
                (Some(_), Some(_)) => {
                    entry.fail("has both `prompt` and `steps`; make the prompt one of the steps")
                }
                (None, None) => entry.fail("needs a `prompt`, or `steps`"),
            };
            let max_per_hour = table.read("max_per_hour", Field::count).unwrap_or(STARTS_PER_HOUR);
            Some(Automation { name, trigger: trigger?, agent, action: action?, max_per_hour })
        })
    }

    /// Reads the name of an agent that exists.
    pub fn read_agent(&self, field: &Field<'_>) -> Option<String> {
        let name = field.text()?;
        field.check(self.check_agent(&NamePattern::Exact(name.into())).map(|()| name.into()))
    }

    /// Reads the name of a server that exists.
    pub fn read_server(&self, field: &Field<'_>) -> Option<String> {
        let name = field.text()?;
        field.check(self.check_server(name).map(|()| name.into()))
    }

    /// Reads an entry's `on` and `match`.
    fn trigger(&self, entry: &Field<'_>, table: &mut Table<'_>) -> Option<Trigger> {
        let (on, matches) = (table.take("on"), table.take("match"));
        let on =
            self.topic(&on.or_else(|| entry.fail("needs `on`, the event that it waits for"))?)?;
        let pattern = |field: Field<'_>| {
            let pattern = field.parse()?;
            // Only a warning, since the server may come from a project or a flag.
            if self.lacks_server_of(&pattern) {
                field.warn(format!("no server in the config has tools named {pattern}"));
            }
            field.check(self.check_match(&on, &pattern).map(|()| pattern))
        };
        let matches: Vec<_> = matches.iter().flat_map(Field::one_or_more).map(pattern).collect();
        if on == Topic::ResourceUpdated && matches.is_empty() {
            return entry.fail("needs `match: SERVER:URI`, the resource to subscribe to");
        }
        Some(Trigger { matches: matches.into_iter().collect::<Option<_>>()?, on })
    }

    fn topic(&self, field: &Field<'_>) -> Option<Topic> {
        let of_skills = self.skills.iter().flat_map(|skill| skill.topics());
        let of_servers = self.servers.iter().flat_map(|server| &server.events);
        let mut topics: Vec<Topic> = Topic::BUILT_IN.into_iter().chain(of_skills).collect();
        topics.extend(of_servers.map(|event| event.topic()));
        let names: Vec<String> = topics.iter().map(Topic::to_string).collect();
        let choices = Vec::from_iter(names.iter().map(String::as_str).zip(&topics));
        field.one_of(&choices).cloned()
    }

    /// Checks that `pattern` could match an event of this topic.
    fn check_match(&self, on: &Topic, pattern: &NamePattern) -> Result<()> {
        match on {
            Topic::CallBefore | Topic::CallAfter | Topic::ApprovalWaiting => check_tool(pattern),
            Topic::SessionStart | Topic::SessionEnd | Topic::TurnStart | Topic::TurnEnd => {
                self.check_agent(pattern)
            }
            Topic::Fired(_) | Topic::Emitted(_) => {
                Err(Error::usage("this event has nothing to match; remove it"))
            }
            Topic::SkillsDiscovered | Topic::SkillSourceUnavailable => {
                check_known("server", pattern, &self.server_names())
            }
            Topic::ResourceUpdated => match pattern {
                NamePattern::Exact(text) if let Some((server, _)) = text.split_once(':') => {
                    self.check_server(server)
                }
                _ => Err(Error::usage("write SERVER:URI in full, such as docs:file:///notes.md")),
            },
        }
    }

    /// Whether `pattern` is for MCP tools that no known server could have.
    fn lacks_server_of(&self, pattern: &NamePattern) -> bool {
        let stem = pattern.stem();
        let has_such_tools = |server: &&ServerConfig| {
            stem.is_in_namespace(&server.namespace)
                || pattern.matches(&ToolName::prefix_of(&server.namespace))
        };
        stem.is_mcp() && !self.servers.iter().any(has_such_tools)
    }

    fn check_server(&self, name: &str) -> Result<()> {
        if self.server_names().contains(&name) {
            return Ok(());
        }
        Err(Error::usage(super::server::no_such_server(name, self.servers.iter().copied())))
    }

    fn server_names(&self) -> Vec<&str> {
        self.servers.iter().map(|server| &*server.name).collect()
    }

    fn check_agent(&self, pattern: &NamePattern) -> Result<()> {
        let names: Vec<&str> = self.agents.iter().map(|agent| agent.name.as_str()).collect();
        check_known("agent", pattern, &names)
    }
}

impl Config {
    /// Returns the automation with this name.
    pub fn automation(&self, name: &str) -> Result<Arc<Automation>> {
        if let Some(found) = self.automations.iter().find(|one| one.name.as_deref() == Some(name)) {
            return Ok(found.clone());
        }
        let names = Vec::from_iter(self.automations.iter().filter_map(|one| one.name.as_deref()));
        if names.is_empty() {
            let hint =
                format!("Give one a `name` under `automations` in {}.", self.source.path.display());
            return Err(Error::usage(format!("there is no automation `{name}`")).hint(hint));
        }
        let advice = text::did_you_mean(name, &names);
        Err(Error::usage(format!("there is no automation `{name}`; {advice}")))
    }

    /// Whether an automation that needs a model waits for an event for which `is_expected` holds.
    pub fn needs_model_on(&self, is_expected: impl Fn(&Topic) -> bool) -> bool {
        let with_model = self.automations.iter().filter(|automation| automation.needs_model());
        with_model
            .flat_map(|automation| &automation.trigger)
            .any(|trigger| is_expected(&trigger.on))
    }
}

/// Returns the fields of the events that can start an automation. `weir run` gives a `payload` to
/// one that has a name.
fn event_fields(topics: &[Topic], has_name: bool) -> Vec<&'static str> {
    let mut fields = vec!["event"];
    fields.extend(topics.iter().flat_map(Topic::fields));
    if has_name && !fields.contains(&"payload") {
        fields.push("payload");
    }
    fields
}

/// Reads the name of an automation or a step, which must not be among those that are `taken`.
pub(super) fn read_name(field: &Field<'_>, taken: &[String]) -> Option<String> {
    let name = field.text()?.to_owned();
    if !is_server_name(&name) || !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return field.fail(
            "a name starts with a letter, and is up to 40 letters, digits, `-` and `_`; rename it",
        );
    }
    if taken.contains(&name) {
        return field.fail(format!("`{name}` is used twice; rename one"));
    }
    Some(name)
}

/// Fails, with a suggestion, unless `pattern` matches one of the `names` of this `kind` of thing.
fn check_known(kind: &str, pattern: &NamePattern, names: &[&str]) -> Result<()> {
    if names.iter().any(|name| pattern.matches(name)) {
        return Ok(());
    }
    let advice = text::did_you_mean(&pattern.to_string(), names);
    Err(Error::usage(format!("there is no {kind} `{pattern}`; {advice}")))
}

/// Reads each map in a list with `read`, and rejects its unknown keys.
fn read_entries<T>(
    section: Option<Field<'_>>,
    mut read: impl FnMut(&Field<'_>, &mut Table<'_>) -> Option<T>,
) -> Vec<Arc<T>> {
    let read_entry = |entry: Field<'_>| {
        let mut table = entry.table();
        let value = read(&entry, &mut table);
        table.finish();
        value.map(Arc::new)
    };
    section.iter().flat_map(Field::items).filter_map(read_entry).collect()
}

/// Reads text that must be present and not empty.
fn required_text(entry: &Field<'_>, table: &mut Table<'_>, key: &'static str) -> Option<String> {
    filled_text(&table.take(key).or_else(|| entry.fail(format!("needs a `{key}`")))?)
}

/// Reads text that must not be empty.
pub(super) fn filled_text(field: &Field<'_>) -> Option<String> {
    match field.text()?.trim() {
        "" => field.fail("is empty"),
        text => Some(text.into()),
    }
}
