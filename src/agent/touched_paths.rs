//! Working out which files and folders of the workspace a call has touched.

use std::path::PathBuf;

use crate::{session::CallRecord, types::Outcome, workspace::Workspace};

/// A longer command is mostly data, such as a here-document.
const MAX_WORDS_OF_A_COMMAND: usize = 200;

/// Returns the files that a call has read or changed, and the existing paths that it names.
pub fn paths_touched_by(call: &CallRecord, workspace: &Workspace) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(call.seen.iter().map(|file| PathBuf::from(&file.path)));
    let changes = call.changes.iter().filter(|change| change.is_of_a_file());
    paths.extend(changes.map(|change| workspace.start().join(&change.path)));
    if !matches!(call.outcome, Outcome::Ok | Outcome::Failed) {
        return paths;
    }
    let argument = |name: &str| call.arguments[name].as_str();
    match &*call.tool {
        "search" => paths.extend(argument("path").and_then(|path| workspace.resolve(path).ok())),
        "run_shell" => paths.extend(paths_in(argument("command").unwrap_or_default(), workspace)),
        _ => {}
    }
    paths
}

fn paths_in(command: &str, workspace: &Workspace) -> Vec<PathBuf> {
    let is_separator = |c: char| c.is_whitespace() || "\"';&|()<>=`".contains(c);
    let words = command.split(is_separator).filter(|word| !word.is_empty());
    let mut paths = Vec::new();
    let mut entered = PathBuf::new();
    let mut follows_cd = false;
    for word in words.take(MAX_WORDS_OF_A_COMMAND) {
        let is_entered = std::mem::replace(&mut follows_cd, word == "cd");
        if is_entered {
            entered.push(word);
            paths.extend(workspace.resolve(&entered));
        // A bare word, as in `npm test`, may be the name of a folder by chance.
        } else if word.contains(['/', '.']) {
            let before_wildcard = word.split(['*', '?']).next().unwrap_or_default();
            let folder_of_glob = before_wildcard.rsplit_once('/').unwrap_or_default().0;
            let path = if before_wildcard == word { word } else { folder_of_glob };
            paths.extend(workspace.resolve(entered.join(path)));
        }
    }
    paths.retain(|path| workspace.contains(path) && path.exists());
    paths
}
