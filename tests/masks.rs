//! Masking secrets that weir recognizes by their format, and filtering a command's environment.

use crate::support::*;

fn token() -> String {
    format!("ghp_{}", "d1".repeat(18))
}

#[test]
fn secrets_in_known_formats_reach_neither_the_model_nor_the_session() {
    let line = "Zq8+Lm3/".repeat(8);
    let world = World::new([calls(&[
        ("run_shell", json!({"command": "cat notes"})),
        ("read_file", json!({"path": "notes"})),
        ("read_file", json!({"path": "notes", "offset": 4})),
        ("search", json!({"pattern": "."})),
    ])]);
    let key = format!("-----BEGIN {0}-----\n{line}\n{line}\n-----END {0}-----", "PRIVATE KEY");
    world.write("notes", format!("use {} at https://me:Made7up9value@a.test\n{key}\n", token()));
    let run = world.run(&[]).exits(0);
    assert_eq!(run.outcomes(), ["ok"; 4]);
    for result in world.model.results() {
        assert_has(&result, "[masked:private-key]");
    }
    let stored: String = world.state_files("").iter().map(|path| world.read(path)).collect();
    assert_has(&stored, "[masked:github-token]");
    for text in [world.model.everything_sent(), run.stdout, stored] {
        for secret in [&token(), &line, "Made7up9value"] {
            assert!(!text.contains(secret), "{text}");
        }
    }
}

#[test]
fn a_mask_from_another_process_cannot_overwrite_the_secret() {
    let world = World::new([calls(&[
        ("write_file", json!({"path": "notes", "content": "use [masked:github-token]\nport 2\n"})),
        ("edit_file", json!({"path": "notes", "old": "port 1", "new": "port 3"})),
    ])]);
    world.write("notes", format!("use {}\nport 1\n", token()));
    world.run(&["--yolo"]);
    assert_has(&world.model.results()[0], "cannot be written");
    assert_eq!(world.read("notes"), format!("use {}\nport 3\n", token()));
}

#[test]
fn a_command_gets_only_harmless_environment_variables() {
    let world = World::new([shell("env")])
        .with_env("AUTH_ENABLED", "false")
        .with_env("MYSQL_PWD", "word")
        .with_env("UNHEARD_OF", "Made7up9value");
    world.run(&[]).exits(0);
    let result = &world.model.results()[0];
    assert_has(result, "AUTH_ENABLED=false");
    assert!(!result.contains("MYSQL_PWD") && !result.contains("UNHEARD_OF"), "{result}");
}
