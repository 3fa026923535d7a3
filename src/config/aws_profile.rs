//! The settings that AWS's own tools keep in `~/.aws` and in the environment.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, Result},
    store,
};

/// The settings of one profile, from AWS's `config` and `credentials` files.
pub struct AwsProfile(HashMap<String, String>);

impl AwsProfile {
    /// Reads the profile with this name, or else that of `AWS_PROFILE`, or else `default`.
    pub fn read(name: Option<String>) -> Result<Self> {
        let name = name.or_else(|| aws_variable("AWS_PROFILE"));
        let name = name.as_deref().unwrap_or("default");
        let in_config = if name == "default" { name.into() } else { format!("profile {name}") };
        let mut settings = HashMap::new();
        for (path_variable, file, section) in [
            ("AWS_CONFIG_FILE", "config", &*in_config),
            ("AWS_SHARED_CREDENTIALS_FILE", "credentials", name),
        ] {
            let default = || Some(env::home_dir()?.join(Path::new(".aws").join(file)));
            let Some(path) = aws_variable(path_variable).map(PathBuf::from).or_else(default) else {
                continue;
            };
            let mut ini = configparser::ini::Ini::new_cs();
            ini.set_inline_comment_symbols(Some(&[]));
            let unreadable =
                |error| Error::failed(format!("{} cannot be read: {error}", path.display()));
            let mut sections =
                ini.read(store::read_text(&path)?.unwrap_or_default()).map_err(unreadable)?;
            let pairs = sections.remove(section).into_iter().flatten();
            settings.extend(pairs.filter_map(|(key, value)| Some((key.to_lowercase(), value?))));
        }
        Ok(Self(settings))
    }

    /// Returns one setting, by its name in lower case.
    pub fn get(&self, key: &str) -> Option<String> {
        self.0.get(key).cloned()
    }

    /// Returns the region to use: the `chosen` one, the environment's, or the profile's own.
    pub fn region(&self, chosen: Option<String>) -> Result<Option<String>> {
        let region = chosen.or_else(|| aws_variable("AWS_REGION"));
        match region.or_else(|| aws_variable("AWS_DEFAULT_REGION")).or_else(|| self.get("region")) {
            Some(region) if !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') => {
                Err(Error::failed(format!("`{region}` is not an AWS region")))
            }
            region => Ok(region),
        }
    }
}

/// Reads a variable from the environment only, since a project's `.env` must not choose which file
/// is read, or where it is sent.
pub fn aws_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
