//! Finding the code that hooks run, so that the model cannot change it.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::{
    Workspace,
    denied_to_commands::DeniedToCommands,
    generated::has_build_folder_name,
    loaded_scripts::is_javascript,
    python_imports::{is_python, starts_python},
};
use crate::{
    config::other_agents::plugins::PLUGIN_VARIABLE,
    hooks::Hook,
    policy::{DeniedPath, ShellScript},
    skills, store,
    sync::Locked,
    types::{Access, DefinedBy, PathPattern},
};

/// The words after which a command names a script, without any version number.
const LAUNCHERS: [&str; 18] = [
    ".", "bash", "bun", "dash", "deno", "fish", "node", "nu", "perl", "php", "pwsh", "python",
    "ruby", "run", "sh", "source", "tsx", "zsh",
];

const SCRIPT_ENDINGS: [&str; 14] =
    ["bash", "cjs", "cts", "js", "jsx", "mjs", "mts", "php", "pl", "py", "rb", "sh", "ts", "tsx"];
/// The words that show that a script reads its input, without their spaces.
const SIGNS_OF_INPUT: [&str; 9] = [
    "/dev/stdin",
    "Bun.stdin",
    "Deno.stdin",
    "Sync(0,",
    "Sync(0)",
    "importstdin",
    "open(0",
    "process.stdin",
    "sys.stdin",
];

/// What keeps the model from changing what one hook does.
pub(super) struct HookCode {
    /// The code that it runs, in the workspace or outside it.
    pub protected: Vec<PathPattern>,
    pub isolation: HookIsolation,
}

/// What of the project's code is kept from one hook.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HookIsolation {
    /// Whether its Python needs nothing of the project's, and so does not get its `PYTHONPATH`.
    pub is_self_contained: bool,
    /// The packages, or the files that put the project's sources on the path, that it cannot read.
    pub hidden: Vec<PathBuf>,
    /// If uv runs its script, the variables that keep uv from building the project, and so from running
    /// the model's code.
    pub uv_variables: Vec<(&'static str, &'static str)>,
    /// Whether it is a guard that does nothing but start up before it reads its event.
    pub begins_with_its_event: bool,
}

impl Workspace {
    /// Finds the code that `hook` runs. `variables` are those that the project sets.
    pub(super) fn code_of(&self, hook: &Hook, variables: &[(String, String)]) -> HookCode {
        let project = self.project_folder_of(hook);
        // A variable such as `PYTHONPATH` counts as it would before the command.
        let search_paths =
            variables.iter().filter(|(name, _)| name.ends_with("PATH") || name.ends_with("LIB"));
        let mut command =
            String::from_iter(search_paths.map(|(name, value)| format!("{name}={value} ")));
        let own_command = command_with_folders(hook);
        command += &own_command;
        let plugin = hook.folders().iter().find(|(name, _)| *name == PLUGIN_VARIABLE);
        let plugin = plugin.map(|(_, folder)| folder);
        // Reading a plugin's code takes long, and only a search path could lead it to the workspace.
        let unread =
            plugin.filter(|_| command == own_command && self.own_folders_on_the_path().is_empty());
        let mut code = plugin.map(|folder| self.files_of_plugin(hook, folder)).unwrap_or_default();
        let is_guard = hook.trigger.is_guard();
        // Through any other hook, the model could do only what its own commands can.
        let protects_loaded_code = is_guard || hook.access > Access::Write;
        let mut scripts = Vec::new();
        for (file, is_script) in self.files_named_by(&own_command, project) {
            // An option's value may stand between a launcher and its script.
            let is_script = is_script || is_guard && has_script_ending(&file);
            // Any file that a guard reads could change its verdict. Other hooks also name the files
            // that they check, and programs that a build replaces.
            let inner = file.strip_prefix(&self.root).unwrap_or(&file);
            let is_own_script = is_script && !inner.iter().any(has_build_folder_name);
            let is_protected = is_own_script || is_guard && (is_script || self.contains(&file));
            if !is_protected || unread.is_some_and(|folder| file.starts_with(folder)) {
                continue;
            }
            match folder_of_hooks(&file) {
                Some(folder) => code.push(PathPattern::literal(folder)),
                None if protects_loaded_code && is_script => code.extend(code_next_to(&file)),
                None => {}
            }
            if protects_loaded_code && is_script {
                scripts.push(file.clone());
                for loaded in self.scripts_loaded_by(&file, &command, project, |_| true) {
                    code.push(
                        loaded.to_str().map_or(PathPattern::literal(&loaded), PathPattern::parse),
                    );
                    scripts.push(loaded);
                }
            }
            code.push(PathPattern::literal(file));
        }
        if !protects_loaded_code || unread.is_some() && scripts.is_empty() {
            return HookCode { protected: code, isolation: HookIsolation::default() };
        }
        let text_of = |script| store::read_text(script).ok().flatten().unwrap_or_default();
        let texts = Vec::from_iter(scripts.iter().map(|script| (script.clone(), text_of(script))));
        let programs = self.programs_on_the_path(&own_command, &texts);
        let python = self.protect_python(&command, &own_command, project, &texts);
        let packages = self.node_packages_of(&command, project, &texts);
        code.extend(programs.into_iter().chain(packages).map(PathPattern::literal));
        let begins_with_its_event = is_guard && begins_with_its_event(&own_command, &texts);
        let isolation = HookIsolation { begins_with_its_event, ..python.isolation };
        HookCode { protected: [code, python.protected].concat(), isolation }
    }

    /// Returns the folder of a hook's plugin. For a guard, also returns the files in which a project
    /// keeps that plugin's settings.
    fn files_of_plugin(&self, hook: &Hook, folder: &Path) -> Vec<PathPattern> {
        // The plugin's name is that of the folder above its version.
        let name = folder.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let is_its_settings = |file: &PathBuf| {
            let own = file.file_name().unwrap_or_default().to_string_lossy();
            hook.trigger.is_guard() && own.starts_with(&*name) && own.ends_with(".local.md")
        };
        let settings = skills::entries(&self.project_folder_of(hook).join(".claude"))
            .into_iter()
            .filter(is_its_settings);
        settings.chain([folder.into()]).map(PathPattern::literal).collect()
    }

    /// Returns the folder that `hook` knows as `CLAUDE_PROJECT_DIR`.
    pub fn project_folder_of<'a>(&'a self, hook: &'a Hook) -> &'a Path {
        hook.trigger.claude().map_or(&self.root, |trigger| &trigger.project)
    }

    /// Returns what of the project's code is kept from `hook`.
    pub fn isolation_of(&self, hook: &Hook) -> HookIsolation {
        let hooks = self.isolated_hooks.locked();
        let found = hooks.iter().find(|(known, _)| **known == *hook);
        found.map(|(_, isolation)| isolation.clone()).unwrap_or_default()
    }

    /// Returns the `node_modules` or the virtual environment that is or contains `path`.
    pub(super) fn folder_of_packages<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let holds_packages = |folder: &&Path| {
            ["node_modules", ".venv", "venv"].iter().any(|name| folder.ends_with(name))
        };
        let inside =
            path.ancestors().take_while(|above| self.contains(above) && *above != self.root);
        inside.filter(holds_packages).last()
    }

    /// Returns the scripts of one of the user's own hooks that the sandbox would withhold from it.
    pub fn scripts_to_lend(&self, hook: &Hook) -> Vec<PathBuf> {
        let is_in_home = |file: &Path| {
            self.home.iter().chain([&self.config_folder]).any(|folder| file.starts_with(folder))
        };
        let mut lent = Vec::new();
        let named = self.files_named_by(hook.command(), &self.root).into_iter();
        let scripts = named.filter(|(_, is_script)| *is_script && hook.source == DefinedBy::User);
        // A file of the workspace must not get to choose what is lent.
        let is_the_users = |script: &Path| !self.contains(script);
        let with_loaded = |(script, _): (PathBuf, bool)| {
            [
                self.scripts_loaded_by(&script, hook.command(), &self.root, is_the_users),
                vec![script],
            ]
        };
        for file in scripts.flat_map(with_loaded).flatten() {
            if let Ok(real) = file.canonicalize()
                && is_in_home(&real)
                && !self.contains(&real)
            {
                lent.push(folder_of_hooks(&real).unwrap_or(&real).into());
            }
        }
        lent
    }

    /// Whether any Python in `hook` or its scripts is inline, and so needs no module from a folder.
    pub fn names_no_python_module(&self, hook: &Hook) -> bool {
        let scripts = self
            .files_named_by(&command_with_folders(hook), self.project_folder_of(hook))
            .into_iter()
            .filter(|(_, is_script)| *is_script);
        let texts = scripts.filter_map(|(file, _)| store::read_text(&file).ok().flatten());
        texts
            .chain([hook.command().into()])
            .all(|text| !starts_python(&text) && !text.contains(".py") && !text.contains(" -m "))
    }

    /// Returns the code of every configured hook, which no command may change.
    pub(super) fn code_of_all_hooks(&self) -> DeniedToCommands {
        let code = self.hook_code.locked().clone();
        let denied = |pattern| DeniedPath { pattern, is_from_other_agent: false };
        DeniedToCommands::new(&Vec::from_iter(code.into_iter().map(denied)))
    }

    /// Returns each file that a command names, and whether the command seems to run it. `project` is
    /// its hook's folder.
    fn files_named_by(&self, command: &str, project: &Path) -> Vec<(PathBuf, bool)> {
        static HOME: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$HOME/|\$\{HOME\}/").expect("the pattern is valid"));
        // A variable or a command before a path is taken to give the project's folder.
        static FOLDER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$([A-Za-z0-9_]+|\{[^}]*\}|\([^)]*\))/").expect("the pattern is valid")
        });
        static BEFORE_SLASH: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"([A-Za-z})])"/"#).expect("the pattern is valid"));
        static WORD: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?:"[^"]*"|'[^']*'|[^ \t\n"';&|()<>=`])+"#).expect("the pattern is valid")
        });
        static OUTPUT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?:>|tee(?: -a)? ) *(?:"[^"]*"|[^ \t\n"';&|()<>])+"#)
                .expect("the pattern is valid")
        });
        if !command.contains(['/', '.']) {
            return Vec::new();
        }
        let mut files = Vec::new();
        let (mut follows_a_launcher, mut follows_cd) = (false, false);
        let mut entered: Option<PathBuf> = None;
        // In `"$FOLDER"/script`, the quote stands between the variable and its slash.
        let command = BEFORE_SLASH.replace_all(command, "$1/\"");
        // A file that the hook only writes, such as a log, cannot change its verdict.
        let command = OUTPUT.replace_all(&command, " ");
        let command = FOLDER.replace_all(&HOME.replace_all(&command, "~/"), "./").into_owned();
        for word in WORD.find_iter(&command).map(|word| word.as_str().replace(['"', '\''], "")) {
            if word.starts_with('-') {
                continue;
            }
            let mut candidates = vec![project.join(&word)];
            // One of weir's own hooks begins in the starting folder.
            if project == self.root || word.starts_with('~') {
                candidates.insert(0, self.absolute(word.as_ref()));
            }
            if let Some(folder) = &entered {
                candidates.push(folder.join(&word));
            }
            candidates.dedup();
            if follows_cd {
                entered = candidates.iter().rfind(|folder| folder.is_dir()).cloned();
            }
            follows_cd = word == "cd";
            for file in candidates {
                let is_program = rustix::fs::access(&file, rustix::fs::Access::EXEC_OK).is_ok();
                // The model must not be able to supply a script that is missing.
                let is_missing_script = !file.exists()
                    && word.contains('/')
                    && !word.contains(' ')
                    && (follows_a_launcher || folder_of_hooks(&file).is_some());
                if file.is_file() || is_missing_script {
                    files.push((
                        file.components().collect(),
                        follows_a_launcher || is_program || is_missing_script,
                    ));
                }
            }
            if word.contains(' ') && word.len() < command.len() {
                files.extend(self.files_named_by(&word, project));
            }
            follows_a_launcher = is_launcher(&word);
        }
        files
    }
}

/// Whether `word` is the name or the path of one of the [`LAUNCHERS`].
pub(super) fn is_launcher(word: &str) -> bool {
    let name = word.rsplit('/').next().unwrap_or_default();
    let without_version = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    LAUNCHERS.contains(&name) || LAUNCHERS.contains(&without_version)
}

/// Whether the name of `file` says that it is a script.
pub(super) fn has_script_ending(file: &Path) -> bool {
    file.extension().is_some_and(|own| SCRIPT_ENDINGS.iter().any(|ending| own == *ending))
}

/// Whether `command` only starts a program in Python or JavaScript that reads its input. A shell script
/// or a further command might first check the project's files.
fn begins_with_its_event(command: &str, scripts: &[(PathBuf, String)]) -> bool {
    let reads_input = |text: &str| {
        let text = text.replace(char::is_whitespace, "");
        SIGNS_OF_INPUT.iter().any(|sign| text.contains(sign))
    };
    let is_runner = |script: &Path| script.parent().is_some_and(|folder| folder.ends_with(".bin"));
    let Some((first, first_text)) =
        scripts.iter().find(|(script, _)| !is_runner(script) && script.exists())
    else {
        return false;
    };
    if !is_python(first, first_text) && !is_javascript(first)
        || !scripts.iter().any(|(_, text)| reads_input(text))
    {
        return false;
    }
    let parsed = ShellScript::parse(command);
    let changes_folder =
        |words: &&Vec<String>| words.first().is_some_and(|program| program == "cd");
    parsed.is_parsed && parsed.commands.iter().filter(|words| !changes_folder(words)).count() == 1
}

/// Returns a hook's command with the folder of its skill or plugin in the place of their variables.
fn command_with_folders(hook: &Hook) -> String {
    let mut command = hook.command().to_owned();
    for (name, folder) in hook.folders() {
        for variable in [format!("${{{name}}}"), format!("${name}")] {
            command = command.replace(&variable, &folder.to_string_lossy());
        }
    }
    command
}

/// Returns the folder that holds `script`, if it is kept for hooks. A `hooks` folder among the
/// sources may have the project's own code.
fn folder_of_hooks(script: &Path) -> Option<&Path> {
    let is_for_agents = |folder: &Path| {
        [".claude", ".codex", ".agents", ".weir"].iter().any(|name| folder.ends_with(name))
    };
    let mut folders = script.ancestors().skip(1).take(3);
    folders.find(|folder| {
        ["hooks", "scripts", "bin"].iter().any(|name| folder.ends_with(name))
            && folder.parent().is_some_and(is_for_agents)
    })
}

/// Returns what a script could load from its own folder: the files of its kind that it names.
fn code_next_to(script: &Path) -> Vec<PathPattern> {
    let (Some(folder), Some(kind)) = (script.parent(), script.extension()) else {
        return Vec::new();
    };
    let text = store::read_text(script).ok().flatten().unwrap_or_default();
    let is_named = |file: &PathBuf| {
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        file.extension() == Some(kind) && text.contains(&format!("/{stem}"))
    };
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(is_named).map(PathPattern::literal).collect()
}

/// Whether a path among the scripts of hooks looks like a log, which a hook may write.
pub(super) fn is_log(path: &Path) -> bool {
    let is_in_logs = path.parent().is_some_and(|folder| folder.ends_with("logs"));
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_named_log = stem.split(['-', '_']).any(|word| word == "log");
    let has_ending = |endings: &[&str]| {
        path.extension().is_some_and(|own| endings.iter().any(|ending| own == *ending))
    };
    path.ends_with("logs")
        || has_ending(&["log", "jsonl"])
        || (is_in_logs || is_named_log) && has_ending(&["json", "txt"])
}
