//! Calls that the user makes: `@server:URI` in a message, `/server:prompt` at its start, and `weir mcp call`.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Runtime;
use crate::{
    error::{Error, Result},
    event::{Arguments, JsonMap, Outcome, ToolCall},
    gate::{Caller, Tool, Turn},
    mcp::{Action, Definition, Server},
    policy::MAIN_AGENT,
    session::CallRecord,
    text,
    tools::{McpEntry, McpTool},
};

const MOST_MENTIONS: usize = 20;

/// `/server:prompt`, and how it is used.
pub struct ServerPrompt {
    pub name: String,
    pub usage: String,
    pub definition: Arc<Definition>,
}

pub(super) struct Named {
    entry: McpEntry,
    arguments: JsonMap,
}

impl Runtime {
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
            let words = definition.parameters().map(|(name, _)| match is_required(name) {
                true => format!(" {}", name.to_uppercase()),
                false => format!(" [{}]", name.to_uppercase()),
            });
            ServerPrompt {
                usage: name.clone() + &words.collect::<String>(),
                name,
                definition: definition.clone(),
            }
        };
        server.offer().iter().flat_map(|offer| &offer.prompts).map(prompt).collect()
    }

    /// What `typed` asks of servers. A word that names no server is only a word.
    pub(super) async fn named_in(&self, typed: &str) -> Result<Vec<Named>> {
        let mut named = Vec::new();
        let typed = typed.trim();
        let (first, rest) = typed.split_once(char::is_whitespace).unwrap_or((typed, ""));
        if let Some((server, _)) = self.addressed(first, '/') {
            named.push(self.prompt(connected(server).await?, first, rest.trim())?);
        }
        for word in typed.split_whitespace() {
            let word = word.trim_start_matches('(').trim_end_matches(|c| ".,;!?)".contains(c));
            let Some((server, uri)) = self.addressed(word, '@') else { continue };
            let server = connected(server).await?;
            let definition = server.offer().and_then(|offer| offer.resource_reader.clone());
            let definition = definition
                .ok_or_else(|| Error::usage(format!("{} has no resources", server.name)))?;
            if named.iter().all(|known| known.entry.name != word) {
                let entry = McpEntry { name: word.into(), server, definition, is_enabled: true };
                named.push(Named {
                    entry,
                    arguments: JsonMap::from_iter([("uri".into(), uri.into())]),
                });
            }
        }
        if named.len() > MOST_MENTIONS {
            return Err(Error::usage(format!(
                "a message may name up to {MOST_MENTIONS} resources"
            )));
        }
        Ok(named)
    }

    fn addressed<'a>(&self, word: &'a str, mark: char) -> Option<(Arc<Server>, &'a str)> {
        let (ns, rest) =
            word.strip_prefix(mark)?.split_once(':').filter(|(_, rest)| !rest.is_empty())?;
        Some((self.hub.servers().into_iter().find(|server| server.config().ns == ns)?, rest))
    }

    fn prompt(&self, server: Arc<Server>, name: &str, words: &str) -> Result<Named> {
        let prompts = self.server_prompts(&server);
        let prompt = prompts.iter().find(|prompt| prompt.name == name).ok_or_else(|| {
            let known: Vec<&str> = prompts.iter().map(|prompt| prompt.name.as_str()).collect();
            let advice = if known.is_empty() {
                "/mcp shows what it has".into()
            } else {
                text::did_you_mean(name, &known)
            };
            Error::usage(format!(
                "{} offers no prompt {name}; {}",
                server.name,
                text::clip(&advice, 400)
            ))
        })?;
        let definition = prompt.definition.clone();
        let arguments = prompt_arguments(&definition, words)
            .filter(|arguments| definition.check_arguments(arguments).is_ok())
            .ok_or_else(|| Error::usage(format!("usage: {}", prompt.usage)))?;
        Ok(Named {
            entry: McpEntry { name: name.into(), server, definition, is_enabled: true },
            arguments,
        })
    }

    /// A prompt that cannot be had leaves nothing to ask the model. A resource's failure is told to it.
    pub(super) async fn fetch(
        &self,
        turn: &Arc<Turn>,
        Named { entry, arguments }: Named,
    ) -> Result<()> {
        let is_prompt = entry.definition.action == Action::GetPrompt;
        let tool = McpTool::named_by_user(entry, &self.kit);
        match self.pass(turn, &tool, arguments).await?.0 {
            Outcome::Failed | Outcome::Denied | Outcome::Refused if is_prompt => {
                Err(Error::failed(format!("the prompt {} could not be had", tool.spec().name)))
            }
            _ => Ok(()),
        }
    }

    /// Calls a tool as the model would. Returns its record, and its text with no fence round it.
    pub async fn call(
        &self,
        name: &str,
        arguments: JsonMap,
        cancel: &CancellationToken,
    ) -> Result<(CallRecord, String)> {
        let session = self.conversation().session.clone();
        let tool = self.tools.snapshot(&session).get(name);
        let turn = Arc::new(Turn::new(MAIN_AGENT, session, cancel.clone(), usize::MAX));
        let (_, text) = self.pass(&turn, &*tool, arguments).await?;
        let record = turn
            .session
            .receipt()
            .calls
            .pop()
            .ok_or_else(|| Error::failed("the call left no record"))?;
        Ok((record, text))
    }

    async fn pass(
        &self,
        turn: &Arc<Turn>,
        tool: &dyn Tool,
        arguments: JsonMap,
    ) -> Result<(Outcome, String)> {
        let call = ToolCall {
            id: format!("user_{}", text::nonce()),
            name: tool.spec().name.clone(),
            arguments: Arguments::Valid(arguments),
            opaque: JsonMap::new(),
        };
        let ended = self.gate.pass(turn, &call, tool).await;
        let text = ended.text().to_owned();
        Ok((self.gate.record(turn, ended, Caller::User)?.outcome, text))
    }
}

async fn connected(server: Arc<Server>) -> Result<Arc<Server>> {
    match server.connection().await {
        Ok(_) => Ok(server),
        Err(why) => Err(Error::failed(format!("{} is not connected: {why}", server.name))),
    }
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
