//! One run of a command: its confinement, and what the model is told afterwards.

use std::{sync::Arc, time::Duration};

use super::{connections::Connections, questions::Questions, refusals};
use crate::{
    egress::{Channel, Status},
    event::{Access, Event, Origin, Outcome},
    gate::{HookRun, Output, Permit},
    policy::{Command, Reach, Strength},
    sandbox::{self, Confined, End, Running},
    sync::{Locked, blocking},
    text::{self, mask},
    tools::Kit,
    workspace::{CommandSupervisor, Terms},
};

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Call,
    Job,
    Hook(&'a HookRun),
}

pub(super) struct Started {
    kit: Arc<Kit>,
    pub running: Running,
    pub questions: Arc<Questions>,
    connections: Arc<Connections>,
    confinement: Confinement,
}

/// How a command is held, as far as that matters once it has ended.
enum Confinement {
    Brokered(Arc<CommandSupervisor>),
    /// By mounts or Landlock alone, with the secret files that these hide.
    Partial {
        hidden_secrets: Vec<String>,
    },
    /// With the folders that were left off its `PATH`.
    None {
        left_off_path: Vec<String>,
    },
}

impl Started {
    pub async fn launch(
        kit: &Arc<Kit>,
        permit: &Permit,
        purpose: Purpose<'_>,
    ) -> Result<Self, Output> {
        let Reach::Command(command) = permit.reach().clone() else {
            return Err(Output::failed("this permit is not for a command"));
        };
        let cannot_run = |error| Output::failed(format!("cannot run the command: {error}"));
        let hook = if let Purpose::Hook(hook) = purpose { Some(hook) } else { None };
        let sandbox = kit.sandbox_for(hook).await;
        let questions = Questions::new(permit.clone(), command.clone());
        let mut program =
            sandbox::shell(&command.text, kit.workspace.start(), &kit.shell.withheld.locked())
                .map_err(cannot_run)?;
        let (confined, confinement) = if command.access == Access::Host {
            let mut left_off_path = Vec::new();
            // With no sandbox at all there is nothing to escape from, and the project's own programs must work.
            if command.sandbox != Strength::Absent {
                let path = sandbox::SearchPath::of_user();
                program.set_variable("PATH", path.trusted);
                left_off_path.extend(path.left_out.iter().map(|folder| kit.workspace.show(folder)));
            }
            (None, Confinement::None { left_off_path })
        } else {
            sandbox::without_secrets(&mut program.env, &[]);
            let (confined, confinement) =
                confine(kit, &questions, purpose).await.map_err(cannot_run)?;
            (Some(confined), confinement)
        };
        if !command.is_tracked() {
            kit.egress
                .note(Channel::Shell, None, permit.cause(), Status::Untracked)
                .map_err(Output::failed)?;
        }
        let connections = Connections::new(questions.clone(), kit.egress.clone());
        let services = kit.policy.borrow().local_services();
        sandbox.bring_in(services);
        let input = hook.map(|hook| hook.event.clone());
        let running =
            Running::start(input, permit.turn().result_limit(), |streams| match &confined {
                None => program.spawn(streams),
                Some(confined) => sandbox.spawn(program, confined, connections.caller(), streams),
            });
        Ok(Self {
            kit: kit.clone(),
            running: running.map_err(cannot_run)?,
            questions,
            connections,
            confinement,
        })
    }

    pub async fn finish(mut self, timeout: Duration) -> Result<Output, Output> {
        let questions = &self.questions;
        let stop = async {
            let timed_out =
                questions.is_over.run_until_cancelled(questions.sleep_unless_asking(timeout)).await;
            timed_out.map_or(End::Interrupted, |()| End::TimedOut)
        };
        let (output, id) =
            (self.running.shared_output(), questions.permit.cause().call.unwrap_or_default());
        let end = tokio::select! {
        end = self.running.finish(stop) => end,
        never = show_latest(&self.kit, &id, &output), if self.kit.ask.is_attended() => match never {},
        };
        let denial = questions.take_denial();
        questions.is_over.cancel();
        self.tidy_layers().await;
        let (outcome, how) = match end
            .map_err(|error| Output::failed(format!("cannot run the command: {error}")))?
        {
            End::Exited(0) => (Outcome::Ok, "exit code 0".into()),
            End::Exited(code) => (Outcome::Failed, format!("exit code {code}")),
            End::TimedOut => (
                Outcome::Failed,
                format!("timed out after {} and was ended", text::seconds(timeout)),
            ),
            End::Interrupted => (Outcome::Interrupted, "stopped while it ran".into()),
        };
        let command = questions.command();
        let mut output = Output::new(Origin::Command, self.running.output())
            .remark(format!("{how}; {}", describe(&command)))
            .of_command(&command);
        output = if outcome == Outcome::Ok {
            output.note(format!("access {}", command.access))
        } else {
            output.ending(outcome, how)
        };
        output = self.explain_confinement(output, outcome);
        for (host, why) in self.connections.blocked() {
            self.kit.ask.warn(format!("a connection to {host} was blocked: {why}"));
            output = output
                .remark(format!("A connection to {host} was not allowed; do not work round that."));
        }
        Ok(match denial.filter(|_| outcome != Outcome::Interrupted) {
            Some(denial) => output.ended_by(denial),
            None => output,
        })
    }

    /// Rolls back what a reading command wrote to the caches, and lets the layers see what has changed under them.
    async fn tidy_layers(&self) {
        match &self.confinement {
            Confinement::Brokered(supervisor) => {
                let Some(writes) = supervisor.take_writes_to_roll_back() else { return };
                let checkpoints = self.kit.checkpoints.clone();
                if let Err(error) = blocking(move || checkpoints.roll_back(writes)).await {
                    self.kit.ask.warn(format!(
                        "a reading command has left something in the sandbox's caches: {error}"
                    ));
                }
            }
            Confinement::Partial { .. } => return,
            Confinement::None { .. } => {}
        }
        for sandbox in self.kit.shell.started_sandboxes() {
            sandbox.refresh();
        }
    }

    fn explain_confinement(&self, mut output: Output, outcome: Outcome) -> Output {
        match &self.confinement {
            Confinement::Brokered(supervisor) => {
                output = refusals::explain(
                    output,
                    &self.kit,
                    supervisor.refusals(),
                    outcome == Outcome::Ok,
                );
            }
            Confinement::Partial { hidden_secrets } if outcome == Outcome::Failed => {
                if self.questions.command().access == Access::Read {
                    output = output.remark("If it needs to write, run it with access write.");
                }
                if !hidden_secrets.is_empty() {
                    output = output.remark(format!(
                        "These secret files were hidden from it: {}.",
                        text::some_of(hidden_secrets)
                    ));
                }
            }
            Confinement::None { left_off_path } if !left_off_path.is_empty() => {
                output = output.remark(format!(
                    "Its PATH left out {}, which the sandbox can change; name a program there by its path.",
                    text::some_of(left_off_path)
                ));
            }
            Confinement::Partial { .. } | Confinement::None { .. } => {}
        }
        output
    }
}

/// Works out what a confined command may see and change.
async fn confine(
    kit: &Arc<Kit>,
    questions: &Arc<Questions>,
    purpose: Purpose<'_>,
) -> std::io::Result<(Confined, Confinement)> {
    let (permit, command) = (&questions.permit, questions.command());
    let rules = kit.policy.borrow().path_rules(&permit.turn().role);
    let terms = Terms { access: command.access, is_approved: permit.is_approved(), rules };
    let threshold = kit.policy.borrow().effective_threshold();
    let mut confined = Confined {
        is_reader: command.access == Access::Read,
        is_elevated: command.access == Access::Git && !threshold.covers(command.tier()),
        ..Confined::default()
    };
    let cancel = questions.is_over.clone();
    if command.sandbox != Strength::Full {
        let for_scan = kit.clone();
        let scan = move || for_scan.workspace.scanned_view(&for_scan.checkpoints, &terms, &cancel);
        let (view, secrets) = blocking(scan).await?;
        let hidden_secrets = secrets.iter().map(|path| kit.workspace.show(path)).collect();
        return Ok((Confined { view, ..confined }, Confinement::Partial { hidden_secrets }));
    }
    confined.view = kit.workspace.brokered_view(&terms);
    let ask = questions.asker(kit.workspace.clone(), matches!(purpose, Purpose::Hook(_)));
    let is_job = matches!(purpose, Purpose::Job);
    let supervisor =
        Arc::new(CommandSupervisor::new(kit.checkpoints.clone(), terms, is_job, ask, cancel));
    confined.supervisor = Some(supervisor.clone());
    Ok((confined, Confinement::Brokered(supervisor)))
}

async fn show_latest(
    kit: &Kit,
    id: &str,
    output: &std::sync::Mutex<text::HeadAndTail>,
) -> std::convert::Infallible {
    const EVERY: Duration = Duration::from_millis(100);
    const LINES: usize = 6;
    let mut shown = Vec::new();
    loop {
        tokio::time::sleep(EVERY).await;
        let all = output.locked().text();
        let all = mask::apply(mask::settled(&all));
        let mut lines: Vec<String> =
            all.trim_end().lines().rev().take(LINES).map(text::last_drawn).collect();
        lines.reverse();
        if lines != shown {
            kit.ask.emit(Event::Output { id: id.into(), lines: lines.clone() });
            shown = lines;
        }
    }
}

pub(super) fn describe(command: &Command) -> &'static str {
    match (command.access, command.sandbox) {
        (Access::Host, _) | (_, Strength::Absent) => "ran unconfined",
        (Access::Read, _) => "access read",
        (Access::Write, _) => "access write",
        (Access::Git, _) => "access git",
    }
}
