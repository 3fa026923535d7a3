//! Finding the files that decide what git runs: its hooks and config, which a repository can keep
//! outside `.git`.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use super::{
    repository::{FileVersion, git_folders, version_of},
    resolve,
};
use crate::{
    error::Error,
    sandbox::{git, resolve_unless_diverted},
    sync::Locked,
};

/// The entries of a git folder that decide which hooks and config git uses.
pub const GIT_CONTROL_NAMES: [&str; 5] =
    ["hooks", "config", "config.worktree", "commondir", "gitdir"];

/// A cache of the hook and config paths of one worktree, with the version that each config file had
/// when git was asked.
#[derive(Debug, Default)]
pub struct GitFiles(Mutex<Option<(GitConfigPaths, Vec<Option<FileVersion>>)>>);

/// The paths that git's configuration names for one worktree.
#[derive(Debug, Clone)]
struct GitConfigPaths {
    configs: Vec<PathBuf>,
    hook_folders: Vec<PathBuf>,
    user_config: Arc<UserGitConfig>,
}

/// The user's global and system git configuration, as resolved paths. A repository's config cannot
/// affect it.
#[derive(Debug, Default)]
pub struct UserGitConfig {
    pub configs: Vec<PathBuf>,
    /// The hooks, filters, exclude lists and other files that the configuration refers to.
    pub referenced: Vec<PathBuf>,
}

impl GitFiles {
    /// Returns the hooks and config files of the worktree at `root`, whether or not they exist,
    /// together with the links that lead to them.
    pub fn paths(&self, root: &Path) -> io::Result<Vec<PathBuf>> {
        let GitConfigPaths { configs: mut files, hook_folders, .. } = self.config_paths(root)?;
        let hooks = hook_folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let links = hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink()));
        files.extend(links.map(|hook| hook.path()));
        // husky points git at `.husky/_`, whose scripts run their namesakes one folder up.
        let husky = hook_folders.iter().filter(|folder| folder.ends_with(".husky/_"));
        files.extend(husky.filter_map(|folder| folder.parent()).map(Path::to_owned));
        let all = files.into_iter().chain(hook_folders);
        // Without this filter, `hooksPath = .` or an empty one would make the whole workspace
        // read-only.
        Ok(all.flat_map(|file| with_links(&file)).filter(|file| !root.starts_with(file)).collect())
    }

    /// Returns the user's git configuration. It is empty if git cannot read it, in which case git
    /// fails in the same way in the sandbox.
    pub fn user_config(&self, root: &Path) -> Arc<UserGitConfig> {
        self.config_paths(root).map(|named| named.user_config).unwrap_or_default()
    }

    /// Returns the cached paths, and asks git again only if one of its config files has changed.
    fn config_paths(&self, root: &Path) -> io::Result<GitConfigPaths> {
        let versions =
            |configs: &[PathBuf]| Vec::from_iter(configs.iter().map(|file| version_of(file)));
        let mut cached = self.0.locked();
        if let Some((paths, then)) = &*cached
            && versions(&paths.configs) == *then
        {
            return Ok(paths.clone());
        }
        let paths = ask_git(root)?;
        *cached = Some((paths.clone(), versions(&paths.configs)));
        Ok(paths)
    }
}

/// Returns the resolved `path` and each link on the way to it, since any of those links could be
/// swapped for another.
pub fn with_links(path: &Path) -> Vec<PathBuf> {
    if crate::store::is_free_of_links(path) {
        return vec![path.components().collect()];
    }
    let links = path.ancestors().filter(|step| step.is_symlink());
    let links =
        links.filter_map(|link| Some(resolve(link.parent()?).ok()?.join(link.file_name()?)));
    links.chain(resolve(path).ok()).collect()
}

/// Returns the existing hooks and config files in a git folder, including those of its submodules
/// and worktrees.
pub fn git_control_paths(git_folder: &Path) -> Vec<PathBuf> {
    const MAX_DEPTH: usize = 8;
    fn collect(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
        let is_git_folder = depth == 0 || folder.join("HEAD").exists();
        let own = GIT_CONTROL_NAMES.iter().map(|name| folder.join(name));
        found.extend(own.filter(|path| is_git_folder && path.symlink_metadata().is_ok()));
        // A submodule's name may have slashes, so its git folder can be several folders down.
        let parents = if is_git_folder {
            vec![folder.join("modules"), folder.join("worktrees")]
        } else {
            vec![folder.to_owned()]
        };
        found.extend(parents.iter().filter(|parent| parent.is_symlink()).cloned());
        let real_parents = parents.iter().filter(|parent| !parent.is_symlink());
        for inner in real_parents.flat_map(fs::read_dir).flatten().flatten() {
            match inner.file_type() {
                Ok(kind) if kind.is_dir() && depth < MAX_DEPTH => {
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

fn ask_git(root: &Path) -> io::Result<GitConfigPaths> {
    let arguments = ["config", "--list", "--show-scope", "--show-origin", "--null"];
    let listing = match git(root, &arguments) {
        Ok(listing) => listing,
        // If git is not installed, nothing runs the hooks.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            let error = Error::failed("cannot read git's config to find its hooks").because(error);
            return Err(io::Error::other(error));
        }
    };
    let common = git_folders(root).map_or_else(|| root.join(".git"), |folders| folders.common);
    let global =
        [&b"~/.gitconfig"[..], b"~/.config/git/config"].map(|file| expand_path(root, file));
    let mut configs = Vec::from_iter([common.join("config")].into_iter().chain(global.clone()));
    let mut hook_folders = vec![common.join("hooks")];
    let mut user_config = UserGitConfig { configs: global.into(), referenced: Vec::new() };
    let mut fields = listing.split(|&byte| byte == 0);
    while let (Some(scope), Some(origin), Some(setting)) =
        (fields.next(), fields.next(), fields.next())
    {
        let Some(file) = origin.strip_prefix(b"file:").map(|file| expand_path(root, file)) else {
            continue;
        };
        let mut halves = setting.splitn(2, |&byte| byte == b'\n');
        let (key, value) = (halves.next().unwrap_or_default(), halves.next());
        let known_configs = configs.len();
        match (key, value) {
            (b"core.hookspath", Some(value)) => hook_folders.push(expand_path(root, value)),
            // An included file counts even if it is empty or missing, when git lists it as the
            // origin of nothing.
            (key, Some(value)) if key.starts_with(b"include") && key.ends_with(b".path") => {
                configs.push(expand_path(file.parent().unwrap_or(root), value));
            }
            _ => {}
        }
        configs.push(file);
        if scope == b"global" || scope == b"system" {
            user_config.configs.extend_from_slice(&configs[known_configs..]);
            user_config.referenced.extend(paths_named_by(key, value.unwrap_or_default()));
        }
    }
    for paths in [&mut user_config.configs, &mut user_config.referenced] {
        paths.sort();
        paths.dedup();
        let usable = paths.iter().filter_map(|path| {
            resolve_unless_diverted(path).or_else(|| (!path.is_symlink()).then(|| path.clone()))
        });
        *paths = usable.collect();
    }
    configs.sort();
    configs.dedup();
    Ok(GitConfigPaths { configs, hook_folders, user_config: user_config.into() })
}

/// Returns the files that a setting makes git read or run, and the folder that it names if that
/// contains hooks. Credentials are left out.
fn paths_named_by(key: &[u8], value: &[u8]) -> Vec<PathBuf> {
    const CREDENTIAL_KEYS: [&str; 5] =
        ["credential.", "include", "core.sshcommand", "http.cookiefile", "http.sslkey"];
    let is_absolute = |word: &&[u8]| word.starts_with(b"/") || word.starts_with(b"~/");
    let path = |word| expand_path("/".as_ref(), word);
    if key == b"core.hookspath" || key == b"init.templatedir" {
        let folder = Some(value).filter(is_absolute).map(path);
        let folder = folder
            .filter(|folder| std::env::home_dir().is_none_or(|home| !home.starts_with(folder)));
        let entries = folder.iter().flat_map(fs::read_dir).flatten().flatten();
        let links = entries.map(|entry| entry.path()).filter(|entry| entry.is_symlink());
        return links.chain(folder.clone()).collect();
    }
    // ssh-keygen is given the public key, and finds the private one next to it.
    let is_private_key = key == b"user.signingkey" && !value.ends_with(b".pub");
    if is_private_key || CREDENTIAL_KEYS.iter().any(|start| key.starts_with(start.as_bytes())) {
        return Vec::new();
    }
    let words = value.split(|byte| b" \t!\"';=".contains(byte)).chain([value]);
    let with_tilde = words.map(|word| {
        word.strip_prefix(b"$HOME").map_or(word.to_vec(), |rest| [b"~", rest].concat())
    });
    let paths = with_tilde
        .filter(|word| is_absolute(&&word[..]))
        .map(|word| expand_path("/".as_ref(), &word));
    paths.filter(|path| path.is_file()).collect()
}

/// Interprets a path from git's config, which starts with `~` or is relative to `folder`.
fn expand_path(folder: &Path, written: &[u8]) -> PathBuf {
    let written = Path::new(OsStr::from_bytes(written));
    match (written.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(written),
    }
}
