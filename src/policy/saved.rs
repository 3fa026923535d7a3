//! Rules that outlast the session. Each change is one appended line, so two weirs cannot lose each other's.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Rule, Source};
use crate::{
    error::{Error, Result},
    protocol::Lifetime,
    store::{Dirs, Format, Journal},
};

const FORMAT: Format<'static> = Format { format: "weir.rules", version: 1 };

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Line {
    Add { rule: String, server: Option<String>, source: Source },
    Revoke { rule: String },
}

#[derive(Debug, Clone)]
pub struct SavedRules {
    everywhere: PathBuf,
    project: PathBuf,
}

impl SavedRules {
    /// `project` is that project's folder in the state.
    pub fn new(dirs: &Dirs, project: &Path) -> Self {
        Self { everywhere: dirs.state.join("rules.jsonl"), project: project.join("rules.jsonl") }
    }

    /// A file that cannot be read is an error, since it may hold a denial.
    pub fn load(&self) -> Result<Vec<Rule>> {
        let mut rules: Vec<Rule> = Vec::new();
        for (lifetime, path) in
            [(Lifetime::Everywhere, &self.everywhere), (Lifetime::Project, &self.project)]
        {
            for line in Journal::read(path, FORMAT)? {
                let (Line::Add { rule: text, .. } | Line::Revoke { rule: text }) = &line;
                let problem = || format!("{}: cannot read the rule `{text}`", path.display());
                let rule: Rule =
                    text.parse().map_err(|why| Error::failed(problem()).because(why))?;
                rules
                    .retain(|earlier| earlier.lifetime != lifetime || earlier.to_string() != *text);
                if let Line::Add { server, source, .. } = line {
                    rules.push(Rule { server, source, lifetime, ..rule });
                }
            }
        }
        Ok(rules)
    }

    pub fn add(&self, rule: &Rule) -> Result<()> {
        self.append(
            rule,
            &Line::Add { rule: rule.to_string(), server: rule.server.clone(), source: rule.source },
        )
    }

    pub fn revoke(&self, rule: &Rule) -> Result<()> {
        self.append(rule, &Line::Revoke { rule: rule.to_string() })
    }

    /// Absent for a rule of the session.
    pub fn file(&self, rule: &Rule) -> Option<&PathBuf> {
        match rule.lifetime {
            Lifetime::Session => None,
            Lifetime::Project => Some(&self.project),
            Lifetime::Everywhere => Some(&self.everywhere),
        }
    }

    fn append(&self, rule: &Rule, line: &Line) -> Result<()> {
        self.file(rule).map_or(Ok(()), |path| Journal::new(path.clone(), FORMAT).append(line))
    }
}
