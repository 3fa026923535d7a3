//! Finding the scripts that a hook's script loads or starts, by reading its text.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::{
    Workspace, generated::has_build_folder_name, resolve, searched_modules::searched_modules,
};
use crate::store;

/// Matches a shell command that runs a script, an import by path in JavaScript, Ruby, Perl or PHP, and
/// any mention of a shell script, since a variable or a loop can lead to running it. The group `path` has what follows
/// any variable or command for the folder.
static LOADING: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    let start = r"(?m)(?:^|[;&|(]|then )[ \t]*(?:(?:if|!|exec) )*";
    let launcher = r"(?:[a-z/]*/)?(?:source|\.|exec|bash|sh|python3?|node) ";
    let path = r"(?:\$[A-Za-z_]+)?(?<path>[A-Za-z0-9_./~-]+\.(?:sh|bash|py|[cm]?js|ts))";
    [
        format!(r#"{start}{launcher}[^\n;|]*?{path}(?:[ \t\n"');]|$)"#),
        r#"(?:require[ (]|from ?|import[ (]?)[ \t\n]*["'`](?<path>\.\.?/[^"'`$\n]+)"#.into(),
        r#"(?:require_relative|(?:require|include)(?:_once)?[ (]+__DIR__ *\.|require(?:_once)? )[ (]*["'](?:\$[A-Za-z_:]+)?(?<path>[A-Za-z0-9_./-]+)"#.into(),
        format!(r#"{start}(?:source|\.) +(?:"?\$(?:\([^\n)]*\)|[A-Za-z_{{}}]+))?"*(?<path>[A-Za-z0-9_./~-]+)"#),
        r"(?:\$[A-Za-z_]+)?(?<path>[A-Za-z0-9_.~-]*/[A-Za-z0-9_./*-]+\.(?:sh|bash))(?-u:\b)".into(),
    ]
    .map(|pattern| Regex::new(&pattern).expect("the pattern is valid"))
});

impl Workspace {
    /// Returns the scripts that `script` loads or starts when `command` runs it, and those that they do in turn. A path may contain `*`.
    /// It reads only the scripts for which `is_followed` holds.
    pub(super) fn scripts_loaded_by(
        &self,
        script: &Path,
        command: &str,
        project: &Path,
        is_followed: impl Fn(&Path) -> bool,
    ) -> Vec<PathBuf> {
        let mut found: Vec<PathBuf> = Vec::new();
        let mut unread = Vec::from_iter(resolve(script));
        while let Some(script) = unread.pop() {
            if !is_followed(&script) {
                continue;
            }
            let text = store::read_text(&script).ok().flatten().unwrap_or_default();
            let mut loaded = searched_modules(&script, &text, command, project);
            loaded.retain(|file| {
                let inner = file.strip_prefix(&self.root).unwrap_or(file);
                !inner.iter().any(has_build_folder_name)
            });
            for loading in LOADING.iter().flat_map(|pattern| pattern.captures_iter(&text)) {
                loaded.extend(self.files_meant_by(&loading["path"], &script, project));
            }
            for file in loaded {
                // That file must stay editable, even if a script reads its version there.
                if !found.contains(&file) && !file.ends_with("package.json") {
                    found.push(file.clone());
                    unread.push(file);
                }
            }
        }
        found
    }

    /// Returns the files that `path` may stand for in `script`, apart from those that a build makes.
    fn files_meant_by(&self, path: &str, script: &Path, project: &Path) -> Vec<PathBuf> {
        let inner = path.trim_start_matches("~/").trim_start_matches('/');
        let folders = [script.parent(), Some(project), Some(&*self.root), self.home.as_deref()];
        let mut files = Vec::new();
        for folder in folders.into_iter().flatten() {
            // An import may leave out the ending.
            let mut with_ending = folder.join(inner);
            with_ending.add_extension(script.extension().unwrap_or_default());
            let real = [folder.join(inner), with_ending].map(|file| file.canonicalize());
            files.extend(real.into_iter().flatten().filter(|file| file.is_file()));
        }
        // The model must not be able to supply a script that is loaded only if it exists.
        if files.is_empty() && inner.contains('/') && !inner.starts_with('*') {
            let in_folders = [script.parent(), Some(project)].into_iter().flatten();
            let missing = in_folders.filter_map(|folder| resolve(&folder.join(inner)).ok());
            files.extend(missing.filter(|path| !self.root.starts_with(path)));
        }
        if let Some(folder) = script.parent().filter(|_| is_javascript(script)) {
            files.extend(javascript_modules(&folder.join(inner)));
        }
        files.retain(|_| !Path::new(inner).iter().any(has_build_folder_name));
        files
    }
}

pub(super) fn is_javascript(script: &Path) -> bool {
    let endings = ["js", "cjs", "mjs", "ts", "cts", "mts"];
    script.extension().is_some_and(|own| endings.iter().any(|ending| own == *ending))
}

/// Returns the files that Node or a runner of TypeScript tries for an import of `path`. Those that
/// are missing count too, since one could take the place of the present module.
pub(super) fn javascript_modules(path: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    if is_javascript(path) {
        files.push(path.with_extension("ts"));
    } else if !path.is_file() {
        files.extend(["js", "json", "ts"].map(|ending| path.with_added_extension(ending)));
        files.extend(["index.js", "index.ts"].map(|name| path.join(name)));
        files.push(path.into());
    }
    files.iter().filter(|file| !file.is_dir()).filter_map(|file| resolve(file).ok()).collect()
}
