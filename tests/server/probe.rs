//! A small network client, for commands to run where there may be no curl, and the way in to the
//! probes that work on files.

use std::{
    env,
    io::{self, Read, Write},
    net::{TcpListener, TcpStream, ToSocketAddrs},
    os::unix::net::UnixStream,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use url::Url;

pub fn run(args: &[String]) -> io::Result<()> {
    match (args[0].as_str(), args[1].as_str()) {
        ("get", url) => get(url.parse().unwrap(), false).map(|body| println!("{body}")),
        ("tunnel", url) => get(url.parse().unwrap(), true).map(|body| println!("{body}")),
        ("resolve", name) => (name, 80).to_socket_addrs().map(drop),
        ("unix", path) => UnixStream::connect(path)?.write_all(b"out"),
        #[cfg(target_os = "linux")]
        ("abstract", name) => {
            use std::os::{linux::net::SocketAddrExt, unix::net::SocketAddr};
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?.write_all(b"out")
        }
        ("serve", port) => {
            let listener = TcpListener::bind(("127.0.0.1", port.parse().unwrap()))?;
            println!("listening");
            for mut client in listener.incoming().flatten() {
                drop(client.read(&mut [0; 1000]));
                println!("served one");
                client.write_all(b"HTTP/1.0 200 OK\r\n\r\nfrom the job")?;
            }
            Ok(())
        }
        #[cfg(target_os = "linux")]
        ("make-tree", seed) => crate::random_paths::make_random_tree(seed.parse().unwrap()),
        #[cfg(target_os = "linux")]
        ("steps", seed) => {
            crate::random_steps::run(seed.parse().unwrap(), args[2].parse().unwrap())
        }
        #[cfg(target_os = "linux")]
        ("tree", skipped) => crate::tree::print(skipped),
        #[cfg(target_os = "linux")]
        ("race", kind) => crate::races::run(kind, &args[2..]),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

/// Uses `$http_proxy` for every host, even loopback, and follows redirects.
pub fn get(url: Url, tunnels: bool) -> io::Result<String> {
    let authority =
        |url: &Url| format!("{}:{}", url.host_str().unwrap(), url.port_or_known_default().unwrap());
    let proxy: Option<Url> = env::var("http_proxy").ok().map(|proxy| proxy.parse().unwrap());
    let mut stream = TcpStream::connect(authority(proxy.as_ref().unwrap_or(&url)))?;
    let login = |proxy: &Url| {
        let login = BASE64_STANDARD.encode(format!(
            "{}:{}",
            proxy.username(),
            proxy.password().unwrap_or_default()
        ));
        format!("Proxy-Authorization: Basic {login}\r\n")
    };
    let (target, login) = match &proxy {
        Some(proxy) if tunnels => {
            stream.write_all(
                format!("CONNECT {} HTTP/1.1\r\n{}\r\n", authority(&url), login(proxy)).as_bytes(),
            )?;
            let mut answer = [0; 1000];
            let length = stream.read(&mut answer)?;
            if !answer.starts_with(b"HTTP/1.1 200") {
                return Err(io::Error::other(String::from_utf8_lossy(&answer[..length])));
            }
            (url.path(), String::new())
        }
        Some(proxy) => (url.as_str(), login(proxy)),
        None => (url.path(), String::new()),
    };
    stream.write_all(
        format!("GET {target} HTTP/1.1\r\nHost: {}\r\n{login}\r\n", authority(&url)).as_bytes(),
    )?;
    let response = io::read_to_string(stream)?;
    match response.lines().find_map(|line| line.strip_prefix("location: ")) {
        Some(next) => get(next.parse().unwrap(), tunnels),
        None if response.contains(" 200 ") => Ok(response.split_once("\r\n\r\n").unwrap().1.into()),
        None => Err(io::Error::other(response)),
    }
}
