//! What a terminal sends besides plain keys: sequences in pieces, other layouts, and its replies.

use std::{sync::mpsc, thread, time::Duration};

use crate::support::{terminal::*, *};

const BACKGROUND_QUERY: &str = "\x1b]11;?";
const REPLIES: &str = "\x1b]11;rgb:ffff/ffff/ffff\x1b\\\x1b[?5u\x1b[?62;22c";

/// Presses each piece, with a pause that makes it a read of its own.
fn press_apart(terminal: &mut Terminal, pieces: &[&str]) {
    for piece in pieces {
        terminal.press(piece);
        thread::sleep(Duration::from_millis(20));
    }
}

fn sent_message(world: &World) -> Value {
    world.model.last_messages().pop().unwrap()["content"].clone()
}

#[test]
fn a_sequence_in_pieces_or_doubled_neither_interrupts_nor_types() {
    let (feed, fed) = mpsc::channel();
    let world = World::new([Step::Fed(fed)]).with_env("SSH_TTY", "/dev/pts/0");
    let mut terminal = world.repl(&["go"]);
    feed.send("Working.\n\n".into()).unwrap();
    terminal.wait_for("Working.");
    press_apart(&mut terminal, &["one", "\x1b", "[C", "\x1b\x1b[A", "\x1b", "\r", "two"]);
    terminal.wait_for("two");
    feed.send("Finished.".into()).unwrap();
    drop(feed);
    terminal.wait_for_turns(1);
    assert_has(terminal.transcript(), "Finished.");
    terminal.press(ENTER).wait_for_turns(2);
    assert_eq!(sent_message(&world), "one\ntwo");
}

#[test]
fn a_terminal_with_the_kitty_protocol_may_pause_after_an_escape() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.press(REPLIES).press("one\x1b").settle().press("\rtwo\r").wait_for_turns(1);
    assert_eq!(sent_message(&world), "one\ntwo");
}

#[test]
fn ctrl_c_clears_the_text_in_any_layout() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    for (turn, key) in ["\x1b[1089::99;5u", "\x1b[968;5u", "\x1b[1057;69u"].iter().enumerate() {
        terminal.press("junk").press(key).send("keep").wait_for_turns(turn + 1);
        assert_eq!(sent_message(&world), "keep");
    }
}

#[test]
fn replies_between_keys_are_not_typed_even_if_late_or_split() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.press("a\x1b").settle().press("]11;rgb:00").settle().press("00/0000/0000\x07b");
    press_apart(&mut terminal, &["\x1bP>|tmux 3", ".4\x1b", "\\c\x1b[?6", "2;22cd\r"]);
    terminal.wait_for_turns(1);
    assert_eq!(sent_message(&world), "abcd");
}

#[test]
fn the_background_is_asked_for_only_where_there_are_colours() {
    assert_has(World::new([]).repl(&[]).bytes(), BACKGROUND_QUERY);
    let world = World::new([]);
    let plain = world.in_terminal(&["--plain", "go"], 80);
    plain.wait_for_turns(1);
    assert_lacks(plain.bytes(), BACKGROUND_QUERY);
    assert_lacks(world.with_env("NO_COLOR", "1").repl(&[]).bytes(), BACKGROUND_QUERY);
}

#[test]
fn a_slow_reply_is_not_left_for_the_editor() {
    let world = World::new([]).with_env("EDITOR", "echo editing; head -n 1 >");
    let mut terminal = world.repl(&[]);
    press_apart(&mut terminal, &["\x07", "", "", REPLIES]);
    terminal.wait_for("editing");
    terminal.send("from the editor").wait("weir again", |terminal| terminal.is_raw());
    terminal.press(ENTER).wait_for_turns(1);
    assert_eq!(sent_message(&world), "from the editor");
}

#[test]
fn a_slow_reply_is_not_left_for_the_shell() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    press_apart(&mut terminal, &["\x04", "", "", REPLIES]);
    assert_eq!(terminal.exit_code(), 0);
    // Outside raw mode, the terminal would have echoed it.
    assert_lacks(terminal.settle().bytes(), "rgb:");
}
