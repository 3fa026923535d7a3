//! Keeping one subscription going on one connection, and publishing what it delivers.

use std::time::Duration;

use http::HeaderMap;
use rmcp::{
    ServiceError,
    model::{ClientRequest, CustomRequest, ErrorCode},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    config::{EventSubscription, ReviewMode, Tag},
    egress::{EgressCause, EgressChannel, EgressStatus},
    error::{Error, Result},
    hooks::{AutomationQueue, EventSource, HookEvent, ReceivedEvent},
    mcp::{Connection, Server, exchange::request_error},
    text,
};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_PAYLOAD_BYTES: usize = 1 << 20;

/// One entry of a server's `events`, for as long as one connection lasts.
pub(super) struct Subscription<'a> {
    pub server: &'a Server,
    pub connection: &'a Connection,
    wanted: &'a EventSubscription,
    source: EventSource,
    /// Whether the server has accepted the current attempt.
    pub is_accepted: bool,
    /// The last warning, which is not repeated.
    last_warning: String,
}

/// What every request of one attempt contains.
pub(super) struct RequestParts {
    arguments: Value,
    headers: HeaderMap,
}

impl<'a> Subscription<'a> {
    pub fn new(
        server: &'a Server,
        connection: &'a Connection,
        wanted: &'a EventSubscription,
    ) -> Self {
        let mut identity = json!([server.identity, wanted.name, wanted.arguments]);
        identity.sort_all_objects();
        let subscription = text::digest(identity.to_string());
        let source = EventSource { server: server.name.clone(), subscription };
        Self { server, connection, wanted, source, is_accepted: false, last_warning: String::new() }
    }

    fn queue(&self) -> &'a AutomationQueue {
        &self.server.context.automation_queue
    }

    /// Reads events whenever the policy permits it. It never returns.
    pub async fn follow(mut self) {
        self.queue().wait_for_file().await;
        let server = self.server;
        let mut policy = server.context.policy.clone();
        let mut wait_until_blocked_is = async |wanted: bool| {
            while server.reason_to_block_events().is_some() != wanted {
                if policy.changed().await.is_err() {
                    return std::future::pending().await;
                }
            }
        };
        loop {
            tokio::select! {
                biased;
                () = wait_until_blocked_is(true) => {}
                () = self.keep_reading() => {}
            }
            self.report_blocked();
            wait_until_blocked_is(false).await;
            self.last_warning.clear();
        }
    }

    fn report_blocked(&mut self) {
        let Some(reason) = self.server.reason_to_block_events() else { return };
        self.warn(format!("is not subscribed to: {reason}"));
        let host = self.server.host();
        let egress = &self.server.context.egress;
        if let Err(error) =
            egress.record(EgressChannel::Mcp, host.as_ref(), self.cause(), EgressStatus::Blocked)
        {
            self.server.context.ask.warn(error.to_string());
        }
    }

    /// Makes one attempt after another, with a doubling delay while they fail. It never returns.
    async fn keep_reading(&mut self) {
        let mut wait = FIRST_WAIT;
        loop {
            if self.is_queue_full() {
                self.warn("is paused until fewer of its occurrences are waiting".into());
                self.queue().wait_for_room(&self.source).await;
            }
            self.is_accepted = false;
            let since = Instant::now();
            match self.read().await {
                Ok(()) if self.is_accepted => wait = FIRST_WAIT,
                Ok(()) => {}
                Err(why) => self.warn(format!("cannot be read, and weir keeps trying: {why}")),
            }
            if self.is_accepted && since.elapsed() > MAX_WAIT {
                wait = FIRST_WAIT;
            }
            sleep(wait).await;
            wait = MAX_WAIT.min(wait * 2);
        }
    }

    /// Reads by stream or else by poll, until the server ends that or the queue is full.
    async fn read(&mut self) -> Result<()> {
        let name = &self.wanted.name;
        self.server.reload_pins();
        let waits_for_review =
            self.server.offer().is_none_or(|offer| offer.waiting().next().is_some());
        if self.server.config().review == ReviewMode::All && waits_for_review {
            return Err(Error::failed(format!(
                "the server waits for review; see {}",
                self.server.review_command()
            )));
        }
        let types = self.server.event_types(self.connection).await?;
        let Some(event_type) = types.iter().find(|listed| listed.name == *name) else {
            let names = Vec::from_iter(types.iter().map(|listed| listed.name.as_str()));
            let advice = text::did_you_mean_or(name, &names, "it lists none");
            return Err(Error::usage(format!("the server has no such event; {advice}")));
        };
        let arguments = event_type.arguments(&self.wanted.arguments)?;
        let parts = RequestParts { headers: event_type.routing_headers(&arguments), arguments };
        let can_poll = event_type.is_delivered_by("poll");
        if event_type.is_delivered_by("push") {
            let streamed = self.stream(&parts).await;
            // A gateway may let no stream through.
            if self.is_accepted || !can_poll {
                return streamed;
            }
        }
        if !can_poll {
            return Err(Error::failed("the server offers it neither by `push` nor by `poll`"));
        }
        self.poll(&parts).await
    }

    /// Returns a request for the events after the stored cursor, with the further parameters `more`.
    pub fn request(&self, method: &str, parts: &RequestParts, more: Value) -> ClientRequest {
        let params = json!({
            "name": self.wanted.name, "arguments": parts.arguments, "cursor": self.cursor(),
        });
        let mut request = CustomRequest::new(method, Some(crate::types::merged(params, more)));
        request.extensions.insert(self.cause());
        request.extensions.insert(parts.headers.clone());
        ClientRequest::CustomRequest(request)
    }

    fn cause(&self) -> EgressCause {
        EgressCause::new(format!("event {}:{}", self.server.name, self.wanted.name))
    }

    pub fn cursor(&self) -> Option<String> {
        self.queue().cursor(&self.source)
    }

    pub fn is_queue_full(&self) -> bool {
        self.queue().is_full(&self.source)
    }

    /// Queues `occurrences`, and moves on to the cursor of the `message` that brought them.
    pub fn accept(&mut self, occurrences: &[Value], message: &Value) -> Result<()> {
        if !std::mem::replace(&mut self.is_accepted, true) {
            self.last_warning.clear();
        }
        if message["truncated"] == true {
            self.warn_of_gap();
        }
        let cursor = message["cursor"].as_str().map(String::from).or_else(|| self.cursor());
        let events = occurrences.iter().map(|occurrence| self.received(occurrence)).collect();
        self.queue().receive(&self.source, events, cursor)
    }

    fn received(&mut self, occurrence: &Value) -> ReceivedEvent {
        let id = &occurrence["eventId"];
        let mut fields = json!({
            "server": self.server.name, "name": self.wanted.name, "id": id,
            "timestamp": occurrence["timestamp"], "payload": occurrence["data"],
        });
        if fields["payload"].to_string().len() > MAX_PAYLOAD_BYTES {
            let problem = format!("a payload of over {} MiB", MAX_PAYLOAD_BYTES >> 20);
            self.warn(format!("came with {problem}, and is published without it"));
            fields["payload"] = Value::Null;
        }
        let mut event = HookEvent::new(self.wanted.topic(), "", fields);
        event.is_sensitive =
            self.server.config().tools.tags(&self.wanted.name).contains(&Tag::Sensitive);
        ReceivedEvent { id: (!id.is_null() && *id != "").then(|| id.to_string()), event }
    }

    /// Describes a failed request. A cursor that the server will never take again is given up, so
    /// that the next attempt starts from the present.
    pub fn request_failed(&mut self, error: ServiceError) -> Result<()> {
        if let ServiceError::McpError(refusal) = &error
            && self.cursor().is_some()
        {
            let is_about_cursor = refusal.code == ErrorCode::INVALID_PARAMS
                && refusal.message.to_lowercase().contains("cursor");
            let has_new_schema =
                refusal.data.as_ref().is_some_and(|data| data["reason"] == "schema_changed");
            if is_about_cursor || has_new_schema {
                self.warn_of_gap();
                return self.queue().receive(&self.source, Vec::new(), None);
            }
        }
        Err(request_error(error))
    }

    pub fn warn_of_gap(&mut self) {
        self.warn("may have been missed, since the server cannot go back far enough".into());
    }

    pub fn warn(&mut self, problem: String) {
        if problem != self.last_warning {
            let (name, shown) = (&self.wanted.name, text::clip(&problem, 500));
            self.server.warn(format!("the event {name} {shown}"));
            self.last_warning = problem;
        }
    }
}
