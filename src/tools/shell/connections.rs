//! A confined command's connections. Each passes the gate while the command waits.

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::questions::Questions;
use crate::{
    egress::{Caller, Channel, Egress, Verdict},
    error::Error,
    gate::Intent,
    policy::{Need, Reach},
    protocol::Preview,
    sandbox::name_of_service,
    sync::Locked,
    types::Host,
};

const MOST_REPORTED: usize = 10;

pub(super) struct Connections {
    questions: Arc<Questions>,
    egress: Egress,
    /// A yes holds for the whole command. The lock makes connections that come together share one question.
    approved: tokio::sync::Mutex<HashSet<Host>>,
    has_any: AtomicBool,
    /// The services of this machine that a rule or the command's needs name.
    local_services: Vec<Host>,
    blocked: Mutex<Vec<(Host, String)>>,
}

impl Connections {
    pub fn new(
        questions: Arc<Questions>,
        egress: Egress,
        mut local_services: Vec<Host>,
    ) -> Arc<Self> {
        let needs =
            questions.command().needs.into_iter().filter(|_| questions.permit.is_approved());
        let hosts =
            needs.filter_map(|need| if let Need::Host(host) = need { Some(host) } else { None });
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

    pub fn caller(self: &Arc<Self>) -> Caller {
        let connections = self.clone();
        let decide = move |host| {
            let connections = connections.clone();
            Box::pin(async move { connections.decide(host).await }) as _
        };
        Caller {
            channel: Channel::Shell,
            cause: self.questions.permit.cause(),
            decide: Box::new(decide),
        }
    }

    async fn decide(&self, host: Host) -> Verdict {
        self.has_any.store(true, Relaxed);
        let host = name_of_service(host, &self.local_services);
        let mut approved = self.approved.lock().await;
        if !approved.contains(&host) {
            let command = self.questions.command();
            let preview = Preview::Fields(vec![
                ("connects to".into(), host.authority()),
                ("command".into(), command.text.clone()),
            ]);
            let intent = Intent::new(
                command.tier(),
                Reach::Connect { host: host.clone(), access: command.access },
                preview,
            );
            match self.questions.pass(intent).await {
                Ok(permit) => approved.extend(permit.is_approved().then(|| host.clone())),
                Err(denial) => {
                    let mut blocked = self.blocked.locked();
                    if blocked.len() < MOST_REPORTED
                        && blocked.iter().all(|(known, _)| *known != host)
                    {
                        blocked.push((host, denial.reason().into()));
                    }
                    // The reason may quote flagged text, and the command's output goes to the model.
                    return Err(Error::failed("the user's policy does not allow it"));
                }
            }
        }
        Ok(self.egress.addresses_for(&host, false))
    }

    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    pub fn has_blocked(&self) -> bool {
        !self.blocked.locked().is_empty()
    }

    /// Each host, with why.
    pub fn take_blocked(&self) -> Vec<(Host, String)> {
        std::mem::take(&mut self.blocked.locked())
    }
}
