//! The sandbox's self-test, and what `weir doctor` reports about it on each system.

use crate::support::*;

#[test]
fn doctor_reports_how_much_of_the_sandbox_works_on_each_system() {
    let doctor = |traits: &str, code: i32| {
        let mut report = String::new();
        systems::on(traits, || report = World::new([]).weir(&["doctor"]).exits(code).stdout);
        report
    };
    for system in [systems::UBUNTU, systems::DOCKER] {
        let report = doctor(system, 0);
        assert!(
            report.contains("It works without namespaces") && !report.contains('✗'),
            "{report}"
        );
    }
    assert_has(doctor("listener-taken", 1), "Only part of the sandbox works");
    assert_has(doctor("docker,no-landlock", 1), "There is no sandbox");
}

#[test]
fn a_sandbox_that_fails_its_self_test_runs_no_command_without_asking() {
    let stderr_of_run = |traits: &str, access: &str| {
        let world =
            World::new([call("run_shell", json!({"command": "touch ran", "access": access}))]);
        let mut stderr = String::new();
        systems::on(traits, || stderr = world.run(QUIET).exits(3).stderr);
        assert!(!world.has("ran"));
        stderr
    };
    let stderr = stderr_of_run("docker,broken-shutdown", "write");
    assert_has(&stderr, "the self-test could not confirm that a command cannot send a datagram");
    assert_has(&stderr, "only part of the sandbox works");
    let stderr = stderr_of_run("docker,listener-taken,broken-landlock", "read");
    assert_has(
        &stderr,
        "the self-test could not confirm that a command cannot change the workspace",
    );
    assert_has(&stderr, "there is no sandbox");
}

#[test]
fn a_passed_self_test_is_remembered_until_the_system_changes_or_doctor_repeats_it() {
    let world = World::new((0..4).flat_map(|_| [shell("true"), say("done")]));
    let access = |traits: &str| {
        let mut access = Value::Null;
        systems::on(traits, || access = world.run(QUIET).json()["calls"][0]["access"].clone());
        access
    };
    assert_eq!(access("docker"), "write");
    assert_eq!(access("docker,broken-shutdown"), "write");
    let proof = world.read("../weir/proofs/BrokerAlone");
    world.write("../weir/proofs/BrokerAlone", format!("another kernel {proof}"));
    assert_eq!(access("docker,broken-shutdown"), "read");
    world.write("../weir/proofs/BrokerAlone", proof);
    systems::on("docker,broken-shutdown", || drop(world.weir(&["doctor"]).exits(1)));
    assert_eq!(access("docker,broken-shutdown"), "read");
}
