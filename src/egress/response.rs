//! A response whose body is counted, bounded, and cut when the policy closes the boundary.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{StatusCode, header};
use sse_stream::{Sse, SseStream};
use url::Url;

use super::{Boundary, Error, Failure, failure_of, ledger::Meter};
use crate::{text, types::Host};

const EXCERPT_BYTES: usize = 4096;

pub type Events = BoxStream<'static, Result<Sse, Error>>;

pub struct Response {
    inner: reqwest::Response,
    meter: Meter,
    boundary: Boundary,
    /// How long the next chunk may take, and how long each one after it.
    patience: (Duration, Duration),
}

impl Response {
    pub(super) fn new(inner: reqwest::Response, meter: Meter, boundary: Boundary) -> Self {
        Self { inner, meter, boundary, patience: (Duration::MAX, Duration::MAX) }
    }

    pub fn with_patience(self, first_chunk: Duration, later_chunks: Duration) -> Self {
        Self { patience: (first_chunk, later_chunks), ..self }
    }

    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    pub fn host(&self) -> &Host {
        &self.boundary.host
    }

    pub fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    pub fn headers(&self, name: header::HeaderName) -> impl Iterator<Item = &str> {
        self.inner.headers().get_all(name).into_iter().filter_map(|value| value.to_str().ok())
    }

    /// The content type in lower case, without its parameters.
    pub fn media_type(&self) -> String {
        let content_type = self.header(header::CONTENT_TYPE).unwrap_or_default();
        content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    }

    pub fn is_event_stream(&self) -> bool {
        self.media_type() == "text/event-stream"
    }

    pub fn redirect(&self) -> Option<Url> {
        let location = self.header(header::LOCATION).filter(|_| self.status().is_redirection())?;
        self.inner.url().join(location).ok()
    }

    /// One that keeps the method and the origin.
    pub fn redirect_within_origin(&self) -> Option<Url> {
        let keeps_method = matches!(
            self.status(),
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
        );
        self.redirect().filter(|next| keeps_method && next.origin() == self.inner.url().origin())
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let limit = std::mem::replace(&mut self.patience.0, self.patience.1);
        let host = || self.boundary.host.clone();
        let chunk = tokio::select! {
            biased;
            error = self.boundary.closed() => {
                self.meter.cut_off();
                return Err(error);
            }
            chunk = tokio::time::timeout(limit, self.inner.chunk()) => chunk,
        };
        let chunk = chunk.map_err(|_| Error::Silent { host: host(), limit })?;
        let chunk =
            chunk.map_err(|error| Error::Broken { host: host(), source: failure_of(error) })?;
        Ok(chunk.inspect(|chunk| self.meter.received(chunk.len())))
    }

    pub async fn bytes(mut self, limit: usize) -> Result<Vec<u8>, Error> {
        let too_large = Error::TooLarge { host: self.host().clone(), limit };
        if self.inner.content_length().is_some_and(|length| length > limit as u64) {
            return Err(too_large);
        }
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > limit {
                return Err(too_large);
            }
        }
        Ok(body)
    }

    /// The start of the body, to explain a failure.
    pub async fn excerpt(mut self) -> String {
        let mut body = Vec::new();
        while body.len() < EXCERPT_BYTES
            && let Ok(Some(chunk)) = self.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        text::clip(text::decode(&body).trim(), EXCERPT_BYTES).into_owned()
    }

    /// Lines of at most `limit` bytes, each as the data of an event.
    pub fn lines(self, limit: usize) -> Events {
        let next = move |(mut response, mut pending): (Self, bytes::BytesMut)| async move {
            let mut searched = 0;
            let length = loop {
                if let Some(at) = pending[searched..].iter().position(|&byte| byte == b'\n') {
                    break searched + at + 1;
                }
                searched = pending.len();
                match response.chunk().await? {
                    _ if searched > limit => {
                        return Err(Error::TooLarge { host: response.host().clone(), limit });
                    }
                    Some(chunk) => pending.extend_from_slice(&chunk),
                    None if pending.is_empty() => return Ok(None),
                    None => break searched,
                }
            };
            let line = Sse::default().data(String::from_utf8_lossy(&pending.split_to(length)));
            Ok(Some((line, (response, pending))))
        };
        futures::stream::try_unfold((self, bytes::BytesMut::new()), next).boxed()
    }

    /// Server-sent events, each of at most `limit` bytes.
    pub fn events(self, limit: usize) -> Events {
        let host = self.host().clone();
        let since_last_event = Arc::new(AtomicUsize::new(0));
        let chunks = futures::stream::try_unfold(
            (self, since_last_event.clone()),
            move |(mut response, pending)| async move {
                let Some(chunk) = response.chunk().await? else { return Ok(None) };
                if pending.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len() > limit {
                    return Err(Error::TooLarge { host: response.host().clone(), limit });
                }
                Ok(Some((chunk, (response, pending))))
            },
        );
        SseStream::from_bytes_stream(chunks)
            .inspect_ok(move |_| since_last_event.store(0, Ordering::Relaxed))
            .map_err(move |error| match &error {
                sse_stream::Error::Body(body) if let Some(error) = body.downcast_ref::<Error>() => {
                    error.clone()
                }
                _ => {
                    let problem = Failure::failed(format!("it is not an event stream ({error})"));
                    Error::Broken { host: host.clone(), source: problem.restating(error) }
                }
            })
            .boxed()
    }
}
