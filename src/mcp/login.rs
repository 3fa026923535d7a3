//! Logging in to a server, and out of it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{Server, remote::Peer};
use crate::{
    auth::{Logout, Opening},
    config::{Endpoint, Remote},
    error::{Error, Result},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);

impl Server {
    /// It connects anew, if it is enabled.
    pub async fn log_in(self: &Arc<Self>, opens_browser: bool) -> Result<()> {
        let failed =
            |error| Error::failed(format!("weir did not log in to {}", self.name)).because(error);
        let (peer, remote) = self.peer()?;
        peer.log_in(remote.kind, Opening { ask: &self.surroundings.ask, opens_browser })
            .await
            .map_err(failed)?;
        self.restart();
        Ok(())
    }

    pub async fn log_out(self: &Arc<Self>) -> Result<Logout> {
        let done = self.peer()?.0.log_out().await;
        // What was opened with the token would go on working.
        if matches!(self.state(), super::State::Ready(_)) {
            self.restart();
        }
        done.map_err(|error| Error::failed(&self.name).because(error))
    }

    fn peer(&self) -> Result<(Peer, Remote)> {
        let config = self.config();
        let Endpoint::Remote(remote) = &config.endpoint else {
            let problem =
                format!("{} is a command, and only a server with a `url` has a login", self.name);
            return Err(Error::usage(problem));
        };
        let peer = Peer::new(&config, remote, &self.surroundings);
        Ok((peer.map_err(|error| Error::failed(&self.name).because(error))?, remote.clone()))
    }

    pub fn login_file(&self) -> Option<PathBuf> {
        Some(self.surroundings.logins.file(&self.identity)).filter(|file| file.exists())
    }

    pub(super) fn login_id(&self) -> Option<String> {
        self.surroundings.logins.id(&self.identity)
    }

    /// Waits until any weir has made a login other than `known`.
    pub(super) async fn logged_in_since(&self, known: Option<String>) {
        while self.login_id().is_none_or(|id| Some(id) == known) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}
