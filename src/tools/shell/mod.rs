//! `run_shell`.

mod connections;
mod hook;
mod job;
mod questions;
mod refusals;
mod run;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde::Deserialize;

pub(super) use job::JobTool;

use super::{
    Kit,
    builtin::{Builtin, Parameter, optional, required},
};
use crate::{
    event::{Access, Preview, Tier, Topic},
    gate::{HookRun, Intent, Output, Permit, Prepared, Turn},
    policy::{Command, Reach, Script, Strength},
    sandbox::{Jobs, Sandbox},
    sync::Locked,
};
use run::{Purpose, Started};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// The system takes no argument that is much longer.
const LONGEST_COMMAND: usize = 100_000;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// What the commands of one weir share.
pub struct Shell {
    /// Where the sandboxes keep their private layers, or why there is to be no sandbox.
    layers: Result<PathBuf, &'static str>,
    /// Variables that no command inherits.
    withheld: Mutex<Vec<String>>,
    sandbox: Slot,
    /// For hooks before a call, which must run nothing that the model has put in a home or a toolchain.
    guards_sandbox: Slot,
    pub jobs: Jobs,
}

/// A sandbox that is started on first use, and again if its helper process has been killed.
#[derive(Default)]
struct Slot {
    started: Mutex<Option<Arc<Sandbox>>>,
    starting: tokio::sync::Mutex<()>,
}

impl Slot {
    fn get(&self) -> Option<Arc<Sandbox>> {
        self.started.locked().clone()
    }

    async fn get_or_start(&self, start: impl Future<Output = Sandbox>) -> Arc<Sandbox> {
        let _alone = self.starting.lock().await;
        if let Some(sandbox) = self.get().filter(|sandbox| !sandbox.has_died()) {
            return sandbox;
        }
        // The dead one lets go of its layer first, so that the new one has the same caches.
        *self.started.locked() = None;
        let sandbox = Arc::new(start.await);
        *self.started.locked() = Some(sandbox.clone());
        sandbox
    }
}

impl Shell {
    pub fn new(layers: Result<PathBuf, &'static str>) -> Self {
        Self {
            layers,
            withheld: Mutex::default(),
            sandbox: Slot::default(),
            guards_sandbox: Slot::default(),
            jobs: Jobs::default(),
        }
    }

    pub fn withhold(&self, variables: Vec<String>) {
        self.withheld.locked().extend(variables);
    }

    /// Absent until something has needed it.
    pub fn started_sandbox(&self) -> Option<Arc<Sandbox>> {
        self.sandbox.get()
    }

    /// With that of the guards.
    pub fn started_sandboxes(&self) -> impl Iterator<Item = Arc<Sandbox>> {
        self.sandbox.get().into_iter().chain(self.guards_sandbox.get())
    }
}

impl Kit {
    /// Starts it on first use, and says then what is lost if it is not whole.
    pub async fn sandbox(&self) -> Arc<Sandbox> {
        let start = async {
            let sandbox = self.start_sandbox("sandbox").await;
            let lost = match sandbox.strength() {
                Strength::Full => return sandbox,
                Strength::Partial => {
                    "only part of the sandbox works, so a command that writes is destructive and untracked"
                }
                Strength::Absent => {
                    "there is no sandbox, so every command is destructive and untracked"
                }
            };
            let fix = if self.shell.layers.is_ok() { " `weir doctor` has the fix." } else { "" };
            self.ask.warn(format!("{lost}: {}.{fix}", sandbox.shortfall().unwrap_or_default()));
            sandbox
        };
        self.shell.sandbox.get_or_start(start).await
    }

    async fn sandbox_for(&self, hook: Option<&HookRun>) -> Arc<Sandbox> {
        match hook.is_some_and(|run| run.hook.trigger.on == Topic::CallBefore) {
            true => self.shell.guards_sandbox.get_or_start(self.start_sandbox("guards")).await,
            false => self.sandbox().await,
        }
    }

    async fn start_sandbox(&self, layers: &str) -> Sandbox {
        let (surface, root) = (self.workspace.surface().clone(), self.workspace.root().into());
        match &self.shell.layers {
            Ok(folder) => Sandbox::start(surface, folder.join(layers), root, &self.egress).await,
            Err(why) => Sandbox::absent(*why),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunShell {
    command: String,
    access: Option<String>,
    timeout: Option<f64>,
    background: Option<bool>,
}

impl Builtin for RunShell {
    const NAME: &str = "run_shell";
    const DESCRIPTION: &str = "Run a bash command in a sandbox, in the working folder. It has no input, and whatever it starts ends with it.";
    const TIER: Tier = Tier::Destructive;
    const PARAMETERS: &[Parameter] = &[
        required("command", "string", "The command"),
        optional(
            "access",
            "string",
            "read; write (the workspace); git (also .git, as for commit); host (no sandbox, as for git push or clone, gh, ssh, docker)",
        ),
        optional("timeout", "integer", "Seconds; default 120"),
        optional("background", "boolean", "Keep it running as a job, as for a server"),
    ];

    async fn prepare(self, kit: Arc<Kit>, _: &Turn) -> Result<Prepared, Output> {
        if self.command.trim().is_empty() {
            return Err(Output::failed("the command is empty"));
        }
        if self.command.len() > LONGEST_COMMAND {
            return Err(Output::failed(
                "the command is over 100 kB; put it in a file, and run that",
            ));
        }
        let asked = self
            .access
            .as_deref()
            .filter(|word| !word.is_empty())
            .map(str::parse)
            .transpose()
            .map_err(|why: String| Output::failed(why))?;
        let sandbox = kit.sandbox().await.strength();
        let (wider, access) = match (sandbox, asked) {
            (Strength::Absent, _) => (&[][..], Access::Host),
            (_, Some(access)) => (&[][..], access),
            (_, None) if Script::parse(&self.command).writes_to_git() => (&[][..], Access::Git),
            (_, None) => (&[Access::Git, Access::Write][..], Access::Read),
        };
        let at = |&access: &Access| intent(Command { text: self.command.clone(), access, sandbox });
        let (intent, wider) = (at(&access), wider.iter().map(at).collect());
        Ok(Prepared::new(intent, |permit| async move { self.run(&kit, permit).await })
            .or_if_unasked(wider))
    }
}

fn intent(command: Command) -> Intent {
    Intent::new(command.tier(), Reach::Command(command.clone()), Preview::Command(command.text))
}

impl RunShell {
    async fn run(&self, kit: &Arc<Kit>, permit: Permit) -> Result<Output, Output> {
        if self.background == Some(true) {
            return job::start(kit, &permit).await;
        }
        let asked = self
            .timeout
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .filter(|asked| !asked.is_zero());
        let timeout = asked.unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT);
        Started::launch(kit, &permit, Purpose::Call).await?.finish(timeout).await
    }
}
