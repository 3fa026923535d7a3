//! Undo when others write to the workspace too: the user's editor, their database server or another weir.

use std::{fs, io::Write};

use crate::support::*;

const WAIT: &str = "touch started; until [ -e go ]; do sleep 0.02; done";

/// Runs a turn, and calls `meanwhile` while its command is waiting in `WAIT`.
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
fn what_the_user_saves_during_a_command_is_not_part_of_the_turn() {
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
    assert_has(world.weir(&["undo"]).exits(0).stdout, "new was not removed");
    assert_eq!(
        ["a", "in-place", "replaced", "new/mine"].map(|path| world.read(path)),
        ["old", "mine", "mine", "mine"]
    );
    assert!(!world.has("removed"));
}

#[test]
fn undo_asks_about_a_file_that_both_the_user_and_the_command_wrote() {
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
fn undo_asks_about_a_file_that_the_users_server_already_had_open_if_the_command_opened_it_too() {
    let world = World::new([shell(&format!("exec 3<> database; {WAIT}"))]);
    let mut server = fs::File::create(world.work.join("database")).unwrap();
    during_the_command(&world, || server.write_all(b"a row").unwrap());
    assert_has(world.weir(&["undo"]).exits(3).stdout, ": database\n");
}

#[test]
fn undo_in_the_repl_reverts_its_own_turn_rather_than_a_later_one_of_another_weir() {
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
fn undo_fails_while_another_weir_is_still_running_the_latest_turn() {
    let world = World::new([shell("touch earlier"), say("done"), shell(WAIT)]);
    world.run(QUIET).exits(0);
    during_the_command(&world, || {
        assert_has(
            world.weir(&["undo", "--force"]).exits(1).stderr,
            "another weir process is still running",
        );
    });
    assert!(world.has("earlier") && world.has("started"));
}

fn append(world: &World, path: &str) -> fs::File {
    let mut file = fs::File::options().append(true).open(world.work.join(path)).unwrap();
    file.write_all(b"mine\n").unwrap();
    file
}

#[test]
fn undo_asks_about_a_file_that_the_user_wrote_while_the_command_had_it_open() {
    for stays_open in [false, true] {
        let world = World::new([shell(&format!("exec 3<> database; {WAIT}"))]);
        world.write("database", "old\n");
        let mut server = None;
        during_the_command(&world, || {
            server = Some(append(&world, "database")).filter(|_| stays_open)
        });
        drop(server);
        assert_has(world.weir(&["undo"]).exits(3).stdout, ": database\n");
    }
}

#[test]
fn undo_does_not_ask_about_a_file_that_only_the_command_wrote_through_many_descriptors() {
    let world = World::new([shell("exec 3>> a 4>> a 5<> a; echo 1 >&3; echo 2 >> a; echo 3 >&4")]);
    world.write("a", "old").run(QUIET).exits(0);
    world.weir(&["undo"]).exits(0);
    assert_eq!(world.read("a"), "old");
}

#[test]
fn undoing_a_move_keeps_the_users_edit_to_the_moved_file() {
    for last_name in ["src", "elsewhere"] {
        let world = World::new([shell(&format!("mv src lib; {WAIT}; mv lib {last_name}"))]);
        world.write("src/a", "old\n");
        during_the_command(&world, || drop(append(&world, "lib/a")));
        world.weir(&["undo"]).exits(0);
        assert_eq!(world.read("src/a"), "old\nmine\n");
        assert!(!world.has("lib") && !world.has("elsewhere"));
    }
}

#[test]
fn undo_asks_about_a_moved_file_that_both_wrote_under_its_new_name() {
    let world = World::new([shell(&format!("echo agent >> a; mv a b; {WAIT}; mv b c"))]);
    world.write("a", "old\n");
    during_the_command(&world, || drop(append(&world, "b")));
    assert_has(world.weir(&["undo"]).exits(3).stdout, ": c\n");
}

#[test]
fn a_moved_file_with_no_saved_copy_keeps_its_new_name_if_it_has_changed_since() {
    let world = World::new([shell("mv large renamed")]);
    world.write("large", vec![b'x'; 2 << 20]).run(QUIET).exits(0);
    append(&world, "renamed");
    assert_has(world.weir(&["undo", "--force"]).exits(0).stdout, "large, which is now renamed");
    assert!(world.read("renamed").ends_with("mine\n"));
}

#[test]
fn undo_restores_an_edit_of_the_users_that_the_command_then_destroyed() {
    for (first, then, flags) in [
        ("echo agent > new", "rm new", &["undo"][..]),
        ("cp a saved; echo agent >> a", "cp saved a", &["undo"]),
        ("echo agent >> a", "rm a", &["undo", "--keep"]),
        ("echo agent >> a", "echo again > a", &["undo", "--keep"]),
    ] {
        let world = World::new([shell(&format!("{first}; {WAIT}; {then}"))]);
        let path = if first.ends_with("new") { "new" } else { "a" };
        world.write("a", "old\n");
        during_the_command(&world, || drop(append(&world, path)));
        world.weir(flags).exits(0);
        assert!(world.read(path).ends_with("agent\nmine\n"), "after {then}");
    }
}

#[test]
fn undoing_a_move_keeps_an_edit_that_the_user_saved_by_renaming() {
    let world = World::new([shell(&format!("mv a b; {WAIT}; mv b c"))]);
    world.write("a", "old");
    during_the_command(&world, || save_by_rename(&world, "b", "mine"));
    world.weir(&["undo"]).exits(0);
    assert_eq!((world.read("a"), world.has("c")), ("mine".into(), false));
}

#[test]
fn the_users_write_is_noticed_among_thousands_of_files_or_in_a_generated_folder() {
    let world = World::new([shell(&format!(
        "for n in $(seq 2000); do echo agent > f$n; done; echo agent > target/out; exec 3>> f2000; {WAIT}"
    ))]);
    world.write("target/CACHEDIR.TAG", "");
    during_the_command(&world, || {
        for path in ["f1", "f1999", "f2000", "target/out"] {
            append(&world, path);
        }
    });
    assert_has(world.weir(&["undo"]).exits(3).stdout, ": f1, f1999, f2000, target/ (1 file)\n");
}

#[test]
fn undo_asks_about_a_file_that_changed_while_inotify_events_were_lost() {
    let most_events = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let world = World::new([shell(&format!("touch a early; {WAIT}"))]);
    during_the_command(&world, || {
        for number in 0..most_events.trim().parse().unwrap() {
            world.write(format!("noise-{}", number % 2), "");
        }
        append(&world, "a");
    });
    assert_has(world.weir(&["undo"]).exits(3).stdout, ": a\n");
}
