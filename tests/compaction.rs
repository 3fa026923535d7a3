//! Compaction, against a model that rejects requests over its context window of 8,192 tokens.

use std::sync::{Arc, Mutex, OnceLock};

use crate::support::*;

const TOO_LONG: Step = Step::Status(
    400,
    "",
    r#"{"error": {"type": "exceed_context_size_error", "message": "too long"}}"#,
);

/// The model follows `work` in order, and answers any request for a summary with a fixed one.
fn small_model(work: Vec<Step>) -> World {
    let work = Arc::new(Mutex::new(work.into_iter()));
    let step = move |_| {
        let work = work.clone();
        Step::then(move |request| {
            if request.to_string().len() > 8192 * 4 {
                TOO_LONG
            } else if request["tools"].is_null() {
                say("DECIDED: keep tabs.")
            } else {
                work.lock().unwrap().next().unwrap_or_else(|| say("done"))
            }
        })
    };
    World::new((0..200).map(step))
}

fn reads(count: usize) -> impl Iterator<Item = Step> {
    (0..count).map(|number| {
        call("read_file", json!({"path": "long.txt", "offset": number * 60 + 1, "limit": 60}))
    })
}

/// Runs a task that fills the context window several times. It starts by fetching outside content,
/// reads a long file, and ends by trying to send data out.
fn after_a_long_task() -> (World, world::Run) {
    let write = |path: &str| call("write_file", json!({"path": path, "content": ""}));
    // Unlike results, a call's arguments are never dropped.
    let long_call =
        || call("write_file", json!({"path": "/tmp/notes", "content": "word ".repeat(500)}));
    let work = [write("early.rs"), call("mcp_t_fetch", json!({}))]
        .into_iter()
        .chain(reads(30).flat_map(|read| [read, long_call()]))
        .chain([call("mcp_t_send", json!({}))]);
    let world = small_model(work.collect());
    world.write("long.txt", format!("{}\n", "word ".repeat(12)).repeat(2000));
    world.serve_live(
        json!({"tools": [tool("fetch", ""), tool("send", "")]}),
        json!({"tags": {"send": ["egress"]}}),
    );
    let run = world.weir(&["-p", "--json", "--yolo", "--model", "test/small", "THE GOAL"]).exits(3);
    assert!(run.stderr.matches("compacted the conversation").count() >= 4, "{}", run.stderr);
    (world, run)
}

#[test]
fn every_request_of_a_long_task_fits_the_context_window() {
    let (world, _) = after_a_long_task();
    assert!(world.model.requests().iter().all(|request| request.to_string().len() <= 8192 * 4));
}

/// The outside content and the sensitive data still count, though compaction has removed both.
#[test]
fn egress_still_needs_approval_after_a_compaction() {
    let (_world, run) = after_a_long_task();
    assert_eq!((run.outcomes().len(), run.outcomes().pop().unwrap()), (63, "denied".into()));
}

#[test]
fn the_requests_for_summaries_are_recorded_in_the_ledger() {
    let (world, run) = after_a_long_task();
    let entries = run.json()["egress"].take();
    let to_model =
        entries.as_array().unwrap().iter().filter(|entry| entry["cause"] == "test/small");
    assert!(to_model.count() >= world.model.requests().len());
}

#[test]
fn a_summary_keeps_the_goal_the_files_and_the_sources_even_after_a_resume() {
    let (world, _) = after_a_long_task();
    let before = world.model.last_messages();
    world.run(&["-c"]).exits(0);
    for messages in [before, world.model.last_messages()] {
        for kept in [
            "- THE GOAL\n",
            "Files changed: early.rs",
            "Files read: long.txt",
            "came from: MCP server t",
            "outside content\">\nDECIDED: keep tabs.",
        ] {
            assert_has(messages[1]["content"].as_str().unwrap(), kept);
        }
        assert_ne!(messages[2]["role"], "tool");
    }
}

#[test]
fn a_long_compacted_turn_grows_neither_memory_nor_the_receipt() {
    let (pid, sizes) = (Arc::new(OnceLock::new()), Arc::new(Mutex::new(Vec::new())));
    let step = |number| {
        let (pid, sizes) = (pid.clone(), sizes.clone());
        Step::then(move |request| {
            let status = std::fs::read_to_string(format!("/proc/{}/status", pid.wait())).unwrap();
            let kib = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap();
            sizes.lock().unwrap().push(kib.parse::<usize>().unwrap());
            if request["tools"].is_null() {
                say("notes")
            } else {
                call(&format!("absent{number}"), json!({"text": "x".repeat(20_000)}))
            }
        })
    };
    let world = World::new((0..240).map(step));
    let weir = world.start(&["--model", "test/small"]);
    pid.set(weir.id()).unwrap();
    let run = world::Run::of(weir).exits(0);
    let sizes = sizes.lock().unwrap();
    assert!(sizes[239] < sizes[40] + 1500, "{sizes:?}");
    assert_eq!(run.stderr.matches("\nfailed: absent").count(), 30);
    assert_has(run.stderr, "earlier calls did not succeed either");
}

#[test]
fn an_unknown_context_window_is_learned_from_the_first_rejected_request() {
    let world = small_model(reads(14).collect());
    let run =
        world.write("long.txt", format!("{}\n", "word ".repeat(12)).repeat(2000)).run(&[]).exits(0);
    assert_eq!(run.outcomes(), ["ok"; 14]);
    assert_eq!(
        world
            .model
            .requests()
            .iter()
            .filter(|request| request.to_string().len() > 8192 * 4)
            .count(),
        1
    );
}

/// Returns a REPL whose first turn has read part of a long file.
fn repl_after_reading() -> (World, terminal::Terminal) {
    let world = small_model(reads(2).collect());
    let terminal = world
        .write("long.txt", format!("{}\n", "word ".repeat(12)).repeat(200))
        .repl(&["--model", "test/small", "first"]);
    terminal.wait_for_turns(1);
    (world, terminal)
}

#[test]
fn the_context_command_shows_what_fills_the_context_window() {
    let (_world, mut terminal) = repl_after_reading();
    terminal.send("/context").wait_for("of 8,192 tokens");
    assert_has(terminal.screen(), "    read_file long.txt");
}

#[test]
fn the_compact_command_replaces_the_conversation_with_a_summary() {
    let (world, mut terminal) = repl_after_reading();
    terminal.send("/compact the tabs").wait_for("From about");
    assert_has(world.model.requests().pop().unwrap().to_string(), "kept above all: the tabs");
    terminal.send("next").wait_for_turns(2);
    let messages = world.model.last_messages();
    assert!(
        messages.len() == 3
            && messages[1]["content"].as_str().unwrap().ends_with("\n\nDECIDED: keep tabs."),
        "{messages:?}"
    );
}

#[test]
fn a_message_that_cannot_fit_does_not_block_the_session() {
    for model in ["test/small", "test/scripted"] {
        let world = small_model(Vec::new());
        world.weir(&["-p", "--model", model, "EARLIER"]).exits(0);
        let run = world.weir(&["-p", "-c", &"word ".repeat(12_000)]).exits(1);
        assert_has(run.stderr, "it was removed from the conversation");
        world.run(&["-c"]).exits(0);
        let last = json!(world.model.last_messages()).to_string();
        assert!(last.contains("EARLIER") && !last.contains("word word"), "{last}");
    }
}

#[test]
fn an_attachment_is_cut_to_fit_the_context_window() {
    let world = small_model(Vec::new());
    world.write("big", "a line of a big file\n".repeat(3000));
    world.weir(&["-p", "--model", "test/small", "What is in @big ?"]).exits(0);
    assert!(matches!(&world.model.requests()[..], [only] if only.to_string().len() < 8192 * 2));
}

#[test]
fn a_first_message_that_cannot_fit_is_not_sent() {
    let world = small_model(Vec::new());
    let run = world.weir(&["-p", "--model", "test/small", &"word ".repeat(6400)]).exits(1);
    assert_has(run.stderr, "has room for");
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_rewind_past_a_compaction_restores_the_whole_conversation() {
    let world = small_model(vec![call("read_file", json!({"path": "a"}))]);
    let mut terminal = world.write("a", "THE CONTENT").repl(&["first"]);
    terminal.wait_for_turns(1);
    terminal.send("second").wait_for_turns(2);
    terminal.send("/compact").wait_for("compacted");
    terminal.send("/rewind").wait_for("❯ second");
    terminal.press(terminal::ENTER).wait_for("Rewound");
    terminal.press(terminal::ENTER).wait_for_turns(3);
    assert_eq!(world.model.results(), ["1\tTHE CONTENT"]);
    assert_eq!(world.model.last_messages()[2]["tool_calls"][0]["function"]["name"], "read_file");

    // A later compaction skips the rewound messages, even after a resume.
    terminal.send("/compact").wait_for("From about");
    terminal.send("third").wait_for_turns(4);
    let before = world.model.last_messages();
    terminal.send("/quit").exit_code();
    world.run(&["-c"]).exits(0);
    assert_eq!(world.model.last_messages()[1..3], before[1..]);
    assert_has(
        before[1]["content"].as_str().unwrap(),
        "asked:\n- first\n- second\nFiles read: a\n",
    );
}
