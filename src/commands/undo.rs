//! `/diff`, `/undo` and `/redo`, and `weir undo`.

use std::sync::Arc;

use super::{Report, Tone};
use crate::{
    error::{Error, Result},
    event::{DiffLine, Preview, Question},
    text,
    tools::blocking,
    workspace::{Checkpoints, Direction, FileDiff, Undone},
};

const MOST_DIFF_LINES: usize = 2000;

pub async fn diff(checkpoints: Arc<Checkpoints>) -> Result<Report> {
    let Some((label, files)) =
        blocking(move || checkpoints.last_changes()).await.map_err(Error::failed)?
    else {
        return Ok(Report::of(Tone::Plain, "No turn has changed a file."));
    };
    let heading = Report::of(
        Tone::Faint,
        format!("{} changed for \"{label}\"", text::count(files.len(), "file")),
    );
    let mut report = files.into_iter().map(file_diff).fold(heading, Report::then);
    let more = report.lines.len().saturating_sub(MOST_DIFF_LINES);
    report.lines.truncate(MOST_DIFF_LINES);
    Ok(if more == 0 {
        report
    } else {
        report.text(Tone::Faint, format!("… {}", text::count(more, "more line")))
    })
}

fn file_diff(FileDiff { diff, notes }: FileDiff) -> Report {
    let notes = notes.into_iter().map(|note| (Tone::Faint, format!(" · {note}")));
    let title =
        Report::of(Tone::Plain, "").line([(Tone::Strong, diff.path)].into_iter().chain(notes));
    diff.lines.into_iter().fold(title, |report, line| {
        let (number, sign, text, tone) = match line {
            DiffLine::Context(number, text) => (number, ' ', text, Tone::Faint),
            DiffLine::Removed(number, text) => (number, '-', text, Tone::Bad),
            DiffLine::Added(number, text) => (number, '+', text, Tone::Good),
            DiffLine::Gap => return report.text(Tone::Faint, "   ⋮"),
        };
        report.line([
            (Tone::Faint, format!("{number:>4} ")),
            (tone, format!("{sign} ")),
            (tone, text::clip(&text, 1000).into_owned()),
        ])
    })
}

/// `overwrites` is asked about files that have changed since. With no answer, nothing is done, and this returns `Err`
/// with what could not be decided.
pub async fn undo(
    checkpoints: Arc<Checkpoints>,
    direction: Direction,
    overwrites: impl AsyncFn(Question) -> Option<bool>,
) -> Result<Result<Report, Report>> {
    let (verb, done) =
        if direction == Direction::Undo { ("undo", "Undid") } else { ("redo", "Redid") };
    let mut decided: Option<(Vec<String>, bool)> = None;
    loop {
        let checkpoints = checkpoints.clone();
        let attempt = blocking(move || {
            checkpoints.undo(
                direction,
                decided.as_ref().map(|(paths, overwrites)| (&paths[..], *overwrites)),
            )
        });
        match attempt.await.map_err(|error| Error::failed(format!("cannot {verb}: {error}")))? {
            Undone::Nothing => {
                return Ok(Ok(Report::of(Tone::Plain, format!("There is nothing to {verb}."))));
            }
            Undone::Conflicts { label, paths } => {
                let because = "these have changed since, or may have; no keeps them as they are, and restores the rest";
                let preview = Preview::Fields(vec![("files".into(), paths.join("\n"))]);
                let Some(overwrites) = overwrites(Question::yes_or_no(
                    "overwrite?",
                    vec![format!("{verb} \"{label}\"")],
                    because,
                    preview,
                ))
                .await
                else {
                    return Ok(Err(Report::of(
                        Tone::Warn,
                        format!(
                            "Nothing was done, because these have changed since: {}",
                            text::some_of(&paths)
                        ),
                    )));
                };
                decided = Some((paths, overwrites));
            }
            Undone::Done { label, restored, not_restored } => {
                let summary = Report::of(
                    Tone::Good,
                    format!("{done} \"{label}\": {}", text::count(restored.len(), "file")),
                );
                let files = (!restored.is_empty()).then(|| {
                    [(Tone::Faint, "restored: ".into()), (Tone::Plain, text::some_of(&restored))]
                });
                let left = not_restored
                    .into_iter()
                    .take(MOST_DIFF_LINES)
                    .map(|what| [(Tone::Warn, "not brought back: ".into()), (Tone::Plain, what)]);
                return Ok(Ok(files.into_iter().chain(left).fold(summary, Report::line)));
            }
        }
    }
}
