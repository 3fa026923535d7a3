//! Rebinding keys, the list of keys, and editing the last message.

use crate::support::{model::frame, terminal::*, *};

fn user_messages(world: &World) -> Vec<Value> {
    let messages = world.model.last_messages().into_iter();
    messages
        .filter(|message| message["role"] == "user")
        .map(|user| user["content"].clone())
        .collect()
}

#[test]
fn the_config_replaces_an_actions_keys() {
    let world = World::new([]);
    world.configure(json!({"keys": {"send": "Ctrl+S", "new_line": ["enter", "f2"]}}));
    world.repl(&[]).press("a\rb\x1bOQc\n\x13").wait_for_turns(1);
    assert_eq!(user_messages(&world), ["a\nb\nc"]);
}

#[test]
fn a_reload_applies_new_keys() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    world.configure(json!({"keys": {"show_keys": "f1", "editor": "alt+e"}}));
    terminal.send("/mcp reload").settle().press("\x1bOP").wait_for("Alt+E");
}

#[test]
fn a_bad_binding_is_an_error_that_says_how_to_fix_it() {
    let world = World::new([]);
    for (keys, error) in [
        (json!({"newline": "f2"}), "keys.newline: unknown key; did you mean `new_line`?"),
        (json!({"editor": "ctl+e"}), "keys.editor: `ctl+e` is not a key; write one such as"),
        (json!({"editor": "ctrl+o"}), "Ctrl+O is also the key of `expand`; give `expand` another"),
        (json!({"editor": "f2", "quit": ["f2"]}), "keys.quit[0]: F2 is also the key of `editor`"),
        (json!({"quit": "q"}), "`q` could no longer be typed"),
        (json!({"send": []}), "keys.send: needs a key"),
    ] {
        world.configure(json!({"keys": keys}));
        assert_has(world.weir(&["-p", "go"]).exits(2).stderr, error);
    }
}

#[test]
fn a_project_cannot_rebind_keys() {
    let world = World::new([]);
    world.write(".weir/config.yaml", "keys: {send: f2}\ncheck: 'true'");
    assert_has(world.trust(), "keys: ignored");
}

#[test]
fn a_question_mark_lists_the_keys_in_18_whole_rows() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.press("?").wait_for("show the model its output");
    let screen = terminal.screen();
    let rows = screen.lines().skip_while(|row| !row.contains("send; during a turn"));
    let rows = Vec::from_iter(rows.take(18));
    assert_has(rows[17], "!command");
    assert_has(rows[1], "also Alt+Enter, Ctrl+Enter, Ctrl+J");
    assert_lacks(rows.concat(), "…");
}

#[test]
fn a_message_can_start_with_a_question_mark() {
    let world = World::new([]);
    world.repl(&[]).send("?why").wait_for_turns(1);
    assert_eq!(user_messages(&world), ["?why"]);
}

#[test]
fn esc_closes_the_list_of_keys_and_leaves_nothing_typed() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.press("?").wait_for("!command");
    terminal.press(ESC).wait("no list", |terminal| !terminal.screen().contains("!command"));
    terminal.send("go").wait_for_turns(1);
    assert_eq!(user_messages(&world), ["go"]);
}

#[test]
fn esc_esc_takes_the_last_message_back_to_be_edited() {
    let world = World::new([]);
    let mut terminal = world.repl(&["first"]);
    terminal.wait_for_turns(1);
    terminal.send("second").wait_for_turns(2);
    terminal.press("\x1b\x1b").wait_for("Rewound");
    terminal.send(" try").wait_for_turns(3);
    assert_eq!(user_messages(&world), ["first", "second try"]);
}

#[test]
fn hammering_esc_to_interrupt_a_turn_keeps_its_message() {
    let world = World::new([Step::Stall(frame(&json!({"content": "Half a thought"})))]);
    let mut terminal = world.repl(&["first"]);
    terminal.wait_for("Half a thought");
    terminal.press(&ESC.repeat(2)).wait_for_turns(1);
    terminal.press(&ESC.repeat(2)).send("second").wait_for_turns(2);
    assert_eq!(user_messages(&world), ["first", "second"]);
}

#[test]
fn esc_esc_leaves_a_draft_alone() {
    let world = World::new([]);
    let mut terminal = world.repl(&["first"]);
    terminal.wait_for_turns(1);
    terminal.press("draft").press(&ESC.repeat(2)).press(ENTER).wait_for_turns(2);
    assert_eq!(user_messages(&world), ["first", "draft"]);
}

/// Presses Esc twice after a turn that wrote `a`. A further turn would write `b`.
fn asked_about_the_changes() -> (World, Terminal) {
    let write = |path| call("write_file", json!({"path": path, "content": "new"}));
    let world = World::new([write("a"), say("Written."), write("b")]);
    let mut terminal = world.repl(&["--yolo", "write"]);
    terminal.wait_for_turns(1);
    terminal.press(&ESC.repeat(2)).wait_for("Keep the changes");
    (world, terminal)
}

#[test]
fn editing_the_last_message_can_keep_its_changes_and_tells_the_model() {
    let (world, mut terminal) = asked_about_the_changes();
    terminal.press(ENTER).wait_for("Rewound");
    terminal.send(" again").wait_for_turns(2);
    assert!(world.has("a"));
    assert_has(json!(user_messages(&world)).to_string(), "kept its changes");
}

#[test]
fn editing_the_last_message_can_undo_its_changes_and_redo_brings_them_back() {
    let (world, mut terminal) = asked_about_the_changes();
    terminal.press(DOWN).press(ENTER).wait_for("Rewound");
    assert!(!world.has("a"));
    terminal.press("\x03").send("/redo").wait_for("Redid");
    assert!(world.has("a"));
}

#[test]
fn editing_a_message_again_undoes_only_the_changes_that_were_not_kept() {
    let (world, mut terminal) = asked_about_the_changes();
    terminal.press(ENTER).wait_for("Rewound");
    terminal.send(" again").wait_for_turns(2);
    terminal.press(&ESC.repeat(2)).wait_for("Undo the changes");
    terminal.press(DOWN).press(ENTER).wait_for("Rewound to before \"write again\"");
    assert!(world.has("a") && !world.has("b"));
}

#[test]
fn declining_the_question_about_changes_keeps_the_turn() {
    let (world, mut terminal) = asked_about_the_changes();
    terminal.press(ESC).wait_for("Nothing was rewound");
    terminal.send("more").wait_for_turns(2);
    assert_eq!(user_messages(&world), ["write", "more"]);
}
