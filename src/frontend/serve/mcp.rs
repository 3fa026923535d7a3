//! `weir mcp serve`: other programs give weir's agents tasks, one at a time.

use std::io::{self, IsTerminal};

use rmcp::{ServiceExt, transport::async_rw::AsyncRwTransport};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{
    elicit::Elicitation,
    protocol::{Agents, Order, Step},
};
use crate::{
    engine::{self, Conversation, Options, Presence, Prompt, Purpose, Setup, Signals},
    error::Result,
    frontend::headless::{self, Driver, Format, progress},
    mcp::LARGEST_MESSAGE,
    protocol::Event,
    render::{Report, Tone, turn},
    session::{Receipt, TurnEnding},
    text::{self, mask},
};

pub async fn run(setup: Setup, options: &Options, signals: &Signals) -> Result<()> {
    let (conversation, events) =
        engine::start(setup, options, Presence::Attended, Purpose::Service).await?;
    if io::stdin().is_terminal() {
        progress(&Report::of(
            Tone::Faint,
            "This is an MCP server on stdio, for another program to start. Ctrl+C ends it.",
        ));
    }
    let (sender, mut orders) = mpsc::unbounded_channel();
    let transport = AsyncRwTransport::new_server(tokio::io::stdin(), tokio::io::stdout())
        .with_max_line_length(LARGEST_MESSAGE);
    let (agents, stop) =
        (Agents::new(conversation.engine.watch_config(), sender), signals.stop.clone());
    tokio::spawn(async move {
        if let Ok(service) = agents.serve(transport).await {
            drop(service.waiting().await);
        }
        stop.cancel();
    });

    let (mut driver, mut has_connected) =
        (Driver::new(&conversation, events, Format::Answer, signals), false);
    while !signals.stop.is_cancelled() {
        let next = async {
            tokio::select! {
                Some(order) = orders.recv() => Some(order),
                () = conversation.engine.agenda.wait_for_work() => None,
                () = signals.stop.cancelled() => None,
            }
        };
        if let Some(order) = driver.drive(next).await.filter(|order| !order.cancel.is_cancelled()) {
            // Not at the start, or a config that lists this very command as a server would start weirs without end.
            if !std::mem::replace(&mut has_connected, true) {
                conversation.project.hub.apply(&conversation.engine.config());
            }
            carry_out(&conversation, &mut driver, order, signals).await;
        }
        driver.work_off().await;
    }
    driver.wind_up().await;
    driver.close().await;
    Ok(())
}

async fn carry_out(
    conversation: &Conversation,
    driver: &mut Driver<'_>,
    Order { agent, prompt, cancel, steps }: Order,
    signals: &Signals,
) {
    let tell =
        |event| match event {
            Event::CallEnded(call) => drop(steps.send(Step::Progress(text::printable_line(
                turn::call(&call).to_string().trim_end(),
            )))),
            // Nobody is there to bring the question back.
            Event::Paused { .. } => cancel.cancel(),
            event => {
                if let Some(question) = Elicitation::of(event) {
                    drop(steps.send(Step::Ask(question)));
                }
            }
        };
    let stopped = async {
        signals.stop.cancelled().await;
        cancel.cancel();
        std::future::pending().await
    };
    let turn = conversation.run_automation(
        &agent,
        Prompt { text: prompt, is_users: false, attached: None },
        &cancel,
    );
    let receipt = driver
        .drive_for(
            async {
                tokio::select! { receipt = turn => receipt, never = stopped => never }
            },
            tell,
        )
        .await;
    drop(steps.send(Step::Done(result(&receipt))));
}

fn result(receipt: &Receipt) -> Value {
    let as_content = |text: String| json!({"type": "text", "text": mask::apply(&text)});
    let content = Vec::from_iter(turn::account(receipt).map(as_content));
    let whole = headless::result(receipt, &receipt.answer);
    // By way of text, which is where credentials are masked.
    let whole = serde_json::from_str::<Value>(&text::json_line(&whole)).ok();
    json!({"content": content, "structuredContent": whole, "isError": receipt.ending != TurnEnding::Answered})
}
