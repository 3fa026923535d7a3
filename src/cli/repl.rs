//! Starts the full or the plain REPL, and shuts down after it.

use std::{
    env,
    io::{self, IsTerminal},
};

use super::{args::Args, print};
use crate::{
    engine::{self, EnginePurpose, Signals, UserPresence},
    error::{Error, Result},
    frontend::{
        headless::{HeadlessDriver, OutputFormat},
        plain, tui,
    },
};

/// Runs the REPL until the user quits, and then prints how to resume the session.
pub async fn run(args: &Args, signals: &Signals) -> Result<()> {
    let setup = args.load_setup()?;
    let options = args.options();
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        let error = Error::usage("the REPL needs a terminal");
        return Err(error.hint("In a pipe or a script, use weir -p."));
    }
    let (conversation, mut events) =
        engine::start(setup, &options, UserPresence::Attended, EnginePurpose::Conversation).await?;
    conversation.project.listen_for_events();
    let prompt = args.prompt.clone();
    let mut drawn = Ok(());
    if args.plain || env::var_os("TERM").is_some_and(|kind| kind == "dumb") {
        plain::run_repl(&conversation, &mut events, &options, prompt, signals).await;
    } else {
        drawn = tui::run_repl(&conversation, &mut events, &options, prompt, signals).await;
    }
    HeadlessDriver::new(&conversation, events, OutputFormat::Answer, signals).end_session().await;
    conversation.shut_down().await?;
    if conversation.session().is_on_disk() {
        print(io::stdout(), format!("To resume: weir --resume {}\n", conversation.session().id()));
    }
    match drawn {
        Err(error) if io::stdout().is_terminal() => {
            Err(Error::failed("the terminal failed").because(error))
        }
        _ => Ok(()),
    }
}
