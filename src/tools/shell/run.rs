//! Runs one command: sets up its sandbox, starts it, and waits for it to end.

use std::{sync::Arc, time::Duration};

use super::{
    connections::CommandConnections,
    follow_up::{CommandEnding, CommandFollowUp, CommandSandboxing},
    questions::CommandQuestions,
};
use crate::{
    egress::{EgressChannel, EgressStatus},
    gate::{GateResult, HookRun, Permit, ToolOutput},
    policy::{CallTarget, CommandFacts, CommandNeed, SandboxStrength, ShellScript},
    protocol::Event,
    sandbox::{self, ProcessOutcome, RunningProcess, SandboxOptions},
    sync::{Locked, blocking},
    text::{self, mask},
    tools::ToolContext,
    types::{Access, Origin, Outcome},
    workspace::{CommandRights, CommandSupervisor, EarlierIndexes},
};

/// What a command is run for.
#[derive(Clone, Copy)]
pub(super) enum CommandPurpose<'a> {
    Call,
    Job,
    Hook(&'a HookRun),
}

/// A command that is running, with everything that is needed to finish it.
pub(super) struct StartedCommand {
    context: Arc<ToolContext>,
    pub running: RunningProcess,
    pub questions: Arc<CommandQuestions>,
    pub follow_up: CommandFollowUp,
}

impl StartedCommand {
    /// Starts the command that `permit` allows, at the access level that it allows.
    pub async fn launch(
        context: &Arc<ToolContext>,
        permit: &Permit,
        purpose: CommandPurpose<'_>,
    ) -> GateResult<Self> {
        let CallTarget::Command(command) = permit.target().clone() else {
            return Err(ToolOutput::failed("this permit is not for a command"));
        };

        let hook = if let CommandPurpose::Hook(hook) = purpose { Some(hook) } else { None };
        let sandbox = context.sandbox_for(hook).await;
        let questions = CommandQuestions::new(permit.clone(), command.clone());
        let folder = context.workspace.start();
        let program = sandbox::shell_program(
            &command.text,
            folder,
            &context.shell.withheld_variables.locked(),
        );
        let mut program = program.map_err(cannot_run)?;
        let mut withheld_variables = Vec::new();
        let earlier_indexes = Arc::default();
        let rules = context.policy.borrow().variable_rules(&permit.turn().role);
        program.env.retain(|(name, _)| rules.denied.iter().all(|denied| name != denied.as_str()));
        let (options, sandboxing) = if command.access == Access::Host {
            let mut left_off_path = Vec::new();
            // With no sandbox at all there is nothing to escape from, and the project's own
            // programs must work.
            if command.sandbox != SandboxStrength::Absent {
                let path = sandbox::SearchPath::of_user();
                program.set_variable("PATH", path.trusted);
                left_off_path
                    .extend(path.distrusted.iter().map(|path| context.workspace.show(path)));
            }
            (None, CommandSandboxing::Unsandboxed { left_off_path })
        } else {
            let needed = command.needs.iter().filter_map(|need| {
                if let CommandNeed::Variable(name) = need { Some(name.clone()) } else { None }
            });
            let allowed = Vec::from_iter(rules.allowed.into_iter().chain(needed));
            withheld_variables = sandbox::remove_secrets(&mut program.env, &allowed);
            let set_up = set_up_sandboxing(context, &questions, purpose, &earlier_indexes).await;
            let (options, sandboxing) = set_up.map_err(cannot_run)?;
            (Some(options), sandboxing)
        };
        if !command.is_tracked() {
            let noted = context.egress.record(
                EgressChannel::Shell,
                None,
                permit.cause(),
                EgressStatus::Untracked,
            );
            noted.map_err(ToolOutput::failed)?;
        }
        let services = context.policy.borrow().local_services();
        let connections =
            CommandConnections::new(questions.clone(), context.egress.clone(), services.clone());
        sandbox.forward_local_ports(services);
        let input = hook.map(|hook| hook.event.clone());
        let running =
            RunningProcess::start(input, permit.turn().result_limit(), |streams| match &options {
                None => program.spawn(streams),
                Some(options) => {
                    sandbox.spawn(program, options, connections.proxy_caller(), streams)
                }
            });
        Ok(Self {
            context: context.clone(),
            running: running.map_err(cannot_run)?,
            questions,
            follow_up: CommandFollowUp {
                connections,
                sandboxing,
                withheld_variables,
                earlier_indexes,
                turn_number: context.checkpoints.turn_number(),
            },
        })
    }

    /// Waits until the command exits, times out or is interrupted. Then cleans up, and returns its
    /// output with weir's remarks.
    pub async fn finish(mut self, timeout: Duration) -> GateResult<ToolOutput> {
        let questions = &self.questions;
        let stop = async {
            let timed_out = questions
                .finished
                .run_until_cancelled(questions.sleep_unless_asking(timeout))
                .await;
            timed_out.map_or(ProcessOutcome::Interrupted, |()| ProcessOutcome::TimedOut)
        };
        let output = self.running.shared_output();
        let id = questions.permit.cause().call.unwrap_or_default();
        let is_attended = self.context.ask.is_attended();
        let end = tokio::select! {
            end = self.running.finish(stop) => end,
            never = show_latest_output(&self.context, &id, &output), if is_attended => match never {},
        };
        let denial = questions.take_denial();
        questions.finished.cancel();
        let has_succeeded = matches!(end, Ok(ProcessOutcome::Exited(0)));
        let mut denied_read = questions.take_denied_read();
        if let Some(denial) = denied_read.take_if(|_| has_succeeded) {
            let why = denial.reason();
            self.context.ask.warn(format!("a command continued after a denied read: {why}"));
        }
        let ending =
            CommandEnding::Call { has_succeeded, was_denied_a_read: denied_read.is_some() };
        let rollback = self.follow_up.clean_up(&self.context, &questions.command(), ending).await;
        let (outcome, how) = match end.map_err(cannot_run)? {
            ProcessOutcome::Exited(0) => (Outcome::Ok, "exit code 0".into()),
            ProcessOutcome::Exited(code) => (Outcome::Failed, format!("exit code {code}")),
            ProcessOutcome::TimedOut => (
                Outcome::Failed,
                format!("timed out after {} and was stopped", text::seconds(timeout)),
            ),
            ProcessOutcome::Interrupted => (Outcome::Interrupted, "stopped while it ran".into()),
        };
        let command = questions.command();
        let mut output = ToolOutput::new(Origin::Command, self.running.output())
            .remark(format!("{how}; {}", describe_access_used(&command)))
            .with_command(&command);
        output = if outcome == Outcome::Ok {
            output.note(format!("access {}", command.access))
        } else {
            output.with_outcome(outcome, how)
        };
        let seen = [&command.text[..], &self.running.output()];
        output = self.follow_up.explain(&self.context, output, outcome, &command, &seen);
        if let Some(rollback) = rollback {
            output = output.remark(format!("Note that {rollback}."));
            if denial.is_none() {
                output = output.with_outcome(Outcome::Failed, rollback);
            } else {
                self.context.ask.warn(format!("the last command has ended, and {rollback}"));
            }
        }
        Ok(match (denial, denied_read) {
            _ if outcome == Outcome::Interrupted => output,
            (Some(denial), _) => output.with_denied_change(denial),
            (None, Some(denial)) => output.with_denied_read(denial),
            (None, None) => output,
        })
    }
}

fn cannot_run(error: std::io::Error) -> ToolOutput {
    ToolOutput::failed(format!("cannot run the command: {error}"))
}

/// Works out what a sandboxed command may see and change.
async fn set_up_sandboxing(
    context: &Arc<ToolContext>,
    questions: &Arc<CommandQuestions>,
    purpose: CommandPurpose<'_>,
    earlier_indexes: &Arc<EarlierIndexes>,
) -> std::io::Result<(SandboxOptions, CommandSandboxing)> {
    let (permit, command) = (&questions.permit, questions.command());
    let mut rules = context.policy.borrow().path_rules(&permit.turn().role);
    for need in &command.needs {
        if let CommandNeed::Read(place) = need {
            rules.readable.push(place.path.clone());
        }
    }
    // Below `git` access, git usually only reads, as one part of other work. Only `git apply`
    // changes files then.
    let git_changes_files = |script: ShellScript| match command.access {
        Access::Git => script.runs(&["git".into()]),
        _ => script.runs(&["git".into(), "apply".into()]),
    };
    let is_hook = matches!(purpose, CommandPurpose::Hook(_));
    let runs_git = !is_hook
        && command.text.contains("git")
        && git_changes_files(ShellScript::parse(&command.text));
    let may_write_a_mask = !is_hook && may_write_a_mask(&command);
    let is_job = matches!(purpose, CommandPurpose::Job);
    let terms = CommandRights {
        runs_git,
        may_be_rolled_back: runs_git && !is_job || may_write_a_mask,
        is_job,
        earlier_indexes: earlier_indexes.clone(),
        ..CommandRights::new(command.access, rules)
    };
    let auto_approve = context.policy.borrow().effective_auto_approve();
    let mut options = SandboxOptions {
        is_read_only: command.access == Access::Read,
        limits: context.workspace.limits(),
        is_elevated: command.access == Access::Git && !auto_approve.covers(command.tier()),
        ..SandboxOptions::default()
    };
    let cancel = questions.finished.clone();
    if !command.sandbox.has_broker() {
        let for_scan = context.clone();
        let scan = move || {
            for_scan.workspace.scanned_view(&for_scan.checkpoints, &terms, command.sandbox, &cancel)
        };
        let (view, secrets) = blocking(scan).await?;
        let hidden_secrets = secrets.iter().map(|path| context.workspace.show(path)).collect();
        return Ok((
            SandboxOptions { view, ..options },
            CommandSandboxing::WithoutBroker { hidden_secrets },
        ));
    }
    options.view = context.workspace.brokered_view(&terms);
    let ask = questions.asker(context.workspace.clone(), is_hook);
    let supervisor =
        Arc::new(CommandSupervisor::new(context.checkpoints.clone(), terms, ask, cancel));
    options.supervisor = Some(supervisor.clone());
    Ok((options, CommandSandboxing::WithBroker { supervisor, runs_git, may_write_a_mask }))
}

/// Whether to check the files that a command writes for masks, which costs a read of each. A
/// command that contains a whole mask is never run, but it could assemble one.
fn may_write_a_mask(command: &CommandFacts) -> bool {
    command.text.contains("mask") || mask::has_model_seen_mask()
}

/// Keeps sending the last lines of a running command's output to the front end.
async fn show_latest_output(
    context: &ToolContext,
    id: &str,
    output: &std::sync::Mutex<text::HeadAndTail>,
) -> std::convert::Infallible {
    const EVERY: Duration = Duration::from_millis(100);
    const LINES: usize = 6;
    let mut shown = Vec::new();
    loop {
        tokio::time::sleep(EVERY).await;
        let all = output.locked().text();
        let all = mask::apply(mask::safe_prefix(&all));
        let mut lines: Vec<String> =
            all.trim_end().lines().rev().take(LINES).map(text::final_redraw).collect();
        lines.reverse();
        if lines != shown {
            context.ask.emit(Event::Output { id: id.into(), lines: lines.clone() });
            shown = lines;
        }
    }
}

/// Returns a few words for the model on the access level at which the command ran.
pub(super) fn describe_access_used(command: &CommandFacts) -> &'static str {
    match (command.access, command.sandbox) {
        (Access::Host, _) | (_, SandboxStrength::Absent) => "ran unsandboxed",
        (Access::Read, _) => "access read",
        (Access::Write, _) => "access write",
        (Access::Git, _) => "access git",
    }
}
