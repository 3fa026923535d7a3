//! As much of `ollama serve` as one answer needs.

use std::{
    io::{Read, Write},
    net::TcpListener,
};

pub fn serve() {
    let listener = TcpListener::bind(std::env::var("OLLAMA_HOST").unwrap()).unwrap();
    for mut client in listener.incoming().flatten() {
        drop(client.read(&mut [0; 1 << 16]));
        let body =
            r#"{"models": [{"name": "one"}], "message": {"content": "served"}, "done": true}"#;
        drop(write!(
            client,
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        ));
        drop(client.read_to_end(&mut Vec::new()));
    }
}
