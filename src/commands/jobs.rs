//! `/jobs`: lists and stops background commands, and opens their ports to the browser.

use futures::future::join_all;

use super::table::JobVerb;
use crate::{
    engine::Conversation,
    error::{Error, Result},
    render::{Report, Tone, turn},
};

/// Runs a verb of `/jobs`, or lists the jobs if there is none.
pub async fn run(conversation: &Conversation, verb: Option<JobVerb>) -> Result<Report> {
    let shell = &conversation.tool_context.shell;
    match verb {
        None => Ok(list(conversation)),
        Some(JobVerb::Stop { id }) => {
            let job = shell.jobs.get(id)?;
            job.stop().await;
            Ok(Report::plain(format!("Job {} {}.", job.id, job.state())))
        }
        // A page that the model wrote could send anything from the user's browser.
        Some(JobVerb::Open { .. }) if conversation.engine.policy().airgap => Err(Error::usage(
            "airgap is on, and weir cannot stop a page in your browser from connecting",
        )),
        Some(JobVerb::Open { port }) => {
            let jobs = shell.jobs.running();
            let mut policy = conversation.tool_context.policy.clone();
            let closed = async move {
                tokio::select! {
                    _ = join_all(jobs.iter().map(|job| job.wait())) => {}
                    () = async { drop(policy.wait_for(|policy| policy.airgap).await) } => {}
                }
            };
            let opened = conversation.tool_context.sandbox().await.open_port(port, closed).await;
            let opened = opened
                .map_err(|error| Error::usage(format!("cannot open port {port}")).because(error))?;
            let caveat = "What its pages do in your browser is outside the sandbox and the ledger.";
            Ok(Report::good(format!("Open http://127.0.0.1:{opened}/")).text(Tone::Faint, caveat))
        }
    }
}

fn list(conversation: &Conversation) -> Report {
    let shell = &conversation.tool_context.shell;
    let jobs = shell.jobs.all();
    if jobs.is_empty() {
        return Report::plain("There are no background jobs.");
    }
    let table = Report::default().table(jobs.iter().map(|job| {
        let tone = if job.is_running() { Tone::Good } else { Tone::Faint };
        [
            (Tone::Strong, job.id.to_string()),
            (tone, job.state()),
            (Tone::Faint, job.command.access.to_string()),
            (Tone::Plain, turn::one_line(&job.command.text)),
        ]
    }));
    let Some(sandbox) = shell.started_sandbox() else { return table };
    let ports = sandbox.listening_ports().into_iter().map(|port| {
        Report::plain(if sandbox.has_private_loopback() {
            format!(
                "Port {port} is listening in the sandbox; /jobs open {port} lets your browser in."
            )
        } else {
            format!("Port {port} is listening on this machine's loopback.")
        })
    });
    table.then(ports.collect())
}
