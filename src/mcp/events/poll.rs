//! Delivery by poll: weir asks for the new events as often as the server suggests.

use std::time::Duration;

use rmcp::service::PeerRequestOptions;
use serde_json::json;
use tokio::time::sleep;

use super::subscription::{RequestParts, Subscription};
use crate::error::{Error, Result};

const EVENTS_PER_POLL: usize = 100;
const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
/// The pause between polls while the server says that it has more.
const CATCH_UP_INTERVAL: Duration = Duration::from_millis(50);

impl Subscription<'_> {
    /// Polls until a request fails or the queue is full.
    pub(super) async fn poll(&mut self, parts: &RequestParts) -> Result<()> {
        while !self.is_queue_full() {
            let cursor_sent = self.cursor();
            let request = self.request("events/poll", parts, json!({"maxEvents": EVENTS_PER_POLL}));
            let options = PeerRequestOptions::with_timeout(self.server.config().call_timeout);
            let peer = &self.connection.peer;
            let answer = async {
                peer.send_request_with_option(request, options).await?.await_response().await
            };
            let answer = match answer.await {
                Ok(answer) => json!(answer),
                Err(error) => return self.request_failed(error),
            };
            let Some(occurrences) = answer["events"].as_array() else {
                return Err(Error::failed("the server's answer has no list of `events`"));
            };
            self.accept(occurrences, &answer)?;
            let suggested = answer["nextPollMs"].as_u64().map(Duration::from_millis);
            let interval = if answer["hasMore"] != true {
                suggested.unwrap_or(DEFAULT_INTERVAL).clamp(MIN_INTERVAL, MAX_INTERVAL)
            } else if self.cursor() == cursor_sent {
                MIN_INTERVAL
            } else {
                CATCH_UP_INTERVAL
            };
            sleep(interval).await;
        }
        Ok(())
    }
}
