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
    yaml::{Field, Findings, Table, tree},
};

const LONGEST_NAME: usize = 64;
const LONGEST_DESCRIPTION: usize = 1024;
/// Each one's description is in every request.
const MOST_IN_A_FOLDER: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub body: String,
    pub home: Home,
    /// False if only the user may load it.
    pub is_for_model: bool,
    /// The events that firing it publishes.
    pub emits: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Home {
    Config,
    /// Where its `SKILL.md` is, with the files that go with it.
    Folder(PathBuf),
    /// A command, which is this one file.
    File(PathBuf),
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

#[derive(Debug, Clone, Default)]
pub struct Skills {
    pub all: Vec<Arc<Skill>>,
    pub sources: Vec<SkillSource>,
    pub max_loaded: usize,
    pub max_bytes: usize,
}

impl Skill {
    pub fn new(name: &str, description: &str, body: &str, home: Home) -> Self {
        let description = text::clip(description.trim(), LONGEST_DESCRIPTION).into();
        Self {
            name: name.trim().into(),
            description,
            body: body.trim().into(),
            home,
            is_for_model: true,
            emits: Vec::new(),
        }
    }

    pub fn folder(&self) -> Option<&Path> {
        if let Home::Folder(folder) = &self.home { Some(folder) } else { None }
    }

    pub fn file(&self) -> Option<PathBuf> {
        match &self.home {
            Home::Folder(folder) => Some(folder.join("SKILL.md")),
            Home::File(file) => Some(file.clone()),
            Home::Config | Home::Server(_) => None,
        }
    }

    /// What firing it publishes.
    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        [Topic::Fired(self.name.clone())]
            .into_iter()
            .chain(self.emits.iter().cloned().map(Topic::Emitted))
    }

    /// From a body in the form of a `SKILL.md`, whose header says more than is known so far.
    pub fn with_header(self) -> Result<Self> {
        let (head, body) = header_and_body(&self.body).ok_or_else(|| {
            Error::usage("it must start with `---`, `name:`, `description:` and `---`")
        })?;
        let head = tree::parse(&head).map_err(|error| {
            let problem =
                format!("its header is not valid YAML ({error}); quote a value that holds `: `");
            Error::usage(problem).restating(error)
        })?;

        // Other agents' keys are passed over.
        let findings = Findings::default();
        let mut table = findings.root(&head).table();
        let name = table.read("name", Field::text).unwrap_or(&self.name);
        let description = table.read("description", Field::text).unwrap_or(&self.description);
        let skill = Self {
            is_for_model: table.read("disable-model-invocation", Field::flag) != Some(true),
            emits: emits(&mut table),
            ..Self::new(name, description, &body, self.home.clone())
        };
        drop(table);
        findings.into_problems().into_iter().next().map(Error::usage).map_or(Ok(skill), Err)
    }

    /// From a file in the form of Claude Code's commands. Its header is optional, and often no valid YAML.
    fn of_command(name: &str, text: &str, home: Home) -> Self {
        let (head, body) = header_and_body(text).unwrap_or_else(|| (String::new(), text.into()));
        let given = head.lines().find_map(|line| line.strip_prefix("description:"));
        let description = given.into_iter().chain(body.lines()).find_map(|line| {
            Some(line.trim_matches(|c: char| c.is_whitespace() || "#\"'>|".contains(c)))
                .filter(|words| !words.is_empty())
        });
        Self {
            is_for_model: false,
            ..Self::new(name, description.unwrap_or_default(), &body, home)
        }
    }

    pub fn checked(self, max_bytes: usize) -> Result<Self> {
        if !is_name(&self.name, "-_") {
            return Err(Error::usage(format!(
                "it needs a `name` of up to {LONGEST_NAME} letters, digits, `-` and `_`"
            )));
        }
        if self.description.is_empty() {
            return Err(Error::usage("it needs a `description`, which says when to use it"));
        }
        if self.body.is_empty() {
            return Err(Error::usage("it has no body"));
        }
        if self.body.len() > max_bytes {
            return Err(Error::usage(format!("its body is over `skills.max_bytes` ({max_bytes})")));
        }
        Ok(self)
    }
}

fn header_and_body(text: &str) -> Option<(String, String)> {
    let mut lines = text.lines();
    lines.next().filter(|line| line.trim_end() == "---")?;
    let head = Vec::from_iter(lines.by_ref().take_while(|line| line.trim_end() != "---"));
    Some((head.join("\n"), Vec::from_iter(lines).join("\n")))
}

fn is_name(name: &str, marks: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

/// Reads the `emits` key, of a header or of a skill in the config.
pub fn emits(table: &mut Table<'_>) -> Vec<String> {
    let event = |field: Field<'_>| match field.text()?.to_lowercase() {
        name if Topic::BUILT_IN.iter().any(|topic| topic.to_string() == name) => {
            field.mistake(format!("only weir publishes {name}; choose another name"))
        }
        name if is_name(&name, "-_.") => Some(name),
        _ => field.mistake(format!(
            "an event's name is up to {LONGEST_NAME} letters, digits, `.`, `-` and `_`"
        )),
    };
    let events: BTreeSet<String> =
        table.take("emits").iter().flat_map(Field::one_or_more).filter_map(event).collect();
    events.into_iter().collect()
}

impl SkillSource {
    pub fn takes(&self, name: &str) -> bool {
        self.filter.iter().any(|pattern| pattern.matches(name))
    }
}

impl Skills {
    pub fn named(&self, name: &str) -> Result<Arc<Skill>> {
        self.find(name).cloned().ok_or_else(|| {
            let known: Vec<&str> = self.all.iter().map(|skill| skill.name.as_str()).collect();
            let advice = text::did_you_mean(name, &known);
            Error::usage(format!("there is no skill `{}`; {advice}", text::clip(name, 100)))
        })
    }

    pub fn find(&self, name: &str) -> Option<&Arc<Skill>> {
        self.all.iter().find(|skill| skill.name == name)
    }

    /// The first of a name wins.
    pub fn extend(&mut self, more: impl IntoIterator<Item = impl Into<Arc<Skill>>>) {
        for skill in more.into_iter().map(Into::into) {
            self.all.extend(self.find(&skill.name).is_none().then_some(skill));
        }
    }

    /// Reads the skills in `folder`: each subfolder, or each file if the folder is named `commands`.
    /// A skill that is faulty, or that leads out of `within`, is skipped with a warning.
    pub fn in_folder(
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
        if files.len() > MOST_IN_A_FOLDER {
            warnings.push(format!(
                "only the first {MOST_IN_A_FOLDER} skills in {} are used",
                folder.display()
            ));
        }
        let read = |file: &PathBuf| {
            let skill = self.in_file(file, within, are_commands);
            skill
                .inspect_err(|problem| {
                    warnings.push(format!("{} is skipped: {problem}", file.display()))
                })
                .ok()
        };
        files.iter().take(MOST_IN_A_FOLDER).filter_map(read).collect()
    }

    fn in_file(&self, file: &Path, within: &Path, is_command: bool) -> Result<Skill> {
        let inside = |path: &Path| {
            let real = path.canonicalize().ok().filter(|real| real.starts_with(within));
            real.ok_or_else(|| Error::usage("it is a link that leads out of the workspace"))
        };
        let folder = file.parent().unwrap_or(file);
        let text = crate::store::read_text(&inside(file)?)?.unwrap_or_default();
        let name = if is_command { file.file_stem() } else { folder.file_name() };
        let name = name.unwrap_or_default().to_string_lossy();
        let skill = if is_command {
            Skill::of_command(&name, &text, Home::File(file.into()))
        } else {
            Skill::new(&name, "", &text, Home::Folder(inside(folder)?)).with_header()?
        };
        skill.checked(self.max_bytes)
    }
}
