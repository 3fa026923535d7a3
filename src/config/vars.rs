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

const STAND_IN: &str = "\u{E000}";
const DOTENV: &str = ".env";

#[derive(Debug)]
pub struct Vars {
    /// The config file's folder, where relative paths start.
    folder: PathBuf,
    workspace: PathBuf,
    dotenv: HashMap<String, SecretString>,
    /// The line of each variable that cannot be read. That matters only if it is needed.
    unreadable: HashMap<String, usize>,
}

impl Vars {
    pub(super) fn load(folder: &Path, workspace: &Path) -> Result<Self> {
        for (name, value) in env::vars_os() {
            mask::remember_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        let vars = Self::new(
            folder,
            workspace,
            &crate::store::read_text(&folder.join(DOTENV))?.unwrap_or_default(),
        );
        for (name, value) in &vars.dotenv {
            mask::remember_variable(name, value.expose_secret());
        }
        Ok(vars)
    }

    /// A project's `.env` is the repository's text: it is not followed out of the workspace, and
    /// nothing in it is masked until it is used, or it could hide any text from the user.
    pub(super) fn of_project(root: &Path) -> Self {
        let dotenv = root
            .join(DOTENV)
            .canonicalize()
            .ok()
            .filter(|real| real.starts_with(root) && real.is_file());
        // The model can write it, so a fault in it must cost only the variables.
        let text = dotenv.and_then(|path| crate::store::read_text(&path).ok()?).unwrap_or_default();
        // Its `$` is literal, or it could pass on any variable of the user's under a name that they have trusted.
        let mut vars = Self::new(root, root, &text.replace('$', STAND_IN));
        for value in vars.dotenv.values_mut() {
            *value = value.expose_secret().replace(STAND_IN, "$").into();
        }
        vars
    }

    fn new(folder: &Path, workspace: &Path, dotenv: &str) -> Self {
        let mut vars = Self {
            folder: folder.into(),
            workspace: workspace.into(),
            dotenv: HashMap::new(),
            unreadable: HashMap::new(),
        };
        let text = dotenv.replace("\r\n", "\n").replace('\r', "\n");
        for (name, value) in dotenvy::from_read_iter(text.as_bytes()).flatten() {
            vars.dotenv.insert(name, value.into());
        }
        for (index, line) in text.lines().enumerate() {
            let Some((name, written)) = line.split_once('=') else { continue };
            let name = name.trim().trim_start_matches("export ").trim();
            if vars.dotenv.contains_key(name) && !has_bare_dollar(written) {
                vars.unreadable.remove(name)
            } else {
                vars.unreadable.insert(name.into(), index + 1)
            };
        }
        vars.dotenv.retain(|name, _| !vars.unreadable.contains_key(name));
        vars
    }

    pub fn dotenv_path(&self) -> PathBuf {
        self.folder.join(DOTENV)
    }

    pub(super) fn files_read_by(&self, template: &Template) -> Vec<PathBuf> {
        let dotenv = template
            .variables()
            .any(|name| self.dotenv.contains_key(name))
            .then(|| self.dotenv_path());
        template.files().map(|file| self.path(file)).chain(dotenv).collect()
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

    pub(super) fn holds_workspace(&self, folder: &str) -> bool {
        self.path(folder).canonicalize().is_ok_and(|folder| self.workspace.starts_with(folder))
    }

    /// The value of a variable. An empty one in the environment does not hide the `.env`'s.
    pub fn get(&self, name: &str) -> Option<SecretString> {
        let from_env = env::var(name).ok();
        match self.dotenv.get(name) {
            Some(value) if from_env.as_deref().is_none_or(str::is_empty) => Some(value.clone()),
            _ => from_env.map(Into::into),
        }
    }

    /// Whether the variable is set at all, even to a value that is empty or cannot be read.
    pub(super) fn is_set(&self, name: &str) -> bool {
        env::var_os(name).is_some() || self.is_in_dotenv(name)
    }

    /// Whether the variable's value would come from a `.env` that lies in the workspace.
    pub(super) fn is_set_by_workspace(&self, name: &str) -> bool {
        let is_in_environment = env::var(name).is_ok_and(|value| !value.is_empty());
        // A folder that holds the home folder is no workspace.
        let holds_home = env::home_dir().is_some_and(|home| home.starts_with(&self.workspace));
        let is_inside =
            |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(&self.workspace));
        !is_in_environment
            && self.is_in_dotenv(name)
            && !holds_home
            && (is_inside(&self.folder) || is_inside(&self.dotenv_path()))
    }

    fn is_in_dotenv(&self, name: &str) -> bool {
        self.dotenv.contains_key(name) || self.unreadable.contains_key(name)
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
            (Some(name), _) if env::var_os(name).is_some() => {
                format!("{name}, which is empty in the environment")
            }
            (Some(name), _) => format!("the config's default for {name}, which is not set"),
            (None, Some(file)) => format!("the file {}", self.path(file).display()),
            (None, None) => "`api_key` in the config".into(),
        }
    }

    /// The text of `template`, which is the value of `key`. What is secret in it is masked from then on.
    pub fn expand(&self, key: &str, template: &Template) -> Result<SecretString> {
        if template.is_literal() {
            mask::remember_variable(key, template.as_written());
        }
        self.fill(template, |variable, value| match variable {
            Some(name) if !is_credential_name(key) => mask::remember_variable(name, value),
            _ => mask::remember(variable.unwrap_or(key), value),
        })
    }

    /// The text of `template`, only to check it. An untrusted config must not get to say what is masked.
    pub fn peek(&self, template: &Template) -> Result<SecretString> {
        self.fill(template, |_, _| {})
    }

    /// Where `template` leads, if it is a URL. Like [`Self::peek`], it masks nothing.
    pub fn url(&self, template: &Template) -> Option<url::Url> {
        self.peek(template).ok()?.expose_secret().trim().parse().ok()
    }

    /// `seen` gets each value, with its variable's name unless it came from a file.
    fn fill(&self, template: &Template, seen: impl Fn(Option<&str>, &str)) -> Result<SecretString> {
        let mut text = String::new();
        for part in template.parts() {
            match part {
                Part::Text(literal) => text += literal,
                Part::Workspace => text += &self.workspace.to_string_lossy(),
                Part::File(file) => {
                    let path = self.path(file);
                    let missing = format!("the file {} does not exist", path.display());
                    let content = crate::store::read_text(&path)?.ok_or(Error::usage(missing))?;
                    seen(None, &content);
                    text += content.trim_end();
                }
                Part::Variable { name, default } => match (self.get(name), default) {
                    (Some(value), _) if default.is_none() || !value.expose_secret().is_empty() => {
                        seen(Some(name), value.expose_secret());
                        text += value.expose_secret();
                    }
                    _ if let Some(line) = self.unreadable.get(name) => {
                        let fix = "put single quotes round a value that holds spaces, quotes, `\\` or `$`";
                        return Err(Error::usage(format!(
                            "{name} on line {line} of {} cannot be read; {fix}",
                            self.dotenv_path().display()
                        )));
                    }
                    (_, Some(default)) => text += default,
                    (_, None) if env::var_os(name).is_some() => {
                        let problem = format!("{name} in the environment is not valid UTF-8");
                        return Err(Error::usage(problem));
                    }
                    (_, None) => {
                        let dotenv = self.dotenv_path().display().to_string();
                        let problem =
                            format!("{name} is not set in the environment or in {dotenv}");
                        return Err(Error::usage(problem));
                    }
                },
            }
        }
        Ok(text.into())
    }
}

/// The parser takes `$word` for a variable, and so would silently cut a password short.
fn has_bare_dollar(written: &str) -> bool {
    let value = written.split(" #").next().unwrap_or_default().trim();
    !value.starts_with('\'') && value.replace("\\$", "").replace("${", "").contains('$')
}
