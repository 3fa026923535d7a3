//! The user's files: where a path really leads, and reading, searching and editing it.

mod diff;
mod edit;
mod git_files;
mod instructions;
mod locate;
mod read;
mod reindent;
mod resolve;
mod search;
mod splice;
mod zones;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Mutex,
};

pub use edit::Edit;
pub use read::read_page;
pub use search::Listing;

use crate::{
    error::{Error, Result},
    policy::{Place, Zone},
    store::Dirs,
    sync::Locked,
};
use resolve::resolve;

#[derive(Debug)]
pub struct Workspace {
    /// Where commands and relative paths start.
    start: PathBuf,
    root: PathBuf,
    /// False in a folder that is or holds the user's home, where everything counts as outside.
    is_real: bool,
    home: Option<PathBuf>,
    config_folder: PathBuf,
    state_folder: PathBuf,
    /// The config and the files that it reads.
    config_files: Mutex<Vec<PathBuf>>,
}

impl Workspace {
    pub fn open(start: &Path, dirs: &Dirs) -> Result<Self> {
        let start = start
            .canonicalize()
            .map_err(|error| Error::usage(Error::io("start in", start, &error)))?;
        if !start.is_dir() {
            return Err(Error::usage(format!(
                "cannot start in {}: it is not a folder",
                start.display()
            )));
        }
        let real = |path: &Path| resolve(path).map_err(|error| Error::io("find", path, &error));
        let home = dirs.home.as_deref().map(real).transpose()?;
        let holds_home = |folder: &Path| {
            folder.parent().is_none() || home.as_ref().is_some_and(|home| home.starts_with(folder))
        };
        // Dotfiles kept in git must not make the whole home folder the workspace of everything in it.
        let worktree = start
            .ancestors()
            .take_while(|folder| !holds_home(folder))
            .find(|folder| folder.join(".git").exists());
        let root = worktree.unwrap_or(&start).to_owned();
        let is_real = !holds_home(&root);
        let state_folder = real(&dirs.state)?;
        if is_real && state_folder.starts_with(&root) {
            let problem = format!(
                "weir's state folder {} is inside the workspace {}",
                state_folder.display(),
                root.display()
            );
            return Err(Error::usage(problem).hint("Set WEIR_HOME to a folder outside it."));
        }
        let config_folder = real(&dirs.config)?;
        Ok(Self {
            start,
            root,
            is_real,
            home,
            config_folder,
            state_folder,
            config_files: Mutex::default(),
        })
    }

    pub fn start(&self) -> &Path {
        &self.start
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_real(&self) -> bool {
        self.is_real
    }

    pub fn contains(&self, resolved: &Path) -> bool {
        self.is_real && resolved.starts_with(&self.root)
    }

    pub fn protect(&self, config_files: Vec<PathBuf>) {
        let real = config_files.into_iter().map(|file| resolve(&file).unwrap_or(file));
        self.config_files.locked().extend(real);
    }

    pub fn place_to_read(&self, path: &str) -> io::Result<Place> {
        let path = resolve(&self.absolute(path))?;
        Ok(Place { zone: self.zone(&path), path })
    }

    pub async fn place_to_write(&self, path: &str) -> io::Result<Place> {
        let place = self.place_to_read(path)?;
        if matches!(place.zone, Zone::Protected(_)) {
            return Ok(place);
        }
        // A link may have a protected name and an ordinary target, or the other way round.
        let protected =
            match self.steers_tools(&self.absolute(path)).or(self.steers_tools(&place.path)) {
                None => git_files::among(&self.root, &place.path).await?.then_some(zones::GIT),
                by_name => by_name,
            };
        Ok(Place { zone: protected.map_or(place.zone, Zone::Protected), ..place })
    }

    /// Fails if a link has been put in the way of a resolved path while a question about it was open.
    pub fn still_leads_to(&self, resolved: &Path) -> io::Result<()> {
        if resolve(resolved)? == resolved {
            Ok(())
        } else {
            Err(io::Error::other("the path now leads somewhere else"))
        }
    }

    /// A resolved path as the user would write it.
    pub fn show(&self, path: &Path) -> String {
        match path.strip_prefix(&self.start) {
            Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
            Ok(relative) if self.is_real && !relative.starts_with("~") => {
                relative.display().to_string()
            }
            _ => path.display().to_string(),
        }
    }

    fn absolute(&self, path: &str) -> PathBuf {
        match (Path::new(path).strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.start.join(path),
        }
    }
}
