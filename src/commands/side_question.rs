//! `/btw`: asks the model a question that stays out of the conversation.

use crate::{
    engine::Conversation,
    error::Result,
    protocol::Event,
    render::{Report, Tone, turn},
};

/// Asks `question`, and shows the answer with its cost. `is_busy` says that a job is running.
pub async fn ask(conversation: &Conversation, question: String, is_busy: bool) -> Result<Report> {
    let (answer, usage) = conversation.ask_side_question(&question).await?;
    let mut facts = vec!["not part of the conversation".to_owned()];
    facts.extend(turn::usage(&usage));
    let facts = Report::faint(facts.join(" · "));
    if !is_busy {
        conversation.tool_context.ask.emit(Event::EarlierReply(answer));
        return Ok(facts);
    }
    // As a reply, it would run into the one that may be streaming.
    let heading = [(Tone::Faint, "btw: ".to_owned()), (Tone::Strong, turn::one_line(&question))];
    Ok(Report::default().line(heading).text(Tone::Plain, answer.trim()).then(facts))
}
