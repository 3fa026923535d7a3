//! `run_shell`.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;

use super::{
    Kit,
    builtin::{Builtin, Parameter, optional, required},
};
use crate::{
    egress::{Channel, Status},
    event::{Origin, Outcome, Preview, Tier},
    gate::{Intent, Output, Permit, Prepared, Turn},
    policy::Reach,
    sandbox::End,
    text::{self, HeadAndTail},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunShell {
    command: String,
    timeout: Option<f64>,
}

impl Builtin for RunShell {
    const NAME: &str = "run_shell";
    const DESCRIPTION: &str = "Run a bash command in the working folder. It has no input, and whatever it starts ends with it.";
    const TIER: Tier = Tier::Destructive;
    const PARAMETERS: &[Parameter] = &[
        required("command", "string", "The command"),
        optional("timeout", "integer", "Seconds; default 120"),
    ];

    async fn prepare(self, kit: Arc<Kit>, _: &Turn) -> Result<Prepared, Output> {
        if self.command.trim().is_empty() {
            return Err(Output::failed("the command is empty"));
        }
        let intent = Intent {
            tier: Self::TIER,
            reach: Reach::Command(self.command.clone()),
            preview: Preview::Command(self.command.clone()),
        };
        Ok(Prepared::new(intent, |permit| async move { self.run(&kit, &permit).await }))
    }
}

impl RunShell {
    async fn run(&self, kit: &Kit, permit: &Permit) -> Result<Output, Output> {
        let asked = self
            .timeout
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .filter(|asked| !asked.is_zero());
        let timeout = asked.unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT);
        kit.egress
            .note(Channel::Shell, None, permit.cause(), Status::Untracked)
            .map_err(Output::failed)?;
        let mut written = HeadAndTail::new(permit.turn().result_limit);
        let end = kit.shell.run(&self.command, timeout, &permit.turn().cancel, &mut written).await;
        let (outcome, how) = match end
            .map_err(|error| Output::failed(format!("cannot run the command: {error}")))?
        {
            End::Exited(0) => (Outcome::Ok, "exit code 0".into()),
            End::Exited(code) => (Outcome::Failed, format!("exit code {code}")),
            End::TimedOut => (
                Outcome::Failed,
                format!("timed out after {} and was ended", text::seconds(timeout)),
            ),
            End::Interrupted => (Outcome::Interrupted, "interrupted while it ran".into()),
        };
        let output =
            Output::new(Origin::Command, written.text()).remark(format!("{how}; ran unconfined"));
        Ok(if outcome == Outcome::Ok { output } else { output.ending(outcome, how) })
    }
}
