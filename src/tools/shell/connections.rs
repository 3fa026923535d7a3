//! A confined command's connections. Each passes the gate while the command waits.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

use crate::{
    config::Host,
    egress::{Caller, Channel, Egress, Verdict},
    event::Preview,
    gate::{Intent, Permit},
    policy::{Command, Reach},
    sync::Locked,
};

const MOST_REPORTED: usize = 10;

pub(super) struct Connections {
    permit: Permit,
    command: Command,
    egress: Egress,
    /// A yes holds for the whole command. The lock makes connections that come together share one question.
    approved: tokio::sync::Mutex<HashSet<Host>>,
    is_deciding: watch::Sender<bool>,
    blocked: Mutex<BTreeMap<String, String>>,
    any_made: AtomicBool,
    any_put_to_the_user: AtomicBool,
}

impl Connections {
    pub fn new(permit: Permit, command: Command, egress: Egress) -> Arc<Self> {
        Arc::new(Self {
            permit,
            command,
            egress,
            approved: Default::default(),
            is_deciding: watch::Sender::new(false),
            blocked: Mutex::default(),
            any_made: false.into(),
            any_put_to_the_user: false.into(),
        })
    }

    pub fn caller(self: &Arc<Self>) -> Caller {
        let connections = self.clone();
        let decide = move |host| {
            let connections = connections.clone();
            Box::pin(async move { connections.decide(host).await }) as _
        };
        Caller { channel: Channel::Shell, cause: self.permit.cause(), decide: Box::new(decide) }
    }

    async fn decide(&self, host: Host) -> Verdict {
        let mut approved = self.approved.lock().await;
        if !approved.contains(&host) {
            let preview = Preview::Fields(vec![
                ("connects to".into(), host.authority()),
                ("command".into(), self.command.text.clone()),
            ]);
            let intent = Intent::new(
                self.command.tier(),
                Reach::Connect { host: host.clone(), access: self.command.access },
                preview,
            );
            self.is_deciding.send_replace(true);
            let passed = self.permit.extend(intent).await;
            self.is_deciding.send_replace(false);
            let was_free = passed.as_ref().is_ok_and(|permit| !permit.is_approved());
            self.any_put_to_the_user.fetch_or(!was_free, Ordering::Relaxed);
            match passed {
                Ok(permit) => approved.extend(permit.is_approved().then(|| host.clone())),
                Err(denial) => {
                    let mut blocked = self.blocked.locked();
                    if blocked.len() < MOST_REPORTED {
                        blocked.entry(host.to_string()).or_insert_with(|| denial.reason().into());
                    }
                    // The reason may quote flagged text, and the command's output goes to the model.
                    return Err("the user's policy does not allow it".into());
                }
            }
        }
        self.any_made.store(true, Ordering::Relaxed);
        Ok(self.egress.addresses_for(&host, None))
    }

    /// Time spent waiting for the user does not count.
    pub async fn sleep_unless_asking(&self, mut left: Duration) {
        let mut is_deciding = self.is_deciding.subscribe();
        while is_deciding.wait_for(|is_deciding| !is_deciding).await.is_ok() {
            let since = Instant::now();
            if tokio::time::timeout(left, is_deciding.wait_for(|is_deciding| *is_deciding))
                .await
                .is_err()
            {
                return;
            }
            left = left.saturating_sub(since.elapsed());
        }
    }

    /// Each host, with why.
    pub fn blocked(&self) -> BTreeMap<String, String> {
        self.blocked.locked().clone()
    }

    /// A denial counts, though a rule may have made it.
    pub fn any_put_to_the_user(&self) -> bool {
        self.any_put_to_the_user.load(Ordering::Relaxed)
    }

    pub fn any_made(&self) -> bool {
        self.any_made.load(Ordering::Relaxed)
    }
}
