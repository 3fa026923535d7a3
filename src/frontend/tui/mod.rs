//! The full REPL. Finished output goes to the terminal's own scrollback, and only the live region,
//! which is the bottom few rows, is redrawn.

mod activity;
mod app;
mod approval;
mod blocks;
mod change_summary;
mod choices;
mod completion;
mod dialog;
mod dialog_keys;
mod diff;
mod document;
mod form;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod highlight;
mod history;
mod input_box;
mod input_parser;
mod key_burst;
mod key_codes;
mod key_help;
mod key_reader;
mod keys;
mod markdown;
mod pager;
mod palette;
mod paragraph;
mod pasting;
mod picker;
mod preview;
mod reasoning;
mod review;
mod rule_menu;
mod screen;
mod scrollback;
mod standalone;
mod status;
mod style;
mod table;
mod typed_answer;

use std::io;

use futures::{FutureExt, future::LocalBoxFuture};
use tokio_util::sync::CancellationToken;

pub use history::remove_from_history;
pub use standalone::{read_secret, show_dialogs};

use super::{scheduler::Scheduler, user_command};
use crate::{
    commands::ReplJob,
    engine::{Conversation, EngineOptions, Signals},
    protocol::Events,
    sandbox, store, text,
};
use app::TuiApp;
use dialog::Dialog;
use key_reader::{Input, KeyReader};
use screen::Screen;

/// Who has the terminal: weir, the user's editor or a `!command`.
enum Keyboard<'a> {
    Own,
    Editor(LocalBoxFuture<'a, io::Result<String>>),
    Command(LocalBoxFuture<'a, io::Result<()>>),
}

/// What came from whoever has the terminal.
enum KeyboardInput {
    Input(Input),
    Edited(io::Result<String>),
    CommandEnded(io::Result<()>),
}

impl Keyboard<'_> {
    /// Waits for a key, or for the other program to exit. Returns `None` when the terminal is gone.
    async fn next(&mut self, keys: &mut KeyReader) -> Option<KeyboardInput> {
        match self {
            Self::Own => keys.next().await.map(KeyboardInput::Input),
            Self::Editor(editing) => Some(KeyboardInput::Edited(editing.await)),
            Self::Command(relay) => Some(KeyboardInput::CommandEnded(relay.await)),
        }
    }
}

/// Runs the full REPL until the user quits or the terminal fails.
pub async fn run_repl(
    conversation: &Conversation,
    events: &mut Events,
    options: &EngineOptions,
    prompt: Option<String>,
    signals: &Signals,
) -> io::Result<()> {
    let mut screen = Screen::enter()?;
    let mut keys = KeyReader::new()?;
    if palette::wants_colour() {
        keys.send_queries()?;
    }
    let mut keyboard = Keyboard::Own;
    let first_jobs = ReplJob::at_startup(conversation, options, prompt);
    let mut app = TuiApp::new(conversation, Scheduler::new(conversation, signals, first_jobs));
    let mut drawn = Ok(());
    while !app.scheduler.has_quit() {
        app.start_next_job();
        if app.wants_suspend || app.wants_editor || app.user_command.is_some() {
            keys.wait_for_replies().await;
        }
        if std::mem::take(&mut app.wants_suspend) {
            drawn = drawn.and_then(|()| screen.suspend());
        }
        if std::mem::take(&mut app.wants_editor) {
            keyboard =
                Keyboard::Editor(edit(conversation, app.input_box.text(), signals).boxed_local());
            drawn = drawn.and_then(|()| screen.hand_over());
        }
        // This comes before drawing, or a delay that ends in between would never get its frame.
        let next_frame = app.time_to_next_frame();
        // A quick command may have ended already, and its output belongs before its result.
        if matches!(keyboard, Keyboard::Own) && app.user_command.is_none() {
            drawn = drawn.and_then(|()| app.draw(&mut screen));
        }
        if matches!(keyboard, Keyboard::Own)
            && let Some(terminal) = app.user_command.take()
        {
            let relay = async { user_command::relay(terminal, key_reader::raw_keys()?).await };
            keyboard = Keyboard::Command(relay.boxed_local());
            drawn = drawn.and_then(|()| screen.hand_over());
        }
        let is_staying = !app.scheduler.is_quitting();
        if drawn.is_err() && is_staying {
            app.quit();
            continue;
        }
        keys.is_for_approval =
            app.pager.is_none() && app.dialog.as_ref().is_some_and(Dialog::is_approval);
        tokio::select! {
            biased;
            () = signals.stop.cancelled(), if is_staying => app.quit(),
            typed = keyboard.next(&mut keys), if is_staying => match typed {
                Some(KeyboardInput::Input(input)) => {
                    drawn = drawn.and_then(|()| app.on_input(input, &mut screen));
                }
                Some(KeyboardInput::Edited(edited)) => {
                    drawn = drawn.and_then(|()| screen.reclaim());
                    keyboard = Keyboard::Own;
                    app.on_edited(edited);
                }
                Some(KeyboardInput::CommandEnded(relayed)) => {
                    drawn = drawn.and(relayed).and_then(|()| screen.reclaim());
                    keyboard = Keyboard::Own;
                }
                None => app.quit(),
            },
            clipboard = app.pasting.finished() => app.on_clipboard(clipboard),
            Some(event) = events.recv() => app.on_event(event),
            finished = app.scheduler.next() => {
                app.drain_events(events);
                if let Some(finished) = finished {
                    app.finish(finished);
                }
            }
            () = app.changes.wait_for_refresh() => {}
            () = tokio::time::sleep(next_frame) => app.on_timeout(),
        }
        app.drain_events(events);
    }
    drop(keyboard);
    drawn = drawn.and_then(|()| app.draw(&mut screen));
    keys.wait_for_replies().await;
    drawn
}

/// Opens `draft` in the user's editor, and returns the edited text. The file is in the state
/// folder, where no command can write to it.
async fn edit(conversation: &Conversation, draft: String, signals: &Signals) -> io::Result<String> {
    let state = &conversation.engine.dirs.state;
    store::create_private_dir(state)?;
    let file = tempfile::Builder::new().prefix("message-").suffix(".md").tempfile_in(state)?;
    std::fs::write(&file, draft)?;
    signals.divert_interrupt(Some(CancellationToken::new()));
    let succeeded = sandbox::open_editor(file.path()).await;
    signals.divert_interrupt(None);
    if succeeded? {
        Ok(text::decode(&std::fs::read(&file)?).into_owned())
    } else {
        Err(io::Error::other("the editor failed; set VISUAL or EDITOR to choose one"))
    }
}
