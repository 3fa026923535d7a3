//! What the gate needs of a tool.

use futures::future::BoxFuture;

use super::{Output, Permit, Turn};
use crate::{
    policy::Reach,
    protocol::Preview,
    types::{JsonMap, Tier, ToolSpec},
};

pub trait Tool: Send + Sync {
    fn spec(&self) -> &ToolSpec;

    /// Absent for a name that leads to no tool.
    fn tier(&self) -> Option<Tier>;

    /// Every byte of the request costs a local model time.
    fn is_offered(&self) -> bool {
        true
    }

    /// A few words on what a call is about.
    fn subject(&self, arguments: &JsonMap) -> String;

    /// Works out all that the call would do, and does none of it. The model sees an error without
    /// any approval, so it must say nothing of what is in a file.
    fn prepare<'a>(
        &'a self,
        arguments: &'a JsonMap,
        turn: &'a Turn,
    ) -> BoxFuture<'a, Result<Prepared, Output>>;
}

#[derive(Debug)]
pub struct Intent {
    pub tier: Tier,
    pub reach: Reach,
    pub preview: Preview,
    /// What brings it up, where that is not the call itself.
    pub occasion: Option<String>,
    /// For the user, whether or not they are asked.
    pub caution: Option<String>,
    /// The config names this very command, at this access.
    pub is_configured: bool,
}

impl Intent {
    pub fn new(tier: Tier, reach: Reach, preview: Preview) -> Self {
        Self { tier, reach, preview, occasion: None, caution: None, is_configured: false }
    }
}

pub(super) type Action =
    Box<dyn FnOnce(Permit) -> BoxFuture<'static, Result<Output, Output>> + Send>;

/// A call that is fixed before it is shown, so that what is approved is what runs.
pub struct Prepared {
    pub(super) intent: Intent,
    /// Other forms of the call, best first.
    pub(super) preferred: Vec<Intent>,
    pub(super) action: Action,
}

impl Prepared {
    pub fn new<F>(intent: Intent, action: impl FnOnce(Permit) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Output, Output>> + Send + 'static,
    {
        Self { intent, preferred: Vec::new(), action: Box::new(|permit| Box::pin(action(permit))) }
    }

    /// The first of these that needs no question runs instead. The permit says which.
    pub fn or_if_unasked(self, preferred: Vec<Intent>) -> Self {
        Self { preferred, ..self }
    }
}
