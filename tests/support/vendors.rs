//! Stands in for the vendors' hosts: a proxy on loopback that answers each HTTPS request itself,
//! with a certificate that only this test's weir trusts. It connects to nothing.

use std::{
    io::Write,
    sync::{Arc, Mutex},
};

use rustls::{
    ServerConfig, ServerConnection, Stream,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};

use super::{
    World,
    http::{self, Request, Site},
    world::Run,
};

const HOSTS: [&str; 9] = [
    "api.anthropic.com",
    "api.openai.com",
    "auth.openai.com",
    "mine.openai.azure.com",
    "bedrock-mantle.eu-west-1.api.aws",
    "bedrock-mantle.us-west-2.api.aws",
    "aiplatform.googleapis.com",
    "aiplatform.eu.rep.googleapis.com",
    "us-east5-aiplatform.googleapis.com",
];

pub struct Vendors {
    pub proxy: Site,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Vendors {
    /// Empties the world's config, and sends all its HTTPS requests to `answer`.
    pub fn new(
        world: &mut World,
        answer: impl Fn(&Request) -> (u16, String) + Send + Sync + 'static,
    ) -> Self {
        let tls = Arc::new(make_certificate(world));
        let requests = Arc::new(Mutex::new(Vec::new()));
        let received = requests.clone();
        let proxy = Site::new(move |_connect, socket| {
            drop(socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n"));
            let mut connection = ServerConnection::new(tls.clone()).unwrap();
            let mut stream = Stream::new(&mut connection, socket);
            let Some(request) = http::read(&mut stream) else { return };
            received.lock().unwrap().push(request.clone());
            let (status, body) = answer(&request);
            let length = body.len();
            let head =
                format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n");
            drop(stream.write_all(format!("{head}\r\n{body}").as_bytes()));
            drop(stream.flush());
        });
        world.env.push(("HTTPS_PROXY".into(), proxy.url("")));
        world.env.push(("SSL_CERT_FILE".into(), format!("{}/vendors.crt", world.top.display())));
        world.write("../weir/config.yaml", "");
        Self { proxy, requests }
    }

    /// Every host answers every request with "done".
    pub fn answering(world: &mut World) -> Self {
        Self::new(world, |request| (200, reply_to(request, "done")))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn last(&self) -> Request {
        self.requests().pop().expect("no vendor got a request")
    }
}

impl Request {
    pub fn address(&self) -> String {
        format!("{}{}", self.headers["host"], self.target)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn json(&self) -> Value {
        self.body.parse().unwrap()
    }
}

/// Returns a streamed reply, in the protocol that the request's path belongs to.
pub fn reply_to(request: &Request, text: &str) -> String {
    let events = if request.target.ends_with("/responses") {
        let content = json!([{"type": "output_text", "text": text}]);
        let item = json!({"type": "message", "role": "assistant", "content": content});
        vec![
            json!({"type": "response.output_text.delta", "delta": text}),
            json!({"type": "response.output_item.done", "item": item}),
            json!({"type": "response.completed", "response": {"status": "completed"}}),
        ]
    } else {
        let block = json!({"type": "text", "text": text});
        vec![
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
            json!({"type": "message_stop"}),
        ]
    };
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn make_certificate(world: &World) -> ServerConfig {
    let names = HOSTS.map(|host| format!("DNS:{host}")).join(",");
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=vendors \
         -keyout ../vendors.key -out ../vendors.crt -addext subjectAltName={names} \
         -addext basicConstraints=critical,CA:FALSE"
    );
    let arguments = Vec::from_iter(arguments.split_whitespace());
    Run::from(world.program("openssl", &arguments).output().unwrap()).exits(0);
    let certificate = CertificateDer::from_pem_file(world.top.join("vendors.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(world.top.join("vendors.key")).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    builder.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap()
}
