//! Getting a reply: retrying after a temporary failure, and adapting the request after a rejection.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::HeaderValue;

use super::{
    Adaptations, Model, ModelError, ModelRequest, ReplyDraft, RequestToEncode, history::history,
    retries::Retries, stream,
};
use crate::{
    egress,
    error::{Error, ErrorKind, Result},
    protocol::{Ask, Event},
    sync::{Locked, sleep_while_awake},
    text,
    types::{Message, Reply},
};

/// How many changes are tried on one request.
const MAX_ADAPTATIONS: usize = 6;
/// Older images are left out this many at a time, so that the request's cached prefix seldom
/// changes.
const IMAGES_KEPT: usize = 10;

impl Model {
    /// Asks the model for its next reply, streaming the text into `draft`.
    ///
    /// weir cannot know in advance what a server accepts. So a rejected request is sent again
    /// without the parameter that the server names, or else without its images. Only a change that
    /// led to a reply is kept for later requests.
    pub async fn reply(
        &self,
        request: &ModelRequest<'_>,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<Reply> {
        self.fetch_details().await?;
        let last_images = request.messages.iter().filter_map(|message| message.images().last());
        let sizes: Vec<usize> = last_images.map(|image| image.data.len()).collect();
        let count = sizes.len();
        let (rejected, size) = *self.rejected_images.locked();
        // A later image is tried again, because the rejection may have had another cause.
        let is_same = sizes.get(..rejected).and_then(<[_]>::last) == Some(&size);
        let too_old = (count / IMAGES_KEPT).saturating_sub(1) * IMAGES_KEPT;
        let left_out = if is_same { rejected.max(too_old) } else { too_old };
        let mut without_images = left_out;
        let mut adaptations = self.adaptations.locked().clone();
        let conversation_bytes = request.messages.iter().map(Message::bytes).sum();
        if adaptations.limited_from_bytes.take_if(|bytes| conversation_bytes < *bytes).is_some() {
            adaptations.output_limit = None;
            *self.adaptations.locked() = adaptations.clone();
        }
        let mut changes = Vec::new();
        loop {
            let (body, text_bytes) = self.encode(request, without_images, &adaptations);
            match self.send_with_retries(&body, &adaptations, draft).await {
                Ok(reply) => {
                    self.warn_if_truncated(text_bytes, &reply, draft.ask);
                    if without_images > left_out {
                        *self.rejected_images.locked() = (count, sizes[count - 1]);
                        draft.ask.warn(
                            "the model rejected the images, so it gets only their descriptions",
                        );
                    }
                    if !changes.is_empty() {
                        *self.adaptations.locked() = adaptations;
                        let changes = changes.join(" and ");
                        draft.ask.warn(format!(
                            "the model's server rejected a request, so weir now {changes}"
                        ));
                    }
                    return Ok(reply);
                }
                Err(ModelError::Rejected { cause, complaint }) => {
                    let asked_output = self
                        .endpoint
                        .protocol()
                        .output_limit(self)
                        .map(|limit| adaptations.output_limit.unwrap_or(limit));
                    let is_about_images = complaint.contains("image") && without_images < count;
                    if !is_about_images
                        && changes.len() < MAX_ADAPTATIONS
                        && let Some(change) = adaptations.adapt(&complaint, &body, asked_output)
                    {
                        changes.push(change);
                        if matches!(cause.kind, ErrorKind::TooLong | ErrorKind::TooManyBytes) {
                            adaptations.limited_from_bytes = Some(conversation_bytes);
                        }
                    } else if without_images < count {
                        without_images = count;
                    } else {
                        return Err(cause);
                    }
                    if !draft.text.is_empty() {
                        draft.start_over();
                        draft.ask.emit(Event::Retrying {
                            cause: cause.to_string(),
                            wait: Default::default(),
                        });
                    }
                }
                Err(failure) => return Err(failure.into()),
            }
        }
    }

    /// Returns a request's body, and how many of its bytes are not images.
    fn encode(
        &self,
        request: &ModelRequest<'_>,
        without_images: usize,
        adaptations: &Adaptations,
    ) -> (Bytes, usize) {
        let protocol = self.endpoint.protocol();
        let history = &history(request.messages, &self.name.to_string(), without_images);
        let output_limit =
            protocol.output_limit(self).map(|limit| adaptations.output_limit.unwrap_or(limit));
        let body = protocol.encode(&RequestToEncode {
            model: self,
            request,
            history,
            adaptations,
            output_limit,
        });
        text::mask::note_masks_in_request(&body);
        let images = history.iter().flat_map(|message| message.images());
        let text_bytes = body.len() - images.map(|image| image.data.len()).sum::<usize>();
        (body.into(), text_bytes)
    }

    /// Sends the request, and retries with a growing delay after each temporary failure.
    async fn send_with_retries(
        &self,
        body: &Bytes,
        adaptations: &Adaptations,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<Reply, ModelError> {
        let mut retries = Retries::default();
        loop {
            draft.emit(Event::Requested);
            match self.attempt(body.clone(), adaptations, draft).await {
                Ok(reply) => {
                    draft.emit(Event::Replied(reply.usage));
                    return Ok(Reply { model: self.name.to_string(), ..reply });
                }
                Err(failure) => {
                    retries.wait_after(failure, draft).await?;
                }
            }
        }
    }

    /// Sends the request once, and reads the streamed reply.
    async fn attempt(
        &self,
        body: Bytes,
        adaptations: &Adaptations,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<Reply, ModelError> {
        let protocol = self.endpoint.protocol();
        let request = self.endpoint.request(protocol.path(), body, &self.name.to_string())?;
        let mut request = egress::EgressRequest { forwarded_to: self.forwarded_to(), ..request };
        if let Some((name, betas)) =
            protocol.beta_header(self).filter(|_| !adaptations.rejects_beta_header)
        {
            request.headers.insert(name, HeaderValue::try_from(betas).map_err(Error::wrap)?);
        }
        let limit = self.endpoint.provider.first_token_timeout;
        let response = tokio::select! {
            biased;
            response = self.endpoint.send(request) => response?,
            () = sleep_while_awake(limit) => return Err(ModelError::no_first_token(limit)),
        };
        stream::read(self, response, draft).await
    }

    /// Warns once if the model read far fewer tokens than it was sent. Ollama silently drops the
    /// oldest messages of a request that is too long.
    fn warn_if_truncated(&self, request_bytes: usize, reply: &Reply, ask: &Ask) {
        let sent = text::estimate_tokens(request_bytes);
        let read = reply.usage.input_tokens;
        let is_all_text =
            self.endpoint.protocol().sends_only_text() || self.endpoint.host.is_loopback();
        if is_all_text
            && sent > 4000
            && (1..sent / 2).contains(&read)
            && !self.has_warned_of_truncation.swap(true, Relaxed)
        {
            ask.warn(format!(
                "the model read {} tokens of about {}, so its server is probably dropping old \
                 messages. Set its provider's real `context_window`, and for Ollama set \
                 `protocol: ollama`.",
                text::thousands(read),
                text::thousands(sent),
            ));
        }
    }
}
