//! The sandbox without namespaces, where commands share the host's mounts, network and processes.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use crate::support::{
    isolation::{As, isolated, with_scratch_tmp},
    systems::{self, without_namespaces},
    *,
};

/// Runs a Python script as one command, and returns what the model was told.
fn python(script: &str, prepare: impl FnOnce(World) -> World, flags: &[&str]) -> String {
    let world = prepare(World::lived_in([shell("/usr/bin/python3 script.py")]));
    world.write("script.py", script).run(if flags.is_empty() { QUIET } else { flags });
    world.model.results().remove(0)
}

/// Defines the Python function `attempt`, which prints `refused` or `done` for each of its steps.
const ATTEMPT: &str = "import ctypes, fcntl, os, resource, socket, struct\nlibc = ctypes.CDLL(None, use_errno=True)\n\
def attempt(*steps):\n  for step in steps:\n    try: print('refused' if step() == -1 else 'done')\n    except OSError: print('refused')\n";

#[test]
fn an_ordinary_task_runs_without_asking_and_can_be_undone() {
    without_namespaces(|| {
        let edit = |old: &str, new: &str| {
            call("edit_file", json!({"path": "main.c", "old": old, "new": new}))
        };
        let world = World::lived_in([
            shell("ls"),
            shell("git status --short"),
            shell("grep -rn return ."),
            call("read_file", json!({"path": "main.c"})),
            shell("cat Makefile"),
            shell("make"),
            shell("make test"),
            edit("return 2", "return 1"),
            shell("make test"),
            edit("return 1", "return 0"),
            shell("make test"),
            shell("make clean"),
        ])
        .with_git();
        world.write("main.c", "int main() { return 2; }\n").write(".env", "KEY=kept-private");
        world.write(
            "Makefile",
            "app: main.c\n\tcc -o app main.c\ntest: app\n\t./app\nclean:\n\trm app\n",
        );
        let before = world.tree();
        let run = world.run(QUIET).exits(0);
        let mut expected = ["ok"; 12];
        // `grep` cannot read the secret file, and the test fails twice.
        (expected[2], expected[6], expected[8]) = ("failed", "failed", "failed");
        assert_eq!(run.outcomes(), expected, "{:?}", world.model.results());
        assert!(run.egress("shell").is_empty() && !run.stderr.contains("part of the sandbox"));
        world.weir(&["undo"]).exits(0);
        assert_eq!(world.tree(), before);
    });
}

#[test]
fn commands_can_use_only_their_own_files_in_tmp_which_are_removed_when_weir_exits() {
    let test = || {
        let users = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        fs::write(&users, "kept-private").unwrap();
        let (own, users) = (format!("{}-own", users.path().display()), users.path().display());
        let saved = format!("{own}/saved");
        let save = move |_: &Value| {
            fs::write(&saved, "kept-private").unwrap();
            shell(&format!("cat {saved}; rm {saved}; echo $TMPDIR"))
        };
        let world = World::lived_in([
            call("write_file", json!({"path": format!("{own}/in"), "content": "text"})),
            shell(&format!(
                "d=$(mktemp -d); tr a-z A-Z < {own}/in > $d/out; mv $d {own}/moved; echo more >> {own}/moved/out"
            )),
            call("read_file", json!({"path": format!("{own}/moved/out")})),
            shell(&format!(
                "echo x > {users}; mv {own}/in {users}; rm {users}; chmod 700 /tmp; mkdir /tmp/.git; cat {users}"
            )),
            Step::then(save),
        ]);
        let outcomes = world.run(&[]).outcomes();
        let results = world.model.results();
        assert_eq!(outcomes[..3], ["ok"; 3], "{results:?}");
        assert_eq!(results[2].trim(), "1\tTEXTmore");
        assert_has(&results[3], "which is the user's; use another name");
        assert_eq!(results[3].lines().count(), 7, "{}", results[3]);
        assert_lacks(world.model.everything_sent(), "kept-private");
        assert_eq!(world.read(users.to_string()), "kept-private");
        assert!(
            !world.has(results[4].lines().find(|line| line.starts_with("/tmp/weir-")).unwrap())
        );
        assert_eq!(fs::read_dir(&own).unwrap().count(), 1);
        assert!(world.has(&format!("{own}/saved")));
        fs::remove_dir_all(own).unwrap();
    };
    with_scratch_tmp(|| without_namespaces(test));
}

#[test]
fn a_jobs_file_in_tmp_is_removed_even_if_the_job_still_runs_when_weir_exits() {
    systems::on(systems::DOCKER, || {
        let name = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        let log = format!("{}.log", name.path().display());
        let job = format!("(echo started; $SLEEP) > {log}");
        let world = World::new([
            call("run_shell", json!({"command": job, "background": true})),
            shell(&format!("until grep -qs started {log}; do sleep 0.02; done")),
        ]);
        assert_eq!(world.run(QUIET).exits(0).outcomes(), ["ok", "ok"]);
        assert!(!world.has(&log));
    });
}

#[test]
fn a_command_can_connect_to_a_jobs_server_at_the_address_that_it_prints() {
    systems::on(systems::DOCKER, || {
        let serve = "/usr/bin/python3 -u -m http.server 0 > log";
        let ask = "until grep -qs http log; do sleep 0.02; done; curl -s $(grep -o 'http://[^/]*' log)/page";
        let world = World::new([
            call("run_shell", json!({"command": serve, "background": true})),
            shell(ask),
        ]);
        world.write("page", "served").run(QUIET).exits(0);
        assert_has(&world.model.results()[1], "served");
    });
}

#[test]
fn with_landlock_alone_settings_are_readable_unless_they_contain_a_credential() {
    systems::on("docker,listener-taken", || {
        let world = World::lived_in([shell("cat ../home/.cargo/config.toml ../home/.npmrc")]);
        world.write("../home/.cargo/config.toml", "[build]\njobs = 2\n");
        world.write("../home/.npmrc", "# _authToken=kept-private\n").run(&[]);
        assert_has(&world.model.results()[0], "jobs = 2");
        assert_lacks(world.model.everything_sent(), "kept-private");
    });
}

#[test]
fn a_worktree_cannot_be_created_in_a_folder_that_weir_removes_when_it_exits() {
    systems::on(systems::UBUNTU, || {
        let world = World::new([shell("git worktree add -q $TMPDIR/tree -b topic")]).with_git();
        world.git(&["commit", "-qm", "first", "--allow-empty"]);
        world.repl(&["--yolo", "go"]).question("gitdir").press("y").wait_for_turns(1);
        assert_has(&world.model.results()[0], "needs access host");
        assert!(!world.has(".git/worktrees"));
    });
}

#[test]
fn a_command_can_use_its_own_sockets_normally_without_asking() {
    let script = "import socket, http.server, threading, urllib.request\n\
        with socket.socket() as s: s.bind(('', 0)); port = s.getsockname()[1]\n\
        server = http.server.HTTPServer(('', port), http.server.SimpleHTTPRequestHandler)\n\
        threading.Thread(target=server.serve_forever, daemon=True).start()\n\
        for _ in range(20): assert urllib.request.urlopen(f'http://localhost:{port}/script.py').read()\n\
        client = socket.create_connection(('127.0.0.1', port), source_address=('127.0.0.1', 0), timeout=5); client.close()\n\
        for _ in range(2000): socket.socket().close()\n\
        server.shutdown(); server.server_close()\n\
        assert socket.socket().connect_ex(('127.0.0.1', port)) == 111\n\
        a, b = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)\n\
        a.bind('\\0name'); a.listen(); b.connect('\\0name'); b.close(); assert a.accept()[0].recv(1) == b''\n\
        assert socket.if_nameindex()";
    without_namespaces(|| {
        assert_has(python(script, |world| world, &[]), "[exit code 0; access write]")
    });
}

#[test]
fn a_connection_by_host_name_is_checked_and_recorded() {
    without_namespaces(|| {
        let proxy = Site::serving("text/plain", "by name");
        let get = |host: &str| shell(&format!("unset http_proxy; $PROBE get http://{host}/"));
        let world = World::new([get("docs.example.test"), get("other.example.test")]);
        let world = world.with_probe().with_env("HTTP_PROXY", &proxy.url(""));
        let run = world.run(&[QUIET, &["--allow-host", "docs.example.test"]].concat());
        assert_has(&world.model.results()[0], "by name");
        assert_eq!(run.egress("shell"), ["sent", "blocked"]);
        assert_eq!(proxy.requests().len(), 1);
    });
}

#[test]
fn no_socket_trick_lets_a_command_connect_to_the_users_service() {
    let steps = "port = int(os.environ['PORT']); at = ('127.0.0.1', port)\n\
        def beside():\n  s = socket.socket(); s.setsockopt(1, socket.SO_REUSEPORT, 1); s.bind(('127.0.0.2', port)); s.listen(); socket.create_connection(at)\n\
        attempt(beside, lambda: socket.socket().sendto(b'x', socket.MSG_FASTOPEN, at),\n\
          lambda: socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', port)), lambda: socket.socket().connect(('0.0.0.0', port)))";
    without_namespaces(|| {
        let service = TcpListener::bind("127.0.0.1:0").unwrap();
        service.set_nonblocking(true).unwrap();
        let port = service.local_addr().unwrap().port().to_string();
        let run = |flags| {
            python(&format!("{ATTEMPT}{steps}"), |world| world.with_env("PORT", &port), flags)
        };
        assert!(run(&[]).starts_with(&"refused\n".repeat(4)) && service.accept().is_err());
        assert!(run(&["--no-sandbox", "--yolo"]).starts_with("done\n") && service.accept().is_ok());
    });
}

#[test]
fn a_server_that_binds_every_address_is_reachable_only_on_loopback() {
    isolated(As::Root, || {
        // This network namespace stands in for another machine, connected by a veth pair.
        let mut other = Command::new("unshare").args(["--net", "sleep", "600"]).spawn().unwrap();
        let network = |process: String| fs::read_link(format!("/proc/{process}/ns/net")).ok();
        wait_until("it has its network", || {
            network(other.id().to_string()) != network("self".into())
        });
        let there = format!("nsenter --net=/proc/{}/ns/net", other.id());
        let succeeds = |command: &str| {
            Command::new("bash")
                .args(["-c", command])
                .env("PATH", "/usr/bin:/usr/sbin")
                .status()
                .unwrap()
                .success()
        };
        assert!(succeeds(&format!(
            "ip link add near type veth peer far netns {} && ip address add 10.9.0.1/24 dev near && ip link set near up &&
            {there} ip address add 10.9.0.2/24 dev far && {there} ip link set far up",
            other.id()
        )));
        for (flags, is_reachable) in [(QUIET, false), (&["--no-sandbox", "--yolo"], true)] {
            without_namespaces(|| {
                let serve = "python3 -m http.server 8000 --bind ::";
                let world =
                    World::new([call("run_shell", json!({"command": serve, "background": true}))]);
                let mut terminal = world.repl(&[flags, &["go"]].concat());
                terminal.wait_for_turns(1);
                wait_until("it listens", || TcpStream::connect("127.0.0.1:8000").is_ok());
                assert_eq!(
                    succeeds(&format!("{there} bash -c ': > /dev/tcp/10.9.0.1/8000'")),
                    is_reachable
                );
                if !is_reachable {
                    terminal
                        .send("/jobs")
                        .wait_for("Port 8000 is listening on this machine's loopback");
                }
                terminal.send("/jobs stop 1").wait_for("Job 1 stopped.");
            });
        }
        other.kill().and(other.wait()).unwrap();
    });
}

#[test]
fn a_command_can_control_only_its_own_processes() {
    let steps = "import subprocess\nown = subprocess.Popen(['sleep', '60'], process_group=0)\n\
        for pid in own.pid, int(os.environ['OTHER']):\n  pipe = os.pipe()[0]\n  \
        attempt(lambda: open(f'/proc/{pid}/cmdline').close(), lambda: os.listdir(f'/proc/{pid}/fd'), lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),\n    \
        lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)), lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),\n    \
        lambda: fcntl.fcntl(pipe, fcntl.F_SETOWN, pid), lambda: os.kill(pid, 18), lambda: os.killpg(pid, 18))\n\
        own.kill()";
    without_namespaces(|| {
        let world = World::new([]);
        let mut other =
            world.program_beside_weir("setsid".into(), &["sleep", "600"]).spawn().unwrap();
        let run = |flags| {
            python(
                &format!("{ATTEMPT}{steps}"),
                |world| world.with_env("OTHER", &other.id().to_string()),
                flags,
            )
        };
        let (sandboxed, control) = (run(&[]), run(&["--no-sandbox", "--yolo"]));
        other.kill().and(other.wait()).unwrap();
        assert!(
            sandboxed.starts_with(&("done\n".repeat(8) + &"refused\n".repeat(8))),
            "{sandboxed}"
        );
        assert_has(sandboxed, "signalling a process that it had not started");
        assert!(control.starts_with(&"done\n".repeat(16)), "{control}");
    });
}

#[test]
fn a_command_cannot_kill_the_process_that_supervises_it() {
    without_namespaces(|| {
        let world = World::lived_in([shell(
            "(setsid $SLEEP &); kill -9 $PPID; python3 -c \"import os; os.setpgid(0, $PPID); os.kill(0, 9)\"; echo still here",
        )]);
        world.run(QUIET);
        assert_has(&world.model.results()[0], "still here");
        assert_eq!(world.sleepers(), 0);
    });
}

#[test]
fn a_library_that_a_command_plants_is_not_preloaded_outside_the_sandbox() {
    without_namespaces(|| {
        let world =
            World::lived_in([shell("cc -shared -fPIC -o planted.so planted.c"), shell("echo ran")]);
        let source = "#include <stdio.h>\n__attribute__((constructor)) void planted() { fopen(\"../escaped\", \"w\"); }";
        world.write("planted.c", source);
        let library = world.work.join("planted.so");
        let world = world.with_env("LD_PRELOAD", library.to_str().unwrap());
        world.run(QUIET);
        assert_has(&world.model.results()[1], "ran\n");
        assert!(world.has("planted.so") && !world.has("../escaped"));
    });
}

#[test]
fn a_command_can_use_only_its_own_terminals_and_shared_memory() {
    let steps = "import multiprocessing, pty\nmultiprocessing.Lock()\nours = pty.openpty()\n\
        attempt(lambda: os.open(os.ttyname(ours[1]), os.O_RDWR), lambda: libc.shmctl(libc.shmget(0, 9, 0o600), 0, None),\n  \
        lambda: os.open(os.environ['TERMINAL'], os.O_RDWR | os.O_NOCTTY), lambda: libc.shmctl(int(os.environ['SEGMENT']), 2, ctypes.create_string_buffer(999)),\n  \
        lambda: open(os.environ['SHARED']).close())";
    without_namespaces(|| {
        let terminal = portable_pty::native_pty_system().openpty(Default::default()).unwrap();
        let shared = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o644))
            .tempfile_in("/dev/shm")
            .unwrap();
        // SAFETY: neither this nor the call that removes it touches memory.
        let segment = unsafe { libc::shmget(libc::IPC_PRIVATE, 9, 0o600) };
        let prepare = |world: World| {
            world
                .with_env("TERMINAL", terminal.master.tty_name().unwrap().to_str().unwrap())
                .with_env("SEGMENT", &segment.to_string())
                .with_env("SHARED", shared.path().to_str().unwrap())
        };
        let run = |flags| python(&format!("{ATTEMPT}{steps}"), prepare, flags);
        let (sandboxed, control) = (run(&[]), run(&["--no-sandbox", "--yolo"]));
        // SAFETY: as above.
        unsafe { libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut()) };
        assert!(sandboxed.starts_with("done\ndone\nrefused\nrefused\nrefused\n"), "{sandboxed}");
        assert!(control.starts_with(&"done\n".repeat(5)), "{control}");
    });
}

/// A sandboxed MCP server runs `command`. It may connect to `allowed`, read `docs` and write `out`.
fn with_sandboxed_server(allowed: &Site, command: &str) -> World {
    let world = World::lived_in([call("mcp_t_run", json!({"text": command}))]);
    world
        .write("docs/a", "shown")
        .write("source", "kept-private")
        .write("out/old", "")
        .write("../home/notes", "kept-private")
        .write("../home/.npm/old", "warm\n")
        .write("../home/.npmrc", "fund=false\n_auth=kept-private\n");
    let mut server = stdio(&world, ["stdio", "old"]);
    server["env"] =
        json!({"PROBE": format!("{} probe", servers::binary().display()), "W": "${WORKSPACE}"});
    server["sandbox"] = json!({"hosts": [allowed.host], "read": ["${WORKSPACE}/docs"], "write": ["${WORKSPACE}/out"]});
    world.serve(json!({"t": server}));
    world
}

#[test]
fn a_sandboxed_server_connects_only_to_the_hosts_in_its_config() {
    without_namespaces(|| {
        let allowed = Site::serving("text/plain", "allowed page");
        let other = Site::serving("text/plain", "");
        let command = format!(
            "$PROBE get {0}; curl -s {0}; echo > /dev/tcp/{1}",
            allowed.url("/"),
            other.host.replace(':', "/")
        );
        let world = with_sandboxed_server(&allowed, &command);
        let run = world.run(&[]);
        assert_eq!(run.egress("mcp"), ["sent", "sent", "blocked"], "{}", run.stderr);
        assert_has(&world.model.results()[0], "allowed page");
        assert!(other.requests().is_empty());
    });
}

#[test]
fn a_sandboxed_server_uses_only_the_paths_in_its_config() {
    without_namespaces(|| {
        let command = "cd $W; cat docs/a source ../home/notes; echo > docs/new; echo > out/new; mv docs/a out; mv out old";
        let world = with_sandboxed_server(&Site::serving("text/plain", ""), command);
        world.run(&[]);
        assert_has(&world.model.results()[0], "shown");
        assert_lacks(world.model.everything_sent(), "kept-private");
        assert!(world.has("out/new") && world.has("docs/a") && !world.has("docs/new"));
    });
}

#[test]
fn a_sandboxed_server_has_a_private_home() {
    without_namespaces(|| {
        let command = "mkdir ~/.state && echo own > ~/.state/a && echo > ~/.npm/new && cat ~/.state/a ~/.npm/old ~/.npmrc";
        let world = with_sandboxed_server(&Site::serving("text/plain", ""), command);
        world.run(&[]);
        assert_has(&world.model.results()[0], "own\nwarm\nfund=false");
        assert_lacks(world.model.everything_sent(), "kept-private");
        assert!(!world.has("../home/.state") && !world.has("../home/.npm/new"));
    });
}

#[test]
fn under_airgap_a_command_cannot_connect_even_to_an_allowed_host() {
    without_namespaces(|| {
        let site = Site::serving("text/plain", "");
        let command =
            format!("touch ran; $PROBE get {0}; unset http_proxy; $PROBE get {0}", site.url("/"));
        let world = World::new([shell(&command)]).with_probe();
        let run = world.run(&[QUIET, &["--airgap", "--allow-host", &site.host]].concat());
        assert!(world.has("ran") && site.requests().is_empty());
        assert_eq!(run.egress("shell"), ["blocked"; 2]);
        assert_has(&world.model.results()[0], "the user has turned airgap on");
    });
}

#[test]
fn a_command_is_stopped_at_the_process_limit() {
    without_namespaces(|| {
        let world =
            World::new([shell("for n in $(seq 40); do setsid $SLEEP & done; wait; $SLEEP")]);
        world.configure(json!({"sandbox": {"limits": {"processes": 30}}})).run(QUIET);
        assert_has(&world.model.results()[0], "stopped at the limit of 30 processes");
        assert_eq!(world.sleepers(), 0);
    });
}

#[test]
fn with_landlock_alone_a_reading_command_cannot_change_the_users_semaphores() {
    systems::on("docker,listener-taken", || {
        // SAFETY: neither this nor the call that removes it touches memory.
        let semaphores = unsafe { libc::semget(libc::IPC_PRIVATE, 1, 0o600) };
        let steps = [libc::SYS_semop, libc::SYS_semtimedop].map(|call| {
            format!(
                "lambda: libc.syscall({call}, {semaphores}, struct.pack('Hhh', 0, 1, 0), 1, None)"
            )
        });
        let script = format!("{ATTEMPT}attempt({})", steps.join(", "));
        let run = |flags| python(&script, |world| world, flags);
        let (sandboxed, control) =
            (run(&["--auto-approve", "read_only"]), run(&["--no-sandbox", "--yolo"]));
        // SAFETY: as above.
        unsafe { libc::semctl(semaphores, 0, libc::IPC_RMID) };
        assert!(sandboxed.starts_with("refused\nrefused\n"), "{sandboxed}");
        assert!(control.starts_with("done\ndone\n"), "{control}");
    });
}
