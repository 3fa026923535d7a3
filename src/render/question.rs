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
    let heading = format!("{}: {}", question.heading.join(" · "), question.because.join("; "));
    let mut report = Report::of(Tone::Strong, heading);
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

fn secret_warnings(texts: impl Iterator<Item = String>) -> Report {
    let kinds: std::collections::BTreeSet<&str> =
        texts.filter_map(|text| secret::find(&text)).collect();
    let warning = |kind| Report::of(Tone::Warn, format!("⚠ this contains what looks like {kind}"));
    kinds.into_iter().map(warning).collect()
}
