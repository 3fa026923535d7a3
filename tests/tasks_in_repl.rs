//! `/task` and `/tasks`.

use std::sync::mpsc;

use crate::support::{tasks::writing, *};

fn edit() -> Step {
    call("edit_file", json!({"path": "a", "old": "old", "new": "task"}))
}

fn world(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    world.write("a", "old\n");
    world
}

/// A step that the model sends only once the sender is dropped.
fn held(step: Step) -> (mpsc::Sender<()>, Step) {
    let (release, released) = mpsc::channel();
    (release, Step::then(move |_| released.recv().map_or(step, |()| say("never"))))
}

#[test]
fn a_task_is_listed_shown_applied_and_undone() {
    let world = world([edit(), say("All fixed.")]);
    let mut terminal = world.repl(&["--yolo", "--check", "grep -q task a"]);
    terminal.send("/task fix it").wait_for("task fix-it: done · 1 file +1 -1 · check passed");
    assert_eq!(world.read("a"), "old\n");
    terminal.send("/tasks").wait_for("fix-it  done  1 file +1 -1  check passed  214 tokens");
    terminal.send("/tasks show fix-it").wait_for("All fixed.");
    terminal.send("/tasks diff fix-it").wait_for("1 file changed by task fix-it");
    terminal.send("/tasks apply fix-it").wait_for("Applied task fix-it");
    assert_eq!(world.read("a"), "task\n");
    terminal.send("/undo").wait_for("Undid \"apply task fix-it\"");
    assert_eq!(world.read("a"), "old\n");
}

#[test]
fn a_tasks_question_has_its_name_and_waits_while_the_user_types() {
    let (release, step) = held(edit());
    let world = world([step]);
    let mut terminal = world.repl(&[]);
    terminal.send("/task fix it").wait_for("Started task fix-it");
    terminal.press("half a mess").wait_for("half a mess");
    drop(release);
    terminal.wait_for("A question is waiting");
    terminal.settle().press("age y1").wait_for("half a message y1");
    terminal
        .press("\t")
        .question("task fix-it: ")
        .press("1")
        .wait_for("task fix-it: done · 1 file");
    assert_has(terminal.screen(), "half a message y1");
}

#[test]
fn interrupting_at_a_tasks_question_stops_the_task_and_not_the_users_own_turn() {
    let (release, step) = held(edit());
    let (feed, fed) = mpsc::channel();
    let world = world([step, Step::Fed(fed)]);
    let mut terminal = world.repl(&[]);
    terminal.send("/task fix it");
    wait_until("the task's request", || world.model.requests().len() == 1);
    terminal.send("my own turn");
    wait_until("the user's request", || world.model.requests().len() == 2);
    drop(release);
    terminal.question("task fix-it: ").press("\x03").wait_for("task fix-it: interrupted");
    feed.send("Still here.".into()).unwrap();
    drop(feed);
    terminal.wait_for_turns(1);
    assert_has(terminal.transcript(), "Still here.");
}

#[test]
fn a_rule_that_the_user_adds_binds_a_task_that_is_already_running() {
    let (release, step) = held(shell("cat b"));
    let world = world([step]);
    let mut terminal = world.write("b", "hidden-text").repl(&[]);
    terminal.send("/task read it");
    wait_until("the task's request", || world.model.requests().len() == 1);
    terminal.send("/policy deny read b").wait_for("this session");
    drop(release);
    terminal.wait_for("task read-it: done");
    assert_has(&world.model.results()[0], "a rule denies");
    assert_lacks(world.model.everything_sent(), "hidden-text");
}

#[test]
fn a_task_that_quitting_interrupts_goes_on_after_a_restart() {
    let world = world([edit(), Step::Stall(String::new()), writing("echo more >> a")]);
    let mut terminal = world.repl(&["--yolo"]);
    terminal.send("/task fix it");
    wait_until("the second request", || world.model.requests().len() == 2);
    assert_eq!(terminal.send("/quit").exit_code(), 0);
    let mut terminal = world.repl(&["--yolo"]);
    terminal.wait_for("This workspace has 1 task");
    terminal.send("/tasks").wait_for("fix-it  interrupted  1 file");
    terminal.send("/tasks send fix-it").wait_for("task fix-it: done · 1 file +2 -1");
    assert_eq!(world.model.results().len(), 2);
}

#[test]
fn stopping_a_task_ends_its_jobs_and_lets_it_be_sent_a_message() {
    let job = call("run_shell", json!({"command": "$SLEEP", "background": true}));
    let world = world([job, Step::Stall(String::new())]);
    let mut terminal = world.repl(&["--yolo"]);
    terminal.send("/task serve it");
    wait_until("the job runs", || world.model.requests().len() == 2 && world.sleepers() == 1);
    terminal.send("/tasks stop serve-it").wait_for("task serve-it: interrupted");
    assert_eq!(world.sleepers(), 0);
    terminal.send("/tasks send serve-it use port 81").wait_for("task serve-it: done");
    assert_has(world.model.everything_sent(), "use port 81");
}

#[test]
fn a_conflict_is_handed_back_to_the_task() {
    let world = world([edit(), say("Done."), writing("grep -q '^<<<<<<<' a && echo both > a")]);
    let mut terminal = world.repl(&["--yolo"]);
    terminal.send("/task fix it").wait_for("task fix-it: done");
    world.write("a", "user\n");
    terminal.send("/tasks apply fix-it").question("hand it back?").press("1");
    terminal.wait("the second end", |terminal| {
        terminal.transcript().matches("task fix-it: done").count() == 2
    });
    assert_has(world.model.everything_sent(), "a: both have changed the same lines");
    assert_eq!(world.read("a"), "user\n");
    terminal.send("/tasks apply fix-it").wait_for("Applied task fix-it");
    assert_eq!(world.read("a"), "both\n");
}

#[test]
fn dropping_a_task_with_changes_asks_first() {
    let world = world([edit()]);
    let mut terminal = world.repl(&["--yolo"]);
    terminal.send("/task fix it").wait_for("task fix-it: done");
    terminal
        .send("/tasks drop fix-it")
        .question("its changes to a")
        .press("\x1b")
        .wait_for("was kept");
    terminal
        .send("/tasks drop fix-it")
        .question("its changes to a")
        .press("1")
        .wait_for("Dropped task fix-it");
    assert!(world.tasks().is_empty());
}

#[test]
fn attempts_run_side_by_side_with_their_own_ports_and_tmp() {
    // The model answers both only together, so each holds the port and its file while the other does.
    let serve = "/usr/bin/python3 -c \"import socket,time; s=socket.create_server(('127.0.0.1',8123)); open('/tmp/mine','x'); open('a','w').write('task'); time.sleep(600)\"";
    let both = std::sync::Arc::new(std::sync::Barrier::new(2));
    let step = |_| {
        let both = both.clone();
        Step::then(move |request| {
            both.wait();
            match request["messages"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|message| message["role"] == "tool")
                .count()
            {
                0 => call(
                    "run_shell",
                    json!({"command": serve, "access": "write", "background": true}),
                ),
                1 => call(
                    "run_shell",
                    json!({"command": "until grep -q task a; do sleep 0.05; done", "timeout": 20}),
                ),
                _ => say("Done."),
            }
        })
    };
    let world = world(Vec::from_iter((0..6).map(step)));
    let mut terminal = world.repl(&["--yolo", "--check", "grep -q task a"]);
    terminal.send("/task --attempts 2 serve it").wait_for("2 attempts have ended");
    for name in ["serve-it-1", "serve-it-2"] {
        assert_has(terminal.screen(), &format!("{name}  done  1 file +1 -1  check passed"));
    }
    assert_eq!(world.read("a"), "old\n");
}

#[test]
fn a_repl_with_worktree_works_and_undoes_in_the_copy() {
    let world = world([writing("echo task >> node_modules/p/index.js")]);
    world.write(".gitignore", "node_modules\n").write("node_modules/p/index.js", "package\n");
    let before = world.everything();
    let mut terminal = world.repl(&["--yolo", "--worktree", "side"]);
    terminal.send("go").wait_for_turns(1);
    terminal.send("/undo").wait_for("Undid");
    terminal.send("!echo mine > a; echo ran-$((1+1))").wait_for("ran-2");
    terminal.wait_for("─╯");
    assert_eq!(terminal.settle().send("/quit").exit_code(), 0);
    assert_has(terminal.transcript(), "weir tasks apply side");
    assert_eq!(world.read(world.copy_of("side").join("a")), "mine\n");
    assert_eq!(world.everything(), before);
}

#[test]
fn the_plain_repl_asks_a_tasks_question_under_its_name() {
    let world = world([edit()]).with_env("TERM", "dumb");
    let mut terminal = world.in_terminal(&[], 100);
    terminal.wait_for("Using test/scripted.");
    terminal.send("/task fix it").wait_for("approve? y yes");
    assert_has(terminal.screen(), "task fix-it: ");
    terminal.settle().send("y").wait_for("task fix-it: done · 1 file");
}
