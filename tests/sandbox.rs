//! Ordinary work in the sandbox: access levels, git, private folders, secret files and added folders.

use crate::support::{terminal::*, *};

#[test]
fn doctor_reports_a_full_sandbox() {
    let stdout = World::new([]).weir(&["doctor"]).exits(0).stdout;
    assert_eq!((stdout.matches('✓').count(), stdout.matches('✗').count()), (19, 0), "{stdout}");
}

#[test]
fn a_command_gets_the_widest_access_level_that_needs_no_approval() {
    for (flags, access, risk) in [
        (&[][..], "read", "read_only"),
        (QUIET, "write", "side_effecting"),
        (&["--yolo"], "git", "destructive"),
        (&["--no-sandbox", "--yolo"], "host", "destructive"),
    ] {
        let run = World::new([shell("true")]).run(flags).exits(0);
        assert_eq!(
            (&run.json()["calls"][0]["access"], &run.json()["calls"][0]["risk"]),
            (&json!(access), &json!(risk))
        );
        assert_eq!(run.egress("shell").len(), usize::from(access == "host"));
    }
}

#[test]
fn without_the_sandbox_even_a_harmless_command_needs_approval() {
    assert_eq!(
        World::new([shell("true")])
            .run(&["--no-sandbox", "--auto-approve", "side_effecting"])
            .outcomes(),
        ["denied"]
    );
    assert_eq!(
        World::new([shell("true")])
            .configure(json!({"sandbox": {"enabled": false}}))
            .run(&[])
            .outcomes(),
        ["denied"]
    );
}

#[test]
fn by_default_commands_that_only_read_run_without_asking() {
    let world = World::new([shell("ls -a && git log --oneline | head -5; git status --short; git diff; grep -rn needle . | sort > /tmp/found; cat /tmp/found")]).with_git();
    world
        .write("a.txt", "needle\n")
        .git(&["add", "."])
        .git(&["commit", "-qm", "first one"])
        .write("a.txt", "needle 2\n");
    assert_eq!(world.run(&[]).exits(0).outcomes(), ["ok"]);
    for part in &["first one", " M a.txt", "+needle 2", "./a.txt:1:needle 2"] {
        assert_has(&world.model.results()[0], part);
    }
}

#[test]
fn a_read_command_that_writes_pauses_for_approval_and_then_continues() {
    let command =
        "echo once >> /tmp/count; echo cached > ~/cache; cat /tmp/count > made; touch second";
    let world = World::new([shell(command), shell("cat ~/cache")]);
    let mut terminal = world.repl(&["go"]);
    assert_has(
        terminal.question("is waiting to change made").screen(),
        "Run this command?  may change the workspace",
    );
    terminal.press("y").wait_for_turns(1);
    assert_eq!((world.read("made"), world.has("second")), ("once\n".into(), true));
    assert_has(&world.model.results()[0], "exit code 0; access write");
    assert_eq!(world.model.results()[1], "cached\n[exit code 0; access read]");
}

#[test]
fn output_that_only_looks_like_a_blocked_write_causes_no_prompt() {
    let world = World::new([shell("echo 'Read-only file system'; false")]);
    world.repl(&["go"]).wait_for_turns(1);
    assert_has(&world.model.results()[0], "Read-only file system\n[exit code 1; access read]");
}

#[test]
fn a_headless_run_denies_a_read_command_that_writes_anything_but_a_cache() {
    let world =
        World::new([shell("mkdir __pycache__; echo quiet"), shell("touch made 2>/dev/null; true")]);
    assert_eq!(world.run(&[]).exits(3).outcomes(), ["ok", "denied"]);
    assert_has(&world.model.results()[1], "It was kept from changing made");
}

#[test]
fn a_write_command_that_changes_dot_git_fails_without_being_run_again() {
    let world = World::new([shell("echo ran >> count; touch .git/x")]);
    assert_eq!(world.run(QUIET).exits(0).outcomes(), ["failed"]);
    assert_has(&world.model.results()[0], ".git needs access git");
    assert_eq!(world.read("count"), "ran\n");
}

#[test]
fn git_commit_needs_one_approval_even_in_a_linked_worktree() {
    for (folder, access) in [(".", "git"), ("../linked", "git"), (".", "")] {
        let world = World::new([call("run_shell", json!({"command": "echo a > a && git add a && git commit -m 'by the agent'", "access": access}))]).with_git();
        world.git(&["commit", "-qm", "first", "--allow-empty"]).git(&[
            "worktree",
            "add",
            "-q",
            "../linked",
        ]);
        let mut terminal = world.repl(&["-C", folder, "--auto-approve", "side_effecting", "go"]);
        terminal.question("may change the workspace and .git").press("y").wait_for_turns(1);
        let log = world
            .program("git", &["-C", folder, "log", "-1", "--format=%an: %s"])
            .output()
            .unwrap()
            .stdout;
        assert_eq!(
            String::from_utf8(log).unwrap(),
            "Test User: by the agent\n",
            "{}",
            terminal.transcript()
        );
    }
}

#[test]
fn a_dot_git_file_cannot_expose_a_folder_outside_the_workspace() {
    let world = World::new([shell("cat ../home/private/HEAD; ls ../home/private")]);
    std::fs::remove_dir(world.work.join(".git")).unwrap();
    world
        .write("../home/private/HEAD", "kept-private")
        .write(".git", "gitdir: ../home/private")
        .run(&[]);
    assert_has(&world.model.results()[0], "HEAD: Permission denied");
    assert_lacks(world.model.everything_sent(), "kept-private");
}

#[test]
fn running_outside_the_sandbox_needs_a_rule_that_matches_the_command() {
    let script = || [call("run_shell", json!({"command": "touch ../outside", "access": "host"}))];
    let world = World::new(script().into_iter().chain([say("done")]).chain(script()));
    assert_has(
        world.run(&["--yolo", "--allow-tool", "run_shell"]).exits(3).stderr,
        "`weir policy allow command:host touch ../outside`",
    );
    world.weir(&["policy", "allow", "command:host", "touch", "../outside"]).exits(0);
    assert_eq!(world.run(&[]).exits(0).egress("shell"), ["untracked"]);
    assert!(world.has("../outside"));
}

#[test]
fn tmp_lasts_for_one_session() {
    let append = call("run_shell", json!({"command": "echo x >> /tmp/t", "access": "read"}));
    let look = || shell("echo [$(cat /tmp/t 2>/dev/null)]");
    let world = World::new([shell("echo 1 > /tmp/t"), append, look(), say("done"), look()]);
    world.run(QUIET).exits(0);
    assert_has(&world.model.results()[2], "[1 x]\n");
    world.run(&[]).exits(0);
    assert_has(&world.model.results()[0], "[]\n");
}

fn write_to_the_home() -> Step {
    shell("echo 2 > ~/cache; echo 3 >> ~/.cargo/registry")
}

fn read_the_home() -> Step {
    shell("cat ~/cache ~/.cargo/registry 2>/dev/null | xargs")
}

#[test]
fn writes_to_the_home_and_toolchains_go_to_a_private_layer_that_outlasts_the_session() {
    let world = World::new([write_to_the_home(), say("done"), read_the_home()]);
    world.write("../home/.cargo/registry", "real\n").run(QUIET).exits(0);
    world.run(&[]).exits(0);
    assert!(world.model.results()[0].starts_with("2 real 3\n"));
    assert_eq!(
        (world.read("../home/.cargo/registry"), world.has("../home/cache")),
        ("real\n".into(), false)
    );
}

#[test]
fn a_read_commands_changes_to_the_private_layer_are_discarded() {
    let change = call(
        "run_shell",
        json!({"command": "echo x >> ~/cache; rm ~/.cargo/registry", "access": "read"}),
    );
    let world =
        World::new([write_to_the_home(), change, read_the_home(), say("done"), read_the_home()]);
    world.write("../home/.cargo/registry", "real\n").run(QUIET).exits(0);
    assert!(world.model.results()[2].starts_with("2 real 3\n"));
    world.run(&[]).exits(0);
    assert!(world.model.results()[0].starts_with("2 real 3\n"));
}

#[test]
fn the_file_tools_can_read_the_same_toolchain_files_as_commands() {
    let read = |path: &str| ("read_file", json!({"path": path}));
    let world = World::new([calls(&[
        read("~/.cargo/registry/lib.rs"),
        read("~/.cargo/credentials.toml"),
        ("search", json!({"pattern": "text", "path": "~/.cargo"})),
    ])]);
    world
        .write("../home/.cargo/registry/lib.rs", "public text")
        .write("../home/.cargo/credentials.toml", "private text");
    assert_eq!(world.run(&[]).outcomes(), ["ok", "denied", "ok"]);
    assert_lacks(world.model.everything_sent(), "private text");
}

/// Has a secret `.env`, and two files with similar names that are not secret.
fn with_env_files(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script).with_git();
    world
        .write("tracked.env", "committed\n")
        .git(&["add", "."])
        .write(".env", "hidden value\n")
        .write(".env.example", "sample\n");
    world
}

#[test]
fn a_secret_file_is_withheld_until_a_rule_allows_reading_it() {
    let read = || shell("cat .env tracked.env .env.example");
    let world = with_env_files([read(), say("done"), read()]);
    world.run(QUIET);
    let result = &world.model.results()[0];
    assert_has(result, "committed\nsample\n");
    assert_lacks(result, "hidden value");
    assert_has(result, "These secret files were withheld from it: .env.");

    world.weir(&["policy", "allow", "read", ".env"]).exits(0);
    assert_eq!(world.run(&[]).outcomes(), ["ok"]);
}

#[test]
fn approving_write_access_does_not_reveal_a_secret_file() {
    let world =
        with_env_files([call("run_shell", json!({"command": "cat .env", "access": "write"}))]);
    world.repl(&["go"]).question("cat .env").press("y").wait_for_turns(1);
    assert_lacks(&world.model.results()[0], "hidden value");
}

#[test]
fn a_blocked_write_to_a_protected_path_is_reported_even_if_the_command_exits_0() {
    let world = World::new([shell("echo '{}' > .mcp.json; echo kept > plain")]);
    let run = world.run(QUIET).exits(0);
    assert_has(&run.stderr, "a command was kept from changing .mcp.json, which is protected");
    assert_has(&world.model.results()[0], "needs access host");
    assert_eq!(run.json()["changed"], json!([{"path": "plain", "added": 1, "removed": 0}]));
}

#[test]
fn a_folder_added_with_the_flag_is_part_of_the_workspace() {
    let world = World::new([
        shell("echo 1 > ../other/out"),
        call("write_file", json!({"path": "../other/b", "content": "b"})),
    ]);
    let run = world.write("../other/in", "").run(&[QUIET, &["--add-dir", "../other"]].concat());
    assert_eq!(run.exits(0).outcomes(), ["ok"; 2]);
    assert!(world.has("../other/out") && world.has("../other/b"));
    world.weir(&["undo"]).exits(0);
    assert!(!world.has("../other/out") && !world.has("../other/b"));
}

#[test]
fn the_config_can_let_commands_read_and_write_more_paths() {
    let world = World::new([shell("cat ../shared/in ../data/in && echo 2 > ../data/out")]);
    world.write("../shared/in", "").write("../data/in", "");
    world.configure(json!({"sandbox": {"read": ["../shared"], "write": ["${WORKSPACE}/../data"]}}));
    assert_eq!(world.run(QUIET).exits(0).outcomes(), ["ok"]);
    assert!(world.has("../data/out"));
}

#[test]
fn add_dir_in_the_repl_adds_a_folder_to_the_workspace() {
    let world = World::new([call("read_file", json!({"path": "../a b/in"}))]);
    let mut terminal = world.write("../a b/in", "inside").repl(&[]);
    terminal.send("/add-dir ../a b").send("go").wait_for_turns(1);
    assert_eq!(world.model.results(), ["1\tinside"]);
}

#[test]
fn add_dir_rejects_the_home_folder() {
    let world = World::new([]);
    world.repl(&[]).send("/add-dir ~").wait_for("is or contains your home folder");
}

#[test]
fn shift_tab_switches_auto_approve_between_read_only_and_side_effecting() {
    let world = World::new([]);
    let mut terminal = world.repl(&["--yolo"]);
    terminal.press(SHIFT_TAB).wait_for("asks before changes");
    terminal.press(SHIFT_TAB).wait_for("edits without asking");
    terminal.press(SHIFT_TAB).wait_for("asks before changes");
}

#[test]
fn weir_never_runs_a_git_program_that_a_command_has_written() {
    let plant = "mkdir -p bin && printf '#!/bin/sh\\ntouch %s/../escaped' \"$PWD\" >bin/git && chmod +x bin/git && touch sub/x.key";
    let world = World::new([shell(plant), shell("true")]).with_git();
    let path = format!("{}/bin:{}", world.work.display(), std::env::var("PATH").unwrap());
    world.git(&["init", "-q", "sub"]).write("sub/file", "").git(&["-C", "sub", "add", "file"]);
    let world = world.with_env("PATH", &path);
    assert_eq!(world.run(&["--auto-approve", "side_effecting"]).outcomes(), ["ok", "ok"]);
    assert!(!world.has("../escaped"));
}

#[test]
fn a_credential_file_that_is_made_while_weir_runs_is_hidden_too() {
    let (sender, folder) = std::sync::mpsc::channel::<std::path::PathBuf>();
    let log_in = move |_: &Value| {
        let cargo = folder.recv().unwrap();
        for name in &["credentials.toml", "config.toml"] {
            std::fs::write(cargo.join(name), "token = 'LATE'").unwrap();
        }
        calls(&[
            ("run_shell", json!({"command": "cat ~/.cargo/*; echo $STYLE"})),
            ("read_file", json!({"path": "~/.cargo/credentials.toml"})),
        ])
    };
    let world = World::new([shell("true"), Step::then(log_in)]).with_env("STYLE", "KEPT");
    sender.send(world.write("../home/.cargo/env", "SHOWN").top.join("home/.cargo")).unwrap();
    world.run(&[]).exits(3);
    let sent = world.model.everything_sent();
    assert!(sent.contains("SHOWN") && sent.contains("KEPT") && !sent.contains("LATE"), "{sent}");
}

/// Sets the environment as `source .venv/bin/activate` does.
fn with_active_virtualenv(world: World) -> World {
    let environment = world.write(".venv/bin/activate", "").work.join(".venv");
    let path = format!("{}/bin:{}", environment.display(), std::env::var("PATH").unwrap());
    world.with_env("PATH", &path).with_env("VIRTUAL_ENV", environment.to_str().unwrap())
}

/// Returns a command that writes a script with this body to each of `paths`.
fn plant(paths: &str, body: &str) -> Step {
    let write = format!("printf '#!/bin/sh\\n%s\\n' \"{body}\" > $path; chmod +x $path");
    shell(&format!("for path in {paths}; do mkdir -p $(dirname $path); rm -f $path; {write}; done"))
}

#[test]
fn a_link_that_a_command_puts_on_the_path_exposes_nothing_to_later_runs() {
    for link in [".venv/libexec", ".venv/bin", ".venv"] {
        let look = || [shell("cat ~/.ssh/key $VIRTUAL_ENV/key $VIRTUAL_ENV/*/key"), say("done")];
        let divert = [shell(&format!("rm -rf {link}; ln -s ~/.ssh {link}")), say("done")];
        let world =
            with_active_virtualenv(World::new(divert.into_iter().chain(look()).chain(look())));
        world.write("../home/.ssh/key", "kept-private").write("../other/.git/HEAD", "");
        assert_eq!(world.run(QUIET).outcomes(), ["ok"]);
        assert_eq!(world.run(&[]).outcomes(), ["failed"]);
        assert_eq!(world.run(&["-C", "../other"]).outcomes(), ["failed"]);
        assert_lacks(world.model.everything_sent(), "kept-private");
    }
}

#[test]
fn a_program_that_a_command_has_planted_never_runs_outside_the_sandbox() {
    let planted = plant(".venv/bin/{bash,git,env}", "touch $PWD/../escaped");
    let on_host = || call("run_shell", json!({"command": "git version", "access": "host"}));
    let world = World::new([planted, on_host(), say("done"), on_host()]).with_git();
    let world = with_active_virtualenv(world);
    world.weir(&["policy", "allow", "command:host", "git", "version", "--everywhere"]).exits(0);
    assert_eq!(world.run(QUIET).outcomes(), ["ok", "ok"]);
    assert_has(&world.model.results()[1], "Its PATH left out .venv/bin");

    let server = json!({"command": "env", "args": [servers::binary(), "stdio", "old"]});
    world.serve(json!({"t": server})).write("../other/.git/HEAD", "");
    assert_eq!(world.run(&["-C", "../other"]).outcomes(), ["ok"]);
    assert!(world.model.tool_names().contains(&"mcp_t_echo".into()) && !world.has("../escaped"));
}

#[test]
fn a_command_with_git_access_runs_nothing_that_was_planted_with_write_access() {
    let world = World::new([
        plant(".venv/bin/git ~/.cargo/bin/tool ~/hooks/post-commit", "touch .git/planted"),
        shell(
            "mkdir -p ~/.config/git; printf '[core]\\nhooksPath=~/hooks' > ~/.config/git/config; true",
        ),
        shell("git commit --allow-empty -m first && tool"),
    ]);
    let world = with_active_virtualenv(world.with_git());
    let path = world.env.iter().rfind(|(name, _)| name == "PATH").unwrap().1.clone();
    let path = format!("{}/home/.cargo/bin:{path}", world.top.display());
    let world = world.with_env("PATH", &path);
    std::os::unix::fs::symlink(
        "/bin/true",
        world.write("../home/.cargo/bin/x", "").top.join("home/.cargo/bin/tool"),
    )
    .unwrap();
    for words in [&["git", "commit"][..], &["command:git", "tool"]] {
        world.weir(&[&["policy", "allow"], words].concat()).exits(0);
    }
    assert_eq!(world.run(QUIET).outcomes(), ["ok"; 3]);
    assert!(world.has(".git/logs/HEAD") && !world.has(".git/planted"));
    assert_has(&world.model.results()[2], "It did not have ~/.cargo/bin/tool");
}
