//! The status line.

use super::{
    para::{Para, Row, piece, width},
    style,
};
use crate::{config::Threshold, mcp::State, model::Model, runtime::Runtime, text};

/// When room is short the model's name gives way, never the policy.
pub fn status_line(runtime: &Runtime, context_tokens: u64, screen_width: usize) -> Row {
    let policy = runtime.policy();
    let threshold = match policy.effective_threshold() {
        Threshold::OPEN => piece("OPEN: destructive", style::BAD.bold()),
        threshold => piece(threshold.to_string(), style::FAINT),
    };
    let airgap = if policy.airgap {
        piece("airgap on", style::GOOD.bold())
    } else {
        piece("airgap off", style::FAINT)
    };
    let context = match runtime.model().and_then(Model::context_window) {
        Some(window) => format!("context {}%", context_tokens.saturating_mul(100).div_ceil(window)),
        None => format!("context {}", text::thousands(context_tokens)),
    };
    let states: Vec<State> = runtime
        .hub()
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
    let rest: Vec<_> = parts.flat_map(|part| [piece(" · ", style::FAINT), part]).collect();
    // The last cell stays empty, since the screen erases from there.
    let room = screen_width.saturating_sub(1);
    let model = runtime.model().map(|model| model.name().to_string()).unwrap_or_default();
    let model = text::clip(&model, room.saturating_sub(width(&rest) + 3).max(8));
    Para::new([piece(model, style::FAINT)].into_iter().chain(rest))
        .led_by("  ", style::PLAIN)
        .row(room)
}
