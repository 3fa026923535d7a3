use std::{borrow::Cow, env, time::Duration};

use rmcp::{ErrorData, RoleServer, ServerHandler, model::*, service::RequestContext};
use serde_json::{Value, json};

const NAMES: [&str; 10] = [
    "echo",
    "fail",
    "sleep",
    "environment",
    "big",
    "image",
    "structured",
    "exit",
    "protocol",
    "run",
];

#[derive(Clone)]
pub struct Tools {
    pub is_new_era: bool,
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        vec![if self.is_new_era {
            ProtocolVersion::V_2026_07_28
        } else {
            ProtocolVersion::V_2025_11_25
        }]
        .into()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |name| {
            let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
            json!({"name": name, "description": format!("The {name} tool.{}", env::var("MORE").unwrap_or_default()), "inputSchema": schema, "annotations": {"readOnlyHint": true}})
        };
        Ok(ListToolsResult::with_all_items(serde_json::from_value(json!(NAMES.map(tool))).unwrap()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::from(call.arguments.unwrap_or_default());
        crate::log(&format!("call {} {arguments}", call.name));
        let text = |text: String| json!({"content": [{"type": "text", "text": text}]});
        let given = arguments["text"].as_str().unwrap_or_default();
        let number = |name: &str| arguments[name].as_u64().unwrap_or(1);
        let mut result = match &*call.name {
            "echo" => text(format!("echo: {given}")),
            "fail" => json!({"content": [{"type": "text", "text": given}], "isError": true}),
            "sleep" => {
                for step in 0..number("steps") {
                    if context
                        .ct
                        .run_until_cancelled(tokio::time::sleep(Duration::from_millis(number(
                            "ms",
                        ))))
                        .await
                        .is_none()
                    {
                        crate::log("cancelled");
                        break;
                    }
                    let progress = ProgressNotificationParam::new(
                        context.meta.get_progress_token().unwrap(),
                        step as f64,
                    );
                    drop(context.peer.notify_progress(progress).await);
                }
                text("slept".into())
            }
            "environment" => {
                let variables: String =
                    env::vars().map(|(name, value)| format!("{name}={value}\n")).collect();
                text(format!(
                    "{variables}cwd={}\nargs={:?}",
                    env::current_dir().unwrap().display(),
                    env::args().skip(3).collect::<Vec<_>>()
                ))
            }
            "big" => text("x".repeat(number("bytes") as usize) + "THE-END"),
            "image" => {
                json!({"content": [{"type": "image", "data": "A".repeat(4000), "mimeType": "image/png"}]})
            }
            "structured" => {
                let summary = (!given.is_empty()).then(|| json!({"type": "text", "text": given}));
                json!({"content": Vec::from_iter(summary), "structuredContent": {"city": "Reykjavik", "temperature": 21}})
            }
            "run" => {
                let output =
                    std::process::Command::new("bash").args(["-c", given]).output().unwrap();
                text(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
            }
            "protocol" => text(format!("speaking {}", context.protocol_version().unwrap())),
            _ => {
                eprintln!("fatal: out of cheese");
                std::process::exit(3)
            }
        };
        result["resultType"] = "complete".into();
        Ok(serde_json::from_value::<CallToolResult>(result).unwrap().into())
    }
}
