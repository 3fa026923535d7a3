//! The REPL. Finished output goes to the terminal's own scrollback; only the bottom few rows are redrawn.

mod activity;
mod alone;
mod always;
mod app;
mod approval;
mod completion;
mod composer;
mod dialog;
mod form;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod highlight;
mod history;
mod input;
mod keys;
mod markdown;
mod para;
mod picker;
mod preview;
mod reply;
mod review;
mod screen;
mod status;
mod style;
mod table;
mod transcript;

use std::io;

use futures::{FutureExt, future::LocalBoxFuture};
use tokio_util::sync::CancellationToken;

pub use alone::{attend, read_secret};
pub use history::forget;

use super::scheduler::Scheduler;
use crate::{
    commands::ReplJob,
    engine::{Conversation, Options, Signals},
    protocol::Events,
    render::{Report, Tone},
    sandbox, store, text,
};
use app::App;
use input::Keys;
use screen::Screen;

/// Who has the terminal.
enum Keyboard<'a> {
    Own(Keys),
    Editor(LocalBoxFuture<'a, io::Result<String>>),
}

enum Typed {
    Input(crossterm::event::Event),
    Edited(io::Result<String>),
}

impl Keyboard<'_> {
    /// `None` when the terminal is gone.
    async fn next(&mut self) -> Option<Typed> {
        match self {
            Self::Own(input) => input.next().await.map(Typed::Input),
            Self::Editor(editing) => Some(Typed::Edited(editing.await)),
        }
    }
}

pub async fn converse(
    conversation: &Conversation,
    events: &mut Events,
    options: &Options,
    prompt: Option<String>,
    signals: &Signals,
) -> io::Result<()> {
    let mut screen = Screen::enter()?;
    let mut keyboard = Keyboard::Own(Keys::start());
    let first_jobs = ReplJob::first(conversation, options, prompt);
    let mut app = App::new(conversation, Scheduler::new(conversation, signals, first_jobs));
    let mut drawn = Ok(());
    while !app.scheduler.has_left() {
        app.start_next_job();
        if std::mem::take(&mut app.wants_editor) {
            keyboard =
                Keyboard::Editor(edit(conversation, app.composer.text(), signals).boxed_local());
            drawn = drawn.and_then(|()| screen.hand_over());
        }
        if matches!(keyboard, Keyboard::Own(_)) {
            drawn = drawn.and_then(|()| app.draw(&mut screen));
        }
        let (is_staying, next_frame) = (!app.scheduler.is_leaving(), app.next_frame());
        if drawn.is_err() && is_staying {
            app.leave();
            continue;
        }
        tokio::select! {
            biased;
            () = signals.stop.cancelled(), if is_staying => app.leave(),
            typed = keyboard.next(), if is_staying => match typed {
                Some(Typed::Input(input)) => drawn = drawn.and_then(|()| app.on_input(input, &mut screen)),
                Some(Typed::Edited(edited)) => {
                    drawn = drawn.and_then(|()| screen.take_back());
                    keyboard = Keyboard::Own(Keys::start());
                    match edited {
                        Ok(text) => app.composer.replace(text.trim_end()),
                        Err(error) => app.show(Report::of(Tone::Bad, format!("The message stays as it was: {error}"))),
                    }
                }
                None => app.leave(),
            },
            Some(event) = events.recv() => app.on_event(event),
            finished = app.scheduler.next() => {
                app.catch_up(events);
                if let Some(finished) = finished {
                    app.finish(finished);
                }
            }
            () = tokio::time::sleep(next_frame) => app.on_pause(),
        }
        app.catch_up(events);
    }
    drawn.and_then(|()| app.draw(&mut screen))
}

/// The file is in the state folder, where no command can write to it.
async fn edit(conversation: &Conversation, draft: String, signals: &Signals) -> io::Result<String> {
    store::create_private_dir(&conversation.engine.dirs.state)?;
    let file = tempfile::Builder::new()
        .prefix("message-")
        .suffix(".md")
        .tempfile_in(&conversation.engine.dirs.state)?;
    std::fs::write(&file, draft)?;
    signals.divert_interrupt(Some(CancellationToken::new()));
    let has_ended_well = sandbox::edit(file.path()).await;
    signals.divert_interrupt(None);
    if has_ended_well? {
        Ok(text::decode(&std::fs::read(&file)?).into_owned())
    } else {
        Err(io::Error::other("the editor failed; VISUAL or EDITOR names it"))
    }
}
