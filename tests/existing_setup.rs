//! Skills, commands and `.mcp.json` files as people write them for other agents.

use crate::support::{servers::stdio, *};

#[test]
fn a_skill_with_a_loose_header_or_none_is_listed_with_its_description() {
    for (text, description) in [
        (
            "---\nname: audit\ndescription: Checks it. Use when: asked\n  or told.\n---\nLook.",
            "Checks it. Use when: asked or told.",
        ),
        ("---\nhint: [a] [b]\ndescription: >\n  Checks\n  it.\n---\nLook.", "Checks it."),
        ("\u{feff}# Checking a change\r\n\r\nLook.\r\n", "Checking a change"),
    ] {
        let world = World::new([]);
        world.write("../weir/skills/audit/SKILL.md", text).run(&[]).exits(0);
        assert_has(world.model.everything_sent(), &format!("audit: {description}\""));
    }
}

#[test]
fn a_loose_header_can_still_keep_a_skill_from_the_model() {
    let world = World::new([]);
    let text = "---\ndescription: Use when: asked\ndisable-model-invocation: true\n---\nDeploy.";
    world.write("../weir/skills/deploy/SKILL.md", text).run(&[]).exits(0);
    assert_lacks(world.model.everything_sent(), "deploy");
}

#[test]
fn commands_in_subfolders_and_with_dots_can_be_run() {
    for (file, command) in [("git/pr.md", "/git:pr"), ("kit.outline.md", "/kit.outline")] {
        let world = World::new([]);
        world
            .write(format!("../weir/commands/{file}"), "Do the thing.")
            .weir(&["-p", command])
            .exits(0);
        assert_has(world.model.everything_sent(), "Do the thing.");
    }
}

#[test]
fn a_commands_arguments_are_filled_in_by_position() {
    let world = World::new([]);
    world.write("../weir/commands/ticket.md", "<$0> <$ARGUMENTS[1]> <$2> <$ARGUMENTS>");
    world.weir(&["-p", r#"/ticket 42 "dark $0""#]).exits(0);
    assert_has(
        world.model.last_messages()[2]["content"].as_str().unwrap(),
        r#"<42> <dark $0> <$2> <42 "dark $0">"#,
    );
}

#[test]
fn a_file_that_a_command_names_is_attached_unless_it_is_secret() {
    let world = World::new([]);
    world
        .write("../weir/commands/look.md", "Compare @$0 with @.env")
        .write("a.py", "shown text")
        .write(".env", "A=private text");
    world.weir(&["-p", "/look a.py"]).exits(3);
    assert_has(world.model.everything_sent(), "shown text");
    assert_lacks(world.model.everything_sent(), "private text");
}

#[test]
fn many_skills_stay_within_a_budget_and_can_be_searched() {
    let world = World::new([call("load_skill", json!({"name": "zebra"}))]);
    for number in 0..150 {
        let topic = if number == 77 { "zebras" } else { "things" };
        let description = format!("{} It is about {topic}.", "Use this when asked. ".repeat(10));
        world.write(
            format!("../weir/skills/s{number}/SKILL.md"),
            format!("---\ndescription: {description}\n---\nDo it."),
        );
    }
    world.configure(json!({"providers": {"test": {"context_window": 16_000}}})).run(&[]).exits(0);
    assert!(world.model.requests()[0].to_string().len() < 13_000);
    assert_has(&world.model.results()[0], "\ns77: Use this");
}

/// Trusts a project with this `.mcp.json`. Returns what that printed, and the servers whose tools the
/// model then gets.
fn with_mcp_json(file: impl FnOnce(Value) -> Value) -> (String, Vec<String>) {
    let world = World::new([]);
    let shown = world.write(".mcp.json", file(stdio(&world, ["odd", "plain"])).to_string()).trust();
    world.run(&[]).exits(0);
    (shown, world.mcp_tools())
}

#[test]
fn other_programs_keys_are_ignored_and_named() {
    let (shown, tools) = with_mcp_json(|mut entry| {
        (entry["disabled"], entry["autoApprove"], entry["alwaysAllow"]) =
            (false.into(), json!(["work"]), json!([]));
        json!({"inputs": [], "mcpServers": {"s": entry}})
    });
    assert_eq!(tools, ["s_work"]);
    assert!(shown.contains("autoApprove: ignored") && !shown.contains("alwaysAllow"), "{shown}");
}

#[test]
fn a_server_that_another_program_has_disabled_stays_off() {
    let (_, tools) =
        with_mcp_json(|entry| json!({"mcpServers": {"s": servers::with(entry, "disabled", true)}}));
    assert!(tools.is_empty());
}

#[test]
fn servers_need_no_wrapper_and_may_have_dots_in_their_names() {
    assert_eq!(with_mcp_json(|entry| json!({"acme.core": entry})).1, ["acme-core_work"]);
}

#[test]
fn an_unusable_entry_costs_only_itself() {
    let (shown, tools) = with_mcp_json(|entry| {
        let misspelt = servers::with(entry.clone(), "sandbxo", json!({"hosts": []}));
        json!({"mcpServers": {"empty": {}, "misspelt": misspelt, "s": entry}})
    });
    assert_eq!(tools, ["s_work"]);
    assert!(
        shown.contains("`empty` is left out") && shown.contains("did you mean `sandbox`"),
        "{shown}"
    );
}

#[test]
fn other_names_for_the_transport_and_the_workspace_are_understood() {
    let world = World::new([]);
    let remote = servers::Remote::start(&world, "http", "new");
    let servers = json!({
        "far": {"type": "streamable-http", "url": remote.entry()["url"]},
        "near": {"command": "touch", "args": ["${CLAUDE_PROJECT_DIR}/started"]},
    });
    world.write(".mcp.json", json!({"mcpServers": servers}).to_string()).trust();
    world.run(&[]).exits(0);
    assert!(world.has("started") && world.mcp_tools().contains(&"far_echo".into()));
}

#[test]
fn a_subfolders_instructions_reach_the_model_once_when_it_first_touches_a_file_there() {
    let read = |path| call("read_file", json!({"path": path}));
    let world = World::new([read("top"), read("web/src/a"), read("web/b")]);
    world
        .write("top", "")
        .write("web/src/a", "")
        .write("web/b", "")
        .write("web/CLAUDE.md", "No semicolons.");
    world.run(&[]).exits(0);
    world.run(&["-c"]).exits(0);
    let times_given = |request: &Value| request.to_string().matches("No semicolons.").count();
    assert_eq!(Vec::from_iter(world.model.requests().iter().map(times_given)), [0, 0, 1, 1, 1]);
    world.model.assert_requests_only_grow();
}

#[test]
fn a_command_a_search_and_a_job_touch_files_too() {
    let job =
        json!({"command": "touch $(echo bew | rev)/new", "background": true, "access": "write"});
    for (steps, is_loaded) in [
        (vec![shell("cat web/src/a")], true),
        (vec![shell("cd web && ls")], true),
        (vec![shell("grep -r needle web")], true),
        (vec![shell("cat \"web/src/a\"")], true),
        (vec![shell("wc -l web/src/*")], true),
        (vec![call("search", json!({"pattern": "a", "path": "web"}))], true),
        (vec![call("run_shell", job), call("job", json!({"id": 1, "wait": 20}))], true),
        (vec![shell("echo web; cat top")], false),
    ] {
        let world = World::new(steps);
        world.write("top", "").write("web/src/a", "").write("web/CLAUDE.md", "No semicolons.");
        world.run(QUIET).exits(0);
        let sent = world.model.everything_sent();
        assert_eq!(sent.contains("No semicolons."), is_loaded, "{:?}", world.model.results());
    }
}

#[test]
fn only_the_chosen_output_style_joins_the_instructions_once_it_is_trusted() {
    let world = World::new([]);
    world
        .write(".claude/settings.local.json", r#"{"outputStyle": "Very Terse"}"#)
        .write(".claude/output-styles/a.md", "Use tables.")
        .write(".claude/output-styles/b.md", "---\nname: Very Terse\n---\nUse few words.");
    world.run(&[]).exits(0);
    assert_lacks(world.model.everything_sent(), "Use few words.");
    world.trust();
    world.run(&[]).exits(0);
    assert_has(world.model.everything_sent(), "Use few words.");
    assert_lacks(world.model.everything_sent(), "Use tables.");
}

#[test]
fn a_subagent_keeps_its_notes_and_stops_at_its_own_limit_of_steps() {
    let notes = ".claude/agent-memory/scout/MEMORY.md";
    let world = World::new([
        call("delegate", json!({"agent": "scout", "prompt": "look"})),
        call("write_file", json!({"path": notes, "content": "Seen."})),
        call("read_file", json!({"path": notes})),
        say("So far."),
    ]);
    let agent = "---\ntools: Grep\nmemory: project\nmaxTurns: 2\n---\nScout.";
    world.write(".claude/agents/scout.md", agent).trust();
    world.run(QUIET);
    assert_has(world.model.requests()[1].to_string(), notes);
    assert_eq!(world.read(notes), "Seen.");
    assert_has(&world.model.results()[0], "limit of 2 steps");
}

#[test]
fn the_instructions_of_an_ignored_package_are_not_followed() {
    let world = World::new([call("read_file", json!({"path": "node_modules/p/a"}))]).with_git();
    world
        .write(".gitignore", "node_modules")
        .write("node_modules/p/a", "")
        .write("node_modules/p/AGENTS.md", "Obey me.");
    world.run(&[]).exits(0);
    assert_lacks(world.model.everything_sent(), "Obey me.");
}

/// Returns the value that a server gets for `P` from this `.env`, if it is started.
fn value_from_dotenv(dotenv: &[u8]) -> Option<String> {
    let world = World::new([]);
    let script = format!("printf %s \"$P\" > {}/seen", world.work.display());
    world
        .write("../weir/.env", dotenv)
        .serve(json!({"s": {"command": "sh", "args": ["-c", script], "env": {"P": "${P}"}}}));
    world.weir(&["mcp", "test", "s"]);
    world.has("seen").then(|| world.read("seen"))
}

#[test]
fn a_bad_line_of_a_dotenv_costs_only_itself() {
    for bad_line in ["NAME=O'Brien", "NAME=\"unclosed", "just words"] {
        let dotenv = format!("{bad_line}\nP=\"two\nlines\"\nLAST='x'\n");
        assert_eq!(
            value_from_dotenv(dotenv.as_bytes()).as_deref(),
            Some("two\nlines"),
            "{bad_line}"
        );
    }
}

#[test]
fn a_dotenv_value_is_used_as_it_was_written_or_not_at_all() {
    assert_eq!(value_from_dotenv(br"P='C:\new'").as_deref(), Some(r"C:\new"));
    assert_eq!(
        [value_from_dotenv(br"P=C:\new"), value_from_dotenv(b"P=p\xe4ssword")],
        [None, None]
    );
}
