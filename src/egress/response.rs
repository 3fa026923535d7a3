//! Reads a response's body, counting its bytes, limiting its size and stopping if the policy blocks
//! the host.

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

use super::{ConnectionPolicy, EgressError, error_without_url, ledger::TrafficMeter};
use crate::{error, text, types::Host};

const EXCERPT_BYTES: usize = 4096;

/// A response's body as a stream of server-sent events.
pub type ResponseEvents = BoxStream<'static, Result<Sse, EgressError>>;

/// An HTTP response whose body has yet to be read.
///
/// Reading it counts the bytes in the ledger, and fails as soon as the policy blocks the host.
pub struct EgressResponse {
    inner: reqwest::Response,
    meter: TrafficMeter,
    policy: ConnectionPolicy,
    /// How long the next chunk may take, and how long each one after it may take.
    timeouts: (Duration, Duration),
}

impl EgressResponse {
    /// Wraps a response, with no timeouts.
    pub(super) fn new(
        inner: reqwest::Response,
        meter: TrafficMeter,
        policy: ConnectionPolicy,
    ) -> Self {
        Self { inner, meter, policy, timeouts: (Duration::MAX, Duration::MAX) }
    }

    /// Sets how long to wait for the first chunk of the body, and for each later one.
    pub fn with_timeouts(self, first_chunk: Duration, later_chunks: Duration) -> Self {
        Self { timeouts: (first_chunk, later_chunks), ..self }
    }

    /// Returns the HTTP status.
    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    /// Returns the host that the ledger records for this response.
    pub fn host(&self) -> &Host {
        &self.policy.host
    }

    /// Returns the first value of a header, if it is text.
    pub fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    /// Returns every value of a header that is text.
    pub fn headers(&self, name: header::HeaderName) -> impl Iterator<Item = &str> {
        self.inner.headers().get_all(name).into_iter().filter_map(|value| value.to_str().ok())
    }

    /// Returns the content type in lower case, without its parameters.
    pub fn media_type(&self) -> String {
        let content_type = self.header(header::CONTENT_TYPE).unwrap_or_default();
        content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    }

    /// Whether the body consists of server-sent events.
    pub fn is_event_stream(&self) -> bool {
        self.media_type() == "text/event-stream"
    }

    /// Returns the URL that the response redirects to, if any.
    pub fn redirect(&self) -> Option<Url> {
        let location = self.header(header::LOCATION).filter(|_| self.status().is_redirection())?;
        self.inner.url().join(location).ok()
    }

    /// Returns the URL that the response redirects to, if the redirect keeps the method and the
    /// origin.
    pub fn redirect_within_origin(&self) -> Option<Url> {
        let codes = [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT];
        let keeps_method = codes.contains(&self.status());
        self.redirect().filter(|next| keeps_method && next.origin() == self.inner.url().origin())
    }

    /// Reads the next chunk of the body, or returns `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, EgressError> {
        let limit = std::mem::replace(&mut self.timeouts.0, self.timeouts.1);
        let host = || self.policy.host.clone();
        let chunk = tokio::select! {
            biased;
            error = self.policy.until_blocked() => {
                self.meter.record_cut_off();
                return Err(error);
            }
            chunk = tokio::time::timeout(limit, self.inner.chunk()) => chunk,
        };
        let chunk = chunk.map_err(|_| EgressError::Silent { host: host(), limit })?;
        let chunk = chunk.map_err(|error| EgressError::Broken {
            host: host(),
            source: error_without_url(error),
        })?;
        if let Some(chunk) = &chunk {
            self.meter.add_received(chunk.len());
        }
        Ok(chunk)
    }

    /// Reads the whole body, and fails if it has more than `limit` bytes.
    pub async fn bytes(mut self, limit: usize) -> Result<Vec<u8>, EgressError> {
        let too_large = EgressError::TooLarge { host: self.host().clone(), limit };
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

    /// Reads the start of the body, to explain a failure.
    pub async fn excerpt(mut self) -> String {
        let mut body = Vec::new();
        while body.len() < EXCERPT_BYTES
            && let Ok(Some(chunk)) = self.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        text::clip(text::decode(&body).trim(), EXCERPT_BYTES).into_owned()
    }

    /// Streams the body's lines, each as the data of an event and of at most `limit` bytes.
    pub fn lines(self, limit: usize) -> ResponseEvents {
        let next = move |(mut response, mut pending): (Self, bytes::BytesMut)| async move {
            let mut searched = 0;
            let length = loop {
                if let Some(at) = pending[searched..].iter().position(|&byte| byte == b'\n') {
                    break searched + at + 1;
                }
                searched = pending.len();
                match response.chunk().await? {
                    _ if searched > limit => {
                        return Err(EgressError::TooLarge { host: response.host().clone(), limit });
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

    /// Streams the body's server-sent events, each of at most `limit` bytes.
    pub fn events(self, limit: usize) -> ResponseEvents {
        let host = self.host().clone();
        let since_last_event = Arc::new(AtomicUsize::new(0));
        let next = move |(mut response, pending): (Self, Arc<AtomicUsize>)| async move {
            let Some(chunk) = response.chunk().await? else { return Ok(None) };
            if pending.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len() > limit {
                return Err(EgressError::TooLarge { host: response.host().clone(), limit });
            }
            Ok(Some((chunk, (response, pending))))
        };
        let chunks = futures::stream::try_unfold((self, since_last_event.clone()), next);
        // The standard for event streams says to replace bytes that are not UTF-8.
        let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        let chunks = chunks.map_ok(move |chunk| {
            let room = decoder.max_utf8_buffer_length(chunk.len()).unwrap_or_default();
            let mut text = String::with_capacity(room);
            let _ = decoder.decode_to_string(&chunk, &mut text, false);
            Bytes::from(text)
        });
        SseStream::from_bytes_stream(chunks)
            .inspect_ok(move |_| since_last_event.store(0, Ordering::Relaxed))
            .map_err(move |error| match &error {
                sse_stream::Error::Body(body)
                    if let Some(error) = body.downcast_ref::<EgressError>() =>
                {
                    error.clone()
                }
                _ => {
                    let problem = format!("it is not an event stream ({error})");
                    let source = error::Error::failed(problem).restating(error);
                    EgressError::Broken { host: host.clone(), source }
                }
            })
            .boxed()
    }
}
