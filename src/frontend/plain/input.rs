//! The lines that the user types.

use std::{
    io::{self, BufRead},
    time::{Duration, Instant},
};

use rustix::termios::{self, LocalModes, OptionalActions};
use tokio::sync::mpsc;

use crate::protocol::SETTLE;

/// Lines that come this close together were pasted, and are one input.
const PASTE_GAP: Duration = Duration::from_millis(30);

pub struct Input {
    lines: mpsc::UnboundedReceiver<(Instant, String)>,
    /// What has come of the next input, and when it began.
    gathered: Option<(Instant, String)>,
    early: Vec<String>,
}

impl Input {
    pub fn start() -> Self {
        let (sender, lines) = mpsc::unbounded_channel();
        // A plain thread, which cannot keep the process from exiting.
        std::thread::spawn(move || {
            let lines = io::stdin().lock().split(b'\n').map_while(Result::ok);
            lines
                .map(|line| String::from_utf8_lossy(&line).into_owned())
                .try_for_each(|line| sender.send((Instant::now(), line)))
        });
        Self { lines, gathered: None, early: Vec::new() }
    }

    /// `None` at the end of the input.
    pub async fn next(&mut self) -> Option<String> {
        self.timed().await.map(|(_, text)| text)
    }

    async fn timed(&mut self) -> Option<(Instant, String)> {
        if self.gathered.is_none() {
            self.gathered = Some(self.lines.recv().await?);
        }
        while let Ok(Some((_, more))) = tokio::time::timeout(PASTE_GAP, self.lines.recv()).await {
            if let Some((_, text)) = &mut self.gathered {
                text.extend(["\n", &more]);
            }
        }
        self.gathered.take()
    }

    /// One line that was typed for the question just shown. Any other is kept for [`Self::early`].
    pub async fn answer(&mut self, asked: Instant) -> Option<String> {
        loop {
            match self.timed().await? {
                (at, line) if at > asked + SETTLE && !line.contains('\n') => {
                    return Some(line.trim().into());
                }
                (_, other) => self.early.push(other),
            }
        }
    }

    /// Whatever comes next, since nothing that may be a secret must be kept for a message.
    pub async fn secret(&mut self) -> Option<String> {
        Some(self.next().await?.trim().into())
    }

    /// What was typed round a question, and is no answer to it.
    pub fn early(&mut self) -> Vec<String> {
        std::mem::take(&mut self.early)
    }
}

/// While this lives, what is typed is not shown.
pub struct Unseen(Option<termios::Termios>);

impl Unseen {
    pub fn start() -> Self {
        let before = termios::tcgetattr(io::stdin()).ok();
        if let Some(mut hidden) = before.clone() {
            hidden.local_modes.remove(LocalModes::ECHO);
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &hidden);
        }
        Self(before)
    }
}

impl Drop for Unseen {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, before);
        }
    }
}
