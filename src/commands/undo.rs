//! `/undo` and `/redo`, and `weir undo`.

use std::sync::Arc;

use crate::{
    engine::Conversation,
    error::{Error, Result},
    protocol::{Answer, Preview, Question},
    render::{Report, Tone},
    sync::blocking,
    text,
    workspace::{Checkpoints, ConflictChoice, UndoDirection, UndoOutcome},
};

const MAX_REPORT_LINES: usize = 2000;
/// The remark that tells the model about an undo, a redo or an incomplete rewind.
pub const FILES_MAY_DIFFER: &str =
    "The user has used undo or redo, so files may not be as you left them.";

/// Runs `/undo` or `/redo`. With `keep_changed`, files that have changed since the turn are left
/// alone. Otherwise the user is asked about them.
pub async fn in_repl(
    conversation: &Conversation,
    direction: UndoDirection,
    keep_changed: bool,
) -> Result<Report> {
    let is_approved =
        async |question| conversation.tool_context.ask.ask(question).await == Answer::Once;
    let overwrites = async |question| {
        if keep_changed { Some(false) } else { is_approved(question).await.then_some(true) }
    };
    let verb = if matches!(direction, UndoDirection::Redo { .. }) { "/redo" } else { "/undo" };
    let (direction, other_conversations_turn) =
        prefer_this_conversation(conversation, direction).await?;
    if let Some(label) = other_conversations_turn.filter(|_| verb == "/undo") {
        let because = "this conversation has no file changes left to undo";
        let preview = Preview::Fields(vec![("turn".into(), label)]);
        let heading = vec!["a turn of another conversation".into()];
        let question = Question::yes_or_no("undo it?", heading, because, preview);
        if !is_approved(question).await {
            return Ok(Report::plain("Nothing was undone."));
        }
    }
    match undo(conversation.tool_context.checkpoints.clone(), &direction, overwrites).await? {
        UndoEnding::Cancelled(report) => {
            Ok(report.text(Tone::Plain, format!("`{verb} keep` restores only the other files.")))
        }
        UndoEnding::Nothing(report) => Ok(report),
        UndoEnding::Done(report) | UndoEnding::Failed(report) => {
            conversation.tell_model(FILES_MAY_DIFFER);
            Ok(report)
        }
    }
}

/// Narrows `direction` to this conversation, if it has a turn to undo or redo. Otherwise it also
/// returns the label of the other conversation's turn that would be used.
pub(super) async fn prefer_this_conversation(
    conversation: &Conversation,
    direction: UndoDirection,
) -> Result<(UndoDirection, Option<String>)> {
    // A user who has sent no message yet can only mean an earlier conversation.
    let has_spoken = !conversation.session().transcript().user_messages.is_empty();
    let session = Some(conversation.session().id().to_owned());
    let own = match direction {
        UndoDirection::Redo { .. } => UndoDirection::Redo { session },
        _ => UndoDirection::Undo { session },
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

/// Whether this conversation has a turn whose changes `/undo` could revert.
pub(super) async fn has_turn_to_undo(conversation: &Conversation) -> Result<bool> {
    let any_turn = UndoDirection::Undo { session: None };
    Ok(prefer_this_conversation(conversation, any_turn.clone()).await?.0 != any_turn)
}

/// How an undo or a redo ended, with the report for the user.
pub enum UndoEnding {
    Done(Report),
    /// There was no turn to undo or redo.
    Nothing(Report),
    /// Some paths could not be restored.
    Failed(Report),
    /// Nothing was done, because files have changed since and the user did not say what to do with
    /// them.
    Cancelled(Report),
}

/// Undoes or redoes one turn.
///
/// If files have changed since, `overwrites` is asked: `Some(true)` overwrites them, `Some(false)`
/// keeps them, and `None` cancels everything.
pub async fn undo(
    checkpoints: Arc<Checkpoints>,
    direction: &UndoDirection,
    overwrites: impl AsyncFn(Question) -> Option<bool>,
) -> Result<UndoEnding> {
    let is_redo = matches!(direction, UndoDirection::Redo { .. });
    let (verb, done) = if is_redo { ("redo", "Redid") } else { ("undo", "Undid") };
    let mut decision = ConflictChoice::default();
    loop {
        let checkpoints = checkpoints.clone();
        let wanted = direction.clone();
        let attempt = blocking(move || checkpoints.undo(&wanted, &decision));
        let failed = |error| Error::failed(format!("cannot {verb}")).because(error);
        match attempt.await.map_err(failed)? {
            UndoOutcome::Nothing => {
                let report = Report::plain(format!("There is nothing to {verb}."));
                return Ok(UndoEnding::Nothing(report));
            }
            UndoOutcome::Conflicts { label, paths } => {
                let because = "these files may have changed since, or are open for writing";
                let preview = Preview::Fields(vec![("files".into(), paths.join("\n"))]);
                let heading = vec![format!("{verb} \"{label}\"")];
                let question = Question::yes_or_no("overwrite?", heading, because, preview);
                let Some(overwrites) = overwrites(question).await else {
                    let paths = text::short_list(&paths);
                    let message =
                        format!("Nothing was done, because these may have changed since: {paths}");
                    return Ok(UndoEnding::Cancelled(Report::of(Tone::Warn, message)));
                };
                decision = ConflictChoice { seen: paths, overwrites };
            }
            UndoOutcome::Done {
                label,
                count,
                restored,
                removed,
                set_aside,
                not_restored,
                failures,
            } => {
                // git's own files are not counted.
                let count = match count {
                    0 if !restored.is_empty() => String::new(),
                    _ => format!(": {}", text::count(count, "file")),
                };
                let mut report = Report::good(format!("{done} \"{label}\"{count}"));
                for (label, paths) in [("restored: ", restored), ("removed: ", removed)] {
                    if !paths.is_empty() {
                        let paths = text::short_list(&paths);
                        report = report.line([(Tone::Faint, label), (Tone::Plain, &paths)]);
                    }
                }
                let ending =
                    if failures.is_empty() { UndoEnding::Done } else { UndoEnding::Failed };
                let failures = failures.iter().map(|text| (Tone::Bad, "failed: ", text));
                let problems = failures
                    .chain(set_aside.iter().map(|text| (Tone::Warn, "set aside: ", text)))
                    .chain(not_restored.iter().map(|text| (Tone::Warn, "not reverted: ", text)));
                for (tone, label, text) in problems.take(MAX_REPORT_LINES) {
                    report = report.line([(tone, label), (Tone::Plain, text)]);
                }
                return Ok(ending(report));
            }
        }
    }
}
