//! The tool `apply_patch`.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
};

use crate::support::*;

const UPDATE: &str = "*** Update File: a\n@@\n one\n-two\n+2";
const ADD: &str = "*** Add File: new/file\n+fresh";
const EVERY_KIND: &[&str] = &[
    UPDATE,
    ADD,
    "*** Update File: run\n*** Move to: bin/run\n@@\n-true\n+false",
    "*** Delete File: old",
];

fn patch(sections: &[&str]) -> Step {
    let input = format!("*** Begin Patch\n{}\n*** End Patch\n", sections.join("\n"));
    call("apply_patch", json!({"input": input}))
}

fn world_with(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    world.write("a", "one\r\ntwo\r\n").write("old", b"\0binary").write_script("run", "true");
    world
}

#[test]
fn a_patch_adds_updates_moves_and_deletes() {
    let world = world_with([patch(EVERY_KIND)]);
    world.run(QUIET).exits(0);
    assert_eq!(
        world.model.results(),
        [
            "Edited a (+1 -1)\nCreated new/file (+1 -0)\nMoved run to bin/run (+1 -1)\nDeleted old (+0 -0)"
        ]
    );
    let contents = ["a", "new/file", "bin/run"].map(|path| world.read(path));
    assert_eq!(contents, ["one\r\n2\r\n", "fresh\n", "#!/bin/sh\nfalse\n"]);
    assert_eq!(world.work.join("bin/run").metadata().unwrap().mode() & 0o777, 0o755);
    assert!(!world.has("run") && !world.has("old"));
}

#[test]
fn undo_reverts_a_whole_patch() {
    let world = world_with([patch(EVERY_KIND)]);
    let before = world.tree();
    assert_eq!(world.run(QUIET).exits(0).outcomes(), ["ok"]);
    world.weir(&["undo"]).exits(0);
    assert_eq!(world.tree(), before);
}

#[test]
fn one_approval_shows_and_covers_every_file() {
    let world =
        world_with([patch(&[UPDATE, "*** Add File: ../outside\n+x", "*** Delete File: old"])]);
    let mut terminal = world.repl(&["go"]);
    let screen = terminal.question("Make 3 changes").screen();
    for part in ["edit a\n", "2 + 2", "/outside\n", "is outside the"] {
        assert_has(&screen, part);
    }
    terminal.press("\x1b[F").wait_for("delete old");
    assert!(world.has("old") && !world.has("../outside"));
    terminal.press("y").wait_for_turns(1);
    assert!(!world.has("old") && world.has("../outside"));
}

#[test]
fn a_hunk_that_does_not_match_leaves_every_file_alone() {
    let world = world_with([patch(&[ADD, "*** Update File: a\n@@\n-twos\n+2"])]);
    let before = world.tree();
    world.run(QUIET).exits(0);
    assert_has(&world.model.results()[0], "a: hunk 1 does not match the file");
    assert_has(&world.model.results()[0], "one\ntwo");
    assert_eq!(world.tree(), before);
}

#[test]
fn a_write_that_fails_midway_reverses_those_before_it() {
    let world = world_with([patch(&[
        UPDATE,
        ADD,
        "*** Add File: new/file/inner\n+x",
        "*** Delete File: old",
    ])]);
    let before = world.tree();
    assert_eq!(world.run(QUIET).exits(0).outcomes(), ["failed"]);
    assert_eq!(world.tree(), before);
}

#[test]
fn each_path_of_a_patch_passes_the_policy() {
    let (sections, outcomes): (Vec<_>, Vec<_>) = [
        ("*** Add File: .git/hooks/pre-commit\n+x", "refused"),
        ("*** Update File: run\n*** Move to: .mcp.json", "refused"),
        ("*** Delete File: old", "refused"),
        ("*** Add File: ../outside\n+x", "denied"),
        ("*** Update File: run\n*** Move to: ../outside", "denied"),
        ("*** Update File: .env\n*** Move to: notes", "denied"),
    ]
    .into_iter()
    .unzip();
    let world = world_with(sections.iter().map(|section| patch(&[UPDATE, section])));
    world.write(".env", "A=private").weir(&["policy", "deny", "write", "old"]).exits(0);
    let before = world.tree();
    assert_eq!(world.run(&["--yolo"]).exits(3).outcomes(), outcomes);
    assert_eq!(world.tree(), before);
    assert!(!world.has("../outside"));
}

#[test]
fn a_failing_patch_does_not_reveal_whether_a_guess_at_a_secret_matched() {
    let guess = |value| {
        patch(&[&format!("*** Update File: .env\n-A={value}\n+B=1"), "*** Update File: a\n-absent"])
    };
    let world = world_with([guess("right"), guess("wrong")]);
    world.write(".env", "A=right\n").run(&["--yolo"]).exits(3);
    let results = world.model.results();
    assert_eq!(results[0], results[1]);
}

#[test]
fn a_rule_that_denies_a_file_tool_denies_its_part_of_a_patch() {
    for (tool, outcomes) in
        [("edit_file", ["refused", "refused", "ok"]), ("write_file", ["ok", "refused", "refused"])]
    {
        let world =
            world_with([UPDATE, "*** Delete File: old", ADD].map(|section| patch(&[section])));
        world.weir(&["policy", "deny", "tool", tool]).exits(0);
        assert_eq!(world.run(&["--yolo"]).exits(3).outcomes(), outcomes);
    }
}

#[test]
fn allowing_edit_file_allows_only_a_patch_that_updates() {
    let world = world_with([patch(&[UPDATE, ADD]), patch(&[UPDATE])]);
    assert_eq!(world.run(&["--allow-tool", "edit_file"]).exits(3).outcomes(), ["denied", "ok"]);
}

#[test]
fn there_is_no_patching_where_a_file_tool_is_disabled_or_not_listed() {
    let configs = [
        json!({"tools": {"disabled": ["edit_file"]}}),
        json!({"agents": {"main": {"tools": ["apply_patch", "edit_file"]}}}),
    ];
    for config in configs {
        let world = world_with([patch(&[UPDATE, ADD])]);
        assert_ne!(world.configure(config).run(&["--yolo"]).outcomes(), ["ok"]);
        assert!(!world.has("new"));
    }
}

#[test]
fn a_hook_that_guards_edit_file_checks_each_file_of_a_patch() {
    let world = world_with([patch(&[ADD, UPDATE])]);
    let command = "! grep -q '\"path\":\"a\"'";
    let guard =
        json!({"on": "call.before", "match": "edit_file", "command": command, "access": "read"});
    world.configure(json!({"hooks": [guard]})).run(QUIET);
    assert_has(&world.model.results()[0], "hook denied");
    assert!(!world.has("new"));
}

#[test]
fn a_hook_that_follows_edit_file_runs_once_after_a_patch() {
    let world = world_with([patch(EVERY_KIND)]);
    let hook = json!({"on": "call.after", "match": "edit_file", "command": "echo ran >>log"});
    world.configure(json!({"hooks": [hook]})).run(QUIET).exits(0);
    assert_eq!(world.read("log"), "ran\n");
}

#[test]
fn a_patch_destroys_no_file_that_it_does_not_name_for_that() {
    let world = world_with([
        patch(&["*** Delete File: link"]),
        patch(&["*** Update File: run\n*** Move to: a"]),
    ]);
    symlink("a", world.work.join("link")).unwrap();
    let before = world.tree();
    world.run(QUIET).exits(0);
    assert_has(&world.model.results()[0], "link is a link");
    assert_has(&world.model.results()[1], "exists already");
    assert_eq!(world.tree(), before);
}

#[test]
fn later_sections_see_what_earlier_ones_did() {
    let world = world_with([patch(&[
        ADD,
        "*** Update File: new/file\n-fresh\n+newer",
        "*** Delete File: old",
        "*** Add File: old\n+text",
    ])]);
    world.run(QUIET).exits(0);
    assert_eq!([world.read("new/file"), world.read("old")], ["newer\n", "text\n"]);
}

#[test]
fn a_patch_is_accepted_in_a_here_document_and_with_a_look_alike_name() {
    let input = "apply_patch <<'EOF'\n*** Begin Patch\n\n*** Update File: it's\n@@\n a\n\n-b\n+B\n\n*** End Patch\nEOF";
    let world = World::new([call("apply_patch", json!({"patch": input}))]);
    world.write("it’s", "a\n\nb\n").run(QUIET).exits(0);
    assert_eq!(fs::read_to_string(world.work.join("it’s")).unwrap(), "a\n\nB\n");
}

#[test]
fn a_malformed_patch_fails_with_its_line() {
    let (inputs, causes): (Vec<_>, Vec<_>) = [
        ("*** Begin Patch\n*** Add File: b\n+cut", "may be incomplete"),
        ("--- a/a\n+++ b/a\n", "line 1 of the patch must be `*** Add File: PATH`"),
        (
            "*** Begin Patch\n*** Add File: b\nbare\n*** End Patch",
            "line 3 of the patch must start with +",
        ),
    ]
    .into_iter()
    .unzip();
    let world = World::new(inputs.iter().map(|input| call("apply_patch", json!({"input": input}))));
    world.run(QUIET).exits(0);
    for (index, cause) in causes.into_iter().enumerate() {
        assert_has(&world.model.results()[index], cause);
    }
    assert!(!world.has("b"));
}

#[test]
fn a_hunk_changes_the_function_that_it_names() {
    let before = "def test_ab():\n    return 1\n\ndef test_a(self):\n    return 1  \n\ndef g():\n    return 1\n";
    let input = "*** Begin Patch\n*** Update File: a.py\n@@ def test_a\n-    return 1\n+    return 2\n*** End Patch";
    let world = World::new([call("apply_patch", json!({"input": input}))]);
    world.write("a.py", before).run(QUIET).exits(0);
    assert_eq!(world.read("a.py"), before.replace("return 1  ", "return 2"));
}
