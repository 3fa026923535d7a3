//! What the model gets of a server: that which is pinned, not left out by the config, and still listed.

use std::{collections::HashSet, fmt, sync::Arc};

use super::{
    definition::Definition,
    item::{Item, Kind},
    listing::Listing,
    pins::{Acceptance, Pins},
    skills,
};
use crate::{
    config::{self, QuarantineMode, ReviewMode},
    skills::Skill,
    text,
};

const LONGEST_INSTRUCTIONS: usize = 4000;

#[derive(Debug, Clone)]
pub enum Standing {
    Accepted(Acceptance),
    /// Pinned as the server first listed it.
    Unread,
    /// The model goes on with this, the pinned text.
    Changed(Arc<Item>),
    Flagged,
    New,
    /// Under `review: all`.
    Unaccepted,
}

#[derive(Debug)]
pub struct Entry {
    pub listed: Arc<Item>,
    pub standing: Standing,
}

#[derive(Debug)]
pub struct Offer {
    pub listing: Arc<Listing>,
    pub entries: Vec<Entry>,
    pub tools: Vec<Arc<Definition>>,
    pub prompts: Vec<Arc<Definition>>,
    pub skills: Vec<Arc<Skill>>,
    pub instructions: Option<String>,
    /// For the user's own mentions, which the config's choice of tools does not limit.
    pub resource_reader: Option<Arc<Definition>>,
    pub dropped: Vec<(String, String)>,
    changed_tools: HashSet<String>,
}

impl Standing {
    /// Whether text is kept from the model until a person accepts it.
    pub fn waits(&self) -> bool {
        !matches!(self, Self::Accepted(_) | Self::Unread)
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Accepted(_) => "accepted",
            Self::Unread => "unread",
            Self::Changed(_) => "changed",
            Self::Flagged => "flagged",
            Self::New => "new",
            Self::Unaccepted => "unaccepted",
        })
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.listed.label(), self.standing)
    }
}

impl Entry {
    fn new(listed: &Arc<Item>, pins: &Pins, review: ReviewMode, scanner: QuarantineMode) -> Self {
        let pin = pins
            .get(listed)
            .filter(|pin| review == ReviewMode::Changes || pin.acceptance.is_some());
        let standing = match pin {
            Some(pin) if pin.item != *listed => Standing::Changed(pin.item.clone()),
            Some(pin) => pin.acceptance.clone().map_or(Standing::Unread, Standing::Accepted),
            None if !listed.flagged(scanner).is_empty() => Standing::Flagged,
            None if review == ReviewMode::All => Standing::Unaccepted,
            None => Standing::New,
        };
        Self { listed: listed.clone(), standing }
    }

    fn pinned(&self) -> Option<&Arc<Item>> {
        match &self.standing {
            Standing::Accepted(_) | Standing::Unread => Some(&self.listed),
            Standing::Changed(pinned) => Some(pinned),
            Standing::Flagged | Standing::New | Standing::Unaccepted => None,
        }
    }
}

impl Offer {
    pub(super) fn new(
        listing: Arc<Listing>,
        pins: &Pins,
        config: &config::Server,
        scanner: QuarantineMode,
    ) -> Self {
        let present = listing
            .items
            .iter()
            .filter(|item| item.kind != Kind::Tool || config.tools.permits(&item.name));
        let entries: Vec<Entry> =
            present.map(|item| Entry::new(item, pins, config.review, scanner)).collect();
        let mut dropped = listing.dropped.clone();
        let (mut tools, mut prompts, mut instructions) = (Vec::new(), Vec::new(), None);
        let mut skills = Vec::new();
        for item in entries.iter().filter_map(Entry::pinned) {
            let definitions = match item.kind {
                Kind::Tool => &mut tools,
                Kind::Prompt => &mut prompts,
                Kind::Skill => {
                    skills.push(skills::pinned(item, &config.name).into());
                    continue;
                }
                Kind::Instructions => {
                    instructions =
                        Some(text::clip(item.description().trim(), LONGEST_INSTRUCTIONS).into());
                    continue;
                }
            };
            match Definition::of(item) {
                Ok(definition) => definitions.push(Arc::new(definition)),
                Err(why) => dropped.push((item.label(), why.to_string())),
            }
        }
        let resource_reader =
            listing.resources.is_some().then(|| Arc::new(Definition::read_resource()));
        tools.extend(resource_reader.clone().filter(|reader| {
            listing.lists_resources
                && config.tools.permits(&reader.name)
                && listing.items.iter().all(|item| item.name != reader.name)
        }));
        let changed_tools = entries
            .iter()
            .filter(|entry| {
                entry.listed.kind == Kind::Tool && matches!(entry.standing, Standing::Changed(_))
            })
            .map(|entry| entry.listed.name.clone())
            .collect();
        Self {
            listing,
            entries,
            tools,
            prompts,
            skills,
            instructions,
            resource_reader,
            dropped,
            changed_tools,
        }
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.standing.waits())
    }

    /// The tools that the model is not offered until a person accepts them.
    pub fn held_tools(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(|entry| entry.listed.kind == Kind::Tool && entry.pinned().is_none())
    }

    /// Also of those that are held, or that the config leaves out.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        let listed =
            self.listing.items.iter().filter(|item| item.kind == Kind::Tool).map(|item| &item.name);
        listed.chain(self.resource_reader.iter().map(|reader| &reader.name)).map(String::as_str)
    }

    pub fn has_changed(&self, tool: &str) -> bool {
        self.changed_tools.contains(tool)
    }

    pub fn unread(&self) -> usize {
        self.entries.iter().filter(|entry| matches!(entry.standing, Standing::Unread)).count()
    }

    /// Whether the server still has what `definition` was made of.
    pub fn still_has(&self, definition: &Definition) -> bool {
        let mut all = self.tools.iter().chain(&self.prompts).chain(&self.resource_reader);
        all.any(|own| (own.action, &own.name) == (definition.action, &definition.name))
    }
}
