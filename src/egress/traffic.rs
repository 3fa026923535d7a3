//! Ledger entries, added up.

use super::{Channel, Entry, Status};

/// In the order of each total's first entry.
#[derive(Debug, Clone, Default)]
pub struct Traffic(Vec<Total>);

#[derive(Debug, Clone)]
pub struct Total {
    pub channel: Channel,
    pub host: Option<String>,
    pub status: Status,
    pub entries: usize,
    pub bytes_out: u64,
}

impl Traffic {
    pub fn of(entries: &[Entry]) -> Self {
        let mut traffic = Self::default();
        for entry in entries {
            traffic.add(entry);
        }
        traffic
    }

    pub fn add(&mut self, &Entry { channel, ref host, status, bytes_out, .. }: &Entry) {
        let is_alike = |total: &&mut Total| {
            (total.channel, &total.host, total.status) == (channel, host, status)
        };
        match self.0.iter_mut().find(is_alike) {
            Some(total) => {
                (total.entries, total.bytes_out) = (total.entries + 1, total.bytes_out + bytes_out)
            }
            None => {
                self.0.push(Total { channel, host: host.clone(), status, entries: 1, bytes_out })
            }
        }
    }

    pub fn totals(&self) -> &[Total] {
        &self.0
    }

    pub fn count(&self, status: Status) -> usize {
        self.0.iter().filter(|total| total.status == status).map(|total| total.entries).sum()
    }
}
