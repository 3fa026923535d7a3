//! From the command line to a front end, and from its result to an exit code.

mod args;
mod exit;

use std::{
    env,
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    commands::{self, turn},
    egress::read_ledger,
    error::{Error, Result},
    headless::{self, Job},
    runtime::Setup,
    sandbox::keeper,
    store::Dirs,
    text, tui,
};
use args::{Args, Command, ConfigCommand};
use exit::Exit;

pub fn main() -> ExitCode {
    if let Some(code) = keeper::run_if_asked() {
        return code;
    }
    let (result, wants_json) = match Args::try_parse() {
        Ok(args) => (run(&args), args.json),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            let error = Error::usage(error.to_string().trim_start_matches("error: ").trim_end());
            (Err(error), env::args_os().any(|arg| arg == "--json"))
        }
    };
    let exit = result.unwrap_or_else(|error| {
        if wants_json {
            print(io::stdout(), headless::json_failure(&error));
        }
        print(io::stderr(), text::printable(&format!("error: {error}\n")));
        Exit::from(&error)
    });
    ExitCode::from(exit as u8)
}

fn run(args: &Args) -> Result<Exit> {
    let setup = || Setup::load(&args.start, args.config.clone());
    match &args.command {
        Some(_) if args.headless || args.prompt.is_some() => {
            Err(Error::usage("a prompt and a command cannot go together")
                .hint("Quote the whole prompt, and put `--` before one that is a command's name."))
        }
        Some(Command::Config(ConfigCommand::Check)) => {
            let setup = setup()?;
            setup.warnings().iter().for_each(|warning| print(io::stderr(), turn::warning(warning)));
            print(io::stdout(), commands::check(&setup));
            Ok(Exit::Success)
        }
        Some(Command::Egress { json, last }) => egress(*json, last.unwrap_or(usize::MAX)),
        None if args.headless => {
            let (setup, job) = (
                setup()?,
                Job { prompt: args.prompt.clone(), json: args.json, reads_stdin: !args.no_stdin },
            );
            until_signalled(async |stop| headless::run(setup, &args.options(), job, stop).await)
                .map(|receipt| Exit::from(&receipt))
        }
        None => {
            let setup = setup()?;
            until_signalled(async |stop| {
                tui::run(setup, &args.options(), args.prompt.clone(), stop).await
            })
            .map(|()| Exit::Success)
        }
    }
}

fn egress(as_json: bool, last: usize) -> Result<Exit> {
    let (entries, errors) = read_ledger(&Dirs::locate()?.ledger());
    match as_json {
        true => {
            print(io::stdout(), text::json_line(&&entries[entries.len().saturating_sub(last)..]))
        }
        false => print(io::stdout(), commands::ledger(&entries, last)),
    }
    errors.iter().for_each(|error| print(io::stderr(), turn::warning(&error.to_string())));
    Ok(if errors.is_empty() { Exit::Success } else { Exit::Failed })
}

/// Runs a front end on one thread. A signal asks it to stop, so that it can end its children and close its records.
fn until_signalled<T>(front_end: impl AsyncFnOnce(&CancellationToken) -> Result<T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Error::failed)?;
    let result = runtime.block_on(async {
        let stop = CancellationToken::new();
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let (mut signal, stop) = (signal(kind).map_err(Error::failed)?, stop.clone());
            tokio::spawn(async move { signal.recv().await.map(|()| stop.cancel()) });
        }
        front_end(&stop).await
    });
    // A read that is stuck on a slow disk must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// A reader that has gone, such as `head`, is no error.
fn print(mut stream: impl Write, text: impl ToString) {
    let _ = stream.write_all(text.to_string().as_bytes());
}
