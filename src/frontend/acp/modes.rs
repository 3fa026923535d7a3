//! The modes that the editor offers: plan mode, and each value of `auto_approve`.

use agent_client_protocol_schema::v1::{SessionMode, SessionModeId, SessionModeState};

use crate::{
    config::AutoApprove,
    engine::Conversation,
    error::{Error, Result},
    types::Tier,
};

const PLAN: &str = "plan";

/// Each value of `auto_approve`, with its name and its description in the editor.
const LEVELS: [(AutoApprove, &str, &str); 4] = [
    (AutoApprove::None, "Ask always", "Ask before every call, even a read"),
    (AutoApprove::UpTo(Tier::ReadOnly), "Ask", "Ask before anything changes"),
    (
        AutoApprove::UpTo(Tier::SideEffecting),
        "Auto",
        "Run edits, and commands that change only the workspace, without asking",
    ),
    (AutoApprove::OPEN, "Yolo", "Run even calls that cannot be undone without asking"),
];

/// Returns the mode that the conversation is in.
pub fn current(conversation: &Conversation) -> SessionModeId {
    if conversation.is_planning() {
        return PLAN.into();
    }
    conversation.engine.policy().effective_auto_approve().to_string().into()
}

/// Returns the current mode, and all that the managed policy allows.
pub fn describe(conversation: &Conversation) -> SessionModeState {
    let maximum = conversation.engine.policy().managed_maximum;
    let mut modes = vec![SessionMode::new(PLAN, "Plan").description("Only read and plan")];
    for (level, name, description) in LEVELS {
        if level <= maximum {
            modes.push(SessionMode::new(level.to_string(), name).description(description));
        }
    }
    SessionModeState::new(current(conversation), modes)
}

/// Switches to one of the modes that [`describe`] lists.
pub fn switch(conversation: &Conversation, id: &SessionModeId) -> Result<()> {
    let offered = describe(conversation).available_modes;
    if offered.iter().all(|mode| mode.id != *id) {
        let ids = Vec::from_iter(offered.iter().map(|mode| &*mode.id.0)).join(", ");
        return Err(Error::usage(format!("there is no mode `{id}` here; choose one of {ids}")));
    }
    let is_planning = &*id.0 == PLAN;
    if !is_planning {
        conversation.engine.set_auto_approve(id.0.parse()?);
    }
    conversation.set_planning(is_planning);
    Ok(())
}
