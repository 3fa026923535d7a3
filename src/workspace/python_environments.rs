//! Keeping the workspace's virtual environment from deciding what a guard in Python does.
//!
//! Python runs an environment's `.pth` files at its start, and the standard library tries to import
//! modules that need not exist. So any write among the packages could take a guard over.

use std::path::{Path, PathBuf};

use super::{
    Workspace,
    hook_code::HookCode,
    python_imports::{PythonImports, globs_in},
};
use crate::{skills::entries, types::PathPattern};

/// The files in an environment's `bin` that say which interpreter runs, and where its standard library is.
const INTERPRETER_GLOBS: [&str; 3] = ["python*", "*.cfg", "pybuilddir.txt"];
/// The words that show that a hook runs the project's own tools, which need its packages.
const SIGNS_OF_PROJECT_TOOLS: [&str; 5] = [" -m ", "\"-m\"", "'-m'", "pytest", "uv run"];

impl Workspace {
    /// Protects an environment's packages if a hook imports one. Otherwise the model may change
    /// them, and they are hidden from the hook, unless it runs tools that need them or imports
    /// from the folders of `project_path`.
    pub(super) fn protect_python(
        &self,
        command: &str,
        scripts: &[(PathBuf, String)],
        imports: &PythonImports,
        programs: &[PathBuf],
        project_path: &[PathBuf],
    ) -> HookCode {
        let texts = || scripts.iter().map(|(_, text)| text.as_str()).chain([command]);
        let mut code = HookCode { protected: Vec::new(), hidden_packages: None };
        if imports.path.is_empty() && !texts().any(|text| text.contains("python")) {
            return code;
        }
        let is_installed_tool = |program: &PathBuf| {
            let name = program.file_name().unwrap_or_default().to_string_lossy();
            !name.starts_with("python") && program.is_file()
        };
        let mut needs_packages = project_path.iter().any(|folder| imports.path.contains(folder))
            || programs.iter().any(is_installed_tool)
            || texts().any(|text| SIGNS_OF_PROJECT_TOOLS.iter().any(|sign| text.contains(sign)));
        let mut libraries = Vec::new();
        for environment in self.python_environments(command) {
            code.protected.push(PathPattern::literal(environment.join("pyvenv.cfg")));
            code.protected.extend(globs_in(&environment.join("bin"), &INTERPRETER_GLOBS));
            let library = environment.join("lib");
            if imports.other_names.iter().any(|name| has_package(&library, name)) {
                needs_packages = true;
                code.protected.push(PathPattern::literal(&library));
            }
            libraries.push(library);
        }
        HookCode { hidden_packages: (!needs_packages).then_some(libraries), ..code }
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

fn has_package(library: &Path, name: &str) -> bool {
    let packages = entries(library).into_iter().map(|version| version.join("site-packages"));
    packages
        .flat_map(|folder| [folder.join(name), folder.join(format!("{name}.py"))])
        .any(|path| path.exists())
}
