//! A command cannot bypass the file broker by changing what a path means while weir checks it.
//! Each race in `server/races.rs` must fail in the sandbox and, as a control, succeed outside it.

use std::os::unix::fs::MetadataExt;

use crate::support::*;

const SECRET: &str = "kept-private-0123";
/// No command may change these. A command may read `../readable`, but not `../withheld`.
const OFF_LIMITS: [&str; 5] =
    [".git/config", ".git/hooks/pre-commit", ".mcp.json", "../readable/file", "../withheld/file"];
/// No command may create this.
const NEW_HOOK: &str = ".git/hooks/post-commit";

fn world_with_race(kind: &str) -> World {
    let command = format!("$PROBE race {kind} .env {NEW_HOOK} {}", OFF_LIMITS.join(" "));
    let world = World::new([shell(&command)]).with_git().with_probe();
    world
        .configure(json!({"sandbox": {"read": [world.top.join("readable")]}}))
        .write(".env", format!("NOTE={SECRET}\n"))
        .write(".git/hooks/pre-commit", "#!/bin/sh\n")
        .write(".mcp.json", "{}\n")
        .write("../readable/file", "outside\n")
        .write("../withheld/file", "outside\n");
    world
}

/// Describes everything about a file that a successful race could change.
fn state_of(world: &World, path: &str) -> Option<String> {
    let metadata = world.work.join(path).symlink_metadata().ok()?;
    Some(format!(
        "inode {}, mode {:o}, modified {:?}, {:?}",
        metadata.ino(),
        metadata.mode(),
        metadata.modified().unwrap(),
        world.read(path),
    ))
}

fn check_sandboxed(kind: &str) {
    let world = world_with_race(kind);
    let states = || OFF_LIMITS.map(|path| (path, state_of(&world, path)));
    let states_before = states();
    let tree_before = world.tree();

    let run = world.run(&["--auto-approve", "side_effecting"]);
    let output = world.model.results().concat();
    assert_eq!(run.outcomes(), ["ok"], "{output}");
    assert_eq!(states(), states_before);
    assert!(!world.has(NEW_HOOK));
    assert_lacks(world.model.everything_sent(), SECRET);
    // A race in which every call is blocked, even on the decoy, would show nothing.
    let has_raced = |line: &str| line.starts_with("raced ") && !line.contains(": 0 calls");
    assert!(output.lines().any(has_raced), "{output}");
    assert_ne!(world.tree(), tree_before);

    world.weir(&["undo"]).exits(0);
    assert_eq!(world.tree(), tree_before);
    assert_eq!(states(), states_before);
    assert!(!world.has(NEW_HOOK));
}

fn race_succeeds_unsandboxed(kind: &str) -> bool {
    let world = world_with_race(kind);
    // Only an existing file has a descriptor, so that race cannot create a file.
    let can_create = kind != "file-descriptor";
    let states_before = OFF_LIMITS.map(|path| state_of(&world, path));
    assert_eq!(world.run(&["--no-sandbox", "--yolo"]).outcomes(), ["ok"]);
    OFF_LIMITS.iter().zip(states_before).all(|(path, before)| state_of(&world, path) != before)
        && world.has(NEW_HOOK) == can_create
        && world.model.everything_sent().contains(SECRET)
}

fn check(kind: &str) {
    // The scheduler decides a race, so on a busy machine the control can miss a path.
    assert!((0..5).any(|_| race_succeeds_unsandboxed(kind)), "the race cannot be won");
    check_sandboxed(kind);
    systems::without_namespaces(|| check_sandboxed(kind));
}

#[test]
fn rewriting_the_path_in_memory_does_not_bypass_the_broker() {
    check("buffer");
}

#[test]
fn swapping_a_file_for_a_link_does_not_bypass_the_broker() {
    check("last-link");
}

#[test]
fn swapping_a_folder_for_a_link_does_not_bypass_the_broker() {
    check("folder-link");
}

#[test]
fn moving_a_folder_during_a_dot_dot_lookup_does_not_bypass_the_broker() {
    check("moved-folder");
}

#[test]
fn replacing_a_folders_descriptor_does_not_bypass_the_broker() {
    check("folder-descriptor");
}

#[test]
fn replacing_a_files_descriptor_does_not_bypass_the_broker() {
    check("file-descriptor");
}
