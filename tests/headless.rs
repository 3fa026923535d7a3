//! `weir -p`: its streams, its JSON and its exit codes.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use rustix::process::Signal;

use crate::support::{world::Run, *};

/// The model makes one side-effecting call and one destructive call.
fn with_an_edit_and_a_git_command() -> World {
    World::new([calls(&[
        ("write_file", json!({"path": "a", "content": "x"})),
        ("run_shell", json!({"command": "touch b", "access": "git"})),
    ])])
}

#[test]
fn a_call_that_needs_approval_is_denied_with_the_flag_that_would_allow_it() {
    let world = with_an_edit_and_a_git_command();
    let run = world.run(&[]).exits(3);
    let reason = "it may make changes, and those need approval. To allow it: --allow-tool run_shell (or --auto-approve destructive)";
    let expected = json!({"tool": "run_shell", "arguments": {"command": "touch b", "access": "git"}, "risk": "destructive", "outcome": "denied", "reason": reason, "flagged": false, "access": "git"});
    assert_eq!((&run.json()["status"], &run.json()["calls"][1]), (&json!("answered"), &expected));
    assert!(!world.has("a") && !world.has("b"));
}

#[test]
fn flags_choose_which_calls_run_without_asking() {
    for (flags, outcomes) in [
        (["--auto-approve", "Side_Effecting"], ["ok", "denied"]),
        (["--allow-tool", "run_shell"], ["denied", "ok"]),
        (["--allow-tool", "*"], ["ok", "ok"]),
    ] {
        assert_eq!(with_an_edit_and_a_git_command().run(&flags).outcomes(), outcomes);
    }
    assert_eq!(
        World::new([call("list_files", json!({}))]).run(&["--auto-approve", "none"]).outcomes(),
        ["denied"]
    );
}

#[test]
fn piped_input_is_appended_to_the_prompt() {
    let world = World::new([]);
    world.piped(&["-p", "explain"], "a log\n").exits(0);
    assert_eq!(world.model.last_messages()[1]["content"], "explain\n\na log\n");
}

#[test]
fn piped_input_is_the_prompt_when_none_is_given() {
    let world = World::new([]);
    world.piped(&["-p"], b"\xFF\xFEh\0i\0").exits(0);
    assert_eq!(world.model.last_messages()[1]["content"], "hi");
}

#[test]
fn no_stdin_ignores_piped_input() {
    let world = World::new([]);
    world.piped(&["-p", "--no-stdin", "alone"], "unread").exits(0);
    assert_eq!(world.model.last_messages()[1]["content"], "alone");
}

#[test]
fn piped_input_over_the_size_limit_is_rejected() {
    let world = World::new([]);
    assert_has(world.piped(&["-p"], vec![b'x'; 5 << 20]).exits(2).stderr, "limit of 4 MiB");
}

#[test]
fn weir_waits_for_a_silent_stdin_and_says_so() {
    let world = World::new([]);
    let mut child = world.command(&["-p", "go"]).stdin(Stdio::piped()).spawn().unwrap();
    assert_has(
        BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap(),
        "--no-stdin",
    );
    child.stdin.take().unwrap().write_all(b"late").unwrap();
    Run::of(child).exits(0);
    assert_eq!(world.model.last_messages()[1]["content"], "go\n\nlate");
}

#[test]
fn wrong_usage_exits_2_with_json_and_sends_nothing() {
    let world = World::new([]);
    for (flags, message) in [
        (&["--agent", "x"][..], "no agent `x`"),
        (&["--auto-approve", "all"], "side_effecting"),
        (&["--max-steps", "0"], "--max-steps"),
        (&["--allow-host", "https://docs.rs"], "not a host"),
        (&["--allow-tool", "run_shel"], "did you mean `run_shell`?"),
        (&["--model", "nope/x"], "no provider `nope`"),
        (&["--model", "openai/x"], "OPENAI_API_KEY is not set"),
        (&["--config", "absent.yaml"], "absent.yaml does not exist"),
        (&["-C", "absent"], "cannot start in absent"),
    ] {
        let result = world.run(flags).exits(2).json();
        assert_eq!((&result["status"], &result["calls"]), (&json!("failed"), &json!([])));
        assert_has(result["error"].as_str().unwrap(), message);
    }
    assert_has(world.weir(&["-p"]).exits(2).stderr, "there is no prompt");
    assert_has(world.weir(&["hello"]).exits(2).stderr, "use weir -p");
    assert!(world.model.requests().is_empty());
}

#[test]
fn after_an_interrupt_each_call_reports_how_far_it_got() {
    let shell = |command: &str| ("run_shell", json!({"command": command}));
    let world = World::new([calls(&[
        ("read_file", json!({"path": "../x"})),
        shell("$SLEEP"),
        shell("touch third"),
    ])]);
    let child = world.start(&["--yolo"]);
    wait_until("the command runs", || world.sleepers() == 1);
    signal(child.id(), Signal::INT);
    let run = Run::of(child).exits(130);
    assert_eq!(run.outcomes(), ["denied", "interrupted", "interrupted"]);
    assert_eq!(run.json()["calls"][1]["reason"], "stopped while it ran");
    assert_has(run.json()["calls"][2]["reason"].as_str().unwrap(), "not started");
    assert!(!world.has("third") && world.sleepers() == 0);
}

#[test]
fn an_answer_is_escaped_for_a_terminal_and_exact_in_a_pipe() {
    let hostile = "a\x1b]0;title\x07\u{202E}b";
    let world = World::new([say(hostile), say(hostile), say(hostile)]);
    assert_eq!(world.weir(&["-p", "go"]).stdout, format!("{hostile}\n"));
    let run = world.run(&[]);
    assert!(run.stdout.is_ascii() && run.json()["answer"] == hostile, "{}", run.stdout);
    world.in_terminal(&["-p", "go"], 80).wait_for("a␛]0;title␇<U+202E>b");
}

#[test]
fn a_mistyped_command_line_gets_a_suggestion_and_sends_nothing() {
    let world = World::new([]);
    for (args, fix) in [
        (&["docter"][..], "`weir doctor`?"),
        (&["exec", "fix it"], "weir -p PROMPT"),
        (&["-p", "fix", "the", "test"], "quotes"),
        (&["-p", "--output-format", "json"], "--json"),
        (&["-p", "/compact"], "do not work with -p"),
        (&["policy", "allow", "hots", "docs.rs"], "`host`?"),
        (&["policy", "allow", "edit_fiel"], "`edit_file`?"),
    ] {
        assert_has(world.weir(args).exits(2).stderr, fix);
    }
    assert!(world.model.requests().is_empty());
}

#[test]
fn policy_allow_infers_the_kind_of_rule() {
    let world = World::new([]);
    assert_has(world.weir(&["policy", "allow", "https://docs.rs/"]).stdout, "allow host docs.rs");
    assert_has(world.weir(&["policy", "allow", "git", "add"]).stdout, "allow command:git git add");
}

#[test]
fn a_mention_that_looks_like_a_mistyped_path_gets_a_warning() {
    let world = World::new([]);
    let said = world
        .write("src/cart.py", "")
        .weir(&["-p", "see @src/crat.py, @src/cart.py and @types/node.js"])
        .exits(0)
        .stderr;
    assert_eq!((said.matches("there is no file").count(), said.contains("src/crat.py")), (1, true));
}
