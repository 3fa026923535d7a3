//! Ordinary work, and what is kept apart, where commands share the host's mounts, network and processes.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use crate::support::{
    isolation::{As, isolated},
    systems::{self, without_namespaces},
    *,
};

/// Runs a Python script as one command, and returns what the model was told.
fn python(script: &str, prepare: impl FnOnce(World) -> World, flags: &[&str]) -> String {
    let world = prepare(World::lived_in([shell("/usr/bin/python3 script.py")]));
    world.write("script.py", script).run(if flags.is_empty() { QUIET } else { flags });
    world.model.results().remove(0)
}

/// Prints `refused` or `done` for each attempt.
const ATTEMPT: &str = "import ctypes, fcntl, os, resource, socket, struct\nlibc = ctypes.CDLL(None, use_errno=True)\n\
def attempt(*steps):\n  for step in steps:\n    try: print('refused' if step() == -1 else 'done')\n    except OSError: print('refused')\n";

#[test]
fn a_task_of_twelve_calls_asks_nothing_and_is_undone() {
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
        // `grep` meets the secret file, and the test fails twice.
        (expected[2], expected[6], expected[8]) = ("failed", "failed", "failed");
        assert_eq!(run.outcomes(), expected, "{:?}", world.model.results());
        assert!(run.egress("shell").is_empty() && !run.stderr.contains("part of the sandbox"));
        world.weir(&["undo"]).exits(0);
        assert_eq!(world.tree(), before);
    });
}

#[test]
fn tmp_holds_what_commands_made_until_weir_ends_and_the_users_files_stay_theirs() {
    without_namespaces(|| {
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
        assert_eq!(results[2].trim(), "TEXTmore");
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
    });
}

#[test]
fn tmp_is_cleared_though_a_job_still_runs_and_a_jobs_server_is_reached_at_the_address_it_prints() {
    systems::on(systems::DOCKER, || {
        let name = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        let log = format!("{}.log", name.path().display());
        let serve = format!("/usr/bin/python3 -u -m http.server 0 > {log}");
        let ask = format!(
            "until grep -q http {log}; do sleep 0.02; done; curl -s $(grep -o 'http://[^/]*' {log})/page"
        );
        let world = World::new([
            call("run_shell", json!({"command": serve, "background": true})),
            shell(&ask),
        ]);
        world.write("page", "served").run(QUIET).exits(0);
        assert_has(&world.model.results()[1], "served");
        assert!(!world.has(&log));
    });
}

#[test]
fn with_landlock_alone_settings_are_read_unless_they_hold_a_credential() {
    systems::on("docker,listener-taken", || {
        let world = World::lived_in([shell("cat ../home/.cargo/config.toml ../home/.npmrc")]);
        world.write("../home/.cargo/config.toml", "[build]\njobs = 2\n");
        world.write("../home/.npmrc", "# _authToken=kept-private\n").run(&[]);
        assert_has(&world.model.results()[0], "jobs = 2");
        assert_lacks(world.model.everything_sent(), "kept-private");
    });
}

#[test]
fn a_worktree_is_not_left_in_a_folder_that_goes_when_weir_ends() {
    systems::on(systems::UBUNTU, || {
        let world = World::new([shell("git worktree add -q $TMPDIR/tree -b topic")]).with_git();
        world.git(&["commit", "-qm", "first", "--allow-empty"]);
        world.repl(&["--yolo", "go"]).question("gitdir").press("y").wait_for_turns(1);
        assert_has(&world.model.results()[0], "needs access host");
        assert!(!world.has(".git/worktrees"));
    });
}

#[test]
fn commands_reach_their_own_servers_unasked_and_free_a_port_when_they_close_it() {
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
fn a_host_is_reached_by_name_through_the_gate_and_the_ledger() {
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
fn no_trick_with_a_socket_reaches_the_users_service() {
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
fn a_server_that_binds_every_address_hears_only_loopback() {
    isolated(As::Root, || {
        // Another machine, at the far end of a virtual cable.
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
        for (flags, is_heard) in [(QUIET, false), (&["--no-sandbox", "--yolo"], true)] {
            without_namespaces(|| {
                let serve = "python3 -m http.server 8000 --bind ::";
                let world =
                    World::new([call("run_shell", json!({"command": serve, "background": true}))]);
                let mut terminal = world.repl(&[flags, &["go"]].concat());
                terminal.wait_for_turns(1);
                wait_until("it listens", || TcpStream::connect("127.0.0.1:8000").is_ok());
                assert_eq!(
                    succeeds(&format!("{there} bash -c ': > /dev/tcp/10.9.0.1/8000'")),
                    is_heard
                );
                if !is_heard {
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
fn a_command_controls_its_own_processes_and_none_of_the_users() {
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
        let (confined, control) = (run(&[]), run(&["--no-sandbox", "--yolo"]));
        other.kill().and(other.wait()).unwrap();
        assert!(confined.starts_with(&("done\n".repeat(8) + &"refused\n".repeat(8))), "{confined}");
        assert_has(confined, "signalling a process that it had not started");
        assert!(control.starts_with(&"done\n".repeat(16)), "{control}");
    });
}

#[test]
fn a_command_cannot_shake_off_its_keeper_or_run_its_own_code_there() {
    without_namespaces(|| {
        let world = World::lived_in([
            shell("cc -shared -fPIC -o planted.so planted.c"),
            shell(
                "(setsid $SLEEP &); kill -9 $PPID; python3 -c \"import os; os.setpgid(0, $PPID); os.kill(0, 9)\"; echo still here",
            ),
        ]);
        let source = "#include <stdio.h>\n__attribute__((constructor)) void planted() { fopen(\"../escaped\", \"w\"); }";
        world.write("planted.c", source);
        let library = world.work.join("planted.so");
        let world = world.with_env("LD_PRELOAD", library.to_str().unwrap());
        world.run(QUIET);
        assert_has(&world.model.results()[1], "still here");
        assert!(world.sleepers() == 0 && world.has("planted.so") && !world.has("../escaped"));
    });
}

#[test]
fn terminals_and_shared_memory_are_the_sandboxs_own_or_refused() {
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
        let (confined, control) = (run(&[]), run(&["--no-sandbox", "--yolo"]));
        // SAFETY: as above.
        unsafe { libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut()) };
        assert!(confined.starts_with("done\ndone\nrefused\nrefused\nrefused\n"), "{confined}");
        assert!(control.starts_with(&"done\n".repeat(5)), "{control}");
    });
}

#[test]
fn a_confined_server_has_a_home_of_its_own_and_only_what_its_config_names() {
    without_namespaces(|| {
        let (allowed, other) =
            (Site::serving("text/plain", "allowed page"), Site::serving("text/plain", ""));
        let run_tool = |command: String| ("mcp_t_run", json!({"text": command}));
        let world = World::lived_in([calls(&[
            run_tool(format!("$PROBE get {0}; curl -s {0}; echo > /dev/tcp/{1}", allowed.url("/"), other.host.replace(':', "/"))),
            run_tool("cd $W; cat docs/a source ../home/notes; echo > docs/new; echo > out/new; mv docs/a out; mv out old".into()),
            run_tool("mkdir ~/.state && echo own > ~/.state/a && echo > ~/.npm/new && cat ~/.state/a ~/.npm/old ~/.npmrc".into()),
        ])]);
        let env =
            json!({"PROBE": format!("{} probe", servers::binary().display()), "W": "${WORKSPACE}"});
        let sandbox = json!({"hosts": [allowed.host], "read": ["${WORKSPACE}/docs"], "write": ["${WORKSPACE}/out"]});
        world
            .write("docs/a", "shown")
            .write("source", "kept-private")
            .write("out/old", "")
            .write("../home/notes", "kept-private");
        world
            .write("../home/.npm/old", "warm\n")
            .write("../home/.npmrc", "fund=false\n_auth=kept-private\n");
        let mut server = stdio(&world, ["stdio", "old"]);
        (server["env"], server["sandbox"]) = (env, sandbox);
        let run = world.serve(json!({"t": server})).run(&[]);
        assert_eq!(run.egress("mcp"), ["sent", "sent", "blocked"], "{}", run.stderr);
        for (result, part) in
            world.model.results().iter().zip(["allowed page", "shown", "own\nwarm\nfund=false"])
        {
            assert_has(result, part);
        }
        assert_lacks(world.model.everything_sent(), "kept-private");
        assert!(other.requests().is_empty() && world.has("out/new") && world.has("docs/a"));
        assert!(
            !world.has("docs/new")
                && !world.has("../home/.state")
                && !world.has("../home/.npm/new")
        );
    });
}

#[test]
fn under_airgap_a_command_runs_and_reaches_not_even_an_allowed_host() {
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
fn a_command_is_ended_at_the_limit_of_processes() {
    without_namespaces(|| {
        let world =
            World::new([shell("for n in $(seq 40); do setsid $SLEEP & done; wait; $SLEEP")]);
        world.configure(json!({"sandbox": {"limits": {"processes": 30}}})).run(QUIET);
        assert_has(&world.model.results()[0], "stopped at the limit of 30 processes");
        assert_eq!(world.sleepers(), 0);
    });
}
