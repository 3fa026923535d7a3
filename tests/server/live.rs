//! A stdio server whose lists are a JSON file, and that gives notice when the file changes.

use std::{
    fs,
    io::stdin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUg==";

static IS_SUBSCRIBED: AtomicBool = AtomicBool::new(false);

pub fn serve(path: &str) {
    let read = |path: &str| serde_json::from_slice::<Value>(&fs::read(path).ok()?).ok();
    let Some(first) = read(path) else { std::process::exit(9) };
    let (watched, mut last) = (path.to_owned(), first.clone());
    thread::spawn(move || {
        loop {
            thread::sleep(Duration::from_millis(20));
            if let Some(now) = read(&watched).filter(|now| *now != last) {
                if let Some(uri) = now["updated"].get(0).filter(|_| IS_SUBSCRIBED.load(Relaxed)) {
                    send(
                        json!({"method": "notifications/resources/updated", "params": {"uri": uri}}),
                    );
                }
                last = now;
                send(json!({"method": "notifications/tools/list_changed"}));
            }
        }
    });
    let (mut has_roots, mut waiting) = (false, Vec::new());
    while let Some(request) = receive() {
        let (id, params, lists) =
            (&request["id"], &request["params"], read(path).unwrap_or_default());
        crate::log(&format!("{} {params}", request["method"].as_str().unwrap_or_default()));
        let text = |text: String| json!({"content": [{"type": "text", "text": text}]});
        let result = match (request["method"].as_str(), params["name"].as_str()) {
            _ if id.is_null() => continue,
            (Some("initialize"), _) => {
                has_roots = params["capabilities"]["roots"].is_object();
                let lists = ["tools", "prompts", "resources"]
                    .into_iter()
                    .filter(|list| first[list].is_array());
                let capabilities: Value = lists
                    .map(|list| (list, json!({"listChanged": true, "subscribe": true})))
                    .collect();
                json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": {"name": "live", "version": "1"}, "instructions": first["instructions"]})
            }
            (Some(method), _)
                if let Some(list @ ("tools" | "prompts" | "resources")) =
                    method.strip_suffix("/list") =>
            {
                json!({list: lists[list]})
            }
            (Some("resources/subscribe"), _) => {
                IS_SUBSCRIBED.store(true, Relaxed);
                json!({})
            }
            (Some("resources/read"), _)
                if let Some(text) = lists["texts"].get(params["uri"].as_str().unwrap()) =>
            {
                json!({"contents": [{"uri": params["uri"], "text": text}]})
            }
            (Some("resources/read"), _) => {
                json!({"contents": [{"uri": params["uri"], "text": format!("content of {}", params["uri"].as_str().unwrap())}]})
            }
            (Some("prompts/get"), Some(name)) => {
                json!({"messages": [{"role": "user", "content": {"type": "text", "text": format!("do {name} with {}", params["arguments"])}}]})
            }
            (Some("tools/call"), Some("form")) => {
                text(ask("elicitation/create", &lists["form"]).to_string())
            }
            (Some("tools/call"), Some("form_later")) if params["inputResponses"].is_null() => {
                json!({"resultType": "input_required", "requestState": "s1", "inputRequests": {"q": {"method": "elicitation/create", "params": lists["form"]}}})
            }
            (Some("tools/call"), Some("form_later")) => {
                text(format!("{} {}", params["requestState"], params["inputResponses"]))
            }
            (Some("tools/call"), Some("roots")) if has_roots => {
                text(ask("roots/list", &json!({})).to_string())
            }
            (Some("tools/call"), Some("picture")) => {
                json!({"content": [{"type": "image", "data": PIXEL, "mimeType": "image/png"}]})
            }
            (Some("tools/call"), Some("shaped")) => {
                json!({"content": [], "structuredContent": params["arguments"]})
            }
            (Some("tools/call"), Some("exit")) => std::process::exit(3),
            // Reports its progress, and answers only once a second call has come.
            (Some("tools/call"), Some("meet")) => {
                let token = &params["_meta"]["progressToken"];
                send(
                    json!({"method": "notifications/progress", "params": {"progressToken": token, "progress": 1, "total": 2, "message": "half way"}}),
                );
                waiting.push(id.clone());
                if waiting.len() == 2 {
                    for id in waiting.drain(..).rev() {
                        send(json!({"id": id, "result": text(format!("met {id}"))}));
                    }
                }
                continue;
            }
            (Some("tools/call"), Some(name)) => {
                text(format!("ran {name} with {}", params["arguments"]))
            }
            _ => {
                send(json!({"id": id, "error": {"code": -32601, "message": "no such method"}}));
                continue;
            }
        };
        send(json!({"id": id, "result": result}));
    }
}

fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    println!("{message}");
}

fn receive() -> Option<Value> {
    serde_json::from_str(&stdin().lines().next()?.ok()?).ok()
}

fn ask(method: &str, params: &Value) -> Value {
    send(json!({"id": "asked", "method": method, "params": params}));
    let answer = std::iter::from_fn(receive).find(|message| message["id"] == "asked").unwrap();
    answer.get("result").unwrap_or(&answer["error"]).clone()
}
