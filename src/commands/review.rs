//! `/review`: has a subagent that can only read review a change.

use std::fmt::Write;

use tokio_util::sync::CancellationToken;

use super::{
    JobResult,
    diff::{Changes, DiffScope, file_row},
};
use crate::{
    agent::window::BYTES_PER_TOKEN,
    engine::{Conversation, ReviewTask},
    error::{Error, Result},
    render::{Report, diff_lines},
    text,
};

/// The context window, in tokens, that is assumed if the server does not report one.
const ASSUMED_WINDOW: u64 = 32_768;
const MAX_CHANGE_BYTES: usize = 200_000;
/// A low estimate, so that the limit on bytes is the one that counts.
const BYTES_PER_LINE: usize = 10;

/// Runs `/review`, as the user `typed` it. Without a `scope` it reviews the conversation's last
/// change, or the working tree if there is none.
pub async fn run(
    conversation: &Conversation,
    typed: String,
    scope: Option<DiffScope>,
    focus: String,
    cancel: CancellationToken,
) -> Result<Report> {
    let prepare = async {
        let model = conversation.usable_model()?;
        model.fetch_context_window().await;
        // The reviewer needs the rest of its window for the files that it reads.
        let window = model.context_window().unwrap_or(ASSUMED_WINDOW) as usize;
        let room = (window / 3).saturating_mul(BYTES_PER_TOKEN).min(MAX_CHANGE_BYTES);
        let scope = match scope {
            Some(scope) => scope,
            None if super::undo::has_turn_to_undo(conversation).await? => DiffScope::LastTurn,
            None => DiffScope::WorkingTree,
        };
        let changes = Changes::find(conversation, scope, None, room / BYTES_PER_LINE).await?;
        if changes.files.is_empty() {
            return Err(Error::usage(format!(
                "There is nothing to review. {}",
                scope.nothing_changed()
            )));
        }
        Ok((changes, room))
    };
    let (changes, room) =
        cancel.run_until_cancelled(prepare).await.ok_or_else(Error::interrupted)??;

    let ask = &conversation.tool_context.ask;
    if let Some(warning) = changes.warning {
        ask.warn(warning);
    }
    let (change, files_cut) = describe_change(&changes, room);
    if files_cut > 0 {
        let files = text::count(files_cut, "file");
        ask.warn(format!("the change is too long for one request, so the reviewer does not get all the changed lines of {files}"));
    }
    let task = ReviewTask { typed, subject: changes.heading(), focus, change };
    let receipt = conversation.review(task, cancel).await;
    Ok(JobResult::Turn(receipt.into()).report(conversation))
}

/// Writes the change for the reviewer in about `room` bytes. Also returns how many files have lines
/// that are missing from it.
fn describe_change(changes: &Changes, room: usize) -> (String, usize) {
    let rows = Report::default().table(changes.files.iter().map(file_row)).to_string();
    let (listed, unlisted) = whole_lines_within(&rows, room / 3);
    let mut page = format!("{}:\n{listed}", changes.heading());
    if unlisted > 0 {
        let _ = writeln!(page, "[and {}]", text::count(unlisted, "more file"));
    }
    let mut files_cut = 0;
    let mut files_to_come = changes.files.iter().filter(|file| !file.lines.is_empty()).count();
    for file in &changes.files {
        let mut left_out = file.lines_left_out;
        if !file.lines.is_empty() {
            let lines = diff_lines(&file.lines).to_string();
            // One long file must leave room for the others.
            let share = room.saturating_sub(page.len()) / files_to_come.min(2);
            files_to_come -= 1;
            let (kept, cut) = whole_lines_within(&lines, share);
            left_out += cut;
            if !kept.is_empty() {
                let _ = write!(page, "\n{}\n{kept}", text::printable_line(&file.path));
                if left_out > 0 {
                    let _ = writeln!(page, "[{}]", text::count(left_out, "more line"));
                }
            }
        }
        files_cut += usize::from(left_out > 0);
    }
    if files_cut > 0 {
        let files = text::count(files_cut, "file");
        let _ = writeln!(
            page,
            "\n[Lines of {files} did not fit here. Read those files as they are now.]"
        );
    }
    (page, files_cut)
}

/// Returns the first lines that fit in `bytes`, and how many are left.
fn whole_lines_within(text: &str, bytes: usize) -> (&str, usize) {
    let end = text[..text.floor_char_boundary(bytes)].rfind('\n').map_or(0, |end| end + 1);
    (&text[..end], text[end..].lines().count())
}
