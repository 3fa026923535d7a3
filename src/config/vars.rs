//! Where `${…}` gets its values. The `.env` never enters weir's own environment.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};

use super::template::{Template, TemplatePart};
use crate::{
    error::{Error, Result},
    text::{mask, secret::is_credential_name},
};

/// A private-use character that hides each `$` from the `.env` parser.
const DOLLAR_PLACEHOLDER: &str = "\u{E000}";
const DOTENV: &str = ".env";

/// The values with which one config file's [`Template`]s are expanded.
///
/// A variable comes from the environment, or else from the `.env` of that config. Expanding a value
/// also registers its secrets for masking.
#[derive(Debug)]
pub struct Vars {
    /// The config file's folder, where relative paths start.
    folder: PathBuf,
    workspace: PathBuf,
    dotenv: HashMap<String, SecretString>,
    /// The line number of each `.env` variable that cannot be parsed. It is an error only if the
    /// variable is used.
    unreadable: HashMap<String, usize>,
}

impl Vars {
    /// Loads the `.env` in `folder`, and masks the secrets in it and in the environment.
    pub(super) fn load(folder: &Path, workspace: &Path) -> Result<Self> {
        for (name, value) in env::vars_os() {
            mask::remember_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        let text = crate::store::read_text(&folder.join(DOTENV))?.unwrap_or_default();
        let vars = Self::new(folder, workspace, &text);
        for (name, value) in &vars.dotenv {
            mask::remember_variable(name, value.expose_secret());
        }
        Ok(vars)
    }

    /// Loads a project's `.env`, which is untrusted. A link out of the workspace is not followed.
    /// Nothing in it is masked until it is used, or it could hide any text from the user.
    pub(super) fn of_project(root: &Path) -> Self {
        let dotenv = root.join(DOTENV).canonicalize().ok();
        let dotenv = dotenv.filter(|real| real.starts_with(root) && real.is_file());
        // The model can write this file, so an error in it must lose only the variables.
        let text = dotenv.and_then(|path| crate::store::read_text(&path).ok()?).unwrap_or_default();
        // Its `$` is literal. Otherwise it could pass on any of the user's variables under a name
        // that the user has trusted.
        let mut vars = Self::new(root, root, &text.replace('$', DOLLAR_PLACEHOLDER));
        for value in vars.dotenv.values_mut() {
            *value = value.expose_secret().replace(DOLLAR_PLACEHOLDER, "$").into();
        }
        vars
    }

    fn new(folder: &Path, workspace: &Path, text: &str) -> Self {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let entries = whole_entries(&text);
        let pairs = dotenvy::from_read_iter(entries.as_bytes()).flatten();
        let mut dotenv: HashMap<_, _> = pairs.map(|(name, value)| (name, value.into())).collect();
        let mut unreadable = HashMap::new();
        for (index, line) in text.lines().enumerate() {
            let Some((name, written)) = line.split_once('=') else { continue };
            let name = name.trim().trim_start_matches("export ").trim();
            if dotenv.contains_key(name) && !would_be_changed(written) {
                unreadable.remove(name);
            } else {
                unreadable.insert(name.to_owned(), index + 1);
            }
        }
        dotenv.retain(|name, _| !unreadable.contains_key(name));
        Self { folder: folder.into(), workspace: workspace.into(), dotenv, unreadable }
    }

    /// Returns the path of the `.env`, which need not exist.
    pub fn dotenv_path(&self) -> PathBuf {
        self.folder.join(DOTENV)
    }

    /// Returns the files that expanding `templates` reads, including the `.env`.
    pub(super) fn files_read_by<'a>(
        &self,
        templates: impl IntoIterator<Item = &'a Template>,
    ) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for template in templates {
            files.extend(template.files().map(|file| self.path(file)));
            if template.variables().any(|name| self.dotenv.contains_key(name)) {
                files.push(self.dotenv_path());
            }
        }
        files
    }

    /// Returns the folder in which relative paths start.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Resolves a path from the config. `~` is the home folder, and a relative path starts next to
    /// the config.
    pub fn path(&self, written: &str) -> PathBuf {
        match (Path::new(written).strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.folder.join(written),
        }
    }

    /// Whether the workspace is at or below `folder`, which is a path from the config.
    pub(super) fn contains_workspace(&self, folder: &str) -> bool {
        self.path(folder).canonicalize().is_ok_and(|folder| self.workspace.starts_with(folder))
    }

    /// Returns the value of a variable. An empty value in the environment does not hide the
    /// `.env`'s.
    pub fn get(&self, name: &str) -> Option<SecretString> {
        let from_env = env::var(name).ok();
        match self.dotenv.get(name) {
            Some(value) if from_env.as_deref().is_none_or(str::is_empty) => Some(value.clone()),
            _ => from_env.map(Into::into),
        }
    }

    /// Whether the variable is set to more than white space.
    pub(super) fn has_value(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| !value.expose_secret().trim().is_empty())
    }

    /// Whether the variable is set at all, even to a value that is empty or cannot be read.
    pub(super) fn is_set(&self, name: &str) -> bool {
        env::var_os(name).is_some() || self.is_in_dotenv(name)
    }

    /// Whether the variable's value would come from a `.env` that lies in the workspace.
    pub(super) fn is_set_by_workspace(&self, name: &str) -> bool {
        let is_in_environment = env::var(name).is_ok_and(|value| !value.is_empty());
        // A folder that contains the home folder does not count as a workspace.
        let contains_home = env::home_dir().is_some_and(|home| home.starts_with(&self.workspace));
        let is_inside =
            |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(&self.workspace));
        !is_in_environment
            && self.is_in_dotenv(name)
            && !contains_home
            && (is_inside(&self.folder) || is_inside(&self.dotenv_path()))
    }

    fn is_in_dotenv(&self, name: &str) -> bool {
        self.dotenv.contains_key(name) || self.unreadable.contains_key(name)
    }

    /// Describes where the value of `template` comes from, for an error message.
    pub fn describe_source(&self, template: &Template) -> String {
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

    /// Expands `template`, which is the value of `key`, and masks its secrets from now on.
    pub fn expand(&self, key: &str, template: &Template) -> Result<SecretString> {
        if template.is_literal() {
            mask::remember_variable(key, template.as_written());
        }
        self.substitute(template, |variable, value| match variable {
            Some(name) if !is_credential_name(key) => mask::remember_variable(name, value),
            _ => mask::remember(variable.unwrap_or(key), value),
        })
    }

    /// Expands `template` without masking anything, for checks and for values that are not secret.
    /// An untrusted config must not be able to choose what is masked.
    pub fn expand_unmasked(&self, template: &Template) -> Result<SecretString> {
        self.substitute(template, |_, _| {})
    }

    /// Expands `template` as a URL, if it is one. Like [`Self::expand_unmasked`], it masks nothing.
    pub fn url(&self, template: &Template) -> Option<url::Url> {
        self.expand_unmasked(template).ok()?.expose_secret().trim().parse().ok()
    }

    /// Expands `template`. It calls `seen` with each inserted value, and with the variable's name
    /// unless the value came from a file.
    fn substitute(
        &self,
        template: &Template,
        seen: impl Fn(Option<&str>, &str),
    ) -> Result<SecretString> {
        let dotenv = self.dotenv_path().display().to_string();
        let mut text = String::new();
        for part in template.parts() {
            match part {
                TemplatePart::Text(literal) => text += literal,
                TemplatePart::Workspace => text += &self.workspace.to_string_lossy(),
                TemplatePart::File(file) => {
                    let path = self.path(file);
                    let missing = format!("the file {} does not exist", path.display());
                    let content = crate::store::read_text(&path)?.ok_or(Error::usage(missing))?;
                    seen(None, &content);
                    text += content.trim_end();
                }
                TemplatePart::Variable { name, default } => match (self.get(name), default) {
                    (Some(value), _) if default.is_none() || !value.expose_secret().is_empty() => {
                        seen(Some(name), value.expose_secret());
                        text += value.expose_secret();
                    }
                    _ if let Some(line) = self.unreadable.get(name) => {
                        return Err(Error::usage(format!(
                            "{name} on line {line} of {dotenv} cannot be read; put single quotes \
                             around a value that contains spaces, quotes, `\\` or `$`, and save the file as UTF-8"
                        )));
                    }
                    (_, Some(default)) => text += default,
                    (_, None) if env::var_os(name).is_some() => {
                        let problem = format!("{name} in the environment is not valid UTF-8");
                        return Err(Error::usage(problem));
                    }
                    (_, None) => {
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

/// Returns the entries of a `.env` that can be parsed. The parser would take all that follows an
/// unclosed quote for one value, so that one bad line would cost the rest.
fn whole_entries(text: &str) -> String {
    let parses = |entry: &str| dotenvy::from_read_iter(entry.as_bytes()).all(|pair| pair.is_ok());
    let (mut kept, mut rest) = (String::new(), text);
    while let Some(line) = rest.split_inclusive('\n').next() {
        // A quoted value may go on over several lines, up to its closing quote.
        let quote = line
            .split_once('=')
            .and_then(|(_, value)| value.trim_start().chars().next())
            .filter(|c| "'\"".contains(*c));
        let longer = quote.and_then(|quote| {
            let mut length = line.len();
            rest[length..].split_inclusive('\n').find_map(|next| {
                length += next.len();
                next.split(" #").next()?.trim_end().ends_with(quote).then(|| &rest[..length])
            })
        });
        let entry = [Some(line), longer].into_iter().flatten().find(|entry| parses(entry));
        kept += entry.unwrap_or_default();
        rest = &rest[entry.unwrap_or(line).len()..];
    }
    kept
}

/// Whether the parser would silently change a `.env` value. It takes `$word` for a variable and `\n`
/// in `C:\new` for a line break, and bytes that are not UTF-8 have already been replaced.
fn would_be_changed(written: &str) -> bool {
    let value = written.split(" #").next().unwrap_or_default().trim();
    let has_bare_dollar = value.replace("\\$", "").replace("${", "").contains('$');
    let has_bare_backslash =
        !value.starts_with('"') && value.replace("\\$", "").replace("\\ ", "").contains('\\');
    value.contains(char::REPLACEMENT_CHARACTER)
        || !value.starts_with('\'') && (has_bare_dollar || has_bare_backslash)
}
