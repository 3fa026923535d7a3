//! Runs the subcommands, such as `weir doctor` and `weir undo`.

use std::io::{self, BufRead, IsTerminal};

use super::{
    args::Args, dialogs::run_with_dialogs, exit::Exit, finish, generate, print,
    print_setup_warnings, run_with_signals, succeed,
};
use crate::{
    commands::{
        self, UndoEnding,
        table::{CommandLineCommand, ConfigCommand, GivenIn, PolicyVerb, TaskArgs, TaskVerb},
    },
    config::{self, ProjectConfig},
    egress::read_ledger,
    engine::{self, Conversation, EngineOptions, EnginePurpose, Setup, UserPresence},
    error::{Error, Result},
    frontend::{
        headless::{self, print_output},
        serve,
    },
    protocol::{Answer, Question},
    render::{Report, Tone, describe_question, turn},
    store::Dirs,
    text, trust,
    workspace::{Checkpoints, UndoDirection, storage::PruneExtent},
};

const TRUSTED: &str = "The project's config is trusted until it changes.";

/// Runs a subcommand and prints its result.
pub fn run(command: &CommandLineCommand, args: &Args) -> Result<Exit> {
    match command {
        CommandLineCommand::Acp { flags } => super::acp::run(flags, args),
        CommandLineCommand::Mcp(mcp) => super::mcp::run(mcp, args),
        CommandLineCommand::Sessions(sessions) => super::sessions::run(sessions, args),
        CommandLineCommand::Skills { verb } => super::skills::run(verb.as_ref(), args),
        CommandLineCommand::Egress { json, last } => egress(*json, last.unwrap_or(usize::MAX)),
        CommandLineCommand::Config(verb) => run_config(verb, args),
        CommandLineCommand::Policy { verb } => succeed(policy(verb.as_ref(), args)?),
        CommandLineCommand::Login(login) => succeed(manage(args, async |conversation| {
            commands::login::log_in(conversation, login).await
        })?),
        CommandLineCommand::Logout { provider } => {
            let (report, is_success) = manage(args, async |conversation| {
                commands::login::log_out(conversation, provider.as_deref()).await
            })?;
            finish(report, Exit::success_if(is_success))
        }
        CommandLineCommand::Import { yes } => {
            let (report, exit) =
                manage(args, async |conversation| import(conversation, *yes).await)?;
            finish(report, exit)
        }
        CommandLineCommand::Man => {
            succeed(text::decode(&generate::man_page().map_err(Error::wrap)?))
        }
        CommandLineCommand::Completions { shell } => {
            succeed(text::decode(&generate::completions(*shell)))
        }
        CommandLineCommand::Run(given) => {
            run_with_signals(async |signals| super::run::run(given, args, signals).await)
        }
        CommandLineCommand::Serve { port, flags, .. } => {
            let setup = args.load_setup()?;
            let mut options = flags.apply_to(args.options());
            options.defers_model = !setup.config.needs_model_on(|_| true);
            run_with_signals(async |signals| {
                serve::http::run(setup, &options, *port, args.output_format(), signals).await
            })?;
            Ok(Exit::Success)
        }
        CommandLineCommand::Gc { all } => {
            let extent = if *all { PruneExtent::Everything } else { PruneExtent::ToBudget };
            succeed(commands::collect_garbage(&args.load_setup()?, extent)?)
        }
        CommandLineCommand::Doctor => {
            let setup = args.load_setup()?;
            let (report, passed) = run_with_signals(async |_| commands::doctor(&setup).await)?;
            finish(report, Exit::success_if(passed))
        }
        CommandLineCommand::Trust { accept: Some(digest), .. } => {
            succeed(trust_by_digest(&args.load_setup()?, digest)?)
        }
        CommandLineCommand::Trust { accept: None, revoke } => trust(args.load_setup()?, *revoke),
        CommandLineCommand::Tasks(TaskArgs { json, verb }) => {
            let verb = verb.as_ref().unwrap_or(&TaskVerb::List);
            let (report, outcome) = manage(args, async |conversation| {
                commands::tasks::run(conversation, verb, GivenIn::CommandLine).await
            })?;
            finish(
                if *json { text::json_line(&report.json) } else { report.to_string() },
                outcome.into(),
            )
        }
        CommandLineCommand::Undo { redo, force, keep } => {
            undo(args.load_setup()?, *redo, *force, *keep)
        }
    }
}

fn run_config(verb: &ConfigCommand, args: &Args) -> Result<Exit> {
    let load = || args.load_setup().inspect(print_setup_warnings);
    match verb {
        ConfigCommand::Check => succeed(commands::check_config(&load()?)?),
        ConfigCommand::Show { json: false } => succeed(commands::show_config(&load()?)?),
        ConfigCommand::Show { json: true } => {
            succeed(text::json_line(&commands::config_as_json(&load()?)?))
        }
        ConfigCommand::Init => {
            let path = args.config_source()?.path;
            config::save_starter(&path)?;
            let advice = "Uncomment the settings that you need, then run `weir config check`.";
            succeed(Report::plain(format!("Wrote {}. {advice}", path.display())))
        }
    }
}

fn undo(Setup { dirs, workspace, .. }: Setup, redo: bool, force: bool, keep: bool) -> Result<Exit> {
    let checkpoints = Checkpoints::new(workspace, &dirs).into();
    let direction = if redo {
        UndoDirection::Redo { session: None }
    } else {
        UndoDirection::Undo { session: None }
    };
    let overwrites = async |question| {
        if force || keep { Some(force) } else { confirm(&question).filter(|&yes| yes) }
    };
    match super::block_on(commands::undo(checkpoints, &direction, overwrites))?? {
        UndoEnding::Done(report) | UndoEnding::Nothing(report) => succeed(report),
        UndoEnding::Failed(report) => finish(report, Exit::Failed),
        UndoEnding::Cancelled(report) => {
            let advice = "Pass --force to overwrite them, or --keep to restore only the rest.";
            finish(report.text(Tone::Plain, advice), Exit::NotApproved)
        }
    }
}

fn policy(verb: Option<&PolicyVerb>, args: &Args) -> Result<Report> {
    let setup = args.load_setup()?;
    run_with_signals(async |signals| {
        let (conversation, _events) = engine::start(
            setup,
            &EngineOptions::default(),
            UserPresence::Unattended,
            EnginePurpose::Management,
        )
        .await?;
        let work = commands::policy::run_on_command_line(&conversation, verb);
        let done = signals.stop.run_until_cancelled(work).await;
        conversation.shut_down().await?;
        done.unwrap_or_else(|| Err(Error::interrupted()))
    })
}

/// Runs `work` in a conversation without a model. In a terminal, it can ask the user questions.
fn manage<T>(args: &Args, work: impl AsyncFnOnce(&Conversation) -> Result<T>) -> Result<T> {
    let mut setup = args.load_setup()?;
    if matches!(args.command, Some(CommandLineCommand::Import { .. })) {
        setup.config.warnings.retain(|warning| !warning.contains("`weir import`"));
    }
    print_setup_warnings(&setup);
    let is_attended = io::stdin().is_terminal() && io::stdout().is_terminal();
    let presence = if is_attended { UserPresence::Attended } else { UserPresence::Unattended };
    run_with_signals(async |signals| {
        let (conversation, mut events) =
            engine::start(setup, &args.options(), presence, EnginePurpose::Management).await?;
        let work = async {
            let done = signals.stop.run_until_cancelled(work(&conversation)).await;
            done.unwrap_or_else(|| Err(Error::interrupted()))
        };
        let done = run_with_dialogs(work, &mut events, signals, headless::show_event).await;
        conversation.shut_down().await.and(done)
    })
}

/// Shows what `weir import` would bring over, and does it if the user agrees.
async fn import(conversation: &Conversation, is_agreed: bool) -> Result<(Report, Exit)> {
    let import = commands::SetupImport::plan(conversation)?;
    if import.is_empty() {
        let report = Report::plain("There is nothing new to bring over from Claude Code or Codex.");
        return Ok((report.then(import.left_behind()), Exit::Success));
    }
    let answer = if is_agreed {
        Answer::Once
    } else {
        conversation.tool_context.ask.ask(import.question()).await
    };
    Ok(match answer {
        Answer::Once => {
            let (report, is_complete) = import.perform(conversation);
            (report, Exit::success_if(is_complete))
        }
        Answer::NobodyToAsk => {
            let advice = "Nothing was brought over. To do it: weir import --yes";
            (describe_question(&import.question()).text(Tone::Plain, advice), Exit::NotApproved)
        }
        _ => (Report::plain("Nothing was brought over."), Exit::NotApproved),
    })
}

fn egress(as_json: bool, last: usize) -> Result<Exit> {
    let (entries, errors) = read_ledger(&Dirs::locate()?.ledger());
    if as_json {
        print_output(text::json_line(&&entries[entries.len().saturating_sub(last)..]))?
    } else {
        print_output(commands::ledger(&entries, last))?
    }
    for error in &errors {
        print(io::stderr(), turn::warning(&error.to_string()));
    }
    Ok(Exit::success_if(errors.is_empty()))
}

/// Asks whether to trust the project, or revokes the trust. Without a terminal nobody can answer,
/// so it only prints what trusting would do, with the digest that `--accept` takes.
fn trust(setup: Setup, revoke: bool) -> Result<Exit> {
    if revoke {
        trust::revoke(&setup.workspace, &setup.dirs)?;
        return succeed("The project's config is no longer trusted, in any of its folders.\n");
    }
    if setup.untrusted.is_empty() {
        return succeed(if setup.workspace.folders_on_the_way().any(ProjectConfig::exists) {
            "The project's config is already in effect.\n"
        } else {
            "This project has no config, servers, hooks, agents, skills or commands of its own.\n"
        });
    }
    let (mut report, mut are_all_trusted) = (Report::default(), true);
    for project in setup.untrusted {
        let project = match project {
            Ok(project) => project,
            Err(error) => {
                print(io::stdout(), report);
                return Err(error);
            }
        };
        let question = trust::question(&project, None, "it would do the following");
        let answer = confirm(&question);
        are_all_trusted &= answer == Some(true);
        report = report.then(match answer {
            Some(true) => {
                trust::save(&setup.workspace, &setup.dirs, &project)?;
                Report::plain(TRUSTED)
            }
            Some(false) => Report::plain("Not trusted."),
            None => {
                let digest = project.digest();
                let advice =
                    format!("Not trusted. To trust exactly this: weir trust --accept {digest}");
                describe_question(&question).text(Tone::Plain, advice)
            }
        });
    }
    if are_all_trusted { succeed(report) } else { finish(report, Exit::NotApproved) }
}

/// Trusts the config whose current content, with its skills, has this `digest`.
fn trust_by_digest(setup: &Setup, digest: &str) -> Result<Report> {
    let projects = setup.read_project_configs()?;
    if projects.is_empty() {
        return Err(Error::failed("this project has no config or skills to trust"));
    }
    let is_meant = |project: &&ProjectConfig| project.digest().eq_ignore_ascii_case(digest.trim());
    let Some(project) = projects.iter().flatten().find(is_meant) else {
        // The config that was meant may be one that cannot be read.
        projects.into_iter().try_for_each(|read| read.map(drop))?;
        let problem = "that digest does not match the project's current config and skills";
        return Err(Error::failed(problem)
            .hint("Nothing was trusted. Run `weir trust` to see what they would do now."));
    };
    trust::save(&setup.workspace, &setup.dirs, project)?;
    Ok(Report::plain(TRUSTED))
}

/// Asks a yes-or-no question on the terminal. Returns `None` if there is no terminal.
fn confirm(question: &Question) -> Option<bool> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return None;
    }
    print(io::stderr(), format!("{}{} [y/N] ", describe_question(question), question.title));
    let answer = io::stdin().lock().lines().next().and_then(|line| line.ok()).unwrap_or_default();
    Some(text::is_yes(&answer))
}
