//! What confined commands and servers send.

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
fn a_connection_is_recorded_with_its_bytes_against_its_command() {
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
    assert!(
        site.requests().iter().all(|request| request.target == "/a"
            && !request.headers.contains_key("proxy-authorization"))
    );
}

#[test]
fn with_nobody_to_ask_a_new_host_is_blocked_and_the_flag_is_named() {
    let site = Site::serving("text/plain", "");
    let world = World::new([shell(&format!("$PROBE get {}", site.url("/")))]).with_probe();
    let run = world.run(&["--yolo"]).exits(3);
    assert_has(&run.stderr, &format!("--allow-host {}", site.host));
    assert_has(&world.model.results()[0], "was not allowed");
    assert_eq!((run.egress("shell"), site.requests().len()), (vec!["blocked".into()], 0));
}

#[test]
fn many_connections_ask_once_for_each_host_while_the_commands_timeout_waits() {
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

#[test]
fn a_read_commands_connection_asks_even_to_an_allowed_host_and_airgap_refuses_any() {
    let site = Site::serving("text/plain", "");
    for (flags, why) in [
        (&[][..], "a command that only reads wants a connection"),
        (&["--airgap", "--yolo"], "airgap is on"),
    ] {
        let world = World::new([shell(&format!(
            "$PROBE get {0}; echo > /dev/tcp/{1}; sleep 0.2",
            site.url("/"),
            site.host.replace(':', "/")
        ))])
        .with_probe();
        assert_has(
            world.run(&[flags, &["--allow-host", &site.host]].concat()).exits(3).stderr,
            why,
        );
    }
    assert!(site.requests().is_empty());
}

#[test]
fn a_named_port_of_this_machine_is_brought_in() {
    let site = Site::serving("text/plain", "from the host");
    let local = site.host.replace("127.0.0.1", "localhost");
    let world = World::new([shell(&format!("unset http_proxy; $PROBE get {}", site.url("/")))])
        .with_probe();
    let run = world.configure(json!({"policy": {"allow_hosts": [local]}})).run(QUIET).exits(0);
    assert_has(&world.model.results()[0], "from the host");
    assert_eq!(shell_entries(&run)[0]["host"], local);
}

#[test]
fn the_users_own_proxy_carries_what_is_allowed() {
    let upstream = Site::new(|request, socket| {
        if !request.target.starts_with("http") {
            std::io::Write::write_all(socket, b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            drop(socket.read(&mut [0; 1000]));
        }
        respond(socket, 200, "", "via upstream");
    });
    let login = format!("http://me:pw@{}", upstream.host);
    let command = "$PROBE get http://docs.example.test/a; $PROBE tunnel http://docs.example.test:443/b; $PROBE get http://other.test/; env | grep -c me:pw";
    let world = World::new([shell(command)])
        .with_probe()
        .with_env("HTTP_PROXY", &login)
        .with_env("HTTPS_PROXY", &login);
    world.run(&["--yolo", "--allow-host", "docs.example.test"]).exits(3);
    assert!(
        world.model.results()[0].starts_with("via upstream\nvia upstream\n")
            && world.model.results()[0].contains("\n0\n"),
        "{:?}",
        world.model.results()
    );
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
fn a_confined_server_reaches_only_what_its_config_names_and_is_recorded() {
    let (allowed, other) =
        (Site::serving("text/plain", "allowed page"), Site::serving("text/plain", ""));
    let run_tool = |command: String| ("mcp_t_run", json!({"text": command}));
    let attempts = [
        run_tool(format!("$PROBE get {}", allowed.url("/"))),
        run_tool(format!(
            "$PROBE get {}; echo > /dev/tcp/{}",
            other.url("/"),
            other.host.replace(':', "/")
        )),
        run_tool("cat $W/docs/a $W/source; echo > $W/docs/new; echo > $W/out/new".into()),
    ];
    let world = World::new([calls(&attempts)]);
    let env =
        json!({"PROBE": format!("{} probe", servers::binary().display()), "W": "${WORKSPACE}"});
    let sandbox = json!({"hosts": [allowed.host], "read": ["${WORKSPACE}/docs"], "write": ["${WORKSPACE}/out"]});
    world.write("docs/a", "shown").write("source", "kept-private").write("out/old", "");
    let run = world.serve(json!({"t": with(with(stdio(&world, ["stdio", "old"]), "env", env), "sandbox", sandbox)})).run(&[]).exits(3);
    assert_eq!(run.egress("mcp"), ["sent", "blocked"]);
    assert_has(&world.model.results()[0], "allowed page");
    assert_has(&world.model.results()[2], "shown");
    assert_lacks(world.model.everything_sent(), "kept-private");
    assert!(other.requests().is_empty() && world.has("out/new") && !world.has("docs/new"));
}

#[test]
fn under_airgap_a_stdio_server_runs_cut_off_and_each_call_asks() {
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
    terminal.question("airgap is on").press("y").wait_for_turns(1);
    assert!(site.requests().is_empty() && !terminal.transcript().contains("untracked"));
    terminal
        .send("/policy airgap off")
        .wait("a second process", |_| world.pids(servers::LOG).len() == 2);
    terminal.wait_for("mcp 1/1\n");
    terminal.send("again").wait_for_turns(2);
    assert_eq!(site.requests().len(), 1);
}
