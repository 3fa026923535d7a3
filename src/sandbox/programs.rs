//! Finding programs in folders that the model cannot have written to.
//!
//! A project's `.venv/bin` is often first on the `PATH`, and a confined command can put anything there.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
    sync::{Mutex, OnceLock},
};

use crate::{store::Dirs, sync::Locked};

const MOST_LINKS: usize = 40;

static WRITABLE_NOW: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
static YET_TO_REMEMBER: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static DIRS: OnceLock<Dirs> = OnceLock::new();

/// Notes that the model can write in `folder` during this run.
pub fn distrust(folder: &Path) {
    if WRITABLE_NOW.locked().insert(folder.into()) {
        YET_TO_REMEMBER.locked().push(folder.into());
    }
}

pub fn forget_distrusted(folder: &Path) {
    YET_TO_REMEMBER.locked().retain(|other| other != folder);
}

/// Distrusts the folders that earlier runs have changed, since what was planted there has stayed.
pub fn distrust_earlier_workspaces(dirs: &Dirs) {
    DIRS.get_or_init(|| dirs.clone());
}

/// Tells later runs which folders the model can write in during this one.
pub fn remember_distrusted(dirs: &Dirs) -> io::Result<()> {
    // A trial has a state folder of its own, which no later run looks in.
    if DIRS.get().is_some_and(|real| real.state != dirs.state) {
        return Ok(());
    }
    let mut folders = YET_TO_REMEMBER.locked();
    while let Some(folder) = folders.last() {
        crate::store::create_private_dir(&dirs.checkpoints(folder))?;
        folders.pop();
    }
    Ok(())
}

/// The user's `PATH`, divided by whether the model could have written to a folder.
pub struct SearchPath {
    pub trusted: OsString,
    pub left_out: Vec<PathBuf>,
}

impl SearchPath {
    pub fn of_user() -> Self {
        let (trusted, left_out): (Vec<PathBuf>, _) =
            folders_on_path().into_iter().partition(|folder| is_trusted(folder));
        // An empty `PATH` would stand for the working folder.
        let trusted = env::join_paths(trusted).ok().filter(|path| !path.is_empty());
        Self { trusted: trusted.unwrap_or_else(|| "/usr/bin:/bin".into()), left_out }
    }
}

/// The first program of this name on the `PATH` that the model cannot have written.
pub fn find_program(name: &str) -> io::Result<PathBuf> {
    for folder in folders_on_path() {
        let program = folder.join(name);
        let is_executable = program
            .metadata()
            .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0);
        if is_executable && is_trusted(&program) {
            return Ok(program);
        }
    }
    let problem = format!("{name} is not on the PATH, outside the folders that weir can change");
    Err(io::Error::new(io::ErrorKind::NotFound, problem))
}

/// A command for one of weir's own programs, which finds its own helpers in trusted folders too.
#[expect(clippy::disallowed_methods, reason = "this module owns child processes")]
pub(super) fn trusted_command(name: &str) -> io::Result<std::process::Command> {
    let mut command = std::process::Command::new(find_program(name)?);
    command.env("PATH", SearchPath::of_user().trusted);
    Ok(command)
}

/// Where `path` really is, unless a link that the model could have made leads out of its folder on the way.
pub fn resolve_unless_diverted(path: &Path) -> Option<PathBuf> {
    let (links, real) = follow_links(path)?;
    let stays_inside =
        |link: &PathBuf| writable_folder_over(link).is_none_or(|folder| real.starts_with(folder));
    (real.exists() && links.iter().all(stays_inside)).then_some(real)
}

fn folders_on_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into())).collect()
}

pub(super) fn is_trusted(path: &Path) -> bool {
    follow_links(path).is_some_and(|(links, real)| {
        links.iter().chain([&real]).all(|step| writable_folder_over(step).is_none())
    })
}

fn writable_folder_over(real: &Path) -> Option<&Path> {
    let was_workspace = |folder: &Path| {
        DIRS.get().is_some_and(|dirs| {
            // weir can be started in the home folder or above it, but never takes that for a workspace.
            let holds_home = dirs.home.as_ref().is_some_and(|home| home.starts_with(folder));
            !holds_home && dirs.checkpoints(folder).exists()
        })
    };
    real.ancestors().find(|folder| WRITABLE_NOW.locked().contains(*folder) || was_workspace(folder))
}

/// Each link that an absolute `path` passes through, and where it ends.
fn follow_links(path: &Path) -> Option<(Vec<PathBuf>, PathBuf)> {
    fn follow(path: &Path, reached: &mut PathBuf, links: &mut Vec<PathBuf>) -> Option<()> {
        for component in path.components() {
            if component == Component::ParentDir {
                reached.pop();
                continue;
            }
            reached.push(component);
            if let Ok(target) = fs::read_link(&reached) {
                if links.len() == MOST_LINKS {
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
