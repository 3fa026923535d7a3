//! Nothing is lost when weir is killed in the middle of a command, an undo or a redo.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    process::Child,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;

use crate::support::{world::Run, *};

const UNDO: &[&str] = &["undo"];
const REDO: &[&str] = &["undo", "--redo"];

const FOLDERS: usize = 16;
const NAMES: &str = "gone-1 gone-2 gone-3 gone-4 gone-5 moved victim winner rewritten-1 \
    rewritten-2 rewritten-3 rewritten-4 appended script inner/a inner/b inner/c kept/a kept/b";
/// Changes each of those files, a folder at a time.
const CHANGE_EVERYTHING: &str = "for folder in folder-*; do cd $folder; rm -r gone-* inner; \
    mv moved elsewhere; mv winner victim; for file in rewritten-* new-{1,2}; do echo new > $file; done; \
    echo more >> appended; chmod 700 script; mv kept inner; cd ..; done";

/// A test repeats until this many kills have come in the middle of the work.
const KILLS_OF_A_COMMAND: usize = 10;
const KILLS_IN_EACH_DIRECTION: usize = 10;
const MAX_ROUNDS: u64 = 60;

fn paths() -> Vec<String> {
    let mut paths = Vec::new();
    for folder in 0..FOLDERS {
        for name in NAMES.split(' ') {
            paths.push(format!("folder-{folder:02}/{name}"));
        }
    }
    paths
}

/// Returns a world in which one turn has written `earlier`, and the next will run `command`.
fn world_after_an_earlier_turn(command: &str) -> World {
    let earlier = call("write_file", json!({"path": "earlier", "content": "the earlier turn"}));
    let world = World::new([earlier, say("done"), shell(command)]);
    for path in paths() {
        world.write(&path, format!("the only copy of {path}"));
    }
    world.run(QUIET).exits(0);
    world
}

/// Polls far more often than `wait_until`, to catch work that takes milliseconds.
fn wait_for_change(world: &World, path: &str, before: &str, weir: &mut Child) {
    let start = Instant::now();
    while world.read_or_empty(path) == before && weir.try_wait().unwrap().is_none() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {path} changed");
        thread::sleep(Duration::from_micros(50));
    }
}

/// Sleeps for 10 µs or up to `factor` times that, evenly by order of magnitude, so that both a quick
/// and a slow build are hit everywhere.
fn sleep_at_random(rng: &mut Rng, factor: f64) {
    thread::sleep(Duration::from_secs_f64(10e-6 * factor.powf(rng.f64())));
}

/// Returns whether the kill came before weir exited by itself. If it exited, it must have succeeded.
fn kill(world: &World, mut weir: Child) -> bool {
    weir.kill().unwrap();
    let output = weir.wait_with_output().unwrap();
    wait_until("no child is left", || !has_processes(world));
    if output.status.signal() == Some(libc::SIGKILL) {
        return true;
    }
    Run::from(output).exits(0);
    false
}

/// All of a world's processes have its folder in their environment.
fn has_processes(world: &World) -> bool {
    let top = world.top.as_os_str().as_bytes();
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let variables = fs::read(process.path().join("environ")).unwrap_or_default();
        if variables.windows(top.len()).any(|part| part == top) {
            return true;
        }
    }
    false
}

/// Shows only the first differences, since there can be hundreds.
#[track_caller]
fn assert_tree(world: &World, expected: &[String], when: &str) {
    let found = world.tree();
    let missing = Vec::from_iter(expected.iter().filter(|line| !found.contains(line)).take(10));
    let stray = Vec::from_iter(found.iter().filter(|line| !expected.contains(line)).take(10));
    assert!(found == expected, "{when}\nmissing: {missing:#?}\nstray: {stray:#?}");
}

#[test]
fn a_command_during_which_weir_is_killed_is_undone_exactly() {
    let mut kills_midway = 0;
    for seed in 0..MAX_ROUNDS {
        let rng = &mut Rng::with_seed(seed);
        // The sleep keeps weir from finishing the turn, however late the kill comes.
        let world = world_after_an_earlier_turn(&format!("{CHANGE_EVERYTHING}; $SLEEP"));
        let first_tree = world.tree();
        let mut watched = paths();
        watched.retain(|path| !path.ends_with("script"));
        let watched = rng.choice(watched).unwrap();
        let before = world.read(&watched);

        let mut weir = world.start(QUIET);
        wait_for_change(&world, &watched, &before, &mut weir);
        sleep_at_random(rng, 500.0);
        assert!(kill(&world, weir), "seed {seed}: weir exited by itself");
        assert_ne!(world.tree(), first_tree);
        if world.has(&format!("folder-{:02}/kept", FOLDERS - 1)) {
            kills_midway += 1;
        }

        world.weir(&["undo", "--force"]).exits(0);
        assert_tree(&world, &first_tree, &format!("seed {seed}: after undo"));
        if kills_midway == KILLS_OF_A_COMMAND {
            return;
        }
    }
    panic!("only {kills_midway} kills came in the middle of the command");
}

/// How the workspace looks at one end of an undo.
struct State {
    tree: Vec<String>,
    /// The content of each of `paths()`.
    contents: Vec<(String, String)>,
}

impl State {
    fn of(world: &World) -> Self {
        let contents =
            paths().into_iter().map(|path| (path.clone(), world.read_or_empty(path))).collect();
        Self { tree: world.tree(), contents }
    }
}

/// Starts an undo or a redo, and kills it somewhere. Returns whether it was still running.
fn start_and_kill(world: &World, args: &[&str], goal: &State, rng: &mut Rng) -> bool {
    let mut pending = Vec::new();
    for (path, wanted) in &goal.contents {
        let content = world.read_or_empty(path);
        if content != *wanted {
            pending.push((path, content));
        }
    }
    let mut weir = world.command(args).spawn().unwrap();
    // Chance alone would mostly hit the start, so most kills wait until some file has been restored.
    if !pending.is_empty() && rng.u32(..4) > 0 {
        let (path, before) = rng.choice(&pending).unwrap();
        wait_for_change(world, path, before, &mut weir);
        sleep_at_random(rng, 100.0);
    } else {
        sleep_at_random(rng, 20_000.0);
    }
    kill(world, weir)
}

/// Runs `args` until the workspace is at `goal`, killing up to three of the runs. Returns how many
/// kills left the work half done.
fn reach_despite_kills(world: &World, args: &[&str], goal: &State, seed: u64) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let when = format!("seed {seed}: after {args:?}");
    let mut tree = world.tree();
    let mut kills_midway = 0;
    for _ in 0..rng.u32(1..=3) {
        if !start_and_kill(world, args, goal, rng) {
            assert_tree(world, &goal.tree, &when);
            return kills_midway;
        }
        assert!(world.has("earlier"), "{when}: the earlier turn was undone");
        let tree_before = std::mem::replace(&mut tree, world.tree());
        if tree == goal.tree {
            finish_after_a_late_kill(world, args, goal, &when);
            return kills_midway;
        }
        if tree != tree_before {
            kills_midway += 1;
        }
    }
    // Files are still to be restored, so this run has no choice but to finish the same work.
    let run = world.weir(args);
    assert_eq!(run.code, 0, "{when}\n{}\n{}", run.stdout, run.stderr);
    assert_tree(world, &goal.tree, &when);
    kills_midway
}

/// Every file is restored, and from outside there is no telling whether the run had marked itself
/// done. If not, the next one does only that. If so, a redo finds nothing to do, and an undo rightly
/// reverts the earlier turn and nothing else.
fn finish_after_a_late_kill(world: &World, args: &[&str], goal: &State, when: &str) {
    world.weir(args).exits(0);
    if args == UNDO && !world.has("earlier") {
        let mut without_earlier = goal.tree.clone();
        without_earlier.retain(|line| !line.starts_with("\"earlier\""));
        assert_tree(world, &without_earlier, when);
        world.weir(REDO).exits(0);
    }
    assert_tree(world, &goal.tree, when);
}

#[test]
fn an_undo_or_redo_that_is_killed_is_finished_by_running_it_again() {
    let world = world_after_an_earlier_turn(CHANGE_EVERYTHING);
    let first = State::of(&world);
    assert_eq!(world.run(QUIET).exits(0).outcomes(), ["ok"]);
    let second = State::of(&world);

    let mut undos_midway = 0;
    let mut redos_midway = 0;
    for round in 0..MAX_ROUNDS {
        undos_midway += reach_despite_kills(&world, UNDO, &first, 2 * round);
        redos_midway += reach_despite_kills(&world, REDO, &second, 2 * round + 1);
        if undos_midway.min(redos_midway) >= KILLS_IN_EACH_DIRECTION {
            break;
        }
    }
    assert!(
        undos_midway.min(redos_midway) >= KILLS_IN_EACH_DIRECTION,
        "only {undos_midway} undos and {redos_midway} redos were killed in the middle"
    );

    // The history is as if there had been no kill: this turn, then the earlier one, then nothing.
    world.weir(UNDO).exits(0);
    assert_tree(&world, &first.tree, "after the last undo");
    world.weir(UNDO).exits(0);
    assert!(!world.has("earlier"));
    assert_has(world.weir(UNDO).exits(0).stdout, "nothing to undo");
}
