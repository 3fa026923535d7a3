//! One attempt to reach a server, if the policy and the user let it be made.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    Connection, Offer, Server, client::Client, listing::Listing, remote::Peer, stdio::Plan,
};
use crate::{
    config::{Endpoint, Launch},
    egress::{Cause, Channel, Status},
    error::{Error, Kind, Result},
    protocol::{Answer, Preview, Question},
    text,
    types::Host,
};

pub(super) enum Miss {
    /// Dialing again could help.
    Passing(Error),
    /// The user has something to mend first.
    Lasting(Error),
    Blocked(Error),
    Login(Error),
}

impl Miss {
    pub fn why(&self) -> &Error {
        let (Self::Passing(why) | Self::Lasting(why) | Self::Blocked(why) | Self::Login(why)) =
            self;
        why
    }
}

/// What a connection that was made only to test the server found.
pub struct Trial {
    pub protocol: String,
    pub offer: Offer,
}

impl Server {
    /// It pins nothing, and leaves any connection that there is alone.
    pub async fn try_out(&self) -> Result<Trial> {
        let failed = |miss: Miss| {
            let kind = if matches!(miss, Miss::Login(_)) { Kind::NeedsLogin } else { Kind::Failed };
            Error::new(kind, format!("{} did not connect", self.name)).because(miss.why().clone())
        };
        let (connection, listing) = self.dial().await.map_err(failed)?;
        connection.close().await;
        Ok(Trial {
            protocol: connection.protocol.clone(),
            offer: self.consider(listing.into(), false)?,
        })
    }

    /// Makes what a trial found the server's first listing, unless it has had one.
    pub fn pin(&self, trial: &Trial) -> Result<()> {
        self.consider(trial.offer.listing.clone(), true).map(drop)
    }

    pub(super) async fn dial(&self) -> Result<(Connection, Listing), Miss> {
        let (around, config) = (&self.surroundings, self.config());
        let client = |has_roots: bool| -> Arc<Client> {
            let workspace = config.roots.unwrap_or(has_roots).then(|| around.workspace.clone());
            Client::new(&config, around, workspace)
        };
        match &config.endpoint {
            Endpoint::Stdio(launch) => {
                let plan = Plan::new(&config, launch, around).await.map_err(Miss::Lasting)?;
                self.ask_to_start(launch, &plan).await?;
                // Some servers put the roots in place of the folders that they were given.
                let client = client(!plan.names_another_folder);
                Connection::to_process(&plan, &client, config.connect_timeout)
                    .await
                    .map_err(Miss::Passing)
            }
            Endpoint::Remote(remote) => {
                let peer = Peer::new(&config, remote, around).map_err(Miss::Lasting)?;
                let refusal = around.policy.borrow().refuses_host(peer.host());
                if let Some(refusal) = refusal {
                    return Err(self.blocked(Some(peer.host()), refusal.to_string()));
                }
                let connected =
                    Connection::to_peer(&peer, remote.kind, &client(true), config.connect_timeout)
                        .await;
                connected.map_err(|why| peer.wanted_login().map_or(Miss::Passing(why), Miss::Login))
            }
        }
    }

    async fn ask_to_start(&self, launch: &Launch, plan: &Plan) -> Result<(), Miss> {
        let around = &self.surroundings;
        let changes = around.workspace.changes();
        let concern = if around.policy.borrow().airgap && !plan.is_tracked() {
            "airgap is on, and weir cannot cut it off from the network"
        } else if plan.runs_workspace_files() && changes != self.changes_seen.load(Relaxed) {
            "it runs from the workspace, whose files may have changed since it last did"
        } else {
            return Ok(());
        };
        let heading =
            vec![format!("MCP server {}", self.name), "stdio".into(), "unconfined".into()];
        let preview = Preview::Command(text::command_line(launch.words()));
        match around
            .ask
            .ask(Question::yes_or_no("start this server?", heading, concern, preview))
            .await
        {
            Answer::Once => {
                self.changes_seen.store(changes, Relaxed);
                Ok(())
            }
            _ => Err(self.blocked(None, format!("it was not started: {concern}"))),
        }
    }

    fn blocked(&self, host: Option<&Host>, why: String) -> Miss {
        let cause = Cause::of_server(&self.name);
        match self.surroundings.egress.note(Channel::Mcp, host, cause, Status::Blocked) {
            Ok(()) => Miss::Blocked(Error::failed(why)),
            Err(error) => Miss::Lasting(Error::wrap(error)),
        }
    }
}
