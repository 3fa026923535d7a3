//! A server whose replies are given as text, so that they need not be valid.

use serde_json::{Value, json};

/// Returns the reply to `request`. `replies` maps a method, or a tool's name, to its text. In that
/// text, `$ID` stands for the request's id and `¿` for a byte that is not UTF-8.
pub fn answer(replies: &Value, request: &str) -> Option<Vec<u8>> {
    let request: Value = serde_json::from_str(request).ok()?;
    let method = request["method"].as_str()?;
    let id = &request["id"];
    if let Some(reply) = replies[request["params"]["name"].as_str().unwrap_or(method)].as_str() {
        let reply = reply.replace("$ID", &id.to_string());
        return Some(Vec::from_iter(reply.split('¿').map(str::as_bytes)).join(&0xff));
    }
    let mut reply = json!({"jsonrpc": "2.0", "id": request.get("id")?});
    match method {
        "initialize" => {
            reply["result"] = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "literal", "version": "1"}})
        }
        "tools/list" => {
            let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
            reply["result"] =
                json!({"tools": Value::from_iter(replies.as_object()?.keys().map(tool))})
        }
        _ => reply["error"] = json!({"code": -32601, "message": "no such method"}),
    }
    Some(reply.to_string().into())
}
