//! A provider's `api_key_command`: a shell command that prints the API key.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use super::CredentialCommand;
use crate::{
    error::{Error, Result},
    text::mask,
};

/// What each command last printed. The whole process shares it, so that a password manager asks
/// once, however many conversations use the key.
static KEYS: Mutex<BTreeMap<String, SecretString>> = Mutex::const_new(BTreeMap::new());

impl CredentialCommand<'_> {
    /// Returns the API key. It runs the command the first time, and again if the key that it has is
    /// the `rejected` one.
    pub async fn key(&self, rejected: Option<&SecretString>) -> Result<SecretString> {
        let mut keys = KEYS.lock().await;
        if let Some(key) = keys.get(self.command)
            && rejected.is_none_or(|rejected| rejected.expose_secret() != key.expose_secret())
        {
            return Ok(key.clone());
        }
        let key = self.run_for_key().await.map_err(|problem| self.missing_error("key", problem))?;
        keys.insert(self.command.into(), key.clone());
        Ok(key)
    }

    async fn run_for_key(&self) -> Result<SecretString> {
        let printed =
            self.run("api_key_command", |printed| mask::remember("api_key", printed)).await?;
        let key = printed.trim();
        if key.is_empty() {
            return Err(Error::failed("it printed nothing"));
        }
        if key.contains(char::is_whitespace) {
            return Err(Error::failed("it printed more than one word")
                .hint("It must print the key alone. `| head -n 1` keeps the first line."));
        }
        Ok(key.into())
    }
}
