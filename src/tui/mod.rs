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

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

pub use alone::{attend, read_secret};
pub use history::forget;

use crate::{
    commands::{self, Done, Job, Report, Tone},
    runtime::{Events, Options, Runtime, Signals},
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
    runtime: &Runtime,
    events: &mut Events,
    options: &Options,
    prompt: Option<String>,
    signals: &Signals,
) -> io::Result<()> {
    let mut screen = Screen::enter()?;
    let mut keyboard = Keyboard::Own(Keys::start());
    let mut app = App::new(runtime, Job::first(runtime, options, prompt));
    let mut job: Option<LocalBoxFuture<'_, Done>> = None;
    let mut tasks = FuturesUnordered::new();
    let mut drawn = Ok(());
    let mut reload_wanted = runtime.reload_wanted(signals).boxed_local();
    // Even when leaving, a running job is seen to its end, so that its children and records are closed.
    while !app.is_leaving || job.is_some() || !tasks.is_empty() {
        tasks.extend(app.new_tasks.drain(..));
        app.has_tasks = !tasks.is_empty();
        if let Some((next, cancel)) = app.start_job() {
            job = Some(next.run(runtime, cancel).boxed_local());
        }
        if std::mem::take(&mut app.wants_editor) {
            keyboard = Keyboard::Editor(edit(runtime, app.composer.text(), signals).boxed_local());
            drawn = drawn.and_then(|()| screen.hand_over());
        }
        if matches!(keyboard, Keyboard::Own(_)) {
            drawn = drawn.and_then(|()| app.draw(&mut screen));
        }
        if drawn.is_err() && !app.is_leaving {
            app.leave();
            continue;
        }
        tokio::select! {
            biased;
            () = signals.stop.cancelled(), if !app.is_leaving => app.leave(),
            typed = keyboard.next(), if !app.is_leaving => match typed {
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
            Some(done) = async { Some(job.as_mut()?.await) } => {
                job = None;
                app.catch_up(events);
                app.end_job(done);
            }
            Some(report) = tasks.next() => {
                app.catch_up(events);
                app.show(Report::or_error(report));
            }
            () = &mut reload_wanted, if !app.is_leaving => {
                reload_wanted = runtime.reload_wanted(signals).boxed_local();
                app.new_tasks.push(commands::mcp::reload(runtime));
            }
            () = runtime.agenda().stirred() => {}
            () = tokio::time::sleep(app.next_frame()) => app.on_pause(),
        }
        app.catch_up(events);
    }
    drawn.and_then(|()| app.draw(&mut screen))
}

/// The file is in the state folder, where no command can write to it.
async fn edit(runtime: &Runtime, draft: String, signals: &Signals) -> io::Result<String> {
    store::create_private_dir(&runtime.dirs().state)?;
    let file = tempfile::Builder::new()
        .prefix("message-")
        .suffix(".md")
        .tempfile_in(&runtime.dirs().state)?;
    std::fs::write(&file, draft)?;
    signals.divert_interrupt(Some(CancellationToken::new()));
    let has_ended_well = sandbox::edit(file.path()).await;
    signals.divert_interrupt(None);
    match has_ended_well? {
        true => Ok(text::decode(&std::fs::read(&file)?).into_owned()),
        false => Err(io::Error::other("the editor failed; VISUAL or EDITOR names it")),
    }
}
