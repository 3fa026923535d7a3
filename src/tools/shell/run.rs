//! One run of a command: the checkpoint before it, its confinement, and what the model is told after.

use std::{io, sync::Arc, time::Duration};

use super::connections::Connections;
use crate::{
    egress::{Channel, Status},
    event::{Access, Event, Origin, Outcome},
    gate::{HookRun, Output, Permit},
    policy::{Command, Reach, Strength},
    sandbox::{self, Confined, End, Running},
    sync::Locked,
    sync::blocking,
    text::{self, mask},
    tools::{Kit, builtin::without_checkpoint},
    workspace::{Aftermath, Confinement, Maker, Terms},
};

pub(super) struct Started {
    kit: Arc<Kit>,
    permit: Permit,
    pub command: Command,
    pub running: Running,
    connections: Arc<Connections>,
    hidden_secrets: Vec<String>,
    left_off_path: Vec<String>,
    has_checkpoint: bool,
}

pub(super) struct Finished {
    pub command: Command,
    pub output: Output,
    /// It had `read`, tried to write, and did nothing that a second run would repeat.
    pub hit_the_wall: bool,
}

impl Started {
    pub async fn launch(
        kit: &Arc<Kit>,
        permit: &Permit,
        hook: Option<&HookRun>,
    ) -> Result<Self, Output> {
        let Reach::Command(command) = permit.reach().clone() else {
            return Err(Output::failed("this permit is not for a command"));
        };
        let has_checkpoint =
            command.access > Access::Read && hook.is_none_or(|hook| !hook.is_beside_a_change);
        let confinement = match command.access {
            Access::Host if !has_checkpoint => None,
            _ => prepare(kit, permit, &command).await.map_err(without_checkpoint)?,
        };
        if !command.is_tracked() {
            kit.egress
                .note(Channel::Shell, None, permit.cause(), Status::Untracked)
                .map_err(Output::failed)?;
        }
        let connections = Connections::new(permit.clone(), command.clone(), kit.egress.clone());
        let hidden_secrets = confinement
            .iter()
            .flat_map(|confinement| &confinement.hidden_secrets)
            .map(|path| kit.workspace.show(path))
            .collect();
        let mut program =
            sandbox::shell(&command.text, kit.workspace.start(), &kit.shell.withheld.locked())
                .map_err(Output::failed)?;
        let mut left_off_path = Vec::new();
        // With no sandbox at all there is nothing to escape from, and the project's own programs must work.
        if confinement.is_none() && command.sandbox != Strength::Absent {
            let path = sandbox::SearchPath::of_user();
            program.set_variable("PATH", path.trusted);
            left_off_path = path.left_out.iter().map(|folder| kit.workspace.show(folder)).collect();
        }
        let is_elevated = command.access == Access::Git
            && !kit.policy.borrow().effective_threshold().covers(command.tier());
        let sandbox = kit.sandbox_for(hook).await;
        let services = kit.policy.borrow().local_services();
        sandbox.bring_in(services);
        let input = hook.map(|hook| hook.event.clone());
        let running =
            Running::start(input, permit.turn().result_limit(), |streams| match confinement {
                None => program.spawn(streams),
                Some(Confinement { view, .. }) => {
                    sandbox::without_secrets(&mut program.env);
                    sandbox.spawn(
                        program,
                        Confined {
                            view,
                            is_reader: command.access == Access::Read,
                            is_elevated,
                            caller: connections.caller(),
                        },
                        streams,
                    )
                }
            });
        let running =
            running.map_err(|error| Output::failed(format!("cannot run the command: {error}")))?;
        Ok(Self {
            kit: kit.clone(),
            permit: permit.clone(),
            command,
            running,
            connections,
            hidden_secrets,
            left_off_path,
            has_checkpoint,
        })
    }

    pub async fn finish(mut self, timeout: Duration) -> Result<Finished, Output> {
        let stop = async {
            let timed_out = self
                .permit
                .turn()
                .cancel
                .run_until_cancelled(self.connections.sleep_unless_asking(timeout))
                .await;
            timed_out.map_or(End::Interrupted, |()| End::TimedOut)
        };
        let (output, id) =
            (self.running.shared_output(), self.permit.cause().call.unwrap_or_default());
        let end = tokio::select! {
        end = self.running.finish(stop) => end,
        never = show_latest(&self.kit, &id, &output), if self.kit.ask.is_attended() => match never {},
        };
        let aftermath = self.close_checkpoint().await;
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
        let written = self.running.output();
        let is_walled = outcome != Outcome::Interrupted && self.met_a_wall(&written, outcome);
        let hit_the_wall =
            is_walled && self.command.access == Access::Read && !self.connections.any_made();

        let is_kept_from_gits_config = self.command.access == Access::Git
            && written.lines().any(|line| line.starts_with("error: could not write config file"));

        let mut output = Output::new(Origin::Command, written)
            .remark(format!("{how}; {}", describe(&self.command)));
        output = if outcome == Outcome::Ok {
            output.note(format!("access {}", self.command.access))
        } else {
            output.ending(outcome, how)
        };
        if is_walled && self.command.access > Access::Read {
            output = output.remark("It was kept from writing something: .git needs access git, and anything else access host.");
        }
        if is_kept_from_gits_config {
            self.kit
                .ask
                .warn("git could not write its config, as for an upstream; that needs access host");
            output = output.remark("git could not write its config, which needs access host.");
        }
        if outcome == Outcome::Failed && !self.hidden_secrets.is_empty() {
            output = output.remark(format!(
                "These secret files were hidden from it: {}.",
                text::some_of(&self.hidden_secrets)
            ));
        }
        if !self.left_off_path.is_empty() {
            output = output.remark(format!(
                "Its PATH left out {}, which the sandbox can change; name a program there by its path.",
                text::some_of(&self.left_off_path)
            ));
        }
        for (host, why) in self.connections.blocked() {
            self.kit.ask.warn(format!("a connection to {host} was blocked: {why}"));
            output = output
                .remark(format!("A connection to {host} was not allowed; do not work round that."));
        }
        for reverted in &aftermath.reverted {
            output = output.remark(format!("{reverted}; making it needs access host."));
        }
        self.kit.report_reverted(aftermath.reverted);
        Ok(Finished {
            output: output.changes(aftermath.changes).of_command(&self.command),
            command: self.command,
            hit_the_wall,
        })
    }

    async fn close_checkpoint(&self) -> Aftermath {
        if !self.has_checkpoint {
            return Aftermath::default();
        }
        if self.command.access == Access::Host {
            self.kit.sandbox().await.refresh();
        }
        let has_waited = self.kit.ask.is_attended() && self.connections.any_put_to_the_user();
        self.kit
            .close_checkpoint(if has_waited { Maker::CommandOrUser } else { Maker::Command })
            .await
    }

    /// Only the command's own words can tell, and output that merely quotes them does not end a line with them.
    fn met_a_wall(&self, written: &str, outcome: Outcome) -> bool {
        let signs: &[&str] = match (self.command.access, self.command.sandbox) {
            (Access::Host, _) | (_, Strength::Absent) => &[],
            (_, Strength::Full) => &["read-only file system", "erofs"],
            (_, Strength::Partial) => &["permission denied", "eacces"],
        };
        let (written, asked) = (written.to_lowercase(), self.command.text.to_lowercase());
        let is_met = |sign: &&str| match outcome {
            Outcome::Ok => written
                .lines()
                .any(|line| line.strip_suffix(sign).is_some_and(|start| start.ends_with(": "))),
            _ => written.contains(sign),
        };
        signs.iter().filter(|sign| !asked.contains(*sign)).any(is_met)
    }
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

/// Takes the checkpoint that the command needs, and works out what it may see.
async fn prepare(
    kit: &Arc<Kit>,
    permit: &Permit,
    command: &Command,
) -> io::Result<Option<Confinement>> {
    let rules = kit.policy.borrow().path_rules(&permit.turn().role);
    let terms = Terms { access: command.access, is_approved: permit.is_approved(), rules };
    let (checkpoints, cancel) = (kit.checkpoints.clone(), permit.turn().cancel.clone());
    let (confinement, reverted) = blocking(move || match terms.access {
        Access::Read => Ok((Some(checkpoints.confine_reader(&terms, &cancel)?), Vec::new())),
        Access::Write | Access::Git => checkpoints
            .confine_writer(&terms, &cancel)
            .map(|(confinement, reverted)| (Some(confinement), reverted)),
        Access::Host => Ok((None, checkpoints.begin(&cancel)?)),
    })
    .await?;
    kit.report_reverted(reverted);
    Ok(confinement)
}

pub(super) fn describe(command: &Command) -> &'static str {
    match (command.access, command.sandbox) {
        (Access::Host, _) | (_, Strength::Absent) => "ran unconfined",
        (Access::Read, _) => "access read",
        (Access::Write, _) => "access write",
        (Access::Git, _) => "access git",
    }
}
