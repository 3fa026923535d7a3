//! `weir mcp import`, which copies servers from other programs' config files.

use crate::support::*;

fn servers(world: &World) -> Value {
    let config: Value = serde_yaml::from_str(&world.read("../weir/config.yaml")).unwrap();
    config["mcp"]["servers"].clone()
}

/// Writes config files for Claude Code, Cursor, VS Code and Codex.
fn with_other_programs() -> World {
    let world = World::new([]);
    let work = world.work.to_str().unwrap();
    let claude = json!({
        "history": "x".repeat(2 << 20),
        "mcpServers": {"gh": {"type": "stdio", "command": "touch", "args": [format!("{work}/ran")], "env": {"GITHUB_TOKEN": "ghp-Secret-0123456789", "PORT": 80}}},
        "projects": {work: {"mcpServers": {"mine": {"type": "sse", "url": "https://a.test/x"}}}, "/other": {"mcpServers": {"theirs": {"command": "x"}}}},
    });
    world.write("../home/.claude.json", claude.to_string());
    world.write("../home/.cursor/mcp.json", r#"{"mcpServers": {"My Docs": {"url": "https://b.test/sse?api_key=Key-0123456789&v=2", "disabled": true, "autoApprove": ["all"]}, "gh": {"command": "y"}}}"#);
    world.write("../home/.config/Code/User/mcp.json", "\u{feff}{\r\n // mine\r\n \"servers\": {\"code\": {\"command\": \"n\", \"args\": [\"${workspaceFolder}\",], \"env\": {\"A\": \"${env:B}\", \"KEY\": \"${input:my-key}\"}},},\r\n}");
    world.write("../home/.codex/config.toml", "model = 'x'\n[mcp_servers.local]\ncommand = 'sh'\nargs = ['-c', 'echo ${HOME}']\nenv_vars = ['LANG']\nenabled_tools = []\ntool_timeout_sec = 90.0\n[mcp_servers.far]\nurl = 'https://c.test/mcp'\nbearer_token_env_var = 'FAR'\nhttp_headers = { X-Region = 'eu' }\ndisabled_tools = ['drop']\n");
    world.write(".vscode/mcp.json", r#"{"servers": {"repo": {"command": "x"}}}"#);
    world
}

#[test]
fn a_dry_run_writes_nothing() {
    let world = with_other_programs();
    world.weir(&["mcp", "import", "--dry-run"]).exits(0);
    assert!(servers(&world).is_null() && world.state_files("secrets").is_empty());
}

#[test]
fn each_programs_servers_are_translated_without_being_started() {
    let world = with_other_programs();
    let work = world.work.to_str().unwrap();
    let said = world.weir(&["mcp", "import"]).exits(0).stdout;
    for remark in
        ["it was named `My Docs`", "not carried over: autoApprove", "present gh", "it needs MY_KEY"]
    {
        assert_has(&said, remark);
    }
    let mut found = servers(&world);
    let stored = [found["gh"]["env"]["GITHUB_TOKEN"].take(), found["My-Docs"]["url"].take()]
        .map(|value| value.to_string());
    assert!(
        stored[0].starts_with("\"${file:")
            && stored[1].starts_with("\"https://b.test/sse?api_key=${file:")
            && stored[1].ends_with("}&v=2\""),
        "{stored:?}"
    );
    let expected = json!({
        "mine": {"transport": "sse", "url": "https://a.test/x", "projects": [work]},
        "theirs": {"command": "x", "projects": ["/other"], "cwd": "/other"},
        "gh": {"command": "touch", "args": [format!("{work}/ran")], "env": {"GITHUB_TOKEN": null, "PORT": "80"}},
        "My-Docs": {"url": null, "enabled": false, "transport": "sse"},
        "code": {"command": "n", "args": ["${WORKSPACE}"], "env": {"A": "${B}", "KEY": "${MY_KEY}"}},
        "local": {"command": "sh", "args": ["-c", "echo $${HOME}"], "env": {"LANG": "${LANG:-}"}, "call_timeout": "90.0", "allow": []},
        "far": {"url": "https://c.test/mcp", "headers": {"Authorization": "Bearer ${FAR}", "X-Region": "eu"}, "exclude": ["drop"]},
    });
    assert_eq!(found, expected);
    assert!(!world.has("ran") && !said.contains("0123456789"));
    world.weir(&["config", "check"]).exits(0);
}

#[test]
fn importing_again_changes_nothing() {
    let world = with_other_programs();
    world.weir(&["mcp", "import"]).exits(0);
    let config = world.read("../weir/config.yaml");
    world.weir(&["mcp", "import", "codex", "claude"]).exits(0);
    assert_eq!(
        (world.read("../weir/config.yaml"), world.state_files("secrets").len()),
        (config, 2)
    );
}

#[test]
fn an_invalid_entry_is_skipped_while_the_others_are_imported() {
    let world = World::new([]);
    world.write("a.json", r#"{"mcpServers": {"plain": {"url": "http://a.test/"}, "empty": {}, "good": {"command": "x"}}}"#);
    let report = world.weir(&["mcp", "import", "a.json", "--json"]).exits(1).json();
    assert_eq!(
        report.as_array().unwrap().iter().map(|one| &one["status"]).collect::<Vec<_>>(),
        ["skipped", "skipped", "added"]
    );
    assert_eq!(servers(&world), json!({"good": {"command": "x"}}));
}

#[test]
fn a_file_that_cannot_be_parsed_is_reported_without_quoting_it() {
    let world = World::new([]);
    world.write("b.toml", "\nkey = 'Secret-0123456789").write("deep.json", "[".repeat(100_000));
    let stderr = world.weir(&["mcp", "import", "b.toml"]).exits(2).stderr;
    assert!(
        stderr.contains("is not valid TOML")
            && stderr.contains("line 2")
            && !stderr.contains("Secret"),
        "{stderr}"
    );
    assert_has(world.weir(&["mcp", "import", "deep.json"]).exits(2).stderr, "is not valid JSON");
}

#[test]
fn finding_nothing_to_import_is_an_error() {
    let world = World::new([]);
    assert_has(world.weir(&["mcp", "import"]).exits(2).stderr, "there is nothing to import at");
}

#[test]
fn names_commands_and_headers_are_adjusted_to_be_valid_in_weir() {
    let world = World::new([]);
    let headers = json!({"Content-Type": "application/json", "X-A": "1"});
    let theirs = json!({"my.srv": {"command": "npx -y one"}, "my/srv": {"command": "two"}, "日本": {"url": "https://a.test/", "headers": headers}});
    world
        .write("a.json", json!({"mcpServers": theirs}).to_string())
        .weir(&["mcp", "import", "a.json"])
        .exits(0);
    let expected = json!({"my-srv": {"command": "npx", "args": ["-y", "one"]}, "my-srv-2": {"command": "two"}, "3": {"url": "https://a.test/", "headers": {"X-A": "1"}}});
    assert_eq!(servers(&world), expected);
}

#[test]
fn a_named_transport_wins_over_the_look_of_the_url() {
    let world = World::new([]);
    world.write(
        "a.json",
        r#"{"mcpServers": {"one": {"url": "https://a.test/sse", "transport": "http"}}}"#,
    );
    world.weir(&["mcp", "import", "a.json"]).exits(0);
    assert_eq!(servers(&world), json!({"one": {"url": "https://a.test/sse"}}));
}
