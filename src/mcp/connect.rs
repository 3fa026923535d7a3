//! One attempt to connect to a server, if the policy and the user allow it.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    Connection, McpOffer, Server, client::McpClient, listing::McpListing, remote::RemoteServer,
    stdio::StdioLaunch,
};
use crate::{
    config::{ServerEndpoint, StdioEndpoint},
    egress::{EgressCause, EgressChannel, EgressStatus},
    error::{Error, ErrorKind, Result},
    protocol::{Answer, Preview, Question},
    text,
    types::Host,
};

/// Why an attempt to connect failed, which decides whether and when weir tries again.
pub(super) enum ConnectError {
    /// Trying again could help.
    Temporary(Error),
    /// The user has to fix something first.
    Permanent(Error),
    /// The policy blocked the attempt, or the user declined it.
    Blocked(Error),
    /// The server needs the user to log in.
    NeedsLogin(Error),
}

impl ConnectError {
    /// Returns the error to show.
    pub fn error(&self) -> &Error {
        match self {
            Self::Temporary(why)
            | Self::Permanent(why)
            | Self::Blocked(why)
            | Self::NeedsLogin(why) => why,
        }
    }
}

/// The result of connecting to a server only to test it.
pub struct ConnectionTest {
    pub protocol: String,
    pub offer: McpOffer,
}

impl Server {
    /// Makes a separate connection, lists the tools and disconnects. It saves no pins.
    pub async fn test_connection(&self) -> Result<ConnectionTest> {
        let failed = |failure: ConnectError| {
            let needs_login = matches!(failure, ConnectError::NeedsLogin(_));
            let kind = if needs_login { ErrorKind::NeedsLogin } else { ErrorKind::Failed };
            let problem = format!("{} did not connect", self.name);
            Error::new(kind, problem).because(failure.error().clone())
        };
        let (connection, listing) = self.connect_once().await.map_err(failed)?;
        connection.close().await;
        let offer = self.pin_and_offer(listing.into(), false)?;
        Ok(ConnectionTest { protocol: connection.protocol.clone(), offer })
    }

    /// Pins what a test found as the server's first listing, unless it already has pins.
    pub fn pin_test_result(&self, test: &ConnectionTest) -> Result<()> {
        self.pin_and_offer(test.offer.listing.clone(), true).map(drop)
    }

    /// Makes one attempt to connect and to list what the server has.
    pub(super) async fn connect_once(&self) -> Result<(Connection, McpListing), ConnectError> {
        let context = &self.context;
        let config = self.config();
        let time_limit = config.connect_timeout;
        let client = |has_roots: bool| -> Arc<McpClient> {
            let workspace = config.roots.unwrap_or(has_roots).then(|| context.workspace.clone());
            McpClient::new(&config, context, workspace)
        };
        match &config.endpoint {
            ServerEndpoint::Stdio(launch) => {
                let prepared = StdioLaunch::new(&config, launch, context)
                    .await
                    .map_err(ConnectError::Permanent)?;
                self.ask_to_start(launch, &prepared).await?;
                // Some servers use the roots instead of the folders in their arguments.
                let client = client(!prepared.names_another_folder);
                let connected = Connection::over_stdio(&prepared, &client, time_limit).await;
                connected.map_err(ConnectError::Temporary)
            }
            ServerEndpoint::Remote(remote) => {
                let peer =
                    RemoteServer::new(&config, remote, context).map_err(ConnectError::Permanent)?;
                let refusal = context.policy.borrow().reason_to_block_host(peer.host());
                if let Some(refusal) = refusal {
                    return Err(self.record_blocked(Some(peer.host()), refusal.to_string()));
                }
                let connected =
                    Connection::over_http(&peer, remote.kind, &client(true), time_limit).await;
                connected.map_err(|why| match peer.login_error() {
                    Some(why) => ConnectError::NeedsLogin(why),
                    None => ConnectError::Temporary(why),
                })
            }
        }
    }

    /// Asks the user before starting a process that could bypass airgap or run code that the model
    /// wrote.
    async fn ask_to_start(
        &self,
        launch: &StdioEndpoint,
        prepared: &StdioLaunch,
    ) -> Result<(), ConnectError> {
        let context = &self.context;
        let changes = context.workspace.change_count();
        let concern = if context.policy.borrow().airgap && !prepared.is_tracked() {
            "airgap is on, and weir cannot cut it off from the network"
        } else if prepared.runs_workspace_files() && changes != self.changes_seen.load(Relaxed) {
            "it runs from the workspace, whose files may have changed since it last started"
        } else {
            return Ok(());
        };
        let title = format!("MCP server {}", self.name);
        let heading = vec![title, "stdio".into(), "unsandboxed".into()];
        let preview = Preview::Command(text::command_line(launch.words()));
        let question = Question::yes_or_no("start this server?", heading, concern, preview);
        if !matches!(context.ask.ask(question).await, Answer::Once) {
            return Err(self.record_blocked(None, format!("it was not started: {concern}")));
        }
        self.changes_seen.store(changes, Relaxed);
        Ok(())
    }

    /// Records a blocked attempt in the ledger, and returns the failure.
    fn record_blocked(&self, host: Option<&Host>, why: String) -> ConnectError {
        let cause = EgressCause::of_server(&self.name);
        match self.context.egress.record(EgressChannel::Mcp, host, cause, EgressStatus::Blocked) {
            Ok(()) => ConnectError::Blocked(Error::failed(why)),
            Err(error) => ConnectError::Permanent(Error::wrap(error)),
        }
    }
}
