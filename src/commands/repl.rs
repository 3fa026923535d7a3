//! From a line that was typed in a REPL to the command or message that it stands for.

use clap::{CommandFactory, Parser};
use futures::FutureExt;

use super::{
    ReplJob, Response, agents, context, help, jobs, mcp, model, plan, policy, sessions, skills,
    table::{GivenIn, McpVerb, ReplCommand, ReplMcpVerb, ReplSkillVerb},
    undo,
};
use crate::{
    engine::Conversation,
    error::{Error, Result},
    protocol::Event,
    render::{Report, Tone},
    text,
    workspace::Direction,
};

/// Other agents' commands, and what does their job here.
const COMMANDS_OF_OTHER_AGENTS: [(&[&str], &str); 6] = [
    (&["/permissions", "/approvals", "/status"], "In weir that is /policy."),
    (&["/cost", "/usage"], "In weir that is /context."),
    (&["/new", "/reset"], "In weir that is /clear."),
    (&["/agents"], "In weir that is /agent."),
    (&["/memory"], "Edit AGENTS.md, here or in the config folder; /clear reads it again."),
    (
        &["/config", "/hooks"],
        "`weir config show` prints that, and /mcp reload applies an edit of the config.",
    ),
];

/// Whether the line is a slash command. One that starts with a path, such as `/etc/hosts is wrong`, is a message.
pub fn is_command(line: &str) -> bool {
    let name = line.strip_prefix('/').and_then(|rest| rest.split(char::is_whitespace).next());
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphabetic() || c == '-'))
}

/// Works out what anything that the user sends calls for. `is_busy` says that a turn or another job is running.
pub fn respond<'a>(conversation: &'a Conversation, line: &str, is_busy: bool) -> Response<'a> {
    // `![` starts an image in Markdown.
    if let Some(command) = line.strip_prefix('!').filter(|rest| !rest.starts_with('[')) {
        let command = command.trim().to_owned();
        let work = move |cancel| async move {
            conversation.run_users_command(&command, cancel).await.map(|()| Report::default())
        };
        return Response::Job(ReplJob::Work(
            line.into(),
            Box::new(|cancel| work(cancel).boxed_local()),
        ));
    }
    if !is_command(line) {
        return Response::Job(ReplJob::Message(line.into()));
    }
    let (command_path, words) = split_into_words(line);
    let response = match ReplCommand::try_parse_from(words) {
        Ok(command) if is_busy && command.must_wait_for_the_turn() => {
            Err(Error::usage("A turn is running. Interrupt it first."))
        }
        Ok(command) => run(conversation, command, line),
        Err(_) if line.trim() == "/" => Ok(Response::Help(help::help())),
        Err(_) if command_path.is_empty() => respond_to_unknown(conversation, line),
        Err(_) => Err(help::usage(&format!("/{}", command_path.join(" ")))),
    };
    response.unwrap_or_else(|error| Response::Show(Report::or_error(Err(error))))
}

/// Returns the names of the command and its verb, and all the words. Free text, such as a task, stays one word as it was typed.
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
        let (word, after) =
            rest.split_once(char::is_whitespace).filter(|_| !is_free_text).unwrap_or((rest, ""));
        if let Some(verb) = command.find_subcommand(word).filter(|_| position == 0) {
            command = verb;
            command_path.push(verb.get_name().into());
        }
        words.push(word);
        rest = after.trim_start();
    }
    (command_path, words)
}

fn respond_to_unknown<'a>(conversation: &Conversation, line: &str) -> Result<Response<'a>> {
    let name = line.split_whitespace().next().unwrap_or("/");
    if conversation.tools.skills().find(&name[1..]).is_some() {
        return Ok(Response::Job(ReplJob::Message(line.into())));
    }
    if let Some((_, here)) =
        COMMANDS_OF_OTHER_AGENTS.iter().find(|(names, _)| names.contains(&name))
    {
        return Err(Error::usage(*here));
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
) -> Result<Response<'a>> {
    let undo = |direction, keep: Option<String>| {
        Response::Later(undo::in_repl(conversation, direction, keep.is_some()).boxed_local())
    };
    Ok(match command {
        ReplCommand::Model { first, rest, save } => {
            let words = first.into_iter().chain(rest).collect();
            Response::Job(ReplJob::of(line, model::run(conversation, words, save)))
        }
        ReplCommand::Agent { name: None } => Response::Show(agents::list(conversation)),
        ReplCommand::Agent { name: Some(name) } => {
            Response::Job(ReplJob::of(line, async move { agents::switch(conversation, &name) }))
        }
        ReplCommand::Skills { verb: None } => Response::Show(skills::list(conversation)),
        ReplCommand::Skills { verb: Some(ReplSkillVerb::Look(verb)) } => {
            Response::Show(skills::look(conversation, &verb)?)
        }
        ReplCommand::Skills { verb: Some(ReplSkillVerb::Fire { name, payload }) } => {
            let skill = conversation.engine.config().skills.named(&name)?;
            Response::Show(skills::fired(
                &conversation.engine.fire(&skill, &payload.unwrap_or_default())?,
            ))
        }
        ReplCommand::Plan { text } => plan::run(conversation, &text.unwrap_or_default()),
        ReplCommand::Context => Response::Later(context::context(conversation).boxed_local()),
        ReplCommand::Compact { focus } => Response::Job(ReplJob::of(
            line,
            context::compact(conversation, focus.unwrap_or_default()),
        )),
        ReplCommand::Resume { id } => {
            Response::Later(sessions::resume(conversation, id).boxed_local())
        }
        ReplCommand::Rewind => Response::Later(sessions::rewind(conversation).boxed_local()),
        ReplCommand::Copy => {
            let answer = conversation.session().transcript().last_answer().map(text::printable);
            Response::Copy(answer.ok_or_else(|| Error::usage("There is no answer to copy yet."))?)
        }
        ReplCommand::Init => Response::Job(ReplJob::Message(
            include_str!("../../assets/init-prompt.md").trim().into(),
        )),
        ReplCommand::Diff => Response::Later(undo::diff(conversation).boxed_local()),
        ReplCommand::Undo { keep } => undo(Direction::Undo { session: None }, keep),
        ReplCommand::Redo { keep } => undo(Direction::Redo { session: None }, keep),
        ReplCommand::AddDir { dir } => Response::Show(add_folder(conversation, &dir)?),
        ReplCommand::Jobs { verb } => Response::Later(jobs::run(conversation, verb).boxed_local()),
        ReplCommand::Mcp { verb: None } => Response::Show(mcp::overview(conversation)),
        ReplCommand::Mcp { verb: Some(ReplMcpVerb::Reload) } => {
            Response::Later(mcp::reload(conversation))
        }
        ReplCommand::Mcp { verb: Some(ReplMcpVerb::Shared(verb)) } => {
            let waits_for_the_browser = matches!(verb, McpVerb::Login { .. });
            let work =
                async move { Ok(mcp::run(conversation, &verb, GivenIn::Repl).await?.report) };
            if waits_for_the_browser {
                Response::Job(ReplJob::of(line, work))
            } else {
                Response::Later(work.boxed_local())
            }
        }
        ReplCommand::Policy { verb } => Response::Show(policy::run_in_repl(conversation, verb)?),
        ReplCommand::Clear => Response::Later(Box::pin(async {
            conversation.clear().await?;
            conversation.tool_context.ask.emit(Event::Context(0));
            Ok(Report::of(Tone::Faint, "Started a new conversation."))
        })),
        ReplCommand::Help => Response::Help(help::help()),
        ReplCommand::Quit => Response::Quit,
    })
}

fn add_folder(conversation: &Conversation, written: &str) -> Result<Report> {
    let folder = conversation.project.workspace.add_folder(written.as_ref())?;
    let folder = folder.display();
    conversation.project.hub.tell_of_new_roots();
    conversation.tell_model(&format!("The user has added {folder} to the workspace."));
    Ok(Report::of(Tone::Plain, format!("{folder} is part of the workspace for this session.")))
}
