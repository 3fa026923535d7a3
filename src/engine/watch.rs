//! Noticing that the config should be read again.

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

const LOOK_EVERY: Duration = Duration::from_millis(400);

/// What the process has been told from outside.
#[derive(Clone, Default)]
pub struct Signals {
    pub stop: CancellationToken,
    pub reload: Arc<Notify>,
    diverted: Arc<Mutex<Option<CancellationToken>>>,
}

impl Signals {
    /// While the terminal is in its usual mode, Ctrl+C is a signal. It then cancels this, and does not stop weir.
    pub fn divert_interrupt(&self, to: Option<CancellationToken>) {
        *self.diverted.locked() = to;
    }

    pub fn interrupt(&self) {
        self.diverted.locked().as_ref().unwrap_or(&self.stop).cancel();
    }
}

impl Project {
    pub async fn reload_wanted(&self, signals: &Signals) {
        tokio::select! {
            () = signals.reload.notified() => {}
            () = self.config_changed() => {}
        }
    }

    /// Under `mcp.watch`, returns once the config's files have changed and then stayed as they are, since
    /// an editor may empty a file before it writes it. Otherwise it waits for that key to be set.
    async fn config_changed(&self) {
        let mut config = self.engine.config.subscribe();
        drop(config.wait_for(|config| config.mcp.watch).await);
        let (first, mut last) = (self.stamps(), None);
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let now = self.stamps();
            if now != first && last.as_ref() == Some(&now) && self.engine.config().mcp.watch {
                return;
            }
            last = Some(now);
        }
    }

    fn stamps(&self) -> Vec<Option<(u64, u64, i64, i64)>> {
        let config = self.engine.config();
        let files = [config.source.path.clone(), config.vars.dotenv_path()];
        let stamp = |path| {
            fs::metadata(path)
                .ok()
                .map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        };
        files.into_iter().chain(ProjectConfig::paths(self.workspace.root())).map(stamp).collect()
    }
}
