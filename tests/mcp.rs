//! Well-behaved MCP servers, over every transport and with both protocol versions.

use crate::support::{
    servers::{LOG, with},
    *,
};

fn echo(text: &str) -> Step {
    call("mcp_t_echo", json!({"text": text}))
}

#[test]
fn every_transport_works_with_both_protocol_versions() {
    for transport in ["stdio", "http", "sse"] {
        for (era, version) in [("old", "2025-11-25"), ("new", "2026-07-28")] {
            let world = World::new([echo("héllo"), call("mcp_t_protocol", json!({}))]);
            let remote = (transport != "stdio").then(|| Remote::start(&world, transport, era));
            let entry =
                remote.as_ref().map_or_else(|| stdio(&world, ["stdio", era]), Remote::entry);
            let run = world.serve(json!({"t": entry})).run(&[]).exits(0);
            assert_eq!(run.outcomes(), ["ok"; 2], "{transport} {era}: {}", run.stderr);
            assert_has(
                &world.model.results()[0],
                "origin=\"MCP server t\">\necho: héllo\n</untrusted-",
            );
            assert_has(&world.model.results()[1], &format!("speaking {version}"));

            let egress = run.json()["egress"].as_array().unwrap().clone();
            let of_call: Vec<&Value> =
                egress.iter().filter(|entry| entry["cause"] == "mcp_t_echo").collect();
            let expected = remote.map_or(json!(["untracked", null]), |remote| {
                json!(["sent", format!("127.0.0.1:{}", remote.port)])
            });
            assert_eq!(
                of_call
                    .iter()
                    .map(|entry| json!([entry["status"], entry["host"]]))
                    .collect::<Vec<_>>(),
                [expected]
            );
        }
    }
}

#[test]
fn a_tools_tier_comes_from_the_config_and_never_from_the_servers_hint() {
    let world = World::new([calls(&[
        ("mcp_t_echo", json!({})),
        ("mcp_t_environment", json!({})),
        ("mcp_t_image", json!({})),
        ("mcp_u_echo", json!({})),
    ])]);
    let entry = stdio(&world, ["stdio", "old"]);
    let per_tool =
        with(entry.clone(), "risk", json!({"echo": "read_only", "e*": "side_effecting"}));
    let run = world
        .serve(json!({"t": per_tool, "u": with(entry, "risk", Value::Null)}))
        .run(&["--allow-tool", "mcp_t_im*"])
        .exits(3);
    let risks: Vec<Value> =
        run.json()["calls"].as_array().unwrap().iter().map(|call| call["risk"].clone()).collect();
    assert_eq!(risks, ["read_only", "side_effecting", "destructive", "destructive"]);
    assert_eq!(run.outcomes(), ["ok", "denied", "ok", "denied"]);
    assert_eq!(world.read(LOG).matches("call ").count(), 2);
}

#[test]
fn a_stdio_server_gets_a_small_environment_and_an_empty_folder() {
    let world = World::new([call("mcp_t_environment", json!({}))]).with_env("OTHER", "1");
    let entry = with(
        stdio(&world, ["stdio", "old"]),
        "env",
        json!({"SERVICE_TOKEN": "${TOKEN}", "ROOT": "${WORKSPACE}"}),
    );
    world
        .write("../weir/.env", "TOKEN=server-token-123456\nUNUSED=1")
        .serve(json!({"t": entry}))
        .run(&[])
        .exits(0);
    let result = &world.model.results()[0];
    let mut names: Vec<&str> = result
        .lines()
        .skip(1)
        .filter_map(|line| Some(line.split_once('=')?.0))
        .filter(|name| !name.starts_with("__"))
        .collect();
    names.sort();
    assert_eq!(names, ["HOME", "PATH", "ROOT", "SERVICE_TOKEN", "args", "cwd"]);
    assert_has(result, "SERVICE_TOKEN=[masked:TOKEN]");
    assert_has(result, &format!("ROOT={}\n", world.work.display()));
    assert_has(result, &format!("cwd={}/weir/run/", world.top.display()));
}

#[test]
fn a_file_that_supplies_a_header_is_read_at_each_request() {
    let (path, receiver) = std::sync::mpsc::channel();
    let rotate = Step::then(move |_| {
        std::fs::write::<std::path::PathBuf, _>(receiver.recv().unwrap(), "second-token-22\n")
            .unwrap();
        echo("b")
    });
    let world = World::new([echo("a"), rotate]);
    path.send(world.top.join("weir/token")).unwrap();
    let remote = Remote::start(&world, "http", "old");
    world.write("../weir/token", "first-token-11\r\n").serve(json!({"t": with(remote.entry(), "headers", json!({"Authorization": "Bearer ${file:token}"}))}));
    world.run(&[]).exits(0);
    assert_has(world.read(LOG), "Some(\"Bearer first-token-11\")\ncall echo {\"text\":\"a\"}");
    assert_has(world.read(LOG), "Some(\"Bearer second-token-22\")\ncall echo {\"text\":\"b\"}");
}

#[test]
fn results_of_every_kind_reach_the_model() {
    let world = World::new([calls(&[
        ("mcp_t_image", json!({})),
        ("mcp_t_structured", json!({})),
        ("mcp_t_structured", json!({"text": "1 row"})),
        ("mcp_t_fail", json!({"text": "no such row"})),
    ])]);
    let run = world.serve(json!({"t": stdio(&world, ["stdio", "old"])})).run(&[]).exits(0);
    assert_eq!(run.outcomes(), ["ok", "ok", "ok", "failed"]);
    for (result, expected) in world.model.results().iter().zip([
        "[an image, image/png, 3.0 kB, not shown]",
        r#""temperature":21}"#,
        "1 row\n{\"city",
        "no such row",
    ]) {
        assert!(result.starts_with("<untrusted-") && result.contains(expected), "{result}");
    }
}

#[test]
fn a_long_result_is_saved_to_a_file_whose_pages_are_marked_as_untrusted() {
    let page = Step::then(|request| {
        let result = request["messages"][3]["content"].as_str().unwrap();
        call(
            "read_file",
            json!({"path": result.rsplit_once(" on ").unwrap().1.trim_end_matches(']'), "offset": 3000}),
        )
    });
    let world = World::new([call("mcp_t_big", json!({"bytes": 3_000_000})), page]);
    let run = world.serve(json!({"t": stdio(&world, ["stdio", "old"])})).run(&[]).exits(0);
    assert_eq!(run.outcomes(), ["ok", "ok"]);
    let results = world.model.results();
    assert!(results[0].len() < 41_000 && results[0].contains("This is the start of 3.0 MB"));
    assert!(
        results[1].starts_with("<untrusted-") && results[1].contains("THE-END"),
        "{}",
        results[1]
    );
}

#[test]
fn a_result_over_the_size_limit_fails_only_its_own_call() {
    let world = World::new([call("mcp_t_big", json!({"bytes": 20_000_000})), echo("alive")]);
    let run = world.serve(json!({"t": stdio(&world, ["stdio", "old"])})).run(&[]).exits(0);
    assert_eq!(run.outcomes(), ["failed", "ok"]);
    assert_has(&world.model.results()[0], "over the limit of 16 MiB");
}

#[test]
fn a_server_that_is_disabled_or_lacks_an_environment_variable_affects_no_other() {
    let world = World::new([echo("a")]);
    let entry = stdio(&world, ["stdio", "old"]);
    let run = world.serve(json!({"t": entry, "off": with(entry.clone(), "enabled", false), "unset": with(entry.clone(), "env", json!({"A": "${ABSENT}"}))})).run(&[]);
    assert_has(
        &run.stderr,
        &format!(
            "unset is skipped: ABSENT is not set in the environment or in {}/weir/.env",
            world.top.display()
        ),
    );
    assert_eq!(run.exits(0).outcomes(), ["ok"]);
    assert_eq!(world.pids(LOG).len(), 1);
}

#[test]
fn servers_connect_in_parallel() {
    let world = World::new([]);
    let waiting_for = |own: &str, other: &str| {
        let script = format!(
            "touch {own}; until [ -e {other} ]; do sleep 0.05; done; exec {} stdio old",
            servers::binary().display()
        );
        json!({"command": "sh", "args": ["-c", script], "cwd": "${WORKSPACE}"})
    };
    world.serve(json!({"a": waiting_for("a", "b"), "b": waiting_for("b", "a")})).run(&[]).exits(0);
    assert!(
        ["mcp_a_echo", "mcp_b_echo"]
            .iter()
            .all(|name| world.model.tool_names().contains(&name.to_string()))
    );
}
