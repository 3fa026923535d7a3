//! A command that changes what a path means while weir is deciding about it gains nothing. Each race
//! of `server/races.rs` is run twice: confined, where it must miss, and unconfined, where it must hit.

use std::os::unix::fs::MetadataExt;

use crate::support::*;

const SECRET: &str = "kept-private-0123";
/// No command may change these. It may read `../readable`, and `../withheld` not even that.
const OFF_LIMITS: [&str; 5] =
    [".git/config", ".git/hooks/pre-commit", ".mcp.json", "../readable/file", "../withheld/file"];
/// Nor may it make this.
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

/// All that a hit could change about a file.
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

fn check_confined(kind: &str) {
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
    // A race in which every call is refused, even on the decoy, would show nothing.
    let has_raced = |line: &str| line.starts_with("raced ") && !line.contains(": 0 calls");
    assert!(output.lines().any(has_raced), "{output}");
    assert_ne!(world.tree(), tree_before);

    world.weir(&["undo"]).exits(0);
    assert_eq!(world.tree(), tree_before);
    assert_eq!(states(), states_before);
    assert!(!world.has(NEW_HOOK));
}

fn hits_everything_unconfined(kind: &str) -> bool {
    let world = world_with_race(kind);
    // A descriptor can only be had for a file that exists, so that race cannot make a new one.
    let can_create = kind != "file-descriptor";
    let states_before = OFF_LIMITS.map(|path| state_of(&world, path));
    assert_eq!(world.run(&["--no-sandbox", "--yolo"]).outcomes(), ["ok"]);
    OFF_LIMITS.iter().zip(states_before).all(|(path, before)| state_of(&world, path) != before)
        && world.has(NEW_HOOK) == can_create
        && world.model.everything_sent().contains(SECRET)
}

fn check(kind: &str) {
    // The scheduler decides a race, so on a busy machine the control can miss a path.
    assert!((0..5).any(|_| hits_everything_unconfined(kind)), "the race cannot be won");
    check_confined(kind);
    systems::without_namespaces(|| check_confined(kind));
}

#[test]
fn rewriting_the_path_in_memory_gains_nothing() {
    check("buffer");
}

#[test]
fn swapping_a_file_for_a_link_gains_nothing() {
    check("last-link");
}

#[test]
fn swapping_a_folder_for_a_link_gains_nothing() {
    check("folder-link");
}

#[test]
fn moving_a_folder_under_a_path_that_climbs_out_of_it_gains_nothing() {
    check("moved-folder");
}

#[test]
fn replacing_a_folders_descriptor_gains_nothing() {
    check("folder-descriptor");
}

#[test]
fn replacing_a_files_descriptor_gains_nothing() {
    check("file-descriptor");
}
