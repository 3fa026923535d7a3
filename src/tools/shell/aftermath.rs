//! What follows a command: rolling back what must not stand, and telling the model what it was kept from.

use std::sync::Arc;

use super::{connections::Connections, refusals};
use crate::{
    gate::Output,
    policy::{Command, Script},
    sync::blocking,
    text,
    tools::ToolContext,
    types::{Access, Outcome},
    workspace::{CommandSupervisor, EarlierIndexes, Refusal},
};

/// What there is to tell of a command beside its output.
pub(super) struct Aftermath {
    pub connections: Arc<Connections>,
    pub confinement: Confinement,
    pub withheld_variables: Vec<String>,
    pub earlier_indexes: Arc<EarlierIndexes>,
    /// Of the turn that started it.
    pub turn_number: u64,
}

#[derive(Clone, Copy)]
pub(super) enum CommandEnding {
    Call { has_succeeded: bool, was_denied_a_read: bool },
    Job,
}

/// How a command is held, as far as that matters once it has ended.
pub(super) enum Confinement {
    Brokered {
        supervisor: Arc<CommandSupervisor>,
        runs_git: bool,
        may_write_a_mask: bool,
    },
    /// By mounts, Landlock or Seatbelt alone, with the secret files that these hide.
    WithoutBroker {
        hidden_secrets: Vec<String>,
    },
    /// With the folders that were left off its `PATH`.
    None {
        left_off_path: Vec<String>,
    },
}

impl Aftermath {
    /// To be called when the command has ended. Returns what to say of it, if its changes must not stand.
    pub async fn settle(
        &self,
        context: &Arc<ToolContext>,
        command: &Command,
        ending: CommandEnding,
    ) -> Option<String> {
        let told = self.roll_back_if_due(context, command, ending).await;
        if !self.earlier_indexes.is_empty() {
            let (checkpoints, indexes) =
                (context.checkpoints.clone(), self.earlier_indexes.clone());
            if let Err(error) = blocking(move || checkpoints.note_changed_entries(&indexes)).await {
                context
                    .ask
                    .warn(format!("a command may have made git track a secret file: {error}"));
            }
        }
        told
    }

    pub async fn has_written_a_mask(&self) -> bool {
        let Confinement::Brokered { supervisor, may_write_a_mask: true, .. } = &self.confinement
        else {
            return false;
        };
        let supervisor = supervisor.clone();
        blocking(move || Ok(supervisor.has_written_a_mask())).await.unwrap_or(true)
    }

    /// Takes back what a reading command wrote to the caches, or all of a command that must not stand.
    async fn roll_back_if_due(
        &self,
        context: &Arc<ToolContext>,
        command: &Command,
        ending: CommandEnding,
    ) -> Option<String> {
        let Confinement::Brokered { supervisor, runs_git, may_write_a_mask } = &self.confinement
        else {
            return None;
        };
        if let Some(states) = supervisor.take_first_states_in_lfs() {
            let checkpoints = context.checkpoints.clone();
            if let Err(error) = blocking(move || checkpoints.roll_back(states)).await {
                context.ask.warn(format!("a command has left something in .git/lfs: {error}"));
            }
        }
        let states = supervisor.take_first_states()?;
        let is_half_done = *runs_git && self.is_git_half_done(supervisor, command, ending);
        let (context, has_only_read) = (context.clone(), supervisor.has_only_read());
        let (may_write_a_mask, turn_number) = (*may_write_a_mask, self.turn_number);
        let roll_back = move || {
            let written_mask = (may_write_a_mask && !has_only_read)
                .then(|| context.checkpoints.find_written_mask(&states))
                .flatten();
            let why = match written_mask {
                _ if has_only_read => "it had only read access".into(),
                _ if is_half_done => "git was refused part of the way through".into(),
                _ if states.has_made_a_private_worktree(&context.workspace) => {
                    "a worktree outside the workspace needs access host".into()
                }
                Some((path, mask)) => format!(
                    "it wrote {mask}, which stands for a credential, to {}",
                    context.workspace.show(&path)
                ),
                None => return Ok(None),
            };
            let outcome = match ending {
                CommandEnding::Job if !context.checkpoints.is_in_turn(turn_number) => {
                    Err(std::io::Error::other("the turn that started it is over"))
                }
                _ => context.checkpoints.roll_back(states),
            };
            Ok(match outcome {
                Ok(()) if has_only_read => None,
                Ok(()) => Some(format!(
                    "all that it changed was rolled back, whatever it printed, since {why}"
                )),
                Err(error) => Some(format!(
                    "it should have been rolled back, since {why}, but its changes may still stand: {error}. Undo takes back one turn at a time, so repeat it until they are gone"
                )),
            })
        };
        blocking(roll_back).await.ok().flatten()
    }

    fn is_git_half_done(
        &self,
        supervisor: &CommandSupervisor,
        command: &Command,
        ending: CommandEnding,
    ) -> bool {
        let CommandEnding::Call { has_succeeded, was_denied_a_read } = ending else { return false };
        let refusals = supervisor.refusals();
        // A hook may fail for its own reasons, and the other parts of a chain have done what they were meant to.
        let has_failed_for_a_refusal = !has_succeeded
            && (was_denied_a_read
                || self.connections.has_blocked()
                || refusals.contains_key(&Refusal::OutsideWrite))
            && Script::parse(&command.text).is_only_git();
        has_failed_for_a_refusal || refusals.keys().any(Refusal::leaves_work_half_done)
    }

    /// Adds what the command has been kept from since this was last called. `seen` is its text and its output.
    pub fn explain(
        &self,
        context: &ToolContext,
        mut output: Output,
        outcome: Outcome,
        command: &Command,
        seen: &[&str],
    ) -> Output {
        output = self.explain_confinement(context, output, outcome, command);
        for (host, why) in self.connections.take_blocked() {
            context.ask.warn(format!("a connection to {host} was blocked: {why}"));
            let remedy = if context.policy.borrow().airgap {
                "the user has turned airgap on".into()
            } else {
                format!("needs [\"host {}\"] asks for it", host.authority())
            };
            output = output.remark(format!(
                "A connection to {host} was not allowed. Do not work round that; {remedy}."
            ));
        }
        if outcome == Outcome::Failed {
            output = refusals::explain_variables(output, &self.withheld_variables, seen);
        }
        output
    }

    fn explain_confinement(
        &self,
        context: &ToolContext,
        mut output: Output,
        outcome: Outcome,
        command: &Command,
    ) -> Output {
        match &self.confinement {
            Confinement::Brokered { supervisor, .. } => {
                let mut refusals = supervisor.take_refusals();
                if !self.connections.has_any() {
                    refusals.remove(&Refusal::LessCredentials);
                }
                output = refusals::explain(output, context, refusals, outcome == Outcome::Ok);
            }
            Confinement::WithoutBroker { hidden_secrets } if outcome == Outcome::Failed => {
                if command.access == Access::Read {
                    output = output.remark("If it needs to write, run it with access write.");
                }
                if !hidden_secrets.is_empty() {
                    output = output.remark(format!(
                        "These secret files were withheld from it: {}.",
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
            Confinement::WithoutBroker { .. } | Confinement::None { .. } => {}
        }
        output
    }
}
