//! Turns a conversation's events and state into updates for the editor.

use std::{rc::Rc, sync::Arc};

use agent_client_protocol_schema::v1::{
    self as acp, ContentChunk, PlanEntryStatus, SessionId, SessionModeId, SessionUpdate, ToolCallId,
};

use super::{
    calls::RunningCalls,
    commands,
    connection::Connection,
    markdown::{self, StreamedText},
    modes,
};
use crate::{
    engine::Conversation,
    protocol::{CallView, Event, PlanStep, StepState},
    render::{Report, turn},
    session::Record,
    text,
    workspace::Workspace,
};

/// The editor's side of one session, to which updates and questions go.
pub struct EditorSession {
    pub connection: Rc<Connection>,
    pub id: SessionId,
    /// Whether the editor can show a form.
    pub has_forms: bool,
    pub workspace: Arc<Workspace>,
}

impl EditorSession {
    /// Sends one update.
    pub fn update(&self, update: SessionUpdate) {
        let notification = acp::SessionNotification::new(self.id.clone(), update);
        self.connection.notify("session/update", notification);
    }

    /// Shows weir's own words in the thread, in a block that sets them apart from the model's.
    pub fn show_report(&self, report: &Report) {
        if !report.lines.is_empty() {
            let block = format!("\n\n{}\n\n", markdown::verbatim(report));
            self.show_text(SessionUpdate::AgentMessageChunk, block);
        }
    }

    fn show_text(&self, kind: fn(ContentChunk) -> SessionUpdate, printable: String) {
        if !printable.is_empty() {
            self.update(kind(ContentChunk::new(printable.into())));
        }
    }
}

/// What the editor has been shown of a conversation so far.
pub struct EditorView<'a> {
    conversation: &'a Conversation,
    editor: &'a EditorSession,
    calls: RunningCalls<'a>,
    reply: StreamedText,
    reasoning: StreamedText,
    mode: SessionModeId,
    commands: Vec<acp::AvailableCommand>,
    title: String,
    /// Whether the user's message has been taken out of the conversation again.
    pub was_turn_removed: bool,
}

impl<'a> EditorView<'a> {
    /// Creates the view of a session, of which the editor knows only the mode.
    pub fn new(conversation: &'a Conversation, editor: &'a EditorSession) -> Self {
        Self {
            conversation,
            editor,
            calls: RunningCalls::new(editor),
            reply: StreamedText::default(),
            reasoning: StreamedText::default(),
            mode: modes::current(conversation),
            commands: Vec::new(),
            title: String::new(),
            was_turn_removed: false,
        }
    }

    /// Returns the editor's id for the running call that `event` asks about, if it asks about one.
    pub fn call_asked_about(&self, event: &Event) -> Option<ToolCallId> {
        let Event::Question(pending) = event else { return None };
        let call = pending.question.call.as_ref().filter(|_| !pending.question.can_be_split)?;
        self.calls.editor_id(call)
    }

    /// Shows an event. If it needs an answer, it is returned instead.
    pub fn show(&mut self, event: Event) -> Option<Event> {
        let editor = self.editor;
        if matches!(event, Event::Replied(_) | Event::Retrying { .. }) {
            self.end_reply();
        }
        match event {
            _ if let Some(notice) = turn::notice_line(&event) => editor.show_report(&notice),
            Event::Text(text) => {
                editor.show_text(SessionUpdate::AgentThoughtChunk, self.reasoning.finish());
                editor.show_text(SessionUpdate::AgentMessageChunk, self.reply.push(&text));
            }
            Event::Reasoning(text) => {
                editor.show_text(SessionUpdate::AgentThoughtChunk, self.reasoning.push(&text));
            }
            Event::UserMessage(text) => {
                editor.show_text(SessionUpdate::UserMessageChunk, text::printable(&text));
            }
            Event::EarlierReply(text) => {
                editor.show_text(SessionUpdate::AgentMessageChunk, text::printable(&text));
            }
            Event::Link { text, url } => {
                editor.show_report(&Report::plain(format!("{text}\n{url}")))
            }
            Event::TextToEdit(text) => {
                self.was_turn_removed = true;
                editor.show_report(&Report::plain(format!("The message was: {text}")));
            }
            Event::Plan(steps) => {
                editor.update(SessionUpdate::Plan(acp::Plan::new(
                    steps.iter().map(plan_entry).collect(),
                )));
            }
            Event::Context(tokens) => self.show_usage(tokens),
            Event::CallStarted { id, tool, subject } => self.calls.start(id, tool, &subject),
            Event::Output { id, lines } => self.calls.show_progress(&id, &lines.join("\n")),
            Event::Progress { id, text } => self.calls.show_progress(&id, &text),
            Event::CallEnded(call) => {
                self.calls.end(&call);
                // An answer about the call may have raised `auto_approve`.
                self.show_changed_mode();
            }
            Event::Question(_)
            | Event::Form(..)
            | Event::Choice(..)
            | Event::Review(..)
            | Event::Paused { .. } => return Some(event),
            _ => {}
        }
        None
    }

    /// Shows the end of the reply, which was held back in case it began a secret.
    pub fn end_reply(&mut self) {
        self.editor.show_text(SessionUpdate::AgentThoughtChunk, self.reasoning.finish());
        self.editor.show_text(SessionUpdate::AgentMessageChunk, self.reply.finish());
    }

    /// Shows the whole session again, from its log.
    pub fn show_history(&mut self) {
        let session = self.conversation.session();
        if !session.is_on_disk() {
            return;
        }
        let (records, damage) = session.stored().records();
        for record in records {
            let event = match record {
                Record::Assistant(reply) => Event::EarlierReply(reply.text),
                Record::Delegated { agent, call } => {
                    Event::CallEnded(CallView { subagent: Some(agent), ..call.view() }.into())
                }
                _ if let Some(call) = record.call() => Event::CallEnded(call.view().into()),
                _ if let Some(text) = record.user_text() => Event::UserMessage(text.into()),
                _ => continue,
            };
            self.show(event);
        }
        if let Some(error) = damage {
            self.editor.show_report(&turn::warning(&error.to_string()));
        }
    }

    /// Tells the editor the mode, if it has changed.
    pub fn show_changed_mode(&mut self) {
        let mode = modes::current(self.conversation);
        if mode != self.mode {
            self.mode = mode.clone();
            self.editor.update(SessionUpdate::CurrentModeUpdate(acp::CurrentModeUpdate::new(mode)));
        }
    }

    /// Tells the editor whichever of the mode, the slash commands and the title has changed.
    pub fn show_changed_state(&mut self) {
        self.show_changed_mode();
        let commands = commands::available(self.conversation);
        if commands != self.commands {
            self.commands = commands.clone();
            let update = acp::AvailableCommandsUpdate::new(commands);
            self.editor.update(SessionUpdate::AvailableCommandsUpdate(update));
        }
        let title = text::printable_line(&self.conversation.session().stored().title);
        if title != self.title {
            self.title = title.clone();
            let update = acp::SessionInfoUpdate::new().title(title);
            self.editor.update(SessionUpdate::SessionInfoUpdate(update));
        }
    }

    /// Tells the slash commands and the title to an editor that has just loaded the session.
    pub fn show_state_again(&mut self) {
        self.commands.clear();
        self.title.clear();
        self.show_changed_state();
    }

    fn show_usage(&self, tokens: u64) {
        if let Some(window) = self.conversation.model().and_then(|model| model.context_window()) {
            let dollars = self.conversation.session().total_usage().cost_usd;
            let cost = dollars.map(|amount| acp::Cost::new(amount, "USD"));
            let usage = acp::UsageUpdate::new(tokens, window).cost(cost);
            self.editor.update(SessionUpdate::UsageUpdate(usage));
        }
    }
}

fn plan_entry(step: &PlanStep) -> acp::PlanEntry {
    let status = match step.state {
        StepState::Open => PlanEntryStatus::Pending,
        StepState::Current => PlanEntryStatus::InProgress,
        StepState::Done => PlanEntryStatus::Completed,
    };
    acp::PlanEntry::new(text::printable_line(&step.text), acp::PlanEntryPriority::Medium, status)
}
