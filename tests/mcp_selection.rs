//! Which MCP tools the model is offered, under what names, and when their tags make a call need
//! approval.

use crate::support::{model::tool_names, servers::with, *};

fn named(names: &[&str]) -> Value {
    json!({"tools": names.iter().map(|name| tool(name, "Does it.")).collect::<Vec<_>>()})
}

#[test]
fn the_config_filters_renames_and_annotates_the_tools_that_are_offered() {
    let tried = ["mcp_n_get_a", "mcp_n_get_secret", "mcp_n_put", "mcp_n_get_off", "web_fetch"];
    let world = World::new([calls(&tried.map(|name| (name, json!({}))))]);
    let mut entry = live(&world);
    let keys = json!({"ns": "n", "risk": null, "allow": ["get_*", "search"], "exclude": ["get_secret"], "notes": {"search": "Prefer v2."}});
    entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    world.list(named(&["get_a", "get_secret", "get_off", "put", "search"]));
    world.configure(json!({"mcp": {"servers": {"t": entry}}, "tools": {"disabled": ["mcp_n_get_off", "web_fetch"]}}));
    assert_eq!(
        world.run(&["--allow-tool", "mcp_n_*"]).outcomes(),
        ["ok", "failed", "failed", "refused", "refused"]
    );
    assert_eq!(world.mcp_tools(), ["n_get_a", "n_search"]);
    assert!(!world.model.tool_names().contains(&"web_fetch".into()));
    assert_has(world.model.everything_sent(), r"Does it.\n\nPrefer v2.");
    assert_eq!(world.read(servers::LOG).matches("tools/call").count(), 1);
}

#[test]
fn an_empty_allow_list_allows_no_tool() {
    let world = World::new([]);
    for allow in [json!([]), Value::Null] {
        world.serve_live(named(&["a"]), json!({"allow": allow})).run(&[]).exits(0);
        assert!(world.mcp_tools().is_empty());
    }
}

#[test]
fn errors_in_tags_namespaces_and_disabled_tools_are_reported() {
    let world = World::new([]);
    let entry = with(live(&world), "tags", json!({"*": ["egres"]}));
    let servers =
        json!({"a": entry, "b": with(live(&world), "ns", "a"), "c": with(live(&world), "ns", "d")});
    world.configure(
        json!({"mcp": {"servers": servers}, "tools": {"disabled": ["webfetch", "mcp_c_x"]}}),
    );
    let stderr = world.weir(&["config", "check"]).exits(2).stderr;
    for error in
        ["did you mean `egress`", "as those of a are", "named mcp_d_", "did you mean `web_fetch`"]
    {
        assert_has(&stderr, error);
    }
}

#[test]
fn egress_needs_approval_once_the_conversation_has_outside_content_and_sensitive_data() {
    let send = || call("mcp_t_send", json!({}));
    let read = || call("read_file", json!({"path": "notes"}));
    let cases = [
        (vec![read(), send(), send()], json!({"send": ["egress"]}), "", vec!["ok", "ok", "denied"]),
        (
            vec![send(), send(), call("mcp_t_vault", json!({})), send()],
            json!({"send": ["egress"], "vault": ["sensitive"]}),
            "",
            vec!["ok", "ok", "ok", "denied"],
        ),
        (
            vec![read(), send(), send()],
            json!({"send": ["egress"]}),
            "--allow-trifecta",
            vec!["ok"; 3],
        ),
        (
            vec![read(), send(), send()],
            json!({}),
            "--mcp-tags=t=egress",
            vec!["ok", "ok", "denied"],
        ),
    ];
    for (script, tags, flag, outcomes) in cases {
        let world = World::new(script);
        world
            .write("notes", "private")
            .serve_live(named(&["send", "vault"]), json!({"tags": tags}));
        let run = world.run(
            &[&["--yolo", "--allow-tool", "mcp_t_*"], &[flag][..usize::from(!flag.is_empty())]]
                .concat(),
        );
        assert_eq!(run.outcomes(), outcomes, "{flag}");
        assert_eq!(
            run.stderr.contains("To allow it: --allow-trifecta"),
            outcomes.contains(&"denied")
        );
    }
}

/// The server's tools have all three tags between them, and only `get_*` runs without asking.
/// Also returns the keys of its config entry.
fn with_all_three_tags() -> (World, Value) {
    let world = World::new([]);
    let tags = json!({"*": ["untrusted_input"], "get_*": ["sensitive"], "post_*": ["egress"]});
    let keys = json!({"tags": tags, "risk": {"get_*": "read_only"}});
    world.serve_live(named(&[]), keys.clone());
    (world, keys)
}

#[test]
fn a_headless_run_does_not_start_if_a_trifecta_could_run_without_asking() {
    let (world, _) = with_all_three_tags();
    for flags in [&["--yolo"][..], &["--allow-tool", "mcp_t_post_one"]] {
        assert_has(
            world.run(flags).exits(2).stderr,
            "sensitive (mcp_t_get_*), egress (mcp_t_post_",
        );
    }
    assert!(world.model.requests().is_empty() && world.pids(servers::LOG).is_empty());
    world.run(&[]).exits(0);
    world.run(&["--yolo", "--allow-trifecta"]).exits(0);
}

#[test]
fn config_check_warns_when_rules_allow_a_trifecta() {
    let (world, _) = with_all_three_tags();
    assert_lacks(world.weir(&["config", "check"]).stdout, "trifecta");
    world.weir(&["policy", "allow", "server", "t"]).exits(0);
    assert_has(world.weir(&["config", "check"]).exits(0).stdout, "make a trifecta");
}

#[test]
fn excluding_the_egress_tools_ends_a_trifecta_that_a_rule_allowed() {
    let (world, keys) = with_all_three_tags();
    world.weir(&["policy", "allow", "server", "t"]).exits(0);
    world.run(&["--yolo"]).exits(2);
    world
        .serve_live(named(&[]), with(keys, "exclude", json!(["post_*"])))
        .run(&["--yolo"])
        .exits(0);
}

#[test]
fn five_hundred_tools_are_deferred_until_the_model_finds_or_calls_them() {
    let call_first_found =
        Step::then(|request| call(&tool_names(request)[11], json!({"city": "Oslo"})));
    let script = [
        say("bare"),
        call("find_tools", json!({"query": "weather forecasts"})),
        call_first_found,
        call("mcp_t_filler_77", json!({})),
    ];
    let world = World::new(script);
    world.run(&[]).exits(0);
    let mut tools: Vec<Value> = (0..499)
        .map(|n| {
            tool(&format!("filler_{n}"), &format!("Returns record number {n} of the archive."))
        })
        .collect();
    tools.insert(250, tool("outlook", "The weather forecast for a city."));
    let small = with(stdio(&world, ["odd", "plain"]), "risk", "read_only");
    world
        .list(json!({"tools": tools, "instructions": "Ask for one city."}))
        .serve(json!({"t": live(&world), "small": small}));
    assert_eq!(world.run(&[]).exits(0).outcomes(), ["ok"; 3]);

    let bodies: Vec<String> =
        world.model.site.requests().into_iter().map(|request| request.body).collect();
    assert!(
        bodies[1].len() - bodies[0].len() <= 2000,
        "it grew by {}",
        bodies[1].len() - bodies[0].len()
    );
    assert!(!bodies[1].contains("Ask for one city.") && bodies[2].contains("Ask for one city."));
    assert_has(&world.model.results()[1], "ran outlook with {\"city\":\"Oslo\"}");
    assert_has(&world.model.results()[2], "ran filler_77");
    assert_eq!(world.mcp_tools(), ["small_work", "t_outlook", "t_filler_77"]);
    assert_has(world.weir(&["mcp", "list"]).stdout, "tokens, deferred until find_tools loads them");
}

#[test]
fn a_server_can_be_given_on_the_command_line() {
    let world = World::new([call("mcp_x_echo", json!({"text": "hi"}))]);
    let remote = Remote::start(&world, "http", "new");
    let flag = format!("--mcp=x={}", remote.entry()["url"].as_str().unwrap());
    assert_eq!(world.run(&[&flag, "--allow-tool", "mcp_x_echo"]).exits(0).outcomes(), ["ok"]);
    world.run(&[&flag, "--mcp-tags", "x=untrusted_input,sensitive,egress", "--yolo"]).exits(2);
}

#[test]
fn an_invalid_server_on_the_command_line_is_explained() {
    let world = World::new([]);
    for (wrong, problem) in [
        ("--mcp=x", "NAME=URL"),
        ("--mcp=x=http://example.test/", "use https://"),
        ("--mcp-tags=y=egress", "no MCP server `y`"),
    ] {
        assert_has(world.run(&[wrong]).exits(2).stderr, problem);
    }
}
