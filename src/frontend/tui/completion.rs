//! The list of suggestions under the input box.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::{CancellationToken, DropGuard};

use super::paragraph::{Paragraph, ScreenRow};
use crate::{
    commands::{self, InputSuggestion},
    engine::Conversation,
    protocol::Event,
    render::{Report, Tone},
    text,
};

const MAX_SUGGESTIONS: usize = 50;
const MAX_SHOWN: usize = 8;
/// Up to this many files are searched between two keys. More are searched on another thread.
const MAX_SEARCHED_AT_ONCE: usize = 5000;

/// A list of paths that another thread is making.
type ComingPaths = Arc<OnceLock<Vec<String>>>;

/// The suggestions for the text being typed, and which of them is selected.
#[derive(Default)]
pub struct SuggestionList {
    /// It starts when the first `@` is typed.
    file_search: Option<FileSearch>,
    /// The text that `found` is for.
    asked: String,
    found: Vec<InputSuggestion>,
    current: usize,
}

/// The search among the workspace's files, which never makes a key wait for long.
struct FileSearch {
    files: ComingPaths,
    _stop_listing: DropGuard,
    /// The text of the latest search, and its matches until they have been taken.
    searched: Option<String>,
    coming: Option<ComingPaths>,
    matches: Vec<String>,
}

impl SuggestionList {
    /// Finds the suggestions for `typed`, unless they are up to date.
    pub fn update(&mut self, conversation: &Conversation, typed: &str) {
        let mut has_new_matches = false;
        if let Some(wanted) = last_word(typed).strip_prefix('@') {
            let search = self.file_search.get_or_insert_with(|| FileSearch::start(conversation));
            has_new_matches = search.update(conversation, wanted);
        }
        if typed != self.asked || has_new_matches {
            let paths = self.file_search.as_ref().map_or(&[][..], |search| &search.matches);
            self.found = commands::suggestions(conversation, typed, paths, MAX_SUGGESTIONS);
            self.asked = typed.into();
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
        let typed = self.asked.as_str();
        let chosen = self.chosen().filter(|item| item.completed.is_some())?;
        let word = last_word(typed);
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

fn last_word(typed: &str) -> &str {
    typed.rsplit(char::is_whitespace).next().unwrap_or_default()
}

impl FileSearch {
    /// Starts listing the workspace's files.
    fn start(conversation: &Conversation) -> Self {
        let rules =
            conversation.engine.policy().path_rules(&conversation.role().unwrap_or_default());
        let workspace = conversation.tool_context.workspace.clone();
        let cancel = CancellationToken::new();
        let _stop_listing = cancel.clone().drop_guard();
        let files = in_background(conversation, move || {
            if workspace.has_usable_root() {
                workspace.all_files(&rules, &cancel).unwrap_or_default()
            } else {
                Vec::new()
            }
        });
        Self { files, _stop_listing, searched: None, coming: None, matches: Vec::new() }
    }

    /// Takes the matches of a search that has ended, and starts one for `wanted` if none is running.
    /// Returns whether the matches have changed.
    fn update(&mut self, conversation: &Conversation, wanted: &str) -> bool {
        let ended = self.coming.take_if(|coming| coming.get().is_some());
        if let Some(matches) = ended.as_ref().and_then(|ended| ended.get()) {
            self.matches.clone_from(matches);
        }
        let is_due = self.coming.is_none() && self.searched.as_deref() != Some(wanted);
        let Some(files) = self.files.get().filter(|_| is_due) else { return ended.is_some() };
        self.searched = Some(wanted.into());
        if files.len() <= MAX_SEARCHED_AT_ONCE {
            self.matches = best_matches(wanted, files);
            return true;
        }
        let (files, wanted) = (self.files.clone(), wanted.to_owned());
        self.coming =
            Some(in_background(conversation, move || best_matches(&wanted, files.wait())));
        ended.is_some()
    }
}

fn best_matches(wanted: &str, files: &[String]) -> Vec<String> {
    let matches = text::fuzzy_search(wanted, files.iter().map(String::as_str));
    matches.into_iter().take(MAX_SUGGESTIONS).map(|index| files[index].clone()).collect()
}

/// Runs `find` on another thread, and has the screen redrawn when its paths are there.
fn in_background(
    conversation: &Conversation,
    find: impl FnOnce() -> Vec<String> + Send + 'static,
) -> ComingPaths {
    let ask = conversation.tool_context.ask.clone();
    let coming = ComingPaths::default();
    let paths = coming.clone();
    tokio::task::spawn_blocking(move || {
        paths.get_or_init(find);
        ask.emit(Event::Redraw);
    });
    coming
}
