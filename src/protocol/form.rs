//! Elicitation: a form that an MCP server asks the user to fill in.

use serde_json::Value;

use crate::{
    error::{Error, Result},
    schema::SchemaChecker,
    types::JsonMap,
};

/// A form from an MCP server.
#[derive(Debug)]
pub struct Form {
    pub server: String,
    pub message: String,
    pub fields: Vec<FormField>,
    /// The JSON Schema that the fields were read from.
    pub schema: Value,
}

/// One field of a [`Form`].
#[derive(Debug)]
pub struct FormField {
    pub name: String,
    pub title: String,
    pub description: String,
    pub is_required: bool,
    pub input: FormInput,
    pub default: Option<Value>,
    pub checker: SchemaChecker,
}

/// The kind of value that a form's field takes.
#[derive(Debug)]
pub enum FormInput {
    Text,
    Number,
    /// One of these choices, each given as a label and a value.
    OneOf(Vec<(String, Value)>),
    /// Any number of these choices.
    SomeOf(Vec<(String, Value)>),
}

/// What the user did with a [`Form`].
#[derive(Debug, Clone, PartialEq)]
pub enum Filled {
    Sent(JsonMap),
    Declined,
    Cancelled,
}

impl FormField {
    /// Checks a value for this field. `None` means that the field is left out.
    pub fn check(&self, value: Option<&Value>) -> Result<()> {
        match value {
            Some(value) => self.checker.check(value),
            None if self.is_required => Err(Error::failed("it is required")),
            None => Ok(()),
        }
    }

    /// Converts typed text to a value for this field, or to `None` if it is empty.
    pub fn read(&self, typed: &str) -> Option<Value> {
        let number = typed.trim().parse().ok().filter(|_| matches!(self.input, FormInput::Number));
        (!typed.is_empty()).then(|| number.map_or_else(|| typed.into(), Value::Number))
    }
}
