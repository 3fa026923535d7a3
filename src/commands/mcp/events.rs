//! `mcp events`: the types of event that a server has, and which of them the config subscribes to.

use serde_json::{Value, json};

use crate::{
    config::ServerConfig,
    error::Result,
    mcp::{EventType, Server},
    render::{Report, Tone},
    text,
};

const MAX_DESCRIPTION_BYTES: usize = 500;

/// Asks `server` for its types of event, and renders them.
pub async fn list(server: &Server) -> Result<Report> {
    let types = server.list_event_types().await?;
    let config = server.config();
    let mut report = Report::default();
    let mut listed = Vec::new();
    for event_type in &types {
        let emitted = emitted_names(&config, event_type);
        report = report.then(describe(event_type, &emitted));
        listed.push(crate::types::merged(json!(event_type), json!({"emit": emitted})));
    }
    if types.is_empty() {
        report = report.text(Tone::Plain, format!("{} has no events.", server.name));
    } else if config.events.is_empty() {
        let entry = "`events: [{name: EVENT, emit: NAME}]`";
        report = report.text(Tone::Faint, format!("To subscribe, add {entry} to the server."));
    }
    for wanted in &config.events {
        if types.iter().all(|event_type| event_type.name != wanted.name) {
            let problem = format!("The config has {}, which the server does not.", wanted.name);
            report = report.text(Tone::Warn, problem);
        }
    }
    if let Some(reason) = server.reason_to_block_events() {
        report = report.text(Tone::Warn, format!("Nothing is subscribed to: {reason}"));
    }
    Ok(report.with_json(listed.into()))
}

/// Returns the names under which the config publishes this type of event.
fn emitted_names<'a>(config: &'a ServerConfig, event_type: &EventType) -> Vec<&'a str> {
    let entries = config.events.iter().filter(|wanted| wanted.name == event_type.name);
    entries.map(|wanted| wanted.emit.as_str()).collect()
}

fn describe(event_type: &EventType, emitted: &[&str]) -> Report {
    let delivery = format!(" · {}", event_type.delivery.join(", "));
    let heading = [(Tone::Strong, &event_type.name), (Tone::Faint, &delivery)];
    let description = text::clip(event_type.description.trim(), MAX_DESCRIPTION_BYTES);
    let rows = [
        ("about", description.replace('\n', " ")),
        ("arguments", fields_of(&event_type.input_schema)),
        ("payload", fields_of(&event_type.payload_schema)),
        ("emit", emitted.join(", ")),
    ];
    Report::default().line(heading).fields(rows.into_iter().filter(|(_, value)| !value.is_empty()))
}

/// Lists an object's fields, as in `repo: string, limit?: integer`.
fn fields_of(schema: &Value) -> String {
    let mut fields = Vec::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let mark = if is_required { "" } else { "?" };
        let kind = field["type"].as_str().map(|kind| format!(": {kind}")).unwrap_or_default();
        fields.push(format!("{name}{mark}{kind}"));
    }
    fields.join(", ")
}
