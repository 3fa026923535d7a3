//! Choosing a model: the first run, `--local`, `/model` and gateways.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::support::{http::respond, model::ollama_says, terminal::*, *};

const CONFIG: &str = "../weir/config.yaml";

/// Returns a world with no config, and an Ollama that has no model until one is pulled.
fn first_run() -> (World, Site) {
    let has_pulled = AtomicBool::new(false);
    let ollama = Site::new(move |request, socket| {
        let body = match &*request.target {
            "/api/tags" if has_pulled.load(Relaxed) => r#"{"models": [{"name": "qwen3:8b"}]}"#,
            "/api/pull" if !has_pulled.swap(true, Relaxed) => {
                "{\"total\": 5000000000, \"completed\": 2500000000}\n{\"status\": \"success\"}\n"
            }
            "/api/chat" => r#"{"message": {"content": "Local words."}, "done": true}"#,
            _ => "{}",
        };
        respond(socket, 200, "", body)
    });
    let world = World::new([]).with_env("OLLAMA_HOST", &ollama.host);
    fs::remove_file(world.work.join(CONFIG)).unwrap();
    (world, ollama)
}

#[test]
fn a_first_run_saves_a_pasted_key_without_showing_it() {
    let key = "sk-ant-Test-0123456789";
    let proxy = Site::new(|_, socket| respond(socket, 403, "", ""));
    let (world, _ollama) = first_run();
    let world = world.with_env("HTTPS_PROXY", &proxy.url(""));
    let mut terminal = world.repl(&[]);
    terminal.wait_for("❯ Paste an API key");
    terminal.press(ENTER).wait_for("paste the key");
    terminal.paste(key).press(ENTER).wait_for("The conversation goes to api.anthropic.com.");
    assert_lacks(terminal.bytes(), "0123456789");
    assert_eq!(
        world.work.join("../weir/.env").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    world.repl(&[]).wait_for("by ANTHROPIC_API_KEY");
}

#[test]
fn a_headless_local_run_with_no_model_says_how_to_pull_one() {
    let (world, _ollama) = first_run();
    assert_has(world.run(&["--local"]).exits(2).stderr, "`ollama pull qwen3:4b`");
}

#[test]
fn local_offers_a_pull_that_the_ledger_records_unless_airgap_is_on() {
    let (world, ollama) = first_run();
    let mut terminal = world.repl(&["--local", "--airgap"]);
    terminal.wait_for("pull a model?");
    terminal.press(ENTER).wait_for("airgap is on");
    assert!(ollama.requests().iter().all(|request| request.target != "/api/pull"));

    let mut terminal = world.in_terminal(&["--plain", "--local", "the task"], 80);
    terminal.wait_for("2. qwen3:8b");
    terminal.settle().send("2").wait_for("Local words.");
    assert_has(terminal.transcript(), "pulling qwen3:8b: 50% of 5.0 GB ██████████░░░░░░░░░░");
    assert_has(world.weir(&["egress"]).stdout, "sent     registry.ollama.ai");
}

#[test]
fn local_runs_the_installed_ollama_until_weir_exits() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let world = World::new([]).with_env("OLLAMA_HOST", &format!("127.0.0.1:{port}"));
    let path = format!("{}/bin:/usr/bin:/bin", world.top.display());
    let world = world.with_env("PATH", &path);
    let log = world.work.join(servers::LOG);
    world.write(
        "../bin/ollama",
        format!(
            "#!/bin/sh\nSERVER_LOG={} exec {} ollama $1",
            log.display(),
            servers::binary().display()
        ),
    );
    fs::set_permissions(world.top.join("bin/ollama"), fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(world.weir(&["-p", "--local", "go"]).exits(0).stdout, "served\n");
    wait_until("it has ended", || !is_running(world.pids(servers::LOG)[0]));
}

#[test]
fn a_model_that_ollama_forwards_to_a_cloud_is_not_local() {
    for model in ["ollama/alias", "ollama/big:cloud"] {
        let world = World::new([ollama_says("hi")]);
        assert_has(world.run(&["--local", "--model", model]).exits(2).stderr, "is not local");
        assert_eq!(
            world.run(&["--airgap", "--model", model]).exits(1).egress("model"),
            ["local", "blocked"]
        );
        assert!(world.model.requests().is_empty());
        assert_has(world.run(&["--model", model]).exits(0).stderr, " to ollama.com");
    }
}

#[test]
fn the_model_command_switches_model_and_effort_for_this_session_and_its_resumes() {
    let world = World::new([]);
    let mut terminal = world.repl(&["first"]);
    terminal.wait_for_turns(1);
    terminal.send("/model").wait_for("ollama/found:7b  local");
    terminal.press("othe").wait_for("❯ test/other");
    terminal.press(ENTER).wait_for("Using test/other.");
    terminal.send("/model high").wait_for("test/other high · context");
    terminal.send("/model nowhere/x").wait_for("there is no provider `nowhere`");
    terminal.send("second").wait_for_turns(2);
    assert_has(world.read(CONFIG), "model: test/scripted");
    terminal.send("/quit").exit_code();
    world.run(&["-c"]).exits(0);
    let asked: Vec<Value> = world
        .model
        .requests()
        .iter()
        .map(|request| json!([request["model"], request["reasoning_effort"]]))
        .collect();
    assert_eq!(json!(asked), json!([["scripted", null], ["other", "high"], ["other", "high"]]));
}

#[test]
fn the_model_command_can_save_its_choice_for_new_sessions() {
    let world = World::new([]);
    world.repl(&[]).send("/model test/small low --save").wait_for("Saved to");
    world.run(&[]).exits(0);
    assert_eq!(world.model.requests()[0]["reasoning_effort"], "low");
}

const GATEWAY_TOKEN: &str = "Gateway-token-0123456789";

/// Returns a world with an empty config, and a proxy that would get any request to a vendor.
fn behind_a_proxy(script: impl IntoIterator<Item = Step>) -> (World, Site) {
    let proxy = Site::new(|_, socket| respond(socket, 403, "", ""));
    let world = World::new(script).with_env("HTTPS_PROXY", &proxy.url(""));
    world.write(CONFIG, "");
    (world, proxy)
}

#[test]
fn a_gateway_gets_the_key_or_the_token_and_the_vendor_gets_nothing() {
    let bearer = format!("Bearer {GATEWAY_TOKEN}");
    let as_key = [Some(GATEWAY_TOKEN), None];
    let as_bearer = [None, Some(bearer.as_str())];
    for (url_variable, path, key_variable, target, credentials) in [
        ("ANTHROPIC_BASE_URL", "/a/", "ANTHROPIC_API_KEY", "/a/v1/messages", as_key),
        ("ANTHROPIC_BASE_URL", "", "ANTHROPIC_AUTH_TOKEN", "/v1/messages", as_bearer),
        ("OPENAI_BASE_URL", "/o/v1", "OPENAI_API_KEY", "/o/v1/responses", as_bearer),
    ] {
        let gateway = Site::new(|_, socket| respond(socket, 401, "", ""));
        let (world, proxy) = behind_a_proxy([]);
        let world =
            world.with_env(url_variable, &gateway.url(path)).with_env(key_variable, GATEWAY_TOKEN);
        assert_has(world.run(&[]).exits(1).stderr, &format!("It comes from {key_variable}"));
        let request = &gateway.requests()[0];
        let sent = ["x-api-key", "authorization"]
            .map(|name| request.headers.get(name).map(String::as_str));
        assert_eq!((request.target.as_str(), sent), (target, credentials));
        assert!(proxy.requests().is_empty());
    }
}

#[test]
fn a_gateways_token_is_masked_and_withheld_from_commands() {
    let command = "sh show.sh";
    let (world, _proxy) = behind_a_proxy([
        call("run_shell", json!({"command": command, "access": "read"})),
        call("run_shell", json!({"command": command, "access": "host"})),
    ]);
    let gateway = world.model.site.url("/v1");
    let world = world.with_env("ANTHROPIC_AUTH_TOKEN", GATEWAY_TOKEN);
    world
        .write("show.sh", "echo token=$ANTHROPIC_AUTH_TOKEN.; cat notes")
        .write("notes", GATEWAY_TOKEN)
        .write("../weir/.env", format!("ANTHROPIC_BASE_URL={gateway}"))
        .write(CONFIG, "{model: anthropic/x, providers: {anthropic: {protocol: openai_chat}}}");
    world.weir(&["policy", "allow", "command:host", command]).exits(0);
    let run = world.run(&[]);
    assert_eq!(run.outcomes(), ["ok", "ok"]);
    for result in world.model.results() {
        assert_has(&result, "token=.");
        assert_has(&result, "[masked:ANTHROPIC_AUTH_TOKEN]");
    }
}

#[test]
fn an_invalid_gateway_url_is_an_error_and_never_falls_back_to_the_vendor() {
    for value in ["gateway.test/v1", "", "ftp://gateway.test", "https://me:Pass-1234@gateway.test"]
    {
        let (world, proxy) = behind_a_proxy([]);
        let world =
            world.with_env("OPENAI_API_KEY", GATEWAY_TOKEN).with_env("OPENAI_BASE_URL", value);
        let stderr = world.run(&[]).exits(2).stderr;
        assert_has(&stderr, "OPENAI_BASE_URL");
        assert_lacks(&stderr, "Pass-1234");
        assert!(proxy.requests().is_empty());
    }
    let (world, proxy) = behind_a_proxy([]);
    world
        .write("../weir/.env", format!("OPENAI_API_KEY={GATEWAY_TOKEN}\nOPENAI_BASE_URL=$host/v1"));
    assert_has(world.run(&[]).exits(2).stderr, "OPENAI_BASE_URL on line 2");
    assert!(proxy.requests().is_empty());
}

#[test]
fn a_project_cannot_choose_a_gateway() {
    let (world, proxy) = behind_a_proxy([]);
    let world = world.with_env("ANTHROPIC_API_KEY", GATEWAY_TOKEN);
    world
        .write(".env", format!("ANTHROPIC_BASE_URL={}", world.model.site.url("")))
        .write(".weir/config.yaml", "policy: {deny_hosts: [api.anthropic.com]}")
        .trust();
    assert_has(world.run(&[]).exits(1).stderr, "api.anthropic.com was blocked");
    let run = world.write("ci.yaml", "").run(&["--config", "ci.yaml"]).exits(2);
    assert_has(run.stderr, "a project's file cannot choose");
    assert_eq!((world.model.site.request_count(), proxy.request_count()), (0, 0));
}
