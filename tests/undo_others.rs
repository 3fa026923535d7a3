//! Undo beside other writers: the user's editor, their database server and another weir.

use std::{fs, io::Write};

use crate::support::*;

const QUIET: &[&str] = &["--auto-approve", "side_effecting"];
const WAIT: &str = "touch started; until [ -e go ]; do sleep 0.02; done";

/// Runs a turn whose command waits, and calls `meanwhile` then.
fn during_the_command(world: &World, meanwhile: impl FnOnce()) -> world::Run {
    let weir = world.start(QUIET);
    wait_until("the command waits", || world.has("started"));
    meanwhile();
    world.write("go", "");
    world::Run::of(weir).exits(0)
}

fn save_by_rename(world: &World, path: &str, content: &str) {
    fs::rename(world.write("draft", content).work.join("draft"), world.work.join(path)).unwrap();
}

#[test]
fn what_the_user_saves_during_a_command_is_not_in_the_receipt_and_is_left() {
    let world = World::new([shell(&format!("mkdir new; {WAIT}; echo agent > a"))]);
    world.write("a", "old").write("in-place", "old").write("replaced", "old").write("removed", "");
    let run = during_the_command(&world, || {
        save_by_rename(
            world.write("in-place", "mine").write("new/mine", "mine"),
            "replaced",
            "mine",
        );
        fs::remove_file(world.work.join("removed")).unwrap();
    });
    assert_has(run.stderr, "changed: a +1 -1, new, started\n");
    assert_has(world.weir(&["undo"]).exits(0).stdout, "new is left");
    assert_eq!(
        ["a", "in-place", "replaced", "new/mine"].map(|path| world.read(path)),
        ["old", "mine", "mine", "mine"]
    );
    assert!(!world.has("removed"));
}

#[test]
fn a_file_that_both_wrote_during_one_command_is_asked_about() {
    let world = World::new([shell(&format!(
        "echo agent | tee in-place replaced again; {WAIT}; echo agent > again"
    ))]);
    world.write("in-place", "old").write("replaced", "old").write("again", "old");
    during_the_command(&world, || {
        save_by_rename(world.write("in-place", "mine"), "replaced", "mine");
        save_by_rename(&world, "again", "mine");
    });
    assert_has(world.weir(&["undo"]).exits(3).stdout, ": again, in-place, replaced\n");
    world.weir(&["undo", "--keep"]).exits(0);
    assert_eq!(["in-place", "replaced", "again"].map(|path| world.read(path)), ["mine"; 3]);
}

#[test]
fn a_file_that_a_server_of_the_users_has_open_is_asked_about_if_the_command_opened_it_too() {
    let world = World::new([shell(&format!("exec 3<> database; {WAIT}"))]);
    let mut server = fs::File::create(world.work.join("database")).unwrap();
    during_the_command(&world, || server.write_all(b"a row").unwrap());
    assert_has(world.weir(&["undo"]).exits(3).stdout, ": database\n");
}

#[test]
fn undo_in_the_repl_takes_back_its_own_turn_and_not_a_later_one_of_another_weir() {
    let write =
        |path: &str| [call("write_file", json!({"path": path, "content": ""})), say("done")];
    let world = World::new(write("own").into_iter().chain(write("others")));
    let mut terminal = world.repl(&["--auto-approve", "side_effecting", "mine"]);
    terminal.wait_for_turns(1);
    world.run(QUIET).exits(0);
    terminal.send("/undo").wait_for("Undid \"mine\"");
    assert!(world.has("others") && !world.has("own"));
}

#[test]
fn a_turn_that_another_weir_is_still_in_is_not_undone_nor_passed_over() {
    let world = World::new([shell("touch earlier"), say("done"), shell(WAIT)]);
    world.run(QUIET).exits(0);
    during_the_command(&world, || {
        assert_has(
            world.weir(&["undo", "--force"]).exits(1).stderr,
            "another weir is still at work",
        );
    });
    assert!(world.has("earlier") && world.has("started"));
}
