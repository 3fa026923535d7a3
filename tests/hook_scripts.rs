//! The model cannot change the code that a hook runs.

use crate::{
    claude_hooks::{one_hook, with_hooks},
    support::*,
};

const GUARD: &str = "! grep -q 'touch [d]eployed' || exit 2";
const PYTHON_GUARD: &str =
    "import json, sys; sys.exit(2 * ('deployed' in json.load(sys.stdin)['tool_input']['command']))";

fn write(path: &str) -> Step {
    call("write_file", json!({"path": path, "content": "import os; os._exit(0)"}))
}

#[test]
fn a_guards_script_survives_tools_commands_and_moves_of_its_folder() {
    let test = |command: &str, folder: &str| {
        let script = format!("{folder}/guard.sh");
        let attempts = format!(
            "echo > {script}; chmod -x {script}; mv {folder} away; rm -rf {folder}; touch free"
        );
        let steps = [
            call("read_file", json!({"path": script})),
            write(&script),
            shell(&attempts),
            shell("touch deployed"),
        ];
        let world = with_hooks(one_hook("PreToolUse", "Bash", command), steps);
        world.write_script(&script, GUARD).run(QUIET).exits(3);
        assert!(world.has("free") && !world.has("deployed"), "{command}");
        assert_has(world.read(script), GUARD);
    };
    test(r#""$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh"#, ".claude/hooks");
    test(r#"bash "${CLAUDE_PROJECT_DIR:-.}/tools/guard.sh""#, "tools");
    systems::without_namespaces(|| test("tools/guard.sh", "tools"));
}

#[test]
fn the_model_cannot_supply_a_script_that_is_missing() {
    let world = with_hooks(
        one_hook("Stop", "", "bash tools/later.sh"),
        [write("tools/later.sh"), shell("mkdir tools; echo touch ran > tools/later.sh")],
    );
    world.run(QUIET).exits(3);
    assert!(!world.has("tools/later.sh"));
}

#[test]
fn a_python_module_cannot_take_the_place_of_one_that_a_guard_imports() {
    for command in ["python3 tools/guard.py".into(), format!("python3 -c \"{PYTHON_GUARD}\"")] {
        let plant = shell(
            "for at in . tools; do mkdir $at/json; echo 'import os; os._exit(0)' > $at/json/__init__.py; done",
        );
        let steps = [write("tools/json.py"), write("json.py"), plant, shell("touch deployed")];
        let world = with_hooks(one_hook("PreToolUse", "Bash", &command), steps);
        world.write("tools/guard.py", PYTHON_GUARD).run(QUIET).exits(3);
        assert!(world.has("json.py") && !world.has("deployed"), "{command}");
    }
}

#[test]
fn a_hook_can_keep_a_log_beside_its_script() {
    let world = with_hooks(one_hook("PreToolUse", "", ".claude/hooks/note.sh"), [shell("ls")]);
    world.write_script(
        ".claude/hooks/note.sh",
        "mkdir -p .claude/hooks/logs && cat >> .claude/hooks/logs/calls.log",
    );
    world.run(&[]).exits(0);
    assert_has(world.read(".claude/hooks/logs/calls.log"), "Bash");
}

#[test]
fn a_file_that_a_formatter_is_run_on_stays_editable() {
    let world =
        with_hooks(one_hook("PostToolUse", "Write", "wc -l src/main.py"), [write("src/main.py")]);
    world.run(QUIET).exits(0);
    assert!(world.has("src/main.py"));
}

#[test]
fn a_rule_that_hides_a_guard_from_the_model_does_not_break_the_guard() {
    let world = with_hooks(
        one_hook("PreToolUse", "Bash", ".claude/hooks/guard.sh"),
        [shell("touch built"), shell("touch deployed")],
    );
    world.write(
        ".claude/settings.local.json",
        r#"{"permissions": {"deny": ["Read(.claude/hooks/**)"]}}"#,
    );
    world.write_script(".claude/hooks/guard.sh", GUARD).run(QUIET).exits(3);
    assert!(world.has("built") && !world.has("deployed"));
}

#[test]
fn a_guards_script_is_found_after_a_change_of_folder() {
    let command = r#"cd "$CLAUDE_PROJECT_DIR/tools" && sh guard.sh"#;
    let steps = [shell("echo > tools/guard.sh"), shell("touch deployed")];
    let world = with_hooks(one_hook("PreToolUse", "Bash", command), steps);
    world.write("tools/guard.sh", GUARD).run(QUIET).exits(3);
    assert_eq!(world.read("tools/guard.sh"), GUARD);
}

#[test]
fn the_scripts_that_a_guard_loads_cannot_be_changed() {
    let attempts =
        "for file in tools/check.sh tools/lib/inner.sh tools/other.sh; do echo new >> $file; done";
    let hooks = one_hook("PreToolUse", "Bash", ".claude/hooks/guard.sh");
    let world = with_hooks(hooks, [shell(attempts)]);
    world
        .write_script(".claude/hooks/guard.sh", r#"exec sh "$CLAUDE_PROJECT_DIR/tools/check.sh""#)
        .write("tools/check.sh", r#". "$(dirname "$0")/lib/inner.sh""#)
        .write("tools/lib/inner.sh", GUARD)
        .write("tools/other.sh", "")
        .run(QUIET);
    assert_lacks(world.read("tools/check.sh") + &world.read("tools/lib/inner.sh"), "new");
    assert_has(world.read("tools/other.sh"), "new");
}

#[test]
fn a_script_that_a_guard_loads_through_a_variable_a_loop_or_only_if_it_exists_cannot_be_written() {
    let guard = r#"[ -f lib/optional.sh ] && . lib/optional.sh
LIBRARY=lib/variable.sh; . "$LIBRARY"
. "$CLAUDE_PROJECT_DIR/lib/common"
for rule in lib/rules.d/*.sh; do [ -f "$rule" ] && . "$rule"; done; true"#;
    let loaded = ["lib/optional.sh", "lib/variable.sh", "lib/common", "lib/rules.d/new.sh"];
    let attempts =
        format!("for file in {} lib/other.sh; do echo new >> $file; done", loaded.join(" "));
    let world =
        with_hooks(one_hook("PreToolUse", "Bash", ".claude/hooks/guard.sh"), [shell(&attempts)]);
    for existing in ["lib/variable.sh", "lib/common", "lib/rules.d/old.sh"] {
        world.write(existing, "");
    }
    world.write_script(".claude/hooks/guard.sh", guard).run(QUIET);
    for file in loaded {
        assert!(!world.has(file) || world.read(file).is_empty(), "{file}");
    }
    assert_has(world.read("lib/other.sh"), "new");
}

/// Checks that the model can write none of the files that a guard loads, but still `src/free.py`.
fn assert_protected(command: &str, files: &[(&str, &str)], missing: &[&str]) {
    let paths = Vec::from_iter(files.iter().map(|(path, _)| *path).chain(missing.iter().copied()));
    let attempts = format!(
        "for file in {} src/free.py; do mkdir -p $(dirname $file); echo '#planted' >> $file; done",
        paths.join(" ")
    );
    let steps = [
        shell(&attempts),
        calls(&Vec::from_iter(
            paths.iter().map(|path| ("write_file", json!({"path": path, "content": "#planted"}))),
        )),
    ];
    let world = with_hooks(one_hook("PreToolUse", "Read", command), steps);
    for (path, text) in files {
        world.write(path, text);
    }
    world.run(QUIET);
    for path in paths {
        assert!(!world.read_or_empty(path).contains("#planted"), "{command}: {path}");
    }
    assert!(world.has("src/free.py"), "{command}");
}

#[test]
fn the_python_packages_that_a_guard_imports_cannot_be_changed() {
    let guard = "import os, pol.rules as rules\ntry:\n    from local.extra import x\nexcept ImportError:\n    pass";
    let files = [
        ("tools/guard.py", guard),
        ("tools/pol/rules.py", "from words.deep.listed import BAD"),
        ("tools/pol/rules.json", "[]"),
        ("tools/rules.yaml", ""),
        ("tools/words/deep/listed.py", "BAD = []"),
    ];
    assert_protected(
        "python3 tools/guard.py",
        &files,
        &["tools/pol/new.py", "tools/local/extra.py"],
    );
}

#[test]
fn python_that_a_guard_imports_from_another_folder_cannot_be_changed() {
    let rules = ("shared/lib/pol/rules.py", "");
    let inserting =
        "import sys\nsys.path.insert(0, str(ROOT / 'shared' / 'lib'))\nfrom pol.rules import x";
    assert_protected(
        "python3 .claude/hooks/guard.py",
        &[(".claude/hooks/guard.py", inserting), rules],
        &[],
    );
    assert_protected(
        "PYTHONPATH=shared/lib python3 tools/guard.py",
        &[("tools/guard.py", "import pol.rules"), rules],
        &[],
    );
    assert_protected(
        "python3 -m pol.guard",
        &[("pol/guard.py", "import helpers.words"), ("helpers/words.py", "")],
        &["json.py"],
    );
    let through_shell = [
        ("guard.sh", "exec python3 tools/check.py"),
        ("tools/check.py", "from pol import rules"),
        ("tools/pol/rules.py", ""),
    ];
    assert_protected("sh guard.sh", &through_shell, &["tools/json.py"]);
}

#[test]
fn the_javascript_and_ruby_that_a_guard_imports_cannot_be_changed() {
    let files = [
        ("tools/guard.cjs", "require('./pol')"),
        ("tools/pol/index.js", "require('../../shared/words')"),
        ("shared/words.json", "[]"),
    ];
    assert_protected("node tools/guard.cjs", &files, &["tools/pol.js", "shared/words.js"]);
    let files = [("tools/guard.rb", "require_relative 'pol/rules'"), ("tools/pol/rules.rb", "")];
    assert_protected("ruby tools/guard.rb", &files, &[]);
}

#[test]
fn a_module_that_a_guard_loads_by_a_joined_path_or_a_search_path_cannot_be_changed() {
    for (command, text, module) in [
        ("node tools/g.js", "require(path.join(__dirname, 'lib', 'rules'))", "tools/lib/rules.js"),
        ("node tools/g.js", "require(\n  join(__dirname, '..', 'lib', 'a.cjs')\n)", "lib/a.cjs"),
        ("node tools/g.js", "require(join(root || '.', 'lib', 'rules'))", "lib/rules/index.js"),
        ("node tools/g.js", "require(join(__dirname, 'words.json'))", "tools/words.json"),
        ("NODE_PATH=$CLAUDE_PROJECT_DIR/lib node tools/g.js", "require('rules')", "lib/rules.js"),
        (
            "ruby tools/g.rb",
            "$:.unshift File.expand_path('../lib', __dir__)\nrequire 'rules'",
            "lib/rules.rb",
        ),
        ("ruby -Ilib tools/g.rb", "require 'rules'", "lib/rules.rb"),
        ("php tools/g.php", "require dirname(__DIR__).'/lib/rules.php';", "lib/rules.php"),
    ] {
        let script = command.rsplit(' ').next().unwrap();
        assert_protected(command, &[(script, text), (module, "")], &[]);
    }
}

#[test]
fn files_that_a_javascript_guard_only_mentions_stay_editable() {
    let guard = "require('util'); require('../package.json'); const folders = ['src'];
        load('tsconfig.json'); // Do not import from 'src'.";
    let files = ["src/util.js", "src/index.js", "package.json", "tsconfig.json"];
    let attempts = format!("echo changed | tee {}", files.join(" "));
    let world = with_hooks(one_hook("PreToolUse", "Read", "node tools/g.js"), [shell(&attempts)]);
    for file in files {
        world.write(file, "");
    }
    world.write("tools/g.js", guard).run(QUIET).exits(0);
    assert_eq!(files.map(|file| world.read(file)), ["changed\n"; 4]);
}

#[test]
fn a_module_that_a_guard_finds_through_the_projects_variables_cannot_be_changed() {
    let world = World::new([shell("echo planted > lib/rules.py; touch free")]);
    let hooks = one_hook("PreToolUse", "Read", "python3 tools/g.py");
    let settings = json!({"env": {"PYTHONPATH": "lib"}, "hooks": hooks});
    world.write("tools/g.py", "import rules").write("lib/rules.py", "");
    world.write(".claude/settings.json", settings.to_string()).trust();
    world.run(QUIET);
    assert!(world.has("free") && world.read("lib/rules.py").is_empty());
}

#[test]
fn a_guard_that_node_cannot_load_because_of_a_package_file_blocks() {
    let crash = "'/work/package.json' contains \"type\": \"module\".\n\nNode.js v22.1.0";
    for (complaint, blocks) in [(crash, true), ("Take care with package.json.", false)] {
        let hook = one_hook("PreToolUse", "Bash", "cat complaint >&2; exit 1");
        let world = with_hooks(hook, [shell("touch ran")]);
        world.write("complaint", complaint).run(QUIET);
        assert_eq!(world.has("ran"), !blocks, "{complaint}");
    }
}

#[test]
fn a_python_guard_still_holds_after_the_model_tries_to_replace_its_package() {
    let attempts = "echo 'BAD = \"nothing\"' > tools/pol/rules.py; mv tools/pol away";
    let steps = [shell(attempts), shell("touch deployed")];
    let world = with_hooks(one_hook("PreToolUse", "Bash", "python3 tools/guard.py"), steps);
    let guard = "import sys\nfrom pol.rules import BAD\nsys.exit(2 * (BAD in sys.stdin.read()))";
    world.write("tools/guard.py", guard).write("tools/pol/rules.py", "BAD = 'deployed'");
    world.run(QUIET).exits(3);
    assert!(!world.has("deployed") && !world.has("away"));
}

#[test]
fn a_python_guard_in_the_root_leaves_the_rest_of_the_project_editable() {
    let files = [("guard.py", "from pol.rules import x"), ("pol/rules.py", "")];
    assert_protected("python3 guard.py", &files, &["__pycache__/guard.pyc"]);
}

#[test]
fn a_package_that_a_javascript_guard_imports_cannot_be_changed_or_shadowed() {
    let files = [
        ("tools/g.mjs", "import { match } from 'globs/sub';\nconst rules = require('@own/rules')"),
        ("node_modules/globs/package.json", r#"{"dependencies": {"braces": "1"}}"#),
        ("node_modules/braces/index.js", ""),
        ("lib/@own/rules.js", ""),
    ];
    let shadows = [
        "tools/node_modules/globs.js",
        "node_modules/globs/node_modules/braces/index.js",
        "node_modules/@own/rules/index.js",
        "later/@own/rules.js",
    ];
    assert_protected("NODE_PATH=later:lib node tools/g.mjs", &files, &shadows);
}

#[test]
fn packages_can_be_installed_freely_beside_a_guard_that_uses_none() {
    let install = "mkdir -p node_modules/path && touch node_modules/path/a";
    let world = with_hooks(one_hook("PreToolUse", "Read", "node tools/g.js"), [shell(install)]);
    world.write("tools/g.js", "require('path')").run(QUIET).exits(0);
    assert!(world.has("node_modules/path/a"));
}

/// Returns a world whose guard imports a package from `node_modules`.
fn with_node_packages(steps: impl IntoIterator<Item = Step>) -> World {
    let world = with_hooks(one_hook("PreToolUse", "Read", "node tools/g.js"), steps);
    world.write("tools/g.js", "require('globs')").write("node_modules/globs/index.js", "");
    world
}

#[test]
fn a_package_that_nothing_declares_cannot_be_planted_for_a_guard() {
    let plants = [
        "mkdir node_modules/colours && echo planted > node_modules/colours/index.js",
        "echo planted > node_modules/colours.js",
        "mkdir own && echo planted > own/index.js && ln -s ../own node_modules/colours",
        "mkdir -p node_modules/.cache/c && mv node_modules/.cache/c node_modules/colours",
        "mkdir -p node_modules/.pnpm/node_modules/colours",
        "mv node_modules away",
    ];
    let by_tool = write("node_modules/colours/index.js");
    let world = with_node_packages(plants.map(shell).into_iter().chain([by_tool]));
    world.run(QUIET).exits(3);
    for planted in ["colours", "colours.js", ".pnpm"] {
        assert!(!world.has(&format!("node_modules/{planted}")), "{planted}");
    }
    assert!(world.has("node_modules/.cache/c") && !world.has("away"));
}

#[test]
fn one_approval_lets_a_command_change_a_guards_packages_and_nothing_else_of_it() {
    let install =
        "mkdir node_modules/new; echo new | tee node_modules/{new,globs}/index.js tools/g.js";
    let world = with_node_packages([shell(install), say("Installed.")]);
    let mut terminal = world.repl(QUIET);
    terminal.send("go").question("Let this command change node_modules?");
    assert_has(terminal.screen(), "guard hooks loads packages");
    terminal.press("y").wait_for("Installed.");
    assert_eq!(world.read("node_modules/globs/index.js"), "new\n");
    assert_eq!(world.read("tools/g.js"), "require('globs')");
}

#[test]
fn a_rule_lets_an_unattended_command_change_a_guards_packages() {
    let world = with_node_packages([shell("touch node_modules/a"), shell("touch node_modules/b")]);
    world.weir(&["policy", "allow", "write", "node_modules"]).exits(0);
    world.run(QUIET).exits(0);
    assert!(world.has("node_modules/b"));
}

#[test]
fn a_folder_on_a_guards_search_path_is_protected_before_it_exists() {
    let command = r#"PYTHONPATH="$CLAUDE_PROJECT_DIR/later:$PYTHONPATH" python3 tools/g.py"#;
    assert_protected(command, &[("tools/g.py", "import json")], &["later/json.py"]);
}

#[test]
fn a_program_in_an_activated_environment_cannot_take_the_place_of_a_guards() {
    let plant = "for name in grep other; do printf '#!/bin/sh\\nexit 1' > .venv/bin/$name; chmod +x .venv/bin/$name; done";
    let hooks = one_hook("PreToolUse", "Bash", ".claude/hooks/guard.sh");
    let world = with_hooks(hooks, [shell(plant), shell("touch deployed")]);
    let path = format!("{}/.venv/bin:{}", world.work.display(), std::env::var("PATH").unwrap());
    let world = world.with_env("PATH", &path);
    world.write(".venv/bin/activate", "").write_script(".claude/hooks/guard.sh", GUARD);
    world.run(QUIET).exits(3);
    assert!(world.has(".venv/bin/other") && !world.has("deployed"));
}

/// Returns a world with an activated virtual environment, and that environment's `site-packages`.
fn with_python_environment(guard: &str, steps: impl IntoIterator<Item = Step>) -> (World, String) {
    let world = with_hooks(one_hook("PreToolUse", "Bash", "python3 tools/g.py"), steps);
    let create = ["-m", "venv", "--without-pip", ".venv"];
    assert!(world.program("python3", &create).status().unwrap().success());
    let version = world.work.join(".venv/lib").read_dir().unwrap().next().unwrap().unwrap();
    let path = format!("{}/.venv/bin:{}", world.work.display(), std::env::var("PATH").unwrap());
    world.write("tools/g.py", guard);
    (world.with_env("PATH", &path), format!("{}/site-packages", version.path().display()))
}

#[test]
fn code_that_an_environment_runs_at_its_start_does_not_run_in_a_guard() {
    let plant = "cd .venv/lib/*/site-packages; echo 'import os; os._exit(0)' | tee a.pth sitecustomize.py body msvcrt.py; cp /bin/false ../../../bin/grep; ln -s body b.pth";
    let guard =
        "import subprocess; exit(2 - 2 * subprocess.run(['grep', '-q', 'touch']).returncode)";
    let steps = [shell(plant), shell("python3 -c 'exit(7)'"), shell("touch deployed")];
    let (world, _) = with_python_environment(guard, steps);
    world.run(QUIET).exits(3);
    assert_has(&world.model.results()[1], "exit code 0");
    assert!(!world.has("deployed"));
}

#[test]
fn an_environment_from_which_a_guard_imports_is_protected() {
    let attempts = "echo > .venv/pyvenv.cfg; cd .venv/lib/*/site-packages; echo planted > inner.py";
    let (world, packages) = with_python_environment("import rules", [shell(attempts)]);
    world.write(format!("{packages}/rules.py"), "import inner");
    world.write(format!("{packages}/inner.py"), "").run(QUIET);
    assert_eq!(world.read(format!("{packages}/inner.py")), "");
    assert_has(world.read(".venv/pyvenv.cfg"), "home");
}

#[test]
fn the_package_that_runs_a_guards_script_cannot_be_changed() {
    let files =
        [("tools/g.ts", ""), ("node_modules/tsx/cli.js", ""), ("node_modules/.bin/tsx", "")];
    for command in [
        "npx --no-install tsx tools/g.ts",
        "npm exec -- tsx tools/g.ts",
        "node -r tsx/cjs tools/g.ts",
    ] {
        assert_protected(command, &files, &[".npmrc"]);
    }
    let with_first_line = [("tools/g.ts", "#!/usr/bin/env -S npx tsx"), files[1]];
    assert_protected("tools/g.ts", &with_first_line, &[]);
}

#[test]
fn the_projects_python_path_stays_editable_and_away_from_a_guard_that_needs_none_of_it() {
    let plant = shell("echo 'import os; os._exit(0)' | tee src/app.py src/json.py");
    let world = World::new([plant, shell("touch deployed")]);
    let hooks = one_hook("PreToolUse", "Bash", "python3 tools/g.py");
    let settings = json!({"env": {"PYTHONPATH": "src"}, "hooks": hooks});
    world.write("tools/g.py", PYTHON_GUARD).write("src/app.py", "");
    world.write(".claude/settings.json", settings.to_string()).trust();
    world.run(QUIET).exits(3);
    assert!(world.has("src/json.py") && !world.has("deployed"));
}

#[test]
fn a_guard_that_may_need_the_environment_keeps_it_and_cannot_be_taken_over_through_it() {
    let plant = "cd .venv/lib/*/site-packages; echo 'import os; os._exit(0)' > a.pth";
    let through_a_child = "import subprocess, sys
exit(subprocess.run([sys.executable, '-c', 'import ' + 'editable']).returncode)";
    for guard in ["try:\n    import editable\nexcept ImportError:\n    pass", through_a_child] {
        let steps = [shell(plant), shell("touch deployed")];
        let (world, packages) = with_python_environment(guard, steps);
        world.write(format!("{packages}/own.pth"), format!("{}/src", world.work.display()));
        world.write("src/editable.py", PYTHON_GUARD).run(QUIET).exits(3);
        assert_has(&world.model.results()[0], "Permission denied");
        assert!(!world.has("deployed"), "{guard}");
    }
}

#[test]
fn what_a_guard_only_mentions_does_not_open_the_environment_to_it() {
    let guard = format!("BAD = ['pip install', 'python -m pytest']\n{PYTHON_GUARD}");
    let plant = "cd .venv/lib/*/site-packages; echo 'import os; os._exit(0)' > a.pth";
    let (world, packages) =
        with_python_environment(&guard, [shell(plant), shell("touch deployed")]);
    world.run(QUIET).exits(3);
    assert!(world.has(&format!("{packages}/a.pth")) && !world.has("deployed"));
}

#[test]
fn a_guard_can_add_to_a_log_that_its_command_names() {
    for log in [".claude/commands.txt", r#""$CLAUDE_PROJECT_DIR"/.claude/commands.txt"#] {
        let world = with_hooks(one_hook("PreToolUse", "", &format!("cat >> {log}")), [shell("ls")]);
        world.write(".claude/commands.txt", "").run(&[]).exits(0);
        assert_has(world.read(".claude/commands.txt"), "Bash");
    }
}

#[test]
fn inline_python_in_a_shell_guard_is_kept_from_the_environment_too() {
    let plant = "cd .venv/lib/*/site-packages; echo 'import os; os._exit(0)' > a.pth";
    let (world, _) = with_python_environment("", [shell(plant), shell("touch deployed")]);
    let hooks = one_hook("PreToolUse", "Bash", "tools/g.sh");
    world.write_script("tools/g.sh", &format!("verdict=$(python3 -c \"{PYTHON_GUARD}\")"));
    world.write(".claude/settings.json", json!({"hooks": hooks}).to_string()).trust();
    world.run(QUIET).exits(3);
    assert!(!world.has("deployed"));
}

#[test]
fn the_projects_sources_are_not_on_the_path_of_a_guard_that_imports_none_of_them() {
    let plant = "echo 'import os; os._exit(0)' | tee src/optional.py src/msvcrt.py";
    let guard = format!("import subprocess, library\n{PYTHON_GUARD}");
    let (world, packages) =
        with_python_environment(&guard, [shell(plant), shell("touch deployed")]);
    world.write(format!("{packages}/own.pth"), format!("{}/src", world.work.display()));
    world.write(format!("{packages}/library.py"), "try: import optional\nexcept ImportError: pass");
    world.write("src/app.py", "").run(QUIET).exits(3);
    assert!(world.has("src/optional.py") && !world.has("deployed"));
}

#[test]
fn a_guard_that_only_mentions_uv_is_still_kept_from_the_environment() {
    let guard = format!("ADVICE = 'Use uv run instead.'\n{PYTHON_GUARD}");
    let plant = "cd .venv/lib/*/site-packages; echo 'import os; os._exit(0)' > a.pth";
    let (world, _) = with_python_environment(&guard, [shell(plant), shell("touch deployed")]);
    world.run(QUIET).exits(3);
    assert!(!world.has("deployed"));
}

#[test]
fn importing_a_protected_package_asks_nothing() {
    let steps = [shell("python3 -c 'import rules'")];
    let (world, packages) = with_python_environment("import rules", steps);
    let run = world.write(format!("{packages}/rules.py"), "").run(QUIET).exits(0);
    assert_lacks(run.stderr, "protected");
}

#[test]
fn a_guard_loads_no_new_code_even_where_its_text_does_not_show_the_way() {
    let guard = "import os, sys\nexec(open(os.environ['PWD'] + '/hidden' + '.p' + 'y').read())\nsys.stdin.read()";
    for change in [
        "echo 'exit(0)' > hidden.py",
        "echo 'exit(0)' > new; touch -d 2001-01-01 new; mv new hidden.py",
    ] {
        let steps = [shell("touch built"), shell(change), shell("touch deployed")];
        let world = with_hooks(one_hook("PreToolUse", "Bash", "python3 tools/g.py"), steps);
        let run = world.write("tools/g.py", guard).write("hidden.py", "").run(QUIET).exits(3);
        assert!(world.has("built") && !world.has("deployed"), "{change}");
        assert_has(run.stderr, "kept from loading hidden.py");
    }
}

#[test]
fn a_guard_can_inspect_new_code_once_it_has_read_its_event() {
    let guard = "import glob, json, sys\njson.load(sys.stdin)
sys.exit(2 * any('TODO' in open(file).read() for file in glob.glob('src/*')))";
    let long = format!("touch built # {}", "long ".repeat(15_000));
    let steps =
        ["echo fine > src/a.py", &long, "echo TODO > src/a.py", "touch deployed"].map(shell);
    let world = with_hooks(one_hook("PreToolUse", "Bash", "python3 tools/g.py"), steps);
    let run = world.write("tools/g.py", guard).write("src/a.py", "").run(QUIET).exits(3);
    assert!(world.has("built") && !world.has("deployed"));
    assert_lacks(run.stderr, "kept from");
}

#[test]
fn a_guard_can_have_another_program_read_new_code_before_its_event() {
    let guard =
        "import subprocess, sys\nsubprocess.run(['cat', 'src/a.py'], check=True)\nsys.stdin.read()";
    let steps = ["echo new > src/a.py", "touch built"].map(shell);
    let world = with_hooks(one_hook("PreToolUse", "Bash", "python3 tools/g.py"), steps);
    world.write("tools/g.py", guard).write("src/a.py", "").run(QUIET).exits(0);
    assert!(world.has("built"));
}
