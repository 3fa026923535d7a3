//! OpenAI's Chat Completions, as the many servers that imitate it really speak it.

mod calls;
mod request;
mod stream;

use futures::future::BoxFuture;
use http::{HeaderName, header};

use super::{Draft, Fault, Protocol, Request};
use crate::{config::ModelName, egress::Response, event::Reply};

pub struct OpenAiChat;

impl Protocol for OpenAiChat {
    fn path(&self) -> &'static [&'static str] {
        &["chat", "completions"]
    }

    fn authorization(&self, key: &str) -> (HeaderName, String) {
        (header::AUTHORIZATION, format!("Bearer {key}"))
    }

    fn encode(&self, model: &ModelName, request: &Request<'_>) -> Vec<u8> {
        request::encode(model, request)
    }

    fn read<'a>(
        &self,
        response: Response,
        draft: &'a mut Draft,
    ) -> BoxFuture<'a, Result<Reply, Fault>> {
        Box::pin(stream::read(response, draft))
    }
}
