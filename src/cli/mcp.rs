//! `weir mcp`.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{args::Args, exit::Exit, mcp_add, print, until_signalled, warn_of};
use crate::{
    commands::{
        mcp::{self, Removal},
        table::{CommandLineMcpVerb, GivenIn, McpArgs, McpVerb},
    },
    engine::{self, Conversation, Presence, Purpose},
    error::{Error, Result},
    frontend::{
        headless::{self, output},
        serve, tui,
    },
    import::{self, Draft},
    protocol::{Answer, Event},
    render::{Report, Tone},
    text,
};

pub fn run(McpArgs { json, verb }: &McpArgs, args: &Args) -> Result<Exit> {
    let (verb, setup) =
        (verb.as_ref().unwrap_or(&CommandLineMcpVerb::Shared(McpVerb::List)), args.setup()?);
    if let CommandLineMcpVerb::Serve(flags) = verb {
        let served = until_signalled(async |signals| {
            serve::mcp::run(setup, &flags.over(args.options()), signals).await
        });
        return served.map(|()| Exit::Success);
    }
    let is_attended = !json && io::stdin().is_terminal() && io::stdout().is_terminal();
    warn_of(&setup);
    let draft = match verb {
        CommandLineMcpVerb::Add(add) => add
            .name
            .as_ref()
            .map(|name| mcp_add::draft(name, add, &setup, is_attended))
            .transpose()?,
        _ => None,
    };
    let options = if let CommandLineMcpVerb::Call { gate, .. } = verb {
        gate.over(args.options())
    } else {
        args.options()
    };
    let presence = if is_attended { Presence::Attended } else { Presence::Unattended };
    let (report, exit) = until_signalled(async |signals| {
        let (conversation, mut events) =
            engine::start(setup, &options, presence, Purpose::Management).await?;
        // For the other verbs, what these would say is in the report.
        let show = |event: &Event| match (verb, event) {
            (_, Event::Link { text, url }) => {
                print(io::stderr(), text::printable(&format!("{text}\n{url}\n")))
            }
            (_, Event::Working(doing)) => print(io::stderr(), text::printable_line(doing) + "\n"),
            (CommandLineMcpVerb::Call { .. }, _) => headless::show(event),
            _ => {}
        };
        let work = async {
            let done = match verb {
                CommandLineMcpVerb::Call { words, .. } => {
                    Some(call(&conversation, words, &signals.stop).await)
                }
                _ => {
                    signals
                        .stop
                        .run_until_cancelled(manage(&conversation, verb, draft.as_ref()))
                        .await
                }
            };
            done.filter(|done| done.is_ok() || !signals.stop.is_cancelled())
                .unwrap_or_else(|| Err(Error::interrupted()))
        };
        let done = tokio::select! {
            biased;
            Err(error) = tui::attend(&mut events, &signals.stop, show) => Err(Error::failed("the terminal failed").because(error)),
            () = signals.reload.notified() => Err(Error::interrupted()),
            done = work => done,
        };
        while let Ok(addressed) = events.try_recv() {
            show(&addressed.event);
        }
        conversation.shut_down().await.and(done)
    })?;
    match (json, verb, report.json["text"].as_str()) {
        (true, ..) => output(text::json_line(&report.json))?,
        (false, CommandLineMcpVerb::Call { .. }, Some(result)) => {
            output(headless::for_stdout(result))?
        }
        (false, ..) => output(report)?,
    }
    Ok(exit)
}

async fn manage(
    conversation: &Conversation,
    verb: &CommandLineMcpVerb,
    draft: Option<&Draft>,
) -> Result<(Report, Exit)> {
    let exit = |is_whole| if is_whole { Exit::Success } else { Exit::Failed };
    let report = match (verb, draft) {
        (CommandLineMcpVerb::Shared(verb), _) => {
            let checked = mcp::run(conversation, verb, GivenIn::CommandLine).await?;
            return Ok((checked.report, exit(checked.is_success)));
        }
        (CommandLineMcpVerb::Add(add), Some(draft)) => {
            mcp::add(conversation, draft, !add.no_test).await?
        }
        (CommandLineMcpVerb::Add(_), None) => mcp::catalog(),
        (CommandLineMcpVerb::Remove { server, yes }, _) => {
            let (removal, ask) =
                (Removal::of(conversation, server)?, &conversation.tool_context.ask);
            if let Some(question) = removal.question().filter(|_| !yes && ask.is_attended())
                && ask.ask(question).await != Answer::Once
            {
                return Ok((Report::of(Tone::Plain, "Nothing was removed."), Exit::HeldBack));
            }
            removal.carry_out().await?
        }
        (CommandLineMcpVerb::Import { from, dry_run }, _) => {
            let (report, is_whole) =
                mcp::import(conversation, &import_files(conversation, from)?, *dry_run)?;
            return Ok((report, exit(is_whole)));
        }
        (CommandLineMcpVerb::Secret { server, name }, _) => {
            mcp::replace_secret(conversation, server, name, || mcp_add::read_secret(name, true))?
        }
        (CommandLineMcpVerb::Call { .. } | CommandLineMcpVerb::Serve(_), _) => {
            unreachable!("`run` has seen to it")
        }
    };
    Ok((report, Exit::Success))
}

async fn call(
    conversation: &Conversation,
    words: &[String],
    stop: &CancellationToken,
) -> Result<(Report, Exit)> {
    let (record, text) = mcp::call(conversation, words, stop).await?;
    let exit = Exit::from(record.outcome);
    let mut json = json!(headless::CallJson::from(&record));
    json["text"] = record.result.origin().is_outside().then_some(text).into();
    json["images"] = json!(record.result.images());
    Ok((Report::default().with_json(json), exit))
}

fn import_files(conversation: &Conversation, from: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let known = import::import_sources();
    let of_program = |name: Option<&PathBuf>| {
        let own: Vec<&PathBuf> = known
            .iter()
            .filter(|(program, _)| name.is_none_or(|name| name.as_os_str() == *program))
            .map(|(_, file)| file)
            .collect();
        let found: Vec<PathBuf> =
            own.iter().copied().filter(|file| file.exists()).cloned().collect();
        let tried: Vec<String> = own.iter().map(|file| file.display().to_string()).collect();
        match name {
            Some(file) if own.is_empty() => {
                Ok(vec![conversation.project.workspace.start().join(file)])
            }
            _ if found.is_empty() => {
                Err(Error::usage(format!("there is nothing to import at {}", tried.join(", ")))
                    .hint("Name the file."))
            }
            _ => Ok(found),
        }
    };
    match from {
        [] => of_program(None),
        _ => {
            Ok(from.iter().map(|name| of_program(Some(name))).collect::<Result<Vec<_>>>()?.concat())
        }
    }
}
