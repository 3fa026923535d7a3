//! Keeps the start of a conversation's requests fixed, and tells the model what has changed since.

use std::sync::Arc;

use super::Agent;
use crate::{
    error::Result,
    gate::Turn,
    policy::Role,
    session::{PromptSection, Record, RequestStart, Session},
    text,
    tools::{CALL_TOOL, ToolSnapshot},
    types::ToolSpec,
};

/// The tools that need a person. A session that began without one goes on without them.
const INTERACTIVE_TOOLS: [&str; 2] = ["plan", "ask_user"];

impl Agent<'_> {
    /// Returns the start for the next request. It is the session's stored one, unless the user has
    /// changed the agent or the model, or has taken a listed tool away.
    pub(super) fn request_start(
        &self,
        turn: &Turn,
        tools: &ToolSnapshot,
    ) -> Result<Arc<RequestStart>> {
        let sections = (self.prompt_sections)();
        let (agent, model) = (&turn.role.agent.name, self.model.name().to_string());
        let stored = turn.session.transcript().request_start.clone();
        if let Some(start) = stored.filter(|start| {
            start.agent == *agent && start.model == model && still_fits(start, tools)
        }) {
            tell_of_changed_sections(&turn.session, &sections);
            tell_of_changed_sections(&turn.session, tools.instructions());
            tell_of_changed_tools(&turn.session, &start, tools);
            return Ok(start);
        }
        let start = Arc::new(new_request_start(&turn.role, model, sections, tools));
        turn.session.append(Record::RequestStart(start.clone()))?;
        Ok(start)
    }
}

/// Makes a start from the system prompt's `sections` and the tools as they are now.
pub fn new_request_start(
    role: &Role,
    model: String,
    mut sections: Vec<PromptSection>,
    tools: &ToolSnapshot,
) -> RequestStart {
    sections.extend_from_slice(tools.instructions());
    let tools = tools.specs().into_iter().cloned().collect();
    RequestStart { agent: role.agent.name.clone(), model, sections, tools }
}

/// Whether `start` lists no tool that the model must not see, and lets it call all the others.
fn still_fits(start: &RequestStart, tools: &ToolSnapshot) -> bool {
    let is_listed = |name: &str| start.tools.iter().any(|tool| tool.name == name);
    let can_be_called =
        |tool: &&ToolSpec| is_listed(&tool.name) || INTERACTIVE_TOOLS.contains(&&*tool.name);
    !start.tools.iter().any(|tool| tools.is_withdrawn(&tool.name))
        && (is_listed(CALL_TOOL) || tools.specs().iter().all(can_be_called))
}

/// Adds an update for each section that differs from what the model was last told.
pub fn tell_of_changed_sections(session: &Session, sections: &[PromptSection]) {
    let Some(start) = session.transcript().request_start.clone() else { return };
    for PromptSection { topic, text } in sections {
        let at_start = start.sections.iter().find(|section| section.topic == *topic);
        let is_as_at_start = at_start.map_or("", |section| &section.text) == text;
        update_if_changed(session, topic, is_as_at_start, text, || match text.trim() {
            "" => format!("[What you were told of {topic} no longer holds.]"),
            text if at_start.is_none() => format!("[This holds for {topic}:]\n{text}"),
            text => format!("[This replaces what you were told of {topic}:]\n{text}"),
        });
    }
}

fn tell_of_changed_tools(session: &Session, start: &RequestStart, tools: &ToolSnapshot) {
    let can_call_unlisted = start.tools.iter().any(|tool| tool.name == CALL_TOOL);
    for tool in tools.specs() {
        let listed = start.tools.iter().find(|listed| listed.name == tool.name);
        let topic = format!("the tool {}", tool.name);
        let is_as_at_start = listed == Some(tool);
        let is_known = is_as_at_start && session.transcript().last_update(&topic).is_none();
        if is_known || listed.is_none() && !can_call_unlisted {
            continue;
        }
        let definition = serde_json::json!(tool).to_string();
        let news =
            if listed.is_some() { "This tool has changed" } else { "This tool is now available" };
        let how = if can_call_unlisted { ". Call it through call_tool" } else { "" };
        update_if_changed(session, &topic, is_as_at_start, &definition, || {
            format!("[{news}{how}:]\n{definition}")
        });
    }
}

/// Adds the update that `message` words, unless the model already knows that `topic` is `current`.
fn update_if_changed(
    session: &Session,
    topic: &str,
    is_as_at_start: bool,
    current: &str,
    message: impl FnOnce() -> String,
) {
    let is_known = match session.transcript().last_update(topic) {
        Some(told) => told == text::digest(current),
        None => is_as_at_start,
    };
    if !is_known {
        session.append_later(Record::Update {
            topic: topic.into(),
            digest: text::digest(current),
            text: message(),
        });
    }
}
