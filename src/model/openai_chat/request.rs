//! The body of a request. It borrows the conversation, which is written out once and never copied.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    config::ModelName,
    event::{Arguments, Image, JsonMap, Message, ToolCall, ToolSpec},
    model::Request,
};

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    stream_options: StreamOptions,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<&'static str>,
    messages: Vec<WireMessage<'a>>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: &'a ToolSpec,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum WireMessage<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Cow<'a, str>,
    },
    #[serde(rename = "user")]
    Images {
        content: Vec<Value>,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<WireCall<'a>>,
        #[serde(flatten)]
        opaque: Option<&'a JsonMap>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct WireCall<'a> {
    id: &'a str,
    function: Function<'a>,
    #[serde(flatten)]
    opaque: Option<&'a JsonMap>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: String,
}

pub fn encode(model: &ModelName, request: &Request<'_>) -> Vec<u8> {
    let full_name = model.to_string();
    // Only a user's message can hold images, and none may stand between the results of one step.
    let steps = request
        .messages
        .chunk_by(|a, b| matches!((a, b), (Message::Result { .. }, Message::Result { .. })));
    let conversation = steps.flat_map(|step| {
        let texts = step.iter().map(|message| wire_message(*message, &full_name));
        texts.chain(images(step.iter().flat_map(Message::images)))
    });
    let body = Body {
        model: &model.model,
        stream: true,
        stream_options: StreamOptions { include_usage: true },
        tools: request.tools.iter().map(|&function| Tool { function }).collect(),
        tool_choice: (!request.may_call).then_some("none"),
        messages: [WireMessage::System { content: request.system }]
            .into_iter()
            .chain(conversation)
            .collect(),
    };
    serde_json::to_vec(&body).expect("the body has only string keys")
}

fn images<'a>(images: impl Iterator<Item = &'a Image>) -> Option<WireMessage<'a>> {
    let label = json!({"type": "text", "text": "[The images that are named above.]"});
    let parts = images.map(|image| json!({"type": "image_url", "image_url": {"url": image.url()}}));
    let content: Vec<Value> = [label].into_iter().chain(parts).collect();
    (content.len() > 1).then_some(WireMessage::Images { content })
}

fn wire_message<'a>(message: Message<'a>, model: &str) -> WireMessage<'a> {
    match message {
        Message::User { text, attachment: None, .. } => WireMessage::User { content: text.into() },
        Message::User { text, attachment: Some(attached), .. } => WireMessage::User {
            content: format!("{text}\n\n{attached}").trim_start().to_owned().into(),
        },
        Message::Assistant(reply) => {
            let is_same_model = reply.model == model;
            WireMessage::Assistant {
                content: (!reply.text.is_empty()).then_some(&reply.text),
                tool_calls: reply.calls.iter().map(|call| wire_call(call, is_same_model)).collect(),
                opaque: is_same_model.then_some(&reply.opaque),
            }
        }
        Message::Result { call_id, content, .. } => {
            WireMessage::Tool { tool_call_id: call_id, content }
        }
    }
}

fn wire_call(call: &ToolCall, is_same_model: bool) -> WireCall<'_> {
    let arguments = match &call.arguments {
        Arguments::Valid(arguments) => {
            serde_json::to_string(arguments).expect("JSON has only string keys")
        }
        // Servers parse the history, and would refuse every later request.
        Arguments::Broken { .. } => "{}".into(),
    };
    WireCall {
        id: &call.id,
        function: Function { name: &call.name, arguments },
        opaque: is_same_model.then_some(&call.opaque),
    }
}
