//! The REPL. Finished output goes to the terminal's own scrollback; only the bottom few rows are redrawn.

mod alone;
mod always;
mod app;
mod approval;
mod composer;
mod dialog;
mod form;
mod frame;
mod history;
mod keys;
mod markdown;
mod para;
mod preview;
mod review;
mod screen;
mod status;
mod style;
mod table;
mod transcript;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use crossterm::event::EventStream;
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

pub use alone::{attend, read_secret};

use crate::{
    commands,
    error::{Error, Result},
    runtime::{Events, Options, Presence, Prompt, Purpose, Runtime, Setup, Signals},
    session::Receipt,
};
use app::App;
use screen::Screen;

/// How long a task given on the command line waits for servers, whose tools it may be about.
const FIRST_TURN_WAIT: Duration = Duration::from_secs(5);

pub async fn run(
    setup: Setup,
    options: &Options,
    first_prompt: Option<String>,
    signals: &Signals,
) -> Result<()> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(
            Error::usage("the REPL needs a terminal").hint("In a pipe or a script, use weir -p.")
        );
    }
    let (runtime, events) =
        Runtime::start(setup, options, Presence::Attended, Purpose::Conversation).await?;
    let result = converse(&runtime, events, first_prompt, signals).await;
    runtime.shut_down().await;
    match result {
        Err(error) if io::stdout().is_terminal() => {
            Err(Error::failed(format!("the terminal failed: {error}")))
        }
        _ => Ok(()),
    }
}

async fn converse(
    runtime: &Runtime,
    mut events: Events,
    first_prompt: Option<String>,
    signals: &Signals,
) -> io::Result<()> {
    let mut screen = Screen::enter()?;
    let mut input = EventStream::new();
    let mut server_wait = if first_prompt.is_some() { FIRST_TURN_WAIT } else { Duration::ZERO };
    let mut app = App::new(runtime, first_prompt);
    let mut turn: Option<LocalBoxFuture<'_, Receipt>> = None;
    let mut tasks = FuturesUnordered::new();
    let mut drawn = Ok(());
    let mut reload_wanted = runtime.reload_wanted(signals).boxed_local();
    // Even when leaving, a running turn is seen to its end, so that its children and records are closed.
    while !app.is_leaving || turn.is_some() || !tasks.is_empty() {
        tasks.extend(app.new_tasks.drain(..));
        app.has_tasks = !tasks.is_empty();
        if let Some((typed, cancel)) = app.start_turn() {
            turn = Some(
                take_turn(runtime, typed, cancel, std::mem::take(&mut server_wait)).boxed_local(),
            );
        }
        drawn = drawn.and_then(|()| app.draw(&mut screen));
        if drawn.is_err() && !app.is_leaving {
            app.leave();
            continue;
        }
        tokio::select! {
            biased;
            () = signals.stop.cancelled(), if !app.is_leaving => app.leave(),
            read = input.next(), if !app.is_leaving => match read {
                Some(Ok(read)) => drawn = drawn.and_then(|()| app.on_input(read, &mut screen)),
                None | Some(Err(_)) => app.leave(),
            },
            Some(event) = events.recv() => app.on_event(event),
            Some(receipt) = async { Some(turn.as_mut()?.await) } => {
                turn = None;
                app.catch_up(&mut events);
                app.end_turn(&receipt);
            }
            Some(report) = tasks.next() => {
                app.catch_up(&mut events);
                app.show(report);
            }
            () = &mut reload_wanted, if !app.is_leaving => {
                reload_wanted = runtime.reload_wanted(signals).boxed_local();
                app.new_tasks.push(commands::mcp::reload(runtime));
            }
            () = tokio::time::sleep(app.next_frame()) => {}
        }
        app.catch_up(&mut events);
    }
    drawn.and_then(|()| app.draw(&mut screen))
}

async fn take_turn(
    runtime: &Runtime,
    typed: String,
    cancel: CancellationToken,
    server_wait: Duration,
) -> Receipt {
    if !server_wait.is_zero() {
        // A missing required server is reported by the turn itself.
        drop(
            cancel
                .run_until_cancelled(tokio::time::timeout(
                    server_wait,
                    runtime.wait_for_servers(|_| true),
                ))
                .await,
        );
    }
    runtime.turn(Prompt { typed, piped: None }, &cancel).await
}
