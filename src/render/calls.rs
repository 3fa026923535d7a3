//! Renders calls as sentences, such as "Ran make" and "Edited cart.py".

use super::{Report, Tone, turn::one_line};
use crate::{protocol::CallView, types::Outcome};

/// For each tool: what it does while it runs, once it has, and after "Did not".
const VERBS: [(&str, [&str; 3]); 22] = [
    ("read_file", ["Reading", "Read", "read"]),
    ("list_files", ["Listing", "Listed", "list"]),
    ("search", ["Searching for", "Searched for", "search for"]),
    ("write_file", ["Writing", "Wrote", "write"]),
    ("edit_file", ["Editing", "Edited", "edit"]),
    ("apply_patch", ["Editing", "Edited", "edit"]),
    ("run_shell", ["Running", "Ran", "run"]),
    ("web_fetch", ["Fetching", "Fetched", "fetch"]),
    ("web_search", ["Searching the web for", "Searched the web for", "search the web for"]),
    ("knowledge_search", ["Looking up", "Looked up", "look up"]),
    ("knowledge_get", ["Reading the document", "Read the document", "read the document"]),
    ("knowledge_list", ["Listing documents", "Listed documents", "list documents"]),
    ("job", ["Using a job:", "Used a job:", "use a job:"]),
    ("find_tools", ["Finding tools for", "Found tools for", "find tools for"]),
    ("plan", ["Planning", "Planned", "plan"]),
    ("ask_user", ["Asking", "Asked", "ask"]),
    ("delegate", ["Delegating", "Delegated", "delegate"]),
    ("load_skill", ["Loading the skill", "Loaded the skill", "load the skill"]),
    ("hook", ["Running a hook on", "Ran a hook on", "run a hook on"]),
    ("check", ["Checking with", "Checked with", "check with"]),
    ("diff", ["Reading the diff of", "Read the diff of", "read the diff of"]),
    ("review", ["Reviewing", "Reviewed", "review"]),
];

fn verbs_of(tool: &str) -> [String; 3] {
    match VERBS.iter().find(|(name, _)| *name == tool) {
        Some((_, verbs)) => verbs.map(String::from),
        None => ["Calling", "Called", "call"].map(|verb| format!("{verb} {tool}")),
    }
}

/// Says what a running call is doing.
pub fn running(tool: &str, subject: &str) -> String {
    let [running, ..] = verbs_of(tool);
    format!("{running} {}", one_line(subject))
}

/// Whether the call only looked at files and succeeded, so that it can share a line with the like.
pub fn is_plain_read(call: &CallView) -> bool {
    call.outcome == Outcome::Ok && ["read_file", "list_files", "search"].contains(&&*call.tool)
}

/// Renders plain reads, with one line for each run of the same tool.
pub fn reads(calls: &[CallView]) -> Report {
    let line = |run: &[CallView]| match run {
        [only] => finished(only),
        _ => sentence(&run[0], Vec::from_iter(run.iter().map(subject_of)).join(", "), None),
    };
    calls.chunk_by(|a, b| (&a.tool, &a.subagent) == (&b.tool, &b.subagent)).map(line).collect()
}

/// Renders a finished call as one line, with a mark for its outcome.
pub fn finished(call: &CallView) -> Report {
    let note = match call.note.as_deref() {
        // Only more than the usual access is worth a remark.
        Some("access read" | "access write") => None,
        Some("access host") => Some("outside the sandbox".into()),
        note => note.map(|note| note.replacen("the user said no", "you said no", 1)),
    };
    sentence(call, subject_of(call), note)
}

fn subject_of(call: &CallView) -> String {
    if call.tool == "list_files" && call.subject.is_empty() {
        ".".into()
    } else {
        one_line(&call.subject)
    }
}

fn sentence(call: &CallView, subject: String, note: Option<String>) -> Report {
    let [_, done, plain] = verbs_of(&call.tool);
    let has_run = note.as_deref().is_some_and(|note| {
        ["exit code", "timed out", "stopped while"].iter().any(|start| note.starts_with(start))
    });
    let is_vetoed = note.as_deref().is_some_and(|note| note.starts_with("a hook said no"));
    let (tone, mark, verb) = match call.outcome {
        Outcome::Ok => (Tone::Good, "✓ ", done),
        Outcome::Failed if has_run => (Tone::Bad, "✗ ", done),
        Outcome::Failed => (Tone::Bad, "✗ ", format!("Could not {plain}")),
        // A command may have been stopped only when it tried to make a change.
        _ if has_run || !call.excerpt.is_empty() && call.tool == "run_shell" && !is_vetoed => {
            (Tone::Warn, "⊘ ", "Stopped".into())
        }
        _ => (Tone::Warn, "⊘ ", format!("Did not {plain}")),
    };
    let mut line = vec![(tone, mark.into())];
    line.extend(call.subagent.iter().map(|name| (Tone::Faint, format!("{name} › "))));
    line.push((Tone::Strong, verb));
    if !subject.is_empty() {
        line.push((
            if call.tool.is_mcp() { Tone::Faint } else { Tone::Plain },
            format!(" {subject}"),
        ));
    }
    match note.as_deref().map(|note| (note, note.split_once(" -"))) {
        Some((_, Some((added, removed)))) if !call.diff.is_empty() => {
            line.extend([(Tone::Good, format!("  {added}")), (Tone::Bad, format!(" -{removed}"))])
        }
        Some((note, _)) => line.push((
            if call.outcome == Outcome::Ok { Tone::Faint } else { tone },
            format!(" · {note}"),
        )),
        None => {}
    }
    Report::default().line(line)
}
