//! The subcommands: everything but a conversation.

use std::io::{self, BufRead, IsTerminal};

use super::{args::Args, exit::Exit, generate, print, until_signalled, warn_of};
use crate::{
    commands::{
        self,
        table::{CommandLineCommand, ConfigCommand, PolicyVerb},
    },
    config::{self, ProjectConfig},
    egress::read_ledger,
    engine::{self, Options, Presence, Purpose, Setup},
    error::{Error, Result},
    frontend::{headless::output, serve},
    protocol::Question,
    render::{Report, Tone, described, turn},
    store::Dirs,
    text, trust,
    workspace::{Checkpoints, Direction, storage::Extent},
};

const TRUSTED: &str = "Trusted, until it changes.";

pub fn run(command: &CommandLineCommand, args: &Args) -> Result<Exit> {
    let setup = || args.setup();
    let setup_with_warnings = || setup().inspect(warn_of);
    let (report, exit) = match command {
        CommandLineCommand::Mcp(mcp) => return super::mcp::run(mcp, args),
        CommandLineCommand::Sessions(sessions) => {
            return super::sessions::run(sessions, args).map(|()| Exit::Success);
        }
        CommandLineCommand::Egress { json, last } => {
            return egress(*json, last.unwrap_or(usize::MAX));
        }
        CommandLineCommand::Config(ConfigCommand::Check) => {
            (commands::check(&setup_with_warnings()?)?, Exit::Success)
        }
        CommandLineCommand::Completions { shell } => {
            return printed(&generate::completions(*shell));
        }
        CommandLineCommand::Man => {
            return printed(&generate::man_page().map_err(Error::wrap)?);
        }
        CommandLineCommand::Config(ConfigCommand::Init) => {
            let path = args.config_source()?.path;
            config::save_starter(&path)?;
            (
                Report::of(
                    Tone::Plain,
                    format!(
                        "Wrote {}. Take the # from what you need, and run `weir config check`.",
                        path.display()
                    ),
                ),
                Exit::Success,
            )
        }
        CommandLineCommand::Config(ConfigCommand::Show) => {
            (commands::show(&setup_with_warnings()?)?, Exit::Success)
        }
        CommandLineCommand::Skills { verb } => return super::skills::run(verb.as_ref(), args),
        CommandLineCommand::Serve { port, flags, .. } => {
            let (setup, options) = (setup()?, flags.over(args.options()));
            let served = until_signalled(async |signals| {
                serve::http::run(setup, &options, *port, args.format(), signals).await
            });
            return served.map(|()| Exit::Success);
        }
        CommandLineCommand::Policy { verb } => (policy(verb.as_ref(), args)?, Exit::Success),
        CommandLineCommand::Gc { all } => {
            let extent = if *all { Extent::Everything } else { Extent::ToBudget };
            (commands::collect_garbage(&setup()?, extent)?, Exit::Success)
        }
        CommandLineCommand::Doctor => {
            let setup = setup()?;
            let (report, is_whole) = until_signalled(async |_| commands::doctor(&setup).await)?;
            (report, if is_whole { Exit::Success } else { Exit::Failed })
        }
        CommandLineCommand::Trust { accept: Some(digest), .. } => {
            (trust_by_digest(&setup()?, digest)?, Exit::Success)
        }
        CommandLineCommand::Trust { accept: None, revoke } => trust(setup()?, *revoke)?,
        CommandLineCommand::Undo { redo, force, keep } => {
            let Setup { dirs, workspace, .. } = setup()?;
            let checkpoints = Checkpoints::new(workspace, &dirs).into();
            let direction = if *redo {
                Direction::Redo { session: None }
            } else {
                Direction::Undo { session: None }
            };
            let overwrites = async |question| {
                if *force || *keep { Some(*force) } else { confirm(&question).filter(|&yes| yes) }
            };
            match super::on_one_thread(commands::undo(checkpoints, &direction, overwrites))?? {
                commands::UndoEnding::Done(report) | commands::UndoEnding::Nothing(report) => {
                    (report, Exit::Success)
                }
                commands::UndoEnding::Failed(report) => (report, Exit::Failed),
                commands::UndoEnding::HeldBack(report) => (
                    report.text(
                        Tone::Plain,
                        "Pass --force to overwrite them, or --keep to restore only the rest.",
                    ),
                    Exit::HeldBack,
                ),
            }
        }
    };
    output(report)?;
    Ok(exit)
}

fn printed(text: &[u8]) -> Result<Exit> {
    output(text::decode(text)).map(|()| Exit::Success)
}

fn policy(verb: Option<&PolicyVerb>, args: &Args) -> Result<Report> {
    let setup = args.setup()?;
    until_signalled(async |signals| {
        let (conversation, _events) =
            engine::start(setup, &Options::default(), Presence::Unattended, Purpose::Management)
                .await?;
        let done = signals
            .stop
            .run_until_cancelled(commands::policy::run_on_command_line(&conversation, verb))
            .await;
        conversation.shut_down().await?;
        done.unwrap_or_else(|| Err(Error::interrupted()))
    })
}

fn egress(as_json: bool, last: usize) -> Result<Exit> {
    let (entries, errors) = read_ledger(&Dirs::locate()?.ledger());
    if as_json {
        output(text::json_line(&&entries[entries.len().saturating_sub(last)..]))?
    } else {
        output(commands::ledger(&entries, last))?
    }
    for error in &errors {
        print(io::stderr(), turn::warning(&error.to_string()));
    }
    Ok(if errors.is_empty() { Exit::Success } else { Exit::Failed })
}

/// Asks whether to trust the project. Off a terminal nobody can answer, so it only prints what
/// trusting would do, with the digest that `--accept` takes.
fn trust(setup: Setup, revoke: bool) -> Result<(Report, Exit)> {
    let root = setup.workspace.root();
    let said = |text: &str| Report::of(Tone::Plain, text);
    if revoke {
        return trust::revoke(&setup.workspace, &setup.dirs)
            .map(|()| (said("The project's config is no longer trusted."), Exit::Success));
    }
    let Some(project) = setup.untrusted? else {
        return Ok((
            said(if ProjectConfig::exists(root) {
                "The project's config is already in effect."
            } else {
                "This project has no .weir/config.yaml, .mcp.json, skills or commands."
            }),
            Exit::Success,
        ));
    };
    let question = trust::question(&project, None, "it would do the following");
    match confirm(&question) {
        Some(true) => {
            trust::save(&setup.workspace, &setup.dirs, &project.digests)?;
            Ok((said(TRUSTED), Exit::Success))
        }
        Some(false) => Ok((said("Not trusted."), Exit::HeldBack)),
        None => {
            let digest = project.digest();
            let advice =
                format!("Not trusted. To trust exactly this: weir trust --accept {digest}");
            Ok((described(&question).then(said(&advice)), Exit::HeldBack))
        }
    }
}

/// Trusts the project if `digest` is that of its config and skills as they stand.
fn trust_by_digest(setup: &Setup, digest: &str) -> Result<Report> {
    let Some(project) = setup.read_whole_project()? else {
        return Err(Error::failed("this project has no config or skills to trust"));
    };
    if !project.digest().eq_ignore_ascii_case(digest.trim()) {
        let problem = "that is not the digest of the project's config and skills as they stand";
        return Err(Error::failed(problem)
            .hint("Nothing was trusted. Run `weir trust` to see what they would do now."));
    }
    trust::save(&setup.workspace, &setup.dirs, &project.digests)?;
    Ok(Report::of(Tone::Plain, TRUSTED))
}

/// `None` off a terminal.
fn confirm(question: &Question) -> Option<bool> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return None;
    }
    print(io::stderr(), format!("{}{} [y/N] ", described(question), question.title));
    let answer = io::stdin().lock().lines().next().and_then(|line| line.ok()).unwrap_or_default();
    Some(text::is_yes(&answer))
}
