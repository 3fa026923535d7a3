//! Skills: instructions that the model knows by name, and reads when it needs them.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    reader::{Field, Findings, Table},
    tree,
};
use crate::text;

const LONGEST_NAME: usize = 64;
const LONGEST_DESCRIPTION: usize = 1024;
/// Each one's description is in every request.
const MOST_IN_A_FOLDER: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub body: String,
    /// Where its `SKILL.md` is, with the files that go with it. Absent for one that the config defines.
    pub folder: Option<PathBuf>,
    /// False if only the user may load it.
    pub is_for_model: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Skills {
    pub all: Vec<Arc<Skill>>,
    pub max_loaded: usize,
    pub max_bytes: usize,
}

impl Skills {
    pub(super) fn read(section: Option<Field<'_>>) -> Self {
        let mut table = Table::of(section);
        let mut count = |key, default| {
            let read = |field: &Field<'_>| {
                field.text()?.parse().ok().or_else(|| field.mistake("is a count; write such as 8"))
            };
            table.read(key, read).unwrap_or(default)
        };
        let mut skills = Self {
            all: Vec::new(),
            max_loaded: count("max_loaded", 8),
            max_bytes: count("max_bytes", 32_768),
        };
        for field in table.take("define").iter().flat_map(Field::items) {
            let mut record = field.table();
            let [name, description, body] = ["name", "description", "body"]
                .map(|key| record.read(key, Field::text).unwrap_or_default().trim().to_owned());
            record.finish(&[]);
            let skill = Skill { name, description, body, folder: None, is_for_model: true };
            match skills.check(&skill) {
                Ok(()) if skills.find(&skill.name).is_some() => {
                    field.reject("its name is given twice; rename one")
                }
                Ok(()) => skills.all.push(skill.into()),
                Err(problem) => field.reject(problem),
            }
        }
        table.finish(&["sources"]);
        skills
    }

    pub fn find(&self, name: &str) -> Option<&Arc<Skill>> {
        self.all.iter().find(|skill| skill.name == name)
    }

    /// The first of a name wins.
    pub(super) fn extend(&mut self, more: Vec<Skill>) {
        for skill in more {
            self.all.extend(self.find(&skill.name).is_none().then(|| skill.into()));
        }
    }

    /// Those in the folders of `shelf`, which must not lead out of `within`. A faulty one is a warning.
    pub(super) fn in_folder(
        &self,
        shelf: &Path,
        within: &Path,
        warnings: &mut Vec<String>,
    ) -> Vec<Skill> {
        let entries = fs::read_dir(shelf).into_iter().flatten().flatten();
        let mut files: Vec<PathBuf> = entries
            .map(|entry| entry.path().join("SKILL.md"))
            .filter(|file| file.is_file())
            .collect();
        files.sort();
        if files.len() > MOST_IN_A_FOLDER {
            warnings.push(format!(
                "only the first {MOST_IN_A_FOLDER} skills in {} are used",
                shelf.display()
            ));
        }
        let read = |file: &PathBuf| {
            let skill = self.in_file(file, within);
            skill
                .inspect_err(|problem| {
                    warnings.push(format!("{} is skipped: {problem}", file.display()))
                })
                .ok()
        };
        files.iter().take(MOST_IN_A_FOLDER).filter_map(read).collect()
    }

    fn in_file(&self, file: &Path, within: &Path) -> Result<Skill, String> {
        let inside = |path: &Path| {
            path.canonicalize()
                .ok()
                .filter(|real| real.starts_with(within))
                .ok_or("it is a link that leads out of the workspace")
        };
        let folder = file.parent().unwrap_or(file);
        let text = super::read_text(&inside(file)?)
            .map_err(|error| error.to_string())?
            .unwrap_or_default();
        let mut lines = text.trim_start().lines();
        lines
            .next()
            .filter(|line| line.trim_end() == "---")
            .ok_or("it must start with `---`, `name:`, `description:` and `---`")?;
        let head =
            Vec::from_iter(lines.by_ref().take_while(|line| line.trim_end() != "---")).join("\n");
        let head = tree::parse(&head).map_err(|error| {
            format!("its header is not valid YAML ({error}); quote a value that holds `: `")
        })?;

        // Other agents' keys are passed over.
        let findings = Findings::default();
        let mut table = findings.root(&head).table();
        let name = table
            .read("name", Field::text)
            .map_or_else(|| folder.file_name().unwrap_or_default().to_string_lossy(), Into::into);
        let skill = Skill {
            name: name.trim().into(),
            description: text::clip(
                table.read("description", Field::text).unwrap_or_default().trim(),
                LONGEST_DESCRIPTION,
            )
            .into(),
            body: Vec::from_iter(lines).join("\n").trim().into(),
            folder: Some(inside(folder)?),
            is_for_model: table.read("disable-model-invocation", Field::flag) != Some(true),
        };
        drop(table);
        findings
            .into_problems()
            .into_iter()
            .next()
            .map_or_else(|| self.check(&skill), Err)
            .map(|()| skill)
    }

    fn check(&self, Skill { name, description, body, .. }: &Skill) -> Result<(), String> {
        let is_name = (1..=LONGEST_NAME).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        match () {
            () if !is_name => Err(format!(
                "it needs a `name` of up to {LONGEST_NAME} letters, digits, `-` and `_`"
            )),
            () if description.is_empty() => {
                Err("it needs a `description`, which says when to use it".into())
            }
            () if body.is_empty() => Err("it has no body".into()),
            () if body.len() > self.max_bytes => {
                Err(format!("its body is over `skills.max_bytes` ({})", self.max_bytes))
            }
            () => Ok(()),
        }
    }
}
