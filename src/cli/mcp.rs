//! Runs `weir mcp` and its verbs.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{
    args::Args, dialogs::run_with_dialogs, exit::Exit, finish, print, print_setup_warnings,
    run_with_signals, secret_input::read_secret,
};
use crate::{
    commands::{
        mcp::{self, AddContext, ServerRemoval},
        table::{CommandLineMcpVerb, GivenIn, McpArgs, McpVerb, RemoveArgs},
    },
    engine::{self, Conversation, EnginePurpose, UserPresence},
    error::{Error, Result},
    frontend::{headless, serve},
    import::{self, ServerDraft},
    protocol::Event,
    render::{Report, turn},
    text,
};

/// Runs a verb of `weir mcp` and prints its result. The default verb is `list`.
pub fn run(McpArgs { json, verb }: &McpArgs, args: &Args) -> Result<Exit> {
    let verb = verb.as_ref().unwrap_or(&CommandLineMcpVerb::Shared(McpVerb::List));
    let setup = args.load_setup()?;
    if let CommandLineMcpVerb::Serve(flags) = verb {
        let options = flags.apply_to(args.options());
        run_with_signals(async |signals| serve::mcp::run(setup, &options, signals).await)?;
        return Ok(Exit::Success);
    }
    let is_attended = !json && io::stdin().is_terminal() && io::stdout().is_terminal();
    print_setup_warnings(&setup);
    let draft = match verb {
        CommandLineMcpVerb::Add(add) if let Some(name) = &add.name => {
            let context = AddContext {
                given_in: GivenIn::CommandLine,
                config: &setup.config,
                dirs: &setup.dirs,
                start: setup.workspace.start(),
                read_secret,
                may_ask: is_attended,
                warn: &|note| print(io::stderr(), turn::warning(note)),
            };
            Some(mcp::draft_server(name, add, &context)?)
        }
        _ => None,
    };
    let options = match verb {
        CommandLineMcpVerb::Call { gate, .. } => gate.apply_to(args.options()),
        _ => args.options(),
    };
    let presence = if is_attended { UserPresence::Attended } else { UserPresence::Unattended };
    let (report, exit) = run_with_signals(async |signals| {
        let (conversation, mut events) =
            engine::start(setup, &options, presence, EnginePurpose::Management).await?;
        // Only `call` shows every event, and `login` its warnings. The reports say the rest.
        let show = |event: &Event| match (verb, event) {
            (CommandLineMcpVerb::Call { .. }, _)
            | (CommandLineMcpVerb::Shared(McpVerb::Login { .. }), Event::Warning(_)) => {
                headless::show_event(event)
            }
            _ => {}
        };
        let work = async {
            let done = if let CommandLineMcpVerb::Call { words, .. } = verb {
                Some(call(&conversation, words, &signals.stop).await)
            } else {
                signals.stop.run_until_cancelled(manage(&conversation, verb, draft.as_ref())).await
            };
            done.filter(|done| done.is_ok() || !signals.stop.is_cancelled())
                .unwrap_or_else(|| Err(Error::interrupted()))
        };
        let done = run_with_dialogs(work, &mut events, signals, show).await;
        conversation.shut_down().await.and(done)
    })?;
    let printed = match (json, verb, report.json["text"].as_str()) {
        (true, ..) => text::json_line(&report.json),
        (false, CommandLineMcpVerb::Call { .. }, Some(result)) => headless::for_stdout(result),
        (false, ..) => report.to_string(),
    };
    finish(printed, exit)
}

/// Runs any verb except `call` and `serve`. `draft` is the server that `add` is to add.
async fn manage(
    conversation: &Conversation,
    verb: &CommandLineMcpVerb,
    draft: Option<&ServerDraft>,
) -> Result<(Report, Exit)> {
    let report = match (verb, draft) {
        (CommandLineMcpVerb::Shared(verb), _) => {
            let checked = mcp::run(conversation, verb, GivenIn::CommandLine).await?;
            return Ok((checked.report, Exit::success_if(checked.is_success)));
        }
        (CommandLineMcpVerb::Add(add), Some(draft)) => {
            mcp::add(conversation, draft, !add.no_test, GivenIn::CommandLine).await?
        }
        (CommandLineMcpVerb::Add(_), None) => mcp::catalog(GivenIn::CommandLine),
        (CommandLineMcpVerb::Remove(RemoveArgs { server, yes }), _) => {
            let removal = ServerRemoval::of(conversation, server)?;
            if !yes && !removal.is_confirmed().await {
                return Ok((Report::plain("Nothing was removed."), Exit::NotApproved));
            }
            removal.perform().await?
        }
        (CommandLineMcpVerb::Import { from, dry_run }, _) => {
            let files = import_files(conversation, from)?;
            let (report, all_valid) = mcp::import(conversation, &files, *dry_run)?;
            return Ok((report, Exit::success_if(all_valid)));
        }
        (CommandLineMcpVerb::Secret { server, name }, _) => {
            mcp::replace_secret(conversation, server, name, || read_secret(name, true))?
        }
        (CommandLineMcpVerb::Call { .. } | CommandLineMcpVerb::Serve(_), _) => {
            unreachable!("`run` handles these verbs")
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

/// Returns the files that `weir mcp import` reads. Each of `from` is a file or the name of a known
/// program. With none, it looks for the files of every known program.
fn import_files(conversation: &Conversation, from: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let sources = if from.is_empty() { vec![None] } else { from.iter().map(Some).collect() };
    let mut files = Vec::new();
    for source in sources {
        let mut known = Vec::from_iter(import::import_sources());
        known.retain(|(program, _)| source.is_none_or(|name| name.as_os_str() == *program));
        if let Some(file) = source.filter(|_| known.is_empty()) {
            files.push(conversation.project.workspace.start().join(file));
        } else if known.iter().any(|(_, file)| file.exists()) {
            files.extend(known.into_iter().map(|(_, file)| file).filter(|file| file.exists()));
        } else {
            let tried = Vec::from_iter(known.iter().map(|(_, file)| file.display().to_string()));
            let problem = format!("there is nothing to import at {}", tried.join(", "));
            return Err(Error::usage(problem).hint("Give the path of the file to import."));
        }
    }
    Ok(files)
}
