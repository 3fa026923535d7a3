//! The `check` command, which weir runs when the model answers after changing files.

use crate::support::*;

const CHECK: &str = "echo ran >> /tmp/runs; cat /tmp/runs; grep -q right a";

fn write(content: &str) -> Step {
    call("write_file", json!({"path": "a", "content": content}))
}

fn run_with_check(world: &World) -> world::Run {
    world.run(&[QUIET, &["--check", CHECK]].concat())
}

#[test]
fn a_failed_check_goes_back_to_the_model_which_can_fix_it() {
    let world = World::new([write("wrong"), say("done?"), write("right")]);
    let run = run_with_check(&world).exits(0);
    assert_eq!(run.json()["check"], "passed");
    assert_has(&run.stderr, "check passed: echo ran");
    assert_has(world.model.requests()[2]["messages"].to_string(), "and it failed");
    assert_lacks(&run.stderr, "failed before");
}

#[test]
fn a_check_that_keeps_failing_goes_back_three_times_and_then_the_run_exits_5() {
    let world = World::new((0..9).flat_map(|attempt| [write(&attempt.to_string()), say("done?")]));
    let run = run_with_check(&world).exits(5);
    assert_eq!((&run.json()["check"], world.read("a")), (&json!("failed"), "3".into()));
}

#[test]
fn a_check_is_not_repeated_on_files_that_have_not_changed() {
    let world = World::new([write("wrong"), say("done?"), say("I cannot fix it.")]);
    let run = run_with_check(&world).exits(5);
    assert_eq!(run.outcomes(), ["ok", "failed"]);
    assert_eq!(run.json()["answer"], "I cannot fix it.");
}

#[test]
fn a_turn_that_changes_nothing_is_not_checked() {
    let run = run_with_check(&World::new([])).exits(0);
    assert!(run.outcomes().is_empty() && run.json()["check"].is_null());
}

#[test]
fn the_receipt_does_not_vouch_for_files_that_changed_after_the_check() {
    let world = World::new([write("right")]);
    world.configure(
        json!({"check": CHECK, "hooks": [{"on": "turn.end", "command": "echo late > a"}]}),
    );
    assert_has(world.run(QUIET).exits(0).stderr, "check did not run on the final files");
}

#[test]
fn a_deny_rule_stops_the_check() {
    let world = World::new([write("right")]);
    world.weir(&["policy", "deny", "command", "grep"]).exits(0);
    assert_eq!(run_with_check(&world).exits(3).json()["check"], "not_run");
}

#[test]
fn a_projects_check_runs_only_once_it_is_trusted() {
    let world = World::new([write("1"), say("ok"), write("2")]);
    world.write(".weir/config.yaml", "check: touch checked").run(QUIET).exits(0);
    assert!(!world.has("checked"));
    assert_has(world.trust(), "runs `touch checked`");
    world.run(QUIET).exits(0);
    assert!(world.has("checked"));
}

#[test]
fn what_a_job_changes_is_checked_too() {
    for command in ["echo wrong > a", "echo wrong > a; read -p 'still running> '"] {
        let world = World::new([call("run_shell", json!({"command": command, "tty": true}))]);
        assert_eq!(run_with_check(&world).exits(5).json()["check"], "failed", "{command}");
    }
}

#[test]
fn a_failed_check_is_repeated_after_a_fix_outside_the_workspace() {
    let world = World::new([write("a"), say("done?"), shell("touch /tmp/fixed")]);
    assert_eq!(
        world.run(&[QUIET, &["--check", "test -e /tmp/fixed"]].concat()).exits(0).json()["check"],
        "passed"
    );
}
