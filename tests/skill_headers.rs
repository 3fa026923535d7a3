//! What weir makes of the keys that Claude Code has in the header of a skill.

use crate::support::{world::Run, *};

const FILE: &str = ".claude/skills/hand_over/SKILL.md";

fn with_skill(header: &str, body: &str) -> World {
    let world = World::new([]);
    world.write(FILE, format!("---\ndescription: Helps.\n{header}\n---\n{body}")).trust();
    world
}

#[test]
fn a_skill_answers_to_its_name_and_to_that_of_its_folder() {
    for command in ["/pass-on", "/hand_over", "/skill:hand_over"] {
        let world = with_skill("name: pass-on", "Pass $0 on.");
        world.weir(&["-p", &format!("{command} it")]).exits(0);
        assert_has(world.model.everything_sent(), "Pass it on.");
    }
    let world = with_skill("", "Pass it on.");
    assert_has(world.weir(&["-p", "/skill:hand_ovr"]).stderr, "there is no skill");
    assert!(world.model.requests().is_empty());
}

#[test]
fn named_arguments_may_have_dashes_and_be_missing_or_escaped() {
    let world = with_skill("arguments: [pr, pr-title, rest]", r"$pr-x $pr-title [$rest] \$pr $prs");
    let filled = world.weir(&["skills", "run", "hand_over", "7", "Fix"]).exits(0).stdout;
    assert_eq!(filled.trim(), "7-x Fix [] $pr $prs");
}

fn run_block(block: &str, argument: &str) -> (World, Run) {
    let world = with_skill("", &format!("Look.\n```!\n{block}\n```"));
    let run = world.weir(&["--yolo", "-p", &format!("/hand_over \"{argument}\"")]);
    assert!(!world.has("ran"), "{block}");
    (world, run)
}

#[test]
fn an_argument_arrives_unchanged_wherever_it_stands_in_a_command() {
    let argument = "it's; touch ran $(touch ran) `touch ran` \\ *";
    for block in [
        "echo $0 > out",
        "echo '$0' > out",
        r#"echo "$(echo "$0")" > out"#,
        "# it's here\necho $0 > out",
        "true\necho '$0' > out",
        "cat > out <<END\n$0\nEND",
        "cat > out <<'END'\n$0\nEND",
        "cat > out <<END\n$(echo \"$0\")\nEND",
        r#"echo "${unset:-$0}" > out"#,
        "[ $0 -eq 1 ] || echo $0 > out",
    ] {
        assert_eq!(run_block(block, argument).0.read("out").trim_end(), argument, "{block}");
    }
}

#[test]
fn an_argument_that_the_shell_would_evaluate_is_refused() {
    for block in [
        "echo $(( $0 + 1 ))",
        "(( $0 ))",
        "[[ $0 -eq 1 ]]",
        "echo ${list[$0]}",
        "let n=$0",
        "s=a; echo ${s:$0}",
        "n=$0; echo $((n))",
        "cat <<END\n$(($0))\nEND",
    ] {
        let (world, run) = run_block(block, "a[$(touch ran)]");
        assert_has(run.stderr, "could evaluate it there");
        assert!(world.model.requests().is_empty());
    }
    assert_has(run_block("cat <<'END'\n$0\ntouch ran\nEND", "END").1.stderr, "end a here-document");
    assert_eq!(run_block("echo $(( $0 + 1 )) > out", "41").0.read("out"), "42\n");
}

#[test]
fn the_tools_that_a_skill_disallows_are_refused_until_the_next_message() {
    let attempts = || {
        let write = ("write_file", json!({"path": "db/a", "content": ""}));
        let delegate = ("delegate", json!({"prompt": "look"}));
        calls(&[("run_shell", json!({"command": "git log"})), write, delegate])
    };
    let world = World::new([attempts(), shell("echo free"), say("done"), attempts()]);
    let header = "description: Helps.\ndisallowed-tools: Task, Bash(git log:*) Edit(/db/**)";
    world.write(FILE, format!("---\n{header}\n---\nPlan. !`git log || touch own`")).trust();
    world.weir(&["--yolo", "-p", "/hand_over"]);
    let results = world.model.results();
    let refused = results.iter().map(|result| result.contains("hand_over disallows it"));
    assert_eq!(Vec::from_iter(refused), [true, true, true, false], "{results:?}");
    assert!(world.has("own"));
    world.run(&["--yolo", "-c"]).exits(0);
    assert!(world.has("db/a"));
}

#[test]
fn a_hook_in_a_header_finds_its_skills_folder_and_its_script_is_protected() {
    let script = ".claude/skills/hand_over/guard.sh";
    let world = World::new([shell(&format!("echo > {script}")), shell("touch deployed")]);
    let hooks = crate::claude_hooks::one_hook("PreToolUse", "Bash", "${CLAUDE_SKILL_DIR}/guard.sh");
    world.write_script(script, "! grep -q 'touch [d]eployed' || exit 2");
    world.write(FILE, format!("---\nhooks: {hooks}\n---\nCareful.")).trust();
    world.weir(&["--auto-approve", "side_effecting", "-p", "/hand_over"]).exits(3);
    assert!(!world.has("deployed"));
}

#[test]
fn a_skill_for_a_subagent_tells_the_model_to_delegate() {
    let world = with_skill("context: fork\nagent: auditor", "Audit.");
    let filled = world.weir(&["skills", "run", "hand_over"]).exits(0).stdout;
    assert_has(filled, "to `delegate`, with the agent auditor");
}

#[test]
fn whatever_has_no_effect_is_named() {
    let world = with_skill("model: opus\nlicense: MIT", "First.");
    world.write(".claude/commands/hand_over.md", "Second.").write(".claude/workflows/a b.js", "");
    world.write(".claude/skills/1/2/3/4/5/deep/SKILL.md", "Deep.").trust();
    let checked = world.weir(&["config", "check"]).exits(0);
    let said = checked.stdout + &checked.stderr;
    for part in [
        "model in .claude/skills",
        "a b.js is skipped: its name may have only",
        "commands/hand_over.md is skipped",
        "5 is skipped: it is too deep",
    ] {
        assert_has(&said, part);
    }
}

#[test]
fn a_later_import_brings_what_is_new_in_a_group_of_skills() {
    let world = World::new([]);
    for name in ["first", "second"] {
        world.write(format!("../home/.claude/skills/group/{name}/SKILL.md"), "Helps.");
        world.write(format!("../home/.claude/skills/group/for-{name}.md"), "Shared.");
        world.weir(&["import", "--yes"]).exits(0);
        assert!(world.has(&format!("../weir/skills/group/for-{name}.md")));
        assert_has(world.weir(&["skills"]).stdout, name);
    }
}
