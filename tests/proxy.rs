//! Connections from sandboxed commands and MCP servers, which go through weir's proxy.

use std::{io::Read, thread, time::Duration};

use crate::support::{http::respond, servers::with, *};

fn shell_entries(run: &world::Run) -> Vec<Value> {
    run.json()["egress"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["channel"] == "shell")
        .cloned()
        .collect()
}

#[test]
fn a_connection_is_recorded_with_its_byte_counts_and_its_command() {
    let site = Site::serving("text/plain", "x".repeat(5000));
    let world = World::new([calls(&[("list_files", json!({})), ("run_shell", json!({"command": format!("$PROBE get {0} | wc -c; $PROBE tunnel {0} | wc -c", site.url("/a"))}))])]).with_probe();
    let run = world.configure(json!({"policy": {"allow_hosts": [site.host]}})).run(QUIET).exits(0);
    assert_has(&world.model.results()[1], "5001\n5001\n");
    assert_eq!(shell_entries(&run).len(), 2);
    for entry in shell_entries(&run) {
        assert_eq!(
            [&entry["host"], &entry["status"], &entry["cause"], &entry["call"]],
            [&json!(site.host), &json!("sent"), &json!("run_shell"), &json!("call_1")]
        );
        assert!(
            (30..200).contains(&entry["bytes_out"].as_u64().unwrap())
                && (5000..5200).contains(&entry["bytes_in"].as_u64().unwrap()),
            "{entry}"
        );
    }
}

#[test]
fn a_site_gets_an_ordinary_request_without_the_proxys_credentials() {
    let site = Site::serving("text/plain", "");
    let command = format!("$PROBE get {0}; $PROBE tunnel {0}", site.url("/a"));
    let world = World::new([shell(&command)]).with_probe();
    world.configure(json!({"policy": {"allow_hosts": [site.host]}})).run(QUIET).exits(0);
    assert_eq!(site.request_count(), 2);
    for request in site.requests() {
        assert_eq!(request.target, "/a");
        assert_eq!(request.headers.get("proxy-authorization"), None);
    }
}

#[test]
fn a_headless_run_blocks_a_new_host_and_names_the_flag_that_allows_it() {
    let site = Site::serving("text/plain", "");
    let world = World::new([shell(&format!("$PROBE get {}", site.url("/")))]).with_probe();
    let run = world.run(&["--yolo"]).exits(3);
    assert_has(&run.stderr, &format!("--allow-host {}", site.host));
    assert_has(&world.model.results()[0], "was not allowed");
    assert_eq!((run.egress("shell"), site.requests().len()), (vec!["blocked".into()], 0));
}

#[test]
fn parallel_connections_wait_for_one_prompt_per_host_without_timing_out() {
    let (first, second) = (Site::serving("text/plain", "a"), Site::serving("text/plain", "b"));
    let command = format!(
        "for n in 1 2 3 4; do $PROBE get {} & done; wait; $PROBE get {}",
        first.url("/"),
        second.url("/")
    );
    let world =
        World::new([call("run_shell", json!({"command": command, "timeout": 3}))]).with_probe();
    let mut terminal = world.repl(&["--auto-approve", "side_effecting", "go"]);
    terminal.question(&format!("connects to  {}", first.host));
    thread::sleep(Duration::from_millis(3200));
    assert!(first.requests().is_empty());
    terminal
        .press("y")
        .question(&format!("connects to  {}", second.host))
        .press("y")
        .wait_for_turns(1);
    assert_eq!(world.model.results(), ["a\na\na\na\nb\n[exit code 0; access write]"]);
}

/// Runs a command that tries to connect to an allowed host, and checks that nothing arrives there.
/// Returns what weir printed.
fn run_blocked_connection(flags: &[&str]) -> String {
    let site = Site::serving("text/plain", "");
    let command = format!(
        "$PROBE get {0}; echo > /dev/tcp/{1}; sleep 0.2",
        site.url("/"),
        site.host.replace(':', "/")
    );
    let world = World::new([shell(&command)]).with_probe();
    let run = world.run(&[flags, &["--allow-host", &site.host]].concat()).exits(3);
    assert!(site.requests().is_empty());
    run.stderr
}

#[test]
fn a_command_with_read_access_needs_approval_to_connect_even_to_an_allowed_host() {
    assert_has(run_blocked_connection(&[]), "a command that may only read wants a connection");
}

#[test]
fn airgap_blocks_a_commands_connection_even_to_an_allowed_host() {
    assert_has(run_blocked_connection(&["--airgap", "--yolo"]), "airgap is on");
}

#[test]
fn an_allowed_localhost_port_is_forwarded_into_the_sandbox() {
    let site = Site::serving("text/plain", "from the host");
    let local = site.host.replace("127.0.0.1", "localhost");
    let world = World::new([shell(&format!("unset http_proxy; $PROBE get {}", site.url("/")))])
        .with_probe();
    let run = world.configure(json!({"policy": {"allow_hosts": [local]}})).run(QUIET).exits(0);
    assert_has(&world.model.results()[0], "from the host");
    assert_eq!(shell_entries(&run)[0]["host"], local);
}

/// The user's environment names a proxy, with a password. Returns that proxy too.
fn behind_the_users_proxy(command: &str) -> (World, Site) {
    let upstream = Site::new(|request, socket| {
        if !request.target.starts_with("http") {
            std::io::Write::write_all(socket, b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            drop(socket.read(&mut [0; 1000]));
        }
        respond(socket, 200, "", "via upstream");
    });
    let login = format!("http://me:pw@{}", upstream.host);
    let world = World::new([shell(command)])
        .with_probe()
        .with_env("HTTP_PROXY", &login)
        .with_env("HTTPS_PROXY", &login);
    (world, upstream)
}

#[test]
fn only_allowed_connections_are_forwarded_to_the_users_proxy() {
    let (world, upstream) = behind_the_users_proxy(
        "$PROBE get http://docs.example.test/a; $PROBE tunnel http://docs.example.test:443/b; $PROBE get http://other.test/",
    );
    world.run(&["--yolo", "--allow-host", "docs.example.test"]).exits(3);
    let result = &world.model.results()[0];
    assert!(result.starts_with("via upstream\nvia upstream\n"), "{result}");
    let seen: Vec<_> = upstream
        .requests()
        .into_iter()
        .map(|request| (request.target, request.headers["proxy-authorization"].clone()))
        .collect();
    assert_eq!(
        seen,
        ["http://docs.example.test/a", "docs.example.test:443"]
            .map(|target| (target.to_owned(), "Basic bWU6cHc=".to_owned()))
    );
}

#[test]
fn a_command_does_not_get_the_password_of_the_users_proxy() {
    let (world, _upstream) = behind_the_users_proxy("env | grep -c me:pw");
    world.run(&["--yolo", "--allow-host", "docs.example.test"]).exits(0);
    let result = &world.model.results()[0];
    assert!(result.starts_with("0\n"), "{result}");
}

/// A sandboxed MCP server runs each of `commands`. It may connect to `allowed`, read `docs` and write `out`.
fn with_sandboxed_server(allowed: &Site, commands: &[&str]) -> World {
    let attempts = commands.iter().map(|command| ("mcp_t_run", json!({"text": command})));
    let world = World::new([calls(&Vec::from_iter(attempts))]);
    let env =
        json!({"PROBE": format!("{} probe", servers::binary().display()), "W": "${WORKSPACE}"});
    let sandbox = json!({"hosts": [allowed.host], "read": ["${WORKSPACE}/docs"], "write": ["${WORKSPACE}/out"]});
    world.write("docs/a", "shown").write("source", "kept-private").write("out/old", "");
    let server = with(with(stdio(&world, ["stdio", "old"]), "env", env), "sandbox", sandbox);
    world.serve(json!({"t": server}));
    world
}

#[test]
fn a_sandboxed_server_connects_only_to_the_hosts_in_its_config() {
    let allowed = Site::serving("text/plain", "allowed page");
    let other = Site::serving("text/plain", "");
    let to_allowed = format!("$PROBE get {}", allowed.url("/"));
    let to_other =
        format!("$PROBE get {}; echo > /dev/tcp/{}", other.url("/"), other.host.replace(':', "/"));
    let world = with_sandboxed_server(&allowed, &[&to_allowed, &to_other]);
    assert_eq!(world.run(&[]).exits(3).egress("mcp"), ["sent", "blocked"]);
    assert_has(&world.model.results()[0], "allowed page");
    assert!(other.requests().is_empty());
}

#[test]
fn a_sandboxed_server_uses_only_the_paths_in_its_config() {
    let command = "cat $W/docs/a $W/source; echo > $W/docs/new; echo > $W/out/new";
    let world = with_sandboxed_server(&Site::serving("text/plain", ""), &[command]);
    world.run(&[]).exits(0);
    assert_has(&world.model.results()[0], "shown");
    assert_lacks(world.model.everything_sent(), "kept-private");
    assert!(world.has("out/new") && !world.has("docs/new"));
}

#[test]
fn a_stdio_server_has_no_network_until_airgap_is_turned_off() {
    let site = Site::serving("text/plain", "reached");
    let fetch = || {
        call(
            "mcp_t_run",
            json!({"text": format!("{} probe get {}", servers::binary().display(), site.url("/"))}),
        )
    };
    let world = World::new([fetch(), say("done"), fetch()]);
    let mut terminal = world
        .serve(json!({"t": stdio(&world, ["stdio", "old"])}))
        .repl(&["--yolo", "--airgap", "go"]);
    terminal.question("Airgap is on").press("y").wait_for_turns(1);
    assert!(site.requests().is_empty() && !terminal.transcript().contains("untracked"));
    terminal
        .send("/policy airgap off")
        .wait("a second process", |_| world.pids(servers::LOG).len() == 2);
    terminal.wait_for("mcp 1/1\n");
    terminal.send("again").wait_for_turns(2);
    assert_eq!(site.requests().len(), 1);
}
