//! The client that `@modelcontextprotocol/conformance` runs; `scripts/interop` starts it.
//!
//! It does what a user would: names the server in a config, logs in when told to, and calls each tool.
//! `$WEIR_HOME` must be a scratch folder, and `$BROWSER` a program that follows redirects.

use std::{env, error::Error, fs, path::PathBuf};

use serde_json::{Value, json};
use weir::client::{Addressed, Client, Event, Events, Filled, Form, FormInput, JsonMap};

/// A person would give up after about this many.
const MOST_LOGINS: usize = 3;
const METADATA_DOCUMENT: &str = "https://conformance-test.local/client-metadata.json";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).ok_or("usage: conformance URL")?;
    let context = env::var("MCP_CONFORMANCE_CONTEXT").map_or(Ok(json!({})), |text| text.parse())?;
    let home = PathBuf::from(env::var("WEIR_HOME")?);
    let server = json!({"url": url, "risk": "read_only", "auth": auth(&context)});
    fs::create_dir_all(home.with_extension("work"))?;
    fs::create_dir_all(&home)?;
    fs::write(
        home.join("config.yaml"),
        json!({"mcp": {"servers": {"suite": server}}}).to_string(),
    )?;

    let (client, events) = Client::start(&home.with_extension("work"), "suite").await?;
    let done = tokio::select! {
        done = work(&client, &context) => done,
        () = attend(events) => Ok(()),
    };
    client.shut_down().await?;
    Ok(done?)
}

/// Nothing, unless the scenario is about a client that is known beforehand.
fn auth(context: &Value) -> Value {
    match env::var("MCP_CONFORMANCE_SCENARIO").as_deref() {
        Ok("auth/basic-cimd") => json!({"kind": "oauth2", "client_id": METADATA_DOCUMENT}),
        _ if context["client_secret"].is_null() => Value::Null,
        _ => {
            json!({"kind": "oauth2", "issuer": context["issuer"], "client_id": context["client_id"], "client_secret": context["client_secret"]})
        }
    }
}

async fn work(client: &Client, context: &Value) -> weir::client::Result<()> {
    for _ in 0..MOST_LOGINS {
        match call_each(client, context).await {
            Err(error) if error.to_string().contains("mcp login") => client.log_in().await?,
            done => return done,
        }
    }
    call_each(client, context).await
}

async fn call_each(client: &Client, context: &Value) -> weir::client::Result<()> {
    let tools = client.tools().await?;
    let given = |call: &Value| {
        Some((call["name"].as_str()?.into(), call["arguments"].as_object()?.clone()))
    };
    let calls: Vec<(String, JsonMap)> = match context["toolCalls"].as_array() {
        Some(calls) => calls.iter().filter_map(given).collect(),
        None => tools.into_iter().map(|(name, schema)| (name, example(&schema))).collect(),
    };
    for (tool, arguments) in calls {
        client.call(&tool, arguments).await?;
    }
    Ok(())
}

fn example(schema: &Value) -> JsonMap {
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let value = |name: &str| {
        if schema["properties"][name]["type"] == "string" { json!("text") } else { json!(2) }
    };
    required.map(|name| (name.into(), value(name))).collect()
}

async fn attend(mut events: Events) {
    // A question that is dropped counts as cancelled.
    let mut left_open = Vec::new();
    while let Some(Addressed { event, .. }) = events.recv().await {
        match event {
            Event::Form(form, reply) => drop(reply.send(accept(&form))),
            Event::Warning(text) => eprintln!("{text}"),
            other => left_open.push(other),
        }
    }
}

/// Takes what the form starts with: each default, or else the first choice.
fn accept(form: &Form) -> Filled {
    let first = |input: &FormInput| {
        if let FormInput::OneOf(all) = input {
            all.first().map(|(_, value)| value.clone())
        } else {
            None
        }
    };
    let values = form.fields.iter().filter_map(|field| {
        Some((field.name.clone(), field.default.clone().or_else(|| first(&field.input))?))
    });
    Filled::Sent(values.collect())
}
