//! The handle through which anything below a front end reaches the user.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::{Mutex, mpsc, oneshot};

use super::{Addressed, Choice, Chosen, Event, Filled, Form, Review, TypingMode};
use crate::types::{DiffLine, ToolName};

/// How long a new question ignores input. What is typed this soon was meant for something else.
pub const TYPEAHEAD_DELAY: Duration = Duration::from_millis(300);
/// The one choice under "always" that raises `auto_approve` instead of making a rule.
pub const RAISE_AUTO_APPROVE: &str = "auto_approve side_effecting";

/// Tells one conversation of this process from the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConversationId {
    number: u64,
    /// Whether it speaks for a task that runs in the background.
    pub is_task: bool,
}

/// The tool call that waits for a question's answer.
#[derive(Debug, Clone)]
pub struct AskedCall {
    pub id: String,
    pub tool: ToolName,
    /// Whether weir asks only because it asks before every change that it can undo.
    pub is_routine: bool,
}

/// An approval prompt, or another question that the user answers with yes or no.
#[derive(Debug, Clone)]
pub struct Question {
    pub call: Option<AskedCall>,
    /// The question itself, such as "approve?".
    pub title: &'static str,
    /// What it is about, followed by details such as who asks and where data would go.
    pub heading: Vec<String>,
    /// The reasons for asking.
    pub because: Vec<String>,
    /// Something that the user should know, but that is not a reason for asking.
    pub caution: Option<String>,
    /// What an MCP server says that the tool does.
    pub description: Option<String>,
    pub preview: Preview,
    /// Whether it is about several calls, which the user may want to decide one by one.
    pub can_be_split: bool,
    /// The choices that "always" offers, narrowest first. One choice may have several rules, one on
    /// each line.
    pub always: Vec<String>,
    /// Whether the user can give the agent a reason for declining.
    pub takes_reason: bool,
}

impl Question {
    /// Returns a question that is not about a call, and so takes only a yes or a no.
    pub fn yes_or_no(
        title: &'static str,
        heading: Vec<String>,
        because: impl Into<String>,
        preview: Preview,
    ) -> Self {
        Self {
            call: None,
            title,
            heading,
            because: vec![because.into()],
            caution: None,
            description: None,
            can_be_split: false,
            preview,
            always: Vec::new(),
            takes_reason: false,
        }
    }
}

/// What a question shows of everything that approving it would let happen.
#[derive(Debug, Clone)]
pub enum Preview {
    /// The changes to one or more files, each under its heading.
    Diff(Arc<Vec<DiffLine>>),
    Command(String),
    Fields(Vec<(String, String)>),
}

/// How a [`Question`] ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Once,
    /// One of [`Question::always`], after any edit by the user. It may have become a deny rule.
    Always {
        rules: String,
        lifetime: RuleLifetime,
    },
    No {
        reason: Option<String>,
    },
    /// The user wants a question for each of the calls.
    OneAtATime,
    TimedOut,
    NobodyToAsk,
}

/// How long a rule applies, and where.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum RuleLifetime {
    Session,
    Project,
    Everywhere,
}

impl RuleLifetime {
    pub const ALL: [Self; 3] = [Self::Session, Self::Project, Self::Everywhere];

    /// Returns the lifetimes to offer for one of [`Question::always`]. A raised `auto_approve` is
    /// never saved.
    pub fn offered_for(choice: &str) -> &'static [Self] {
        if choice == RAISE_AUTO_APPROVE { &[Self::Session] } else { &Self::ALL }
    }
}

impl std::fmt::Display for RuleLifetime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Session => "this session",
            Self::Project => "this project",
            Self::Everywhere => "everywhere",
        })
    }
}

/// A question that waits for the front end to answer it. It is withdrawn once `reply` is closed.
#[derive(Debug)]
pub struct PendingQuestion {
    pub question: Arc<Question>,
    pub reply: oneshot::Sender<Answer>,
}

/// Sends events to the front end, and asks the user questions, one at a time.
///
/// It is cheap to clone, and all clones share one queue of questions. Each belongs to at most one
/// conversation, whose id its events carry.
#[derive(Debug, Clone)]
pub struct Ask {
    conversation: Option<ConversationId>,
    events: mpsc::UnboundedSender<Addressed>,
    /// Absent when nobody can answer. The lock is fair, so questions come one at a time and in
    /// order.
    queue: Option<Arc<Mutex<()>>>,
    timeout: Option<Duration>,
    is_in_background: bool,
}

impl Ask {
    /// Returns a handle that answers every question with [`Answer::NobodyToAsk`].
    pub fn unattended(events: mpsc::UnboundedSender<Addressed>) -> Self {
        Self { events, conversation: None, queue: None, timeout: None, is_in_background: false }
    }

    /// Returns a handle whose questions wait for the user, for at most `timeout`.
    pub fn attended(events: mpsc::UnboundedSender<Addressed>, timeout: Option<Duration>) -> Self {
        Self { queue: Some(Arc::default()), timeout, ..Self::unattended(events) }
    }

    /// Returns a handle to the same front end, whose events carry a new conversation id.
    pub fn for_new_conversation(&self) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = ConversationId { number: NEXT_ID.fetch_add(1, Relaxed), is_task: false };
        Self { conversation: Some(id), ..self.clone() }
    }

    /// Returns a handle for a task in the background, whose questions never time out.
    pub fn for_task(&self) -> Self {
        let new = self.for_new_conversation();
        let conversation = new.conversation.map(|id| ConversationId { is_task: true, ..id });
        Self { conversation, timeout: None, ..new }
    }

    /// Returns the id that its events carry.
    pub fn conversation(&self) -> Option<ConversationId> {
        self.conversation
    }

    /// Returns a handle for a subagent, whose output is not part of the user's conversation. Only
    /// its warnings and approval prompts are shown.
    pub fn in_background(&self) -> Self {
        Self { is_in_background: true, ..self.for_new_conversation() }
    }

    /// Whether somebody can answer questions.
    pub fn is_attended(&self) -> bool {
        self.queue.is_some()
    }

    /// Sends an event to the front end.
    pub fn emit(&self, event: Event) {
        if self.is_in_background
            && !matches!(event, Event::Warning(_) | Event::Question(_) | Event::Paused { .. })
        {
            return;
        }
        // Without a front end there is nobody to tell, and a dropped question counts as declined.
        let _ = self.events.send(Addressed { conversation: self.conversation, event });
    }

    /// Shows a warning.
    pub fn warn(&self, text: impl Into<String>) {
        self.emit(Event::Warning(text.into()));
    }

    /// Asks the user to fill in an MCP server's form.
    pub async fn fill_in(&self, form: Form) -> Filled {
        let unanswered = if self.is_attended() { Filled::Cancelled } else { Filled::Declined };
        self.send_and_wait(|reply| Event::Form(form.into(), reply), self.timeout)
            .await
            .unwrap_or(unanswered)
    }

    /// Asks the user to review a server's text, and returns the indexes of the accepted pages.
    pub async fn review(&self, review: Arc<Review>) -> Vec<usize> {
        self.send_and_wait(|reply| Event::Review(review, reply), None).await.unwrap_or_default()
    }

    /// Asks the user to choose or type something. Only a question from the agent can time out,
    /// since the user asked for the others.
    pub async fn choose(&self, choice: Choice) -> Option<Chosen> {
        let timeout = self.timeout.filter(|_| choice.typing == TypingMode::Answer);
        self.send_and_wait(|reply| Event::Choice(choice.into(), reply), timeout).await
    }

    /// Sends the event that `event` builds around a reply channel, and waits for the reply.
    async fn send_and_wait<T>(
        &self,
        event: impl FnOnce(oneshot::Sender<T>) -> Event,
        timeout: Option<Duration>,
    ) -> Option<T> {
        let _on_screen = self.queue.as_ref()?.lock().await;
        let (reply, answer) = oneshot::channel();
        self.emit(event(reply));
        tokio::time::timeout(timeout.unwrap_or(Duration::MAX), answer).await.ok()?.ok()
    }

    /// Asks a question and returns the answer. After a timeout, the front end can have it asked
    /// again.
    pub async fn ask(&self, question: Question) -> Answer {
        let Some(queue) = &self.queue else { return Answer::NobodyToAsk };
        let _on_screen = queue.lock().await;
        let question = Arc::new(question);
        let timeout = self.timeout.unwrap_or(Duration::MAX);
        loop {
            let (reply, answer) = oneshot::channel();
            self.emit(Event::Question(PendingQuestion { question: question.clone(), reply }));
            if let Ok(answer) = tokio::time::timeout(timeout, answer).await {
                return answer.unwrap_or(Answer::No { reason: None });
            }
            let (resume, resumed) = oneshot::channel();
            let about = match &question.call {
                Some(call) => call.tool.to_string(),
                None => question.heading.first().cloned().unwrap_or_default(),
            };
            self.emit(Event::Paused { about, after: timeout, resume });
            if resumed.await.is_err() {
                return Answer::TimedOut;
            }
        }
    }
}
