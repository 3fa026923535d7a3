//! From the command line to a front end, and from its result to an exit code.

mod args;
mod exit;
mod generate;
mod manage;
mod mcp;
mod mcp_add;
mod repl;
mod sessions;
mod signals;
mod skills;
mod usage_hints;

use std::{
    env,
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;

use crate::{
    engine::{Presence, Setup, Signals},
    error::{Error, Result},
    frontend::headless::{self, Format, HeadlessRun},
    render::turn,
    sandbox, text,
};
use args::Args;
use exit::Exit;

pub fn main() -> ExitCode {
    if let Some(code) = sandbox::run_helper_if_asked().or_else(crate::proof::run_if_asked) {
        return code;
    }
    let (result, format) = match Args::try_parse() {
        Ok(args) => (run(&args), args.format()),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            let error = usage_hints::explain(&error);
            let mut asked = [("--events", Format::Events), ("--json", Format::Json)].into_iter();
            let format = asked.find(|(flag, _)| env::args_os().any(|arg| arg == *flag));
            (Err(error), format.map_or(Format::Answer, |(_, format)| format))
        }
    };
    let exit = result.unwrap_or_else(|error| {
        print(io::stdout(), format.failure(&error));
        print(io::stderr(), text::printable(&format!("error: {error}\n")));
        Exit::from(&error)
    });
    ExitCode::from(exit as u8)
}

fn run(args: &Args) -> Result<Exit> {
    match &args.command {
        Some(_) if args.headless || args.prompt.is_some() => {
            Err(Error::usage("a prompt and a command cannot go together")
                .hint("Quote the whole prompt, and put `--` before one that is a command's name."))
        }
        Some(_) if args.picks_an_unused_agent_or_session() => Err(Error::usage("--agent, -c and --resume do not go with this command")
            .hint("Each of its turns has a new session, and the agent that its automation or its caller names.")),
        Some(command) => manage::run(command, args),
        None if args.headless => {
            let (setup, job) = (
                args.setup()?,
                HeadlessRun {
                    prompt: args.prompt.clone(),
                    format: args.format(),
                    reads_stdin: !args.no_stdin,
                },
            );
            until_signalled(async |signals| {
                headless::run(setup, &args.options(), job, signals).await
            })
            .map(|receipt| Exit::from(&receipt))
        }
        None if let Some(error) = args.mistaken_command() => Err(error),
        None => {
            until_signalled(async |signals| repl::run(args, signals).await).map(|()| Exit::Success)
        }
    }
}

fn until_signalled<T>(front_end: impl AsyncFnOnce(&Signals) -> Result<T>) -> Result<T> {
    on_one_thread(async { front_end(&signals::listen()?).await })?
}

fn on_one_thread<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::wrap)?;
    let result = runtime.block_on(work);
    // A read that is stuck on a slow disk must not hold up the exit.
    runtime.shutdown_background();
    Ok(result)
}

/// For what is only news. A command's own result goes through [`headless::output`], which can fail.
fn print(mut stream: impl Write, text: impl ToString) {
    let _ = stream.write_all(text.to_string().as_bytes());
}

fn warn_of(setup: &Setup) {
    for warning in &setup.warnings(Presence::Unattended) {
        print(io::stderr(), turn::warning(warning));
    }
}
