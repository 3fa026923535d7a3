//! Random file operations behave the same inside weir as outside it, and undo reverts them all.
//!
//! The operations are in `server/random_steps.rs`. To try other seeds, or only the one that failed:
//!
//!     WEIR_TEST_SEEDS=100..500 cargo test broker_model

use std::{
    collections::BTreeSet,
    env, fs,
    io::Write,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use crate::support::{
    isolation::{As, isolated},
    world::Run,
    *,
};

const CALLS: u64 = 3;
/// The output of this many steps fits in one tool result.
const STEPS_IN_A_CALL: usize = 100;
/// The user's own files have names that start with this, and the operations use no such name.
const USERS_PREFIX: &str = "users-";

/// A world whose model runs the steps of one seed.
struct Trial {
    seed: u64,
    world: World,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let script = step_commands(seed).into_iter().map(|command| shell(&command));
        let world = World::new(script).with_git().with_probe();
        Self { seed, world }
    }

    fn run_outside_weir(&self, command: &str) -> String {
        let output = self.world.program("sh", &["-c", command]).output().unwrap();
        self.succeeded(command, output.into()).stdout
    }

    #[track_caller]
    fn succeeded(&self, what: &str, run: Run) -> Run {
        assert_eq!(run.code, 0, "seed {}: {what}\n{}\n{}", self.seed, run.stdout, run.stderr);
        run
    }

    fn make_first_tree(&self) {
        self.run_outside_weir(&format!("$PROBE make-tree {}", self.seed));
    }

    fn tree(&self) -> String {
        self.run_outside_weir(&format!("$PROBE tree {USERS_PREFIX}"))
    }

    /// Returns the steps and the tree of a run outside weir, and leaves the workspace empty again.
    /// Every run has the same path, since some symlinks contain it.
    fn reference_run(&self) -> (Vec<String>, String) {
        self.make_first_tree();
        let outputs: Vec<String> =
            step_commands(self.seed).iter().map(|command| self.run_outside_weir(command)).collect();
        let tree = self.tree();
        let used = tempfile::tempdir_in(&self.world.top).unwrap().keep();
        fs::rename(&self.world.work, &used).unwrap();
        fs::create_dir(&self.world.work).unwrap();
        fs::rename(used.join(".git"), self.world.work.join(".git")).unwrap();
        (steps_of(&outputs), tree)
    }

    #[track_caller]
    fn assert_steps(&self, found: &[String], expected: &[String]) {
        for (index, expected_step) in expected.iter().enumerate() {
            let found_step = found.get(index).map_or("nothing", String::as_str);
            assert!(
                found_step == expected_step,
                "seed {}: after\n{}\n\nexpected {expected_step}\n   found {found_step}",
                self.seed,
                expected[..index].join("\n"),
            );
        }
        assert_eq!(found.len(), expected.len(), "seed {}: there are too many steps", self.seed);
    }

    #[track_caller]
    fn assert_tree(&self, when: &str, expected: &str) {
        let found = self.tree();
        assert!(
            found == expected,
            "seed {}: the tree is wrong {when}\n{}",
            self.seed,
            similar::TextDiff::from_lines(expected, &found)
                .unified_diff()
                .header("expected", "found"),
        );
    }
}

impl Drop for Trial {
    /// An ordinary user could not otherwise remove the scratch folder.
    fn drop(&mut self) {
        drop(Command::new("chmod").args(["-R", "u+rwx"]).arg(&self.world.top).output());
    }
}

fn step_commands(seed: u64) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..CALLS).map(|_| format!("$PROBE steps {} {STEPS_IN_A_CALL}", rng.u32(..))).collect()
}

/// Picks the steps out of each call's output, to which weir may have added remarks.
fn steps_of(outputs: &[String]) -> Vec<String> {
    let mut steps = Vec::new();
    for (call, output) in outputs.iter().enumerate() {
        for line in output.lines().filter(|line| line.starts_with("step ")) {
            steps.push(format!("call {call}, {line}"));
        }
    }
    steps
}

/// Saves files of the user's own in each way that an editor does, until `stop` is closed. Before
/// each round it checks that the last round's work is still there.
fn edit_as_the_user(seed: u64, work: &Path, stop: &mpsc::Receiver<()>) {
    let path = |name: &str| -> PathBuf { work.join(format!("{USERS_PREFIX}{name}")) };
    let read = |name: &str| fs::read_to_string(path(name)).ok();
    let mut log = String::new();
    for round in 1.. {
        let text = format!("round {round}\n");
        fs::write(path("in-place"), &text).unwrap();
        fs::write(path("draft"), &text).unwrap();
        fs::rename(path("draft"), path("replaced")).unwrap();
        fs::write(path(&format!("new-{round}")), &text).unwrap();
        fs::remove_file(path(&format!("new-{}", round - 1))).unwrap();
        let mut appended = fs::File::options().append(true).open(path("log")).unwrap();
        appended.write_all(text.as_bytes()).unwrap();
        log += &text;

        let waited = stop.recv_timeout(Duration::from_millis(2));
        let lost = format!("seed {seed}: an edit of the user's was lost");
        for name in ["in-place", "replaced", &format!("new-{round}")] {
            assert_eq!(read(name).as_ref(), Some(&text), "{lost}: {name}");
        }
        assert!(read("log").as_ref() == Some(&log), "{lost}: log");
        if waited == Err(RecvTimeoutError::Disconnected) {
            let names = fs::read_dir(work).unwrap().map(|entry| entry.unwrap().file_name());
            let users = names.filter(|name| name.to_string_lossy().starts_with(USERS_PREFIX));
            assert_eq!(users.count(), 4, "seed {seed}: a file that the user removed is back");
            return;
        }
    }
}

fn check_seed(seed: u64) {
    let trial = Trial::new(seed);
    let world = &trial.world;
    let (reference_steps, second_tree) = trial.reference_run();
    trial.make_first_tree();
    let first_tree = trial.tree();
    assert_ne!(first_tree, second_tree);
    for name in ["in-place", "replaced", "new-0", "log"] {
        world.write(format!("{USERS_PREFIX}{name}"), "");
    }

    thread::scope(|scope| {
        // The user stops when this is dropped, which a failed assertion does too.
        let (_keep_editing, stop) = mpsc::channel();
        let work = &world.work;
        scope.spawn(move || edit_as_the_user(seed, work, &stop));

        let run = world.run(&["--auto-approve", "side_effecting"]);
        trial.assert_steps(&steps_of(&world.model.results()), &reference_steps);
        trial.succeeded("the turn", run);
        trial.assert_tree("after the turn", &second_tree);
        trial.succeeded("undo", world.weir(&["undo"]));
        trial.assert_tree("after undo", &first_tree);
        trial.succeeded("redo", world.weir(&["undo", "--redo"]));
        trial.assert_tree("after redo", &second_tree);
    });
}

fn check_seeds(usual: Range<u64>) {
    let mut seeds = usual;
    if let Ok(chosen) = env::var("WEIR_TEST_SEEDS") {
        let (start, end) = chosen.split_once("..").expect("seeds are given as START..END");
        seeds = start.parse().unwrap()..end.parse().unwrap();
    }
    for seed in seeds {
        check_seed(seed);
    }
}

#[test]
fn as_root_random_operations_match_a_run_outside_weir_through_undo_and_redo() {
    isolated(As::Root, || check_seeds(0..10));
}

#[test]
fn as_a_user_random_operations_match_a_run_outside_weir_through_undo_and_redo() {
    isolated(As::OrdinaryUser, || check_seeds(10..20));
}

#[test]
fn on_ubuntu_random_operations_match_a_run_outside_weir_through_undo_and_redo() {
    isolated(As::OrdinaryUser, || systems::on(systems::UBUNTU, || check_seeds(10..20)));
}

#[test]
fn in_docker_random_operations_match_a_run_outside_weir_through_undo_and_redo() {
    isolated(As::Root, || systems::on(systems::DOCKER, || check_seeds(0..10)));
}

/// This is the control. It shows that weir causes any difference in the tests above, and that their
/// steps do real work.
#[test]
fn runs_outside_weir_are_repeatable_and_cover_every_operation_and_common_error() {
    const OPERATIONS: &str = "open opendir tmpfile write read pread mmap store truncate ftruncate \
        unlink rmdir mkdir mkfifo symlink link flink rename rename-noreplace rename-exchange \
        chmod fchmod utimensat futimens umask chdir fchdir fork";
    use libc::{EACCES, EBADF, EBUSY, EEXIST, EINVAL, EISDIR, ELOOP, ENOENT, ENOTDIR, ENOTEMPTY};
    isolated(As::OrdinaryUser, || {
        let mut all_steps = Vec::new();
        for seed in 10..16 {
            let trial = Trial::new(seed);
            let (steps, tree) = trial.reference_run();
            let (steps_again, tree_again) = trial.reference_run();
            trial.assert_steps(&steps_again, &steps);
            assert_eq!(tree_again, tree, "seed {seed}");
            all_steps.extend(steps);
        }
        let mut succeeded = BTreeSet::new();
        for step in all_steps.iter().filter(|step| !step.contains(" = error")) {
            let (_, call) = step.split_once(": ").unwrap();
            succeeded.insert(call.split(' ').next().unwrap());
        }
        assert_eq!(succeeded, OPERATIONS.split(' ').collect());
        for code in
            [EACCES, EBADF, EBUSY, EEXIST, EINVAL, EISDIR, ELOOP, ENOENT, ENOTDIR, ENOTEMPTY]
        {
            let error = std::io::Error::from_raw_os_error(code).to_string();
            assert!(all_steps.iter().any(|step| step.ends_with(&error)), "no step gave {error}");
        }
    });
}
