//! Lets a subcommand show links and ask questions while it works.

use std::io;

use super::print;
use crate::{
    engine::Signals,
    error::{Error, Result},
    frontend::tui,
    protocol::{Event, Events},
    text,
};

/// Runs `work`, and meanwhile shows its questions, links and progress. Every other event goes to
/// `show_other`.
pub async fn run_with_dialogs<T>(
    work: impl Future<Output = Result<T>>,
    events: &mut Events,
    signals: &Signals,
    show_other: impl Fn(&Event),
) -> Result<T> {
    let show = |event: &Event| match event {
        Event::Link { text, url } => {
            print(io::stderr(), text::printable(&format!("{text}\n{url}\n")))
        }
        Event::Working(doing) => print(io::stderr(), text::printable_line(doing) + "\n"),
        _ => show_other(event),
    };
    let done = tokio::select! {
        biased;
        Err(error) = tui::show_dialogs(events, &signals.stop, show) => {
            Err(Error::failed("the terminal failed").because(error))
        }
        () = signals.reload.notified() => Err(Error::interrupted()),
        done = work => done,
    };
    while let Ok(addressed) = events.try_recv() {
        show(&addressed.event);
    }
    done
}
