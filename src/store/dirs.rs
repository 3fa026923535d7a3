//! The config and state folders.

use std::{
    env,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf, absolute},
};

use crate::{
    error::{Error, Result},
    text,
};

/// The locations of weir's config folder, its state folder and the user's home folder.
#[derive(Debug, Clone)]
pub struct Dirs {
    pub config: PathBuf,
    pub state: PathBuf,
    pub home: Option<PathBuf>,
}

impl Dirs {
    /// Finds the folders from `WEIR_HOME`, or else from the system's conventions.
    pub fn locate() -> Result<Self> {
        let home = directories::BaseDirs::new().map(|dirs| dirs.home_dir().to_owned());
        if let Some(folder) = env::var_os("WEIR_HOME").filter(|folder| !folder.is_empty()) {
            let folder =
                absolute(&folder).map_err(|error| Error::io("find", folder.as_ref(), error))?;
            return Ok(Self { config: folder.clone(), state: folder, home });
        }
        let dirs = directories::ProjectDirs::from("", "", "weir").ok_or_else(|| {
            Error::usage("cannot find your home folder").hint("Set HOME, or WEIR_HOME.")
        })?;
        let state = dirs.state_dir().unwrap_or(dirs.data_local_dir()).to_owned();
        Ok(Self { config: dirs.config_dir().to_owned(), state, home })
    }

    /// Returns the folder of saved sessions.
    pub fn sessions(&self) -> PathBuf {
        self.state.join("sessions")
    }

    /// Returns the folder of ledger files.
    pub fn ledger(&self) -> PathBuf {
        self.state.join("ledger")
    }

    /// Returns the folder of diagnostic logs.
    pub fn logs(&self) -> PathBuf {
        self.state.join("logs")
    }

    /// Lists the state folders of all projects that weir has been used in.
    pub fn projects(&self) -> impl Iterator<Item = PathBuf> {
        let entries = std::fs::read_dir(self.state.join("projects"));
        entries.into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// Returns the checkpoints folder of the project at `root`. Its existence also records that the
    /// model could write to `root`.
    pub fn checkpoints(&self, root: &Path) -> PathBuf {
        self.project(root).join("checkpoints")
    }

    /// Returns the folder in which weir keeps its state for the project at `root`.
    pub fn project(&self, root: &Path) -> PathBuf {
        self.state.join("projects").join(&text::digest(root.as_os_str().as_bytes())[..16])
    }
}
