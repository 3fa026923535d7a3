//! The start of a conversation's requests, which stays the same so that providers can cache it.

use serde::{Deserialize, Serialize};

use crate::types::ToolSpec;

/// The system prompt and the tools, as they were at a conversation's first request.
///
/// A provider's cache, and with some the model's earlier reasoning, is lost when these change. So
/// they are stored with the session, and what changes later is added to the conversation as a
/// [`Record::Update`](super::Record::Update).
#[derive(Debug, Serialize, Deserialize)]
pub struct RequestStart {
    /// The agent that it was made for. Another agent or model gets a new start.
    pub agent: String,
    pub model: String,
    pub sections: Vec<PromptSection>,
    pub tools: Vec<ToolSpec>,
}

/// The part of the system prompt about one topic. Its text may be empty.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PromptSection {
    pub topic: String,
    pub text: String,
}

impl PromptSection {
    /// Creates a section. `topic` completes the sentence "This has changed: …".
    pub fn new(topic: impl Into<String>, text: impl Into<String>) -> Self {
        Self { topic: topic.into(), text: text.into() }
    }
}

impl RequestStart {
    /// Returns the whole system prompt.
    pub fn system_prompt(&self) -> String {
        self.sections.iter().map(|section| &*section.text).collect()
    }

    /// Returns its size in a request.
    pub fn bytes(&self) -> usize {
        let sections = self.sections.iter().map(|section| section.text.len());
        sections.chain(self.tools.iter().map(ToolSpec::bytes)).sum()
    }
}
