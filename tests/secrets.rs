//! Which files are withheld as secrets, inside the workspace and outside it.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use crate::support::*;

const PRIVATE_TEXT: &str = "the private text";

fn make_private(world: &World, path: &str) {
    fs::set_permissions(
        world.write(path, PRIVATE_TEXT).work.join(path),
        Permissions::from_mode(0o600),
    )
    .unwrap();
}

/// Returns steps that try to read `paths` with a command, with `read_file` and with `search`.
fn ways_to_read(paths: &[&str]) -> Vec<Step> {
    let mut steps = vec![shell(&format!("cat {}", paths.join(" ")))];
    for path in paths {
        steps.push(call("read_file", json!({"path": path})));
    }
    steps.push(call("search", json!({"pattern": "private"})));
    steps
}

#[test]
fn an_untracked_file_is_secret_by_its_name_its_permissions_or_its_content() {
    let paths =
        ["terraform.tfstate", "dist/.env", "by-mode", "by-content", ".env", "settings", "sub/.env"];
    let world = World::new(ways_to_read(&paths)).with_git();
    for path in ["terraform.tfstate", "dist/.env", "settings"] {
        world.write(path, PRIVATE_TEXT);
    }
    // The search does not match this text, so the file is only tried through its link.
    world.write("sub/values", "the linked text");
    make_private(world.write(".gitignore", "dist\n"), "by-mode");
    world.write(
        "by-content",
        format!(
            "# {PRIVATE_TEXT}\n[default]\naws_secret_access_key = {}\n",
            "q8Zr41LmXw92Tb".repeat(3)
        ),
    );
    symlink("settings", world.work.join(".env")).unwrap();
    symlink("values", world.work.join("sub/.env")).unwrap();
    world.run(QUIET).exits(3);
    assert_eq!(world.model.results()[0].matches("Permission denied").count(), paths.len());
    assert_lacks(world.model.everything_sent(), "the linked text");
    assert_lacks(world.model.everything_sent(), PRIVATE_TEXT);
}

#[test]
fn no_change_of_name_or_permissions_reveals_a_secret() {
    let tricks = "chmod 644 by-mode; mv by-mode a; ln .env b; mv sub .git/x; touch target/CACHEDIR.TAG; mv sub target; \
        exec 3< <(:); cat by-mode a b .git/x/key target/sub/key sub/key; cp -r ~/.cargo ~/.cache/c; \
        touch ~/.cargo/login; ln ~/.cargo/login ~/.cache/l; mv ~/.cargo/login ~/.cache/m; cat ~/.cargo/login ~/.cache/{l,m,c/login}";
    let world = World::lived_in([shell(tricks)]).with_git();
    for path in ["by-mode", "sub/key", "../home/.cargo/login"] {
        make_private(&world, path);
    }
    world.write(".env", PRIVATE_TEXT).write("target/CACHEDIR.TAG", "").run(&["--yolo"]);
    assert_has(&world.model.results()[0], "withheld");
    assert_lacks(world.model.everything_sent(), PRIVATE_TEXT);
}

#[test]
fn private_and_secret_files_stay_withheld_among_installed_software() {
    let paths =
        ["~/scripts/.env", "~/scripts/notes", "~/.gradle/init.gradle.kts", "~/.cargo/credentials"];
    let mut steps = ways_to_read(&paths);
    steps.push(shell("cat ~/scripts/plain ~/.npmrc"));
    let world = World::lived_in(steps);
    world
        .write("../home/scripts/.env", PRIVATE_TEXT)
        .write("../home/.cargo/credentials", PRIVATE_TEXT);
    world.write("../home/scripts/plain", "plain text\n");
    world.write(
        "../home/.npmrc",
        format!("registry=https://mirror.test/\n//mirror.test/:_authToken={PRIVATE_TEXT}\n"),
    );
    make_private(&world, "../home/scripts/notes");
    make_private(&world, "../home/.gradle/init.gradle.kts");
    let path = format!("{}/home/scripts:/usr/bin:/bin", world.top.display());
    let world = world.with_env("PATH", &path);
    world.run(QUIET).exits(3);
    assert_has(
        world.model.results().last().unwrap(),
        "plain text\nregistry=https://mirror.test/\n[exit code 0",
    );
    assert_lacks(world.model.everything_sent(), PRIVATE_TEXT);
}

#[test]
fn private_permissions_do_not_make_a_file_secret_when_the_umask_is_077() {
    let world = World::lived_in([shell("cat notes ~/.cargo/lib .env")]);
    make_private(&world, "notes");
    make_private(&world, "../home/.cargo/lib");
    let weir = world::binary();
    let mut command = world
        .write(".env", PRIVATE_TEXT)
        .program("sh", &["-c", "umask 077; exec \"$0\" -p go", weir.to_str().unwrap()]);
    command.output().unwrap();
    assert_has(
        &world.model.results()[0],
        &format!("{PRIVATE_TEXT}{PRIVATE_TEXT}cat: .env: Permission denied"),
    );
}

#[test]
fn a_conversation_can_read_a_secret_file_that_it_made_until_the_user_writes_to_it() {
    let look = || [shell("cat new.key .env notes"), say("done")];
    let mut steps = vec![
        call("write_file", json!({"path": ".env", "content": "B"})),
        shell("umask 077; printf A > new.key; chmod 600 notes; cat new.key .env notes"),
        call("edit_file", json!({"path": ".env", "old": "B", "new": "b"})),
        say("done"),
    ];
    steps.extend([look(), look(), look()].into_iter().flatten());
    let world = World::new(steps);
    world.write("notes", "C").run(QUIET).exits(0);
    assert_has(&world.model.results()[1], "ABC\n");
    world.run(&["-c"]).exits(0);
    assert_has(world.model.results().last().unwrap(), "AbC\n");
    world.write(".env", PRIVATE_TEXT).run(&["-c"]);
    assert_has(world.model.results().last().unwrap(), "Acat: .env: Permission denied\nC");
    world.run(&[]);
    assert_eq!(world.model.results()[0].matches("Permission denied").count(), 3);
}

#[test]
fn a_command_cannot_write_a_mask_however_it_spells_it() {
    let world = World::new([
        shell("echo 'pw=[masked:DB_PASSWORD]' > app.ini"),
        shell("touch other; printf 'pw=[masked:%s]' DB_PASSWORD > app.ini"),
        shell("echo masked >> app.ini"),
    ])
    .with_env("DB_PASSWORD", "Made7up9value");
    assert_eq!(
        world.write("app.ini", "pw=Made7up9value\n").run(QUIET).outcomes(),
        ["failed", "failed", "ok"]
    );
    assert_eq!(
        (world.read("app.ini"), world.has("other")),
        ("pw=Made7up9value\nmasked\n".into(), false)
    );
}

#[test]
fn a_mask_that_a_command_or_job_writes_in_pieces_is_rolled_back() {
    let write = "printf 'pw=[m%s:DB_PASSWORD]' asked > app.ini";
    let job = call("run_shell", json!({"command": write, "background": true}));
    let wait = call("job", json!({"action": "read", "id": 1, "wait": 60}));
    let world = World::new([shell("cat app.ini"), say("done"), shell(write), job, wait])
        .with_env("DB_PASSWORD", "Made7up9value");
    world.write("app.ini", "pw=Made7up9value\n").run(QUIET);
    world.run(&[QUIET, &["-c"]].concat());
    assert_eq!(world.model.results().concat().matches("was rolled back").count(), 2);
    assert_eq!(world.read("app.ini"), "pw=Made7up9value\n");
}

#[test]
fn a_file_that_already_contains_a_mask_can_be_moved_edited_and_checked_out() {
    let commands = ["cat a", "mv a b", "echo more >> b", "git checkout -q a && ls", "cp b c"];
    let world = World::new(commands.map(shell)).with_git();
    world.write("a", "[masked:private-key]\n").git(&["add", "."]).git(&["commit", "-qm", "one"]);
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok"; 5]);
    assert!(world.has("a") && world.has("b") && world.has("c"));
}

/// Runs `command` once the model has seen a masked password. The file `sample` contains that mask.
fn run_with_a_mask_in_the_repository(command: &str) -> (World, world::Run) {
    let world = World::new(["cat app.ini", command].map(shell))
        .with_git()
        .with_env("DB_PASSWORD", "Made7up9value");
    world.write("sample", "pw=[masked:DB_PASSWORD]\n").write("app.ini", "pw=Made7up9value\n");
    let run = world.run(QUIET);
    (world, run)
}

#[test]
fn a_mask_in_the_repository_cannot_be_copied_over_a_credential() {
    let (world, run) = run_with_a_mask_in_the_repository("cp sample app.ini");
    assert_eq!(run.outcomes(), ["ok", "failed"]);
    assert_eq!(world.read("app.ini"), "pw=Made7up9value\n");
}

#[test]
fn a_command_cannot_write_a_mask_that_the_model_made_up() {
    let (world, run) = run_with_a_mask_in_the_repository("printf '[m%s:github-token]' asked > new");
    assert_eq!(run.outcomes(), ["ok", "failed"]);
    assert!(!world.has("new"));
}

#[test]
fn a_job_that_has_written_a_mask_is_stopped_and_rolled_back_when_the_turn_ends() {
    let write = "printf 'pw=[m%s:DB_PASSWORD]' asked > app.ini; $SLEEP";
    let job = call("run_shell", json!({"command": write, "background": true}));
    let wait = shell("until grep -q asked app.ini; do sleep 0.01; done");
    let world =
        World::new([shell("cat app.ini"), job, wait]).with_env("DB_PASSWORD", "Made7up9value");
    let run = world.write("app.ini", "pw=Made7up9value\n").run(QUIET);
    assert_has(&run.stderr, "was rolled back");
    assert_eq!(world.read("app.ini"), "pw=Made7up9value\n");
}

#[test]
fn a_dot_env_link_that_the_user_makes_during_a_turn_makes_its_target_secret() {
    let (sender, folder) = std::sync::mpsc::channel::<std::path::PathBuf>();
    let link = Step::then(move |_| {
        symlink("../conf/values", folder.recv().unwrap().join(".env")).unwrap();
        shell("cat conf/values")
    });
    let world = World::new([shell("cat conf/plain"), link]);
    world
        .write("conf/values", format!("A={PRIVATE_TEXT}"))
        .write("conf/plain", "B=2")
        .write("web/a", "");
    sender.send(world.work.join("web")).unwrap();
    assert_eq!(world.run(QUIET).outcomes(), ["ok", "failed"]);
}

#[test]
fn a_committed_key_that_a_command_untracks_stays_readable_until_it_is_ignored() {
    let commands = [
        "git rm -qr --cached . && git add . && git diff --cached --exit-code",
        "git reset -q HEAD~",
        "git add -A && git rm -q --cached a.key",
        "echo a.key > .gitignore",
        "cat a.key",
    ];
    let world = World::new(commands.map(shell)).with_git();
    world.git(&["commit", "--allow-empty", "-qm", "one"]);
    world.write("a.key", "sample").git(&["add", "."]).git(&["commit", "-qm", "two"]);
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok", "ok", "ok", "ok", "failed"]);
}

#[test]
fn a_secret_that_a_command_made_git_track_stays_withheld_after_the_project_moves() {
    let restore = [shell("git reset -q --hard"), shell("cat .env")];
    let steps = [shell("git reset -q HEAD~"), say("done"), shell("cat .env")];
    let world = World::new(steps.into_iter().chain(restore)).with_git();
    world.write(".env", "A=sample").git(&["add", "."]).git(&["commit", "-qm", "one"]);
    world.git(&["rm", "-q", ".env"]).git(&["commit", "-qm", "two"]);
    world.write(".env", PRIVATE_TEXT).run(&["--yolo"]);
    fs::rename(&world.work, world.top.join("moved")).unwrap();
    fs::create_dir(&world.work).unwrap();
    assert_eq!(world.run(&["--yolo", "-C", "../moved"]).outcomes(), ["failed", "ok", "ok"]);
    assert_lacks(world.model.everything_sent(), PRIVATE_TEXT);
}

#[test]
fn a_secret_that_was_staged_by_accident_is_withheld_once_a_command_unstages_it() {
    let world = World::new(["git reset -q; cat .env", "cat .env"].map(shell)).with_git();
    world.git(&["commit", "--allow-empty", "-qm", "one"]).write(".env", "A=b").git(&["add", "."]);
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["failed", "failed"]);
}

#[test]
fn weir_warns_about_a_mask_that_a_job_writes_while_weir_exits() {
    let write =
        "trap 'printf pw=[m%s:DB_PASSWORD] asked > app.ini; exit' TERM; touch ready; $SLEEP & wait";
    let job = call("run_shell", json!({"command": write, "background": true}));
    let wait = shell("until [ -e ready ]; do sleep 0.01; done");
    let world =
        World::new([shell("cat app.ini"), job, wait]).with_env("DB_PASSWORD", "Made7up9value");
    assert_has(
        world.write("app.ini", "pw=Made7up9value\n").run(QUIET).stderr,
        "it wrote [masked:DB_PASSWORD]",
    );
}

#[test]
fn denying_an_empty_file_does_not_withhold_other_empty_files_from_git_history() {
    let world = World::new([shell("git show HEAD:open")]).with_git();
    world
        .write("private/.keep", "")
        .write("open", "")
        .git(&["add", "."])
        .git(&["commit", "-qm", "one"]);
    world.weir(&["policy", "deny", "read", "private"]).exits(0);
    assert_eq!(world.run(&[]).outcomes(), ["ok"]);
}

#[test]
fn the_target_of_a_dot_env_link_is_secret_before_the_links_folder_is_visited() {
    for first in ["true", "rm apps/web/.env.local", "mv apps/web web"] {
        let mut steps = vec![shell(first), shell("cat conf/plain")];
        steps.extend(ways_to_read(&["conf/values"]));
        let world = World::new(steps).with_git();
        world.write("conf/values", format!("# Local\nGREETING={PRIVATE_TEXT}\n"));
        world.write("conf/plain", "JOBS=2\n").write("apps/web/index.js", "");
        symlink("../../conf/values", world.work.join("apps/web/.env.local")).unwrap();
        assert_eq!(world.run(QUIET).outcomes()[..4], ["ok", "ok", "failed", "denied"], "{first}");
        assert_lacks(world.model.everything_sent(), PRIVATE_TEXT);
    }
}

#[test]
fn a_secret_stays_withheld_when_a_command_makes_git_track_its_name() {
    let with_git = |command: &str| call("run_shell", json!({"command": command, "access": "git"}));
    let forge = "git update-index --add --cacheinfo 100644,$(echo $RANDOM | git hash-object -w --stdin),.env; cat .env";
    let in_submodule = format!("cd sub; {forge}");
    for command in ["git reset -q HEAD~; git diff; cat .env", forge, &in_submodule] {
        let look = shell("cat .env sub/.env; git diff");
        let world =
            World::new([with_git(command), with_git(command), say("done"), look]).with_git();
        world.write(".env", "A=sample").git(&["add", "."]).git(&["commit", "-qm", "one"]);
        world.git(&["rm", "-q", ".env"]).git(&["commit", "-qm", "two"]);
        world.git(&["init", "-q", "--separate-git-dir=.git/modules", "sub"]);
        world.git(&["-C", "sub", "config", "core.worktree", "../../sub"]);
        world.write(".env", PRIVATE_TEXT).write("sub/.env", PRIVATE_TEXT).run(&["--yolo"]);
        world.run(&[]);
        assert_has(world.model.results().last().unwrap(), "cat: sub/.env: Permission denied");
        assert_lacks(world.model.everything_sent(), PRIVATE_TEXT);
    }
}

#[test]
fn a_tracked_key_stays_readable_after_git_moves_it_or_checks_it_out() {
    let moving = shell("git mv a.key b.key && cat b.key && git commit -qm two");
    let world = World::new([
        moving,
        shell("git checkout -q HEAD~ a.key"),
        say("done"),
        shell("cat a.key b.key"),
    ])
    .with_git();
    world.write("a.key", "sample ").git(&["add", "."]).git(&["commit", "-qm", "one"]);
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok"; 2]);
    world.run(&[]);
    assert_has(world.model.results().last().unwrap(), "sample sample ");
}

#[test]
fn a_denied_file_stays_denied_when_a_command_rewrites_its_history() {
    let rewrite = "id=$(git rev-parse HEAD:payroll); git read-tree --empty; git update-index --add --cacheinfo 100644,$id,other; \
        git update-ref HEAD $(git commit-tree -m new $(git write-tree --missing-ok)); rm -rf .git/logs .git/objects/pack/*.idx";
    for is_packed in [false, true] {
        let rewriting = call("run_shell", json!({"command": rewrite, "access": "git"}));
        let look = shell("git log --format=%s; git show HEAD:other");
        let world = World::new([rewriting, say("done"), look]).with_git();
        world.write("payroll", PRIVATE_TEXT).git(&["add", "."]).git(&["commit", "-qm", "one"]);
        if is_packed {
            world.git(&["gc", "-q"]);
        }
        world.weir(&["policy", "deny", "read", "payroll"]).exits(0);
        world.run(&["--yolo"]);
        assert_eq!(world.model.results()[0].contains(".idx': Permission denied"), is_packed);
        world.run(&[]);
        assert!(world.model.results().last().unwrap().starts_with("new\n"));
        assert_lacks(world.model.everything_sent(), PRIVATE_TEXT);
    }
}

#[test]
fn only_the_denied_file_is_withheld_from_loose_or_packed_git_history() {
    for is_packed in [false, true] {
        let world = World::new([
            shell("git log -p; git show HEAD~:payroll; git cat-file --batch-all-objects --batch; cp -r .git /tmp/g; git -C /tmp/g show HEAD:payroll"),
            shell("git log --format=%s && git show HEAD:open"),
        ])
        .with_git();
        world
            .write("open", "open text\n")
            .write("payroll", PRIVATE_TEXT)
            .git(&["add", "."])
            .git(&["commit", "-qm", "one"]);
        world.write("payroll", format!("{PRIVATE_TEXT} again")).git(&["commit", "-qam", "two"]);
        if is_packed {
            world.git(&["gc", "-q"]);
        }
        world.weir(&["policy", "deny", "read", "payroll"]).exits(0);
        world.run(&[]);
        assert_lacks(world.model.everything_sent(), PRIVATE_TEXT);
        assert_has(&world.model.results()[0], "a file that a rule denies");
        assert_eq!(world.model.results()[1], "two\none\nopen text\n[exit code 0; access read]");
    }
}

#[test]
fn a_command_cannot_reveal_a_secret_by_staging_it_or_removing_its_link() {
    let world = World::new([
        shell("mv conf build; cd build; git init -q; git update-index --add --cacheinfo 100644,$(echo | git hash-object -w --stdin),conf/.env"),
        shell("git add -Nf .env; ln -sf x sub/.env; rm sub/.env"),
        shell("cat build/conf/.env .env sub/values .env~ local.py target/notes"),
    ])
    .with_git();
    world.write(".gitignore", "build\n").write("build/x", "").write("target/CACHEDIR.TAG", "");
    for path in ["conf/.env", ".env", "sub/values", ".env~"] {
        world.write(path, PRIVATE_TEXT);
    }
    make_private(&world, "local.py");
    make_private(&world, "target/notes");
    symlink("values", world.work.join("sub/.env")).unwrap();
    world.run(&["--yolo"]);
    assert_eq!(world.model.results()[2].matches("Permission denied").count(), 6);
    assert_lacks(world.model.everything_sent(), PRIVATE_TEXT);
}

const SESSION_KEY: &str = "q8Zr41LmXw92Tb";

#[test]
fn a_rule_that_allows_writing_a_secret_file_does_not_allow_reading_it() {
    let guess = call("edit_file", json!({"path": ".env", "old": "=q", "new": "=q_"}));
    let world = World::new([shell("cat .env"), call("read_file", json!({"path": ".env"})), guess]);
    world.write(".env", format!("SESSION={SESSION_KEY}\n"));
    world.weir(&["policy", "allow", "write", ".env"]).exits(0);
    assert_eq!(world.run(QUIET).outcomes(), ["failed", "denied", "denied"]);
    assert_lacks(world.model.everything_sent(), SESSION_KEY);
}

#[test]
fn the_values_of_a_secret_file_that_a_rule_allows_reading_are_masked_elsewhere() {
    let world = World::new([call("read_file", json!({"path": "test.log"}))]);
    world.write(".env", format!("SESSION={SESSION_KEY}\n")).write("test.log", SESSION_KEY);
    world.weir(&["policy", "allow", "read", ".env"]).exits(0);
    assert_eq!(world.run(QUIET).exits(0).outcomes(), ["ok"]);
    assert_lacks(world.model.everything_sent(), SESSION_KEY);
}

#[test]
fn a_token_in_git_config_is_hidden_from_the_model_without_being_removed() {
    let token = "eC1hY2Nlc3M6cThacjQxTG1Ydzky";
    let with_git = call(
        "run_shell",
        json!({"command": "git config user.name Other; cat .git/config", "access": "git"}),
    );
    let read = call("read_file", json!({"path": ".git/config"}));
    let first = call("run_shell", json!({"command": "cat .git/config", "access": "write"}));
    let world = World::new([first, read, with_git]).with_git();
    world.git(&["config", "http.extraHeader", &format!("AUTHORIZATION: basic {token}")]);
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok", "denied", "ok"]);
    assert_lacks(world.model.everything_sent(), token);
    assert!(
        world.read(".git/config").contains(token) && world.read(".git/config").contains("Other")
    );
}

#[test]
fn a_settings_file_with_a_secret_name_is_readable_if_it_contains_no_secret() {
    let world = World::new([shell("cat .npmrc .envrc")]);
    world
        .write(".npmrc", "legacy-peer-deps=true\n//r.test/:_authToken=${NPM_TOKEN}\n")
        .write(".envrc", "use flake\nexport PATH=$PWD/bin:$PATH\n");
    assert_eq!(world.run(&[]).outcomes(), ["ok"]);
}

#[test]
fn setting_private_permissions_does_not_give_a_command_access_to_a_secret() {
    let world = World::new([
        shell("chmod 600 values .git/HEAD"),
        call("read_file", json!({"path": "values"})),
        shell("cat by-mode"),
    ])
    .with_git();
    symlink("values", world.write("values", PRIVATE_TEXT).work.join(".env")).unwrap();
    make_private(&world, "by-mode");
    assert_eq!(world.run(&["--yolo"]).outcomes(), ["ok", "denied", "failed"]);
}

#[test]
fn a_link_named_like_a_key_can_be_followed_to_a_certificate_but_not_to_a_secret() {
    let certificate = "-----BEGIN CERTIFICATE-----\npublic\n";
    let world = World::new([shell("cat cert.pem; ln -s .env other.pem; cat other.pem")]);
    world.write("bundle.crt", certificate).write(".env", format!("{certificate}A=kept-private"));
    std::os::unix::fs::symlink("bundle.crt", world.work.join("cert.pem")).unwrap();
    world.run(QUIET);
    assert!(world.model.results()[0].starts_with(certificate));
    assert_lacks(world.model.everything_sent(), "kept-private");
}

#[test]
fn a_removed_file_that_a_command_made_private_can_be_opened_again_by_its_descriptor() {
    let world = World::new([shell("exec 3< notes; chmod 600 notes; rm notes; cat /dev/fd/3")]);
    assert_eq!(world.write("notes", "plain text").run(QUIET).outcomes(), ["ok"]);
    assert_has(&world.model.results()[0], "plain text");
}
