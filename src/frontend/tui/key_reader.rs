//! Reads the terminal's keys on a thread other than the one that draws.

use std::{io, os::fd::AsFd};

use crossterm::event::{Event, EventStream};
use futures::{Stream, StreamExt};
use tokio::{io::Interest, net::unix::pipe, runtime::Handle, sync::mpsc};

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

/// Returns the bytes that the user types, for another program. No [`KeyReader`] may be running.
pub fn raw_keys() -> io::Result<impl Stream<Item = Vec<u8>>> {
    let stdin = pipe::Receiver::from_owned_fd_unchecked(io::stdin().as_fd().try_clone_to_owned()?)?;
    Ok(futures::stream::unfold(stdin, async |stdin| Some((read_typed(&stdin).await.ok()?, stdin))))
}

async fn read_typed(stdin: &pipe::Receiver) -> io::Result<Vec<u8>> {
    // The user's shell shares stdin, so it stays blocking and is read only if it has bytes.
    let read_waiting = || {
        let mut typed = vec![0; rustix::io::ioctl_fionread(stdin)? as usize];
        if typed.is_empty() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let count = rustix::io::read(stdin, &mut typed)?;
        typed.truncate(count);
        Ok(typed)
    };
    while !stdin.ready(Interest::READABLE).await?.is_read_closed() {
        match stdin.try_io(read_waiting) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            typed => return typed,
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
