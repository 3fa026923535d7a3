//! A server's entry on its way into the config, and the secrets that must not go there with it.

use std::path::PathBuf;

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

pub struct Draft {
    pub name: String,
    pub entry: Node,
    store: Secrets,
    secrets: Vec<(String, PathBuf, SecretString)>,
}

/// A draft's secrets on disk. They are removed again unless the draft becomes a server.
#[must_use]
pub struct Stored<'a>(&'a Draft);

impl Stored<'_> {
    pub fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for Stored<'_> {
    fn drop(&mut self) {
        for (_, file, _) in &self.0.secrets {
            drop(self.0.store.remove(file));
        }
    }
}

impl Draft {
    /// Whatever looks like a credential in `entry` is taken out of it.
    pub fn new(name: &str, entry: &Node, dirs: &Dirs) -> Result<Self> {
        // Once part of it is in a file, nothing but dialing it would show that it is wrong.
        if let Some(url) =
            entry.get(&["url"]).and_then(Node::text).filter(|url| !url.contains("${"))
        {
            crate::config::server_url(url)
                .map_err(|problem| Error::usage(format!("{name}.url")).because(problem))?;
        }
        let mut draft = Self {
            name: name.into(),
            entry: Node::Null,
            store: Secrets::of(name, dirs),
            secrets: Vec::new(),
        };
        for (key, value) in entry.entries() {
            let value = match (key.as_str(), value) {
                ("env" | "headers", Node::Map(pairs)) => {
                    Node::map(pairs.iter().map(|(name, value)| {
                        (name, value.map_text(&mut |text| draft.shield(name, text)))
                    }))
                }
                ("command" | "args" | "url", _) => {
                    let mut before = String::new();
                    value.map_text(&mut |word| {
                        let before = std::mem::replace(&mut before, word.into());
                        let flag = before.strip_prefix("--").filter(|flag| {
                            !flag.starts_with("no-")
                                && !flag.contains('=')
                                && !word.starts_with('-')
                        });
                        draft.shield(flag.unwrap_or_default(), word)
                    })
                }
                _ => value.clone(),
            };
            draft.entry.set(&[key], value);
        }
        Ok(draft)
    }

    pub fn entry_for_url(url: &str) -> Node {
        Node::map(crate::config::url_entry(url))
    }

    /// The variables that it needs and that have no default.
    pub fn variables(&self) -> Vec<String> {
        let mut names = Vec::new();
        self.entry.map_text(&mut |text| {
            let template = text.parse::<Template>().ok();
            let needed = template.iter().flat_map(Template::variables);
            names.extend(
                needed.filter(|name| text.contains(&format!("${{{name}}}"))).map(String::from),
            );
            text.into()
        });
        names.sort();
        names.dedup();
        names
    }

    /// It takes the place of `${name}`. With none, it is a stdio server's variable or another's bearer token.
    pub fn give_secret(&mut self, name: &str, value: SecretString) {
        let is_named = self.variables().iter().any(|known| known == name);
        let reference = self.keep(name, value);
        if is_named {
            self.entry =
                self.entry.map_text(&mut |text| text.replace(&format!("${{{name}}}"), &reference));
        } else if self.entry.get(&["url"]).is_some() {
            self.entry
                .set(&["headers", "Authorization"], Node::Scalar(format!("Bearer {reference}")));
        } else {
            self.entry.set(&["env", name], Node::Scalar(reference));
        }
    }

    pub fn secret_names(&self) -> Vec<String> {
        self.secrets.iter().map(|(name, ..)| name.clone()).collect()
    }

    pub fn store_secrets(&self) -> Result<Stored<'_>> {
        let stored = Stored(self);
        self.secrets.iter().try_for_each(|(_, file, value)| self.store.write(file, value))?;
        Ok(stored)
    }

    fn keep(&mut self, name: &str, value: SecretString) -> String {
        mask::remember(name, value.expose_secret());
        let file = self.store.new_file(name);
        let reference = self.store.reference(&file);
        self.secrets.push((name.into(), file, value));
        reference
    }

    /// `name` is that of the variable, header or flag whose value this is.
    fn shield(&mut self, name: &str, value: &str) -> String {
        let (mut shielded, mut done) = (String::new(), 0);
        for (name, span) in credentials::find(name, value) {
            shielded += &value[done..span.start];
            done = span.end;
            shielded += &self.keep(&name, value[span].replace("$${", "${").into());
        }
        shielded + &value[done..]
    }
}
