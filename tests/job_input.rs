//! Commands on a terminal, and the input that the model types into them.

use crate::support::{systems::DOCKER, *};

fn on_terminal(command: &str) -> Step {
    call("run_shell", json!({"command": command, "tty": true}))
}

fn bash_with(mut arguments: Value) -> Step {
    arguments["command"] = "PS1='$ ' bash --norc".into();
    arguments["tty"] = true.into();
    call("run_shell", arguments)
}

fn bash() -> Step {
    bash_with(json!({}))
}

fn write(input: &str) -> Step {
    call("job", json!({"action": "write", "id": 1, "input": input}))
}

/// Runs `test` with the flags for namespaces, for no sandbox, and for a sandbox without namespaces.
fn on_each_back_end(test: impl Fn(&[&str])) {
    test(QUIET);
    test(&["--yolo", "--no-sandbox"]);
    systems::on(DOCKER, || test(QUIET));
}

/// Returns each result without weir's remark.
fn outputs(world: &World) -> Vec<String> {
    let output = |result: String| result.rsplit_once("[job 1").unwrap().0.to_owned();
    world.model.results().into_iter().map(output).collect()
}

#[test]
fn each_step_of_a_debugger_is_one_call() {
    on_each_back_end(|flags| {
        let steps = ["b 4", "c\n", "p total * 2", "^D"].map(write);
        let world = World::new([on_terminal("python3 -m pdb a.py")].into_iter().chain(steps));
        world.write("a.py", "import time\ntotal = 21\ntime.sleep(1.5)\nprint(total)\n");
        world.run(flags).exits(0);
        let outputs = outputs(&world);
        assert!(outputs[0].ends_with("-> import time\n(Pdb) \n"), "{outputs:?}");
        assert!(outputs[2].ends_with("-> print(total)\n(Pdb) \n"), "{outputs:?}");
        assert_eq!(outputs[3], "42\n(Pdb) \n");
        assert_has(&world.model.results()[4], "job 1 ended with exit code 0");
    });
}

#[test]
fn a_partial_sandbox_gives_a_terminal_too() {
    for system in ["listener-taken", "docker,listener-taken"] {
        systems::on(system, || {
            let world = World::new([on_terminal("python3 -q"), write("6 * 7")]);
            world.run(&[]).exits(0);
            assert_eq!(outputs(&world)[1], "42\n>>> \n");
        });
    }
}

#[test]
fn a_command_can_open_its_terminal_by_each_of_its_names() {
    on_each_back_end(|flags| {
        let command = "echo a > /dev/tty; echo b > /dev/stderr; echo c > $(tty); read -p 'word: ' word < /dev/tty; echo $word";
        let world = World::new([on_terminal(command), write("d")]);
        world.run(flags).exits(0);
        assert_eq!(outputs(&world), ["a\nb\nc\nword: \n", "d\n"]);
    });
}

#[test]
fn ctrl_c_interrupts_the_program_in_the_foreground() {
    on_each_back_end(|flags| {
        let sleep = call("job", json!({"action": "write", "id": 1, "input": "$SLEEP", "wait": 1}));
        let world = World::new([bash(), sleep, write("^C"), write("echo $?")]);
        world.run(flags).exits(0);
        assert!(outputs(&world)[3].starts_with("130\n"), "{:?}", outputs(&world));
    });
}

#[test]
fn a_result_has_no_escape_sequences_or_carriage_returns() {
    let world = World::new([on_terminal(r"printf '\e[31mred\e[0m\n10%%\r100%%\n'")]);
    world.run(&[]).exits(0);
    assert_eq!(world.model.results(), ["red\n100%\n[job 1 ended with exit code 0; access read]"]);
}

#[test]
fn a_job_without_a_terminal_takes_no_input() {
    let job = call("run_shell", json!({"command": "echo up; $SLEEP", "background": true}));
    let world = World::new([job, write("hello")]);
    world.run(QUIET).exits(0);
    assert_has(&world.model.results()[1], "start it again with tty");
}

#[test]
fn a_line_that_the_terminal_would_cut_is_not_typed() {
    let world =
        World::new([on_terminal("printf '> '; wc -c"), write(&"a".repeat(5000)), write("^D")]);
    world.run(QUIET).exits(0);
    assert_has(&world.model.results()[1], "takes lines of up to 4095 bytes");
    assert_eq!(world.model.results()[2].lines().next(), Some("0"));
}

#[test]
fn input_cannot_make_a_job_write_that_may_only_read() {
    let world = World::new([bash(), write("touch made")]);
    assert_eq!(world.run(&[]).exits(3).outcomes(), ["ok", "denied"]);
    assert!(!world.has("made"));
}

#[test]
fn a_deny_rule_for_a_command_applies_to_input() {
    let world = World::new([bash(), write("echo; touch made"), write("mkdir allowed")]);
    world.weir(&["policy", "deny", "command", "touch"]).exits(0);
    assert_eq!(world.run(QUIET).outcomes(), ["ok", "refused", "ok"]);
    assert!(!world.has("made") && world.has("allowed"));
}

#[test]
fn an_allow_rule_for_a_command_never_covers_input() {
    let start = json!({"command": "bash --norc", "tty": true, "access": "host"});
    let world = World::new([call("run_shell", start), write("touch made")]);
    for program in ["bash", "touch"] {
        world.weir(&["policy", "allow", "command:host", program]).exits(0);
    }
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok", "denied"]);
    assert!(!world.has("made"));
}

#[test]
fn allowing_the_shell_tool_allows_input_to_a_sandboxed_job() {
    let world = World::new([bash(), write("touch made")]);
    world.run(&["--allow-tool", "run_shell"]).exits(0);
    assert!(world.has("made"));
}

#[test]
fn input_with_a_mask_is_not_typed() {
    let world = World::new([bash(), write("echo '[masked:private-key]' > key")]);
    assert_eq!(world.run(QUIET).outcomes(), ["ok", "failed"]);
    assert!(!world.has("key"));
}

#[test]
fn input_asks_again_for_the_needs_of_its_job() {
    let world = World::new([bash_with(json!({"needs": ["read .env"]})), write("cat .env")]);
    let mut terminal = world.write(".env", "A=1").repl(&[QUIET, &["go"]].concat());
    terminal.question("bash --norc").press("y");
    terminal.question("typed into job 1").press("n").wait_for_turns(1);
    assert_has(&world.model.results()[1], "the user said no");
}

#[test]
fn input_asks_again_for_a_host_that_was_approved_for_its_job() {
    let site = Site::serving("text/plain", "page");
    let fetch = format!("$PROBE get {}", site.url("/"));
    let again = format!("{fetch}again");
    let world = World::new([bash(), write(&fetch), write(&again)]).with_probe();
    let mut terminal = world.repl(&[QUIET, &["go"]].concat());
    terminal.question("connects to").press("y");
    terminal.question("its input could use it").press("n").wait_for_turns(1);
    assert_eq!(site.requests().len(), 1);
}

/// Starts a shell in one turn, sends `command` to the REPL, and has the model type in the next.
fn type_after(command: &str, confirmation: &str) -> (World, terminal::Terminal) {
    let world = World::new([bash(), say("done"), write("rm precious")]);
    let mut terminal = world.write("precious", "").repl(&[QUIET, &["go"]].concat());
    terminal.wait_for_turns(1);
    terminal.send(command).wait_for(confirmation);
    terminal.send("go on").wait_for_turns(2);
    (world, terminal)
}

#[test]
fn plan_mode_blocks_input_to_a_job_that_may_write() {
    let (world, _terminal) = type_after("/plan", "Plan mode is on");
    assert_has(&world.model.results()[1], "plan mode is on");
    assert!(world.has("precious"));
}

#[test]
fn a_job_takes_no_input_after_a_path_is_denied() {
    let (world, _terminal) = type_after("/policy deny write precious", "deny write");
    assert_has(&world.model.results()[1], "a deny rule is newer than its sandbox");
    assert!(world.has("precious"));
}

#[test]
fn what_input_changes_can_be_undone() {
    let (world, mut terminal) = type_after("/jobs", "running");
    assert!(!world.has("precious"));
    terminal.send("/undo").wait_for("Undid \"go on\"");
    assert!(world.has("precious"));
}
