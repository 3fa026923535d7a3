//! Keeping the project's Python packages from deciding what a guard does.
//!
//! Python runs an environment's `.pth` files at its start, and the standard library tries to import
//! modules that need not exist. So any write among the packages could take a guard over. A guard
//! that plainly needs none of them runs without them. For any other, they are protected.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{
    Workspace,
    hook_code::{HookCode, HookIsolation},
    python_imports::{MODULE_GLOBS, PythonImports, globs_in, is_python, python_imported_by},
    resolve,
    search_paths::folders_assigned_to,
};
use crate::{policy::ShellScript, skills::entries, store, types::PathPattern};

/// The files in an environment's `bin` that say which interpreter runs, and where its library is.
const INTERPRETER_GLOBS: [&str; 3] = ["python*", "*.cfg", "pybuilddir.txt"];
/// The modules of the standard library that guards use most.
const STANDARD_MODULES: &str = "__future__ argparse ast base64 collections contextlib copy csv \
    dataclasses datetime difflib enum fcntl fnmatch functools glob hashlib io itertools json logging \
    math mimetypes os pathlib platform random re shlex shutil string subprocess sys tempfile textwrap \
    time traceback typing urllib uuid";
/// Programs that need no Python package.
const PLAIN_PROGRAMS: &str = ": [ awk basename cat cd cut date dirname echo exit false grep head jq \
    local mkdir printf pwd read return sed set tail test tr true wc";

/// The files from which uv takes the path of an interpreter.
const VERSION_FILES: [&str; 2] = [".python-version", ".python-versions"];

/// A package that is installed as a pointer to a folder of the workspace.
struct EditableInstall {
    pointer: PathBuf,
    folder: PathBuf,
}

impl Workspace {
    /// Finds the Python that a hook may load, and decides between hiding and protecting the installed
    /// packages. `own_command` is the `command` without the project's variables.
    pub(super) fn protect_python(
        &self,
        command: &str,
        own_command: &str,
        project: &Path,
        scripts: &[(PathBuf, String)],
    ) -> HookCode {
        let texts = || scripts.iter().map(|(_, text)| text.as_str()).chain([own_command]);
        let has_python_script = scripts.iter().any(|(script, text)| is_python(script, text));
        let may_run_python = has_python_script || texts().any(|text| text.contains("python"));
        let starts_python =
            || texts().any(|text| ShellScript::parse(text).runs_match_of("python* *"));
        // A tool such as `uv run pytest` is meant to run the project's code.
        let through_uv = if has_python_script { "uv*run *" } else { "uv*run *python*" };
        let runs_uv = may_run_python && runs_uv_as(through_uv, own_command, scripts);
        let mut searched_by_uv = BTreeSet::new();
        if runs_uv {
            let chosen_projects =
                projects_chosen_for_uv(shell_code_of(own_command, scripts), project);
            let chosen = chosen_projects.iter().map(PathBuf::as_path);
            searched_by_uv = self.folders_above(scripts, chosen.chain([project, &self.start]));
        }
        let mut environments =
            BTreeSet::from_iter(searched_by_uv.iter().map(|at| at.join(".venv")));
        if may_run_python {
            environments.extend(self.python_environments(own_command, project));
        }
        let libraries = Vec::from_iter(environments.iter().map(|folder| folder.join("lib")));
        let editable = Vec::from_iter(libraries.iter().flat_map(|lib| self.editable_installs(lib)));
        let editable_folders = editable.iter().map(|install| install.folder.clone());
        let imports = python_imported_by(command, own_command, project, scripts, editable_folders);
        let search_path = folders_assigned_to("PYTHONPATH", command, project);
        let mut protected = imports.code.clone();
        let mut isolation = HookIsolation::default();
        if environments.is_empty() && search_path.is_empty()
            || imports.path.is_empty() && !has_python_script && !runs_uv && !starts_python()
        {
            return HookCode { protected, isolation };
        }

        if runs_uv {
            // uv then finds no project to build, and none of its settings, but still the user's own.
            isolation.uv_variables.push(("UV_PROJECT", "/"));
            if shell_code_of(own_command, scripts).any(|text| text.contains("--project")) {
                isolation.uv_variables.push(("UV_NO_SYNC", "1"));
            }
        }
        for folder in &searched_by_uv {
            protected.extend(VERSION_FILES.map(|name| PathPattern::literal(folder.join(name))));
        }
        for environment in &environments {
            protected.push(PathPattern::literal(environment.join("pyvenv.cfg")));
            protected.extend(globs_in(&environment.join("bin"), &INTERPRETER_GLOBS));
        }
        let starts_nothing_else = starts_only_plain_programs(own_command, scripts, &imports);
        let is_imported = |install: &EditableInstall| imports.path.contains(&install.folder);
        // uv reads every installed package, unless the script's header lists its own.
        let needs_no_package = if runs_uv {
            texts().any(|text| text.contains("# /// script")) && search_path.is_empty()
        } else {
            imports.other_names.iter().all(|name| is_in(STANDARD_MODULES, name))
        };
        if starts_nothing_else && needs_no_package {
            isolation.is_self_contained = true;
            isolation.hidden = libraries;
            return HookCode { protected, isolation };
        }
        protected.extend(libraries.into_iter().map(PathPattern::literal));
        protected.extend(search_path.iter().flat_map(|folder| globs_in(folder, &MODULE_GLOBS)));
        // A program that it starts, such as a test runner, may need the project's sources.
        if starts_nothing_else {
            let unneeded = editable.into_iter().filter(|install| !is_imported(install));
            isolation.hidden.extend(unneeded.map(|install| install.pointer));
        }
        HookCode { protected, isolation }
    }

    /// Finds the editable installs in the `lib` folder of an environment.
    fn editable_installs(&self, library: &Path) -> Vec<EditableInstall> {
        let mut installs = Vec::new();
        for packages in entries(library).into_iter().map(|version| version.join("site-packages")) {
            let is_pointer =
                |file: &PathBuf| file.extension().is_some_and(|ending| ending == "pth");
            for pointer in entries(&packages).into_iter().filter(is_pointer) {
                let text = store::read_text(&pointer).ok().flatten().unwrap_or_default();
                for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
                    // For a project without a `src` folder, setuptools writes code instead of a path.
                    let is_finder = line.starts_with("import __editable__");
                    let folder = if is_finder { self.root.clone() } else { packages.join(line) };
                    let Ok(folder) = resolve(&folder).map(|folder| self.in_copy(folder)) else {
                        continue;
                    };
                    if self.contains(&folder) && !folder.starts_with(library) {
                        installs.push(EditableInstall { pointer: pointer.clone(), folder });
                    }
                }
            }
        }
        installs
    }

    /// Returns the workspace's virtual environments that are activated, or whose Python `command` names.
    fn python_environments(&self, command: &str, project: &Path) -> Vec<PathBuf> {
        let mut folders = self.own_folders_on_the_path();
        for (before, _) in command.split(' ').filter_map(|word| word.split_once("/bin/python")) {
            let name = before.rsplit(['/', '"', '\'']).next().unwrap_or_default();
            folders.push(project.join(name).join("bin"));
        }
        let environments = folders.iter().filter_map(|folder| folder.parent());
        environments
            .filter(|folder| folder.join("pyvenv.cfg").is_file())
            .map(PathBuf::from)
            .collect()
    }
}

/// Returns the folders that `shell_code` gives to uv as its project, or as its working folder.
fn projects_chosen_for_uv<'a>(
    shell_code: impl Iterator<Item = &'a str>,
    project: &Path,
) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for text in shell_code {
        for option in ["--project", "--directory"] {
            let as_assignment = text.replace(&format!("{option} "), &format!("{option}="));
            folders.extend(folders_assigned_to(option, &as_assignment, project));
        }
    }
    folders
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// Returns a hook's command, and those of its scripts that are not in Python.
fn shell_code_of<'a>(
    command: &'a str,
    scripts: &'a [(PathBuf, String)],
) -> impl Iterator<Item = &'a str> {
    let in_shell = scripts.iter().filter(|(script, text)| !is_python(script, text));
    in_shell.map(|(_, text)| text.as_str()).chain([command])
}

/// Whether a hook starts uv as `pattern` says. Many guards only mention it, to tell the model to use it.
fn runs_uv_as(pattern: &str, command: &str, scripts: &[(PathBuf, String)]) -> bool {
    let mut first_lines = scripts.iter().filter_map(|(_, text)| text.lines().next());
    let mut mentions = shell_code_of(command, scripts).filter(|text| text.contains("uv"));
    first_lines.any(|line| line.starts_with("#!") && line.contains("uv run"))
        || mentions.any(|text| ShellScript::parse(text).runs_match_of(pattern))
}

/// Whether a hook is known to start only its own scripts, Python and plain programs.
fn starts_only_plain_programs(
    command: &str,
    scripts: &[(PathBuf, String)],
    imports: &PythonImports,
) -> bool {
    let name_of = |word: &str| word.rsplit('/').next().unwrap_or_default().to_owned();
    let is_plain_command = |words: &Vec<String>| {
        let mut words = words.as_slice();
        if let [program, verb, rest @ ..] = words
            && name_of(program) == "uv"
            && verb == "run"
        {
            words = &rest[rest.iter().take_while(|word| word.starts_with("--")).count()..];
        }
        let name = name_of(words.first().map_or("", String::as_str));
        is_in(PLAIN_PROGRAMS, &name)
            || name.starts_with("python") && words.iter().all(|word| word != "-m")
            || name == "git" && words.iter().all(|word| word != "commit")
            || scripts.iter().any(|(script, _)| script.ends_with(&name))
    };
    let mut parsed = shell_code_of(command, scripts).map(ShellScript::parse);
    !imports.runs_other_code
        && parsed.all(|script| script.is_parsed && script.commands.iter().all(is_plain_command))
}
