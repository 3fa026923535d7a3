//! `/diff`, `/undo` and `/redo`, and `weir undo`.

use std::sync::Arc;

use crate::{
    engine::Conversation,
    error::{Error, Result},
    protocol::{Answer, Preview, Question},
    render::{Report, Tone, diff_lines},
    sync::blocking,
    text,
    types::DiffLine,
    workspace::{Checkpoints, Decision, Direction, FileDiff, Undone},
};

const MOST_DIFF_LINES: usize = 2000;
pub const FILES_MAY_DIFFER: &str =
    "The user has used undo or redo, so files may not be as you left them.";

/// `keeps` leaves the files that have changed since, where otherwise the user is asked.
pub async fn in_repl(
    conversation: &Conversation,
    direction: Direction,
    keeps: bool,
) -> Result<Report> {
    let overwrites = async |question| {
        if keeps {
            Some(false)
        } else {
            (conversation.tool_context.ask.ask(question).await == Answer::Once).then_some(true)
        }
    };
    let verb = if matches!(direction, Direction::Redo { .. }) { "/redo" } else { "/undo" };
    let (direction, other_conversations_turn) = own_turn_first(conversation, direction).await?;
    if let Some(label) = other_conversations_turn.filter(|_| verb == "/undo") {
        let because = "this conversation has no change of files left to undo";
        let preview = Preview::Fields(vec![("turn".into(), label)]);
        let heading = vec!["a turn of another conversation".into()];
        let question = Question::yes_or_no("undo it?", heading, because, preview);
        if conversation.tool_context.ask.ask(question).await != Answer::Once {
            return Ok(Report::of(Tone::Plain, "Nothing was undone."));
        }
    }
    match undo(conversation.tool_context.checkpoints.clone(), &direction, overwrites).await? {
        UndoEnding::HeldBack(report) => {
            Ok(report.text(Tone::Plain, format!("{verb} keep restores only the rest.")))
        }
        UndoEnding::Nothing(report) => Ok(report),
        UndoEnding::Done(report) | UndoEnding::Failed(report) => {
            conversation.tell_model(FILES_MAY_DIFFER);
            Ok(report)
        }
    }
}

/// Narrows `direction` to this conversation if that has a turn for it. If not, it also returns the label of another's.
async fn own_turn_first(
    conversation: &Conversation,
    direction: Direction,
) -> Result<(Direction, Option<String>)> {
    // One who has said nothing yet can only mean an earlier conversation.
    let has_spoken = !conversation.session().transcript().said.is_empty();
    let session = Some(conversation.session().id().to_owned());
    let own = match direction {
        Direction::Redo { .. } => Direction::Redo { session },
        _ => Direction::Undo { session },
    };
    let checkpoints = conversation.tool_context.checkpoints.clone();
    let choose = move || {
        if checkpoints.label_of(&own)?.is_some() {
            return Ok((own, None));
        }
        let label = if has_spoken { checkpoints.label_of(&direction)? } else { None };
        Ok((direction, label))
    };
    blocking(choose)
        .await
        .map_err(|error| Error::failed("cannot read the checkpoints").because(error))
}

pub async fn diff(conversation: &Conversation) -> Result<Report> {
    let (direction, _) = own_turn_first(conversation, Direction::Undo { session: None }).await?;
    let checkpoints = conversation.tool_context.checkpoints.clone();
    let Some((label, files)) =
        blocking(move || checkpoints.changes_of(&direction)).await.map_err(Error::wrap)?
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
    let clipped = diff.lines.into_iter().map(|mut line| {
        if let DiffLine::Context(_, text) | DiffLine::Removed(_, text) | DiffLine::Added(_, text) =
            &mut line
        {
            *text = text::clip(text, 1000).into_owned();
        }
        line
    });
    title.then(diff_lines(&clipped.collect::<Vec<_>>()))
}

/// How an undo ended, and what there is to say.
pub enum UndoEnding {
    Done(Report),
    Nothing(Report),
    /// Some paths could not be put back.
    Failed(Report),
    /// Nothing was done, because files have changed since.
    HeldBack(Report),
}

/// `overwrites` is asked about files that have changed since. With no answer, nothing is done.
pub async fn undo(
    checkpoints: Arc<Checkpoints>,
    direction: &Direction,
    overwrites: impl AsyncFn(Question) -> Option<bool>,
) -> Result<UndoEnding> {
    let (verb, done) = if matches!(direction, Direction::Redo { .. }) {
        ("redo", "Redid")
    } else {
        ("undo", "Undid")
    };
    let mut decision = Decision::default();
    loop {
        let (checkpoints, wanted) = (checkpoints.clone(), direction.clone());
        let attempt = blocking(move || checkpoints.undo(&wanted, &decision));
        let failed = |error| Error::failed(format!("cannot {verb}")).because(error);
        match attempt.await.map_err(failed)? {
            Undone::Nothing => {
                return Ok(UndoEnding::Nothing(Report::of(
                    Tone::Plain,
                    format!("There is nothing to {verb}."),
                )));
            }
            Undone::Conflicts { label, paths } => {
                let because = "these have changed since, may have, or are open for writing";
                let preview = Preview::Fields(vec![("files".into(), paths.join("\n"))]);
                let Some(overwrites) = overwrites(Question::yes_or_no(
                    "overwrite?",
                    vec![format!("{verb} \"{label}\"")],
                    because,
                    preview,
                ))
                .await
                else {
                    return Ok(UndoEnding::HeldBack(Report::of(
                        Tone::Warn,
                        format!(
                            "Nothing was done, because these may have changed since: {}",
                            text::some_of(&paths)
                        ),
                    )));
                };
                decision = Decision { seen: paths, overwrites };
            }
            Undone::Done { label, count, restored, removed, set_aside, not_restored, failures } => {
                // git's own files are not counted.
                let count = match count {
                    0 if !restored.is_empty() => String::new(),
                    _ => format!(": {}", text::count(count, "file")),
                };
                let summary = Report::of(Tone::Good, format!("{done} \"{label}\"{count}"));
                let lists = [("restored: ", restored), ("removed: ", removed)]
                    .into_iter()
                    .filter(|(_, paths)| !paths.is_empty())
                    .map(|(what, paths)| {
                        [(Tone::Faint, what.into()), (Tone::Plain, text::some_of(&paths))]
                    });
                let has_failed = !failures.is_empty();
                let rest = [
                    (Tone::Bad, "failed: ", failures),
                    (Tone::Warn, "set aside: ", set_aside),
                    (Tone::Warn, "not brought back: ", not_restored),
                ]
                .into_iter()
                .flat_map(|(tone, what, all)| {
                    all.into_iter().map(move |one| [(tone, what.into()), (Tone::Plain, one)])
                });
                let report = lists.chain(rest.take(MOST_DIFF_LINES)).fold(summary, Report::line);
                return Ok(if has_failed {
                    UndoEnding::Failed(report)
                } else {
                    UndoEnding::Done(report)
                });
            }
        }
    }
}
