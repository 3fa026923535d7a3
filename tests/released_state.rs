//! Checkpoints and sessions that a released weir wrote can still be undone, redone and resumed.
//!
//! The release build of weir 0.1.0 (commit 0469d3f) wrote `released/0.1.0`, with a scripted model,
//! `--auto-approve side_effecting` and a workspace made by `FIRST_TREE`.
//!
//! - `finished` is one conversation with the four `TURNS`, and then one `weir undo`. The first and
//!   third turn used the file tools, and the others a command.
//! - `killed` is one turn in which weir was killed while it ran `KILLED_COMMAND` and a sleep.
//!
//! Each has the project's `checkpoints` folder, except its two empty marker files, and `sessions`.
//! The only edit is that the workspace's path became `/workspace`. Never regenerate them with a
//! later build: add a folder for that release.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
};

use jiff::{SignedDuration, Timestamp};

use crate::support::{world::Run, *};

const FIRST_TREE: &str = "mkdir -p src/old empty; echo one > notes; echo gone > src/old/file; \
    echo moved > before; echo true > script; printf '\\377\\0' > binary; echo old > linked; ln linked twin";

/// Each turn's prompt, and a command that has the same effect.
const TURNS: [(&str, &str); 4] = [
    ("edit the notes", "echo two > notes; mkdir docs; echo new > docs/new"),
    (
        "tidy up",
        "rm -r src/old empty binary; mv before after; chmod 755 script; ln -s notes link; mkdir -p made/deep",
    ),
    ("edit the linked file", "echo new > linked"),
    ("edit the notes again", "echo three > notes; rm after"),
];
const KILLED_COMMAND: &str = "rm -r src; echo half > notes; echo stray > stray";

/// The inode that `linked` had, and the day, when the state was written.
const RECORDED_INODE: &str = "10608752";
const RECORDED_DAYS: [(&str, &str); 2] = [("2027-01-01", "%Y-%m-%d"), ("20270101", "%Y%m%d")];

fn run_without_weir(world: &World, command: &str) {
    let script = format!("umask 022; {command}");
    Run::from(world.program("bash", &["-ec", &script]).output().unwrap()).exits(0);
}

/// Returns the workspace's tree after this many turns.
fn tree_after(turns: usize) -> Vec<String> {
    let world = World::new([]);
    make_workspace(&world, turns);
    world.tree()
}

fn make_workspace(world: &World, turns: usize) {
    run_without_weir(world, FIRST_TREE);
    for (_, command) in &TURNS[..turns] {
        run_without_weir(world, command);
    }
}

/// Copies the state in, as if it had been written yesterday in this world's workspace. With its own
/// date it would one day be pruned.
fn install_state(world: &World, name: &str) {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/0.1.0").join(name);
    let yesterday = Timestamp::now() - SignedDuration::from_hours(24);
    let inode = world.work.join("linked").metadata().unwrap().ino();
    let adapt = |text: &str| {
        let mut text = text.to_owned();
        for (day, format) in RECORDED_DAYS {
            text = text.replace(day, &yesterday.strftime(format).to_string());
        }
        text.replace(&format!("\"inode\":{RECORDED_INODE}"), &format!("\"inode\":{inode}"))
            .replace("/workspace", world.work.to_str().unwrap())
    };
    let digest =
        aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, world.work.as_os_str().as_bytes());
    let project: String = digest.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect();

    for entry in ignore::WalkBuilder::new(&fixture).standard_filters(false).build() {
        let source = entry.unwrap().into_path();
        if !source.is_file() {
            continue;
        }
        let relative = source.strip_prefix(&fixture).unwrap().to_str().unwrap();
        let mut folder = world.top.join("weir");
        if relative.starts_with("checkpoints") {
            folder = folder.join("projects").join(&project);
        }
        if relative.starts_with("checkpoints/objects") {
            world.write(folder.join(relative), fs::read(&source).unwrap());
        } else {
            world.write(folder.join(adapt(relative)), adapt(&fs::read_to_string(&source).unwrap()));
        }
    }
}

/// The last turn has been undone, so the workspace shows the first three.
fn finished_world(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    make_workspace(&world, 3);
    install_state(&world, "finished");
    world
}

#[test]
fn every_released_turn_can_be_undone_and_redone() {
    let world = finished_world([]);
    let trees = Vec::from_iter((0..=TURNS.len()).map(tree_after));
    let inode = |path: &str| world.work.join(path).metadata().unwrap().ino();
    world.weir(&["undo", "--redo"]).exits(0);
    assert_eq!(world.tree(), trees[4]);

    for (turn, (prompt, _)) in TURNS.iter().enumerate().rev() {
        assert_has(world.weir(&["undo"]).exits(0).stdout, &format!("Undid \"{prompt}\""));
        assert_eq!(world.tree(), trees[turn], "after undoing {prompt:?}");
        assert_eq!(inode("linked"), inode("twin"), "after undoing {prompt:?}");
    }
    assert_has(world.weir(&["undo"]).exits(0).stdout, "nothing to undo");

    for (turn, (prompt, _)) in TURNS.iter().enumerate() {
        world.weir(&["undo", "--redo"]).exits(0);
        assert_eq!(world.tree(), trees[turn + 1], "after redoing {prompt:?}");
        assert_eq!(inode("linked"), inode("twin"), "after redoing {prompt:?}");
    }
}

/// Resumes the finished session for one more turn, which changes two files.
fn resumed_world() -> World {
    let world = finished_world([shell("echo later > notes; rm script")]);
    let run = world.run(&["-c", "--auto-approve", "side_effecting"]).exits(0);
    assert_eq!(run.outcomes().last().unwrap(), "ok");
    assert_eq!(world.read("notes"), "later\n");
    world
}

#[test]
fn a_released_session_resumes_with_its_history() {
    let world = resumed_world();
    for (prompt, _) in TURNS {
        assert_has(world.model.everything_sent(), prompt);
    }
    assert_has(world.model.results().concat(), "Edited linked");
}

#[test]
fn undo_continues_from_a_new_turn_into_the_released_ones() {
    let world = resumed_world();
    for turns in (0..=3).rev() {
        world.weir(&["undo"]).exits(0);
        assert_eq!(world.tree(), tree_after(turns));
    }
}

#[test]
fn a_released_turn_still_asks_before_it_overwrites_what_the_user_changed_since() {
    let world = finished_world([]);
    world.weir(&["undo"]).exits(0);
    world.write("after", "mine");
    assert_has(world.weir(&["undo"]).exits(3).stdout, "changed since: after");
    assert_eq!(world.read("after"), "mine");
    world.weir(&["undo", "--force"]).exits(0);
    assert_eq!(world.tree(), tree_after(1));
}

fn killed_world(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    make_workspace(&world, 0);
    run_without_weir(&world, KILLED_COMMAND);
    install_state(&world, "killed");
    world
}

#[test]
fn a_released_turn_that_was_killed_is_undone_only_with_force() {
    let world = killed_world([]);
    let killed_tree = world.tree();

    // That release did not know who had changed a file while its command ran.
    world.weir(&["undo"]).exits(3);
    assert_eq!(world.tree(), killed_tree);
    world.weir(&["undo", "--force"]).exits(0);
    assert_eq!(world.tree(), tree_after(0));
    world.weir(&["undo", "--redo"]).exits(0);
    assert_eq!(world.tree(), killed_tree);
}

#[test]
fn a_released_session_that_was_killed_can_be_resumed() {
    let world = killed_world([say("resumed")]);
    assert_eq!(world.weir(&["-p", "-c", "and now"]).exits(0).stdout, "resumed\n");
    assert_has(world.model.everything_sent(), "never finish");
}
