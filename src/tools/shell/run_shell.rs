//! The tool `run_shell`.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;

use super::{
    JobTool, command_intent,
    needs::{self, GitSigningMethod, WrittenNeeds},
    run::{CommandPurpose, StartedCommand, WaitEnding},
    waiting::Patience,
};
use crate::{
    gate::{GateResult, Intent, Permit, PreparedCall, ToolOutput, Turn},
    policy::{Actor, CommandFacts, SandboxStrength, ShellScript},
    sync::blocking,
    text::{self, mask},
    tools::{
        ToolContext,
        builtin::{Builtin, Parameter, optional, required},
    },
    types::{Access, Outcome, Tier},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// The longest command. The operating system rejects an argument that is much longer.
const MAX_COMMAND_BYTES: usize = 100_000;
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// The arguments of `run_shell`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunShell {
    command: String,
    access: Option<String>,
    needs: Option<WrittenNeeds>,
    timeout: Option<f64>,
    background: Option<bool>,
    tty: Option<bool>,
}

impl Builtin for RunShell {
    const NAME: &str = "run_shell";
    const DESCRIPTION: &str =
        "Run a bash command in a sandbox, in the working folder. Whatever it starts ends with it.";
    const TIER: Tier = Tier::Destructive;
    const PARAMETERS: &[Parameter] = &[
        required("command", "string", "The command"),
        optional(
            "access",
            "string",
            "read; write (the workspace); git (also .git, as for commit); host (no sandbox, as for git push or fetch, gh, ssh, docker)",
        ),
        optional(
            "needs",
            "array",
            "Withheld things to ask for: `read PATH`, `host NAME:PORT`, `env NAME`",
        ),
        optional("timeout", "integer", "Seconds until it goes on as a job; default 120"),
        optional("background", "boolean", "Keep it running as a job, as for a server"),
        optional(
            "tty",
            "boolean",
            "Run it as a job that takes input, as for a debugger or a prompt",
        ),
    ];

    async fn prepare(self, context: Arc<ToolContext>, _: &Turn) -> GateResult<PreparedCall> {
        if self.command.trim().is_empty() {
            return Err(ToolOutput::failed("the command is empty"));
        }
        check_command_text(&self.command)?;
        let requested = self.access.as_deref().filter(|word| !word.is_empty());
        let requested = requested.map(str::parse).transpose().map_err(ToolOutput::failed)?;
        let sandbox = context.sandbox().await.strength();
        // Parse only if necessary, because it takes as long as the rest of a small call.
        let mentions_git = self.command.contains("git");
        let script =
            if mentions_git { ShellScript::parse(&self.command) } else { ShellScript::default() };
        let (wider, mut access) = match (sandbox, requested) {
            (SandboxStrength::Absent, _) => (&[][..], Access::Host),
            (_, Some(access)) => (&[][..], access),
            (_, None) if script.writes_to_git() => (&[][..], Access::Git),
            (_, None) => (&[Access::Git, Access::Write][..], Access::Read),
        };
        let mut needs = Vec::new();
        if let Some(written) = self.needs.as_ref().filter(|_| access != Access::Host) {
            needs = written.parse(&context).map_err(ToolOutput::failed)?;
        }
        if sandbox == SandboxStrength::Partial
            && !needs.iter().all(|need| needs::partial_sandbox_can_meet(need, &context))
        {
            return Err(ToolOutput::failed(
                "not run: on this system the sandbox cannot allow a single host, or a path outside the workspace; use access host",
            ));
        }
        let mut trigger = None;
        if access == Access::Git && script.git_commands().next().is_some() {
            let for_git = context.clone();
            let signing =
                blocking(move || Ok(needs::signing_method(&script, access, &for_git))).await;
            if let Ok(Some(signing)) = signing {
                trigger = Some("git is set to sign with your key".to_owned());
                match signing {
                    GitSigningMethod::WithFile(key) if sandbox.has_broker() => needs.push(key),
                    _ => (access, needs) = (Access::Host, Vec::new()),
                }
            }
        }
        if access == Access::Host {
            self.reject_sandbox_tmp_paths(&context)?;
        }
        let at = |&access: &Access| {
            let command =
                CommandFacts { text: self.command.clone(), access, sandbox, needs: needs.clone() };
            context.check_stays_in_task(&command)?;
            GateResult::Ok(Intent { trigger: trigger.clone(), ..command_intent(command) })
        };
        let intent = at(&access)?;
        let wider = wider.iter().flat_map(at).collect();
        let run = |permit| async move { self.run(&context, permit).await };
        Ok(PreparedCall::new(intent, run).with_preferred(wider))
    }
}

/// Fails if a command, or input for one, is too long or contains a mask.
pub(super) fn check_command_text(text: &str) -> GateResult<()> {
    if text.len() > MAX_COMMAND_BYTES {
        let problem = "the command is over 100 kB; put it in a file, and run that";
        return Err(ToolOutput::failed(problem));
    }
    if let Some(mask) = mask::find_in(text) {
        return Err(ToolOutput::failed(format!(
            "not run: {mask} stands for a credential, which writing it would destroy; change only the text around it"
        )));
    }
    Ok(())
}

impl RunShell {
    /// Fails if an unsandboxed command names a file in the sandbox's `/tmp`. It would see the
    /// user's `/tmp` instead, and find a different file or none.
    fn reject_sandbox_tmp_paths(&self, context: &ToolContext) -> GateResult<()> {
        let words = self.command.split(|c: char| c.is_whitespace() || "\"'=<>;|&()@".contains(c));
        for word in words.filter(|word| word.starts_with("/tmp/")) {
            if let Some(stored) =
                context.workspace.to_sandbox_tmp(word.as_ref()).filter(|path| path.is_file())
            {
                return Err(ToolOutput::failed(format!(
                    "not run: {word} is in the sandbox's own /tmp; outside the sandbox, name it as {}",
                    stored.display()
                )));
            }
        }
        Ok(())
    }

    async fn run(&self, context: &Arc<ToolContext>, permit: Permit) -> GateResult<ToolOutput> {
        let requested = self.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let requested = requested.filter(|requested| !requested.is_zero());
        let timeout =
            permit.turn().step_timeout().or(requested).unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT);
        match (self.tty == Some(true), self.background == Some(true)) {
            (true, _) if permit.turn().actor == Actor::User => {
                let purpose = CommandPurpose::UserCommand;
                let mut started = StartedCommand::launch(context, &permit, purpose).await?;
                let ending = started.wait(Duration::MAX).await;
                started.finish(ending).await
            }
            (true, true) => {
                start_job(context, &permit, CommandPurpose::JobWithTerminal, Patience::FOR_STARTING)
                    .await
            }
            (true, false) => {
                start_job(
                    context,
                    &permit,
                    CommandPurpose::JobWithTerminal,
                    Patience::for_foreground(timeout),
                )
                .await
            }
            (false, true) => {
                start_job(context, &permit, CommandPurpose::Job, Patience::FOR_STARTING).await
            }
            (false, false) => run_in_foreground(context, &permit, timeout).await,
        }
    }
}

/// Starts the permitted command as a job, and returns its first output.
async fn start_job(
    context: &Arc<ToolContext>,
    permit: &Permit,
    purpose: CommandPurpose<'_>,
    patience: Patience,
) -> GateResult<ToolOutput> {
    context.shell.jobs.check_capacity().map_err(ToolOutput::failed)?;
    let started = StartedCommand::launch(context, permit, purpose).await?;
    let job = context.shell.jobs.adopt(started).await?;
    patience.wait(&job, 0, &permit.turn().cancel).await;
    Ok(job.take_report(context, permit.turn()).with_command(&job.command))
}

/// Runs the permitted command until it ends. If it times out, it goes on as a job where it can, so
/// that its work so far is not lost.
async fn run_in_foreground(
    context: &Arc<ToolContext>,
    permit: &Permit,
    timeout: Duration,
) -> GateResult<ToolOutput> {
    let turn = permit.turn();
    let mut started = StartedCommand::launch(context, permit, CommandPurpose::Call).await?;
    let ending = started.wait(timeout).await;
    let becomes_job = ending == WaitEnding::TimedOut(timeout)
        && turn.actor == Actor::Model
        && turn.step.is_none()
        && turn.role.has_builtin(JobTool::NAME)
        && context.shell.jobs.check_capacity().is_ok()
        && started.follow_up.try_to_become_job().await;
    if !becomes_job {
        return started.finish(ending).await;
    }
    let job = context.shell.jobs.adopt(started).await?;
    let how = format!("timed out after {}, and goes on as job {}", text::seconds(timeout), job.id);
    let output =
        job.take_report(context, turn).remark(format!("It {how}; wait for it or stop it."));
    Ok(output.with_command(&job.command).with_outcome(Outcome::Failed, how))
}
