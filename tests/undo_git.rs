//! Commits, branches, the stash and the index: in the receipt, and taken back.

use crate::support::*;

/// Two commits on `main`, one more on `feature`, a stash, and a change that is not staged.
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

/// All that a user would ask git, and the files.
fn state(world: &World) -> (Vec<String>, Vec<String>) {
    let questions = [
        "for-each-ref",
        "status --short --branch",
        "log --all --patch",
        "stash list --patch",
        "reflog",
    ];
    git(world, "fsck --no-dangling");
    (questions.map(|words| git(world, words)).into(), world.tree())
}

#[test]
fn whatever_git_did_is_undone_and_redone_though_the_user_has_looked_at_it_since() {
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
        // A newer time makes `git status` write the index anew.
        world.write("a", world.read("a"));
        let after = state(&world);
        assert_ne!(after, before);
        world.weir(&["undo"]).exits(0);
        assert_eq!(state(&world), before, "after undoing {command}");
        world.weir(&["undo", "--redo"]).exits(0);
        assert_eq!(state(&world), after, "after redoing {command}");
    }
}

#[test]
fn the_receipt_names_commits_branch_moves_and_pushes() {
    let local = "git commit -qam 'Fix it' && git branch -qD feature && git branch -q old HEAD~ && git stash clear";
    let push = call("run_shell", json!({"command": "git push -q origin main", "access": "host"}));
    let world = with_history([shell(local), push]);
    git(&world, "init -q --bare ../remote");
    git(&world, "remote add origin ../remote");
    world.weir(&["policy", "allow", "command:host", "git", "push"]).exits(0);
    let run = world.run(&["--yolo"]).exits(0);
    let [new, old] =
        ["HEAD", "old"].map(|name| git(&world, &format!("rev-parse {name}"))[..7].to_owned());
    let news = [
        "deleted branch feature".to_owned(),
        format!("commit {new} on main: Fix it"),
        format!("made branch old at {old}"),
        format!("pushed {new} to origin/main"),
        "the stash has 0 changes in place of 1".to_owned(),
    ];
    let listed = news
        .iter()
        .map(|note| json!({"path": ".git", "added": 0, "removed": 0, "kind": "git", "note": note}));
    assert_eq!(run.json()["changed"], Value::from_iter(listed));
    assert_has(&run.stderr, &format!("git: {}\n", news[1]));

    world.weir(&["undo"]).exits(0);
    assert_eq!(
        [git(&world, "rev-parse --short=7 main"), git(&world, "rev-parse --short=7 origin/main")],
        [old + "\n", new + "\n"]
    );
}

#[test]
fn a_commit_of_the_users_since_is_not_lost_unasked_and_a_branch_of_theirs_stays_whole() {
    let world = with_history([shell("echo new > d; git add -A; git commit -qm agent")]);
    world.run(&["--yolo"]).exits(0);
    git(&world, "branch mine");
    world.weir(&["undo"]).exits(0);
    assert_eq!(git(&world, "show mine:d"), "new\n");

    world.weir(&["undo", "--redo"]).exits(0);
    git(&world, "commit -q --allow-empty -m user");
    assert_has(world.weir(&["undo"]).exits(3).stdout, ": .git (branch main)\n");
    world.weir(&["undo", "--keep"]).exits(0);
    assert_eq!(
        (git(&world, "log -1 --format=%s"), git(&world, "status --short")),
        ("user\n".into(), " D d\n".into())
    );
}

#[test]
fn looking_at_a_repository_is_no_change() {
    let world = with_history([shell("git status; git diff")]);
    world.write("a", world.read("a"));
    assert_eq!(world.run(&["--yolo"]).exits(0).json()["changed"], json!([]));
    assert_has(world.weir(&["undo"]).exits(0).stdout, "nothing to undo");
}

#[test]
fn a_comparison_does_not_copy_what_git_has_until_it_changes() {
    let world = with_history([shell("echo new > changed")]);
    world.write("changed", "as committed").write("untouched", "only in git").git(&["add", "."]);
    world.run(&["--yolo", "--no-sandbox"]).exits(0);
    assert!(world.state_files("projects").iter().all(|file| world.read(file) != "only in git"));
    world.weir(&["undo", "--force"]).exits(0);
    assert_eq!(world.read("changed"), "as committed");
}

#[test]
fn a_branch_that_the_user_has_checked_out_since_is_asked_about() {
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
fn a_branch_that_moves_is_named_though_it_is_packed_and_its_log_is_emptied() {
    let command =
        "git branch -qf feature main && git reflog expire --expire=now --all && git gc -q";
    let receipt = with_history([shell(command)]).run(&["--yolo"]).exits(0).stderr;
    assert_has(&receipt, "git: moved branch feature from ");
    assert!(!receipt.contains("branch main"), "{receipt}");
}

#[test]
fn a_commit_whose_branch_was_packed_since_is_not_said_to_be_undone() {
    let world = with_history([shell("git commit -qam wip")]);
    git(&world, "pack-refs --all");
    world.run(&["--yolo"]).exits(0);
    git(&world, "pack-refs --all");
    assert_has(world.weir(&["undo"]).exits(3).stdout, ": .git (branch main)\n");
    assert_has(world.weir(&["undo", "--force"]).exits(0).stdout, "git has packed its refs");
    assert_eq!(git(&world, "status --short"), "");
}

#[test]
fn stashing_is_not_said_to_have_been_kept_from_anything() {
    let world = with_history([shell("git stash -q")]);
    world.run(&["--yolo"]).exits(0);
    assert_eq!(world.model.results(), ["[exit code 0; access git]"]);
}
