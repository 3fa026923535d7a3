//! Finding the versions of denied files in git's history and index.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    path::Path,
    sync::atomic::Ordering,
};

use super::{Workspace, denied_to_commands::DeniedToCommands, repository::is_empty_blob};
use crate::{
    sandbox::{git, git_with},
    store, text,
    types::PathPattern,
};

const LOG: &str = "log --all --root --raw -z --no-abbrev --no-show-signature --format=";

/// One version of a file: its path in the worktree, and the id of its content.
type Version = (String, String);

/// Returns the id of every version that a denied file under `top` has ever been seen to have.
///
/// The ids are saved in the state folder, because a command can rewrite history to move them to
/// another path. So are the commits that have been searched, which are not searched again.
pub fn versions_ever_seen(
    workspace: &Workspace,
    top: &Path,
    denied: &DeniedToCommands,
) -> io::Result<BTreeSet<String>> {
    let mut ids = BTreeSet::new();
    for is_from_other_agent in [false, true] {
        // Other agents' rules never covered history, so one that is too long to search must not stop git.
        ids.extend(find_versions(
            workspace,
            top,
            &denied.part(is_from_other_agent),
            is_from_other_agent,
        )?);
    }
    Ok(ids)
}

impl Workspace {
    /// Whether a search of git's history for denied files has failed since the last call.
    pub fn take_failure_to_search_history(&self) -> bool {
        self.has_skipped_history.swap(false, Ordering::Relaxed)
    }
}

fn find_versions(
    workspace: &Workspace,
    top: &Path,
    denied: &DeniedToCommands,
    may_skip_history: bool,
) -> io::Result<BTreeSet<String>> {
    let patterns = Vec::from_iter(
        denied.patterns().filter_map(|pattern| Some((pattern, pathspecs(pattern, top)?))),
    );
    if patterns.is_empty() {
        return Ok(BTreeSet::new());
    }
    let tips = match git(top, &["rev-list", "--all", "--reflog", "--no-walk"]) {
        Err(_) if !top.join(".git/objects").exists() && top.join(".git").is_dir() => {
            return Ok(BTreeSet::new());
        }
        tips => tips?,
    };
    let excluded: String =
        String::from_utf8_lossy(&tips).lines().map(|id| format!("^{id}\n")).collect();
    let all_pathspecs =
        Vec::from_iter(patterns.iter().flat_map(|(_, own)| own).map(String::as_str));
    let file_for = |what: &str| {
        workspace
            .state_folder
            .join("denied-versions")
            .join(text::digest(format!("{}\0{what}", top.display())))
    };
    let searched = file_for(&format!("{may_skip_history}\0{}", all_pathspecs.join("\0")));
    let has_new_commits = read_if_present(&searched)? != excluded;
    let search = |options: &str, pathspecs: &[&str]| -> io::Result<Vec<Version>> {
        let earlier = File::open(&searched).ok();
        let from_earlier = if earlier.is_some() { " --ignore-missing --stdin" } else { "" };
        let words = format!("{LOG} {options}{from_earlier} --");
        let arguments = Vec::from_iter(words.split(' ').chain(pathspecs.iter().copied()));
        match git_with(top, &arguments, &[], earlier) {
            Err(error) if may_skip_history => {
                tracing::warn!(kind = %error.kind(), "git's history was not searched for denied files");
                workspace.has_skipped_history.store(true, Ordering::Relaxed);
                Ok(Vec::new())
            }
            log => Ok(versions_in_log(&String::from_utf8_lossy(&log?))),
        }
    };

    let listing = git(top, &[&["ls-files", "--stage", "-z", "--"], &all_pathspecs[..]].concat())?;
    let mut versions = versions_in_index(&String::from_utf8_lossy(&listing));
    if has_new_commits {
        versions.extend(search("--reflog --full-history -m --no-renames", &all_pathspecs)?);
    }
    let mut ids = BTreeSet::new();
    for (pattern, _) in patterns {
        let is_denied =
            |path: &str| pattern.matches(&top.join(path)) && denied.contains(&top.join(path));
        let mut found =
            Vec::from_iter(versions.iter().filter(|(path, _)| is_denied(path)).cloned());
        // This finds a file's versions under earlier names.
        let one_file =
            found.first().filter(|(path, _)| pattern.as_literal() == Some(&top.join(path)));
        if let Some((path, _)) = one_file.filter(|_| has_new_commits) {
            found.extend(search("--follow", &[&format!(":(literal){path}")])?);
        }
        ids.extend(remember(&file_for(&pattern.to_string()), found)?);
    }
    if has_new_commits {
        store::append_private(&searched)?;
        store::replace_private(&searched, excluded.as_bytes())?;
    }
    Ok(ids)
}

/// Returns git's pathspecs for everything under `top` that `pattern` may match.
fn pathspecs(pattern: &PathPattern, top: &Path) -> Option<Vec<String>> {
    let Ok(inner) = pattern.base().strip_prefix(top) else {
        // From above the repository, only the last name narrows the search.
        let glob = pattern.escaped_glob().filter(|_| top.starts_with(pattern.base()));
        let name = glob.map(|glob| glob.rsplit('/').next().unwrap_or_default().to_owned())?;
        return Some(vec![format!(":(glob)**/{name}"), format!(":(glob)**/{name}/**")]);
    };
    let inner = inner.to_string_lossy();
    Some(match pattern.escaped_glob() {
        None if inner.is_empty() => vec![".".into()],
        Some(glob) if inner.is_empty() => {
            vec![format!(":(glob){glob}"), format!(":(glob){glob}/**")]
        }
        _ => vec![format!(":(literal){inner}")],
    })
}

/// Reads the output of `git log --raw -z`, in which the paths follow a field that has the ids.
fn versions_in_log(log: &str) -> Vec<Version> {
    let fields = Vec::from_iter(log.split('\0'));
    let mut versions = Vec::new();
    for pair in fields.windows(2).filter(|pair| pair[0].trim_start().starts_with(':')) {
        versions.extend(ids_in(pair[0]).map(|id| (pair[1].into(), id)));
    }
    versions
}

fn versions_in_index(listing: &str) -> Vec<Version> {
    let entries = listing.split('\0').filter_map(|entry| entry.split_once('\t'));
    entries.flat_map(|(facts, path)| ids_in(facts).map(|id| (path.into(), id))).collect()
}

fn ids_in(facts: &str) -> impl Iterator<Item = String> {
    let is_id = |word: &&str| word.len() >= 40 && word.bytes().any(|digit| digit != b'0');
    facts.split(' ').filter(is_id).filter(|id| !is_empty_blob(id)).map(String::from)
}

/// Adds the ids of `found` to the file `list`, and returns all that it then has.
fn remember(list: &Path, found: Vec<Version>) -> io::Result<BTreeSet<String>> {
    let mut ids = BTreeSet::from_iter(read_if_present(list)?.lines().map(String::from));
    let mut new_lines = String::new();
    for (_, id) in found {
        if ids.insert(id.clone()) {
            new_lines += &format!("{id}\n");
        }
    }
    if !new_lines.is_empty() {
        store::append_private(list)?.write_all(new_lines.as_bytes())?;
    }
    Ok(ids)
}

fn read_if_present(file: &Path) -> io::Result<String> {
    match fs::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text,
    }
}
