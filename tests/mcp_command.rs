//! `weir mcp`.

use std::os::unix::fs::PermissionsExt;

use crate::support::{
    servers::{LOG, with},
    *,
};

const CONFIG: &str = "../weir/config.yaml";
const TOKEN: &str = "s3cret-Token-0123456789";

fn binary() -> String {
    servers::binary().to_str().unwrap().into()
}

#[test]
fn list_and_tools_show_each_server_and_need_no_model() {
    let world = World::new([]);
    let good = stdio(&world, ["stdio", "new"]);
    let servers = json!({"t": with(good.clone(), "tags", json!(["sensitive"])), "off": with(good, "enabled", false), "bad": stdio(&world, ["odd", "crash"])});
    world.write(CONFIG, json!({"mcp": {"servers": servers}}).to_string());
    let list = world.weir(&["mcp", "list", "--json"]).exits(0).json();
    let brief = |server: &Value| {
        json!([server["name"], server["status"], server["protocol"], server["tools"]])
    };
    assert_eq!(
        json!(list.as_array().unwrap().iter().map(brief).collect::<Vec<_>>()),
        json!([
            ["t", "connected", "2026-07-28", 10],
            ["off", "disabled", null, 0],
            ["bad", "down", null, 0]
        ])
    );
    assert_has(
        world.weir(&["mcp"]).exits(0).stdout,
        "10 tools · about 401 tokens a request · 10 unread",
    );
    let echo = &world.weir(&["mcp", "tools", "t", "--json"]).exits(0).json()[0];
    assert_eq!(
        json!([echo["name"], echo["risk"], echo["tags"], echo["hints"]]),
        json!(["mcp_t_echo", "read_only", ["sensitive"], ["read-only"]])
    );
    assert_has(world.weir(&["mcp", "tools", "bad"]).exits(1).stderr, "DATABASE is not reachable");
    assert_has(
        world.weir(&["mcp", "tools", "baad", "--json"]).exits(2).json()["error"].as_str().unwrap(),
        "did you mean `bad`",
    );
    assert!(world.model.site.requests().is_empty() && !world.pids(LOG).into_iter().any(is_running));
}

#[test]
fn test_does_the_handshake_and_writes_nothing() {
    let world = World::new([]);
    world.serve(
        json!({"t": stdio(&world, ["stdio", "old"]), "bad": stdio(&world, ["odd", "crash"])}),
    );
    let before = (world.state_files(""), world.read(CONFIG));
    assert_eq!(
        world.weir(&["mcp", "test", "t"]).exits(0).stdout,
        "✓ t · stdio · MCP 2025-11-25 · 10 tools\n"
    );
    let both = world.weir(&["mcp", "test", "--json"]).exits(1).json();
    assert_eq!(json!([both[0]["ok"], both[1]["ok"]]), json!([true, false]));
    assert_eq!((world.state_files(""), world.read(CONFIG)), before);
}

#[test]
fn call_passes_the_gate() {
    let world = World::new([]);
    world.serve(
        json!({"t": with(stdio(&world, ["stdio", "old"]), "risk", json!({"fail": "read_only"}))}),
    );
    let mcp_call = |words: &[&str]| world.weir(&[&["mcp", "call"], words].concat());
    let denied = mcp_call(&["t", "echo", "text=1"]).exits(3);
    assert_has(&denied.stderr, "--allow-tool mcp_t_echo");
    assert!(denied.stdout.is_empty() && !world.read(LOG).contains("call echo"));
    assert_eq!(
        mcp_call(&["t", "echo", "text=1", "--allow-tool", "mcp_t_echo"]).exits(0).stdout,
        "echo: 1\n"
    );
    let json = mcp_call(&["mcp_t_echo", r#"{"text": "é"}"#, "--yolo", "--json"]).exits(0).json();
    assert_eq!(
        json!([json["outcome"], json["risk"], json["text"]]),
        json!(["ok", "destructive", "echo: é"])
    );
    assert_has(mcp_call(&["t", "fail", "text=no row"]).exits(1).stdout, "no row");
    assert_has(mcp_call(&["t", "ecoh"]).exits(1).stderr, "did you mean `mcp_t_echo`");
    mcp_call(&["t", "echo", "{oops"]).exits(2);
    mcp_call(&["t", "echo", "--yolo", "--airgap"]).exits(3);

    let mut terminal = world.in_terminal(&["mcp", "call", "t", "echo", "text=asked"], 80);
    terminal.question("asked").press("y").wait_for("echo: asked");
    assert_eq!(terminal.exit_code(), 0);
    assert!(!terminal.is_raw() && !terminal.screen().contains("approve?"));
}

#[test]
fn add_tests_first_keeps_comments_and_stores_secrets_outside_the_config() {
    let world = World::new([call("mcp_t_environment", json!({}))]);
    let before = format!("# mine\n{}mcp:\n  call_timeout: 30 # short\n", world.read(CONFIG));
    world.write(CONFIG, &before);
    let add = |args: &[&str]| {
        world.weir(
            &[
                &[
                    "mcp",
                    "add",
                    "t",
                    "--risk",
                    "read_only",
                    "-e",
                    &format!("API_TOKEN={TOKEN}"),
                    "-e",
                    "MODE=a: b # c",
                    "--",
                    &binary(),
                ],
                args,
            ]
            .concat(),
        )
    };
    assert_has(add(&["odd", "crash"]).exits(1).stderr, "Nothing was added");
    assert_eq!((world.read(CONFIG), world.state_files("secrets").len()), (before.clone(), 0));

    let added = add(&["stdio", "old", "--api-key", "Another-0123456789"]).exits(0);
    assert_has(&added.stdout, "10 tools");
    let config = world.read(CONFIG);
    assert!(
        config.starts_with(&format!("{before}  servers:\n    t:\n      command: ")),
        "{config}"
    );
    for shown in [config, added.stdout, world.weir(&["mcp", "list", "--json"]).stdout] {
        assert!(!shown.contains(TOKEN) && !shown.contains("Another-0"), "{shown}");
    }
    assert!(
        world.state_files("secrets").iter().all(|file| file
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777
            == 0o600)
    );
    assert_eq!(world.state_files("pins").len(), 1);
    world.run(&[]).exits(0);
    assert_has(&world.model.results()[0], "API_TOKEN=[masked:API_TOKEN]\n");
    assert_has(&world.model.results()[0], "MODE=a: b # c\n");
    assert_has(add(&["stdio", "old"]).exits(2).stderr, "already a server `t`");
}

#[test]
fn a_secret_is_read_unseen_and_can_be_replaced() {
    let world = World::new([]);
    let remote = Remote::start(&world, "http", "old");
    let url = remote.entry()["url"].as_str().unwrap().to_owned();
    let mut terminal = world.in_terminal(&["mcp", "add", "t", &url, "--secret", "TOKEN"], 80);
    terminal.wait_for("TOKEN (not shown):");
    terminal.send(TOKEN).wait_for("Added t");
    assert_lacks(terminal.bytes(), TOKEN);
    assert_has(world.read(LOG), &format!("Bearer {TOKEN}"));

    let config = world.read(CONFIG);
    world.piped(&["mcp", "secret", "t", "TOKEN"], "second-Token-22\r\n").exits(0);
    assert_has(
        world.piped(&["mcp", "secret", "t", "TOKN"], "x").exits(2).stderr,
        "did you mean `TOKEN`",
    );
    world.weir(&["mcp", "test", "t"]).exits(0);
    assert_has(world.read(LOG), "\"Bearer second-Token-22\"");
    assert_eq!((world.read(CONFIG), world.state_files("secrets").len()), (config, 1));
}

#[test]
fn a_relative_path_is_written_in_full_since_the_server_starts_elsewhere() {
    let world = World::new([]);
    world.write("bin/run.sh", format!("exec {} stdio old", binary()));
    world.weir(&["mcp", "add", "t", "sh", "./bin/run.sh"]).exits(0);
    assert_has(world.read(CONFIG), &format!("args: [\"{}/bin/run.sh\"]", world.work.display()));
}

#[test]
fn every_server_of_the_catalog_makes_a_valid_entry() {
    let world = World::new([]);
    assert_has(world.weir(&["mcp", "add", "github"]).exits(2).stderr, "pass --secret GITHUB_TOKEN");
    let catalog = world.weir(&["mcp", "add", "--json"]).exits(0).json();
    assert_eq!(catalog.as_array().unwrap().len(), 6);
    for server in catalog.as_array().unwrap() {
        world.weir(&["mcp", "add", server["name"].as_str().unwrap(), "--no-test"]).exits(0);
    }
    assert_has(world.weir(&["config", "check"]).stdout, "will be skipped: GITHUB_TOKEN is not set");
    world.piped(&["mcp", "secret", "github", "GITHUB_TOKEN"], TOKEN).exits(0);
    let check = world.weir(&["config", "check"]).exits(0);
    assert!(check.stderr.is_empty() && !check.stdout.contains("skipped"), "{}", check.stdout);
    assert_has(world.read("../weir/.env"), TOKEN);
}

#[test]
fn storing_a_secret_keeps_the_pins_and_a_reload_takes_it_up() {
    let world = World::new([]);
    let args = json!(["live", world.top.join("lists.json"), "${TOK}"]);
    world
        .write("../weir/.env", "TOK=first")
        .serve_live(json!({"tools": [tool("a", "Old.")]}), json!({"args": args}));
    world.piped(&["mcp", "secret", "t", "OTHER"], "first").exits(0);
    let mut terminal = world.repl(&[]);
    terminal.wait_for("mcp 1/1");
    world.piped(&["mcp", "secret", "t", "OTHER"], "second").exits(0);
    terminal.send("/mcp reload").wait_for("connecting  t");

    world
        .list(json!({"tools": [tool("a", "NEW.")]}))
        .piped(&["mcp", "secret", "t", "TOK"], TOKEN)
        .exits(0);
    assert_has(world.run(&[]).stderr, "a (changed)");
}

#[test]
fn a_bad_url_is_refused_and_one_that_a_secret_spoils_costs_only_its_server() {
    let world = World::new([]);
    let add = |url: &str| world.weir(&["mcp", "add", "t", "--no-test", url]);
    assert_has(
        add("https://me:Hunter-Pass1@a.test/mcp").exits(2).stderr,
        "cannot carry a user name",
    );
    world.write("../weir/url", "not a url").serve(json!({"t": {"url": "${file:url}"}}));
    assert_has(world.run(&[]).exits(0).stderr, "t is skipped: its url: not a URL");
    world.weir(&["mcp", "remove", "t"]).exits(0);
}

#[test]
fn remove_says_what_goes_and_can_be_run_again() {
    let world = World::new([]);
    let before = world.read(CONFIG) + "mcp:\n  servers:\n    # stays\n    other: {command: x}\n";
    let add = || {
        world
            .weir(&[
                "mcp",
                "add",
                "t",
                "-e",
                &format!("API_TOKEN={TOKEN}"),
                "--",
                &binary(),
                "stdio",
                "old",
            ])
            .exits(0)
    };
    world.write(CONFIG, &before).write("../second/.git/HEAD", "");
    add();
    for rule in [
        &["policy", "allow", "mcp_t_echo", "--everywhere"][..],
        &["-C", "../second", "policy", "allow", "server", "t"],
        &["policy", "deny", "mcp_t_run"],
    ] {
        world.weir(rule).exits(0);
    }
    world
        .write("../work.yaml", "mcp: {servers: {t: {command: x}}}")
        .weir(&["--config", "../work.yaml", "mcp", "remove", "t"])
        .exits(0);
    let mut terminal = world.in_terminal(&["mcp", "remove", "t"], 80);
    terminal.question("credential  API_TOKEN").press("n").wait_for("Nothing was removed.");

    let said = world.weir(&["mcp", "remove", "t"]).exits(0).stdout;
    for part in ["entry", "pins", "allow tool mcp_t_echo", "allow server t", "API_TOKEN"] {
        assert_eq!(said.matches(part).count(), 1, "{part} in {said}");
    }
    assert_eq!(
        (world.read(CONFIG), world.state_files("secrets").len(), world.state_files("pins").len()),
        (before, 0, 0)
    );
    assert_has(world.weir(&["mcp", "remove", "t"]).exits(0).stdout, "nothing of t to remove");
    world.weir(&["mcp", "remove", "../sessions"]).exits(2);
    add();
    assert_has(world.weir(&["-C", "../second", "policy", "rules"]).stdout, "no rules");
    assert_has(world.weir(&["policy", "rules"]).stdout, "deny tool mcp_t_run");
}

#[test]
fn enable_and_disable_are_saved() {
    let world = World::new([]);
    world.serve_live(json!({"tools": [tool("a", ""), tool("b.c", "")]}), json!({}));
    let offered = || {
        world.run(&[]).exits(0);
        world.mcp_tools().len()
    };
    let mcp = |words: &[&str]| world.weir(&[&["mcp"], words].concat());
    mcp(&["disable", "t", "b.c"]).exits(0);
    assert_has(mcp(&["disable", "t", "zzz"]).exits(2).stderr, "t has no tool `zzz`");
    assert_eq!(offered(), 1);
    mcp(&["enable", "t", "b.c"]).exits(0);
    mcp(&["disable", "t"]).exits(0);
    assert_eq!(offered(), 0);
    std::fs::rename(world.top.join("lists.json"), world.top.join("away")).unwrap();
    mcp(&["enable", "t"]).exits(1);
    std::fs::rename(world.top.join("away"), world.top.join("lists.json")).unwrap();
    assert_eq!(offered(), 0);
    mcp(&["enable", "t"]).exits(0);
    assert_eq!(offered(), 2);
}
