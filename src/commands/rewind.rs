//! Takes the conversation and the files back to an earlier message: one that the user picks with
//! `/rewind`, or the last one.

use super::{UndoEnding, pick_from_list, sessions::local_time, undo};
use crate::{
    engine::Conversation,
    error::{Error, Result},
    protocol::{Answer, Chosen, Event},
    render::{Report, Tone, turn},
    session::UserMessage,
    sync::blocking,
    workspace::UndoDirection,
};

const MAX_CHOICES: usize = 1000;
const CHANGES_REMAIN: &str =
    "The user has removed a turn from the conversation here, and kept its changes to files.";

/// Rewinds the conversation and the files to just before a message that the user picks.
pub async fn rewind(conversation: &Conversation) -> Result<Report> {
    let transcript = conversation.session().transcript();
    let turns = transcript.user_messages.iter().rev().filter(|said| said.opens_turn);
    let turns: Vec<_> = turns.take(MAX_CHOICES).collect();
    if turns.is_empty() {
        return Ok(Report::plain("There is nothing to rewind."));
    }
    let options =
        turns.iter().map(|said| (turn::one_line(&said.text), local_time(said.time))).collect();
    let message = "The conversation and the files go back to just before this message.";
    let Some(Chosen::Option(chosen)) =
        pick_from_list(conversation, "rewind", message, options).await
    else {
        return Ok(Report::plain("Nothing was rewound."));
    };
    rewind_with_files(conversation, turns[chosen]).await
}

/// Rewinds the conversation to just before its last turn, and gives the user that turn's messages
/// to edit. If files have changed since, the user chooses whether those go back too.
pub async fn edit_last_message(conversation: &Conversation) -> Result<Report> {
    let transcript = conversation.session().transcript();
    let messages = &transcript.user_messages;
    let Some(first) = messages.iter().rposition(|said| said.opens_turn) else {
        return Ok(Report::plain("There is no message to edit yet."));
    };
    // The messages that steered the turn leave the conversation with it.
    let texts = Vec::from_iter(messages[first..].iter().map(|said| said.text.as_str()));
    let message = UserMessage { text: texts.join("\n"), ..messages[first] };
    let checkpoints = conversation.tool_context.checkpoints.clone();
    let direction = back_to(conversation, &message);
    let changing_turn = blocking(move || checkpoints.label_of(&direction)).await;
    if changing_turn.map_err(Error::wrap)?.is_none() {
        return Ok(rewind_conversation(conversation, &message));
    }
    let options = vec![
        ("Keep the changes".into(), "only the conversation goes back".into()),
        ("Undo the changes".into(), "/redo brings them back".into()),
    ];
    let question = "Files have changed since your last message.";
    match pick_from_list(conversation, "edit your last message", question, options).await {
        Some(Chosen::Option(0)) => {
            conversation.tell_model(CHANGES_REMAIN);
            Ok(rewind_conversation(conversation, &message))
        }
        Some(Chosen::Option(_)) => rewind_with_files(conversation, &message).await,
        _ => Ok(Report::plain("Nothing was rewound.")),
    }
}

fn back_to(conversation: &Conversation, message: &UserMessage) -> UndoDirection {
    let UserMessage { position, time, .. } = *message;
    UndoDirection::Rewind { session: conversation.session().id().into(), position, time }
}

/// Restores the files first, so that the conversation never forgets a change that is still on disk.
async fn rewind_with_files(conversation: &Conversation, message: &UserMessage) -> Result<Report> {
    let session = conversation.session();
    let ask = &conversation.tool_context.ask;
    let direction = back_to(conversation, message);
    let mut report = Report::default();
    let redo = UndoDirection::Redo { session: Some(session.id().into()) };
    let overwrites = async |question| (ask.ask(question).await == Answer::Once).then_some(true);
    let step = async |direction| {
        undo(conversation.tool_context.checkpoints.clone(), direction, overwrites).await
    };
    for turns_undone in 0.. {
        let stopped = match step(&direction).await? {
            UndoEnding::Nothing(_) => break,
            UndoEnding::Done(done) => {
                report = report.then(done);
                continue;
            }
            UndoEnding::Failed(stopped) => report.then(stopped),
            // Declining cancels the whole rewind, so redo the turns that were already undone.
            UndoEnding::Cancelled(mut stopped) => {
                for _ in 0..turns_undone {
                    if let UndoEnding::Failed(more) | UndoEnding::Cancelled(more) =
                        step(&redo).await?
                    {
                        stopped = report.then(more);
                        break;
                    }
                }
                stopped
            }
        };
        conversation.tell_model(super::undo::FILES_MAY_DIFFER);
        return Ok(stopped.text(Tone::Warn, "The conversation was not rewound."));
    }
    Ok(report.then(rewind_conversation(conversation, message)))
}

/// Removes `message` and all after it from the conversation, and gives its text to the user.
fn rewind_conversation(conversation: &Conversation, message: &UserMessage) -> Report {
    let UserMessage { position, text, .. } = message;
    conversation.keep_images_for(text);
    if let Err(error) = conversation.session().rewind(*position) {
        conversation.tell_model(super::undo::FILES_MAY_DIFFER);
        return Report::of(Tone::Bad, format!("The conversation was not rewound: {error}"));
    }
    // Counting the tokens updates the status line.
    conversation.report_tokens_used();
    conversation.tool_context.ask.emit(Event::TextToEdit(text.clone()));
    Report::good(format!("Rewound to before \"{}\".", turn::one_line(text)))
}
