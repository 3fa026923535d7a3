//! Sending one request and waiting for its answer, within a call's time limits.
//!
//! A request whose outcome is unknown is never sent again.

use std::sync::Arc;

use rmcp::{
    RoleClient, ServiceError,
    model::{
        ClientRequest, GetExtensions, InputResponses, ProgressNotificationParam, ServerResult,
    },
    service::{PeerRequestOptions, RequestHandle},
};
use tokio::time::{sleep, timeout};

use super::{Connection, FormHooks, decode, http, odd_result};
use crate::{
    config,
    egress::{EgressCause, root_cause},
    error::Error,
    sync::Locked,
    text,
};

/// How often one request may be sent. A server can answer by asking for it again with more input.
const MAX_ROUNDS: usize = 10;

/// What a call needs besides its arguments.
pub struct McpCallOptions<'a> {
    /// What the ledger records as the cause of the call's traffic.
    pub cause: EgressCause,
    /// The server's settings, for their time limits.
    pub limits: &'a config::ServerConfig,
    pub on_progress: &'a (dyn Fn(String) + Sync),
    pub form_hooks: Arc<dyn FormHooks>,
}

/// Why a call produced no result.
#[derive(Debug)]
pub enum CallError {
    TimedOut(String),
    /// The connection was gone, and the server has certainly not acted, so it is safe to try again.
    NotDelivered(Error),
    /// Any other failure. The message may quote the server.
    Failed(Error),
}

/// What the server asked to have included when the request is sent again.
#[derive(Default)]
pub(super) struct RoundInput {
    pub state: Option<String>,
    pub answers: Option<InputResponses>,
}

/// A request in flight. Dropping it cancels the request at the server.
pub(super) struct InFlightRequest(pub Option<RequestHandle<RoleClient>>);

impl Drop for InFlightRequest {
    fn drop(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(handle.cancel(Some("abandoned".into())));
        }
    }
}

impl Connection {
    /// Sends a request, and sends it again each time that the server asks for more input, within
    /// `max_call_time`. Dropping the future cancels the request at the server.
    pub(super) async fn request(
        &self,
        build_request: impl Fn(RoundInput) -> ClientRequest,
        options: &McpCallOptions<'_>,
    ) -> Result<ServerResult, CallError> {
        let _running = self.client.calls.increment();
        self.client.form_hooks.locked().retain(|hooks| hooks.strong_count() > 0);
        self.client.form_hooks.locked().push(Arc::downgrade(&options.form_hooks));
        let rounds = async {
            let mut round = RoundInput::default();
            for number in 0..MAX_ROUNDS {
                let more = match self.exchange(build_request(round), options).await {
                    Ok(ServerResult::InputRequiredResult(more)) => more,
                    // An earlier round may have had its effect.
                    Err(CallError::NotDelivered(why)) if number > 0 => {
                        return Err(CallError::Failed(why));
                    }
                    done => return done,
                };
                round = RoundInput { state: more.request_state, answers: None };
                for (key, request) in more.input_requests.into_iter().flatten() {
                    let answer = self.client.answer(&request).await.map_err(|error| {
                        let problem = format!("the server needs input, but {}", error.message);
                        CallError::Failed(Error::failed(problem).restating(error))
                    })?;
                    round.answers.get_or_insert_default().insert(key, answer);
                }
            }
            let problem = format!("the server was still not done after {MAX_ROUNDS} rounds");
            Err(CallError::Failed(Error::failed(problem)))
        };
        let limit = options.limits.max_call_time;
        timeout(limit, rounds).await.unwrap_or_else(|_| Err(timed_out(limit, "max_call_time")))
    }

    /// Sends one request, and waits for its answer. Progress restarts the `call_timeout`, and an
    /// open form suspends it.
    async fn exchange(
        &self,
        mut request: ClientRequest,
        options: &McpCallOptions<'_>,
    ) -> Result<ServerResult, CallError> {
        request.extensions_mut().insert(options.cause.clone());
        let method = request.method().to_owned();
        let mut progress = self.client.progress.subscribe();
        let mut open_forms = self.client.open_forms.watch();
        let sent =
            self.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let mut pending = InFlightRequest(None);
        let handle =
            pending.0.insert(sent.map_err(|error| CallError::NotDelivered(request_error(error)))?);
        let token = handle.progress_token.clone();
        let limit = options.limits.call_timeout;
        let answer = loop {
            let is_asking = *open_forms.borrow_and_update() > 0;
            let own_progress = async {
                loop {
                    match progress.recv().await {
                        Ok(update) if update.progress_token == token => break update,
                        _ => {}
                    }
                }
            };
            tokio::select! {
                biased;
                update = own_progress => (options.on_progress)(describe_progress(&update)),
                answer = &mut handle.rx => break answer,
                _ = open_forms.changed() => {}
                () = sleep(limit), if !is_asking => return Err(timed_out(limit, "call_timeout")),
            }
        };
        pending.0 = None;
        match (answer.unwrap_or(Err(ServiceError::TransportClosed)), &self.process) {
            (Ok(result), _) => Ok(odd_result::mended(&method, result)),
            (Err(error @ ServiceError::TransportClosed), Some(process)) => {
                Err(CallError::Failed(process.stop_and_explain(request_error(error)).await))
            }
            (Err(ServiceError::TransportSend(error)), _) if http::was_not_delivered(&error) => {
                Err(CallError::NotDelivered(request_error(ServiceError::TransportSend(error))))
            }
            (Err(ServiceError::McpError(error)), _) if error.code == decode::UNREADABLE => {
                let problem =
                    format!("it may or may not have taken effect, because {}", error.message);
                Err(CallError::Failed(Error::failed(problem)))
            }
            (Err(error), _) => Err(CallError::Failed(request_error(error))),
        }
    }
}

/// Returns the error for a call that exceeded the time limit named `setting`.
pub(super) fn timed_out(after: std::time::Duration, setting: &str) -> CallError {
    let problem = format!("timed out after {} (its {setting})", text::seconds(after));
    CallError::TimedOut(format!("{problem}; it may or may not have taken effect"))
}

fn describe_progress(update: &ProgressNotificationParam) -> String {
    let amount = match update.total.filter(|&total| total > 0.0) {
        Some(total) => format!("{:.0}%", (update.progress / total * 100.0).clamp(0.0, 100.0)),
        None => text::clip(&update.progress.to_string(), 12).into_owned(),
    };
    let message = update.message.as_deref().map(|message| format!(" {}", text::clip(message, 200)));
    amount + &message.unwrap_or_default()
}

/// Describes a failed request in words for the user.
pub(super) fn request_error(error: ServiceError) -> Error {
    let message = match &error {
        ServiceError::McpError(error) if error.code == decode::UNREADABLE => {
            error.message.to_string()
        }
        ServiceError::McpError(error) => {
            format!("the server answered with error {}: {}", error.code.0, error.message)
        }
        ServiceError::TransportClosed => {
            "the connection closed before the server answered, so the outcome is unknown".into()
        }
        ServiceError::TransportSend(error) => {
            http::cause_of(error).map_or_else(|| root_cause(error).to_string(), ToString::to_string)
        }
        other => other.to_string(),
    };
    Error::failed(message).restating(error)
}
