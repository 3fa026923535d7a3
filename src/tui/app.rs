//! The REPL's state, how events change it, and what it looks like.

use std::{collections::VecDeque, io, time::Duration};

use tokio_util::sync::CancellationToken;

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
    commands::{self, Done, Job, Report, Task, Tone, turn},
    event::{Event, Typing},
    runtime::{Events, Runtime},
    text,
};

const COMPOSER_ROWS: usize = 10;
/// After this long the user has probably looked away.
const LONG_JOB: Duration = Duration::from_secs(10);

pub struct App<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) transcript: Transcript,
    pub(super) composer: Composer,
    pub(super) completion: Completion,
    pub(super) history: History,
    pub(super) running: Option<Activity>,
    pub(super) dialog: Option<Dialog>,
    pub(super) queued: VecDeque<Job<'a>>,
    /// After one Ctrl+C at an empty prompt.
    pub(super) may_leave: bool,
    pub(super) to_copy: Option<String>,
    context_tokens: u64,
    needs_user: bool,
    /// A question that came while a message was half typed, and must not take its keys.
    pub(super) held: Option<Event>,
    /// Commands that the loop has yet to start.
    pub new_tasks: Vec<Task<'a>>,
    /// A job waits for the commands before it.
    pub has_tasks: bool,
    pub wants_editor: bool,
    pub is_leaving: bool,
}

impl<'a> App<'a> {
    pub fn new(runtime: &'a Runtime, first: Vec<Job<'a>>) -> Self {
        let mut transcript = Transcript::default();
        let place =
            format!(" {} · {} · /help", env!("CARGO_PKG_VERSION"), runtime.workspace().title());
        transcript
            .banner(Para::new([piece("weir", style::ACCENT.bold()), piece(place, style::FAINT)]));
        commands::found(runtime)
            .into_iter()
            .for_each(|found| transcript.banner(Para::text(found, style::FAINT)));
        Self {
            runtime,
            transcript,
            composer: Composer::default(),
            completion: Completion::default(),
            history: History::new(
                &runtime.dirs().project(runtime.workspace().root()),
                &runtime.kit().ask,
            ),
            running: None,
            dialog: None,
            queued: first.into(),
            may_leave: false,
            context_tokens: runtime
                .session()
                .transcript()
                .last_count
                .map_or(0, |(tokens, _)| tokens),
            to_copy: None,
            needs_user: false,
            held: None,
            new_tasks: vec![commands::opening(runtime)],
            has_tasks: true,
            wants_editor: false,
            is_leaving: false,
        }
    }

    /// The next job, if one waits and none is running.
    pub fn start_job(&mut self) -> Option<(Job<'a>, CancellationToken)> {
        if self.running.is_some() || self.has_tasks || self.is_leaving {
            return None;
        }
        let job = self.queued.pop_front().or_else(|| Job::due(self.runtime))?;
        job.message().inspect(|message| self.transcript.message(message));
        let cancel = self.running.insert(Activity::new(job.message().is_some())).cancel.clone();
        Some((job, cancel))
    }

    pub fn end_job(&mut self, done: Done) {
        self.transcript.end_reply();
        if let Some(ended) = self.running.take() {
            self.needs_user |= ended.started.elapsed() > LONG_JOB && self.queued.is_empty();
            self.show(turn::checklist(&ended.plan));
        }
        // The job may have made files.
        self.completion = Completion::default();
        self.runtime
            .take_steering()
            .into_iter()
            .rev()
            .for_each(|late| self.queued.push_front(Job::Message(late)));
        let dropped =
            if done.went_through() { VecDeque::new() } else { std::mem::take(&mut self.queued) };
        self.show(done.report(self.runtime));
        // Joined to a command, a message would become part of it.
        let (messages, others): (Vec<_>, Vec<_>) =
            dropped.iter().partition(|job| job.message().is_some());
        others.iter().for_each(|job| {
            self.show(Report::of(Tone::Faint, format!("Not run: {}", job.label())))
        });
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

    pub fn interrupt(&self) {
        self.running.iter().for_each(|running| running.cancel.cancel());
    }

    pub fn leave(&mut self) {
        self.is_leaving = true;
        (self.dialog, self.held) = (None, None);
        self.interrupt();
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
        self.held.take_if(|event| self.is_leaving || still_asks(event) == Some(false));
        self.dialog.take_if(|dialog| self.is_leaving || dialog.is_void());
    }

    pub(super) fn show_held(&mut self) {
        if let Some(event) = self.held.take() {
            self.dialog = Dialog::of(event, false).ok().filter(|_| !self.is_leaving);
        }
    }

    pub fn on_event(&mut self, event: Event) {
        if still_asks(&event).is_some() && !self.composer.is_empty() {
            (self.held, self.needs_user) = (Some(event), true);
            return;
        }
        let event = match Dialog::of(event, !self.composer.is_empty()) {
            Ok(dialog) => {
                self.needs_user |= self.running.as_ref().is_some_and(|running| running.is_turn);
                return self.dialog = Some(dialog).filter(|_| !self.is_leaving);
            }
            Err(event) => event,
        };
        self.running.iter_mut().for_each(|running| running.on_event(&event));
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
                if usage.input_tokens > 0 {
                    self.context_tokens = usage.input_tokens.saturating_add(usage.output_tokens);
                }
            }
            Event::Context(tokens) => self.context_tokens = tokens,
            Event::Said(text) => self.transcript.message(&text),
            Event::Compose(text) => self.composer.replace(&text),
            Event::CallEnded(ended) => self.transcript.call(*ended),
            Event::Paused { about, after, resume } if !self.is_leaving => {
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
        screen.draw(&finished, if self.is_leaving { Live::default() } else { self.live(size) })?;
        if std::mem::take(&mut self.needs_user) {
            screen.notify(self.runtime.config().notify)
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
        focus.rows.push(status_line(self.runtime, self.context_tokens, width));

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
            self.runtime.steering().into_iter().map(|text| row("after this step", &text));
        steering
            .chain(
                self.queued
                    .iter()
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
        self.completion.update(self.runtime, &typed);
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
