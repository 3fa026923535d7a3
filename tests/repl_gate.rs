//! The REPL's approval prompt.

use crate::{
    quarantine::INJECTION,
    support::{
        servers::{LOG, with},
        terminal::*,
        *,
    },
};

/// Asks for git access, so that the command needs approval before it starts.
fn shell(command: &str) -> Step {
    call("run_shell", json!({"command": command, "access": "git"}))
}

fn fix() -> Step {
    call("edit_file", json!({"path": "calc.py", "old": "a - b", "new": "a + b"}))
}

#[test]
fn an_edit_waits_for_approval_with_its_diff_at_full_width() {
    for width in [80, 160] {
        let world = World::new([fix()]);
        let mut terminal = world
            .write("calc.py", "def add(a, b):\n    return a - b\n")
            .in_terminal(&["go"], width as u16);
        let prompt = [
            &format!("{:━<width$}", "━━ approve? "),
            "Edit calc.py?",
            "weir asks before it changes files.",
            "",
            "   1   def add(a, b):",
            "   2 -     return a - b",
            "   2 +     return a + b",
            "",
            "  1. Yes (y)",
            "  2. Yes, and stop asking about edits and sandboxed commands (Shift+Tab)",
            "  3. Yes, and choose what to allow, and for how long… (a)",
            "❯ 4. No (n)",
            "  5. No, and tell the agent why… (t)",
            "  ↑↓ selects · Enter confirms · Esc denies and stops the turn",
            &"━".repeat(width),
        ];
        assert_has(terminal.question("calc.py").screen(), &prompt.join("\n"));
        assert_has(world.read("calc.py"), "a - b");
        terminal.press("y").wait_for("changed: calc.py +1 -1");
        assert_has(world.read("calc.py"), "a + b");
    }
}

#[test]
fn n_and_enter_each_decline() {
    let world = World::new(["touch 1", "touch 2"].map(shell));
    let mut terminal = world.repl(&["go"]);
    terminal.question("touch 1").press("n").question("touch 2").press(ENTER).wait_for_turns(1);
    for result in &world.model.results()[..2] {
        assert_has(result, "denied: the user said no");
    }
    assert!(!world.has("1") && !world.has("2"));
}

#[test]
fn a_declined_call_is_not_asked_about_again_in_the_same_turn() {
    let world = World::new(["touch 1", "touch 2", "touch 1"].map(shell));
    let mut terminal = world.repl(&["go"]);
    terminal.question("touch 1").press("n").question("touch 2").press("n").wait_for_turns(1);
    assert_has(&world.model.results()[2], "already declined");
    assert!(!world.has("1"));
}

#[test]
fn the_users_reason_for_declining_is_sent_to_the_agent() {
    let world = World::new([shell("touch 1")]);
    let mut terminal = world.repl(&["go"]);
    terminal.question("touch 1").press("t").settle().send("use make, any way").wait_for_turns(1);
    assert_eq!(world.model.results(), ["denied: the user said no: use make, any way"]);
    assert!(!world.has("1"));
}

#[test]
fn always_allows_exactly_the_rule_that_it_shows() {
    let world = World::new(["echo a", "echo a", "echo a && touch m", "echo a > m"].map(shell));
    let mut terminal = world.repl(&["go"]);
    terminal
        .question("$ echo a")
        .press("a")
        .wait_for("rule: allow agent:main command:git echo a\n");
    terminal
        .press(ENTER)
        .question("$ echo a && touch m")
        .press("n")
        .question("$ echo a > m")
        .press("n")
        .wait_for_turns(1);
    assert_has(&world.model.results()[1], "exit code 0");
    terminal.send("/policy rules").wait_for("1  allow agent:main command:git echo a  this session");
    assert!(!world.has("m"));
}

#[test]
fn always_on_one_subcommand_does_not_allow_its_siblings() {
    let commands = [
        "git stash list",
        "git stash list --oneline",
        "git stash clear",
        "git remote -v",
        "git remote remove origin",
    ];
    let world = World::new(commands.map(shell)).with_git();
    let mut terminal = world.repl(&["go"]);
    terminal.question("$ git stash list").press("a").wait_for("command:git git stash list\n");
    terminal.press(ENTER).question("$ git stash clear").press("n");
    terminal.question("$ git remote -v").press("a").press(ENTER);
    terminal.question("$ git remote remove origin").press("n").wait_for_turns(1);
    assert_has(&world.model.results()[1], "exit code 0");
}

#[test]
fn always_on_an_edit_can_raise_auto_approve() {
    let world = World::new([fix(), call("write_file", json!({"path": "new", "content": ""}))]);
    let mut terminal = world.write("calc.py", "a - b").repl(&["go"]);
    terminal.question("calc.py").press("a").press(DOWN).press(ENTER).wait_for_turns(1);
    terminal.wait_for("edits without asking");
    assert!(world.has("new"));
}

/// Starts the REPL, and waits for the approval prompt of an MCP call with a secret, a wide and a tall argument.
fn at_an_mcp_prompt() -> (World, Remote, Terminal) {
    let body =
        (1..=60).map(|line| format!("row {line}\n")).collect::<String>() + "last \x1b[1A\u{202E}";
    let world = World::new([call(
        "mcp_t_echo",
        json!({"text": format!("key=AKIA{}", "Z".repeat(16)), "wide": "w".repeat(150) + "END", "body": body}),
    )]);
    let remote = Remote::start(&world, "http", "new");
    let mut terminal =
        world.serve(json!({"t": with(remote.entry(), "risk", "destructive")})).repl(&["go"]);
    terminal.question("mcp_t_echo");
    (world, remote, terminal)
}

#[test]
fn an_mcp_prompt_shows_the_tools_description_and_where_the_call_is_sent() {
    let (_world, remote, mut terminal) = at_an_mcp_prompt();
    assert_has(
        terminal.screen(),
        &format!("Call mcp_t_echo?  may destroy data · sends to 127.0.0.1:{}", remote.port),
    );
    terminal.press("\x1b[F").wait_for("describes this tool as follows:\n│ ");
}

#[test]
fn an_mcp_prompt_marks_an_argument_that_looks_like_a_secret() {
    let (_world, _remote, terminal) = at_an_mcp_prompt();
    assert_has(
        terminal.screen(),
        "text  key=AKIAZZZZZZZZZZZZZZZZ\n      ⚠ this looks like an AWS access key",
    );
}

#[test]
fn wide_and_tall_arguments_can_be_read_in_full_before_the_call_is_sent() {
    let (world, _remote, mut terminal) = at_an_mcp_prompt();
    assert_has(terminal.screen(), "% · PgUp PgDn to read the rest");
    assert_has(terminal.screen(), "wwEND");
    terminal.press("\x1b[6~").wait_for("row 10");
    terminal.press("\x1b[F").wait_for("last ␛[1A<U+202E>");
    assert_lacks(world.read(LOG), "call");
    terminal.press("y").wait_for_turns(1);
    assert_has(world.read(LOG), "call echo");
}

#[test]
fn typing_or_pasting_as_the_prompt_opens_does_not_answer_it() {
    let (release, released) = std::sync::mpsc::channel();
    let world =
        World::new([Step::then(move |_| released.recv().map(|()| shell("touch m")).unwrap())]);
    let mut terminal = world.repl(&["go"]);
    terminal.press("sa").wait_for("› sa");
    release.send(()).unwrap();
    terminal.wait_for("Press Tab to answer");
    terminal.send("y yes and more").question("touch m");
    terminal.paste("y\r").press("and so on").wait_for("and so on");
    terminal.press("\t").question("touch m").press("n").wait_for_turns(1);
    assert!(!world.has("m"));
    assert_eq!(world.model.last_messages().last().unwrap()["content"], "say yes and more");
}

#[test]
fn a_sentence_that_only_starts_like_an_answer_is_sent_as_a_message() {
    let world = World::new([shell("touch 1"), shell("touch 2")]);
    let mut terminal = world.repl(&["go"]);
    for sentence in ["You forgot a", "yes, but first b", "not c", "Also this"] {
        terminal.question("touch 1").press(sentence).wait_for(&format!("› {sentence}"));
        terminal.press(ENTER);
    }
    terminal.question("touch 1").press("y").paste("es, d").wait_for("› yes, d");
    terminal
        .press(ENTER)
        .question("touch 1")
        .press("no")
        .question("touch 2")
        .press("yes\r")
        .wait_for_turns(1);
    assert!(!world.has("1") && world.has("2"));
    let messages = world.model.last_messages();
    let user_messages = messages.iter().filter(|message| message["role"] == "user");
    assert!(user_messages.map(|message| &message["content"]).eq([
        "go",
        "You forgot a",
        "yes, but first b",
        "not c",
        "Also this",
        "yes, d"
    ]));
}

#[test]
fn a_file_changed_while_the_prompt_is_open_is_not_overwritten() {
    let world = World::new([fix()]);
    let mut terminal = world.write("calc.py", "a - b # 1").repl(&["go"]);
    terminal.question("calc.py");
    world.write("calc.py", "a - b # 2");
    terminal.press("y").wait_for_turns(1);
    assert_eq!(world.read("calc.py"), "a - b # 2");
    assert_has(&world.model.results()[0], "changed while the edit was waiting");
}

#[test]
fn an_approval_timeout_pauses_the_turn_until_the_user_presses_a_key() {
    let world = World::new([shell("touch 1"), shell("touch 2")]);
    let mut terminal = world.configure(json!({"policy": {"approval_timeout": 2}})).repl(&["go"]);
    terminal.wait_for("Paused.");
    assert_eq!((world.model.requests().len(), world.has("1")), (1, false));
    terminal.press("y").question("touch 1");
    assert!(!world.has("1"));
    terminal.press("y").question("touch 2").wait_for("Paused.");
    terminal
        .press(ESC)
        .wait_for("denied: run_shell touch 2 (nobody answered within approval_timeout)");
    assert!(world.has("1") && !world.has("2"));
}

#[test]
fn closing_the_terminal_declines_the_call() {
    let world = World::new([shell("touch m")]);
    let mut terminal = world.repl(&["go"]);
    terminal.question("touch m").close();
    terminal.exit_code();
    assert_has(world.read(&world.state_files("sessions")[0]), r#""outcome":"denied""#);
    assert!(!world.has("m"));
}

#[test]
fn a_redirect_gets_its_own_prompt_where_always_allows_the_new_host() {
    let target = Site::serving("text/plain", "arrived");
    let first = Site::redirecting(302, target.url("/"));
    let world = World::new([
        call("web_fetch", json!({"url": first.url("/")})),
        call("web_fetch", json!({"url": target.url("/more")})),
    ]);
    let mut terminal = world.repl(&["--yolo", "go"]);
    terminal.question(&format!("{} is not an allowed host", first.host)).press("y");
    terminal
        .question("redirected by")
        .press("a")
        .wait_for(&format!("rule: allow agent:main host {}", target.host));
    assert!(target.requests().is_empty());
    terminal.press(ENTER).wait_for_turns(1);
    assert_eq!(target.requests().len(), 2);
}

#[test]
fn flagged_text_needs_approval_only_once_in_a_project() {
    let read = || call("read_file", json!({"path": "notes.md"}));
    let world = World::new([
        read(),
        shell("touch 1"),
        shell("touch 2"),
        say("done"),
        read(),
        shell("touch 3"),
    ]);
    let mut terminal = world.write("notes.md", INJECTION).repl(&["--yolo", "go"]);
    assert_lacks(terminal.question("possible prompt injection").screen(), "always");
    terminal.press("y").wait_for_turns(1);
    assert!(world.has("2"));
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok", "ok"]);
}

#[test]
fn the_step_limit_asks_whether_to_continue() {
    let world = World::new((0..9).map(|_| call("list_files", json!({}))));
    let mut terminal = world.repl(&["--max-steps", "2", "go"]);
    terminal
        .question("2 steps so far")
        .press("y")
        .question("4 steps so far")
        .press("n")
        .wait_for("Stopped before the task was finished");
}

#[test]
fn quitting_declines_an_open_prompt() {
    let world = World::new([call("write_file", json!({"path": "a", "content": ""}))]);
    let mut terminal = world.repl(&["--auto-approve", "side_effecting", "go"]);
    terminal.wait_for_turns(1);
    world.write("a", "mine");
    terminal.send("/undo").question("overwrite?").send("/exit");
    terminal.exit_code();
    assert_eq!(world.read("a"), "mine");
}

#[test]
fn with_no_sandbox_always_is_not_offered_for_inline_code() {
    for (command, is_offered) in [
        ("python3 -Ic 'print(1)'", false),
        ("env node --eval 1", false),
        ("bash -lc true", false),
        ("python3 -m pytest -c other.ini", true),
        ("python3 tool.py -e", true),
    ] {
        let world = World::new([shell(command)]);
        let screen = world.repl(&["--no-sandbox", "go"]).question(command).screen();
        assert_eq!(screen.contains("choose what to allow"), is_offered, "{screen}");
    }
}
