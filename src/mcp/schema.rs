//! Input schemas in the form that every provider takes: one plain object, with no references.

use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    types::JsonMap,
};

const UNIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// Keywords whose value maps names to schemas.
const NAMED_SCHEMAS: [&str; 2] = ["properties", "patternProperties"];
/// Keywords whose value is data, in which `$ref` means nothing.
const DATA: [&str; 4] = ["const", "default", "enum", "examples"];
const DROPPED: [&str; 5] = ["$ref", "$schema", "$id", "$defs", "definitions"];
const MOST_NODES: usize = 10_000;
const MOST_BYTES: usize = 1 << 20;
const MOST_DEPTH: usize = 100;

pub fn normalise(schema: &Value) -> Result<Value> {
    let mut root =
        match (Inliner { root: schema, open: vec!["#"], nodes: 0, bytes: 0 }).inline(schema, 0)? {
            Value::Object(root) => root,
            Value::Null | Value::Bool(true) => JsonMap::new(),
            _ => return Err(Error::failed("its input schema is not a JSON Schema")),
        };
    let allows_object = |kind: &Value| {
        kind == "object" || kind.as_array().is_some_and(|kinds| kinds.contains(&"object".into()))
    };
    if root.get("type").is_some_and(|kind| !allows_object(kind)) {
        return Err(Error::failed("its input schema does not describe an object"));
    }
    let mut properties =
        root.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut required = root
        .shift_remove("required")
        .and_then(|names| names.as_array().cloned())
        .unwrap_or_default();
    for union in UNIONS {
        let Some(Value::Array(branches)) = root.shift_remove(union) else { continue };
        for (name, schema) in
            branches.iter().filter_map(|branch| branch["properties"].as_object()).flatten()
        {
            merge(&mut properties, name, schema);
        }
        let requires = |branch: &Value, name: &Value| {
            branch["required"].as_array().is_some_and(|names| names.contains(name))
        };
        for name in branches.iter().filter_map(|branch| branch["required"].as_array()).flatten() {
            if !required.contains(name)
                && (union == "allOf" || branches.iter().all(|branch| requires(branch, name)))
            {
                required.push(name.clone());
            }
        }
    }
    root.retain(|keyword, _| keyword != "not" && keyword != "enum");
    root.extend([("type".into(), "object".into()), ("properties".into(), properties.into())]);
    root.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
    Ok(root.into())
}

fn merge(properties: &mut JsonMap, name: &str, schema: &Value) {
    match properties.get_mut(name) {
        Some(known) if known == schema => {}
        Some(known) => match known
            .as_object_mut()
            .filter(|known| known.len() == 1)
            .and_then(|known| known.get_mut("anyOf")?.as_array_mut())
        {
            Some(kinds) => kinds.push(schema.clone()),
            None => *known = json!({"anyOf": [known, schema]}),
        },
        None => drop(properties.insert(name.into(), schema.clone())),
    }
}

struct Inliner<'a> {
    root: &'a Value,
    /// The references being expanded. Meeting one again is recursion, and ends in "anything".
    open: Vec<&'a str>,
    nodes: usize,
    /// Of what references have brought in.
    bytes: usize,
}

impl<'a> Inliner<'a> {
    fn inline(&mut self, schema: &'a Value, depth: usize) -> Result<Value> {
        self.nodes += 1;
        if self.nodes > MOST_NODES || depth > MOST_DEPTH {
            return Err(Error::failed(format!(
                "its input schema has over {MOST_NODES} parts or {MOST_DEPTH} levels"
            )));
        }
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Array(items) => {
                return items.iter().map(|item| self.inline(item, depth + 1)).collect();
            }
            other => return Ok(other.clone()),
        };
        let mut inlined = self.referenced(schema, depth)?;
        for (keyword, value) in
            keywords.iter().filter(|(keyword, _)| !DROPPED.contains(&keyword.as_str()))
        {
            let value = match value {
                _ if DATA.contains(&keyword.as_str()) => value.clone(),
                Value::Object(named) if NAMED_SCHEMAS.contains(&keyword.as_str()) => {
                    let entries = named
                        .iter()
                        .map(|(name, schema)| Ok((name.clone(), self.inline(schema, depth + 1)?)));
                    entries.collect::<Result<JsonMap>>()?.into()
                }
                _ => self.inline(value, depth + 1)?,
            };
            inlined.insert(keyword.clone(), value);
        }
        // OpenAI refuses the whole request over one array with no `items`.
        if inlined.get("type").is_some_and(|kind| kind == "array") {
            inlined.entry("items").or_insert(json!({}));
        }
        Ok(inlined.into())
    }

    /// Only references into the schema itself are followed: nothing is fetched.
    fn referenced(&mut self, schema: &'a Value, depth: usize) -> Result<JsonMap> {
        let reference = schema["$ref"].as_str().filter(|reference| !self.open.contains(reference));
        let target =
            reference.and_then(|reference| self.root.pointer(reference.strip_prefix('#')?));
        let Some((reference, target)) = reference.zip(target) else { return Ok(JsonMap::new()) };
        self.bytes += target.to_string().len();
        if self.bytes > MOST_BYTES {
            return Err(Error::failed("its input schema's references come to over 1 MiB"));
        }
        self.open.push(reference);
        let inlined = self.inline(target, depth + 1)?;
        self.open.pop();
        Ok(inlined.as_object().cloned().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_schema_takes_no_arguments() {
        for empty in [json!({}), Value::Null, json!({"type": "object", "required": null})] {
            assert_eq!(normalise(&empty).unwrap(), json!({"type": "object", "properties": {}}));
        }
    }

    #[test]
    fn a_union_becomes_one_object_that_requires_what_all_branches_do() {
        let union = json!({"oneOf": [
            {"properties": {"by": {"const": "id"}, "id": {"type": "integer"}}, "required": ["by", "id"]},
            {"properties": {"by": {"const": "tags"}, "tags": {"type": "array"}}, "required": ["by"]},
        ]});
        let properties = json!({"by": {"anyOf": [{"const": "id"}, {"const": "tags"}]}, "id": {"type": "integer"}, "tags": {"type": "array", "items": {}}});
        assert_eq!(
            normalise(&union).unwrap(),
            json!({"type": "object", "properties": properties, "required": ["by"]})
        );
    }

    #[test]
    fn recursion_is_cut_and_a_property_may_share_a_keywords_name() {
        let node = json!({"type": "object", "properties": {"definitions": {"type": "string"}, "next": {"$ref": "#/$defs/node"}}});
        let plain = normalise(&json!({"$ref": "#/$defs/node", "$defs": {"node": node}})).unwrap();
        assert_eq!(
            plain,
            json!({"type": "object", "properties": {"definitions": {"type": "string"}, "next": {}}})
        );
    }

    #[test]
    fn references_that_multiply_are_refused() {
        let level = |n: usize| {
            (
                n.to_string(),
                json!({"anyOf": vec![json!({"$ref": format!("#/$defs/{}", n + 1)}); 9]}),
            )
        };
        let bomb = json!({"$ref": "#/$defs/0", "$defs": (0..30).map(level).collect::<JsonMap>()});
        assert!(normalise(&bomb).unwrap_err().to_string().contains("10000 parts"));
    }

    #[test]
    fn many_branches_stay_flat_and_references_are_bounded() {
        let branches =
            Vec::from_iter((0..500).map(|number| json!({"properties": {"a": {"const": number}}})));
        assert_eq!(
            normalise(&json!({"oneOf": branches})).unwrap()["properties"]["a"]["anyOf"][499],
            json!({"const": 499})
        );
        let large = json!({"$defs": {"d": {"description": "x".repeat(100_000)}}, "allOf": vec![json!({"$ref": "#/$defs/d"}); 3000]});
        assert!(normalise(&large).unwrap_err().to_string().contains("1 MiB"));
    }
}
