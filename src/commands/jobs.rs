//! `/jobs`.

use futures::future::join_all;

use super::table::JobVerb;
use crate::{
    engine::Conversation,
    error::{Error, Result},
    render::{Report, Tone, turn},
};

pub async fn run(conversation: &Conversation, verb: Option<JobVerb>) -> Result<Report> {
    let shell = &conversation.tool_context.shell;
    match verb {
        None => Ok(list(conversation)),
        Some(JobVerb::Stop { id }) => {
            let job = shell.jobs.get(id)?;
            job.stop().await;
            Ok(Report::of(Tone::Plain, format!("Job {} {}.", job.id, job.state())))
        }
        // A page that the model wrote could send anything from the user's browser.
        Some(JobVerb::Open { .. }) if conversation.engine.policy().airgap => {
            Err(Error::usage("airgap is on, and a page in your browser is outside it"))
        }
        Some(JobVerb::Open { port }) => {
            let jobs = shell.jobs.running();
            let mut policy = conversation.tool_context.policy.clone();
            let closed = async move {
                tokio::select! {
                    _ = join_all(jobs.iter().map(|job| job.ended())) => {}
                    () = async { drop(policy.wait_for(|policy| policy.airgap).await) } => {}
                }
            };
            let opened = conversation.tool_context.sandbox().await.open_port(port, closed).await;
            let opened = opened
                .map_err(|error| Error::usage(format!("cannot open port {port}")).because(error))?;
            Ok(Report::of(Tone::Good, format!("Open http://127.0.0.1:{opened}/")).text(
                Tone::Faint,
                "What its pages do in your browser is outside the sandbox and the ledger.",
            ))
        }
    }
}

fn list(conversation: &Conversation) -> Report {
    let shell = &conversation.tool_context.shell;
    let jobs = shell.jobs.all();
    if jobs.is_empty() {
        return Report::of(Tone::Plain, "There are no background jobs.");
    }
    let table = Report::default().table(jobs.iter().map(|job| {
        let tone = if job.is_running() { Tone::Good } else { Tone::Faint };
        [
            (Tone::Strong, job.id.to_string()),
            (tone, job.state()),
            (Tone::Faint, job.command.access.to_string()),
            (Tone::Plain, turn::subject(&job.command.text)),
        ]
    }));
    let Some(sandbox) = shell.started_sandbox() else { return table };
    sandbox.listening_ports().into_iter().fold(table, |report, port| {
        let line = if sandbox.has_private_loopback() {
            format!(
                "Port {port} is listening in the sandbox; /jobs open {port} lets your browser in."
            )
        } else {
            format!("Port {port} is listening on this machine's loopback.")
        };
        report.text(Tone::Plain, line)
    })
}
