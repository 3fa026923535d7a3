//! What passes between the engine and a front end: events to show, and questions for the user with their answers.

mod ask;
mod choice;
mod form;
mod server;

use std::{sync::Arc, time::Duration};

use crate::types::{Diff, Flag, Outcome, ToolName, Usage};
use tokio::sync::{mpsc, oneshot};

pub use ask::{
    Answer, Ask, AskedCall, ConversationId, Lifetime, Pending, Preview, Question, RAISE_THRESHOLD,
    SETTLE,
};
pub use choice::{Choice, Chosen, PlanStep, StepState, Typing};
pub use form::{Filled, Form, FormField, Input};
pub use server::{Page, Review, Step};

/// What a front end reads its events from.
pub type Events = mpsc::UnboundedReceiver<Addressed>;

/// An event, with the conversation that it is of. One about a server or the config is of none.
#[derive(Debug)]
pub struct Addressed {
    pub conversation: Option<ConversationId>,
    pub event: Event,
}

/// Something a front end should show. Any text in it may be hostile, and is escaped where it is shown.
#[derive(Debug)]
pub enum Event {
    /// A request has gone to the model.
    Requested,
    Text(String),
    /// The model's reply is complete.
    Replied(Usage),
    /// A message of the user's that has entered the conversation in the middle of a turn, or long ago.
    Said(String),
    /// A whole reply of long ago.
    Recalled(String),
    /// What weir itself is busy with.
    Working(String),
    /// A page for the user to open. It must be shown so that it can be copied whole.
    Link {
        text: String,
        url: String,
    },
    Compacted,
    /// A hook starts.
    Hook,
    /// Its turn begins.
    Automation {
        on: String,
        agent: String,
        prompt: String,
    },
    /// About how many tokens the next request has.
    Context(u64),
    Plan(Vec<PlanStep>),
    /// The latest lines of a running command.
    Output {
        id: String,
        lines: Vec<String>,
    },
    /// Text for the user to edit and send.
    Compose(String),
    /// The reply so far is void, and will be asked for again.
    Retrying {
        cause: String,
        wait: Duration,
    },
    CallStarted {
        id: String,
        tool: ToolName,
        subject: String,
    },
    /// What a running call says of how far it is.
    Progress {
        id: String,
        text: String,
    },
    CallEnded(Box<CallView>),
    Flagged(Flag),
    Warning(String),
    /// Something that a front end reads for itself has changed, such as a server's status.
    Redraw,
    Server {
        server: String,
        step: Step,
    },
    Question(Pending),
    /// Like a question, it is void once its sender is closed.
    Form(Arc<Form>, oneshot::Sender<Filled>),
    Choice(Arc<Choice>, oneshot::Sender<Chosen>),
    /// The reply is the pages that are accepted.
    Review(Arc<Review>, oneshot::Sender<Vec<usize>>),
    /// A question timed out. Sending on `resume` asks it again; dropping `resume` leaves it denied.
    Paused {
        about: String,
        after: Duration,
        resume: oneshot::Sender<()>,
    },
}

/// A finished call, as the user sees it.
#[derive(Debug)]
pub struct CallView {
    /// The one that made it, if one did.
    pub subagent: Option<String>,
    pub id: String,
    pub tool: ToolName,
    pub subject: String,
    pub outcome: Outcome,
    /// Why it was not `ok`, or a few words on what it did.
    pub note: Option<String>,
    pub excerpt: Vec<String>,
    /// All of the output, if the excerpt leaves some out.
    pub whole: Option<String>,
    pub diff: Option<Diff>,
}
