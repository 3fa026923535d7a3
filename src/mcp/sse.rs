//! The older HTTP+SSE transport: one long GET brings every answer, and names the URL to POST to.

use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, HeaderValue, Method, header};
use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};
use url::Url;

use super::{
    LARGEST_MESSAGE,
    remote::{Error, Peer},
};
use crate::egress::Events;

pub struct SseTransport {
    peer: Peer,
    endpoint: Url,
    events: Events,
}

pub async fn transport(peer: &Peer) -> Result<SseTransport, Error> {
    let accept =
        HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static("text/event-stream"))]);
    let response = peer.fetch(Method::GET, accept).await?;
    if !response.status().is_success() {
        return Err(Error::of_status(response).await);
    }
    let mut events = response.events(LARGEST_MESSAGE);
    while let Some(event) = events.try_next().await? {
        if event.event.as_deref() == Some("endpoint") {
            // The user's headers go there, so it must be the server they configured.
            let endpoint = peer.url().join(event.data.unwrap_or_default().trim()).ok();
            let endpoint = endpoint.filter(|endpoint| endpoint.origin() == peer.url().origin());
            let endpoint = endpoint
                .ok_or_else(|| Error::NotMcp("it asks for messages at another origin".into()))?;
            return Ok(SseTransport { peer: peer.clone(), endpoint, events });
        }
    }
    Err(Error::NotMcp("its stream named no endpoint; try `transport: http`".into()))
}

impl Transport<RoleClient> for SseTransport {
    type Error = Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        let (peer, endpoint) = (self.peer.clone(), self.endpoint.clone());
        async move {
            let response = peer.post(&endpoint, &message, HeaderMap::new()).await?;
            if !response.status().is_success() {
                return Err(Error::of_status(response).await);
            }
            // Read to its end, so that the connection can be used again.
            response.excerpt().await;
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let event = self
                .events
                .next()
                .await?
                .inspect_err(|error| tracing::warn!(%error, "mcp.stream.fail"))
                .ok()?;
            if event.event.as_deref().is_none_or(|kind| kind == "message")
                && let Ok(message) = serde_json::from_str(&event.data.unwrap_or_default())
            {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), Error> {
        self.events = futures::stream::empty().boxed();
        Ok(())
    }
}
