//! Background jobs.

use std::{io::Write, net::TcpStream};

use crate::support::*;

fn background(command: &str) -> Step {
    call("run_shell", json!({"command": command, "background": true}))
}

#[test]
fn a_server_in_a_job_answers_other_commands_until_it_is_stopped() {
    let job = |action: &str| call("job", json!({"action": action, "id": 1}));
    let fetch = || {
        shell(
            "unset http_proxy; for n in $(seq 100); do $PROBE get http://127.0.0.1:8123/ 2>/dev/null && exit; sleep 0.1; done",
        )
    };
    let world = World::new([
        background("$PROBE serve 8123"),
        fetch(),
        job("read"),
        job("stop"),
        shell("unset http_proxy; $PROBE get http://127.0.0.1:8123/"),
    ])
    .with_probe();
    let run = world.run(&["--auto-approve", "side_effecting"]).exits(0);
    assert_eq!(run.outcomes(), ["ok", "ok", "ok", "ok", "failed"]);
    let results = world.model.results();
    assert_has(&results[1], "from the job");
    assert_has(&results[2], "served one\n[job 1 running");
    assert_eq!(results[3], "[job 1 stopped; access write]");
    assert!(run.egress("shell").is_empty());
}

#[test]
fn starting_a_job_does_not_change_the_tool_list() {
    let world = World::new([background("true")]);
    world.run(QUIET).exits(0);
    let requests = world.model.requests();
    assert!(model::tool_names(&requests[0]).contains(&"job".into()));
    assert_eq!(requests[0]["tools"], requests[1]["tools"]);
}

#[test]
fn a_new_job_returns_its_first_output() {
    let world = World::new([background("sleep 1.2; echo listening; $SLEEP")]);
    world.run(QUIET).exits(0);
    assert_eq!(world.model.results(), ["listening\n[job 1 running; access write]"]);
}

fn with_timeout(command: &str) -> Step {
    call("run_shell", json!({"command": command, "timeout": 1}))
}

#[test]
fn a_command_that_times_out_goes_on_as_a_job() {
    let wait = call("job", json!({"action": "read", "id": 1, "wait": 30}));
    let command = "echo first; until [ -e /tmp/go ]; do sleep 0.05; done; echo second";
    let world = World::new([with_timeout(command), shell("touch /tmp/go"), wait]);
    world.run(&[]).exits(0);
    let results = world.model.results();
    assert_has(&results[0], "first\n[job 1 running; access read. It timed out after 1s");
    assert_eq!(results[2], "second\n[job 1 ended with exit code 0; access read]");
}

#[test]
fn a_command_that_became_a_job_survives_the_interruption_of_its_turn() {
    let command = "until [ -e go ]; do sleep 0.05; done; touch done";
    let world = World::new([with_timeout(command), Step::Stall(String::new())]);
    let mut terminal = world.repl(&["--auto-approve", "side_effecting", "go"]);
    terminal.wait_for("goes on as job 1");
    terminal.press(terminal::ESC).wait_for("Describe a task");
    world.write("go", "");
    wait_until("the job has acted", || world.has("done"));
}

#[test]
fn a_command_whose_writes_must_be_discarded_is_stopped_at_its_timeout() {
    let world =
        World::lived_in([with_timeout("echo x > ~/planted; $SLEEP"), shell("ls ~/planted")]);
    assert_eq!(world.run(&[]).outcomes(), ["failed", "failed"]);
    assert_has(&world.model.results()[0], "timed out after 1s and was stopped");
}

#[test]
fn jobs_stop_when_weir_exits_with_or_without_the_sandbox() {
    for flags in [&["--yolo"][..], &["--yolo", "--no-sandbox"]] {
        let (release, answer) = std::sync::mpsc::channel();
        let world = World::new([background("trap '' TERM; $SLEEP & $SLEEP"), Step::Fed(answer)]);
        let child = world.start(flags);
        wait_until("both run", || world.sleepers() == 2);
        drop(release);
        world::Run::of(child).exits(0);
        assert_eq!(world.sleepers(), 0);
    }
}

#[test]
fn a_jobs_port_is_closed_to_the_host_until_the_user_opens_it() {
    // The test occupies the port on the host, so that no other program can be listening there.
    let taken = Site::serving("text/plain", "");
    let port = taken.host.rsplit(':').next().unwrap();
    let world = World::new([background(&format!("$PROBE serve {port}"))]).with_probe();
    let mut terminal = world.repl(&["go"]);
    terminal.wait_for_turns(1);
    terminal.send("/jobs").wait_for(&format!("Port {port} is listening in the sandbox"));
    terminal.send(&format!("/jobs open {port}")).wait_for("Open http://");
    let opened = terminal
        .screen()
        .split_once("Open http://")
        .unwrap()
        .1
        .split('/')
        .next()
        .unwrap()
        .to_owned();
    let mut browser = TcpStream::connect(&opened).unwrap();
    browser.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert_has(std::io::read_to_string(browser).unwrap(), "from the job");
    terminal.send("/jobs stop 1").wait_for("Job 1 stopped.");
}

#[test]
fn undo_reverts_what_a_job_changed_after_its_turn() {
    let world = World::new([background(
        "until [ -e go ]; do sleep 0.05; done; rm source; touch .mcp.json done; $SLEEP",
    )]);
    let mut terminal =
        world.write("source", "precious").repl(&["--auto-approve", "side_effecting", "go"]);
    terminal.wait_for_turns(1);
    world.write("go", "");
    wait_until("the job has acted", || world.has("done"));
    terminal.send("/undo").wait_for("Undid \"go\"");
    assert_eq!((world.read("source"), world.has(".mcp.json")), ("precious".into(), false));
    assert!(world.has("go") && !world.has("done"));
}

#[test]
fn a_jobs_write_to_an_open_file_belongs_to_the_turn_in_which_it_happens() {
    let job = "exec 3> log; echo first >&3; until [ -e go ]; do sleep 0.05; done; echo second >&3; $SLEEP";
    let world = World::new([
        background(job),
        shell("until [ -s log ]; do sleep 0.05; done"),
        say("done"),
        shell("touch go; until grep -q second log; do sleep 0.05; done"),
    ]);
    let mut terminal = world.repl(&["--auto-approve", "side_effecting", "start"]);
    terminal.wait_for_turns(1);
    terminal.send("go on").wait_for("changed: go, log +1 -0");
    terminal.wait_for_turns(2);
    terminal.send("/undo").question("open for writing").press("y").wait_for("Undid \"go on\"");
    assert_eq!(world.read("log"), "first\n");
}

#[test]
fn what_a_job_changes_between_turns_is_in_the_next_receipt() {
    for ending in ["true", "$SLEEP"] {
        let job = format!("until [ -e go ]; do sleep 0.05; done; rm precious; {ending}");
        let world = World::new([background(&job), say("done"), say("nothing to do")]);
        world.write("precious", "");
        let mut terminal = world.repl(&["--auto-approve", "side_effecting", "start"]);
        terminal.wait_for_turns(1);
        world.write("go", "");
        wait_until("the job has acted", || !world.has("precious"));
        terminal.send("go on").wait_for("changed by jobs before this turn: precious");
    }
}

#[test]
fn undoing_a_later_edit_does_not_revert_a_database_that_a_job_has_open() {
    let edit = call("write_file", json!({"path": "edited", "content": ""}));
    let world =
        World::new([background("exec 3<> database; touch open; $SLEEP"), say("done"), edit]);
    world.write("database", "old");
    let mut terminal = world.repl(&["--auto-approve", "side_effecting", "start"]);
    terminal.wait_for_turns(1);
    wait_until("the job has opened it", || world.has("open"));
    world.write("database", "a row");
    terminal.send("edit").wait_for_turns(2);
    assert!(!terminal.transcript().contains("changed: database"));
    terminal.send("/undo").wait_for("Undid \"edit\": 1 file");
    terminal.send("/undo").wait_for("overwrite?");
    assert_eq!(world.read("database"), "a row");
}

#[test]
fn turns_can_be_undone_while_a_job_keeps_writing() {
    let write = |path: &str| call("write_file", json!({"path": path, "content": ""}));
    let job = background("exec 3>> held; while sleep 0.02; do echo >&3; echo >> reopened; done");
    let world = World::new([write("first"), job, say("done"), write("second")]);
    let mut terminal = world.repl(&["--auto-approve", "side_effecting", "one"]);
    terminal.wait_for_turns(1);
    let wait_for_the_job = || {
        let length = || std::fs::metadata(world.work.join("reopened")).map_or(0, |file| file.len());
        let before = length();
        wait_until("the job has written again", || length() > before + 1);
    };
    terminal.send("two").wait_for_turns(2);
    wait_for_the_job();
    let first_question = terminal.send("/undo").question("files  held").screen();
    wait_for_the_job();
    // A file that was not yet a conflict at the first question may get a second.
    let reopened = "\n       reopened";
    let asks_again =
        |screen: String| !first_question.contains(reopened) && screen.contains(reopened);
    terminal.press("y").wait("the undo, or a second question", |terminal| {
        terminal.screen().contains("Undid") || asks_again(terminal.screen())
    });
    if asks_again(terminal.screen()) {
        terminal.question(reopened).press("y");
    }
    terminal.wait_for("Undid \"two\"");
    assert!(!world.has("second"));
    wait_for_the_job();
    terminal.send("/undo keep").wait_for("Undid \"a background job\"");
    wait_for_the_job();
    terminal.send("/undo keep").wait_for("Undid \"one\"");
    assert!(!world.has("first"));
}
