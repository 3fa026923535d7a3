//! `/diff` for the last turn, the conversation and git's working tree.

use crate::support::{terminal::*, *};

fn write(path: &str, content: &str) -> Step {
    call("write_file", json!({"path": path, "content": content}))
}

/// Starts the REPL, and runs this many turns.
fn after_turns(world: &World, count: usize) -> Terminal {
    let mut terminal = world.repl(QUIET);
    for turn in 1..=count {
        terminal.send(&format!("turn {turn}")).wait_for_turns(turn);
    }
    terminal
}

/// Sends a command, waits for `last`, and returns what followed the command with single spaces.
#[track_caller]
fn output_of(terminal: &mut Terminal, command: &str, last: &str) -> String {
    let output = |terminal: &Terminal| {
        let transcript = terminal.transcript();
        let after = transcript.rsplit_once(&format!("{command}\n")).map_or("", |(_, after)| after);
        let squeeze = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ") + "\n";
        after.lines().take_while(|line| !line.starts_with('╭')).map(squeeze).collect::<String>()
    };
    terminal.send(command).wait(last, |terminal| output(terminal).contains(last));
    output(terminal)
}

fn committed(script: impl IntoIterator<Item = Step>, files: &[(&str, &str)]) -> World {
    let world = World::new(script).with_git();
    for (path, content) in files {
        world.write(path, content);
    }
    world.git(&["add", "."]).git(&["commit", "-qm", "first"]);
    world
}

#[test]
fn every_file_is_listed_with_its_counts_before_any_lines() {
    let world = World::new([shell("seq 3000 >Cargo.lock; rm b; echo last >z")]);
    let mut terminal = after_turns(world.write("b", "gone\n"), 1);
    let output = output_of(&mut terminal, "/diff", "1 + last");
    assert_has(
        &output,
        "3 files changed for \"turn 1\"\nCargo.lock +3,000 new\nb -1 deleted\nz +1 new\n",
    );
    assert_has(output, "more lines; see /diff Cargo.lock");
}

#[test]
fn a_path_shows_all_the_lines_of_that_file_alone() {
    let world = World::new([shell("seq 2500 >'long one'; echo x >other")]);
    let output = output_of(&mut after_turns(&world, 1), "/diff long one", "2500 + 2500");
    assert_lacks(output, "other");
}

#[test]
fn files_whose_lines_do_not_fit_are_counted() {
    let world = World::new([shell("seq 3000 | split -l 100")]);
    let output = output_of(&mut after_turns(&world, 1), "/diff", "the lines of 10 more files");
    assert_has(output, "xbd +100 new");
}

#[test]
fn a_huge_new_file_is_counted_and_not_shown() {
    let world = World::new([shell("seq 1000000 >huge")]);
    let output = output_of(&mut after_turns(&world, 1), "/diff", "too large to show");
    assert_has(output, "huge +1,000,000 new");
}

#[test]
fn a_path_lists_the_files_of_a_generated_folder() {
    let world = World::new([shell("mkdir build; seq 20 | split -l 1 - build/")]);
    let mut terminal = after_turns(world.write(".gitignore", "build/\n"), 1);
    output_of(&mut terminal, "/diff", "20 generated files");
    assert_has(output_of(&mut terminal, "/diff build", "1 + 20"), "build/at +1 new");
}

#[test]
fn a_file_that_the_turn_made_is_shown_although_its_name_looks_secret() {
    let world = World::new([shell("echo PORT=8080 >new.env")]);
    output_of(&mut after_turns(&world, 1), "/diff", "1 + PORT=8080");
}

#[test]
fn the_users_secret_file_is_not_shown_under_any_name() {
    let world = World::new([]).with_git();
    let mut terminal = world.write(".env", "MINE=private-words\n").repl(&[]);
    terminal.send("!mv .env moved.env; echo x >z; echo ended-$((1+1))").wait(
        "the command has ended",
        |terminal| {
            terminal
                .screen()
                .split_once("ended-2")
                .is_some_and(|(_, after)| after.contains("context"))
        },
    );
    terminal.send("go").wait_for_turns(1);
    for command in ["/diff", "/diff all", "/diff git"] {
        let output = output_of(&mut terminal, command, "1 + x");
        assert_has(&output, "not shown: it contains secrets");
        assert_lacks(output, "private-words");
    }
}

#[test]
fn a_file_that_a_turn_moved_is_listed_as_renamed() {
    let world = World::new([shell("mv a b")]);
    let output = output_of(&mut after_turns(world.write("a", "kept\n"), 1), "/diff", "renamed");
    assert_has(output, "b renamed from a\n");
}

#[test]
fn a_file_whose_version_is_gone_is_shown_as_it_is_now() {
    // No copy is kept of what a turn writes to a file this large.
    let world = World::new([shell("seq 190000 >a")]);
    let mut terminal = after_turns(&world, 1);
    world.write("a", "by hand\n");
    assert_has(output_of(&mut terminal, "/diff", "1 + by hand"), "includes changes made since");
}

#[test]
fn all_shows_the_net_change_of_the_conversation() {
    let turns = [
        "chmod +x a; echo 2 >back; echo x >temporary",
        "echo new >a; echo 1 >back; rm temporary",
        "echo last >z",
    ];
    let world = World::new(turns.into_iter().flat_map(|command| [shell(command), say("ok")]));
    let mut terminal = after_turns(world.write("a", "old\n").write("back", "1\n"), 3);
    let output = output_of(&mut terminal, "/diff all", "1 + last");
    assert_has(
        &output,
        "2 files changed in this conversation\na +1 -1 mode 644 to 755\nz +1 new\n",
    );
    assert_has(output, "1 - old\n1 + new\n");
}

#[test]
fn all_leaves_out_undone_turns_and_other_conversations() {
    let world = World::new(
        ["other", "z", "undone"].into_iter().flat_map(|path| [write(path, "x\n"), say("ok")]),
    );
    world.run(QUIET).exits(0);
    let mut terminal = after_turns(&world, 2);
    terminal.send("/undo").wait_for("Undid");
    world.write("undone", "by hand\n");
    assert_has(
        output_of(&mut terminal, "/diff all", "1 + x"),
        "1 file changed in this conversation\nz +1",
    );
}

#[test]
fn all_says_when_checkpoints_have_been_deleted() {
    let world = World::new([write("a", "x\n")]);
    world.run(QUIET).exits(0);
    world.weir(&["gc", "--all"]).exits(0);
    output_of(&mut world.repl(&["-c"]), "/diff all", "The earliest turns are missing");
}

#[test]
fn git_shows_edited_staged_deleted_and_untracked_files() {
    let world = committed(
        [],
        &[("edited", "1\n"), ("gone", "1\n"), ("touched", "1\n"), (".gitignore", "ignored\n")],
    );
    world.write("staged", "s\n").git(&["add", "staged"]).git(&["rm", "-q", "gone"]);
    world
        .write("edited", "2\n")
        .write("touched", "1\n")
        .write("ignored", "i\n")
        .write("un tracked", "last\n");
    let output = output_of(&mut world.repl(&[]), "/diff git", "1 + last");
    assert_has(
        output,
        "4 files changed since the last commit\nedited +1 -1\ngone -1 deleted\nstaged +1 new\nun tracked +1 new\n",
    );
}

#[test]
fn git_works_before_the_first_commit() {
    let world = World::new([]).with_git();
    world.write("a", "1\n").git(&["add", "a"]).write("b", "last\n");
    assert_has(output_of(&mut world.repl(&[]), "/diff git", "1 + last"), "a +1 new\nb +1 new\n");
}

#[test]
fn git_runs_no_program_that_the_repositorys_config_names() {
    let world = committed(
        [],
        &[("a", "1\n"), ("racy", "1\n"), (".gitattributes", "* filter=a=b diff=d\n")],
    );
    // A file that is not older than the index is read again, through its filter.
    let future = std::time::SystemTime::now() + std::time::Duration::from_secs(3600);
    std::fs::File::open(world.work.join("racy")).unwrap().set_modified(future).unwrap();
    world.git(&["add", "racy"]).write("a", "last\n");
    let program = format!("touch {}; cat", world.top.join("ran").display());
    for key in [
        "filter.a=b.clean",
        "filter.a=b.smudge",
        "diff.d.textconv",
        "diff.external",
        "core.fsmonitor",
    ] {
        world.git(&["config", key, &program]);
    }
    world.git(&["config", "filter.a=b.required", "true"]);
    assert_has(output_of(&mut world.repl(&[]), "/diff git", "1 + last"), "1 file changed");
    assert!(!world.has("../ran"));
    // The control: git itself runs the filter.
    world.git(&["-c", "core.fsmonitor=false", "diff-index", "--raw", "HEAD"]);
    assert!(world.has("../ran"));
}

#[test]
fn git_does_not_follow_a_folder_that_has_become_a_link() {
    let world = committed([], &[("folder/a", "1\n")]);
    std::fs::remove_dir_all(world.work.join("folder")).unwrap();
    world.write("../outside/a", "elsewhere\n").write("z", "last\n");
    std::os::unix::fs::symlink("../outside", world.work.join("folder")).unwrap();
    let output = output_of(&mut world.repl(&[]), "/diff git", "1 + last");
    assert_has(&output, "folder/a -1 deleted");
    assert_lacks(output, "elsewhere");
}

#[test]
fn git_outside_a_repository_says_so() {
    let world = World::new([]);
    std::fs::remove_dir(world.work.join(".git")).unwrap();
    output_of(&mut world.repl(&[]), "/diff git", "not a git repository");
}

#[test]
fn git_lists_a_moved_file_once() {
    let world = committed([], &[("old name", "1\n2\n")]);
    world.git(&["mv", "old name", "new name"]);
    let output = output_of(&mut world.repl(&[]), "/diff git", "renamed from");
    assert_has(output, "1 file changed since the last commit\nnew name renamed from old name");
}

#[test]
fn a_move_that_also_makes_a_file_executable_is_not_shown_as_a_mere_rename() {
    let world = committed([shell("mv a b && chmod +x b")], &[("a", "kept\n")]);
    let mut terminal = after_turns(&world, 1);
    for command in ["/diff", "/diff git"] {
        assert_has(output_of(&mut terminal, command, "1 + kept"), "a -1 deleted\nb +1 new\n");
    }
}
