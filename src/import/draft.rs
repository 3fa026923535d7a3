//! Preparing a new server's entry for the config, with its secrets kept out of it.

use std::{collections::BTreeSet, path::PathBuf};

use secrecy::{ExposeSecret, SecretString};

use super::credentials;
use crate::{
    auth::Secrets,
    config::Template,
    error::{Error, Result},
    store::Dirs,
    text::mask,
    yaml::Node,
};

/// A server's entry that is not yet saved. Each of its secrets is replaced by a `${file:…}`
/// reference, and stays in memory until [`Self::store_secrets`].
pub struct ServerDraft {
    pub name: String,
    pub entry: Node,
    store: Secrets,
    /// Each secret's name, its future file and its value.
    secrets: Vec<(String, PathBuf, SecretString)>,
}

/// A draft's secrets on disk. Dropping this deletes them again, unless [`Self::keep`] is called.
#[must_use]
pub struct PendingSecrets<'a>(&'a ServerDraft);

impl PendingSecrets<'_> {
    /// Keeps the files, once the server has been saved.
    pub fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for PendingSecrets<'_> {
    fn drop(&mut self) {
        for (_, file, _) in &self.0.secrets {
            drop(self.0.store.remove(file));
        }
    }
}

impl ServerDraft {
    /// Returns a draft of `entry`, with whatever looks like a credential moved into secrets.
    pub fn new(name: &str, entry: &Node, dirs: &Dirs) -> Result<Self> {
        // The URL is checked now. Once part of it is in a file, only connecting would show an
        // error.
        let url = entry.get(&["url"]).and_then(Node::text);
        if let Some(url) = url.filter(|url| !url.contains("${")) {
            crate::config::server_url(url)
                .map_err(|problem| Error::usage(format!("{name}.url")).because(problem))?;
        }
        let store = Secrets::of(name, dirs);
        let mut draft = Self { name: name.into(), entry: Node::Null, store, secrets: Vec::new() };
        for (key, value) in entry.entries() {
            let value = match (key.as_str(), value) {
                ("env" | "headers", Node::Map(pairs)) => {
                    Node::map(pairs.iter().map(|(name, value)| {
                        (name, value.map_text(&mut |text| draft.extract_secrets(name, text)))
                    }))
                }
                ("command" | "args" | "url", _) => {
                    let mut before = String::new();
                    value.map_text(&mut |word| {
                        let before = std::mem::replace(&mut before, word.into());
                        let is_value = !word.starts_with('-') && !before.contains('=');
                        let flag = before.strip_prefix("--");
                        let flag = flag.filter(|flag| is_value && !flag.starts_with("no-"));
                        draft.extract_secrets(flag.unwrap_or_default(), word)
                    })
                }
                _ => value.clone(),
            };
            draft.entry.set(&[key], value);
        }
        Ok(draft)
    }

    /// Returns the entry for a remote server at `url`.
    pub fn entry_for_url(url: &str) -> Node {
        Node::map(crate::config::url_entry(url))
    }

    /// Returns the variables that it needs and that have no default, sorted.
    pub fn variables(&self) -> Vec<String> {
        let mut names = BTreeSet::new();
        self.entry.map_text(&mut |text| {
            let template = text.parse::<Template>().ok();
            let needed = template.iter().flat_map(Template::variables);
            let needed = needed.filter(|name| text.contains(&format!("${{{name}}}")));
            names.extend(needed.map(String::from));
            text.into()
        });
        names.into_iter().collect()
    }

    /// Adds a secret, which replaces `${name}` in the entry. If there is no such reference, it
    /// becomes a remote server's bearer token, or a variable of a stdio server.
    pub fn add_secret(&mut self, name: &str, value: SecretString) {
        let is_named = self.variables().iter().any(|known| known == name);
        let reference = self.record_secret(name, value);
        if is_named {
            self.entry =
                self.entry.map_text(&mut |text| text.replace(&format!("${{{name}}}"), &reference));
        } else if self.entry.get(&["url"]).is_some() {
            self.entry.set(&["headers", "Authorization"], format!("Bearer {reference}").into());
        } else {
            self.entry.set(&["env", name], Node::Scalar(reference));
        }
    }

    /// Returns the names of its secrets.
    pub fn secret_names(&self) -> Vec<String> {
        self.secrets.iter().map(|(name, ..)| name.clone()).collect()
    }

    /// Writes each secret to its file.
    pub fn store_secrets(&self) -> Result<PendingSecrets<'_>> {
        let stored = PendingSecrets(self);
        for (_, file, value) in &self.secrets {
            self.store.write(file, value)?;
        }
        Ok(stored)
    }

    /// Records and masks a secret, and returns the `${file:…}` reference to it.
    fn record_secret(&mut self, name: &str, value: SecretString) -> String {
        mask::remember(name, value.expose_secret());
        let file = self.store.new_file(name);
        let reference = self.store.reference(&file);
        self.secrets.push((name.into(), file, value));
        reference
    }

    /// Returns `value` with each credential replaced by a reference. `name` is the variable, header
    /// or flag that has this value.
    fn extract_secrets(&mut self, name: &str, value: &str) -> String {
        let mut cleaned = String::new();
        let mut done = 0;
        for (name, span) in credentials::find(name, value) {
            cleaned += &value[done..span.start];
            done = span.end;
            cleaned += &self.record_secret(&name, value[span].replace("$${", "${").into());
        }
        cleaned + &value[done..]
    }
}
