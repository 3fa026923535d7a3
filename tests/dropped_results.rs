//! Old results leave the conversation in large batches, and unseen ones never do.

use crate::support::*;

/// Returns a world whose model makes `call` for each of 32 files of 8 kB.
fn going_through_files(call: impl Fn(String) -> Step) -> World {
    let world = World::new((0..32).map(|number| call(format!("f{number}"))));
    for number in 0..32 {
        world.write(
            format!("f{number}"),
            format!("This line of ordinary text is in file {number}.\n").repeat(200),
        );
    }
    world.configure(json!({"providers": {"test": {"context_window": 1_000_000}}}));
    world
}

fn read(path: String) -> Step {
    call("read_file", json!({"path": path}))
}

#[test]
fn old_results_are_dropped_seldom_and_the_latest_stay_whole() {
    let world = going_through_files(read);
    world.run(&[]).exits(0);
    let sizes =
        Vec::from_iter(world.model.requests().iter().map(|request| request.to_string().len()));
    assert_eq!(sizes.windows(2).filter(|pair| pair[1] < pair[0]).count(), 1, "{sizes:?}");
    let results = world.model.results();
    assert_eq!(results[0], "[Dropped to save space. Repeat the call if you need it.]");
    assert!(results[27..].iter().all(|result| result.len() > 8000));
}

#[test]
fn a_dropped_result_stays_dropped_after_a_resume() {
    let world = going_through_files(read);
    world.run(&[]).exits(0);
    let before = world.model.last_messages();
    world.run(&["-c"]).exits(0);
    assert_eq!(world.model.last_messages()[..before.len()], before[..]);
}

#[test]
fn a_dropped_commands_output_can_be_read_without_running_it_again() {
    let read_first = Step::then(|request| {
        let line = request["messages"][3]["content"].as_str().unwrap();
        read(line.split_once("It is in ").unwrap().1.trim_end_matches(']').into())
    });
    let script =
        (0..30).map(|number| shell(&format!("yes output of command {number} | head -400")));
    let world = World::new(script.chain([read_first]));
    world.run(&[]).exits(0);
    assert_has(world.model.results().last().unwrap(), "output of command 0");
}

#[test]
fn the_results_of_one_step_share_the_room_so_that_the_model_sees_each() {
    let reads =
        Vec::from_iter((0..12).map(|number| ("read_file", json!({"path": format!("f{number}")}))));
    let world = World::new([calls(&reads)]);
    for number in 0..12 {
        world.write(format!("f{number}"), format!("This line is in file {number}.\n").repeat(2000));
    }
    world.configure(json!({"providers": {"test": {"context_window": 16_000}}})).run(&[]).exits(0);
    assert!(world.model.requests()[1].to_string().len() < 16_000 * 3);
    for (number, result) in world.model.results().iter().enumerate() {
        assert_has(result, &format!("in file {number}."));
    }
}

#[test]
fn a_conversation_is_compacted_below_its_models_price_step() {
    let world = World::new([]);
    world.configure(json!({"providers": {"test": {"context_window": 900_000}}}));
    world.repl(&["-m", "test/gpt-6.2-sol"]).send("/context").wait_for("conversation at 217,600");
}
