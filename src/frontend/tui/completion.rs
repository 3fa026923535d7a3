//! The suggestions under the composer.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::para::{Para, Row};
use crate::{
    commands::{self, Suggestion},
    engine::Conversation,
    protocol::Event,
    render::{Report, Tone},
};

const MOST_SUGGESTED: usize = 50;
const MOST_SHOWN: usize = 8;
/// Those nearest the top are kept.
const MOST_FILES: usize = 50_000;

#[derive(Default)]
pub struct Completion {
    /// Listed at the first `@`, off the thread that draws.
    files: Option<Arc<OnceLock<Vec<String>>>>,
    /// The text that `found` is for, and whether the files were there by then.
    asked: (String, bool),
    found: Vec<Suggestion>,
    current: usize,
}

impl Completion {
    pub fn update(&mut self, conversation: &Conversation, typed: &str) {
        if typed.rsplit(char::is_whitespace).next().is_some_and(|word| word.starts_with('@')) {
            self.files.get_or_insert_with(|| list_files(conversation));
        }
        let files = self.files.as_ref().and_then(|files| files.get());
        if (typed, files.is_some()) != (&self.asked.0, self.asked.1) {
            self.found = commands::suggestions(
                conversation,
                typed,
                files.map_or(&[], Vec::as_slice),
                MOST_SUGGESTED,
            );
            (self.asked, self.current) = ((typed.into(), files.is_some()), 0);
        }
    }

    /// False if there is nothing to choose among.
    pub fn step(&mut self, up: bool) -> bool {
        let count = self.found.len();
        self.current = (self.current + if up { count.saturating_sub(1) } else { 1 }) % count.max(1);
        count > 1
    }

    pub fn chosen(&self) -> Option<&Suggestion> {
        self.found.get(self.current)
    }

    /// What Enter takes: one that the user has moved to, or the first for a word that is plainly unfinished.
    pub fn offered_for_enter(&self, conversation: &Conversation) -> Option<&Suggestion> {
        let (typed, chosen) =
            (self.asked.0.as_str(), self.chosen().filter(|one| one.completed.is_some())?);
        let word = typed.rsplit(char::is_whitespace).next().unwrap_or_default();
        let is_whole =
            |one: &Suggestion| one.completed.as_deref().map(str::trim_end) == Some(typed);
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

    pub fn rows(&self, width: usize, height: usize) -> Vec<Row> {
        let shown = MOST_SHOWN.min(height).max(1);
        let row = |(at, one): (usize, &Suggestion)| {
            let (mark, tone) =
                if at == self.current { ("❯", Tone::Strong) } else { (" ", Tone::Plain) };
            [(tone, format!("{mark} {}", one.usage)), (Tone::Faint, one.what.clone())]
        };
        let rows = self
            .found
            .iter()
            .enumerate()
            .skip(self.current.saturating_sub(shown - 1))
            .take(shown)
            .map(row);
        Para::of_report(Report::default().table(rows)).map(|para| para.clipped(width)).collect()
    }
}

fn list_files(conversation: &Conversation) -> Arc<OnceLock<Vec<String>>> {
    let (files, rules) = (
        Arc::new(OnceLock::new()),
        conversation.engine.policy().path_rules(&conversation.role().unwrap_or_default()),
    );
    let (found, workspace, ask) = (
        files.clone(),
        conversation.tool_context.workspace.clone(),
        conversation.tool_context.ask.clone(),
    );
    tokio::task::spawn_blocking(move || {
        let list = || {
            workspace
                .list_up_to(MOST_FILES, workspace.start(), None, &rules, &CancellationToken::new())
                .ok()
        };
        let mut paths = workspace
            .is_real()
            .then(list)
            .flatten()
            .map(|listing| listing.lines)
            .unwrap_or_default();
        paths.sort_by_key(String::len);
        found.get_or_init(|| paths);
        ask.emit(Event::Redraw);
    });
    files
}
