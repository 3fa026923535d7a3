//! Runs `weir run`, which starts an automation by its name.

use super::{args::Args, exit::Exit};
use crate::{
    commands::table::RunArgs,
    engine::{self, EngineOptions, EnginePurpose, Signals, UserPresence},
    error::Result,
    frontend::headless::{self, HeadlessDriver},
};

/// Runs the automation, prints its result, and then runs whatever its events have started.
pub async fn run(given: &RunArgs, args: &Args, signals: &Signals) -> Result<Exit> {
    let setup = args.load_setup()?;
    let automation = setup.config.automation(&given.name)?;
    let payload = match given.payload.as_deref() {
        Some("-") => headless::read_stdin(signals).await?,
        payload => payload.map(String::from),
    };
    let event = payload.as_deref().map(engine::event_of_run).transpose()?;
    let options = EngineOptions {
        defers_model: !automation.needs_model(),
        ..given.flags.apply_to(args.options())
    };
    let (conversation, events) =
        engine::start(setup, &options, UserPresence::Unattended, EnginePurpose::Conversation)
            .await?;
    let mut driver = HeadlessDriver::new(&conversation, events, args.output_format(), signals);
    let running = conversation.engine.automation_queue.start_by_name(&automation);
    let work = conversation.run_automation(&automation, event.as_ref(), None, &signals.stop);
    let mut receipt = driver.drive(work).await;
    drop(running);
    driver.end_session().await;
    let printed = headless::print_result(&mut receipt, args.output_format());
    driver.close().await;
    printed.map(|()| Exit::from(&receipt))
}
