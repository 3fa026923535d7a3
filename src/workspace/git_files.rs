//! The files that decide what git runs: its hooks and config, which a repository can keep outside `.git`.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use super::{repository::git_folders, resolve};
use crate::{
    error::Error,
    sandbox::{git, resolve_unless_diverted},
    sync::Locked,
};

/// Within a git folder.
pub const STEERING_NAMES: [&str; 5] = ["hooks", "config", "config.worktree", "commondir", "gitdir"];

type Stamps = Vec<Option<(u64, i64, i64)>>;

#[derive(Debug, Default)]
pub struct GitFiles(Mutex<Option<(Named, Stamps)>>);

/// What git's config names.
#[derive(Debug, Clone)]
struct Named {
    configs: Vec<PathBuf>,
    hook_folders: Vec<PathBuf>,
    of_user: Arc<UsersGit>,
}

/// The user's own git configuration, as resolved paths. A repository's has no say in it.
#[derive(Debug, Default)]
pub struct UsersGit {
    pub configs: Vec<PathBuf>,
    /// The hooks, filters, lists of excludes and the like that it names.
    pub named: Vec<PathBuf>,
}

impl GitFiles {
    /// Those of the worktree at `root`, whether they exist or not, both as named and resolved.
    pub fn of(&self, root: &Path) -> io::Result<Vec<PathBuf>> {
        let Named { configs, hook_folders, .. } = self.named(root)?;
        // husky points git at `.husky/_`, whose scripts run their namesakes one folder up.
        let husky = hook_folders
            .iter()
            .filter(|folder| folder.ends_with(".husky/_"))
            .filter_map(|folder| folder.parent());
        let hooks = hook_folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let linked_hooks = hooks
            .filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|hook| hook.path());
        let all = configs
            .into_iter()
            .chain(linked_hooks)
            .chain(husky.map(Path::to_owned))
            .chain(hook_folders.iter().cloned());
        // `hooksPath = .` or an empty one would otherwise freeze the whole workspace.
        Ok(all.flat_map(|file| with_links(&file)).filter(|file| !root.starts_with(file)).collect())
    }

    /// If git cannot read it, git fails in the same way in the sandbox.
    pub fn of_user(&self, root: &Path) -> Arc<UsersGit> {
        self.named(root).map(|named| named.of_user).unwrap_or_default()
    }

    /// Asks git again only when one of its config files has changed.
    fn named(&self, root: &Path) -> io::Result<Named> {
        let stamps = |named: &Named| {
            named
                .configs
                .iter()
                .map(|file| {
                    file.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
                })
                .collect::<Stamps>()
        };
        let mut cached = self.0.locked();
        match &*cached {
            Some((named, then)) if stamps(named) == *then => Ok(named.clone()),
            _ => ask_git(root).inspect(|named| *cached = Some((named.clone(), stamps(named)))),
        }
    }
}

/// Where `path` leads, and each link on the way, which could be swapped for another.
pub fn with_links(path: &Path) -> Vec<PathBuf> {
    let links = path.ancestors().filter(|step| step.is_symlink());
    let links =
        links.filter_map(|link| Some(resolve(link.parent()?).ok()?.join(link.file_name()?)));
    links.chain(resolve(path).ok()).collect()
}

/// Inside a git folder, with those of its submodules and worktrees. Only what exists is listed.
pub fn steering(git_folder: &Path) -> Vec<PathBuf> {
    const DEEPEST: usize = 8;
    fn collect(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
        let is_git_folder = depth == 0 || folder.join("HEAD").exists();
        let own = STEERING_NAMES
            .iter()
            .map(|name| folder.join(name))
            .filter(|path| is_git_folder && path.symlink_metadata().is_ok());
        found.extend(own);
        // A submodule's name may have slashes, so its git folder can be several folders down.
        let parents = if is_git_folder {
            vec![folder.join("modules"), folder.join("worktrees")]
        } else {
            vec![folder.to_owned()]
        };
        found.extend(parents.iter().filter(|parent| parent.is_symlink()).cloned());
        for inner in parents
            .iter()
            .filter(|parent| !parent.is_symlink())
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
        {
            match inner.file_type() {
                Ok(kind) if kind.is_dir() && depth < DEEPEST => {
                    collect(&inner.path(), depth + 1, found)
                }
                Ok(kind) if kind.is_file() => {}
                _ => found.push(inner.path()),
            }
        }
    }
    let mut found = Vec::new();
    collect(git_folder, 0, &mut found);
    found
}

fn ask_git(root: &Path) -> io::Result<Named> {
    let listing = match git(root, &["config", "--list", "--show-scope", "--show-origin", "--null"])
    {
        Ok(listing) => listing,
        // Without git nothing runs them.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            let error = Error::failed("git cannot say which files it runs").because(error);
            return Err(io::Error::other(error));
        }
    };
    let common = git_folders(root).map_or_else(|| root.join(".git"), |folders| folders.common);
    let global = [&b"~/.gitconfig"[..], b"~/.config/git/config"].map(|file| from(root, file));
    let mut named = Named {
        configs: [common.join("config")].into_iter().chain(global.clone()).collect(),
        hook_folders: vec![common.join("hooks")],
        of_user: Arc::default(),
    };
    let mut of_user = UsersGit { configs: global.into(), named: Vec::new() };
    let mut fields = listing.split(|&byte| byte == 0);
    while let (Some(scope), Some(origin), Some(setting)) =
        (fields.next(), fields.next(), fields.next())
    {
        let Some(file) = origin.strip_prefix(b"file:").map(|file| from(root, file)) else {
            continue;
        };
        let mut halves = setting.splitn(2, |&byte| byte == b'\n');
        let (key, value) = (halves.next().unwrap_or_default(), halves.next());
        let known_configs = named.configs.len();
        match (key, value) {
            (b"core.hookspath", Some(value)) => named.hook_folders.push(from(root, value)),
            // An include counts even if it is empty or missing, and so shows as no origin.
            (key, Some(value)) if key.starts_with(b"include") && key.ends_with(b".path") => {
                named.configs.push(from(file.parent().unwrap_or(root), value));
            }
            _ => {}
        }
        named.configs.push(file);
        if scope == b"global" || scope == b"system" {
            of_user.configs.extend_from_slice(&named.configs[known_configs..]);
            of_user.named.extend(paths_named_by(key, value.unwrap_or_default()));
        }
    }
    for paths in [&mut of_user.configs, &mut of_user.named] {
        paths.sort();
        paths.dedup();
        *paths = paths
            .iter()
            .filter_map(|path| {
                resolve_unless_diverted(path).or_else(|| (!path.is_symlink()).then(|| path.clone()))
            })
            .collect();
    }
    named.of_user = of_user.into();
    named.configs.sort();
    named.configs.dedup();
    Ok(named)
}

/// The files that a setting has git read or run, and the folder that it names if that is one of hooks.
fn paths_named_by(key: &[u8], value: &[u8]) -> Vec<PathBuf> {
    const ABOUT_CREDENTIALS: [&str; 5] =
        ["credential.", "include", "core.sshcommand", "http.cookiefile", "http.sslkey"];
    let is_whole_path = |word: &&[u8]| word.starts_with(b"/") || word.starts_with(b"~/");
    let path = |word| from("/".as_ref(), word);
    if key == b"core.hookspath" || key == b"init.templatedir" {
        let folder = Some(value).filter(is_whole_path).map(path);
        let folder = folder
            .filter(|folder| std::env::home_dir().is_none_or(|home| !home.starts_with(folder)));
        let entries = folder.iter().flat_map(fs::read_dir).flatten().flatten();
        let links = entries.map(|entry| entry.path()).filter(|entry| entry.is_symlink());
        return links.chain(folder.clone()).collect();
    }
    // ssh-keygen is given the public key, and finds the private one beside it.
    let is_private_key = key == b"user.signingkey" && !value.ends_with(b".pub");
    if is_private_key || ABOUT_CREDENTIALS.iter().any(|start| key.starts_with(start.as_bytes())) {
        return Vec::new();
    }
    let words = value.split(|byte| b" \t!\"';=".contains(byte)).chain([value]);
    let with_tilde = words.map(|word| {
        word.strip_prefix(b"$HOME").map_or(word.to_vec(), |rest| [b"~", rest].concat())
    });
    let paths =
        with_tilde.filter(|word| is_whole_path(&&word[..])).map(|word| from("/".as_ref(), &word));
    paths.filter(|path| path.is_file()).collect()
}

fn from(folder: &Path, written: &[u8]) -> PathBuf {
    let written = Path::new(OsStr::from_bytes(written));
    match (written.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(written),
    }
}
