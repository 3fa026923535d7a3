//! `review`: on screen for a person, or as text and a digest for a script.

use serde_json::json;

use crate::{
    engine::Conversation,
    error::{Error, Result},
    mcp::{Proposal, Server},
    protocol::Page,
    render::{Report, Tone},
    text,
    types::DiffLine,
};

pub async fn review(
    conversation: &Conversation,
    server: &Server,
    names: &[String],
) -> Result<Report> {
    let proposal = propose(server, names).await?;
    if proposal.review.pages.is_empty() {
        return Ok(nothing(server));
    }
    let pages = conversation.tool_context.ask.review(proposal.review.clone()).await;
    accepted(server, &proposal, &pages)
}

/// The servers that have something waiting, or with none, those that are unread.
pub(super) async fn review_all(conversation: &Conversation) -> Result<Report> {
    let mut servers = conversation.project.hub.servers();
    let waits =
        |server: &Server| server.offer().is_some_and(|offer| offer.waiting().next().is_some());
    let any_waits = servers.iter().any(|server| waits(server));
    servers.retain(|server| {
        if any_waits {
            waits(server)
        } else {
            server.offer().is_some_and(|offer| offer.unread() > 0)
        }
    });
    let mut reports = Vec::new();
    for server in &servers {
        reports.push(review(conversation, server, &[]).await?);
    }
    Ok(reports
        .into_iter()
        .reduce(Report::then)
        .unwrap_or_else(|| Report::of(Tone::Plain, "There is nothing to review.")))
}

pub async fn review_text(server: &Server, names: &[String]) -> Result<Report> {
    let review = propose(server, names).await?.review;
    let page_json = |page: &Page| json!({"title": page.title, "status": page.status, "flagged": page.flagged, "text": page_text(page).to_string()});
    let pages: Vec<_> = review.pages.iter().map(page_json).collect();
    let json = json!({"server": server.name, "digest": review.digest, "pages": pages});
    if review.pages.is_empty() {
        return Ok(nothing(server).with_json(json));
    }
    let heading = |page: &Page| {
        let flags =
            page.flagged.iter().map(|flag| format!("⚠ text aimed at the agent: \"{flag}\""));
        let title = Report::of(
            Tone::Strong,
            format!("== {} · {}", page.title.replace('\n', "␊"), page.status),
        );
        flags.fold(title, |report, flag| report.text(Tone::Warn, flag))
    };
    let text = review.pages.iter().fold(Report::default(), |report, page| {
        report.then(heading(page)).then(page_text(page)).text(Tone::Plain, "")
    });
    let words =
        ["weir", "mcp", "review", &server.name].into_iter().chain(names.iter().map(String::as_str));
    let command = text::command_line(words.chain(["--accept", &review.digest]));
    Ok(text
        .text(Tone::Strong, format!("digest: {}", review.digest))
        .text(Tone::Plain, format!("To accept exactly this: {command}"))
        .with_json(json))
}

pub async fn accept(server: &Server, names: &[String], digest: &str) -> Result<Report> {
    let proposal = propose(server, names).await?;
    if !proposal.review.digest.eq_ignore_ascii_case(digest.trim()) {
        let problem = format!("that is not the digest of what {} has for review now", server.name);
        return Err(Error::failed(problem).hint("Nothing was accepted. Review it again."));
    }
    accepted(server, &proposal, &Vec::from_iter(0..proposal.review.pages.len()))
}

async fn propose(server: &Server, names: &[String]) -> Result<Proposal> {
    server.connection().await.map_err(|why| server.not_connected(why))?;
    server.reconsider();
    server.propose(names)
}

fn accepted(server: &Server, proposal: &Proposal, pages: &[usize]) -> Result<Report> {
    (!pages.is_empty()).then(|| server.accept(proposal, pages)).transpose()?;
    let (count, total) = (pages.len(), proposal.review.pages.len());
    let report = Report::of(
        if count == 0 { Tone::Plain } else { Tone::Good },
        format!("{}: accepted {count} of {total}.", server.name),
    );
    Ok(report.with_json(json!({"server": server.name, "accepted": count})))
}

fn nothing(server: &Server) -> Report {
    Report::of(Tone::Plain, format!("{} has nothing to review.", server.name))
}

pub fn page_text(page: &Page) -> Report {
    page.lines.iter().fold(Report::default(), |report, line| {
        let (tone, sign, text) = match line {
            DiffLine::Removed(_, text) => (Tone::Bad, "- ", text),
            DiffLine::Added(_, text) => (Tone::Good, "+ ", text),
            DiffLine::Context(_, text) if text.starts_with(' ') => (Tone::Plain, "  ", text),
            DiffLine::Context(_, text) => (Tone::Faint, "  ", text),
            DiffLine::Gap => return report,
        };
        let (indent, text) = text.split_at(text.len() - text.trim_start_matches(' ').len());
        report.line([(tone, format!("{sign}{indent}")), (tone, text.into())])
    })
}
