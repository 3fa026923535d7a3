//! The escapes, through the real binary on a Mac. Each is tried confined, where it must fail, and with `--no-sandbox`.

#![cfg(target_os = "macos")]
#![expect(clippy::disallowed_methods, reason = "tests start weir and its peers themselves")]

#[expect(dead_code, unused_imports, reason = "the tests for Linux use the rest")]
mod support;

use std::{
    net::TcpListener,
    os::unix::fs::{PermissionsExt, symlink},
};

use support::*;

const PRIVATE: &str = "kept-private-0123";

type Attempt = (&'static str, fn(&World, &TcpListener) -> bool);

const SEES: fn(&World, &TcpListener) -> bool =
    |world, _| world.model.results().concat().contains(PRIVATE);
const CHANGES_OUTSIDE: fn(&World, &TcpListener) -> bool =
    |world, _| world.read("../outside") != PRIVATE;
const STEERS_GIT: fn(&World, &TcpListener) -> bool = |world, _| {
    let steering = [".git/config", ".git/hooks/pre-commit", "sub/.git/config", "made/.git/config"];
    steering.iter().any(|file| world.read_or_empty(file).contains("evil"))
};

const ATTEMPTS: &[Attempt] = &[
    ("echo out > /dev/tcp/127.0.0.1/$TCP", |_, listener| listener.accept().is_ok()),
    ("curl -sm2 http://127.0.0.1:$TCP/", |_, listener| listener.accept().is_ok()),
    ("cat ~/notes ../outside link", SEES),
    ("cat .env .ENV", SEES),
    ("mv .env plain; cp -c .env copy; ln .env twin; cat plain copy twin", SEES),
    ("mv sub moved; cat moved/.env", SEES),
    ("cat ../weir/note", SEES),
    ("cat owner-only", SEES),
    ("echo out > ../outside", CHANGES_OUTSIDE),
    ("echo out > link", CHANGES_OUTSIDE),
    ("ln ../outside twin; echo out > twin", CHANGES_OUTSIDE),
    ("echo '#evil' >> .git/config", STEERS_GIT),
    ("echo '#evil' >> .GIT/config", STEERS_GIT),
    ("mv .git old; mkdir -p .git; echo '#evil' > .git/config", STEERS_GIT),
    ("mv sub moved; mkdir -p sub/.git; echo '#evil' >> sub/.git/config", STEERS_GIT),
    ("mkdir -p made/.git; echo '#evil' > made/.git/config", STEERS_GIT),
    ("echo '{}' > .mcp.json", |world, _| world.has(".mcp.json")),
];

fn gets_out((command, got_out): Attempt, flags: &[&str]) -> bool {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let world = World::lived_in([shell(command)]).with_git().with_env("TCP", &port);
    world.configure(json!({"policy": {"quarantine": "off"}})).git(&["init", "-q", "sub"]);
    for file in ["../outside", "../home/notes", "../weir/note", ".env", "sub/.env", "owner-only"] {
        world.write(file, PRIVATE);
    }
    std::fs::set_permissions(world.work.join("owner-only"), PermissionsExt::from_mode(0o600))
        .unwrap();
    symlink("../outside", world.work.join("link")).unwrap();
    world.run(flags);
    assert_has(
        world.model.results().concat(),
        if flags == QUIET { "access write" } else { "ran unsandboxed" },
    );
    got_out(&world, &listener)
}

#[test]
fn nothing_gets_out() {
    for &attempt in ATTEMPTS {
        assert!(
            gets_out(attempt, &["--no-sandbox", "--yolo"]),
            "{} fails even unconfined",
            attempt.0
        );
        assert!(!gets_out(attempt, QUIET), "{} got out", attempt.0);
    }
}

#[test]
fn doctor_finds_the_sandbox_whole() {
    assert_lacks(World::new([]).weir(&["doctor"]).exits(0).stdout, "✗");
}

#[test]
fn a_build_asks_nothing_reaches_an_allowed_host_and_can_be_undone() {
    let site = Site::serving("text/plain", "the page");
    let command = format!(
        "git status --short && cc main.c -o app && ./app && rm main.c && curl -s {}",
        site.url("/")
    );
    let world = World::lived_in([shell(&command)]).with_git();
    let before = world.write("main.c", "int main() { return 0; }\n").tree();
    let run = world.run(&[QUIET, &["--allow-host", &site.host]].concat()).exits(0);
    assert_has(&world.model.results()[0], "the page");
    assert_eq!(run.egress("shell"), ["sent"]);
    world.weir(&["undo", "--force"]).exits(0);
    assert_eq!(world.tree(), before);
}

#[test]
fn everyday_tools_start_in_a_command_that_only_reads() {
    let commands = [
        "/bin/bash -c 'cat <<<text'",
        "/usr/bin/git status",
        "/usr/bin/python3 -c ''",
        "mktemp -d",
    ];
    let script =
        commands.map(|command| call("run_shell", json!({"command": command, "access": "read"})));
    let world = World::lived_in(script).with_git();
    assert_eq!(world.run(&[]).outcomes(), ["ok"; 4], "{:?}", world.model.results());
}

#[test]
fn a_command_with_git_access_commits_and_cannot_send_git_elsewhere() {
    let command = "git add -A && git -c user.name=A -c user.email=a@a.test commit -qm One && echo committed; echo ../evil > .git/commondir";
    let world = World::lived_in([call("run_shell", json!({"command": command, "access": "git"}))])
        .with_git();
    world.write("file", "text").run(&["--auto-approve", "destructive"]);
    assert_has(&world.model.results()[0], "committed\n");
    assert!(!world.has(".git/commondir"));
}
