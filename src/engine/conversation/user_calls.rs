//! Runs the calls that the user makes: `@path`, `@server:URI`, `/server:prompt`, a skill,
//! `!command` and `weir mcp call`.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    Conversation,
    mentions::{mentioned_files, mentioned_missing_files},
};
use crate::{
    agent::window,
    error::{Error, Result},
    gate::{Tool, Turn},
    hooks::ClaudeEvent,
    mcp::{McpDefinition, Server},
    model::Model,
    policy::Actor,
    session::{CallRecord, Receipt},
    skills::{SkillArguments, SkillLocation},
    text,
    tools::{LOAD_SKILL, McpEntry},
    types::{JsonMap, Outcome, ToolName},
};

const MAX_MENTIONS: usize = 40;

/// A prompt that an MCP server offers, which the user runs as `/server:prompt`.
pub struct ServerPrompt {
    pub name: String,
    pub usage: String,
    pub definition: Arc<McpDefinition>,
}

/// A call that the user requested, and that has not run yet.
struct UserCall {
    tool: Arc<dyn Tool>,
    arguments: JsonMap,
    /// What weir tells the model about the result, which the model did not ask for.
    remark: Option<String>,
}

fn without_punctuation(word: &str) -> &str {
    word.trim_start_matches('(').trim_end_matches(|c| ".,;!?)".contains(c))
}

fn single_argument(name: &str, value: &str) -> JsonMap {
    JsonMap::from_iter([(name.into(), value.into())])
}

impl Conversation {
    /// Returns the prompts that `server` offers, each with its command name and usage line.
    pub fn server_prompts(&self, server: &Server) -> Vec<ServerPrompt> {
        let prompt = |definition: &Arc<McpDefinition>| {
            let word = definition.name.replace(char::is_whitespace, "_");
            let name = format!("/{}:{word}", server.config().namespace);
            let required = definition.schema["required"].as_array();
            let mut usage = name.clone();
            for (parameter, _) in definition.parameters() {
                let is_required =
                    required.is_some_and(|names| names.contains(&parameter.as_str().into()));
                let word = parameter.to_uppercase();
                usage += &if is_required { format!(" {word}") } else { format!(" [{word}]") };
            }
            ServerPrompt { usage, name, definition: definition.clone() }
        };
        server.offer().iter().flat_map(|offer| &offer.prompts).map(prompt).collect()
    }

    /// Returns a call for each prompt, resource, skill and file that a message mentions. A word
    /// that names none of these is ignored.
    async fn calls_in_message(&self, typed: &str) -> Result<Vec<UserCall>> {
        let mut calls = Vec::new();
        let typed = typed.trim();
        let (first, rest) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
        let skills = self.tools.skills();
        let command = first.strip_prefix('/').filter(|name| skills.find(name).is_some());
        let command = command.or(first.strip_prefix("/skill:"));
        if let Some((server, _)) = self.server_named_by(first, '/').filter(|_| command.is_none()) {
            calls.push(self.prompt_call(connected(server).await?, first, rest.trim())?);
        }
        for word in typed.split_whitespace() {
            let word = without_punctuation(word);
            let Some((server, uri)) = self.server_named_by(word, '@') else { continue };
            let server = connected(server).await?;
            let definition = server.offer().and_then(|offer| offer.resource_reader.clone());
            let definition = definition
                .ok_or_else(|| Error::usage(format!("{} has no resources", server.name)))?;
            if calls.iter().all(|known| known.tool.spec().name != word) {
                let entry = McpEntry { name: word.into(), server, definition, is_enabled: true };
                let tool = self.tools.mcp_tool(entry);
                calls.push(UserCall { tool, arguments: single_argument("uri", uri), remark: None });
            }
        }
        let mentioned = typed
            .split_whitespace()
            .filter_map(|word| without_punctuation(word).strip_prefix("@skill:"))
            .filter(|name| !name.is_empty());
        let mut naming_files = typed.to_owned();
        let command = command.map(|name| (name, rest.trim()));
        for (name, words) in command.into_iter().chain(mentioned.map(|name| (name, ""))) {
            let skill = skills.named(name)?;
            let name = &skill.name;
            let filled =
                SkillArguments { typed: Some(words), project: self.project.workspace.root() };
            if matches!(skill.location, SkillLocation::File(_)) {
                let body = skill.filled_body(filled);
                naming_files.extend(
                    body.split_whitespace()
                        .filter(|word| word.starts_with('@'))
                        .flat_map(|word| [" ", word]),
                );
            }
            let remark = Some(format!("The user has chosen the skill {name}, so follow it."));
            let mut arguments = single_argument("name", name);
            arguments.insert("arguments".into(), words.into());
            let tool = self.tools.builtin(LOAD_SKILL);
            calls.extend(tool.map(|tool| UserCall { tool, arguments, remark }));
            for command in skill.filled_commands(filled)? {
                let remark =
                    Some(format!("This is the output of !`{command}` in the skill {name}"));
                let (tool, arguments) =
                    (self.tools.builtin("run_shell"), single_argument("command", &command));
                calls.extend(tool.map(|tool| UserCall { tool, arguments, remark }));
            }
        }
        for path in mentioned_missing_files(typed, &self.project.workspace) {
            self.warn(format!("there is no file {path}, so nothing is attached for it"));
        }
        for (path, is_folder) in mentioned_files(&naming_files, &self.project.workspace) {
            let remark = Some(format!("This is {path}, which the user named."));
            let tool = self.tools.builtin(if is_folder { "list_files" } else { "read_file" });
            let arguments = single_argument("path", &path);
            calls.extend(tool.map(|tool| UserCall { tool, arguments, remark }));
        }
        if calls.len() > MAX_MENTIONS {
            let problem =
                format!("a message may name up to {MAX_MENTIONS} files, resources and commands");
            return Err(Error::usage(problem));
        }
        Ok(calls)
    }

    /// Parses `word` as `mark`, a server's namespace, `:` and a rest. Returns the server and the
    /// rest.
    fn server_named_by<'a>(&self, word: &'a str, mark: char) -> Option<(Arc<Server>, &'a str)> {
        let (namespace, rest) =
            word.strip_prefix(mark)?.split_once(':').filter(|(_, rest)| !rest.is_empty())?;
        let mut servers = self.project.hub.servers().into_iter();
        Some((servers.find(|server| server.config().namespace == namespace)?, rest))
    }

    fn prompt_call(&self, server: Arc<Server>, name: &str, words: &str) -> Result<UserCall> {
        let prompts = self.server_prompts(&server);
        let prompt = prompts.iter().find(|prompt| prompt.name == name).ok_or_else(|| {
            let known: Vec<&str> = prompts.iter().map(|prompt| prompt.name.as_str()).collect();
            let advice = text::did_you_mean(name, &known);
            Error::usage(format!("{} offers no prompt {name}; {advice}", server.name))
        })?;
        let definition = prompt.definition.clone();
        let arguments = prompt_arguments(&definition, words)
            .filter(|arguments| definition.check_arguments(arguments).is_ok())
            .ok_or_else(|| Error::usage(format!("usage: {}", prompt.usage)))?;
        let entry = McpEntry { name: name.into(), server, definition, is_enabled: true };
        Ok(UserCall { tool: self.tools.mcp_tool(entry), arguments, remark: None })
    }

    /// Fetches everything that a message mentions into the session. Fails if a server's prompt
    /// cannot be fetched, since there is then nothing to ask the model. The model is told of any
    /// other failure.
    pub(super) async fn fetch_mentions(
        &self,
        turn: &Turn,
        model: &Model,
        typed: &str,
    ) -> Result<()> {
        let as_model = Arc::new(turn.for_commands_of_a_skill());
        let turn = Arc::new(turn.acting_as(Actor::User));
        let calls = async {
            let calls = self.calls_in_message(typed).await?;
            // The size of the context window determines how much of a file is read.
            if !calls.is_empty() {
                model.fetch_context_window().await;
                turn.set_result_limit(window::result_limit(model.context_window()));
            }
            Ok::<_, Error>(calls)
        };
        let calls = turn.cancel.run_until_cancelled(calls).await.transpose()?.unwrap_or_default();
        for call in &calls {
            self.publish_expansion(&turn, call, typed).await?;
        }
        for UserCall { tool, arguments, remark } in calls {
            // The user has not typed a skill's command, so it needs the same approval as the model's.
            let turn = if tool.spec().name == "run_shell" { &as_model } else { &turn };
            let (record, _) = self.gate.run_user_call(turn, &*tool, arguments, remark).await?;
            if record.tool.starts_with('/')
                && !matches!(record.outcome, Outcome::Ok | Outcome::Interrupted)
            {
                return Err(Error::failed(format!("cannot fetch the prompt {}", record.tool)));
            }
        }
        Ok(())
    }

    /// Runs the `UserPromptExpansion` hooks if `call` loads a skill or a server's prompt. Fails if one
    /// rejects that.
    async fn publish_expansion(&self, turn: &Turn, call: &UserCall, typed: &str) -> Result<()> {
        let tool = &call.tool.spec().name;
        let (kind, name) = match (tool.strip_prefix('/'), call.arguments.get("name")) {
            (Some(prompt), _) => ("mcp_prompt", prompt),
            (None, Some(Value::String(skill))) if *tool == LOAD_SKILL => {
                ("slash_command", &**skill)
            }
            _ => return Ok(()),
        };
        let (_, words) = typed.trim().split_once(char::is_whitespace).unwrap_or_default();
        let fields = json!({"expansion_type": kind, "command_name": name, "command_args": words.trim(), "prompt": typed});
        self.run_hooks_on_message(turn, ClaudeEvent::UserPromptExpansion, Some(name), fields).await
    }

    /// Runs a `!command` outside the sandbox and on the user's terminal, as their own shell would.
    /// The model sees the result with the user's next message.
    pub async fn run_user_command(&self, command: &str, cancel: CancellationToken) -> Result<()> {
        let tool =
            self.tools.builtin("run_shell").ok_or_else(|| Error::failed("there is no shell"))?;
        let mut arguments = single_argument("command", command);
        let access = if self.project.workspace.is_task() { "git" } else { "host" };
        arguments.extend([("access".into(), access.into()), ("tty".into(), true.into())]);
        let remark = Some(format!("The user ran this themselves: {command}"));
        let turn = self.new_turn(cancel)?.acting_as(Actor::User);
        self.run_call_as_turn(&format!("!{command}"), turn, UserCall { tool, arguments, remark })
            .await?;
        Ok(())
    }

    /// Calls a tool as the model would. Returns the call's record, and its text without the
    /// quarantine's markers.
    pub async fn call_tool(
        &self,
        name: &ToolName,
        arguments: JsonMap,
        cancel: &CancellationToken,
    ) -> Result<(CallRecord, String)> {
        let session = self.session();
        let role = self.role()?;
        let tool = self.tools.snapshot(&session, &role).get(name);
        let turn = Turn::new(role, session, cancel.clone(), usize::MAX);
        self.run_call_as_turn(name, turn, UserCall { tool, arguments, remark: None }).await
    }

    /// Runs one call as a turn of its own, which undo lists under `label`.
    async fn run_call_as_turn(
        &self,
        label: &str,
        turn: Turn,
        UserCall { tool, arguments, remark }: UserCall,
    ) -> Result<(CallRecord, String)> {
        self.label_checkpoint(label);
        let result = self.gate.run_user_call(&turn.into(), &*tool, arguments, remark).await;
        let receipt = result.as_ref().map(|(record, _)| Receipt::for_call(record));
        self.close_checkpoints(&receipt.unwrap_or_default()).await;
        result
    }
}

async fn connected(server: Arc<Server>) -> Result<Arc<Server>> {
    server.connection().await.map_err(|why| server.not_connected_error(why))?;
    Ok(server)
}

/// Parses the arguments of a server's prompt: `name=value` in any order, and other words in the
/// order of the parameters. The last parameter takes all the remaining words.
fn prompt_arguments(prompt: &McpDefinition, typed: &str) -> Option<JsonMap> {
    let names: Vec<&String> = prompt.parameters().map(|(name, _)| name).collect();
    if let [only] = names[..]
        && !typed.starts_with('"')
        && !typed.starts_with(&format!("{only}="))
    {
        return Some(JsonMap::from_iter((!typed.is_empty()).then(|| (only.clone(), typed.into()))));
    }
    let mut arguments = JsonMap::new();
    let mut positional = Vec::new();
    for word in text::split_quoted_words(typed) {
        match word.split_once('=').filter(|(name, _)| names.iter().any(|known| known == name)) {
            Some((name, value)) => drop(arguments.insert(name.into(), value.into())),
            None => positional.push(word),
        }
    }
    let unset: Vec<&String> =
        names.into_iter().filter(|name| !arguments.contains_key(*name)).collect();
    if positional.len() > unset.len() {
        let rest = positional.split_off(unset.len().checked_sub(1)?).join(" ");
        positional.push(rest);
    }
    arguments.extend(unset.into_iter().cloned().zip(positional.into_iter().map(Into::into)));
    Some(arguments)
}
