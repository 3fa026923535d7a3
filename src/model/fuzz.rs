//! Any lines of JSON as a stream of each protocol.

use super::{Fault, Parts, protocol};
use crate::config::Protocol;

pub fn run(text: &str) {
    for kind in
        [Protocol::OpenAiChat, Protocol::OpenAiResponses, Protocol::Anthropic, Protocol::Ollama]
    {
        let mut parts = Parts::default();
        for event in text.lines().filter_map(|line| line.trim_start_matches("data:").parse().ok()) {
            Fault::in_stream(&event);
            drop(protocol(kind).absorb(&event, &mut parts));
        }
        assert!(parts.calls.finish(None).iter().all(|call| !call.id.is_empty()));
    }
}
