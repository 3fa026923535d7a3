//! Keeping a server connected and its lists current, and reporting what happens to it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{
    Connection, McpOffer, Server, ServerState, connect::ConnectError, listing::McpListing,
};
use crate::{
    error::Error,
    protocol::{Event, McpServerEvent},
    sync::Locked,
    text,
};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(60);
/// Limits how often weir lists again for a server that keeps announcing changes.
const RELIST_INTERVAL: Duration = Duration::from_millis(250);

impl Server {
    /// Connects, and reconnects with a doubling delay, until a failure is permanent or the task is
    /// aborted.
    pub(super) async fn keep_connected(self: Arc<Self>) {
        let mut wait = FIRST_WAIT;
        let mut was_down = false;
        loop {
            let login = self.login_id();
            let connected = self.connect_once().await.and_then(|(connection, listing)| {
                let offer = self.pin_and_offer(listing.into(), true);
                Ok((connection, offer.map_err(ConnectError::Permanent)?))
            });
            match connected {
                Ok((connection, offer)) => {
                    let since = Instant::now();
                    self.run_connection(connection.into(), offer, std::mem::take(&mut was_down))
                        .await;
                    // Reset the delay only after a lasting connection, so that a server that
                    // crashes soon after each start is not restarted in a tight loop.
                    wait = if since.elapsed() > MAX_WAIT { FIRST_WAIT } else { wait };
                    self.emit_event(McpServerEvent::Disconnect);
                    self.set_state(ServerState::Connecting);
                }
                Err(failure) => {
                    self.report_failure(&failure, std::mem::replace(&mut was_down, true));
                    match failure {
                        ConnectError::Temporary(why) => self.set_state(ServerState::Down(why)),
                        ConnectError::NeedsLogin(why) => {
                            self.set_state(ServerState::NeedsLogin(why));
                            // The server may have rejected an existing login only temporarily.
                            let limit = if login.is_some() { wait } else { Duration::MAX };
                            if timeout(limit, self.wait_for_new_login(login)).await.is_ok() {
                                self.set_state(ServerState::Connecting);
                            }
                            wait = MAX_WAIT.min(wait * 2);
                            continue;
                        }
                        ConnectError::Permanent(why) => {
                            return drop(self.set_state(ServerState::Down(why)));
                        }
                        ConnectError::Blocked(why) => {
                            return drop(self.set_state(ServerState::Blocked(why)));
                        }
                    };
                }
            }
            drop(timeout(wait, self.reconnect_now.notified()).await);
            wait = MAX_WAIT.min(wait * 2);
        }
    }

    /// Publishes a new connection, and keeps its listing current until the connection ends.
    async fn run_connection(&self, connection: Arc<Connection>, offer: McpOffer, was_down: bool) {
        let tools = offer.tools.len();
        self.emit_event(McpServerEvent::Connect { protocol: connection.protocol.clone(), tools });
        if was_down {
            self.emit_event(McpServerEvent::Reconnected { tools });
        }
        self.set_offer(offer);
        self.set_state(ServerState::Ready(connection.clone()));
        // Its events were held back if it was disabled.
        self.context.automation_queue.wake();
        let relist_on_change = async {
            loop {
                connection.client.lists_changed.notified().await;
                let listed = timeout(self.config().connect_timeout, connection.list()).await;
                match listed.unwrap_or_else(|_| Err(Error::failed("it did not list them in time")))
                {
                    Ok(listing) => self.apply_listing(listing.into()),
                    Err(_) if !connection.is_open() => {}
                    Err(why) => self.warn(format!("weir keeps its previous tools: {why}")),
                }
                sleep(RELIST_INTERVAL).await;
            }
        };
        tokio::select! {
            () = connection.closed() => {}
            () = connection.subscribe() => {}
            () = self.follow_events(&connection) => {}
            () = relist_on_change => {}
        }
    }

    /// Updates the offer from `listing`. Stops the server if its pins cannot be read or written.
    pub(super) fn apply_listing(&self, listing: Arc<McpListing>) {
        match self.pin_and_offer(listing, true) {
            Ok(offer) => self.set_offer(offer),
            Err(error) => {
                self.warn(format!("weir stopped it, because its pins are unusable: {error}"));
                self.stop();
                self.set_state(ServerState::Down(error));
            }
        }
    }

    /// Replaces the offer, and reports the items that are newly left out or newly waiting for
    /// review.
    fn set_offer(&self, offer: McpOffer) {
        let offer = Arc::new(offer);
        let earlier = self.offer.locked().replace(offer.clone());
        self.publish_discovered_skills(&offer, earlier.as_deref());
        let dropped = earlier.as_ref().map_or(&[][..], |earlier| &earlier.dropped);
        let mut left_out = Vec::new();
        for (tool, why) in offer.dropped.iter().filter(|one| !dropped.contains(one)) {
            left_out.push(format!("{tool} is left out: {why}"));
            self.emit_event(McpServerEvent::Dropped { tool: tool.clone(), why: why.clone() });
        }
        if !left_out.is_empty() {
            self.warn(text::short_list(&left_out));
        }
        let was_waiting = earlier.iter().flat_map(|earlier| earlier.waiting());
        let known: HashMap<_, _> = was_waiting.map(|old| (old.listed.key(), &old.listed)).collect();
        let mut newly_waiting = Vec::new();
        for entry in offer.waiting() {
            if known.get(&entry.listed.key()) != Some(&&entry.listed) {
                newly_waiting.push(entry.to_string());
                let why = entry.status.to_string();
                self.emit_event(McpServerEvent::AwaitingReview { tool: entry.listed.label(), why });
            }
        }
        if !newly_waiting.is_empty() {
            let items = text::short_list(&newly_waiting);
            self.warn(format!("waiting for review: {items}. See {}", self.review_command()));
        }
        self.context.ask.emit(Event::Redraw);
    }

    /// Returns the command with which the user can review this server.
    pub fn review_command(&self) -> String {
        self.context.user_command("review", &self.name)
    }

    /// Emits an event for every failed attempt, but warns the user only once per outage.
    fn report_failure(&self, failure: &ConnectError, was_down: bool) {
        let why = failure.error();
        // The lines after the first are the server's own stderr, which may contain anything.
        self.emit_event(McpServerEvent::ConnectFail { why: why.clone().first_line().to_string() });
        if !was_down {
            self.publish_unavailable_skills(why);
        }
        let is_known = matches!(
            (failure, self.state()),
            (ConnectError::Temporary(_), _)
                | (ConnectError::NeedsLogin(_), ServerState::NeedsLogin(_))
        );
        if !was_down || !is_known {
            self.context.ask.warn(format!("MCP server {} is skipped: {why}", self.name));
        }
    }

    pub(super) fn warn(&self, text: String) {
        self.context.ask.warn(format!("MCP server {}: {text}", self.name));
    }

    /// Logs `step`, and emits it to the front end.
    fn emit_event(&self, step: McpServerEvent) {
        let server = self.name.clone();
        match &step {
            McpServerEvent::Connect { protocol, tools } => {
                tracing::info!(server, protocol, tools, "mcp.connect")
            }
            McpServerEvent::ConnectFail { why } => tracing::warn!(server, why, "mcp.connect.fail"),
            McpServerEvent::Reconnected { tools } => tracing::info!(server, tools, "mcp.joined"),
            McpServerEvent::Disconnect => tracing::info!(server, "mcp.disconnect"),
            McpServerEvent::Dropped { tool, why } => {
                tracing::warn!(server, tool, why, "mcp.tool.dropped")
            }
            McpServerEvent::AwaitingReview { tool, why } => {
                tracing::warn!(server, tool, why, "mcp.tool.held")
            }
        }
        self.context.ask.emit(Event::Server { server, step });
    }
}
