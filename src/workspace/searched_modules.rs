//! Finding the modules that a script loads by a path that it puts together, or through a search
//! path, as in `require(path.join(__dirname, "lib", "rules"))`.

use std::{
    cell::LazyCell,
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::{
    loaded_scripts::{is_javascript, javascript_modules},
    resolve,
};

/// The endings of the languages in which a script can add to its own search path.
const OTHER_ENDINGS: [&str; 3] = ["rb", "php", "pl"];
/// How many folders a script is taken to climb, counting its own.
const FOLDERS_ABOVE: usize = 3;

/// The group `plain` is there if the module's name is a single string.
static JAVASCRIPT_CALL: LazyLock<Regex> = LazyLock::new(|| {
    let argument = r#"\s*(?<plain>'[^']*'|"[^"]*")\s*|(?:[^()]|\([^()]*\))*"#;
    Regex::new(&format!(r"(?-u:\b)(?:require|import)\((?:{argument})\)"))
        .expect("the pattern is valid")
});
static OTHER_STATEMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u:\b)(?:require|include|load)(?:_once|_relative)?[ (][^\n;]*")
        .expect("the pattern is valid")
});
static QUOTED_PATH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"["'`](?:[$#]\{[^}]*\})?([A-Za-z0-9_./-]+)["'`]"#).expect("the pattern is valid")
});

/// Returns the modules that `script`, which holds `text`, may load when `command` runs it.
/// Every folder that the script or the command names counts as part of the search path.
pub fn searched_modules(script: &Path, text: &str, command: &str, root: &Path) -> Vec<PathBuf> {
    let ending = script.extension().unwrap_or_default();
    if !is_javascript(script) && !OTHER_ENDINGS.iter().any(|known| ending == *known) {
        return Vec::new();
    }
    let of_command = LazyCell::new(|| existing_folders([root], paths_in_command(command)));
    let anywhere = LazyCell::new(|| {
        let above = script.ancestors().skip(1).take(FOLDERS_ABOVE).chain([root]);
        existing_folders(above, paths_in_command(command).chain(quoted_paths(text)).chain([""]))
    });
    // Ruby also resolves `..` from the script itself.
    let beside_script = BTreeSet::from_iter(script.ancestors().take(2).map(PathBuf::from));

    let loading = if is_javascript(script) { &JAVASCRIPT_CALL } else { &OTHER_STATEMENT };
    let mut modules = Vec::new();
    for statement in loading.captures_iter(text) {
        let parts = quoted_paths(&statement[0]).filter(|part| *part != ".");
        let path = Vec::from_iter(parts).join("/");
        let folders = match statement.name("plain") {
            _ if path.is_empty() => continue,
            _ if path.starts_with('.') => &beside_script,
            // Node looks for such a name only among the installed packages, and in `NODE_PATH`.
            Some(_) => &*of_command,
            None => &*anywhere,
        };
        for file in folders.iter().filter_map(|folder| resolve(&folder.join(&path)).ok()) {
            let mut candidates = vec![file.with_added_extension(ending), file.clone()];
            if is_javascript(script) {
                candidates.extend(javascript_modules(&file));
                candidates.retain(|candidate| !candidate.is_dir());
            } else {
                candidates.retain(|candidate| candidate.extension() == Some(ending));
            }
            // The missing ones count too, since one could take the place of the present module.
            if candidates.iter().any(|candidate| candidate.is_file()) {
                modules.extend(candidates.into_iter().filter(|candidate| candidate != script));
            }
        }
    }
    modules
}

fn existing_folders<'a>(
    bases: impl IntoIterator<Item = &'a Path>,
    names: impl Iterator<Item = &'a str>,
) -> BTreeSet<PathBuf> {
    let names = BTreeSet::from_iter(names);
    let mut folders = BTreeSet::new();
    for base in bases {
        folders.extend(names.iter().map(|name| base.join(name)).filter(|folder| folder.is_dir()));
    }
    folders
}

/// A variable before a path is taken to give the project's folder.
fn paths_in_command(command: &str) -> impl Iterator<Item = &str> {
    let words = command.split([' ', '=', ':', '"', '\'']);
    let paths = words.map(|word| match word.split_once('/') {
        Some((variable, inner)) if variable.is_empty() || variable.contains('$') => inner,
        _ => word.trim_start_matches("-I"),
    });
    paths.filter(|path| !path.is_empty() && !path.starts_with('/'))
}

fn quoted_paths(text: &str) -> impl Iterator<Item = &str> {
    QUOTED_PATH.captures_iter(text).map(|found| found.extract::<1>().1[0].trim_start_matches('/'))
}
