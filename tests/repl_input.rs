//! What the user can put into the REPL beside a message, and what the agent can ask of them.

use crate::support::{terminal::*, *};

fn sent(world: &World) -> String {
    world.model.requests().pop().unwrap().to_string()
}

#[test]
fn a_file_is_completed_and_attached_and_a_secret_one_still_asks() {
    let world = World::new([]);
    world
        .write("src/deep/parser.rs", "fn parse() {}")
        .write("src/other.rs", "")
        .write(".env", "KEY=hidden")
        .write("../home/my shot.png", b"\x89PNG");
    let mut terminal = world.repl(&[]);
    terminal.press("see @prsr").wait_for("❯ @src/deep/parser.rs");
    terminal
        .press("\t")
        .send(&format!("and '{}/home/my shot.png' and @nothing", world.top.display()))
        .question("outside the workspace")
        .press("y")
        .wait_for_turns(1);
    assert_has(sent(&world), r"fn parse() {}\n[This is src/deep/parser.rs, which the user named.]");
    assert_has(sent(&world), "data:image/png;base64,");
    terminal.send("and @.env,").question("usually holds secrets").press("n").wait_for_turns(2);
    assert_lacks(sent(&world), "hidden");
}

#[test]
fn a_bang_command_runs_unasked_and_the_model_sees_it_but_a_deny_rule_holds() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("!echo made | tee ../outside file").wait_for("│ made");
    terminal.send("/policy deny touch").send("!touch m").wait_for("refused");
    assert!(world.has("../outside") && !world.has("m") && world.model.requests().is_empty());
    terminal.send("/undo").question("files  file").press("y").wait_for("removed: file");
    terminal.send("go").wait_for_turns(1);
    assert_has(sent(&world), "The user ran this themselves: echo made");
}

#[test]
fn history_is_searched_and_the_editor_writes_the_message() {
    let world = World::new([]).with_env("EDITOR", "sed -i s/apple/quince/");
    let mut terminal = world.repl(&[]);
    terminal.send("an apple").wait_for_turns(1);
    terminal.send("a pear").wait_for_turns(2);
    terminal.press("\x12").wait_for("earlier messages");
    terminal
        .send("apl")
        .wait("the message back", |terminal| terminal.screen().matches("› an apple").count() == 2);
    terminal.press("\x07").wait_for("› an quince");
    terminal.send("!").wait_for_turns(3);
    assert_eq!(world.model.last_messages().pop().unwrap()["content"], "an quince!");
}

#[test]
fn copy_sends_the_last_answer_to_the_terminal_and_init_asks_for_agents_md() {
    let world = World::new([say("**hi**")]);
    let mut terminal = world.repl(&[]);
    terminal.send("/init").wait_for_turns(1);
    assert_has(sent(&world), "write an AGENTS.md");
    terminal.send("/copy").wait_for("clipboard");
    assert_has(terminal.bytes(), "\x1b]52;c;KipoaSoq\x07");
}

#[test]
fn output_is_live_then_folded_and_can_be_unfolded() {
    let world = World::new([shell("seq 101 130; until [ -e go ]; do sleep 0.05; done")]);
    let mut terminal = world.repl(&["go"]);
    terminal.wait_for("│ 130");
    assert_has(terminal.screen(), "Esc interrupts\n  │ 125");
    world.write("go", "");
    terminal.wait_for_turns(1);
    assert!(
        terminal.screen().contains("… 25 more lines · Ctrl+O")
            && !terminal.transcript().contains("│ 101")
    );
    terminal
        .press("\x0f")
        .wait("all of it", |terminal| terminal.transcript().contains("│ 101\n  │ 102"));
}

#[test]
fn plan_mode_refuses_every_change_whatever_the_gate_allows() {
    let write = || call("write_file", json!({"path": "a", "content": ""}));
    let world = World::new([
        write(),
        shell("touch b"),
        call("list_files", json!({})),
        say("The plan."),
        write(),
    ]);
    let mut terminal = world.repl(&["--plan", "--yolo", "--allow-tool", "*", "go"]);
    terminal.wait_for("/plan go carries this out");
    assert!(!world.has("a") && !world.has("b") && terminal.screen().contains("· plan mode ·"));
    assert!(world.model.results()[..2].iter().all(|result| result.contains("plan mode is on")));
    terminal.send("/plan go").wait_for_turns(2);
    assert!(world.has("a") && sent(&world).contains("[Plan mode is off.]"));
}

#[test]
fn the_agent_asks_with_a_bell_and_gets_an_option_or_the_users_own_words() {
    let ask = || call("ask_user", json!({"question": "Which?", "options": ["Red", "Green"]}));
    let world = World::new([ask(), ask(), ask()]);
    let mut terminal = world.repl(&["go"]);
    for (keys, result) in [("2\r", "Green"), ("neither\r", "neither"), (ESC, "no answer")] {
        terminal.wait_for("❯ 1. Red");
        terminal.settle().press(keys).wait_for(&format!("Which? · {result}"));
    }
    terminal.wait_for_turns(1);
    assert_eq!(
        world.model.results()[..2],
        ["The user answered: Green", "The user answered: neither"]
    );
    assert_eq!(terminal.bytes().matches('\x07').count(), 3);
}

#[test]
fn pasted_text_runs_nothing_and_reads_nothing_outside() {
    let world = World::new([]);
    let mut terminal = world.write("../home/diary", "PRIVATE").repl(&[]);
    terminal
        .paste(&format!("!x\ntouch ran\n{}", "line\n".repeat(20)))
        .press(ENTER)
        .wait_for_turns(1);
    terminal.paste("![shot](a.png)\ntouch ran").press(ENTER).wait_for_turns(2);
    terminal
        .paste("cc @~/diary")
        .press(ENTER)
        .question("outside the workspace")
        .press("n")
        .wait_for_turns(3);
    world.weir(&["-p", "cc @~/diary"]).exits(3);
    assert!(!world.has("ran"));
    assert_lacks(world.model.everything_sent(), "PRIVATE");
}

#[test]
fn a_question_waits_behind_a_half_typed_message() {
    let asking = call("ask_user", json!({"question": "Drop it?", "options": ["Yes", "No"]}));
    let world = World::new([shell("until [ -e go ]; do sleep 0.05; done"), asking]);
    let mut terminal = world.repl(&["go"]);
    terminal.press("do not").wait_for("› do not");
    world.write("go", "");
    terminal.wait_for("A question waits");
    terminal.settle().send(" drop it").wait_for("❯ 1. Yes");
    terminal.settle().press(DOWN).press(ENTER).wait_for_turns(1);
    assert_eq!(world.model.results()[1], "The user answered: No");
    assert_eq!(world.model.last_messages().pop().unwrap()["content"], "do not drop it");
}

#[test]
fn enter_takes_the_suggestion_for_an_unfinished_word() {
    let world = World::new([]);
    let mut terminal = world.write("src/notes.txt", "NOTED").repl(&[]);
    terminal.send("/cont").wait_for("built-in tools");
    terminal.press("see @note").wait_for("❯ @src/notes.txt");
    terminal.press(ENTER).send("now").wait_for_turns(1);
    assert_has(sent(&world), "NOTED");
    terminal.press("and @src").wait_for("❯ @src/notes.txt");
    terminal.press(ENTER).wait_for("list_files src");
}
