//! Decides the connections of a sandboxed command. Each passes the gate while the command waits.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::questions::CommandQuestions;
use crate::{
    egress::{Egress, EgressChannel, HostDecision, ProxyCaller},
    error::Error,
    gate::Intent,
    policy::{CallTarget, CommandNeed},
    protocol::Preview,
    sandbox::allowed_loopback_name,
    sync::Locked,
    types::Host,
};

const MAX_REPORTED: usize = 10;

/// The hosts that one command has been allowed to connect to, and those that were blocked.
pub(super) struct CommandConnections {
    questions: Arc<CommandQuestions>,
    egress: Egress,
    /// The hosts that the user has approved, each for the rest of the command. The lock makes
    /// simultaneous connections share one approval prompt.
    approved: tokio::sync::Mutex<HashSet<Host>>,
    has_any: AtomicBool,
    /// The ports on this machine that a rule or the command's needs name.
    local_services: Vec<Host>,
    blocked: Mutex<Vec<(Host, String)>>,
}

impl CommandConnections {
    /// Creates the state for one command. If the user approved the command, the hosts in its needs
    /// count as approved.
    pub fn new(
        questions: Arc<CommandQuestions>,
        egress: Egress,
        mut local_services: Vec<Host>,
    ) -> Arc<Self> {
        let needs =
            questions.command().needs.into_iter().filter(|_| questions.permit().is_approved());
        let hosts = needs
            .filter_map(|need| if let CommandNeed::Host(host) = need { Some(host) } else { None });
        let approved = HashSet::from_iter(hosts);
        local_services.extend(approved.iter().filter(|host| host.is_loopback()).cloned());
        Arc::new(Self {
            approved: approved.into(),
            has_any: false.into(),
            local_services,
            questions,
            egress,
            blocked: Mutex::default(),
        })
    }

    /// Returns the handle through which the proxy asks about this command's connections.
    pub fn proxy_caller(self: &Arc<Self>) -> ProxyCaller {
        let connections = self.clone();
        let decide = move |host| {
            let connections = connections.clone();
            Box::pin(async move { connections.decide(host).await }) as _
        };
        let cause = self.questions.permit().cause();
        ProxyCaller { channel: EgressChannel::Shell, cause, decide: Box::new(decide) }
    }

    async fn decide(&self, host: Host) -> HostDecision {
        self.has_any.store(true, Relaxed);
        let host = allowed_loopback_name(host, &self.local_services);
        let mut approved = self.approved.lock().await;
        if !approved.contains(&host) {
            let command = self.questions.command();
            let preview = Preview::Fields(vec![
                ("connects to".into(), host.authority()),
                ("command".into(), command.text.clone()),
            ]);
            let target = CallTarget::Connect { host: host.clone(), access: command.access };
            match self.questions.request_permit(Intent::new(command.tier(), target, preview)).await
            {
                Ok(permit) if permit.is_approved() => {
                    approved.insert(host.clone());
                }
                Ok(_) => {}
                Err(denial) => {
                    let mut blocked = self.blocked.locked();
                    let is_new = blocked.iter().all(|(known, _)| *known != host);
                    if is_new && blocked.len() < MAX_REPORTED {
                        blocked.push((host, denial.reason().into()));
                    }
                    // The reason is left out: it may quote flagged text, and the model sees the
                    // command's output.
                    return Err(Error::failed("the user's policy does not allow it"));
                }
            }
        }
        Ok(self.egress.addresses_for(&host, false))
    }

    /// Whether the command has tried to make any connection.
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// Whether a connection was blocked and has not been reported yet.
    pub fn has_blocked(&self) -> bool {
        !self.blocked.locked().is_empty()
    }

    /// Removes and returns each blocked host, with the reason.
    pub fn take_blocked(&self) -> Vec<(Host, String)> {
        std::mem::take(&mut self.blocked.locked())
    }
}
