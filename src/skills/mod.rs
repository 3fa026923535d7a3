//! Skills: instructions that the model knows by name, and reads when it needs them.

mod arguments;
mod embedded_commands;
mod files;
mod header;
mod workflows;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use arguments::{SkillArguments, number_arguments_from_zero};
pub use files::{
    entries, files_outside_skills, find_files, name_from, read_within, without_repeated_names,
};
pub use header::{tool_rules_in, unused_keys_of};

use crate::{
    error::{Error, Result},
    hooks::Topic,
    text,
    types::NamePattern,
    yaml::{Field, Node, Table},
};

const MAX_NAME_LENGTH: usize = 64;
const NAME_PUNCTUATION: &str = "-_.:";
const MAX_DESCRIPTION_LENGTH: usize = 1024;

/// Instructions that are loaded into the conversation when they are needed.
///
/// The model always sees the name and the description, and gets the body only on loading it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub body: String,
    pub location: SkillLocation,
    /// False if only the user may load it.
    pub is_for_model: bool,
    /// The events that firing it publishes.
    pub emits: Vec<String>,
    /// The `hooks` in its header, as they are written. Only those of a file are ever run.
    pub hooks: Node,
    /// The tools that the model may not use for the rest of the turn in which the skill is loaded, in
    /// Claude Code's syntax for rules.
    pub disallowed_tools: Vec<String>,
    /// If it is part of a plugin, the variables for that plugin's folders.
    pub plugin_folders: Vec<(&'static str, PathBuf)>,
    /// The subfolder to whose config it belongs, if that is not the workspace's root.
    pub project: Option<PathBuf>,
    /// The names by which its body refers to its first argument, its second, and so on.
    pub argument_names: Vec<String>,
    /// The keys in its header that have an effect in other programs, and none in weir.
    pub unused_keys: Vec<&'static str>,
}

/// Where a skill is defined.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SkillLocation {
    Config,
    /// The folder that contains its `SKILL.md` and the files that go with it.
    Folder(PathBuf),
    /// A single file in a `commands` folder.
    File(PathBuf),
    /// A prompt or a resource of the MCP server with this name.
    Server(String),
}

/// A server whose prompts or resources are skills.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SkillSource {
    pub server: String,
    pub takes_prompts: bool,
    pub takes_resources: bool,
    pub filter: Vec<NamePattern>,
    pub max_bytes: usize,
}

/// The known skills, with the settings of the `skills` section.
#[derive(Debug, Clone, Default)]
pub struct Skills {
    pub all: Vec<Arc<Skill>>,
    pub sources: Vec<SkillSource>,
    pub max_loaded: usize,
    pub max_bytes: usize,
}

impl Skill {
    /// Returns a skill that the model may load and that emits no events. A long description is cut
    /// short.
    pub fn new(name: &str, description: &str, body: &str, location: SkillLocation) -> Self {
        let description = text::clip(description.trim(), MAX_DESCRIPTION_LENGTH).into();
        Self {
            name: name.trim().into(),
            description,
            body: body.trim().into(),
            location,
            is_for_model: true,
            emits: Vec::new(),
            hooks: Node::Null,
            disallowed_tools: Vec::new(),
            plugin_folders: Vec::new(),
            project: None,
            argument_names: Vec::new(),
            unused_keys: Vec::new(),
        }
    }

    /// Returns its folder, if it has one of its own.
    pub fn folder(&self) -> Option<&Path> {
        if let SkillLocation::Folder(folder) = &self.location { Some(folder) } else { None }
    }

    /// Returns the file that it was read from, if any.
    pub fn file(&self) -> Option<PathBuf> {
        match &self.location {
            SkillLocation::Folder(folder) => Some(folder.join("SKILL.md")),
            SkillLocation::File(file) => Some(file.clone()),
            SkillLocation::Config | SkillLocation::Server(_) => None,
        }
    }

    /// Returns the events that firing it publishes.
    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        let emitted = self.emits.iter().cloned().map(Topic::Emitted);
        [Topic::Fired(self.name.clone())].into_iter().chain(emitted)
    }

    /// A file's skill may be named in any script. A server's could then pass for another.
    fn has_valid_name(&self) -> bool {
        if self.file().is_none() {
            return is_name(&self.name, NAME_PUNCTUATION);
        }
        is_name(&self.name.replace(char::is_alphanumeric, "a"), NAME_PUNCTUATION)
    }

    /// Returns the skill if its name, description and body are valid.
    pub fn validate(self, max_bytes: usize) -> Result<Self> {
        let problem = if !self.has_valid_name() {
            format!(
                "it needs a `name` of up to {MAX_NAME_LENGTH} letters, digits, `-`, `_`, `.` and `:`"
            )
        } else if self.description.is_empty() {
            "it needs a `description`, which says when to use it".into()
        } else if self.body.is_empty() {
            "it has no body".into()
        } else if self.body.len() > max_bytes {
            format!("its body is over `skills.max_bytes` ({max_bytes})")
        } else {
            return Ok(self);
        };
        Err(Error::usage(problem))
    }
}

fn is_name(name: &str, punctuation: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Reads a name that the user has given to an event.
pub fn read_event_name(field: &Field<'_>) -> Option<String> {
    match field.text()?.to_lowercase() {
        name if Topic::BUILT_IN.iter().any(|topic| topic.to_string() == name) => {
            field.fail(format!("only weir publishes {name}; choose another name"))
        }
        name if is_name(&name, "-_.") => Some(name),
        _ => field.fail(format!(
            "an event's name is up to {MAX_NAME_LENGTH} letters, digits, `.`, `-` and `_`"
        )),
    }
}

/// Reads the `emits` key, of a header or of a skill in the config.
pub fn read_emits(table: &mut Table<'_>) -> Vec<String> {
    let fields = Vec::from_iter(table.take("emits").iter().flat_map(Field::one_or_more));
    let events: BTreeSet<String> = fields.iter().filter_map(read_event_name).collect();
    events.into_iter().collect()
}

impl SkillSource {
    /// Whether the prompt or resource with this name passes the `filter`.
    pub fn includes(&self, name: &str) -> bool {
        self.filter.iter().any(|pattern| pattern.matches(name))
    }
}

impl Skills {
    /// Returns the skill with this name, or an error that suggests another.
    pub fn named(&self, name: &str) -> Result<Arc<Skill>> {
        self.find(name).cloned().ok_or_else(|| {
            let known: Vec<&str> = self.all.iter().map(|skill| skill.name.as_str()).collect();
            let advice = text::did_you_mean(name, &known);
            Error::usage(format!("there is no skill `{}`; {advice}", text::clip(name, 100)))
        })
    }

    /// Returns the skill with this name, or else one that has it without its plugin's, or whose folder
    /// has it.
    pub fn find(&self, name: &str) -> Option<&Arc<Skill>> {
        let is_its_other_name = |skill: &&Arc<Skill>| {
            let in_plugin = skill.plugin_folders.first().and(skill.name.split_once(':'));
            in_plugin.is_some_and(|(_, own)| own == name)
                || skill.folder().and_then(Path::file_name).is_some_and(|folder| folder == name)
        };
        self.find_exactly(name).or_else(|| {
            let mut fitting = self.all.iter().filter(is_its_other_name);
            // Of two subfolders' skills, neither is the obvious one.
            fitting.next().filter(|first| first.project.is_none() || fitting.next().is_none())
        })
    }

    /// Returns the skill with this very name, if there is one.
    pub fn find_exactly(&self, name: &str) -> Option<&Arc<Skill>> {
        self.all.iter().find(|skill| skill.name == name)
    }

    /// Adds skills, except any whose name is already taken.
    pub fn extend(&mut self, more: impl IntoIterator<Item = impl Into<Arc<Skill>>>) {
        for skill in more.into_iter().map(Into::into) {
            if self.find_exactly(&skill.name).is_none() {
                self.all.push(skill);
            }
        }
    }
}
