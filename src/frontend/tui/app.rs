//! The state of the full REPL, how events change it, and how it is drawn. Keys are handled in
//! `keys`.

use std::{io, time::Duration};

use super::{
    activity::{Activity, SPINNER_FRAME},
    change_summary::ChangeSummary,
    completion::SuggestionList,
    dialog::Dialog,
    history::InputHistory,
    input_box::InputBox,
    keys::InterruptPress,
    pager::Pager,
    paragraph::{Paragraph, ScreenRow, piece},
    pasting::Pasting,
    screen::{Caret, LiveRegion, Screen, Size},
    scrollback::Scrollback,
    status::{FRAME_COLUMNS, Status, framed},
    style,
};
use crate::{
    commands,
    config::Action,
    engine::Conversation,
    frontend::scheduler::{FinishedWork, Scheduler},
    protocol::{Addressed, ConversationId, Event, Events, TypingMode, UserCommandTerminal},
    render::{Report, turn},
    text,
};

const INPUT_BOX_ROWS: usize = 10;
/// After a job has run this long, the user has probably looked away, and is notified when it ends.
const LONG_JOB: Duration = Duration::from_secs(10);

/// The state of the full REPL.
///
/// Finished output goes through `transcript` to the scrollback. Below it is the live region, with
/// either the input box or one dialog, and then the status line.
pub struct TuiApp<'a> {
    pub(super) conversation: &'a Conversation,
    pub(super) transcript: Scrollback,
    pub(super) input_box: InputBox,
    pub(super) completion: SuggestionList,
    pub(super) history: InputHistory,
    pub(super) running: Option<Activity>,
    pub(super) dialog: Option<Dialog>,
    pub scheduler: Scheduler<'a>,
    /// Whether Ctrl+C was just pressed in an empty input box, so that a second press quits.
    pub(super) may_quit: bool,
    /// Text that is about to be sent to the clipboard.
    pub(super) to_copy: Option<String>,
    status: Status,
    pub changes: ChangeSummary<'a>,
    /// The whole conversation, while the user pages through it.
    pub(super) pager: Option<Pager>,
    /// Whether the keys go to a command in the input box, although a dialog is open.
    pub(super) is_typing_a_command: bool,
    /// Whether the next frame should notify the user.
    needs_user: bool,
    /// A question that arrived while a message was half typed. It waits, so that it does not take
    /// the keys meant for the message.
    pub(super) postponed: Option<Event>,
    /// The background task that has asked the latest question, if one has.
    pub(super) asking_task: Option<ConversationId>,
    pub wants_editor: bool,
    pub wants_suspend: bool,
    /// Whether the list of keys is open under the input box.
    pub(super) shows_keys: bool,
    /// The last key, if it was the one that interrupts.
    pub(super) last_interrupt: Option<InterruptPress>,
    pub pasting: Pasting,
    /// The terminal of a `!command` that has started, and is about to get the user's.
    pub user_command: Option<UserCommandTerminal>,
}

impl<'a> TuiApp<'a> {
    /// Creates the REPL's state, with the banner ready to print.
    pub fn new(conversation: &'a Conversation, scheduler: Scheduler<'a>) -> Self {
        let mut transcript = Scrollback::default();
        let workspace = &conversation.project.workspace;
        let version = concat!(" ", env!("CARGO_PKG_VERSION"));
        transcript.banner(Paragraph::default());
        transcript.banner(Paragraph::new([
            piece("██▄▄      ", style::ACCENT),
            piece("weir", style::STRONG),
            piece(version, style::FAINT),
        ]));
        let place = piece(format!("{} · /help", workspace.title()), style::FAINT);
        transcript.banner(Paragraph::new([place]).prefixed("██████▄▄  ", style::ACCENT));
        for notice in commands::found_model_notice(conversation)
            .into_iter()
            .chain(commands::other_agents_notice(conversation))
        {
            transcript.notice(Report::faint(notice));
        }
        let project_state = conversation.engine.dirs.project(workspace.original_root());
        let last_count = conversation.session().transcript().token_count;
        Self {
            conversation,
            transcript,
            input_box: InputBox::default(),
            completion: SuggestionList::default(),
            history: InputHistory::new(&project_state, &conversation.tool_context.ask),
            running: None,
            dialog: None,
            scheduler,
            may_quit: false,
            status: Status {
                context_tokens: last_count.map_or(0, |(tokens, _)| tokens),
                branch: workspace.branch(),
            },
            changes: ChangeSummary::default(),
            pager: None,
            is_typing_a_command: false,
            to_copy: None,
            needs_user: false,
            postponed: None,
            asking_task: None,
            wants_editor: false,
            wants_suspend: false,
            shows_keys: false,
            last_interrupt: None,
            pasting: Pasting::default(),
            user_command: None,
        }
    }

    /// Starts the next job, if one is ready, and shows its message.
    pub fn start_next_job(&mut self) {
        let Some(job) = self.scheduler.start_next_job() else { return };
        if let Some(message) = &job.message {
            self.transcript.message(message);
        }
        self.running = Some(Activity::new(job.message.is_some()));
    }

    /// Shows the result of work that has ended. Queued messages that were not sent go back into the
    /// input box.
    pub fn finish(&mut self, finished: FinishedWork<'_>) {
        self.status.branch = self.conversation.project.workspace.branch();
        // The count would hold up the file changes of a job that follows at once.
        if self.scheduler.queued().next().is_none() {
            self.changes.refresh(self.conversation);
        }
        let (report, not_run) = match finished {
            FinishedWork::Task(report) => return self.show(report),
            FinishedWork::Job { report, not_run } => (report, not_run),
        };
        self.transcript.end_reply();
        self.transcript.end_reads();
        let was_turn = self.running.as_ref().is_some_and(|running| running.is_turn);
        if let Some(ended) = self.running.take() {
            let is_last = self.scheduler.queued().next().is_none();
            self.needs_user |= ended.started.elapsed() > LONG_JOB && is_last;
            self.show(turn::checklist(&ended.plan));
        }
        // The job may have created files, so list them again.
        self.completion = SuggestionList::default();
        if was_turn {
            self.transcript.receipt(report);
        } else {
            self.show(report);
        }
        // Commands do not go back into the input box, since a message joined to one would become
        // part of it.
        let (messages, others): (Vec<_>, Vec<_>) =
            not_run.iter().partition(|job| job.message().is_some());
        for job in others {
            self.show(Report::faint(format!("Not run: {}", job.label())));
        }
        if !messages.is_empty() {
            let mut drafts: Vec<String> = messages.iter().map(|job| job.label().into()).collect();
            drafts.push(self.input_box.take());
            self.input_box.replace(drafts.join("\n").trim_end());
        }
    }

    /// Adds a report to the scrollback, unless it is empty.
    pub fn show(&mut self, report: Report) {
        if !report.lines.is_empty() {
            self.transcript.report(report);
        }
    }

    /// Opens the whole conversation for paging.
    pub(super) fn open_transcript(&mut self) {
        match Pager::open(self.conversation, &self.transcript.edits) {
            Ok(pager) => self.pager = Some(pager),
            Err(error) => self.show(Report::or_error(Err(error))),
        }
    }

    /// Returns `text` with the key for `action` in the place of `KEY`, or nothing if it has no key.
    fn hint(&self, action: Action, text: &str) -> String {
        let key = self.conversation.engine.config().keys.label(action);
        key.map(|key| text.replace("KEY", &key)).unwrap_or_default()
    }

    /// Declines any open question, and starts quitting.
    pub fn quit(&mut self) {
        self.dialog = None;
        self.postponed = None;
        self.pager = None;
        self.scheduler.quit();
    }

    /// Handles every event that is waiting, so that a burst of them costs only one frame.
    pub fn drain_events(&mut self, events: &mut Events) {
        while let Ok(event) = events.try_recv() {
            self.on_event(event);
        }
        if self.input_box.is_empty() {
            self.show_postponed();
        }
        // No keys are read once weir is quitting, so an open question would never be answered.
        self.postponed
            .take_if(|event| self.scheduler.is_quitting() || is_still_asked(event) == Some(false));
        self.dialog.take_if(|dialog| self.scheduler.is_quitting() || dialog.is_abandoned());
        self.is_typing_a_command &= self.dialog.is_some();
    }

    /// Opens the postponed question, if there is one.
    pub(super) fn show_postponed(&mut self) {
        if let Some(event) = self.postponed.take() {
            self.dialog = Dialog::of(event, false).ok().filter(|_| !self.scheduler.is_quitting());
        }
    }

    /// Updates the state from one event.
    pub fn on_event(&mut self, Addressed { conversation, event }: Addressed) {
        // The status line is about the user's conversation, also while an automation runs.
        let is_own = conversation == self.conversation.tool_context.ask.conversation();
        let from_task = conversation.filter(|id| id.is_task);
        // The user expects an approval prompt of their own turn, which shares the keys with a draft.
        let can_wait = is_still_asked(&event).is_some()
            && (from_task.is_some() || !matches!(event, Event::Question(_)));
        if can_wait && !self.input_box.is_empty() {
            self.asking_task = from_task;
            self.postponed = Some(event);
            self.needs_user = true;
            return;
        }
        let event = match Dialog::of(event, !self.input_box.is_empty()) {
            Ok(dialog) => {
                self.asking_task = from_task;
                self.needs_user |= from_task.is_some()
                    || self.running.as_ref().is_some_and(|running| running.is_turn);
                return self.dialog = Some(dialog).filter(|_| !self.scheduler.is_quitting());
            }
            Err(event) => event,
        };
        if let Some(running) = &mut self.running {
            running.on_event(&event);
        }
        if let Event::ProgressNote(note) = &event {
            return self.transcript.progress_note(note);
        }
        if let Some(news) = turn::notice_line(&event) {
            if matches!(event, Event::Retrying { .. }) {
                self.transcript.end_reply();
            }
            return self.transcript.notice(news);
        }
        match event {
            Event::Text(text) => self.transcript.stream(&text),
            Event::Reasoning(text) => self.transcript.stream_reasoning(&text),
            Event::CallStreaming { .. } => self.transcript.end_reply(),
            Event::Link { text, url } => self.transcript.link(text, url),
            Event::EarlierReply(text) => {
                self.transcript.stream(&text);
                self.transcript.end_reply();
            }
            Event::Replied(usage) => {
                self.transcript.end_reply();
                if is_own && usage.input_tokens > 0 {
                    self.status.context_tokens =
                        usage.input_tokens.saturating_add(usage.output_tokens);
                }
            }
            Event::Context(tokens) if is_own => self.status.context_tokens = tokens,
            Event::UserMessage(text) => self.transcript.message(&text),
            Event::UserCommand(terminal) => self.user_command = Some(terminal),
            Event::TextToEdit(text) => self.input_box.replace(&text),
            Event::CallEnded(ended) => {
                if ended.tool == "run_shell" {
                    self.status.branch = self.conversation.project.workspace.branch();
                }
                self.transcript.call(*ended)
            }
            Event::Paused { about, after, resume } if !self.scheduler.is_quitting() => {
                let warning =
                    format!("no answer in {}, so {about} did not run", text::seconds(after));
                self.transcript.notice(turn::warning(&warning));
                self.dialog = Some(Dialog::Paused(resume));
            }
            _ => {}
        }
    }

    /// Handles the end of the wait that [`Self::time_to_next_frame`] asked for, when no key has
    /// come.
    pub fn on_timeout(&mut self) {
        self.dialog = self.dialog.take().and_then(Dialog::on_timeout);
    }

    /// Returns how long the screen stays correct if nothing happens.
    pub fn time_to_next_frame(&self) -> Duration {
        match (&self.dialog, &self.running) {
            (Some(dialog), _) => dialog.time_to_next_frame(),
            (None, Some(_)) => SPINNER_FRAME,
            (None, None) => Duration::MAX,
        }
    }

    /// Prints finished output, redraws the live region, and notifies the user if they are needed.
    pub fn draw(&mut self, screen: &mut Screen) -> io::Result<()> {
        let size = screen.measure();
        self.transcript.expand_hint = self.hint(Action::Expand, " · KEY");
        screen.use_alternate_screen(self.pager.is_some())?;
        if let Some(pager) = &mut self.pager {
            screen
                .draw(&[], pager.view(size, self.dialog.is_some() || self.postponed.is_some()))?;
        } else {
            let finished = self.transcript.take_rows(size.width);
            let live =
                if self.scheduler.is_quitting() { LiveRegion::default() } else { self.live(size) };
            screen.draw(&finished, live)?;
        }
        if std::mem::take(&mut self.needs_user) {
            screen.notify(self.conversation.engine.config().notify)?;
        }
        Ok(())
    }

    fn live(&mut self, Size { width, height }: Size) -> LiveRegion {
        let mut above = self.transcript.live_rows();
        above.push(ScreenRow::default());
        let interrupt_hint = self.hint(Action::Interrupt, " · KEY interrupts");
        let command =
            self.is_typing_a_command.then(|| self.input_box_view(Size { width, height: 3 }));
        let mut focus = match &mut self.dialog {
            Some(dialog) if let Some(command) = command => {
                let height = height.saturating_sub(command.rows.len() + 2);
                command.below(dialog.view(Size { width, height }, &mut self.input_box).rows)
            }
            Some(dialog) => {
                dialog.view(Size { width, height: height.saturating_sub(2) }, &mut self.input_box)
            }
            None => {
                above.extend(
                    self.running.iter().flat_map(|running| running.rows(&interrupt_hint, width)),
                );
                above.extend(self.waiting(width));
                if self.postponed.is_some() {
                    let hint = self.hint(
                        Action::Complete,
                        "A question is waiting. Send your message, or press KEY to answer.",
                    );
                    above.extend(Paragraph::text(hint, style::WARN).rows(width));
                }
                if self.running.is_some() {
                    above.push(ScreenRow::default());
                }
                self.input_box_view(Size { width, height: INPUT_BOX_ROWS.min(height / 2) })
            }
        };
        focus.rows.push(self.status.line(self.conversation, self.dialog.is_some(), width));

        // A live row that scrolled off the top could never be redrawn.
        let LiveRegion { mut rows, caret } = focus.below(above);
        let excess = rows.len().saturating_sub(height);
        rows.drain(..excess);
        let caret =
            caret.and_then(|caret| Some(Caret { row: caret.row.checked_sub(excess)?, ..caret }));
        LiveRegion { rows, caret }
    }

    /// Lays out the messages that will steer the turn, and the jobs queued after it.
    fn waiting(&self, width: usize) -> Vec<ScreenRow> {
        let row = |when: &str, text: &str| {
            Paragraph::text(format!("  {when}: {}", turn::one_line(text)), style::FAINT).row(width)
        };
        let steering =
            self.conversation.steering().into_iter().map(|text| row("after this step", &text));
        let queued = self.scheduler.queued().filter(|_| self.running.is_some());
        steering.chain(queued.map(|job| row("queued", job.label()))).collect()
    }

    fn input_box_view(&mut self, size: Size) -> LiveRegion {
        let placeholder = match (self.may_quit, &self.running) {
            (true, _) => self.hint(Action::Cancel, "Press KEY again to quit"),
            (false, Some(running)) if running.is_turn => {
                self.hint(Action::Send, "KEY steers this turn")
                    + &self.hint(Action::Complete, "; KEY queues for the next")
            }
            (false, Some(_)) => String::new(),
            (false, None) => "Describe a task".into(),
        };
        let inside = self
            .input_box
            .view(Size { width: size.width.saturating_sub(FRAME_COLUMNS), ..size }, &placeholder);
        let mut view = framed(
            inside,
            self.conversation,
            &self.changes,
            [
                &self.hint(Action::ToggleAutoApprove, " · KEY"),
                &self.hint(Action::ShowKeys, " KEY for keys "),
            ],
            size.width,
        );
        if self.running.is_some() && self.input_box.is_empty() {
            view.caret = None;
        }
        self.suggest();
        view.rows.extend(self.completion.rows(size.width, size.height));
        view.rows.extend(self.key_help_rows(size.width));
        view
    }

    /// Updates the suggestions for the text in the input box. A line recalled from the history gets
    /// none, so that the arrow keys keep moving through the history.
    pub(super) fn suggest(&mut self) {
        let is_recalled = self.history.shows(&self.input_box.text());
        let typed = if is_recalled { String::new() } else { self.input_box.shown() };
        self.completion.update(self.conversation, &typed);
    }
}

/// Whether the asker of a question is still waiting. Returns `None` for other events, and for lists
/// that the user opened.
fn is_still_asked(event: &Event) -> Option<bool> {
    match event {
        Event::Choice(choice, reply) if choice.typing == TypingMode::Answer => {
            Some(!reply.is_closed())
        }
        Event::Form(_, reply) => Some(!reply.is_closed()),
        Event::Question(pending) => Some(!pending.reply.is_closed()),
        _ => None,
    }
}
