//! The tool `run_shell`, and the sandboxes in which commands run.

mod connections;
mod follow_up;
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
    gate::{GateResult, HookRun, Intent, Permit, PreparedCall, ToolOutput, Turn},
    hooks::Topic,
    policy::{CallTarget, CommandFacts, SandboxStrength, ShellScript},
    proof,
    protocol::Preview,
    sandbox::{BackEndKind, BackEndSetup, Jobs, Sandbox},
    sync::{Locked, blocking},
    text::mask,
    types::{Access, Tier},
};
use needs::{GitSigningMethod, WrittenNeeds};
use run::{CommandPurpose, StartedCommand};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// The longest command. The operating system rejects an argument that is much longer.
const MAX_COMMAND_BYTES: usize = 100_000;
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// The sandboxes and background jobs that all the commands of a project share.
pub struct Shell {
    /// Where the sandboxes keep their private layers, or why there is to be no sandbox.
    layers: Result<PathBuf, &'static str>,
    /// The environment variables that no command inherits.
    withheld_variables: Mutex<Vec<String>>,
    sandbox: LazySandbox,
    /// A separate sandbox for `call.before` hooks. They must not run anything that the model has
    /// installed in the main sandbox's home folder or toolchains.
    before_hooks_sandbox: LazySandbox,
    pub jobs: Jobs,
    job_follow_ups: Mutex<HashMap<usize, Arc<job::JobFollowUp>>>,
}

/// A sandbox that is started on first use, and restarted if its helper process has been killed.
#[derive(Default)]
struct LazySandbox {
    started: Mutex<Option<Arc<Sandbox>>>,
    starting: tokio::sync::Mutex<()>,
}

impl LazySandbox {
    fn get(&self) -> Option<Arc<Sandbox>> {
        self.started.locked().clone()
    }

    async fn get_or_start(&self, start: impl Future<Output = Sandbox>) -> Arc<Sandbox> {
        let _starting = self.starting.lock().await;
        if let Some(sandbox) = self.get().filter(|sandbox| !sandbox.has_died()) {
            return sandbox;
        }
        // The dead sandbox releases its private layer first, so that the new one gets the same
        // caches.
        *self.started.locked() = None;
        let sandbox = Arc::new(start.await);
        *self.started.locked() = Some(sandbox.clone());
        sandbox
    }
}

impl Shell {
    /// Creates the shell without starting a sandbox. `layers` is the folder for the private layers,
    /// or the reason why there is to be no sandbox.
    pub fn new(layers: Result<PathBuf, &'static str>) -> Self {
        Self {
            layers,
            withheld_variables: Mutex::default(),
            sandbox: LazySandbox::default(),
            before_hooks_sandbox: LazySandbox::default(),
            jobs: Jobs::default(),
            job_follow_ups: Mutex::default(),
        }
    }

    /// Keeps these environment variables from all later commands.
    pub fn withhold(&self, variables: Vec<String>) {
        self.withheld_variables.locked().extend(variables);
    }

    fn withholds(&self, variable: &str) -> bool {
        self.withheld_variables.locked().iter().any(|name| name == variable)
    }

    /// Stops all jobs, and cleans up the sandboxes.
    pub async fn shut_down(&self) {
        self.jobs.stop_all().await;
        for sandbox in
            [&self.sandbox, &self.before_hooks_sandbox].into_iter().filter_map(LazySandbox::get)
        {
            sandbox.clean_up();
        }
    }

    /// Returns the main sandbox, if anything has needed it yet.
    pub fn started_sandbox(&self) -> Option<Arc<Sandbox>> {
        self.sandbox.get()
    }
}

impl ToolContext {
    /// Returns the main sandbox. The first use starts it, and warns if it is partial or absent.
    pub async fn sandbox(&self) -> Arc<Sandbox> {
        let start = async {
            let sandbox = self.start_sandbox("sandbox").await;
            self.workspace.share_temporary_files(sandbox.temporary_files());
            for path in self.workspace.missing_write_paths() {
                let path = self.workspace.show_briefly(&path);
                self.ask.warn(format!(
                      "`sandbox.write` names {path}, which does not exist. Create it, and restart weir."
                  ));
            }
            let (problem, affected) = match sandbox.strength() {
                SandboxStrength::Full | SandboxStrength::FixedRules => return sandbox,
                SandboxStrength::Partial => {
                    ("only part of the sandbox works", "A command that writes")
                }
                SandboxStrength::Absent => ("there is no sandbox", "Every command"),
            };
            let why = sandbox.fallback_reason().unwrap_or_default();
            let effect = "counts as destructive, and weir cannot see its connections";
            let fix = if self.shell.layers.is_ok() { " `weir doctor` has the fix." } else { "" };
            self.ask.warn(format!("{problem}: {why}. {affected} {effect}.{fix}"));
            sandbox
        };
        self.shell.sandbox.get_or_start(start).await
    }

    /// Starts the sandbox if `path` may be in `/tmp`, because the file tools use the same `/tmp` as
    /// commands.
    pub(super) async fn prepare_temporary_folder_for(&self, path: &str) {
        if self.shell.layers.is_ok() && self.workspace.may_be_temporary(path.as_ref()) {
            self.sandbox().await;
        }
    }

    async fn sandbox_for(&self, hook: Option<&HookRun>) -> Arc<Sandbox> {
        if hook.is_some_and(|run| run.hook.trigger.on == Topic::CallBefore) {
            self.shell.before_hooks_sandbox.get_or_start(self.start_sandbox("guards")).await
        } else {
            self.sandbox().await
        }
    }

    async fn start_sandbox(&self, layers: &str) -> Sandbox {
        let folder = match &self.shell.layers {
            Ok(folder) => folder,
            Err(why) => return Sandbox::absent(*why),
        };
        let setup = BackEndSetup {
            layout: self.workspace.layout().clone(),
            layers_folder: folder.join(layers),
            repository: self.workspace.root().into(),
            egress: self.egress.clone(),
        };
        proof::start_sandbox(BackEndKind::FOR_COMMANDS, &setup, self.workspace.state_folder()).await
    }
}

/// The arguments of `run_shell`.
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

    async fn prepare(self, context: Arc<ToolContext>, _: &Turn) -> GateResult<PreparedCall> {
        if self.command.trim().is_empty() {
            return Err(ToolOutput::failed("the command is empty"));
        }
        if self.command.len() > MAX_COMMAND_BYTES {
            let problem = "the command is over 100 kB; put it in a file, and run that";
            return Err(ToolOutput::failed(problem));
        }
        if let Some(mask) = mask::find_in(&self.command) {
            return Err(ToolOutput::failed(format!(
                "not run: {mask} stands for a credential, which writing it would destroy; change only the text around it"
            )));
        }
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
            Intent { trigger: trigger.clone(), ..command_intent(command) }
        };
        let intent = at(&access);
        let wider = wider.iter().map(at).collect();
        let run = |permit| async move { self.run(&context, permit).await };
        Ok(PreparedCall::new(intent, run).with_preferred(wider))
    }
}

fn command_intent(command: CommandFacts) -> Intent {
    let preview = Preview::Command(command.text.clone());
    Intent::new(command.tier(), CallTarget::Command(command), preview)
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
        if self.background == Some(true) {
            return job::start(context, &permit).await;
        }
        let requested = self.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let requested = requested.filter(|requested| !requested.is_zero());
        let timeout = requested.unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT);
        StartedCommand::launch(context, &permit, CommandPurpose::Call).await?.finish(timeout).await
    }
}
