//! Ctrl+V, with scripts in place of the desktop's clipboard programs.

use std::sync::mpsc;

use crate::support::{terminal::*, *};

const CTRL_V: &str = "\x16";
const IMAGE_URL: &str = "data:image/png;base64,iVBOR3Nob3Q=";
const PRINT_IMAGE: &str = r"printf '\211PNGshot'";

/// Puts a `program` first on the `PATH`, which offers `types` and runs `give` to give the last.
fn with_clipboard(world: World, program: &str, types: &str, give: &str) -> World {
    let (list, read) = match program {
        "xclip" => ("-selection clipboard -o -t TARGETS", "-selection clipboard -o -t"),
        _ => ("--list-types", "--no-newline --type"),
    };
    let last = types.rsplit(' ').next().unwrap();
    let script = format!(
        "case \"$*\" in\n'{list}') printf '%s\\n' {types};;\n'{read} {last}') {give};;\n*) exit 1;;\nesac"
    );
    world.write_script(format!("../bin/{program}"), &script);
    let path = format!("{}/bin:/usr/bin:/bin", world.top.display());
    let display = if program == "xclip" { "DISPLAY" } else { "WAYLAND_DISPLAY" };
    world.with_env("PATH", &path).with_env(display, "fake")
}

fn with_an_image() -> World {
    with_clipboard(World::new([]), "xclip", "UTF8_STRING image/png", PRINT_IMAGE)
}

fn images_in_last_request(world: &World) -> usize {
    world.model.requests().pop().unwrap().to_string().matches(IMAGE_URL).count()
}

#[test]
fn a_pasted_image_reaches_the_model_without_a_question_or_a_file() {
    for program in ["xclip", "wl-paste"] {
        let world = with_clipboard(World::new([]), program, "text/html image/png", PRINT_IMAGE);
        let files = world.tree();
        let mut terminal = world.repl(&[]);
        terminal.press("see ").press(CTRL_V).wait_for("see [image ");
        terminal.press(ENTER).wait_for_turns(1);
        assert_eq!(images_in_last_request(&world), 1);
        assert_eq!(world.tree(), files);
    }
}

#[test]
fn a_pasted_image_survives_a_resume_and_an_edit_of_its_message() {
    let world = with_an_image();
    let mut terminal = world.repl(&[]);
    terminal.press(CTRL_V).press(ENTER).wait_for_turns(1);
    terminal.send("/quit").exit_code();
    let mut terminal = world.repl(&["-c"]);
    terminal.press(&ESC.repeat(2)).wait_for("Rewound");
    terminal.send(" again").wait_for_turns(1);
    terminal.send("/quit").exit_code();
    world.weir(&["-c", "-p", "and now?"]).exits(0);
    assert_eq!(images_in_last_request(&world), 1);
}

#[test]
fn an_image_whose_label_is_erased_is_not_sent() {
    let world = with_an_image();
    let mut terminal = world.repl(&[]);
    terminal.press(CTRL_V).wait_for("[image ");
    terminal.press("\x15").send("hello").wait_for_turns(1);
    assert_eq!(images_in_last_request(&world), 0);
}

#[test]
fn a_label_without_an_image_gets_a_warning() {
    let world = World::new([]);
    world.repl(&[]).send("[image 3fa9c1]").wait_for("[image 3fa9c1] is not attached");
}

#[test]
fn an_image_that_is_sent_during_a_turn_gets_a_turn_of_its_own() {
    let (feed, fed) = mpsc::channel();
    let world = with_clipboard(World::new([Step::Fed(fed)]), "xclip", "image/png", PRINT_IMAGE);
    let mut terminal = world.repl(&["go"]);
    feed.send("Working.\n\n".into()).unwrap();
    terminal.wait_for("Working.");
    terminal.press(CTRL_V).press(ENTER).wait_for("queued");
    drop(feed);
    terminal.wait_for_turns(2);
    assert_eq!(images_in_last_request(&world), 1);
}

#[test]
fn text_is_pasted_and_never_sent_unseen() {
    let give = "sleep 0.3; printf '!touch ran'";
    let world = with_clipboard(World::new([]), "wl-paste", "text/plain", give);
    let mut terminal = world.repl(&[]);
    terminal.press(CTRL_V).press(ENTER).wait_for("!touch ran");
    terminal.press("\x01").send("say ").wait_for_turns(1);
    assert_eq!(world.model.last_messages().pop().unwrap()["content"], "say !touch ran");
}

#[test]
fn a_program_that_hangs_is_stopped_and_typing_goes_on_meanwhile() {
    let world = with_clipboard(World::new([]), "xclip", "image/png", "exec $SLEEP");
    let mut terminal = world.repl(&[]);
    terminal.press(CTRL_V);
    wait_until("the program hangs", || world.sleepers() == 1);
    terminal.press("typed").wait_for("typed");
    assert_eq!(world.sleepers(), 1);
    terminal.wait_for("xclip gave no answer in 5s");
    wait_until("the program is gone", || world.sleepers() == 0);
}

#[test]
fn a_clipboard_that_cannot_be_pasted_is_explained() {
    for (types, give, why) in [
        ("image/png", r"printf '\211PNG'; head -c 4000000 /dev/zero", "the image has 4.0 MB"),
        ("text/plain", "exec yes", "holds over 8.0 MB"),
        ("image/bmp", "", "has no text"),
        ("image/png", "echo no display >&2; exit 1", "xclip failed. no display"),
    ] {
        let world = with_clipboard(World::new([]), "xclip", types, give);
        world.repl(&[]).press(CTRL_V).wait_for(why);
    }
}

#[test]
fn over_ssh_the_paste_is_explained() {
    let world = World::new([]).with_env("SSH_TTY", "/dev/pts/0");
    world.repl(&[]).press(CTRL_V).wait_for("over SSH");
}

#[test]
fn a_program_in_the_workspace_is_not_run() {
    let world = World::new([]);
    world.write_script("bin/xclip", &format!(": > {}/ran", world.work.display()));
    let path = format!("{}/bin", world.work.display());
    let world = world.with_env("PATH", &path);
    world.repl(&[]).press(CTRL_V).wait_for("there is no program");
    assert!(!world.has("ran"));
}
