//! Elicitation: turning a server's request into a form, and the filled form into an answer.

use serde_json::{Value, json};

use crate::{
    error::{Error, Result},
    protocol::{Filled, Form, FormField, FormInput},
    schema::SchemaChecker,
    text,
    types::merged,
};

const MAX_FIELDS: usize = 50;
const MAX_CHOICES: usize = 500;
const MAX_MESSAGE_LEN: usize = 4000;
const MAX_LABEL_LEN: usize = 300;

/// Builds the form for the parameters of an `elicitation/create` request.
pub fn from_request(server: &str, params: &Value) -> Result<Form> {
    let mut message = clipped(&params["message"], MAX_MESSAGE_LEN).unwrap_or_default();
    if let Some(url) = clipped(&params["url"], MAX_MESSAGE_LEN) {
        message += &format!("\nIf you trust this address, open it yourself: {url}");
    }
    let schema = &params["requestedSchema"];
    let properties: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    if properties.len() > MAX_FIELDS {
        return Err(Error::failed(format!("a form may have up to {MAX_FIELDS} fields")));
    }
    let required = schema["required"].as_array();
    let field = |(name, property): (&String, &Value)| {
        let input = match property["type"].as_str() {
            Some("boolean") => {
                FormInput::OneOf(vec![("no".into(), false.into()), ("yes".into(), true.into())])
            }
            Some("array") => {
                FormInput::SomeOf(choices(&property["items"]).ok_or("a list needs choices")?)
            }
            _ if let Some(choices) = choices(property) => FormInput::OneOf(choices),
            Some("number" | "integer") => FormInput::Number,
            Some("string") => FormInput::Text,
            _ => return Err("a field must be text, a number, a yes or no, or a choice"),
        };
        Ok(FormField {
            name: name.clone(),
            title: clipped(&property["title"], 60).unwrap_or_else(|| text::clip(name, 60).into()),
            description: clipped(&property["description"], MAX_LABEL_LEN).unwrap_or_default(),
            is_required: required.is_some_and(|names| names.contains(&name.as_str().into())),
            input,
            default: property.get("default").filter(|default| !default.is_null()).cloned(),
            checker: SchemaChecker::new(property, true),
        })
    };
    let fields =
        properties.into_iter().map(field).collect::<Result<_, _>>().map_err(Error::failed)?;
    let schema = merged(json!({"type": "object", "properties": {}}), schema.clone());
    Ok(Form { server: server.into(), message, fields, schema })
}

/// Builds the result to send to the server. A request to open a URL gets no content.
pub fn answer(filled: Filled, params: &Value) -> Value {
    match filled {
        Filled::Sent(_) if params["url"].is_string() => json!({"action": "accept"}),
        Filled::Sent(content) => json!({"action": "accept", "content": content}),
        Filled::Declined => json!({"action": "decline"}),
        Filled::Cancelled => json!({"action": "cancel"}),
    }
}

/// Returns each choice's label and value. The protocol allows `enum`, `oneOf` or `anyOf`.
fn choices(schema: &Value) -> Option<Vec<(String, Value)>> {
    let choice = |title: &Value, value: &Value| {
        let label = clipped(title, MAX_LABEL_LEN).or_else(|| clipped(value, MAX_LABEL_LEN));
        (label.unwrap_or_else(|| value.to_string()), value.clone())
    };
    let all: Vec<_> = if let Some(values) = schema["enum"].as_array() {
        let titles = &schema["enumNames"];
        values.iter().enumerate().map(|(index, value)| choice(&titles[index], value)).collect()
    } else {
        let options = schema.get("oneOf").or(schema.get("anyOf"))?.as_array()?;
        options.iter().map(|option| choice(&option["title"], &option["const"])).collect()
    };
    (1..=MAX_CHOICES).contains(&all.len()).then_some(all)
}

fn clipped(value: &Value, limit: usize) -> Option<String> {
    Some(text::clip(value.as_str()?, limit).into_owned())
}
