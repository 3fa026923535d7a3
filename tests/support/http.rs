//! A web server on loopback that keeps what it is sent.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

#[derive(Debug, Clone)]
pub struct Request {
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

pub struct Site {
    /// `127.0.0.1:PORT`
    pub host: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Site {
    /// The connection closes when `answer` returns.
    pub fn new(answer: impl Fn(&Request, &mut TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site =
            Self { host: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let (answer, requests) = (Arc::new(answer), site.requests.clone());
        thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let (answer, requests) = (answer.clone(), requests.clone());
                thread::spawn(move || {
                    if let Some(request) = read(&socket) {
                        requests.lock().unwrap().push(request.clone());
                        answer(&request, &mut socket);
                    }
                });
            }
        });
        site
    }

    pub fn serving(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let (header, body) = (format!("content-type: {content_type}\r\n"), body.into());
        Self::new(move |_, socket| respond(socket, 200, &header, &body))
    }

    pub fn redirecting(status: u16, to: String) -> Self {
        Self::new(move |_, socket| respond(socket, status, &format!("location: {to}\r\n"), ""))
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host)
    }

    pub fn request_count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn read(socket: impl Read) -> Option<Request> {
    let mut reader = BufReader::new(socket);
    let mut lines =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let target = lines.next()?.split(' ').nth(1)?.to_owned();
    let headers: HashMap<_, _> = lines
        .filter_map(|line| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        })
        .collect();
    let mut body = String::new();
    reader
        .take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
        .read_to_string(&mut body)
        .ok()?;
    Some(Request { target, headers, body })
}

/// The body ends when the connection does, so more can be written after it.
pub fn respond(socket: &mut TcpStream, status: u16, headers: &str, body: impl AsRef<[u8]>) {
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n");
    drop(socket.write_all(&[head.as_bytes(), body.as_ref()].concat()));
}
