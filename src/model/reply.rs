//! Getting a reply: trying again after a passing fault, and without images after a rejection.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use super::{Draft, Fault, Model, Request, history::history, stream};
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
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// Older images are left out, this many at a time, so that the request's start changes seldom.
const IMAGES_KEPT: usize = 10;

impl Model {
    /// Nothing says beforehand whether a model takes images, so one that rejects them is asked again without.
    pub async fn reply(&self, request: &Request<'_>, draft: &mut Draft<'_>) -> Result<Reply> {
        self.ask_server().await?;
        let sizes: Vec<usize> = request
            .messages
            .iter()
            .filter_map(|message| Some(message.images().last()?.data.len()))
            .collect();
        let (count, (refused, size)) = (sizes.len(), *self.refused_images.locked());
        // A later image is tried anew, since the refusal may have been about something else.
        let refused =
            if sizes.get(..refused).and_then(<[_]>::last) == Some(&size) { refused } else { 0 };
        let left_out = refused.max((count / IMAGES_KEPT).saturating_sub(1) * IMAGES_KEPT);
        match self.persist(request, left_out, draft).await {
            Err(Fault::Rejected(_)) if left_out < count => {
                let reply = self.persist(request, count, draft).await?;
                *self.refused_images.locked() = (count, sizes[count - 1]);
                draft.ask.warn("the model did not take the images, so it is only told of them");
                Ok(reply)
            }
            done => Ok(done?),
        }
    }

    async fn persist(
        &self,
        request: &Request<'_>,
        without_images: usize,
        draft: &mut Draft<'_>,
    ) -> Result<Reply, Fault> {
        let (name, protocol) = (self.name.to_string(), self.endpoint.protocol());
        let history = history(request.messages, &name, without_images);
        let body = bytes::Bytes::from(protocol.encode(self, request, &history));
        text::mask::note_masks_in_request(&body);
        let images = history.iter().flat_map(|said| said.images());
        let text_bytes = body.len() - images.map(|image| image.data.len()).sum::<usize>();
        let mut attempt = 1;
        loop {
            draft.emit(Event::Requested);
            let (cause, asked_wait) = match self.attempt(body.clone(), draft).await {
                Ok(mut reply) => {
                    self.notice_truncation(text_bytes, &reply, draft.ask);
                    reply.usage.cost_usd = reply.usage.cost_usd.or_else(|| self.cost(&reply.usage));
                    draft.emit(Event::Replied(reply.usage));
                    return Ok(Reply { model: name, ..reply });
                }
                Err(Fault::Passing { cause, .. }) if attempt == ATTEMPTS => {
                    let error = Error::failed(format!("{cause} (tried {ATTEMPTS} times)"));
                    return Err(error.restating(cause).into());
                }
                Err(Fault::Passing { cause, wait }) => (cause, wait),
                Err(fault) => return Err(fault),
            };
            tracing::warn!(model = name, attempt, "model.fail");
            let wait = asked_wait.unwrap_or(FIRST_WAIT * 2_u32.pow(attempt - 1));
            if wait > LONGEST_WAIT {
                let hint = format!("The provider asks to try again in {}.", text::seconds(wait));
                return Err(cause.hint(hint).into());
            }
            draft.start_over();
            draft.ask.emit(Event::Retrying { cause: cause.to_string(), wait });
            tokio::time::sleep(wait).await;
            attempt += 1;
        }
    }

    async fn attempt(&self, body: bytes::Bytes, draft: &mut Draft<'_>) -> Result<Reply, Fault> {
        let Provider { first_token_timeout, idle_timeout, .. } = self.endpoint.provider;
        let request =
            self.endpoint.request(self.endpoint.protocol().path(), body, &self.name.to_string())?;
        let request = egress::Request { forwarded_to: self.forwarded_to(), ..request };
        let sent = tokio::time::timeout(first_token_timeout, self.endpoint.send(request)).await;
        let response = sent.map_err(|_| Fault::no_first_token(first_token_timeout))??;
        stream::read(
            self.endpoint.protocol(),
            response.with_patience(first_token_timeout, idle_timeout),
            draft,
        )
        .await
    }

    /// Ollama drops the oldest messages of a request that is too long, and answers as if it had not.
    fn notice_truncation(&self, request_bytes: usize, reply: &Reply, ask: &Ask) {
        let (sent, read) = (text::tokens(request_bytes), reply.usage.input_tokens);
        let is_all_text =
            self.endpoint.protocol().sends_only_text() || self.endpoint.host.is_loopback();
        if is_all_text
            && sent > 4000
            && (1..sent / 2).contains(&read)
            && !self.has_warned_of_truncation.swap(true, Relaxed)
        {
            ask.warn(format!(
                "the model read {} tokens of about {}, so its server is probably dropping old messages. \
                 Give its provider the true `context_window`, and for Ollama `protocol: ollama`.",
                text::thousands(read),
                text::thousands(sent),
            ));
        }
    }
}
