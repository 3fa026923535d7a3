//! The storage budget, pruning, and undo on a full disk.

use std::fs;

use crate::support::{
    isolation::{As, isolated},
    *,
};

const MEBIBYTE: usize = 1 << 20;

fn with_budget(budget: &str, script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    world.configure(json!({"storage": {"budget": budget}}));
    world
}

fn turns(commands: &[&str]) -> Vec<Step> {
    commands.iter().flat_map(|command| [shell(command), say("done")]).collect()
}

fn state_size(world: &World) -> usize {
    world.state_files("").iter().map(|file| file.metadata().unwrap().len() as usize).sum()
}

#[test]
fn losing_content_that_is_over_the_budget_needs_approval_even_with_yolo() {
    let edit = call("write_file", json!({"path": "text", "content": ""}));
    let mut script =
        vec![shell("rm data"), shell(": > data"), shell("mv text data"), edit, say("done")];
    script.extend(turns(&["mv data moved; rm moved text"]));
    let world = with_budget("2MiB", script);
    world.write("data", vec![1; 3 * MEBIBYTE]).write("text", vec![b'x'; 3 * MEBIBYTE]);
    let before = world.tree();
    let run = world.run(&["--yolo"]).exits(3);
    assert_eq!((run.outcomes(), world.tree()), (vec!["denied".into(); 4], before));
    assert_has(run.stderr, "raise `storage.budget`");

    let mut terminal = world.repl(&["--yolo", "go"]);
    terminal
        .question("moved (3.1 MB) cannot be saved")
        .press("y")
        .wait_for("old content not saved: data, text");
    terminal.wait_for_turns(1);
    assert_has(
        world.weir(&["undo"]).exits(0).stdout,
        "not reverted: data, of which there is no copy",
    );
}

#[test]
fn generated_content_over_the_budget_is_deleted_without_asking_and_reported() {
    let world = with_budget("4MiB", [shell("rm -r target build")]);
    world
        .write("target/CACHEDIR.TAG", "")
        .write("target/big", vec![1; 3 * MEBIBYTE])
        .write("target/small", "1")
        .write("build/release.keystore", vec![1; 3 * MEBIBYTE]);
    assert_has(
        world.run(QUIET).exits(0).stderr,
        "target/ (3 generated files; the old content of 1 was not kept)",
    );
    assert_has(
        world.weir(&["undo"]).exits(0).stdout,
        "target, which is generated and was not kept",
    );
    assert!(world.has("build/release.keystore") && !world.has("target"));
}

#[test]
fn a_command_cannot_mark_the_users_files_as_generated_and_then_delete_them() {
    let world = with_budget("4MiB", [shell("touch data/CACHEDIR.TAG; rm -r data")]);
    world.write("data/set", vec![1; 5 * MEBIBYTE]);
    assert_eq!(world.run(QUIET).outcomes(), ["denied"]);
    assert!(world.has("data/set"));
}

#[test]
fn an_earlier_turn_cannot_make_the_users_files_count_as_generated() {
    for (first, then) in [
        ("touch data/CACHEDIR.TAG", "rm -r data"),
        ("touch data/pyvenv.cfg; mv data venv", "rm -r venv"),
        ("mv data/set target", "rm target/set"),
        ("ln data/set target; rm data/set", "rm target/set"),
        ("mv data __pycache__", "rm -r __pycache__"),
        ("mkdir -p new/inner; mv data/set new/inner; touch new/CACHEDIR.TAG", "rm -r new"),
    ] {
        let world = with_budget("4MiB", turns(&[first, then]));
        world.write("target/CACHEDIR.TAG", "").write("data/set", vec![1; 5 * MEBIBYTE]);
        world.run(QUIET).exits(0);
        assert_eq!(world.run(QUIET).outcomes(), ["denied"], "after {first}");
    }
    let plant = call("write_file", json!({"path": "data/CACHEDIR.TAG", "content": ""}));
    let world = with_budget("4MiB", [plant, say("done"), shell("rm -r data")]);
    world.write("data/set", vec![1; 5 * MEBIBYTE]).run(QUIET).exits(0);
    assert_eq!(world.run(QUIET).outcomes(), ["denied"]);

    // A folder that the earlier turn really did generate can be deleted.
    let build = "mkdir out; head -c 5M /dev/zero > out/program; touch out/CACHEDIR.TAG";
    let world = with_budget("4MiB", turns(&[build, "rm -r out"]));
    world.run(QUIET).exits(0);
    assert_eq!(world.run(QUIET).outcomes(), ["ok"]);
}

#[test]
fn pruning_removes_generated_content_first_and_then_the_oldest_turn_of_any_project() {
    let world =
        with_budget("8MiB", turns(&["rm oldest", "rm target/big", "rm newer", "rm newest"]));
    world.write("../other/.git/HEAD", "").write("target/CACHEDIR.TAG", "");
    for (path, size) in [("../other/oldest", 5), ("target/big", 6), ("newer", 5), ("newest", 7)] {
        world.write(path, vec![size; usize::from(size) * MEBIBYTE / 2]);
    }
    let is_kept = |size: u8| {
        world
            .state_files("projects")
            .iter()
            .any(|file| fs::read(file).unwrap().starts_with(&[size; 9]))
    };
    world.run(&["--yolo", "-C", "../other"]).exits(0);
    world.run(QUIET).exits(0);
    assert!(is_kept(6));
    world.run(QUIET).exits(0);
    assert!(!is_kept(6) && state_size(&world) > 5 * MEBIBYTE);
    world.run(QUIET).exits(0);
    assert!(state_size(&world) < 8 * MEBIBYTE);
    assert_has(world.weir(&["undo", "-C", "../other"]).exits(0).stdout, "nothing to undo");
    world.weir(&["undo"]).exits(0);
    assert!(world.has("newest"));
    assert_eq!(world.weir(&["sessions", "--all", "--json"]).json().as_array().unwrap().len(), 4);
}

fn is_stored(world: &World, content: &str) -> bool {
    world.state_files("projects").iter().any(|file| world.read(file) == content)
}

#[test]
fn gc_removes_expired_turns_with_their_saved_copies() {
    for flags in [QUIET, &["--yolo", "--no-sandbox"]] {
        let world = World::new(turns(&["echo -n second > a", "echo -n third > a"]));
        world.write("a", "first").run(flags).exits(0);
        let oldest = world
            .state_files("projects")
            .into_iter()
            .find(|file| file.parent().unwrap().ends_with("turns"))
            .unwrap();
        world.run(flags).exits(0);
        assert_has(world.weir(&["gc"]).exits(0).stdout, "Nothing is expired");
        let this_year = format!("\"time\":\"{}", jiff::Timestamp::now().strftime("%Y"));
        world.write(&oldest, world.read(&oldest).replace(&this_year, "\"time\":\"2001"));
        assert!(is_stored(&world, "first"));
        assert_has(world.weir(&["gc"]).exits(0).stdout, "Freed");
        assert!(!oldest.exists() && !is_stored(&world, "first"));
        world.weir(&["undo", "--force"]).exits(0);
        assert_eq!(world.read("a"), "second");
    }
}

#[test]
fn gc_all_removes_every_saved_copy_but_no_session() {
    for flags in [QUIET, &["--yolo", "--no-sandbox"]] {
        let world = World::new(turns(&["echo -n second > a", "echo -n third > a"]));
        world.write("a", "first").run(flags).exits(0);
        world.run(flags).exits(0);
        // Undo saves the newest content, for a redo.
        world.weir(&["undo", "--force"]).exits(0);
        assert!(is_stored(&world, "first") && is_stored(&world, "third"));
        world.weir(&["gc", "--all"]).exits(0);
        assert!(!is_stored(&world, "first") && !is_stored(&world, "third"));
        assert_eq!(world.state_files("sessions").len(), 2);
    }
}

#[test]
fn doctor_shows_the_storage_budget() {
    let world = World::new([]);
    world.run(&[]).exits(0);
    assert_has(world.weir(&["doctor"]).exits(0).stdout, "of a budget of 2.1 GB");
}

#[test]
fn a_budget_that_is_not_a_valid_size_is_a_config_error() {
    for (budget, is_size) in [
        ("500MB", true),
        ("1.5 gib", true),
        ("2G", true),
        ("2", false),
        ("lots", false),
        ("-1GB", false),
        ("1kB", false),
    ] {
        let run = with_budget(budget, []).weir(&["config", "check"]);
        assert_eq!(
            (run.code == 0, run.stderr.contains("storage.budget")),
            (is_size, !is_size),
            "{budget}"
        );
    }
}

#[test]
fn undo_works_after_a_command_has_filled_the_disk_that_the_state_folder_is_on() {
    isolated(As::Root, || {
        let mut world = World::new([shell("rm -r many; echo new > a; cat /dev/zero > filler")]);
        let disk = world.top.join("disk");
        fs::create_dir(&disk).unwrap();
        rustix::mount::mount(
            "tmpfs",
            &disk,
            "tmpfs",
            rustix::mount::MountFlags::empty(),
            c"size=8m",
        )
        .unwrap();
        world.write(disk.join("weir/config.yaml"), world.read("../weir/config.yaml"));
        world.work = disk.join("proj");
        let world = world.with_env("WEIR_HOME", disk.join("weir").to_str().unwrap());
        for number in 0..50 {
            world.write(format!("many/{number}"), "old");
        }
        let before = world.write("a", "old").tree();
        world.run(QUIET);
        assert!(world.has("filler") && !world.has("many"));
        world.weir(&["undo"]).exits(0);
        assert_eq!(world.tree(), before);
        rustix::mount::unmount(&disk, rustix::mount::UnmountFlags::DETACH).unwrap();
    });
}

#[test]
fn undo_works_where_the_state_is_on_another_file_system() {
    isolated(As::Root, || {
        let world = World::new([shell("rm -r gone; mv folder moved; echo new >> a; ln -f a b")]);
        let (state, config) = (world.top.join("weir"), world.read("../weir/config.yaml"));
        rustix::mount::mount("tmpfs", &state, "tmpfs", rustix::mount::MountFlags::empty(), None)
            .unwrap();
        world
            .write("../weir/config.yaml", config)
            .write("gone/file", "1")
            .write("a", "a")
            .write("b", "b");
        let before = world.write("folder/big", vec![1; 2 * MEBIBYTE]).tree();
        assert_eq!(world.run(QUIET).outcomes(), ["ok"]);
        let after = world.tree();
        for (flags, tree) in
            [(&["undo"][..], &before), (&["undo", "--redo"], &after), (&["undo"], &before)]
        {
            world.weir(flags).exits(0);
            assert_eq!(&world.tree(), tree);
        }
        rustix::mount::unmount(&state, rustix::mount::UnmountFlags::DETACH).unwrap();
    });
}
