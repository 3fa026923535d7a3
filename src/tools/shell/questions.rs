//! The questions that a confined command raises while it waits: for a host, a folder, a protected path, `write`, or to lose old content.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::intent;
use crate::{
    gate::{Intent, Output, Permit},
    policy::{Command, Place, Reach, Target, Zone},
    protocol::Preview,
    sync::Locked,
    tools::loss_intent,
    types::{Access, Tier},
    workspace::{Asker, Need, Workspace},
};

pub(super) struct Questions {
    pub permit: Permit,
    /// Its access grows if it is given `write`.
    command: Mutex<Command>,
    waiting: watch::Sender<usize>,
    /// The first no to something that it wanted to change.
    denial: Mutex<Option<Output>>,
    /// The first no to something that it wanted to read. Many a command does without.
    denied_read: Mutex<Option<Output>>,
    /// Cancelled when the command is stopped or has ended, which withdraws its questions.
    pub is_over: CancellationToken,
}

impl Questions {
    pub fn new(permit: Permit, command: Command) -> Arc<Self> {
        Arc::new(Self {
            is_over: permit.turn().cancel.child_token(),
            permit,
            command: Mutex::new(command),
            waiting: watch::Sender::new(0),
            denial: Mutex::default(),
            denied_read: Mutex::default(),
        })
    }

    pub fn command(&self) -> Command {
        self.command.locked().clone()
    }

    pub fn take_denial(&self) -> Option<Output> {
        self.denial.locked().take()
    }

    pub fn take_denied_read(&self) -> Option<Output> {
        self.denied_read.locked().take()
    }

    /// Passes the gate, while the command's timeout stands still.
    pub async fn pass(&self, intent: Intent) -> Result<Permit, Output> {
        self.waiting.send_modify(|count| *count += 1);
        let passed = self.is_over.run_until_cancelled(self.permit.extend(intent)).await;
        self.waiting.send_modify(|count| *count -= 1);
        passed.unwrap_or_else(|| Err(Output::not_started()))
    }

    /// For the broker's threads. A hook has the access that its config names, and is offered no more.
    pub fn asker(self: &Arc<Self>, workspace: Arc<Workspace>, is_hook: bool) -> Asker {
        let (questions, runtime) = (self.clone(), tokio::runtime::Handle::current());
        Arc::new(move |need| {
            if is_hook && !matches!(need, Need::Loss { .. }) {
                return false;
            }
            let (questions, workspace) = (questions.clone(), workspace.clone());
            let (answer, answered) = mpsc::channel();
            runtime.spawn(async move { answer.send(questions.ask(need, &workspace).await) });
            answered.recv().unwrap_or(false)
        })
    }

    /// Time spent waiting for the user does not count.
    pub async fn sleep_unless_asking(&self, mut left: Duration) {
        let mut waiting = self.waiting.subscribe();
        while waiting.wait_for(|&count| count == 0).await.is_ok() {
            let since = Instant::now();
            if tokio::time::timeout(left, waiting.wait_for(|&count| count > 0)).await.is_err() {
                return;
            }
            left = left.saturating_sub(since.elapsed());
        }
    }

    async fn ask_to_read(&self, path: &Path, subject: PathBuf, workspace: &Workspace) -> bool {
        let preview = Preview::Fields(vec![
            ("reads".into(), workspace.show_briefly(path)),
            ("command".into(), self.command().text),
            (
                "a yes covers".into(),
                format!(
                    "{}, less its secret files, until weir ends",
                    workspace.show_briefly(&subject)
                ),
            ),
        ]);
        let place = Place { path: subject.clone(), zone: Zone::Outside };
        match self.pass(Intent::new(Tier::ReadOnly, Reach::Read(place), preview)).await {
            Ok(permit) => {
                permit.allow_for_the_session(Target::Read(subject));
                true
            }
            Err(denial) => {
                self.denied_read.locked().get_or_insert(denial);
                false
            }
        }
    }

    async fn ask(&self, need: Need, workspace: &Workspace) -> bool {
        let mut command = self.command();
        let intent = match need {
            Need::Read { path, subject } => {
                return self.ask_to_read(&path, subject, workspace).await;
            }
            Need::Steering { path, is_in_git_folder } => {
                let others = if is_in_git_folder {
                    "the hooks and config in .git, for this command"
                } else {
                    "the other hooks and agent configs among your files, for this command"
                };
                let preview = Preview::Fields(vec![
                    ("changes".into(), workspace.show(&path)),
                    ("command".into(), command.text.clone()),
                    ("a yes covers".into(), others.into()),
                ]);
                Intent::new(command.tier(), Reach::Steering(path), preview)
            }
            Need::Write(path) => {
                command.access = Access::Write;
                let changed = if workspace.is_private(&path) {
                    "the sandbox's private home or caches".into()
                } else {
                    workspace.show(&path)
                };
                let occasion = Some(format!("it wants to change {changed}, and waits"));
                Intent { occasion, ..intent(Command { needs: Vec::new(), ..command.clone() }) }
            }
            Need::Loss { path, size, why } => {
                let mut intent = loss_intent(workspace, path, size, why);
                if let Preview::Fields(fields) = &mut intent.preview {
                    fields.push(("command".into(), command.text.clone()));
                    fields.push((
                        "a yes covers".into(),
                        "all else that this command destroys and that does not fit".into(),
                    ));
                }
                intent
            }
        };
        match self.pass(intent).await {
            Ok(_) => {
                *self.command.locked() = command;
                true
            }
            Err(denial) => {
                self.denial.locked().get_or_insert(denial);
                false
            }
        }
    }
}
