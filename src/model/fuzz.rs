//! A fuzz target that reads arbitrary lines of JSON as each protocol's stream.

use super::{ModelError, PartialReply, protocol};
use crate::config::ProviderProtocol;

/// Feeds `text` to every protocol, and checks that each resulting call has an id.
pub fn run(text: &str) {
    for kind in [
        ProviderProtocol::OpenAiChat,
        ProviderProtocol::OpenAiResponses,
        ProviderProtocol::Anthropic,
        ProviderProtocol::Ollama,
    ] {
        let mut reply = PartialReply::default();
        for event in text.lines().filter_map(|line| line.trim_start_matches("data:").parse().ok()) {
            ModelError::in_stream(&event);
            drop(protocol(kind).read_event(&event, &mut reply));
        }
        assert!(reply.calls.finish(None).iter().all(|call| !call.id.is_empty()));
    }
}
