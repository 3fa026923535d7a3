//! Exit codes, all in one place.

use crate::{
    engine::Attended,
    error::{Error, Kind},
    event::Outcome,
    session::{Ending, Receipt},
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

impl From<&Attended> for Exit {
    fn from(attended: &Attended) -> Self {
        match attended {
            Attended::Hooks(outcomes) => {
                outcomes.iter().copied().map(Self::from).fold(Self::Success, Self::or)
            }
            Attended::Automation(receipt) => Self::from(&**receipt),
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
            Ending::Answered if receipt.was_held_back() => Self::HeldBack,
            Ending::Answered => Self::Success,
            Ending::Stopped(_) => Self::Limit,
            Ending::Interrupted => Self::Interrupted,
            Ending::Failed(_) => Self::Failed,
        }
    }
}
