//! The history of what the user has sent in this project.

use std::path::{Path, PathBuf};

use crate::{
    error::{Error, Result},
    protocol::Ask,
    store::{self, Journal, JournalFormat},
};

const FILE: &str = "history.jsonl";
const FORMAT: JournalFormat<'static> = JournalFormat { format: "weir.history", version: 1 };

/// A message longer than this is probably a paste, and is remembered only until weir exits.
const MAX_SAVED_BYTES: usize = 8000;

/// The user's earlier messages, which the arrow keys and Ctrl+R recall.
pub struct InputHistory {
    path: PathBuf,
    ask: Ask,
    /// The messages, oldest first. They are read on first use.
    entries: Option<Vec<String>>,
    /// While the user is browsing: the index of the entry shown, and the draft that it replaced.
    browsing: Option<(usize, String)>,
}

impl InputHistory {
    /// Opens the history in a `project`'s state folder. `ask` gets a warning if the file is
    /// damaged.
    pub fn new(project: &Path, ask: &Ask) -> Self {
        Self { path: project.join(FILE), ask: ask.clone(), entries: None, browsing: None }
    }

    /// Records a message unless it repeats the last one, and stops browsing.
    pub fn add(&mut self, text: &str) {
        self.browsing = None;
        if self.entries().last().is_some_and(|last| last == text) {
            return;
        }
        self.entries().push(text.into());
        if text.len() <= MAX_SAVED_BYTES
            && !crate::commands::adds_a_server(text)
            && let Err(error) = Journal::new(self.path.clone(), FORMAT).append(&text)
        {
            tracing::warn!(%error, "history.fail");
        }
    }

    /// Moves to the previous entry and returns it. `draft` is called only when browsing starts.
    pub fn older(&mut self, draft: impl FnOnce() -> String) -> Option<String> {
        let count = self.entries().len();
        let index = self.browsing.as_ref().map_or(count, |&(index, _)| index).checked_sub(1)?;
        self.browsing.get_or_insert_with(|| (index, draft())).0 = index;
        self.entries().get(index).cloned()
    }

    /// Moves to the next entry and returns it. After the last entry it returns the draft.
    pub fn newer(&mut self) -> Option<String> {
        let (index, draft) = self.browsing.take()?;
        let Some(entry) = self.entries().get(index + 1).cloned() else { return Some(draft) };
        self.browsing = Some((index + 1, draft));
        Some(entry)
    }

    /// Whether `text` is the entry that browsing has brought up.
    pub fn shows(&self, text: &str) -> bool {
        let (Some((index, _)), Some(entries)) = (&self.browsing, &self.entries) else {
            return false;
        };
        entries[*index] == text
    }

    /// Returns each entry once, the latest first.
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

/// Removes `messages` from a project's history.
pub fn remove_from_history(project: &Path, messages: &[&str]) -> Result<()> {
    let path = project.join(FILE);
    let mut entries: Vec<String> = Journal::read(&path, FORMAT)?;
    let count_before = entries.len();
    entries.retain(|entry| !messages.contains(&entry.strip_prefix("/plan ").unwrap_or(entry)));
    if entries.len() == count_before {
        return Ok(());
    }
    let mut text = FORMAT.header();
    for entry in entries {
        text += &format!("{}\n", serde_json::json!(entry));
    }
    store::replace(&path, text.as_bytes()).map_err(|error| Error::io("write", &path, error))
}
