//! Signals ask a front end to stop, so that it can end its children and close its records.

use std::{fs::File, time::Duration};

use tokio::signal::unix::{SignalKind, signal};

use crate::{
    engine::Signals,
    error::{Error, Result},
};

/// The kernel may send the signal just before it takes the terminal away.
const HANGUP_SETTLES: Duration = Duration::from_millis(50);

pub fn listen() -> Result<Signals> {
    let signals = Signals::default();
    let stop: fn(&Signals) = |signals| signals.stop.cancel();
    for (kind, react) in
        [(SignalKind::terminate(), stop), (SignalKind::interrupt(), Signals::interrupt)]
    {
        let (mut signal, own) = (signal(kind).map_err(Error::wrap)?, signals.clone());
        tokio::spawn(async move {
            while signal.recv().await.is_some() {
                react(&own);
            }
        });
    }
    // SIGHUP means that the terminal has closed, or else that the config is to be read again.
    let has_terminal = || File::open("/dev/tty").is_ok();
    let (had_terminal, own) = (has_terminal(), signals.clone());
    let mut hangup = signal(SignalKind::hangup()).map_err(Error::wrap)?;
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            tokio::time::sleep(HANGUP_SETTLES).await;
            if had_terminal && !has_terminal() {
                own.stop.cancel()
            } else {
                own.reload.notify_one()
            }
        }
    });
    Ok(signals)
}
