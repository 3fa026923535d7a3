//! Runs one command: sets up its sandbox, starts it, and waits for it to end.

use std::{io, sync::Arc, time::Duration};

use tokio::task::JoinHandle;

use super::{
    connections::CommandConnections,
    follow_up::{CommandEnding, CommandFollowUp, CommandSandboxing},
    output::CommandOutput,
    questions::CommandQuestions,
    sandboxing::set_up_sandboxing,
    streams::CommandStreams,
};
use crate::{
    egress::{EgressChannel, EgressStatus},
    gate::{GateResult, HookRun, Permit, ToolOutput},
    hooks::HookExit,
    policy::{CallTarget, CommandFacts, CommandNeed, SandboxStrength},
    protocol::Event,
    sandbox::{self, ProcessOutcome, RunningProcess, Terminal},
    sync::Locked,
    text::{self, mask},
    tools::ToolContext,
    types::{Access, DefinedBy, Outcome},
};

const MAX_HOOK_STDERR_BYTES: usize = 10_000;

/// What a command is run for.
#[derive(Clone, Copy)]
pub(super) enum CommandPurpose<'a> {
    Call,
    Job,
    /// A job on a terminal, which the model can type into.
    JobWithTerminal,
    /// A `!command`, which the user types into.
    UserCommand,
    Hook(&'a HookRun),
}

/// Why the wait for a command has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitEnding {
    Exited,
    TimedOut(Duration),
    Interrupted,
}

/// A command that is running, with everything that is needed to finish it.
pub(super) struct StartedCommand {
    pub context: Arc<ToolContext>,
    pub running: RunningProcess<CommandOutput>,
    /// The terminal that the model can type into, if there is one.
    pub terminal: Option<Terminal>,
    is_shown_to_user: bool,
    /// Whether it is a guard that uv runs without the project.
    is_run_by_uv: bool,
    /// What it writes to stderr, if that is kept apart from the rest of its output.
    stderr: Option<JoinHandle<String>>,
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
        context.check_stays_in_task(&command)?;

        let hook = if let CommandPurpose::Hook(hook) = purpose { Some(hook) } else { None };
        let sandbox = context.sandbox_for(hook).await;
        let questions = CommandQuestions::new(permit.clone(), command.clone());
        let claude_trigger = hook.and_then(|run| run.hook.trigger.claude());
        let is_claude_hook = claude_trigger.is_some();
        // Such a hook names its script by a path from the folder that has `.claude` in it.
        let folder = claude_trigger.map_or(context.workspace.start(), |trigger| &trigger.project);
        let folder = &context.workspace.as_commands_see(folder);
        let shell_program = match purpose {
            CommandPurpose::UserCommand => sandbox::attended_shell_program,
            _ => sandbox::shell_program,
        };
        let mut script = command.text.clone();
        let set_up = context.shell.set_up_by_hooks.locked().concat();
        if !set_up.is_empty() && hook.is_none() && command.access <= Access::Write {
            script.insert_str(0, &format!("eval {}; ", text::shell_quoted(&set_up)));
        }
        let program = shell_program(&script, folder, &context.shell.withheld_variables.locked());
        let mut program = program.map_err(cannot_run)?;
        context.workspace.relocate_variables(&mut program.env);
        if matches!(purpose, CommandPurpose::JobWithTerminal) {
            // Python's newer prompt starts with a warning about a terminal that cannot redraw.
            program.set_variable("PYTHON_BASIC_REPL", "1");
        }
        let isolation = hook.map(|run| context.workspace.isolation_of(&run.hook));
        let isolation = isolation.unwrap_or_default();
        // A project must not steer what has more access than its own hooks, or the user's hooks.
        if command.access <= Access::Write
            && hook.is_none_or(|run| run.hook.source == DefinedBy::Project)
        {
            for (name, value) in context.shell.project_variables.locked().iter() {
                if name != "PYTHONPATH" || !isolation.is_self_contained {
                    program.set_variable(name, value);
                }
            }
        }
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
        // These come after the search for secrets, to which a path can look random.
        if let Some(run) = hook {
            context.set_variables_of_hook(&mut program, run);
        }
        for (name, value) in &isolation.uv_variables {
            program.set_variable(name, value);
        }
        for (name, value) in permit.turn().step.iter().flat_map(|step| &step.variables) {
            program.set_variable(name, value);
        }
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
        let CommandStreams { mut streams, source, terminal, for_user } =
            CommandStreams::open(purpose).map_err(cannot_run)?;
        if isolation.begins_with_its_event
            && let CommandSandboxing::WithBroker { supervisor, .. } = &sandboxing
            && let Some(event) = streams.copy_of_stdin().map_err(cannot_run)?
        {
            supervisor.watch_start_of_guard(event);
        }
        let stderr = is_claude_hook.then(|| streams.separate_stderr(MAX_HOOK_STDERR_BYTES));
        let stderr = stderr.transpose().map_err(cannot_run)?;
        let store = permit.turn().session.output_store(context.workspace.storage_budget());
        let output = CommandOutput::new(source, store, permit.turn().result_limit());
        let is_lasting = hook.is_none() && context.policy.borrow().is_throwaway;
        let running = match &options {
            None if is_lasting => RunningProcess::start_lasting(streams, output, &program),
            None => RunningProcess::start_on(streams, output, |streams| program.spawn(streams)),
            Some(options) => RunningProcess::start_on(streams, output, |streams| {
                sandbox.spawn(program, options, connections.proxy_caller(), streams)
            }),
        };
        let running = running.map_err(cannot_run)?;
        let is_shown_to_user = for_user.is_some();
        if let Some(for_user) = for_user {
            context.ask.emit(Event::UserCommand(for_user));
        }
        Ok(Self {
            context: context.clone(),
            running,
            terminal,
            is_shown_to_user,
            is_run_by_uv: !isolation.uv_variables.is_empty(),
            stderr,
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

    /// Waits until the command exits, times out or is interrupted, but does not stop it.
    pub async fn wait(&mut self, timeout: Duration) -> WaitEnding {
        let permit = self.questions.permit();
        let output = self.running.shared_output();
        let id = permit.cause().call.unwrap_or_default();
        let shows_latest = self.context.ask.is_attended() && !self.is_shown_to_user;
        tokio::select! {
            biased;
            () = self.running.wait_for_exit() => WaitEnding::Exited,
            () = permit.turn().cancel.cancelled() => WaitEnding::Interrupted,
            () = self.questions.sleep_unless_asking(timeout) => WaitEnding::TimedOut(timeout),
            never = show_latest_output(&self.context, &id, &output), if shows_latest => match never {},
        }
    }

    /// Stops whatever is left of the command, cleans up, and returns its output with weir's
    /// remarks.
    pub async fn finish(mut self, ending: WaitEnding) -> GateResult<ToolOutput> {
        let questions = &self.questions;
        if ending == WaitEnding::Interrupted {
            questions.finished.cancel();
        }
        let stop = async {
            if ending == WaitEnding::Exited {
                std::future::pending::<()>().await;
            }
            ProcessOutcome::Interrupted
        };
        let end = self.running.finish(stop).await;
        let denial = questions.take_denial();
        questions.finished.cancel();
        let has_succeeded = matches!(end, Ok(ProcessOutcome::Exited(0)));
        let mut denied_read = questions.take_denied_read();
        if let Some(denial) = denied_read.take_if(|_| has_succeeded) {
            let why = denial.reason();
            self.context.ask.warn(format!("a command continued after a denied read: {why}"));
        }
        let as_call =
            CommandEnding::Call { has_succeeded, was_denied_a_read: denied_read.is_some() };
        let rollback = self.follow_up.clean_up(&self.context, &questions.command(), as_call).await;
        let end = end.map_err(cannot_run)?;
        let (outcome, how) = match (end, ending) {
            (ProcessOutcome::Exited(0), _) => (Outcome::Ok, "exit code 0".into()),
            (ProcessOutcome::Exited(code), _) => (Outcome::Failed, format!("exit code {code}")),
            (_, WaitEnding::TimedOut(timeout)) => (
                Outcome::Failed,
                format!("timed out after {} and was stopped", text::seconds(timeout)),
            ),
            _ => (Outcome::Interrupted, "stopped while it ran".into()),
        };
        let command = questions.command();
        let result_limit = questions.permit().turn().result_limit();
        let mut hook_exit = None;
        if let (Some(stderr), ProcessOutcome::Exited(code)) = (self.stderr.take(), end) {
            let stderr = tokio::time::timeout(sandbox::LAST_OUTPUT_TIMEOUT, stderr).await;
            let stderr = stderr.ok().and_then(Result::ok).unwrap_or_default();
            let stdout = self.running.shared_output().locked().peek();
            self.running.shared_output().locked().add_text(&stderr);
            let mut exit = HookExit {
                code,
                stdout,
                stderr,
                was_hindered: self.follow_up.was_refused_something(),
            };
            if self.is_run_by_uv {
                self.context.allow_for_uv(&mut exit);
            }
            hook_exit = Some(exit);
        }
        let taken = self.running.shared_output().locked().take(result_limit);
        let mut output = taken
            .to_result(&format!("{how}; {}", describe_access_used(&command)))
            .already_shown(self.is_shown_to_user)
            .with_hook_exit(hook_exit)
            .with_known_outcome(ending == WaitEnding::Exited)
            .with_command(&command);
        output = if outcome == Outcome::Ok {
            output.note(format!("access {}", command.access))
        } else {
            output.with_outcome(outcome, how)
        };
        let seen = [&command.text[..], &taken.text];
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

fn cannot_run(error: io::Error) -> ToolOutput {
    ToolOutput::failed(format!("cannot run the command: {error}"))
}

/// Keeps sending the last lines of a running command's output to the front end.
async fn show_latest_output(
    context: &ToolContext,
    id: &str,
    output: &std::sync::Mutex<CommandOutput>,
) -> std::convert::Infallible {
    const EVERY: Duration = Duration::from_millis(100);
    const LINES: usize = 6;
    let mut shown = Vec::new();
    loop {
        tokio::time::sleep(EVERY).await;
        let all = output.locked().peek();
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
