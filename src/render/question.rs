//! A question as plain lines, for a front end that draws nothing.

use super::{Report, Tone, diff_lines};
use crate::{
    protocol::{Preview, Question},
    text::secret,
    types::DiffLine,
};

pub fn described(question: &Question) -> Report {
    let heading = Report::of(
        Tone::Strong,
        format!("{}: {}", question.heading.join(" · "), question.because.join("; ")),
    );
    let heading = question
        .caution
        .iter()
        .fold(heading, |report, caution| report.text(Tone::Warn, format!("⚠ {caution}")));
    let fields = match &question.preview {
        Preview::Fields(fields) => fields.clone(),
        Preview::Command(command) => vec![("$".into(), command.clone())],
        Preview::Diff(diff) => {
            let added = diff.lines.iter().filter_map(|line| {
                if let DiffLine::Added(_, text) = line { Some(text.clone()) } else { None }
            });
            let title = format!("  {} {}", if diff.created { "create" } else { "edit" }, diff.path);
            return heading
                .line([(Tone::Strong, title)])
                .then(diff_lines(&diff.lines))
                .then(secrets(added));
        }
    };
    let lines = fields.iter().flat_map(|(name, value)| {
        value
            .split('\n')
            .map(move |line| [(Tone::Faint, format!("  {name}")), (Tone::Plain, line.to_owned())])
    });
    heading
        .table(lines)
        .then(secrets(fields.iter().map(|(name, value)| format!("{name}: {value}"))))
}

fn secrets(texts: impl Iterator<Item = String>) -> Report {
    let kinds: std::collections::BTreeSet<&str> =
        texts.filter_map(|text| secret::find(&text)).collect();
    kinds.into_iter().fold(Report::default(), |report, kind| {
        report.text(Tone::Warn, format!("⚠ this holds what looks like {kind}"))
    })
}
