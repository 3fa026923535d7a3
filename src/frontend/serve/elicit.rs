//! Turns weir's questions into elicitation forms for an MCP client, and the client's results into
//! answers.

use serde_json::{Value, json};

use crate::{
    protocol::{Answer, Chosen, Event, Filled, PendingQuestion},
    render::describe_question,
    text,
};

/// A question for the MCP client, with the means to answer whoever asked it.
pub struct Elicitation {
    /// The parameters of `elicitation/create`.
    pub form: Value,
    /// Delivers the client's result, or `None` if the client cannot be asked.
    pub deliver: Box<dyn FnOnce(Option<Value>) + Send>,
}

impl Elicitation {
    /// Converts an event that asks something. Returns `None` for any other event.
    pub fn of(event: Event) -> Option<Self> {
        Some(match event {
            Event::Question(PendingQuestion { question, reply }) => {
                // Some clients accept a form with no fields without showing it, so approval needs a
                // field.
                let approve = json!({"type": "boolean", "title": question.title, "default": false});
                let mut fields = json!({"approve": approve});
                if question.takes_reason {
                    fields["reason"] = json!({"type": "string", "title": "if not, why"});
                }
                Self::new(
                    &describe_question(&question).to_string(),
                    object(fields, "approve"),
                    |result| {
                        drop(reply.send(match result.as_ref().map(accepted) {
                            None => Answer::NobodyToAsk,
                            Some(content) if content["approve"] == true => Answer::Once,
                            Some(content) => {
                                Answer::No { reason: non_blank_text(&content["reason"]) }
                            }
                        }));
                    },
                )
            }
            Event::Choice(choice, reply) => {
                let options: String =
                    choice.options.iter().map(|(label, _)| format!("\n- {label}")).collect();
                let schema = object(json!({"answer": {"type": "string"}}), "answer");
                let message = format!("{}: {}{options}", choice.title, choice.message);
                Self::new(&message, schema, |result| {
                    if let Some(answer) =
                        result.and_then(|result| non_blank_text(&accepted(&result)["answer"]))
                    {
                        drop(reply.send(Chosen::Text(answer)));
                    }
                })
            }
            Event::Form(form, reply) => {
                let message = format!("the MCP server {} asks: {}", form.server, form.message);
                Self::new(&message, form.schema.clone(), move |result| {
                    let content = result
                        .filter(|result| result["action"] == "accept")
                        .map(|result| result["content"].as_object().cloned().unwrap_or_default());
                    let valid = content.filter(|content| {
                        let mut fields = form.fields.iter();
                        fields.all(|field| field.check(content.get(&field.name)).is_ok())
                    });
                    drop(reply.send(valid.map_or(Filled::Declined, Filled::Sent)));
                })
            }
            _ => return None,
        })
    }

    fn new(
        message: &str,
        schema: Value,
        settle: impl FnOnce(Option<Value>) + Send + 'static,
    ) -> Self {
        let message = text::printable(message.trim_end());
        let form = json!({"mode": "form", "message": message, "requestedSchema": schema});
        Self { form, deliver: Box::new(settle) }
    }
}

fn object(fields: Value, required: &str) -> Value {
    json!({"type": "object", "properties": fields, "required": [required]})
}

/// Returns what the user filled in, or null if they did not accept the form.
fn accepted(result: &Value) -> &Value {
    if result["action"] == "accept" { &result["content"] } else { &Value::Null }
}

fn non_blank_text(value: &Value) -> Option<String> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty()).map(String::from)
}
