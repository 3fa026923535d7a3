//! Checkpoints, `/diff` and undo.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use crate::support::*;

const QUIET: &[&str] = &["--auto-approve", "side_effecting"];

fn write(path: &str, content: &str) -> Step {
    call("write_file", json!({"path": path, "content": content}))
}

#[test]
fn a_turn_comes_back_byte_for_byte_with_its_modes_in_or_out_of_git_and_can_be_redone() {
    let havoc = "rm -r dir empty 'odd\nname'; chmod 600 script; printf '\\0' >> binary; rm link; mkdir link; mv file moved; ln -s /etc dir; mkdir -p new/deep; echo > new/deep/x; echo > ignored.log; chmod 555 locked";
    for is_git in [true, false] {
        let world =
            World::new([write("file", "by a tool"), shell(havoc), write("locked2/by-tool", "")]);
        let world = if is_git {
            world.with_git()
        } else {
            fs::remove_dir(world.work.join(".git")).map(|()| world).unwrap()
        };
        world
            .write("file", "a\r\nb")
            .write("dir/sub/x", "x")
            .write("script", "#!/bin/sh")
            .write("binary", b"\xFF\0")
            .write("odd\nname", "")
            .write("locked/y", "y");
        world.write(".gitignore", "*.log").write("ignored.log", "log");
        fs::create_dir(world.work.join("empty"))
            .and(symlink("file", world.work.join("link")))
            .unwrap();
        fs::set_permissions(world.work.join("script"), Permissions::from_mode(0o751)).unwrap();
        if is_git {
            world.git(&["add", "file"]);
        }
        let (before, index) = (world.tree(), world.read(".git/index"));
        assert_eq!(world.run(QUIET).exits(0).outcomes(), ["ok"; 3]);
        let after = world.tree();
        assert_ne!(after, before);

        assert_has(world.weir(&["undo"]).exits(0).stdout, "Undid \"go\"");
        assert_eq!((world.tree(), world.read(".git/index")), (before.clone(), index));
        assert_has(world.weir(&["undo"]).exits(0).stdout, "nothing to undo");
        world.weir(&["undo", "--redo"]).exits(0);
        assert_eq!(world.tree(), after);
        world.weir(&["undo"]).exits(0);
        assert_eq!(world.tree(), before);
    }
}

#[test]
fn undo_steps_back_a_turn_at_a_time_and_leaves_the_users_other_work() {
    let world =
        World::new([write("a", "1"), say("done"), shell("true"), say("done"), write("a", "2")]);
    for note in ["x", "y", "z"] {
        world.write("mine", note).run(QUIET).exits(0);
    }
    world.weir(&["undo"]).exits(0);
    assert_eq!(world.read("a"), "1");
    world.weir(&["undo"]).exits(0);
    assert_eq!((world.has("a"), world.read("mine")), (false, "z".into()));
}

#[test]
fn what_the_user_changed_since_is_never_overwritten_without_asking() {
    let changed = || {
        let world = World::new([shell("echo agent | tee a b")]);
        world.write("a", "old").write("b", "old").run(QUIET).exits(0);
        world.write("a", "mine");
        world
    };
    let world = changed();
    assert_has(world.weir(&["undo"]).exits(3).stdout, "changed since: a\n");
    assert_eq!([world.read("a"), world.read("b")], ["mine", "agent\n"]);
    assert_has(
        world.weir(&["undo", "--keep"]).exits(0).stdout,
        "not brought back: a, kept as you have it",
    );
    assert_eq!([world.read("a"), world.read("b")], ["mine", "old"]);

    let world = changed();
    let mut terminal = world.repl(&[]);
    terminal.send("/undo").question("files  a").press("y").wait_for("Undid");
    assert_eq!(world.read("a"), "old");
    terminal.send("/redo").wait_for("Redid");
    assert_eq!(world.read("a"), "mine");
}

#[test]
fn an_edit_of_the_users_between_two_calls_is_theirs() {
    let (path, receiver) = std::sync::mpsc::channel::<std::path::PathBuf>();
    let meanwhile = Step::then(move |_| {
        let work = receiver.recv().unwrap();
        fs::write(work.join("shared"), "agent, then mine")
            .and(fs::write(work.join("only-mine"), "mine"))
            .unwrap();
        shell("echo more >> shared")
    });
    let world = World::new([write("shared", "agent"), meanwhile]);
    path.send(world.work.clone()).unwrap();
    world.run(QUIET).exits(0);
    assert_has(world.weir(&["undo"]).exits(3).stdout, "changed since: shared\n");
    world.weir(&["undo", "--force"]).exits(0);
    assert!(world.has("only-mine") && !world.has("shared"));
}

#[test]
fn a_turn_that_weir_did_not_live_to_finish_can_be_undone() {
    let world = World::new([shell("rm source; $SLEEP")]);
    let mut child = world.write("source", "precious").start(QUIET);
    wait_until("it is gone", || world.sleepers() == 1);
    child.kill().and(child.wait()).unwrap();
    world.weir(&["undo"]).exits(3);
    world.weir(&["undo", "--force"]).exits(0);
    assert_eq!(world.read("source"), "precious");
}

#[test]
fn ignoring_a_folder_does_not_take_it_out_of_the_checkpoints() {
    let world =
        World::new([shell("echo build > .gitignore"), shell("echo changed > build/script")])
            .with_git();
    world.write("build/script", "precious").run(QUIET).exits(0);
    world.weir(&["undo"]).exits(0);
    assert_eq!(world.read("build/script"), "precious");
}

#[test]
fn undo_names_what_it_did_not_bring_back() {
    let site = Site::serving("text/plain", "");
    let command = format!(
        "echo new | tee a target/out; git add a; git commit -qm x; $PROBE get {}",
        site.url("/")
    );
    let world =
        World::new([shell(&command), call("mcp_t_echo", json!({}))]).with_git().with_probe();
    world
        .write(".gitignore", "target")
        .write("target/out", "old")
        .serve(json!({"t": servers::with(stdio(&world, ["stdio", "old"]), "risk", "destructive")}));
    world.run(&["--yolo", "--allow-host", &site.host]).exits(0);
    let stdout = world.weir(&["undo"]).exits(0).stdout;
    [
        "removed: a\n",
        "build folders: target",
        "commits",
        "the call to mcp_t_echo",
        &format!("what was sent to {}", site.host),
    ]
    .iter()
    .for_each(|part| assert_has(&stdout, part));
    assert_eq!(world.read("target/out"), "new\n");
}

#[test]
fn diff_shows_what_tools_and_commands_changed_and_the_model_hears_of_an_undo() {
    let world =
        World::new([write("a", "one\n2\n"), shell("rm b; chmod +x c; echo KEY=value > new.env")]);
    let mut terminal = world.write("a", "one\ntwo\n").write("b", "gone\n").write("c", "").repl(&[
        "--auto-approve",
        "side_effecting",
        "fix it",
    ]);
    terminal.wait_for("changed: a +1 -1, b +0 -1, c, new.env");
    terminal.send("/diff").wait_for("new.env · new · not shown");
    assert_has(
        terminal.transcript(),
        "4 files changed for \"fix it\"\n\na\n   1   one\n   2 - two\n   2 + 2\n\nb · deleted\n   1 - gone\n\nc · mode 644 to 755\n",
    );
    terminal.send("/undo").wait_for("Undid \"fix it\": 4 files");
    terminal.send("again").wait_for_turns(2);
    assert_has(world.model.everything_sent(), "files may not be as you left them");
}

#[test]
fn old_checkpoints_are_pruned_with_the_copies_that_only_they_held() {
    let world = World::new([
        write("a", "second"),
        say("done"),
        write("a", "third"),
        say("done"),
        write("a", "fourth"),
    ]);
    let stored =
        |text: &str| world.state_files("projects").iter().any(|file| world.read(file) == text);
    world.write("a", "first").run(QUIET).exits(0);
    let oldest = world
        .state_files("projects")
        .into_iter()
        .find(|file| file.parent().unwrap().ends_with("turns"))
        .unwrap();
    world.run(QUIET).exits(0);
    let this_year = format!("\"time\":\"{}", jiff::Timestamp::now().strftime("%Y"));
    world.write(&oldest, world.read(&oldest).replace(&this_year, "\"time\":\"2001"));
    fs::remove_file(oldest.parent().unwrap().with_file_name("pruned")).unwrap();
    assert!(stored("first"));
    world.run(QUIET).exits(0);
    assert!(!oldest.exists() && !stored("first"));
    (0..2).for_each(|_| drop(world.weir(&["undo"]).exits(0)));
    assert_eq!(world.read("a"), "second");
}

#[test]
fn what_cannot_be_checkpointed_is_not_done() {
    let world = World::new([shell("true"), say("done"), write("a", "new"), shell("echo new > a")]);
    world.run(QUIET).exits(0);
    let objects = world
        .state_files("projects")
        .into_iter()
        .find(|file| file.ends_with("head.json"))
        .unwrap()
        .with_file_name("objects");
    fs::remove_dir_all(&objects).and(fs::write(&objects, "")).unwrap();
    assert_eq!(world.write("a", "old").run(QUIET).outcomes(), ["failed"; 2]);
    assert_eq!(world.read("a"), "old");
}

#[test]
fn undo_destroys_nothing_that_it_could_not_bring_back() {
    let command = "mv old.db new.db; truncate -s 17M grown.db; rm tool; mkdir -p tool/__pycache__; echo only > tool/__pycache__/x";
    let world = World::new([shell(command)]).with_git();
    world
        .write(".gitignore", "*.db\n__pycache__")
        .write("grown.db", "small")
        .write("tool", "script");
    fs::File::create(world.work.join("old.db")).and_then(|file| file.set_len(18 << 20)).unwrap();
    let run = world.run(&["--yolo", "--no-sandbox"]).exits(0);
    assert_has(run.stderr, "old.db, tool +0 -1");

    let stdout = world.weir(&["undo"]).exits(0).stdout;
    assert_has(&stdout, "new.db is left");
    let aside = |name: &str| {
        let start = format!("set aside: {name} as ");
        stdout.lines().find_map(|line| line.strip_prefix(&start)).unwrap().to_owned()
    };
    let size = |name: &str| world.work.join(name).metadata().unwrap().len();
    assert_eq!([size("new.db"), size(&aside("grown.db"))], [18 << 20, 17 << 20]);
    assert_eq!([world.read("grown.db"), world.read("tool")], ["small", "script"]);
    assert_eq!(world.read(aside("tool") + "/__pycache__/x"), "only\n");
}

#[test]
fn saying_no_or_keeping_everything_leaves_the_turn_to_be_undone() {
    let world = World::new([shell("echo agent > a")]);
    world.write("a", "old").run(QUIET).exits(0);
    let mut terminal = world.write("a", "mine").repl(&[]);
    terminal.send("/undo").question("files  a").press("n").wait_for("Nothing was done");
    terminal.send("/undo keep").wait_for("a, kept as you have it");
    assert_eq!(world.read("a"), "mine");
    world.weir(&["undo", "--force"]).exits(0);
    assert_eq!(world.read("a"), "old");
}

#[test]
fn a_turn_that_cannot_be_taken_back_is_never_passed_over_in_silence() {
    let world = World::new([
        write("a", "new"),
        say("done"),
        shell("git commit --allow-empty -m x"),
        say("done"),
        write("build/out", "new"),
    ])
    .with_git();
    world.write(".gitignore", "build").write("build/out", "old").write("a", "old");
    [QUIET, &["--yolo"], QUIET].iter().for_each(|flags| drop(world.run(flags).exits(0)));
    assert_has(world.weir(&["undo"]).exits(0).stdout, "build/out, which no checkpoint holds");
    assert_eq!(world.read("a"), "new");
    assert_has(world.weir(&["undo"]).exits(0).stdout, "not brought back: commits");
    assert_eq!(world.read("a"), "old");
}

#[test]
fn a_file_saved_while_a_command_waits_for_an_answer_is_not_removed_unasked() {
    let site = Site::serving("text/plain", "");
    let world = World::new([shell(&format!("$PROBE get {}", site.url("/")))]).with_probe();
    let mut terminal = world.repl(&["--auto-approve", "side_effecting", "go"]);
    terminal.question("connects to");
    world.write("mine", "saved meanwhile");
    terminal.press("n").wait_for_turns(1);
    assert_has(world.weir(&["undo"]).exits(3).stdout, "changed since: mine");
}

#[test]
fn a_command_cannot_change_the_mode_of_the_workspace_itself() {
    let world = World::new([shell("echo new > a; chmod 0 .")]);
    let before = world.work.metadata().unwrap().permissions();
    world.run(QUIET).exits(0);
    assert_eq!(world.work.metadata().unwrap().permissions(), before);
    world.weir(&["undo"]).exits(0);
    assert!(!world.has("a"));
}

#[test]
fn a_deep_tree_is_checkpointed_and_undone() {
    let path = "d/".repeat(99) + "file";
    let world = World::new([call("write_file", json!({"path": path, "content": "x"}))]);
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok"]);
    world.weir(&["undo"]).exits(0);
    assert!(!world.has("d"));
}

#[test]
fn what_a_local_mcp_server_writes_is_in_the_receipt_and_is_undone() {
    let world = World::new([call("mcp_t_x", json!({}))]);
    let mut entry = live(&world);
    (entry["risk"], entry["env"]["SERVER_LOG"]) =
        (json!("destructive"), json!(world.work.join("log")));
    let run = world
        .list(json!({"tools": [tool("x", "x")]}))
        .serve(json!({"t": entry}))
        .run(&["--yolo"])
        .exits(0);
    assert_eq!(run.json()["changed"], json!([{"path": "log", "added": 1, "removed": 0}]));
    assert_has(world.weir(&["undo"]).exits(0).stdout, "the call to mcp_t_x");
    assert!(world.read("log").contains("tools/list") && !world.read("log").contains("tools/call"));
}

#[test]
fn an_edit_through_a_hard_link_comes_back_under_every_name_and_a_new_link_changes_no_other_file() {
    let edit = call("edit_file", json!({"path": "linked", "old": "old", "new": "new"}));
    let world = World::new([edit, say("1"), shell("ln -f b a")]).with_git();
    world.write("../outside", "old").write(".gitignore", "target").write("target/out", "");
    fs::hard_link(world.top.join("outside"), world.work.join("linked")).unwrap();
    world.write("a", "A").write("b", "B").run(&["--yolo"]).exits(0);
    assert_lacks(world.weir(&["undo"]).exits(0).stdout, "not brought back");
    assert_eq!(["linked", "../outside"].map(|path| world.read(path)), ["old", "old"]);
    world.weir(&["undo", "--redo"]).exits(0);
    assert_eq!(world.read("../outside"), "new");

    world.run(&["--yolo"]).exits(0);
    world.weir(&["undo"]).exits(0);
    assert_eq!(["a", "b"].map(|path| world.read(path)), ["A", "B"]);
}

#[test]
fn a_hard_link_that_the_user_has_made_since_keeps_its_content() {
    let edit = |path| ("edit_file", json!({"path": path, "old": "old", "new": "new"}));
    let world = World::new([calls(&[edit("single"), edit("linked")])]);
    let link =
        |from: &str, to: &str| fs::hard_link(world.work.join(from), world.top.join(to)).unwrap();
    world.write("single", "old").write("linked", "old");
    link("linked", "twin");
    world.run(&["--yolo"]).exits(0);
    link("single", "backup1");
    link("linked", "backup2");
    assert_has(world.weir(&["undo"]).exits(0).stdout, "not brought back: the hard links of linked");
    let contents = ["single", "linked", "../backup1", "../backup2"].map(|path| world.read(path));
    assert_eq!(contents, ["old", "old", "new", "new"]);
}

#[test]
fn undo_asks_before_it_leaves_the_conversation() {
    let world = World::new([call("write_file", json!({"path": "a", "content": ""}))]);
    world.run(&["--yolo"]).exits(0);
    let mut terminal = world.repl(&["only talk"]);
    terminal.wait_for_turns(1);
    terminal
        .send("/undo")
        .question("another conversation")
        .press("n")
        .wait_for("Nothing was undone");
    assert!(world.has("a"));
    terminal.send("/undo").question("another conversation").press("y").wait_for("removed: a");
}
