//! What happens after a command ends: rolling back changes that must not stay, and telling the
//! model what the sandbox blocked.

use std::sync::Arc;

use super::{connections::CommandConnections, refusals};
use crate::{
    gate::ToolOutput,
    policy::{CommandFacts, ShellScript},
    sync::blocking,
    text,
    tools::ToolContext,
    types::{Access, Outcome},
    workspace::{CommandSupervisor, EarlierIndexes, SandboxRefusal},
};

/// The state that is needed after a command ends, to clean up and to explain what was blocked.
pub(super) struct CommandFollowUp {
    pub connections: Arc<CommandConnections>,
    pub sandboxing: CommandSandboxing,
    pub withheld_variables: Vec<String>,
    pub earlier_indexes: Arc<EarlierIndexes>,
    /// The number of the turn that started the command.
    pub turn_number: u64,
}

/// Whether a command ended as a call, and how, or as a background job.
#[derive(Clone, Copy)]
pub(super) enum CommandEnding {
    Call { has_succeeded: bool, was_denied_a_read: bool },
    Job,
}

/// How a command was sandboxed, as far as that matters once it has ended.
pub(super) enum CommandSandboxing {
    /// The command ran under the file broker.
    WithBroker { supervisor: Arc<CommandSupervisor>, runs_git: bool, may_write_a_mask: bool },
    /// The command was restricted only by mounts, Landlock or Seatbelt, which hid these secret
    /// files.
    WithoutBroker { hidden_secrets: Vec<String> },
    /// The command ran outside the sandbox, with these folders removed from its `PATH`.
    Unsandboxed { left_off_path: Vec<String> },
}

impl CommandFollowUp {
    /// Cleans up after the command has ended. If its changes had to be rolled back, returns a
    /// clause that says so.
    pub async fn clean_up(
        &self,
        context: &Arc<ToolContext>,
        command: &CommandFacts,
        ending: CommandEnding,
    ) -> Option<String> {
        let rollback = self.roll_back_if_needed(context, command, ending).await;
        if context.workspace.take_failure_to_search_history() {
            context.ask.warn(
                "git's history could not be searched in time, so commands can read earlier \
                 versions of the files that other agents' rules deny",
            );
        }
        if !self.earlier_indexes.is_empty() {
            let (checkpoints, indexes) =
                (context.checkpoints.clone(), self.earlier_indexes.clone());
            if let Err(error) = blocking(move || checkpoints.save_index_changes(&indexes)).await {
                let problem = "a command may have made git track a secret file";
                context.ask.warn(format!("{problem}: {error}"));
            }
        }
        rollback
    }

    /// Whether the sandbox is known to have refused the command a file or a connection.
    pub fn was_refused_something(&self) -> bool {
        let is_harmless = |refusal: &SandboxRefusal| {
            matches!(refusal, SandboxRefusal::WithoutCredentials | SandboxRefusal::BroadListing)
        };
        self.connections.has_blocked()
            || matches!(&self.sandboxing, CommandSandboxing::WithBroker { supervisor, .. } if !supervisor.refusals().keys().all(is_harmless))
    }

    /// Prepares a command that began as a call to go on as a job. Returns whether it can.
    pub async fn try_to_become_job(&self) -> bool {
        let CommandSandboxing::WithBroker { supervisor, .. } = &self.sandboxing else {
            return true;
        };
        let supervisor = supervisor.clone();
        blocking(move || Ok(supervisor.try_to_become_job())).await.unwrap_or(false)
    }

    /// Whether the command has written a mask to a file. If that cannot be checked, it counts as
    /// yes.
    pub async fn has_written_a_mask(&self) -> bool {
        let CommandSandboxing::WithBroker { supervisor, may_write_a_mask: true, .. } =
            &self.sandboxing
        else {
            return false;
        };
        let supervisor = supervisor.clone();
        blocking(move || Ok(supervisor.has_written_a_mask())).await.unwrap_or(true)
    }

    /// Reverts what a command with `read` access wrote to the caches, or all the changes of a
    /// command whose result must not stay.
    async fn roll_back_if_needed(
        &self,
        context: &Arc<ToolContext>,
        command: &CommandFacts,
        ending: CommandEnding,
    ) -> Option<String> {
        let CommandSandboxing::WithBroker { supervisor, runs_git, may_write_a_mask } =
            &self.sandboxing
        else {
            return None;
        };
        if let Some(states) = supervisor.take_first_states_in_lfs() {
            let checkpoints = context.checkpoints.clone();
            if let Err(error) = blocking(move || checkpoints.roll_back(states)).await {
                context.ask.warn(format!("a command's changes in .git/lfs remain: {error}"));
            }
        }
        let states = supervisor.take_first_states()?;
        let is_half_done = *runs_git && self.is_git_half_done(supervisor, command, ending);
        let context = context.clone();
        let has_only_read = supervisor.has_only_read();
        let may_write_a_mask = *may_write_a_mask;
        let turn_number = self.turn_number;
        let roll_back = move || {
            let written_mask = (may_write_a_mask && !has_only_read)
                .then(|| context.checkpoints.find_written_mask(&states))
                .flatten();
            let why = match written_mask {
                _ if has_only_read => "it had only read access".into(),
                _ if is_half_done => "git was blocked part of the way through".into(),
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
                    "everything that it changed was rolled back, whatever it printed, since {why}"
                )),
                Err(error) => Some(format!(
                    "it should have been rolled back, since {why}, but its changes may remain: {error}. Undo reverts one turn at a time, so repeat it until they are gone"
                )),
            })
        };
        blocking(roll_back).await.ok().flatten()
    }

    /// Whether the sandbox stopped a git command in the middle of its work.
    fn is_git_half_done(
        &self,
        supervisor: &CommandSupervisor,
        command: &CommandFacts,
        ending: CommandEnding,
    ) -> bool {
        let CommandEnding::Call { has_succeeded, was_denied_a_read } = ending else { return false };
        let refusals = supervisor.refusals();
        // A failure alone is not enough: a git hook may fail for its own reasons, and the other
        // parts of a command chain have done their work.
        let has_failed_for_a_refusal = !has_succeeded
            && (was_denied_a_read
                || self.connections.has_blocked()
                || refusals.contains_key(&SandboxRefusal::OutsideWrite))
            && ShellScript::parse(&command.text).is_only_git();
        has_failed_for_a_refusal || refusals.keys().any(SandboxRefusal::leaves_work_half_done)
    }

    /// Adds remarks on what the command was blocked from since the last call of this method. `seen`
    /// is the command's text and its output.
    pub fn explain(
        &self,
        context: &ToolContext,
        mut output: ToolOutput,
        outcome: Outcome,
        command: &CommandFacts,
        seen: &[&str],
    ) -> ToolOutput {
        output = self.explain_sandboxing(context, output, outcome, command);
        for (host, why) in self.connections.take_blocked() {
            context.ask.warn(format!("a connection to {host} was blocked: {why}"));
            let remedy = if context.policy.borrow().airgap {
                "the user has turned airgap on".into()
            } else {
                format!("needs [\"host {}\"] asks for it", host.authority())
            };
            output = output.remark(format!(
                "A connection to {host} was not allowed. Do not work around that; {remedy}."
            ));
        }
        if outcome == Outcome::Failed {
            output = refusals::explain_variables(output, &self.withheld_variables, seen);
        }
        output
    }

    fn explain_sandboxing(
        &self,
        context: &ToolContext,
        mut output: ToolOutput,
        outcome: Outcome,
        command: &CommandFacts,
    ) -> ToolOutput {
        match &self.sandboxing {
            CommandSandboxing::WithBroker { supervisor, .. } => {
                let mut refusals = supervisor.take_refusals();
                if !self.connections.has_any() {
                    refusals.remove(&SandboxRefusal::WithoutCredentials);
                }
                output = refusals::explain(output, context, refusals, outcome == Outcome::Ok);
            }
            CommandSandboxing::WithoutBroker { hidden_secrets } if outcome == Outcome::Failed => {
                if command.access == Access::Read {
                    output = output.remark("If it needs to write, run it with access write.");
                }
                if !hidden_secrets.is_empty() {
                    let files = text::short_list(hidden_secrets);
                    output = output
                        .remark(format!("These secret files were withheld from it: {files}."));
                }
            }
            CommandSandboxing::Unsandboxed { left_off_path } if !left_off_path.is_empty() => {
                output = output.remark(format!(
                    "Its PATH left out {}, which the sandbox can change; name a program there by its path.",
                    text::short_list(left_off_path)
                ));
            }
            CommandSandboxing::WithoutBroker { .. } | CommandSandboxing::Unsandboxed { .. } => {}
        }
        output
    }
}
