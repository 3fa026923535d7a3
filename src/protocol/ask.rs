//! The handle through which anything below a front end reaches the user.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::{Mutex, mpsc, oneshot};

use super::{Addressed, Choice, Chosen, Event, Filled, Form, Review, Typing};
use crate::types::{Diff, ToolName};

/// What is typed this soon after a question was meant for something else.
pub const SETTLE: Duration = Duration::from_millis(300);
/// The one choice under "always" that is not a rule.
pub const RAISE_THRESHOLD: &str = "auto_approve side_effecting";

/// Tells one conversation of this process from the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConversationId(u64);

/// The tool call that waits for a question's answer.
#[derive(Debug, Clone)]
pub struct AskedCall {
    pub id: String,
    pub tool: ToolName,
}

/// Something that the user is asked to allow.
#[derive(Debug, Clone)]
pub struct Question {
    pub call: Option<AskedCall>,
    /// "approve?"
    pub title: &'static str,
    /// Who asks for what: the tool first, then its tier, its agent and its destination.
    pub heading: Vec<String>,
    pub because: Vec<String>,
    /// Something to know that is no reason to ask.
    pub caution: Option<String>,
    pub preview: Preview,
    /// The rules that "always" could make, narrowest first. One choice may have several, one to a line.
    pub always: Vec<String>,
    /// Whether a no can carry a reason to the agent.
    pub takes_reason: bool,
}

impl Question {
    /// A question that is not about a call, and so takes only a yes or a no.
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
            preview,
            always: Vec::new(),
            takes_reason: false,
        }
    }
}

/// Everything that an approval would let happen.
#[derive(Debug, Clone)]
pub enum Preview {
    Diff(Diff),
    Command(String),
    Fields(Vec<(String, String)>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Once,
    /// One of [`Question::always`], as the user left it. It may have become a denial.
    Always {
        rules: String,
        lifetime: Lifetime,
    },
    No {
        reason: Option<String>,
    },
    TimedOut,
    NobodyToAsk,
}

/// How long a rule holds, and where.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Session,
    Project,
    Everywhere,
}

impl Lifetime {
    pub const ALL: [Self; 3] = [Self::Session, Self::Project, Self::Everywhere];

    /// For one of [`Question::always`]. A raised threshold is never saved.
    pub fn offered_for(choice: &str) -> &'static [Self] {
        if choice == RAISE_THRESHOLD { &[Self::Session] } else { &Self::ALL }
    }
}

impl std::fmt::Display for Lifetime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Session => "this session",
            Self::Project => "this project",
            Self::Everywhere => "everywhere",
        })
    }
}

/// A question on its way to the screen. It is void once `reply` is closed.
#[derive(Debug)]
pub struct Pending {
    pub question: Arc<Question>,
    pub reply: oneshot::Sender<Answer>,
}

/// Sends events to the front end, and puts questions to the user one at a time.
#[derive(Debug, Clone)]
pub struct Ask {
    conversation: Option<ConversationId>,
    events: mpsc::UnboundedSender<Addressed>,
    /// Absent when nobody is there. The lock is fair, so questions come one at a time and in order.
    queue: Option<Arc<Mutex<()>>>,
    timeout: Option<Duration>,
    is_in_background: bool,
}

impl Ask {
    /// Every question is answered with [`Answer::NobodyToAsk`].
    pub fn unattended(events: mpsc::UnboundedSender<Addressed>) -> Self {
        Self { events, conversation: None, queue: None, timeout: None, is_in_background: false }
    }

    pub fn attended(events: mpsc::UnboundedSender<Addressed>, timeout: Option<Duration>) -> Self {
        Self {
            events,
            conversation: None,
            queue: Some(Arc::default()),
            timeout,
            is_in_background: false,
        }
    }

    /// The same way to the user, for events that carry a new id.
    pub fn for_new_conversation(&self) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { conversation: Some(ConversationId(NEXT_ID.fetch_add(1, Relaxed))), ..self.clone() }
    }

    pub fn conversation(&self) -> Option<ConversationId> {
        self.conversation
    }

    /// For a subagent, whose words and context are not the conversation's.
    pub fn in_background(&self) -> Self {
        Self { is_in_background: true, ..self.for_new_conversation() }
    }

    pub fn is_attended(&self) -> bool {
        self.queue.is_some()
    }

    pub fn emit(&self, event: Event) {
        if self.is_in_background
            && !matches!(event, Event::Warning(_) | Event::Question(_) | Event::Paused { .. })
        {
            return;
        }
        // Without a front end there is nobody to tell, and a dropped question is a no.
        let _ = self.events.send(Addressed { conversation: self.conversation, event });
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.emit(Event::Warning(text.into()));
    }

    pub async fn fill_in(&self, form: Form) -> Filled {
        let unanswered = if self.is_attended() { Filled::Cancelled } else { Filled::Declined };
        self.put(|reply| Event::Form(form.into(), reply), self.timeout).await.unwrap_or(unanswered)
    }

    /// Returns the pages that a person has seen and accepted.
    pub async fn review(&self, review: Arc<Review>) -> Vec<usize> {
        self.put(|reply| Event::Review(review, reply), None).await.unwrap_or_default()
    }

    /// Only the agent's own question can time out, since the user asked for the others.
    pub async fn choose(&self, choice: Choice) -> Option<Chosen> {
        let patience = self.timeout.filter(|_| choice.typing == Typing::Answer);
        self.put(|reply| Event::Choice(choice.into(), reply), patience).await
    }

    async fn put<T>(
        &self,
        event: impl FnOnce(oneshot::Sender<T>) -> Event,
        patience: Option<Duration>,
    ) -> Option<T> {
        let (_on_screen, (reply, answer)) = (self.queue.as_ref()?.lock().await, oneshot::channel());
        self.emit(event(reply));
        tokio::time::timeout(patience.unwrap_or(Duration::MAX), answer).await.ok()?.ok()
    }

    pub async fn ask(&self, question: Question) -> Answer {
        let Some(queue) = &self.queue else { return Answer::NobodyToAsk };
        let _on_screen = queue.lock().await;
        let question = Arc::new(question);
        let patience = self.timeout.unwrap_or(Duration::MAX);
        loop {
            let (reply, answer) = oneshot::channel();
            self.emit(Event::Question(Pending { question: question.clone(), reply }));
            if let Ok(answer) = tokio::time::timeout(patience, answer).await {
                return answer.unwrap_or(Answer::No { reason: None });
            }
            let (resume, resumed) = oneshot::channel();
            let about = match &question.call {
                Some(call) => call.tool.to_string(),
                None => question.heading.first().cloned().unwrap_or_default(),
            };
            self.emit(Event::Paused { about, after: patience, resume });
            if resumed.await.is_err() {
                return Answer::TimedOut;
            }
        }
    }
}
