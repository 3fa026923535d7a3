//! `/agent`.

use crate::{
    engine::Conversation,
    error::Result,
    render::{Report, Tone},
};

pub fn list(conversation: &Conversation) -> Report {
    let (config, current) = (conversation.engine.config(), conversation.agent_name());
    config.agents.iter().fold(Report::default(), |report, agent| {
        let mark = if agent.name == current { "● " } else { "  " };
        let model = agent.model.as_ref().map(|model| ("model", model.to_string()));
        let rows = agent
            .grants()
            .into_iter()
            .chain(model)
            .map(|(what, which)| [(Tone::Faint, format!("    {what}")), (Tone::Plain, which)]);
        report
            .line([
                (Tone::Good, mark.into()),
                (Tone::Strong, agent.name.clone()),
                (Tone::Plain, format!("  {}", agent.description)),
            ])
            .table(rows)
    })
}

pub fn switch(conversation: &Conversation, name: &str) -> Result<Report> {
    conversation.switch_agent(name)?;
    let model = conversation.model().map(|model| format!(", on {}", model.name()));
    Ok(Report::of(Tone::Good, format!("The agent is {name}{}.", model.unwrap_or_default())))
}
