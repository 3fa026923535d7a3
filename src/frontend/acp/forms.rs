//! Asks for typed answers, in an editor that can show a form.

use std::collections::BTreeMap;

use agent_client_protocol_schema::v1::{
    self as acp, ElicitationAction, ElicitationContentValue as FormValue,
    ElicitationPropertySchema, ElicitationSchema, EnumOption, StringPropertySchema,
};
use serde_json::{Value, json};

use super::editor_view::EditorSession;
use crate::{
    protocol::{Choice, Chosen, Filled, Form, FormField, FormInput, TypingMode},
    render::turn,
    text,
    types::JsonMap,
};

/// Asks the user to pick an option, or to type their own answer if the choice takes one.
pub async fn choose(editor: &EditorSession, choice: &Choice) -> Option<Chosen> {
    let mut schema = ElicitationSchema::new();
    if !choice.options.is_empty() {
        let list = StringPropertySchema::new().title("Choose").one_of(numbered(labels_of(choice)));
        schema = schema.property("option", list, false);
    }
    if choice.typing == TypingMode::Answer {
        schema =
            schema.property("text", StringPropertySchema::new().title("Your own answer"), false);
    }
    let message = format!("{}\n{}", choice.title, choice.message);
    let values = send(editor, &message, schema).await?;
    match (values.get("text"), values.get("option")) {
        (Some(FormValue::String(text)), _) if !text.trim().is_empty() => {
            Some(Chosen::Text(text.clone()))
        }
        (_, Some(FormValue::String(number))) => {
            number.parse().ok().filter(|&index| index < choice.options.len()).map(Chosen::Option)
        }
        _ => None,
    }
}

/// Returns each option of a choice, with its remark.
pub fn labels_of(choice: &Choice) -> impl Iterator<Item = String> {
    choice.options.iter().map(|(label, remark)| format!("{label}  {remark}").trim_end().to_owned())
}

/// Asks the user to fill in an MCP server's form. One that cannot be shown is declined.
pub async fn fill_in(editor: &EditorSession, form: &Form) -> Option<Filled> {
    let decline = |why: String| {
        let problem = format!("the form of MCP server {} is declined: {why}", form.server);
        editor.show_report(&turn::warning(&problem));
        Some(Filled::Declined)
    };
    if !editor.has_forms {
        return decline("this editor cannot show forms".into());
    }
    let mut schema = ElicitationSchema::new();
    for field in &form.fields {
        schema = schema.property(&field.name, schema_of(field), field.is_required);
    }
    let message =
        format!("MCP server {} asks, and your answer goes to it:\n{}", form.server, form.message);
    let Some(values) = send(editor, &message, schema).await else { return Some(Filled::Declined) };
    let mut given = JsonMap::new();
    for field in &form.fields {
        let value = values.get(&field.name).map(|value| value_of(field, value));
        if let Err(problem) = field.check(value.as_ref()) {
            return decline(format!("{}: {problem}", field.title));
        }
        given.extend(value.map(|value| (field.name.clone(), value)));
    }
    Some(Filled::Sent(given))
}

/// Shows a form, and returns its values if the user sends it.
async fn send(
    editor: &EditorSession,
    message: &str,
    schema: ElicitationSchema,
) -> Option<BTreeMap<String, FormValue>> {
    let scope = acp::ElicitationSessionScope::new(editor.id.clone());
    let form = acp::ElicitationFormMode::new(scope, schema);
    let request = acp::CreateElicitationRequest::new(form, text::printable(message.trim_end()));
    let response: acp::CreateElicitationResponse =
        editor.connection.request("elicitation/create", request).await?;
    let ElicitationAction::Accept(accepted) = response.action else { return None };
    Some(accepted.content.unwrap_or_default())
}

/// Returns options whose values are their indexes, since the real values need not be text.
fn numbered(labels: impl Iterator<Item = String>) -> Vec<EnumOption> {
    let option = |(index, label): (usize, String)| {
        EnumOption::new(index.to_string(), text::printable_line(&label))
    };
    labels.enumerate().map(option).collect()
}

fn schema_of(field: &FormField) -> ElicitationPropertySchema {
    let (title, about) = (text::printable_line(&field.title), text::printable(&field.description));
    let options = |all: &[(String, Value)]| numbered(all.iter().map(|(label, _)| label.clone()));
    let default = field.default.as_ref();
    match &field.input {
        FormInput::Text => {
            let schema = StringPropertySchema::new().title(title).description(about);
            schema.default_value(default.and_then(Value::as_str).map(text::printable)).into()
        }
        FormInput::Number => {
            let schema = acp::NumberPropertySchema::new().title(title).description(about);
            schema.default_value(default.and_then(Value::as_f64)).into()
        }
        FormInput::OneOf(all) => {
            let index = all.iter().position(|(_, value)| Some(value) == default);
            let schema = StringPropertySchema::new().title(title).description(about);
            schema.one_of(options(all)).default_value(index.map(|index| index.to_string())).into()
        }
        FormInput::SomeOf(all) => acp::MultiSelectPropertySchema::titled(options(all))
            .title(title)
            .description(about)
            .into(),
    }
}

/// Converts the editor's value to the server's. An option that was not offered becomes null.
fn value_of(field: &FormField, given: &FormValue) -> Value {
    let option = |all: &[(String, Value)], number: &str| {
        let found = number.parse().ok().and_then(|index: usize| all.get(index));
        found.map_or(Value::Null, |(_, value)| value.clone())
    };
    match (&field.input, given) {
        (FormInput::OneOf(all), FormValue::String(number)) => option(all, number),
        (FormInput::SomeOf(all), FormValue::StringArray(numbers)) => {
            numbers.iter().map(|number| option(all, number)).collect()
        }
        _ => json!(given),
    }
}
