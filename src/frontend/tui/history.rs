//! What the user has sent before in this project.

use std::path::{Path, PathBuf};

use crate::{
    error::{Error, Result},
    protocol::Ask,
    store::{self, Format, Journal},
};

const FILE: &str = "history.jsonl";
const FORMAT: Format<'static> = Format { format: "weir.history", version: 1 };

/// A longer message is a paste, and is remembered only until weir exits.
const LONGEST_SAVED: usize = 8000;

pub struct History {
    path: PathBuf,
    ask: Ask,
    /// Read on first use.
    entries: Option<Vec<String>>,
    /// While browsing: the entry on show, and the draft that it displaced.
    browsing: Option<(usize, String)>,
}

impl History {
    pub fn new(project: &Path, ask: &Ask) -> Self {
        Self { path: project.join(FILE), ask: ask.clone(), entries: None, browsing: None }
    }

    pub fn add(&mut self, text: &str) {
        self.browsing = None;
        if self.entries().last().is_some_and(|last| last == text) {
            return;
        }
        self.entries().push(text.into());
        if text.len() <= LONGEST_SAVED
            && let Err(error) = Journal::new(self.path.clone(), FORMAT).append(&text)
        {
            tracing::warn!(%error, "history.fail");
        }
    }

    /// The entry before the one on show. `draft` is called only when browsing starts.
    pub fn older(&mut self, draft: impl FnOnce() -> String) -> Option<String> {
        let count = self.entries().len();
        let index = self.browsing.as_ref().map_or(count, |&(index, _)| index).checked_sub(1)?;
        self.browsing.get_or_insert_with(|| (index, draft())).0 = index;
        self.entries().get(index).cloned()
    }

    /// The entry after the one on show, and after the last, the draft.
    pub fn newer(&mut self) -> Option<String> {
        let (index, draft) = self.browsing.take()?;
        let Some(entry) = self.entries().get(index + 1).cloned() else { return Some(draft) };
        self.browsing = Some((index + 1, draft));
        Some(entry)
    }

    /// Whether `text` is the entry that browsing has brought up.
    pub fn shows(&self, text: &str) -> bool {
        self.browsing
            .as_ref()
            .zip(self.entries.as_ref())
            .is_some_and(|((index, _), entries)| entries[*index] == text)
    }

    /// The latest first, and each once.
    pub fn distinct(&mut self) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        self.entries().iter().rev().filter(|entry| seen.insert(*entry)).cloned().collect()
    }

    fn entries(&mut self) -> &mut Vec<String> {
        self.entries.get_or_insert_with(|| {
            let (entries, damage) = Journal::salvage(&self.path, FORMAT);
            if let Some(error) = damage {
                self.ask.warn(error.to_string());
            }
            entries
        })
    }
}

/// Takes `messages` out of a project's history.
pub fn forget(project: &Path, messages: &[&str]) -> Result<()> {
    let path = project.join(FILE);
    let all: Vec<String> = Journal::read(&path, FORMAT)?;
    let kept: Vec<&String> = all
        .iter()
        .filter(|entry| !messages.contains(&entry.strip_prefix("/plan ").unwrap_or(entry)))
        .collect();
    if kept.len() == all.len() {
        return Ok(());
    }
    let text = kept
        .into_iter()
        .fold(FORMAT.header(), |text, entry| text + &serde_json::json!(entry).to_string() + "\n");
    store::replace(&path, text.as_bytes()).map_err(|error| Error::io("write", &path, error))
}
