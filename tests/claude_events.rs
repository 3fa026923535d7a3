//! Claude Code's hooks on commands, instructions, replies, whole steps and servers' forms.

use crate::{
    claude_hooks::{logged, one_hook, with_hooks},
    support::{servers::tool, *},
};

fn watch(event: &str, matcher: &str, script: impl IntoIterator<Item = Step>) -> World {
    with_hooks(one_hook(event, matcher, "cat >> log"), script)
}

#[test]
fn a_hook_can_reject_one_command_before_anything_in_it_runs() {
    let hook = one_hook("UserPromptExpansion", "deploy", "cat >> log; echo not today >&2; exit 2");
    let world = with_hooks(hook, []);
    world.write(".claude/commands/deploy.md", "!`touch ran`");
    world.write(".claude/commands/look.md", "Look.").trust();
    assert_has(world.weir(&["--yolo", "-p", "/deploy to prod"]).stderr, "not today");
    assert!(!world.has("ran") && world.model.requests().is_empty());
    world.weir(&["-p", "/look"]).exits(0);
    let [input] = &logged(&world)[..] else { panic!("{}", world.read("log")) };
    assert_eq!([&input["command_name"], &input["command_args"]], ["deploy", "to prod"]);
}

#[test]
fn a_hook_is_told_of_each_file_of_instructions_once() {
    let read = || call("read_file", json!({"path": "web/a"}));
    let world = watch("InstructionsLoaded", "", [read(), read()]);
    world.write("CLAUDE.md", "Top.").write("web/a", "").write("web/AGENTS.md", "Web.");
    world.run(&[]).exits(0);
    let told =
        logged(&world).into_iter().map(|input| json!([input["file_path"], input["load_reason"]]));
    let expected = [("CLAUDE.md", "session_start"), ("web/AGENTS.md", "nested_traversal")];
    assert_eq!(
        Vec::from_iter(told),
        expected.map(|(file, why)| json!([world.work.join(file), why]))
    );
}

#[test]
fn a_hook_sees_each_message_and_adds_nothing_to_the_conversation() {
    let answer = json!({"hookSpecificOutput": {"additionalContext": "Extra."}});
    let hook = one_hook("MessageDisplay", "", &format!("cat >> log; echo '{answer}'"));
    let world = with_hooks(hook, [shell("true"), say("All done.")]);
    world.run(&[]).exits(0);
    world.run(&["-c"]).exits(0);
    assert_eq!(logged(&world)[0]["delta"], "All done.");
    assert_lacks(world.model.everything_sent(), "Extra.");
}

#[test]
fn a_hook_on_changed_files_gets_those_that_it_names() {
    let world = watch("FileChanged", ".envrc|a.txt", [shell("touch .envrc x.envrc; rm a.txt")]);
    world.write("a.txt", "").run(QUIET).exits(0);
    let told = logged(&world).into_iter().map(|input| json!([input["file_path"], input["event"]]));
    let expected = [(".envrc", "change"), ("a.txt", "unlink")];
    assert_eq!(
        Vec::from_iter(told),
        expected.map(|(file, how)| json!([world.work.join(file), how]))
    );
}

#[test]
fn a_hook_after_a_step_sees_all_its_calls_and_can_stop_the_turn() {
    let step = calls(&[("run_shell", json!({"command": "true"})), ("list_files", json!({}))]);
    let hook = one_hook("PostToolBatch", "", "cat >> log; echo enough >&2; exit 2");
    let world = with_hooks(hook, [step]);
    assert_has(world.run(&[]).exits(4).stdout, "a hook stopped it: enough");
    assert_eq!(world.model.requests().len(), 1);
    let told = &logged(&world)[0]["tool_calls"];
    assert_eq!([&told[0]["tool_name"], &told[1]["tool_name"]], ["Bash", "Glob"]);
}

#[test]
fn a_hook_can_decline_a_servers_form_or_the_answer_to_it() {
    for (event, tool_name) in [("Elicitation", "form"), ("ElicitationResult", "form_later")] {
        let hook = one_hook(event, "t", r#"grep -q '"mcp_server_name":"t"' && exit 2"#);
        let world = with_hooks(hook, [call(&format!("mcp_t_{tool_name}"), json!({}))]);
        let form =
            json!({"message": "Age?", "requestedSchema": {"type": "object", "properties": {}}});
        world.serve_live(json!({"tools": [tool(tool_name, "Asks.")], "form": form}), json!({}));
        let mut terminal = world.in_terminal(&["--plain", "go"], 80);
        if event == "ElicitationResult" {
            terminal.wait_for("Answer it?");
            terminal.settle().send("y").wait_for("Send {}?");
            terminal.settle().send("y");
        }
        terminal.wait_for_turns(1);
        assert_has(&world.model.results()[0], r#""action":"decline""#);
    }
}

#[test]
fn a_hook_reads_the_conversation_as_a_transcript_that_commands_cannot_read() {
    let copy = r#"file=$(sed 's/.*"transcript_path":"\([^"]*\)".*/\1/'); echo $file > path; cat $file > log"#;
    let steps =
        [shell("echo out$((1+1))"), say("First."), shell("cat $(cat path)"), say("Second.")];
    let world = with_hooks(one_hook("Stop", "", copy), steps);
    world.run(&[]).exits(0);
    world.run(&["-c"]);
    let roles = Vec::from_iter(logged(&world).into_iter().map(|line| line["type"].clone()));
    assert_eq!(roles, ["user", "assistant"].repeat(4));
    assert_eq!(logged(&world)[1]["message"]["content"][0]["name"], "Bash");
    assert_eq!(logged(&world)[7]["message"]["content"][0]["text"], "Second.");
    assert_lacks(world.read("log"), "out2");
    assert_lacks(&world.model.results()[1], "sessionId");
}

#[test]
fn a_hook_at_the_start_sets_up_the_models_commands_and_no_guard() {
    let mut hooks = one_hook(
        "SessionStart",
        "",
        r#"echo 'export STAGE="it'"'"'s $((1+1))"' >> "$CLAUDE_ENV_FILE""#,
    );
    hooks["PreToolUse"] =
        one_hook("PreToolUse", "", r#"[ -z "$STAGE" ] || exit 2"#)["PreToolUse"].take();
    let world = with_hooks(hooks, [shell("echo \"<$STAGE>\"")]);
    world.run(&[]).exits(0);
    assert_has(&world.model.results()[0], "<it's 2>");
}

#[test]
fn setup_hooks_run_only_for_their_flag_and_before_the_session_starts() {
    for (flags, expected) in
        [(&[][..], "start\n"), (&["--maintenance"], "start\n"), (&["--init"], "init\nstart\n")]
    {
        let mut hooks = one_hook("Setup", "init", "jq -r .trigger >> log");
        hooks["SessionStart"] =
            one_hook("SessionStart", "", "echo start >> log")["SessionStart"].take();
        let world = with_hooks(hooks, []);
        world.run(flags).exits(0);
        assert_eq!(world.read("log"), expected, "{flags:?}");
    }
}
