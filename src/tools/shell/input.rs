//! Types the model's input into a job's terminal.
//!
//! The job may be a shell, so the gate decides on input as it does on a command with the job's
//! access level and needs.

use std::{sync::Arc, time::Duration};

use super::{
    command_intent,
    jobs::{BackgroundJob, JobFollowUp},
    keys::TypedInput,
    run_shell::check_command_text,
    waiting::Patience,
};
use crate::{
    gate::{GateResult, Permit, PreparedCall, ToolOutput, Turn},
    policy::{CommandFacts, Role, RuleTarget},
    sandbox::Terminal,
    sync::Locked,
    tools::ToolContext,
    types::Outcome,
};

/// How long a program may leave its input unread once the terminal's buffer is full.
const TYPING_TIMEOUT: Duration = Duration::from_secs(10);

/// A job's terminal, and the terms on which the job was started.
pub(super) struct JobTerminal {
    terminal: Terminal,
    agent: String,
    denials: Vec<RuleTarget>,
}

impl JobTerminal {
    /// Records the terms for a job that `role` has just started on `terminal`.
    pub fn new(terminal: Terminal, context: &ToolContext, role: &Role) -> Self {
        Self { terminal, agent: role.agent.name.clone(), denials: fixed_denials(context, role) }
    }
}

/// Returns the deny rules that a command's sandbox takes on only when the command starts.
fn fixed_denials(context: &ToolContext, role: &Role) -> Vec<RuleTarget> {
    let policy = context.policy.borrow();
    let paths = policy.path_rules(role);
    let mut denials =
        Vec::from_iter(paths.unreadable.into_iter().map(|denied| RuleTarget::Read(denied.pattern)));
    denials.extend(paths.unwritable.into_iter().map(|denied| RuleTarget::Write(denied.pattern)));
    denials.extend(policy.variable_rules(role).denied.into_iter().map(RuleTarget::Variable));
    denials
}

/// Prepares a call that types `input` into `job`, and returns the output that follows. `wait` is
/// how long the model wants to wait for that.
pub(super) fn prepare(
    context: Arc<ToolContext>,
    turn: &Turn,
    job: Arc<BackgroundJob>,
    input: &str,
    wait: Option<Duration>,
) -> GateResult<PreparedCall> {
    check_command_text(input)?;
    let typed = TypedInput::parse(input).map_err(ToolOutput::failed)?;
    let follow_up = job.follow_up().filter(|_| job.is_running());
    let Some(follow_up) = follow_up else {
        let problem = format!("job {} {}, so nothing was typed; read it", job.id, job.state());
        return Err(ToolOutput::failed(problem));
    };
    terminal_for(&job, &follow_up, &context, turn)?;
    // A deny rule matches a script with a comment, but an allow rule does not, and nor does the
    // turn's approval of git. Those are for bash, and the job's program may be any other.
    let text = format!("# typed into {}\n{}", job.title(), typed.script.trim_end());
    let command = CommandFacts { text, ..follow_up.questions.command() };
    Ok(PreparedCall::new(command_intent(command), move |permit| async move {
        type_and_wait(&context, &permit, &job, &follow_up, &typed, wait).await
    }))
}

/// Returns the job's terminal, unless the job could do more than a new command of this turn.
fn terminal_for<'a>(
    job: &BackgroundJob,
    follow_up: &'a JobFollowUp,
    context: &ToolContext,
    turn: &Turn,
) -> GateResult<&'a Terminal> {
    let no_input = |why: &str| ToolOutput::failed(format!("job {} takes no input, {why}", job.id));
    let Some(JobTerminal { terminal, agent, denials }) = &follow_up.terminal else {
        return Err(no_input("since it has no terminal; start it again with tty"));
    };
    if job.session_id != turn.session.id() || *agent != turn.role.agent.name {
        return Err(no_input("except from the conversation and agent that started it"));
    }
    if fixed_denials(context, &turn.role).iter().any(|denial| !denials.contains(denial)) {
        return Err(no_input("since a deny rule is newer than its sandbox; start it again"));
    }
    Ok(terminal)
}

async fn type_and_wait(
    context: &ToolContext,
    permit: &Permit,
    job: &BackgroundJob,
    follow_up: &JobFollowUp,
    typed: &TypedInput,
    wait: Option<Duration>,
) -> GateResult<ToolOutput> {
    let (turn, questions) = (permit.turn(), &follow_up.questions);
    questions.admit_input(permit).await?;
    // The rules may have changed while the user was asked.
    let terminal = terminal_for(job, follow_up, context, turn)?;
    if let Some(most) = terminal.max_line_bytes().filter(|&most| typed.longest_line() > most) {
        return Err(ToolOutput::failed(format!(
            "nothing was typed, since this program's terminal takes lines of up to {most} bytes; put the text in a file"
        )));
    }
    let (old_bytes, was_at_prompt) = {
        let output = job.output.locked();
        (output.received_bytes(), output.is_at_prompt())
    };
    let mut untyped = typed.keys.as_bytes();
    tokio::select! {
        _ = terminal.type_keys(&mut untyped) => {}
        () = questions.sleep_unless_asking(TYPING_TIMEOUT) => {}
        () = job.wait() => {}
        () = turn.cancel.cancelled() => {}
    }
    if !untyped.is_empty() {
        let problem = format!("it did not read the last {} bytes of the input", untyped.len());
        let output = job.take_report(context, turn).remark(format!("Note that {problem}."));
        return Ok(output.with_outcome(Outcome::Failed, problem));
    }
    let patience = match wait {
        Some(limit) => Patience::up_to(limit),
        None if was_at_prompt => Patience::FOR_NEXT_PROMPT,
        None => Patience::FOR_ANSWER,
    };
    patience.wait(job, old_bytes, &turn.cancel).await;
    Ok(job.take_report(context, turn).with_command(&questions.command()))
}
