//! Opening a REPL of either kind, and closing it.

use std::{
    env,
    io::{self, IsTerminal},
};

use super::{args::Args, print};
use crate::{
    engine::{self, Presence, Purpose, Signals},
    error::{Error, Result},
    frontend::{
        headless::{Driver, Format},
        plain, tui,
    },
};

pub async fn run(args: &Args, signals: &Signals) -> Result<()> {
    let (setup, options) = (args.setup()?, args.options());
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(
            Error::usage("the REPL needs a terminal").hint("In a pipe or a script, use weir -p.")
        );
    }
    let (conversation, mut events) =
        engine::start(setup, &options, Presence::Attended, Purpose::Conversation).await?;
    let mut drawn = Ok(());
    if args.plain || env::var_os("TERM").is_some_and(|kind| kind == "dumb") {
        plain::converse(&conversation, &mut events, &options, args.prompt.clone(), signals).await
    } else {
        drawn =
            tui::converse(&conversation, &mut events, &options, args.prompt.clone(), signals).await
    }
    Driver::new(&conversation, events, Format::Answer, signals).wind_up().await;
    conversation.shut_down().await?;
    if conversation.session().is_on_disk() {
        print(io::stdout(), format!("To go on: weir --resume {}\n", conversation.session().id()));
    }
    match drawn {
        Err(error) if io::stdout().is_terminal() => {
            Err(Error::failed("the terminal failed").because(error))
        }
        _ => Ok(()),
    }
}
