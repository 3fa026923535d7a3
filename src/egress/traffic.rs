//! Adds up ledger entries.

use super::{EgressChannel, EgressStatus, LedgerEntry};

/// Totals of ledger entries, in the order of each total's first entry.
#[derive(Debug, Clone, Default)]
pub struct TrafficSummary(Vec<TrafficTotal>);

/// The sum of the entries that have the same channel, host and status.
#[derive(Debug, Clone)]
pub struct TrafficTotal {
    pub channel: EgressChannel,
    pub host: Option<String>,
    pub status: EgressStatus,
    pub entries: usize,
    pub bytes_out: u64,
}

impl TrafficSummary {
    /// Adds up `entries`.
    pub fn of(entries: &[LedgerEntry]) -> Self {
        let mut traffic = Self::default();
        for entry in entries {
            traffic.add(entry);
        }
        traffic
    }

    /// Adds one entry to its total.
    pub fn add(&mut self, &LedgerEntry { channel, ref host, status, bytes_out, .. }: &LedgerEntry) {
        let is_alike = |total: &&mut TrafficTotal| {
            (total.channel, &total.host, total.status) == (channel, host, status)
        };
        if let Some(total) = self.0.iter_mut().find(is_alike) {
            total.entries += 1;
            total.bytes_out += bytes_out;
        } else {
            let host = host.clone();
            self.0.push(TrafficTotal { channel, host, status, entries: 1, bytes_out });
        }
    }

    /// Returns the totals.
    pub fn totals(&self) -> &[TrafficTotal] {
        &self.0
    }

    /// Returns how many entries have `status`.
    pub fn count(&self, status: EgressStatus) -> usize {
        self.0.iter().filter(|total| total.status == status).map(|total| total.entries).sum()
    }
}
