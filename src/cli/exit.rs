//! The exit codes, and which result leads to which.

use crate::{
    engine::QueuedWorkOutcome,
    error::{Error, ErrorKind},
    session::{CheckResult, Receipt, TurnEnding},
    types::Outcome,
};

/// An exit code of weir.
#[derive(Debug, Clone, Copy)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    /// A call was denied or blocked, or the user did not confirm an action.
    NotApproved = 3,
    /// A limit, such as `--max-steps`, stopped the work.
    LimitReached = 4,
    /// The model answered, and the `check` command still fails.
    CheckFailed = 5,
    MissingServer = 6,
    Interrupted = 130,
}

impl Exit {
    /// Returns `Success` if `succeeded`, and otherwise `Failed`.
    pub fn success_if(succeeded: bool) -> Self {
        if succeeded { Self::Success } else { Self::Failed }
    }
    /// Returns `self` unless it is a success, and otherwise `other`.
    pub fn or(self, other: Self) -> Self {
        if matches!(self, Self::Success) { other } else { self }
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Ok => Self::Success,
            Outcome::Failed => Self::Failed,
            Outcome::Denied | Outcome::Refused => Self::NotApproved,
            Outcome::Interrupted => Self::Interrupted,
        }
    }
}

impl From<&QueuedWorkOutcome> for Exit {
    fn from(outcome: &QueuedWorkOutcome) -> Self {
        match outcome {
            QueuedWorkOutcome::Hooks(outcomes) => {
                outcomes.iter().copied().map(Self::from).fold(Self::Success, Self::or)
            }
            QueuedWorkOutcome::Automation(receipt) => Self::from(&**receipt),
        }
    }
}

impl From<&Error> for Exit {
    fn from(error: &Error) -> Self {
        match error.kind {
            ErrorKind::Failed
            | ErrorKind::NeedsLogin
            | ErrorKind::TooLong
            | ErrorKind::TooManyBytes
            | ErrorKind::Rejected
            | ErrorKind::Declined => Self::Failed,
            ErrorKind::OverBudget => Self::LimitReached,
            ErrorKind::Usage => Self::Usage,
            ErrorKind::MissingServer => Self::MissingServer,
            ErrorKind::Interrupted => Self::Interrupted,
        }
    }
}

impl From<&Receipt> for Exit {
    fn from(receipt: &Receipt) -> Self {
        match receipt.ending {
            TurnEnding::Answered if matches!(receipt.check, Some((_, CheckResult::Failed))) => {
                Self::CheckFailed
            }
            TurnEnding::Answered if receipt.has_denied_or_blocked() => Self::NotApproved,
            TurnEnding::Answered => Self::Success,
            TurnEnding::Stopped(_) => Self::LimitReached,
            TurnEnding::Interrupted => Self::Interrupted,
            TurnEnding::Failed(_) if receipt.lacks_server => Self::MissingServer,
            TurnEnding::Failed(_)
                if receipt.steps.iter().any(|step| step.outcome.is_denied_or_refused()) =>
            {
                Self::NotApproved
            }
            TurnEnding::Failed(_) => Self::Failed,
        }
    }
}
