//! The REPL's input box, streamed output and handling of the terminal.

use std::{sync::mpsc, thread, time::Duration};

use rustix::process::Signal;

use crate::support::{model::frame, terminal::*, *};

fn last_message(world: &World) -> Value {
    world.model.last_messages().last().unwrap()["content"].clone()
}

#[test]
fn an_answer_streams_as_markdown_below_the_earlier_output() {
    let (feed, fed) = mpsc::channel();
    let world = World::new([Step::Fed(fed)]);
    let mut terminal = world.repl(&[]);
    terminal.send("hello");
    feed.send("# Plan\n- **bold** and `co".into()).unwrap();
    terminal.wait_for("• bold and `co");
    feed.send("de` \x1b[2J".into()).unwrap();
    drop(feed);
    terminal.wait_for_turns(1);
    assert_has(terminal.screen(), "› hello\n\n● Plan\n  • bold and code ␛[2J\n\n");
    assert!(terminal.screen().starts_with("earlier shell output\n\n██▄▄      weir "));
}

#[test]
fn the_status_line_shows_how_full_the_context_window_is() {
    let world = World::new([]);
    let mut terminal =
        world.configure(json!({"providers": {"test": {"context_window": 1000}}})).repl(&[]);
    terminal.wait_for("test/scripted · context 0%");
    terminal.send("hello").wait_for("context 11%");
}

#[test]
fn every_key_for_a_new_line_inserts_one() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("a\nb\x1b\rc\\\rd\x1b[13;2ue").wait_for_turns(1);
    assert_eq!(last_message(&world), "a\nb\nc\nd\ne");
}

#[test]
fn the_arrow_keys_recall_messages_from_an_earlier_session() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("a\nb").wait_for_turns(1);
    terminal.send("second").wait_for_turns(2);
    terminal.press("\x04");
    assert_eq!(terminal.exit_code(), 0);

    let mut terminal = world.repl(&[]);
    terminal.press("draft").press(UP).wait_for("› second");
    terminal.press(UP).wait_for("│   b ");
    terminal.press(DOWN).press(DOWN).wait_for("› draft");
}

#[test]
fn a_paste_is_not_sent_until_the_user_presses_enter() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.paste("one\r\ntwo\r\nthree\r\n").wait_for("│   three");
    assert!(world.model.requests().is_empty());
    terminal.send("end").wait_for_turns(1);
    assert_eq!(last_message(&world), "one\ntwo\nthree\nend");
}

#[test]
fn a_long_paste_is_shown_collapsed_but_sent_whole() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    let long = "0123456789 abcdefgh\n".repeat(50_000);
    terminal.press("start ").paste(&long).wait_for("[paste 1: 50,000 lines, 1.0 MB]");
    assert!(world.model.requests().is_empty());
    terminal.send("end").wait_for_turns(1);
    // `assert_eq!` would print both megabytes.
    assert!(last_message(&world) == format!("start {long}end"));
}

#[test]
fn the_cursor_follows_wide_characters_that_wrap() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.press(&"x".repeat(72)).press("日本").wait_for("│   日本");
    terminal.wait("the cursor after them", |terminal| {
        terminal.inspect(|screen| (screen.cursor_position().1, screen.hide_cursor())) == (8, false)
    });
    terminal.press(ENTER).wait_for_turns(1);
    assert_eq!(last_message(&world), "x".repeat(72) + "日本");
}

#[test]
fn backspace_and_the_left_arrow_move_by_grapheme() {
    let world = World::new([]);
    world.repl(&[]).send("日本👩‍👩‍👧\x7fe\u{301}\x1b[D!").wait_for_turns(1);
    assert_eq!(last_message(&world), "日本!e\u{301}");
}

#[test]
fn each_streamed_line_appears_once_despite_twenty_resizes() {
    let (feed, fed) = mpsc::channel();
    let world = World::new([Step::Fed(fed)]);
    let mut terminal = world.repl(&[]);
    terminal.send("go");
    for line in 0..500 {
        feed.send(format!("line {line}.\n")).unwrap();
        if line % 25 == 0 {
            terminal.wait_for(&format!("line {line}."));
            terminal.resize(if line % 50 == 0 { 50 } else { 80 });
        }
    }
    drop(feed);
    terminal.wait_for("to the local model");
    let transcript = terminal.transcript();
    let lines: Vec<&str> = transcript
        .lines()
        .map(|line| line.trim_matches([' ', '●']))
        .filter(|line| line.starts_with("line "))
        .collect();
    assert_eq!(lines, (0..500).map(|line| format!("line {line}.")).collect::<Vec<_>>());
    assert!(transcript.starts_with("earlier shell output"));
    assert_lacks(transcript, "Esc interrupts");
}

#[test]
fn esc_interrupts_a_reply_a_retry_or_a_command_without_ending_the_conversation() {
    let world = World::new([
        Step::Stall(frame(&json!({"content": "Half a thought"}))),
        Step::Status(429, "retry-after: 100\r\n", ""),
        calls(&[("run_shell", json!({"command": "$SLEEP"})), ("list_files", json!({}))]),
    ]);
    let mut terminal = world.repl(&["--yolo"]);
    terminal.send("one").wait_for("Half a thought");
    terminal.press("\x1b").wait_for_turns(1);
    terminal.send("two").wait_for("trying again in 1m 40s");
    terminal.press(ESC).wait_for_turns(2);
    terminal.send("three");
    wait_until("the command runs", || world.sleepers() == 1);
    terminal.press(ESC).wait_for_turns(3);
    assert_eq!(world.sleepers(), 0);
    terminal.send("four").wait_for_turns(4);
    let roles: Vec<Value> =
        world.model.last_messages().iter().map(|message| message["role"].clone()).collect();
    assert_eq!(
        roles,
        ["system", "user", "assistant", "user", "user", "assistant", "tool", "tool", "user"]
    );
}

#[test]
fn a_steering_message_is_delivered_before_a_queued_one() {
    let ((release, released), (feed, fed)) = (mpsc::channel(), mpsc::channel());
    let step =
        Step::then(move |_| released.recv().map(|()| call("list_files", json!({}))).unwrap());
    let world = World::new([step, Step::Fed(fed)]);
    let mut terminal = world.repl(&["first"]);
    terminal.wait_for("Enter steers");
    terminal.press("later\t").wait_for("queued: later");
    terminal.send("now").wait_for("after this step: now");
    release.send(()).unwrap();
    wait_until("the next step", || world.model.requests().len() == 2);
    assert_eq!(last_message(&world), "now");
    // The turn has no further step, so this message starts the next turn.
    terminal.send("too late").wait_for("after this step: too late");
    feed.send("ok".to_owned()).unwrap();
    drop(feed);
    terminal.wait_for_turns(3);
    let user_messages: Vec<Value> = world
        .model
        .last_messages()
        .into_iter()
        .filter(|message| message["role"] == "user")
        .map(|message| message["content"].clone())
        .collect();
    assert_eq!(user_messages, ["first", "now", "too late", "later"]);
}

#[test]
fn an_idle_repl_writes_nothing() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.send("go").wait_for_turns(1);
    terminal.press("x").wait("a whole frame", |terminal| {
        terminal.screen().contains("› x") && terminal.bytes().ends_with("\x1b[?2026l")
    });
    let before = terminal.bytes();
    thread::sleep(Duration::from_millis(1200));
    assert_eq!(terminal.bytes(), before);
}

#[test]
fn the_terminal_is_restored_however_weir_exits() {
    let ways: [fn(&mut Terminal); 3] = [
        |terminal| _ = terminal.send("/quit"),
        |terminal| _ = terminal.press("\x03\x03"),
        |terminal| signal(terminal.pid(), Signal::TERM),
    ];
    for quit in ways {
        let world = World::new([]);
        let mut terminal = world.repl(&[]);
        assert!(terminal.is_raw() && terminal.inspect(vt100::Screen::bracketed_paste));
        quit(&mut terminal);
        assert_eq!(terminal.exit_code(), 0);
        terminal.wait("the modes restored", |terminal| {
            terminal.inspect(|screen| !screen.bracketed_paste() && !screen.hide_cursor())
        });
        assert!(!terminal.is_raw());
        assert_lacks(terminal.screen(), "context");
    }
}
