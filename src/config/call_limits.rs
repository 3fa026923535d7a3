//! The keys `rate` and `breaker` of a server or a service.

use std::{fmt, time::Duration};

use crate::{
    text,
    yaml::{Diagnostics, Field, Node, Table},
};

const DEFAULT_BREAKER: Breaker = Breaker { failures: 5, cooldown: Duration::from_secs(30) };

/// The limits that one entry of the config puts on calls.
#[derive(Debug, Clone)]
pub struct CallLimits {
    pub owner: LimitOwner,
    pub rate: Option<Rate>,
    pub breaker: Option<Breaker>,
}

/// The entry that sets a limit. All the calls under one owner are counted together.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum LimitOwner {
    Server(String),
    Service(String),
}

/// At most `calls` calls start in any `period`.
#[derive(Debug, Clone, Copy)]
pub struct Rate {
    pub calls: usize,
    pub period: Duration,
}

/// After this many `failures` in a row, no call is sent for the `cooldown`.
#[derive(Debug, Clone, Copy)]
pub struct Breaker {
    pub failures: usize,
    pub cooldown: Duration,
}

impl CallLimits {
    /// Reads both keys of an entry, and returns `None` if it has neither.
    pub(super) fn read(table: &mut Table<'_>, owner: LimitOwner) -> Option<Self> {
        let rate = table.read("rate", read_rate);
        let breaker = table.read("breaker", read_breaker);
        (rate.is_some() || breaker.is_some()).then_some(Self { owner, rate, breaker })
    }
}

fn read_rate(field: &Field<'_>) -> Option<Rate> {
    let written = field.text()?;
    let parse = || {
        let (calls, period) = written.split_once('/')?;
        let period = period.trim();
        let count = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
        let period =
            Diagnostics::default().root(&Node::from(format!("{count}{period}"))).timeout()?;
        Some(Rate { calls: calls.trim().parse().ok().filter(|&calls| calls > 0)?, period })
    };
    parse().or_else(|| {
        field.fail(format!(
            "`{written}` is not a rate; write CALLS/TIME, both above zero, such as 60/1m"
        ))
    })
}

fn read_breaker(field: &Field<'_>) -> Option<Breaker> {
    if !field.is_map() {
        return field.fail("write it as {failures: 5, cooldown: 30s}");
    }
    let mut table = field.table();
    let failures = table.read("failures", |field| match field.count()? {
        0 => field.fail("must be above zero"),
        count => Some(count),
    });
    let cooldown = table.read("cooldown", Field::timeout);
    table.finish();
    Some(Breaker {
        failures: failures.unwrap_or(DEFAULT_BREAKER.failures),
        cooldown: cooldown.unwrap_or(DEFAULT_BREAKER.cooldown),
    })
}

impl fmt::Display for LimitOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(name) => write!(f, "the server {name}"),
            Self::Service(name) => write!(f, "the service {name}"),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.calls, text::seconds(self.period))
    }
}

impl fmt::Display for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failures = text::count(self.failures, "failure");
        write!(f, "{} after {failures}", text::seconds(self.cooldown))
    }
}
