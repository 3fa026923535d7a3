//! Keeping the project's Python packages from deciding what a guard does.
//!
//! Python runs an environment's `.pth` files at its start, and the standard library tries to import
//! modules that need not exist. So any write among the packages could take a guard over. A guard
//! that plainly needs none of them runs without them. For any other, they are protected.

use std::path::{Path, PathBuf};

use super::{
    Workspace,
    hook_code::HookCode,
    python_imports::{MODULE_GLOBS, PythonImports, globs_in, is_python},
};
use crate::{policy::ShellScript, types::PathPattern};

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

impl Workspace {
    /// Decides between hiding and protecting the packages, if a hook runs Python. `search_path` has
    /// the folders in its `PYTHONPATH`.
    pub(super) fn protect_python(
        &self,
        command: &str,
        scripts: &[(PathBuf, String)],
        imports: &PythonImports,
        search_path: &[PathBuf],
    ) -> HookCode {
        let texts = || scripts.iter().map(|(_, text)| text.as_str()).chain([command]);
        let mut protected = Vec::new();
        let may_run_python =
            !imports.path.is_empty() || texts().any(|text| text.contains("python"));
        let environments =
            if may_run_python { self.python_environments(command) } else { Vec::new() };
        let starts_python = |text| ShellScript::parse(text).runs_match_of("python* *");
        // uv itself writes to the environment that it uses.
        if environments.is_empty() && search_path.is_empty()
            || imports.path.is_empty() && !texts().any(starts_python)
            || texts().any(|text| text.contains("uv run"))
        {
            return HookCode { protected, hidden_packages: None };
        }
        for environment in &environments {
            protected.push(PathPattern::literal(environment.join("pyvenv.cfg")));
            protected.extend(globs_in(&environment.join("bin"), &INTERPRETER_GLOBS));
        }
        let libraries = Vec::from_iter(environments.iter().map(|folder| folder.join("lib")));
        if is_self_contained(command, scripts, imports) {
            return HookCode { protected, hidden_packages: Some(libraries) };
        }
        protected.extend(libraries.into_iter().map(PathPattern::literal));
        protected.extend(search_path.iter().flat_map(|folder| globs_in(folder, &MODULE_GLOBS)));
        HookCode { protected, hidden_packages: None }
    }

    /// Returns the workspace's virtual environments that are activated, or whose Python `command` names.
    fn python_environments(&self, command: &str) -> Vec<PathBuf> {
        let mut folders = self.own_folders_on_the_path();
        for (before, _) in command.split(' ').filter_map(|word| word.split_once("/bin/python")) {
            let name = before.rsplit(['/', '"', '\'']).next().unwrap_or_default();
            folders.push(self.root.join(name).join("bin"));
        }
        let environments = folders.iter().filter_map(|folder| folder.parent());
        environments
            .filter(|folder| folder.join("pyvenv.cfg").is_file())
            .map(PathBuf::from)
            .collect()
    }
}

/// Whether a hook is known to use only its own scripts, the standard library and plain programs.
fn is_self_contained(
    command: &str,
    scripts: &[(PathBuf, String)],
    imports: &PythonImports,
) -> bool {
    let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    let is_plain_command = |words: &Vec<String>| {
        let program = Path::new(words.first().map_or("", String::as_str));
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        is_in(PLAIN_PROGRAMS, &name)
            || name.starts_with("python") && words.iter().all(|word| word != "-m")
            || name == "git" && words.iter().all(|word| word != "commit")
            || scripts.iter().any(|(script, _)| script.ends_with(&*name))
    };
    let in_shell = scripts.iter().filter(|(script, text)| !is_python(script, text));
    let mut parsed =
        in_shell.map(|(_, text)| text.as_str()).chain([command]).map(ShellScript::parse);
    !imports.runs_other_code
        && imports.other_names.iter().all(|name| is_in(STANDARD_MODULES, name))
        && parsed.all(|script| script.is_parsed && script.commands.iter().all(is_plain_command))
}
