//! What the model gets from a server: whatever is pinned, permitted by the config and still listed.

use std::{collections::HashSet, fmt, sync::Arc};

use super::{
    definition::McpDefinition,
    item::{ItemKind, McpItem},
    listing::McpListing,
    pins::{Acceptance, Pin, Pins},
    skills,
};
use crate::{
    config::{self, QuarantineMode, ReviewMode},
    skills::Skill,
    text,
};

const MAX_INSTRUCTIONS_LEN: usize = 4000;

/// How a listed item compares with its pin. The names of the waiting ones appear in JSON output.
#[derive(Debug, Clone)]
pub enum ReviewStatus {
    /// A person has accepted exactly this text.
    Accepted(Acceptance),
    /// Pinned on the first connection and in use, but nobody has reviewed it.
    NotReviewed,
    /// The listed text differs from this pinned text, which the model keeps using.
    Changed(Arc<McpItem>),
    /// Not pinned, and the scanner flags it.
    Flagged,
    /// Not pinned, because it appeared after the first connection.
    New,
    /// Not yet accepted, with `review: all`.
    Unaccepted,
}

/// An item as the server now lists it, with its review status.
#[derive(Debug)]
pub struct OfferEntry {
    pub listed: Arc<McpItem>,
    pub status: ReviewStatus,
}

/// What the model may use from one server, and what is waiting for review.
///
/// An offer is an immutable result of comparing an [`McpListing`] with the [`Pins`] and the
/// config. Its tools, prompts, skills and instructions are made from pinned text only.
#[derive(Debug)]
pub struct McpOffer {
    pub listing: Arc<McpListing>,
    /// Every listed item, except the tools that the config excludes.
    pub entries: Vec<OfferEntry>,
    pub tools: Vec<Arc<McpDefinition>>,
    pub prompts: Vec<Arc<McpDefinition>>,
    pub skills: Vec<Arc<Skill>>,
    pub instructions: Option<String>,
    /// Reads a resource for the user's `@server:URI`, even if the config excludes that tool.
    pub resource_reader: Option<Arc<McpDefinition>>,
    /// The name of each item that is unusable, and the reason.
    pub dropped: Vec<(String, String)>,
    changed_tools: HashSet<String>,
}

impl ReviewStatus {
    /// Whether the listed text is waiting for review, and so is hidden from the model.
    pub fn is_waiting(&self) -> bool {
        !matches!(self, Self::Accepted(_) | Self::NotReviewed)
    }
}

impl fmt::Display for ReviewStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Accepted(_) => "accepted",
            Self::NotReviewed => "not reviewed",
            Self::Changed(_) => "changed",
            Self::Flagged => "flagged",
            Self::New => "new",
            Self::Unaccepted => "unaccepted",
        })
    }
}

impl fmt::Display for OfferEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.listed.label(), self.status)
    }
}

impl OfferEntry {
    fn new(
        listed: &Arc<McpItem>,
        pins: &Pins,
        review: ReviewMode,
        scanner: QuarantineMode,
    ) -> Self {
        let counts = |pin: &&Pin| review == ReviewMode::Changes || pin.acceptance.is_some();
        let status = match pins.get(listed).filter(counts) {
            Some(pin) if pin.item != *listed => ReviewStatus::Changed(pin.item.clone()),
            Some(pin) => {
                pin.acceptance.clone().map_or(ReviewStatus::NotReviewed, ReviewStatus::Accepted)
            }
            None if !listed.flagged_text(scanner).is_empty() => ReviewStatus::Flagged,
            None if review == ReviewMode::All => ReviewStatus::Unaccepted,
            None => ReviewStatus::New,
        };
        Self { listed: listed.clone(), status }
    }

    /// Returns the version of the item that the model may see, if there is one.
    pub(super) fn pinned(&self) -> Option<&Arc<McpItem>> {
        match &self.status {
            ReviewStatus::Accepted(_) | ReviewStatus::NotReviewed => Some(&self.listed),
            ReviewStatus::Changed(pinned) => Some(pinned),
            ReviewStatus::Flagged | ReviewStatus::New | ReviewStatus::Unaccepted => None,
        }
    }
}

impl McpOffer {
    /// Compares `listing` with `pins`, and builds definitions from the pinned text.
    pub(super) fn new(
        listing: Arc<McpListing>,
        pins: &Pins,
        config: &config::ServerConfig,
        scanner: QuarantineMode,
    ) -> Self {
        let reader = listing.resources.as_ref().map(|_| McpDefinition::read_resource());
        let mut offer = Self {
            listing: listing.clone(),
            entries: Vec::new(),
            tools: Vec::new(),
            prompts: Vec::new(),
            skills: Vec::new(),
            instructions: None,
            resource_reader: reader.map(Arc::new),
            dropped: listing.dropped.clone(),
            changed_tools: HashSet::new(),
        };
        for item in &listing.items {
            if item.kind == ItemKind::Tool && !config.tools.permits(&item.name) {
                continue;
            }
            let entry = OfferEntry::new(item, pins, config.review, scanner);
            if let Some(pinned) = entry.pinned() {
                offer.add_pinned(pinned, &config.name);
            }
            if item.kind == ItemKind::Tool && matches!(entry.status, ReviewStatus::Changed(_)) {
                offer.changed_tools.insert(item.name.clone());
            }
            offer.entries.push(entry);
        }
        if let Some(reader) = &offer.resource_reader
            && listing.lists_resources
            && config.tools.permits(&reader.name)
            && listing.items.iter().all(|item| item.name != reader.name)
        {
            offer.tools.push(reader.clone());
        }
        offer
    }

    /// Makes a pinned item available to the model, or records why it is unusable.
    fn add_pinned(&mut self, item: &Arc<McpItem>, server: &str) {
        match item.kind {
            ItemKind::Skill => self.skills.push(skills::from_pinned(item, server).into()),
            // Only the agent that names it gets it, from `Server::agent_instruction`.
            ItemKind::Instructions if item.instruction_uri().is_some() => {}
            ItemKind::Instructions => {
                let clipped = text::clip(item.description().trim(), MAX_INSTRUCTIONS_LEN);
                self.instructions = Some(clipped.into());
            }
            ItemKind::Tool | ItemKind::Prompt => match McpDefinition::from_item(item) {
                Ok(tool) if item.kind == ItemKind::Tool => self.tools.push(tool.into()),
                Ok(prompt) => self.prompts.push(prompt.into()),
                Err(why) => self.dropped.push((item.label(), why.to_string())),
            },
        }
    }

    /// Returns the entries that are waiting for review.
    pub fn waiting(&self) -> impl Iterator<Item = &OfferEntry> {
        self.entries.iter().filter(|entry| entry.status.is_waiting())
    }

    /// Returns the tools that are waiting for review and have no earlier version for the model to
    /// use.
    pub fn hidden_tools(&self) -> impl Iterator<Item = &OfferEntry> {
        let tools = self.entries.iter().filter(|entry| entry.listed.kind == ItemKind::Tool);
        tools.filter(|entry| entry.pinned().is_none())
    }

    /// Returns the names of all tools, including those that are hidden or that the config excludes.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        let tools = self.listing.items.iter().filter(|item| item.kind == ItemKind::Tool);
        let reader = self.resource_reader.as_ref().map(|reader| reader.name.as_str());
        tools.map(|tool| tool.name.as_str()).chain(reader)
    }

    /// Whether the server now lists `tool` with text that differs from its pin.
    pub fn has_changed(&self, tool: &str) -> bool {
        self.changed_tools.contains(tool)
    }

    /// Returns how many items are in use but not reviewed.
    pub fn not_reviewed_count(&self) -> usize {
        let statuses = self.entries.iter().map(|entry| &entry.status);
        statuses.filter(|status| matches!(status, ReviewStatus::NotReviewed)).count()
    }

    /// Whether the tool or prompt that `definition` describes is still on offer.
    pub fn still_has(&self, definition: &McpDefinition) -> bool {
        let mut all = self.tools.iter().chain(&self.prompts).chain(&self.resource_reader);
        all.any(|own| (own.action, &own.name) == (definition.action, &definition.name))
    }
}
