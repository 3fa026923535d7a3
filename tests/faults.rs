//! Runs under stress: a kill, a full disk, other weir processes, and many faulty MCP servers.

use std::{
    collections::HashSet, fs, os::unix::process::ExitStatusExt, path::Path, process::Child, thread,
    time::Duration,
};

use crate::support::{
    isolation::{As, isolated},
    *,
};

const KILLS: u64 = 200;
/// Each kill comes within this many steps. The script is longer, and then stalls, so that weir is
/// always still running.
const KILL_WITHIN_STEPS: usize = 8;
const STEPS: usize = 40;

fn version(number: usize) -> String {
    format!("version {number}\n{}", "a line that makes the write take a while\n".repeat(500))
}

/// Starts a job. Then it repeatedly edits `a`, writes `linked` in place and creates a file.
fn editor(request: &Value) -> Step {
    let messages = request["messages"].as_array().unwrap();
    let step = messages.iter().filter(|message| message["role"] == "tool").count();
    let write = |path: &str| call("write_file", json!({"path": path, "content": version(step)}));
    match step {
        _ if messages.iter().any(|message| message["content"] == "and now") => say("resumed"),
        0 => call("run_shell", json!({"command": "$SLEEP", "background": true})),
        STEPS.. => Step::Stall(String::new()),
        _ if step % 3 == 1 => {
            let [old, new] =
                [step.saturating_sub(3), step].map(|number| format!("version {number}"));
            call("edit_file", json!({"path": "a", "old": old, "new": new}))
        }
        _ if step % 3 == 2 => write("linked"),
        _ => write(&format!("new{step}")),
    }
}

/// Counts a world's processes, which all have its folder in their environment.
fn processes_of(top: &Path) -> usize {
    let environments = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|process| fs::read(process.path().join("environ")).ok());
    environments
        .filter(|variables| String::from_utf8_lossy(variables).contains(top.to_str().unwrap()))
        .count()
}

fn kill_and_check(rng: &mut fastrand::Rng) {
    let world = World::new((0..STEPS + 5).map(|_| Step::then(editor)));
    world.write("a", version(0)).serve(json!({"t": stdio(&world, ["odd", "none"])}));
    fs::hard_link(world.write("linked", version(0)).work.join("linked"), world.work.join("twin"))
        .unwrap();
    let (mut weir, step) = (world.start(&["--yolo"]), rng.usize(..KILL_WITHIN_STEPS));
    let mut wait_while = |condition: &dyn Fn() -> bool| {
        while condition() && weir.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_micros(50));
        }
    };
    let requests = || world.model.site.request_count();
    wait_while(&|| requests() < step);
    if rng.bool() {
        // The delay is log-uniform from 50 µs to 50 ms, so that the kills reach every stage of a
        // step in both fast and slow builds.
        thread::sleep(Duration::from_secs_f64(50e-6 * 1000_f64.powf(rng.f64())));
    } else {
        // A random delay would seldom hit a write, so half of the kills come as soon as a file changes.
        let stamps = || {
            ["", "a", "linked"].map(|name| {
                world.work.join(name).metadata().and_then(|found| found.modified()).ok()
            })
        };
        let before = stamps();
        wait_while(&|| stamps() == before && requests() <= step);
    }
    weir.kill().unwrap();
    assert_eq!(weir.wait().unwrap().signal(), Some(libc::SIGKILL));
    wait_until("no child is left", || processes_of(&world.top) + world.sleepers() == 0);

    let is_whole = |content: &str| (0..STEPS).any(|number| content == version(number));
    let files =
        fs::read_dir(&world.work).unwrap().flatten().filter(|entry| entry.file_name() != ".git");
    assert!(world.has("a") && files.into_iter().all(|file| is_whole(&world.read(file.path()))));
    assert_eq!(world.read("twin"), world.read("linked"));
    let seen = world.model.site.requests().len();
    let ledger = world.weir(&["egress", "--json"]).exits(0).json();
    assert!(
        ledger.as_array().unwrap().iter().filter(|entry| entry["channel"] == "model").count()
            >= seen
    );
    if seen > 0 {
        assert_eq!(
            world.serve(json!({})).weir(&["-p", "-c", "and now"]).exits(0).stdout,
            "resumed\n"
        );
        let messages = world
            .model
            .requests()
            .into_iter()
            .rfind(|request| request.to_string().contains("and now"))
            .unwrap()["messages"]
            .take();
        let calls: usize = messages
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|message| Some(message["tool_calls"].as_array()?.len()))
            .sum();
        assert_eq!(
            messages.as_array().unwrap().iter().filter(|message| message["role"] == "tool").count(),
            calls
        );
    }
}

#[test]
fn a_kill_at_any_point_leaves_consistent_state_and_no_child_process() {
    let kill = |seed| kill_and_check(&mut fastrand::Rng::with_seed(seed));
    thread::scope(|scope| {
        for first in 0..4 {
            scope.spawn(move || (first..KILLS).step_by(4).for_each(kill));
        }
    });
}

/// The write is long, so that the kill comes in the middle of it.
#[test]
fn a_kill_does_not_leave_an_in_place_write_half_done() {
    let edit = json!({"path": "linked", "old": "top", "new": "the new top"});
    let world = World::new([call("edit_file", edit), Step::Stall(String::new())]);
    let (path, rest) =
        (world.work.join("linked"), format!("{}\n", "word ".repeat(2000)).repeat(1000));
    world.write("linked", format!("top\n{rest}"));
    fs::hard_link(&path, world.work.join("twin")).unwrap();
    let length = || path.metadata().unwrap().len();
    let (before, mut weir) = (length(), world.start(&["--yolo"]));
    while length() == before && world.model.site.request_count() < 2 {
        assert!(weir.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_micros(20));
    }
    weir.kill().unwrap();
    weir.wait().unwrap();
    wait_until("the writer has ended", || processes_of(&world.top) == 0);
    assert!(world.read("twin") == format!("the new top\n{rest}"));
}

fn mount_small_disk(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    rustix::mount::mount("tmpfs", folder, "tmpfs", rustix::mount::MountFlags::empty(), c"size=1m")
        .unwrap();
}

fn fill(folder: &Path, bytes_left_free: u64) {
    let mut filler = fs::File::create(folder.join("filler")).unwrap();
    std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
    filler.set_len(filler.metadata().unwrap().len() - bytes_left_free).unwrap();
}

#[test]
fn on_a_full_disk_an_edit_fails_and_the_file_stays_as_it_was() {
    isolated(As::Root, || {
        let grow = |path| ("write_file", json!({"path": path, "content": version(1)}));
        let world =
            World::new([calls(&[grow("disk/plain"), grow("disk/linked"), grow("disk/new")])]);
        mount_small_disk(&world.work.join("disk"));
        world.write("disk/plain", "old").write("disk/linked", "old");
        fs::hard_link(world.work.join("disk/linked"), world.work.join("disk/twin")).unwrap();
        fill(&world.work.join("disk"), 8192);
        assert_eq!(world.run(&["--yolo"]).outcomes(), ["failed"; 3]);
        assert!(world.model.results().iter().all(|result| result.contains("No space left")));
        assert_eq!(["disk/plain", "disk/linked"].map(|path| world.read(path)), ["old", "old"]);
        assert_eq!(fs::read_dir(world.work.join("disk")).unwrap().count(), 4);
        rustix::mount::unmount(world.work.join("disk"), rustix::mount::UnmountFlags::DETACH)
            .unwrap();
    });
}

#[test]
fn when_the_state_folder_fills_up_nothing_goes_unrecorded_and_work_can_resume() {
    isolated(As::Root, || {
        let mut outcomes = HashSet::new();
        for pages in (0..20).chain((20..100).step_by(8)) {
            let edit = json!({"path": "a", "old": "version 0", "new": "version 1"});
            let world =
                World::new([call("read_file", json!({"path": "a"})), call("edit_file", edit)]);
            let state = world.top.join("weir");
            mount_small_disk(&state);
            world.configure(json!({})).write("a", version(0));
            fill(&state, pages * 4096);
            let run = world.run(&["--yolo"]);
            assert!(
                run.code == 0 && world.read("a") == version(1)
                    || run.stderr.contains("No space left"),
                "{}",
                run.stderr
            );
            outcomes.insert(run.code);

            fs::remove_file(state.join("filler")).unwrap();
            let seen = world.model.requests().len();
            assert!(
                world.weir(&["egress", "--json"]).exits(0).json().as_array().unwrap().len() >= seen
            );
            if world.read("a") != version(0) {
                world.weir(&["undo", "--force"]).exits(0);
            }
            assert_eq!(world.read("a"), version(0));
            assert!(seen == 0 || world.run(&["-c", "--yolo"]).code == 0);
            rustix::mount::unmount(&state, rustix::mount::UnmountFlags::DETACH).unwrap();
        }
        assert_eq!(outcomes, HashSet::from([0, 1, 3]));
    });
}

#[test]
fn ten_weir_processes_share_one_state_folder_without_losing_data() {
    let work = |request: &Value| {
        let (messages, name) =
            (request["messages"].as_array().unwrap(), &request["messages"][1]["content"]);
        let command = json!({"command": format!("echo {name} > shell-{name}")});
        match messages.len() {
            2 => calls(&[
                ("write_file", json!({"path": name, "content": name})),
                ("run_shell", command),
                ("mcp_t_work", json!({})),
            ]),
            _ => say(name.as_str().unwrap()),
        }
    };
    let world = World::new((0..20).map(|_| Step::then(work)));
    world.serve(json!({"t": stdio(&world, ["odd", "none"])}));
    let names = Vec::from_iter((0..10).map(|number| format!("w{number}")));
    let start = |args: &[&str]| world.command(args).spawn().unwrap();
    let weirs: Vec<[Child; 2]> = names
        .iter()
        .map(|name| {
            [start(&["-p", "--json", "--yolo", name]), start(&["policy", "deny", "command", name])]
        })
        .collect();
    for ([turn, rule], name) in weirs.into_iter().zip(&names) {
        let run = world::Run::of(turn).exits(0);
        world::Run::of(rule).exits(0);
        assert_eq!((run.outcomes(), &run.json()["answer"]), (vec!["ok".into(); 3], &json!(name)));
        assert_eq!(
            [world.read(name), world.read(format!("shell-{name}"))],
            [name.clone(), format!("{name}\n")]
        );
    }
    let count = |args: &[&str]| world.weir(args).exits(0).json().as_array().unwrap().len();
    assert_eq!((count(&["sessions", "--json"]), count(&["egress", "--json"])), (10, 30));
    assert_eq!(world.weir(&["policy", "rules"]).stdout.matches("deny command w").count(), 10);
    world.weir(&["undo", "--force"]).exits(0);
}

#[test]
fn fifty_faulty_servers_affect_only_their_own_tools() {
    const FAULTS: [&str; 7] = ["silent", "flood", "babble", "crash", "dies", "hangs", "launcher"];
    let tools = [
        "mcp_dies4_work",
        "mcp_hangs5_work",
        "mcp_flood1_work",
        "mcp_silent0_work",
        "mcp_good_work",
    ];
    let world = World::new([calls(&tools.map(|tool| (tool, json!({}))))]);
    let mut servers = json!({"good": stdio(&world, ["odd", "none"])});
    for (number, fault) in FAULTS.into_iter().cycle().take(50).enumerate() {
        let mut entry = stdio(&world, ["odd", fault]);
        match fault {
            "silent" | "babble" => entry["connect_timeout"] = 1.into(),
            "hangs" => entry["call_timeout"] = 0.2.into(),
            _ => {}
        }
        servers[format!("{fault}{number}")] = entry;
    }
    assert_eq!(
        world.serve(servers).run(&[]).exits(0).outcomes(),
        ["failed", "failed", "ok", "failed", "ok"]
    );
    assert!(world.pids(servers::LOG).len() > 50);
    wait_until("no child is left", || processes_of(&world.top) == 0);
}
