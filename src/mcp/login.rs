//! Logging in to a server, and out of it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{Server, remote::RemoteServer};
use crate::{
    auth::{LoginUi, Logout},
    config::{RemoteEndpoint, ServerEndpoint},
    error::{Error, Result},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Server {
    /// Logs in, and then reconnects if the server is enabled.
    pub async fn log_in(self: &Arc<Self>, opens_browser: bool) -> Result<()> {
        let failed =
            |error| Error::failed(format!("weir did not log in to {}", self.name)).because(error);
        let (peer, remote) = self.remote_server()?;
        let opening = LoginUi { ask: &self.context.ask, opens_browser, wants_new_account: false };
        peer.log_in(remote.kind, opening).await.map_err(failed)?;
        self.restart();
        Ok(())
    }

    /// Logs out, and then reconnects if the server was connected.
    pub async fn log_out(self: &Arc<Self>) -> Result<Logout> {
        let done = self.remote_server()?.0.log_out().await;
        // A connection that was opened with the token would keep working.
        if matches!(self.state(), super::ServerState::Ready(_)) {
            self.restart();
        }
        done.map_err(|error| Error::failed(&self.name).because(error))
    }

    fn remote_server(&self) -> Result<(RemoteServer, RemoteEndpoint)> {
        let config = self.config();
        let ServerEndpoint::Remote(remote) = &config.endpoint else {
            let problem = format!("{} is a stdio server, so it has no login", self.name);
            return Err(Error::usage(problem));
        };
        let peer = RemoteServer::new(&config, remote, &self.context);
        Ok((peer.map_err(|error| Error::failed(&self.name).because(error))?, remote.clone()))
    }

    /// Returns the file that stores this server's login, if it exists.
    pub fn login_file(&self) -> Option<PathBuf> {
        Some(self.context.logins.file(&self.identity)).filter(|file| file.exists())
    }

    /// Returns what identifies the stored login, if there is one.
    pub(super) fn login_id(&self) -> Option<String> {
        self.context.logins.id(&self.identity)
    }

    /// Waits until any weir process has stored a login other than `known`.
    pub(super) async fn wait_for_new_login(&self, known: Option<String>) {
        while self.login_id().is_none_or(|id| Some(id) == known) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
