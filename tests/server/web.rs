use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use futures::{StreamExt, channel::mpsc};
use http_body_util::{BodyExt, Empty, StreamBody, combinators::BoxBody};
use hyper::{
    Method, Request, Response, body::Frame, body::Incoming, server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use rmcp::{
    ServiceExt,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::streamable_http_server::{
        StreamableHttpService, session::local::LocalSessionManager,
    },
};

use crate::tools::Tools;

type Inbox = Arc<Mutex<Option<mpsc::UnboundedSender<ClientJsonRpcMessage>>>>;

/// Prints its port once it listens.
pub async fn serve(tools: Tools, is_sse: bool, port: u16) {
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    println!("{}", listener.local_addr().unwrap().port());
    let for_session = tools.clone();
    let streamable = StreamableHttpService::new(
        move || Ok(for_session.clone()),
        Arc::new(LocalSessionManager::default()),
        Default::default(),
    );
    let inbox = Inbox::default();
    while let Ok((socket, _)) = listener.accept().await {
        socket.set_nodelay(true).unwrap();
        let (streamable, tools, inbox) = (streamable.clone(), tools.clone(), inbox.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            crate::log(&format!(
                "http {} authorization={:?}",
                request.method(),
                request.headers().get("authorization")
            ));
            let (streamable, tools, inbox) = (streamable.clone(), tools.clone(), inbox.clone());
            async move {
                Ok::<_, Infallible>(if is_sse {
                    sse(request, tools, inbox).await
                } else {
                    streamable.handle(request).await
                })
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

/// rmcp has no server for the older transport, so this carries its messages.
async fn sse(
    request: Request<Incoming>,
    tools: Tools,
    inbox: Inbox,
) -> Response<BoxBody<Bytes, Infallible>> {
    if request.method() == Method::POST {
        let Some(inbox) =
            inbox.lock().unwrap().clone().filter(|_| request.uri().path() == "/messages")
        else {
            return Response::builder().status(405).body(Empty::new().boxed()).unwrap();
        };
        inbox
            .unbounded_send(
                serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap(),
            )
            .unwrap();
        return Response::builder().status(202).body(Empty::new().boxed()).unwrap();
    }
    let (to_server, from_client) = mpsc::unbounded();
    let (to_client, from_server) = mpsc::unbounded::<ServerJsonRpcMessage>();
    *inbox.lock().unwrap() = Some(to_server);
    tokio::spawn(
        async move { tools.serve((to_client, from_client)).await.ok()?.waiting().await.ok() },
    );
    let messages = from_server.map(|message| {
        format!("event: message\ndata: {}\n\n", serde_json::to_string(&message).unwrap())
    });
    let events =
        futures::stream::iter(["event: endpoint\ndata: /messages?session=1\n\n".to_owned()])
            .chain(messages);
    let body = StreamBody::new(events.map(|event| Ok(Frame::data(Bytes::from(event)))));
    Response::builder()
        .header("content-type", "text/event-stream")
        .body(BodyExt::boxed(body))
        .unwrap()
}
