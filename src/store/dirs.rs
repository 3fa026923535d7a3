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

#[derive(Debug, Clone)]
pub struct Dirs {
    pub config: PathBuf,
    pub state: PathBuf,
    pub home: Option<PathBuf>,
}

impl Dirs {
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

    pub fn sessions(&self) -> PathBuf {
        self.state.join("sessions")
    }

    pub fn ledger(&self) -> PathBuf {
        self.state.join("ledger")
    }

    pub fn logs(&self) -> PathBuf {
        self.state.join("logs")
    }

    /// The folder of each project that weir has been in.
    pub fn projects(&self) -> impl Iterator<Item = PathBuf> {
        std::fs::read_dir(self.state.join("projects"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    }

    /// The checkpoints of the project at `root`. That the folder exists also says that the model could write there.
    pub fn checkpoints(&self, root: &Path) -> PathBuf {
        self.project(root).join("checkpoints")
    }

    /// What weir remembers about the project at `root`.
    pub fn project(&self, root: &Path) -> PathBuf {
        self.state.join("projects").join(&text::digest(root.as_os_str().as_bytes())[..16])
    }
}
