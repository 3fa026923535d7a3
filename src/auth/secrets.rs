//! Secrets that stay out of the config.

use std::{
    fs,
    path::{Path, PathBuf},
};

use secrecy::{ExposeSecret, SecretString};

use crate::{
    config::{Server, Template},
    error::{Error, Result},
    store::{self, Dirs},
    text,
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
        store::replace_private(file, value.expose_secret().as_bytes())
            .map_err(|error| Error::io("write", file, error))
    }

    pub fn remove(&self, file: &Path) -> Result<()> {
        store::remove_file(file)?;
        drop(fs::remove_dir(&self.folder));
        Ok(())
    }
}
