//! Pins: the saved copy of a server's text, which is the only version that the model sees.
//!
//! Each acceptance is one appended line, so it takes effect completely or not at all.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::item::{ItemKind, McpItem};
use crate::{
    error::Result,
    store::{Journal, JournalFormat},
};

const FORMAT: JournalFormat<'static> = JournalFormat { format: "weir.pins", version: 1 };

/// One line of a pins file: the items that were pinned together.
#[derive(Serialize, Deserialize)]
struct PinsLine {
    time: Timestamp,
    /// Who accepted the items. `None` for a first listing, which nobody has reviewed.
    by: Option<String>,
    items: Vec<Arc<McpItem>>,
}

/// Who accepted an item, and when.
#[derive(Debug, Clone)]
pub struct Acceptance {
    pub by: String,
    pub time: Timestamp,
}

/// The saved text of one item. It has no acceptance if it is not reviewed.
#[derive(Debug, Clone)]
pub(super) struct Pin {
    pub item: Arc<McpItem>,
    pub acceptance: Option<Acceptance>,
}

/// All the pins of one server, as read from its file. A later pin replaces an earlier one.
pub struct Pins {
    path: PathBuf,
    /// `None` until the server's first listing has been pinned.
    pins: Option<HashMap<(ItemKind, String), Pin>>,
}

impl Pins {
    /// Returns the path of a pins file. Each command or URL that has used the name `server` has its
    /// own.
    pub fn file(state: &Path, server: &str, identity: &str) -> PathBuf {
        state.join("pins").join(server).join(identity).with_extension("jsonl")
    }

    /// Reads a server's pins. An unreadable file is an error, because starting over would pin
    /// whatever the server lists now.
    pub fn load(state: &Path, server: &str, identity: &str) -> Result<Self> {
        let path = Self::file(state, server, identity);
        let lines = Journal::read(&path, FORMAT)?;
        let mut pins = Self { path, pins: None };
        for line in lines {
            pins.apply(line);
        }
        Ok(pins)
    }

    /// Returns the names of the pinned tools.
    pub fn tool_names(&self) -> Vec<&str> {
        let keys = self.pins.iter().flat_map(HashMap::keys);
        keys.filter(|(kind, _)| *kind == ItemKind::Tool).map(|(_, name)| name.as_str()).collect()
    }

    /// Whether nothing has ever been pinned for this server.
    pub(super) fn is_new(&self) -> bool {
        self.pins.is_none()
    }

    /// Returns the pin with the same kind and name as `item`. Its text may differ.
    pub(super) fn get(&self, item: &McpItem) -> Option<&Pin> {
        self.pins.as_ref()?.get(&item.key())
    }

    /// Pins a first listing without review. It is written to disk only if `saves` is true.
    pub(super) fn pin_unreviewed(&mut self, items: Vec<Arc<McpItem>>, saves: bool) -> Result<()> {
        self.add(PinsLine { time: Timestamp::now(), by: None, items }, saves)
    }

    /// Pins `items` as accepted by the current user, and saves them.
    pub(super) fn accept(&mut self, items: Vec<Arc<McpItem>>) -> Result<()> {
        let by = env::var("USER")
            .unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
        self.add(PinsLine { time: Timestamp::now(), by: Some(by), items }, true)
    }

    fn add(&mut self, line: PinsLine, saves: bool) -> Result<()> {
        if saves {
            Journal::new(self.path.clone(), FORMAT).append(&line)?;
        }
        self.apply(line);
        Ok(())
    }

    fn apply(&mut self, PinsLine { time, by, items }: PinsLine) {
        // If two weir processes each saved a first listing, only the earlier one counts.
        if by.is_some() || self.is_new() {
            let acceptance = by.map(|by| Acceptance { by, time });
            let pin =
                |item: Arc<McpItem>| (item.key(), Pin { item, acceptance: acceptance.clone() });
            self.pins.get_or_insert_default().extend(items.into_iter().map(pin));
        }
    }
}
