//! The list of suggestions under the input box.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::paragraph::{Paragraph, ScreenRow};
use crate::{
    commands::{self, InputSuggestion},
    engine::Conversation,
    protocol::Event,
    render::{Report, Tone},
    workspace::PageLimits,
};

const MAX_SUGGESTIONS: usize = 50;
const MAX_SHOWN: usize = 8;
/// How many files `@` can complete. Those nearest the top of the tree are kept.
const MAX_FILES: usize = 50_000;

/// The suggestions for the text being typed, and which of them is selected.
#[derive(Default)]
pub struct SuggestionList {
    /// The workspace's files. They are listed on another thread, when the first `@` is typed.
    files: Option<Arc<OnceLock<Vec<String>>>>,
    /// The text that `found` is for, and whether the files had been listed by then.
    asked: (String, bool),
    found: Vec<InputSuggestion>,
    current: usize,
}

impl SuggestionList {
    /// Finds the suggestions for `typed`, unless they are up to date.
    pub fn update(&mut self, conversation: &Conversation, typed: &str) {
        if typed.rsplit(char::is_whitespace).next().is_some_and(|word| word.starts_with('@')) {
            self.files.get_or_insert_with(|| list_files(conversation));
        }
        let files = self.files.as_ref().and_then(|files| files.get());
        if (typed, files.is_some()) != (&self.asked.0, self.asked.1) {
            let paths = files.map_or(&[][..], Vec::as_slice);
            self.found = commands::suggestions(conversation, typed, paths, MAX_SUGGESTIONS);
            self.asked = (typed.into(), files.is_some());
            self.current = 0;
        }
    }

    /// Selects the previous or the next suggestion. Returns false if there are fewer than two.
    pub fn move_selection(&mut self, up: bool) -> bool {
        let count = self.found.len();
        self.current = (self.current + if up { count.saturating_sub(1) } else { 1 }) % count.max(1);
        count > 1
    }

    /// Returns the selected suggestion.
    pub fn chosen(&self) -> Option<&InputSuggestion> {
        self.found.get(self.current)
    }

    /// Returns the suggestion that Enter accepts: one that the user has moved to, or the first if
    /// the word is clearly unfinished.
    pub fn offered_for_enter(&self, conversation: &Conversation) -> Option<&InputSuggestion> {
        let typed = self.asked.0.as_str();
        let chosen = self.chosen().filter(|item| item.completed.is_some())?;
        let word = typed.rsplit(char::is_whitespace).next().unwrap_or_default();
        let is_whole =
            |item: &InputSuggestion| item.completed.as_deref().map(str::trim_end) == Some(typed);
        let is_unfinished = match word.strip_prefix('@') {
            Some(path) => {
                !path.is_empty()
                    && chosen.usage.contains(path)
                    && !conversation.project.workspace.start().join(path).exists()
            }
            None => !word.is_empty() && typed != "/",
        };
        (self.current > 0 || is_unfinished && !self.found.iter().any(is_whole)).then_some(chosen)
    }

    /// Lays out the suggestions, scrolled so that the selected one is visible.
    pub fn rows(&self, width: usize, height: usize) -> Vec<ScreenRow> {
        let shown = MAX_SHOWN.min(height).max(1);
        let row = |(at, item): (usize, &InputSuggestion)| {
            let (mark, tone) =
                if at == self.current { ("❯", Tone::Strong) } else { (" ", Tone::Plain) };
            [(tone, format!("{mark} {}", item.usage)), (Tone::Faint, item.description.clone())]
        };
        let first = self.current.saturating_sub(shown - 1);
        let rows = self.found.iter().enumerate().skip(first).take(shown).map(row);
        Paragraph::of_report(Report::default().table(rows))
            .map(|para| para.clipped(width))
            .collect()
    }
}

/// Starts listing the workspace's files in the background, and returns where they will appear.
fn list_files(conversation: &Conversation) -> Arc<OnceLock<Vec<String>>> {
    let rules = conversation.engine.policy().path_rules(&conversation.role().unwrap_or_default());
    let workspace = conversation.tool_context.workspace.clone();
    let ask = conversation.tool_context.ask.clone();
    let files = Arc::new(OnceLock::new());
    let found = files.clone();
    tokio::task::spawn_blocking(move || {
        let mut paths = Vec::new();
        if workspace.has_usable_root() {
            let cancel = CancellationToken::new();
            let limits = PageLimits { skip: 0, max_items: MAX_FILES, max_bytes: usize::MAX };
            let listed = workspace.list(workspace.start(), None, limits, &rules, &cancel);
            paths = listed.map(|listing| listing.lines).unwrap_or_default();
        }
        paths.sort_by_key(String::len);
        found.get_or_init(|| paths);
        ask.emit(Event::Redraw);
    });
    files
}
