//! What the model is told of changes that it did not make, and that it cannot overwrite them unseen.

use crate::support::*;

fn read() -> Step {
    call("read_file", json!({"path": "a"}))
}

fn write() -> Step {
    call("write_file", json!({"path": "a", "content": "by the model\n"}))
}

/// Returns a world in which the model has read `a`, and the user has then changed it.
fn after_an_edit_by_hand(next_turn: impl IntoIterator<Item = Step>) -> World {
    let world = World::new([read(), say("ok")].into_iter().chain(next_turn));
    world.write("a", "first\n").run(&[]).exits(0);
    world.write("a", "first\nby hand\n");
    world
}

#[test]
fn the_model_is_told_once_of_a_file_that_changed_after_it_read_it() {
    let world = after_an_edit_by_hand([call("list_files", json!({}))]);
    world.run(&["-c"]).exits(0);
    world.run(&["-c"]).exits(0);
    assert_eq!(
        json!(world.model.last_messages()).to_string().matches("since you last saw it: a]").count(),
        1
    );
}

#[test]
fn a_changed_file_can_be_replaced_only_after_it_has_been_read_again() {
    let world = after_an_edit_by_hand([write(), read(), write(), write()]);
    assert_eq!(world.run(&["-c", "--yolo"]).exits(0).outcomes(), ["failed", "ok", "ok", "ok"]);
}

#[test]
fn an_edit_of_one_part_does_not_count_as_seeing_a_change_in_another() {
    let edit = call("edit_file", json!({"path": "a", "old": "first", "new": "second"}));
    let world = after_an_edit_by_hand([edit, write()]);
    world.run(&["-c", "--yolo"]).exits(0);
    assert_eq!(world.read("a"), "second\nby hand\n");
}

#[test]
fn a_patch_cannot_delete_a_change_that_the_model_has_not_seen() {
    let world = after_an_edit_by_hand([call(
        "apply_patch",
        json!({"input": "*** Begin Patch\n*** Delete File: a\n*** End Patch"}),
    )]);
    assert_eq!(world.run(&["-c", "--yolo"]).exits(0).outcomes(), ["failed"]);
}

#[test]
fn the_models_own_commands_are_no_news_to_it() {
    let world = World::new([read(), shell("echo more >> a"), call("list_files", json!({}))]);
    world.write("a", "first\n").run(QUIET).exits(0);
    assert_lacks(world.model.everything_sent(), "since you last saw it");
}

#[test]
fn the_model_is_told_when_a_job_ends() {
    let job = call(
        "run_shell",
        json!({"command": "echo -n 'waiting> '; until [ -e /tmp/go ]; do sleep .05; done; exit 7", "background": true}),
    );
    let steps = (0..100).map(|number| {
        Step::then(move |request| {
            if request.to_string().contains("exit code 7") {
                say("told")
            } else {
                shell(&format!("touch /tmp/go; sleep .1; echo {number}"))
            }
        })
    });
    let world = World::new([job].into_iter().chain(steps));
    assert_eq!(world.run(QUIET).exits(0).json()["answer"], "told");
}

#[test]
fn a_file_that_was_changed_and_put_back_counts_as_unchanged() {
    let world = after_an_edit_by_hand([write()]);
    assert_eq!(world.write("a", "first\n").run(&["-c", "--yolo"]).exits(0).outcomes(), ["ok"]);
    assert_lacks(world.model.everything_sent(), "since you last saw it");
}

#[test]
fn a_change_is_not_overwritten_in_a_file_that_the_model_knew_only_from_a_command() {
    let world = World::new([shell("cat a"), say("ok"), write()]);
    world.write("a", "first\n").run(&[]).exits(0);
    assert_eq!(
        world.write("a", "by hand\n").run(&["-c", "--yolo"]).exits(0).outcomes(),
        ["failed"]
    );
}

#[test]
fn a_file_that_the_models_own_command_made_can_be_replaced() {
    let world = World::new([shell("echo first > a"), write()]);
    assert_eq!(world.run(QUIET).exits(0).outcomes(), ["ok", "ok"]);
}

#[test]
fn a_read_that_the_model_has_not_seen_or_that_skips_the_change_does_not_count() {
    let at_once = calls(&[
        ("read_file", json!({"path": "a"})),
        ("write_file", json!({"path": "a", "content": ""})),
    ]);
    let first_line = call("read_file", json!({"path": "a", "limit": 1}));
    for script in [vec![at_once], vec![first_line, write()]] {
        let world = after_an_edit_by_hand(script);
        assert_eq!(world.run(&["-c", "--yolo"]).exits(0).outcomes(), ["ok", "failed"]);
    }
}

#[test]
fn a_subagent_cannot_overwrite_a_change_that_neither_it_nor_its_parent_has_seen() {
    let world = after_an_edit_by_hand([call("delegate", json!({"prompt": "write a"})), write()]);
    world.run(&["-c", "--yolo"]).exits(0);
    assert_has(world.read("a"), "by hand");
}

#[test]
fn a_change_by_hand_is_kept_whatever_the_model_has_done_to_the_file_without_reading_it() {
    let edit = call("edit_file", json!({"path": "a", "old": "first", "new": "second"}));
    for (before, after) in [
        (shell("echo first > a"), shell("true")),
        (shell("true"), edit),
        (shell("true"), shell("sed -i s/first/second/ a")),
    ] {
        let world = World::new([before, say("ok"), after, write()]);
        world.run(QUIET).exits(0);
        world.write("a", "first\nby hand\n").run(&["-c", "--yolo"]).exits(0);
        assert_has(world.read("a"), "by hand");
    }
}

#[test]
fn a_moved_file_keeps_its_unseen_change() {
    let patch =
        "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n-first\n+second\n*** End Patch";
    let world = after_an_edit_by_hand([
        call("apply_patch", json!({"input": patch})),
        call("write_file", json!({"path": "b", "content": ""})),
    ]);
    assert_eq!(world.run(&["-c", "--yolo"]).exits(0).outcomes(), ["ok", "failed"]);
}

#[test]
fn the_pages_of_a_changed_file_add_up() {
    let line =
        |number: usize| call("read_file", json!({"path": "a", "offset": number, "limit": 1}));
    let world = after_an_edit_by_hand([line(2), write(), line(1), line(2), write()]);
    assert_eq!(
        world.run(&["-c", "--yolo"]).exits(0).outcomes(),
        ["ok", "failed", "ok", "ok", "ok"]
    );
}
