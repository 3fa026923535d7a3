//! `mcp review`: shows a server's text in a dialog for a person, or prints it with a digest for a
//! script.

use std::sync::Arc;

use serde_json::json;

use crate::{
    engine::Conversation,
    error::{Error, Result},
    mcp::{McpOffer, PendingReview, Server},
    protocol::ReviewPage,
    render::{Report, Tone},
    text,
    types::DiffLine,
};

/// Lets the user review and accept a server's text, or only that of the tools and prompts in
/// `names`.
pub async fn review(
    conversation: &Conversation,
    server: &Server,
    names: &[String],
) -> Result<Report> {
    let proposal = propose(server, names).await?;
    if proposal.review.pages.is_empty() {
        return Ok(nothing_to_review(server));
    }
    let pages = conversation.tool_context.ask.review(proposal.review.clone()).await;
    accept_pages(server, &proposal, &pages)
}

/// Reviews every server that has something waiting for review. If there is none, it reviews those
/// whose tools are in use but not reviewed.
pub(super) async fn review_all(conversation: &Conversation) -> Result<Report> {
    let servers = conversation.project.hub.servers();
    let servers_where = |test: fn(&McpOffer) -> bool| {
        let passes = |server: &&Arc<Server>| server.offer().is_some_and(|offer| test(&offer));
        Vec::from_iter(servers.iter().filter(passes))
    };
    let mut to_review = servers_where(|offer| offer.waiting().next().is_some());
    if to_review.is_empty() {
        to_review = servers_where(|offer| offer.not_reviewed_count() > 0);
    }
    let mut report = Report::default();
    for server in &to_review {
        report = report.then(review(conversation, server, &[]).await?);
    }
    Ok(if to_review.is_empty() { Report::plain("There is nothing to review.") } else { report })
}

/// Prints the text that is up for review, with the digest that `--accept` takes.
pub async fn review_text(server: &Server, names: &[String]) -> Result<Report> {
    let review = propose(server, names).await?.review;
    let page_json = |page: &ReviewPage| {
        let text = page_text(page).to_string();
        json!({"title": page.title, "status": page.status, "flagged": page.flagged, "text": text})
    };
    let pages: Vec<_> = review.pages.iter().map(page_json).collect();
    let json = json!({"server": server.name, "digest": review.digest, "pages": pages});
    if review.pages.is_empty() {
        return Ok(nothing_to_review(server).with_json(json));
    }
    let mut report = Report::default();
    for page in &review.pages {
        let title = page.title.replace('\n', "␊");
        report = report.text(Tone::Strong, format!("== {title} · {}", page.status));
        for flag in &page.flagged {
            report = report.text(Tone::Warn, format!("⚠ possible prompt injection: \"{flag}\""));
        }
        report = report.then(page_text(page)).text(Tone::Plain, "");
    }
    let words =
        ["weir", "mcp", "review", &server.name].into_iter().chain(names.iter().map(String::as_str));
    let command = text::command_line(words.chain(["--accept", &review.digest]));
    Ok(report
        .text(Tone::Strong, format!("digest: {}", review.digest))
        .text(Tone::Plain, format!("To accept exactly this: {command}"))
        .with_json(json))
}

/// Accepts all of the text that is up for review, if `digest` still matches it.
pub async fn accept(server: &Server, names: &[String], digest: &str) -> Result<Report> {
    let proposal = propose(server, names).await?;
    if !proposal.review.digest.eq_ignore_ascii_case(digest.trim()) {
        let problem = format!("that digest does not match the current text of {}", server.name);
        return Err(Error::failed(problem).hint("Nothing was accepted. Review it again."));
    }
    accept_pages(server, &proposal, &Vec::from_iter(0..proposal.review.pages.len()))
}

/// Connects to the server, and collects the text that is up for review.
async fn propose(server: &Server, names: &[String]) -> Result<PendingReview> {
    server.connection().await.map_err(|why| server.not_connected_error(why))?;
    server.refresh_offer();
    server.prepare_review(names)
}

/// Accepts these pages of `proposal`, and reports how many they are.
fn accept_pages(server: &Server, proposal: &PendingReview, pages: &[usize]) -> Result<Report> {
    let count = pages.len();
    if count > 0 {
        server.accept(proposal, pages)?;
    }
    let summary = format!("{}: accepted {count} of {}.", server.name, proposal.review.pages.len());
    let report = Report::of(if count == 0 { Tone::Plain } else { Tone::Good }, summary);
    Ok(report.with_json(json!({"server": server.name, "accepted": count})))
}

fn nothing_to_review(server: &Server) -> Report {
    Report::plain(format!("{} has nothing to review.", server.name))
}

/// Renders one page of a review as a diff against the pinned text.
pub fn page_text(page: &ReviewPage) -> Report {
    let mut report = Report::default();
    for line in &page.lines {
        let (tone, sign, text) = match line {
            DiffLine::Removed(_, text) => (Tone::Bad, "- ", text),
            DiffLine::Added(_, text) => (Tone::Good, "+ ", text),
            DiffLine::Context(_, text) if text.starts_with(' ') => (Tone::Plain, "  ", text),
            DiffLine::Context(_, text) => (Tone::Faint, "  ", text),
            DiffLine::Gap | DiffLine::Heading(_) => continue,
        };
        let (indent, text) = text.split_at(text.len() - text.trim_start_matches(' ').len());
        report = report.line([(tone, format!("{sign}{indent}")), (tone, text.into())]);
    }
    report
}
