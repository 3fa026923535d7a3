//! One request and its answer, within a call's time limits. One whose outcome is unknown is never sent again.

use rmcp::{
    RoleClient, ServiceError,
    model::{
        ClientRequest, GetExtensions, InputResponses, ProgressNotificationParam, ServerResult,
    },
    service::{PeerRequestOptions, RequestHandle},
};
use tokio::time::{sleep, timeout};

use super::{Connection, http};
use crate::{
    config,
    egress::{Cause, root_cause},
    error::Error,
    text,
};

/// A server may answer "ask again with this" while it works.
const MOST_ROUNDS: usize = 10;

/// What a call runs under. Dropping the call's future cancels it at the server.
pub struct Terms<'a> {
    pub cause: Cause,
    pub limits: &'a config::Server,
    pub on_progress: &'a (dyn Fn(String) + Sync),
}

#[derive(Debug)]
pub enum CallError {
    TimedOut(String),
    /// The connection was gone, and the server has certainly not acted on it.
    NotTaken(Error),
    /// May quote the server.
    Failed(Error),
}

/// What the server asked to be sent with the next round.
#[derive(Default)]
pub(super) struct Round {
    pub state: Option<String>,
    pub answers: Option<InputResponses>,
}

struct Awaited(Option<RequestHandle<RoleClient>>);

impl Drop for Awaited {
    fn drop(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(handle.cancel(Some("abandoned".into())));
        }
    }
}

impl Connection {
    pub(super) async fn request(
        &self,
        make: impl Fn(Round) -> ClientRequest,
        terms: &Terms<'_>,
    ) -> Result<ServerResult, CallError> {
        let _running = self.client.calls.one_more();
        let rounds = async {
            let mut round = Round::default();
            for number in 0..MOST_ROUNDS {
                let more = match self.exchange(make(round), terms).await {
                    Ok(ServerResult::InputRequiredResult(more)) => more,
                    // An earlier round may have had its effect.
                    Err(CallError::NotTaken(why)) if number > 0 => {
                        return Err(CallError::Failed(why));
                    }
                    done => return done,
                };
                round = Round { state: more.request_state, answers: None };
                for (key, request) in more.input_requests.into_iter().flatten() {
                    let answer = self.client.answer(&request).await.map_err(|error| {
                        let problem = format!("the server needs input, but {}", error.message);
                        CallError::Failed(Error::failed(problem).restating(error))
                    })?;
                    round.answers.get_or_insert_default().insert(key, answer);
                }
            }
            let problem = format!("the server was still not done after {MOST_ROUNDS} rounds");
            Err(CallError::Failed(Error::failed(problem)))
        };
        let limit = terms.limits.max_call_time;
        timeout(limit, rounds).await.unwrap_or_else(|_| Err(timed_out(limit, "max_call_time")))
    }

    async fn exchange(
        &self,
        mut request: ClientRequest,
        terms: &Terms<'_>,
    ) -> Result<ServerResult, CallError> {
        request.extensions_mut().insert(terms.cause.clone());
        let (mut progress, mut open_forms) =
            (self.client.progress.subscribe(), self.client.open_forms.watch());
        let sent =
            self.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let mut awaited = Awaited(None);
        let handle = awaited.0.insert(sent.map_err(|error| CallError::NotTaken(error_of(error)))?);
        let (token, silence) = (handle.progress_token.clone(), terms.limits.call_timeout);
        let answer = loop {
            let is_asking = *open_forms.borrow_and_update() > 0;
            let own_progress = async {
                loop {
                    match progress.recv().await {
                        Ok(heard) if heard.progress_token == token => break heard,
                        _ => {}
                    }
                }
            };
            tokio::select! {
                biased;
                heard = own_progress => (terms.on_progress)(describe_progress(&heard)),
                answer = &mut handle.rx => break answer.unwrap_or(Err(ServiceError::TransportClosed)),
                _ = open_forms.changed() => {}
                () = sleep(silence), if !is_asking => return Err(timed_out(silence, "call_timeout")),
            }
        };
        awaited.0 = None;
        match (answer, &self.process) {
            (Ok(result), _) => Ok(result),
            (Err(error @ ServiceError::TransportClosed), Some(process)) => {
                Err(CallError::Failed(process.explain(error_of(error)).await))
            }
            (Err(ServiceError::TransportSend(error)), _) if http::was_not_taken(&error) => {
                Err(CallError::NotTaken(error_of(ServiceError::TransportSend(error))))
            }
            (Err(error), _) => Err(CallError::Failed(error_of(error))),
        }
    }
}

pub(super) fn timed_out(after: std::time::Duration, limit: &str) -> CallError {
    let after = text::seconds(after);
    CallError::TimedOut(format!(
        "timed out after {after} (its {limit}); it may or may not have taken effect"
    ))
}

fn describe_progress(heard: &ProgressNotificationParam) -> String {
    let amount = match heard.total.filter(|&total| total > 0.0) {
        Some(total) => format!("{:.0}%", (heard.progress / total * 100.0).clamp(0.0, 100.0)),
        None => text::clip(&heard.progress.to_string(), 12).into_owned(),
    };
    let message = heard.message.as_deref().map(|message| format!(" {}", text::clip(message, 200)));
    amount + &message.unwrap_or_default()
}

/// Puts a failed request in words for the user.
pub(super) fn error_of(error: ServiceError) -> Error {
    let message = match &error {
        ServiceError::McpError(error) => {
            format!("the server answered with error {}: {}", error.code.0, error.message)
        }
        ServiceError::TransportClosed => {
            "the connection closed before the server answered, so the outcome is unknown".into()
        }
        ServiceError::ResponseTooLarge { max_line_length } => {
            format!("the server's answer is over the limit of {} MiB", max_line_length >> 20)
        }
        ServiceError::TransportSend(error) => {
            http::cause_of(error).map_or_else(|| root_cause(error).to_string(), ToString::to_string)
        }
        other => other.to_string(),
    };
    Error::failed(message).restating(error)
}
