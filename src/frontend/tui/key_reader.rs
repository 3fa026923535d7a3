//! Reads the terminal's keys on a thread other than the one that draws.

use crossterm::event::{Event, EventStream};
use futures::StreamExt;
use tokio::{runtime::Handle, sync::mpsc};

/// A stream of the terminal's keys, pastes and resizes. Dropping it stops the reading.
pub struct KeyReader(mpsc::Receiver<Event>);

impl KeyReader {
    /// Starts reading on a thread of its own. On a terminal that has closed, crossterm retries its
    /// read for ever, so the thread that has to end the session must not poll it.
    pub fn start() -> Self {
        let (sender, keys) = mpsc::channel(1);
        let runtime = Handle::current();
        let pass_on = async move {
            let mut stream = EventStream::new();
            loop {
                tokio::select! {
                    biased;
                    () = sender.closed() => break,
                    next = stream.next() => match next {
                        Some(Ok(event)) => drop(sender.send(event).await),
                        _ => break,
                    },
                }
            }
        };
        std::thread::spawn(move || runtime.block_on(pass_on));
        Self(keys)
    }

    /// Returns the next event, or `None` when the terminal is gone.
    pub async fn next(&mut self) -> Option<Event> {
        self.0.recv().await
    }
}
