//! Turns signals into requests to the front end, so that it can stop its child processes and close
//! its records before weir exits.

use std::{fs::File, time::Duration};

use tokio::signal::unix::{SignalKind, signal};

use crate::{
    engine::Signals,
    error::{Error, Result},
};

/// How long to wait after SIGHUP before checking for the terminal. The kernel may send the signal
/// just before it takes the terminal away.
const HANGUP_DELAY: Duration = Duration::from_millis(50);

/// Installs the handlers for SIGTERM, SIGINT and SIGHUP.
pub fn listen() -> Result<Signals> {
    let signals = Signals::default();
    let stop: fn(&Signals) = |signals| signals.stop.cancel();
    for (kind, react) in
        [(SignalKind::terminate(), stop), (SignalKind::interrupt(), Signals::interrupt)]
    {
        let mut signal = signal(kind).map_err(Error::wrap)?;
        let shared = signals.clone();
        tokio::spawn(async move {
            while signal.recv().await.is_some() {
                react(&shared);
            }
        });
    }
    // SIGHUP means that the terminal has closed, or else that the config is to be read again.
    let has_terminal = || File::open("/dev/tty").is_ok();
    let had_terminal = has_terminal();
    let shared = signals.clone();
    let mut hangup = signal(SignalKind::hangup()).map_err(Error::wrap)?;
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            tokio::time::sleep(HANGUP_DELAY).await;
            if had_terminal && !has_terminal() {
                shared.stop.cancel()
            } else {
                shared.reload.notify_one()
            }
        }
    });
    Ok(signals)
}
