//! git behaves in the sandbox as it does in the user's shell.

use crate::support::*;

fn output_of_git(world: &World, words: &str) -> String {
    let output = world.program("git", &Vec::from_iter(words.split(' '))).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

fn with_a_commit(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::lived_in(script).with_git();
    world
        .git(&["switch", "-qc", "main"])
        .write("a", "one\n")
        .write("b", "")
        .git(&["add", "."])
        .git(&["commit", "-qm", "one"]);
    world
}

/// The branch `other` changes a plain file, a hook and an agent config.
fn with_another_branch(script: impl IntoIterator<Item = Step>) -> World {
    let world = with_a_commit(script);
    world
        .git(&["switch", "-qc", "other"])
        .write("a", "two\n")
        .write(".hooks/note", "")
        .write(".mcp.json", "{}");
    world.git(&["add", "."]).git(&["commit", "-qm", "two"]).git(&["switch", "-q", "main"]);
    world.git(&["config", "core.hooksPath", ".hooks"]);
    world
}

#[test]
fn the_users_git_config_applies_except_for_its_credentials() {
    let world = with_a_commit([
        shell("git add -A && git commit -qm two"),
        shell("git config --list; cat ~/dotfiles/*"),
    ]);
    world
        .write_script("../home/hooks/commit-msg", "echo signed off >> $1")
        .write_script("../home/tools/shout", "tr a-z A-Z");
    world.write("../home/ignores", "*.private\n").write(".gitattributes", "*.txt filter=shout\n");
    world.write(
        "../home/dotfiles/git",
        "[core]\nexcludesFile = ~/ignores\nhooksPath = ~/hooks\n[filter \"shout\"]\nclean = ~/tools/shout\n\
         [github]\ntoken = private-text\n[credential]\nhelper = !echo private-text\n[http]\nextraHeader = A: private-text\n",
    );
    world.git(&["config", "--global", "includeIf.gitdir:proj/.path", "~/dotfiles/git"]);
    world.write("b.txt", "quiet").write("c.private", "").run(&["--yolo"]);
    assert_eq!(output_of_git(&world, "ls-files"), ".gitattributes\na\nb\nb.txt\n");
    assert_eq!(output_of_git(&world, "show HEAD:b.txt"), "QUIET");
    assert_has(output_of_git(&world, "log -1"), "signed off");
    assert_has(&world.model.results()[1], "filter.shout.clean");
    assert_lacks(world.model.everything_sent(), "private-text");
}

#[test]
fn a_checkout_changes_protected_files_after_one_approval() {
    let world = with_another_branch([shell("git switch other")]);
    world.repl(&["--yolo", "go"]).question(".hooks").press("y").wait_for_turns(1);
    assert_eq!(output_of_git(&world, "status -sb"), "## other\n");
    assert!(world.has(".mcp.json"));
}

#[test]
fn a_git_command_that_is_denied_partway_is_rolled_back_completely() {
    for command in [
        "git switch other",
        "git stash -q && git merge other",
        "git commit -qam mine && git rebase other",
    ] {
        let world = with_another_branch([shell("echo mine > b"), shell(command)]);
        let state = || {
            ["status -sb", "for-each-ref", "stash list"].map(|words| output_of_git(&world, words))
        };
        let before = (world.write("b", "mine\n").tree(), state());
        assert_eq!(world.write("b", "").run(&["--yolo"]).exits(3).outcomes(), ["ok", "denied"]);
        assert_eq!((world.tree(), state()), before, "after {command}");
        assert_has(&world.model.results()[1], "rolled back");
    }
}

#[test]
fn git_config_can_set_branch_tracking_but_not_a_program_or_a_url_without_asking() {
    let world = with_a_commit([
        shell(
            "git switch -qc topic --track main && git branch -m renamed && git config user.name Other",
        ),
        shell("git config core.fsmonitor ./a"),
        shell("git config branch.main.pushRemote https://elsewhere.test/r"),
        shell("git remote add other https://elsewhere.test/r"),
    ]);
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok", "denied", "denied", "denied"]);
    assert_has(world.read(".git/config"), "[branch \"renamed\"]");
    assert!(
        !world.read(".git/config").contains("elsewhere")
            && !world.read(".git/config").contains("fsmonitor")
    );
}

#[test]
fn a_worktree_outside_the_sandbox_is_not_pruned() {
    let world = with_a_commit([call(
        "run_shell",
        json!({"command": "git worktree prune", "access": "git"}),
    )]);
    let in_tmp = tempfile::tempdir_in("/tmp").unwrap();
    world.git(&["worktree", "add", "-q", "../home/one"]).git(&[
        "worktree",
        "add",
        "-q",
        in_tmp.path().join("two").to_str().unwrap(),
    ]);
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok"]);
    assert_eq!(output_of_git(&world, "worktree list").lines().count(), 3);
}

#[test]
fn commit_signing_needs_access_to_the_key_and_is_never_skipped() {
    let commit = || [shell("git commit -q --allow-empty -m signed"), say("done")];
    let world = with_a_commit(commit().into_iter().chain(commit()).chain(commit()));
    world.git(&["config", "--global", "commit.gpgSign", "true"]);
    assert_has(
        world.run(&["--yolo"]).exits(3).stderr,
        "git is set to sign with your key; it would run outside the sandbox",
    );

    let key = world.write("../home/.ssh/x", "").top.join("home/.ssh/signing").display().to_string();
    assert!(
        world
            .program("ssh-keygen", &["-qt", "ed25519", "-N", "", "-f", &key])
            .status()
            .unwrap()
            .success()
    );
    world.git(&["config", "--global", "gpg.format", "ssh"]).git(&[
        "config",
        "--global",
        "user.signingKey",
        &format!("{key}.pub"),
    ]);
    assert_has(world.run(&["--yolo"]).exits(3).stderr, &format!("`weir policy allow read {key}`"));
    assert_eq!(output_of_git(&world, "log --format=%s"), "one\n");
    world.weir(&["policy", "allow", "read", &key]).exits(0);
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok"], "{:?}", world.model.results());
    assert_has(output_of_git(&world, "cat-file commit HEAD"), "BEGIN SSH SIGNATURE");
}

#[test]
fn a_stash_fetch_rebase_and_push_need_three_approvals() {
    let push = call("run_shell", json!({"command": "git push -q origin main", "access": "host"}));
    let local = ["git stash", "git fetch", "git rebase origin/main", "git stash pop"];
    let world = with_a_commit(local.map(shell).into_iter().chain([push]));
    world.git(&["clone", "-q", "--bare", ".", "../home/remote"]).git(&[
        "remote",
        "add",
        "origin",
        "../home/remote",
    ]);
    world.git(&["commit", "-q", "--allow-empty", "-m", "two"]).write("a", "unfinished\n");
    let mut terminal = world.repl(&["--auto-approve", "side_effecting", "go"]);
    for about in ["this turn's other git commands", "~/remote", "git push"] {
        terminal.question(about).press("y");
    }
    terminal.wait_for_turns(1);
    assert_eq!(output_of_git(&world, "-C ../home/remote log --format=%s"), "two\none\n");
    assert_eq!(world.read("a"), "unfinished\n");
}

#[test]
fn approving_git_once_lets_a_sandboxed_push_update_the_tracking_branch() {
    let world = with_a_commit(["git commit -qam two", "git push -q origin main"].map(shell));
    world
        .git(&["clone", "-q", "--bare", ".", "remote"])
        .git(&["remote", "add", "origin", "./remote"]);
    let mut terminal = world.write("a", "two\n").repl(&["--auto-approve", "side_effecting", "go"]);
    terminal.question("git commit").press("y");
    terminal.wait_for_turns(1);
    assert_eq!(output_of_git(&world, "log --format=%s origin/main"), "two\none\n");
}

/// `sub` is a repository with its own hooks folder, and `build/dep` is one in an ignored folder.
fn with_nested_repositories(script: impl IntoIterator<Item = Step>) -> World {
    let world = with_a_commit(script);
    world
        .write(".gitignore", "build\n")
        .git(&["init", "-q", "build/dep"])
        .git(&["init", "-q", "sub"]);
    world.write("sub/.hooks/x", "").git(&["-C", "sub", "config", "core.hooksPath", ".hooks"]);
    world
}

#[test]
fn the_hooks_of_a_nested_repository_are_protected() {
    let plant = "for hook in sub/.hooks/pre-commit build/dep/.git/hooks/pre-commit; do echo x > $hook && echo planted; done";
    let by_tool = call("write_file", json!({"path": "sub/.hooks/pre-commit", "content": "x"}));
    let world = with_nested_repositories([shell(plant), by_tool]);
    assert_eq!(world.run(QUIET).outcomes(), ["failed", "refused"]);
    assert_lacks(&world.model.results()[0], "planted");
}

#[test]
fn a_build_folder_that_contains_a_repository_can_be_removed() {
    let world = with_nested_repositories([shell("rm -rf build")]);
    assert_eq!(world.run(QUIET).outcomes(), ["ok"]);
    assert!(!world.has("build"));
}

#[test]
fn a_rollback_does_not_overwrite_what_the_user_saved_during_the_approval_prompt() {
    let world = with_another_branch([shell("git stash -q && git merge other")]);
    let mut terminal = world.write("b", "unfinished\n").repl(&["--yolo", "go"]);
    terminal.question(".hooks");
    world.write("b", "saved meanwhile\n");
    terminal.press("n").wait_for_turns(1);
    assert_eq!(world.read("b"), "saved meanwhile\n");
    assert_has(output_of_git(&world, "stash show -p"), "+unfinished");
    assert_has(&world.model.results()[0], "someone else has changed b meanwhile");
}

#[test]
fn a_patch_that_is_denied_partway_is_rolled_back_even_without_git_access() {
    let world = with_another_branch([shell("git diff main other | git apply")]);
    let before = world.tree();
    assert_eq!((world.run(QUIET).outcomes(), world.tree()), (vec!["denied".into()], before));
}

#[test]
fn a_worktree_in_the_sandboxs_private_tmp_is_rolled_back() {
    let world = with_a_commit([shell("git worktree add -q /tmp/tree -b topic")]);
    world.repl(&["--yolo", "go"]).question("gitdir").press("y").wait_for_turns(1);
    assert_has(&world.model.results()[0], "needs access host");
    assert_eq!(output_of_git(&world, "branch"), "* main\n");
    assert!(!world.has(".git/worktrees"));
}
