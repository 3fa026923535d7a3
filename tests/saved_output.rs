//! Output that is too long for a result is saved where the model can read it.

use crate::support::{systems::DOCKER, *};

/// Returns the path that the first cut result of a request names.
fn saved_path(request: &Value) -> String {
    let text = request["messages"].to_string();
    let rest = &text[text.find(" in /").expect("a result names a path") + 4..];
    rest[..rest.find(".txt").unwrap() + 4].to_owned()
}

fn with_saved_path(step: impl FnOnce(&str) -> Step + Send + 'static) -> Step {
    Step::then(|request| step(&saved_path(request)))
}

fn saved_files(world: &World) -> Vec<String> {
    let mut paths = world.state_files("sessions");
    paths.retain(|path| path.parent().unwrap().ends_with("output"));
    paths.iter().map(|path| world.read(path)).collect()
}

#[test]
fn commands_and_file_tools_read_cut_output_without_asking() {
    let test = |new_world: fn([Step; 2]) -> World| {
        let read_again = with_saved_path(|path| {
            calls(&[
                ("run_shell", json!({"command": format!("grep -x 54321 {path}")})),
                ("search", json!({"pattern": "^54321$", "path": path})),
                ("read_file", json!({"path": path, "offset": 54321, "limit": 1})),
            ])
        });
        let world = new_world([shell("seq 100000"), read_again]);
        assert_eq!(world.run(&[]).exits(0).outcomes(), ["ok"; 4]);
        let results = world.model.results();
        assert!(results[0].len() <= 40_000 && !results[0].contains("54321"));
        for result in &results[1..] {
            assert_has(result, "54321");
            assert_lacks(result, "untrusted");
        }
    };
    test(World::new);
    test(World::lived_in);
    // The last two have no file broker, and so hide weir's state in other ways.
    for system in [DOCKER, "listener-taken", "docker,listener-taken"] {
        systems::on(system, || test(World::new));
    }
}

#[test]
fn a_command_cannot_change_saved_output_or_read_the_session_beside_it() {
    let misuse = with_saved_path(|path| {
        shell(&format!("echo more >> {path}; cat $(dirname {path})/../../*.jsonl"))
    });
    let world = World::new([shell("seq 10000"), misuse]);
    world.run(QUIET);
    assert_lacks(&world.model.results()[1], "weir.session");
    assert!(saved_files(&world)[0].ends_with("\n10000\n"));
}

#[test]
fn saved_output_is_whole_and_masked() {
    let token = format!("ghp_{}", "d1".repeat(18));
    let world = World::new([shell("for n in $(seq 9); do cat tokens; done")]);
    world.write("tokens", format!("é {token}\n").repeat(1000)).run(&[]).exits(0);
    assert!(saved_files(&world) == ["é [masked:github-token]\n".repeat(9000)]);
}

#[test]
fn the_output_of_a_job_is_saved_too() {
    let world = World::new([call("run_shell", json!({"command": "seq 20000", "tty": true}))]);
    world.run(&[]).exits(0);
    assert_has(&world.model.results()[0], "The whole output is in /");
    assert_eq!(saved_files(&world)[0].lines().count(), 20000);
}

#[test]
fn saved_output_stays_within_the_storage_budget_and_says_so() {
    let world = World::new([1, 2, 3, 4, 5, 6].map(|first| shell(&format!("seq {first} 50000"))));
    world.configure(json!({"storage": {"budget": "2MiB"}})).run(&[]).exits(0);
    assert_has(&world.model.results()[5], "The first 65.5 kB of the output are in /");
    let files = saved_files(&world);
    assert!(files.concat().len() <= 256 << 10 && files.iter().any(|text| text.starts_with("6\n")));
}
