//! Rewriting input schemas into the form that every provider accepts: one plain object in
//! JSON Schema 2020-12, with no references.

use serde_json::{Value, json};

use super::schema_dialect;
use crate::{
    error::{Error, Result},
    schema::check_against_metaschema,
    types::JsonMap,
};

const UNIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// Keywords whose value maps names to schemas.
const NAMED_SCHEMAS: [&str; 5] =
    ["properties", "patternProperties", "dependencies", "dependentRequired", "dependentSchemas"];
/// Keywords whose value is data, in which `$ref` means nothing.
const DATA: [&str; 4] = ["const", "default", "enum", "examples"];
/// Keywords that have no use once the references are inlined.
const DROPPED: [&str; 11] = [
    "$ref",
    "$schema",
    "$id",
    "$defs",
    "definitions",
    "$anchor",
    "$dynamicRef",
    "$dynamicAnchor",
    "$recursiveRef",
    "$recursiveAnchor",
    "$vocabulary",
];
const MAX_NODES: usize = 10_000;
const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 100;

/// Inlines the references in `schema`, translates it to 2020-12, and merges a top-level union into
/// one object. Fails if the schema does not describe an object, is too large, or is still invalid.
pub fn normalise(schema: &Value) -> Result<Value> {
    let mut inliner = Inliner { root: schema, expanding: vec!["#"], nodes: 0, bytes: 0 };
    let mut root = match schema_dialect::translate(&inliner.inline(schema, 0)?) {
        Value::Object(root) => root,
        Value::Bool(true) => JsonMap::new(),
        _ => return Err(Error::failed("its input schema is not a JSON Schema")),
    };
    let allows_object = |kind: &Value| kind == "object" || array_has(kind, &"object".into());
    if root.get("type").is_some_and(|kind| !allows_object(kind)) {
        return Err(Error::failed("its input schema does not describe an object"));
    }
    let mut properties =
        root.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let required = root.shift_remove("required").unwrap_or_default();
    let mut required = required.as_array().cloned().unwrap_or_default();
    for union in UNIONS {
        let Some(Value::Array(branches)) = root.shift_remove(union) else { continue };
        let declared = branches.iter().filter_map(|branch| branch["properties"].as_object());
        for (name, schema) in declared.flatten() {
            merge(&mut properties, name, schema);
        }
        for name in branches.iter().filter_map(|branch| branch["required"].as_array()).flatten() {
            let all_require = || branches.iter().all(|branch| array_has(&branch["required"], name));
            if !required.contains(name) && (union == "allOf" || all_require()) {
                required.push(name.clone());
            }
        }
    }
    root.retain(|keyword, _| keyword != "not" && keyword != "enum");
    root.extend([("type".into(), "object".into()), ("properties".into(), properties.into())]);
    if !required.is_empty() {
        root.insert("required".into(), required.into());
    }
    let plain = root.into();
    check_against_metaschema(&plain).map_err(|problems| {
        Error::failed("its input schema is not valid JSON Schema").because(problems)
    })?;
    Ok(plain)
}

/// Whether `array` is a JSON array that contains `item`.
fn array_has(array: &Value, item: &Value) -> bool {
    array.as_array().is_some_and(|items| items.contains(item))
}

/// Adds one branch's property. Different schemas for the same name are gathered in one `anyOf`.
fn merge(properties: &mut JsonMap, name: &str, schema: &Value) {
    let known = properties.entry(name).or_insert_with(|| schema.clone());
    if known != schema {
        let single_keyword = known.as_object_mut().filter(|known| known.len() == 1);
        match single_keyword.and_then(|known| known.get_mut("anyOf")?.as_array_mut()) {
            Some(alternatives) => alternatives.push(schema.clone()),
            None => *known = json!({"anyOf": [known, schema]}),
        }
    }
}

/// Replaces each `$ref` with its target, within limits on size and depth.
struct Inliner<'a> {
    root: &'a Value,
    /// The references being expanded. A recursive one becomes the empty schema, which allows
    /// anything.
    expanding: Vec<&'a str>,
    nodes: usize,
    /// The total size of the references' targets so far.
    bytes: usize,
}

impl<'a> Inliner<'a> {
    fn inline(&mut self, schema: &'a Value, depth: usize) -> Result<Value> {
        self.nodes += 1;
        if self.nodes > MAX_NODES || depth > MAX_DEPTH {
            let limits = format!("{MAX_NODES} parts or {MAX_DEPTH} levels");
            return Err(Error::failed(format!("its input schema has over {limits}")));
        }
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Array(items) => {
                return items.iter().map(|item| self.inline(item, depth + 1)).collect();
            }
            other => return Ok(other.clone()),
        };
        let mut inlined = self.inline_reference(schema, depth)?;
        for (keyword, value) in keywords {
            let value = match value {
                _ if DROPPED.contains(&keyword.as_str()) => continue,
                _ if DATA.contains(&keyword.as_str()) => value.clone(),
                Value::Object(named) if NAMED_SCHEMAS.contains(&keyword.as_str()) => {
                    let mut schemas = JsonMap::new();
                    for (name, schema) in named {
                        schemas.insert(name.clone(), self.inline(schema, depth + 1)?);
                    }
                    schemas.into()
                }
                _ => self.inline(value, depth + 1)?,
            };
            inlined.insert(keyword.clone(), value);
        }
        Ok(inlined.into())
    }

    /// Returns the inlined target of the `$ref` in `schema`, if it has one. Only references into
    /// the schema itself are followed: nothing is fetched.
    fn inline_reference(&mut self, schema: &'a Value, depth: usize) -> Result<JsonMap> {
        let reference =
            schema["$ref"].as_str().filter(|reference| !self.expanding.contains(reference));
        let target =
            reference.and_then(|reference| self.root.pointer(reference.strip_prefix('#')?));
        let Some((reference, target)) = reference.zip(target) else { return Ok(JsonMap::new()) };
        self.bytes += target.to_string().len();
        if self.bytes > MAX_BYTES {
            return Err(Error::failed("its input schema's references add up to over 1 MiB"));
        }
        self.expanding.push(reference);
        let inlined = self.inline(target, depth + 1)?;
        self.expanding.pop();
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
        let by_id = json!({"by": {"const": "id"}, "id": {"type": "integer"}});
        let by_tags = json!({"by": {"const": "tags"}, "tags": {"type": "array"}});
        let union = json!({"oneOf": [
            {"properties": by_id, "required": ["by", "id"]},
            {"properties": by_tags, "required": ["by"]},
        ]});
        let properties = json!({
            "by": {"anyOf": [{"const": "id"}, {"const": "tags"}]},
            "id": {"type": "integer"},
            "tags": {"type": "array", "items": {}},
        });
        assert_eq!(
            normalise(&union).unwrap(),
            json!({"type": "object", "properties": properties, "required": ["by"]})
        );
    }

    #[test]
    fn recursion_is_cut_and_a_property_may_share_a_keywords_name() {
        let fields = json!({"definitions": {"type": "string"}, "next": {"$ref": "#/$defs/node"}});
        let node = json!({"type": "object", "properties": fields});
        let plain = normalise(&json!({"$ref": "#/$defs/node", "$defs": {"node": node}})).unwrap();
        let expected = json!({"definitions": {"type": "string"}, "next": {}});
        assert_eq!(plain, json!({"type": "object", "properties": expected}));
    }

    #[test]
    fn references_that_multiply_are_rejected() {
        let level = |n: usize| {
            let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
            (n.to_string(), json!({"anyOf": vec![next; 9]}))
        };
        let bomb = json!({"$ref": "#/$defs/0", "$defs": (0..30).map(level).collect::<JsonMap>()});
        assert!(normalise(&bomb).unwrap_err().to_string().contains("10000 parts"));
    }

    #[test]
    fn many_branches_stay_flat_and_references_are_bounded() {
        let branches =
            Vec::from_iter((0..500).map(|number| json!({"properties": {"a": {"const": number}}})));
        let plain = normalise(&json!({"oneOf": branches})).unwrap();
        assert_eq!(plain["properties"]["a"]["anyOf"][499], json!({"const": 499}));
        let target = json!({"description": "x".repeat(100_000)});
        let references = vec![json!({"$ref": "#/$defs/d"}); 3000];
        let large = json!({"$defs": {"d": target}, "allOf": references});
        assert!(normalise(&large).unwrap_err().to_string().contains("1 MiB"));
    }
}
