//! Streamable HTTP: rmcp keeps the session, and its requests go through the boundary.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use rmcp::{
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::{
        DynamicTransportError,
        common::client_side_sse::ExponentialBackoff,
        streamable_http_client::{
            SseError, StreamableHttpClient, StreamableHttpClientTransport,
            StreamableHttpClientTransportConfig, StreamableHttpError, StreamableHttpPostResponse,
        },
    },
};
use sse_stream::Sse;

use super::{
    LARGEST_MESSAGE,
    remote::{Error, Peer},
};
use crate::{
    egress::{self, Response},
    text,
};

const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const STREAM_RECONNECTS: usize = 3;

type Failure = StreamableHttpError<Error>;
type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

pub fn transport(peer: &Peer) -> StreamableHttpClientTransport<Peer> {
    let mut backoff = ExponentialBackoff::default();
    backoff.max_times = Some(STREAM_RECONNECTS);
    // The peer has the real URL, which may be secret and so is kept out of rmcp's messages.
    let mut config = StreamableHttpClientTransportConfig::with_uri(peer.host().to_string());
    config.retry_config = Arc::new(backoff);
    // A new session may have other tools, so weir makes it and holds them against the pins.
    config.reinit_on_expired_session = false;
    StreamableHttpClientTransport::with_client(peer.clone(), config)
}

/// Our own error, from inside rmcp's wrappers.
pub fn cause_of(error: &DynamicTransportError) -> Option<&Error> {
    match error.error.downcast_ref::<Failure>() {
        Some(Failure::Client(cause)) => Some(cause),
        _ => error.error.downcast_ref(),
    }
}

pub fn was_not_taken(error: &DynamicTransportError) -> bool {
    matches!(cause_of(error), Some(Error::Forgotten | Error::Egress(egress::Error::Connect { .. })))
}

impl StreamableHttpClient for Peer {
    type Error = Error;

    async fn post_message(
        &self,
        _uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _token: Option<String>,
        given: Headers,
    ) -> Result<StreamableHttpPostResponse, Failure> {
        let headers = headers(
            "application/json, text/event-stream",
            given,
            [(SESSION_ID, session.as_deref())],
        )?;
        let response = self.post(self.url(), &message, headers).await.map_err(Failure::Client)?;
        let (status, new_session) =
            (response.status(), response.header(SESSION_ID).map(String::from));
        let request_id = match &message {
            ClientJsonRpcMessage::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        let is_auth_failure = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if status == StatusCode::NOT_FOUND && session.is_some() {
            return Err(Failure::Client(self.lost(Error::Forgotten)));
        }
        if status == StatusCode::ACCEPTED || status.is_success() && request_id.is_none() {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        if status.is_success() && response.is_event_stream() {
            return Ok(StreamableHttpPostResponse::Sse(events(response), new_session));
        }
        if !status.is_success() && (is_auth_failure || response.media_type() != "application/json")
        {
            return Err(Failure::Client(Error::of_status(response).await));
        }
        let body =
            response.bytes(LARGEST_MESSAGE).await.map_err(|error| Failure::Client(error.into()))?;
        // Many servers follow the SDK's example, which answers an unknown session with a 400.
        let names_session = || text::decode(&body).to_lowercase().contains("session id");
        if status == StatusCode::BAD_REQUEST && session.is_some() && names_session() {
            return Err(Failure::Client(self.lost(Error::Forgotten)));
        }
        let excerpt = || text::clip(text::decode(&body).trim(), 300).into_owned();
        match serde_json::from_slice(&body) {
            // An error from a server's middleware cannot name the request, but it answers this one.
            Ok(ServerJsonRpcMessage::Error(error)) => Ok(StreamableHttpPostResponse::Json(
                ServerJsonRpcMessage::error(error.error, request_id),
                new_session,
            )),
            Ok(answer) if status.is_success() => {
                Ok(StreamableHttpPostResponse::Json(answer, new_session))
            }
            _ if status.is_success() => Err(Failure::Client(Error::NotMcp(excerpt()))),
            _ => Err(Failure::Client(Error::Status { status, body: excerpt() })),
        }
    }

    async fn get_stream(
        &self,
        _uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _token: Option<String>,
        given: Headers,
    ) -> Result<Events, Failure> {
        let headers = headers(
            "text/event-stream",
            given,
            [(SESSION_ID, session.as_deref()), (LAST_EVENT_ID, last_event.as_deref())],
        )?;
        let response = self.fetch(Method::GET, headers).await.map_err(Failure::Client)?;
        match response.status() {
            status if status.is_success() && response.is_event_stream() => Ok(events(response)),
            StatusCode::METHOD_NOT_ALLOWED => Err(Failure::ServerDoesNotSupportSse),
            _ => Err(Failure::Client(Error::of_status(response).await)),
        }
    }

    async fn delete_session(
        &self,
        _uri: Arc<str>,
        session: Arc<str>,
        _token: Option<String>,
        given: Headers,
    ) -> Result<(), Failure> {
        let headers = headers("*/*", given, [(SESSION_ID, Some(&*session))])?;
        self.fetch(Method::DELETE, headers).await.map(drop).map_err(Failure::Client)
    }
}

fn headers<const N: usize>(
    accept: &'static str,
    given: Headers,
    ids: [(HeaderName, Option<&str>); N],
) -> Result<HeaderMap, Failure> {
    let mut headers: HeaderMap = given.into_iter().collect();
    headers.insert(header::ACCEPT, HeaderValue::from_static(accept));
    for (name, id) in ids {
        let invalid = |_| Failure::Client(Error::NotMcp(format!("it gave an invalid {name}")));
        if let Some(id) = id.map(HeaderValue::from_str).transpose().map_err(invalid)? {
            headers.insert(name, id);
        }
    }
    Ok(headers)
}

fn events(response: Response) -> Events {
    response.events(LARGEST_MESSAGE).map_err(|error| SseError::Body(error.into())).boxed()
}
