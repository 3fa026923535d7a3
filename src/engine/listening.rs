//! What a weir that keeps running does for events: it keeps the queue on disk, which also lets it
//! subscribe to the events of servers.

use std::{os::unix::ffi::OsStrExt, path::PathBuf, sync::Arc, time::Duration};

use super::{Engine, Project};
use crate::{config::Config, hooks::QueuedWork, text};

/// How often a weir checks whether the queue's file has become available.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

impl Project {
    /// Keeps the queue on disk and listens for servers' events, as soon as the config has a use for
    /// that and no other weir does it.
    ///
    /// It is for a weir that keeps running. A single command must not take on the work that has
    /// piled up, and handle it with whatever its own flags permit.
    pub fn listen_for_events(&self) {
        let config_path = self.engine.config().source.path.clone();
        let config_path = config_path.canonicalize().unwrap_or(config_path);
        // Another config has other automations, so it has a queue of its own.
        let name = format!("{}.jsonl", &text::digest(config_path.as_os_str().as_bytes())[..16]);
        let file = self.engine.dirs.project(self.workspace.root()).join("queues").join(name);
        tokio::spawn(self.engine.clone().keep_queue_in(file));
    }

    /// Returns the next hook or automation to run. A server's events wait while it is disabled, or
    /// blocked by airgap or a deny rule.
    pub fn take_queued_work(&self) -> Option<QueuedWork> {
        let servers = self.hub.servers();
        let is_permitted = |name: &str| match servers.iter().find(|server| server.name == name) {
            Some(server) => server.is_enabled() && server.reason_to_block_events().is_none(),
            None => !self.engine.policy().airgap,
        };
        self.engine.automation_queue.take(|name| {
            if !is_permitted(name) {
                return false;
            }
            // Another weir may have saved a deny rule since the last turn.
            let reloaded = self.rulebook.reload_saved();
            if let Err(error) = &reloaded {
                tracing::warn!(%error, "events.held");
            }
            reloaded.is_ok() && is_permitted(name)
        })
    }
}

impl Engine {
    async fn keep_queue_in(self: Arc<Self>, file: PathBuf) {
        let needs_file =
            |config: &Arc<Config>| !config.automations.is_empty() || subscribes(config);
        drop(self.watch_config().wait_for(needs_file).await);
        let mut last_warning = None;
        loop {
            let warning = match self.automation_queue.keep_in_file(&file) {
                Ok(true) => break,
                Ok(false) => subscribes(&self.config()).then(|| {
                    "another weir is handling this project's events; this one takes over when it exits"
                        .to_owned()
                }),
                Err(error) => Some(format!("no event is subscribed to or kept on disk: {error}")),
            };
            if let Some(text) = warning.as_ref().filter(|_| warning != last_warning) {
                self.ask.warn(text);
            }
            last_warning = warning;
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        // A change of the policy may release events that were held back.
        let mut policy = self.policy.subscribe();
        while policy.changed().await.is_ok() {
            self.automation_queue.wake();
        }
    }
}

fn subscribes(config: &Config) -> bool {
    config.servers.iter().any(|server| server.enabled && !server.uses.events.is_empty())
}
