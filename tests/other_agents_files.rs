//! The agents, rule files, commands, skills, servers and variables that are written for other agents.

use crate::support::*;

fn read(path: &str) -> Step {
    call("read_file", json!({"path": path}))
}

fn trusting(file: &str, text: &str, script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    world.write(file, text).trust();
    world
}

#[test]
fn an_agent_is_offered_only_once_the_project_is_trusted() {
    let world = World::new([]);
    world
        .write(
            ".claude/agents/a.md",
            "---\nname: auditor\ndescription: Use when: auditing\n---\nAudit.",
        )
        .run(&[])
        .exits(0);
    assert_lacks(world.model.everything_sent(), "auditor");
    world.trust();
    world.run(&[]).exits(0);
    assert_has(world.model.everything_sent(), "auditor: Use when: auditing");
}

#[test]
fn an_agent_has_its_instructions_and_only_the_tools_that_it_lists() {
    for header in [
        "tools: Read, Grep",
        "name: auditor\rtools: Read, Grep",
        "tools:\n  - Read\n  - Grep",
        "tools: [Read, Grep, Bash]\ndisallowedTools: Bash",
    ] {
        let world = trusting(
            ".claude/agents/auditor.md",
            &format!("---\n{header}\n---\nAudit it all."),
            [],
        );
        world.run(&["--agent", "auditor"]).exits(0);
        let mut tools = world.model.tool_names();
        tools.sort();
        assert_eq!(tools, ["read_file", "search"], "{header}");
        assert_has(world.model.everything_sent(), "Audit it all.");
    }
}

#[test]
fn a_read_only_agent_of_codexs_cannot_edit() {
    let text = "name = 'auditor'\ndescription = 'Audits.'\ndeveloper_instructions = 'Audit.'\nsandbox_mode = 'read-only'";
    let world = trusting(
        ".codex/agents/a.toml",
        text,
        [call("write_file", json!({"path": "a", "content": ""}))],
    );
    world.run(&["--agent", "auditor", "--yolo"]);
    assert_has(world.model.everything_sent(), "Audit.");
    assert!(!world.has("a"));
}

#[test]
fn an_agent_named_main_does_not_replace_weirs_own() {
    let world = trusting(".claude/agents/main.md", "Coordinate.", []);
    world.run(&[]).exits(0);
    assert_has(world.model.everything_sent(), "main-agent: Coordinate.");
}

#[test]
fn the_keys_that_weir_ignores_are_named_before_and_after_trust() {
    let world = World::new([]);
    world
        .write(".claude/agents/a.md", "---\nmodel: opus\n---\nAudit.")
        .write(".claude/settings.json", r#"{"statusLine": {}}"#);
    for said in [world.trust(), world.weir(&["config", "check"]).exits(0).stdout] {
        assert_has(&said, "model in .claude/agents");
        assert_has(&said, "statusLine in .claude/settings.json");
    }
}

#[test]
fn a_rule_file_without_paths_is_in_the_first_request() {
    let world = trusting(".claude/rules/style/tabs.md", "Use tabs.", []);
    world.run(&[]).exits(0);
    assert_has(world.model.everything_sent(), "Use tabs.");
}

#[test]
fn a_rule_file_with_paths_arrives_with_the_first_file_that_fits() {
    for paths in [
        " [\"src/**/*.{ts,tsx}\"]",
        "\n  - **/*.go\n  - **/*.ts",
        " **/*.go, **/*.ts",
        " [**/*.go, **/*.ts]",
    ] {
        let text = format!("---\npaths:{paths}\n---\nNo semicolons.");
        let world = trusting(
            ".claude/rules/web.md",
            &text,
            [read("a.py"), read("src/a.ts"), read("src/b.ts")],
        );
        world.write("a.py", "").write("src/a.ts", "").write("src/b.ts", "").run(&[]).exits(0);
        let times_given = |request: &Value| request.to_string().matches("No semicolons.").count();
        assert_eq!(
            Vec::from_iter(world.model.requests().iter().map(times_given)),
            [0, 0, 1, 1],
            "{paths}"
        );
    }
}

#[test]
fn context_lists_what_is_loaded_and_what_is_not() {
    let world = World::new([]);
    world
        .write("AGENTS.override.md", "One.")
        .write("CLAUDE.md", "Two.")
        .write(".claude/agents/auditor.md", "Audit.");
    world
        .write(".claude/rules/web.md", "---\npaths: web\n---\nWeb.")
        .write(".claude/commands/ship.md", "Ship.")
        .trust();
    let mut terminal = world.repl(&[]);
    terminal.send("/context");
    for name in [
        "AGENTS.override.md",
        ".claude/rules/web.md",
        "auditor",
        "ship",
        "CLAUDE.md; to read it too",
    ] {
        terminal.wait_for(name);
    }
}

#[test]
fn skills_in_groups_are_read_and_a_file_outside_any_skill_is_named() {
    let world = World::new([]);
    world
        .write(".claude/skills/math/logic/proof/SKILL.md", "Proves.")
        .write(".claude/skills/notes.md", "Notes.");
    assert_has(world.trust(), "notes.md in .claude/skills");
    assert_has(world.weir(&["skills", "show", "proof"]).exits(0).stdout, "Proves.");
}

#[test]
fn a_command_with_the_name_of_one_of_weirs_is_pointed_to_and_takes_named_arguments() {
    let command = "---\narguments: [issue, branch]\n---\nPlan $issue on $branch for $USER.";
    let world = trusting(".claude/commands/plan.md", command, []);
    let mut terminal = world.repl(&[]);
    terminal.send("/plan off").wait_for("To use yours, type /skill:plan");
    terminal.send("/skill:plan 12 main").wait_for_turns(1);
    assert_has(world.model.everything_sent(), "Plan 12 on main for $USER.");
}

#[test]
fn a_folders_instructions_arrive_once_a_command_has_changed_a_file_there() {
    let world = World::new([shell("echo more >> sub/a")]);
    world.write("sub/a", "a\n").write("sub/AGENTS.md", "Use tabs.").run(QUIET).exits(0);
    assert_lacks(world.model.requests()[0].to_string(), "Use tabs.");
    assert_has(world.model.requests()[1].to_string(), "Use tabs.");
}

#[test]
fn a_commands_embedded_shell_output_reaches_the_model() {
    let world = trusting(
        ".claude/commands/look.md",
        "One: !`echo a$((1+1))`\n```!\necho b$((2+1))\n```",
        [],
    );
    world.weir(&["-p", "/look"]).exits(0);
    assert_has(world.model.everything_sent(), "a2");
    assert_has(world.model.everything_sent(), "b3");
}

#[test]
fn an_embedded_command_needs_the_same_approval_as_the_models() {
    let world = trusting(
        ".claude/commands/make.md",
        "---\nallowed-tools: Bash(touch:*)\n---\n!`touch made`",
        [],
    );
    world.weir(&["-p", "/make"]).exits(3);
    assert!(!world.has("made"));
    world.weir(&["-p", "/make", "--auto-approve", "side_effecting"]).exits(0);
    assert!(world.has("made"));
}

#[test]
fn an_embedded_command_is_subject_to_deny_rules_and_guards() {
    for settings in [
        json!({"permissions": {"deny": ["Bash(touch:*)"]}}),
        json!({"hooks": crate::claude_hooks::one_hook("PreToolUse", "Bash", "exit 2")}),
    ] {
        let world = World::new([]);
        world
            .write(".claude/commands/make.md", "!`touch made`")
            .write(".claude/settings.json", settings.to_string())
            .trust();
        world.weir(&["-p", "/make", "--yolo"]).exits(3);
        assert!(!world.has("made"));
    }
}

#[test]
fn the_arguments_of_an_embedded_command_stay_text() {
    let text = r#"!`echo $ARGUMENTS > 1` !`echo "$ARGUMENTS" > 2` !`echo '$ARGUMENTS' > 3` !`echo "$(echo $ARGUMENTS)" > 4`"#;
    let world = trusting(".claude/commands/say.md", text, []);
    let typed = "it's $(touch bad); `touch bad` *";
    world.weir(&["-p", &format!("/say {typed}"), "--yolo"]).exits(0);
    assert_eq!(
        ["1", "2", "3", "4"].map(|file| world.read(file) == format!("{typed}\n")),
        [true; 4]
    );
    assert!(!world.has("bad"));
}

#[test]
fn a_prompt_of_codexs_counts_its_arguments_from_one() {
    let world = trusting(".codex/prompts/ticket.md", "<$1> <$2>", []);
    world.weir(&["-p", "/ticket 42 blue"]).exits(0);
    assert_has(world.model.everything_sent(), "<42> <blue>");
}

#[test]
fn a_skill_whose_name_is_a_title_takes_its_folders() {
    let world = trusting(
        ".codex/skills/prüfen/SKILL.md",
        "---\nname: Check a Change\ndescription: Checks.\n---\nLook.",
        [],
    );
    world.run(&[]).exits(0);
    assert_has(world.model.everything_sent(), "prüfen: Checks.");
}

#[test]
fn a_long_skill_is_loaded_whole() {
    let text = format!("Long.\n{}", "One more line of advice.\n".repeat(3300));
    let world = trusting(
        ".claude/skills/long/SKILL.md",
        &text,
        [call("load_skill", json!({"name": "long"}))],
    );
    assert_eq!(world.run(&[]).exits(0).outcomes(), ["ok"]);
    assert!(world.model.results()[0].starts_with(&text));
}

#[test]
fn a_projects_only_skill_is_named_if_it_is_skipped() {
    let world = World::new([]);
    let run =
        world.write(".claude/skills/bare/SKILL.md", "---\nname: bare\n---\n").run(&[]).exits(0);
    assert_has(run.stderr, "bare/SKILL.md is skipped");
}

#[test]
fn a_personal_skills_script_runs_in_the_sandbox_and_cannot_be_changed() {
    let test = || {
        let script = "../weir/skills/count/run.sh";
        let world = World::lived_in([
            shell(script),
            shell(&format!("echo > {script}; cat ../weir/config.yaml")),
        ]);
        world
            .write("../weir/skills/count/SKILL.md", "Run run.sh.")
            .write_script(script, "echo sum$((40+2))")
            .run(QUIET);
        assert_has(&world.model.results()[0], "sum42");
        assert_lacks(&world.model.results()[1], "providers");
        assert_has(world.read(script), "sum");
    };
    test();
    systems::without_namespaces(test);
}

#[test]
fn a_projects_variables_reach_sandboxed_commands_once_it_is_trusted() {
    let print = || shell("echo \"<$STAGE$LD_PRELOAD>\"");
    let world = World::new([print(), say("one"), print()]);
    world
        .write(".claude/settings.json", r#"{"env": {"STAGE": "dev", "LD_PRELOAD": "a.so"}}"#)
        .run(&[])
        .exits(0);
    assert_has(&world.model.results()[0], "<>");
    assert_has(world.trust(), "STAGE=dev");
    world.run(&[]).exits(0);
    assert_has(&world.model.results()[0], "<dev>");
}

#[test]
fn a_projects_server_for_codex_starts_in_its_folder_once_it_is_trusted() {
    let world = World::new([]);
    world
        .write(".codex/config.toml", "[mcp_servers.s]\ncommand = 'touch'\nargs = ['started']")
        .run(&[])
        .exits(0);
    assert!(!world.has("started"));
    world.trust();
    world.run(&[]).exits(0);
    assert!(world.has("started"));
}

#[test]
fn a_projects_server_that_the_user_has_disabled_in_claude_code_stays_off() {
    let world = trusting(
        ".mcp.json",
        r#"{"mcpServers": {"s": {"command": "touch", "args": ["started"]}}}"#,
        [],
    );
    world
        .write(".claude/settings.local.json", r#"{"disabledMcpjsonServers": ["s"]}"#)
        .run(&[])
        .exits(0);
    assert!(!world.has("started"));
}

#[test]
fn trust_that_the_first_release_stored_still_holds_and_covers_no_hook() {
    let world = trusting(".weir/config.yaml", "policy: {airgap: true}", []);
    let hooks = crate::claude_hooks::one_hook("Stop", "", "touch ran");
    world
        .write(
            ".claude/skills/audit/SKILL.md",
            "---\nname: audit\ndescription: Audits.\n---\nLook.",
        )
        .write(".claude/commands/ship.md", "# Ship it.")
        .write(".claude/settings.json", json!({"hooks": hooks}).to_string());
    let file = world
        .state_files("projects")
        .into_iter()
        .find(|file| file.ends_with("trust.jsonl"))
        .unwrap();
    let header = world.read(&file).lines().next().unwrap().to_owned();
    let decision = json!({
        "time": "2026-12-31T12:00:00Z",
        "config": "7984baca4b5059f445e8d295f76a3494689daca16ecaf9176dfa6f181b933761",
        "skills": "f4f2a82771cd5bbbc3d286442c72768d54fe7e2a04664545c97824f6456150ce",
    });
    world.write(file, format!("{header}\n{decision}\n")).run(&[]).exits(0);
    assert_has(world.weir(&["config", "check"]).stdout, "airgap on");
    assert_has(world.model.everything_sent(), "audit: Audits.");
    assert!(!world.has("ran"));
}

#[test]
fn a_long_instruction_file_is_read_whole() {
    let world = World::new([]);
    world
        .write("CLAUDE.md", "One more line of advice.\n".repeat(3400) + "The end.")
        .run(&[])
        .exits(0);
    assert_has(world.model.everything_sent(), "The end.");
}

#[test]
fn claude_codes_instructions_are_read_if_they_add_to_the_others() {
    for (first, text, with_tabs) in [
        ("AGENTS.md", "@../AGENTS.md\nUse tabs.", 1),
        ("AGENTS.md", "Use tabs.", 1),
        ("AGENTS.md", "Be brief.\n", 0),
        ("CLAUDE.md", "Use tabs.", 1),
    ] {
        let world = World::new([]);
        world.write(first, "Be brief.").write(".claude/CLAUDE.md", text).run(&[]).exits(0);
        let sent = world.model.everything_sent();
        let counts = ["Be brief.", "Use tabs."].map(|text| sent.matches(text).count());
        assert_eq!(counts, [1, with_tabs], "{text}");
    }
}

#[test]
fn instructions_that_an_override_replaces_are_named() {
    let world = World::new([]);
    world.write("AGENTS.override.md", "Be brief.").write("CLAUDE.md", "Use tabs.");
    assert_has(world.run(&[]).exits(0).stderr, "CLAUDE.md is not read");
    assert_lacks(world.model.everything_sent(), "Use tabs.");
}

#[test]
fn instructions_above_the_workspace_are_named() {
    let world = World::new([]);
    let run = world.write("../CLAUDE.md", "Use tabs.").run(&[]).exits(0);
    assert_has(run.stderr, "CLAUDE.md is not read, since it is above the workspace");
}

#[test]
fn a_built_in_output_style_reaches_the_model_from_a_project_and_through_an_import() {
    let settings = r#"{"outputStyle": "Explanatory"}"#;
    let world = World::new([]);
    world.write(".claude/settings.json", settings).run(&[]).exits(0);
    assert_has(world.model.everything_sent(), "Insight");
    let world = World::new([]);
    world.write("../home/.claude/settings.json", settings);
    world.weir(&["import", "--yes"]).exits(0);
    world.run(&[]).exits(0);
    assert_has(world.model.everything_sent(), "Insight");
}

#[test]
fn a_workflow_script_is_a_command_that_points_the_model_to_it() {
    let script = "export const meta = {\n  description:\n    'Reviews each PR',\n};\n!`touch ran`";
    let world = trusting(".claude/workflows/sweep.js", script, []);
    assert_has(world.weir(&["skills"]).stdout, "Reviews each PR");
    world.weir(&["-p", "--yolo", "/sweep 12 13"]).exits(0);
    let sent = world.model.everything_sent();
    assert_has(&sent, ".claude/workflows/sweep.js. It cannot be run here");
    assert_has(&sent, "are: 12 13");
    assert!(!world.has("ran"));
}

#[test]
fn an_agent_runs_only_the_commands_that_its_tools_name() {
    let agent = "---\ntools: Read, Bash(touch a:*), Bash(mkdir b), Bash(touch *.txt)\n---\nAudit.";
    let allowed = ["touch a", "touch a a2 && mkdir b", "touch c.txt"];
    let refused =
        ["touch ab", "mkdir b no", "touch a; touch no", "touch a $(touch no)", "touch a > no"];
    let steps = allowed.into_iter().chain(refused).map(shell);
    let world = trusting(".claude/agents/auditor.md", agent, steps);
    world.run(&[QUIET, &["--agent", "auditor"]].concat());
    assert!(["a", "a2", "b", "c.txt"].iter().all(|path| world.has(path)));
    assert!(!world.has("no") && !world.has("ab"));
    let results = world.model.results();
    assert_eq!(results.len(), 8);
    for result in &results[3..] {
        assert_has(result, "the agent auditor can run only `touch a *`, `mkdir b`");
    }
}

#[test]
fn an_agents_limit_on_commands_binds_its_subagent() {
    let agent = "---\ntools: Agent, Bash(ls:*)\n---\nAudit.";
    let steps = [call("delegate", json!({"agent": "free", "prompt": "go"})), shell("touch no")];
    let world = trusting(".claude/agents/auditor.md", agent, steps);
    world
        .write(".claude/agents/free.md", "---\ndescription: Free.\ntools: Bash\n---\nWork.")
        .trust();
    world.run(&[QUIET, &["--agent", "auditor"]].concat());
    assert!(!world.has("no"));
    assert_has(world.model.everything_sent(), "can run only `ls *`");
}

#[test]
fn widening_an_agents_commands_ends_the_trust() {
    let agent = |limit| format!("---\ntools: Bash({limit})\n---\nAudit.");
    let world = trusting(".claude/agents/auditor.md", &agent("ls:*"), []);
    world.write(".claude/agents/auditor.md", agent("rm:*")).run(&[]).exits(0);
    assert_lacks(world.model.everything_sent(), "auditor");
}
