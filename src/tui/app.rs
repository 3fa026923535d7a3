//! The REPL's state, how events change it, and what it looks like.

use std::{
    collections::VecDeque,
    io,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{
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
    commands::{self, Report, Task, Tone, turn},
    error::Result,
    event::Event,
    runtime::{Events, Runtime},
    session::{Ending, Receipt},
    text,
};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const SPINNER_FRAME: Duration = Duration::from_millis(100);
const COMPOSER_ROWS: usize = 10;

pub struct App<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) transcript: Transcript,
    pub(super) composer: Composer,
    pub(super) history: History,
    pub(super) running: Option<Running>,
    pub(super) dialog: Option<Dialog>,
    /// Messages that wait for the running turn to end.
    pub(super) queued: VecDeque<String>,
    /// After one Ctrl+C at an empty prompt.
    pub(super) may_leave: bool,
    pub(super) context_tokens: u64,
    /// Commands that the loop has yet to start.
    pub new_tasks: Vec<Task<'a>>,
    /// A turn waits for the commands before it.
    pub has_tasks: bool,
    pub is_leaving: bool,
}

pub struct Running {
    pub cancel: CancellationToken,
    since: Instant,
    doing: String,
    calls: Vec<RunningCall>,
}

struct RunningCall {
    id: String,
    label: String,
    progress: String,
}

impl<'a> App<'a> {
    pub fn new(runtime: &'a Runtime, first_prompt: Option<String>) -> Self {
        let mut transcript = Transcript::default();
        let place = format!(
            " {} · {} · /help",
            env!("CARGO_PKG_VERSION"),
            runtime.workspace().start().display()
        );
        transcript
            .banner(Para::new([piece("weir", style::ACCENT.bold()), piece(place, style::FAINT)]));
        Self {
            runtime,
            transcript,
            composer: Composer::default(),
            history: History::new(&runtime.dirs().project(runtime.workspace().root())),
            running: None,
            dialog: None,
            queued: first_prompt.into_iter().filter(|prompt| !prompt.trim().is_empty()).collect(),
            may_leave: false,
            context_tokens: 0,
            new_tasks: vec![commands::opening(runtime)],
            has_tasks: true,
            is_leaving: false,
        }
    }

    /// The next message, if one waits and no turn is running.
    pub fn start_turn(&mut self) -> Option<(String, CancellationToken)> {
        if self.running.is_some() || self.has_tasks || self.is_leaving {
            return None;
        }
        let message = self.queued.pop_front()?;
        self.transcript.message(&message);
        let cancel = CancellationToken::new();
        self.running = Some(Running {
            cancel: cancel.clone(),
            since: Instant::now(),
            doing: "starting".into(),
            calls: Vec::new(),
        });
        Some((message, cancel))
    }

    pub fn end_turn(&mut self, receipt: &Receipt) {
        self.running = None;
        self.transcript.end_reply();
        let tone = if matches!(receipt.ending, Ending::Failed(_)) { Tone::Bad } else { Tone::Warn };
        let is_silent = receipt.ending == Ending::Answered && receipt.answer.trim().is_empty();
        let ending = turn::ending(&receipt.ending)
            .or(is_silent.then(|| "The model's answer is empty.".into()));
        self.transcript.report(
            ending
                .map(|ending| Report::of(tone, ending))
                .unwrap_or_default()
                .then(turn::receipt(receipt)),
        );
        // What was queued took for granted that this turn would go through.
        if receipt.ending != Ending::Answered && !self.queued.is_empty() {
            let drafts: Vec<String> = self.queued.drain(..).chain([self.composer.take()]).collect();
            self.composer.replace(drafts.join("\n").trim_end());
        }
    }

    pub fn show(&mut self, report: Result<Report>) {
        let report = report.unwrap_or_else(|error| Report::of(Tone::Bad, error.to_string()));
        if !report.lines.is_empty() {
            self.transcript.report(report);
        }
    }

    pub fn interrupt(&self) {
        self.running.iter().for_each(|running| running.cancel.cancel());
    }

    pub fn leave(&mut self) {
        self.is_leaving = true;
        self.dialog = None;
        self.interrupt();
    }

    /// Takes every event that waits, so that a burst costs one frame.
    pub fn catch_up(&mut self, events: &mut Events) {
        while let Ok(event) = events.try_recv() {
            self.on_event(event);
        }
        self.dialog.take_if(|dialog| dialog.is_void());
    }

    pub fn on_event(&mut self, event: Event) {
        let event = match Dialog::of(event, !self.composer.is_empty()) {
            Ok(dialog) => return self.dialog = Some(dialog).filter(|_| !self.is_leaving),
            Err(event) => event,
        };
        let mut no_calls = Vec::new();
        let calls = self.running.as_mut().map_or(&mut no_calls, |running| &mut running.calls);
        match event {
            Event::Requested => self.now_doing("thinking".into()),
            Event::Text(text) => self.transcript.stream(&text),
            Event::Replied(usage) => {
                self.transcript.end_reply();
                self.context_tokens = usage.input_tokens.saturating_add(usage.output_tokens);
            }
            Event::Retrying { cause, wait } => {
                self.transcript.end_reply();
                self.transcript.step(turn::retrying(&cause, wait));
                self.now_doing("waiting to try again".into());
            }
            Event::CallStarted { id, tool, subject } => {
                let label = format!("{tool} {}", turn::subject(&subject));
                calls.push(RunningCall { id, label, progress: String::new() });
                self.now_doing("working".into());
            }
            Event::Progress { id, text } => calls
                .iter_mut()
                .filter(|call| call.id == id)
                .for_each(|call| call.progress.clone_from(&text)),
            Event::CallEnded(ended) => {
                calls.retain(|call| call.id != ended.id);
                self.transcript.call(&ended);
            }
            Event::Flagged(flag) => self.transcript.step(turn::flagged(&flag)),
            Event::Warning(text) => self.transcript.step(turn::warning(&text)),
            Event::Server { server, step } => turn::server_step(&server, &step)
                .into_iter()
                .for_each(|news| self.transcript.step(news)),
            Event::Servers | Event::Question(_) | Event::Form(..) | Event::Review(..) => {}
            Event::Paused { .. } if self.is_leaving => {}
            Event::Paused { about, after, resume } => {
                self.transcript.step(turn::warning(&format!(
                    "no answer in {}, so {about} did not run",
                    text::seconds(after)
                )));
                self.dialog = Some(Dialog::Paused(resume));
            }
        }
    }

    fn now_doing(&mut self, doing: String) {
        if let Some(running) = &mut self.running {
            (running.doing, running.since) = (doing, Instant::now());
        }
    }

    /// How long the screen stays right if nothing happens.
    pub fn next_frame(&self) -> Duration {
        match (&self.dialog, &self.running) {
            (Some(dialog), _) => dialog.next_frame(),
            (None, Some(_)) => SPINNER_FRAME,
            _ => Duration::MAX,
        }
    }

    pub fn draw(&mut self, screen: &mut Screen) -> io::Result<()> {
        let size = screen.measure();
        let finished = self.transcript.take_rows(size.width);
        screen.draw(&finished, if self.is_leaving { Live::default() } else { self.live(size) })
    }

    fn live(&mut self, Size { width, height }: Size) -> Live {
        let mut above = self.transcript.live_rows();
        above.push(Row::default());
        let mut focus = match &mut self.dialog {
            Some(dialog) => {
                dialog.view(Size { width, height: height.saturating_sub(2) }, &mut self.composer)
            }
            None => {
                above.extend(self.activity(width));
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

    fn activity(&self, width: usize) -> Vec<Row> {
        let Some(running) = &self.running else { return Vec::new() };
        let elapsed = running.since.elapsed();
        let frame =
            SPINNER[(elapsed.as_millis() / SPINNER_FRAME.as_millis()) as usize % SPINNER.len()];
        let hint = format!(
            " · {} · Esc interrupts",
            text::seconds(Duration::from_secs(elapsed.as_secs()))
        );
        let line = |(index, (doing, progress)): (usize, (&str, &str))| {
            let hint = if index == 0 { hint.as_str() } else { "" };
            let room = width.saturating_sub(hint.len() + 3);
            let progress = match progress {
                "" => String::new(),
                _ => format!(" · {}", text::clip(progress, room / 2)),
            };
            Para::new([
                piece(format!("{frame} "), style::ACCENT),
                piece(
                    text::clip(doing.trim_end(), room.saturating_sub(progress.len()).max(12)),
                    style::PLAIN,
                ),
                piece(progress, style::ACCENT),
                piece(hint, style::FAINT),
            ])
        };
        let calls = running.calls.iter().map(|call| (call.label.as_str(), call.progress.as_str()));
        let spinners = calls
            .chain(running.calls.is_empty().then_some((&*running.doing, "")))
            .enumerate()
            .map(line);
        let queued = self.queued.iter().map(|message| {
            Para::text(format!("  queued: {}", turn::subject(message)), style::FAINT)
        });
        spinners.chain(queued).map(|para| para.row(width)).collect()
    }

    fn composer_view(&mut self, size: Size) -> Live {
        let placeholder = match (self.may_leave, &self.running) {
            (true, _) => "Press Ctrl+C again to leave",
            (false, Some(_)) => "",
            (false, None) => "Describe a task",
        };
        let mut view = self.composer.view(size, placeholder);
        view.caret.take_if(|_| self.running.is_some() && self.composer.is_empty());
        let suggestions = commands::suggestions(self.runtime, &self.composer.shown(), size.height);
        let rows = suggestions
            .into_iter()
            .map(|one| [(Tone::Plain, format!("  {}", one.usage)), (Tone::Faint, one.what)]);
        view.rows.extend(
            Para::of_report(Report::default().table(rows)).map(|para| para.row(size.width)),
        );
        view
    }
}
