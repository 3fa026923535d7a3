//! Asks the gate on behalf of a running sandboxed command, which waits for the answer.
//!
//! A command may ask for a host, a folder, a protected path or `write` access, or to destroy
//! content that undo cannot save.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::command_intent;
use crate::{
    gate::{GateResult, Intent, Permit, ToolOutput},
    policy::{CallTarget, ClassifiedPath, CommandFacts, PathZone, RuleTarget},
    protocol::Preview,
    sync::{Locked, sleep_while_awake},
    tools::content_loss_intent,
    types::{Access, Tier},
    workspace::{ApprovalCallback, NeededApproval, Workspace},
};

/// The label of the preview field that says what else an approval allows.
const SCOPE: &str = "yes allows";

/// The requests that one running command makes of the gate, and the denials that it got.
pub(super) struct CommandQuestions {
    permit: Mutex<Permit>,
    /// The command, whose access level rises if it is given `write`.
    command: Mutex<CommandFacts>,
    /// What the user has approved for the rest of this command, beyond its access level.
    approvals: Mutex<Vec<(Tier, CallTarget, Preview)>>,
    /// The number of requests that are waiting for an answer.
    waiting: watch::Sender<usize>,
    /// The first denial of something that the command wanted to change.
    denial: Mutex<Option<ToolOutput>>,
    /// The first denial of something that it wanted to read. Many commands succeed regardless.
    denied_read: Mutex<Option<ToolOutput>>,
    /// Cancelled when the command is stopped or has ended, which withdraws its questions.
    pub finished: CancellationToken,
}

impl CommandQuestions {
    /// Creates the state for a command that is about to start.
    pub fn new(permit: Permit, command: CommandFacts) -> Arc<Self> {
        Arc::new(Self {
            finished: CancellationToken::new(),
            permit: Mutex::new(permit),
            approvals: Mutex::default(),
            command: Mutex::new(command),
            waiting: watch::Sender::new(0),
            denial: Mutex::default(),
            denied_read: Mutex::default(),
        })
    }

    /// Returns the permit through which the command asks.
    pub fn permit(&self) -> Permit {
        self.permit.locked().clone()
    }

    /// Lets the command go on asking after its turn has ended.
    pub fn become_job(&self) {
        let mut permit = self.permit.locked();
        *permit = permit.for_background_job();
    }

    /// Prepares the command for the input that `permit` allows.
    ///
    /// The input could use whatever the user has approved for the command so far, so each of those
    /// approvals passes the gate again. Later requests are then made in the name of the input, to
    /// which a rule for the command does not apply.
    pub async fn admit_input(&self, permit: &Permit) -> GateResult<()> {
        let approvals = self.approvals.locked().clone();
        for (tier, target, preview) in approvals {
            let trigger = Some("the job has this approval, and its input could use it".into());
            permit.request_more(Intent { trigger, ..Intent::new(tier, target, preview) }).await?;
        }
        if let CallTarget::Command(input) = permit.target() {
            self.command.locked().text.clone_from(&input.text);
        }
        Ok(())
    }

    /// Returns the command with its current access level.
    pub fn command(&self) -> CommandFacts {
        self.command.locked().clone()
    }

    /// Removes and returns the first denial of a change.
    pub fn take_denial(&self) -> Option<ToolOutput> {
        self.denial.locked().take()
    }

    /// Removes and returns the first denial of a read.
    pub fn take_denied_read(&self) -> Option<ToolOutput> {
        self.denied_read.locked().take()
    }

    /// Requests a permit from the gate. The command's timeout is paused meanwhile.
    pub async fn request_permit(&self, intent: Intent) -> GateResult<Permit> {
        let approval = (intent.tier, intent.target.clone(), intent.preview.clone());
        self.waiting.send_modify(|count| *count += 1);
        let permit = self.finished.run_until_cancelled(self.permit().request_more(intent)).await;
        self.waiting.send_modify(|count| *count -= 1);
        let permit = permit.unwrap_or_else(|| Err(ToolOutput::not_started()))?;
        // An approved read becomes a rule, and approved writing becomes the access level.
        if permit.is_approved()
            && !matches!(permit.target(), CallTarget::Read(_) | CallTarget::Command(_))
        {
            self.approvals.locked().push(approval);
        }
        Ok(permit)
    }

    /// Returns the blocking callback through which the file broker's threads ask. A hook has the
    /// access level that its config names, and cannot ask for more.
    pub fn asker(self: &Arc<Self>, workspace: Arc<Workspace>, is_hook: bool) -> ApprovalCallback {
        let (questions, runtime) = (self.clone(), tokio::runtime::Handle::current());
        Arc::new(move |need| {
            if is_hook
                && !matches!(
                    need,
                    NeededApproval::Loss { .. } | NeededApproval::PackageChange { .. }
                )
            {
                return false;
            }
            let (questions, workspace) = (questions.clone(), workspace.clone());
            let (answer, answered) = mpsc::channel();
            runtime.spawn(async move { answer.send(questions.ask(need, &workspace).await) });
            answered.recv().unwrap_or(false)
        })
    }

    /// Sleeps for `duration`, not counting the time spent suspended or waiting for the user.
    pub async fn sleep_unless_asking(&self, duration: Duration) {
        let mut waiting = self.waiting.subscribe();
        // This sleep advances only while it is polled.
        let mut sleep = std::pin::pin!(sleep_while_awake(duration));
        while waiting.wait_for(|&count| count == 0).await.is_ok() {
            tokio::select! {
                biased;
                _ = waiting.wait_for(|&count| count > 0) => {}
                () = &mut sleep => return,
            }
        }
    }

    async fn ask_to_read(&self, path: &Path, subject: PathBuf, workspace: &Workspace) -> bool {
        let folder = workspace.show_briefly(&subject);
        let preview = Preview::Fields(vec![
            ("reads".into(), workspace.show_briefly(path)),
            ("command".into(), self.command().text),
            (SCOPE.into(), format!("{folder}, except its secret files, until weir exits")),
        ]);
        let place = ClassifiedPath { path: subject.clone(), zone: PathZone::Outside };
        match self.request_permit(Intent::reading(place, preview)).await {
            Ok(permit) => {
                permit.allow_for_the_session(RuleTarget::Read(crate::types::PathPattern::literal(
                    subject,
                )));
                true
            }
            Err(denial) => {
                self.denied_read.locked().get_or_insert(denial);
                false
            }
        }
    }

    async fn ask(&self, need: NeededApproval, workspace: &Workspace) -> bool {
        let mut command = self.command();
        let intent = match need {
            NeededApproval::Read { path, subject } => {
                return self.ask_to_read(&path, subject, workspace).await;
            }
            NeededApproval::ProtectedChange { path, is_in_git_folder } => {
                let others = if is_in_git_folder {
                    "the hooks and config in .git, for this command"
                } else {
                    "the other hooks and agent configs among your files, for this command"
                };
                let preview = Preview::Fields(vec![
                    ("changes".into(), workspace.show(&path)),
                    ("command".into(), command.text.clone()),
                    (SCOPE.into(), others.into()),
                ]);
                Intent::new(command.tier(), CallTarget::HookOrConfig(path), preview)
            }
            NeededApproval::PackageChange { path, folder } => {
                let all = format!("everything in {}, for this command", workspace.show(&folder));
                let preview = Preview::Fields(vec![
                    ("changes".into(), workspace.show(&path)),
                    ("command".into(), command.text.clone()),
                    (SCOPE.into(), all),
                ]);
                let trigger = Some("one of your guard hooks loads packages from there".into());
                let intent = Intent::new(command.tier(), CallTarget::HookOrConfig(folder), preview);
                Intent { trigger, ..intent }
            }
            NeededApproval::Write(path) => {
                command.access = Access::Write;
                let changed = if workspace.is_in_private_layer(&path) {
                    "the sandbox's private copy of your home folder or caches".into()
                } else {
                    workspace.show(&path)
                };
                let trigger = Some(format!("the running command is waiting to change {changed}"));
                let without_needs = CommandFacts { needs: Vec::new(), ..command.clone() };
                Intent { trigger, ..command_intent(without_needs) }
            }
            NeededApproval::Loss { path, size, why } => {
                let mut intent = content_loss_intent(workspace, path, size, why);
                if let Preview::Fields(fields) = &mut intent.preview {
                    fields.push(("command".into(), command.text.clone()));
                    let others = "anything else that this command destroys and undo cannot save";
                    fields.push((SCOPE.into(), others.into()));
                }
                intent
            }
        };
        match self.request_permit(intent).await {
            Ok(_) => {
                let mut current = self.command.locked();
                current.access = current.access.max(command.access);
                true
            }
            Err(denial) => {
                self.denial.locked().get_or_insert(denial);
                false
            }
        }
    }
}
