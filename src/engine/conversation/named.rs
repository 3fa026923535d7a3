//! Calls that the user makes: `@path`, `@server:URI`, `/server:prompt`, a skill, `!command` and `weir mcp call`.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{
    Conversation,
    mentions::{files_in, near_misses},
};
use crate::{
    agent::window,
    error::{Error, Result},
    gate::{Tool, Turn},
    mcp::{Definition, Server},
    model::Model,
    policy::Actor,
    session::{CallRecord, Receipt},
    text,
    tools::{LOAD_SKILL, McpEntry},
    types::{JsonMap, Outcome, ToolName},
};

const MOST_MENTIONS: usize = 20;

/// `/server:prompt`, and how it is used.
pub struct ServerPrompt {
    pub name: String,
    pub usage: String,
    pub definition: Arc<Definition>,
}

struct Named {
    tool: Arc<dyn Tool>,
    arguments: JsonMap,
    /// Tells the model what it is looking at.
    remark: Option<String>,
}

fn bare(word: &str) -> &str {
    word.trim_start_matches('(').trim_end_matches(|c| ".,;!?)".contains(c))
}

fn one(name: &str, value: &str) -> JsonMap {
    JsonMap::from_iter([(name.into(), value.into())])
}

impl Conversation {
    pub fn server_prompts(&self, server: &Server) -> Vec<ServerPrompt> {
        let prompt = |definition: &Arc<Definition>| {
            let name = format!(
                "/{}:{}",
                server.config().ns,
                definition.name.replace(char::is_whitespace, "_")
            );
            let is_required = |name: &str| {
                definition.schema["required"]
                    .as_array()
                    .is_some_and(|all| all.contains(&name.into()))
            };
            let words = definition.parameters().map(|(name, _)| {
                if is_required(name) {
                    format!(" {}", name.to_uppercase())
                } else {
                    format!(" [{}]", name.to_uppercase())
                }
            });
            ServerPrompt {
                usage: name.clone() + &words.collect::<String>(),
                name,
                definition: definition.clone(),
            }
        };
        server.offer().iter().flat_map(|offer| &offer.prompts).map(prompt).collect()
    }

    /// A word that names no server and no file is only a word.
    async fn named_in(&self, typed: &str) -> Result<Vec<Named>> {
        let mut named = Vec::new();
        let typed = typed.trim();
        let (first, rest) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
        if let Some((server, _)) = self.addressed(first, '/') {
            named.push(self.prompt(connected(server).await?, first, rest.trim())?);
        }
        for word in typed.split_whitespace() {
            let word = bare(word);
            let Some((server, uri)) = self.addressed(word, '@') else { continue };
            let server = connected(server).await?;
            let definition = server.offer().and_then(|offer| offer.resource_reader.clone());
            let definition = definition
                .ok_or_else(|| Error::usage(format!("{} has no resources", server.name)))?;
            if named.iter().all(|known| known.tool.spec().name != word) {
                let tool = self.tools.tool_of(McpEntry {
                    name: word.into(),
                    server,
                    definition,
                    is_enabled: true,
                });
                named.push(Named { tool, arguments: one("uri", uri), remark: None });
            }
        }
        let mentioned = typed
            .split_whitespace()
            .filter_map(|word| bare(word).strip_prefix("@skill:"))
            .filter(|name| !name.is_empty());
        let skills = self.tools.skills();
        let command = first.strip_prefix('/').filter(|name| skills.find(name).is_some());
        let command = command.map(|name| (name, rest.trim()));
        for (name, words) in command.into_iter().chain(mentioned.map(|name| (name, ""))) {
            skills.named(name)?;
            let remark = Some(format!("The user has chosen the skill {name}, so follow it."));
            let mut arguments = one("name", name);
            arguments.insert("arguments".into(), words.into());
            named.extend(self.tools.builtin(LOAD_SKILL).map(|tool| Named {
                tool,
                arguments,
                remark,
            }));
        }
        for path in near_misses(typed, &self.project.workspace) {
            self.tool_context
                .ask
                .warn(format!("there is no file {path}, so nothing is attached for it"));
        }
        for (path, is_folder) in files_in(typed, &self.project.workspace) {
            let remark = Some(format!("This is {path}, which the user named."));
            let tool = self.tools.builtin(if is_folder { "list_files" } else { "read_file" });
            named.extend(tool.map(|tool| Named { tool, arguments: one("path", &path), remark }));
        }
        if named.len() > MOST_MENTIONS {
            let problem = format!("a message may name up to {MOST_MENTIONS} files and resources");
            return Err(Error::usage(problem));
        }
        Ok(named)
    }

    fn addressed<'a>(&self, word: &'a str, mark: char) -> Option<(Arc<Server>, &'a str)> {
        let (ns, rest) =
            word.strip_prefix(mark)?.split_once(':').filter(|(_, rest)| !rest.is_empty())?;
        Some((
            self.project.hub.servers().into_iter().find(|server| server.config().ns == ns)?,
            rest,
        ))
    }

    fn prompt(&self, server: Arc<Server>, name: &str, words: &str) -> Result<Named> {
        let prompts = self.server_prompts(&server);
        let prompt = prompts.iter().find(|prompt| prompt.name == name).ok_or_else(|| {
            let known: Vec<&str> = prompts.iter().map(|prompt| prompt.name.as_str()).collect();
            Error::usage(format!(
                "{} offers no prompt {name}; {}",
                server.name,
                text::did_you_mean(name, &known)
            ))
        })?;
        let definition = prompt.definition.clone();
        let arguments = prompt_arguments(&definition, words)
            .filter(|arguments| definition.check_arguments(arguments).is_ok())
            .ok_or_else(|| Error::usage(format!("usage: {}", prompt.usage)))?;
        let tool = self.tools.tool_of(McpEntry {
            name: name.into(),
            server,
            definition,
            is_enabled: true,
        });
        Ok(Named { tool, arguments, remark: None })
    }

    /// A prompt that cannot be had leaves nothing to ask the model. Another failure is told to it.
    pub(super) async fn fetch_named(&self, turn: &Turn, model: &Model, typed: &str) -> Result<()> {
        let turn = Arc::new(turn.acting_as(Actor::User));
        let all = async {
            let all = self.named_in(typed).await?;
            // How much of a file is taken depends on it.
            if !all.is_empty() {
                model.learn_window().await;
                turn.set_result_limit(window::result_limit(model.context_window()));
            }
            Ok::<_, Error>(all)
        };
        for named in turn.cancel.run_until_cancelled(all).await.transpose()?.into_iter().flatten() {
            let (record, _) = self.pass(&turn, named).await?;
            if record.tool.starts_with('/')
                && !matches!(record.outcome, Outcome::Ok | Outcome::Interrupted)
            {
                return Err(Error::failed(format!("the prompt {} could not be had", record.tool)));
            }
        }
        Ok(())
    }

    /// `!command`: outside the sandbox, as in the user's own shell. The model sees it with their next message.
    pub async fn run_users_command(&self, command: &str, cancel: CancellationToken) -> Result<()> {
        let tool =
            self.tools.builtin("run_shell").ok_or_else(|| Error::failed("there is no shell"))?;
        let mut arguments = one("command", command);
        arguments.extend([("access".into(), "host".into()), ("timeout".into(), 3600.into())]);
        let named = Named {
            tool,
            arguments,
            remark: Some(format!("The user ran this themselves: {command}")),
        };
        self.pass_as_a_turn(
            &format!("!{command}"),
            self.new_turn(cancel)?.acting_as(Actor::User),
            named,
        )
        .await
        .map(drop)
    }

    /// Calls a tool as the model would. Returns its record, and its text with no fence round it.
    pub async fn call(
        &self,
        name: &ToolName,
        arguments: JsonMap,
        cancel: &CancellationToken,
    ) -> Result<(CallRecord, String)> {
        let session = self.session();
        let role = self.role()?;
        let tool = self.tools.snapshot(&session, &role).get(name);
        let turn = Turn::new(role, session, cancel.clone(), usize::MAX);
        self.pass_as_a_turn(name, turn, Named { tool, arguments, remark: None }).await
    }

    /// Undo knows what it changes by `label`.
    async fn pass_as_a_turn(
        &self,
        label: &str,
        turn: Turn,
        named: Named,
    ) -> Result<(CallRecord, String)> {
        self.name_turn(label);
        let passed = self.pass(&turn.into(), named).await;
        let made = passed.as_ref().map(|(record, _)| Receipt::of_call(record));
        self.close_checkpoints(&made.unwrap_or_default()).await;
        passed
    }

    async fn pass(
        &self,
        turn: &Arc<Turn>,
        Named { tool, arguments, remark }: Named,
    ) -> Result<(CallRecord, String)> {
        self.gate.make_users_call(turn, &*tool, arguments, remark).await
    }
}

async fn connected(server: Arc<Server>) -> Result<Arc<Server>> {
    server.connection().await.map_err(|why| server.not_connected(why))?;
    Ok(server)
}

/// `name=value` in any order, and other words in the prompt's order. The last parameter takes all that is left.
fn prompt_arguments(prompt: &Definition, typed: &str) -> Option<JsonMap> {
    let names: Vec<&String> = prompt.parameters().map(|(name, _)| name).collect();
    if let [only] = names[..]
        && !typed.starts_with('"')
        && !typed.starts_with(&format!("{only}="))
    {
        return Some(JsonMap::from_iter((!typed.is_empty()).then(|| (only.clone(), typed.into()))));
    }
    let (mut arguments, mut bare) = (JsonMap::new(), Vec::new());
    for word in text::quoted_words(typed) {
        match word.split_once('=').filter(|(name, _)| names.iter().any(|known| known == name)) {
            Some((name, value)) => drop(arguments.insert(name.into(), value.into())),
            None => bare.push(word),
        }
    }
    let open: Vec<&String> =
        names.into_iter().filter(|name| !arguments.contains_key(*name)).collect();
    if bare.len() > open.len() {
        let rest = bare.split_off(open.len().checked_sub(1)?).join(" ");
        bare.push(rest);
    }
    arguments.extend(open.into_iter().cloned().zip(bare.into_iter().map(Into::into)));
    Some(arguments)
}
