//! `/agent`: lists the agents and switches between them.

use crate::{
    engine::Conversation,
    error::Result,
    render::{Report, Tone},
};

/// Lists each agent with its tools and model, and marks the current one.
pub fn list(conversation: &Conversation) -> Report {
    let current = conversation.agent_name();
    let mut report = Report::default();
    for agent in &conversation.engine.config().agents {
        let mark = if agent.name == current { "● " } else { "  " };
        let description = (Tone::Plain, &*format!("  {}", agent.description));
        report = report.line([(Tone::Good, mark), (Tone::Strong, &agent.name), description]);
        let model = agent.model.as_ref().map(|model| ("model", model.to_string()));
        let fields = agent.describe_tools().into_iter().chain(model);
        report = report.fields(fields.map(|(label, value)| (format!("  {label}"), value)));
    }
    report
}

/// Switches the conversation to the agent `name`.
pub fn switch(conversation: &Conversation, name: &str) -> Result<Report> {
    conversation.switch_agent(name)?;
    let model = conversation.model().map(|model| format!(", on {}", model.name()));
    Ok(Report::good(format!("The agent is {name}{}.", model.unwrap_or_default())))
}
