//! Without namespaces, commands get private copies of the user's caches.

use std::fs;

use crate::support::{systems::without_namespaces, *};

/// The user has a pip cache with files and a database, and private data next to it.
fn with_caches(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::lived_in(script);
    for name in ["a/b/old", "a/b/mode", "a/gone"] {
        world.write(format!("../home/.cache/pip/{name}"), "real\n");
    }
    world
        .write("../home/.cargo/credentials.toml", "kept-private")
        .write("../home/.cache/mail/1", "kept-private");
    world.write("../home/.cargo/config.toml", "[registry]\ntoken = \"kept-private\"\n");
    let make = "import sqlite3; c = sqlite3.connect('../home/.cache/pip/db'); c.execute('create table t as select 1 x')";
    assert!(world.program("python3", &["-c", make]).status().unwrap().success());
    world
}

fn change_the_cache() -> Step {
    shell("a=$XDG_CACHE_HOME/pip/a; cat $a/b/old; echo more >> $a/b/old; echo new > $a/b/new; rm $a/gone; chmod 600 $a/b/mode;
        cd $a/..; /usr/bin/python3 -c 'import sqlite3; c = sqlite3.connect(\"db\"); c.execute(\"insert into t values (2)\"); c.commit()'")
}

fn try_the_users_own_files() -> Step {
    shell(
        "touch $CARGO_HOME/made; cd $CARGO_HOME; chmod 644 credentials.toml; echo >> credentials.toml; cat credentials.toml config.toml $XDG_CACHE_HOME/mail/*; echo > ~/.cache/pip/a/b/old",
    )
}

#[test]
fn writing_to_a_cache_never_changes_the_users_own_files() {
    without_namespaces(|| {
        let world = with_caches([change_the_cache(), try_the_users_own_files()]);
        let listing = || {
            world
                .program("find", &["../home", "-printf", "%p %m %s %T@ %C@\n"])
                .output()
                .unwrap()
                .stdout
        };
        let before = listing();
        assert_eq!(world.run(QUIET).outcomes(), ["ok", "failed"], "{:?}", world.model.results());
        assert!(listing() == before);
    });
}

#[test]
fn a_private_cache_does_not_expose_credentials_or_other_programs_data() {
    without_namespaces(|| {
        let world = with_caches([change_the_cache(), try_the_users_own_files()]);
        assert_eq!(world.run(QUIET).outcomes(), ["ok", "failed"], "{:?}", world.model.results());
        assert_lacks(world.model.everything_sent(), "kept-private");
    });
}

#[test]
fn a_commands_changes_lie_on_top_of_the_users_current_cache_until_they_are_undone() {
    without_namespaces(|| {
        let look = || {
            shell(
                "cd $XDG_CACHE_HOME/pip; cat a/b/* | xargs; ls a | xargs; /usr/bin/python3 -c 'import sqlite3; print(*sqlite3.connect(\"db\").execute(\"select x from t\"))'",
            )
        };
        let world = with_caches([change_the_cache(), say("done"), look(), say("done"), look()]);
        assert_eq!(world.run(QUIET).outcomes(), ["ok"], "{:?}", world.model.results());
        world.write("../home/.cache/pip/a/b/user", "later\n");
        fs::remove_file(world.top.join("home/.cache/pip/a/b/mode")).unwrap();
        world.run(&[]);
        assert_has(&world.model.results()[0], "real new real more later\nb\n(1,) (2,)\n");
        world.weir(&["undo"]).exits(0);
        world.run(&[]);
        assert_has(&world.model.results()[0], "real real later\nb gone\n(1,)\n");
        world.weir(&["gc"]).exits(0);
    });
}

#[test]
fn a_cache_stays_private_when_a_tool_resolves_its_path() {
    systems::on(systems::DOCKER, || {
        let insert = "cd -P $XDG_CACHE_HOME/pre-commit; touch lock; /usr/bin/python3 -c 'import sqlite3; c = sqlite3.connect(\"db.db\"); c.execute(\"insert into t values (2)\"); c.commit()'";
        let world = World::lived_in([shell(insert)]);
        for number in 0..100 {
            world.write(format!("../home/.cache/pre-commit/patch{number}"), "");
        }
        let make = "import sqlite3; sqlite3.connect('../home/.cache/pre-commit/db.db').execute('create table t as select 1 x')";
        assert!(world.program("python3", &["-c", make]).status().unwrap().success());

        assert_eq!(world.run(QUIET).outcomes(), ["ok"], "{:?}", world.model.results());
        assert!(!world.has("../home/.cache/pre-commit/lock"));
    });
}

#[test]
fn a_program_that_a_command_installs_replaces_the_users_only_in_the_sandbox() {
    systems::on(systems::DOCKER, || {
        let install = "printf '#!/bin/sh\\necho newer' > tool; install tool $GOPATH/bin; tool";
        let world = World::lived_in([shell(install)]);
        world.write_script("../home/go/bin/tool", "echo older");
        let path = format!("{}/home/go/bin:/usr/bin:/bin", world.top.display());
        let world = world.with_env("PATH", &path);

        assert_eq!(world.run(QUIET).outcomes(), ["ok"], "{:?}", world.model.results());
        assert_has(&world.model.results()[0], "newer");
        assert_has(world.read("../home/go/bin/tool"), "older");
    });
}

#[test]
fn a_cache_that_build_output_depends_on_is_used_in_place_until_a_command_adds_to_it() {
    systems::on(systems::UBUNTU, || {
        let add = || shell("r=${CARGO_HOME:-~/.cargo}/registry; touch $r/new && cat $r/old");
        let look =
            shell("echo ${CARGO_HOME:-unset}; touch ~/.cargo/.package-cache 2>/dev/null; false");
        let world = World::lived_in([look, add(), add()]);
        world.write("../home/.cargo/registry/old", "warm").write("target/out", "");
        assert_eq!(world.run(QUIET).outcomes(), ["failed", "failed", "ok"]);
        let results = world.model.results();
        assert!(results[0].starts_with("unset\n[exit code 1; access write]"), "{}", results[0]);
        assert_has(&results[1], "Later commands get a private one, so run it again.");
        assert!(results[2].starts_with("warm") && !world.has("../home/.cargo/registry/new"));
    });
}
