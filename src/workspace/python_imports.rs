//! Finding the modules that a hook's Python imports, by reading its text.

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ignore::WalkBuilder;
use regex::Regex;

use super::{generated::has_build_folder_name, resolve, search_paths::folders_assigned_to};
use crate::{store, types::PathPattern};

/// What Python could load from a folder on its path, in the place of the standard library's modules.
pub(super) const MODULE_GLOBS: [&str; 6] =
    ["*.py", "*.pyc", "*.so", "*/__init__.py", "*/__init__.pyc", "*/__init__*.so"];
/// The files beside a script in which it may keep its rules.
const DATA_GLOBS: [&str; 5] = ["*.json", "*.toml", "*.txt", "*.yaml", "*.yml"];
/// The words that show that a script may load code from other folders than its own.
const PATH_CHANGES: [&str; 3] = ["sys.path", "PYTHONPATH", "addsitedir"];
/// The words that show that a script runs other files by their paths.
const FILE_LOADERS: [&str; 4] = ["spec_from_file_location", "run_path", "sys.executable", "exec("];

/// Matches each way to import modules. The group `names` has them, with commas between.
static IMPORTS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let start = r#"(?m)(?:^|[;:"'])[ \t]*"#;
    [
        format!(r#"{start}import[ \t]+(?<names>[^\n;#"']+)"#),
        format!(r"{start}from[ \t]+(?<names>[^ \t\n]+)[ \t]+import"),
        r#"(?:import_module|__import__|run_module)\([ \t\n]*f?["'](?<names>[^"'\n]+)"#.into(),
    ]
    .map(|pattern| Regex::new(&pattern).expect("the pattern is valid"))
});
/// Matches a way to run other code. Group 1 is there if that is plainly git or grep.
static OTHER_CODE: LazyLock<Regex> = LazyLock::new(|| {
    let calls = r"subprocess\.(?:run|call|check_|Popen)|os\.(?:system|popen|exec|spawn)|__import__";
    let renamed = r"from subprocess|subprocess as|from os import";
    Regex::new(&format!(r#"(?:{calls})[a-z_]*\([ \n]*(\[[ \n]*["'](?:git|grep)["'])?|{renamed}"#))
        .expect("the pattern is valid")
});
static QUOTED_FILE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"["'/]([A-Za-z0-9_-]+)\.py["']"#).expect("the pattern is valid"));
static RUN_AS_MODULE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:python[0-9.]*"?|uv run)(?: +-[A-Za-z-]+)* +-m +["']?([A-Za-z0-9_]+)"#)
        .expect("the pattern is valid")
});

/// What a hook's Python imports.
pub(super) struct PythonImports {
    /// Patterns for the workspace's modules among that.
    pub code: Vec<PathPattern>,
    /// The top-level names that are not found beside its scripts.
    pub other_names: BTreeSet<String>,
    /// The folders that it imports from.
    pub path: BTreeSet<PathBuf>,
    /// Whether it starts a program other than git and grep, or loads code by a computed name.
    pub runs_other_code: bool,
}

/// Finds the Python that `command` and its `scripts` may import, directly or not. A package counts
/// whole, since it may load its parts by names that are computed. `own_command` is the command
/// without the project's variables, and `editable` has the folders that installed packages point to.
pub(super) fn python_imported_by(
    command: &str,
    own_command: &str,
    project: &Path,
    scripts: &[(PathBuf, String)],
    editable: impl Iterator<Item = PathBuf>,
) -> PythonImports {
    let is_isolated = command.split(' ').any(|word| word == "-I");
    let mut search = ImportSearch::new(project);
    search.path.extend(folders_assigned_to("PYTHONPATH", own_command, project));
    search.candidates.extend(editable);
    search.read_shell(command, project);
    for (script, text) in scripts {
        let Ok(script) = resolve(script) else { continue };
        let folder = script.parent().unwrap_or(&script);
        if !is_python(&script, text) {
            search.path.extend(folders_assigned_to("PYTHONPATH", text, project));
            search.read_shell(text, folder);
            continue;
        }
        if !is_isolated {
            search.path.insert(folder.into());
        }
        // The root has the project's own settings.
        if !project.starts_with(folder) {
            search.code.extend(globs_in(folder, &DATA_GLOBS));
        }
        search.unread.push(script);
    }
    search.finish()
}

/// The state of following one hook's imports.
struct ImportSearch<'a> {
    root: &'a Path,
    /// The folders that are known to be on Python's path.
    path: BTreeSet<PathBuf>,
    /// The folders that a script may have added to it.
    candidates: BTreeSet<PathBuf>,
    other_names: BTreeSet<String>,
    runs_other_code: bool,
    unread: Vec<PathBuf>,
    /// The modules and packages that have been found.
    modules: HashSet<PathBuf>,
    code: Vec<PathPattern>,
}

impl<'a> ImportSearch<'a> {
    fn new(root: &'a Path) -> Self {
        let (path, candidates, other_names, unread, modules, code) = Default::default();
        Self { root, runs_other_code: false, path, candidates, other_names, unread, modules, code }
    }

    /// Notes what a shell command or script has Python import. Hooks start in the root.
    fn read_shell(&mut self, text: &str, folder: &Path) {
        if !text.contains("python") && !text.contains("PYTHON") && !text.contains("uv run") {
            return;
        }
        self.note_candidates(text, folder);
        for found in RUN_AS_MODULE.captures_iter(text) {
            self.candidates.insert(self.root.into());
            self.add_named_folders(text.lines().filter(|line| line.contains("cd ")), folder);
            self.find(&found[1]);
            // A module of that name would take the place of the installed one.
            for name in [format!("{}.py", &found[1]), format!("{}/__init__.py", &found[1])] {
                self.code.push(PathPattern::literal(self.root.join(name)));
            }
        }
        self.find_imports(text);
    }

    /// Reads the modules that have been found until there is no other.
    fn finish(mut self) -> PythonImports {
        while let Some(file) = self.unread.pop() {
            let text = store::read_text(&file).ok().flatten().unwrap_or_default();
            self.note_candidates(&text, file.parent().unwrap_or(&file));
            self.find_imports(&text);
            if FILE_LOADERS.iter().any(|word| text.contains(word)) {
                for found in QUOTED_FILE.captures_iter(&text) {
                    self.find(&found[1]);
                }
            }
        }
        for folder in &self.path {
            self.code.extend(globs_in(folder, &MODULE_GLOBS));
            self.code.extend(globs_in(&folder.join("__pycache__"), &["*"]));
        }
        PythonImports {
            code: self.code,
            other_names: self.other_names,
            path: self.path,
            runs_other_code: self.runs_other_code,
        }
    }

    /// If `text` changes where code is loaded from, notes the folders that it may mean.
    fn note_candidates(&mut self, text: &str, folder: &Path) {
        if PATH_CHANGES.iter().chain(&FILE_LOADERS).any(|word| text.contains(word)) {
            self.add_named_folders(
                text.lines().filter(|line| !line.trim_start().starts_with('#')),
                folder,
            );
        }
    }

    /// Adds `folder` and those above it to the candidates, with the folders in them that `lines` name.
    fn add_named_folders<'text>(&mut self, lines: impl Iterator<Item = &'text str>, folder: &Path) {
        let is_in_name = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        let words =
            HashSet::<&str>::from_iter(lines.flat_map(|line| line.split(|c| !is_in_name(c))));
        let above = folder.ancestors().take_while(|above| above.starts_with(self.root));
        let mut unlisted = Vec::from_iter(above.chain([self.root]).map(PathBuf::from));
        while let Some(folder) = unlisted.pop() {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                let name = entry.file_name();
                if words.contains(&*name.to_string_lossy())
                    && !has_build_folder_name(&name)
                    && entry.file_type().is_ok_and(|kind| kind.is_dir())
                {
                    unlisted.push(entry.path());
                }
            }
            self.candidates.insert(folder);
        }
    }

    fn find_imports(&mut self, text: &str) {
        self.runs_other_code |= OTHER_CODE.captures_iter(text).any(|call| call.get(1).is_none());
        for found in IMPORTS.iter().flat_map(|pattern| pattern.captures_iter(text)) {
            for name in found["names"].split(',') {
                let is_in_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
                self.find(name.trim().split(|c| !is_in_name(c)).next().unwrap_or_default());
            }
        }
    }

    /// Looks for a top-level module on the path, and else in the candidates.
    fn find(&mut self, name: &str) {
        if name.is_empty() {
            return;
        }
        let mut is_found = false;
        for folder in self.path.clone() {
            is_found |= self.add_module(&folder, name);
            // The model must not be able to supply a package that is imported only if it exists.
            let package = folder.join(name);
            let pattern = if package.is_dir() {
                PathPattern::parse("**/*.py*").with_base(package)
            } else {
                PathPattern::literal(package)
            };
            if !self.code.contains(&pattern) {
                self.code.push(pattern);
            }
        }
        if is_found {
            return;
        }
        self.other_names.insert(name.into());
        for folder in self.candidates.clone() {
            if self.add_module(&folder, name) {
                self.path.insert(folder);
            }
        }
    }

    /// Adds the module or the package with this name in `folder`, and returns whether there is one.
    fn add_module(&mut self, folder: &Path, name: &str) -> bool {
        let mut is_found = false;
        for place in [folder.join(format!("{name}.py")), folder.join(name)] {
            if self.modules.contains(&place) {
                is_found = true;
                continue;
            }
            let entries =
                WalkBuilder::new(&place).standard_filters(false).follow_links(true).build();
            let files = entries.flatten().map(|entry| entry.into_path());
            let files = Vec::from_iter(files.filter(|file| has_python_name(file)));
            if files.is_empty() {
                continue;
            }
            is_found = true;
            // A link may lead out of the package.
            let real = files.iter().filter_map(|file| file.canonicalize().ok());
            self.code
                .extend(real.filter(|file| !file.starts_with(&place)).map(PathPattern::literal));
            self.code.push(PathPattern::literal(&place));
            self.modules.insert(place);
            self.unread.extend(files);
        }
        is_found
    }
}

pub(super) fn globs_in(folder: &Path, globs: &[&str]) -> Vec<PathPattern> {
    globs
        .iter()
        .map(|glob| PathPattern::parse(glob))
        .map(|glob| glob.with_base(folder.join(glob.base()).components().collect()))
        .collect()
}

/// Whether the `script` that holds `text` is in Python.
pub(super) fn is_python(script: &Path, text: &str) -> bool {
    has_python_name(script) || starts_python(text)
}

fn has_python_name(file: &Path) -> bool {
    file.extension().is_some_and(|ending| ending == "py")
}

/// Whether a script's first line says that Python runs it.
pub(super) fn starts_python(text: &str) -> bool {
    let first_line = text.lines().next().unwrap_or_default();
    first_line.starts_with("#!") && (first_line.contains("python") || first_line.contains("uv run"))
}
