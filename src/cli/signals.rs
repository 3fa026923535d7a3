//! Signals ask a front end to stop, so that it can end its children and close its records.

use std::{fs::File, sync::Arc, time::Duration};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Notify,
};
use tokio_util::sync::CancellationToken;

use crate::{
    error::{Error, Result},
    runtime::Signals,
};

/// The kernel may send the signal just before it takes the terminal away.
const HANGUP_SETTLES: Duration = Duration::from_millis(50);

pub fn listen() -> Result<Signals> {
    let signals = Signals { stop: CancellationToken::new(), reload: Arc::new(Notify::new()) };
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signal, stop) = (signal(kind).map_err(Error::failed)?, signals.stop.clone());
        tokio::spawn(async move { signal.recv().await.map(|()| stop.cancel()) });
    }
    // SIGHUP means that the terminal has closed, or else that the config is to be read again.
    let has_terminal = || File::open("/dev/tty").is_ok();
    let (had_terminal, own) = (has_terminal(), signals.clone());
    let mut hangup = signal(SignalKind::hangup()).map_err(Error::failed)?;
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
