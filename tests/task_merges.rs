//! Applying, updating and dropping tasks, and choosing among attempts.

use std::{fs, os::unix::fs::symlink};

use crate::support::{tasks::writing, *};

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n";

/// A project in which the task `t` has run `command`, and whose model goes on with `later`.
fn after_task(command: &str, later: impl IntoIterator<Item = Step>) -> World {
    let world = World::new([writing(command), say("Done.")].into_iter().chain(later)).with_git();
    world
        .write(".gitignore", "*.log\n")
        .write("a", LINES)
        .write("b", "b\n")
        .write("folder/c", "c\n")
        .commit();
    assert_eq!(world.in_task("t").exits(0).outcomes(), ["ok"]);
    world
}

#[test]
fn applying_merges_with_the_users_later_edits_and_one_undo_takes_it_back() {
    let world = after_task(
        "set -e; sed -i s/1/task/ a; chmod +x b; rm -r folder; echo file > folder; mkdir -p x/y; printf '\\0\\377' > x/y/binary; ln -s a link",
        [],
    );
    world.write("a", LINES.replace('7', "user")).write("b", "user\n");
    let (before, index) = (world.tree(), fs::read(world.work.join(".git/index")).unwrap());
    assert_has(world.weir(&["tasks", "diff", "t"]).stdout, "1 + task");
    world.weir(&["tasks", "apply", "t"]).exits(0);
    assert_eq!(
        [world.read("link"), world.read("b"), world.read("folder")],
        ["task\n2\n3\n4\n5\n6\nuser\n", "user\n", "file\n"]
    );
    assert_has(world.tree().concat(), "\"b\" 100755");
    assert_eq!(fs::read(world.work.join("x/y/binary")).unwrap(), [0, 255]);
    assert_eq!(fs::read(world.work.join(".git/index")).unwrap(), index);
    let applied = world.tree();
    assert_has(world.weir(&["undo"]).exits(0).stdout, "apply task t");
    assert_eq!(world.tree(), before);
    world.weir(&["tasks", "apply", "t"]).exits(0);
    assert_eq!(world.tree(), applied);
}

#[test]
fn a_conflict_of_any_kind_changes_nothing() {
    let world = after_task("sed -i s/4/task/ a; rm b; echo task > folder/d; echo task > clean", []);
    world.write("a", LINES.replace('4', "user")).write("b", "user\n");
    fs::rename(world.work.join("folder"), world.top.join("elsewhere")).unwrap();
    symlink(world.top.join("elsewhere"), world.work.join("folder")).unwrap();
    let before = world.everything();
    let said = world.weir(&["tasks", "apply", "t"]).exits(1).stdout;
    for conflict in [
        "a: both have changed the same lines",
        "b: the user has changed it",
        "folder/d: one side has a folder",
    ] {
        assert_has(&said, conflict);
    }
    assert_eq!(world.everything(), before);
    assert!(!world.has("../elsewhere/d"));
}

#[test]
fn a_file_that_cannot_be_saved_for_undo_takes_back_the_others() {
    let world = after_task("echo task > a; echo task > z", []);
    let copy = world.copy_of("t");
    world.write("z", vec![b'x'; 3 << 20]).weir(&["tasks", "update", "t"]).exits(0);
    world.write(copy.join("z"), "task\n").configure(json!({"storage": {"budget": "1MiB"}}));
    let before = world.tree();
    assert_has(world.weir(&["tasks", "apply", "t"]).exits(1).stderr, "Nothing was changed");
    assert_eq!(world.tree(), before);
}

#[test]
fn an_update_gives_the_task_the_conflict_and_applying_waits_until_it_is_resolved() {
    let world = after_task("sed -i s/4/task/ a", [writing("cat a b; echo both > a")]);
    world.write("a", LINES.replace('4', "user")).write("b", "later\n");
    assert_has(world.weir(&["tasks", "update", "t"]).exits(0).stdout, "weir --worktree t -c");
    assert_has(world.weir(&["tasks", "apply", "t"]).exits(1).stdout, "still has conflict markers");
    world.run(&["--yolo", "--worktree", "t", "-c"]).exits(0);
    assert_has(&world.model.results()[1], "<<<<<<< the user's version\nuser\n=======\ntask\n");
    assert_has(&world.model.results()[1], "later");
    assert_has(world.weir(&["tasks", "apply", "t"]).exits(0).stdout, "Applied task t: a\n");
    assert_eq!(world.read("a"), "both\n");
}

#[test]
fn a_task_that_goes_on_after_being_applied_can_change_the_same_lines_again() {
    let world = after_task("echo first > a; echo new > new", [writing("echo second > a; rm new")]);
    world.weir(&["tasks", "apply", "t"]).exits(0);
    world.in_task("t").exits(0);
    world.weir(&["tasks", "apply", "t"]).exits(0);
    assert_eq!((world.read("a"), world.has("new")), ("second\n".into(), false));
}

#[test]
fn dropping_needs_force_until_the_work_is_in_the_users_files() {
    let world = after_task("echo task > a", []);
    let copy = world.copy_of("t");
    assert_has(world.weir(&["tasks", "drop", "t"]).exits(3).stdout, "loses its changes to a");
    world.weir(&["tasks", "apply", "t"]).exits(0);
    world.weir(&["undo"]).exits(0);
    world.weir(&["tasks", "drop", "t"]).exits(3);
    world.weir(&["undo", "--redo"]).exits(0);
    world.weir(&["tasks", "drop", "t"]).exits(0);
    assert!(world.tasks().is_empty() && !copy.exists());
}

#[test]
fn a_stash_in_a_submodule_or_a_nested_repository_keeps_a_task_from_being_dropped() {
    let command =
        "for folder in api libs/part; do echo work > $folder/new; git -C $folder stash -qu; done";
    let stash = call("run_shell", json!({"command": command, "access": "git"}));
    let world = World::new([stash, say("Done."), say("Nothing to do.")]).with_git();
    world.write("api/a", "a\n").git(&["-C", "api", "init", "-q"]).git(&["-C", "api", "add", "a"]);
    world.git(&["-C", "api", "commit", "-qm", "Start"]);
    world.git(&[
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "-q",
        "./api",
        "libs/part",
    ]);
    assert_eq!(world.in_task("t").exits(0).outcomes(), ["ok"]);
    assert_has(
        world.weir(&["tasks", "drop", "t"]).exits(3).stdout,
        "loses its commits in api: stash; its commits in libs/part: stash",
    );
    world.in_task("idle").exits(0);
    world.weir(&["tasks", "drop", "idle"]).exits(0);
}

#[test]
fn dropping_asks_only_about_git_work_that_the_users_repository_lacks() {
    for (command, lost) in [
        ("echo x > a; git stash -q; git stash drop; git reset --hard; git gc -q", None),
        ("git checkout -qb other; git checkout -q -; git -C nested.log status", None),
        ("git tag -am Notes v1; git pack-refs --all", Some("its tags: v1")),
        ("git tag light", Some("its tags: light")),
        ("echo x > a; git add a; echo a > a", Some("its staged versions: a")),
        ("echo x > new; git add new; rm new", Some("its staged versions: new")),
        ("git rm -q --cached a; git add -N a", None),
        ("git checkout -q --detach; git commit -qm New --allow-empty", Some("its commits: HEAD")),
        (
            "cd nested.log; git checkout -qb b; git commit -qm New --allow-empty",
            Some("nested.log: b"),
        ),
    ] {
        let arguments = json!({"command": format!("set -e; {command}"), "access": "git"});
        let world = World::new([call("run_shell", arguments)]).with_git();
        world
            .write(".gitignore", "*.log\n")
            .write("a", "a\n")
            .write("nested.log/n", "n\n")
            .commit();
        for arguments in [["init", "-q"], ["add", "n"], ["commit", "-qmStart"]] {
            world.git(&[&["-C", "nested.log"], &arguments[..]].concat());
        }
        assert_eq!(world.in_task("t").exits(0).outcomes(), ["ok"], "{command}");
        let dropped = world.weir(&["tasks", "drop", "t"]);
        match lost {
            Some(lost) => assert_has(dropped.exits(3).stdout, lost),
            None => drop(dropped.exits(0)),
        }
    }
}

#[test]
fn ignored_files_are_named_but_not_applied_and_keep_a_task_from_being_dropped() {
    let world = after_task("echo task > a; echo result > run.log", []);
    assert_has(
        world.weir(&["tasks", "apply", "t"]).exits(0).stdout,
        "not applied: its changes to ignored files: run.log",
    );
    assert!(!world.has("run.log"));
    world.weir(&["tasks", "drop", "t"]).exits(3);
    world.weir(&["tasks", "drop", "t", "--force"]).exits(0);
}

#[test]
fn a_path_that_has_become_protected_is_not_applied() {
    let world = after_task("mkdir hooks; echo task > hooks/pre-commit; echo task > a", []);
    world.git(&["config", "core.hooksPath", "hooks"]);
    assert_has(
        world.weir(&["tasks", "apply", "t"]).exits(0).stdout,
        "protected files: hooks/pre-commit",
    );
    assert_eq!((world.read("a"), world.has("hooks")), ("task\n".into(), false));
}

fn apply(world: &World) -> String {
    world.weir(&["tasks", "apply", "t"]).exits(0).stdout
}

/// A project with ignored and untracked files, in which the task `t` has taken one step.
fn with_ignored_files(step: Step) -> World {
    let world = World::new([step, say("Done.")]).with_git();
    world.write(".gitignore", "local/\nnode_modules\ntarget\nsettings\n").commit();
    world.write("notes.txt", "notes\n").write("settings", "old\n");
    world.write("node_modules/p/i", "package\n").write("node_modules/p/j", "other\n");
    world.write("target/web/node_modules/q", "built\n");
    world.write("target/CACHEDIR.TAG", "").write("local/big", vec![b'x'; 300_000]);
    assert_eq!(world.in_task("t").exits(0).outcomes(), ["ok"]);
    world
}

#[test]
fn ignored_files_that_a_task_moved_or_changed_are_named_whatever_their_times() {
    for (command, named) in [
        ("mv notes.txt local/", "local/notes.txt"),
        ("mv local/big local/moved", "local/big, local/moved"),
        ("echo new > settings; touch -d 2001-01-01 settings", "settings"),
        ("touch $(seq -f local/%g 21)", "21 files in local"),
    ] {
        let world = with_ignored_files(writing(command));
        assert_has(apply(&world), &format!("its changes to ignored files: {named}\n"));
        world.weir(&["tasks", "drop", "t"]).exits(3);
    }
}

#[test]
fn a_source_file_that_a_task_moved_into_build_output_or_git_data_is_named() {
    for (folder, access) in [("target", "write"), (".git", "git")] {
        let command = format!("mv notes.txt {folder}/");
        let world =
            with_ignored_files(call("run_shell", json!({"command": command, "access": access})));
        assert_has(apply(&world), &format!("{folder}/notes.txt"));
        world.weir(&["tasks", "drop", "t"]).exits(3);
    }
}

#[test]
fn caches_and_the_users_own_changes_to_shared_files_are_not_a_tasks_work() {
    let world = with_ignored_files(writing(
        "set -e; mkdir node_modules/.cache node_modules/p/__pycache__; touch node_modules/.cache/x node_modules/p/__pycache__/x target/x",
    ));
    world.write("local/big", "rewritten").write("node_modules/p/i", "rewritten");
    assert_has(apply(&world), "already have all the changes");
    world.weir(&["tasks", "drop", "t"]).exits(0);
}

#[test]
fn a_dependency_folder_that_a_task_changed_is_named() {
    let edit = json!({"path": "node_modules/p/i", "old": "package", "new": "patched"});
    for step in [call("edit_file", edit), writing("rm node_modules/p/j")] {
        let world = with_ignored_files(step);
        assert_has(world.weir(&["tasks"]).stdout, "only ignored files changed");
        let said = apply(&world);
        assert_has(&said, "nothing that can be applied");
        assert_has(&said, "dependency folders: node_modules\n");
        world.weir(&["tasks", "drop", "t"]).exits(3);
    }
}

#[test]
fn files_that_a_task_only_stops_ignoring_are_no_change() {
    let world = with_ignored_files(writing("echo > .gitignore"));
    world.write("settings", "user\n");
    fs::remove_file(world.work.join("local/big")).unwrap();
    fs::remove_dir_all(world.work.join("node_modules")).unwrap();
    assert_has(apply(&world), "Applied task t: .gitignore\n");
    world.weir(&["tasks", "update", "t"]).exits(0);
    assert_eq!(world.read(world.copy_of("t").join("settings")), "user\n");
    world.weir(&["tasks", "drop", "t"]).exits(0);
}

#[test]
fn an_update_hands_a_task_the_conflict_in_a_file_that_only_the_user_ignores() {
    let world = with_ignored_files(writing("echo > .gitignore; echo task > settings"));
    world.write("settings", "user\n").weir(&["tasks", "apply", "t"]).exits(1);
    world.weir(&["tasks", "update", "t"]).exits(0);
    world.write(world.copy_of("t").join("settings"), "both\n");
    apply(&world);
    assert_eq!(world.read("settings"), "both\n");
}

#[test]
fn a_tasks_change_that_git_has_reverted_is_named_and_not_applied_again() {
    let world = after_task("sed -i s/4/task/ a", [writing("echo z > z")]);
    apply(&world);
    world.commit().git(&["revert", "--no-edit", "HEAD"]).in_task("t").exits(0);
    assert_has(apply(&world), "your files no longer have: a\n");
    assert_eq!([world.read("a"), world.read("z")], [LINES, "z\n"]);
}

#[test]
fn an_undone_task_whose_checkpoint_is_pruned_is_named_and_not_applied_again() {
    let world = after_task("sed -i s/4/task/ a", []);
    apply(&world);
    world.weir(&["undo"]).exits(0);
    world.weir(&["gc", "--all"]).exits(0);
    assert_has(apply(&world), "your files no longer have: a\n");
    assert_eq!(world.read("a"), LINES);
    world.weir(&["tasks", "drop", "t"]).exits(3);
}

#[test]
fn the_users_edits_to_what_a_task_applied_are_no_conflict() {
    let world = after_task("echo task > new; sed -i s/4/task/ a", []);
    apply(&world);
    world.write("new", "task\nuser\n").write("a", LINES.replace('4', "user"));
    assert_has(apply(&world), "already have all the changes");
    world.weir(&["tasks", "drop", "t"]).exits(0);
}

#[test]
fn a_task_is_applied_again_only_where_undo_took_it_back() {
    let world = after_task("echo task > new; echo task > a", []);
    apply(&world);
    world.write("new", "task\nuser\n").weir(&["undo", "--keep"]);
    assert_has(apply(&world), "Applied task t: a\n");
    assert_eq!(world.read("new"), "task\nuser\n");
}

#[test]
fn undoing_a_tasks_second_apply_leaves_the_first_as_the_ancestor() {
    let world = after_task("echo first > a", [writing("echo second > a")]);
    apply(&world);
    world.in_task("t").exits(0);
    apply(&world);
    world.weir(&["undo"]).exits(0);
    apply(&world);
    assert_eq!(world.read("a"), "second\n");
}

#[test]
fn a_task_that_was_applied_updated_and_undone_can_be_applied_again() {
    let world = after_task("echo task > a", []);
    apply(&world);
    world.weir(&["tasks", "update", "t"]).exits(0);
    world.weir(&["undo"]).exits(0);
    assert_lacks(world.weir(&["tasks"]).stdout, "no changes");
    assert_has(world.weir(&["tasks", "diff", "t"]).stdout, "1 + task");
    assert_has(apply(&world), "Applied task t: a\n");
}

#[test]
fn a_tasks_state_follows_undo_and_redo() {
    let world = after_task("echo task > a", []);
    apply(&world);
    world.weir(&["undo"]).exits(0);
    assert_eq!(world.tasks()[0]["state"], "done");
    world.weir(&["undo", "--redo"]).exits(0);
    assert_eq!(world.tasks()[0]["state"], "applied");
}

#[test]
fn a_rule_that_is_newer_than_a_tasks_change_keeps_it_from_being_applied() {
    let world = after_task("echo task > a; echo task > folder/c", []);
    world.weir(&["policy", "deny", "write", "folder"]).exits(0);
    assert_has(apply(&world), "a rule denies writing: folder/c\n");
    assert_eq!([world.read("a"), world.read("folder/c")], ["task\n", "c\n"]);
    world.weir(&["tasks", "drop", "t"]).exits(3);
}

#[test]
fn a_folder_that_is_no_repository_can_have_tasks() {
    let world = World::new([writing("echo task >> a")]);
    fs::remove_dir(world.work.join(".git")).unwrap();
    world.write("a", "user\n").in_task("t").exits(0);
    world.weir(&["tasks", "apply", "t"]).exits(0);
    assert_eq!(world.read("a"), "user\ntask\n");
}

/// Each attempt gets one of `commands`, in whatever order they ask, and then only answers.
fn attempts(commands: &[&str]) -> World {
    let commands = std::sync::Arc::new(std::sync::Mutex::new(Vec::from_iter(
        commands.iter().map(|command| writing(command)),
    )));
    let step = |_| {
        let commands = commands.clone();
        Step::then(move |request| {
            let is_first = request["messages"]
                .as_array()
                .unwrap()
                .iter()
                .all(|message| message["role"] != "assistant");
            if is_first { commands.lock().unwrap().pop().unwrap() } else { say("Done.") }
        })
    };
    let world = World::new(Vec::from_iter((0..30).map(step)));
    world.write("a", "old\n");
    world
}

#[test]
fn headless_attempts_apply_the_smallest_change_that_passes() {
    let world =
        attempts(&["seq 9 > a; echo good >> a", "echo good > a; echo 1 > small", "echo bad > a"]);
    let run = world.run(&["--yolo", "--attempts", "3", "--check", "grep -q good a"]).exits(0);
    assert_eq!([world.read("a"), world.read("small")], ["good\n", "1\n"]);
    let attempts = run.json()["attempts"].as_array().unwrap().clone();
    let mut results = Vec::from_iter(
        attempts
            .iter()
            .map(|attempt| format!("{} {}", attempt["state"], attempt["check"]).replace('"', "")),
    );
    results.sort();
    assert_eq!(results, ["applied passed", "done failed", "done passed"]);
    world.weir(&["undo"]).exits(0);
    assert_eq!(world.read("a"), "old\n");
}

#[test]
fn headless_attempts_apply_nothing_if_none_passes() {
    let world = attempts(&["echo bad > a", "true"]);
    assert_has(
        world.run(&["--yolo", "--attempts", "2", "--check", "! grep -q bad a"]).exits(5).stderr,
        "nothing was applied",
    );
    assert_eq!(world.read("a"), "old\n");
}

#[test]
fn headless_attempts_need_a_check() {
    let world = attempts(&[]);
    assert_has(world.run(&["--attempts", "2"]).exits(2).stderr, "needs a check");
    assert!(world.tasks().is_empty());
}

#[test]
fn attempts_are_bound_by_the_flags_of_their_run() {
    let world = attempts(&["echo good > a"]);
    let run = world
        .run(&["--yolo", "--attempts", "1", "--check", "true", "--deny-tool", "run_shell"])
        .exits(1);
    assert_eq!(run.json()["attempts"][0]["change"]["files"], 0);
}

#[test]
fn a_task_has_its_size_in_the_list_after_its_apply_is_undone() {
    let world = after_task("echo task > a", []);
    for command in [&["tasks", "apply", "t"][..], &["tasks", "update", "t"], &["undo"]] {
        world.weir(command).exits(0);
    }
    assert_eq!(world.tasks()[0]["change"]["files"], 1);
}

#[test]
fn dropping_runs_no_program_that_a_tasks_repository_names_for_fetching() {
    let world = after_task("true", []);
    let (copy, marker) = (world.copy_of("t"), world.top.join("ran"));
    let copy = copy.to_str().unwrap();
    let fetcher = format!("touch {}; false", marker.display());
    for (key, value) in [
        ("remote.origin.url", &*world.top.to_string_lossy()),
        ("remote.origin.uploadpack", &fetcher),
        ("remote.origin.promisor", "true"),
    ] {
        world.git(&["-C", copy, "config", key, value]);
    }
    fs::write(format!("{copy}/.git/HEAD"), "1".repeat(40) + "\n").unwrap();
    world.weir(&["tasks", "drop", "t"]).exits(3);
    assert!(!marker.exists());
    world.program("git", &["-C", copy, "diff", "--cached"]).output().unwrap();
    assert!(marker.exists(), "git by itself does fetch");
}
