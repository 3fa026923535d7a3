//! `weir -p --attempts N`: runs one prompt in several tasks, and applies the smallest change that
//! passes the check.

use futures::future::join_all;
use serde_json::json;

use super::{HeadlessDriver, OutputFormat, print_progress, print_result};
use crate::{
    commands::{table::GivenIn, tasks},
    engine::{
        self, Conversation, EngineOptions, EnginePurpose, RunningTask, Setup, Signals, TurnPrompt,
        UserPresence,
    },
    error::{Error, Result},
    render::{Report, Tone},
    session::{CheckResult, Receipt, TurnEnding},
    workspace::{TaskState, TaskSummary},
};

/// Runs the attempts, and prints the result of the one that was applied, or else of one that shows
/// why none was.
pub async fn run(
    setup: Setup,
    options: &EngineOptions,
    prompt: TurnPrompt,
    format: OutputFormat,
    signals: &Signals,
) -> Result<Receipt> {
    // The attempts connect to the servers themselves.
    let (conversation, events) =
        engine::start(setup, options, UserPresence::Unattended, EnginePurpose::Service).await?;
    let mut driver = HeadlessDriver::new(&conversation, events, format, signals);
    let count = options.attempts.unwrap_or(1);
    let attempts = driver.drive(run_each(&conversation, &prompt, count, signals)).await;
    let receipt = match attempts {
        Ok(attempts) => driver.drive(apply_best(&conversation, attempts, signals)).await,
        Err(error) => Err(error),
    };
    let receipt =
        receipt.and_then(|mut receipt| print_result(&mut receipt, format).map(|()| receipt));
    driver.close().await;
    receipt
}

async fn run_each(
    conversation: &Conversation,
    prompt: &TurnPrompt,
    count: usize,
    signals: &Signals,
) -> Result<Vec<(TaskSummary, Receipt)>> {
    if conversation.engine.check_command().is_none() {
        return Err(Error::usage("with -p, --attempts needs a check to choose by")
            .hint("Pass --check COMMAND, or set `check` in the config."));
    }
    let (store, text) = (tasks::store(conversation)?, prompt.text.clone());
    let claimed = tasks::off_thread(move || store.create(&text, count)).await?;
    let run = async |task| {
        let running = RunningTask::new(task, signals.stop.child_token());
        let prompt = TurnPrompt {
            attached: prompt.attached.clone(),
            ..TurnPrompt::typed(prompt.text.clone())
        };
        let receipt = Box::pin(conversation.run_task(&running, prompt)).await;
        Ok((running.task.read_history()?, receipt))
    };
    join_all(claimed.into_iter().map(run)).await.into_iter().collect()
}

async fn apply_best(
    conversation: &Conversation,
    attempts: Vec<(TaskSummary, Receipt)>,
    signals: &Signals,
) -> Result<Receipt> {
    let (mut summaries, mut receipts): (Vec<_>, Vec<_>) = attempts.into_iter().unzip();
    print_progress(&tasks::table(conversation, &summaries));
    let size_if_passing = |(index, summary): (usize, &TaskSummary)| {
        let has_passed =
            summary.state == TaskState::Done && summary.check == Some(CheckResult::Passed);
        let size = summary.change.filter(|size| has_passed && size.files > 0)?;
        Some((size.added + size.removed, size.files, index))
    };
    let best =
        summaries.iter().enumerate().filter_map(size_if_passing).min().map(|(.., index)| index);
    let failing = summaries.iter().position(|summary| summary.check == Some(CheckResult::Failed));
    let mut receipt = receipts.swap_remove(best.or(failing).unwrap_or(0));
    match best {
        _ if signals.stop.is_cancelled() => receipt.ending = TurnEnding::Interrupted,
        Some(index) => {
            let task = tasks::store(conversation)?.find(&summaries[index].name)?;
            let (report, is_applied) =
                tasks::apply(conversation, task, GivenIn::CommandLine).await?;
            print_progress(&report);
            if is_applied {
                summaries[index].state = TaskState::Applied;
            } else {
                receipt.ending =
                    TurnEnding::Failed("the best attempt conflicts with your files".into());
            }
        }
        None if failing.is_none() && receipt.ending == TurnEnding::Answered => {
            receipt.ending =
                TurnEnding::Failed("no attempt has made a change that passes the check".into());
        }
        None => print_progress(&Report::of(
            Tone::Bad,
            "No attempt passes the check, so nothing was applied.",
        )),
    }
    print_progress(&Report::faint("The attempts are kept until `weir tasks drop NAME…`."));
    receipt.usage = Default::default();
    for summary in &summaries {
        receipt.usage += summary.usage;
    }
    receipt.attempts = summaries.iter().map(|summary| json!(summary)).collect();
    Ok(receipt)
}
