//! MCP tools, as the gate sees any other.

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use serde_json::Value;

use super::ToolContext;
use crate::{
    config::Tag,
    egress::{Channel, Status},
    gate::{Intent, Output, Permit, Prepared, Tool, Turn},
    mcp::{Action, CallError, Content, Definition, Server, Terms},
    policy::Reach,
    protocol::{Event, Preview},
    types::{JsonMap, Origin, Tier, ToolName, ToolSpec},
};

/// Something that a server offers, and the name that it is called by.
#[derive(Clone)]
pub struct McpEntry {
    pub name: ToolName,
    pub server: Arc<Server>,
    pub definition: Arc<Definition>,
    pub is_enabled: bool,
}

impl McpEntry {
    pub fn tier(&self) -> Tier {
        // Only the user can name a resource or a prompt in these ways, and that only reads it.
        if self.name.starts_with(['@', '/']) {
            Tier::ReadOnly
        } else {
            self.server.tier(&self.definition.name)
        }
    }

    pub fn tags(&self) -> Vec<Tag> {
        self.server.config().tools.tags(&self.definition.name)
    }

    /// With the user's notes.
    pub fn description(&self) -> String {
        let (config, own) = (self.server.config(), &self.definition.description);
        let parts: Vec<&str> = [own]
            .into_iter()
            .chain(config.tools.notes(&self.definition.name))
            .map(String::as_str)
            .collect();
        parts.join("\n\n").trim_start().into()
    }

    /// Whether new text for it waits for review.
    pub fn has_changed(&self) -> bool {
        self.server.offer().is_some_and(|offer| offer.has_changed(&self.definition.name))
    }
}

pub struct McpTool {
    entry: McpEntry,
    /// The model has not been shown its schema.
    is_deferred: bool,
    spec: OnceLock<ToolSpec>,
    context: Arc<ToolContext>,
}

impl McpTool {
    pub(super) fn new(entry: McpEntry, is_deferred: bool, context: &Arc<ToolContext>) -> Self {
        Self { entry, is_deferred, spec: OnceLock::new(), context: context.clone() }
    }

    fn intent(&self, arguments: &JsonMap) -> Intent {
        let (entry, server) = (&self.entry, &self.entry.server);
        let field = |(name, value): (&String, &Value)| match value {
            Value::String(text) if !text.is_empty() => (name.clone(), text.clone()),
            other => (name.clone(), format!("{other:#}")),
        };
        let tags = entry.tags();
        let alias = |name: &String| {
            (name.clone(), ToolName::of_mcp_tool(name, &entry.definition.name, &[name]))
        };
        let aliases = server.config().aliases.iter().map(alias).collect();
        let reach = Reach::Mcp { server: server.facts(), host: server.host(), tags, aliases };
        let caution = entry.has_changed().then(|| {
            format!("the server has changed this tool's text; see {}", server.review_command())
        });
        let preview = Preview::Fields(arguments.iter().map(field).collect());
        Intent { caution, ..Intent::new(entry.tier(), reach, preview) }
    }
}

impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        self.spec.get_or_init(|| ToolSpec {
            name: self.entry.name.clone(),
            description: self.entry.description(),
            parameters: self.entry.definition.schema.clone(),
        })
    }

    fn tier(&self) -> Option<Tier> {
        Some(self.entry.tier())
    }

    fn subject(&self, arguments: &JsonMap) -> String {
        let is_in_name = self.entry.name.starts_with('@');
        let pairs = arguments
            .iter()
            .filter(|_| !is_in_name)
            .map(|(name, value)| format!("{name}: {value}"));
        pairs.collect::<Vec<_>>().join(", ")
    }

    fn prepare<'a>(
        &'a self,
        arguments: &'a JsonMap,
        _: &'a Turn,
    ) -> BoxFuture<'a, Result<Prepared, Output>> {
        let (entry, context, mut own) =
            (self.entry.clone(), self.context.clone(), arguments.clone());
        let loads = Vec::from_iter(self.is_deferred.then(|| entry.name.clone()));
        Box::pin(async move {
            // Models write null for what they leave out.
            let checked = entry.definition.check_arguments(&own).or_else(|problems| {
                own.retain(|_, value| !value.is_null());
                entry.definition.check_arguments(&own).map_err(|_| problems)
            });
            if let Err(problems) = checked {
                return Err(Output::failed(format!(
                    "not run, because of its arguments: {problems}"
                ))
                .loading(loads));
            }
            Ok(Prepared::new(self.intent(&own), |permit| async move {
                let output = call(&entry, &context, &own, &permit).await;
                Ok(output.unwrap_or_else(|stopped| stopped).loading(loads))
            }))
        })
    }
}

async fn call(
    entry: &McpEntry,
    context: &ToolContext,
    arguments: &JsonMap,
    permit: &Permit,
) -> Result<Output, Output> {
    const REPORT: &str = "Tell the user that this call failed.";
    const PROMPT: &str =
        "The user chose this prompt of the server as their request, so do what it asks of you.";
    let answer = match send(entry, context, arguments, permit).await? {
        Err(CallError::NotTaken(_)) => send(entry, context, arguments, permit).await?,
        answer => answer,
    };
    let origin = Origin::Mcp(entry.server.name.clone());
    match answer {
        Ok(content) if content.is_error => Err(Output::failed_in(origin, content.text())),
        Ok(content) => {
            let output = Output::new(origin, content.text()).images(content.images);
            Ok(if entry.definition.action == Action::GetPrompt {
                output.remark(PROMPT)
            } else {
                output
            })
        }
        Err(CallError::TimedOut(why)) => Err(Output::failed(why).remark(REPORT)),
        Err(CallError::Failed(why) | CallError::NotTaken(why)) => {
            Err(Output::failed_in(origin, why).remark(REPORT))
        }
    }
}

/// Over the connection that there is now, which may be a new one.
async fn send(
    entry: &McpEntry,
    context: &ToolContext,
    arguments: &JsonMap,
    permit: &Permit,
) -> Result<Result<Content, CallError>, Output> {
    let (server, cancel) = (&entry.server, &permit.turn().cancel);
    let connection =
        cancel.run_until_cancelled(server.connection()).await.ok_or_else(Output::not_started)?;
    let connection = connection.map_err(|why| {
        Output::failed_in(
            Origin::Mcp(server.name.clone()),
            format!("the server is not connected: {why}"),
        )
    })?;
    if !server.offer().is_some_and(|offer| offer.still_has(&entry.definition)) {
        return Err(Output::failed("not run, because the server no longer offers it"));
    }
    let cause = permit.cause();
    if !connection.is_tracked() {
        context
            .egress
            .note(Channel::Mcp, None, cause.clone(), Status::Untracked)
            .map_err(Output::failed)?;
    }
    let id = cause.call.clone().unwrap_or_default();
    let on_progress = &|text| context.ask.emit(Event::Progress { id: id.clone(), text });
    let terms = Terms { cause, limits: &server.config(), on_progress };
    let answer =
        cancel.run_until_cancelled(connection.call(&entry.definition, arguments, &terms)).await;
    answer.ok_or_else(Output::interrupted)
}
