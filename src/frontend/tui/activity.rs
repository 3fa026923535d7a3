//! The rows above the composer while a job runs: its calls, their latest output, and the checklist.

use std::time::{Duration, Instant};

use super::{
    para::{Para, Row, piece},
    style,
};
use crate::{
    protocol::{Event, PlanStep, StepState},
    render::turn,
    text,
};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
pub const SPINNER_FRAME: Duration = Duration::from_millis(100);
const PLAN_ROWS: usize = 8;

pub struct Activity {
    pub started: Instant,
    /// Whether a message can steer it.
    pub is_turn: bool,
    pub plan: Vec<PlanStep>,
    since: Instant,
    doing: String,
    /// When the next try is.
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
    pub fn new(is_turn: bool) -> Self {
        let (now, (plan, calls)) = (Instant::now(), Default::default());
        Self {
            started: now,
            is_turn,
            plan,
            since: now,
            doing: "starting".into(),
            waits_until: None,
            calls,
        }
    }

    pub fn on_event(&mut self, event: &Event) {
        // The timer stands beside the first of the calls that are running.
        let is_first = self.calls.is_empty();
        let mut now_doing = |doing: &str, waits_until| {
            (self.doing, self.since, self.waits_until) =
                (doing.into(), Instant::now(), waits_until);
        };
        match event {
            Event::Requested => now_doing("waiting for the model", None),
            Event::Retrying { wait, .. } => {
                now_doing("trying again in", Some(Instant::now() + *wait))
            }
            Event::Working(doing) => self.doing.clone_from(doing),
            Event::Hook => now_doing("running a hook", None),
            Event::Text(_) => self.doing = "writing".into(),
            Event::CallStarted { id, tool, subject } => {
                if is_first {
                    now_doing("working", None);
                }
                self.calls.push(RunningCall {
                    id: id.clone(),
                    label: format!("{tool} {}", turn::subject(subject)),
                    ..RunningCall::default()
                });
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

    pub fn rows(&self, width: usize) -> Vec<Row> {
        let elapsed = self.since.elapsed();
        let frame =
            SPINNER[(elapsed.as_millis() / SPINNER_FRAME.as_millis()) as usize % SPINNER.len()];
        let hint = match self.waits_until {
            Some(until) => format!(
                " {}s · Esc interrupts",
                until.saturating_duration_since(Instant::now()).as_secs() + 1
            ),
            None => format!(
                " · {} · Esc interrupts",
                text::seconds(Duration::from_secs(elapsed.as_secs()))
            ),
        };
        let line = |doing: &str, progress: &str, hint: &str| {
            let room = width.saturating_sub(hint.len() + 3);
            let progress = if progress.is_empty() {
                String::new()
            } else {
                format!(" · {}", text::clip(progress, room / 2))
            };
            let doing = doing.trim_end();
            let kept = doing
                .char_indices()
                .nth(room.saturating_sub(progress.len()).max(12))
                .map_or(doing.len(), |(at, _)| at);
            let parts = [
                (format!("{frame} "), style::ACCENT),
                (text::clip(doing, kept).into(), style::PLAIN),
                (progress, style::ACCENT),
                (hint.into(), style::FAINT),
            ];
            Para::new(parts.map(|(text, style)| piece(text, style)))
        };
        let first_open = self
            .plan
            .iter()
            .position(|step| step.state != StepState::Done)
            .unwrap_or(self.plan.len());
        let skipped = first_open.saturating_sub(1).min(self.plan.len().saturating_sub(PLAN_ROWS));
        let mut paras: Vec<Para> =
            Para::of_report(turn::checklist(&self.plan[skipped..])).take(PLAN_ROWS).collect();
        paras.extend(self.calls.is_empty().then(|| line(&self.doing, "", &hint)));
        for (index, call) in self.calls.iter().enumerate() {
            paras.push(line(&call.label, &call.progress, if index == 0 { &hint } else { "" }));
            paras.extend(
                call.output
                    .iter()
                    .map(|line| Para::text(line, style::FAINT).led_by("  │ ", style::FAINT)),
            );
        }
        paras.iter().map(|para| para.row(width)).collect()
    }
}
