use std::{io::stdin, process::Command, thread};

use serde_json::{Value, json};

pub fn serve(fault: &str) {
    match fault {
        "crash" => {
            eprintln!("starting\nerror: DATABASE is not reachable");
            std::process::exit(7);
        }
        "silent" => loop {
            thread::park();
        },
        "flood" => {
            for line in 0..20_000 {
                eprintln!("{line} {}", "noise ".repeat(20));
            }
        }
        "babble" => loop {
            println!(
                "{}",
                json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "noise ".repeat(200)}})
            );
            thread::sleep(std::time::Duration::from_millis(1));
        },
        "launcher" => {
            let stubborn = "trap '' TERM HUP; echo pid $$ >> \"$SERVER_LOG\"; echo stubborn >> \"$SERVER_LOG\"; exec sleep 600";
            let mut child = Command::new("sh").args(["-c", stubborn]).spawn().unwrap();
            thread::spawn(move || child.wait());
        }
        _ => {}
    }
    for line in stdin().lines() {
        let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
        if fault == "noisy" {
            println!("INFO got a request\n{{\"level\": \"debug\"}}\n");
        }
        let params = &request["params"];
        let result = match request["method"].as_str() {
            Some("initialize") => {
                json!({"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}})
            }
            Some("tools/list") => {
                list(fault, params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap()))
            }
            Some("tools/call") if fault == "dies" => std::process::exit(4),
            Some("tools/call") if fault == "hangs" => continue,
            Some("tools/call") => {
                json!({"content": [{"type": "text", "text": format!("ran {}", params["name"].as_str().unwrap())}]})
            }
            // As some old servers do, it dies of a request that it does not know.
            Some(_) if !request["id"].is_null() => std::process::exit(1),
            _ => continue,
        };
        println!("{}", json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
    }
}

fn list(fault: &str, page: usize) -> Value {
    let tool = |name: &str| json!({"name": name, "inputSchema": {"type": "object"}});
    match fault {
        "paged" => {
            json!({"tools": [tool(&format!("page{page}"))], "nextCursor": (page < 2).then(|| (page + 1).to_string())})
        }
        "thousands" => {
            json!({"tools": (0..5001).map(|n| tool(&format!("t{n}"))).collect::<Vec<_>>()})
        }
        "stuck" => json!({"tools": [tool("only")], "nextCursor": "1"}),
        "endless" => json!({"tools": [], "nextCursor": (page + 1).to_string()}),
        "names" => {
            json!({"tools": [tool("a.b"), tool("a/b"), tool("a_b"), tool(&"long".repeat(30))]})
        }
        "schemas" => json!({"tools": [
            {"name": "empty", "inputSchema": {}},
            {"name": "missing"},
            {"name": "union", "inputSchema": {"anyOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {"type": "string"}}}]}},
            {"name": "recursive", "inputSchema": {"type": "object", "properties": {"child": {"$ref": "#"}}}},
            {"name": "huge", "description": "x".repeat(300_000)},
            {"description": "it has no name"},
            {"name": "scalar", "inputSchema": {"type": "string"}},
        ]}),
        _ => json!({"tools": [tool("work")]}),
    }
}
