//! Starts the full or the plain REPL, and shuts down after it.

use std::{
    env,
    io::{self, IsTerminal},
};

use super::{args::Args, print};
use crate::{
    commands::tasks,
    engine::{self, EnginePurpose, Setup, Signals, UserPresence},
    error::{Error, Result},
    frontend::{
        headless::{HeadlessDriver, OutputFormat},
        plain, tui,
    },
};

/// Runs the REPL until the user quits, and then prints how to resume the session.
pub async fn run(setup: Setup, args: &Args, signals: &Signals) -> Result<()> {
    let options = args.options();
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        let error = Error::usage("the REPL needs a terminal");
        return Err(error.hint("In a pipe or a script, use weir -p."));
    }
    let (conversation, mut events) =
        engine::start(setup, &options, UserPresence::Attended, EnginePurpose::Conversation).await?;
    // Servers' events are the project's, and a task would handle each a second time.
    let is_task = conversation.project.workspace.is_task();
    if !is_task {
        conversation.project.listen_for_events();
    }
    let prompt = args.prompt.clone();
    let repl = async {
        if args.plain || env::var_os("TERM").is_some_and(|kind| kind == "dumb") {
            plain::run_repl(&conversation, &mut events, &options, prompt, signals).await;
            return Ok(());
        }
        tui::run_repl(&conversation, &mut events, &options, prompt, signals).await
    };
    let drawn = tasks::run_beside(&conversation, Box::pin(repl)).await;
    HeadlessDriver::new(&conversation, events, OutputFormat::Answer, signals).end_session().await;
    conversation.shut_down().await?;
    if conversation.session().is_on_disk() && !is_task {
        print(io::stdout(), format!("To resume: weir --resume {}\n", conversation.session().id()));
    }
    match drawn {
        Err(error) if io::stdout().is_terminal() => {
            Err(Error::failed("the terminal failed").because(error))
        }
        _ => Ok(()),
    }
}
