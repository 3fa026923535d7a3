//! Answers HTTP requests that arrive at one of weir's own listeners.

use std::{convert::Infallible, sync::Mutex, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::sync::Locked;

const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 256;

/// Serves one request on each connection, until `answer` gives a value along with its response.
/// Returns that value.
pub async fn answer_until<T, F>(
    listener: &TcpListener,
    answer: impl Fn(Request<Incoming>) -> F,
) -> T
where
    F: Future<Output = (Response<String>, Option<T>)>,
{
    let answer = &answer;
    let serve = |stream| async move {
        let found = &Mutex::new(None);
        let service = service_fn(|request| async move {
            let (response, value) = answer(request).await;
            *found.locked() = value;
            Ok::<_, Infallible>(response)
        });
        let served = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        drop(timeout(CONNECTION_TIMEOUT, served).await);
        found.locked().take()
    };
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            stream = accept(listener), if connections.len() < MAX_CONNECTIONS => {
                connections.push(serve(stream));
            }
            Some(found) = connections.next() => if let Some(found) = found {
                return found;
            },
        }
    }
}

/// Returns the next connection. It retries after an error, since errors such as running out of
/// descriptors are temporary.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Builds a response with this status, content type and body.
pub fn respond(status: StatusCode, media_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}
