//! The `policy` section.

use std::{fmt, str::FromStr, time::Duration};

use super::ManagedPolicy;
use crate::{
    error::{Error, Result},
    types::{HostPattern, Tier},
    yaml::{Field, Table},
};

const APPROVAL_TIMEOUT: Duration = Duration::from_secs(300);

/// A value of `auto_approve`: the highest tier that runs without asking.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AutoApprove {
    None,
    UpTo(Tier),
}

impl AutoApprove {
    /// The open gate, as `--yolo` sets it: every tier is approved.
    pub const OPEN: Self = Self::UpTo(Tier::Destructive);

    /// Whether calls of this tier run without asking.
    pub fn covers(self, tier: Tier) -> bool {
        Self::UpTo(tier) <= self
    }
}

impl FromStr for AutoApprove {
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

impl fmt::Display for AutoApprove {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::UpTo(tier) => tier.fmt(f),
        }
    }
}

/// What weir does about a possible prompt injection. The strictest is first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuarantineMode {
    /// Warn, and ask before each call that could act on the text.
    Gate,
    Warn,
    /// Do not scan results.
    Off,
}

/// The settings of the `policy` section, with the managed policy that limits them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PolicySettings {
    pub auto_approve: AutoApprove,
    pub airgap: bool,
    pub quarantine: QuarantineMode,
    /// How long an approval prompt waits for an answer. `None` waits for ever.
    pub approval_timeout: Option<Duration>,
    pub allow_hosts: Vec<HostPattern>,
    pub deny_hosts: Vec<HostPattern>,
    pub allow_trifecta: bool,
    pub managed: ManagedPolicy,
}

/// Reads the `policy` section.
pub(super) fn read(mut table: Table<'_>, managed: ManagedPolicy) -> PolicySettings {
    let timeout = table.read("approval_timeout", Field::duration).unwrap_or(APPROVAL_TIMEOUT);
    let auto_approve = table.read("auto_approve", Field::parse);
    let settings = PolicySettings {
        auto_approve: auto_approve.unwrap_or(AutoApprove::UpTo(Tier::ReadOnly)),
        airgap: table.read("airgap", Field::boolean).unwrap_or(false) || managed.airgap,
        quarantine: table.read("quarantine", quarantine_mode).unwrap_or(QuarantineMode::Gate),
        approval_timeout: (!timeout.is_zero()).then_some(timeout),
        allow_hosts: table.list("allow_hosts"),
        deny_hosts: table.list("deny_hosts"),
        allow_trifecta: table.read("allow_trifecta", Field::boolean).unwrap_or(false),
        managed,
    };
    table.finish();
    settings
}

/// Reads a `quarantine` value.
pub(super) fn quarantine_mode(field: &Field<'_>) -> Option<QuarantineMode> {
    use QuarantineMode::{Gate, Off, Warn};
    field.one_of(&[("gate", Gate), ("warn", Warn), ("off", Off)])
}
