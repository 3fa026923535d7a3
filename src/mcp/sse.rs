//! The older HTTP+SSE transport. One long GET delivers the URL to POST to, and then every answer.

use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, HeaderValue, Method, header};
use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};
use url::Url;

use super::{
    MAX_MESSAGE_BYTES, decode,
    inbox::Inbox,
    remote::{RemoteError, RemoteServer},
};
use crate::egress::ResponseEvents;

/// An open event stream, with the URL to which messages are posted.
pub struct SseTransport {
    peer: RemoteServer,
    endpoint: Url,
    events: ResponseEvents,
    inbox: Inbox,
}

/// Opens the event stream, and waits for the server to say where to post messages.
pub async fn transport(peer: &RemoteServer) -> Result<SseTransport, RemoteError> {
    let accept = (header::ACCEPT, HeaderValue::from_static("text/event-stream"));
    let response = peer.fetch(Method::GET, HeaderMap::from_iter([accept])).await?;
    if !response.status().is_success() {
        return Err(RemoteError::from_response(response).await);
    }
    let mut events = response.events(MAX_MESSAGE_BYTES);
    while let Some(event) = events.try_next().await? {
        if event.event.as_deref() == Some("endpoint") {
            // The user's headers are sent there, so it must be the server that they configured.
            let endpoint = peer.url().join(event.data.unwrap_or_default().trim()).ok();
            let endpoint = endpoint.filter(|endpoint| endpoint.origin() == peer.url().origin());
            let endpoint = endpoint.ok_or_else(|| {
                RemoteError::NotMcp("it asks for messages at another origin".into())
            })?;
            return Ok(SseTransport {
                peer: peer.clone(),
                endpoint,
                events,
                inbox: Inbox::default(),
            });
        }
    }
    Err(RemoteError::NotMcp("its stream named no endpoint; try `transport: http`".into()))
}

impl Transport<RoleClient> for SseTransport {
    type Error = RemoteError;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), RemoteError>> + Send + 'static {
        self.inbox.note_sent(&message);
        let (peer, endpoint) = (self.peer.clone(), self.endpoint.clone());
        async move {
            let response = peer.post(&endpoint, &message, HeaderMap::new()).await?;
            if !response.status().is_success() {
                return Err(RemoteError::from_response(response).await);
            }
            // Read to its end, so that the connection can be used again.
            response.excerpt().await;
            Ok(())
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            if let Some(message) = self.inbox.take() {
                return Some(message);
            }
            let event = match self.events.next().await? {
                Ok(event) => event,
                Err(error) => {
                    tracing::warn!(%error, "mcp.stream.fail");
                    return None;
                }
            };
            if event.event.as_deref().is_none_or(|kind| kind == "message") {
                for message in decode::messages(&event.data.unwrap_or_default()) {
                    self.inbox.add(message);
                }
            }
        }
    }

    async fn close(&mut self) -> Result<(), RemoteError> {
        self.events = futures::stream::empty().boxed();
        Ok(())
    }
}
