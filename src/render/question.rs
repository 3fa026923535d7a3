//! Renders a question as plain lines, for front ends that have no dialogs.

use super::{Report, Tone, diff_lines};
use crate::{
    protocol::{Preview, Question},
    text::secret,
    types::DiffLine,
};

/// Returns the heading, reasons and preview of a question, with a warning for each kind of secret
/// that the preview seems to contain.
pub fn describe_question(question: &Question) -> Report {
    let heading = Report::of(Tone::Strong, question.heading.join(" · "));
    let mut report = heading.text(Tone::Plain, reasons_in_sentences(question).join(" "));
    if let Some(description) = &question.description {
        report = report.text(Tone::Faint, "The server describes this tool as follows:");
        report = report
            .then(description.lines().map(|line| Report::plain(format!("│ {line}"))).collect());
    }
    if let Some(caution) = &question.caution {
        report = report.text(Tone::Warn, format!("⚠ {caution}"));
    }
    let fields = match &question.preview {
        Preview::Fields(fields) => fields.clone(),
        Preview::Command(command) => vec![("$".into(), command.clone())],
        Preview::Diff(lines) => {
            let added = lines.iter().filter_map(|line| {
                if let DiffLine::Added(_, text) = line { Some(text.clone()) } else { None }
            });
            return report.then(diff_lines(lines)).then(secret_warnings(added));
        }
    };
    let lines = fields
        .iter()
        .flat_map(|(name, value)| value.split('\n').map(move |line| (name, line.to_owned())));
    let texts = fields.iter().map(|(name, value)| format!("{name}: {value}"));
    report.fields(lines).then(secret_warnings(texts))
}

/// Returns each reason for a question as a sentence. A name or a path that starts one keeps its case.
pub fn reasons_in_sentences(question: &Question) -> Vec<String> {
    const ORDINARY_STARTS: [&str; 9] =
        ["a ", "airgap ", "approving ", "it ", "the ", "their ", "these ", "this ", "you"];
    let sentence = |clause: &String| {
        let is_ordinary = ORDINARY_STARTS.iter().any(|start| clause.starts_with(start));
        let (first, rest) = clause.split_at(usize::from(is_ordinary));
        let end = if clause.ends_with(['.', '?', ':']) {
            ""
        } else if clause.ends_with("following") {
            ":"
        } else {
            "."
        };
        format!("{}{rest}{end}", first.to_uppercase())
    };
    question.because.iter().map(sentence).collect()
}

fn secret_warnings(texts: impl Iterator<Item = String>) -> Report {
    let kinds: std::collections::BTreeSet<&str> =
        texts.filter_map(|text| secret::find(&text)).collect();
    let warning = |kind| Report::of(Tone::Warn, format!("⚠ this contains what looks like {kind}"));
    kinds.into_iter().map(warning).collect()
}
