//! Detects when the config should be reloaded, and carries the process's signals.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::Project;
use crate::{config::ProjectConfig, sync::Locked};

const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// The requests to stop and to reload that the process receives as Unix signals.
#[derive(Clone, Default)]
pub struct Signals {
    pub stop: CancellationToken,
    pub reload: Arc<Notify>,
    diverted: Arc<Mutex<Option<CancellationToken>>>,
}

impl Signals {
    /// Makes Ctrl+C cancel `to` instead of stopping weir, or undoes that with `None`. Ctrl+C is a
    /// signal only while the terminal is not in raw mode.
    pub fn divert_interrupt(&self, to: Option<CancellationToken>) {
        *self.diverted.locked() = to;
    }

    /// Handles the signal for Ctrl+C.
    pub fn interrupt(&self) {
        self.diverted.locked().as_ref().unwrap_or(&self.stop).cancel();
    }
}

impl Project {
    /// Waits until a signal requests a reload, or the watched config changes.
    pub async fn wait_for_reload_request(&self, signals: &Signals) {
        tokio::select! {
            () = signals.reload.notified() => {}
            () = self.wait_for_config_change() => {}
        }
    }

    /// Waits until `mcp.watch` is on, and the config's files have changed and then stopped
    /// changing. An editor may empty a file before it writes it.
    async fn wait_for_config_change(&self) {
        let mut config = self.engine.config.subscribe();
        drop(config.wait_for(|config| config.mcp.watch).await);
        let first = self.config_file_stamps();
        let mut last = None;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let now = self.config_file_stamps();
            if now != first && last.as_ref() == Some(&now) && self.engine.config().mcp.watch {
                return;
            }
            last = Some(now);
        }
    }

    /// Returns the inode, size and change time of each config file.
    fn config_file_stamps(&self) -> Vec<Option<(u64, u64, i64, i64)>> {
        let config = self.engine.config();
        let files = [config.source.path.clone(), config.vars.dotenv_path()];
        let stamp = |path| {
            let file = fs::metadata(path).ok()?;
            Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        };
        files.into_iter().chain(ProjectConfig::paths(self.workspace.root())).map(stamp).collect()
    }
}
