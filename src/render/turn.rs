//! Renders the parts of a turn: its finished calls, its warnings and its receipt.

use super::{Report, Tone};
use crate::{
    egress::{EgressStatus, TrafficSummary},
    protocol::{CallView, Event, McpServerEvent, PlanStep, StepState},
    session::{CheckResult, NotDoneCall, Receipt, TurnEnding},
    text::{self, mask},
    types::{Change, ChangeKind, Outcome, Usage},
};

const SUBJECT_BYTES: usize = 120;

/// Shortens text, such as a call's command or path, to one line in which secrets are masked.
pub fn one_line(subject: &str) -> String {
    let subject = mask::apply(subject.trim());
    let more = if subject.contains('\n') { " …" } else { "" };
    format!("{}{more}", text::clip(subject.lines().next().unwrap_or_default(), SUBJECT_BYTES))
}

/// Renders a finished call as one line, with a mark for its outcome.
pub fn call_line(call: &CallView) -> Report {
    let (tone, mark) = match call.outcome {
        Outcome::Ok => (Tone::Good, "✓ "),
        Outcome::Failed => (Tone::Bad, "✗ "),
        Outcome::Denied | Outcome::Refused | Outcome::Interrupted => (Tone::Warn, "⊘ "),
    };
    let mut line = vec![(tone, mark.into())];
    if let Some(name) = &call.subagent {
        line.push((Tone::Faint, format!("{name} › ")));
    }
    line.push((Tone::Strong, call.tool.to_string()));
    if !call.subject.is_empty() {
        line.push((Tone::Plain, format!(" {}", one_line(&call.subject))));
    }
    match (&call.note, call.outcome) {
        (Some(note), Outcome::Ok) => line.push((Tone::Faint, format!(" · {note}"))),
        (Some(note), outcome) => line.push((tone, format!(" · {outcome}: {note}"))),
        (None, _) => {}
    }
    Report::default().line(line)
}

/// Renders an event that every front end shows as a line among the calls, such as a warning.
/// Returns `None` for any other event.
pub fn notice_line(event: &Event) -> Option<Report> {
    let good =
        |text: String| Report::default().line([(Tone::Good, "● ".into()), (Tone::Plain, text)]);
    Some(match event {
        Event::Warning(text) => warning(text),
        Event::Notice(text) => Report::good(text),
        Event::Flagged(flag) => warning(&format!("quarantine: {flag}").replace('\n', "␊")),
        Event::Retrying { cause, wait } => {
            let cause = cause.replace('\n', " ");
            warning(&format!("{cause}; trying again in {}", text::seconds(*wait)))
        }
        Event::Automation { on, agent, prompt } => {
            good(format!("on {on}, agent {agent}: {}", one_line(prompt)))
        }
        Event::Step { name, action } => Report::faint(format!("step {name}: {action}")),
        Event::ProgressNote(note) => note.trim().lines().map(Report::faint).collect(),
        Event::DroppedResults(count) => Report::faint(format!(
            "dropped {} from the conversation",
            text::count(*count, "old result")
        )),
        Event::Compacted => good("compacted the conversation".into()),
        // A server's other steps are routine, or come with a warning of their own.
        Event::Server { server, step: McpServerEvent::Reconnected { tools } } => {
            good(format!("MCP server {server} connected, with {}", text::count(*tools, "tool")))
        }
        _ => return None,
    })
}

/// Renders the model's plan as a checklist.
pub fn checklist(steps: &[PlanStep]) -> Report {
    let line = |step: &PlanStep| {
        let (mark, tone) = match step.state {
            StepState::Done => ("[x] ", Tone::Faint),
            StepState::Current => ("[>] ", Tone::Strong),
            StepState::Open => ("[ ] ", Tone::Plain),
        };
        Report::default().line([(tone, mark), (tone, &step.text)])
    };
    steps.iter().map(line).collect()
}

/// Returns phrases for the tokens used and for their cost, leaving out what is not known.
pub fn usage(usage: &Usage) -> Vec<String> {
    let [input, cached, output] =
        [usage.input_tokens, usage.cached_tokens, usage.output_tokens].map(text::thousands);
    let cached =
        if usage.cached_tokens > 0 { format!(" ({cached} cached)") } else { String::new() };
    let tokens = (usage.input_tokens > 0 || usage.output_tokens > 0)
        .then(|| format!("{input} tokens in{cached}, {output} out"));
    tokens.into_iter().chain(usage.cost_usd.map(dollars)).collect()
}

/// Formats a cost, with more digits if it is small.
pub fn dollars(amount: f64) -> String {
    if amount < 0.1 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

/// Renders a warning. Any lines after the first are indented and faint.
pub fn warning(text: &str) -> Report {
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    let report = Report::default().line([(Tone::Warn, "⚠ "), (Tone::Warn, first)]);
    report.then(rest.lines().map(|line| Report::faint(format!("  {line}"))).collect())
}

/// Returns the message that says why a turn ended, or `None` if the model answered.
pub fn ending_message(ending: &TurnEnding) -> Option<String> {
    match ending {
        TurnEnding::Answered => None,
        TurnEnding::Stopped(why) => Some(format!("Stopped before the task was finished: {why}.")),
        TurnEnding::Interrupted => Some("Interrupted.".into()),
        TurnEnding::Failed(error) => Some(format!("error: {error}")),
    }
}

/// Renders the receipt's lines about what changed: one for each change in git, and one for each
/// other kind of change.
fn changes(receipt: &Receipt) -> Report {
    let [mut files, mut in_git, mut summarised, mut by_jobs, mut lost] = [const { Vec::new() }; 5];
    for Change { path, added, removed, kind, note } in receipt.changes() {
        let detail = note.as_deref().unwrap_or_default();
        match kind {
            None if (*added, *removed) == (0, 0) => files.push(path.clone()),
            None => files.push(format!("{path} +{added} -{removed}")),
            Some(ChangeKind::Git) if path == ".git" => in_git.push(detail.to_owned()),
            Some(ChangeKind::Git) => in_git.push(format!("{detail} in {path}")),
            Some(ChangeKind::Generated) => summarised.push(format!("{path} ({detail})")),
            Some(ChangeKind::Private) => summarised.push(detail.to_owned()),
            Some(ChangeKind::BetweenTurns) if note.is_none() => by_jobs.push(path.clone()),
            Some(ChangeKind::BetweenTurns) => by_jobs.push(format!("{path} ({detail})")),
        }
        if kind.is_none() && note.is_some() {
            lost.push(path.clone());
        }
    }
    let list = |tone: Tone, heading: &str, items: &[String]| match items {
        [] => Report::default(),
        _ => Report::default().line([(tone, heading), (Tone::Plain, &text::short_list(items))]),
    };
    let mut report = Report::default();
    if !files.is_empty() {
        let listed = text::short_list(&files);
        // A piece that ended in a space would be laid out as a column.
        let words = listed.split(' ').enumerate().map(|(index, word)| {
            (tone_of_count(word), if index == 0 { word.into() } else { format!(" {word}") })
        });
        report = report.line([(Tone::Faint, "changed: ".into())].into_iter().chain(words));
    }
    for change in &in_git {
        report = report.line([(Tone::Faint, "git: "), (Tone::Plain, change)]);
    }
    report
        .then(list(Tone::Faint, "also changed: ", &summarised))
        .then(list(Tone::Faint, "changed by jobs before this turn: ", &by_jobs))
        .then(list(Tone::Warn, "old content not saved: ", &lost))
}

/// Returns the tone for a count of added or removed lines, and the plain one for any other word.
fn tone_of_count(word: &str) -> Tone {
    match word.trim_end_matches(',').split_at_checked(1) {
        Some((_, lines)) if !lines.parse().is_ok_and(|lines: usize| lines > 0) => Tone::Plain,
        Some(("+", _)) => Tone::Good,
        Some(("-", _)) => Tone::Bad,
        _ => Tone::Plain,
    }
}

/// Renders the summary under an answer: what changed, which calls did not succeed, and the totals
/// of traffic, tokens and time.
pub fn receipt(receipt: &Receipt) -> Report {
    let elapsed = vec![text::seconds(receipt.elapsed)];
    let totals = [traffic(&receipt.traffic), usage(&receipt.usage), elapsed].concat();
    outcomes(receipt).text(Tone::Faint, totals.join(" · "))
}

/// Renders the receipt for the REPL, where it follows every answer, with rounded totals.
pub fn short_receipt(receipt: &Receipt) -> Report {
    let usage = &receipt.usage;
    let mut totals = vec![text::seconds(receipt.elapsed)];
    match usage.input_tokens.saturating_add(usage.output_tokens) {
        0 => {}
        tokens @ ..10_000 => totals.push(format!("{} tokens", text::thousands(tokens))),
        tokens @ 1_000_000.. => totals.push(format!("{:.1}M tokens", tokens as f64 / 1e6)),
        tokens => {
            totals.push(format!("{}k tokens", text::thousands(tokens.saturating_add(500) / 1000)))
        }
    }
    if usage.cached_tokens > 0 {
        let share =
            usage.cached_tokens.saturating_mul(100) / usage.input_tokens.max(usage.cached_tokens);
        totals.push(format!("{share}% cached"));
    }
    totals.extend(usage.cost_usd.map(dollars));
    let sent = traffic(&receipt.traffic);
    // The model is a host of every turn. Any further one deserves to be seen.
    let lines = if sent.len() > 1 { vec![totals, sent] } else { vec![[totals, sent].concat()] };
    outcomes(receipt).then(lines.iter().map(|line| Report::faint(line.join(" · "))).collect())
}

/// Renders the receipt's lines about the changes, the calls that did not succeed, and the check.
fn outcomes(receipt: &Receipt) -> Report {
    let not_done = |call: &NotDoneCall| {
        let what = format!("{} {}", call.tool, one_line(&call.subject));
        let why = call.reason.as_deref().unwrap_or_default();
        let is_failed_command = call.outcome == Outcome::Failed && call.tool == "run_shell";
        let label = if is_failed_command && call.is_changed_after {
            (Tone::Faint, "failed before a later change: ".into())
        } else {
            (Tone::Warn, format!("{}: ", call.outcome))
        };
        Report::default().line([label, (Tone::Plain, format!("{} ({why})", what.trim_end()))])
    };
    let mut report = changes(receipt).then(receipt.not_done.iter().map(not_done).collect());
    if receipt.earlier_not_done > 0 {
        let count = text::count(receipt.earlier_not_done, "earlier call");
        let label = (Tone::Warn, format!("{count} did not succeed either: "));
        let command = format!("weir sessions show {}", receipt.session);
        report = report.line([label, (Tone::Plain, command)]);
    }
    if let Some((command, result)) = &receipt.check {
        let label = match result {
            CheckResult::Passed => (Tone::Good, "check passed: "),
            CheckResult::Failed => (Tone::Bad, "check failed: "),
            CheckResult::NotRun => (Tone::Warn, "check did not run on the final files: "),
        };
        report = report.line([label, (Tone::Plain, &one_line(command))]);
    }
    report
}

/// Returns the answer, the way the turn ended and the receipt, for a reader who did not watch the
/// turn.
pub fn full_summary(of: &Receipt) -> impl Iterator<Item = String> {
    let texts = [
        of.answer.clone(),
        ending_message(&of.ending).unwrap_or_default(),
        receipt(of).to_string(),
    ];
    texts.into_iter().map(|text| text.trim_end().to_owned()).filter(|text| !text.is_empty())
}

/// Returns a phrase for the bytes sent to each host, and for the numbers of untracked and blocked
/// entries.
pub fn traffic(traffic: &TrafficSummary) -> Vec<String> {
    let mut by_host: Vec<(&str, EgressStatus, u64)> = Vec::new();
    for total in traffic.totals().iter().filter(|total| total.bytes_out > 0) {
        let named = total.host.as_deref().filter(|_| total.status != EgressStatus::Local);
        let host = named.unwrap_or_default();
        match by_host.iter_mut().find(|(name, status, _)| (*name, *status) == (host, total.status))
        {
            Some((_, _, bytes)) => *bytes += total.bytes_out,
            None => by_host.push((host, total.status, total.bytes_out)),
        }
    }
    let sent = by_host.into_iter().map(|(host, status, bytes)| match status {
        EgressStatus::Local => format!("{} to the local model", text::size(bytes)),
        _ => format!("sent {} to {host}", text::size(bytes)),
    });
    let mut phrases = Vec::from_iter(sent);
    // Without the noun, it would be read as a number of files that git does not track.
    if let untracked @ 1.. = traffic.count(EgressStatus::Untracked) {
        phrases.push(text::count(untracked, "untracked call"));
    }
    if let blocked @ 1.. = traffic.count(EgressStatus::Blocked) {
        phrases.push(format!("{blocked} blocked"));
    }
    phrases
}
