//! The slips in a call's arguments that weir repairs.

use crate::support::*;

#[test]
fn other_agents_names_work_for_the_file_tools() {
    let world = World::new([calls(&[
        ("write_file", json!({"filePath": "a", "contents": "a a\nb\nc\nd\n"})),
        (
            "edit_file",
            json!({"file_path": "a", "old_string": "a", "new_string": "A", "replace_all": "True"}),
        ),
        ("edit_file", json!({"path": "a", "edits": [{"oldText": "b", "newText": "B"}]})),
        (
            "edit_file",
            json!({"path": "a", "edits": [{"oldText": "c", "newText": "C"}, {"oldText": "d", "newText": "D"}]}),
        ),
        ("read_file", json!({"absolute_path": "a", "start_line": 3.0, "end_line": "4"})),
        (
            "search",
            json!({"query": "c", "include": "a", "-i": true, "-n": true, "-B": 1, "output_mode": "content"}),
        ),
        ("list_files", json!({"dir_path": ".", "pattern": "a"})),
    ])]);
    assert_eq!(world.run(QUIET).exits(0).outcomes(), ["ok"; 7]);
    assert_eq!(world.read("a"), "A A\nB\nC\nD\n");
    assert_eq!(
        world.model.results()[4..],
        ["3\tC\n4\tD\n", "2-B\na:3:C\n4-D\n[1 matching line in 1 file.]", "a"]
    );
}

#[test]
fn other_agents_forms_work_for_commands() {
    let world = World::new([calls(&[
        (
            "run_shell",
            json!({"cmd": "echo 1 >a; echo 2 >b", "workdir": "it's here", "timeout_ms": 9000}),
        ),
        ("run_shell", json!({"command": ["bash", "-lc", "echo 3 >c"], "justification": "test"})),
        ("run_shell", json!({"command": ["touch", "$HOME;d"]})),
        ("run_shell", json!({"command": "true; touch stray", "cwd": "absent"})),
    ])]);
    let run = world.write("it's here/kept", "").run(QUIET).exits(0);
    assert_eq!(run.outcomes(), ["ok", "ok", "ok", "failed"]);
    assert_eq!(run.json()["calls"][0]["arguments"]["timeout"], 9);
    assert_eq!([world.read("it's here/b"), world.read("c")], ["2\n", "3\n"]);
    assert!(world.has("$HOME;d") && !world.has("stray"));
}

#[test]
fn arguments_whose_meaning_is_not_plain_fail_by_name() {
    let world = World::new([calls(&[
        ("write_file", json!({"path": "a", "file_path": "b", "content": ""})),
        ("write_file", json!({"path": "a", "content": "", "append": true})),
        ("write_file", json!({"path": "a", "content": ["one", "two"]})),
    ])]);
    assert_eq!(world.run(QUIET).exits(0).outcomes(), ["failed"; 3]);
    assert_has(&world.model.results()[0], "file_path");
    assert_has(&world.model.results()[1], "append");
    assert!(!world.has("a") && !world.has("b"));
}

#[test]
fn json_as_content_is_written_as_text() {
    let world = World::new([calls(&[
        ("write_file", json!({"path": "a.json", "content": {"z": 1, "a": [true]}})),
        ("write_file", json!({"path": "a.jsonl", "content": [{"a": 1}, {"a": 2}]})),
    ])]);
    world.run(QUIET).exits(0);
    assert_eq!(world.read("a.json"), "{\n  \"z\": 1,\n  \"a\": [\n    true\n  ]\n}\n");
    assert_eq!(world.read("a.jsonl"), "{\"a\":1}\n{\"a\":2}\n");
}

#[test]
fn a_hook_sees_the_repaired_arguments() {
    let world = World::new([call("write_file", json!({"file_path": "it's", "content": "new"}))]);
    let guard =
        json!({"on": "call.before", "command": "! grep -q '\"path\":\"it’s\"'", "access": "read"});
    world.configure(json!({"hooks": [guard]})).write("it’s", "old").run(QUIET);
    assert_has(&world.model.results()[0], "hook denied");
    assert_eq!(world.read("it’s"), "old");
}

#[test]
fn a_name_that_only_looks_the_same_finds_its_file() {
    let names = [
        ("3.04\u{202F}PM.txt", "3.04 PM.txt"),
        ("cafe\u{301}/Bob’s", "caf\u{E9}/Bob's"),
        ("a-b", "a\u{2011}b"),
    ];
    let world = World::new([calls(&names.map(|(_, asked)| ("read_file", json!({"path": asked}))))]);
    for (real, _) in names {
        world.write(real, "found");
    }
    world.run(&[]).exits(0);
    assert_eq!(world.model.results(), ["1\tfound"; 3]);
}

#[test]
fn several_names_that_look_the_same_are_not_guessed_between() {
    let world = World::new([call("read_file", json!({"path": "a b"}))]);
    world.write("a\u{A0}b", "1").write("a\u{202F}b", "2");
    assert_eq!(world.run(&[]).exits(0).outcomes(), ["failed"]);
}

#[test]
fn a_look_alike_name_reveals_nothing_that_the_gate_withholds() {
    let asked = ["denied's", "absent's", "../outside file", "../absent file"];
    let world = World::new([calls(&asked.map(|path| ("read_file", json!({"path": path}))))]);
    world.write("denied’s", "private").write("../outside\u{A0}file", "private");
    world.weir(&["policy", "deny", "read", "denied’s"]).exits(0);
    world.run(&["--yolo"]).exits(3);
    let results = world.model.results();
    assert_eq!(results[0].replace("denied", "absent"), results[1]);
    assert_eq!(results[2], results[3]);
    assert_lacks(world.model.everything_sent(), "private");
}
