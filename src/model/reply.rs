//! Getting a reply: retrying after a temporary failure, and without images after a rejection.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use super::{Model, ModelError, ModelRequest, ReplyDraft, history::history, stream};
use crate::{
    config::Provider,
    egress,
    error::{Error, Result},
    protocol::{Ask, Event},
    sync::Locked,
    text,
    types::Reply,
};

const ATTEMPTS: u32 = 4;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const MAX_WAIT: Duration = Duration::from_secs(120);
/// Older images are left out this many at a time, so that the request's cached prefix seldom
/// changes.
const IMAGES_KEPT: usize = 10;

impl Model {
    /// Asks the model for its next reply, streaming the text into `draft`.
    ///
    /// weir cannot know in advance whether a model accepts images, so a rejected request is sent
    /// again without them.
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
        match self.send_with_retries(request, left_out, draft).await {
            Err(ModelError::Rejected(_)) if left_out < count => {
                let reply = self.send_with_retries(request, count, draft).await?;
                *self.rejected_images.locked() = (count, sizes[count - 1]);
                draft.ask.warn("the model rejected the images, so it gets only their descriptions");
                Ok(reply)
            }
            done => Ok(done?),
        }
    }

    /// Sends the request, and retries with a growing delay after each temporary failure.
    async fn send_with_retries(
        &self,
        request: &ModelRequest<'_>,
        without_images: usize,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<Reply, ModelError> {
        let name = self.name.to_string();
        let history = history(request.messages, &name, without_images);
        let body = bytes::Bytes::from(self.endpoint.protocol().encode(self, request, &history));
        text::mask::note_masks_in_request(&body);
        let images = history.iter().flat_map(|message| message.images());
        let text_bytes = body.len() - images.map(|image| image.data.len()).sum::<usize>();
        let mut attempt = 1;
        loop {
            draft.emit(Event::Requested);
            let (cause, asked_wait) = match self.attempt(body.clone(), draft).await {
                Ok(mut reply) => {
                    self.warn_if_truncated(text_bytes, &reply, draft.ask);
                    reply.usage.cost_usd = reply.usage.cost_usd.or_else(|| self.cost(&reply.usage));
                    draft.emit(Event::Replied(reply.usage));
                    return Ok(Reply { model: name, ..reply });
                }
                Err(ModelError::Temporary { cause, .. }) if attempt == ATTEMPTS => {
                    let error = Error::failed(format!("{cause} (tried {ATTEMPTS} times)"));
                    return Err(error.restating(cause).into());
                }
                Err(ModelError::Temporary { cause, wait }) => (cause, wait),
                Err(failure) => return Err(failure),
            };
            tracing::warn!(model = name, attempt, "model.fail");
            let wait = asked_wait.unwrap_or(FIRST_WAIT * 2_u32.pow(attempt - 1));
            if wait > MAX_WAIT {
                let hint = format!("The provider asks to try again in {}.", text::seconds(wait));
                return Err(cause.hint(hint).into());
            }
            draft.start_over();
            draft.ask.emit(Event::Retrying { cause: cause.to_string(), wait });
            tokio::time::sleep(wait).await;
            attempt += 1;
        }
    }

    /// Sends the request once, and reads the streamed reply.
    async fn attempt(
        &self,
        body: bytes::Bytes,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<Reply, ModelError> {
        let Provider { first_token_timeout, idle_timeout, .. } = self.endpoint.provider;
        let protocol = self.endpoint.protocol();
        let request = self.endpoint.request(protocol.path(), body, &self.name.to_string())?;
        let request = egress::EgressRequest { forwarded_to: self.forwarded_to(), ..request };
        let sent = tokio::time::timeout(first_token_timeout, self.endpoint.send(request)).await;
        let response = sent.map_err(|_| ModelError::no_first_token(first_token_timeout))??;
        let response = response.with_timeouts(first_token_timeout, idle_timeout);
        stream::read(protocol, response, draft).await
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
