//! The `hooks` and `automations` sections: what weir does on an event.

use std::{sync::Arc, time::Duration};

use super::{Agent, MAIN_AGENT, Server, check_tool};
use crate::{
    error::{Error, Result},
    hooks::{Automation, Hook, Topic, Trigger},
    skills::Skill,
    text,
    types::{Access, DefinedBy, NamePattern, ToolName},
    yaml::{Field, Table},
};

const HOOK_TIMEOUT: Duration = Duration::from_secs(60);
const STARTS_PER_HOUR: usize = 30;

/// What an entry may name. Anything else is a mistake, since a guard with a typo would never run.
pub(super) struct Known<'a> {
    pub servers: Vec<&'a Server>,
    pub agents: Vec<&'a Agent>,
    pub skills: Vec<&'a Skill>,
}

impl Known<'_> {
    pub fn hooks(&self, section: Option<Field<'_>>, source: DefinedBy) -> Vec<Arc<Hook>> {
        let access = |field: &Field<'_>| match field.parse()? {
            Access::Git | Access::Host if source == DefinedBy::Project => {
                field.warn("ignored, since a project's hook has at most `write`");
                None
            }
            access => Some(access),
        };
        entries(section, |entry, table| {
            let (trigger, command) = (self.trigger(entry, table), needed(entry, table, "command"));
            let access = table.read("access", access).unwrap_or(Access::Write);
            let timeout = table.read("timeout", Field::timeout).unwrap_or(HOOK_TIMEOUT);
            Some(Hook { trigger: trigger?, source, command: command?, access, timeout })
        })
    }

    pub fn automations(&self, section: Option<Field<'_>>) -> Vec<Arc<Automation>> {
        let agent = |field: &Field<'_>| {
            let name = field.text()?;
            self.check_agent(&NamePattern::Exact(name.into()))
                .map_or_else(|problem| field.mistake(problem), |()| Some(name.to_owned()))
        };
        entries(section, |entry, table| {
            let (trigger, prompt) = (self.trigger(entry, table), needed(entry, table, "prompt"));
            let agent = table.read("agent", agent).unwrap_or(MAIN_AGENT.into());
            let max_per_hour = table.read("max_per_hour", Field::count).unwrap_or(STARTS_PER_HOUR);
            Some(Automation { trigger: trigger?, agent, prompt: prompt?, max_per_hour })
        })
    }

    fn trigger(&self, entry: &Field<'_>, table: &mut Table<'_>) -> Option<Trigger> {
        let (on, matches) = (table.take("on"), table.take("match"));
        let on =
            self.topic(&on.or_else(|| entry.mistake("needs `on`, the event that it waits for"))?)?;
        let pattern = |field: Field<'_>| {
            let pattern = field.parse()?;
            // Only a warning, since the server may come from a project or a flag.
            if self.lacks_server_of(&pattern) {
                field.warn(format!("no server in the config has tools named {pattern}"));
            }
            self.check_match(&on, &pattern)
                .map_or_else(|problem| field.mistake(problem), |()| Some(pattern))
        };
        let matches: Vec<_> = matches.iter().flat_map(Field::one_or_more).map(pattern).collect();
        if on == Topic::ResourceUpdated && matches.is_empty() {
            return entry.mistake("needs `match: SERVER:URI`, the resource to subscribe to");
        }
        Some(Trigger { matches: matches.into_iter().collect::<Option<_>>()?, on })
    }

    fn topic(&self, field: &Field<'_>) -> Option<Topic> {
        let topics = Vec::from_iter(
            Topic::BUILT_IN.into_iter().chain(self.skills.iter().flat_map(|skill| skill.topics())),
        );
        let names: Vec<String> = topics.iter().map(Topic::to_string).collect();
        let choices = Vec::from_iter(names.iter().map(String::as_str).zip(&topics));
        field.word(&choices).cloned()
    }

    fn check_match(&self, on: &Topic, pattern: &NamePattern) -> Result<()> {
        match on {
            Topic::CallBefore | Topic::CallAfter | Topic::ApprovalWaiting => check_tool(pattern),
            Topic::SessionStart | Topic::SessionEnd | Topic::TurnStart | Topic::TurnEnd => {
                self.check_agent(pattern)
            }
            Topic::Fired(_) | Topic::Emitted(_) => {
                Err(Error::usage("a skill's event has nothing to match; remove it"))
            }
            Topic::ResourceUpdated => {
                let names: Vec<&str> =
                    self.servers.iter().map(|server| server.name.as_str()).collect();
                match pattern {
                    NamePattern::Exact(text) if let Some((server, _)) = text.split_once(':') => {
                        if names.contains(&server) {
                            return Ok(());
                        }
                        let advice = text::did_you_mean(server, &names);
                        Err(Error::usage(format!("there is no server `{server}`; {advice}")))
                    }
                    _ => {
                        Err(Error::usage("write SERVER:URI in full, such as docs:file:///notes.md"))
                    }
                }
            }
        }
    }

    fn lacks_server_of(&self, pattern: &NamePattern) -> bool {
        let stem = pattern.stem();
        let has_such_tools = |server: &&Server| {
            stem.is_in_namespace(&server.ns) || pattern.matches(&ToolName::prefix_of(&server.ns))
        };
        stem.is_mcp() && !self.servers.iter().any(has_such_tools)
    }

    fn check_agent(&self, pattern: &NamePattern) -> Result<()> {
        let names: Vec<&str> = self.agents.iter().map(|agent| agent.name.as_str()).collect();
        if names.iter().any(|name| pattern.matches(name)) {
            return Ok(());
        }
        let advice = text::did_you_mean(&pattern.to_string(), &names);
        Err(Error::usage(format!("there is no agent `{pattern}`; {advice}")))
    }
}

fn entries<T>(
    section: Option<Field<'_>>,
    read: impl Fn(&Field<'_>, &mut Table<'_>) -> Option<T>,
) -> Vec<Arc<T>> {
    let one = |entry: Field<'_>| {
        let mut table = entry.table();
        let value = read(&entry, &mut table);
        table.finish();
        value.map(Arc::new)
    };
    section.iter().flat_map(Field::items).filter_map(one).collect()
}

fn needed(entry: &Field<'_>, table: &mut Table<'_>, key: &'static str) -> Option<String> {
    let field = table.take(key).or_else(|| entry.mistake(format!("needs a `{key}`")))?;
    match field.text()?.trim() {
        "" => field.mistake("is empty"),
        text => Some(text.into()),
    }
}
