//! Skills: instructions that the model knows by name, and reads when it needs them.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    error::{Error, Result},
    hooks::Topic,
    text,
    types::NamePattern,
    yaml::{Diagnostics, Field, Table, tree},
};

const MAX_NAME_LENGTH: usize = 64;
const MAX_DESCRIPTION_LENGTH: usize = 1024;
/// There is a limit because each skill's description is in every request.
const MAX_PER_FOLDER: usize = 200;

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

    /// Parses the body as a `SKILL.md`, and returns the skill with that header's values applied.
    pub fn parse_header(self) -> Result<Self> {
        let problem = "it must start with `---`, `name:`, `description:` and `---`";
        let (head, body) = header_and_body(&self.body).ok_or(Error::usage(problem))?;
        let head = tree::parse(&head).map_err(|error| {
            let problem =
                format!("its header is not valid YAML ({error}); quote a value that contains `: `");
            Error::usage(problem).restating(error)
        })?;

        // Unknown keys are ignored, since other agents define more of them.
        let findings = Diagnostics::default();
        let mut table = findings.root(&head).table();
        let name = table.read("name", Field::text).unwrap_or(&self.name);
        let description = table.read("description", Field::text).unwrap_or(&self.description);
        let skill = Self {
            is_for_model: table.read("disable-model-invocation", Field::boolean) != Some(true),
            emits: read_emits(&mut table),
            ..Self::new(name, description, &body, self.location.clone())
        };
        drop(table);
        findings.into_problems().into_iter().next().map(Error::usage).map_or(Ok(skill), Err)
    }

    /// Reads a file in the format of Claude Code's commands. Its header is optional, and often is
    /// not valid YAML.
    fn of_command(name: &str, text: &str, location: SkillLocation) -> Self {
        let (head, body) = header_and_body(text).unwrap_or_else(|| (String::new(), text.into()));
        let given = head.lines().find_map(|line| line.strip_prefix("description:"));
        let description = given.into_iter().chain(body.lines()).find_map(|line| {
            Some(line.trim_matches(|c: char| c.is_whitespace() || "#\"'>|".contains(c)))
                .filter(|words| !words.is_empty())
        });
        let skill = Self::new(name, description.unwrap_or_default(), &body, location);
        Self { is_for_model: false, ..skill }
    }

    /// Returns the skill if its name, description and body are valid.
    pub fn validate(self, max_bytes: usize) -> Result<Self> {
        let problem = if !is_name(&self.name, "-_") {
            format!("it needs a `name` of up to {MAX_NAME_LENGTH} letters, digits, `-` and `_`")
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

fn header_and_body(text: &str) -> Option<(String, String)> {
    let mut lines = text.lines();
    lines.next().filter(|line| line.trim_end() == "---")?;
    let head = Vec::from_iter(lines.by_ref().take_while(|line| line.trim_end() != "---"));
    Some((head.join("\n"), Vec::from_iter(lines).join("\n")))
}

fn is_name(name: &str, punctuation: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Reads the `emits` key, of a header or of a skill in the config.
pub fn read_emits(table: &mut Table<'_>) -> Vec<String> {
    let event = |field: Field<'_>| match field.text()?.to_lowercase() {
        name if Topic::BUILT_IN.iter().any(|topic| topic.to_string() == name) => {
            field.fail(format!("only weir publishes {name}; choose another name"))
        }
        name if is_name(&name, "-_.") => Some(name),
        _ => field.fail(format!(
            "an event's name is up to {MAX_NAME_LENGTH} letters, digits, `.`, `-` and `_`"
        )),
    };
    let events: BTreeSet<String> =
        table.take("emits").iter().flat_map(Field::one_or_more).filter_map(event).collect();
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

    /// Returns the skill with this name, if there is one.
    pub fn find(&self, name: &str) -> Option<&Arc<Skill>> {
        self.all.iter().find(|skill| skill.name == name)
    }

    /// Adds skills, except any whose name is already taken.
    pub fn extend(&mut self, more: impl IntoIterator<Item = impl Into<Arc<Skill>>>) {
        for skill in more.into_iter().map(Into::into) {
            if self.find(&skill.name).is_none() {
                self.all.push(skill);
            }
        }
    }

    /// Reads the skills in `folder`: each subfolder, or each file if the folder is named
    /// `commands`. A skill that is invalid, or that links to somewhere outside `within`, is skipped
    /// with a warning.
    pub fn read_folder(
        &self,
        folder: &Path,
        within: &Path,
        warnings: &mut Vec<String>,
    ) -> Vec<Skill> {
        let are_commands = folder.ends_with("commands");
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut files: Vec<PathBuf> = entries
            .map(|entry| if are_commands { entry.path() } else { entry.path().join("SKILL.md") })
            .filter(|file| file.extension().is_some_and(|ending| ending == "md") && file.is_file())
            .collect();
        files.sort();
        if files.len() > MAX_PER_FOLDER {
            let folder = folder.display();
            warnings.push(format!("only the first {MAX_PER_FOLDER} skills in {folder} are used"));
        }
        let mut skills = Vec::new();
        for file in files.iter().take(MAX_PER_FOLDER) {
            match self.read_file(file, within, are_commands) {
                Ok(skill) => skills.push(skill),
                Err(problem) => warnings.push(format!("{} is skipped: {problem}", file.display())),
            }
        }
        skills
    }

    fn read_file(&self, file: &Path, within: &Path, is_command: bool) -> Result<Skill> {
        let inside = |path: &Path| {
            let real = path.canonicalize().ok().filter(|real| real.starts_with(within));
            real.ok_or_else(|| Error::usage("it is a link that leads out of the workspace"))
        };
        let folder = file.parent().unwrap_or(file);
        let text = crate::store::read_text(&inside(file)?)?.unwrap_or_default();
        let name = if is_command { file.file_stem() } else { folder.file_name() };
        let name = name.unwrap_or_default().to_string_lossy();
        let skill = if is_command {
            Skill::of_command(&name, &text, SkillLocation::File(file.into()))
        } else {
            Skill::new(&name, "", &text, SkillLocation::Folder(inside(folder)?)).parse_header()?
        };
        skill.validate(self.max_bytes)
    }
}
