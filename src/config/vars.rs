//! Where `${…}` gets its values. The `.env` never enters weir's own environment.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};

use super::template::{Part, Template};
use crate::{
    error::{Error, Result},
    text::{mask, secret::is_credential_name},
};

#[derive(Debug)]
pub struct Vars {
    /// The config file's folder, where relative paths start.
    folder: PathBuf,
    workspace: PathBuf,
    dotenv: HashMap<String, SecretString>,
}

impl Vars {
    pub(super) fn load(folder: &Path, workspace: &Path) -> Result<Self> {
        let mut vars =
            Self { folder: folder.into(), workspace: workspace.into(), dotenv: HashMap::new() };
        let path = vars.dotenv_path();
        let text = super::read_text(&path)?.unwrap_or_default().replace("\r\n", "\n");
        for entry in dotenvy::from_read_iter(text.as_bytes()) {
            let (name, value) = entry.map_err(|error| unreadable(&path, &text, &error))?;
            mask::remember_variable(&name, &value);
            vars.dotenv.insert(name, value.into());
        }
        for (name, value) in env::vars_os() {
            mask::remember_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        Ok(vars)
    }

    pub fn dotenv_path(&self) -> PathBuf {
        self.folder.join(".env")
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A path from the config: `~` is the home folder, and a relative one starts beside the config.
    pub fn path(&self, written: &str) -> PathBuf {
        match (Path::new(written).strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.folder.join(written),
        }
    }

    /// The value of a variable. An empty one in the environment does not hide the `.env`'s.
    pub fn get(&self, name: &str) -> Option<SecretString> {
        let from_env = env::var(name).ok();
        match self.dotenv.get(name) {
            Some(value) if from_env.as_deref().is_none_or(str::is_empty) => Some(value.clone()),
            _ => from_env.map(Into::into),
        }
    }

    /// Where a credential comes from, for a message about it.
    pub fn source(&self, template: &Template) -> String {
        match (template.variables().next(), template.files().next()) {
            (Some(name), _) if env::var(name).is_ok_and(|value| !value.is_empty()) => {
                format!("{name} in the environment")
            }
            (Some(name), _) if self.dotenv.contains_key(name) => {
                format!("{name} in {}", self.dotenv_path().display())
            }
            (Some(name), _) => format!("the config's default for {name}, which is not set"),
            (None, Some(file)) => format!("the file {}", self.path(file).display()),
            (None, None) => "`api_key` in the config".into(),
        }
    }

    /// The text of `template`, which is the value of `key`. What it takes from files, and from
    /// variables if `key` names a credential, is masked from then on.
    pub fn expand(&self, key: &str, template: &Template) -> Result<SecretString, String> {
        let mut text = String::new();
        for part in template.parts() {
            match part {
                Part::Text(literal) => text += literal,
                Part::Workspace => text += &self.workspace.to_string_lossy(),
                Part::File(file) => {
                    let path = self.path(file);
                    let content = super::read_text(&path).map_err(|error| error.to_string())?;
                    let content = content
                        .ok_or_else(|| format!("the file {} does not exist", path.display()))?;
                    mask::remember(key, &content);
                    text += content.trim_end();
                }
                Part::Variable { name, default } => match (self.get(name), default) {
                    (Some(value), _) if default.is_none() || !value.expose_secret().is_empty() => {
                        if is_credential_name(key) {
                            mask::remember(name, value.expose_secret());
                        }
                        text += value.expose_secret();
                    }
                    (_, Some(default)) => text += default,
                    (_, None) => {
                        let dotenv = self.dotenv_path();
                        return Err(format!(
                            "{name} is not set in the environment or in {}",
                            dotenv.display()
                        ));
                    }
                },
            }
        }
        Ok(text.into())
    }
}

/// Names the line and never quotes it, since it may hold a secret.
fn unreadable(path: &Path, text: &str, error: &dotenvy::Error) -> Error {
    let line = match error {
        dotenvy::Error::LineParse(rest, _) => {
            let rest = rest.lines().next().unwrap_or_default().trim();
            text.lines().position(|line| !line.trim_start().starts_with('#') && line.contains(rest))
        }
        _ => None,
    };
    let line = line.map_or("a line".into(), |index| format!("line {}", index + 1));
    Error::usage(format!("{}: cannot read {line}", path.display()))
        .hint("Write NAME=value, with single quotes round a value that holds spaces, quotes, `\\` or `$`.")
}
