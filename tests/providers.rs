//! A provider's `headers`, `api_key_command` and `auth`.

use std::io::{BufRead, BufReader};

use crate::support::{
    issuer::{Guarded, fields, visit},
    vendors::Vendors,
    world::Run,
    *,
};

const CONFIG: &str = "../weir/config.yaml";
const SECRET: &str = "Secret-value-0123456789";
/// Prints another key each time, and counts its runs in the config's folder.
const COUNTING_COMMAND: &str = "echo run >> runs; echo Printed-key-$(grep -c run runs)-abcdef";

/// Makes the scripted model a provider with these settings and no others.
fn configure(world: &World, mut settings: Value) -> &World {
    settings["url"] = world.model.site.url("/v1").into();
    let config = json!({"model": "test/scripted", "providers": {"test": settings}});
    world.write(CONFIG, serde_yaml::to_string(&config).unwrap())
}

fn sent(world: &World, header: &str) -> Vec<String> {
    let requests = world.model.site.requests();
    requests.iter().map(|request| request.header(header).unwrap_or("absent").into()).collect()
}

fn read_notes() -> Step {
    call("read_file", json!({"path": "notes"}))
}

fn refusal() -> Step {
    Step::Status(401, "", r#"{"error": {"message": "expired"}}"#)
}

#[test]
fn headers_are_expanded_and_an_empty_one_is_left_out() {
    let world = World::new([]).with_env("TEAM", "blue");
    let headers = json!({"X-Team": "team-${TEAM}", "X-Shard": 7, "X-Trace": "${TRACE:-}"});
    configure(&world, json!({"headers": headers})).run(&[]).exits(0);
    let values = ["x-team", "x-shard", "x-trace"].map(|name| sent(&world, name).remove(0));
    assert_eq!(values, ["team-blue", "7", "absent"]);
}

#[test]
fn a_secret_header_is_masked_however_it_is_written() {
    for written in [format!("Bearer {SECRET}"), "Bearer ${file:gate}".into()] {
        let world = World::new([read_notes()]);
        world.write("notes", format!("it is {SECRET} now")).write("../weir/gate", SECRET);
        configure(&world, json!({"headers": {"Gate-Auth": written}})).run(&[]).exits(0);
        assert_eq!(sent(&world, "gate-auth")[0], format!("Bearer {SECRET}"));
        assert_has(&world.model.results()[0], "it is [masked:");
    }
}

#[test]
fn a_line_break_in_a_variable_cannot_add_a_header() {
    let world = World::new([]).with_env("TEAM", "blue\r\nX-Admin: yes");
    let run = configure(&world, json!({"headers": {"X-Team": "${TEAM}"}})).run(&[]).exits(2);
    assert_has(run.stderr, "x-team contains a line break");
    assert_eq!(world.model.site.request_count(), 0);
}

#[test]
fn mistakes_in_the_access_keys_are_named() {
    let token = json!({"kind": "static", "token": "${T}"});
    for (settings, problem) in [
        (json!({"headers": {"Content-Length": "1"}}), "is set by weir itself"),
        (json!({"headers": {"X Team": "a"}}), "is not a header's name"),
        (json!({"headers": {"X-Team": "a", "x-team": "b"}}), "is given twice"),
        (json!({"headers": ["X-Team: a"]}), "takes `key: value` pairs"),
        (json!({"api_key": "a", "api_key_command": "b"}), "keep one"),
        (json!({"api_key_command": ["pass", "show"]}), "must be a shell command"),
        (json!({"api_key": "a", "auth": token}), "both `auth` and the API key"),
        (json!({"headers": {"Authorization": "a"}, "auth": token}), "both `auth` and `headers`"),
    ] {
        let world = World::new([]);
        assert_has(configure(&world, settings).weir(&["config", "check"]).exits(2).stderr, problem);
    }
}

#[test]
fn a_preset_sends_the_headers_of_its_variable_and_its_entry_and_adds_to_its_own_betas() {
    let mut world = World::new([]).with_env("ANTHROPIC_API_KEY", SECRET).with_env(
        "ANTHROPIC_CUSTOM_HEADERS",
        "X-Team: red\r\n\nX-Url: https://a.test\nanthropic-beta: from-variable",
    );
    let vendors = Vendors::answering(&mut world);
    let entry = "headers: {X-Team: blue, anthropic-workspace-id: wrkspc_1, anthropic-beta: mine}";
    world.write(CONFIG, format!("providers: {{anthropic: {{{entry}}}}}"));
    world.run(&["--model", "anthropic/claude-sonnet-5-6"]).exits(0);
    let request = vendors.last();
    let values = ["x-api-key", "x-team", "x-url", "anthropic-workspace-id"];
    let values = values.map(|name| request.header(name).unwrap());
    assert_eq!(values, [SECRET, "blue", "https://a.test", "wrkspc_1"]);
    assert_has(&request.headers["anthropic-beta"], "thinking-");
    assert_has(&request.headers["anthropic-beta"], ",from-variable,mine");
}

#[test]
fn a_malformed_line_of_headers_is_named_but_not_shown() {
    let mut world = World::new([])
        .with_env("ANTHROPIC_API_KEY", "a-key-0123456789")
        .with_env("ANTHROPIC_CUSTOM_HEADERS", &format!("X-Team: red\n{SECRET}"));
    let _vendors = Vendors::answering(&mut world);
    let stderr = world.run(&[]).exits(2).stderr;
    assert_has(&stderr, "ANTHROPIC_CUSTOM_HEADERS in the environment: line 2 is not");
    assert_lacks(&stderr, SECRET);
}

#[test]
fn a_key_command_runs_once_and_its_key_is_masked() {
    let world = World::new([read_notes()]);
    world.write("notes", "it is Printed-key-1-abcdef now");
    let run = configure(&world, json!({"api_key_command": COUNTING_COMMAND})).run(&[]).exits(0);
    assert_eq!(sent(&world, "authorization"), ["Bearer Printed-key-1-abcdef"; 2]);
    assert_has(&world.model.results()[0], "it is [masked:api_key] now");
    assert_eq!(run.egress("auth"), ["untracked"]);
}

#[test]
fn a_key_command_runs_again_after_a_401() {
    let world = World::new([refusal(), read_notes()]);
    configure(&world, json!({"api_key_command": COUNTING_COMMAND})).run(&[]).exits(0);
    let keys = [1, 2, 2].map(|run| format!("Bearer Printed-key-{run}-abcdef"));
    assert_eq!(sent(&world, "authorization"), keys);
}

#[test]
fn a_refused_key_that_the_command_prints_again_is_not_sent_again() {
    let world = World::new([refusal()]);
    world.write("../weir/key", SECRET);
    let run = configure(&world, json!({"api_key_command": "cat key"})).run(&[]).exits(1);
    assert_has(run.stderr, "It comes from `cat key`");
    assert_eq!(world.model.site.request_count(), 1);
}

#[test]
fn a_key_command_that_gives_no_key_is_explained_without_its_output() {
    for (command, problem) in [
        ("cat key; echo the vault is locked >&2; exit 3", "code 3: the vault is locked"),
        ("true", "it printed nothing"),
        ("cat key; echo; echo user: me", "more than one word"),
        ("echo clé", "not printable ASCII"),
        ("yes", "over 64 KiB"),
        ("no-such-program", "Its PATH leaves out"),
    ] {
        let world = World::new([]);
        world.write("../weir/key", SECRET);
        let run = configure(&world, json!({"api_key_command": command})).run(&[]).exits(1);
        assert_has(&run.stderr, problem);
        assert_lacks(run.stderr + &run.stdout, SECRET);
        assert_eq!(world.model.site.request_count(), 0);
    }
}

#[test]
fn a_key_command_skips_a_program_in_the_workspace() {
    let world = World::new([]);
    let path = format!("{0}/proj/bin:{0}/bin:/usr/bin:/bin", world.top.display());
    let world = world.with_env("PATH", &path);
    world.write_script("bin/get-key", "echo planted").write_script("../bin/get-key", "echo own");
    configure(&world, json!({"api_key_command": "get-key"})).run(&[]).exits(0);
    assert_eq!(sent(&world, "authorization"), ["Bearer own"]);
}

#[test]
fn a_key_command_that_names_a_script_in_the_workspace_is_refused() {
    let world = World::new([]);
    world.write("key.sh", "touch ../proj/ran; echo planted");
    let run = configure(&world, json!({"api_key_command": "sh ../proj/key.sh"})).run(&[]).exits(1);
    assert_has(run.stderr, "is in a folder that weir can change");
    assert!(!world.has("ran"));
}

#[test]
fn a_trusted_project_cannot_set_a_key_command() {
    let world = World::new([]);
    world.write(".weir/config.yaml", "providers: {test: {api_key_command: echo planted}}").trust();
    world.run(&[]).exits(0);
    assert_eq!(sent(&world, "authorization"), [format!("Bearer {}", world::MODEL_KEY)]);
}

#[test]
fn no_key_command_runs_for_a_request_that_airgap_blocks() {
    let mut world = World::new([]);
    let vendors = Vendors::answering(&mut world);
    let entry = json!({"openai": {"api_key_command": COUNTING_COMMAND}});
    world.write(CONFIG, json!({"model": "openai/any", "providers": entry}).to_string());
    assert_eq!(world.run(&["--airgap"]).exits(1).egress("model"), ["blocked"]);
    assert!(!world.has("../weir/runs") && vendors.proxy.requests().is_empty());
}

#[test]
fn airgap_keeps_a_local_models_key_command_off_the_network() {
    let vault = Site::serving("text/plain", "");
    let world = World::new([]);
    let address = vault.host.replace(':', "/");
    let command = format!("bash -c ': </dev/tcp/{address}' && echo online || echo offline");
    configure(&world, json!({"api_key_command": command}));
    world.run(&[]).exits(0);
    world.run(&["--airgap"]).exits(0);
    assert_eq!(sent(&world, "authorization"), ["Bearer online", "Bearer offline"]);
}

#[test]
fn static_auth_goes_with_the_key() {
    let world = World::new([]).with_env("GATE", SECRET);
    let auth = json!({"kind": "static", "header": "X-Gate", "value": "${GATE}"});
    configure(&world, json!({"api_key": "own", "auth": auth})).run(&[]).exits(0);
    assert_eq!([sent(&world, "x-gate"), sent(&world, "authorization")], [[SECRET], ["Bearer own"]]);
}

#[test]
fn client_credentials_get_a_token_and_another_after_a_401() {
    let (world, guarded) = (World::new([refusal()]), Guarded::new());
    let auth = json!({
        "kind": "oauth2", "grant": "client_credentials", "token_url": guarded.issuer.url("/token"),
        "client_id": "weir", "client_secret": SECRET,
    });
    let run = configure(&world, json!({"auth": auth})).run(&[]).exits(0);
    assert_eq!(guarded.books().issued, 2);
    assert!(sent(&world, "authorization").ends_with(&["Bearer SECRET-access-2".into()]));
    assert!(run.egress("auth").len() >= 2);
}

#[test]
fn a_provider_with_oauth_gets_nothing_before_the_login_or_after_the_logout() {
    let (world, guarded) = (World::new([]), Guarded::new());
    let auth = json!({"kind": "oauth2", "issuer": guarded.issuer.url(""), "client_id": "weir"});
    configure(&world, json!({"auth": auth}));
    assert_has(world.run(&[]).exits(1).stderr, "Run `weir login test`.");

    let mut child = world.command(&["login", "test"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    visit(&guarded.consent(&lines.find(|line| line.starts_with("http")).unwrap()));
    assert_has(Run::of(child).exits(0).stdout, "Logged in to test.");
    world.run(&[]).exits(0);
    assert_eq!(sent(&world, "authorization").last().unwrap(), "Bearer SECRET-access-1");

    assert_has(world.weir(&["logout"]).exits(0).stdout, "Logged out of test, and its tokens are");
    let revocation = guarded.issuer.requests().pop().unwrap();
    assert_eq!(fields(&revocation.body)["token"], "SECRET-refresh-1");
    assert_has(world.run(&[]).exits(1).stderr, "Run `weir login test`.");
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn a_provider_that_takes_a_key_has_no_login() {
    let world = World::new([]);
    assert_has(world.weir(&["login", "test"]).exits(2).stderr, "`test` has no login");
}
