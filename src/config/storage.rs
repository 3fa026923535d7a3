//! The `storage` section.

use crate::yaml::{Field, Table};

const DEFAULT_BUDGET: u64 = 2 << 30;
const MIN_SIZE: u64 = 1 << 20;
const UNITS: [(&str, u64); 8] = [
    ("kb", 1000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("tb", 1_000_000_000_000),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("tib", 1 << 40),
];

/// The settings of the `storage` section.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StorageSettings {
    /// How many bytes weir's state may take, across all projects.
    pub budget: u64,
}

impl Default for StorageSettings {
    fn default() -> Self {
        Self { budget: DEFAULT_BUDGET }
    }
}

/// Reads the `storage` section.
pub(super) fn read(field: Option<Field<'_>>) -> StorageSettings {
    let mut table = Table::of(field);
    let budget = table.read("budget", size).unwrap_or(DEFAULT_BUDGET);
    table.finish();
    StorageSettings { budget }
}

/// Reads a size such as `2GiB`, in bytes.
pub(super) fn size(field: &Field<'_>) -> Option<u64> {
    let text = field.text()?;
    match bytes(text) {
        None => field.fail(format!("`{text}` is not a size, such as 2GiB or 500MB")),
        Some(..MIN_SIZE) => field.fail("must be at least 1MiB"),
        size => size,
    }
}

/// Parses a size. `2G` counts as `2GiB`, as it does for `du` and Docker.
fn bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let (_, factor) =
        UNITS.iter().find(|(name, _)| *name == unit || name.strip_suffix("ib") == Some(unit))?;
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0)?;
    Some((number * *factor as f64).min((u64::MAX >> 8) as f64) as u64)
}
