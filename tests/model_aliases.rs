//! The `models` section: short names for models.

use crate::support::{terminal::*, *};

const CONFIG: &str = "../weir/config.yaml";

fn with_aliases(script: impl IntoIterator<Item = Step>) -> World {
    let world = World::new(script);
    let models = json!({"fast": "test/small", "big-4.1": "test/large"});
    world.configure(json!({"models": models, "agents": {"helper": {"model": "fast"}}}));
    world
}

fn models_asked(world: &World) -> Vec<Value> {
    world.model.requests().iter().map(|request| request["model"].clone()).collect()
}

#[test]
fn an_alias_names_the_model_in_the_config_an_agent_and_the_flag() {
    let world = with_aliases([]);
    world.write(CONFIG, world.read(CONFIG).replace("test/scripted", "big-4.1"));
    for flags in [&[][..], &["--agent", "helper"], &["--model", "fast"]] {
        world.run(flags).exits(0);
    }
    assert_eq!(models_asked(&world), ["large", "small", "small"]);
}

#[test]
fn a_session_keeps_its_model_when_the_alias_changes() {
    let world = with_aliases([]);
    world.run(&["--model", "fast"]).exits(0);
    world.configure(json!({"models": {"fast": "test/other"}})).run(&["-c"]).exits(0);
    assert_eq!(models_asked(&world), ["small", "small"]);
}

#[test]
fn the_model_command_takes_and_lists_aliases() {
    let world = with_aliases([]);
    let mut terminal = world.repl(&[]);
    terminal.send("/model fast").wait_for("Using test/small.");
    terminal.send("/model fast high").wait_for("Using test/small, with effort high");
    terminal.send("/model").wait_for("big-4.1");
    terminal.press("big-").wait_for("❯ big-4.1");
    terminal.press(ENTER).wait_for("Using test/large.");
}

#[test]
fn an_unknown_alias_gets_a_suggestion() {
    assert_has(with_aliases([]).run(&["--model", "fats"]).exits(2).stderr, "did you mean `fast`?");
    assert_has(World::new([]).run(&["--model", "fast"]).exits(2).stderr, "names no provider");
}

#[test]
fn a_wrong_alias_is_refused_with_its_fix() {
    let world = World::new([]);
    for (models, fix) in [
        (json!({"a/b": "test/x"}), "an alias is up to 40 letters"),
        (json!({"high": "test/x"}), "for an effort; rename it"),
        (json!({"a": "test/x", "b": "a"}), "models.b: `a` names no provider; write provider/model"),
        (json!({"a": "tset/x"}), "there is no provider `tset`"),
    ] {
        world.configure(json!({"models": models}));
        assert_has(world.weir(&["config", "check"]).exits(2).stderr, fix);
    }
}

#[test]
fn a_project_can_neither_define_an_alias_nor_use_one() {
    let world = with_aliases([]);
    let project = "models: {fast: test/theirs}\nagents: {own: {model: fast}}";
    world.write(".weir/config.yaml", project).trust();
    assert_has(world.run(&["--model", "fast"]).exits(0).stderr, "models: ignored");
    world.run(&["--agent", "own"]).exits(0);
    assert_eq!(models_asked(&world), ["small", "scripted"]);
}
