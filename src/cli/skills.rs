//! Runs `weir skills` and its verbs.

use std::io;

use futures::future::join_all;

use super::{args::Args, exit::Exit, print, print_setup_warnings, run_with_signals, succeed};
use crate::{
    commands::{
        skills,
        table::{SkillVerb, TurnFlags},
    },
    engine::{self, Conversation, EnginePurpose, Signals, UserPresence},
    error::Result,
    frontend::headless::{self, HeadlessDriver, OutputFormat},
};

/// Runs a verb of `weir skills` and prints its result. The default verb is `list`.
pub fn run(verb: Option<&SkillVerb>, args: &Args) -> Result<Exit> {
    run_with_signals(async |signals| match verb {
        None => {
            print_from_skills(|conversation| Ok(skills::list(conversation)), args, signals).await
        }
        Some(SkillVerb::Shared(verb)) => {
            print_from_skills(
                |conversation| skills::list_or_show(conversation, verb),
                args,
                signals,
            )
            .await
        }
        Some(SkillVerb::Run { name, arguments }) => {
            print_from_skills(
                |conversation| skills::fill_in(conversation, name, arguments),
                args,
                signals,
            )
            .await
        }
        Some(SkillVerb::Fire { name, payload, flags, .. }) => {
            fire(name, payload.as_deref().unwrap_or_default(), flags, args, signals).await
        }
    })
}

/// Prints what `describe` returns, after connecting to the servers that provide skills.
async fn print_from_skills<T: ToString>(
    describe: impl FnOnce(&Conversation) -> Result<T>,
    args: &Args,
    signals: &Signals,
) -> Result<Exit> {
    let setup = args.load_setup()?;
    print_setup_warnings(&setup);
    let (conversation, events) =
        engine::start(setup, &args.options(), UserPresence::Unattended, EnginePurpose::Management)
            .await?;
    let mut sources = conversation.project.hub.servers();
    sources.retain(|server| !server.config().uses.skills.is_empty());
    let mut driver = HeadlessDriver::new(&conversation, events, OutputFormat::Answer, signals);
    let connecting = join_all(sources.iter().map(|server| server.connect()));
    driver.drive(signals.stop.run_until_cancelled(connecting)).await;
    let report = describe(&conversation);
    driver.close().await;
    succeed(report?)
}

/// Fires a skill, and runs the hooks and automations that its events start.
async fn fire(
    name: &str,
    payload: &str,
    flags: &TurnFlags,
    args: &Args,
    signals: &Signals,
) -> Result<Exit> {
    let setup = args.load_setup()?;
    let skill = setup.config.skills.named(name)?;
    let payload = if payload == "-" {
        headless::read_stdin(signals).await?.unwrap_or_default()
    } else {
        payload.into()
    };
    let mut options = flags.apply_to(args.options());
    options.defers_model =
        !setup.config.needs_model_on(|topic| skill.topics().any(|own| own == *topic));
    let (conversation, events) =
        engine::start(setup, &options, UserPresence::Unattended, EnginePurpose::Conversation)
            .await?;
    let mut driver = HeadlessDriver::new(&conversation, events, args.output_format(), signals);
    let work = async {
        let fired = conversation.engine.fire(&skill, &payload)?;
        print(io::stderr(), skills::describe_fired(&fired));
        let mut exit = if fired.posted.dropped > 0 { Exit::LimitReached } else { Exit::Success };
        while let Some(outcome) = driver.run_next_and_print().await? {
            exit = exit.or(Exit::from(&outcome));
        }
        Ok(exit)
    };
    let exit = work.await;
    driver.end_session().await;
    driver.close().await;
    exit
}
