//! A form that an MCP server asks the user to fill in.

use serde_json::Value;

use crate::{
    error::{Error, Result},
    schema::Checker,
    types::JsonMap,
};

#[derive(Debug)]
pub struct Form {
    pub server: String,
    pub message: String,
    pub fields: Vec<FormField>,
    /// What the fields were read from.
    pub schema: Value,
}

#[derive(Debug)]
pub struct FormField {
    pub name: String,
    pub title: String,
    pub description: String,
    pub is_required: bool,
    pub input: Input,
    pub default: Option<Value>,
    pub checker: Checker,
}

#[derive(Debug)]
pub enum Input {
    Text,
    Number,
    /// Each choice's label and value.
    OneOf(Vec<(String, Value)>),
    SomeOf(Vec<(String, Value)>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Filled {
    Sent(JsonMap),
    Declined,
    Cancelled,
}

impl FormField {
    /// `None` leaves the field out.
    pub fn check(&self, value: Option<&Value>) -> Result<()> {
        match value {
            Some(value) => self.checker.check(value),
            None if self.is_required => Err(Error::failed("it is required")),
            None => Ok(()),
        }
    }

    pub fn read(&self, typed: &str) -> Option<Value> {
        let number = typed.trim().parse().ok().filter(|_| matches!(self.input, Input::Number));
        (!typed.is_empty()).then(|| number.map_or_else(|| typed.into(), Value::Number))
    }
}
