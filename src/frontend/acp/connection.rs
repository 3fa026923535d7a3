//! JSON-RPC on stdio, with one message on each line. Nothing else writes to stdout.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use agent_client_protocol_schema::v1::{Error as RpcError, ErrorCode};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    io::{self, AsyncWriteExt},
    sync::{mpsc, oneshot},
};
use tokio_util::sync::CancellationToken;

use crate::{
    error::{Error, ErrorKind},
    text,
};

/// The result that goes back to the editor for one of its requests.
pub type RpcResult<T> = Result<T, RpcError>;

/// A request from the editor, or a notification if it has no id.
pub struct IncomingMessage {
    pub id: Option<Value>,
    pub method: String,
    pub params: Value,
}

/// The connection to the editor, which all sessions share.
pub struct Connection {
    output: mpsc::UnboundedSender<String>,
    last_request_id: Cell<u64>,
    /// Where the result of each of weir's unanswered requests goes.
    unanswered: RefCell<HashMap<u64, oneshot::Sender<Value>>>,
}

/// Tells the editor to withdraw a request, if weir stops waiting before it is answered.
struct WithdrawOnDrop<'a>(&'a Connection, u64);

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        let Self(connection, id) = self;
        if connection.unanswered.borrow_mut().remove(id).is_some() {
            connection.notify("$/cancel_request", json!({"requestId": id}));
        }
    }
}

impl Connection {
    /// Returns the connection, and the work of writing its messages, which ends after the connection
    /// is dropped. If stdout is closed, that work cancels `stop`.
    pub fn open(stop: CancellationToken) -> (Rc<Self>, impl Future<Output = ()>) {
        let (output, mut queued) = mpsc::unbounded_channel::<String>();
        let writing = async move {
            let mut stdout = io::stdout();
            let mut lines = Vec::new();
            while queued.recv_many(&mut lines, usize::MAX).await > 0 {
                let text = std::mem::take(&mut lines).concat();
                if stdout.write_all(text.as_bytes()).await.is_err() || stdout.flush().await.is_err()
                {
                    return stop.cancel();
                }
            }
        };
        let connection =
            Self { output, last_request_id: Cell::default(), unanswered: RefCell::default() };
        (connection.into(), writing)
    }

    /// Reads one line from the editor. It deals with a response or a malformed line itself, and
    /// returns anything else.
    pub fn receive(&self, line: &[u8]) -> Option<IncomingMessage> {
        if line.trim_ascii().is_empty() {
            return None;
        }
        let mut message = match serde_json::from_slice(line) {
            Ok(Value::Object(message)) => message,
            Ok(_) => return self.reject(ErrorCode::InvalidRequest, "a message must be an object"),
            Err(error) => {
                return self.reject(ErrorCode::ParseError, &format!("not valid JSON: {error}"));
            }
        };
        match (message.remove("method"), message.remove("id")) {
            (Some(Value::String(method)), id) => {
                let params = message.remove("params").filter(|params| !params.is_null());
                Some(IncomingMessage { id, method, params: params.unwrap_or_else(|| json!({})) })
            }
            (None, Some(id)) => {
                // An error drops the sender, so that the request counts as unanswered.
                let waiting = self.unanswered.borrow_mut().remove(&id.as_u64()?)?;
                let result = message.remove("result").filter(|_| !message.contains_key("error"));
                drop(waiting.send(result?));
                None
            }
            _ => self.reject(ErrorCode::InvalidRequest, "a request must name its `method`"),
        }
    }

    fn reject(&self, code: ErrorCode, problem: &str) -> Option<IncomingMessage> {
        self.fail(&Value::Null, rpc_error(code, problem));
        None
    }

    /// Answers the editor's request `id`.
    pub fn respond(&self, id: &Value, result: impl Serialize) {
        self.send(&json!({"jsonrpc": "2.0", "id": id, "result": result}));
    }

    /// Answers the editor's request `id` with an error.
    pub fn fail(&self, id: &Value, error: RpcError) {
        self.send(&json!({"jsonrpc": "2.0", "id": id, "error": error}));
    }

    /// Sends a notification.
    pub fn notify(&self, method: &str, params: impl Serialize) {
        self.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Sends a request, and waits for its result. Returns `None` if the editor answers with an error,
    /// or with anything that is not a `T`.
    pub async fn request<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Option<T> {
        let id = self.last_request_id.get() + 1;
        self.last_request_id.set(id);
        let (sender, result) = oneshot::channel();
        self.unanswered.borrow_mut().insert(id, sender);
        let _withdraw = WithdrawOnDrop(self, id);
        self.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        serde_json::from_value(result.await.ok()?).ok()
    }

    fn send(&self, message: &Value) {
        // This fails only once stdout is closed, and then weir is already stopping.
        drop(self.output.send(text::json_line(message)));
    }
}

/// Returns an error whose message the editor can show as it is.
pub fn rpc_error(code: ErrorCode, problem: &str) -> RpcError {
    RpcError::new(code.into(), text::printable(problem))
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        let is_usage = error.kind == ErrorKind::Usage;
        let code = if is_usage { ErrorCode::InvalidParams } else { ErrorCode::InternalError };
        rpc_error(code, &error.to_string())
    }
}
