//! What the built-in tools share. Each is the type of its own arguments.

use std::{marker::PhantomData, sync::Arc};

use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ToolContext;
use crate::{
    gate::{Output, Prepared, Tool, Turn},
    types::{JsonMap, Tier, ToolSpec},
};

pub trait Builtin: DeserializeOwned + Send + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const TIER: Tier;
    /// The first one is what a call is about.
    const PARAMETERS: &[Parameter];

    fn is_of_use(_: &ToolContext) -> bool {
        true
    }

    fn subject(arguments: &JsonMap) -> String {
        given(arguments, Self::PARAMETERS[0].name).unwrap_or_default().into()
    }

    fn prepare(
        self,
        context: Arc<ToolContext>,
        turn: &Turn,
    ) -> impl Future<Output = Result<Prepared, Output>> + Send;
}

pub struct Parameter {
    name: &'static str,
    kind: &'static str,
    description: &'static str,
    is_required: bool,
}

pub const fn required(
    name: &'static str,
    kind: &'static str,
    description: &'static str,
) -> Parameter {
    Parameter { name, kind, description, is_required: true }
}

pub const fn optional(
    name: &'static str,
    kind: &'static str,
    description: &'static str,
) -> Parameter {
    Parameter { name, kind, description, is_required: false }
}

pub fn tool<B: Builtin>(context: &Arc<ToolContext>) -> Arc<dyn Tool> {
    let property = |parameter: &Parameter| {
        let mut schema = json!({"type": parameter.kind, "description": parameter.description});
        if parameter.kind == "array" {
            schema["items"] = json!({"type": "string"});
        }
        (parameter.name.into(), schema)
    };
    let required: Vec<&str> = B::PARAMETERS
        .iter()
        .filter(|parameter| parameter.is_required)
        .map(|parameter| parameter.name)
        .collect();
    let parameters = json!({"type": "object", "properties": B::PARAMETERS.iter().map(property).collect::<JsonMap>(), "required": required});
    let spec = ToolSpec { name: B::NAME.into(), description: B::DESCRIPTION.into(), parameters };
    Arc::new(Offered::<B> { spec, context: context.clone(), arguments: PhantomData })
}

struct Offered<B> {
    spec: ToolSpec,
    context: Arc<ToolContext>,
    arguments: PhantomData<fn() -> B>,
}

impl<B: Builtin> Tool for Offered<B> {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn tier(&self) -> Option<Tier> {
        Some(B::TIER)
    }

    fn is_offered(&self) -> bool {
        B::is_of_use(&self.context)
    }

    fn subject(&self, arguments: &JsonMap) -> String {
        B::subject(arguments)
    }

    fn prepare<'a>(
        &'a self,
        arguments: &'a JsonMap,
        turn: &'a Turn,
    ) -> BoxFuture<'a, Result<Prepared, Output>> {
        let call = B::deserialize(as_meant(arguments, B::PARAMETERS))
            .map_err(|error| Output::failed(format!("wrong arguments: {error}")));
        Box::pin(async move { call?.prepare(self.context.clone(), turn).await })
    }
}

/// Models quote numbers, and add the `description` that other agents ask of them.
fn as_meant(arguments: &JsonMap, parameters: &[Parameter]) -> JsonMap {
    let unquote = |(name, value): (&String, &Value)| {
        let is_text =
            parameters.iter().all(|parameter| parameter.name != name || parameter.kind == "string");
        let unquoted = value.as_str().filter(|_| !is_text).and_then(|text| text.parse().ok());
        (name.clone(), unquoted.unwrap_or_else(|| value.clone()))
    };
    arguments.iter().filter(|(name, _)| *name != "description").map(unquote).collect()
}

/// An argument that is text, and not blank.
pub fn given<'a>(arguments: &'a JsonMap, name: &str) -> Option<&'a str> {
    arguments.get(name).and_then(Value::as_str).filter(|text| !text.trim().is_empty())
}
