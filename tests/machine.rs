//! A sandboxed command sees the user's real machine. Where it is blocked, the model is told why.

use std::{fs, os::unix::fs::symlink};

use crate::support::{
    isolation::{As, isolated},
    *,
};

const SCRIPT_THAT_READS_ITS_OWN_INSTALLATION: &str =
    "cat \"$(dirname \"$(realpath \"$0\")\")/../src/std\"";

fn with_needs(command: &str, needs: &[&str]) -> Step {
    call("run_shell", json!({"command": command, "needs": needs}))
}

#[test]
fn a_withheld_path_is_visible_but_unreadable_and_the_model_learns_how_to_ask() {
    for world in [World::new, World::lived_in] {
        let look =
            "test -f ~/lib/a && echo present; cat ~/lib/a; ls ~/lib; ls ~; cat ~/.ssh/config; true";
        let world = world(vec![shell(look), say("done"), shell("cat ~/lib/a")]);
        world.write("../home/lib/a", "private text").write("../home/.ssh/config", "private text");
        world.write("../home/private-name", "").run(QUIET).exits(0);
        let told = &world.model.results()[0];
        assert_eq!(
            (told.matches("Permission denied").count(), told.contains("present\n")),
            (4, true),
            "{told}"
        );
        assert_has(
            told,
            "reading ~/lib, outside the workspace. If it needs that, run it again with needs [\"read ~/lib\"]",
        );
        assert_has(told, "secret files were withheld from it: ~/.ssh/config");
        assert_has(world.run(QUIET).exits(3).stderr, "`weir policy allow read ");
        assert_lacks(world.model.everything_sent(), "private");
    }
}

#[test]
fn one_approval_lets_a_waiting_command_read_a_folder_except_its_secret_files() {
    let first = shell("echo once >> /tmp/runs; cat ~/lib/src/a ~/lib/b ~/lib/.env /tmp/runs");
    let world = World::lived_in([first, shell("cat ~/lib/b")]);
    world.write("../home/lib/pyproject.toml", "").write("../home/lib/.env", "private text");
    world.write("../home/lib/src/a", "A\n").write("../home/lib/b", "B\n");
    world.repl(&["go"]).question("~/lib, except its secret files").press("y").wait_for_turns(1);
    let results = world.model.results();
    assert!(results[0].starts_with("A\nB\ncat: ") && results[1].starts_with("B\n"), "{results:?}");
    assert_has(&results[0], "Permission denied\nonce\n[");
}

#[test]
fn one_approval_covers_all_that_a_command_needs_for_that_command_only() {
    let site = Site::serving("text/plain", "from the service");
    let port = site.host.rsplit(':').next().unwrap();
    let command = format!("cat ~/sdk/a .env; echo ${{#DB_PASSWORD}}; curl -s localhost:{port}");
    let needs = ["read ~/sdk", "read .env", "env DB_PASSWORD", &format!("host localhost:{port}")];
    let world = World::lived_in([
        with_needs(&command, &needs),
        shell("cat .env; echo ${#DB_PASSWORD}; false"),
    ])
    .with_env("DB_PASSWORD", "Made7up9value");
    world
        .write("../home/sdk/a", "from the kit\n")
        .write(".env", "MODE=test\nSESSION=q8Zr41LmXw92Tb\n");
    let mut terminal = world.repl(&["--auto-approve", "side_effecting", "go"]);
    let question = terminal.question("DB_PASSWORD").screen();
    assert!(["home/sdk", ".env", port].iter().all(|part| question.contains(part)), "{question}");
    terminal.press("y").wait_for_turns(1);
    let results = world.model.results();
    assert_has(&results[0], "from the kit\nMODE=test\nSESSION=[masked:");
    assert_has(&results[0], "\n13\nfrom the service");
    assert_has(&results[1], "Permission denied\n0\n");
    assert_has(&results[1], "needs [\"env DB_PASSWORD\"]");
}

#[test]
fn a_denied_or_invalid_need_fails_without_asking() {
    let needs = [
        "read ~/denied",
        "read ../weir",
        "env MODEL_KEY",
        "env ABSENT",
        "write ~/x",
        "host *.test",
        "sudo",
    ];
    let world = World::new(needs.map(|need| with_needs("touch ran", &[need])));
    world.write("../home/denied/a", "").weir(&["policy", "deny", "read", "~/denied"]).exits(0);
    assert_eq!(world.run(QUIET).outcomes(), [&["refused"; 2][..], &["failed"; 5]].concat());
    assert!(!world.has("ran"));
}

#[test]
fn rules_give_commands_a_folder_and_an_environment_variable() {
    let world = World::lived_in([shell("~/lib/run; echo ${#DB_PASSWORD}")])
        .with_env("DB_PASSWORD", "Made7up9value");
    world.write_script("../home/lib/run", "echo ran");
    world.weir(&["policy", "allow", "read", "~/lib"]).exits(0);
    world.weir(&["policy", "allow", "env", "DB_PASSWORD"]).exits(0);
    world.run(QUIET).exits(0);
    assert_has(&world.model.results()[0], "ran\n13\n");
}

#[test]
fn installed_software_is_found_through_the_path_symlinks_and_environment_variables() {
    let world = World::lived_in([shell("one; two; $GOROOT/bin/three; .venv/bin/python")]);
    for (prefix, name) in [
        ("kits/one", "one"),
        ("apps/two-1.2", "two"),
        ("odd/go", "three"),
        ("pythons/3", "python3"),
    ] {
        world.write_script(
            format!("../home/{prefix}/bin/{name}"),
            SCRIPT_THAT_READS_ITS_OWN_INSTALLATION,
        );
        world.write(format!("../home/{prefix}/lib/python3/os.py"), "");
        world.write(format!("../home/{prefix}/src/std"), format!("{name}\n"));
    }
    let home = world.write("../home/bin/x", "").write(".venv/bin/x", "").top.join("home");
    symlink(home.join("apps/two-1.2/bin/two"), home.join("bin/two")).unwrap();
    symlink(home.join("pythons/3/bin/python3"), world.work.join(".venv/bin/python")).unwrap();
    let path = format!("{0}/kits/one/bin:{0}/bin:/usr/bin:/bin", home.display());
    let world =
        world.with_env("PATH", &path).with_env("GOROOT", home.join("odd/go").to_str().unwrap());
    world.run(&[]).exits(0);
    assert_eq!(world.model.results()[0], "one\ntwo\nthree\npython3\n[exit code 0; access read]");
}

#[test]
fn a_folder_on_the_path_does_not_expose_the_documents_or_project_around_it() {
    let world = World::lived_in([shell("cat ~/Documents/a ~/other/a ~/notes/a")]);
    for file in [
        "Documents/bin/x",
        "Documents/a",
        "other/bin/x",
        "other/lib/x",
        "other/.git/HEAD",
        "other/a",
        "notes/a",
    ] {
        world.write(format!("../home/{file}"), "private text");
    }
    let home = world.write_script("../home/notes/tool", "").top.join("home");
    symlink(home.join("notes/tool"), home.join("Documents/bin/tool")).unwrap();
    let world = world.with_env(
        "PATH",
        &format!("{0}/Documents/bin:{0}/other/bin:/usr/bin:/bin", home.display()),
    );
    world.run(QUIET).exits(3);
    assert_eq!(world.model.results()[0].matches("Permission denied").count(), 3);
}

#[test]
fn a_withheld_program_is_not_started_even_as_an_interpreter() {
    let build =
        "echo 'int main() {}' | cc -xc - -o a.out -Wl,--dynamic-linker=$HOME/private/loader";
    let world = World::lived_in([shell(&format!(
        "~/private/echo ran-$((1+1)); {build} && ./a.out; echo code $?"
    ))]);
    let private = world.write("../home/private/x", "").top.join("home/private");
    fs::copy("/bin/echo", private.join("echo")).unwrap();
    let libraries = world.program("ldd", &["/bin/echo"]).output().unwrap().stdout;
    let libraries = String::from_utf8(libraries).unwrap();
    let loader =
        libraries.split_whitespace().find(|word| word.starts_with('/') && word.contains("/ld-"));
    fs::copy(loader.unwrap(), private.join("loader")).unwrap();
    world.run(QUIET);
    assert_lacks(&world.model.results()[0], "ran-2");
    assert_has(&world.model.results()[0], "code 126");
}

#[test]
fn each_command_sees_what_the_user_has_changed_in_their_home() {
    let (sender, top) = std::sync::mpsc::channel::<std::path::PathBuf>();
    let look = "cat ~/.cargo/old ~/.cargo/new";
    let install = Step::then(move |_| {
        let cargo = top.recv().unwrap().join("home/.cargo");
        fs::write(cargo.join("draft"), "replaced ").unwrap();
        fs::rename(cargo.join("draft"), cargo.join("old")).unwrap();
        fs::write(cargo.join("new"), "installed").unwrap();
        shell(&format!("{look} "))
    });
    let world = World::lived_in([shell(look), install]);
    sender.send(world.top.clone()).unwrap();
    world.write("../home/.cargo/old", "first").run(QUIET).exits(0);
    assert_has(&world.model.results()[1], "replaced installed");
}

fn with_home_files(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::lived_in(script);
    world.write("../home/.bashrc", "").write("../home/notes/a", "");
    world
}

#[test]
fn a_write_to_the_users_own_files_fails_visibly() {
    let attempts = [
        "echo x >> ~/.bashrc",
        "rm ~/notes/a",
        "touch ~/notes/b",
        "mv ~/notes ~/.cache/n",
        "git config --global a.b c",
    ];
    let world = with_home_files(attempts.map(shell));
    assert_eq!(world.run(QUIET).outcomes(), ["failed"; 5]);
    assert_has(&world.model.results()[0], "~/.bashrc, which is outside the workspace");
}

#[test]
fn the_model_is_told_that_new_files_in_the_home_folder_are_only_in_the_private_layer() {
    let world = with_home_files([shell("echo x > ~/report; mkdir -p ~/.config/app ~/.cache/app")]);
    assert_eq!(world.run(QUIET).outcomes(), ["ok"]);
    assert_has(
        &world.model.results()[0],
        "made ~/.config/app, ~/report only in the sandbox's private layer",
    );
}

#[test]
fn caches_work_in_a_home_that_has_a_mount_inside_it() {
    isolated(As::Root, || {
        let world = World::lived_in([shell(
            "echo own > ~/.cargo/new && mkdir ~/.cache/tool && cat ~/.cargo/*",
        )]);
        let mounted = world.write("../home/drive/x", "").top.join("home/drive");
        world.write("../home/.cargo/old", "real\n").write("../home/.cache/x", "");
        rustix::mount::mount_bind(&mounted, &mounted).unwrap();
        world.run(QUIET).exits(0);
        rustix::mount::unmount(&mounted, rustix::mount::UnmountFlags::DETACH).unwrap();
        assert_eq!(world.model.results()[0], "own\nreal\n[exit code 0; access write]");
        assert!(!world.has("../home/.cargo/new"));
    });
}

#[test]
fn the_file_tools_and_commands_share_a_private_tmp_on_disk() {
    let users = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    let (own, users) = (format!("{}-own", users.path().display()), users.path().display());
    let world = World::lived_in([
        call("write_file", json!({"path": format!("{own}/in"), "content": "text"})),
        shell(&format!(
            "tr a-z A-Z < {own}/in > {own}/out; ln -s ~/a {own}/link; stat -fc %T /tmp; cat {users}; true"
        )),
        call("read_file", json!({"path": format!("{own}/out")})),
        call("read_file", json!({"path": format!("{own}/link")})),
        call("run_shell", json!({"command": format!("cat {own}/out"), "access": "host"})),
    ]);
    assert_eq!(
        world.write("../home/a", "private").run(&[]).outcomes(),
        ["ok", "ok", "ok", "denied", "failed"]
    );
    let results = world.model.results();
    let disk = world.program("stat", &["-fc", "%T", "../weir"]).output().unwrap().stdout;
    assert!(results[1].as_bytes().starts_with(&disk), "{}", results[1]);
    assert_has(&results[1], &format!("{users} is in the user's"));
    assert_eq!(results[2], "1\tTEXT");
    assert_has(&results[4], "outside the sandbox, name it as ");
    assert!(!std::path::Path::new(&own).exists());
    assert!(world.state_files("projects").iter().all(|file| !file.ends_with("out")));
}

#[test]
fn a_service_on_localhost_is_reachable_only_once_it_is_allowed() {
    isolated(As::OrdinaryUser, || {
        let site = Site::serving("text/plain", "from the service");
        let port = site.host.rsplit(':').next().unwrap();
        let fetch = || [shell(&format!("curl -s 127.0.0.1:{port}; true")), say("done")];
        let world = World::new([fetch(), fetch(), fetch()].into_iter().flatten());
        assert_has(world.run(QUIET).exits(3).stderr, &format!("--allow-host localhost:{port}"));
        assert_has(&world.model.results()[0], &format!("needs [\"host localhost:{port}\"]"));
        assert_eq!(site.request_count(), 0);
        for name in ["localhost", "127.0.0.1"] {
            let run =
                world.run(&[QUIET, &["--allow-host", &format!("{name}:{port}")]].concat()).exits(0);
            assert_has(&world.model.results()[0], "from the service");
            assert_eq!(run.egress("shell"), ["sent"]);
        }
    });
}

#[test]
fn a_closed_port_on_localhost_refuses_connections_as_it_does_outside_the_sandbox() {
    isolated(As::OrdinaryUser, || {
        let world = World::new([shell(": > /dev/tcp/127.0.0.1/9; true")]);
        world.run(QUIET).exits(0);
        assert_has(&world.model.results()[0], "Connection refused");
    });
}

#[test]
fn a_program_that_ignores_the_proxy_reaches_an_allowed_host_and_no_other() {
    isolated(As::OrdinaryUser, || {
        let users_proxy = Site::serving("text/plain", "from the mirror");
        let fetch = |host: &str| shell(&format!("curl -s --noproxy '*' http://{host}/a.jar"));
        let world = World::new([fetch("mirror.test"), fetch("other.test")])
            .with_env("HTTP_PROXY", &users_proxy.url(""));
        let run = world.run(&[QUIET, &["--allow-host", "mirror.test"]].concat()).exits(3);
        assert_eq!(run.egress("shell"), ["sent", "blocked"]);
        assert_has(&world.model.results()[0], "from the mirror");
        assert_eq!(
            Vec::from_iter(users_proxy.requests().into_iter().map(|request| request.target)),
            ["http://mirror.test/a.jar"]
        );
    });
}

#[test]
fn the_model_is_told_what_was_withheld_from_a_job() {
    let job = call("run_shell", json!({"command": "cat .env", "background": true}));
    let world = World::new([job, call("job", json!({"action": "read", "id": 1, "wait": 20}))]);
    world.write(".env", "A=1").run(QUIET);
    assert_eq!(world.model.results().concat().matches("withheld from it: .env").count(), 1);
}

#[test]
fn a_runaway_command_is_stopped_at_a_resource_limit() {
    let world = World::new([
        shell("for n in $(seq 60); do $SLEEP & done; wait"),
        shell("head -c 300M /dev/zero | (tail; $SLEEP) | $SLEEP"),
        shell("while :; do head -c 30M /dev/zero >> /tmp/large; sleep 0.05; done"),
        shell("touch /tmp/more"),
        shell("sleep 0.5; rm /tmp/large; touch /tmp/more"),
    ]);
    world.configure(
        json!({"sandbox": {"limits": {"processes": 40, "memory": "100MB", "tmp": "20MB"}}}),
    );
    assert_eq!(world.run(QUIET).outcomes(), ["failed", "failed", "failed", "failed", "ok"]);
    for (result, key) in world.model.results().iter().zip(["processes", "memory", "tmp", "tmp"]) {
        assert_has(result, &format!("sandbox.limits.{key}"));
    }
    assert_eq!(world.sleepers(), 0);
}

#[test]
fn doctor_says_which_of_the_projects_toolchains_behave_differently_in_the_sandbox() {
    let world = World::lived_in([]).with_git();
    world
        .write("go.mod", "")
        .write("../home/elsewhere/std", "")
        .write_script("../home/bin/go", "cat ~/elsewhere/std");
    let path = format!("{}/home/bin:/usr/bin:/bin", world.top.display());
    let said = world.with_env("PATH", &path).weir(&["doctor"]).exits(0).stdout;
    assert_has(
        &said,
        "git in the sandbox works\ngo in the sandbox may behave differently: it cannot read ~/elsewhere.",
    );
    assert_lacks(said, "cargo");
}

#[test]
fn with_a_partial_sandbox_a_need_that_cannot_be_met_fails_without_asking() {
    systems::on("docker,listener-taken", || {
        let world = World::new([
            with_needs("cat ~/lib/a", &["read ~/lib"]),
            with_needs("cat .env", &["read .env"]),
        ]);
        world
            .write("../home/lib/a", "")
            .write(".env", "MODE=test")
            .weir(&["policy", "allow", "read", ".env"])
            .exits(0);
        assert_eq!(world.run(&[]).outcomes(), ["failed", "ok"]);
        assert_has(&world.model.results()[0], "use access host");
    });
}

#[test]
fn a_writable_path_that_does_not_exist_gets_a_warning() {
    let world = World::lived_in([shell("true")]);
    let run = world.configure(json!({"sandbox": {"write": ["~/.local/lib"]}})).run(&[]);
    assert_has(run.stderr, "`sandbox.write` names ~/.local/lib, which does not exist");
}
