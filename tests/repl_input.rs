//! REPL input other than a plain message, such as attachments, `!` commands and answers to the agent.

use crate::support::{terminal::*, *};

fn last_request(world: &World) -> String {
    world.model.requests().pop().unwrap().to_string()
}

#[test]
fn tab_completes_a_mentioned_file_which_is_then_attached() {
    let world = World::new([]);
    world.write("src/deep/parser.rs", "fn parse() {}").write("src/other.rs", "");
    let mut terminal = world.repl(&[]);
    terminal.press("see @prsr").wait_for("❯ @src/deep/parser.rs");
    terminal.press("\t").send("and @nothing").wait_for_turns(1);
    assert_has(
        last_request(&world),
        r"fn parse() {}\n[This is src/deep/parser.rs, which the user named.]",
    );
}

#[test]
fn an_image_outside_the_workspace_is_attached_after_approval() {
    let world = World::new([]);
    let mut terminal = world.write("../home/my shot.png", b"\x89PNG").repl(&[]);
    terminal
        .send(&format!("see '{}/home/my shot.png' please", world.top.display()))
        .question("outside the workspace")
        .press("y")
        .wait_for_turns(1);
    assert_has(last_request(&world), "data:image/png;base64,");
}

#[test]
fn attaching_a_secret_file_needs_approval() {
    let world = World::new([]);
    let mut terminal = world.write(".env", "KEY=hidden").repl(&[]);
    terminal.send("see @.env,").question("may contain secrets").press("n").wait_for_turns(1);
    assert_lacks(last_request(&world), "hidden");
}

/// Starts the REPL and types a `!` command that writes inside and outside the workspace.
fn after_a_bang_command() -> (World, Terminal) {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("!echo made | tee ../outside file").wait_for("\nmade\n");
    terminal.wait("the end of the command", |terminal| {
        terminal
            .screen()
            .split_once("\nmade\n")
            .is_some_and(|(_, below)| below.contains("Describe a task"))
    });
    (world, terminal)
}

#[test]
fn a_bang_command_runs_outside_the_sandbox_without_asking() {
    let (world, _terminal) = after_a_bang_command();
    wait_until("it has written outside the workspace", || world.has("../outside"));
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_deny_rule_applies_to_a_bang_command() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("/policy deny touch").send("!touch m").wait_for("Did not run touch m");
    assert!(!world.has("m") && world.model.requests().is_empty());
}

#[test]
fn a_bang_command_can_be_undone() {
    let (_world, mut terminal) = after_a_bang_command();
    terminal.send("/undo").question("files  file").press("y").wait_for("removed: file");
}

#[test]
fn the_model_sees_a_bang_command_in_the_next_turn() {
    let (world, mut terminal) = after_a_bang_command();
    terminal.send("go").wait_for_turns(1);
    assert_has(last_request(&world), "The user ran this themselves: echo made");
}

#[test]
fn ctrl_r_searches_earlier_messages() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("an apple").wait_for_turns(1);
    terminal.send("a pear").wait_for_turns(2);
    terminal.press("\x12").wait_for("earlier messages");
    terminal
        .send("apl")
        .wait("the message back", |terminal| terminal.screen().matches("› an apple").count() == 2);
    terminal.send("!").wait_for_turns(3);
    assert_eq!(world.model.last_messages().pop().unwrap()["content"], "an apple!");
}

#[test]
fn ctrl_g_opens_the_message_in_the_users_editor() {
    let world = World::new([]).with_env("EDITOR", "sed -i s/apple/quince/");
    let mut terminal = world.repl(&[]);
    terminal.press("an apple").wait_for("› an apple");
    terminal.press("\x07").wait_for("› an quince");
    terminal.send("!").wait_for_turns(1);
    assert_eq!(world.model.last_messages().pop().unwrap()["content"], "an quince!");
}

#[test]
fn copy_sends_the_last_answer_to_the_terminals_clipboard() {
    let world = World::new([say("**hi**")]);
    let mut terminal = world.repl(&["go"]);
    terminal.wait_for_turns(1);
    terminal.send("/copy").wait_for("clipboard");
    assert_has(terminal.bytes(), "\x1b]52;c;KipoaSoq\x07");
}

#[test]
fn init_asks_the_model_to_write_agents_md() {
    let world = World::new([]);
    world.repl(&[]).send("/init").wait_for_turns(1);
    assert_has(last_request(&world), "write an AGENTS.md");
}

#[test]
fn a_commands_output_streams_and_then_collapses_until_ctrl_o_expands_it() {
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
fn plan_mode_blocks_every_change_even_with_yolo() {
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
    assert!(!world.has("a") && !world.has("b") && terminal.screen().contains("╰─ plan mode"));
    assert!(world.model.results()[..2].iter().all(|result| result.contains("plan mode is on")));
    terminal.send("/plan go").wait_for_turns(2);
    assert!(world.has("a") && last_request(&world).contains("[Plan mode is off.]"));
}

#[test]
fn ask_user_prompts_for_an_option_or_the_users_own_words() {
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
fn a_paste_that_starts_with_a_bang_is_not_run_as_a_command() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal
        .paste(&format!("!x\ntouch ran\n{}", "line\n".repeat(20)))
        .press(ENTER)
        .wait_for_turns(1);
    terminal.paste("![shot](a.png)\ntouch ran").press(ENTER).wait_for_turns(2);
    assert!(!world.has("ran"));
}

#[test]
fn attaching_a_file_outside_the_workspace_needs_approval() {
    let world = World::new([]);
    let mut terminal = world.write("../home/diary", "PRIVATE").repl(&[]);
    terminal
        .paste("cc @~/diary")
        .press(ENTER)
        .question("outside the workspace")
        .press("n")
        .wait_for_turns(1);
    world.weir(&["-p", "cc @~/diary"]).exits(3);
    assert_lacks(world.model.everything_sent(), "PRIVATE");
}

#[test]
fn the_agents_question_waits_until_a_half_typed_message_is_sent() {
    let asking = call("ask_user", json!({"question": "Drop it?", "options": ["Yes", "No"]}));
    let world = World::new([shell("until [ -e go ]; do sleep 0.05; done"), asking]);
    let mut terminal = world.repl(&["go"]);
    terminal.press("do not").wait_for("› do not");
    world.write("go", "");
    terminal.wait_for("A question is waiting");
    terminal.settle().send(" drop it").wait_for("❯ 1. Yes");
    terminal.settle().press(DOWN).press(ENTER).wait_for_turns(1);
    assert_eq!(world.model.results()[1], "The user answered: No");
    assert_eq!(world.model.last_messages().pop().unwrap()["content"], "do not drop it");
}

#[test]
fn enter_accepts_the_suggestion_for_an_unfinished_word() {
    let world = World::new([]);
    let mut terminal = world.write("src/notes.txt", "NOTED").repl(&[]);
    terminal.send("/cont").wait_for("built-in tools");
    terminal.press("see @note").wait_for("❯ @src/notes.txt");
    terminal.press(ENTER).send("now").wait_for_turns(1);
    assert_has(last_request(&world), "NOTED");
    terminal.press("and @src").wait_for("❯ @src/notes.txt");
    terminal.press(ENTER).wait_for("Listed src");
}
