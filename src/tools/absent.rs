//! A name that leads to no tool that can be called, and why.

use std::sync::Arc;

use futures::future::BoxFuture;

use crate::{
    egress::{Cause, Channel, Egress, Status},
    gate::{Output, Prepared, Tool, Turn},
    mcp::{Server, State},
    types::{JsonMap, Outcome, Tier, ToolSpec},
};

pub enum Why {
    /// With advice.
    Unknown(String),
    Disabled,
    NotGranted,
    Held(Arc<Server>),
    NotConnected(Arc<Server>),
}

pub struct Absent {
    spec: ToolSpec,
    why: Why,
    egress: Egress,
}

impl Absent {
    pub fn new(name: &str, why: Why, egress: &Egress) -> Self {
        let parameters = serde_json::Value::Null;
        let spec = ToolSpec { name: name.into(), description: String::new(), parameters };
        Self { spec, why, egress: egress.clone() }
    }

    fn explain(&self) -> Output {
        let server = match &self.why {
            Why::Unknown(advice) => {
                return Output::failed(format!("there is no such tool; {advice}"));
            }
            Why::Disabled => {
                return Output::stopped(Outcome::Refused, "the user has disabled this tool");
            }
            Why::NotGranted => {
                return Output::stopped(Outcome::Refused, "this agent is not granted that tool");
            }
            Why::Held(server) => {
                let why = format!(
                    "it is held until the user accepts it with {}",
                    server.review_command()
                );
                return Output::stopped(Outcome::Refused, why);
            }
            Why::NotConnected(server) => server,
        };
        let name = &server.name;
        match server.state() {
            State::Blocked(why) => {
                let cause = Cause::new(self.spec.name.to_string());
                match self.egress.note(Channel::Mcp, server.host().as_ref(), cause, Status::Blocked)
                {
                    Ok(()) => Output::stopped(
                        Outcome::Refused,
                        format!("the server {name} is out of reach: {why}"),
                    ),
                    Err(error) => Output::stopped(Outcome::Refused, error),
                }
            }
            State::Connecting | State::Ready(_) => {
                Output::failed(format!("the server {name} was still connecting; try again"))
            }
            State::NeedsLogin(_) => {
                Output::failed(format!("the server {name} needs the user to log in"))
            }
            State::Disabled | State::Down(_) => {
                Output::failed(format!("the server {name} is not connected"))
            }
        }
    }
}

impl Tool for Absent {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn tier(&self) -> Option<Tier> {
        None
    }

    fn subject(&self, _: &JsonMap) -> String {
        String::new()
    }

    fn prepare<'a>(
        &'a self,
        _: &'a JsonMap,
        _: &'a Turn,
    ) -> BoxFuture<'a, Result<Prepared, Output>> {
        Box::pin(async { Err(self.explain()) })
    }
}
