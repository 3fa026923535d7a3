//! A `!command` has the user's terminal.

use crate::support::{terminal::Terminal, *};

/// Runs `test` in the full REPL and in the plain one.
fn in_each_repl(test: impl Fn(&World, &mut Terminal)) {
    for (flags, prompt) in [(&[][..], "context"), (&["--plain"], ">")] {
        let world = World::new([]).with_env("EDITOR", "my-editor");
        let mut terminal = world.in_terminal(flags, 80);
        terminal.wait_for(prompt);
        test(&world, &mut terminal);
    }
}

/// Sends a message once the command has ended, and returns all that the model was sent.
fn sent_afterwards(world: &World, terminal: &mut Terminal) -> String {
    terminal.wait("the command's result", |terminal| {
        ["run_shell", " Ran ", " Stopped "].iter().any(|mark| terminal.transcript().contains(mark))
    });
    terminal.wait("the end of the command", |terminal| {
        let screen = terminal.screen();
        screen.contains("Describe a task") || screen.trim_end().ends_with('>')
    });
    terminal.send("go").wait_for_turns(1);
    world.model.everything_sent()
}

#[test]
fn the_user_answers_a_prompt_and_the_model_sees_the_exchange() {
    in_each_repl(|world, terminal| {
        terminal.send("!read -p \"name $((1+1))? \" name; echo hello $name").wait_for("name 2?");
        terminal.send("Ada").wait_for("hello Ada");
        assert_has(sent_afterwards(world, terminal), r"name 2? Ada\nhello Ada\n");
        assert_eq!(terminal.transcript().matches("hello Ada").count(), 1);
    });
}

#[test]
fn a_password_reaches_neither_the_screen_nor_the_model() {
    in_each_repl(|world, terminal| {
        terminal
            .send("!read -sp \"pin $((1+1)): \" pin </dev/tty; echo $pin >p")
            .wait_for("pin 2:");
        terminal.send("hunter");
        assert_lacks(sent_afterwards(world, terminal), "hunter");
        assert_lacks(terminal.bytes(), "hunter");
        assert_eq!(world.read("p"), "hunter\n");
    });
}

#[test]
fn ctrl_c_stops_the_command_and_not_weir() {
    in_each_repl(|world, terminal| {
        terminal.send("!echo $((40+2)); $SLEEP").wait_for("42\n");
        terminal.press("\x03");
        assert_has(sent_afterwards(world, terminal), "exit code 130");
    });
}

#[test]
fn the_command_has_the_users_editor_and_follows_their_window() {
    in_each_repl(|_, terminal| {
        let command = "!echo $EDITOR; stty size; until stty size | grep 70; do sleep .1; done";
        terminal.send(command).wait_for("my-editor\n24 80");
        terminal.resize(70);
        terminal.wait_for("24 70");
    });
}

#[test]
fn what_a_full_screen_program_draws_is_kept_from_the_model() {
    in_each_repl(|world, terminal| {
        terminal.send(r"!printf '\e[?1049h%x' 48879; read; printf '\e[?1049l'").wait_for("beef");
        terminal.send("");
        assert_lacks(sent_afterwards(world, terminal), "beef");
    });
}
