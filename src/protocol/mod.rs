//! What passes between the engine and a front end: events to show, and questions for the user with
//! their answers.

mod ask;
mod choice;
mod form;
mod server;

use std::{os::fd::OwnedFd, sync::Arc, time::Duration};

use crate::types::{DiffLine, InjectionFlag, Outcome, ToolName, Usage};
use tokio::sync::{mpsc, oneshot};

pub use ask::{
    Answer, Ask, AskedCall, ConversationId, PendingQuestion, Preview, Question, RAISE_AUTO_APPROVE,
    RuleLifetime, TYPEAHEAD_DELAY,
};
pub use choice::{Choice, Chosen, PlanStep, StepState, TypingMode};
pub use form::{Filled, Form, FormField, FormInput};
pub use server::{McpServerEvent, Review, ReviewPage};

/// What a front end reads its events from.
pub type Events = mpsc::UnboundedReceiver<Addressed>;

/// An event, with the conversation that it belongs to. An event about a server or the config
/// belongs to none.
#[derive(Debug)]
pub struct Addressed {
    pub conversation: Option<ConversationId>,
    pub event: Event,
}

/// Something a front end should show. Any text in it may be hostile, and is escaped where it is
/// shown.
#[derive(Debug)]
pub enum Event {
    /// A request has gone to the model.
    Requested,
    /// The next piece of the model's reply.
    Text(String),
    /// The next piece of the model's reasoning.
    Reasoning(String),
    /// The model is writing a long call, and has got this far. The subject is empty until it is known.
    CallStreaming {
        tool: ToolName,
        subject: String,
        bytes: usize,
    },
    /// A note that the model has written for the user between its calls.
    ProgressNote(String),
    /// The model's reply is complete.
    Replied(Usage),
    /// A message from the user that entered the conversation during a turn, or that is replayed
    /// from its history.
    UserMessage(String),
    /// A whole reply that is replayed from the conversation's history.
    EarlierReply(String),
    /// What weir itself is busy with.
    Working(String),
    /// A page for the user to open. It must be shown so that it can be copied whole.
    Link {
        text: String,
        url: String,
    },
    /// The older part of the conversation has been replaced by a summary.
    Compacted,
    /// This many old results have been dropped from the conversation.
    DroppedResults(usize),
    /// A hook starts.
    Hook,
    /// An automation's turn begins.
    Automation {
        on: String,
        agent: String,
        prompt: String,
    },
    /// A step of a workflow begins. `action` names its tool or its agent.
    Step {
        name: String,
        action: String,
    },
    /// About how many tokens the next request has.
    Context(u64),
    /// The agent's plan has changed to this.
    Plan(Vec<PlanStep>),
    /// The latest lines of a running command.
    Output {
        id: String,
        lines: Vec<String>,
    },
    /// A command that the user typed has started, and is to have their terminal until it ends.
    UserCommand(UserCommandTerminal),
    /// Text to put in the input box, for the user to edit and send.
    TextToEdit(String),
    /// The reply so far is discarded, and will be requested again.
    Retrying {
        cause: String,
        wait: Duration,
    },
    CallStarted {
        id: String,
        tool: ToolName,
        subject: String,
    },
    /// A running call's report of its progress.
    Progress {
        id: String,
        text: String,
    },
    CallEnded(Box<CallView>),
    /// A result contains a possible prompt injection.
    Flagged(InjectionFlag),
    Warning(String),
    /// Something that the user asked for has succeeded in the background.
    Notice(String),
    /// Something that a front end reads for itself has changed, such as a server's status.
    Redraw,
    Server {
        server: String,
        step: McpServerEvent,
    },
    Question(PendingQuestion),
    /// A form to fill in. Like a question, it is withdrawn once its sender is closed.
    Form(Arc<Form>, oneshot::Sender<Filled>),
    Choice(Arc<Choice>, oneshot::Sender<Chosen>),
    /// A server's text to review. The reply has the indexes of the accepted pages.
    Review(Arc<Review>, oneshot::Sender<Vec<usize>>),
    /// A question timed out. Sending on `resume` asks it again; dropping `resume` leaves it denied.
    Paused {
        about: String,
        after: Duration,
        resume: oneshot::Sender<()>,
    },
}

/// The pseudo-terminal of a command that the user typed, which a REPL connects to their own.
#[derive(Debug)]
pub struct UserCommandTerminal {
    /// weir's side of the pseudo-terminal, which takes the user's keys.
    pub controller: OwnedFd,
    /// What the command writes. It closes when the command has ended.
    pub output: mpsc::UnboundedReceiver<Vec<u8>>,
}

/// A finished call, as the user sees it.
#[derive(Debug)]
pub struct CallView {
    /// The subagent that made the call, if one did.
    pub subagent: Option<String>,
    pub id: String,
    pub tool: ToolName,
    pub subject: String,
    pub outcome: Outcome,
    /// Why the outcome was not `ok`, or a few words on what the call did.
    pub note: Option<String>,
    pub excerpt: Vec<String>,
    /// All of the output, if the excerpt leaves some out.
    pub whole: Option<String>,
    pub diff: Vec<DiffLine>,
}
