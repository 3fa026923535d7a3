//! Something that can be asked of a server, made only from pinned text or from weir's own.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::{
    item::{Item, Kind},
    schema,
};
use crate::{error::Result, schema::Checker, text, types::JsonMap};

const LONGEST_DESCRIPTION: usize = 8000;
const HINTS: [(&str, &str); 4] = [
    ("readOnlyHint", "read-only"),
    ("destructiveHint", "destructive"),
    ("idempotentHint", "idempotent"),
    ("openWorldHint", "open-world"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    CallTool,
    GetPrompt,
    ReadResource,
}

#[derive(Debug)]
pub struct Definition {
    pub action: Action,
    /// The server's own name for it.
    pub name: String,
    pub description: String,
    /// In the form that every provider takes.
    pub schema: Value,
    /// About what it adds to a request.
    pub tokens: u64,
    item: Option<Arc<Item>>,
    checker: OnceLock<Checker>,
}

impl Definition {
    pub(super) fn of(item: &Arc<Item>) -> Result<Self> {
        let (action, schema) = match item.kind {
            Kind::Tool => (Action::CallTool, schema::normalise(&item.text["inputSchema"])?),
            _ => (Action::GetPrompt, prompt_schema(&item.text["arguments"])),
        };
        Ok(Self {
            item: Some(item.clone()),
            ..Self::new(action, &item.name, item.description(), schema)
        })
    }

    /// The tool that weir adds for a server with resources.
    pub(super) fn read_resource() -> Self {
        let schema = json!({"type": "object", "properties": {"uri": {"type": "string"}}, "additionalProperties": false});
        let description = "Read one of this server's resources. With no uri, list them.";
        Self::new(Action::ReadResource, "read_resource", description, schema)
    }

    fn new(action: Action, name: &str, description: &str, schema: Value) -> Self {
        const WRAPPING_BYTES: usize = 80;
        let description = text::clip(description, LONGEST_DESCRIPTION).into_owned();
        let bytes = name.len() + description.len() + schema.to_string().len() + WRAPPING_BYTES;
        let (tokens, checker) = (text::tokens(bytes), OnceLock::new());
        Self { action, name: name.into(), description, schema, tokens, item: None, checker }
    }

    /// What the server says of it. Shown, and never believed.
    pub fn hints(&self) -> Vec<&'static str> {
        let said = HINTS
            .iter()
            .filter(|(key, _)| self.pinned("annotations").is_some_and(|said| said[key] == true));
        said.map(|&(_, hint)| hint).collect()
    }

    pub fn parameters(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.schema["properties"].as_object().into_iter().flatten()
    }

    /// Against the schema as it was pinned, which may be stricter than the one that the model is shown.
    pub fn check_arguments(&self, arguments: &JsonMap) -> Result<()> {
        let schema = self.pinned("inputSchema").unwrap_or(&self.schema);
        self.checker.get_or_init(|| Checker::new(schema, false)).check(&arguments.clone().into())
    }

    pub(super) fn check_output(&self, output: &Value) -> Result<()> {
        self.pinned("outputSchema")
            .map_or(Ok(()), |schema| Checker::new(schema, false).check(output))
    }

    fn pinned(&self, field: &str) -> Option<&Value> {
        self.item.as_ref()?.text.get(field)
    }
}

fn prompt_schema(arguments: &Value) -> Value {
    let named = || {
        arguments
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|one| Some((one["name"].as_str()?, one)))
    };
    let properties: JsonMap =
        named().map(|(name, _)| (name.into(), json!({"type": "string"}))).collect();
    let required: Vec<&str> =
        named().filter(|(_, one)| one["required"] == true).map(|(name, _)| name).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}
