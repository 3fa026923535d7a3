//! Asking a server for its notices. Each new connection asks again.

use std::time::Duration;

use rmcp::model::{ClientRequest, SubscriptionFilter};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Connection, exchange::error_of};
use crate::text;

const BEFORE_LISTENING_AGAIN: Duration = Duration::from_secs(5);

impl Connection {
    /// It never returns.
    pub(super) async fn subscribe(&self) {
        let offers = json!(self.peer.peer_info().map(|info| info.capabilities.clone()));
        let mut uris = Vec::from_iter(&self.client.wanted.subscriptions);
        if offers["resources"]["subscribe"] != true {
            for uri in uris.drain(..) {
                self.warn_of(uri, "it has no subscriptions");
            }
        }
        if self.is_new_era() {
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
                self.warn_of(uri, &error_of(error).to_string());
            }
        }
    }

    /// In the newer era a server sends notices only to a client that listens.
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
                    let why = error_of(error).to_string();
                    return uris.iter().for_each(|uri| self.warn_of(uri, &why));
                }
            };
            while let Ok(Some(notice)) = notices.next().await {
                self.client.hear(notice);
            }
            sleep(BEFORE_LISTENING_AGAIN).await;
            self.client.lists_changed.notify_one();
        }
    }

    fn warn_of(&self, uri: &str, why: &str) {
        let (server, why) = (&self.client.server, text::clip(why, 300));
        self.client
            .ask
            .warn(format!("MCP server {server} will not tell of updates to {uri}: {why}"));
    }
}
