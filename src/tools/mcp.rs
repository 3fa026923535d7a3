//! Adapts MCP tools, resources and prompts to the gate's [`Tool`] interface.

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use serde_json::Value;

use super::{ToolContext, contract};
use crate::{
    config::Tag,
    egress::{EgressChannel, EgressStatus},
    gate::{GateResult, Intent, Permit, PreparedCall, Tool, ToolOutput, Turn},
    hooks::ClaudeEvent,
    mcp::{CallError, FormHooks, McpAction, McpCallOptions, McpContent, McpDefinition, Server},
    policy::CallTarget,
    protocol::{Event, Preview},
    types::{JsonMap, Origin, Tier, ToolName, ToolSpec},
};

/// A longer description would push the arguments out of an approval prompt's first page.
const MAX_SHOWN_DESCRIPTION_BYTES: usize = 300;

/// A tool, resource or prompt of an MCP server, with the name by which weir calls it.
#[derive(Clone)]
pub struct McpEntry {
    pub name: ToolName,
    pub server: Arc<Server>,
    pub definition: Arc<McpDefinition>,
    pub is_enabled: bool,
}

impl McpEntry {
    /// Returns the tier of a call to this entry.
    pub fn tier(&self) -> Tier {
        // Only the user can name a resource or a prompt in this way, and doing so only reads it.
        if self.name.starts_with(['@', '/']) {
            Tier::ReadOnly
        } else {
            self.server.tier(&self.definition.name)
        }
    }

    /// Returns the tags that the config gives this entry.
    pub fn tags(&self) -> Vec<Tag> {
        self.server.config().tools.tags(&self.definition.name)
    }

    /// Returns the server's description, followed by the user's notes from the config.
    pub fn description(&self) -> String {
        let config = self.server.config();
        let mut parts = vec![self.definition.description.as_str()];
        parts.extend(config.tools.notes(&self.definition.name).map(String::as_str));
        parts.join("\n\n").trim_start().into()
    }

    /// Whether the server has sent new text for this entry that is waiting for review.
    pub fn has_changed(&self) -> bool {
        self.server.offer().is_some_and(|offer| offer.has_changed(&self.definition.name))
    }
}

/// An [`McpEntry`] that can be called through the gate.
pub struct McpTool {
    entry: McpEntry,
    /// Whether the model has not been shown the tool's schema yet.
    is_deferred: bool,
    spec: OnceLock<ToolSpec>,
    context: Arc<ToolContext>,
}

impl McpTool {
    /// Creates the tool. Calling a deferred tool loads it for later requests.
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
        let (config, tool) = (server.config(), &entry.definition.name);
        let aliases_under = |name: &String| {
            [ToolName::of_mcp_tool(name, tool, &[name]), ToolName::without_hash(name, tool)]
                .map(|alias| (name.clone(), alias))
        };
        let aliases = config.aliases.iter().flat_map(aliases_under).collect();
        let served = config.contracts.iter().filter(|contract| contract.tool == *tool);
        let contract = contract::facts_of_direct_call(served, arguments);
        let target = CallTarget::Mcp {
            server: server.policy_facts(),
            host: server.host(),
            tags,
            aliases,
            contract,
        };
        let caution = entry.has_changed().then(|| {
            format!("the server has changed this tool's text; see {}", server.review_command())
        });
        let preview = Preview::Fields(arguments.iter().map(field).collect());
        let description = Some(entry.definition.description.trim()).filter(|text| !text.is_empty());
        let description =
            description.map(|text| crate::text::clip(text, MAX_SHOWN_DESCRIPTION_BYTES).into());
        Intent { caution, description, ..Intent::new(entry.tier(), target, preview) }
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
        // A resource's only argument, its URI, is already part of its name.
        let shown = arguments.iter().filter(|_| !self.entry.name.starts_with('@'));
        Vec::from_iter(shown.map(|(name, value)| format!("{name}: {value}"))).join(", ")
    }

    fn name_on_server(&self) -> Option<&str> {
        Some(&self.entry.definition.name)
    }

    fn repair(&self, arguments: &JsonMap, _: &Turn) -> Option<JsonMap> {
        Some(self.entry.definition.repair_arguments(arguments))
    }

    fn prepare<'a>(
        &'a self,
        arguments: &'a JsonMap,
        _: &'a Turn,
    ) -> BoxFuture<'a, GateResult<PreparedCall>> {
        let (entry, context) = (self.entry.clone(), self.context.clone());
        // The gate repairs only a model's calls.
        let arguments = entry.definition.repair_arguments(arguments);
        let loads = Vec::from_iter(self.is_deferred.then(|| entry.name.clone()));
        Box::pin(async move {
            if let Err(problems) = entry.definition.check_arguments(&arguments) {
                let problem = format!("not run, because of its arguments: {problems}");
                return Err(ToolOutput::failed(problem).load_tools(loads));
            }
            // Nobody should be asked to approve a call that would fail at once.
            entry.server.check_breakers().map_err(ToolOutput::failed)?;
            let (waiting, tier, ask) = (entry.clone(), entry.tier(), context.ask.clone());
            let rate = async move {
                let on_wait = |why| ask.warn(format!("{} {why}", waiting.name));
                waiting.server.wait_to_call(on_wait).await.map_err(ToolOutput::failed)?;
                if waiting.tier() > tier {
                    return Err(ToolOutput::failed(
                        "not run, because its tier was raised while it waited",
                    ));
                }
                Ok(())
            };
            let prepared = PreparedCall::new(self.intent(&arguments), |permit| async move {
                let output = call(&entry, &context, &arguments, &permit).await;
                Ok(output.unwrap_or_else(|stopped| stopped).load_tools(loads))
            });
            Ok(prepared.after(rate))
        })
    }
}

impl FormHooks for Permit {
    fn declines<'a>(
        &'a self,
        event: ClaudeEvent,
        server: &'a str,
        fields: Value,
    ) -> BoxFuture<'a, bool> {
        Box::pin(self.is_form_declined_by_hook(event, server, fields))
    }
}

/// Makes the call, and retries once if the server never received it.
async fn call(
    entry: &McpEntry,
    context: &ToolContext,
    arguments: &JsonMap,
    permit: &Permit,
) -> GateResult<ToolOutput> {
    const REPORT: &str = "Tell the user that this call failed.";
    const PROMPT: &str =
        "The user chose this prompt of the server as their request, so do what it asks of you.";
    let answer = match send(entry, context, arguments, permit).await? {
        Err(CallError::NotDelivered(_)) => send(entry, context, arguments, permit).await?,
        answer => answer,
    };
    entry.server.record_call_end(answer.is_ok());
    let origin = Origin::Mcp(entry.server.name.clone());
    match answer {
        Ok(content) if content.is_error => {
            Err(ToolOutput::failed_from(origin, content.text()).with_known_outcome(true))
        }
        Ok(content) => {
            let output = ToolOutput::new(origin, content.text()).images(content.images);
            let output = output.structured(content.structured);
            let is_prompt = entry.definition.action == McpAction::GetPrompt;
            Ok(if is_prompt { output.remark(PROMPT) } else { output })
        }
        Err(CallError::TimedOut(why)) => Err(ToolOutput::failed(why).remark(REPORT)),
        Err(CallError::Failed(why)) => Err(ToolOutput::failed_from(origin, why).remark(REPORT)),
        Err(CallError::NotDelivered(why)) => {
            Err(ToolOutput::failed_from(origin, why).remark(REPORT).undelivered())
        }
    }
}

/// Sends the call over the server's current connection, which may be a new one.
async fn send(
    entry: &McpEntry,
    context: &ToolContext,
    arguments: &JsonMap,
    permit: &Permit,
) -> GateResult<Result<McpContent, CallError>> {
    let (server, cancel) = (&entry.server, &permit.turn().cancel);
    let connection = cancel.run_until_cancelled(server.connection()).await;
    let connection = connection.ok_or_else(ToolOutput::not_started)?.map_err(|why| {
        server.record_call_end(false);
        let problem = format!("the server is not connected: {why}");
        ToolOutput::failed_from(Origin::Mcp(server.name.clone()), problem).undelivered()
    })?;
    if !server.offer().is_some_and(|offer| offer.still_has(&entry.definition)) {
        return Err(ToolOutput::failed("not run, because the server no longer offers it"));
    }
    let cause = permit.cause();
    if !connection.is_tracked() {
        let noted =
            context.egress.record(EgressChannel::Mcp, None, cause.clone(), EgressStatus::Untracked);
        noted.map_err(ToolOutput::failed)?;
    }
    let id = cause.call.clone().unwrap_or_default();
    let on_progress = &|text| context.ask.emit(Event::Progress { id: id.clone(), text });
    let mut limits = server.config();
    if let Some(timeout) = permit.turn().step_timeout() {
        // A workflow's step may allow more time than the server's settings do.
        let limits = Arc::make_mut(&mut limits);
        (limits.call_timeout, limits.max_call_time) = (timeout, timeout);
    }
    let terms = McpCallOptions {
        cause,
        limits: &limits,
        on_progress,
        form_hooks: Arc::new(permit.clone()),
    };
    let answer =
        cancel.run_until_cancelled(connection.call(&entry.definition, arguments, &terms)).await;
    answer.ok_or_else(ToolOutput::interrupted)
}
