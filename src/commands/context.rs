//! `/context` and `/compact`: shows what fills the context window, and frees some of it.

use crate::{
    agent::window,
    config::MAIN_AGENT,
    engine::Conversation,
    error::Result,
    render::{Report, Tone, turn},
    text,
    types::Message,
};

/// How many of the largest tool results get a row of their own.
const LARGEST_SHOWN: usize = 3;

/// Shows about how many tokens each part of the next request takes.
pub async fn context(conversation: &Conversation) -> Result<Report> {
    let model = conversation.usable_model()?;
    let session = conversation.session();
    model.fetch_context_window().await;
    let start = conversation.request_start();
    let transcript = session.transcript();
    let (mcp, built_in): (Vec<_>, Vec<_>) = start.tools.iter().partition(|spec| spec.name.is_mcp());
    let bytes_of = |is_meant: fn(&Message<'_>) -> bool| {
        let records = transcript.records().filter(|record| record.call().is_none());
        let messages = records.filter_map(|record| record.message());
        messages.filter(is_meant).map(|message| message.bytes()).sum()
    };
    let mut results: Vec<_> =
        transcript.records().filter_map(|record| Some((record.bytes(), record.call()?))).collect();
    results.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
    let mcp_bytes: usize = mcp.iter().map(|spec| spec.bytes()).sum();
    let compacted = transcript.compaction().map_or(0, |compaction| compaction.message().bytes());
    let parts: [(&str, usize); 7] = [
        ("system prompt and instructions", start.system_prompt().len()),
        ("built-in tools", built_in.iter().map(|spec| spec.bytes()).sum()),
        ("MCP tools", mcp_bytes),
        ("compacted history", compacted),
        ("your messages", bytes_of(|message| matches!(message, Message::User { .. }))),
        ("the model's replies", bytes_of(|message| matches!(message, Message::Assistant(_)))),
        ("results", results.iter().map(|(bytes, _)| bytes).sum()),
    ];

    // The provider counts only the total, so each part gets a share in proportion to its size.
    let used = conversation.report_tokens_used();
    let all_bytes = parts.iter().map(|(_, bytes)| bytes).sum::<usize>().max(1);
    let row = |what: String, bytes: usize, tone| {
        let tokens = text::thousands((used as f64 * bytes as f64 / all_bytes as f64) as u64);
        let bar = "█".repeat(bytes * 16 / all_bytes);
        [(tone, what), (tone, format!("{tokens:>7}")), (Tone::Faint, bar)]
    };
    let parts = parts.into_iter().filter(|(_, bytes)| *bytes > 0);
    let rows = parts.map(|(what, bytes)| row(format!("  {what}"), bytes, Tone::Plain));
    let largest = results.iter().take(LARGEST_SHOWN).map(|(bytes, call)| {
        let label = format!("{} {}", call.tool, turn::one_line(&call.subject));
        row(format!("    {}", text::clip(&label, 28)), *bytes, Tone::Faint)
    });
    let used = text::thousands(used);
    let heading = match model.context_window() {
        Some(size) => {
            let limit = window::compaction_threshold(model.working_window().unwrap_or(size));
            let [size, limit] = [size, limit].map(text::thousands);
            format!("About {used} of {size} tokens; weir compacts the conversation at {limit}.")
        }
        None => format!(
            "About {used} tokens. The limit is unknown; set the provider's `context_window`."
        ),
    };
    let mut report = Report::of(Tone::Strong, heading).table(rows.chain(largest));
    report = report.text(Tone::Strong, "Loaded").fields(loaded(conversation));
    let spent = turn::usage(&session.total_usage());
    if !spent.is_empty() {
        report = report.text(Tone::Faint, format!("This session: {}", spent.join(" · ")));
    }
    Ok(report)
}

/// Lists the instructions, skills, agents, hooks and other agents' rules that are in use, and what of
/// other agents' setups is not.
fn loaded(conversation: &Conversation) -> Vec<(&'static str, String)> {
    let config = conversation.engine.config();
    let (instructions, passed_over) = conversation.loaded_instructions();
    let rule_files = config
        .instruction_rules
        .iter()
        .map(|rule| conversation.project.workspace.show_briefly(&rule.file));
    let waiting = Vec::from_iter(rule_files.filter(|name| !instructions.contains(name)));
    let skills = conversation.tools.skills().all;
    let names_of = |is_for_model| {
        skills
            .iter()
            .filter(|skill| skill.is_for_model == is_for_model)
            .map(|skill| skill.name.clone())
            .collect()
    };
    let agents =
        config.agents.iter().map(|agent| agent.name.clone()).filter(|name| name != MAIN_AGENT);
    let lists: [(&str, Vec<String>); 6] = [
        ("once a file fits", waiting),
        ("skills", names_of(true)),
        ("commands", names_of(false)),
        ("agents", agents.collect()),
        ("hooks", config.hooks.iter().map(|hook| hook.trigger.to_string()).collect()),
        (
            "rules",
            conversation.project.rulebook.describe_rules_of_other_agents().into_iter().collect(),
        ),
    ];
    let mut rows = vec![(
        "instructions",
        if instructions.is_empty() { "none".into() } else { instructions.join(", ") },
    )];
    rows.extend(
        lists
            .iter()
            .filter(|(_, all)| !all.is_empty())
            .map(|(what, all)| (*what, text::short_list(all))),
    );
    let advice = "to read it too, import it with `@` in the file that takes its place";
    rows.extend(passed_over.iter().map(|name| ("not used", format!("{name}; {advice}"))));
    rows.extend(config.not_used.iter().map(|what| ("not used", what.clone())));
    rows
}

/// Replaces the conversation with a summary that pays most attention to `focus`.
pub async fn compact(conversation: &Conversation, focus: String) -> Result<Report> {
    let before = text::thousands(conversation.report_tokens_used());
    if !conversation.compact(&focus).await? {
        return Ok(Report::plain("There is nothing to compact."));
    }
    let after = text::thousands(conversation.report_tokens_used());
    Ok(Report::faint(format!("From about {before} tokens to {after}.")))
}
