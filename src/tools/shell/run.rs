//! One run of a command: its confinement, its start and its end.

use std::{sync::Arc, time::Duration};

use super::{
    aftermath::{Aftermath, CommandEnding, Confinement},
    connections::Connections,
    questions::Questions,
};
use crate::{
    egress::{Channel, Status},
    gate::{HookRun, Output, Permit},
    policy::{Command, Need, Reach, Script, Strength},
    protocol::Event,
    sandbox::{self, Confined, End, Running},
    sync::{Locked, blocking},
    text::{self, mask},
    tools::ToolContext,
    types::{Access, Origin, Outcome},
    workspace::{CommandSupervisor, EarlierIndexes, Terms},
};

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Call,
    Job,
    Hook(&'a HookRun),
}

pub(super) struct Started {
    context: Arc<ToolContext>,
    pub running: Running,
    pub questions: Arc<Questions>,
    pub aftermath: Aftermath,
}

impl Started {
    pub async fn launch(
        context: &Arc<ToolContext>,
        permit: &Permit,
        purpose: Purpose<'_>,
    ) -> Result<Self, Output> {
        let Reach::Command(command) = permit.reach().clone() else {
            return Err(Output::failed("this permit is not for a command"));
        };
        let cannot_run = |error| Output::failed(format!("cannot run the command: {error}"));
        let hook = if let Purpose::Hook(hook) = purpose { Some(hook) } else { None };
        let sandbox = context.sandbox_for(hook).await;
        let questions = Questions::new(permit.clone(), command.clone());
        let mut program = sandbox::shell(
            &command.text,
            context.workspace.start(),
            &context.shell.withheld.locked(),
        )
        .map_err(cannot_run)?;
        let mut withheld_variables = Vec::new();
        let earlier_indexes = Arc::default();
        let rules = context.policy.borrow().variable_rules(&permit.turn().role);
        program.env.retain(|(name, _)| rules.denied.iter().all(|denied| name != denied.as_str()));
        let (confined, confinement) = if command.access == Access::Host {
            let mut left_off_path = Vec::new();
            // With no sandbox at all there is nothing to escape from, and the project's own programs must work.
            if command.sandbox != Strength::Absent {
                let path = sandbox::SearchPath::of_user();
                program.set_variable("PATH", path.trusted);
                left_off_path
                    .extend(path.left_out.iter().map(|folder| context.workspace.show(folder)));
            }
            (None, Confinement::None { left_off_path })
        } else {
            let needed = command.needs.iter().filter_map(|need| {
                if let Need::Variable(name) = need { Some(name.clone()) } else { None }
            });
            let allowed = Vec::from_iter(rules.allowed.into_iter().chain(needed));
            withheld_variables = sandbox::without_secrets(&mut program.env, &allowed);
            let (confined, confinement) = confine(context, &questions, purpose, &earlier_indexes)
                .await
                .map_err(cannot_run)?;
            (Some(confined), confinement)
        };
        if !command.is_tracked() {
            context
                .egress
                .note(Channel::Shell, None, permit.cause(), Status::Untracked)
                .map_err(Output::failed)?;
        }
        let services = context.policy.borrow().local_services();
        let connections =
            Connections::new(questions.clone(), context.egress.clone(), services.clone());
        sandbox.bring_in(services);
        let input = hook.map(|hook| hook.event.clone());
        let running =
            Running::start(input, permit.turn().result_limit(), |streams| match &confined {
                None => program.spawn(streams),
                Some(confined) => sandbox.spawn(program, confined, connections.caller(), streams),
            });
        Ok(Self {
            context: context.clone(),
            running: running.map_err(cannot_run)?,
            questions,
            aftermath: Aftermath {
                connections,
                confinement,
                withheld_variables,
                earlier_indexes,
                turn_number: context.checkpoints.turn_number(),
            },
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
        never = show_latest(&self.context, &id, &output), if self.context.ask.is_attended() => match never {},
        };
        let denial = questions.take_denial();
        questions.is_over.cancel();
        let has_succeeded = matches!(end, Ok(End::Exited(0)));
        let mut denied_read = questions.take_denied_read();
        if let Some(denial) = denied_read.take_if(|_| has_succeeded) {
            self.context.ask.warn(format!("a command went on without a read: {}", denial.reason()));
        }
        let ending =
            CommandEnding::Call { has_succeeded, was_denied_a_read: denied_read.is_some() };
        let rollback = self.aftermath.settle(&self.context, &questions.command(), ending).await;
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
        let seen = [&command.text[..], &self.running.output()];
        output = self.aftermath.explain(&self.context, output, outcome, &command, &seen);
        if let Some(told) = rollback {
            output = output.remark(format!("Note that {told}."));
            if denial.is_none() {
                output = output.ending(Outcome::Failed, told);
            } else {
                self.context.ask.warn(format!("of the last command: {told}"));
            }
        }
        Ok(match (denial, denied_read) {
            _ if outcome == Outcome::Interrupted => output,
            (Some(denial), _) => output.ended_by(denial),
            (None, Some(denial)) => output.failed_for_want_of(denial),
            (None, None) => output,
        })
    }
}

/// Works out what a confined command may see and change.
async fn confine(
    context: &Arc<ToolContext>,
    questions: &Arc<Questions>,
    purpose: Purpose<'_>,
    earlier_indexes: &Arc<EarlierIndexes>,
) -> std::io::Result<(Confined, Confinement)> {
    let (permit, command) = (&questions.permit, questions.command());
    let mut rules = context.policy.borrow().path_rules(&permit.turn().role);
    for need in &command.needs {
        if let Need::Read(place) = need {
            rules.named.push(place.path.clone());
        }
    }
    // With less access, git is most often one look among other work. Only `git apply` then changes files.
    let is_git_at_work = |script: Script| match command.access {
        Access::Git => script.runs(&["git".into()]),
        _ => script.runs(&["git".into(), "apply".into()]),
    };
    let runs_git = !matches!(purpose, Purpose::Hook(_))
        && command.text.contains("git")
        && is_git_at_work(Script::parse(&command.text));
    let may_write_a_mask = !matches!(purpose, Purpose::Hook(_)) && may_write_a_mask(&command);
    let is_job = matches!(purpose, Purpose::Job);
    let terms = Terms {
        runs_git,
        may_be_rolled_back: runs_git && !is_job || may_write_a_mask,
        is_job,
        earlier_indexes: earlier_indexes.clone(),
        ..Terms::new(command.access, rules)
    };
    let threshold = context.policy.borrow().effective_threshold();
    let mut confined = Confined {
        is_reader: command.access == Access::Read,
        limits: context.workspace.limits(),
        is_elevated: command.access == Access::Git && !threshold.covers(command.tier()),
        ..Confined::default()
    };
    let cancel = questions.is_over.clone();
    if !command.sandbox.has_broker() {
        let for_scan = context.clone();
        let scan = move || {
            for_scan.workspace.scanned_view(&for_scan.checkpoints, &terms, command.sandbox, &cancel)
        };
        let (view, secrets) = blocking(scan).await?;
        let hidden_secrets = secrets.iter().map(|path| context.workspace.show(path)).collect();
        return Ok((Confined { view, ..confined }, Confinement::WithoutBroker { hidden_secrets }));
    }
    confined.view = context.workspace.brokered_view(&terms);
    let ask = questions.asker(context.workspace.clone(), matches!(purpose, Purpose::Hook(_)));
    let supervisor =
        Arc::new(CommandSupervisor::new(context.checkpoints.clone(), terms, ask, cancel));
    confined.supervisor = Some(supervisor.clone());
    Ok((confined, Confinement::Brokered { supervisor, runs_git, may_write_a_mask }))
}

/// A command that holds a whole mask is not run at all, but one can be put together. Looking costs a read of each file written.
fn may_write_a_mask(command: &Command) -> bool {
    command.text.contains("mask") || mask::has_model_seen_one()
}

async fn show_latest(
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
        let all = mask::apply(mask::settled(&all));
        let mut lines: Vec<String> =
            all.trim_end().lines().rev().take(LINES).map(text::last_drawn).collect();
        lines.reverse();
        if lines != shown {
            context.ask.emit(Event::Output { id: id.into(), lines: lines.clone() });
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
