//! Showing a server's text for review. Accepting a page pins exactly the text that was on it.

use std::sync::Arc;

use serde_json::json;

use super::{
    Server,
    item::{ItemKind, McpItem},
    offer::{OfferEntry, ReviewStatus},
    pins::Acceptance,
};
use crate::{
    config::QuarantineMode,
    error::{Error, Result},
    protocol::{Review, ReviewPage},
    text,
    workspace::diff,
};

const DIGEST_DIGITS: usize = 32;

/// The pages of a review, together with the exact items that accepting them would pin.
pub struct PendingReview {
    pub review: Arc<Review>,
    /// One item for each page, in the same order.
    items: Vec<Arc<McpItem>>,
}

impl Server {
    /// Prepares a review of the items in `names` or, if it is empty, of all that nobody has
    /// accepted. Items that are waiting for review come first.
    pub fn prepare_review(&self, names: &[String]) -> Result<PendingReview> {
        let offer =
            self.offer().ok_or_else(|| Error::failed(format!("{} is not connected", self.name)))?;
        let known: Vec<&str> =
            offer.entries.iter().map(|entry| entry.listed.name.as_str()).collect();
        if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
            let advice = text::did_you_mean(name, &known);
            return Err(Error::usage(format!("{} has no `{name}`; {advice}", self.name)));
        }
        let is_wanted = |entry: &&OfferEntry| match names {
            [] => !matches!(entry.status, ReviewStatus::Accepted(_)),
            _ => names.contains(&entry.listed.name),
        };
        let mut entries: Vec<&OfferEntry> = offer.entries.iter().filter(is_wanted).collect();
        // Sorted, so that the digest does not depend on the order in which the server lists them.
        entries.sort_by_key(|entry| (!entry.status.is_waiting(), entry.listed.key()));
        let items: Vec<Arc<McpItem>> = entries.iter().map(|entry| entry.listed.clone()).collect();
        let mut whole = json!([self.identity, items]);
        whole.sort_all_objects();
        let review = Review {
            server: self.name.clone(),
            digest: text::digest(whole.to_string())[..DIGEST_DIGITS].into(),
            pages: entries.into_iter().map(page).collect(),
        };
        Ok(PendingReview { review: review.into(), items })
    }

    /// Pins the items on the given pages, and updates the offer.
    pub fn accept(&self, pending: &PendingReview, pages: &[usize]) -> Result<()> {
        let items: Vec<_> =
            pages.iter().filter_map(|&page| pending.items.get(page).cloned()).collect();
        tracing::info!(server = self.name, count = items.len(), "mcp.review.accept");
        self.load_pins()?.accept(items)?;
        self.refresh_offer();
        Ok(())
    }
}

fn page(OfferEntry { listed, status }: &OfferEntry) -> ReviewPage {
    let new = listed.review_text();
    let old = if let ReviewStatus::Changed(pin) = status { pin.review_text() } else { new.clone() };
    let meaning = match status {
        ReviewStatus::Accepted(Acceptance { by, time }) => {
            format!("by {by} on {}", time.strftime("%F"))
        }
        ReviewStatus::NotReviewed => "in use since the first connection".into(),
        ReviewStatus::Changed(_) => "the model still has the old text".into(),
        ReviewStatus::Flagged | ReviewStatus::New | ReviewStatus::Unaccepted => {
            "hidden from the model".into()
        }
    };
    let label = listed.label();
    ReviewPage {
        title: if listed.kind == ItemKind::Tool { format!("the tool {label}") } else { label },
        status: format!("{status}: {meaning}"),
        flagged: listed.flagged_text(QuarantineMode::Gate),
        lines: diff::whole(&old, &new),
    }
}
