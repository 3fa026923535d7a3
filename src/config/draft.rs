//! A server's entry on its way into the config, and the secrets that must not go there with it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};

use super::{Server, Template, credentials, server, tree::Node};
use crate::{
    error::{Error, Result},
    store::{self, Dirs},
    text::{self, mask},
};

/// One server's secrets: a private file each, which its entry names with `${file:…}`.
pub struct Secrets {
    folder: PathBuf,
    home: Option<PathBuf>,
}

impl Secrets {
    pub fn of(server: &str, dirs: &Dirs) -> Self {
        Self { folder: dirs.state.join("secrets").join(server), home: dirs.home.clone() }
    }

    /// The name and the file of each that `server` reads. The others are another config's.
    pub fn used_by(&self, server: &Server) -> Vec<(String, PathBuf)> {
        let files = server
            .templates()
            .into_iter()
            .flat_map(Template::files)
            .map(|file| server.vars.path(file));
        let own = files.filter(|file| file.parent() == Some(&self.folder));
        let mut named: Vec<_> =
            own.filter_map(|file| Some((file.file_stem()?.to_str()?.to_owned(), file))).collect();
        named.sort();
        named.dedup();
        named
    }

    /// A file of its own each time, since two configs may have a server of one name.
    pub fn new_file(&self, name: &str) -> PathBuf {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        self.folder.join(format!("{name}.{}", &text::nonce()[..6]))
    }

    pub fn reference(&self, file: &Path) -> String {
        match self.home.as_ref().and_then(|home| file.strip_prefix(home).ok()) {
            Some(inner) => format!("${{file:~/{}}}", inner.display()),
            None => format!("${{file:{}}}", file.display()),
        }
    }

    pub fn write(&self, file: &Path, value: &SecretString) -> Result<()> {
        let write = || {
            let draft = store::private_draft(file, value.expose_secret().as_bytes())?;
            draft.persist(file).map(drop).map_err(io::Error::from)
        };
        write().map_err(|error| Error::io("write", file, &error))
    }

    pub fn remove(&self, file: &Path) -> Result<()> {
        store::remove_file(file)?;
        drop(fs::remove_dir(&self.folder));
        Ok(())
    }
}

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
        self.0.secrets.iter().for_each(|(_, file, _)| drop(self.0.store.remove(file)));
    }
}

impl Draft {
    /// Whatever looks like a credential in `entry` is taken out of it.
    pub fn new(name: &str, entry: &Node, dirs: &Dirs) -> Result<Self, String> {
        // Once part of it is in a file, nothing but dialing it would show that it is wrong.
        if let Some(url) =
            entry.get(&["url"]).and_then(Node::text).filter(|url| !url.contains("${"))
        {
            server::server_url(url).map_err(|problem| format!("{name}.url: {problem}"))?;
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
        Node::map(server::url_entry(url))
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
