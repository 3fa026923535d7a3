//! A turn in words: its calls as they end, and its receipt.

use super::{Report, Tone};
use crate::{
    egress::{Status, Traffic},
    protocol::{CallView, Event, PlanStep, Step, StepState},
    session::{NotDone, Receipt, TurnEnding},
    text::{self, mask},
    types::{Change, ChangeKind, Outcome, Usage},
};

const SUBJECT_BYTES: usize = 120;

pub fn subject(subject: &str) -> String {
    let subject = mask::apply(subject.trim());
    let more = if subject.contains('\n') { " …" } else { "" };
    format!("{}{more}", text::clip(subject.lines().next().unwrap_or_default(), SUBJECT_BYTES))
}

pub fn call(call: &CallView) -> Report {
    let (tone, mark) = match call.outcome {
        Outcome::Ok => (Tone::Good, "✓ "),
        Outcome::Failed => (Tone::Bad, "✗ "),
        Outcome::Denied | Outcome::Refused | Outcome::Interrupted => (Tone::Warn, "⊘ "),
    };
    let about =
        (!call.subject.is_empty()).then(|| (Tone::Plain, format!(" {}", subject(&call.subject))));
    let note = call.note.as_ref().map(|note| match call.outcome {
        Outcome::Ok => (Tone::Faint, format!(" · {note}")),
        outcome => (tone, format!(" · {outcome}: {note}")),
    });
    Report::default().line(
        [(tone, mark.into())]
            .into_iter()
            .chain(call.subagent.as_ref().map(|name| (Tone::Faint, format!("{name} › "))))
            .chain([(Tone::Strong, call.tool.to_string())])
            .chain(about)
            .chain(note),
    )
}

/// For an event that every front end shows as a line among the calls.
pub fn news(event: &Event) -> Option<Report> {
    let good =
        |text: String| Report::default().line([(Tone::Good, "● ".into()), (Tone::Plain, text)]);
    Some(match event {
        Event::Warning(text) => warning(text),
        Event::Flagged(flag) => warning(&format!("quarantine: {flag}").replace('\n', "␊")),
        Event::Retrying { cause, wait } => warning(&format!(
            "{}; trying again in {}",
            cause.replace('\n', " "),
            text::seconds(*wait)
        )),
        Event::Automation { on, agent, prompt } => {
            good(format!("on {on}, agent {agent}: {}", subject(prompt)))
        }
        Event::Compacted => good("compacted the conversation".into()),
        // A server's other steps are routine, or come with a warning of their own.
        Event::Server { server, step: Step::Joined { tools } } => {
            good(format!("MCP server {server} has joined, with {}", text::count(*tools, "tool")))
        }
        _ => return None,
    })
}

pub fn checklist(steps: &[PlanStep]) -> Report {
    steps.iter().fold(Report::default(), |report, step| {
        let (mark, tone) = match step.state {
            StepState::Done => ("[x] ", Tone::Faint),
            StepState::Current => ("[>] ", Tone::Strong),
            StepState::Open => ("[ ] ", Tone::Plain),
        };
        report.line([(tone, mark), (tone, &step.text)])
    })
}

pub fn usage(usage: &Usage) -> Vec<String> {
    let [input, cached, output] =
        [usage.input_tokens, usage.cached_tokens, usage.output_tokens].map(text::thousands);
    let cached =
        if usage.cached_tokens > 0 { format!(" ({cached} cached)") } else { String::new() };
    let tokens = (usage.input_tokens > 0 || usage.output_tokens > 0)
        .then(|| format!("{input} tokens in{cached}, {output} out"));
    tokens.into_iter().chain(usage.cost_usd.map(dollars)).collect()
}

pub fn dollars(amount: f64) -> String {
    if amount < 0.1 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

pub fn warning(text: &str) -> Report {
    let (first, rest) =
        text.split_once('\n').map_or((text, None), |(first, rest)| (first, Some(rest)));
    let report = Report::default().line([(Tone::Warn, "⚠ "), (Tone::Warn, first)]);
    rest.iter()
        .flat_map(|rest| rest.lines())
        .fold(report, |report, line| report.text(Tone::Faint, format!("  {line}")))
}

/// What weir itself has to say about how the turn ended.
pub fn ending(ending: &TurnEnding) -> Option<String> {
    match ending {
        TurnEnding::Answered => None,
        TurnEnding::Stopped(why) => Some(format!("Stopped before the task was finished: {why}.")),
        TurnEnding::Interrupted => Some("Interrupted.".into()),
        TurnEnding::Failed(error) => Some(format!("error: {error}")),
    }
}

/// Some servers drop a call that they cannot read, and pass on nothing.
pub fn silence(receipt: &Receipt) -> Option<String> {
    (receipt.ending == TurnEnding::Answered && receipt.answer.trim().is_empty()).then(|| {
        "The model's answer is empty. Its server may have dropped a faulty call; try again, or in other words.".into()
    })
}

/// The receipt's lines about what has changed: one for each piece of git's news, and one for each other kind.
fn changes(receipt: &Receipt) -> Vec<[(Tone, String); 2]> {
    let (mut files, mut in_git, mut summed_up, mut lost) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut by_jobs = Vec::new();
    for Change { path, added, removed, kind, note } in receipt.changes() {
        let said = note.as_deref().unwrap_or_default();
        match kind {
            None if (*added, *removed) == (0, 0) => files.push(path.clone()),
            None => files.push(format!("{path} +{added} -{removed}")),
            Some(ChangeKind::Git) if path == ".git" => in_git.push(said.to_owned()),
            Some(ChangeKind::Git) => in_git.push(format!("{said} in {path}")),
            Some(ChangeKind::Generated) => summed_up.push(format!("{path} ({said})")),
            Some(ChangeKind::Private) => summed_up.push(said.to_owned()),
            Some(ChangeKind::BetweenTurns) if note.is_none() => by_jobs.push(path.clone()),
            Some(ChangeKind::BetweenTurns) => by_jobs.push(format!("{path} ({said})")),
        }
        if kind.is_none() && note.is_some() {
            lost.push(path.clone());
        }
    }
    let list = |tone: Tone, heading: &str, items: &[String]| {
        (!items.is_empty()).then(|| [(tone, heading.into()), (Tone::Plain, text::some_of(items))])
    };
    let mut lines = Vec::from_iter(list(Tone::Faint, "changed: ", &files));
    for news in in_git {
        lines.push([(Tone::Faint, "git: ".into()), (Tone::Plain, news)]);
    }
    lines.extend(list(Tone::Faint, "also changed: ", &summed_up));
    lines.extend(list(Tone::Faint, "jobs changed before this turn: ", &by_jobs));
    lines.extend(list(Tone::Warn, "old content not kept: ", &lost));
    lines
}

pub fn receipt(receipt: &Receipt) -> Report {
    let changed = changes(receipt);
    let not_done = |call: &NotDone| {
        let what = format!("{} {}", call.tool, subject(&call.subject));
        let why = call.reason.as_deref().unwrap_or_default();
        [
            if call.outcome == Outcome::Failed && call.tool == "run_shell" && call.is_changed_after
            {
                (Tone::Faint, "failed before a later change: ".into())
            } else {
                (Tone::Warn, format!("{}: ", call.outcome))
            },
            (Tone::Plain, format!("{} ({why})", what.trim_end())),
        ]
    };
    let earlier = (receipt.earlier_not_done > 0).then(|| {
        let count = text::count(receipt.earlier_not_done, "earlier call");
        let shown_by = format!("weir sessions show {}", receipt.session);
        [(Tone::Warn, format!("{count} did not succeed either: ")), (Tone::Plain, shown_by)]
    });
    let lines = changed.into_iter().chain(receipt.not_done.iter().map(not_done)).chain(earlier);
    lines.fold(Report::default(), Report::line).text(Tone::Faint, totals(receipt).join(" · "))
}

/// The answer, how the turn ended and the receipt, for a reader who saw none of it happen.
pub fn account(of: &Receipt) -> impl Iterator<Item = String> {
    let texts = [Some(of.answer.clone()), ending(&of.ending), Some(receipt(of).to_string())];
    texts
        .into_iter()
        .flatten()
        .map(|text| text.trim_end().to_owned())
        .filter(|text| !text.is_empty())
}

fn totals(receipt: &Receipt) -> Vec<String> {
    [traffic(&receipt.traffic), usage(&receipt.usage), vec![text::seconds(receipt.elapsed)]]
        .concat()
}

/// The bytes that went to each host, and what could not be counted.
pub fn traffic(traffic: &Traffic) -> Vec<String> {
    let mut by_host: Vec<(&str, Status, u64)> = Vec::new();
    for total in traffic.totals().iter().filter(|total| total.bytes_out > 0) {
        let named = total.host.as_deref().filter(|_| total.status != Status::Local);
        let host = named.unwrap_or_default();
        match by_host.iter_mut().find(|(name, status, _)| (*name, *status) == (host, total.status))
        {
            Some((_, _, bytes)) => *bytes += total.bytes_out,
            None => by_host.push((host, total.status, total.bytes_out)),
        }
    }
    let sent = by_host.into_iter().map(|(host, status, bytes)| match status {
        Status::Local => format!("{} to the local model", text::size(bytes)),
        _ => format!("sent {} to {host}", text::size(bytes)),
    });
    let counted = [Status::Untracked, Status::Blocked].into_iter().filter_map(|status| {
        let count = traffic.count(status);
        (count > 0).then(|| format!("{count} {status}"))
    });
    sent.chain(counted).collect()
}
