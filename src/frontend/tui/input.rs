//! The terminal's keys, read away from the thread that draws.

use crossterm::event::{Event, EventStream};
use futures::StreamExt;
use tokio::{runtime::Handle, sync::mpsc};

/// Dropping it stops the reading.
pub struct Keys(mpsc::Receiver<Event>);

impl Keys {
    /// On a terminal that has closed, crossterm retries its read for ever, and so must not be polled by a thread
    /// that has to end the session.
    pub fn start() -> Self {
        let ((sender, keys), runtime) = (mpsc::channel(1), Handle::current());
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

    /// `None` when the terminal is gone.
    pub async fn next(&mut self) -> Option<Event> {
        self.0.recv().await
    }
}
