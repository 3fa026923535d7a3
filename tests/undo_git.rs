//! Changes to commits, branches, the stash and the index appear in the receipt and can be undone.

use crate::support::*;

/// Has two commits on `main`, one more on `feature`, a stash, and a change that is not staged.
fn with_history(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script).with_git();
    git(&world, "checkout -qb main");
    for (file, content) in [("a", "1\n"), ("b", "1\n")] {
        world.write(file, content).git(&["add", "."]).git(&["commit", "-qm", file]);
    }
    git(&world, "checkout -qb feature HEAD~");
    world.write("c", "1\n").git(&["add", "."]).git(&["commit", "-qm", "unpushed"]);
    git(&world, "checkout -q main");
    world.write("a", "stashed\n").git(&["stash", "-q"]).write("b", "2\n");
    world
}

fn git(world: &World, words: &str) -> String {
    let output = world.program("git", &Vec::from_iter(words.split(' '))).output().unwrap();
    world::Run::from(output).exits(0).stdout
}

/// Returns what git reports about the repository, and the workspace's tree.
fn state(world: &World) -> (Vec<String>, Vec<String>) {
    let queries = [
        "for-each-ref",
        "status --short --branch",
        "log --all --patch",
        "stash list --patch",
        "reflog",
    ];
    git(world, "fsck --no-dangling");
    (queries.map(|words| git(world, words)).into(), world.tree())
}

#[test]
fn git_changes_are_undone_and_redone_even_after_the_user_has_run_git_status() {
    for command in [
        "git commit -qam wip",
        "git add -A",
        "git stash -q && git checkout -q feature && git rebase -q main",
        "git branch -qD feature && git stash clear && git reflog expire --expire=now --all && git gc -q --prune=now",
        "git reset -q --hard HEAD~ && git tag v1",
    ] {
        let world = with_history([shell(command)]);
        let before = state(&world);
        assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok"], "{:?}", world.model.results());
        // A newer time makes `git status` rewrite the index.
        world.write("a", world.read("a"));
        let after = state(&world);
        assert_ne!(after, before);
        world.weir(&["undo"]).exits(0);
        assert_eq!(state(&world), before, "after undoing {command}");
        world.weir(&["undo", "--redo"]).exits(0);
        assert_eq!(state(&world), after, "after redoing {command}");
    }
}

/// Runs a turn that commits, changes branches, clears the stash and pushes.
fn after_a_commit_and_a_push() -> (World, world::Run) {
    let local = "git commit -qam 'Fix it' && git branch -qD feature && git branch -q old HEAD~ && git stash clear";
    let push = call("run_shell", json!({"command": "git push -q origin main", "access": "host"}));
    let world = with_history([shell(local), push]);
    git(&world, "init -q --bare ../remote");
    git(&world, "remote add origin ../remote");
    world.weir(&["policy", "allow", "command:host", "git", "push"]).exits(0);
    let run = world.run(&["--yolo"]).exits(0);
    (world, run)
}

fn short_id(world: &World, name: &str) -> String {
    git(world, &format!("rev-parse {name}"))[..7].to_owned()
}

#[test]
fn the_receipt_lists_commits_branch_changes_and_pushes() {
    let (world, run) = after_a_commit_and_a_push();
    let [new, old] = ["HEAD", "old"].map(|name| short_id(&world, name));
    let notes = [
        "deleted branch feature".to_owned(),
        format!("commit {new} on main: Fix it"),
        format!("made branch old at {old}"),
        format!("pushed {new} to origin/main"),
        "the stash has 0 changes in place of 1".to_owned(),
    ];
    let listed = notes
        .iter()
        .map(|note| json!({"path": ".git", "added": 0, "removed": 0, "kind": "git", "note": note}));
    assert_eq!(run.json()["changed"], Value::from_iter(listed));
    assert_has(&run.stderr, &format!("git: {}\n", notes[1]));
}

#[test]
fn undoing_a_pushed_commit_leaves_the_remote_tracking_branch_alone() {
    let (world, _) = after_a_commit_and_a_push();
    let [new, old] = ["HEAD", "old"].map(|name| short_id(&world, name));
    world.weir(&["undo"]).exits(0);
    assert_eq!(["main", "origin/main"].map(|name| short_id(&world, name)), [old, new]);
}

fn after_the_agents_commit() -> World {
    let world = with_history([shell("echo new > d; git add -A; git commit -qm agent")]);
    world.run(&["--yolo"]).exits(0);
    world
}

#[test]
fn a_branch_that_the_user_made_from_the_agents_commit_survives_undo() {
    let world = after_the_agents_commit();
    git(&world, "branch mine");
    world.weir(&["undo"]).exits(0);
    assert_eq!(git(&world, "show mine:d"), "new\n");
    world.weir(&["undo", "--redo"]).exits(0);
}

#[test]
fn undo_asks_before_it_drops_a_later_commit_of_the_users() {
    let world = after_the_agents_commit();
    git(&world, "commit -q --allow-empty -m user");
    assert_has(world.weir(&["undo"]).exits(3).stdout, ": .git (branch main)\n");
    world.weir(&["undo", "--keep"]).exits(0);
    assert_eq!(
        (git(&world, "log -1 --format=%s"), git(&world, "status --short")),
        ("user\n".into(), " D d\n".into())
    );
}

#[test]
fn git_status_and_git_diff_do_not_count_as_changes() {
    let world = with_history([shell("git status; git diff")]);
    world.write("a", world.read("a"));
    assert_eq!(world.run(&["--yolo"]).exits(0).json()["changed"], json!([]));
    assert_has(world.weir(&["undo"]).exits(0).stdout, "nothing to undo");
}

#[test]
fn without_the_sandbox_a_file_that_git_has_is_not_copied_until_it_changes() {
    let world = with_history([shell("echo new > changed")]);
    world.write("changed", "as committed").write("untouched", "only in git").git(&["add", "."]);
    world.run(&["--yolo", "--no-sandbox"]).exits(0);
    assert!(world.state_files("projects").iter().all(|file| world.read(file) != "only in git"));
    world.weir(&["undo", "--force"]).exits(0);
    assert_eq!(world.read("changed"), "as committed");
}

#[test]
fn undo_asks_before_it_removes_a_branch_that_the_user_has_checked_out() {
    for (command, words) in [
        ("git branch made", "switch -q made"),
        ("git branch made", "worktree add -q ../other made"),
        ("git branch made; git pack-refs --all", "switch -q made"),
    ] {
        let world = with_history([shell(command)]);
        world.run(&["--yolo"]).exits(0);
        git(&world, words);
        assert_has(world.weir(&["undo"]).exits(3).stdout, ": .git (branch made)\n");
    }
}

#[test]
fn the_receipt_lists_a_moved_branch_even_if_it_is_packed_and_has_no_reflog() {
    let command =
        "git branch -qf feature main && git reflog expire --expire=now --all && git gc -q";
    let receipt = with_history([shell(command)]).run(&["--yolo"]).exits(0).stderr;
    assert_has(&receipt, "git: moved branch feature from ");
    assert!(!receipt.contains("branch main"), "{receipt}");
}

#[test]
fn undo_reports_that_it_cannot_move_a_branch_that_was_packed_since() {
    let world = with_history([shell("git commit -qam wip")]);
    git(&world, "pack-refs --all");
    world.run(&["--yolo"]).exits(0);
    git(&world, "pack-refs --all");
    assert_has(world.weir(&["undo"]).exits(3).stdout, ": .git (branch main)\n");
    assert_has(world.weir(&["undo", "--force"]).exits(0).stdout, "git has packed its refs");
    assert_eq!(git(&world, "status --short"), "");
}

#[test]
fn git_stash_gets_no_note_about_blocked_writes() {
    let world = with_history([shell("git stash -q")]);
    world.run(&["--yolo"]).exits(0);
    assert_eq!(world.model.results(), ["[exit code 0; access git]"]);
}
