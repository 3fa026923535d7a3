//! Exit codes, all in one place.

use crate::{
    engine::AgendaOutcome,
    error::{Error, Kind},
    session::{Receipt, TurnEnding},
    types::Outcome,
};

#[derive(Debug, Clone, Copy)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    HeldBack = 3,
    Limit = 4,
    MissingServer = 6,
    Interrupted = 130,
}

impl Exit {
    /// The first that is not a success.
    pub fn or(self, other: Self) -> Self {
        if matches!(self, Self::Success) { other } else { self }
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Ok => Self::Success,
            Outcome::Failed => Self::Failed,
            Outcome::Denied | Outcome::Refused => Self::HeldBack,
            Outcome::Interrupted => Self::Interrupted,
        }
    }
}

impl From<&AgendaOutcome> for Exit {
    fn from(attended: &AgendaOutcome) -> Self {
        match attended {
            AgendaOutcome::Hooks(outcomes) => {
                outcomes.iter().copied().map(Self::from).fold(Self::Success, Self::or)
            }
            AgendaOutcome::Automation(receipt) => Self::from(&**receipt),
        }
    }
}

impl From<&Error> for Exit {
    fn from(error: &Error) -> Self {
        match error.kind {
            Kind::Failed | Kind::NeedsLogin | Kind::TooLong => Self::Failed,
            Kind::Usage => Self::Usage,
            Kind::MissingServer => Self::MissingServer,
            Kind::Interrupted => Self::Interrupted,
        }
    }
}

impl From<&Receipt> for Exit {
    fn from(receipt: &Receipt) -> Self {
        match receipt.ending {
            TurnEnding::Answered if receipt.was_held_back() => Self::HeldBack,
            TurnEnding::Answered => Self::Success,
            TurnEnding::Stopped(_) => Self::Limit,
            TurnEnding::Interrupted => Self::Interrupted,
            TurnEnding::Failed(_) => Self::Failed,
        }
    }
}
