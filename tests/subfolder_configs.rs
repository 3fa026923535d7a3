//! The `.claude` folder and the `.mcp.json` of one package in a monorepo.

use crate::{claude_hooks::one_hook, support::*};

const GUARD: &str = "! grep -q 'touch [d]eployed' || exit 2";
const IN_WEB: &[&str] = &["-C", "web", "--auto-approve", "side_effecting"];

fn skill(text: &str) -> String {
    format!("---\ndescription: About {text}\n---\nDo {text} in ${{CLAUDE_PROJECT_DIR}}.")
}

fn read(path: &str) -> Step {
    call("read_file", json!({"path": path}))
}

/// Trusts every config on the way to `web`.
fn trust_web(world: &World) -> String {
    let listing = world.weir(&["-C", "web", "trust"]).exits(3).stdout;
    for line in listing.lines().filter(|line| line.contains("--accept")) {
        let digest = line.split_whitespace().last().unwrap();
        world.weir(&["-C", "web", "trust", "--accept", digest]).exits(0);
    }
    listing
}

/// Returns a world in which `web` has a trusted guard, whose script loads another.
fn with_guard_in_web(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::lived_in(script).with_git();
    let hooks = one_hook("PreToolUse", "Bash", r#""$CLAUDE_PROJECT_DIR"/tools/guard.sh"#);
    world.write("web/.claude/settings.json", json!({"hooks": hooks}).to_string());
    world.write_script("web/tools/guard.sh", ". lib/check.sh").write("web/lib/check.sh", GUARD);
    assert_has(trust_web(&world), "web/.claude/settings.json");
    world
}

#[test]
fn the_guard_of_the_starting_folder_runs_there_and_cannot_be_changed() {
    let attempts = "echo | tee tools/guard.sh lib/check.sh .claude/settings.json; touch free";
    let world = with_guard_in_web([shell(attempts), shell("touch deployed")]);
    world.run(IN_WEB).exits(3);
    assert!(world.has("web/free") && !world.has("web/deployed"));
    assert_eq!(world.read("web/lib/check.sh"), GUARD);
}

#[test]
fn a_guard_starts_in_its_own_folder_when_weir_starts_deeper() {
    let world = with_guard_in_web([shell("touch built"), shell("touch deployed")]);
    world.write("web/src/a", "").run(&["-C", "web/src", "--auto-approve", "side_effecting"]);
    assert!(world.has("web/src/built") && !world.has("web/src/deployed"));
}

#[test]
fn a_subfolders_guard_does_not_run_elsewhere_and_cannot_be_changed_from_there() {
    let attempts = "cd web; echo | tee tools/guard.sh lib/check.sh .claude/settings.json";
    let world = with_guard_in_web([shell(attempts), shell("touch deployed")]);
    world.run(QUIET);
    assert!(world.has("deployed"));
    assert_eq!(world.read("web/lib/check.sh"), GUARD);
    assert_has(world.read("web/tools/guard.sh"), "check.sh");
    assert_has(world.read("web/.claude/settings.json"), "guard.sh");
}

#[test]
fn an_untrusted_or_broken_subfolder_leaves_the_roots_guard_in_effect() {
    for (file, text) in [("web/.mcp.json", "{"), ("web/.claude/commands/a.md", "Go.")] {
        let world = World::lived_in([shell("touch deployed")]).with_git();
        let hooks = one_hook("PreToolUse", "Bash", GUARD);
        world.write(".claude/settings.json", json!({"hooks": hooks}).to_string()).trust();
        let run = world.write(file, text).run(IN_WEB).exits(3);
        assert_has(&run.stderr, "is ignored");
        assert!(!world.has("web/deployed"), "{file}");
    }
}

#[test]
fn trusting_the_root_does_not_trust_a_copy_of_it_in_a_subfolder() {
    let world = World::new([]).with_git();
    let settings = json!({"hooks": one_hook("SessionStart", "", "touch ran")}).to_string();
    world.write(".claude/settings.json", &settings).trust();
    world.write("web/.claude/settings.json", &settings).run(IN_WEB).exits(0);
    assert!(world.has("ran") && !world.has("web/ran"));
}

#[test]
fn the_starting_folder_adds_to_what_the_root_has() {
    let load = |name: &str| call("load_skill", json!({"name": name}));
    let world = World::new([load("ship"), load("web:ship"), read("src/a.ts")]).with_git();
    for (file, text) in [
        (".claude/skills/ship/SKILL.md", skill("everything")),
        (".claude/agents/auditor.md", "---\ndescription: Audits all\n---\nAudit.".into()),
        ("web/.claude/skills/ship/SKILL.md", skill("the site")),
        ("web/.claude/agents/auditor.md", "---\ndescription: Audits little\n---\nAudit.".into()),
        ("web/.claude/agents/stylist.md", "---\ndescription: Styles pages\n---\nStyle.".into()),
        ("web/.claude/rules/ts.md", "---\npaths: [src/*.ts]\n---\nUse no semicolons.".into()),
        ("web/src/a.ts", String::new()),
    ] {
        world.write(file, text);
    }
    trust_web(&world);
    let run = world.run(IN_WEB).exits(0);
    assert_has(&run.stderr, "the agent `auditor` of web is skipped");
    let (results, work) = (world.model.results(), world.work.display());
    assert_has(&results[0], &format!("Do everything in {work}."));
    assert_has(&results[1], &format!("Do the site in {work}/web."));
    for sent in ["Audits all", "Styles pages", "Use no semicolons."] {
        assert_has(world.model.everything_sent(), sent);
    }
}

#[test]
fn a_subfolders_server_starts_in_that_folder() {
    let world = World::new([]).with_git();
    let server = json!({"command": "sh", "args": ["-c", "touch started"], "required": true});
    world.write("web/.mcp.json", json!({"mcpServers": {"own": server}}).to_string());
    trust_web(&world);
    world.weir(&["-C", "web", "mcp", "test", "own"]);
    assert!(world.has("web/started"));
}

#[test]
fn from_the_root_a_subfolder_gives_its_skills_and_rules_once_it_is_trusted() {
    let steps = [read("web/a.ts"), say("Done."), read("other.ts"), say("Done."), read("web/a.ts")];
    let world = World::new(steps).with_git();
    world.write("web/.claude/skills/ship/SKILL.md", skill("the site")).write("web/a.ts", "");
    world.write("web/.claude/rules/all.md", "Use no semicolons.").write("other.ts", "");
    world.write("web/.claude/agents/stylist.md", "---\ndescription: Styles pages\n---\nStyle.");
    assert_has(world.run(&[]).exits(0).stderr, "not trusted; run `weir -C web trust`");
    assert_has(world.weir(&["config", "check"]).stdout, "run `weir -C web trust`");
    assert_lacks(world.model.everything_sent(), "the site");

    trust_web(&world);
    world.run(&[]).exits(0);
    assert_has(world.model.everything_sent(), "web:ship: For work in web. About the site");
    assert_lacks(world.model.everything_sent(), "semicolons");
    assert_lacks(world.run(&[]).exits(0).stderr, "not trusted");
    assert_has(world.model.everything_sent(), "Use no semicolons.");
    assert_lacks(world.model.everything_sent(), "Styles pages");

    world.weir(&["trust", "--revoke"]).exits(0);
    assert_lacks(world.weir(&["skills"]).stdout, "ship");
}

#[test]
fn the_first_trust_prompt_is_followed_by_one_for_each_subfolder_with_skills() {
    let world = World::new([say("Done.")]).with_git();
    world.write(".claude/commands/a.md", "Go.").write("api/.claude/commands/b.md", "Go.");
    world.write("web/.claude/skills/ship/SKILL.md", skill("the site"));
    let mut terminal = world.in_terminal(&[], 100);
    terminal.question("This repository has a config").press("y");
    terminal.question("web/.claude/skills").press("y").wait_for("config is in effect");
    terminal.send("go").wait_for_turns(1);
    assert_has(world.model.everything_sent(), "About the site");
}

#[test]
fn two_subfolders_keep_their_own_skills_of_one_name() {
    let load = |name: &str| call("load_skill", json!({"name": name}));
    let world = World::new([load("web:ship"), load("api:ship"), load("ship")]).with_git();
    for folder in ["web", "api"] {
        world.write(format!("{folder}/.claude/skills/ship/SKILL.md"), skill("it"));
        let listing = world.weir(&["-C", folder, "trust"]).stdout;
        let digest = listing.split_whitespace().last().unwrap();
        world.weir(&["-C", folder, "trust", "--accept", digest]).exits(0);
    }
    world.run(&[]);
    let results = world.model.results();
    assert_has(&results[0], "/web.");
    assert_has(&results[1], "/api.");
    assert_has(&results[2], "there is no such skill");
}
