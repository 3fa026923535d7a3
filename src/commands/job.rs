//! What a REPL does one at a time, and lets the user interrupt: a turn, or work of weir's own.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Task, model, sessions};
use crate::{
    engine::{AgendaOutcome, Conversation, Options, Prompt, Resume},
    error::{Error, Kind, Result},
    render::{Report, Tone},
    session::{Receipt, TurnEnding},
};

/// How long a task given on the command line waits for servers, whose tools it may be about.
const FIRST_TURN_WAIT: Duration = Duration::from_secs(5);

pub enum ReplJob<'a> {
    Message(String),
    /// The task that the command line gave.
    FirstMessage(String),
    Work(String, Box<dyn FnOnce(CancellationToken) -> Task<'a> + 'a>),
}

pub enum Done {
    Turn(Box<Receipt>),
    Work(Result<Report>),
}

impl<'a> ReplJob<'a> {
    /// Work that an interruption may simply drop.
    pub fn of(label: &str, work: impl Future<Output = Result<Report>> + 'a) -> Self {
        let interrupted = || Err(Error::new(Kind::Interrupted, "Interrupted."));
        Self::Work(
            label.into(),
            Box::new(move |cancel| {
                Box::pin(async move {
                    cancel.run_until_cancelled(work).await.unwrap_or_else(interrupted)
                })
            }),
        )
    }

    /// What the command line asks for, in order.
    pub fn first(
        conversation: &'a Conversation,
        options: &'a Options,
        prompt: Option<String>,
    ) -> Vec<Self> {
        conversation.replay();
        let resume = (options.resume == Resume::Picked)
            .then(|| Self::of("/resume", sessions::resume(conversation, None)));
        let model = match (options.local, conversation.model()) {
            (true, _) => Some(Self::of(
                "--local",
                model::go_local(conversation, options.model.as_ref(), options.effort),
            )),
            (false, None) => Some(Self::of("/model", model::first_run(conversation))),
            (false, Some(_)) => None,
        };
        let prompt = prompt.filter(|prompt| !prompt.trim().is_empty()).map(Self::FirstMessage);
        resume.into_iter().chain(model).chain(prompt).collect()
    }

    /// The next thing on the agenda.
    pub fn due(conversation: &'a Conversation) -> Option<Self> {
        let due = conversation.engine.agenda.take()?;
        let label = due.notice.topic.to_string();
        let work = async move |cancel| match conversation.attend_to(due, &cancel).await {
            AgendaOutcome::Hooks(_) => Ok(Report::default()),
            AgendaOutcome::Automation(receipt) => Ok(Done::Turn(receipt).report(conversation)),
        };
        Some(Self::Work(label, Box::new(|cancel| Box::pin(work(cancel)))))
    }

    pub fn label(&self) -> &str {
        let (Self::Message(label) | Self::FirstMessage(label) | Self::Work(label, _)) = self;
        label
    }

    pub fn message(&self) -> Option<&str> {
        (!matches!(self, Self::Work(..))).then(|| self.label())
    }

    pub async fn run(self, conversation: &Conversation, cancel: CancellationToken) -> Done {
        let typed = match self {
            Self::Work(_, work) => return Done::Work(work(cancel).await),
            Self::Message(typed) => typed,
            Self::FirstMessage(typed) => {
                // A missing required server is reported by the turn itself.
                let servers = tokio::time::timeout(
                    FIRST_TURN_WAIT,
                    conversation.project.wait_for_servers(|_| true),
                );
                drop(cancel.run_until_cancelled(servers).await);
                typed
            }
        };
        Done::Turn(conversation.turn(Prompt::typed(typed), &cancel).await.into())
    }
}

impl Done {
    /// What was queued behind it took that for granted.
    pub fn went_through(&self) -> bool {
        match self {
            Self::Turn(receipt) => receipt.ending == TurnEnding::Answered,
            Self::Work(report) => report.is_ok(),
        }
    }

    pub fn report(self, conversation: &Conversation) -> Report {
        let receipt = match self {
            Self::Work(report) => return Report::or_error(report),
            Self::Turn(receipt) => receipt,
        };
        let tone =
            if matches!(receipt.ending, TurnEnding::Failed(_)) { Tone::Bad } else { Tone::Warn };
        let is_answered = receipt.ending == TurnEnding::Answered;
        let silence = crate::render::turn::silence(&receipt);
        let ending = crate::render::turn::ending(&receipt.ending)
            .or(silence)
            .map(|ending| Report::of(tone, ending));
        let report = ending.unwrap_or_default().then(crate::render::turn::receipt(&receipt));
        if is_answered && conversation.is_planning() {
            report.text(Tone::Warn, "Plan mode is on. /plan go carries this out.")
        } else {
            report
        }
    }
}
