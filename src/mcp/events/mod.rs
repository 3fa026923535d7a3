//! The MCP Events extension: listing a server's types of event, and subscribing to them.

mod event_type;
mod poll;
mod stream;
mod subscription;

use futures::future::join_all;
use serde_json::json;
use tokio::time::timeout;

pub use event_type::EventType;
pub use stream::EventStreams;

use super::{Connection, Server, listing::ListKind};
use crate::{
    error::{Error, Result},
    policy::BlockReason,
};
use subscription::Subscription;

const EXTENSION: &str = "io.modelcontextprotocol/events";

impl Server {
    /// Returns why weir may neither read this server's events nor act on them, if that is so.
    pub fn reason_to_block_events(&self) -> Option<BlockReason> {
        self.context.policy.borrow().reason_to_block_events(&self.config())
    }

    /// Makes a separate connection, lists the server's types of event and disconnects.
    pub async fn list_event_types(&self) -> Result<Vec<EventType>> {
        let mut config = (*self.config()).clone();
        config.uses.needs_events = true;
        let connected = Self::new(&config, self.context.clone()).connect_once().await;
        let (connection, _) =
            connected.map_err(|failure| self.not_connected_error(failure.error().clone()))?;
        let types = self.event_types(&connection).await;
        connection.close().await;
        types.map_err(|why| Error::failed(format!("{} lists no events", self.name)).because(why))
    }

    async fn event_types(&self, connection: &Connection) -> Result<Vec<EventType>> {
        let offers = json!(connection.peer.peer_info().map(|info| info.capabilities.clone()));
        if offers["extensions"][EXTENSION].is_null() {
            return Err(Error::failed(format!("it does not have the extension {EXTENSION}")));
        }
        let listing = ListKind::Events.fetch(&connection.peer, usize::MAX);
        let listed = timeout(self.config().connect_timeout, listing).await;
        let listed = listed.map_err(|_| Error::failed("it did not list its events in time"))??;
        Ok(listed.iter().filter_map(EventType::from_listed).collect())
    }

    /// Reads the events that the config subscribes to. It never returns.
    pub(super) async fn follow_events(&self, connection: &Connection) {
        let wanted = connection.client.wanted.events.iter();
        join_all(wanted.map(|wanted| Subscription::new(self, connection, wanted).follow())).await;
        std::future::pending().await
    }
}
