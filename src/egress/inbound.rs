//! Answering HTTP requests that come to a listener of weir's.

use std::{convert::Infallible, sync::Mutex, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::sync::Locked;

const LONGEST_VISIT: Duration = Duration::from_secs(10);
const MOST_VISITS: usize = 256;

/// One request to a connection. It returns the first value that `answer` gives with a response.
pub async fn answer_until<T, F>(
    listener: &TcpListener,
    answer: impl Fn(Request<Incoming>) -> F,
) -> T
where
    F: Future<Output = (Response<String>, Option<T>)>,
{
    let answer = &answer;
    let visit = |stream| async move {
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
        drop(timeout(LONGEST_VISIT, served).await);
        found.locked().take()
    };
    let mut visits = FuturesUnordered::new();
    loop {
        tokio::select! {
            stream = accept(listener), if visits.len() < MOST_VISITS => visits.push(visit(stream)),
            Some(found) = visits.next() => if let Some(found) = found {
                return found;
            },
        }
    }
}

/// An error here passes, as when weir is out of descriptors.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

pub fn respond(
    status: http::StatusCode,
    media_type: &'static str,
    body: String,
) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(media_type));
    response
}
