//! Commands: nothing hangs, and nothing is left behind.

use crate::support::*;

fn shell(command: &str) -> Step {
    call("run_shell", json!({"command": command}))
}

#[test]
fn a_command_is_over_when_its_shell_is() {
    let world =
        World::new([shell("sleep 600 & echo pid $! > pids; echo out; echo err >&2; exit 4")]);
    let run = world.run(&["--yolo"]).exits(0);
    assert_eq!(world.model.results(), ["out\nerr\n[exit code 4; ran unconfined]"]);
    assert_eq!(
        (run.outcomes(), run.egress("shell")),
        (vec!["failed".into()], vec!["untracked".into()])
    );
    assert!(!is_running(world.pids("pids")[0]));
}

#[test]
fn there_is_no_input_terminal_editor_or_pager_to_hang_on() {
    let world = World::new([shell(
        "cat; (: < /dev/tty) 2>/dev/null || echo no terminal; echo $GIT_EDITOR $GIT_PAGER $PAGER",
    )])
    .with_env("PAGER", "less");
    world.in_terminal(&["-p", "--yolo", "go"], 80).wait_for_turns(1);
    assert_has(&world.model.results()[0], "no terminal\ntrue cat cat\n");
}

#[test]
fn a_timeout_ends_a_pipeline_that_ignores_term_and_returns_the_output_so_far() {
    let command = "trap '' TERM; echo so far; sh -c 'echo pid $$ >> pids; sleep 600' | sh -c 'echo pid $$ >> pids; sleep 600'";
    let world = World::new([call("run_shell", json!({"command": command, "timeout": 2}))]);
    world.run(&["--yolo"]).exits(0);
    assert_eq!(
        world.model.results(),
        ["so far\n[timed out after 2s and was ended; ran unconfined]"]
    );
    assert_eq!(world.pids("pids").into_iter().map(is_running).collect::<Vec<_>>(), [false; 2]);
}

#[test]
#[cfg(target_os = "linux")]
fn even_a_daemon_does_not_outlive_a_killed_weir() {
    let world = World::new([shell(
        "trap '' TERM; (setsid sh -c 'echo pid $$ >> pids; sleep 600' &); echo pid $$ >> pids; sleep 600",
    )]);
    let mut child = world.start(&["--yolo"]);
    wait_until("both run", || world.pids("pids").len() == 2);
    child.kill().and_then(|()| child.wait()).unwrap();
    wait_until("both are gone", || !world.pids("pids").into_iter().any(is_running));
}

#[test]
fn a_flood_of_output_keeps_its_head_and_its_tail() {
    let world =
        World::new([shell("echo first; yes 日本語 | head -c 100000000; echo; echo the error")]);
    world.run(&["--yolo"]).exits(0);
    let result = &world.model.results()[0];
    assert!(result.starts_with("first\n") && result.len() < 41_000 && !result.contains('\u{FFFD}'));
    assert_has(result, "[… 99,960,0");
    assert_has(result, "the error\n[exit code 0");
}

#[test]
fn a_command_has_the_users_variables_but_not_the_models_key_or_the_dotenv() {
    let world =
        World::new([shell("echo [$MINE] [$MODEL_KEY] [$FROM_FILE]")]).with_env("MINE", "yes");
    world.write("../weir/.env", "FROM_FILE=1").run(&["--yolo"]).exits(0);
    assert_has(&world.model.results()[0], "[yes] [] []");
}
