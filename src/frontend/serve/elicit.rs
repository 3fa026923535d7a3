//! weir's questions as forms for an MCP client, and its answers as weir's.

use serde_json::{Value, json};

use crate::{
    protocol::{Answer, Chosen, Event, Filled, Pending},
    render::described,
    text,
};

pub struct Elicitation {
    /// The parameters of `elicitation/create`.
    pub form: Value,
    /// Takes the client's result, or `None` if it could not ask.
    pub settle: Box<dyn FnOnce(Option<Value>) + Send>,
}

impl Elicitation {
    /// For an event that asks something.
    pub fn of(event: Event) -> Option<Self> {
        Some(match event {
            Event::Question(Pending { question, reply }) => {
                // Some clients accept a form with no fields unseen, so a yes has to be spelt out.
                let mut fields = json!({"approve": {"type": "boolean", "title": question.title, "default": false}});
                if question.takes_reason {
                    fields["reason"] = json!({"type": "string", "title": "if not, why"});
                }
                Self::new(&described(&question).to_string(), object(fields, "approve"), |result| {
                    let answer =
                        result.map_or(Answer::NobodyToAsk, |result| match accepted(&result) {
                            content if content["approve"] == true => Answer::Once,
                            content => Answer::No { reason: said(&content["reason"]) },
                        });
                    drop(reply.send(answer));
                })
            }
            Event::Choice(choice, reply) => {
                let options: String =
                    choice.options.iter().map(|(label, _)| format!("\n- {label}")).collect();
                let schema = object(json!({"answer": {"type": "string"}}), "answer");
                Self::new(
                    &format!("{}: {}{options}", choice.title, choice.message),
                    schema,
                    |result| {
                        let answer = result.and_then(|result| said(&accepted(&result)["answer"]));
                        answer.map(|answer| reply.send(Chosen::Text(answer)));
                    },
                )
            }
            Event::Form(form, reply) => {
                let message = format!("the MCP server {} asks: {}", form.server, form.message);
                Self::new(&message, form.schema.clone(), move |result| {
                    let content = result
                        .filter(|result| result["action"] == "accept")
                        .map(|result| result["content"].as_object().cloned().unwrap_or_default());
                    let fitting = content.filter(|content| {
                        form.fields
                            .iter()
                            .all(|field| field.check(content.get(&field.name)).is_ok())
                    });
                    drop(reply.send(fitting.map_or(Filled::Declined, Filled::Sent)));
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
        let form = json!({"mode": "form", "message": text::printable(message.trim_end()), "requestedSchema": schema});
        Self { form, settle: Box::new(settle) }
    }
}

fn object(fields: Value, required: &str) -> Value {
    json!({"type": "object", "properties": fields, "required": [required]})
}

fn accepted(result: &Value) -> &Value {
    if result["action"] == "accept" { &result["content"] } else { &Value::Null }
}

fn said(value: &Value) -> Option<String> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty()).map(String::from)
}
