//! The status line.

use super::{
    para::{Para, Row, piece, width},
    style,
};
use crate::{
    config::{MAIN_AGENT, Threshold},
    engine::Conversation,
    mcp::State,
    render::turn,
    text,
};

const LEAST_NAME: usize = 14;

/// When room is short the cost gives way, and then the model's name; never the policy.
pub fn status_line(conversation: &Conversation, context_tokens: u64, screen_width: usize) -> Row {
    let policy = conversation.engine.policy();
    let threshold = match policy.effective_threshold() {
        _ if conversation.is_planning() => piece("plan mode", style::WARN.bold()),
        Threshold::OPEN => piece("OPEN: destructive", style::BAD.bold()),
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
    let states: Vec<State> = conversation
        .project
        .hub
        .servers()
        .iter()
        .map(|server| server.state())
        .filter(|state| !matches!(state, State::Disabled))
        .collect();
    let ready = states.iter().filter(|state| matches!(state, State::Ready(_))).count();
    let dots =
        if states.iter().any(|state| matches!(state, State::Connecting)) { "…" } else { "" };
    let servers_style =
        if ready == states.len() || !dots.is_empty() { style::FAINT } else { style::WARN };
    let servers = (!states.is_empty())
        .then(|| piece(format!("mcp {ready}/{}{dots}", states.len()), servers_style));

    let parts = [threshold, airgap, piece(context, style::FAINT)].into_iter().chain(servers);
    let mut rest: Vec<_> = parts.flat_map(|part| [piece(" · ", style::FAINT), part]).collect();
    // The last cell stays empty, since the screen erases from there.
    let room = screen_width.saturating_sub(1);
    let model = conversation.model().map_or("no model".into(), |model| match model.effort() {
        Some(effort) => format!("{} {effort}", model.name()),
        None => model.name().to_string(),
    });
    let agent = Some(conversation.agent_name()).filter(|name| name != MAIN_AGENT);
    let model = agent.map(|name| format!("{name} · ")).unwrap_or_default() + &model;
    let cost =
        conversation.session().spent().cost_usd.map(|cost| format!(" · {}", turn::dollars(cost)));
    let fits = |cost: &String| width(&rest) + cost.len() + model.len().min(LEAST_NAME) + 3 <= room;
    rest.extend(cost.filter(fits).map(|cost| piece(cost, style::FAINT)));
    let model = text::clip(&model, room.saturating_sub(width(&rest) + 3).max(8));
    Para::new([piece(model, style::FAINT)].into_iter().chain(rest))
        .led_by("  ", style::PLAIN)
        .clipped(room)
}
