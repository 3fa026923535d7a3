//! Reads and parses the head of an HTTP message, which tells the proxy what a sandboxed process
//! wants.

use std::{collections::HashMap, io};

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::{io::AsyncReadExt, net::TcpStream};
use url::Url;

use crate::types::Host;

const MAX_HEAD_BYTES: usize = 32 << 10;

/// The headers that the proxy drops, or writes itself, instead of passing them on.
const OWN_HEADERS: [&str; 7] = [
    "host",
    "connection",
    "keep-alive",
    "upgrade",
    "content-length",
    "proxy-authorization",
    "proxy-connection",
];

/// What a sandboxed process wants from the proxy.
pub enum ProxyRequest {
    /// A raw connection from a process that does not know about the proxy, and so expects no reply
    /// from it.
    Forward(Host),
    /// A tunnel requested with `CONNECT`.
    Connect(Host),
    /// One request for an `http://` URL.
    Plain { host: Host, method: String, url: Url, headers: ForwardedHeaders },
}

/// The headers of a plain HTTP request, as the proxy passes them on.
pub struct ForwardedHeaders {
    /// The header lines to send, each ending in CRLF.
    pub lines: Vec<u8>,
    pub body_length: u64,
    pub is_chunked: bool,
}

impl ProxyRequest {
    /// Returns the host that the process wants to reach.
    pub fn host(&self) -> &Host {
        let (Self::Forward(host) | Self::Connect(host) | Self::Plain { host, .. }) = self;
        host
    }

    /// Parses a request that a process sent directly to `host`, and that therefore names only a
    /// path.
    pub fn parse_for(host: &Host, head: &[u8]) -> Option<Self> {
        let (method, rest) = head.split_at(head.iter().position(|&byte| byte == b' ')? + 1);
        let origin = format!("http://{}", host.authority());
        let (_, proxy_request) = Self::parse(&[method, origin.as_bytes(), rest].concat())?;
        Some(proxy_request).filter(|proxy_request| proxy_request.host() == host)
    }

    /// Parses a request to the proxy. Returns the proxy password that came with it, if any, and the
    /// request.
    pub fn parse(head: &[u8]) -> Option<(Option<String>, Self)> {
        let mut slots = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut slots);
        request.parse(head).ok()?;
        let mut by_name = HashMap::new();
        let mut lines = Vec::new();
        for header in request.headers.iter() {
            let name = header.name.to_ascii_lowercase();
            if !OWN_HEADERS.contains(&name.as_str()) {
                lines.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
            }
            by_name.insert(name, header.value);
        }
        let password = by_name.get("proxy-authorization").and_then(|value| basic_password(value));
        let method = request.method?.to_owned();
        if method == "CONNECT" {
            return Some((password, Self::Connect(Host::of_authority(request.path?)?)));
        }
        let url = Url::parse(request.path?).ok().filter(|url| {
            url.scheme() == "http" && url.username().is_empty() && url.password().is_none()
        })?;
        let mut body_length = 0;
        if let Some(value) = by_name.get("content-length") {
            body_length = str::from_utf8(value).ok()?.trim().parse().ok()?;
            lines.extend(format!("Content-Length: {body_length}\r\n").bytes());
        }
        let is_chunked = by_name.contains_key("transfer-encoding");
        let headers = ForwardedHeaders { lines, body_length, is_chunked };
        Some((password, Self::Plain { host: Host::of(&url)?, method, url, headers }))
    }
}

/// Returns the password in a header value of the form `Basic BASE64`.
fn basic_password(value: &[u8]) -> Option<String> {
    let login = BASE64_STANDARD.decode(value.get("Basic ".len()..)?).ok()?;
    Some(str::from_utf8(&login).ok()?.split_once(':')?.1.to_owned())
}

/// Reads up to the empty line that ends a head, and not a byte more, since what follows belongs to
/// the tunnel.
pub(super) async fn read_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let mut buffer = [0; 4096];
    while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") {
        let waiting = stream.peek(&mut buffer).await?;
        if waiting == 0 || head.len() > MAX_HEAD_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let line = memchr::memchr(b'\n', &buffer[..waiting]).map_or(waiting, |feed| feed + 1);
        stream.read_exact(&mut buffer[..line]).await?;
        head.extend_from_slice(&buffer[..line]);
    }
    Ok(head)
}

/// Parses arbitrary text as a request, for the fuzzer.
#[cfg(any(test, fuzzing))]
pub fn fuzz(head: &str) {
    ProxyRequest::parse(head.as_bytes());
}
