//! MCP servers that misbehave.

use std::sync::mpsc;

use crate::support::{
    http::respond,
    model::tool_names,
    servers::{LOG, with},
    *,
};

fn with_faulty_server(fault: &str, script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    world.serve(json!({"t": stdio(&world, ["odd", fault])}));
    world
}

#[test]
fn noise_on_a_servers_stdout_or_stderr_is_ignored() {
    for fault in ["noisy", "flood"] {
        let run = with_faulty_server(fault, [call("mcp_t_work", json!({}))]).run(&[]).exits(0);
        assert_eq!(run.outcomes(), ["ok"]);
        assert_lacks(run.stderr, "noise");
    }
}

#[test]
fn a_server_that_cannot_start_is_reported_and_skipped() {
    let world = World::new([]);
    let silent = with(stdio(&world, ["odd", "silent"]), "connect_timeout", "500ms");
    let stderr = world.serve(json!({"crash": stdio(&world, ["odd", "crash"]), "silent": silent, "absent": {"command": "no-such-program"}})).run(&[]).exits(0).stderr;
    assert_has(&stderr, "(exit code 7)\n  ");
    assert_has(&stderr, "DATABASE is not reachable");
    assert_has(&stderr, "silent is skipped: it did not answer within its connect_timeout of 0.5s");
    assert_has(&stderr, "cannot run no-such-program: No such file");
    assert_has(
        &stderr,
        "no-such-program is not on the PATH, or only in a folder that weir can change. Install it",
    );
    assert!(!world.pids(LOG).is_empty(), "no server was started");
    assert!(!world.pids(LOG).into_iter().any(is_running));
}

#[test]
fn a_required_server_that_is_missing_stops_the_run() {
    let world = World::new([]);
    let run = world
        .serve(json!({"t": with(stdio(&world, ["odd", "crash"]), "required", true)}))
        .run(&[])
        .exits(6);
    assert_has(run.stdout, "the required MCP server t is missing");
    assert!(world.model.requests().is_empty());
}

#[test]
fn a_url_that_is_not_an_mcp_server_is_skipped_with_the_cause() {
    let world = World::new([]);
    let (locked, page, elsewhere) = (
        Site::new(|_, socket| respond(socket, 401, "", "")),
        Site::serving("text/html", "<p>hi"),
        Site::serving("text/plain", ""),
    );
    let moved = Site::redirecting(307, elsewhere.url("/mcp"));
    let diverting = Site::serving(
        "text/event-stream",
        format!("event: endpoint\ndata: {}\n\n", elsewhere.url("/messages")),
    );
    let old = Remote::start(&world, "sse", "old");
    let stderr = world
        .serve(json!({
            "locked": {"url": locked.url("/"), "headers": {"X-Api-Key": "${KEY:-none}"}}, "page": {"url": page.url("/")}, "moved": {"url": moved.url("/")},
            "diverting": {"url": diverting.url("/"), "transport": "sse"}, "old": with(old.entry(), "transport", "http"),
        }))
        .run(&[])
        .exits(0)
        .stderr;
    assert_has(&stderr, "locked is skipped: it answered 401 Unauthorized; check the credential");
    assert_has(&stderr, "page is skipped: its answer is not MCP");
    assert_has(&stderr, "moved is skipped: it answered 307");
    assert_has(
        &stderr,
        "diverting is skipped: its answer is not MCP: it asks for messages at another origin",
    );
    assert_has(&stderr, "check its `url` and `transport`");
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_paged_list_of_tools_is_followed_up_to_a_limit() {
    for (fault, names) in [
        ("paged", &["t_page0", "t_page1", "t_page2"][..]),
        ("stuck", &["t_only"]),
        ("endless", &[]),
        ("thousands", &[]),
    ] {
        let world = with_faulty_server(fault, []);
        let run = world.run(&[]).exits(0);
        assert_eq!(world.mcp_tools(), names);
        assert_eq!(
            run.stderr.contains(if fault == "endless" {
                "limit of 1000 pages"
            } else {
                "limit of 5000 tools"
            }),
            names.is_empty()
        );
    }
}

#[test]
fn tool_names_that_collide_or_are_too_long_each_reach_their_own_tool() {
    let call_all = || {
        Step::then(|request| {
            calls(
                &tool_names(request)
                    .iter()
                    .filter(|name| name.starts_with("mcp_"))
                    .map(|name| (name.as_str(), json!({})))
                    .collect::<Vec<_>>(),
            )
        })
    };
    let world = with_faulty_server("names", [call_all()]);
    assert_eq!(world.run(&[]).exits(0).outcomes(), ["ok"; 4]);
    for (result, name) in
        world.model.results().iter().zip(["a.b", "a/b", "a_b", &"long".repeat(30)])
    {
        assert_has(result, &format!("ran {name}\n"));
    }
    let again = with_faulty_server("names", [call_all()]);
    assert_eq!(
        again.run(&["--auto-approve", "none", "--allow-tool", "mcp_t_a_b"]).outcomes(),
        ["denied", "denied", "ok", "denied"]
    );
    assert_eq!(again.mcp_tools(), world.mcp_tools());
}

#[test]
fn an_unusual_schema_affects_only_its_own_tool() {
    let world = with_faulty_server("schemas", []);
    let stderr = world.run(&[]).exits(0).stderr;
    assert_has(&stderr, "scalar is left out: its input schema does not describe an object");
    assert_has(&stderr, "huge is left out: its definition is over the limit of 256 KiB");
    assert_has(&stderr, "? is left out: it has no name");
    assert_eq!(world.mcp_tools(), ["t_empty", "t_missing", "t_union", "t_recursive"]);
    for tool in world.model.requests()[0]["tools"].as_array().unwrap() {
        let schema = &tool["function"]["parameters"];
        assert!(
            schema["type"] == "object"
                && schema["properties"].is_object()
                && schema["anyOf"].is_null(),
            "{schema}"
        );
    }
}

#[test]
fn a_call_that_times_out_is_cancelled_without_blocking_the_next() {
    for transport in ["stdio", "http", "sse"] {
        let world = World::new([
            call("mcp_t_sleep", json!({"ms": 600_000})),
            call("mcp_t_echo", json!({})),
        ]);
        let remote = (transport != "stdio").then(|| Remote::start(&world, transport, "old"));
        let entry = remote.as_ref().map_or_else(|| stdio(&world, ["stdio", "old"]), Remote::entry);
        let run = world.serve(json!({"t": with(entry, "call_timeout", 1)})).run(&[]).exits(0);
        assert_eq!(run.outcomes(), ["failed", "ok"], "{transport}");
        assert_has(
            &run.stderr,
            "failed: mcp_t_sleep ms: 600000 (timed out after 1s (its call_timeout)",
        );
        assert_has(&world.model.results()[0], "Tell the user");
        wait_until("the server is told", || world.read_or_empty(LOG).contains("cancelled"));
    }
}

#[test]
fn progress_restarts_the_call_timeout_but_not_the_limit_on_the_whole_call() {
    let world = World::new([call("mcp_t_sleep", json!({"ms": 20, "steps": 100_000}))]);
    world.configure(json!({"mcp": {"call_timeout": 2, "max_call_time": 3, "servers": {"t": stdio(&world, ["stdio", "old"])}}}));
    assert_has(world.run(&[]).exits(0).stdout, "timed out after 3s (its max_call_time)");
}

#[test]
fn a_server_that_dies_during_a_call_is_restarted_without_repeating_the_call() {
    let world = World::new([call("mcp_t_exit", json!({})), call("mcp_t_echo", json!({}))]);
    assert_eq!(
        world.serve(json!({"t": stdio(&world, ["stdio", "old"])})).run(&[]).exits(0).outcomes(),
        ["failed", "ok"]
    );
    assert_has(
        &world.model.results()[0],
        "the outcome is unknown (exit code 3)\n  fatal: out of cheese",
    );
    assert_eq!(world.read(LOG).matches("call exit").count(), 1);
}

#[test]
fn weir_reconnects_to_a_server_that_has_lost_the_session() {
    for transport in ["http", "sse"] {
        let ((reached, has_reached), (restarted, has_restarted)) =
            (mpsc::channel(), mpsc::channel());
        let pause = Step::then(move |_| {
            reached.send(()).unwrap();
            has_restarted.recv().map(|()| call("mcp_t_echo", json!({"text": "after"}))).unwrap()
        });
        let world = World::new([call("mcp_t_echo", json!({})), pause]);
        let first = Remote::start(&world, transport, "old");
        let child = world.serve(json!({"t": first.entry()})).start(&[]);
        has_reached.recv_timeout(PATIENCE).unwrap();
        let port = first.port.clone();
        drop(first);
        let _second = Remote::on_port(&world, transport, "old", &port);
        restarted.send(()).unwrap();
        assert_eq!(world::Run::of(child).exits(0).outcomes(), ["ok", "ok"], "{transport}");
        assert_eq!(world.read(LOG).matches("after").count(), 1);
    }
}

#[test]
fn a_servers_stubborn_child_process_is_stopped_however_weir_exits() {
    use rustix::process::Signal;
    for ending in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let (release, answer) = mpsc::channel();
        let world = with_faulty_server("launcher", [Step::Fed(answer)]);
        let mut child = world.start(&[]);
        wait_until("both run", || {
            world.read_or_empty(LOG).contains("stubborn") && !world.model.requests().is_empty()
        });
        if let Some(ending) = ending {
            signal(child.id(), ending);
        }
        drop(release);
        child.wait().unwrap();
        wait_until("both are gone", || !world.pids(LOG).into_iter().any(is_running));
    }
}
