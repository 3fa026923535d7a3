//! The REPL's state, how events change it, and what it looks like.

use std::{io, time::Duration};

use super::{
    activity::{Activity, SPINNER_FRAME},
    completion::Completion,
    composer::Composer,
    dialog::Dialog,
    history::History,
    para::{Para, Row, piece},
    screen::{Caret, Live, Screen, Size},
    status::status_line,
    style,
    transcript::Transcript,
};
use crate::{
    commands,
    engine::Conversation,
    frontend::scheduler::{Finished, Scheduler},
    protocol::{Addressed, Event, Events, Typing},
    render::{Report, Tone, turn},
    text,
};

const COMPOSER_ROWS: usize = 10;
/// After this long the user has probably looked away.
const LONG_JOB: Duration = Duration::from_secs(10);

pub struct App<'a> {
    pub(super) conversation: &'a Conversation,
    pub(super) transcript: Transcript,
    pub(super) composer: Composer,
    pub(super) completion: Completion,
    pub(super) history: History,
    pub(super) running: Option<Activity>,
    pub(super) dialog: Option<Dialog>,
    pub scheduler: Scheduler<'a>,
    /// After one Ctrl+C at an empty prompt.
    pub(super) may_leave: bool,
    pub(super) to_copy: Option<String>,
    context_tokens: u64,
    needs_user: bool,
    /// A question that came while a message was half typed, and must not take its keys.
    pub(super) held: Option<Event>,
    pub wants_editor: bool,
}

impl<'a> App<'a> {
    pub fn new(conversation: &'a Conversation, scheduler: Scheduler<'a>) -> Self {
        let mut transcript = Transcript::default();
        let place = format!(
            " {} · {} · /help",
            env!("CARGO_PKG_VERSION"),
            conversation.project.workspace.title()
        );
        transcript
            .banner(Para::new([piece("weir", style::ACCENT.bold()), piece(place, style::FAINT)]));
        if let Some(found) = commands::found(conversation) {
            transcript.banner(Para::text(found, style::FAINT));
        }
        Self {
            conversation,
            transcript,
            composer: Composer::default(),
            completion: Completion::default(),
            history: History::new(
                &conversation.engine.dirs.project(conversation.project.workspace.root()),
                &conversation.tool_context.ask,
            ),
            running: None,
            dialog: None,
            scheduler,
            may_leave: false,
            context_tokens: conversation
                .session()
                .transcript()
                .last_count
                .map_or(0, |(tokens, _)| tokens),
            to_copy: None,
            needs_user: false,
            held: None,
            wants_editor: false,
        }
    }

    pub fn start_next_job(&mut self) {
        let Some(job) = self.scheduler.start_next_job() else { return };
        if let Some(message) = &job.message {
            self.transcript.message(message);
        }
        self.running = Some(Activity::new(job.message.is_some()));
    }

    pub fn finish(&mut self, finished: Finished<'_>) {
        let (report, not_run) = match finished {
            Finished::Task(report) => return self.show(report),
            Finished::Job { report, not_run } => (report, not_run),
        };
        self.transcript.end_reply();
        if let Some(ended) = self.running.take() {
            let is_last = self.scheduler.queued().next().is_none();
            self.needs_user |= ended.started.elapsed() > LONG_JOB && is_last;
            self.show(turn::checklist(&ended.plan));
        }
        // The job may have made files.
        self.completion = Completion::default();
        self.show(report);
        // Joined to a command, a message would become part of it.
        let (messages, others): (Vec<_>, Vec<_>) =
            not_run.iter().partition(|job| job.message().is_some());
        for job in others {
            self.show(Report::of(Tone::Faint, format!("Not run: {}", job.label())));
        }
        if !messages.is_empty() {
            let drafts: Vec<String> = Vec::from_iter(
                messages.iter().map(|job| job.label().into()).chain([self.composer.take()]),
            );
            self.composer.replace(drafts.join("\n").trim_end());
        }
    }

    pub fn show(&mut self, report: Report) {
        if !report.lines.is_empty() {
            self.transcript.report(report);
        }
    }

    pub fn leave(&mut self) {
        (self.dialog, self.held) = (None, None);
        self.scheduler.leave();
    }

    /// Takes every event that waits, so that a burst costs one frame.
    pub fn catch_up(&mut self, events: &mut Events) {
        while let Ok(event) = events.try_recv() {
            self.on_event(event);
        }
        if self.composer.is_empty() {
            self.show_held();
        }
        // Once weir is leaving no key is read, so a question that stayed would be waited on for ever.
        self.held.take_if(|event| self.scheduler.is_leaving() || still_asks(event) == Some(false));
        self.dialog.take_if(|dialog| self.scheduler.is_leaving() || dialog.is_void());
    }

    pub(super) fn show_held(&mut self) {
        if let Some(event) = self.held.take() {
            self.dialog = Dialog::of(event, false).ok().filter(|_| !self.scheduler.is_leaving());
        }
    }

    pub fn on_event(&mut self, Addressed { conversation, event }: Addressed) {
        // The status line is about the user's conversation, also while an automation runs.
        let is_own = conversation == self.conversation.tool_context.ask.conversation();
        if still_asks(&event).is_some() && !self.composer.is_empty() {
            (self.held, self.needs_user) = (Some(event), true);
            return;
        }
        let event = match Dialog::of(event, !self.composer.is_empty()) {
            Ok(dialog) => {
                self.needs_user |= self.running.as_ref().is_some_and(|running| running.is_turn);
                return self.dialog = Some(dialog).filter(|_| !self.scheduler.is_leaving());
            }
            Err(event) => event,
        };
        if let Some(running) = &mut self.running {
            running.on_event(&event);
        }
        if let Some(news) = turn::news(&event) {
            if matches!(event, Event::Retrying { .. }) {
                self.transcript.end_reply();
            }
            return self.transcript.step(news);
        }
        match event {
            Event::Text(text) => self.transcript.stream(&text),
            Event::Link { text, url } => self.transcript.link(text, url),
            Event::Recalled(text) => {
                self.transcript.stream(&text);
                self.transcript.end_reply();
            }
            Event::Replied(usage) => {
                self.transcript.end_reply();
                if is_own && usage.input_tokens > 0 {
                    self.context_tokens = usage.input_tokens.saturating_add(usage.output_tokens);
                }
            }
            Event::Context(tokens) if is_own => self.context_tokens = tokens,
            Event::Said(text) => self.transcript.message(&text),
            Event::Compose(text) => self.composer.replace(&text),
            Event::CallEnded(ended) => self.transcript.call(*ended),
            Event::Paused { about, after, resume } if !self.scheduler.is_leaving() => {
                let after = text::seconds(after);
                self.transcript
                    .step(turn::warning(&format!("no answer in {after}, so {about} did not run")));
                self.dialog = Some(Dialog::Paused(resume));
            }
            _ => {}
        }
    }

    /// No key has come for as long as [`Self::next_frame`] said.
    pub fn on_pause(&mut self) {
        self.dialog = self.dialog.take().and_then(Dialog::on_pause);
    }

    /// How long the screen stays right if nothing happens.
    pub fn next_frame(&self) -> Duration {
        match (&self.dialog, &self.running) {
            (Some(dialog), _) => dialog.next_frame(),
            (None, Some(_)) => SPINNER_FRAME,
            (None, None) => Duration::MAX,
        }
    }

    pub fn draw(&mut self, screen: &mut Screen) -> io::Result<()> {
        let size = screen.measure();
        let finished = self.transcript.take_rows(size.width);
        screen.draw(
            &finished,
            if self.scheduler.is_leaving() { Live::default() } else { self.live(size) },
        )?;
        if std::mem::take(&mut self.needs_user) {
            screen.notify(self.conversation.engine.config().notify)
        } else {
            Ok(())
        }
    }

    fn live(&mut self, Size { width, height }: Size) -> Live {
        let mut above = self.transcript.live_rows();
        above.push(Row::default());
        let mut focus = match &mut self.dialog {
            Some(dialog) => {
                dialog.view(Size { width, height: height.saturating_sub(2) }, &mut self.composer)
            }
            None => {
                above.extend(self.running.iter().flat_map(|running| running.rows(width)));
                above.extend(self.waiting(width));
                let held = Para::text(
                    "A question waits. Send your message, or press Tab to answer.",
                    style::WARN,
                );
                above.extend(self.held.iter().flat_map(|_| held.rows(width)));
                self.composer_view(Size { width, height: COMPOSER_ROWS.min(height / 2) })
            }
        };
        focus.rows.push(status_line(self.conversation, self.context_tokens, width));

        // A live row that scrolled off the top could never be redrawn.
        let (offset, mut rows) = (above.len(), [above, focus.rows].concat());
        let excess = rows.len().saturating_sub(height);
        rows.drain(..excess);
        let caret = focus.caret.and_then(|caret| {
            Some(Caret { row: (caret.row + offset).checked_sub(excess)?, ..caret })
        });
        Live { rows, caret }
    }

    fn waiting(&self, width: usize) -> Vec<Row> {
        let row = |when: &str, text: &str| {
            Para::text(format!("  {when}: {}", turn::subject(text)), style::FAINT).row(width)
        };
        let steering =
            self.conversation.steering().into_iter().map(|text| row("after this step", &text));
        steering
            .chain(
                self.scheduler
                    .queued()
                    .filter(|_| self.running.is_some())
                    .map(|job| row("queued", job.label())),
            )
            .collect()
    }

    fn composer_view(&mut self, size: Size) -> Live {
        let placeholder = match (self.may_leave, &self.running) {
            (true, _) => "Press Ctrl+C again to leave",
            (false, Some(running)) if running.is_turn => {
                "Enter steers this turn; Tab queues for the next"
            }
            (false, Some(_)) => "",
            (false, None) => "Describe a task",
        };
        let mut view = self.composer.view(size, placeholder);
        view.caret.take_if(|_| self.running.is_some() && self.composer.is_empty());
        self.suggest();
        view.rows.extend(self.completion.rows(size.width, size.height));
        view
    }

    /// A recalled line gets none, so that the arrows go on through the history.
    pub(super) fn suggest(&mut self) {
        let typed = if self.history.shows(&self.composer.text()) {
            String::new()
        } else {
            self.composer.shown()
        };
        self.completion.update(self.conversation, &typed);
    }
}

/// For a question that the user did not open and that takes text: whether it is still asked.
fn still_asks(event: &Event) -> Option<bool> {
    match event {
        Event::Choice(choice, reply) if choice.typing == Typing::Answer => Some(!reply.is_closed()),
        Event::Form(_, reply) => Some(!reply.is_closed()),
        _ => None,
    }
}
