//! Subscribing to a server's notifications. Each new connection subscribes again.

use std::time::Duration;

use rmcp::model::{ClientRequest, SubscriptionFilter};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Connection, exchange::request_error};
use crate::text;

const BEFORE_LISTENING_AGAIN: Duration = Duration::from_secs(5);

impl Connection {
    /// Subscribes to changed lists and to the resources that the config watches. It never returns.
    pub(super) async fn subscribe(&self) {
        let offers = json!(self.peer.peer_info().map(|info| info.capabilities.clone()));
        let mut uris = Vec::from_iter(&self.client.wanted.subscriptions);
        if offers["resources"]["subscribe"] != true {
            for uri in uris.drain(..) {
                self.warn_not_subscribed(uri, "it does not support subscriptions");
            }
        }
        if self.is_stateless() {
            self.listen(&offers, &uris).await
        } else {
            self.subscribe_to_each(&uris).await
        }
        std::future::pending().await
    }

    async fn subscribe_to_each(&self, uris: &[&String]) {
        for uri in uris {
            let request = json!({"method": "resources/subscribe", "params": {"uri": uri}});
            if let Ok(request) = serde_json::from_value::<ClientRequest>(request)
                && let Err(error) = self.peer.send_request(request).await
            {
                self.warn_not_subscribed(uri, &request_error(error).to_string());
            }
        }
    }

    /// Receives notifications from a stateless server, which sends them only to a client that
    /// listens.
    async fn listen(&self, offers: &Value, uris: &[&String]) {
        let changes = |list: &str| (offers[list]["listChanged"] == true).then_some(true);
        let mut filter = SubscriptionFilter::new();
        filter.tools_list_changed = changes("tools");
        filter.prompts_list_changed = changes("prompts");
        filter.resources_list_changed = changes("resources");
        filter.resource_subscriptions =
            (!uris.is_empty()).then(|| uris.iter().copied().cloned().collect());
        while filter != SubscriptionFilter::new() {
            let mut notices = match self.peer.listen(filter.clone()).await {
                Ok(notices) => notices,
                Err(error) => {
                    let why = request_error(error).to_string();
                    for uri in uris {
                        self.warn_not_subscribed(uri, &why);
                    }
                    return;
                }
            };
            while let Ok(Some(notice)) = notices.next().await {
                self.client.on_notification(notice);
            }
            sleep(BEFORE_LISTENING_AGAIN).await;
            self.client.lists_changed.notify_one();
        }
    }

    fn warn_not_subscribed(&self, uri: &str, why: &str) {
        let problem = format!("will not report updates to {uri}: {}", text::clip(why, 300));
        self.client.ask.warn(format!("MCP server {} {problem}", self.client.server));
    }
}
