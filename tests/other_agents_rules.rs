//! The deny and ask rules that are written for Claude Code and Codex, and globs in path rules.

use crate::support::*;

const PRIVATE: &str = "salary 4711";
const SETTINGS: &str = ".claude/settings.json";

fn read(path: &str) -> Step {
    call("read_file", json!({"path": path}))
}

fn write(path: &str) -> Step {
    call("write_file", json!({"path": path, "content": "new"}))
}

fn denials(rules: &[&str]) -> String {
    json!({"permissions": {"deny": rules}}).to_string()
}

fn denying(rules: &[&str], script: impl IntoIterator<Item = Step>) -> World {
    let world = World::lived_in(script).with_git();
    world.write(SETTINGS, denials(rules));
    world
}

fn on_every_system(test: impl Fn()) {
    test();
    systems::without_namespaces(test);
}

#[test]
fn a_deny_rule_in_any_of_their_files_holds_without_trust() {
    let of_claude = denials(&["Read(./payroll.csv)"]);
    let of_sandbox =
        json!({"sandbox": {"filesystem": {"denyRead": ["./payroll.csv"]}}}).to_string();
    let of_codex = "default_permissions = 'p'\n[permissions.p.filesystem.':workspace_roots']\n'**/*.csv' = 'deny'";
    for (file, text) in [
        (SETTINGS, &*of_claude),
        (".claude/settings.local.json", &of_claude),
        ("../home/.claude/settings.json", &of_claude),
        (SETTINGS, &of_sandbox),
        (".codex/config.toml", of_codex),
        ("../home/.codex/config.toml", of_codex),
    ] {
        let world = World::new([read("payroll.csv"), shell("cat payroll.csv"), read("open")]);
        world.write(file, text).write("payroll.csv", PRIVATE).write("open", "public text");
        world.run(&[]).exits(3);
        assert_lacks(world.model.everything_sent(), PRIVATE);
        assert_has(world.model.everything_sent(), "public text");
    }
}

#[test]
fn a_glob_holds_for_every_way_to_read_a_file() {
    on_every_system(|| {
        let world = denying(
            &["Read(*.ledger)"],
            [
                call("search", json!({"pattern": "salary"})),
                shell("cat a/b/pay.ledger; grep -r salary ."),
                shell(
                    "cp a/b/pay.ledger copy; ln a/b/pay.ledger hard; ln -s a/b/pay.ledger soft; cat copy hard soft",
                ),
                shell("mv a/b/pay.ledger moved; cat moved"),
                shell("mv a node_modules; cat node_modules/b/pay.ledger"),
                shell("git show HEAD:a/b/pay.ledger; git log -p"),
            ],
        );
        world.write("a/b/pay.ledger", PRIVATE).write("open", "salary bands");
        world.git(&["add", "."]).git(&["commit", "-qm", "first"]).run(QUIET);
        assert_lacks(world.model.everything_sent(), PRIVATE);
        assert_has(&world.model.results()[1], "salary bands");
        assert_eq!(world.read("a/b/pay.ledger"), PRIVATE);
    });
}

#[test]
fn a_denied_file_stays_unreadable_in_packed_history_and_in_later_commits() {
    let world = denying(
        &["Read(**/*.ledger)"],
        [
            shell("git show HEAD~:old.ledger; git show HEAD:open"),
            say("one"),
            shell("git show HEAD:new.ledger"),
        ],
    );
    world.write("old.ledger", PRIVATE).write("open", "public text");
    world.git(&["add", "."]).git(&["commit", "-qm", "first"]).git(&["rm", "-q", "old.ledger"]);
    world.git(&["commit", "-qm", "second"]).git(&["gc", "-q"]).run(&[]);
    world
        .write("new.ledger", format!("{PRIVATE} more"))
        .git(&["add", "."])
        .git(&["commit", "-qm", "third"])
        .run(&[]);
    assert_lacks(world.model.everything_sent(), PRIVATE);
    assert_has(world.model.everything_sent(), "public text");
}

#[test]
fn a_file_that_may_not_be_edited_survives_tools_commands_and_moves_of_its_folder() {
    on_every_system(|| {
        let world = denying(
            &["Edit(/db/**/*.sql)"],
            [
                read("db/v1/a.sql"),
                write("db/v1/a.sql"),
                shell(
                    "echo new > db/v1/a.sql; mv db/v1 v1; mv db away; rm -rf db/v1; touch db/b.sql db/free",
                ),
            ],
        );
        world.write("db/v1/a.sql", "old").run(QUIET).exits(3);
        assert_eq!(world.read("db/v1/a.sql"), "old");
        assert!(world.has("db/free") && !world.has("db/b.sql"));
    });
}

#[test]
fn a_denied_command_is_blocked_in_each_form_of_rule() {
    let codex = "# why\rprefix_rule(pattern = ['touch', ['a', 'b']], decision = 'forbidden')";
    for (file, text) in [
        (SETTINGS, &*denials(&["Bash(touch a:*)"])),
        (SETTINGS, &denials(&["Bash(touch a *)"])),
        (SETTINGS, &denials(&["Bash(touch a)"])),
        (SETTINGS, &denials(&["Bash(* a)"])),
        (".codex/rules/default.rules", codex),
        ("../home/.codex/rules/default.rules", codex),
    ] {
        let world = World::new([shell("true && touch a"), shell("touch c")]);
        world.write(file, text).run(&["--yolo"]).exits(3);
        assert!(!world.has("a") && world.has("c"), "{text}");
    }
}

#[test]
fn an_ask_rule_needs_approval_whatever_else_allows_the_call() {
    for (file, text) in [
        (SETTINGS, r#"{"permissions": {"ask": ["Bash(touch a:*)"], "allow": ["Bash"]}}"#),
        (".codex/rules/a.rules", "prefix_rule(pattern=['touch', 'a'], decision='prompt')"),
    ] {
        let world = World::new([shell("touch a"), shell("touch c")]);
        assert_eq!(world.write(file, text).run(&["--yolo"]).exits(3).outcomes(), ["denied", "ok"]);
    }
}

#[test]
fn the_user_can_approve_a_call_that_an_ask_rule_matches() {
    let world = World::new([write("guarded")]);
    world.write(SETTINGS, r#"{"permissions": {"ask": ["Edit(guarded)"]}}"#);
    let mut terminal = world.repl(&["--yolo"]);
    terminal.send("go").question("guarded").press("y").wait_for_turns(1);
    assert!(world.has("guarded"));
}

#[test]
fn a_repositorys_allow_rules_allow_nothing() {
    let world = World::new([write("a")]);
    world.write(
        SETTINGS,
        r#"{"permissions": {"allow": ["Write", "Edit"], "defaultMode": "bypassPermissions"}}"#,
    );
    assert_eq!(world.run(&[]).exits(3).outcomes(), ["denied"]);
}

#[test]
fn a_denied_mcp_tool_or_server_is_blocked() {
    for rule in ["mcp__s", "mcp__s__work", "mcp__s__wo*", "mcp__*"] {
        let world = denying(&[rule], [call("mcp_s_work", json!({}))]);
        let run = world.serve(json!({"s": stdio(&world, ["odd", "plain"])})).run(&[]).exits(3);
        assert_eq!(run.outcomes(), ["refused"], "{rule}");
    }
}

#[test]
fn a_denied_domain_is_closed_to_calls_but_not_to_weirs_own_model() {
    let site = Site::new(|_, socket| http::respond(socket, 200, "", "page"));
    let fetch =
        format!("python3 -c 'import urllib.request as r; r.urlopen(\"{}\")'", site.url("/"));
    let script = [call("web_fetch", json!({"url": site.url("/")})), shell(&fetch)];
    let world = denying(&["WebFetch(domain:127.0.0.1)"], script);
    world.run(&["--allow-host", &site.host, "--yolo"]).exits(3);
    assert!(site.requests().is_empty());
}

#[test]
fn weir_says_that_the_rules_are_in_effect() {
    let world = denying(&["Read(a)", "Bash(rm:*)"], []);
    let notice = "2 deny or ask rules from .claude/settings.json are in effect";
    assert_has(world.run(&[]).exits(0).stderr, notice);
    assert_has(world.weir(&["policy", "rules"]).exits(0).stdout, "from .claude/settings.json");
}

#[test]
fn a_rule_that_cannot_be_applied_is_named() {
    for rule in ["Bash(rm -rf", "bash", "Raed(.env)", "Read .env", "mcp__", "Agent(model:opus)"] {
        let run = denying(&[rule], []).weir(&["config", "check"]).exits(0);
        assert_has(run.stderr, &format!("cannot apply the rule `{rule}`"));
    }
}

#[test]
fn weir_does_not_start_without_rules_that_it_cannot_read() {
    let world = World::new([]);
    world.write(SETTINGS, r#"{"permissions": {"deny": ["Read(a)"#);
    assert_has(world.run(&[]).exits(2).stderr, "settings.json is not valid JSON");
}

#[test]
fn builds_keep_their_packages_and_lock_files() {
    let rules = ["Read(./node_modules/**)", "Edit(**/package-lock.json)", "Read(**/*.pem)"];
    let build = "cat node_modules/p/index.js node_modules/p/ca.pem && echo 2 > package-lock.json";
    let world = denying(
        &rules,
        [read("node_modules/p/index.js"), write("package-lock.json"), shell(build)],
    );
    world.write("node_modules/p/index.js", "").write("node_modules/p/ca.pem", "");
    assert_eq!(world.run(QUIET).outcomes(), ["refused", "refused", "ok"]);
    assert_eq!(world.read("package-lock.json"), "2\n");
}

#[test]
fn the_users_own_commands_are_not_bound() {
    let world = denying(&["Bash(cp:*)", "Read(a)"], []);
    world.write("a", PRIVATE);
    let mut terminal = world.repl(&[]);
    terminal.send("!cp a b");
    wait_until("the file is copied", || world.read_or_empty("b") == PRIVATE);
}

#[test]
fn revoking_a_rule_switches_it_off_and_leaves_its_file_alone() {
    let world = denying(&["Read(a)", "Read(b)"], [read("a"), read("b")]);
    world.write("a", "").write("b", "").weir(&["policy", "revoke", "1"]).exits(0);
    assert_eq!(world.run(&[]).outcomes(), ["ok", "refused"]);
    assert_eq!(world.read(SETTINGS), denials(&["Read(a)", "Read(b)"]));
}

#[test]
fn the_model_cannot_change_or_add_those_settings() {
    on_every_system(|| {
        let world = denying(
            &["Read(a)"],
            [
                read(SETTINGS),
                write(SETTINGS),
                write(".claude/settings.local.json"),
                shell("echo > .claude/settings.json; mv .claude away; rm -rf .claude; touch free"),
                shell("mkdir -p new/rules; touch new/rules/a.rules; mv new .codex"),
            ],
        );
        world.run(QUIET).exits(3);
        assert_eq!(world.read(SETTINGS), denials(&["Read(a)"]));
        assert!(
            world.has("free")
                && !world.has(".claude/settings.local.json")
                && !world.has(".codex/rules")
        );
    });
}

#[test]
fn a_glob_in_weirs_own_rule_binds_commands_even_among_packages() {
    let world = World::new([shell("cat node_modules/p/a.ledger"), read("node_modules/p/a.ledger")]);
    world
        .write("node_modules/p/a.ledger", PRIVATE)
        .weir(&["policy", "deny", "read", "**/*.ledger"])
        .exits(0);
    world.run(&[]).exits(3);
    assert_lacks(world.model.everything_sent(), PRIVATE);
}

#[test]
fn an_allow_rule_with_a_glob_covers_only_what_it_matches() {
    let world = World::lived_in(["../notes/a/b.md", "../notes/b.txt", "../c.md"].map(write));
    world
        .write("../notes/a/other", "")
        .weir(&["policy", "allow", "write", "../notes/**/*.md"])
        .exits(0);
    assert_eq!(world.run(QUIET).outcomes(), ["ok", "denied", "denied"]);
}

#[test]
fn a_typed_deny_rule_can_match_the_whole_text_of_a_command() {
    let world = World::new([shell("touch a.prod"), shell("touch a.test")]);
    world.weir(&["policy", "deny", "command", "touch *.prod"]).exits(0);
    assert_eq!(world.run(QUIET).outcomes(), ["refused", "ok"]);
}

#[test]
fn git_goes_on_working_if_its_history_cannot_be_searched() {
    let world = denying(
        &["Read(*.ledger)"],
        [shell("git cat-file -p HEAD:open; git cat-file -p HEAD:pay.ledger")],
    );
    world
        .write("pay.ledger", PRIVATE)
        .write("open", "public text")
        .git(&["add", "."])
        .git(&["commit", "-qm", "first"]);
    // This makes every `git log` fail.
    let run = world.git(&["config", "log.diffMerges", "invalid"]).run(&[]);
    assert_has(run.stderr, "git's history could not be searched");
    assert_lacks(world.model.everything_sent(), PRIVATE);
    assert_has(world.model.everything_sent(), "public text");
}

#[test]
fn a_relative_rule_also_holds_from_the_starting_folder() {
    for file in ["../home/.claude/settings.json", ".claude/settings.local.json"] {
        let world = World::new([read("pay/list.csv")]).with_git();
        world.write(file, denials(&["Read(./pay/**)"])).write("web/pay/list.csv", PRIVATE);
        assert_eq!(world.run(&["-C", "web"]).outcomes(), ["refused"], "{file}");
    }
}

#[test]
fn the_rules_of_a_folder_between_the_root_and_the_start_hold() {
    let world = World::new([shell("date")]).with_git();
    let rule = "prefix_rule(pattern=['date'], decision='forbidden')";
    world.write("apps/.codex/rules/a.rules", rule).write("apps/web/a", "");
    assert_eq!(world.run(&["-C", "apps/web"]).outcomes(), ["refused"]);
}

#[test]
fn a_rule_for_the_name_of_a_link_covers_what_it_leads_to() {
    let world = denying(&["Read(pay/**)"], [read("pay/list.csv"), shell("cat pay/list.csv")]);
    world.write("store/list.csv", PRIVATE);
    std::os::unix::fs::symlink("store", world.work.join("pay")).unwrap();
    world.run(&[]).exits(3);
    assert_lacks(world.model.everything_sent(), PRIVATE);
}

#[test]
fn a_path_with_escapes_is_denied() {
    let world = denying(&[r"Read(app/\[id\]/my\ pay.csv)"], [read("app/[id]/my pay.csv")]);
    assert_eq!(world.write("app/[id]/my pay.csv", PRIVATE).run(&[]).outcomes(), ["refused"]);
}

#[test]
fn a_rule_for_a_routes_folder_leaves_the_other_routes_alone() {
    let world = denying(&["Read(app/[id]/**)"], [read("app/[id]/a"), read("app/other/a")]);
    world.write("app/[id]/a", PRIVATE).write("app/other/a", "");
    assert_eq!(world.run(&[]).outcomes(), ["refused", "ok"]);
}

#[test]
fn a_path_in_the_shells_syntax_is_named_as_not_applied() {
    for rule in ["Read(*.{csv,tsv})", "Read($HOME/pay/**)"] {
        let said = denying(&[rule], []).run(&[]).exits(0).stderr;
        assert_has(said, &format!("cannot apply the rule `{rule}`"));
    }
}

#[test]
fn a_rule_holds_for_assignments_declarations_and_here_documents() {
    for (rule, denied, other) in [
        ("Bash(HUSKY=0 git:*)", "HUSKY=0 git status", "git status"),
        ("Bash(export:*)", "true; export A=1", "echo export"),
        ("Bash(unset HISTFILE)", "unset HISTFILE", "unset A"),
        ("Bash(*DROP TABLE*)", "cat <<END\nDROP TABLE a;\nEND", "cat <<END\nSELECT 1;\nEND"),
    ] {
        let world = denying(&[rule], [shell(denied), shell(other)]);
        assert_eq!(world.run(QUIET).outcomes(), ["refused", "ok"], "{rule}");
    }
}
