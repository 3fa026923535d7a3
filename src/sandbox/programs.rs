//! Finds programs in folders that the model cannot have written to.
//!
//! A project's `.venv/bin` is often first on the `PATH`, and a sandboxed command can put anything
//! there.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    sync::{Mutex, OnceLock},
};

use crate::{store::Dirs, sync::Locked};

const MAX_LINKS: usize = 40;

/// The folders that the model can write to during this run.
static DISTRUSTED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
/// The distrusted folders that are not yet recorded for later runs.
static UNSAVED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static DIRS: OnceLock<Dirs> = OnceLock::new();

/// Stops trusting programs in `folder`, because the model can write there during this run.
pub fn distrust_folder(folder: &Path) {
    if DISTRUSTED.locked().insert(folder.into()) {
        UNSAVED.locked().push(folder.into());
    }
}

/// Keeps `folder` from being recorded for later runs. It stays distrusted during this one.
pub fn skip_saving_distrusted(folder: &Path) {
    UNSAVED.locked().retain(|other| other != folder);
}

/// Stops trusting the workspaces that earlier runs changed, since a program planted there may
/// remain.
pub fn distrust_earlier_workspaces(dirs: &Dirs) {
    DIRS.get_or_init(|| dirs.clone());
}

/// Records the distrusted folders for later runs, by creating each one's checkpoints folder.
pub fn save_distrusted(dirs: &Dirs) -> io::Result<()> {
    // A self-test uses a scratch state folder, which no later run reads.
    if DIRS.get().is_some_and(|real| real.state != dirs.state) {
        return Ok(());
    }
    let mut folders = UNSAVED.locked();
    while let Some(folder) = folders.last() {
        crate::store::create_private_dir(&dirs.checkpoints(folder))?;
        folders.pop();
    }
    Ok(())
}

/// The user's `PATH`, split by whether the model could have written to each folder.
pub struct SearchPath {
    pub trusted: OsString,
    pub distrusted: Vec<PathBuf>,
}

impl SearchPath {
    /// Splits the `PATH` that weir was started with.
    pub fn of_user() -> Self {
        let (trusted, excluded): (Vec<PathBuf>, _) =
            folders_on_path().into_iter().partition(|folder| is_trusted(folder));
        // An empty `PATH` would stand for the working folder.
        let trusted = env::join_paths(trusted).ok().filter(|path| !path.is_empty());
        Self { trusted: trusted.unwrap_or_else(|| "/usr/bin:/bin".into()), distrusted: excluded }
    }
}

/// Returns the first program of this name on the `PATH` that the model cannot have written.
pub fn find_program(name: &str) -> io::Result<PathBuf> {
    for folder in folders_on_path() {
        let program = folder.join(name);
        let is_executable = |found: fs::Metadata| found.is_file() && found.mode() & 0o111 != 0;
        if program.metadata().is_ok_and(is_executable) && is_trusted(&program) {
            return Ok(program);
        }
    }
    let problem = format!("{name} is not on the PATH, or only in a folder that weir can change");
    Err(io::Error::new(io::ErrorKind::NotFound, problem))
}

/// Returns a command for a program that weir itself needs, with only trusted folders on its `PATH`.
#[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
pub(super) fn trusted_command(name: &str) -> io::Result<std::process::Command> {
    let mut command = std::process::Command::new(find_program(name)?);
    command.env("PATH", SearchPath::of_user().trusted);
    Ok(command)
}

/// Returns the real path of `path`. It is `None` if nothing is there, or if the path goes through a
/// link that the model could have made and that leads out of the writable folder.
pub fn resolve_unless_diverted(path: &Path) -> Option<PathBuf> {
    let (links, real) = follow_links(path)?;
    let stays_inside =
        |link: &PathBuf| writable_ancestor(link).is_none_or(|folder| real.starts_with(folder));
    (real.exists() && links.iter().all(stays_inside)).then_some(real)
}

fn folders_on_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into())).collect()
}

/// Whether neither `path` nor any link on the way to it is in a folder that the model could write
/// to.
pub fn is_trusted(path: &Path) -> bool {
    follow_links(path).is_some_and(|(links, real)| {
        links.iter().chain([&real]).all(|step| writable_ancestor(step).is_none())
    })
}

fn writable_ancestor(real: &Path) -> Option<&Path> {
    let was_workspace = |folder: &Path| {
        DIRS.get().is_some_and(|dirs| {
            // weir can be started in the home folder or above it, but never treats that as a
            // workspace.
            let contains_home = dirs.home.as_ref().is_some_and(|home| home.starts_with(folder));
            !contains_home && dirs.checkpoints(folder).exists()
        })
    };
    real.ancestors().find(|folder| DISTRUSTED.locked().contains(*folder) || was_workspace(folder))
}

/// Returns each link that an absolute `path` passes through, and the path at which it ends.
fn follow_links(path: &Path) -> Option<(Vec<PathBuf>, PathBuf)> {
    fn follow(path: &Path, reached: &mut PathBuf, links: &mut Vec<PathBuf>) -> Option<()> {
        for component in path.components() {
            if component == Component::ParentDir {
                reached.pop();
                continue;
            }
            reached.push(component);
            if let Ok(target) = fs::read_link(&reached) {
                if links.len() == MAX_LINKS {
                    return None;
                }
                links.push(reached.clone());
                reached.pop();
                follow(&target, reached, links)?;
            }
        }
        Some(())
    }
    if !path.is_absolute() {
        return None;
    }
    let mut links = Vec::new();
    let mut reached = PathBuf::new();
    follow(path, &mut reached, &mut links)?;
    Some((links, reached.components().collect()))
}
