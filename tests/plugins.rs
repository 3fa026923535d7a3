//! The plugins that Claude Code has installed, enabled by a project or imported by the user.

use crate::{claude_hooks::one_hook, support::*};

const PLUGINS: &str = "../home/.claude/plugins";
/// It has a space, and looks as random as a secret does.
const VERSION: &str = "1 9fQ2xLk7Zp0Rv4Tn8Wb3Ys6Hd1Gj5Mc";
const ENABLED: &str =
    r#"{"enabledPlugins": {"kit@shop": true, "absent@shop": true, "off@shop": false}}"#;

/// Returns a world in which each of `names` is installed, with one part of every kind.
fn with_installed(names: &[&str], script: impl IntoIterator<Item = Step>) -> World {
    let world = World::lived_in(script);
    let mut installed = json!({});
    for name in names {
        let folder = world.top.join(format!("home/.claude/plugins/cache/shop/{name}/{VERSION}"));
        installed[format!("{name}@shop")] = json!([{"scope": "user", "installPath": folder}]);
        let hooks = one_hook("PreToolUse", "Bash", r#""${CLAUDE_PLUGIN_ROOT}/hooks/guard.sh""#);
        let server = json!({"command": servers::binary(), "args": ["odd", "plain"], "cwd": "${CLAUDE_PLUGIN_ROOT}"});
        world
            .write(
                folder.join("hooks/hooks.json"),
                json!({"description": "Guards.", "hooks": hooks}).to_string(),
            )
            .write_script(
                folder.join("hooks/guard.sh"),
                &format!("! grep -q 'touch {name}' || exit 2"),
            )
            .write(folder.join(".mcp.json"), json!({"db": server}).to_string())
            .write(folder.join("commands/ship.md"), "Ship $0.\n!`sh ${CLAUDE_PLUGIN_ROOT}/sum.sh`")
            .write(folder.join("sum.sh"), "echo sum$((40+2))")
            .write(folder.join("skills/tidy/SKILL.md"), format!("Tidies for {name}."))
            .write(folder.join("agents/auditor.md"), "---\ndescription: Audits.\n---\nAudit.");
    }
    let listing = json!({"version": 2, "plugins": installed});
    world.write(format!("{PLUGINS}/installed_plugins.json"), listing.to_string());
    world
}

fn assert_every_part_works(world: &World) {
    world.weir(&["--auto-approve", "side_effecting", "-p", "/kit:ship it"]).exits(3);
    assert!(!world.has("kit"));
    let sent = world.model.everything_sent();
    for part in
        ["Ship it.", "sum42", "kit:tidy: Tidies for kit.", "kit-auditor", "mcp_plugin_kit_db_"]
    {
        assert_has(&sent, part);
    }
    assert_lacks(sent, "Tidies for off.");
}

#[test]
fn a_projects_plugins_work_once_it_is_trusted() {
    let world = with_installed(&["kit", "off"], [say("done"), shell("touch kit")]);
    world.write(".claude/settings.json", ENABLED);
    assert_has(world.run(&[]).exits(0).stderr, "enabledPlugins is ignored until");
    assert_lacks(world.model.everything_sent(), "Tidies");
    let shown = world.trust();
    assert_has(&shown, "hooks/guard.sh");
    assert_has(&shown, "absent@shop, which Claude Code has not installed");
    assert_every_part_works(&world);
}

#[test]
fn the_users_plugins_are_imported_once_and_then_read_in_place() {
    let world = with_installed(&["kit", "off"], [shell("touch kit")]);
    world.write("../home/.claude/settings.json", ENABLED);
    let said = world.weir(&["import", "--yes"]).exits(0).stdout;
    assert_has(&said, "plugins (1)");
    assert_has(&said, "absent@shop");
    assert_lacks(world.weir(&["import", "--yes"]).exits(0).stdout, "plugins (1)");
    assert_every_part_works(&world);
}

#[test]
fn two_plugins_with_the_same_command_both_guard_and_the_model_can_change_neither() {
    let guard = format!("{PLUGINS}/cache/shop/two/{VERSION}/hooks/guard.sh");
    let overwrite = call("write_file", json!({"path": guard, "content": ""}));
    let steps = [overwrite, shell("touch one"), shell("touch two"), shell("touch free")];
    let world = with_installed(&["one", "two"], steps);
    world.configure(json!({"plugins": {"one@shop": true, "two@shop": true}})).run(&["--yolo"]);
    assert_has(&world.model.results()[0], "protected");
    assert!(world.has("free") && !world.has("one") && !world.has("two"));
}

#[test]
fn a_manifest_and_a_marketplace_can_say_where_the_parts_are() {
    let world = with_installed(&["kit"], []);
    let folder = format!("{PLUGINS}/cache/shop/kit/{VERSION}");
    let marketplace = world.top.join("home/shop");
    let listed =
        json!({"plugins": [{"name": "kit", "skills": ["./more/one"], "lspServers": {"a": {}}}]});
    world
        .write(
            format!("{PLUGINS}/known_marketplaces.json"),
            json!({"shop": {"installLocation": marketplace}}).to_string(),
        )
        .write(marketplace.join(".claude-plugin/marketplace.json"), listed.to_string())
        .write(
            format!("{folder}/.claude-plugin/plugin.json"),
            r#"{"commands": ["./extra/go.md", "../out.md"]}"#,
        )
        .write(format!("{folder}/extra/go.md"), "Go.")
        .write(format!("{folder}/../out.md"), "Out.")
        .write(format!("{folder}/more/one/SKILL.md"), "One.")
        .configure(json!({"plugins": {"kit@shop": true}}));
    let skills = world.weir(&["skills"]).exits(0).stdout;
    let is_listed =
        ["kit:go", "kit:one", "kit:tidy", "kit:ship", "kit:out"].map(|name| skills.contains(name));
    assert_eq!(is_listed, [true, true, false, false, false], "{skills}");
    assert_eq!(world.weir(&["skills", "run", "go"]).exits(0).stdout.trim(), "Go.");
    assert_has(
        world.weir(&["config", "check"]).exits(0).stdout,
        "language servers in the plugin kit@shop",
    );
}

#[test]
fn a_plugin_with_a_broken_file_is_named_and_keeps_its_guard() {
    let world = with_installed(&["kit"], [shell("touch kit")]);
    world.write(format!("{PLUGINS}/cache/shop/kit/{VERSION}/.mcp.json"), "{");
    let said = world.configure(json!({"plugins": {"kit@shop": true}})).run(QUIET).exits(3).stderr;
    assert_has(said, "the plugin kit@shop is not fully loaded");
}

#[test]
fn a_guard_that_does_not_run_is_warned_about_until_the_user_decides() {
    let world = with_installed(&["kit"], []);
    world.write("../home/.claude/settings.json", ENABLED);
    assert_has(world.run(&[]).exits(0).stderr, "the guards of its plugin kit@shop do not run");
    world.configure(json!({"plugins": {"kit@shop": false, "gone@shop": true}}));
    let said = world.run(&[]).exits(0).stderr;
    assert_lacks(&said, "kit@shop");
    assert_has(&said, "goes without the plugin gone@shop");
}

#[test]
fn only_a_trusted_project_can_switch_off_one_of_the_users_plugins() {
    let world = with_installed(&["off"], [shell("touch off"), say("done"), shell("touch off")]);
    world.configure(json!({"plugins": {"off@shop": true}})).write(".claude/settings.json", ENABLED);
    world.run(QUIET).exits(3);
    assert_has(world.trust(), "is switched off here");
    world.run(QUIET).exits(0);
    assert!(world.has("off"));
}

#[test]
fn a_plugins_agent_has_claude_codes_name_in_calls_matchers_and_rules() {
    let delegate = || call("delegate", json!({"agent": "kit:auditor", "prompt": "look"}));
    let world = with_installed(&["kit"], [delegate(), say("Seen."), say("done"), delegate()]);
    let hooks = one_hook("SubagentStart", "^kit:auditor$", "touch started");
    world.configure(json!({"plugins": {"kit@shop": true}}));
    world.write(".claude/settings.json", json!({"hooks": hooks}).to_string()).trust();
    world.run(QUIET).exits(0);
    assert!(world.has("started"));
    world.write(
        ".claude/settings.local.json",
        r#"{"permissions": {"deny": ["Agent(kit:auditor)"]}}"#,
    );
    world.run(QUIET);
    assert_has(&world.model.results()[0], "no such agent");
}

#[test]
fn a_plugins_guard_keeps_its_data_and_its_settings_are_protected() {
    let world = with_installed(&["kit"], [shell("rm .claude/kit.rules.local.md"), shell("true")]);
    let guard = r#"mkdir -p "$CLAUDE_PLUGIN_DATA" && cd "$CLAUDE_PLUGIN_DATA" && [ -e seen ] && exit 2; touch seen"#;
    world.write_script(format!("{PLUGINS}/cache/shop/kit/{VERSION}/hooks/guard.sh"), guard);
    world.configure(json!({"plugins": {"kit@shop": true}})).write(".claude/kit.rules.local.md", "");
    world.run(QUIET).exits(3);
    assert_has(&world.model.results()[0], "Permission denied");
    assert_has(&world.model.results()[1], "hook denied this call");
    assert!(world.has(".claude/kit.rules.local.md"));
}

#[test]
fn a_projects_plugin_whose_folder_is_gone_is_warned_about() {
    let world = with_installed(&["kit"], []);
    world.write(".claude/settings.json", ENABLED).trust();
    std::fs::remove_dir_all(world.work.join(PLUGINS).join("cache")).unwrap();
    assert_has(world.run(&[]).exits(0).stderr, "the plugin kit@shop is not fully loaded");
}
