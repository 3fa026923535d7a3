//! What weir keeps: the session, the ledger and the log.

use std::{fs, os::unix::fs::MetadataExt};

use crate::support::{http::respond, *};

fn lines(world: &World, folder: &str) -> Vec<Value> {
    world
        .read(&world.state_files(folder)[0])
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn the_session_log_is_versioned_and_has_each_results_origin_and_flags() {
    let world = World::new([call("read_file", json!({"path": "a"}))]);
    let run = world.write("a", crate::quarantine::INJECTION).run(&[]).exits(0);
    assert!(
        world.state_files("sessions")[0]
            .ends_with(format!("{}.jsonl", run.json()["session"].as_str().unwrap()))
    );
    let log = lines(&world, "sessions");
    assert_eq!(log[0], json!({"format": "weir.session", "version": 1}));
    assert_eq!(
        log[1..].iter().map(|line| line["type"].as_str().unwrap()).collect::<Vec<_>>(),
        ["start", "user", "assistant", "egress", "result", "assistant", "egress", "end"]
    );
    assert_eq!(log[5]["origin"], json!({"kind": "file", "name": "a"}));
    assert_eq!(log[5]["flags"][0]["matched"], crate::quarantine::INJECTION);
    assert_eq!(log[5]["content"], world.model.results()[0]);
    assert_eq!(json!([log[4]["entries"][0], log[7]["entries"][0]]), run.json()["egress"]);
}

#[test]
fn the_ledger_has_a_request_before_the_server_does_and_then_its_counts() {
    let ledger_at_arrival =
        std::sync::Arc::new(std::sync::Mutex::new((std::path::PathBuf::new(), String::new())));
    let shared = ledger_at_arrival.clone();
    let site = Site::new(move |_, socket| {
        let (folder, seen) = &mut *shared.lock().unwrap();
        *seen = fs::read_to_string(fs::read_dir(folder).unwrap().next().unwrap().unwrap().path())
            .unwrap();
        respond(socket, 200, "", "12345");
    });
    let world = World::new([call("web_fetch", json!({"url": site.url("/p?q=private")}))]);
    ledger_at_arrival.lock().unwrap().0 = world.top.join("weir/ledger");
    world.run(&["--allow-host", &site.host]).exits(0);
    world.run(&[]).exits(0);
    assert_has(&ledger_at_arrival.lock().unwrap().1, &site.host);
    assert_lacks(
        world.state_files("ledger").iter().map(|file| world.read(file)).collect::<String>(),
        "private",
    );

    let entries = world.weir(&["egress", "--json"]).exits(0).json();
    let pick = |entry: &Value| {
        json!([entry["channel"], entry["status"], entry["cause"], entry["bytes_out"]])
    };
    assert_eq!(
        (pick(&entries[1]), &entries[1]["bytes_in"]),
        (json!(["web", "sent", "web_fetch", "/p?q=private".len()]), &json!(5))
    );
    let sent = &world.model.site.requests()[2];
    assert_eq!(
        pick(&entries[3]),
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

#[test]
fn a_known_credential_reaches_no_record_and_its_mask_reaches_no_file() {
    const TOKEN: &str = "service-token-98765";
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
    assert_has(world.read("settings"), TOKEN);

    let records: Vec<_> = ["sessions", "ledger", "logs"]
        .iter()
        .flat_map(|folder| world.state_files(folder))
        .collect();
    assert_eq!(records.len(), 3);
    assert_has(world.read(&records[2]), "mcp.connect.fail");
    for file in &records {
        assert_eq!(
            (
                file.metadata().unwrap().mode() & 0o777,
                file.parent().unwrap().metadata().unwrap().mode() & 0o777
            ),
            (0o600, 0o700)
        );
    }
    let everything = records.iter().map(|file| world.read(file)).collect::<String>()
        + &run.stdout
        + &run.stderr
        + &world.model.everything_sent();
    assert_lacks(&everything, TOKEN);
    assert_lacks(&everything, world::MODEL_KEY);
}
