//! The JSON Schema that `--output-schema` gives for the answer.

use std::path::Path;

use serde_json::Value;

use crate::{
    error::{Error, Result},
    schema::SchemaChecker,
    store,
};

/// A schema that a turn's answer must match.
#[derive(Debug)]
pub struct OutputSchema {
    schema: Value,
    checker: SchemaChecker,
}

impl OutputSchema {
    /// Reads and compiles the schema in the file at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        let problem =
            |what: &str| Error::usage(format!("--output-schema: {} {what}", path.display()));
        let text = store::read_text(path)?.ok_or_else(|| problem("does not exist"))?;
        let schema = serde_json::from_str(&text)
            .map_err(|error| problem("is not valid JSON").because(error))?;
        let checker = SchemaChecker::new(&schema, false);
        if !checker.is_compiled() {
            return Err(problem("is not a valid JSON Schema, or refers to another file"));
        }
        Ok(Self { schema, checker })
    }

    /// Returns the sentence that asks the model for such an answer.
    pub fn request(&self) -> String {
        format!(
            "When you are done, answer with nothing but JSON that matches this schema: {}",
            self.schema
        )
    }

    /// Returns the value in `answer`, which may be in a code block, if it matches the schema.
    pub fn parse(&self, answer: &str) -> Result<Value> {
        let answer = answer.trim();
        let in_block = answer
            .strip_prefix("```")
            .and_then(|rest| rest.split_once('\n')?.1.strip_suffix("```"));
        let value = serde_json::from_str(in_block.unwrap_or(answer))
            .map_err(|error| Error::failed("it is not JSON").because(error))?;
        self.checker.check(&value).map(|()| value)
    }
}
