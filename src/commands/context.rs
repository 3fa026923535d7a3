//! `/context` and `/compact`.

use crate::{
    agent::window,
    engine::Conversation,
    error::Result,
    render::{Report, Tone, turn},
    text,
    types::Message,
};

const LARGEST_SHOWN: usize = 3;

pub async fn context(conversation: &Conversation) -> Result<Report> {
    let (model, session) = (conversation.usable_model()?, conversation.session());
    model.learn_window().await;
    let (tools, transcript) =
        (conversation.tools.snapshot(&session, &conversation.role()?), session.transcript());
    let (mcp, own): (Vec<_>, Vec<_>) =
        tools.specs().into_iter().partition(|spec| spec.name.is_mcp());
    let of = |is_meant: fn(&Message<'_>) -> bool| {
        transcript
            .records()
            .filter(|record| record.call().is_none())
            .filter_map(|record| record.message())
            .filter(is_meant)
            .map(|message| message.bytes())
            .sum()
    };
    let mut results: Vec<_> =
        transcript.records().filter_map(|record| Some((record.bytes(), record.call()?))).collect();
    results.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
    let parts: [(&str, usize); 7] = [
        ("system prompt and instructions", conversation.prompt_for(&conversation.role()?).len()),
        ("built-in tools", own.iter().map(|spec| spec.bytes()).sum()),
        (
            "MCP tools",
            tools.instructions().len() + mcp.iter().map(|spec| spec.bytes()).sum::<usize>(),
        ),
        (
            "compacted history",
            transcript.compaction().map_or(0, |compaction| compaction.message().bytes()),
        ),
        ("your messages", of(|message| matches!(message, Message::User { .. }))),
        ("the model's replies", of(|message| matches!(message, Message::Assistant(_)))),
        ("results", results.iter().map(|(bytes, _)| bytes).sum()),
    ];

    // The total is the provider's count, and is shared out by size.
    let (used, all_bytes) =
        (conversation.tokens_used(), parts.iter().map(|(_, bytes)| bytes).sum::<usize>().max(1));
    let row = |what: String, bytes: usize, tone| {
        let tokens = text::thousands((used as f64 * bytes as f64 / all_bytes as f64) as u64);
        [
            (tone, what),
            (tone, format!("{tokens:>7}")),
            (Tone::Faint, "█".repeat(bytes * 16 / all_bytes)),
        ]
    };
    let rows = parts
        .into_iter()
        .filter(|(_, bytes)| *bytes > 0)
        .map(|(what, bytes)| row(format!("  {what}"), bytes, Tone::Plain));
    let largest = results.iter().take(LARGEST_SHOWN).map(|(bytes, call)| {
        row(
            format!(
                "    {}",
                text::clip(&format!("{} {}", call.tool, turn::subject(&call.subject)), 28)
            ),
            *bytes,
            Tone::Faint,
        )
    });
    let (used, spent) = (text::thousands(used), turn::usage(&session.spent()));
    let heading = match model.context_window() {
        Some(all) => format!(
            "About {used} of {} tokens; it compacts at {}.",
            text::thousands(all),
            text::thousands(window::compacts_at(all))
        ),
        None => format!(
            "About {used} tokens. The window is not known; the provider's `context_window` says it."
        ),
    };
    let report = Report::of(Tone::Strong, heading).table(rows.chain(largest));
    Ok(if spent.is_empty() {
        report
    } else {
        report.text(Tone::Faint, format!("This session: {}", spent.join(" · ")))
    })
}

pub async fn compact(conversation: &Conversation, focus: String) -> Result<Report> {
    let before = conversation.tokens_used();
    Ok(if conversation.compact(&focus).await? {
        Report::of(
            Tone::Faint,
            format!(
                "From about {} tokens to {}.",
                text::thousands(before),
                text::thousands(conversation.tokens_used())
            ),
        )
    } else {
        Report::of(Tone::Plain, "There is nothing to compact.")
    })
}
