//! `run_shell`.

mod aftermath;
mod connections;
mod hook;
mod job;
mod needs;
mod questions;
mod refusals;
mod run;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde::Deserialize;

pub(super) use job::JobTool;

use super::{
    ToolContext,
    builtin::{Builtin, Parameter, optional, required},
};
use crate::{
    gate::{HookRun, Intent, Output, Permit, Prepared, Turn},
    hooks::Topic,
    policy::{Command, Reach, Script, Strength},
    proof,
    protocol::Preview,
    sandbox::{Jobs, Kind, Sandbox, Site},
    sync::{Locked, blocking},
    text::mask,
    types::{Access, Tier},
};
use needs::{Signing, WrittenNeeds};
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
    aftermath_of_jobs: Mutex<HashMap<usize, Arc<job::JobAftermath>>>,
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
            aftermath_of_jobs: Mutex::default(),
        }
    }

    pub fn withhold(&self, variables: Vec<String>) {
        self.withheld.locked().extend(variables);
    }

    fn withholds(&self, variable: &str) -> bool {
        self.withheld.locked().iter().any(|name| name == variable)
    }

    pub async fn shut_down(&self) {
        self.jobs.stop_all().await;
        for sandbox in [&self.sandbox, &self.guards_sandbox].into_iter().filter_map(Slot::get) {
            sandbox.clear_away();
        }
    }

    /// Absent until something has needed it.
    pub fn started_sandbox(&self) -> Option<Arc<Sandbox>> {
        self.sandbox.get()
    }
}

impl ToolContext {
    /// Starts it on first use, and says then what is lost if it is not whole.
    pub async fn sandbox(&self) -> Arc<Sandbox> {
        let start = async {
            let sandbox = self.start_sandbox("sandbox").await;
            self.workspace.share_temporary_files(sandbox.temporary_files());
            for path in self.workspace.missing_write_paths() {
                let path = self.workspace.show_briefly(&path);
                self.ask.warn(format!("`sandbox.write` names {path}, which does not exist. Make it, and start weir again."));
            }
            let lost = match sandbox.strength() {
                Strength::Full | Strength::Fixed => return sandbox,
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

    /// Which `/tmp` the file tools use depends on the sandbox that commands get.
    pub(super) async fn prepare_temporary_folder_for(&self, path: &str) {
        if self.shell.layers.is_ok() && self.workspace.may_be_temporary(path.as_ref()) {
            self.sandbox().await;
        }
    }

    async fn sandbox_for(&self, hook: Option<&HookRun>) -> Arc<Sandbox> {
        if hook.is_some_and(|run| run.hook.trigger.on == Topic::CallBefore) {
            self.shell.guards_sandbox.get_or_start(self.start_sandbox("guards")).await
        } else {
            self.sandbox().await
        }
    }

    async fn start_sandbox(&self, layers: &str) -> Sandbox {
        let (surface, repository) =
            (self.workspace.surface().clone(), self.workspace.root().into());
        match &self.shell.layers {
            Ok(folder) => {
                let site = Site {
                    surface,
                    layers: folder.join(layers),
                    repository,
                    egress: self.egress.clone(),
                };
                proof::start_sandbox(Kind::FOR_COMMANDS, &site, self.workspace.state_folder()).await
            }
            Err(why) => Sandbox::absent(*why),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunShell {
    command: String,
    access: Option<String>,
    needs: Option<WrittenNeeds>,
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
            "read; write (the workspace); git (also .git, as for commit); host (no sandbox, as for git push or fetch, gh, ssh, docker)",
        ),
        optional(
            "needs",
            "array",
            "Withheld things to ask for: `read PATH`, `host NAME:PORT`, `env NAME`",
        ),
        optional("timeout", "integer", "Seconds; default 120"),
        optional("background", "boolean", "Keep it running as a job, as for a server"),
    ];

    async fn prepare(self, context: Arc<ToolContext>, _: &Turn) -> Result<Prepared, Output> {
        if self.command.trim().is_empty() {
            return Err(Output::failed("the command is empty"));
        }
        if self.command.len() > LONGEST_COMMAND {
            return Err(Output::failed(
                "the command is over 100 kB; put it in a file, and run that",
            ));
        }
        if let Some(mask) = mask::find_in(&self.command) {
            return Err(Output::failed(format!(
                "not run: {mask} stands for a credential, which writing it would destroy; change only the text around it"
            )));
        }
        let asked = self
            .access
            .as_deref()
            .filter(|word| !word.is_empty())
            .map(str::parse)
            .transpose()
            .map_err(Output::failed)?;
        let sandbox = context.sandbox().await.strength();
        // Parsing takes as long as the rest of a small call.
        let script = if self.command.contains("git") {
            Script::parse(&self.command)
        } else {
            Script::default()
        };
        let (wider, mut access) = match (sandbox, asked) {
            (Strength::Absent, _) => (&[][..], Access::Host),
            (_, Some(access)) => (&[][..], access),
            (_, None) if script.writes_to_git() => (&[][..], Access::Git),
            (_, None) => (&[Access::Git, Access::Write][..], Access::Read),
        };
        let mut needs = Vec::new();
        if let Some(written) = self.needs.as_ref().filter(|_| access != Access::Host) {
            needs = written.read(&context).map_err(Output::failed)?;
        }
        if sandbox == Strength::Partial
            && !needs.iter().all(|need| needs::can_be_met_by_part_of_a_sandbox(need, &context))
        {
            return Err(Output::failed(
                "not run: on this system the sandbox cannot let in one host, or a path outside the workspace; use access host",
            ));
        }
        let mut occasion = None;
        if access == Access::Git && script.uses_of_git().next().is_some() {
            let for_git = context.clone();
            let signing = blocking(move || Ok(needs::signing(&script, access, &for_git))).await;
            if let Ok(Some(signing)) = signing {
                occasion = Some("git is set to sign with your key".to_owned());
                match signing {
                    Signing::WithFile(key) if sandbox.has_broker() => needs.push(key),
                    _ => (access, needs) = (Access::Host, Vec::new()),
                }
            }
        }
        if access == Access::Host {
            self.check_names_no_temporary_file(&context)?;
        }
        let at = |&access: &Access| {
            let command =
                Command { text: self.command.clone(), access, sandbox, needs: needs.clone() };
            Intent { occasion: occasion.clone(), ..intent(command) }
        };
        let (intent, wider) = (at(&access), wider.iter().map(at).collect());
        Ok(Prepared::new(intent, |permit| async move { self.run(&context, permit).await })
            .or_if_unasked(wider))
    }
}

fn intent(command: Command) -> Intent {
    Intent::new(command.tier(), Reach::Command(command.clone()), Preview::Command(command.text))
}

impl RunShell {
    /// A command outside the sandbox has the user's `/tmp`, where it would find another file or none.
    fn check_names_no_temporary_file(&self, context: &ToolContext) -> Result<(), Output> {
        let words = self.command.split(|c: char| c.is_whitespace() || "\"'=<>;|&()@".contains(c));
        for word in words.filter(|word| word.starts_with("/tmp/")) {
            if let Some(stored) =
                context.workspace.in_temporary_folder(word.as_ref()).filter(|path| path.is_file())
            {
                return Err(Output::failed(format!(
                    "not run: {word} is in the sandbox's own /tmp; outside the sandbox, name it as {}",
                    stored.display()
                )));
            }
        }
        Ok(())
    }

    async fn run(&self, context: &Arc<ToolContext>, permit: Permit) -> Result<Output, Output> {
        if self.background == Some(true) {
            return job::start(context, &permit).await;
        }
        let asked = self
            .timeout
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .filter(|asked| !asked.is_zero());
        let timeout = asked.unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT);
        Started::launch(context, &permit, Purpose::Call).await?.finish(timeout).await
    }
}
