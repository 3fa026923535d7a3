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

/// The settings of one section of an AWS file, by their names in lower case.
type AwsSection = HashMap<String, String>;

/// The settings of one profile, from AWS's `config` and `credentials` files.
#[derive(Default)]
pub struct AwsProfile {
    name: String,
    settings: AwsSection,
    /// The other sections of the `config` file, among which is the profile's `sso-session`.
    other_sections: HashMap<String, AwsSection>,
    credential_process: Option<AwsCredentialProcess>,
}

/// How a profile gets keys from IAM Identity Center.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct AwsSso {
    pub profile: String,
    /// The name of its `sso-session`. A profile of the older form has none.
    pub session: Option<String>,
    pub start_url: String,
    pub region: String,
    pub account: String,
    pub role: String,
}

/// A profile's command that prints keys, and the file that names it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AwsCredentialProcess {
    pub command: String,
    pub file: PathBuf,
}

impl AwsProfile {
    /// Reads the profile with this name, or else that of `AWS_PROFILE`, or else `default`.
    pub fn read(name: Option<String>) -> Result<Self> {
        let name = name.or_else(|| aws_variable("AWS_PROFILE")).unwrap_or_else(|| "default".into());
        let mut profile = Self { name: name.clone(), ..Self::default() };
        if let Some(file) = locate("AWS_CONFIG_FILE", "config") {
            let mut sections = read_sections(&file)?;
            if name == "default" {
                profile.add_section(sections.remove("default"), &file);
            }
            profile.add_section(sections.remove(&format!("profile {name}")), &file);
            profile.other_sections = sections;
        }
        if let Some(file) = locate("AWS_SHARED_CREDENTIALS_FILE", "credentials") {
            profile.add_section(read_sections(&file)?.remove(&name), &file);
        }
        Ok(profile)
    }

    fn add_section(&mut self, section: Option<AwsSection>, file: &Path) {
        let mut section = section.unwrap_or_default();
        if let Some(command) = section.remove("credential_process") {
            self.credential_process = Some(AwsCredentialProcess { command, file: file.into() });
        }
        self.settings.extend(section);
    }

    /// Returns one setting, by its name in lower case.
    pub fn get(&self, key: &str) -> Option<String> {
        self.settings.get(key).cloned()
    }

    /// Returns the region to use: the `chosen` one, the environment's, or the profile's own.
    pub fn region(&self, chosen: Option<String>) -> Result<Option<String>> {
        let region = chosen.or_else(|| aws_variable("AWS_REGION"));
        let region = region.or_else(|| aws_variable("AWS_DEFAULT_REGION"));
        region.or_else(|| self.get("region")).map(checked_region).transpose()
    }

    /// Returns its `credential_process`, if it has one.
    pub fn credential_process(&self) -> Option<AwsCredentialProcess> {
        self.credential_process.clone()
    }

    /// Returns its SSO settings, if it names an account or a role there.
    pub fn sso(&self) -> Result<Option<AwsSso>> {
        if self.get("sso_account_id").is_none() && self.get("sso_role_name").is_none() {
            return Ok(None);
        }
        let lacks = |what: &str| {
            let name = &self.name;
            Error::failed(format!("the AWS profile {name} lacks {what}; run `aws configure sso`"))
        };
        let session = self.get("sso_session");
        let mut settings = self.settings.clone();
        if let Some(session) = &session {
            let heading = format!("sso-session {session}");
            let section = self.other_sections.get(&heading);
            settings.extend(section.ok_or_else(|| lacks(&format!("its [{heading}]")))?.clone());
        }
        let mut take = |key: &str| settings.remove(key).ok_or_else(|| lacks(&format!("`{key}`")));
        Ok(Some(AwsSso {
            profile: self.name.clone(),
            session,
            start_url: take("sso_start_url")?,
            region: checked_region(take("sso_region")?)?,
            account: take("sso_account_id")?,
            role: take("sso_role_name")?,
        }))
    }
}

/// Returns the path that `variable` names, or else that of the file `name` in `~/.aws`.
fn locate(variable: &str, name: &str) -> Option<PathBuf> {
    match aws_variable(variable) {
        Some(path) => std::path::absolute(path).ok(),
        None => Some(env::home_dir()?.join(".aws").join(name)),
    }
}

/// Reads the sections of an AWS file, by their headings. A setting without a value is left out.
fn read_sections(path: &Path) -> Result<HashMap<String, AwsSection>> {
    let mut ini = configparser::ini::Ini::new_cs();
    ini.set_inline_comment_symbols(Some(&[]));
    let unreadable = |error| Error::failed(format!("{} cannot be read: {error}", path.display()));
    let parsed = ini.read(store::read_text(path)?.unwrap_or_default()).map_err(unreadable)?;
    let mut sections = HashMap::new();
    for (heading, pairs) in parsed {
        let pairs = pairs.into_iter().filter_map(|(key, value)| Some((key.to_lowercase(), value?)));
        sections.insert(heading, pairs.filter(|(_, value)| !value.is_empty()).collect());
    }
    Ok(sections)
}

/// Returns `region` if it is safe to put in a host's name.
fn checked_region(region: String) -> Result<String> {
    if !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(Error::failed(format!("`{region}` is not an AWS region")));
    }
    Ok(region)
}

/// Reads a variable from the environment only, since a project's `.env` must not choose which file
/// is read, or where it is sent.
pub fn aws_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
