//! The text of a server that the model may see. Each acceptance is one appended line, so it holds whole or not at all.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::item::{Item, Kind};
use crate::{
    error::Result,
    store::{Format, Journal},
};

const FORMAT: Format<'static> = Format { format: "weir.pins", version: 1 };

#[derive(Serialize, Deserialize)]
struct Line {
    time: Timestamp,
    /// Absent for a first listing, which nobody has read.
    by: Option<String>,
    items: Vec<Arc<Item>>,
}

#[derive(Debug, Clone)]
pub struct Acceptance {
    pub by: String,
    pub time: Timestamp,
}

#[derive(Debug, Clone)]
pub(super) struct Pin {
    pub item: Arc<Item>,
    pub acceptance: Option<Acceptance>,
}

pub struct Pins {
    path: PathBuf,
    /// Absent until the server's first listing.
    pins: Option<HashMap<(Kind, String), Pin>>,
}

impl Pins {
    /// Under `state`, each program or address that has had this name has a file.
    pub fn file(state: &Path, server: &str, identity: &str) -> PathBuf {
        state.join("pins").join(server).join(identity).with_extension("jsonl")
    }

    /// A file that cannot be read is an error, since to start afresh would take whatever is listed now.
    pub fn load(state: &Path, server: &str, identity: &str) -> Result<Self> {
        let path = Self::file(state, server, identity);
        let lines = Journal::read(&path, FORMAT)?;
        let mut pins = Self { path, pins: None };
        for line in lines {
            pins.take_in(line);
        }
        Ok(pins)
    }

    pub fn tool_names(&self) -> Vec<&str> {
        let keys = self.pins.iter().flat_map(HashMap::keys);
        keys.filter(|(kind, _)| *kind == Kind::Tool).map(|(_, name)| name.as_str()).collect()
    }

    pub(super) fn is_new(&self) -> bool {
        self.pins.is_none()
    }

    pub(super) fn get(&self, item: &Item) -> Option<&Pin> {
        self.pins.as_ref()?.get(&item.key())
    }

    pub(super) fn pin_unread(&mut self, items: Vec<Arc<Item>>, saves: bool) -> Result<()> {
        self.add(Line { time: Timestamp::now(), by: None, items }, saves)
    }

    pub(super) fn accept(&mut self, items: Vec<Arc<Item>>) -> Result<()> {
        let by = env::var("USER")
            .unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
        self.add(Line { time: Timestamp::now(), by: Some(by), items }, true)
    }

    fn add(&mut self, line: Line, saves: bool) -> Result<()> {
        saves.then(|| Journal::new(self.path.clone(), FORMAT).append(&line)).transpose()?;
        self.take_in(line);
        Ok(())
    }

    fn take_in(&mut self, Line { time, by, items }: Line) {
        // Of two weirs that each saw a first listing, only the first counts.
        if by.is_some() || self.is_new() {
            let acceptance = by.map(|by| Acceptance { by, time });
            let pin = |item: Arc<Item>| (item.key(), Pin { item, acceptance: acceptance.clone() });
            self.pins.get_or_insert_default().extend(items.into_iter().map(pin));
        }
    }
}
