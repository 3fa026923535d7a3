//! The `policy` section.

use std::{fmt, str::FromStr, time::Duration};

use super::Managed;
use crate::{
    error::{Error, Result},
    types::{HostPattern, Tier},
    yaml::{Field, Table},
};

const APPROVAL_TIMEOUT: Duration = Duration::from_secs(300);

/// The highest tier that runs without a question.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Threshold {
    None,
    UpTo(Tier),
}

impl Threshold {
    pub const OPEN: Self = Self::UpTo(Tier::Destructive);

    pub fn covers(self, tier: Tier) -> bool {
        Self::UpTo(tier) <= self
    }
}

impl FromStr for Threshold {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        if word.eq_ignore_ascii_case("none") {
            return Ok(Self::None);
        }
        let problem =
            format!("`{word}` is not one of none, read_only, side_effecting, destructive");
        word.parse().map(Self::UpTo).map_err(|_| Error::usage(problem))
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::UpTo(tier) => tier.fmt(f),
        }
    }
}

/// The strictest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuarantineMode {
    Gate,
    Warn,
    Off,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PolicySettings {
    pub auto_approve: Threshold,
    pub airgap: bool,
    pub quarantine: QuarantineMode,
    /// Absent to wait for ever.
    pub approval_timeout: Option<Duration>,
    pub allow_hosts: Vec<HostPattern>,
    pub deny_hosts: Vec<HostPattern>,
    pub allow_trifecta: bool,
    pub managed: Managed,
}

pub(super) fn read(mut table: Table<'_>, managed: Managed) -> PolicySettings {
    let timeout = table.read("approval_timeout", Field::duration).unwrap_or(APPROVAL_TIMEOUT);
    let settings = PolicySettings {
        auto_approve: table
            .read("auto_approve", Field::parse)
            .unwrap_or(Threshold::UpTo(Tier::ReadOnly)),
        airgap: table.read("airgap", Field::flag).unwrap_or(false) || managed.airgap,
        quarantine: table.read("quarantine", quarantine_mode).unwrap_or(QuarantineMode::Gate),
        approval_timeout: (!timeout.is_zero()).then_some(timeout),
        allow_hosts: table.list("allow_hosts"),
        deny_hosts: table.list("deny_hosts"),
        allow_trifecta: table.read("allow_trifecta", Field::flag).unwrap_or(false),
        managed,
    };
    table.finish();
    settings
}

pub(super) fn quarantine_mode(field: &Field<'_>) -> Option<QuarantineMode> {
    field.word(&[
        ("gate", QuarantineMode::Gate),
        ("warn", QuarantineMode::Warn),
        ("off", QuarantineMode::Off),
    ])
}
