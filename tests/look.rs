//! How the full REPL shows a turn: diffs, calls, reasoning, the mode and the transcript.

use crate::support::{model::frame, terminal::*, *};

const CTRL_O: &str = "\x0f";
const CTRL_T: &str = "\x14";

/// Each cell of the row that has `text`: its character, its colour and its background.
fn cells_of_row(terminal: &Terminal, text: &str) -> Vec<(String, vt100::Color, vt100::Color)> {
    let row = terminal.screen().lines().position(|line| line.contains(text)).unwrap() as u16;
    terminal.inspect(|screen| {
        let cells = (0..80).filter_map(|column| screen.cell(row, column));
        cells.map(|cell| (cell.contents().into(), cell.fgcolor(), cell.bgcolor())).collect()
    })
}

fn luminance(colour: vt100::Color) -> f64 {
    let vt100::Color::Rgb(red, green, blue) = colour else { panic!("{colour:?} is not set") };
    let linear = |part: u8| ((f64::from(part) / 255.0 + 0.055) / 1.055).powf(2.4);
    0.2126 * linear(red) + 0.7152 * linear(green) + 0.0722 * linear(blue)
}

#[test]
fn a_diff_is_tinted_and_coloured_and_can_be_read_on_a_dark_and_a_light_background() {
    for grey in [20, 255] {
        let edit = call("edit_file", json!({"path": "a.py", "old": "int(x)", "new": "round(x)"}));
        let world = World::new([edit]).with_env("COLORTERM", "truecolor");
        let mut terminal = world.write("a.py", "return int(x) * 2  # why\n").repl(&[]);
        terminal.with_background([grey; 3]).send("go").question("a.py");
        let [old, new] =
            ["- return int", "+ return round"].map(|text| cells_of_row(&terminal, text));
        let (keyword, changed, rest) = (&new[7], &new[14], &new[79]);
        assert_eq!(keyword.2, rest.2, "the tint fills the row");
        assert_ne!(keyword.2, old[7].2);
        assert_ne!(keyword.2, changed.2);
        assert_ne!(keyword.1, changed.1);
        assert_eq!(luminance(rest.2) > 0.5, grey == 255);
        for (text, ink, tint) in old.iter().chain(&new).filter(|cell| !cell.0.trim().is_empty()) {
            let ratio = (luminance(*ink) + 0.05) / (luminance(*tint) + 0.05);
            assert!(ratio.max(1.0 / ratio) >= 4.5, "{text} has a contrast of {ratio}");
        }
    }
}

#[test]
fn calls_read_as_verbs_and_a_run_of_reads_shares_a_line() {
    let read = |path| ("read_file", json!({"path": path}));
    let world = World::new([
        calls(&[read("a"), read("b")]),
        calls(&[read("c"), read("none")]),
        shell("echo hi; false"),
    ]);
    let terminal = world.write("a", "1").write("b", "1").write("c", "1").repl(&["go"]);
    terminal.wait_for_turns(1);
    assert_has(terminal.transcript(), "✓ Read a, b, c\n✗ Could not read none");
    assert_has(terminal.transcript(), "\n\n✗ Ran echo hi; false · exit code 1\n  │ hi\n\n");
}

#[test]
fn the_status_line_follows_the_branch() {
    let world = World::new([]).with_git();
    let mut terminal = world.git(&["checkout", "-qb", "first"]).repl(&[]);
    terminal.wait_for("proj · first · test/scripted");
    terminal.send("!git checkout -qb second").wait_for("proj · second · test/scripted");
}

#[test]
fn the_frame_of_the_input_box_says_which_mode_is_on() {
    let world = World::new([]);
    let mut terminal = world.repl(&[]);
    terminal.wait_for("╰─ asks before changes");
    terminal.press(SHIFT_TAB).wait_for("╰─ ▸▸ edits without asking");
    terminal.send("/plan").wait_for("╰─ plan mode");
}

#[test]
fn reasoning_is_shown_while_it_streams() {
    for delta in [
        json!({"reasoning_content": "Perhaps the tax."}),
        json!({"content": "<think>Perhaps the tax.</thi"}),
    ] {
        let world = World::new([Step::Stall(frame(&delta))]);
        world.repl(&["go"]).wait_for("  Perhaps the tax.\n");
    }
}

#[test]
fn reasoning_is_collapsed_afterwards_and_can_be_opened() {
    let deltas = [json!({"reasoning": "Perhaps the tax."}), json!({"content": "It is fixed."})];
    let world = World::new([chunks(&deltas, "stop")]);
    let mut terminal = world.repl(&["go"]);
    terminal.wait_for_turns(1);
    assert_has(terminal.screen(), "s · Ctrl+O\n\n● It is fixed.");
    assert_lacks(terminal.transcript(), "Perhaps");
    terminal.press(CTRL_O).wait_for("  Perhaps the tax.\n");
}

#[test]
fn a_long_write_shows_its_file_and_size_while_it_streams() {
    let start = format!(r#"{{"path": "big.txt", "content": "{}"#, "x".repeat(30_000));
    let fragment =
        json!({"index": 0, "id": "a", "function": {"name": "write_file", "arguments": start}});
    let world = World::new([Step::Stall(frame(&json!({"tool_calls": [fragment]})))]);
    world.repl(&["go"]).wait_for("Writing big.txt · 30.0 kB");
}

#[test]
fn the_transcript_has_all_of_a_resumed_conversation_and_leaves_the_screen_as_it_was() {
    let thought = chunks(
        &[json!({"reasoning_content": "An early thought."}), json!({"content": "Early."})],
        "stop",
    );
    let world = World::new([thought, shell("seq 100 | sed s/^/row/")]);
    world.weir(&["-p", "the first message"]).exits(0);
    for _ in 0..8 {
        world.run(&["-c"]).exits(0);
    }
    let mut terminal = world.repl(&["-c"]);
    let before = terminal.press("draft").settle().transcript();
    terminal.press(CTRL_T).wait_for("transcript · 100%");
    terminal.press("g").wait_for("› the first message\n\n  An early thought.\n\n● Early.");
    terminal.press(" ").wait_for("│ row30\n");
    terminal.press("q").wait("the screen from before", |terminal| terminal.transcript() == before);
}

#[test]
fn the_frame_keeps_the_conversations_net_changes_in_view() {
    let many = "for n in 1 2 3 4 5 6 7 8; do echo new > a-long-name-$n; done";
    let steps =
        ["echo one > a.txt", "echo two > a.txt", many].map(|line| [shell(line), say("Done.")]);
    let world = World::lived_in(steps.into_iter().flatten());
    let mut terminal = world.repl(QUIET);
    terminal.send("go").wait_for("─ a.txt +1 · /diff all ─╮");
    terminal.send("again").wait_for_turns(2);
    terminal.send("more").wait_for("a-long-name-2 +1 · 7 more files +7 · /diff all");
    terminal.send("/undo");
    terminal.wait("one file", |terminal| terminal.screen().contains("─ a.txt +1 · /diff all"));
    terminal.send("/clear");
    terminal.wait("no files", |terminal| !terminal.screen().contains("/diff all ─"));
    terminal.send("!mv a.txt b.txt; mkdir __pycache__; touch __pycache__/a");
    terminal.wait_for("─ b.txt renamed · /diff all ─╮");
}

#[test]
fn a_command_that_a_hook_stops_reads_as_not_run() {
    let hooks = crate::claude_hooks::one_hook("PreToolUse", "Bash", "echo Not that. >&2; exit 2");
    let world = crate::claude_hooks::with_hooks(hooks, [shell("touch a")]);
    world.repl(QUIET).send("go").wait_for("⊘ Did not run touch a");
}
