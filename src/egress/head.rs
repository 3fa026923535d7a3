//! The head of an HTTP message that the proxy reads: what a confined process wants.

use std::{collections::HashMap, io};

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::{io::AsyncReadExt, net::TcpStream};
use url::Url;

use crate::types::Host;

const LONGEST_HEAD: usize = 32 << 10;

pub enum ProxyRequest {
    Forward(Host),
    Connect(Host),
    Plain { host: Host, method: String, url: Url, headers: Headers },
}

pub struct Headers {
    /// Those that are passed on.
    pub lines: Vec<u8>,
    pub body_length: u64,
    pub is_chunked: bool,
}

impl ProxyRequest {
    pub fn host(&self) -> &Host {
        let (Self::Forward(host) | Self::Connect(host) | Self::Plain { host, .. }) = self;
        host
    }

    /// A request that a process has sent straight to `host`, and that so names only a path.
    pub fn parse_for(host: &Host, head: &[u8]) -> Option<Self> {
        let (method, rest) = head.split_at(head.iter().position(|&byte| byte == b' ')? + 1);
        let origin = format!("http://{}", host.authority());
        let (_, proxy_request) = Self::parse(&[method, origin.as_bytes(), rest].concat())?;
        Some(proxy_request).filter(|proxy_request| proxy_request.host() == host)
    }

    /// With the password that came with it.
    pub fn parse(head: &[u8]) -> Option<(Option<String>, Self)> {
        let mut slots = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut slots);
        request.parse(head).ok()?;
        let named: HashMap<String, &[u8]> = request
            .headers
            .iter()
            .map(|header| (header.name.to_ascii_lowercase(), header.value))
            .collect();
        let login = named
            .get("proxy-authorization")
            .and_then(|value| BASE64_STANDARD.decode(value.get("Basic ".len()..)?).ok());
        let password = login
            .and_then(|login| Some(String::from_utf8(login).ok()?.split_once(':')?.1.to_owned()));
        let (method, target) = (request.method?, request.path?);
        if method == "CONNECT" {
            return Some((password, Self::Connect(Host::of_authority(target)?)));
        }
        let url = Url::parse(target).ok().filter(|url| {
            url.scheme() == "http" && url.username().is_empty() && url.password().is_none()
        })?;
        let body_length = named
            .get("content-length")
            .map_or(Some(0), |value| str::from_utf8(value).ok()?.trim().parse().ok())?;
        let is_ours = |name: &str| {
            [
                "host",
                "connection",
                "keep-alive",
                "upgrade",
                "content-length",
                "proxy-authorization",
                "proxy-connection",
            ]
            .contains(&&*name.to_ascii_lowercase())
        };
        let passed = request.headers.iter().filter(|header| !is_ours(header.name));
        let mut lines: Vec<u8> = passed
            .flat_map(|header| [header.name.as_bytes(), b": ", header.value, b"\r\n"].concat())
            .collect();
        lines.extend(
            named
                .get("content-length")
                .map(|_| format!("Content-Length: {body_length}\r\n"))
                .unwrap_or_default()
                .bytes(),
        );
        Some((
            password,
            Self::Plain {
                host: Host::of(&url)?,
                method: method.into(),
                url,
                headers: Headers {
                    lines,
                    body_length,
                    is_chunked: named.contains_key("transfer-encoding"),
                },
            },
        ))
    }
}

/// Up to the empty line, and not a byte more: what follows belongs to the tunnel.
pub(super) async fn read_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let mut buffer = [0; 4096];
    while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") {
        let waiting = stream.peek(&mut buffer).await?;
        if waiting == 0 || head.len() > LONGEST_HEAD {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let line = buffer[..waiting]
            .iter()
            .position(|&byte| byte == b'\n')
            .map_or(waiting, |feed| feed + 1);
        stream.read_exact(&mut buffer[..line]).await?;
        head.extend_from_slice(&buffer[..line]);
    }
    Ok(head)
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(head: &str) {
    ProxyRequest::parse(head.as_bytes());
}
