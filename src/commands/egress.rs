//! `weir egress` and `/policy egress`: shows the ledger as a table.

use jiff::tz::TimeZone;

use crate::{
    egress::{EgressStatus, LedgerEntry, TrafficSummary},
    render::{Report, Tone, turn},
    text,
};

/// Renders the last `limit` of `entries`, followed by the totals of all of them.
pub fn ledger(entries: &[LedgerEntry], limit: usize) -> Report {
    if entries.is_empty() {
        return Report::plain("The ledger is empty.");
    }
    let (earlier, shown) = entries.split_at(entries.len().saturating_sub(limit));
    let zone = TimeZone::system();
    let row = |entry: &LedgerEntry| {
        let (tone, is_counted) = match entry.status {
            EgressStatus::Sent | EgressStatus::Local => (Tone::Plain, true),
            EgressStatus::Blocked => (Tone::Bad, false),
            EgressStatus::Untracked => (Tone::Warn, false),
        };
        let size = |bytes| if is_counted { text::size(bytes) } else { "-".into() };
        let time = entry.time.to_zoned_datetime(zone.clone());
        [
            (Tone::Faint, time.strftime("%m-%d %T").to_string()),
            (Tone::Plain, entry.channel.to_string()),
            (tone, entry.status.to_string()),
            (Tone::Plain, entry.host.clone().unwrap_or_else(|| "unknown".into())),
            (Tone::Plain, size(entry.bytes_out)),
            (Tone::Plain, size(entry.bytes_in)),
            (Tone::Faint, entry.cause.cause.clone()),
        ]
    };
    let header = ["time", "via", "status", "host", "out", "in", "cause"]
        .map(|name| (Tone::Strong, name.to_owned()));
    let table = Report::default().table([header].into_iter().chain(shown.iter().map(row)));
    let mut totals = format!("Total: {}", turn::traffic(&TrafficSummary::of(entries)).join(" · "));
    if !earlier.is_empty() {
        totals = format!("The last {} of {}. {totals}", shown.len(), entries.len());
    }
    table.text(Tone::Strong, totals)
}
