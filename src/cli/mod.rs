//! From the command line to a front end, and from its result to an exit code.

mod args;
mod exit;
mod manage;

use std::{
    env,
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    error::{Error, Result},
    headless::{self, Job},
    runtime::Setup,
    sandbox, text, tui,
};
use args::Args;
use exit::Exit;

pub fn main() -> ExitCode {
    if let Some(code) = sandbox::run_helper_if_asked() {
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
        Some(command) => manage::run(command, args),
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

/// Runs a front end. A signal asks it to stop, so that it can end its children and close its records.
fn until_signalled<T>(front_end: impl AsyncFnOnce(&CancellationToken) -> Result<T>) -> Result<T> {
    on_one_thread(async {
        let stop = CancellationToken::new();
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let (mut signal, stop) = (signal(kind).map_err(Error::failed)?, stop.clone());
            tokio::spawn(async move { signal.recv().await.map(|()| stop.cancel()) });
        }
        front_end(&stop).await
    })?
}

fn on_one_thread<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Error::failed)?;
    let result = runtime.block_on(work);
    // A read that is stuck on a slow disk must not hold up the exit.
    runtime.shutdown_background();
    Ok(result)
}

/// A reader that has gone, such as `head`, is no error.
fn print(mut stream: impl Write, text: impl ToString) {
    let _ = stream.write_all(text.to_string().as_bytes());
}
