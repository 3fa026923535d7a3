//! `/review` and `/btw`, which ask the model about the work without doing any.

use std::sync::mpsc;

use crate::support::{model::tool_names, terminal::*, *};

fn with_an_untracked_file(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script).with_git();
    world.write("cart.py", "total = price - tax\n");
    world
}

fn session_log(world: &World) -> String {
    let path = world.weir(&["sessions", "--json"]).json()[0]["path"].clone();
    world.read(path.as_str().unwrap())
}

#[test]
fn the_reviewer_gets_the_last_turns_change_and_the_focus_but_not_the_conversation() {
    let world = with_an_untracked_file([shell("echo new-$((1+1)) >a"), say("Some chatter.")]);
    let mut terminal = world.repl(QUIET);
    terminal.send("go").wait_for_turns(1);
    terminal.send("/review the error paths").wait_for_turns(2);
    let request = world.model.requests()[2].to_string();
    assert_has(&request, "1 + new-2");
    assert_has(&request, "the error paths");
    assert_lacks(&request, "chatter");
    assert_lacks(&request, "price - tax");
}

#[test]
fn the_findings_are_shown_and_reach_the_main_conversation_without_the_diff() {
    let world = with_an_untracked_file([say("Tax is subtracted.")]);
    let mut terminal = world.repl(&[]);
    terminal.send("/review").wait_for_turns(1);
    assert_has(terminal.transcript(), "Tax is subtracted.");
    assert_has(world.model.requests()[0].to_string(), "price - tax");
    terminal.send("fix it").wait_for_turns(2);
    let request = world.model.requests()[1].to_string();
    assert_has(&request, "Tax is subtracted.");
    assert_lacks(&request, "price - tax");
}

#[test]
fn the_reviewer_can_only_read_even_with_yolo() {
    let world = with_an_untracked_file([calls(&[
        ("write_file", json!({"path": "written", "content": ""})),
        ("run_shell", json!({"command": "touch touched"})),
    ])]);
    world.repl(&["--yolo"]).send("/review git").wait_for_turns(1);
    let mut tools = tool_names(&world.model.requests()[0]);
    tools.retain(|name| name != "call_tool");
    tools.sort();
    assert_eq!(tools, ["list_files", "read_file", "search"]);
    assert!(!world.has("written") && !world.has("touched"));
}

#[test]
fn the_reviewer_gets_no_line_of_a_secret_or_denied_file() {
    let world = with_an_untracked_file([call("read_file", json!({"path": "denied.txt"}))]);
    world.write(".env", "MINE=private-words\n").write("denied.txt", "denied-words\n");
    world.weir(&["policy", "deny", "read", "denied.txt"]).exits(0);
    world.repl(&[]).send("/review git").wait_for_turns(1);
    let sent = world.model.everything_sent();
    assert_has(&sent, "price - tax");
    assert_lacks(&sent, "private-words");
    assert_lacks(&sent, "denied-words");
}

#[test]
fn a_review_counts_in_the_sessions_cost_and_traffic() {
    let world = with_an_untracked_file([]);
    world.repl(&[]).send("/review").wait_for_turns(1);
    let log = session_log(&world);
    assert_has(&log, r#"{"type":"spent","input_tokens":100"#);
    assert_has(&log, r#"{"type":"egress""#);
}

#[test]
fn a_review_can_be_interrupted() {
    let world = with_an_untracked_file([Step::Stall(String::new()), say("Still here.")]);
    let mut terminal = world.repl(&[]);
    terminal.send("/review");
    wait_until("the reviewer is asked", || world.model.requests().len() == 1);
    terminal.press(ESC).wait_for_turns(1);
    terminal.send("go").wait_for("Still here.");
    assert_has(world.model.requests()[1].to_string(), "That review did not finish.");
}

#[test]
fn a_change_that_is_too_long_is_cut_with_a_warning() {
    let world = with_an_untracked_file([]);
    let mut terminal = world.write("a.lock", "a line of the lock file\n".repeat(20_000)).repl(&[]);
    terminal.send("/review").wait_for_turns(1);
    assert_has(terminal.transcript(), "too long for one request");
    let request = world.model.requests()[0].to_string();
    assert_has(&request, "price - tax");
    assert!(request.len() < 60_000);
}

#[test]
fn with_nothing_changed_no_reviewer_is_asked() {
    let world = World::new([]).with_git();
    world.repl(&[]).send("/review").wait_for("There is nothing to review.");
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_users_own_review_command_wins() {
    let world = with_an_untracked_file([]);
    world.write(
        "../weir/skills/review/SKILL.md",
        "---\nname: review\ndescription: Mine\n---\nReview it my way.",
    );
    world.repl(&[]).send("/review").wait_for_turns(1);
    assert_has(world.model.everything_sent(), "Review it my way.");
}

/// Runs a turn, asks a side question, and runs another turn.
fn after_a_side_question() -> World {
    let world = World::new([say("First."), say("The side answer.")]);
    let mut terminal = world.repl(&["first"]);
    terminal.wait_for_turns(1);
    terminal.send("/btw why so?").wait_for("not part of the conversation");
    assert_has(terminal.transcript(), "The side answer.");
    terminal.send("second").wait_for_turns(2);
    world
}

#[test]
fn a_side_question_extends_the_last_request_so_that_the_cache_holds() {
    let requests = after_a_side_question().model.requests();
    let mut side = requests[1].clone();
    let added = side["messages"].as_array_mut().unwrap().split_off(2);
    assert_eq!(side, requests[0]);
    assert_eq!(added[0]["content"], "First.");
    assert_has(added[1].to_string(), "why so?");
}

#[test]
fn a_side_question_leaves_only_its_cost_and_traffic() {
    let world = after_a_side_question();
    let log = session_log(&world);
    for text in [&log, &world.model.requests()[2].to_string()] {
        assert_lacks(text, "why so?");
        assert_lacks(text, "side answer");
    }
    assert_eq!(log.matches(r#"{"type":"spent","input_tokens":100"#).count(), 1);
    assert_eq!(log.matches(r#"{"type":"egress""#).count(), 3);
}

#[test]
fn a_side_question_is_answered_while_a_call_runs() {
    let world = World::new([shell("$SLEEP"), say("It is sleeping.")]);
    let mut terminal = world.repl(&["--yolo", "go"]);
    wait_until("the command runs", || world.sleepers() == 1);
    terminal.send("/btw what now?").wait_for("It is sleeping.");
    assert_eq!(world.model.results(), ["[This call has not finished yet.]"]);
    assert_eq!(world.sleepers(), 1);
}

#[test]
fn a_reply_that_streams_around_a_side_question_survives_a_kill_whole() {
    let (feed, fed) = mpsc::channel();
    let world = World::new([Step::Fed(fed), say("Aside.")]);
    let mut terminal = world.repl(&["first"]);
    feed.send("Half an ".into()).unwrap();
    terminal.wait_for("Half an");
    terminal.send("/btw why?").wait_for("Aside.");
    feed.send("answer ".into()).unwrap();
    terminal.wait_for("Half an answer");
    signal(terminal.pid(), rustix::process::Signal::KILL);
    terminal.exit_code();
    world.run(&["-c"]).exits(0);
    assert_has(json!(world.model.last_messages()).to_string(), "Half an answer");
}

#[test]
fn a_call_in_answer_to_a_side_question_does_not_run() {
    let world = World::new([shell("touch made"), say("In words.")]);
    world.repl(&["--yolo"]).send("/btw why?").wait_for("In words.");
    assert_eq!(world.model.requests()[1]["tool_choice"], "none");
    assert!(!world.has("made"));
}

#[test]
fn quitting_does_not_wait_for_a_side_question() {
    let world = World::new([Step::Stall(String::new()), Step::Stall(String::new())]);
    let mut terminal = world.repl(&["go"]);
    wait_until("the turn has begun", || world.model.requests().len() == 1);
    terminal.send("/btw why?");
    wait_until("the question is sent", || world.model.requests().len() == 2);
    assert_eq!(terminal.send("/quit").exit_code(), 0);
}

#[test]
fn the_findings_are_shown_again_when_the_session_is_resumed() {
    let world = with_an_untracked_file([say("Tax is subtracted.")]);
    let mut terminal = world.repl(&[]);
    terminal.send("/review").wait_for_turns(1);
    terminal.send("/quit").exit_code();
    let terminal = world.repl(&["-c"]);
    terminal.wait_for("Tax is subtracted.");
    assert_lacks(terminal.transcript(), "Act on them");
}
