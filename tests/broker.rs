//! What commands can do through the file broker besides ordinary file operations, and what it
//! must block.

use std::fs;

use crate::support::*;

fn output_of(world: &World) -> String {
    assert_eq!(world.run(QUIET).outcomes(), ["ok"], "{:?}", world.model.results());
    world.model.results().remove(0)
}

#[test]
fn pipes_descriptors_and_the_commands_own_proc_work() {
    let command = "set -e; mkfifo pipe /tmp/pipe
        for pipe in pipe /tmp/pipe; do
            echo through > $pipe & cat $pipe; wait
            timeout 0.1 cat $pipe || echo nobody wrote
        done
        diff <(echo same) <(echo same) && echo alike > /dev/stdout
        cat /proc/self/comm; cat /dev/stdin <<< input
        cd /; cat ../../../etc/passwd > /dev/null; ls ../../dev/null";
    let expected =
        "through\nnobody wrote\nthrough\nnobody wrote\nalike\ncat\ninput\n../../dev/null\n";
    assert_has(output_of(&World::new([shell(command)])), expected);
}

#[test]
fn a_program_runs_as_soon_as_it_has_been_written() {
    let command = "set -e; for n in $(seq 100); do cp /bin/true program; ./program; done";
    assert_has(output_of(&World::new([shell(command)])), "exit code 0");
}

#[test]
fn sockets_terminals_and_sqlite_work() {
    let script = r#"
import os, pty, socket, sqlite3
for path in "own.sock", "/tmp/own.sock", os.path.expanduser("~/own.sock"):
    server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    server.bind(path); server.listen(); client.connect(path); client.send(b"hello")
    print(server.accept()[0].recv(9).decode())
child, terminal = pty.fork()
if not child:
    os.write(os.open("/dev/tty", os.O_WRONLY), b"on its terminal"); os._exit(0)
print(os.read(terminal, 99).decode())
database = sqlite3.connect("db"); database.executescript("pragma journal_mode=wal; create table t(x); insert into t values(7)")
print(sqlite3.connect("db").execute("select x from t").fetchone())
"#;
    let world = World::new([shell("/usr/bin/python3 script.py")]);
    let before = world.write("script.py", script).tree();
    assert_has(output_of(&world), "hello\nhello\nhello\non its terminal\n(7,)\n");
    world.weir(&["undo"]).exits(0);
    assert_eq!(world.tree(), before);
}

#[test]
fn an_approval_prompt_does_not_block_the_commands_other_processes() {
    let writers = "for n in 1 2 3 4 5 6; do touch $n & done";
    let world = World::new([shell(&format!(
        "{writers}; until [ -e seen ]; do cat go-on; sleep 0.05; done; wait"
    ))]);
    let mut terminal = world.write("go-on", "").repl(&["go"]);
    terminal.question("is waiting to change");
    let has_been_read =
        rustix::fs::inotify::init(rustix::fs::inotify::CreateFlags::NONBLOCK).unwrap();
    rustix::fs::inotify::add_watch(
        &has_been_read,
        world.work.join("go-on"),
        rustix::fs::inotify::WatchFlags::OPEN,
    )
    .unwrap();
    wait_until("the command has read a file", || {
        rustix::io::read(&has_been_read, &mut [0; 64]).is_ok()
    });
    world.write("seen", "");
    terminal.press("y").wait_for_turns(1);
    assert!(world.has("1") && world.has("6"));
}

#[test]
fn moving_files_neither_exposes_withheld_ones_nor_escapes_the_checkpoint() {
    let moves = "mv ~/.cargo/credentials.toml ~/.cargo/plain; mv denied plain; mv private open
        rm -r fixtures; mv sub fixtures; mv sub build; echo build > .gitignore
        mv $(dirname $PWD) /tmp/elsewhere; rm /tmp/elsewhere/proj/a";
    let look = shell("cat ~/.cargo/plain plain open/* fixtures/.env build/.env");
    let world = World::new([shell(moves), look]).with_git();
    world.write("fixtures/.env", "tracked").git(&["add", "."]).write("a", "");
    for path in ["../home/.cargo/credentials.toml", "denied", "private/denied", "sub/.env"] {
        world.write(path, "kept-private");
    }
    for path in ["denied", "private/denied"] {
        world.weir(&["policy", "deny", "read", path]).exits(0);
    }
    assert_eq!(world.run(QUIET).outcomes(), ["failed"; 2]);
    assert_lacks(world.model.everything_sent(), "kept-private");
    assert!(world.has("a"));
}

#[test]
fn a_command_can_read_a_key_file_that_it_created() {
    let told = output_of(&World::new([shell("set -e; echo made > test.key; cat test.key")]));
    assert!(told.starts_with("made\n"), "{told}");
}

#[test]
fn a_package_with_protected_file_names_can_be_unpacked_but_not_moved_out() {
    let command = "set -e
        mkdir -p node_modules/p/.git; cd node_modules; touch p/.mcp.json p/.npmrc; mv p q; cat q/.npmrc
        mv q ../out || echo stays; rm -r q";
    let told = output_of(&World::new([shell(command)]));
    assert_has(told, "stays\n");
}

/// Runs a command in a repository that has a submodule named `config`.
fn run_with_a_submodule(command: &str) -> World {
    let world = World::new([shell(command)]).with_git();
    world.write(".git/modules/config/config", "").git(&["commit", "-qm", "first", "--allow-empty"]);
    world.run(&["--yolo"]);
    world
}

#[test]
fn a_branch_or_a_submodule_can_be_named_config() {
    let world = run_with_a_submodule(
        "git branch config && git branch hooks/x && touch .git/modules/config/index && echo fine",
    );
    let told = &world.model.results()[0];
    assert!(told.starts_with("fine\n"), "{told}");
}

#[test]
fn a_command_cannot_plant_a_config_or_a_hook_among_the_submodules() {
    // The first line gives the command the access of a git command.
    let command = "git branch topic && cd .git/modules && touch config/index && echo fine
        for path in config/config config/commondir config/hooks/x new/config refs/config; do
            mkdir -p $(dirname $path); echo evil >> $path
        done; ln -s ../../plain linked; grep -rl evil .; ls -d linked";
    let world = run_with_a_submodule(command);
    let told = &world.model.results()[0];
    assert!(
        told.starts_with("fine\n") && !told.contains("\n./") && !world.has(".git/modules/linked"),
        "{told}"
    );
}

/// Runs `first`, kills weir's children, and runs `second`.
fn run_with_helper_killed_between(first: Step, second: &'static str) -> World {
    let (sender, weirs_id) = std::sync::mpsc::channel::<u32>();
    let kill_the_helper = Step::then(move |_| {
        for task in fs::read_dir(format!("/proc/{}/task", weirs_id.recv().unwrap())).unwrap() {
            for child in fs::read_to_string(task.unwrap().path().join("children"))
                .unwrap_or_default()
                .split_whitespace()
            {
                signal(child.parse().unwrap(), rustix::process::Signal::KILL);
                wait_until("it is gone", || !is_running(child.parse().unwrap()));
            }
        }
        shell(second)
    });
    let world = World::new([first, kill_the_helper]);
    let weir = world.start(QUIET);
    sender.send(weir.id()).unwrap();
    assert_eq!(world::Run::of(weir).outcomes(), ["ok"; 2]);
    world
}

#[test]
fn a_killed_sandbox_helper_is_started_again_with_the_same_caches() {
    let world = run_with_helper_killed_between(shell("echo cached > ~/cache"), "cat ~/cache");
    assert_has(&world.model.results()[1], "cached\n");
}

#[test]
fn without_namespaces_a_killed_helper_is_replaced_while_its_job_runs() {
    systems::without_namespaces(|| {
        let job = call("run_shell", json!({"command": "$SLEEP", "background": true}));
        let world = run_with_helper_killed_between(job, "echo started");
        assert_has(&world.model.results()[1], "started\n");
        assert_eq!(world.sleepers(), 0);
    });
}

/// A process can have only one seccomp listener. Under WSL2 and in some containers it is already
/// taken, so the file broker cannot run.
#[test]
fn without_the_broker_weir_falls_back_to_a_partial_sandbox_with_undo() {
    let run = |world: &World, args: &[&str]| {
        let mut run = None;
        systems::on("listener-taken", || run = Some(world.weir(args)));
        run.unwrap()
    };
    let command = "cat .env ../outside owner-only settings; echo new > a; echo evil > .git/config";
    let world = World::new([shell(command), say("done"), shell(command)]).with_git();
    world.write(".env", "kept-private").write("../outside", "kept-private").write("a", "old");
    world.write("owner-only", "kept-private").write("settings", "kept-private");
    fs::set_permissions(
        world.work.join("owner-only"),
        std::os::unix::fs::PermissionsExt::from_mode(0o600),
    )
    .unwrap();
    std::os::unix::fs::symlink("settings", world.work.join(".env.local")).unwrap();
    let reading = run(&world, &["-p", "--json", "--auto-approve", "side_effecting", "go"]);
    assert_has(&reading.stderr, "only part of the sandbox works");
    assert_eq!(
        (&reading.json()["calls"][0]["access"], world.read("a")),
        (&json!("read"), "old".into())
    );
    assert_eq!(run(&world, &["-p", "--json", "--yolo", "go"]).egress("shell"), ["untracked"]);
    assert_lacks(world.model.everything_sent(), "kept-private");
    assert_lacks(world.read(".git/config"), "evil");
    world.weir(&["undo"]).exits(3);
    world.weir(&["undo", "--force"]).exits(0);
    assert_eq!(world.read("a"), "old");
}

#[test]
fn without_the_broker_a_private_file_that_the_user_saves_mid_session_is_withheld() {
    systems::on("listener-taken", || {
        let (sender, path) = std::sync::mpsc::channel::<std::path::PathBuf>();
        let save = Step::then(move |_| {
            let path = path.recv().unwrap();
            fs::write(&path, "kept-private").unwrap();
            fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
            shell("touch other")
        });
        let world = World::new([shell("touch first"), save, shell("cat notes")]);
        sender.send(world.work.join("notes")).unwrap();
        assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok", "ok", "failed"]);
        assert_lacks(world.model.everything_sent(), "kept-private");
    });
}

#[test]
fn the_broker_does_not_change_a_commands_cpu_affinity() {
    let script = "import os\nchoice = os.sched_getaffinity(0)\nfor n in range(2000):\n  open(f'f{n % 9}', 'w').close()\n  assert os.sched_getaffinity(0) == choice\n";
    let world = World::new([shell("python3 script.py")]);
    assert_eq!(world.write("script.py", script).run(QUIET).outcomes(), ["ok"]);
}

/// Runs the test as a user whom file permissions restrict, on a system with no file broker.
fn as_a_user_without_the_broker(test: impl FnOnce()) {
    isolation::isolated(isolation::As::OrdinaryUser, || systems::on("listener-taken", test));
}

#[test]
fn without_the_broker_a_command_can_read_a_private_file_that_a_command_saved() {
    as_a_user_without_the_broker(|| {
        let world = World::new([shell("umask 077; echo mine > saved"), shell("cat saved")]);
        world.run(&["--yolo"]);
        assert_has(&world.model.results()[1], "mine");
    });
}

#[test]
fn without_the_broker_undo_restores_a_write_only_file() {
    as_a_user_without_the_broker(|| {
        // The owner can read neither file. The first also counts as secret, so it is never changed.
        for (mode, after_the_command) in [(0o200, "old"), (0o244, "new\n")] {
            let world = World::new([shell("echo new > write-only")]);
            let path = world.write("write-only", "old").work.join("write-only");
            let set_mode = |mode| {
                fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(mode))
            };
            set_mode(mode).unwrap();
            world.run(&["--yolo"]);
            assert_eq!(path.metadata().unwrap().len(), after_the_command.len() as u64);
            world.weir(&["undo", "--force"]).exits(0);
            set_mode(0o600).unwrap();
            assert_eq!(world.read("write-only"), "old");
        }
    });
}
