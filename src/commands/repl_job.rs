//! The work that a REPL runs one piece at a time, and that the user can interrupt.
//!
//! These are not the background commands that `/jobs` lists.

use std::time::Duration;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use super::{ReplTask, model, sessions, tasks};
use crate::{
    engine::{Conversation, EngineOptions, QueuedWorkOutcome, ResumeChoice, TurnPrompt},
    error::{Error, ErrorKind, Result},
    render::{Report, Tone, turn},
    session::{Receipt, TurnEnding},
};

/// How long a prompt from the command line waits for MCP servers, since it may be about their
/// tools.
const FIRST_TURN_WAIT: Duration = Duration::from_secs(5);

/// One entry in a REPL's queue: a turn, or a slow command such as `/compact`.
pub enum ReplJob<'a> {
    /// A message that starts a turn.
    Message(String),
    /// The prompt from the command line.
    FirstMessage(String),
    /// A label to show, and a function that starts the work.
    Work(String, Box<dyn FnOnce(CancellationToken) -> ReplTask<'a> + 'a>),
}

/// The result of a [`ReplJob`].
pub enum JobResult {
    Turn(Box<Receipt>),
    Work(Result<Report>),
}

impl<'a> ReplJob<'a> {
    /// Creates a job from work that can simply be dropped when the user interrupts it.
    pub fn cancellable(label: &str, work: impl Future<Output = Result<Report>> + 'a) -> Self {
        let interrupted = || Err(Error::new(ErrorKind::Interrupted, "Interrupted."));
        let work = async move |cancel: CancellationToken| {
            cancel.run_until_cancelled(work).await.unwrap_or_else(interrupted)
        };
        Self::Work(label.into(), Box::new(|cancel| work(cancel).boxed_local()))
    }

    /// Replays a resumed session on screen, and returns the jobs that a REPL starts with: picking a
    /// session, finding a model, and the prompt from the command line.
    pub fn at_startup(
        conversation: &'a Conversation,
        options: &'a EngineOptions,
        prompt: Option<String>,
    ) -> Vec<Self> {
        conversation.replay();
        let mut jobs = Vec::new();
        if options.resume == ResumeChoice::Picked {
            jobs.push(Self::cancellable("/resume", sessions::resume(conversation, None)));
        }
        if options.local {
            let work = model::go_local(conversation, options.model.as_deref(), options.effort);
            jobs.push(Self::cancellable("--local", work));
        } else if conversation.model().is_none() {
            jobs.push(Self::cancellable("/model", model::first_run(conversation)));
        }
        match (prompt.filter(|prompt| !prompt.trim().is_empty()), options.attempts) {
            (Some(prompt), Some(count)) => {
                jobs.push(Self::cancellable(
                    "--attempts",
                    tasks::start_attempts(conversation, prompt, count),
                ));
            }
            (prompt, _) => jobs.extend(prompt.map(Self::FirstMessage)),
        }
        jobs
    }

    /// Takes the next hook or automation that is waiting to run, and returns it as a job.
    pub fn take_queued_event(conversation: &'a Conversation) -> Option<Self> {
        let queued = conversation.project.take_queued_work()?;
        let label = queued.event.topic.to_string();
        let work = async move |cancel| match conversation.run_queued_work(queued, &cancel).await {
            QueuedWorkOutcome::Hooks(_) => Ok(Report::default()),
            QueuedWorkOutcome::Automation(receipt) => {
                Ok(JobResult::Turn(receipt).report(conversation))
            }
        };
        Some(Self::Work(label, Box::new(|cancel| Box::pin(work(cancel)))))
    }

    /// Returns the text that stands for the job on screen.
    pub fn label(&self) -> &str {
        let (Self::Message(label) | Self::FirstMessage(label) | Self::Work(label, _)) = self;
        label
    }

    /// Returns the user's message, if the job is a turn.
    pub fn message(&self) -> Option<&str> {
        (!matches!(self, Self::Work(..))).then(|| self.label())
    }

    /// Runs the job until it ends or `cancel` interrupts it.
    pub async fn run(self, conversation: &Conversation, cancel: CancellationToken) -> JobResult {
        let typed = match self {
            Self::Work(_, work) => return JobResult::Work(work(cancel).await),
            Self::Message(typed) => typed,
            Self::FirstMessage(typed) => {
                // A missing required server is reported by the turn itself.
                let servers = conversation.project.wait_for_servers(|_| true);
                let servers = tokio::time::timeout(FIRST_TURN_WAIT, servers);
                drop(cancel.run_until_cancelled(servers).await);
                typed
            }
        };
        JobResult::Turn(conversation.run_turn(TurnPrompt::typed(typed), &cancel).await.into())
    }
}

impl JobResult {
    /// Whether the job succeeded, which the jobs queued after it rely on.
    pub fn succeeded(&self) -> bool {
        match self {
            Self::Turn(receipt) => receipt.ending == TurnEnding::Answered,
            Self::Work(report) => report.is_ok(),
        }
    }

    /// Renders what to show after the job. For a turn, that is how it ended and its receipt.
    pub fn report(self, conversation: &Conversation) -> Report {
        let receipt = match self {
            Self::Work(report) => return Report::or_error(report),
            Self::Turn(receipt) => receipt,
        };
        let tone =
            if matches!(receipt.ending, TurnEnding::Failed(_)) { Tone::Bad } else { Tone::Warn };
        let is_answered = receipt.ending == TurnEnding::Answered;
        let ending = turn::ending_message(&receipt.ending);
        let report = ending.map(|ending| Report::of(tone, ending)).unwrap_or_default();
        let report = report.then(turn::short_receipt(&receipt));
        if is_answered && conversation.is_planning() {
            report.text(Tone::Warn, "Plan mode is on. /plan go carries this out.")
        } else {
            report
        }
    }
}
