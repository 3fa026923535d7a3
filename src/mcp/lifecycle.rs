//! Keeping a server connected and its lists current, and saying what happens on the way.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{Connection, Offer, Server, State, dial::Miss, listing::Listing};
use crate::{
    error::Error,
    protocol::{Event, Step},
    sync::Locked,
    text,
};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A server that sends notices without end gets no more listings than this allows.
const BETWEEN_SYNCS: Duration = Duration::from_millis(250);

impl Server {
    pub(super) async fn keep_connected(self: Arc<Self>) {
        let (mut wait, mut was_down) = (FIRST_WAIT, false);
        loop {
            let login = self.login_id();
            let dialed = self.dial().await.and_then(|(connection, listing)| {
                let offer = self.consider(listing.into(), true);
                Ok((connection, offer.map_err(Miss::Lasting)?))
            });
            match dialed {
                Ok((connection, offer)) => {
                    let since = Instant::now();
                    self.serve(connection.into(), offer, std::mem::take(&mut was_down)).await;
                    // One that dies soon after each start is no better than one that does not start.
                    wait = if since.elapsed() > LONGEST_WAIT { FIRST_WAIT } else { wait };
                    self.announce(Step::Disconnect);
                    self.enter(State::Connecting);
                }
                Err(miss) => {
                    self.report(&miss, std::mem::replace(&mut was_down, true));
                    match miss {
                        Miss::Passing(why) => self.enter(State::Down(why)),
                        Miss::Login(why) => {
                            self.enter(State::NeedsLogin(why));
                            // The login that there is may have been turned away only for a while.
                            let patience = if login.is_some() { wait } else { Duration::MAX };
                            if timeout(patience, self.logged_in_since(login)).await.is_ok() {
                                self.enter(State::Connecting);
                            }
                            wait = LONGEST_WAIT.min(wait * 2);
                            continue;
                        }
                        Miss::Lasting(why) => return drop(self.enter(State::Down(why))),
                        Miss::Blocked(why) => return drop(self.enter(State::Blocked(why))),
                    };
                }
            }
            drop(timeout(wait, self.is_needed.notified()).await);
            wait = LONGEST_WAIT.min(wait * 2);
        }
    }

    /// Until the connection ends.
    async fn serve(&self, connection: Arc<Connection>, offer: Offer, was_down: bool) {
        let tools = offer.tools.len();
        self.announce(Step::Connect { protocol: connection.protocol.clone(), tools });
        if was_down {
            self.announce(Step::Joined { tools });
        }
        self.set_offer(offer);
        self.enter(State::Ready(connection.clone()));
        let syncs = async {
            loop {
                connection.client.lists_changed.notified().await;
                let late = |_| Err(Error::failed("it did not list them in time"));
                match timeout(self.config().connect_timeout, connection.list())
                    .await
                    .unwrap_or_else(late)
                {
                    Ok(listing) => self.take_listing(listing.into()),
                    Err(why) if connection.is_open() => {
                        self.warn(format!("its tools stay as they were: {why}"))
                    }
                    Err(_) => {}
                }
                sleep(BETWEEN_SYNCS).await;
            }
        };
        tokio::select! {
            () = connection.closed() => {}
            () = connection.subscribe() => {}
            () = syncs => {}
        }
    }

    pub(super) fn take_listing(&self, listing: Arc<Listing>) {
        match self.consider(listing, true) {
            Ok(offer) => self.set_offer(offer),
            Err(error) => {
                self.warn(format!("its pins cannot be used, so it is stopped: {error}"));
                self.stop();
                self.enter(State::Down(error));
            }
        }
    }

    /// Only what is news since the last offer is said.
    fn set_offer(&self, offer: Offer) {
        let offer = Arc::new(offer);
        let earlier = self.offer.locked().replace(offer.clone());
        let dropped = earlier.as_ref().map_or(&[][..], |earlier| &earlier.dropped);
        let mut left_out = Vec::new();
        for (tool, why) in offer.dropped.iter().filter(|one| !dropped.contains(one)) {
            left_out.push(format!("{tool} is left out: {why}"));
            self.announce(Step::Dropped { tool: tool.clone(), why: why.clone() });
        }
        if !left_out.is_empty() {
            self.warn(text::some_of(&left_out));
        }
        let known: HashMap<_, _> = earlier
            .iter()
            .flat_map(|earlier| earlier.waiting())
            .map(|entry| (entry.listed.key(), &entry.listed))
            .collect();
        let mut held = Vec::new();
        for entry in
            offer.waiting().filter(|entry| known.get(&entry.listed.key()) != Some(&&entry.listed))
        {
            held.push(entry.to_string());
            self.announce(Step::Held {
                tool: entry.listed.label(),
                why: entry.standing.to_string(),
            });
        }
        if !held.is_empty() {
            self.warn(format!(
                "waiting for review: {}. See {}",
                text::some_of(&held),
                self.review_command()
            ));
        }
        self.surroundings.ask.emit(Event::Redraw);
    }

    pub fn review_command(&self) -> String {
        self.surroundings.command("review", &self.name)
    }

    /// The user hears of an outage once, however often it is dialed.
    fn report(&self, miss: &Miss, was_down: bool) {
        let why = miss.why();
        // What follows the first line is the server's own stderr, which may hold anything.
        self.announce(Step::ConnectFail { why: why.clone().first_line().to_string() });
        let is_known = matches!(
            (miss, self.state()),
            (Miss::Passing(_), _) | (Miss::Login(_), State::NeedsLogin(_))
        );
        if !was_down || !is_known {
            self.surroundings.ask.warn(format!("MCP server {} is skipped: {why}", self.name));
        }
    }

    fn warn(&self, text: String) {
        self.surroundings.ask.warn(format!("MCP server {}: {text}", self.name));
    }

    fn announce(&self, step: Step) {
        let server = self.name.clone();
        match &step {
            Step::Connect { protocol, tools } => {
                tracing::info!(server, protocol, tools, "mcp.connect")
            }
            Step::ConnectFail { why } => tracing::warn!(server, why, "mcp.connect.fail"),
            Step::Joined { tools } => tracing::info!(server, tools, "mcp.joined"),
            Step::Disconnect => tracing::info!(server, "mcp.disconnect"),
            Step::Dropped { tool, why } => tracing::warn!(server, tool, why, "mcp.tool.dropped"),
            Step::Held { tool, why } => tracing::warn!(server, tool, why, "mcp.tool.held"),
        }
        self.surroundings.ask.emit(Event::Server { server, step });
    }
}
