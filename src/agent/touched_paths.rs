//! Working out which files and folders of the workspace a call has touched.

use std::path::PathBuf;

use crate::{policy::ShellScript, session::CallRecord, types::Outcome, workspace::Workspace};

/// The programs to which a bare word is likely to be a folder. In `npm test`, it is one only by chance.
const PROGRAMS_FOR_FOLDERS: [&str; 6] = ["cd", "find", "grep", "ls", "rg", "tree"];

/// Returns the files that a call has read or changed, and the existing paths that it names.
pub fn paths_touched_by(call: &CallRecord, workspace: &Workspace) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(call.seen.iter().map(|file| PathBuf::from(&file.path)));
    paths.extend(workspace.files_among(&call.changes));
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
    let mut paths = Vec::new();
    let mut entered = PathBuf::new();
    for words in ShellScript::parse(command).commands {
        let takes_folders =
            words.first().is_some_and(|first| PROGRAMS_FOR_FOLDERS.contains(&&**first));
        for word in words.iter().skip(usize::from(takes_folders)) {
            if takes_folders || word.contains(['/', '.']) {
                let before_wildcard = word.split(['*', '?']).next().unwrap_or_default();
                let folder_of_glob = before_wildcard.rsplit_once('/').unwrap_or_default().0;
                let path = if before_wildcard == word { word } else { folder_of_glob };
                paths.extend(workspace.resolve(entered.join(path)));
            }
        }
        if let [program, folder] = &words[..]
            && program == "cd"
        {
            entered.push(folder);
        }
    }
    paths.retain(|path| workspace.contains(path) && path.exists());
    paths
}
