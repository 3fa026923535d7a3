//! What weir records: the session, the ledger and the log.

use std::{fs, os::unix::fs::MetadataExt};

use crate::support::{http::respond, *};

fn json_lines(world: &World, folder: &str) -> Vec<Value> {
    world
        .read(&world.state_files(folder)[0])
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Runs a turn that reads a file which gets flagged.
fn run_flagged_read() -> (World, world::Run) {
    let world = World::new([call("read_file", json!({"path": "a"}))]);
    let run = world.write("a", crate::quarantine::INJECTION).run(&[]).exits(0);
    (world, run)
}

#[test]
fn the_session_log_is_named_after_its_session() {
    let (world, run) = run_flagged_read();
    let name = format!("{}.jsonl", run.json()["session"].as_str().unwrap());
    assert!(world.state_files("sessions")[0].ends_with(name));
}

#[test]
fn the_session_log_has_a_versioned_header_and_then_one_line_per_event() {
    let (world, _) = run_flagged_read();
    let log = json_lines(&world, "sessions");
    assert_eq!(log[0], json!({"format": "weir.session", "version": 2}));
    assert_eq!(
        log[1..].iter().map(|line| line["type"].as_str().unwrap()).collect::<Vec<_>>(),
        [
            "start",
            "user",
            "request_start",
            "assistant",
            "egress",
            "result",
            "assistant",
            "egress",
            "end"
        ]
    );
}

#[test]
fn the_session_log_has_each_result_with_its_origin_and_flags() {
    let (world, _) = run_flagged_read();
    let result = &json_lines(&world, "sessions")[6];
    assert_eq!(result["origin"], json!({"kind": "file", "name": "a"}));
    assert_eq!(result["flags"][0]["matched"], crate::quarantine::INJECTION);
    assert_eq!(result["content"], world.model.results()[0]);
}

#[test]
fn the_session_log_has_the_same_egress_entries_as_the_report() {
    let (world, run) = run_flagged_read();
    let log = json_lines(&world, "sessions");
    assert_eq!(json!([log[5]["entries"][0], log[8]["entries"][0]]), run.json()["egress"]);
}

#[test]
fn a_request_is_in_the_ledger_before_it_arrives_at_the_server() {
    let ledger_at_arrival =
        std::sync::Arc::new(std::sync::Mutex::new((std::path::PathBuf::new(), String::new())));
    let shared = ledger_at_arrival.clone();
    let site = Site::new(move |_, socket| {
        let (folder, seen) = &mut *shared.lock().unwrap();
        *seen = fs::read_to_string(fs::read_dir(folder).unwrap().next().unwrap().unwrap().path())
            .unwrap();
        respond(socket, 200, "", "");
    });
    let world = World::new([call("web_fetch", json!({"url": site.url("/")}))]);
    ledger_at_arrival.lock().unwrap().0 = world.top.join("weir/ledger");
    world.run(&["--allow-host", &site.host]).exits(0);
    assert_has(&ledger_at_arrival.lock().unwrap().1, &site.host);
}

/// Runs one session that fetches a URL with a query, and a second that only talks to the model.
fn after_a_fetch() -> (World, Site) {
    let site = Site::new(|_, socket| respond(socket, 200, "", "12345"));
    let world = World::new([call("web_fetch", json!({"url": site.url("/p?q=private")}))]);
    world.run(&["--allow-host", &site.host]).exits(0);
    world.run(&[]).exits(0);
    (world, site)
}

#[test]
fn the_ledger_has_the_host_of_a_url_but_not_its_query() {
    let (world, site) = after_a_fetch();
    let ledger: String = world.state_files("ledger").iter().map(|file| world.read(file)).collect();
    assert_has(&ledger, &site.host);
    assert_lacks(&ledger, "private");
}

#[test]
fn weir_egress_lists_the_requests_of_every_session_with_their_byte_counts() {
    let (world, site) = after_a_fetch();
    let entries = world.weir(&["egress", "--json"]).exits(0).json();
    let summary = |entry: &Value| {
        json!([entry["channel"], entry["status"], entry["cause"], entry["bytes_out"]])
    };
    assert_eq!(summary(&entries[1]), json!(["web", "sent", "web_fetch", "/p?q=private".len()]));
    assert_eq!(entries[1]["bytes_in"], 5);
    let sent = &world.model.site.requests()[2];
    assert_eq!(
        summary(&entries[3]),
        json!(["model", "local", "test/scripted", sent.target.len() + sent.body.len()])
    );
    assert_ne!(entries[0]["session"], entries[3]["session"]);
    assert_has(world.weir(&["egress", "-n", "3"]).exits(0).stdout, &site.host);
}

#[test]
fn nothing_is_sent_that_cannot_be_recorded() {
    for (folder, message) in
        [("ledger", "the ledger cannot record it"), ("sessions", "cannot write")]
    {
        let world = World::new([]);
        assert_has(
            world.write(format!("../weir/{folder}"), "a file in the way").run(&[]).exits(1).stderr,
            message,
        );
        assert!(world.model.requests().is_empty());
    }
}

const TOKEN: &str = "service-token-98765";

/// Runs a turn in which a file, a command and an MCP server's error output each show `TOKEN`, and the
/// model writes its mask back to the file.
fn run_with_a_leaking_token() -> (World, world::Run) {
    let world = World::new([
        call("read_file", json!({"path": "settings"})),
        call(
            "write_file",
            json!({"path": "settings", "content": "token=[masked:SERVICE_TOKEN]\nport=2\n"}),
        ),
        call("run_shell", json!({"command": "echo $SERVICE_TOKEN"})),
    ])
    .with_env("SERVICE_TOKEN", TOKEN);
    let leaky =
        json!({"command": "sh", "args": ["-c", "echo $T >&2"], "env": {"T": "${SERVICE_TOKEN}"}});
    let run = world
        .write("settings", format!("token={TOKEN}\nport=1\n"))
        .serve(json!({"leaky": leaky}))
        .run(&["--yolo", "--no-sandbox"])
        .exits(0);
    assert_eq!(run.outcomes(), ["ok", "failed", "ok"]);
    (world, run)
}

/// The session, the ledger and the log, in that order.
fn record_files(world: &World) -> Vec<std::path::PathBuf> {
    let files = ["sessions", "ledger", "logs"].map(|folder| world.state_files(folder)).concat();
    assert_eq!(files.len(), 3);
    files
}

#[test]
fn a_known_credential_appears_in_no_record_output_or_request() {
    let (world, run) = run_with_a_leaking_token();
    let records = record_files(&world);
    assert_has(world.read(&records[2]), "mcp.connect.fail");
    let everything = records.iter().map(|file| world.read(file)).collect::<String>()
        + &run.stdout
        + &run.stderr
        + &world.model.everything_sent();
    assert_lacks(&everything, TOKEN);
    assert_lacks(&everything, world::MODEL_KEY);
}

#[test]
fn write_file_does_not_replace_a_credential_with_its_mask() {
    let (world, _) = run_with_a_leaking_token();
    assert_has(world.read("settings"), TOKEN);
}

#[test]
fn only_the_user_can_read_the_records() {
    let (world, _) = run_with_a_leaking_token();
    for file in record_files(&world) {
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
        assert_eq!(file.parent().unwrap().metadata().unwrap().mode() & 0o777, 0o700);
    }
}
