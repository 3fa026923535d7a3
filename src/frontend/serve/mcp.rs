//! `weir mcp serve`: lets other programs give tasks to weir's agents, which run one at a time.

use std::io::{self, IsTerminal};

use rmcp::{ServiceExt, transport::async_rw::AsyncRwTransport};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{
    elicit::Elicitation,
    protocol::{AgentServer, AgentTask, TaskUpdate},
};
use crate::{
    engine::{
        self, Conversation, EngineOptions, EnginePurpose, Setup, Signals, TurnPrompt, UserPresence,
    },
    error::Result,
    frontend::headless::{self, HeadlessDriver, OutputFormat, print_progress},
    mcp::MAX_MESSAGE_BYTES,
    protocol::Event,
    render::{Report, turn},
    session::{Receipt, TurnEnding},
    text::{self, mask},
};

/// Serves MCP on stdio until the client disconnects or a signal stops weir.
pub async fn run(setup: Setup, options: &EngineOptions, signals: &Signals) -> Result<()> {
    let (conversation, events) =
        engine::start(setup, options, UserPresence::Attended, EnginePurpose::Service).await?;
    if io::stdin().is_terminal() {
        let notice =
            "This is an MCP server on stdio, for another program to start. Ctrl+C ends it.";
        print_progress(&Report::faint(notice));
    }
    let (sender, mut tasks) = mpsc::unbounded_channel();
    let transport = AsyncRwTransport::new_server(tokio::io::stdin(), tokio::io::stdout())
        .with_max_line_length(MAX_MESSAGE_BYTES);
    let agents = AgentServer::new(conversation.engine.watch_config(), sender);
    let stop = signals.stop.clone();
    tokio::spawn(async move {
        if let Ok(service) = agents.serve(transport).await {
            drop(service.waiting().await);
        }
        stop.cancel();
    });

    let mut driver = HeadlessDriver::new(&conversation, events, OutputFormat::Answer, signals);
    let mut has_connected = false;
    while !signals.stop.is_cancelled() {
        let next = async {
            tokio::select! {
                Some(task) = tasks.recv() => Some(task),
                () = conversation.engine.automation_queue.wait_for_work() => None,
                () = signals.stop.cancelled() => None,
            }
        };
        if let Some(task) = driver.drive(next).await.filter(|task| !task.cancel.is_cancelled()) {
            // Connect to MCP servers only at the first task. Otherwise a config that lists this
            // very command as a server would start weir processes without end.
            if !std::mem::replace(&mut has_connected, true) {
                conversation.project.hub.apply_config(&conversation.engine.config());
            }
            run_task(&conversation, &mut driver, task, signals).await;
        }
        driver.run_all_queued().await;
    }
    driver.end_session().await;
    driver.close().await;
    Ok(())
}

/// Runs one task as a turn, and sends its progress, questions and result to the request's handler.
async fn run_task(
    conversation: &Conversation,
    driver: &mut HeadlessDriver<'_>,
    AgentTask { agent, prompt, cancel, updates: steps }: AgentTask,
    signals: &Signals,
) {
    let forward = |event| match event {
        Event::CallEnded(call) => {
            let line = text::printable_line(turn::call_line(&call).to_string().trim_end());
            drop(steps.send(TaskUpdate::Progress(line)));
        }
        // A question has timed out, and nobody is there to ask for it again.
        Event::Paused { .. } => cancel.cancel(),
        event => {
            if let Some(question) = Elicitation::of(event) {
                drop(steps.send(TaskUpdate::Ask(question)));
            }
        }
    };
    let stopped = async {
        signals.stop.cancelled().await;
        cancel.cancel();
        std::future::pending().await
    };
    let prompt = TurnPrompt { is_from_user: false, ..TurnPrompt::typed(prompt) };
    let turn = conversation.run_automatic_turn(&agent, prompt, &cancel);
    let work = async {
        tokio::select! { receipt = turn => receipt, never = stopped => never }
    };
    let receipt = driver.drive_with_listener(work, forward).await;
    drop(steps.send(TaskUpdate::Done(result(&receipt))));
}

/// Converts a turn's receipt into the result of an MCP tool call.
fn result(receipt: &Receipt) -> Value {
    let as_content = |text: String| json!({"type": "text", "text": mask::apply(&text)});
    let content = Vec::from_iter(turn::full_summary(receipt).map(as_content));
    let structured = headless::result(receipt, &receipt.answer);
    // Go through text, because that is where credentials are masked.
    let structured = serde_json::from_str::<Value>(&text::json_line(&structured)).ok();
    let is_error = receipt.ending != TurnEnding::Answered;
    json!({"content": content, "structuredContent": structured, "isError": is_error})
}
