//! The ledger as a table.

use jiff::tz::TimeZone;

use crate::{
    egress::{Entry, Status, Traffic},
    render::{Report, Tone},
    text,
};

/// The last `most` of `entries`.
pub fn ledger(entries: &[Entry], most: usize) -> Report {
    if entries.is_empty() {
        return Report::of(Tone::Plain, "The ledger is empty.");
    }
    let (earlier, shown) = entries.split_at(entries.len().saturating_sub(most));
    let zone = TimeZone::system();
    let row = |entry: &Entry| {
        let (tone, is_counted) = match entry.status {
            Status::Sent | Status::Local => (Tone::Plain, true),
            Status::Blocked => (Tone::Bad, false),
            Status::Untracked => (Tone::Warn, false),
        };
        let size = |bytes| if is_counted { text::size(bytes) } else { "-".into() };
        [
            (
                Tone::Faint,
                entry.time.to_zoned_datetime(zone.clone()).strftime("%m-%d %T").to_string(),
            ),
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
    let part = if earlier.is_empty() {
        String::new()
    } else {
        format!("The last {} of {}. ", shown.len(), entries.len())
    };
    table.text(
        Tone::Strong,
        format!(
            "{part}In all: {}",
            crate::render::turn::traffic(&Traffic::of(entries)).join(" · ")
        ),
    )
}
