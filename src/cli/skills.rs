//! `weir skills`.

use std::io;

use futures::future::join_all;

use super::{args::Args, exit::Exit, print, until_signalled, warn_of};
use crate::{
    commands::{
        skills,
        table::{SkillLookVerb, SkillVerb, TurnFlags},
    },
    engine::{self, Presence, Purpose, Signals},
    error::Result,
    frontend::headless::{self, Driver, Format, output},
};

pub fn run(verb: Option<&SkillVerb>, args: &Args) -> Result<Exit> {
    until_signalled(async |signals| match verb {
        None => look(&SkillLookVerb::List, args, signals).await,
        Some(SkillVerb::Look(verb)) => look(verb, args, signals).await,
        Some(SkillVerb::Fire { name, payload, flags, .. }) => {
            fire(name, payload.as_deref().unwrap_or_default(), flags, args, signals).await
        }
    })
}

async fn look(verb: &SkillLookVerb, args: &Args, signals: &Signals) -> Result<Exit> {
    let setup = args.setup()?;
    warn_of(&setup);
    let (conversation, events) =
        engine::start(setup, &args.options(), Presence::Unattended, Purpose::Management).await?;
    let mut sources = conversation.project.hub.servers();
    sources.retain(|server| !server.config().wanted.skills.is_empty());
    let mut driver = Driver::new(&conversation, events, Format::Answer, signals);
    driver
        .drive(
            signals
                .stop
                .run_until_cancelled(join_all(sources.iter().map(|server| server.connect()))),
        )
        .await;
    let report = skills::look(&conversation, verb);
    driver.close().await;
    output(report?)?;
    Ok(Exit::Success)
}

async fn fire(
    name: &str,
    payload: &str,
    flags: &TurnFlags,
    args: &Args,
    signals: &Signals,
) -> Result<Exit> {
    let setup = args.setup()?;
    let skill = setup.config.skills.named(name)?;
    let payload = if payload == "-" {
        headless::read_stdin(signals).await?.unwrap_or_default()
    } else {
        payload.into()
    };
    let (conversation, events) = engine::start(
        setup,
        &flags.over(args.options()),
        Presence::Unattended,
        Purpose::Conversation,
    )
    .await?;
    let mut driver = Driver::new(&conversation, events, args.format(), signals);
    let work = async {
        let fired = conversation.engine.fire(&skill, &payload)?;
        print(io::stderr(), skills::fired(&fired));
        let mut exit = if fired.posted.dropped > 0 { Exit::Limit } else { Exit::Success };
        while let Some(attended) = driver.attend_and_deliver().await? {
            exit = exit.or(Exit::from(&attended));
        }
        Ok(exit)
    };
    let exit = work.await;
    driver.wind_up().await;
    driver.close().await;
    exit
}
