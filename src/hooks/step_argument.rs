//! Turns the arguments of a tool step, as the config has them, into those of a call.

use serde_json::Value;

use super::{Reference, StepText, StepValues};
use crate::{error::Result, types::JsonMap};

/// One argument of a tool step, or a part of one. The config keeps every scalar as text, so that
/// `1.10` can stay what it is, and the tool's schema gives it its type.
#[derive(Debug, PartialEq, Eq)]
pub enum StepArgument {
    Null,
    Text(StepText),
    List(Vec<Self>),
    Map(Vec<(String, Self)>),
}

/// The parts of a tool's schema that describe one place in its arguments.
struct Expected<'a> {
    root: &'a Value,
    schemas: Vec<&'a Value>,
}

impl StepArgument {
    /// Returns every value that it uses.
    pub fn references(&self) -> Vec<&Reference> {
        match self {
            Self::Null => Vec::new(),
            Self::Text(text) => text.references().collect(),
            Self::List(items) => items.iter().flat_map(Self::references).collect(),
            Self::Map(entries) => {
                entries.iter().flat_map(|(_, value)| value.references()).collect()
            }
        }
    }
}

impl StepValues<'_> {
    /// Returns `arguments` with their values filled in, and with the types that `schema` wants.
    pub fn fill(&self, arguments: &[(String, StepArgument)], schema: &Value) -> Result<JsonMap> {
        self.fill_map(arguments, &Expected::new(schema, vec![schema]))
    }

    fn fill_map(&self, entries: &[(String, StepArgument)], map: &Expected<'_>) -> Result<JsonMap> {
        let mut filled = JsonMap::new();
        for (key, argument) in entries {
            let expected = map.part(|schema| {
                schema["properties"].get(key).or(schema.get("additionalProperties"))
            });
            filled.insert(key.clone(), self.fill_argument(argument, &expected)?);
        }
        Ok(filled)
    }

    fn fill_argument(&self, argument: &StepArgument, expected: &Expected<'_>) -> Result<Value> {
        match argument {
            StepArgument::Null => Ok(Value::Null),
            StepArgument::Map(entries) => self.fill_map(entries, expected).map(Value::Object),
            StepArgument::List(items) => {
                let mut filled = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    let expected = expected
                        .part(|schema| schema["prefixItems"].get(index).or(schema.get("items")));
                    filled.push(self.fill_argument(item, &expected)?);
                }
                Ok(filled.into())
            }
            StepArgument::Text(text) if let Some(reference) = text.sole_reference() => {
                Ok(expected.convert(self.get(reference)?))
            }
            StepArgument::Text(text) => {
                let filled = text.replace(|reference| self.text(reference))?;
                if text.references().next().is_some() {
                    // A value must not be able to add to a structure that is written around it.
                    return Ok(filled.into());
                }
                Ok(expected.read_literal(filled))
            }
        }
    }
}

impl<'a> Expected<'a> {
    /// Takes `pending`, and all the schemas that those refer to or are made of.
    fn new(root: &'a Value, mut pending: Vec<&'a Value>) -> Self {
        let mut schemas: Vec<&Value> = Vec::new();
        while let Some(schema) = pending.pop() {
            if schemas.iter().any(|&known| std::ptr::eq(known, schema)) {
                continue;
            }
            schemas.push(schema);
            let pointer = schema["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
            pending.extend(pointer.and_then(|pointer| root.pointer(pointer)));
            for keyword in ["anyOf", "oneOf", "allOf"] {
                pending.extend(schema[keyword].as_array().into_iter().flatten());
            }
        }
        Self { root, schemas }
    }

    /// Returns what is expected of the property or the item whose schema `select` finds.
    fn part(&self, select: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        Self::new(self.root, self.schemas.iter().copied().filter_map(select).collect())
    }

    /// Returns the types that are allowed, or none if the schema names none.
    fn types(&self) -> Vec<&str> {
        let mut types = Vec::new();
        for schema in &self.schemas {
            let listed = schema["type"].as_array().into_iter().flatten();
            types.extend(listed.chain([&schema["type"]]).filter_map(Value::as_str));
            let choices = schema["enum"].as_array().into_iter().flatten();
            if choices.chain([&schema["const"]]).any(Value::is_string) {
                types.push("string");
            }
        }
        types
    }

    /// Converts a value to or from text, if only the other of the two is allowed.
    fn convert(&self, value: Value) -> Value {
        let types = self.types();
        let is_text_or_null = |name: &&str| ["string", "null"].contains(name);
        match value {
            _ if types.is_empty() => value,
            Value::String(text) if !types.contains(&"string") => {
                text.parse().unwrap_or(Value::String(text))
            }
            Value::String(_) | Value::Null => value,
            _ if types.iter().all(is_text_or_null) => value.to_string().into(),
            _ => value,
        }
    }

    /// Gives a scalar from the config its type. Where the schema names none, what looks like a
    /// number or a Boolean is one.
    fn read_literal(&self, text: String) -> Value {
        match text.parse() {
            Ok(value @ (Value::Number(_) | Value::Bool(_))) if self.types().is_empty() => value,
            _ => self.convert(text.into()),
        }
    }
}
