//! The status line at the bottom of the full REPL.

use super::{
    paragraph::{Paragraph, ScreenRow, piece, width},
    style,
};
use crate::{
    config::{AutoApprove, MAIN_AGENT},
    engine::Conversation,
    mcp::ServerState,
    render::turn,
    text,
};

/// The cost is shown only if it leaves this many columns for the model's name.
const MIN_MODEL_WIDTH: usize = 14;

/// Lays out the model, `auto_approve`, airgap, context use, MCP servers and cost. When room is
/// short, the cost is dropped and then the model's name is shortened, so that the policy stays
/// visible.
pub fn status_line(
    conversation: &Conversation,
    context_tokens: u64,
    screen_width: usize,
) -> ScreenRow {
    let policy = conversation.engine.policy();
    let threshold = match policy.effective_auto_approve() {
        _ if conversation.is_planning() => piece("plan mode", style::WARN.bold()),
        AutoApprove::OPEN => piece("AUTO-APPROVE destructive", style::BAD.bold()),
        threshold => piece(threshold.to_string(), style::FAINT),
    };
    let airgap = if policy.airgap {
        piece("airgap on", style::GOOD.bold())
    } else {
        piece("airgap off", style::FAINT)
    };
    let context = match conversation.model().and_then(|model| model.context_window()) {
        Some(window) => format!("context {}%", context_tokens.saturating_mul(100).div_ceil(window)),
        None => format!("context {}", text::thousands(context_tokens)),
    };
    let mut parts = vec![threshold, airgap, piece(context, style::FAINT)];
    let mut states =
        Vec::from_iter(conversation.project.hub.servers().iter().map(|server| server.state()));
    states.retain(|state| !matches!(state, ServerState::Disabled));
    if !states.is_empty() {
        let ready = states.iter().filter(|state| matches!(state, ServerState::Ready(_))).count();
        let is_connecting = states.iter().any(|state| matches!(state, ServerState::Connecting));
        let dots = if is_connecting { "…" } else { "" };
        let style = if ready == states.len() || is_connecting { style::FAINT } else { style::WARN };
        parts.push(piece(format!("mcp {ready}/{}{dots}", states.len()), style));
    }

    let separated = |part| [piece(" · ", style::FAINT), part];
    let mut rest: Vec<_> = parts.into_iter().flat_map(separated).collect();
    // The last cell stays empty, since the screen erases from there.
    let room = screen_width.saturating_sub(1);
    let model = conversation.model().map_or("no model".into(), |model| match model.effort() {
        Some(effort) => format!("{} {effort}", model.name()),
        None => model.name().to_string(),
    });
    let agent = Some(conversation.agent_name()).filter(|name| name != MAIN_AGENT);
    let model = agent.map(|name| format!("{name} · ")).unwrap_or_default() + &model;
    let cost = conversation
        .session()
        .total_usage()
        .cost_usd
        .map(|cost| format!(" · {}", turn::dollars(cost)));
    let fits =
        |cost: &String| width(&rest) + cost.len() + model.len().min(MIN_MODEL_WIDTH) + 3 <= room;
    rest.extend(cost.filter(fits).map(|cost| piece(cost, style::FAINT)));
    let model = text::clip(&model, room.saturating_sub(width(&rest) + 3).max(8));
    Paragraph::new([piece(model, style::FAINT)].into_iter().chain(rest))
        .prefixed("  ", style::PLAIN)
        .clipped(room)
}
