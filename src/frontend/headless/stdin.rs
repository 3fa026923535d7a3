//! Reads the input that is piped to a headless run.

use std::{
    io::{self, BufRead, Read},
    thread,
    time::Duration,
};

use tokio::sync::oneshot;

use crate::{
    error::{Error, Result},
    render::turn,
    text,
};

const MAX_INPUT_BYTES: usize = 4 << 20;
/// How long stdin may stay silent before weir says that it is waiting for it.
const WAITING_NOTICE_DELAY: Duration = Duration::from_secs(2);

/// Returns all of stdin, or `None` if it contains only white space.
pub async fn read() -> Result<Option<String>> {
    let (started, has_started) = oneshot::channel::<()>();
    let (done, result) = oneshot::channel();
    // A plain thread, which cannot keep the process from exiting.
    thread::spawn(move || {
        let mut stdin = io::stdin().lock();
        let first = stdin.fill_buf().map(drop);
        drop(started);
        let mut bytes = Vec::new();
        let read =
            first.and_then(|()| stdin.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes));
        drop(done.send(read.map(|_| bytes)));
    });
    if tokio::time::timeout(WAITING_NOTICE_DELAY, has_started).await.is_err() {
        super::print_progress(&turn::warning(
            "waiting for piped input on stdin to end; pass --no-stdin if there is none",
        ));
    }
    let read = result.await.map_err(Error::wrap)?;
    let bytes = read.map_err(|error| Error::failed("cannot read stdin").because(error))?;
    if bytes.len() > MAX_INPUT_BYTES {
        return Err(Error::usage("piped input is over the limit of 4 MiB")
            .hint("Save it to a file, and name the file in the prompt."));
    }
    let text = text::decode(&bytes);
    if text.contains('\0') {
        return Err(Error::usage("piped input is binary, not text"));
    }
    Ok((!text.trim().is_empty()).then(|| text.into_owned()))
}
