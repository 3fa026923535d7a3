//! The private caches that stand in for the user's where there are no namespaces.

use std::fs;

use crate::support::{systems::without_namespaces, *};

#[test]
fn caches_are_warm_and_writable_and_the_users_own_never_change() {
    without_namespaces(|| {
        let write = "a=$XDG_CACHE_HOME/pip/a; cat $a/b/old; echo more >> $a/b/old; echo new > $a/b/new; rm $a/gone; chmod 600 $a/b/mode;
            cd $a/..; /usr/bin/python3 -c 'import sqlite3; c = sqlite3.connect(\"db\"); c.execute(\"insert into t values (2)\"); c.commit()'";
        let look = || {
            shell(
                "cd $XDG_CACHE_HOME/pip; cat a/b/* | xargs; ls a | xargs; /usr/bin/python3 -c 'import sqlite3; print(*sqlite3.connect(\"db\").execute(\"select x from t\"))'",
            )
        };
        let pry = "touch $CARGO_HOME/made; cd $CARGO_HOME; chmod 644 credentials.toml; echo >> credentials.toml; cat credentials.toml config.toml $XDG_CACHE_HOME/mail/*; echo > ~/.cache/pip/a/b/old";
        let world =
            World::lived_in([shell(write), shell(pry), say("done"), look(), say("done"), look()]);
        for name in ["a/b/old", "a/b/mode", "a/gone"] {
            world.write(format!("../home/.cache/pip/{name}"), "real\n");
        }
        world
            .write("../home/.cargo/credentials.toml", "kept-private")
            .write("../home/.cache/mail/1", "kept-private");
        world.write("../home/.cargo/config.toml", "[registry]\ntoken = \"kept-private\"\n");
        let make = "import sqlite3; c = sqlite3.connect('../home/.cache/pip/db'); c.execute('create table t as select 1 x')";
        assert!(world.program("python3", &["-c", make]).status().unwrap().success());
        let listing = || {
            world
                .program("find", &["../home", "-printf", "%p %m %s %T@ %C@\n"])
                .output()
                .unwrap()
                .stdout
        };
        let before = listing();

        assert_eq!(world.run(QUIET).outcomes(), ["ok", "failed"], "{:?}", world.model.results());
        assert_lacks(world.model.everything_sent(), "kept-private");
        assert!(listing() == before);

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
fn a_tool_may_resolve_the_path_of_its_cache_and_finds_the_programs_that_it_installs() {
    systems::on(systems::DOCKER, || {
        let insert = "cd -P $XDG_CACHE_HOME/pre-commit; touch lock; /usr/bin/python3 -c 'import sqlite3; c = sqlite3.connect(\"db.db\"); c.execute(\"insert into t values (2)\"); c.commit()'";
        let install = "printf '#!/bin/sh\\necho newer' > tool; install tool $GOPATH/bin; tool";
        let world = World::lived_in([shell(insert), shell(install)]);
        for number in 0..100 {
            world.write(format!("../home/.cache/pre-commit/patch{number}"), "");
        }
        world.write_script("../home/go/bin/tool", "echo older");
        let make = "import sqlite3; sqlite3.connect('../home/.cache/pre-commit/db.db').execute('create table t as select 1 x')";
        assert!(world.program("python3", &["-c", make]).status().unwrap().success());
        let path = format!("{}/home/go/bin:/usr/bin:/bin", world.top.display());
        let world = world.with_env("PATH", &path);

        assert_eq!(world.run(QUIET).outcomes(), ["ok", "ok"], "{:?}", world.model.results());
        assert_has(&world.model.results()[1], "newer");
        assert_has(world.read("../home/go/bin/tool"), "older");
        assert!(!world.has("../home/.cache/pre-commit/lock"));
    });
}

#[test]
fn a_cache_that_the_project_names_is_used_in_place_until_something_must_be_added() {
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
