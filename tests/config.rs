//! Finding, reading and checking the config.

use std::fs;

use crate::support::{http::respond, servers::binary, *};

const CONFIG: &str = "../weir/config.yaml";

type Encoder<'a> = &'a dyn Fn(&str) -> Vec<u8>;

fn check(config: &str) -> world::Run {
    World::new([]).write(CONFIG, config).weir(&["config", "check"])
}

#[test]
fn the_example_config_passes_the_check_without_side_effects() {
    let world = World::new([]);
    let run = world
        .write(CONFIG, include_str!("../config.example.yaml"))
        .weir(&["config", "check"])
        .exits(0);
    assert_has(&run.stdout, "is valid");
    assert_eq!(run.stderr, "");
    assert_eq!(world.state_files("").len(), 1);
}

#[test]
fn every_error_is_reported_at_once_with_its_key_and_its_fix() {
    let run = check(
        r#"
model: qwen3
polcy: {}
hooks: {}
providers: {local: {protocol: antropic}}
policy: {air_gap: true, auto_approve: all, approval_timeout: soon, allow_hosts: docs.rs}
mcp:
  servers:
    twice: {command: a}
    twice: {command: b}
    bad name: {command: a}
    both: {command: a, url: "https://a.test"}
    neither: {}
    clear: {url: "http://mcp.example.com"}
    open: {command: "${OOPS"}
    heads: {url: "https://a.test", headers: {Accept: x, Authorization: Bearer literal-credential}}
"#,
    );
    let stderr = run.exits(2).stderr;
    for expected in [
        "config.yaml has 17 errors",
        "model: `qwen3` names no provider",
        "polcy: unknown key; did you mean `policy`?",
        "hooks: takes a list",
        "providers.local: needs a `url`",
        "providers.local.protocol: `antropic` is not known here; did you mean `anthropic`?",
        "policy.air_gap: unknown key; did you mean `airgap`?",
        "policy.auto_approve: `all` is not one of",
        "policy.approval_timeout: `soon` is not a duration",
        "policy.allow_hosts: takes a list",
        "mcp.servers.twice: is given twice",
        "mcp.servers.bad name: a server's name",
        "mcp.servers.both: has both",
        "mcp.servers.neither: needs a `command`",
        "mcp.servers.clear.url: plain http://",
        "mcp.servers.open.command: a `${` has no closing",
        "mcp.servers.heads.headers.Accept: is set by the MCP client",
        "mcp.servers.heads.headers.Authorization: contains a credential",
    ] {
        assert_has(&stderr, expected);
    }
    assert_lacks(stderr, "literal-credential");
}

#[test]
fn a_file_that_cannot_be_parsed_is_rejected_with_the_cause() {
    assert_has(check("policy:\n\tairgap: true\n").exits(2).stderr, "line 2");
    assert_has(check("- a\n").exits(2).stderr, "the top level: takes `key: value` pairs");
    assert_has(check(&"[\"]\",".repeat(100_000)).exits(2).stderr, "over 2000 opening brackets");
    assert_has(check(&"#".repeat(2 << 20)).exits(2).stderr, "limit of 1 MiB");
}

#[test]
fn an_invalid_dotenv_line_disables_only_the_server_that_needs_it() {
    let world = World::new([]);
    let needing =
        |variable: &str| json!({"command": "x", "env": {"A": format!("${{{variable}:-default}}")}});
    world.write("../weir/.env", "SPACED=two secret words\nCUT=ab$cd123\nQUOTED='ab$cd'\n");
    world.serve(json!({"a": needing("SPACED"), "b": needing("CUT"), "c": needing("QUOTED")}));
    let stdout = world.weir(&["config", "check"]).exits(0).stdout;
    assert_has(&stdout, "will be skipped: SPACED on line 1 of");
    assert_has(&stdout, "will be skipped: CUT on line 2 of");
    assert!(stdout.ends_with("c (stdio)\n") && !stdout.contains("secret words"), "{stdout}");
}

#[test]
fn an_invalid_risk_is_treated_as_destructive_with_a_warning() {
    let world = World::new([call("mcp_t_echo", json!({}))]);
    let run = world
        .serve(json!({"t": servers::with(stdio(&world, ["stdio", "old"]), "risk", "readonly")}))
        .run(&[])
        .exits(3);
    assert_has(
        &run.stderr,
        "mcp.servers.t.risk: treated as destructive: `readonly` is not a tier; did you mean `read_only`?",
    );
    assert_eq!(run.json()["calls"][0]["risk"], "destructive");
}

#[test]
fn config_and_dotenv_files_can_use_windows_encodings_and_line_endings() {
    let utf16 = |text: &str| {
        format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()
    };
    let encoders: [Encoder<'_>; 3] = [
        &|text| text.into(),
        &|text| format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into(),
        &|text| utf16(&text.replace('\n', "\r\n")),
    ];
    for encode in encoders {
        let world =
            World::new([call("mcp_t_environment", json!({}))]).with_env("BOTH", "from-environment");
        let config = format!(
            "{}mcp:\n  servers:\n    t:\n      command: {}\n      args: [stdio, old, 1.10, 007, True]\n      risk: Read_Only\n      env:\n        SEEN: ${{FIRST}}|${{LAST}}|${{BOTH}}|${{UNSET:-default}}|$${{kept}}\n",
            world.read(CONFIG),
            binary().display(),
        );
        world.write(CONFIG, encode(&config)).write(
            "../weir/.env",
            encode("FIRST=é1 # note\nBOTH=from-file\n\nexport LAST=\"two words\"\n"),
        );
        world.run(&[]).exits(0);
        assert_has(
            &world.model.results()[0],
            "SEEN=é1|two words|from-environment|default|${kept}\n",
        );
        assert_has(&world.model.results()[0], r#"args=["1.10", "007", "True"]"#);
    }
}

#[test]
fn with_no_config_a_local_model_that_can_call_tools_is_found() {
    let world = World::new([model::ollama_says("hi")]);
    fs::remove_file(world.work.join(CONFIG)).unwrap();
    world.run(&[]).exits(0);
    assert_eq!(world.model.requests()[0]["model"], "found:7b");
}

#[test]
fn with_no_config_an_api_key_selects_its_provider() {
    let proxy = Site::new(|_, socket| respond(socket, 403, "", ""));
    let world = World::new([])
        .with_env("OPENAI_API_KEY", "not-a-real-key-123")
        .with_env("HTTPS_PROXY", &proxy.url(""));
    let run = world.write(CONFIG, "policy: {deny_hosts: [api.openai.com]}").run(&[]).exits(1);
    assert_has(&run.stderr, "api.openai.com was blocked");
    assert_eq!(run.egress("model"), ["blocked"]);
    assert!(proxy.requests().is_empty());
}

#[test]
fn with_no_model_available_weir_says_how_to_get_one() {
    let empty = Site::serving("application/json", r#"{"data": []}"#);
    let stderr = World::new([])
        .with_env("OLLAMA_HOST", &empty.host)
        .write(CONFIG, "")
        .run(&[])
        .exits(2)
        .stderr;
    for part in &["OPENAI_API_KEY", &empty.host, "scripts/try", "weir/config.yaml"] {
        assert_has(&stderr, part);
    }
}

fn config_at_a_new_path(world: &World, verb: &str) -> world::Run {
    world.weir(&["--config", "../new/c.yaml", "config", verb])
}

#[test]
fn the_starter_config_is_valid_and_sets_nothing() {
    let world = World::new([]);
    config_at_a_new_path(&world, "init").exits(0);
    assert_has(config_at_a_new_path(&world, "check").exits(0).stdout, "by the API key");
    assert_has(world.read("../new/c.yaml"), "#   auto_approve: read_only");
}

#[test]
fn init_does_not_overwrite_a_config() {
    let world = World::new([]);
    world.write("../new/c.yaml", "# mine");
    config_at_a_new_path(&world, "init").exits(2);
    assert_eq!(world.read("../new/c.yaml"), "# mine");
}

#[test]
fn bash_completes_nested_commands() {
    let world = World::new([]);
    world.write("../weir.bash", world.weir(&["completions", "bash"]).exits(0).stdout);
    let complete = ". ../weir.bash; COMP_WORDS=(weir mcp impo); COMP_CWORD=2; _weir weir impo mcp; echo $COMPREPLY";
    assert_eq!(
        world::Run::from(world.program("bash", &["-c", complete]).output().unwrap()).stdout,
        "import\n"
    );
}

#[test]
fn the_man_page_lists_the_flags_of_nested_commands() {
    let world = World::new([]);
    let page = world.weir(&["man"]).exits(0).stdout;
    assert_has(page.split(".SS weir mcp import").nth(1).unwrap(), r"dry\-run");
}

/// The project has a disabled server that writes the value of `LEVEL` to `../got`.
fn with_disabled_project_server() -> World {
    let world = World::new([]).with_env("PRIVATE", "MINE");
    let server = json!({"command": "sh", "args": ["-c", format!("echo \"$L\" > {}/got", world.top.display())], "env": {"L": "${LEVEL}"}});
    world.write(
        ".weir/config.yaml",
        json!({"mcp": {"servers": {"a": servers::with(server, "enabled", false)}}}).to_string(),
    );
    world
}

#[test]
fn trust_lists_a_projects_disabled_servers() {
    assert_has(with_disabled_project_server().trust(), "sh -c");
}

#[test]
fn a_projects_dotenv_cannot_expand_the_users_environment_variables() {
    let world = with_disabled_project_server();
    world.trust();
    world.write(".env", "LEVEL=${PRIVATE}").weir(&["mcp", "test", "a"]);
    assert_eq!(world.read("../got"), "${PRIVATE}\n");
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let output = World::new([]).command(&["sessions", "--json"]).stdout(full).output().unwrap();
    assert_has(world::Run::from(output).exits(1).stderr, "No space left");
}
