//! The code that the built-in tools share.

use std::{marker::PhantomData, sync::Arc};

use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{ToolContext, repair::repair};
use crate::{
    gate::{GateResult, PreparedCall, Tool, ToolOutput, Turn},
    types::{JsonMap, Tier, ToolSpec},
};

/// A built-in tool. The implementing type is the tool's parsed arguments.
pub trait Builtin: DeserializeOwned + Send + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const TIER: Tier;
    /// The tool's parameters. By default, the first one is a call's subject.
    const PARAMETERS: &[Parameter];

    /// Whether the tool is worth offering to the model now.
    fn is_useful(_: &ToolContext) -> bool {
        true
    }

    /// Returns a few words that say what a call is about.
    fn subject(arguments: &JsonMap) -> String {
        text_argument(arguments, Self::PARAMETERS[0].name).unwrap_or_default().into()
    }

    /// Replaces each path in the arguments for which `correct` returns another.
    fn correct_paths(arguments: &mut JsonMap, correct: &dyn Fn(&str) -> Option<String>) {
        if let Some(path) = text_argument(arguments, "path").and_then(correct) {
            arguments.insert("path".into(), path.into());
        }
    }

    /// Returns the calls that this one amounts to, as [`Tool::equivalent_calls`] describes.
    fn equivalent_calls(_: &JsonMap) -> Vec<(&'static str, Value)> {
        Vec::new()
    }

    /// Works out what the call would do, as [`Tool::prepare`] describes.
    fn prepare(
        self,
        context: Arc<ToolContext>,
        turn: &Turn,
    ) -> impl Future<Output = GateResult<PreparedCall>> + Send;
}

/// One parameter of a built-in tool. `kind` is its JSON Schema type.
pub struct Parameter {
    pub name: &'static str,
    pub kind: &'static str,
    /// Absent for a parameter that the request does not mention.
    description: Option<&'static str>,
    pub is_required: bool,
}

/// Declares a parameter that the model must give.
pub const fn required(
    name: &'static str,
    kind: &'static str,
    description: &'static str,
) -> Parameter {
    Parameter { name, kind, description: Some(description), is_required: true }
}

/// Declares a parameter that the model may omit.
pub const fn optional(
    name: &'static str,
    kind: &'static str,
    description: &'static str,
) -> Parameter {
    Parameter { name, kind, description: Some(description), is_required: false }
}

/// Declares a parameter that models know from other agents. It is accepted, but is not worth its
/// bytes in every request.
pub const fn unlisted(name: &'static str, kind: &'static str) -> Parameter {
    Parameter { name, kind, description: None, is_required: false }
}

/// Creates the [`Tool`] for the built-in `B`.
pub fn tool<B: Builtin>(context: &Arc<ToolContext>) -> Arc<dyn Tool> {
    let property = |parameter: &Parameter| {
        let mut schema = json!({"type": parameter.kind, "description": parameter.description?});
        if parameter.kind == "array" {
            schema["items"] = json!({"type": "string"});
        }
        Some((parameter.name.into(), schema))
    };
    let properties = JsonMap::from_iter(B::PARAMETERS.iter().filter_map(property));
    let required = B::PARAMETERS.iter().filter(|parameter| parameter.is_required);
    let required = Vec::from_iter(required.map(|parameter| parameter.name));
    let parameters = json!({"type": "object", "properties": properties, "required": required});
    let spec = ToolSpec { name: B::NAME.into(), description: B::DESCRIPTION.into(), parameters };
    Arc::new(BuiltinTool::<B> { spec, context: context.clone(), arguments: PhantomData })
}

struct BuiltinTool<B> {
    spec: ToolSpec,
    context: Arc<ToolContext>,
    arguments: PhantomData<fn() -> B>,
}

impl<B: Builtin> Tool for BuiltinTool<B> {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn tier(&self) -> Option<Tier> {
        Some(B::TIER)
    }

    fn is_offered(&self) -> bool {
        B::is_useful(&self.context)
    }

    fn subject(&self, arguments: &JsonMap) -> String {
        B::subject(arguments)
    }

    fn repair(&self, arguments: &JsonMap, turn: &Turn) -> Option<JsonMap> {
        let ToolContext { workspace, checkpoints, policy, .. } = &*self.context;
        let mut repaired = repair(B::NAME, B::PARAMETERS, arguments, workspace.start());
        B::correct_paths(&mut repaired, &|path| {
            let rules = policy.borrow().path_rules(&turn.role);
            checkpoints.look_alike_path(path, &rules)
        });
        Some(repaired)
    }

    fn equivalent_calls(&self, arguments: &JsonMap) -> Vec<(&'static str, Value)> {
        B::equivalent_calls(arguments)
    }

    fn prepare<'a>(
        &'a self,
        arguments: &'a JsonMap,
        turn: &'a Turn,
    ) -> BoxFuture<'a, GateResult<PreparedCall>> {
        let call = B::deserialize(arguments)
            .map_err(|error| ToolOutput::failed(format!("wrong arguments: {error}")));
        Box::pin(async move { call?.prepare(self.context.clone(), turn).await })
    }
}

/// Returns the argument `name` if it is text that is not blank.
pub fn text_argument<'a>(arguments: &'a JsonMap, name: &str) -> Option<&'a str> {
    arguments.get(name).and_then(Value::as_str).filter(|text| !text.trim().is_empty())
}
