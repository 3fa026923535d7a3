//! `/rewind`: takes the conversation and the files back to an earlier message.

use super::{UndoEnding, pick_from_list, sessions::local_time, undo};
use crate::{
    engine::Conversation,
    error::Result,
    protocol::{Answer, Chosen, Event},
    render::{Report, Tone, turn},
    session::UserMessage,
    workspace::UndoDirection,
};

const MAX_CHOICES: usize = 1000;

/// Rewinds the conversation and the files to just before a message that the user picks.
///
/// The files are restored first, so that the conversation never forgets a change that is still on
/// disk.
pub async fn rewind(conversation: &Conversation) -> Result<Report> {
    let session = conversation.session();
    let ask = &conversation.tool_context.ask;
    let transcript = session.transcript();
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
    let UserMessage { position, time, ref text, .. } = *turns[chosen];
    let direction = UndoDirection::Rewind { session: session.id().into(), position, time };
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
    if let Err(error) = session.rewind(position) {
        conversation.tell_model(super::undo::FILES_MAY_DIFFER);
        return Ok(report.text(Tone::Bad, format!("The conversation was not rewound: {error}")));
    }
    // Counting the tokens updates the status line.
    conversation.report_tokens_used();
    ask.emit(Event::TextToEdit(text.clone()));
    Ok(report.text(Tone::Good, format!("Rewound to before \"{}\".", turn::one_line(text))))
}
