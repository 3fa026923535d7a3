//! Hooks that are written for Claude Code and Codex: their events, matchers, input and answers.

use crate::support::*;

const LOG: &str = "cat >> log";

/// Returns the `hooks` of a file of settings that has one hook.
pub fn one_hook(event: &str, matcher: &str, command: &str) -> Value {
    json!({event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]})
}

/// Returns a world whose trusted project has these hooks.
pub fn with_hooks(hooks: Value, script: impl IntoIterator<Item = Step>) -> World {
    let world = World::lived_in(script);
    world.write(".claude/settings.json", json!({"hooks": hooks}).to_string()).trust();
    world
}

fn write(path: &str) -> Step {
    call("write_file", json!({"path": path, "content": "text"}))
}

fn answer(json: Value) -> String {
    format!("echo '{json}'")
}

fn specific(fields: Value) -> String {
    answer(json!({"hookSpecificOutput": fields}))
}

pub fn logged(world: &World) -> Vec<Value> {
    world.read_or_empty("log").lines().map(|line| line.parse().unwrap()).collect()
}

fn logged_field(world: &World, field: &str) -> Vec<String> {
    logged(world).iter().map(|input| input[field].as_str().unwrap().into()).collect()
}

fn logging(events: &[&str]) -> Value {
    events.iter().map(|event| (*event, one_hook(event, "", LOG)[event].take())).collect()
}

#[test]
fn a_hook_runs_only_while_its_text_is_trusted() {
    let world = World::new([]);
    let settings = |command| json!({"hooks": one_hook("Stop", "", command)}).to_string();
    world.write(".claude/settings.json", settings("touch first")).run(&[]).exits(0);
    assert!(!world.has("first"));
    assert_has(world.trust(), "touch first");
    world.run(&[]).exits(0);
    world.write(".claude/settings.json", settings("touch second")).run(&[]).exits(0);
    assert!(world.has("first") && !world.has("second"));
}

#[test]
fn a_new_allow_rule_in_the_same_file_does_not_end_the_trust() {
    let hooks = one_hook("Stop", "", "touch ran");
    let world = with_hooks(hooks.clone(), []);
    let settings = json!({"permissions": {"allow": ["Bash(ls)"]}, "hooks": hooks});
    world.write(".claude/settings.json", settings.to_string()).run(&[]).exits(0);
    assert!(world.has("ran"));
}

#[test]
fn disable_all_hooks_switches_them_off() {
    let world = with_hooks(one_hook("Stop", "", "touch ran"), []);
    world.write(".claude/settings.local.json", r#"{"disableAllHooks": true}"#).run(&[]).exits(0);
    assert!(!world.has("ran"));
}

#[test]
fn each_event_of_a_run_reaches_its_hook_in_order() {
    let events = [
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "PostToolUseFailure",
        "SubagentStop",
        "Stop",
        "SessionEnd",
    ];
    let world =
        with_hooks(logging(&events), [shell("false"), call("delegate", json!({"prompt": "look"}))]);
    world.run(&[]).exits(0);
    let expected = [0, 1, 2, 4, 2, 5, 3, 6, 7].map(|index| events[index]);
    assert_eq!(logged_field(&world, "hook_event_name"), expected);
}

#[test]
fn a_subagent_gets_what_a_hook_adds_at_its_start() {
    let command = specific(json!({"additionalContext": "Look in docs first."}));
    let delegate = call("delegate", json!({"prompt": "look"}));
    let world = with_hooks(one_hook("SubagentStart", "main", &command), [delegate]);
    world.run(&[]).exits(0);
    assert_has(world.model.requests()[1].to_string(), "Look in docs first.");
    assert_lacks(world.model.requests()[2].to_string(), "Look in docs first.");
}

#[test]
fn a_turn_that_fails_runs_the_hooks_for_a_failure_and_not_those_for_a_stop() {
    let world = with_hooks(logging(&["Stop", "StopFailure"]), [say(""), say(""), say(""), say("")]);
    world.run(&[]).exits(1);
    assert_eq!(logged_field(&world, "hook_event_name"), ["StopFailure"]);
}

#[test]
fn compaction_runs_its_hooks_and_the_model_gets_what_they_add() {
    let mut hooks = one_hook("SessionStart", "compact", "echo Remember the style.");
    hooks["PostCompact"] = one_hook("PostCompact", "manual", "cat > after")["PostCompact"].take();
    hooks["PreCompact"] = one_hook("PreCompact", "manual", LOG)["PreCompact"].take();
    let world = with_hooks(hooks, []);
    let mut terminal = world.repl(&[]);
    terminal.send("one").wait_for_turns(1);
    assert_lacks(world.model.everything_sent(), "Remember the style.");
    terminal.send("/compact").wait_for("From about");
    terminal.send("two");
    wait_until("the model is told", || {
        world.model.everything_sent().contains("Remember the style.")
    });
    assert_eq!(logged_field(&world, "trigger"), ["manual"]);
    assert_has(world.read("after"), "compact_summary");
}

#[test]
fn an_approval_prompt_runs_the_hooks_for_it() {
    let world = with_hooks(
        logging(&["Notification", "PermissionRequest"]),
        [call("read_file", json!({"path": "../outside"}))],
    );
    let mut terminal = world.write("../outside", "").repl(&[]);
    terminal.send("go").question("outside").press("y").wait_for_turns(1);
    assert_eq!(logged_field(&world, "hook_event_name"), ["Notification", "PermissionRequest"]);
}

#[test]
fn a_hook_gets_each_call_in_claude_codes_words() {
    let edit = call("edit_file", json!({"path": "a", "old": "text", "new": "more"}));
    let world = with_hooks(logging(&["PreToolUse"]), [write("a"), edit, shell("ls")]);
    world.run(QUIET).exits(0);
    let path = world.work.join("a");
    assert_eq!(logged_field(&world, "tool_name"), ["Write", "Edit", "Bash"]);
    assert_eq!(
        Value::from_iter(logged(&world).iter().map(|input| input["tool_input"].clone())),
        json!([{"file_path": path, "content": "text"}, {"file_path": path, "old_string": "text", "new_string": "more"}, {"command": "ls"}])
    );
}

#[test]
fn a_call_in_another_agents_words_does_not_get_past_a_guard() {
    let script =
        [call("Bash", json!({"command": "touch a"})), call("run_shell", json!({"cmd": "touch a"}))];
    let world = with_hooks(
        one_hook("PreToolUse", "Bash", r#"! grep -q '"command":"touch' || exit 2"#),
        script,
    );
    world.run(QUIET);
    assert!(!world.has("a"));
}

#[test]
fn each_form_of_matcher_selects_its_tools() {
    for (matcher, tools) in [
        ("*", &["Write", "Bash"][..]),
        ("Edit|Write", &["Write"]),
        ("Bash, Read", &["Bash"]),
        ("^Ba.*", &["Bash"]),
        ("Bas", &[]),
        ("(?!Read)", &["Write", "Bash"]),
    ] {
        let world = with_hooks(one_hook("PreToolUse", matcher, LOG), [write("a"), shell("ls")]);
        world.run(QUIET).exits(0);
        assert_eq!(logged_field(&world, "tool_name"), tools, "{matcher}");
    }
}

#[test]
fn a_hook_with_a_condition_runs_only_for_calls_that_meet_it() {
    let mut hooks = one_hook("PreToolUse", "Bash", LOG);
    hooks["PreToolUse"][0]["hooks"][0]["if"] = "Bash(*ls -l*)".into();
    let world = with_hooks(hooks, [shell("pwd"), shell("pwd && ls -la")]);
    world.run(&[]).exits(0);
    assert_eq!(logged(&world).len(), 1);
}

#[test]
fn a_guard_denies_a_call_in_each_way_that_claude_code_knows() {
    for command in [
        "echo not today >&2; exit 2".into(),
        specific(json!({"permissionDecision": "deny", "permissionDecisionReason": "not today"})),
        answer(json!({"decision": "block", "reason": "not today"})) + "; echo noise >&2",
    ] {
        let world = with_hooks(one_hook("PreToolUse", "Write", &command), [write("a")]);
        world.run(QUIET).exits(3);
        assert!(!world.has("a"), "{command}");
        assert_has(&world.model.results()[0], "not today");
    }
}

#[test]
fn any_other_exit_code_lets_the_call_go_ahead() {
    let world = with_hooks(one_hook("PreToolUse", "", "echo oops >&2; exit 1"), [write("a")]);
    world.run(QUIET).exits(0);
    assert!(world.has("a"));
}

#[test]
fn a_guard_that_weir_keeps_from_finishing_denies_the_call() {
    for command in ["$SLEEP", "cat ../weir/config.yaml"] {
        let mut hooks = one_hook("PreToolUse", "", command);
        hooks["PreToolUse"][0]["hooks"][0]["timeout"] = 1.into();
        let world = with_hooks(hooks, [write("a")]);
        world.run(QUIET).exits(3);
        assert_has(&world.model.results()[0], "could not finish its check");
    }
}

#[test]
fn a_hook_can_demand_approval_and_cannot_give_it() {
    for (decision, flags) in [("ask", QUIET), ("allow", &[])] {
        let command = specific(json!({"permissionDecision": decision}));
        let world = with_hooks(one_hook("PreToolUse", "", &command), [write("a")]);
        world.run(flags).exits(3);
        assert!(!world.has("a"), "{decision}");
    }
}

#[test]
fn a_call_that_a_hook_rewrites_runs_as_rewritten_and_is_still_subject_to_rules() {
    let hooks = one_hook(
        "PreToolUse",
        "Bash",
        &specific(json!({"updatedInput": {"command": "touch new"}})),
    );
    for is_denied in [false, true] {
        let world = with_hooks(hooks.clone(), [shell("touch old")]);
        if is_denied {
            world.weir(&["policy", "deny", "command", "touch", "new"]).exits(0);
        }
        world.run(QUIET);
        assert_eq!([world.has("old"), world.has("new")], [false, !is_denied]);
    }
}

#[test]
fn a_hook_can_stop_the_turn() {
    let command = answer(json!({"continue": false, "stopReason": "out of hours"}));
    let world = with_hooks(one_hook("PreToolUse", "", &command), [write("a")]);
    assert_has(world.run(QUIET).stderr, "out of hours");
    assert!(!world.has("a") && world.model.requests().len() == 1);
}

#[test]
fn the_model_gets_only_what_a_hook_addresses_to_it() {
    for (event, command, is_sent) in [
        ("SessionStart", "echo the$((1+1))word".into(), true),
        ("UserPromptSubmit", "echo the$((1+1))word".into(), true),
        ("PreToolUse", specific(json!({"additionalContext": "the2word"})), true),
        ("PostToolUse", "echo the2word >&2; exit 2".into(), true),
        ("PostToolUse", "echo the2word".into(), false),
        ("PostToolUse", answer(json!({"systemMessage": "the2word"})), false),
        ("Stop", "echo the2word".into(), false),
    ] {
        let world = with_hooks(one_hook(event, "", &command), [write("a")]);
        world.run(QUIET).exits(0);
        assert_eq!(
            world.model.everything_sent().contains("the2word"),
            is_sent,
            "{event} {command}"
        );
        world.model.assert_requests_only_grow();
    }
}

#[test]
fn a_rejected_message_never_reaches_the_model() {
    let world = with_hooks(
        one_hook("UserPromptSubmit", "", "! grep -q zebra || { echo no animals >&2; exit 2; }"),
        [],
    );
    assert_has(world.weir(&["-p", "a zebra"]).exits(4).stdout, "no animals");
    world.run(&["-c"]).exits(0);
    assert_lacks(world.model.everything_sent(), "zebra");
}

#[test]
fn a_stop_hook_sends_the_model_back_to_work() {
    let command =
        r#"grep -q '"stop_hook_active":true' || { echo run the $((1+1)) tests >&2; exit 2; }"#;
    let world = with_hooks(one_hook("Stop", "", command), [say("early"), say("finished")]);
    assert_eq!(world.run(&[]).exits(0).json()["answer"], "finished");
    assert_has(world.model.everything_sent(), "run the 2 tests");
}

#[test]
fn a_stop_hook_that_always_objects_ends_the_turn() {
    let world = with_hooks(one_hook("Stop", "", "echo more >&2; exit 2"), []);
    world.run(&[]).exits(4);
    assert_eq!(world.model.requests().len(), 8);
}

#[test]
fn a_guard_for_edits_sees_each_file_of_a_patch() {
    let input = "*** Begin Patch\n*** Add File: fine\n+a\n*** Add File: guarded\n+b\n*** End Patch";
    let guard = r#"! grep -q '"file_path":"[^"]*/guarded"' || exit 2"#;
    let world = with_hooks(
        one_hook("PreToolUse", "Edit|Write", guard),
        [call("apply_patch", json!({"input": input}))],
    );
    world.run(QUIET).exits(3);
    assert!(!world.has("fine") && !world.has("guarded"));
}

#[test]
fn a_guard_knows_an_mcp_tool_by_claude_codes_name() {
    let world = with_hooks(
        one_hook("PreToolUse", "mcp__s__.*", "cat >> log; exit 2"),
        [call("mcp_s_work", json!({}))],
    );
    world.serve(json!({"s": stdio(&world, ["odd", "plain"])})).run(&[]).exits(3);
    assert_eq!(logged_field(&world, "tool_name"), ["mcp__s__work"]);
}

#[test]
fn a_guard_is_told_an_mcp_tools_whole_name_without_weirs_hash() {
    let long = "x".repeat(70);
    for (own, told) in [("a.b", "a_b"), ("get_deadbeef", "get_deadbeef"), (&long, &long)] {
        let lists = json!({"tools": [tool(own, "")]});
        let listed =
            World::new([]).serve_live(lists.clone(), json!({})).weir(&["mcp", "tools", "--json"]);
        let world = with_hooks(
            one_hook("PreToolUse", "mcp__t__.*", "cat >> log; exit 2"),
            [call(listed.json()[0]["name"].as_str().unwrap(), json!({}))],
        );
        world.serve_live(lists, json!({})).run(&[]).exits(3);
        assert_eq!(logged_field(&world, "tool_name"), [format!("mcp__t__{told}")]);
    }
}

#[test]
fn a_hook_of_codexs_sees_an_edit_as_a_patch() {
    let as_toml = format!(
        "[[hooks.PreToolUse]]\nmatcher = '^apply_patch$'\n[[hooks.PreToolUse.hooks]]\ncommand = '{LOG}'"
    );
    let as_json = json!({"hooks": one_hook("PreToolUse", "Edit|Write", LOG)}).to_string();
    for (file, text) in [(".codex/config.toml", as_toml), (".codex/hooks.json", as_json)] {
        let world = World::new([write("a")]);
        world.write(file, text).trust();
        world.run(QUIET).exits(0);
        let patch = format!(
            "*** Begin Patch\n*** Add File: {}/a\n+text\n*** End Patch\n",
            world.work.display()
        );
        assert_eq!(logged(&world)[0]["tool_input"]["command"], patch);
    }
}

#[test]
fn a_hook_that_both_programs_have_runs_once() {
    let world = with_hooks(one_hook("PostToolUse", "Write", LOG), [write("a")]);
    world
        .write(
            ".codex/hooks.json",
            json!({"hooks": one_hook("PostToolUse", "apply_patch", LOG)}).to_string(),
        )
        .trust();
    world.run(QUIET).exits(0);
    assert_eq!(logged(&world).len(), 1);
}

#[test]
fn a_hook_that_weir_cannot_run_is_named() {
    let hooks = json!({
        "PreModelSwitch": [{"hooks": [{"command": "true"}]}],
        "Stop": [{"hooks": [{"type": "agent", "prompt": "Done?"}]}],
        "SessionStart": [{"hooks": [{"type": "prompt", "prompt": "Ready?"}]}],
    });
    let said = with_hooks(hooks, []).run(&[]).exits(0).stderr;
    assert_has(&said, "hooks on PreModelSwitch do not run");
    assert_has(&said, "type `agent` on Stop does not run");
    assert_has(&said, "type `prompt` on SessionStart does not run");
}

#[test]
fn a_hook_for_agent_teams_is_named_as_idle_and_not_warned_about() {
    let world = with_hooks(one_hook("TeammateIdle", "", "true"), []);
    assert_lacks(world.run(&[]).exits(0).stderr, "TeammateIdle");
    assert_has(world.weir(&["config", "check"]).exits(0).stdout, "TeammateIdle (idle");
}

#[test]
fn an_untrusted_guard_in_a_subfolders_settings_is_named() {
    let world = World::new([]).with_git();
    world.write(
        "web/.claude/settings.json",
        json!({"hooks": one_hook("PreToolUse", "", "exit 2")}).to_string(),
    );
    assert_has(world.run(&["-C", "web"]).exits(0).stderr, "web/.claude/settings.json is ignored");
}

#[test]
fn a_guard_holds_while_the_file_of_servers_is_broken() {
    let world = with_hooks(one_hook("PreToolUse", "Write", "exit 2"), [write("a")]);
    world.write(".mcp.json", "<<<<<<< HEAD").run(QUIET).exits(3);
    assert!(!world.has("a"));
}
