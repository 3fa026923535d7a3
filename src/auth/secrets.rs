//! Storing a server's secrets in files, so that they stay out of the config.

use std::{
    fs,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};

use crate::{
    config::{ServerConfig, Template},
    error::{Error, Result},
    store::{self, Dirs},
    text,
};

/// The folder of one server's secrets. Each is a private file, which the server's entry names with
/// `${file:…}`.
pub struct Secrets {
    folder: PathBuf,
    home: Option<PathBuf>,
}

impl Secrets {
    /// Returns the secrets of the server with this name.
    pub fn of(server: &str, dirs: &Dirs) -> Self {
        Self { folder: dirs.state.join("secrets").join(server), home: dirs.home.clone() }
    }

    /// Returns the name and the file of each secret that `server` reads. Any others in the folder
    /// belong to another config.
    pub fn used_by(&self, server: &ServerConfig) -> Vec<(String, PathBuf)> {
        let files = server.templates().into_iter().flat_map(Template::files);
        let files = files.map(|file| server.vars.path(file));
        let files = files.filter(|file| file.parent() == Some(&self.folder));
        let mut named: Vec<_> =
            files.filter_map(|file| Some((file.file_stem()?.to_str()?.to_owned(), file))).collect();
        named.sort();
        named.dedup();
        named
    }

    /// Returns a new path for a secret. It is unique, since two configs may have servers of the
    /// same name.
    pub fn new_file(&self, name: &str) -> PathBuf {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        self.folder.join(format!("{name}.{}", &text::nonce()[..6]))
    }

    /// Returns the `${file:…}` text with which the config refers to `file`.
    pub fn reference(&self, file: &Path) -> String {
        match self.home.as_ref().and_then(|home| file.strip_prefix(home).ok()) {
            Some(inner) => format!("${{file:~/{}}}", inner.display()),
            None => format!("${{file:{}}}", file.display()),
        }
    }

    /// Writes a secret to a file that only the user can read.
    pub fn write(&self, file: &Path, value: &SecretString) -> Result<()> {
        store::replace_private(file, value.expose_secret().as_bytes())
            .map_err(|error| Error::io("write", file, error))
    }

    /// Deletes a secret, and the folder too if it is then empty.
    pub fn remove(&self, file: &Path) -> Result<()> {
        store::remove_file(file)?;
        drop(fs::remove_dir(&self.folder));
        Ok(())
    }
}
