//! Finding the places where a guard looks for a program or a package by its name. The model could
//! otherwise put its own there, ahead of the real one.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;
use serde_json::Value;

use super::{Workspace, loaded_scripts::is_javascript, resolve};
use crate::{sandbox, store};

/// Node finds these before it searches any folder.
const BUILT_INTO_NODE: [&str; 20] = [
    "assert",
    "buffer",
    "child_process",
    "crypto",
    "events",
    "fs",
    "http",
    "https",
    "module",
    "net",
    "os",
    "path",
    "process",
    "readline",
    "stream",
    "timers",
    "tty",
    "url",
    "util",
    "zlib",
];

/// The programs, folders and options of Node's through which a package starts a script.
const WORDS_OF_RUNNERS: &str =
    "bun bunx node_modules npm npx pnpm ts-node tsx yarn --import --loader --require";
/// The files that can tell a package manager to run other code.
const SETTINGS_OF_RUNNERS: [&str; 5] =
    [".npmrc", ".pnpmfile.cjs", ".yarnrc", ".yarnrc.yml", "bunfig.toml"];

/// Returns the folders, present or not, that `text` assigns to the search path `variable`. A variable
/// before a path is taken to give `root`.
pub fn folders_assigned_to(variable: &str, text: &str, root: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for assignment in text.split(&format!("{variable}=")).skip(1) {
        let value = assignment.split([' ', ';', '\n']).next().unwrap_or_default();
        for path in value.replace(['"', '\''], "").split(':') {
            let inner = match path.split_once('/') {
                Some((start, rest)) if start.contains(['$', '}']) => rest,
                None if path.contains(['$', '}']) => continue,
                _ => path,
            };
            folders.extend(resolve(&root.join(inner)));
        }
    }
    folders
}

impl Workspace {
    /// Returns the folders of the workspace in which a program that searches upwards would look, from
    /// the folder of any of `scripts` or from one of `others`.
    pub(super) fn folders_above<'a>(
        &self,
        scripts: &'a [(PathBuf, String)],
        others: impl IntoIterator<Item = &'a Path>,
    ) -> BTreeSet<PathBuf> {
        let of_scripts = scripts.iter().filter_map(|(script, _)| script.parent());
        let above = of_scripts.chain(others).flat_map(Path::ancestors);
        above.filter(|folder| folder.starts_with(&self.root)).map(PathBuf::from).collect()
    }

    /// Returns the folders of the workspace that are on the `PATH`.
    pub(super) fn own_folders_on_the_path(&self) -> Vec<PathBuf> {
        let distrusted = sandbox::SearchPath::of_user().distrusted.into_iter();
        let resolved = distrusted.filter_map(|folder| resolve(&self.root.join(folder)).ok());
        resolved.map(|folder| self.in_copy(folder)).filter(|folder| self.contains(folder)).collect()
    }

    /// Returns the paths in the workspace at which a shell would look for the programs that `command`
    /// and its `scripts` run, as it does in an activated virtual environment.
    pub(super) fn programs_on_the_path(
        &self,
        command: &str,
        scripts: &[(PathBuf, String)],
    ) -> Vec<PathBuf> {
        static START_OF_A_STRING: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"["'`][A-Za-z0-9_.-]+"#).expect("the pattern is valid"));
        let folders = self.own_folders_on_the_path();
        if folders.is_empty() {
            return Vec::new();
        }
        let mut shell_code = command.to_owned();
        for (script, text) in scripts {
            let first_line = text.lines().next().unwrap_or_default();
            shell_code += &format!("\n{first_line}\n");
            if first_line.ends_with("sh") || script.to_string_lossy().ends_with("sh") {
                shell_code += text;
            } else {
                shell_code.extend(START_OF_A_STRING.find_iter(text).map(|word| word.as_str()));
            }
        }
        let code = shell_code.lines().filter(|line| !line.trim_start().starts_with("# "));
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let names = BTreeSet::from_iter(code.flat_map(|line| line.split(|c| !is_in_name(c))));
        let mut programs = Vec::new();
        for name in names {
            let places = Vec::from_iter(folders.iter().map(|folder| folder.join(name)));
            if places.iter().any(|place| place.is_file()) || sandbox::find_program(name).is_ok() {
                programs.extend(places.into_iter().filter(|place| !place.is_dir()));
            }
        }
        programs
    }

    /// Returns the folders of the workspace in which Node would look for the packages that `scripts`
    /// import or are run by. They count whole, since a package may load any other, declared or not.
    /// The declared ones are followed to those that are linked from elsewhere in the workspace.
    pub(super) fn node_packages_of(
        &self,
        command: &str,
        project: &Path,
        scripts: &[(PathBuf, String)],
    ) -> Vec<PathBuf> {
        static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
            let name = r"((?:@[A-Za-z0-9_.-]+/)?[A-Za-z0-9_][A-Za-z0-9_.-]*)";
            Regex::new(&format!(r#"(?m)(?:require\(|import[ (]|(?:^import |^export |\}} ?)[^\n'"]*from )\s*["']{name}["'/]"#))
                .expect("the pattern is valid")
        });
        let (mut wanted, mut places) = (Vec::new(), BTreeSet::new());
        for (script, text) in scripts.iter().filter(|(script, _)| is_javascript(script)) {
            let names = IMPORT.captures_iter(text).map(|found| found[1].to_owned());
            wanted.extend(names.map(|name| (script.clone(), name)));
        }
        if is_started_through_a_package(command, scripts) {
            for folder in self.folders_above(scripts, [project]) {
                places.insert(folder.join("node_modules"));
                places.extend(SETTINGS_OF_RUNNERS.map(|name| folder.join(name)));
            }
        }
        let node_path = folders_assigned_to("NODE_PATH", command, project);
        let mut followed = BTreeSet::new();
        while let Some((importer, name)) = wanted.pop() {
            if BUILT_INTO_NODE.contains(&&*name) {
                continue;
            }
            let above = importer.ancestors().skip(1).map(|folder| folder.join("node_modules"));
            let searched = above.chain(node_path.clone()).filter(|folder| self.contains(folder));
            let mut installed = None;
            for folder in searched {
                let package = folder.join(&name);
                installed = installed.or_else(|| package.canonicalize().ok());
                if folder.ends_with("node_modules") {
                    places.insert(folder);
                } else {
                    // A folder in `NODE_PATH` may hold the project's own sources.
                    let files = ["js", "json", "node"].map(|end| package.with_added_extension(end));
                    places.extend(files.into_iter().chain([package]));
                }
            }
            if let Some(package) = installed.filter(|package| followed.insert(package.clone())) {
                let manifest = package.join("package.json");
                wanted.extend(dependencies_in(&manifest).map(|name| (manifest.clone(), name)));
                places.insert(package);
            }
        }
        // A set has each folder just before what is in it.
        let mut outermost = Vec::from_iter(places);
        outermost.dedup_by(|inner, outer| inner.starts_with(outer));
        outermost
    }
}

/// Whether any of `scripts` is JavaScript, and something other than a bare `node` may start it.
fn is_started_through_a_package(command: &str, scripts: &[(PathBuf, String)]) -> bool {
    let mut starting_code = vec![command];
    for (script, text) in scripts {
        let first_line = text.lines().next().filter(|line| line.starts_with("#!"));
        starting_code.extend(if is_javascript(script) { first_line } else { Some(text.as_str()) });
    }
    let preloads = starting_code.iter().any(|code| code.contains("node -r "));
    let mut words = starting_code
        .into_iter()
        .flat_map(|code| code.split([' ', '\n', '/', '=', '"', '\'', '(']));
    scripts.iter().any(|(script, _)| is_javascript(script))
        && (preloads || words.any(|word| WORDS_OF_RUNNERS.split(' ').any(|known| known == word)))
}

fn dependencies_in(manifest: &Path) -> impl Iterator<Item = String> + use<> {
    let text = store::read_text(manifest).ok().flatten().unwrap_or_default();
    let manifest: Value = text.parse().unwrap_or_default();
    let kinds = ["dependencies", "optionalDependencies", "peerDependencies"];
    let tables = kinds.map(|kind| manifest[kind].as_object().cloned().unwrap_or_default());
    tables.into_iter().flatten().map(|(name, _)| name)
}
