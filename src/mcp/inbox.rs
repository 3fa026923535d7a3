//! The messages that arrive on a stream which all requests share, as with stdio and SSE.

use std::collections::VecDeque;

use rmcp::{
    ErrorData,
    model::{ClientJsonRpcMessage, ClientNotification, RequestId, ServerJsonRpcMessage},
};

/// Messages that rmcp has yet to take. It also finds the request for an error that names none.
#[derive(Default)]
pub struct Inbox {
    ready: VecDeque<ServerJsonRpcMessage>,
    /// The requests that wait for a prompt reply.
    waiting: Vec<RequestId>,
    /// The errors without an id that have come since those were sent.
    unclaimed: Vec<ErrorData>,
    /// Whether weir has lately sent anything else. Some servers answer a notification with an error.
    has_sent_other_message: bool,
}

impl Inbox {
    /// Takes note of a message that is on its way to the server.
    pub fn note_sent(&mut self, message: &ClientJsonRpcMessage) {
        if let ClientJsonRpcMessage::Request(sent) = message
            && !["/listen", "/stream"].iter().any(|end| sent.request.method().ends_with(end))
        {
            return self.waiting.push(sent.id.clone());
        }
        self.has_sent_other_message = true;
        if let ClientJsonRpcMessage::Notification(sent) = message
            && let ClientNotification::CancelledNotification(cancelled) = &sent.notification
        {
            self.waiting.retain(|id| Some(id) != cancelled.params.request_id.as_ref());
            self.unclaimed.clear();
        }
    }

    /// Adds a message from the server.
    pub fn add(&mut self, message: ServerJsonRpcMessage) {
        let id = match &message {
            ServerJsonRpcMessage::Response(response) => Some(&response.id),
            ServerJsonRpcMessage::Error(failure) => failure.id.as_ref(),
            _ => return self.ready.push_back(message),
        };
        if let Some(id) = id {
            // A server may quote a numeric id.
            self.waiting.retain(|waiting| waiting.to_string() != id.to_string());
            self.has_sent_other_message &= !self.waiting.is_empty();
            self.ready.push_back(message);
        } else if !self.has_sent_other_message {
            self.unclaimed.extend(message.into_error().map(|(error, _)| error));
        }
        // Once there is such an error for every request that is left, no other reply is coming.
        if self.unclaimed.len() >= self.waiting.len() {
            for (id, error) in self.waiting.drain(..).zip(self.unclaimed.drain(..)) {
                self.ready.push_back(ServerJsonRpcMessage::error(error, Some(id)));
            }
        }
    }

    /// Removes the oldest message.
    pub fn take(&mut self) -> Option<ServerJsonRpcMessage> {
        self.ready.pop_front()
    }
}
