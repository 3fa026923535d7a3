//! Delivery by stream: one request stays open, and the server sends notifications about it.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use rmcp::{
    ServiceError,
    model::{CustomNotification, RequestId},
    service::PeerRequestOptions,
};
use serde_json::json;
use tokio::{sync::mpsc, time::sleep};

use super::subscription::{RequestParts, Subscription};
use crate::{
    error::{Error, Result},
    mcp::exchange::{InFlightRequest, request_error},
    sync::Locked,
    text,
};

/// How many notifications of one stream may be unread.
const MAX_UNREAD: usize = 1000;
const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(30);
const MIN_HEARTBEAT: Duration = Duration::from_secs(1);
const MAX_HEARTBEAT: Duration = Duration::from_secs(3600);
/// How many heartbeats may be missing before a stream counts as dead.
const MISSING_HEARTBEATS: u32 = 3;

/// The open streams of one connection, by the ids of their requests.
#[derive(Default)]
pub struct EventStreams(Mutex<HashMap<RequestId, mpsc::Sender<CustomNotification>>>);

impl EventStreams {
    fn open(&self, id: RequestId) -> mpsc::Receiver<CustomNotification> {
        let (sender, receiver) = mpsc::channel(MAX_UNREAD);
        let mut streams = self.0.locked();
        streams.retain(|_, earlier| !earlier.is_closed());
        streams.insert(id, sender);
        receiver
    }

    /// Passes on a notification. A stream with no room for it gets no later one either, so that its
    /// cursor cannot move past an event that was left out.
    pub fn deliver(&self, id: &RequestId, notification: CustomNotification) {
        let mut streams = self.0.locked();
        if streams.get(id).is_some_and(|stream| stream.try_send(notification).is_err()) {
            streams.remove(id);
        }
    }
}

impl Subscription<'_> {
    /// Reads one stream until it ends, falls silent or fills the queue. Dropping the future cancels
    /// the stream at the server.
    pub(super) async fn stream(&mut self, parts: &RequestParts) -> Result<()> {
        let request = self.request("events/stream", parts, json!({}));
        let peer = &self.connection.peer;
        let sent = peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let mut pending = InFlightRequest(None);
        let handle = pending.0.insert(sent.map_err(request_error)?);
        let mut notifications = self.connection.client.event_streams.open(handle.id.clone());
        let mut silence_limit = self.server.config().connect_timeout;
        let answer = loop {
            let notification = tokio::select! {
                biased;
                notification = notifications.recv() => notification,
                answer = &mut handle.rx => break answer,
                () = sleep(silence_limit) => {
                    let silence = text::seconds(silence_limit);
                    return Err(Error::failed(format!("its stream was silent for {silence}")));
                }
            };
            let Some(notification) = notification else {
                // Too many came at once. The next stream starts at the cursor, if there is one.
                if self.cursor().is_none() {
                    self.warn_of_gap();
                }
                return Ok(());
            };
            if let Some(heartbeat) = self.on_notification(notification)? {
                silence_limit = heartbeat.clamp(MIN_HEARTBEAT, MAX_HEARTBEAT) * MISSING_HEARTBEATS;
            }
            if self.is_queue_full() {
                return Ok(());
            }
        };
        pending.0 = None;
        // rmcp delivers each notification in a task of its own, which the answer can overtake.
        tokio::task::yield_now().await;
        while let Ok(notification) = notifications.try_recv() {
            self.on_notification(notification)?;
        }
        match answer.unwrap_or(Err(ServiceError::TransportClosed)) {
            Ok(_) if self.is_accepted => Ok(()),
            Ok(_) => Err(Error::failed("its stream ended before it began")),
            Err(error) => self.request_failed(error),
        }
    }

    /// Handles one notification. Returns the time between heartbeats, if it gives that.
    fn on_notification(&mut self, notification: CustomNotification) -> Result<Option<Duration>> {
        let params = notification.params.unwrap_or_default();
        let reason = params["error"]["message"].as_str().unwrap_or("no reason was given");
        match notification.method.strip_prefix("notifications/events/") {
            Some("active") => {
                self.accept(&[], &params)?;
                let heartbeat = params["heartbeatMs"].as_u64().map(Duration::from_millis);
                return Ok(Some(heartbeat.unwrap_or(DEFAULT_HEARTBEAT)));
            }
            Some("event") => self.accept(std::slice::from_ref(&params), &params)?,
            Some("heartbeat") => self.accept(&[], &params)?,
            Some("error") => self.warn(format!("is delayed at the server: {reason}")),
            Some("terminated") => {
                return Err(Error::failed(format!("the server ended its stream: {reason}")));
            }
            _ => {}
        }
        Ok(None)
    }
}
