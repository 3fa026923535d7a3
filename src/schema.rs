//! Checking a value against a JSON Schema that a third party wrote.

use std::fmt;

use boon::{Compiler, ErrorKind, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::Value;

use crate::{
    error::{Error, Result},
    text,
};

const MOST_PROBLEMS: usize = 5;
const PLACE: &str = "https://schema.invalid/";

pub struct Checker(Option<(Schemas, SchemaIndex)>);

impl Checker {
    /// Nothing is fetched. A schema that cannot be compiled passes everything, and leaves it to its author.
    pub fn new(schema: &Value, checks_formats: bool) -> Self {
        let compile = |schema: Value| {
            let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
            compiler.use_loader(Box::new(SchemeUrlLoader::new()));
            if checks_formats {
                compiler.enable_format_assertions();
            }
            compiler.add_resource(PLACE, schema).ok()?;
            compiler.compile(PLACE, &mut schemas).ok().map(|index| (schemas, index))
        };
        // Older drafts always check formats, on which validators disagree.
        let mut as_latest = schema.clone();
        as_latest.as_object_mut().map(|keywords| keywords.remove("$schema"));
        Self(compile(as_latest).or_else(|| compile(schema.clone())))
    }

    pub fn check(&self, value: &Value) -> Result<()> {
        let mut problems = Vec::new();
        if let Some((schemas, index)) = &self.0
            && let Err(error) = schemas.validate(value, *index)
        {
            gather(&error, &mut problems);
        }
        if problems.is_empty() { Ok(()) } else { Err(Error::failed(problems.join("; "))) }
    }
}

fn gather(error: &ValidationError<'_, '_>, problems: &mut Vec<String>) {
    for cause in &error.causes {
        gather(cause, problems);
    }
    // A schema that only refers to itself is no fault of the value.
    if error.causes.is_empty()
        && problems.len() < MOST_PROBLEMS
        && !matches!(error.kind, ErrorKind::RefCycle { .. })
    {
        let problem = match error.instance_location.to_string().strip_prefix('/') {
            Some(path) => format!("{path}: {}", error.kind),
            None => error.kind.to_string(),
        };
        problems.push(text::clip(&problem, 400).into_owned());
    }
}

impl fmt::Debug for Checker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checker").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_that_loops_or_points_elsewhere_does_no_harm() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "false").unwrap();
        let elsewhere = json!({"$ref": format!("file://{}", file.path().display())});
        for schema in [json!({"$ref": "#"}), json!({"allOf": [{"$ref": "#"}]}), elsewhere] {
            Checker::new(&schema, false).check(&json!({"a": 1})).unwrap();
        }
    }

    #[test]
    fn a_problem_names_its_place() {
        let schema = json!({"properties": {"a": {"type": "integer"}}, "required": ["b"]});
        let problems = Checker::new(&schema, false).check(&json!({"a": "x"})).unwrap_err();
        assert_eq!(problems.to_string(), "missing properties 'b'; a: want integer, but got string");
    }

    #[test]
    fn an_older_draft_is_understood_but_its_formats_are_not_held_against_a_value() {
        let check = |own: Value, value: Value| {
            let schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": own}});
            Checker::new(&schema, false).check(&json!({"a": value})).is_ok()
        };
        assert!(check(json!({"format": "date-time"}), json!("tomorrow")));
        assert!(!check(json!({"items": [{"type": "integer"}]}), json!(["x"])));
    }
}
