//! The handle through which anything below a front end reaches the user.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, mpsc, oneshot};

use super::{Diff, Event};

#[derive(Debug)]
pub struct Question {
    /// "approve?"
    pub title: &'static str,
    /// Who asks for what: the tool first, then its tier, its agent and its destination.
    pub heading: Vec<String>,
    pub because: Vec<String>,
    pub preview: Preview,
    /// The standing permissions that "always" could give, narrowest first.
    pub always: Vec<String>,
    /// Whether a no can carry a reason to the agent.
    pub takes_reason: bool,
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
    /// An index into [`Question::always`].
    Always(usize),
    No {
        reason: Option<String>,
    },
    TimedOut,
    NobodyToAsk,
}

/// A question on its way to the screen. It is void once `reply` is closed.
#[derive(Debug)]
pub struct Pending {
    pub question: Arc<Question>,
    pub reply: oneshot::Sender<Answer>,
}

#[derive(Debug, Clone)]
pub struct Ask {
    events: mpsc::UnboundedSender<Event>,
    /// Absent when nobody is there. The lock is fair, so questions come one at a time and in order.
    queue: Option<Arc<Mutex<()>>>,
    timeout: Option<Duration>,
}

impl Ask {
    /// Every question is answered with [`Answer::NobodyToAsk`].
    pub fn unattended(events: mpsc::UnboundedSender<Event>) -> Self {
        Self { events, queue: None, timeout: None }
    }

    pub fn attended(events: mpsc::UnboundedSender<Event>, timeout: Option<Duration>) -> Self {
        Self { events, queue: Some(Arc::default()), timeout }
    }

    pub fn emit(&self, event: Event) {
        // Without a front end there is nobody to tell, and a dropped question is a no.
        let _ = self.events.send(event);
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.emit(Event::Warning(text.into()));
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
            let about = question.heading.first().cloned().unwrap_or_default();
            self.emit(Event::Paused { about, after: patience, resume });
            if resumed.await.is_err() {
                return Answer::TimedOut;
            }
        }
    }
}
