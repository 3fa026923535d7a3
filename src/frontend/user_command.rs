//! Connects the user's terminal to that of a `!command`, for as long as the command runs.

use std::io::{self, Write};

use futures::{Stream, StreamExt};
use rustix::termios::{QueueSelector, tcflush};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc::UnboundedReceiver,
};

use crate::{protocol::UserCommandTerminal, sandbox::Terminal};

/// A guard that passes every key on as it is, Ctrl+C included, until it is dropped.
struct RawMode;

impl RawMode {
    fn start() -> io::Result<Self> {
        crossterm::terminal::enable_raw_mode().map(|()| Self)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // The command's output can make the terminal reply, and a reply must not count as typing.
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        let _ = crossterm::terminal::disable_raw_mode();
    }
}

/// Shows the command's output, and passes it the user's `keys` and window size, until it ends.
pub async fn relay(
    UserCommandTerminal { controller, output }: UserCommandTerminal,
    keys: impl Stream<Item = Vec<u8>>,
) -> io::Result<()> {
    let terminal = Terminal::from_controller(controller)?;
    let mut resizes = signal(SignalKind::window_change())?;
    let _raw_mode = RawMode::start()?;
    let pass_keys = async {
        let mut keys = std::pin::pin!(keys);
        while let Some(typed) = keys.next().await {
            drop(terminal.type_keys(&mut &typed[..]).await);
        }
    };
    let pass_sizes = async {
        while resizes.recv().await.is_some() {
            terminal.copy_users_size();
        }
    };
    // Only the end of the output ends the relay.
    let pass_input = async {
        tokio::join!(pass_keys, pass_sizes);
        std::future::pending().await
    };
    tokio::select! {
        shown = show(output) => shown,
        never = pass_input => never,
    }
}

/// Writes `output` to the user's terminal, and leaves the cursor at the start of a line.
async fn show(mut output: UnboundedReceiver<Vec<u8>>) -> io::Result<()> {
    let mut last_byte = b'\n';
    let mut pieces = Vec::new();
    let mut stdout = io::stdout();
    // Taking all that is waiting keeps the command from getting ahead of a slow terminal.
    while output.recv_many(&mut pieces, usize::MAX).await > 0 {
        let bytes = std::mem::take(&mut pieces).concat();
        last_byte = bytes.last().copied().unwrap_or(last_byte);
        stdout.write_all(&bytes)?;
        stdout.flush()?;
    }
    if last_byte != b'\n' {
        stdout.write_all(b"\r\n")?;
    }
    stdout.flush()
}
