//! A server's resources as agents' instructions. Each is fetched with the listing, so that it is
//! pinned too.

use futures::future::join_all;
use rmcp::{
    Peer, RoleClient,
    model::{ReadResourceRequest, ReadResourceRequestParams},
};
use tokio::time::timeout;

use super::{
    Server,
    item::McpItem,
    listing::{McpListing, OTHER_LIST_TIMEOUT},
    skills::fetch_text,
};
use crate::error::{Error, Result};

impl McpListing {
    /// Adds the resources with these URIs, or the reason why each is unusable.
    pub(super) async fn add_agent_instructions(
        &mut self,
        peer: &Peer<RoleClient>,
        uris: impl IntoIterator<Item = &String>,
    ) {
        let uris = Vec::from_iter(uris);
        let items = join_all(uris.iter().map(|uri| fetch(peer, uri))).await;
        for (uri, item) in uris.into_iter().zip(items) {
            match item {
                Ok(item) => self.items.push(item.into()),
                Err(why) => self.dropped.push((label(uri), why.to_string())),
            }
        }
    }
}

/// Returns how messages refer to the instruction in the resource `uri`.
pub(super) fn label(uri: &str) -> String {
    format!("the instruction {uri}")
}

async fn fetch(peer: &Peer<RoleClient>, uri: &str) -> Result<McpItem> {
    let request = ReadResourceRequest::new(ReadResourceRequestParams::new(uri));
    let text = timeout(OTHER_LIST_TIMEOUT, fetch_text(peer, request.into())).await;
    let text = text.map_err(|_| Error::failed("the server did not send it in time"))??;
    if text.trim().is_empty() {
        return Err(Error::failed("it has no text"));
    }
    McpItem::agent_instruction(uri, text.trim())
}

impl Server {
    /// Waits for the connection, and returns the pinned text of the instruction in the resource `uri`.
    pub async fn agent_instruction(&self, uri: &str) -> Result<String> {
        self.connection().await.map_err(|why| self.not_connected_error(why.first_line()))?;
        let offer = self.offer().ok_or_else(|| Error::failed("the server has disconnected"))?;
        let entry = offer.entries.iter().find(|entry| entry.listed.instruction_uri() == Some(uri));
        let Some(entry) = entry else {
            let dropped = offer.dropped.iter().find(|(name, _)| *name == label(uri));
            return Err(Error::failed(dropped.map_or("it has not been read", |(_, why)| why)));
        };
        let pinned = entry.pinned().ok_or_else(|| {
            let (status, command) = (&entry.status, self.review_command());
            Error::failed(format!("it is waiting for review ({status}); run {command}"))
        })?;
        Ok(pinned.text["body"].as_str().unwrap_or_default().into())
    }
}
