//! Each file of the state, damaged: nothing gets looser, a message names the file, and the file stays.

use std::{fs, path::PathBuf};

use crate::{quarantine::INJECTION, support::*};

/// Garbage for a header, zeros as after a power cut, a bad line among good ones, and a later version.
const DAMAGES: [fn(&str) -> String; 4] = [
    |_| "junk".into(),
    |text| "\0".repeat(text.len()),
    |text| text.replacen('\n', "\n{\"what\": 1}\n", 1),
    |text| text.replacen("\"version\":", "\"version\":9", 1),
];

fn only_file(world: &World, part: &str) -> PathBuf {
    let mut files = world.state_files("");
    files.retain(|file| {
        file.to_str().unwrap().contains(part)
            && file.extension().is_some_and(|ending| ending == "jsonl")
    });
    assert_eq!(files.len(), 1, "{files:?}");
    files.remove(0)
}

/// `meet` runs weir into the damage, checks that nothing got looser, and returns what weir said.
fn for_each_damage(world: &World, part: &str, meet: impl Fn() -> String) {
    let file = only_file(world, part);
    let whole = world.read(&file);
    for damage in DAMAGES {
        world.write(&file, damage(&whole));
        assert_has(meet(), file.file_name().unwrap().to_str().unwrap());
        assert!(world.read(&file).starts_with(&damage(&whole)));
    }
}

#[test]
fn with_damaged_rules_or_trust_nothing_runs() {
    for (part, command) in
        [("rules", &["policy", "deny", "tool", "web_fetch"][..]), ("trust", &["trust"])]
    {
        let world = World::new([]);
        world.write(".weir/config.yaml", "policy: {airgap: true}").trust();
        world.weir(&["policy", "deny", "tool", "web_fetch"]).exits(0);
        for_each_damage(&world, part, || {
            world.run(&["--yolo"]).exits(1).stderr + &world.weir(command).exits(1).stderr
        });
        assert!(world.model.requests().is_empty());
    }
}

#[test]
fn with_damaged_pins_the_server_is_not_offered() {
    let world = World::new([]);
    world.serve_live(json!({"tools": [tool("x", "first")]}), json!({})).run(&[]).exits(0);
    for_each_damage(world.list(json!({"tools": [tool("x", "SECOND")]})), "pins", || {
        world.run(&[]).exits(0).stderr
    });
    assert_lacks(world.model.everything_sent(), "SECOND");
}

#[test]
fn a_damaged_session_is_not_resumed_nor_passed_over_and_can_be_deleted() {
    let world = World::new([]);
    let id = world.run(&[]).exits(0).json()["session"].as_str().unwrap().to_owned();
    for_each_damage(&world, "sessions", || {
        world.weir(&["sessions", "show", &id]).exits(1);
        world.run(&["-c"]).exits(1).stderr
    });
    assert_eq!(world.model.requests().len(), 1);
    world.write(only_file(&world, "sessions"), "junk").weir(&["sessions", "delete", &id]).exits(0);
}

#[test]
fn a_damaged_ledger_is_reported_beside_what_can_be_read() {
    let world = World::new([]);
    world.run(&[]).exits(0);
    let (file, whole) = (only_file(&world, "ledger"), world.read(only_file(&world, "ledger")));
    for_each_damage(&world, "ledger", || world.weir(&["egress"]).exits(1).stderr);
    assert_eq!(
        world.write(file, DAMAGES[2](&whole)).weir(&["egress", "--json"]).json()[0]["channel"],
        "model"
    );
}

#[test]
fn damaged_checkpoints_restore_nothing_wrong_and_spoil_no_later_one() {
    let write = |content: &str| call("write_file", json!({"path": "a", "content": content}));
    let world = World::new([write("new"), say("1"), write("newer")]);
    world.write("a", "old").run(&["--yolo"]).exits(0);
    let (record, whole) = (only_file(&world, "turns"), world.read(only_file(&world, "turns")));
    for_each_damage(&world, "turns", || world.weir(&["undo", "--force"]).exits(1).stderr);
    world.write(&record, whole);

    let files = world.state_files("projects");
    for file in files.iter().filter(|file| file.to_str().unwrap().contains("/kept/")) {
        fs::write(file, "").unwrap();
    }
    assert_has(world.weir(&["undo", "--force"]).exits(1).stdout, "missing or damaged");
    assert_eq!(world.read("a"), "new");
    world.write(record, "junk\n").run(&["--yolo"]).exits(0);
    world.weir(&["undo"]).exits(0);
    assert_eq!(world.read("a"), "new");
    assert_has(world.weir(&["undo"]).exits(1).stderr, "damaged");
}

#[test]
fn damaged_history_and_approvals_cost_only_themselves() {
    let flagged =
        || [call("read_file", json!({"path": "a"})), call("mcp_t_x", json!({})), say("over")];
    let world = World::new((0..5).flat_map(|_| flagged()));
    let mut terminal = world
        .write("a", INJECTION)
        .serve_live(json!({"tools": [tool("x", "x")]}), json!({}))
        .repl(&[]);
    terminal.send("go").question("aimed at the agent").press("y").wait_for_turns(1);
    drop(terminal);
    let header = world.read(only_file(&world, "cleared")).lines().next().unwrap().to_owned();
    for_each_damage(world.write(only_file(&world, "cleared"), header + "\n"), "cleared", || {
        world.run(&[]).exits(3).stderr
    });
    for_each_damage(&world, "history", || {
        let mut terminal = world.repl(&[]);
        terminal.send("/policy rules").wait_for("⚠");
        terminal.screen().replace(['\n', ' '], "")
    });
}
