//! A server's entry on its way into the config, and the secrets that must not go there with it.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};

use super::{Template, server, tree::Node};
use crate::{
    error::{Error, Result},
    store::{self, Dirs},
    text::{self, mask, secret},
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

    /// The name and the file of each.
    pub fn stored(&self) -> Vec<(String, PathBuf)> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        files
            .filter_map(|file| Some((file.path().file_stem()?.to_str()?.into(), file.path())))
            .collect()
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
            store::create_private_dir(&self.folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            draft.write_all(value.expose_secret().as_bytes())?;
            draft.as_file().sync_data()?;
            draft.persist(file).map(drop).map_err(io::Error::from)
        };
        write().map_err(|error| Error::io("write", file, &error))
    }

    pub fn remove_all(&self) -> Result<()> {
        store::remove_folder(&self.folder)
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
        self.0.secrets.iter().for_each(|(_, file, _)| drop(fs::remove_file(file)));
        drop(fs::remove_dir(&self.0.store.folder));
    }
}

impl Draft {
    /// Whatever looks like a credential in `entry` is taken out of it.
    pub fn new(name: &str, entry: &Node, dirs: &Dirs) -> Self {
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
                ("args", _) => {
                    let mut flag = String::new();
                    value.map_text(&mut |arg| {
                        let flag = std::mem::replace(&mut flag, arg.into());
                        draft.shield_argument(&flag, arg)
                    })
                }
                ("url", _) => value.map_text(&mut |url| draft.shield_url(url)),
                _ => value.clone(),
            };
            draft.entry.set(&[key], value);
        }
        draft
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

    fn shield(&mut self, name: &str, value: &str) -> String {
        let is_literal =
            value.parse::<Template>().ok().is_none_or(|template| template.is_literal());
        let is_secret = secret::is_credential_name(name) || secret::find(value).is_some();
        if !is_literal || !is_secret || value.is_empty() {
            return value.into();
        }
        let scheme = ["Bearer ", "Basic "].into_iter().find(|scheme| value.starts_with(scheme));
        let (scheme, token) = value.split_at(scheme.map_or(0, str::len));
        format!("{scheme}{}", self.keep(name, token.replace("$${", "${").into()))
    }

    /// `before` is the argument before it, as in `--api-key VALUE`.
    fn shield_argument(&mut self, before: &str, arg: &str) -> String {
        let is_name =
            |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let named = ["=", ": ", ":"].into_iter().find_map(|mark| {
            let (name, value) = arg.split_once(mark)?;
            (is_name(name) && secret::is_credential_name(name)).then_some((name, mark, value))
        });
        let flag = before
            .strip_prefix("--")
            .filter(|flag| is_name(flag) && !flag.starts_with("no-") && !arg.starts_with('-'));
        match named {
            Some((name, mark, value)) => {
                format!("{name}{mark}{}", self.shield(name.trim_start_matches('-'), value))
            }
            None if arg.starts_with("https://") && arg.contains('?') => self.shield_url(arg),
            None => self.shield(flag.unwrap_or("argument"), arg),
        }
    }

    fn shield_url(&mut self, url: &str) -> String {
        let Some((base, query)) = url.split_once('?') else { return self.shield("url", url) };
        let base = self.shield("url", base);
        let pairs = query.split('&').map(|pair| match pair.split_once('=') {
            Some((name, value)) => format!("{name}={}", self.shield(name, value)),
            None => pair.into(),
        });
        format!("{base}?{}", pairs.collect::<Vec<_>>().join("&"))
    }
}
