//! `weir config show --json`.

use crate::support::*;

const SHOW: [&str; 3] = ["config", "show", "--json"];

#[test]
fn a_servers_settings_include_the_defaults_and_those_of_its_service() {
    let world = World::new([]);
    let service =
        json!({"url": "https://a.invalid/mcp", "tags": ["sensitive"], "allow": ["get_*"]});
    let server =
        json!({"service": "company", "risk": {"get_*": "read_only"}, "call_timeout": "2m"});
    let mcp = json!({"review": "all", "connect_timeout": 5, "servers": {"docs": server}});
    world.configure(json!({"services": {"company": service}, "mcp": mcp, "agents": {"apart": {}}}));
    let shown = world.weir(&SHOW).exits(0).json();
    let expected = json!({
        "name": "docs", "source": "user", "transport": "http", "url": "https://a.invalid/mcp",
        "auth": "none", "services": ["company"], "enabled": true, "allow": null,
        "allowed_by_services": [["get_*"]], "risk": {"*": "destructive", "get_*": "read_only"},
        "tags": {"*": ["sensitive"]}, "review": "all", "connect_timeout": 5.0, "call_timeout": 120.0,
        "max_call_time": 600.0, "agents": ["main"],
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(shown["servers"][0][key], *value, "{key}");
    }
}

#[test]
fn each_built_in_tool_says_whether_it_is_enabled_and_who_has_it() {
    let world = World::new([]);
    let agents = json!({"reader": {"tools": ["read_file"]}});
    world.configure(json!({"tools": {"disabled": ["edit_file"]}, "agents": agents}));
    let shown = world.weir(&SHOW).exits(0).json();
    for expected in [
        json!({"name": "read_file", "enabled": true, "agents": ["main", "reader"]}),
        json!({"name": "edit_file", "enabled": false, "agents": ["main"]}),
        json!({"name": "apply_patch", "enabled": false, "agents": ["main"]}),
    ] {
        assert!(shown["builtin_tools"].as_array().unwrap().contains(&expected), "{shown}");
    }
}

#[test]
fn neither_form_shows_a_secret() {
    let world = World::new([]).with_env("PASS", "hunter1");
    world.serve(json!({
        "local": {"command": "x", "env": {"PLAIN": "hunter2"},
            "args": ["--token", "hunter3", "--api-key=hunter4", "postgres://me:hunter5@db/x", "${PASS}"]},
        "remote": {"url": "https://a.invalid/mcp?v=2&api_key=hunter6", "headers": {"X-Team": "hunter7"},
            "auth": {"kind": "static", "token": "hunter8"}},
    }));
    for args in [&SHOW[..], &SHOW[..2]] {
        let shown = world.weir(args).exits(0).stdout;
        assert_lacks(&shown, "hunter");
        assert_has(&shown, "?v=2&api_key=[hidden]");
        assert_has(&shown, "${PASS}");
    }
}

#[test]
fn a_projects_server_is_shown_only_once_it_is_trusted_and_is_not_started() {
    let world = World::new([]);
    let project = json!({"mcp": {"servers": {"t": live(&world)}}});
    world.write(".weir/config.yaml", project.to_string());
    assert_eq!(world.weir(&SHOW).exits(0).json()["servers"], json!([]));
    world.trust();
    assert_eq!(world.weir(&SHOW).exits(0).json()["servers"][0]["source"], "project");
    assert!(!world.has(servers::LOG));
}

#[test]
fn a_wrong_config_gives_its_error_as_json() {
    let world = World::new([]);
    let run = world.configure(json!({"polcy": {}})).weir(&SHOW).exits(2);
    assert_has(run.json()["error"].as_str().unwrap(), "did you mean `policy`?");
}

#[test]
fn a_password_among_the_flags_of_a_command_is_hidden() {
    let world = World::new([]);
    let command = "run --password  hunter2 && curl -u me:hunter3 --user=you:hunter4";
    world.configure(json!({"hooks": [{"on": "turn.end", "command": command}]}));
    let shown = world.weir(&SHOW).exits(0).json();
    assert_eq!(
        shown["hooks"][0]["command"],
        "run --password  [hidden] && curl -u me:[hidden] --user=you:[hidden]"
    );
}
