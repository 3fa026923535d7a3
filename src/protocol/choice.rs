//! Questions that offer a list or take typed text, and the steps of the agent's plan.

use std::sync::{Arc, OnceLock};

use crate::text;

/// A question that the user answers by choosing an option or typing a line.
#[derive(Debug, Clone)]
pub struct Choice {
    pub title: &'static str,
    pub message: String,
    /// Each option's label, and a remark to show next to it.
    pub options: Vec<(String, String)>,
    pub typing: TypingMode,
    /// For each option, further words in lower case by which a search finds it. They may arrive
    /// after the list has opened.
    pub search_words: Option<Arc<OnceLock<Vec<String>>>>,
}

impl Choice {
    /// Whether the search words have yet to arrive.
    pub fn is_loading(&self) -> bool {
        self.search_words.as_ref().is_some_and(|words| words.get().is_none())
    }

    /// Returns the indexes of the options that match `typed`, best first.
    pub fn matching(&self, typed: &str) -> Vec<usize> {
        let labels = Vec::from_iter(self.options.iter().map(|(label, _)| label.as_str()));
        match self.search_words.as_ref().and_then(|words| words.get()) {
            Some(words) => text::search_labels_and_words(typed, &labels, words),
            None => text::fuzzy_search(typed, labels),
        }
    }
}

/// What it means when the user types during a [`Choice`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TypingMode {
    /// The text filters the options.
    Search,
    /// The text is the user's own answer.
    Answer,
    /// The text is an answer that is never shown.
    Secret,
}

/// The answer to a [`Choice`]: the index of an option, or typed text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Chosen {
    Option(usize),
    Text(String),
}

/// One step of the plan that the agent keeps with its `plan` tool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanStep {
    pub text: String,
    pub state: StepState,
}

/// How far a step of the plan has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepState {
    Open,
    Current,
    Done,
}
