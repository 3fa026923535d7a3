//! `weir sessions export --atif`. `scripts/interop harbor` checks it with Harbor's validator too.

use std::fs;

use crate::support::*;

/// Runs one turn, and returns its session's id.
fn run_turn(world: &World) -> String {
    world.run(QUIET).json()["session"].as_str().unwrap().into()
}

fn export(world: &World, id: &str) -> world::Run {
    world.weir(&["sessions", "export", "--atif", id])
}

fn trajectory_of(world: &World) -> Value {
    export(world, &run_turn(world)).exits(0).json()
}

#[test]
fn the_steps_are_the_prompts_and_each_reply_with_its_own_results() {
    let read = |path: &str| ("read_file", json!({"path": path}));
    let world =
        World::new([calls(&[read("a"), read("absent")]), calls(&[read("b")]), say("Done.")]);
    world.write("a", "FIRST").write("b", "SECOND");
    let trajectory = trajectory_of(&world);
    let steps = trajectory["steps"].as_array().unwrap();
    let outline = Vec::from_iter(
        steps
            .iter()
            .map(|step| format!("{} {}", step["step_id"], step["source"].as_str().unwrap())),
    );
    assert_eq!(outline, ["1 system", "2 user", "3 agent", "4 agent", "5 agent"]);
    assert_eq!(steps[0]["message"], world.model.requests()[0]["messages"][0]["content"]);
    assert_eq!([&steps[1]["message"], &steps[4]["message"]], ["go", "Done."]);
    assert_eq!(steps[2]["tool_calls"][1]["arguments"], json!({"path": "absent"}));
    let results = &steps[2]["observation"]["results"];
    assert_eq!(results[1]["source_call_id"], steps[2]["tool_calls"][1]["tool_call_id"]);
    assert_eq!(results[1]["extra"]["outcome"], "failed");
    assert_has(results[0]["content"].to_string(), "FIRST");
    assert_has(steps[3]["observation"].to_string(), "SECOND");
    assert_eq!(trajectory["extra"]["ending"]["status"], "answered");
}

#[test]
fn a_subagent_has_a_trajectory_of_its_own_and_counts_in_the_totals() {
    let world =
        World::new([call("delegate", json!({"prompt": "THE TASK"})), say("REPORT"), say("Done.")]);
    let trajectory = trajectory_of(&world);
    let steps = &trajectory["subagent_trajectories"][0]["steps"];
    assert_eq!([&steps[1]["message"], &steps[2]["message"]], ["THE TASK", "REPORT"]);
    assert_eq!(trajectory["final_metrics"]["total_prompt_tokens"], 300);
    assert_eq!(trajectory["final_metrics"]["total_completion_tokens"], 21);
}

#[test]
fn reasoning_is_kept_apart_from_the_message() {
    let deltas = [json!({"reasoning_content": "THINKING"}), json!({"content": "Done."})];
    let step = &trajectory_of(&World::new([chunks(&deltas, "stop")]))["steps"][2];
    assert_eq!([&step["reasoning_content"], &step["message"]], ["THINKING", "Done."]);
}

#[test]
fn arguments_that_are_not_an_object_are_kept_as_text() {
    let broken =
        json!({"index": 0, "id": "c", "function": {"name": "read_file", "arguments": "[1]"}});
    let world = World::new([chunks(&[json!({"tool_calls": [broken]})], "tool_calls")]);
    let call = &trajectory_of(&world)["steps"][2]["tool_calls"][0];
    assert_eq!(call["arguments"], json!({}));
    assert_eq!(call["extra"]["invalid_arguments"], "[1]");
}

#[test]
fn the_models_key_is_masked() {
    let world = World::new([call("read_file", json!({"path": "a"}))]);
    world.write("a", format!("before {} after", world::MODEL_KEY));
    let trajectory = trajectory_of(&world).to_string();
    assert_has(&trajectory, "before ");
    assert_lacks(&trajectory, world::MODEL_KEY);
}

#[test]
fn a_damaged_session_is_exported_as_far_as_it_can_be_and_the_command_fails() {
    let world = World::new([call("read_file", json!({"path": "a"})), say("Done.")]);
    let id = run_turn(world.write("a", "CONTENT"));
    let path = world.top.join(format!("weir/sessions/{id}.jsonl"));
    let log = fs::read_to_string(&path).unwrap();
    fs::write(path, log.replacen(r#""type":"assistant""#, r#""type":"nonsense""#, 1)).unwrap();
    let run = export(&world, &id);
    assert_ne!(run.code, 0);
    assert_has(run.json()["steps"][2]["message"].to_string(), "CONTENT");
}
