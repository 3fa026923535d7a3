//! Checking a value against a JSON Schema that a third party wrote.

use serde_json::Value;

use crate::text;

const MOST_PROBLEMS: usize = 5;

#[derive(Debug)]
pub struct Checker(Option<jsonschema::Validator>);

impl Checker {
    /// Nothing is fetched. A schema that cannot be compiled passes everything, and leaves it to its author.
    pub fn new(schema: &Value, checks_formats: bool) -> Self {
        Self(jsonschema::options().should_validate_formats(checks_formats).build(schema).ok())
    }

    pub fn check(&self, value: &Value) -> Result<(), String> {
        let errors = self.0.iter().flat_map(|validator| validator.iter_errors(value));
        let problems: Vec<String> = errors
            .take(MOST_PROBLEMS)
            .map(|error| {
                let problem = text::clip(&error.masked_with("it").to_string(), 300).into_owned();
                match error.instance_path().as_str().strip_prefix('/') {
                    Some(path) => format!("{}: {problem}", text::clip(path, 100)),
                    None => problem,
                }
            })
            .collect();
        if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_that_loops_or_points_elsewhere_does_no_harm() {
        let elsewhere = json!({"$ref": "file:///nowhere/schema.json"});
        for schema in [json!({"$ref": "#"}), json!({"allOf": [{"$ref": "#"}]}), elsewhere] {
            assert_eq!(Checker::new(&schema, false).check(&json!({"a": 1})), Ok(()));
        }
    }

    #[test]
    fn a_problem_names_its_place() {
        let schema = json!({"properties": {"a": {"type": "integer"}}, "required": ["b"]});
        let problems = Checker::new(&schema, false).check(&json!({"a": "x"})).unwrap_err();
        assert!(
            problems.contains("a: it is not of type \"integer\"") && problems.contains("\"b\"")
        );
    }
}
