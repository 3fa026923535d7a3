//! The rows above the input box while a job runs: its calls, their latest output, and the model's
//! checklist.

use std::time::{Duration, Instant};

use super::{
    paragraph::{Paragraph, ScreenRow, piece},
    style,
};
use crate::{
    protocol::{Event, PlanStep, StepState},
    render::{calls, turn},
    text,
};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
/// How long each frame of the spinner is shown.
pub const SPINNER_FRAME: Duration = Duration::from_millis(100);
const PLAN_ROWS: usize = 8;

/// What the running job is doing, as far as its events have shown.
pub struct Activity {
    pub started: Instant,
    /// Whether the job is a turn, which a message can steer.
    pub is_turn: bool,
    pub plan: Vec<PlanStep>,
    /// When the timer on screen started.
    since: Instant,
    /// The text next to the spinner while no call is running.
    doing: String,
    /// When a failed request will be tried again.
    waits_until: Option<Instant>,
    calls: Vec<RunningCall>,
}

#[derive(Default)]
struct RunningCall {
    id: String,
    label: String,
    progress: String,
    output: Vec<String>,
}

impl Activity {
    /// Starts tracking a job that has just begun.
    pub fn new(is_turn: bool) -> Self {
        Self {
            started: Instant::now(),
            is_turn,
            plan: Vec::new(),
            since: Instant::now(),
            doing: "Starting".into(),
            waits_until: None,
            calls: Vec::new(),
        }
    }

    /// Updates what is shown from one of the job's events.
    pub fn on_event(&mut self, event: &Event) {
        let mut now_doing = |doing: &str, waits_until| {
            self.doing = doing.into();
            self.since = Instant::now();
            self.waits_until = waits_until;
        };
        match event {
            Event::Requested => now_doing("Waiting for the model", None),
            Event::Retrying { wait, .. } => {
                now_doing("Trying again in", Some(Instant::now() + *wait))
            }
            Event::Working(doing) => self.doing = capitalised(doing),
            Event::Reasoning(_) => self.doing = "Thinking".into(),
            Event::CallStreaming { tool, subject, bytes } => {
                self.doing = format!(
                    "{} · {}",
                    calls::running(tool, subject).trim_end(),
                    text::size(*bytes as u64)
                )
            }
            Event::Hook => now_doing("Running a hook", None),
            Event::Text(_) => self.doing = "Writing".into(),
            Event::CallStarted { id, tool, subject } => {
                // The timer is shown next to the first of the running calls.
                if self.calls.is_empty() {
                    now_doing("Working", None);
                }
                let label = calls::running(tool, subject);
                self.calls.push(RunningCall { id: id.clone(), label, ..RunningCall::default() });
            }
            Event::Progress { id, text } => {
                for call in self.call(id) {
                    call.progress.clone_from(text);
                }
            }
            Event::Output { id, lines } => {
                for call in self.call(id) {
                    call.output.clone_from(lines);
                }
            }
            Event::CallEnded(ended) => self.calls.retain(|call| call.id != ended.id),
            Event::Plan(steps) => self.plan.clone_from(steps),
            _ => {}
        }
    }

    fn call(&mut self, id: &str) -> impl Iterator<Item = &mut RunningCall> {
        self.calls.iter_mut().filter(move |call| call.id == id)
    }

    /// Lays out the checklist, and a line with a spinner for each running call.
    pub fn rows(&self, interrupt_hint: &str, width: usize) -> Vec<ScreenRow> {
        let elapsed = self.since.elapsed();
        let frame =
            SPINNER[(elapsed.as_millis() / SPINNER_FRAME.as_millis()) as usize % SPINNER.len()];
        let timer = match self.waits_until {
            Some(at) => format!(" {}s", at.saturating_duration_since(Instant::now()).as_secs() + 1),
            None => format!(" · {}", text::seconds(Duration::from_secs(elapsed.as_secs()))),
        };
        let hint = timer + interrupt_hint;
        let line = |doing: &str, progress: &str, hint: &str| {
            let room = width.saturating_sub(hint.len() + 3);
            let progress = if progress.is_empty() {
                String::new()
            } else {
                format!(" · {}", text::clip(progress, room / 2))
            };
            let doing = doing.trim_end();
            let most_chars = room.saturating_sub(progress.len()).max(12);
            let kept = doing.char_indices().nth(most_chars).map_or(doing.len(), |(at, _)| at);
            Paragraph::new([
                piece(format!("{frame} "), style::ACCENT),
                piece(text::clip(doing, kept), style::PLAIN),
                piece(progress, style::ACCENT),
                piece(hint, style::FAINT),
            ])
        };
        let first_open = self.plan.iter().take_while(|step| step.state == StepState::Done).count();
        let skipped = first_open.saturating_sub(1).min(self.plan.len().saturating_sub(PLAN_ROWS));
        let mut paras: Vec<Paragraph> =
            Paragraph::of_report(turn::checklist(&self.plan[skipped..])).take(PLAN_ROWS).collect();
        if self.calls.is_empty() {
            paras.push(line(&self.doing, "", &hint));
        }
        for (index, call) in self.calls.iter().enumerate() {
            paras.push(line(&call.label, &call.progress, if index == 0 { &hint } else { "" }));
            paras.extend(call.output.iter().map(Paragraph::output_line));
        }
        paras.iter().map(|para| para.row(width)).collect()
    }
}

fn capitalised(text: &str) -> String {
    let (first, rest) = text.split_at(text.ceil_char_boundary(1));
    first.to_uppercase() + rest
}
