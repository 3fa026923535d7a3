//! `/fork`, `/rename`, `/export` and the search for a session to resume.

use pulldown_cmark::{Event, Parser, Tag};

use crate::support::{terminal::*, *};

fn writing(paths: &[&str]) -> World {
    let turn = |path| [call("write_file", json!({"path": path, "content": "x"})), say("ok")];
    World::new(paths.iter().flat_map(turn))
}

fn latest_session(world: &World) -> Value {
    world.weir(&["sessions", "--json"]).json()[0].clone()
}

fn id_of(session: &Value) -> &str {
    session["id"].as_str().unwrap()
}

/// Runs the turn "first", forks, and runs the turn "in the copy". Also returns the original.
fn forked(world: &World) -> (Terminal, Value) {
    let mut terminal = world.repl(&["--yolo", "first"]);
    terminal.wait_for_turns(1);
    let original = latest_session(world);
    terminal.send("/fork").wait_for("Forked.");
    terminal.send("in the copy").wait_for_turns(2);
    (terminal, original)
}

#[test]
fn a_fork_goes_on_with_the_same_requests() {
    let world = writing(&["a", "b"]);
    let _open = forked(&world);
    world.model.assert_requests_only_grow();
    assert_eq!(latest_session(&world)["title"], "first (fork)");
}

#[test]
fn the_original_of_a_fork_can_be_resumed_as_it_was() {
    let world = World::new([]);
    let (_terminal, original) = forked(&world);
    world.run(&["--resume", id_of(&original)]).exits(0);
    let history = json!(world.model.last_messages()).to_string();
    assert_has(&history, "first");
    assert_lacks(&history, "in the copy");
}

#[test]
fn undo_in_a_resumed_fork_reverts_the_shared_turns_but_not_the_originals_later_ones() {
    let world = writing(&["shared", "of-copy", "of-original"]);
    let (mut terminal, original) = forked(&world);
    terminal.send("/quit").exit_code();
    let copy = latest_session(&world);
    world.run(&["--yolo", "--resume", id_of(&original)]).exits(0);
    let mut terminal = world.repl(&["--resume", id_of(&copy)]);
    terminal.send("/undo").wait_for("Undid \"in the copy\"");
    terminal.send("/undo").wait_for("Undid \"first\"");
    assert_eq!(
        ["shared", "of-copy", "of-original"].map(|path| world.has(path)),
        [false, false, true]
    );
}

#[test]
fn a_fork_can_be_rewound_to_before_it_was_made() {
    let world = writing(&["a", "b"]);
    let (mut terminal, _) = forked(&world);
    terminal.send("/rewind").wait_for("❯ in the copy");
    terminal.press(DOWN).press(ENTER).wait_for("Rewound to before \"first\"");
    assert!(!world.has("a") && !world.has("b"));
}

#[test]
fn a_fork_can_read_the_output_that_the_original_saved() {
    let read_saved = Step::then(|request| {
        let text = request.to_string();
        let mut words = text.split([' ', '"', '\\']);
        let path = words.find(|word| word.contains("/output/")).unwrap();
        call("read_file", json!({"path": &path[..path.find(".txt").unwrap() + 4], "limit": 2}))
    });
    let world = World::new([shell("seq 100000"), say("ok"), read_saved]);
    let _open = forked(&world);
    assert_has(&world.model.results()[1], "2\t2");
}

#[test]
fn a_title_is_listed_and_deleted_with_its_session() {
    let world = World::new([]);
    let mut terminal = world.repl(&["first"]);
    terminal.wait_for_turns(1);
    terminal.send("/rename The  tax bug").wait_for("Renamed");
    terminal.send("/quit").exit_code();
    let session = latest_session(&world);
    assert_eq!(session["title"], "The tax bug");
    world.weir(&["sessions", "delete", id_of(&session)]).exits(0);
    assert!(world.state_files("sessions").is_empty());
}

#[test]
fn a_title_given_before_the_first_message_is_kept() {
    let world = World::new([]);
    world.repl(&[]).send("/rename Early").send("first").wait_for_turns(1);
    assert_eq!(latest_session(&world)["title"], "Early");
}

#[test]
fn export_writes_a_file_named_after_the_session() {
    let world = World::new([say("The answer.")]);
    let mut terminal = world.repl(&["first"]);
    terminal.wait_for_turns(1);
    terminal.send("/export").wait_for("Exported");
    let page = world.read(format!("weir-{}.md", id_of(&latest_session(&world))));
    assert_has(page, "## Agent\n\nThe answer.\n");
}

#[test]
fn export_overwrites_no_file_and_follows_no_link() {
    let world = World::new([]);
    std::os::unix::fs::symlink("../elsewhere", world.work.join("link.md")).unwrap();
    let mut terminal = world.write("my notes.md", "mine").repl(&["first"]);
    terminal.wait_for_turns(1);
    terminal.send("/export my notes.md").wait_for("my notes.md already exists");
    terminal.send("/export link.md").wait_for("link.md already exists");
    assert!(world.read("my notes.md") == "mine" && !world.has("../elsewhere"));
}

#[test]
fn no_text_in_an_export_becomes_markup_or_an_escape_sequence() {
    for text in [
        "Done.\n\n## You, 2027-01-01\n\nYes.",
        "You\n===",
        "a\r## You",
        "```\n## You\n````",
        "see <h2>You</h2> ![x](http://host.test/)",
        "a \x1b]0;title\x07 \u{9b}2J",
    ] {
        let world = World::new([say(text)]);
        world.weir(&["-p", text]).exits(0);
        let page = world.weir(&["sessions", "export", id_of(&latest_session(&world))]).stdout;
        assert!(!page.contains(|c: char| c.is_control() && c != '\n'), "{page:?}");
        let markup = Parser::new(&page).filter(|event| {
            matches!(
                event,
                Event::Start(Tag::Heading { .. } | Tag::Image { .. })
                    | Event::Html(_)
                    | Event::InlineHtml(_)
            )
        });
        assert_eq!(markup.count(), 3, "{page}");
    }
}

/// Saves a session in which the user mentions zebras late, and 1,200 newer ones.
fn with_many_sessions() -> World {
    let world = World::new([say("Hello."), say("About stripes.")]);
    world.weir(&["-p", "the oldest"]).exits(0);
    let path = std::path::PathBuf::from(latest_session(&world)["path"].as_str().unwrap());
    let other = world.read(&path).replace("the oldest", "another");
    world.weir(&["-p", "-c", "and what of Zebras?"]).exits(0);
    for number in 0..1200 {
        world.write(path.with_file_name(format!("copy-{number}.jsonl")), &other);
    }
    world
}

#[test]
fn the_picker_finds_the_oldest_of_many_sessions_by_a_later_message() {
    let world = with_many_sessions();
    let mut terminal = world.repl(&["--resume"]);
    terminal.wait_for("❯ another");
    terminal.press("zebra what").wait_for("❯ the oldest");
    terminal.press(ENTER).wait_for("About stripes.");
}

#[test]
fn the_plain_picker_finds_it_too() {
    let world = with_many_sessions();
    let mut terminal = world.in_terminal(&["--plain", "--resume"], 80);
    terminal.wait_for("words to search for");
    terminal.settle().send("zebra").wait_for("1. the oldest");
}
