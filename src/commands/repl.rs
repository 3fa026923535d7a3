//! Turns a line typed in a REPL into the command or message that it stands for.

use clap::{CommandFactory, Parser};
use futures::FutureExt;

use super::{
    LineResponse, ReplJob, agents, context, help, jobs, mcp, model, plan, policy, rewind, sessions,
    skills,
    table::{GivenIn, McpVerb, ReplCommand, ReplMcpVerb, ReplSkillVerb},
    undo,
};
use crate::{
    engine::Conversation,
    error::{Error, Result},
    protocol::Event,
    render::Report,
    text,
    workspace::UndoDirection,
};

/// Slash commands that other agents have, each with a hint about what to use in weir.
const COMMANDS_OF_OTHER_AGENTS: [(&[&str], &str); 7] = [
    (&["/login", "/logout"], "/model offers to log in to ChatGPT, and `weir logout` logs out."),
    (&["/permissions", "/approvals", "/status"], "In weir that is /policy."),
    (&["/cost", "/usage"], "In weir that is /context."),
    (&["/new", "/reset"], "In weir that is /clear."),
    (&["/agents"], "In weir that is /agent."),
    (&["/memory"], "Edit AGENTS.md, here or in the config folder; /clear reads it again."),
    (
        &["/config", "/hooks"],
        "`weir config show` prints the config, and /mcp reload applies changes.",
    ),
];

/// Whether the line is a slash command. One that starts with a path, such as `/etc/hosts is wrong`,
/// is a message.
pub fn is_command(line: &str) -> bool {
    let name = line.strip_prefix('/').and_then(|rest| rest.split(char::is_whitespace).next());
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphabetic() || c == '-'))
}

/// Decides what to do about a line that the user sent, and runs it if it is a quick command.
/// `is_busy` says that a turn or another job is running.
pub fn respond<'a>(conversation: &'a Conversation, line: &str, is_busy: bool) -> LineResponse<'a> {
    // `![` starts an image in Markdown.
    if let Some(command) = line.strip_prefix('!').filter(|rest| !rest.starts_with('[')) {
        let command = command.trim().to_owned();
        let work = move |cancel| async move {
            conversation.run_user_command(&command, cancel).await.map(|()| Report::default())
        };
        let job = ReplJob::Work(line.into(), Box::new(|cancel| work(cancel).boxed_local()));
        return LineResponse::Job(job);
    }
    if !is_command(line) {
        return LineResponse::Job(ReplJob::Message(line.into()));
    }
    let (command_path, words) = split_into_words(line);
    let response = match ReplCommand::try_parse_from(words) {
        Ok(command) if is_busy && command.must_wait_for_the_turn() => {
            Err(Error::usage("A turn is running. Interrupt it first."))
        }
        Ok(command) => run(conversation, command, line),
        Err(_) if line.trim() == "/" => Ok(LineResponse::Help(help::help())),
        Err(_) if command_path.is_empty() => respond_to_unknown(conversation, line),
        Err(_) => Err(help::only_on_the_command_line(line)
            .unwrap_or_else(|| help::usage(&format!("/{}", command_path.join(" "))))),
    };
    response.unwrap_or_else(|error| LineResponse::Show(Report::or_error(Err(error))))
}

/// Returns the names of the command and its verb, and all the words. Free text, such as a task,
/// stays one word as it was typed.
fn split_into_words(line: &str) -> (Vec<String>, Vec<&str>) {
    let table = ReplCommand::command();
    let mut command = &table;
    let mut command_path = Vec::new();
    let mut words = Vec::new();
    let mut rest = line[1..].trim();
    while !rest.is_empty() {
        let position = words.len() - command_path.len();
        let is_free_text = command.get_positionals().nth(position).is_some_and(|argument| {
            argument.is_allow_hyphen_values_set() && !argument.is_trailing_var_arg_set()
        });
        let (word, after) = rest
            .split_once(|c: char| c.is_ascii_whitespace())
            .filter(|_| !is_free_text)
            .unwrap_or((rest, ""));
        if let Some(verb) = command.find_subcommand(word).filter(|_| position == 0) {
            command = verb;
            command_path.push(verb.get_name().into());
        }
        words.push(word);
        rest = after.trim_start();
    }
    (command_path, words)
}

/// Handles a slash command that is not in the table: a skill, another agent's command, or a typo.
fn respond_to_unknown<'a>(conversation: &Conversation, line: &str) -> Result<LineResponse<'a>> {
    let name = line.split_whitespace().next().unwrap_or("/");
    if conversation.tools.skills().find(&name[1..]).is_some() {
        return Ok(LineResponse::Job(ReplJob::Message(line.into())));
    }
    if let Some((_, hint)) =
        COMMANDS_OF_OTHER_AGENTS.iter().find(|(names, _)| names.contains(&name))
    {
        return Err(Error::usage(*hint));
    }
    if let Some(error) = help::only_on_the_command_line(line) {
        return Err(error);
    }
    let mut names =
        Vec::from_iter(help::completions("/").filter_map(|(usage, _)| usage.split(' ').next()));
    names.dedup();
    Err(Error::usage(format!("there is no command {name}; {}", text::did_you_mean(name, &names))))
}

fn run<'a>(
    conversation: &'a Conversation,
    command: ReplCommand,
    line: &str,
) -> Result<LineResponse<'a>> {
    let undo = |direction, keep: Option<String>| {
        LineResponse::Task(undo::in_repl(conversation, direction, keep.is_some()).boxed_local())
    };
    Ok(match command {
        ReplCommand::Model { first, rest, save } => {
            let words = first.into_iter().chain(rest).collect();
            LineResponse::Job(ReplJob::cancellable(line, model::run(conversation, words, save)))
        }
        ReplCommand::Agent { name: None } => LineResponse::Show(agents::list(conversation)),
        ReplCommand::Agent { name: Some(name) } => {
            LineResponse::Job(ReplJob::cancellable(line, async move {
                agents::switch(conversation, &name)
            }))
        }
        ReplCommand::Skills { verb: None } => LineResponse::Show(skills::list(conversation)),
        ReplCommand::Skills { verb: Some(ReplSkillVerb::Shared(verb)) } => {
            LineResponse::Show(skills::list_or_show(conversation, &verb)?)
        }
        ReplCommand::Skills { verb: Some(ReplSkillVerb::Fire { name, payload }) } => {
            let skill = conversation.engine.config().skills.named(&name)?;
            let fired = conversation.engine.fire(&skill, &payload.unwrap_or_default())?;
            LineResponse::Show(skills::describe_fired(&fired))
        }
        ReplCommand::Plan { text } => plan::run(conversation, &text.unwrap_or_default()),
        ReplCommand::Context => LineResponse::Task(context::context(conversation).boxed_local()),
        ReplCommand::Compact { focus } => {
            let work = context::compact(conversation, focus.unwrap_or_default());
            LineResponse::Job(ReplJob::cancellable(line, work))
        }
        ReplCommand::Resume { id } => {
            LineResponse::Task(sessions::resume(conversation, id).boxed_local())
        }
        ReplCommand::Rewind => LineResponse::Task(rewind::rewind(conversation).boxed_local()),
        ReplCommand::Copy => {
            let answer = conversation.session().transcript().last_answer().map(text::printable);
            LineResponse::Copy(
                answer.ok_or_else(|| Error::usage("There is no answer to copy yet."))?,
            )
        }
        ReplCommand::Init => LineResponse::Job(ReplJob::Message(
            include_str!("../../assets/init-prompt.md").trim().into(),
        )),
        ReplCommand::Diff => LineResponse::Task(undo::diff(conversation).boxed_local()),
        ReplCommand::Undo { keep } => undo(UndoDirection::Undo { session: None }, keep),
        ReplCommand::Redo { keep } => undo(UndoDirection::Redo { session: None }, keep),
        ReplCommand::AddDir { dir } => LineResponse::Show(add_folder(conversation, &dir)?),
        ReplCommand::Jobs { verb } => {
            LineResponse::Task(jobs::run(conversation, verb).boxed_local())
        }
        ReplCommand::Mcp { verb: None } => LineResponse::Show(mcp::overview(conversation)),
        ReplCommand::Mcp { verb: Some(ReplMcpVerb::Reload) } => {
            LineResponse::Task(mcp::reload(conversation).boxed_local())
        }
        ReplCommand::Mcp { verb: Some(ReplMcpVerb::Shared(verb)) } => {
            let waits_for_the_browser = matches!(verb, McpVerb::Login { .. });
            let work =
                async move { Ok(mcp::run(conversation, &verb, GivenIn::Repl).await?.report) };
            if waits_for_the_browser {
                LineResponse::Job(ReplJob::cancellable(line, work))
            } else {
                LineResponse::Task(work.boxed_local())
            }
        }
        ReplCommand::Policy { verb } => {
            LineResponse::Show(policy::run_in_repl(conversation, verb)?)
        }
        ReplCommand::Clear => LineResponse::Task(Box::pin(async {
            conversation.clear().await?;
            conversation.tool_context.ask.emit(Event::Context(0));
            Ok(Report::faint("Started a new conversation."))
        })),
        ReplCommand::Help => LineResponse::Help(help::help()),
        ReplCommand::Quit => LineResponse::Quit,
    })
}

fn add_folder(conversation: &Conversation, written: &str) -> Result<Report> {
    let folder = conversation.project.workspace.add_folder(written.as_ref())?;
    let folder = folder.display();
    conversation.project.hub.notify_roots_changed();
    conversation.tell_model(&format!("The user has added {folder} to the workspace."));
    Ok(Report::plain(format!("{folder} is part of the workspace for this session.")))
}
