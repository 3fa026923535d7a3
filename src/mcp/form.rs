//! Elicitation: from a server's request to a form, and from the form to its answer.

use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    protocol::{Filled, Form, FormField, Input},
    schema::Checker,
    text,
    types::merged,
};

const MOST_FIELDS: usize = 50;
const MOST_CHOICES: usize = 500;
const LONGEST_MESSAGE: usize = 4000;
const LONGEST_LABEL: usize = 300;

pub fn form(server: &str, params: &Value) -> Result<Form> {
    let mut message = clipped(&params["message"], LONGEST_MESSAGE).unwrap_or_default();
    if let Some(url) = clipped(&params["url"], LONGEST_MESSAGE) {
        message += &format!("\nIf you trust this address, open it yourself: {url}");
    }
    let schema = &params["requestedSchema"];
    let properties: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    if properties.len() > MOST_FIELDS {
        return Err(Error::failed(format!("a form may have up to {MOST_FIELDS} fields")));
    }
    let field = |(name, own): (&String, &Value)| {
        let input = match own["type"].as_str() {
            Some("boolean") => {
                Input::OneOf(vec![("no".into(), false.into()), ("yes".into(), true.into())])
            }
            Some("array") => Input::SomeOf(choices(&own["items"]).ok_or("a list needs choices")?),
            _ if let Some(choices) = choices(own) => Input::OneOf(choices),
            Some("number" | "integer") => Input::Number,
            Some("string") => Input::Text,
            _ => return Err("a field must be text, a number, a yes or no, or a choice"),
        };
        Ok(FormField {
            name: name.clone(),
            title: clipped(&own["title"], 60).unwrap_or_else(|| text::clip(name, 60).into()),
            description: clipped(&own["description"], LONGEST_LABEL).unwrap_or_default(),
            is_required: schema["required"]
                .as_array()
                .is_some_and(|all| all.contains(&name.as_str().into())),
            input,
            default: own.get("default").filter(|default| !default.is_null()).cloned(),
            checker: Checker::new(own, true),
        })
    };
    let fields =
        properties.into_iter().map(field).collect::<Result<_, _>>().map_err(Error::failed)?;
    let schema = merged(json!({"type": "object", "properties": {}}), schema.clone());
    Ok(Form { server: server.into(), message, fields, schema })
}

pub fn answer(filled: Filled, params: &Value) -> Value {
    match filled {
        Filled::Sent(_) if params["url"].is_string() => json!({"action": "accept"}),
        Filled::Sent(content) => json!({"action": "accept", "content": content}),
        Filled::Declined => json!({"action": "decline"}),
        Filled::Cancelled => json!({"action": "cancel"}),
    }
}

/// The protocol has three ways to write them.
fn choices(schema: &Value) -> Option<Vec<(String, Value)>> {
    let choice = |title: &Value, value: &Value| {
        let label = clipped(title, LONGEST_LABEL).or_else(|| clipped(value, LONGEST_LABEL));
        (label.unwrap_or_else(|| value.to_string()), value.clone())
    };
    let all: Vec<_> = match (schema["enum"].as_array(), schema.get("oneOf").or(schema.get("anyOf")))
    {
        (Some(values), _) => values
            .iter()
            .enumerate()
            .map(|(at, value)| choice(&schema["enumNames"][at], value))
            .collect(),
        (None, titled) => {
            titled?.as_array()?.iter().map(|one| choice(&one["title"], &one["const"])).collect()
        }
    };
    (1..=MOST_CHOICES).contains(&all.len()).then_some(all)
}

fn clipped(value: &Value, limit: usize) -> Option<String> {
    Some(text::clip(value.as_str()?, limit).into_owned())
}
