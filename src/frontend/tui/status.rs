//! The frame around the input box, which shows the mode, and the status line under it.

use ratatui::style::Style;
use unicode_width::UnicodeWidthStr;

use super::{
    change_summary::ChangeSummary,
    paragraph::{Paragraph, Piece, ScreenRow, piece, width},
    screen::{Caret, LiveRegion},
    style,
};
use crate::{
    config::{AutoApprove, MAIN_AGENT},
    engine::Conversation,
    mcp::ServerState,
    render::turn,
    text,
    types::Tier,
};

/// The columns that the frame takes from the input box.
pub const FRAME_COLUMNS: usize = 4;

/// Returns the words for what runs without asking, and their colour.
fn mode(conversation: &Conversation) -> (&'static str, Style) {
    match conversation.engine.policy().effective_auto_approve() {
        _ if conversation.is_planning() => ("plan mode", style::KEYWORD),
        AutoApprove::None => ("asks before every call", style::FAINT),
        AutoApprove::UpTo(Tier::ReadOnly) => ("asks before changes", style::FAINT),
        AutoApprove::UpTo(Tier::SideEffecting) => ("▸▸ edits without asking", style::ACCENT),
        AutoApprove::UpTo(Tier::Destructive) => ("▸▸▸ RUNS EVERYTHING", style::BAD),
    }
}

/// Puts the input box in a frame of the mode's colour. Its upper edge has the `changes`, and its
/// lower edge the mode with `mode_hint`, and `keys_hint`, as far as there is room.
pub fn framed(
    input: LiveRegion,
    conversation: &Conversation,
    changes: &ChangeSummary<'_>,
    [mode_hint, keys_hint]: [&str; 2],
    screen_width: usize,
) -> LiveRegion {
    let (mode, colour) = mode(conversation);
    let border = if colour == style::FAINT { style::BORDER } else { colour };
    let inner = screen_width.saturating_sub(FRAME_COLUMNS);
    let mut labels = vec![piece(
        format!(" {mode}"),
        if colour == style::FAINT { style::PLAIN } else { colour.bold() },
    )];
    let mut right = String::new();
    if width(&labels) + mode_hint.width() + keys_hint.width() + 6 <= inner {
        labels.push(piece(mode_hint, style::FAINT));
        right = keys_hint.into();
    }
    let line = piece(
        format!(" {}", "─".repeat(inner.saturating_sub(width(&labels) + right.width() + 1))),
        border,
    );
    labels.extend([line, piece(right, style::FAINT)]);
    let edge = |content: ScreenRow, left, right| {
        content.between(piece(left, border), inner, piece(right, border))
    };
    let mut upper = changes.label(inner.saturating_sub(FRAME_COLUMNS));
    upper.insert(0, piece("─".repeat(inner.saturating_sub(width(&upper))), border));
    let mut rows = vec![edge(Paragraph::new(upper).row(inner), "╭─", "─╮")];
    rows.extend(input.rows.into_iter().map(|row| edge(row, "│ ", " │")));
    rows.push(edge(Paragraph::new(labels).row(inner), "╰─", "─╯"));
    LiveRegion {
        rows,
        caret: input.caret.map(|caret| Caret { row: caret.row + 1, column: caret.column + 2 }),
    }
}

/// What the status line shows that the conversation does not hold.
pub struct Status {
    pub context_tokens: u64,
    pub branch: Option<String>,
}

impl Status {
    /// Lays out the folder, the branch, the model, airgap, context use, MCP servers and cost, after the
    /// mode if `with_mode`. When room is short, the longest names are shortened first.
    pub fn line(
        &self,
        conversation: &Conversation,
        with_mode: bool,
        screen_width: usize,
    ) -> ScreenRow {
        let model = conversation.model();
        let model_name = model.as_ref().map_or("no model".into(), |model| match model.effort() {
            Some(effort) => format!("{} {effort}", model.name()),
            None => model.name().to_string(),
        });
        let agent = Some(conversation.agent_name()).filter(|name| name != MAIN_AGENT);
        let mut names = vec![piece(conversation.project.workspace.title(), style::ACCENT)];
        names.extend(self.branch.iter().map(|branch| piece(branch, style::KEYWORD)));
        names.extend(agent.into_iter().chain([model_name]).map(|name| piece(name, style::FAINT)));

        let (mode, colour) = mode(conversation);
        let first = Vec::from_iter(with_mode.then(|| piece(mode, colour)));
        let mut last = Vec::from_iter(
            conversation.engine.policy().airgap.then(|| piece("airgap on", style::GOOD.bold())),
        );
        let context = match model.and_then(|model| model.context_window()) {
            Some(window) => {
                format!("context {}%", self.context_tokens.saturating_mul(100).div_ceil(window))
            }
            None => format!("context {}", text::thousands(self.context_tokens)),
        };
        last.push(piece(context, style::FAINT));
        last.extend(servers(conversation));
        last.extend(
            conversation
                .session()
                .total_usage()
                .cost_usd
                .map(|cost| piece(turn::dollars(cost), style::FAINT)),
        );

        // The last cell stays empty, since the screen erases from there.
        let room = screen_width.saturating_sub(1);
        let separators = 3 * (first.len() + names.len() + last.len()) - 1;
        let for_names = room.saturating_sub(width(&first) + width(&last) + separators);
        let fits = |limit: &usize| {
            names.iter().map(|name| name.width().min(*limit)).sum::<usize>() <= for_names
        };
        let limit = (8..=room).rfind(fits).unwrap_or(8);
        let names = names.iter().map(|name| piece(end_of(&name.content, limit), name.style));
        let parts = first.into_iter().chain(names).chain(last);
        let separated = parts.flat_map(|part| [piece(" · ", style::BORDER), part]).skip(1);
        Paragraph::new(separated).prefixed("  ", style::PLAIN).clipped(room)
    }
}

/// Returns the end of a path or a model's name, which tells the most, in at most `limit` columns.
fn end_of(name: &str, limit: usize) -> String {
    if name.width() <= limit {
        return name.into();
    }
    let mut ends =
        name.char_indices().map(|(offset, _)| &name[offset..]).filter(|end| end.width() < limit);
    let longest = ends.clone().next().unwrap_or_default();
    format!("…{}", ends.find(|end| end.starts_with('/')).unwrap_or(longest))
}

/// Says how many of the enabled MCP servers are connected, if there are any.
fn servers(conversation: &Conversation) -> Option<Piece> {
    let mut states =
        Vec::from_iter(conversation.project.hub.servers().iter().map(|server| server.state()));
    states.retain(|state| !matches!(state, ServerState::Disabled));
    let ready = states.iter().filter(|state| matches!(state, ServerState::Ready(_))).count();
    let is_connecting = states.iter().any(|state| matches!(state, ServerState::Connecting));
    let dots = if is_connecting { "…" } else { "" };
    let style = if ready == states.len() || is_connecting { style::FAINT } else { style::WARN };
    (!states.is_empty()).then(|| piece(format!("mcp {ready}/{}{dots}", states.len()), style))
}
