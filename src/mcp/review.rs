//! A server's text as a person is shown it. Accepting a page pins exactly the text that was on it.

use std::sync::Arc;

use serde_json::json;

use super::{
    Server,
    item::{Item, Kind},
    offer::{Entry, Standing},
};
use crate::{
    config::QuarantineMode,
    error::{Error, Result},
    protocol::{Page, Review},
    text,
    workspace::diff,
};

const DIGEST_DIGITS: usize = 32;

pub struct Proposal {
    pub review: Arc<Review>,
    /// One for each page.
    items: Vec<Arc<Item>>,
}

impl Server {
    /// What `names` name, or else all that nobody has accepted, with what waits first.
    pub fn propose(&self, names: &[String]) -> Result<Proposal> {
        let offer =
            self.offer().ok_or_else(|| Error::failed(format!("{} is not connected", self.name)))?;
        let known: Vec<&str> =
            offer.entries.iter().map(|entry| entry.listed.name.as_str()).collect();
        if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
            let advice = text::did_you_mean(name, &known);
            return Err(Error::usage(format!("{} has no `{name}`; {advice}", self.name)));
        }
        let is_wanted = |entry: &&Entry| match names {
            [] => !matches!(entry.standing, Standing::Accepted(_)),
            _ => names.contains(&entry.listed.name),
        };
        let mut entries: Vec<&Entry> = offer.entries.iter().filter(is_wanted).collect();
        // In an order that does not depend on the server's, so that the digest does not.
        entries.sort_by_key(|entry| (!entry.standing.waits(), entry.listed.key()));
        let items: Vec<Arc<Item>> = entries.iter().map(|entry| entry.listed.clone()).collect();
        let mut whole = json!([self.identity, items]);
        whole.sort_all_objects();
        let review = Review {
            server: self.name.clone(),
            digest: text::digest(whole.to_string())[..DIGEST_DIGITS].into(),
            pages: entries.into_iter().map(page).collect(),
        };
        Ok(Proposal { review: review.into(), items })
    }

    pub fn accept(&self, proposal: &Proposal, pages: &[usize]) -> Result<()> {
        let items: Vec<_> =
            pages.iter().filter_map(|&page| proposal.items.get(page).cloned()).collect();
        tracing::info!(server = self.name, count = items.len(), "mcp.review.accept");
        self.pins()?.accept(items)?;
        self.reconsider();
        Ok(())
    }
}

fn page(Entry { listed, standing }: &Entry) -> Page {
    let new = listed.written_out();
    let old =
        if let Standing::Changed(pinned) = standing { pinned.written_out() } else { new.clone() };
    let meaning = match standing {
        Standing::Accepted(acceptance) => {
            format!("by {} on {}", acceptance.by, acceptance.time.strftime("%F"))
        }
        Standing::Unread => "in use, as it was first listed".into(),
        Standing::Changed(_) => "the model still has the old text".into(),
        Standing::Flagged | Standing::New | Standing::Unaccepted => "kept from the model".into(),
    };
    Page {
        title: if listed.kind == Kind::Tool {
            format!("the tool {}", listed.label())
        } else {
            listed.label()
        },
        status: format!("{standing}: {meaning}"),
        flagged: listed.flagged(QuarantineMode::Gate),
        lines: diff::whole(&old, &new),
    }
}
