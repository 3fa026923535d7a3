//! The tools `run_shell` and `job`, and the sandboxes in which commands run.

mod connections;
mod follow_up;
mod hook;
mod input;
mod job;
mod jobs;
mod keys;
mod needs;
mod output;
mod questions;
mod refusals;
mod run;
mod run_shell;
mod sandboxing;
mod streams;
mod task_limits;
mod waiting;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

pub(super) use job::JobTool;
pub(super) use run_shell::RunShell;

use super::ToolContext;
use crate::{
    gate::{HookRun, Intent},
    policy::{CallTarget, CommandFacts, SandboxStrength},
    proof,
    protocol::Preview,
    sandbox::{BackEndKind, BackEndSetup, Sandbox},
    sync::Locked,
};
use jobs::Jobs;

/// The sandboxes and background jobs that all the commands of a project share.
pub struct Shell {
    /// Where the sandboxes keep their private layers, or why there is to be no sandbox.
    layers: Result<PathBuf, &'static str>,
    /// The environment variables that no command inherits.
    withheld_variables: Mutex<Vec<String>>,
    /// The environment variables that the project sets for sandboxed commands.
    project_variables: Mutex<Vec<(String, String)>>,
    /// The shell code that `SessionStart` hooks want before each command.
    set_up_by_hooks: Mutex<Vec<String>>,
    /// The files that jobs had changed when they ended, which no call's record lists.
    pub changed_by_jobs: Mutex<Vec<std::path::PathBuf>>,
    sandbox: LazySandbox,
    /// A separate sandbox for hooks that guard calls. They must not run anything that the model has
    /// installed in the main sandbox's home folder or toolchains.
    before_hooks_sandbox: LazySandbox,
    pub jobs: Jobs,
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
            project_variables: Mutex::default(),
            set_up_by_hooks: Mutex::default(),
            changed_by_jobs: Mutex::default(),
            sandbox: LazySandbox::default(),
            before_hooks_sandbox: LazySandbox::default(),
            jobs: Jobs::default(),
        }
    }

    /// Keeps these environment variables from all later commands.
    pub fn withhold(&self, variables: Vec<String>) {
        self.withheld_variables.locked().extend(variables);
    }

    /// Replaces the environment variables that the project sets for sandboxed commands.
    pub fn set_project_variables(&self, variables: &[(String, String)]) {
        *self.project_variables.locked() = variables.into();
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

    /// Frees the sandboxes' processes and private layers after [`Self::shut_down`], in a weir that
    /// keeps running.
    pub fn release(&self) {
        self.jobs.forget_all();
        for sandbox in [&self.sandbox, &self.before_hooks_sandbox] {
            *sandbox.started.locked() = None;
        }
    }

    /// Stops each job that has written a mask to a file. This is done at the end of a turn, which
    /// is the last moment at which a job's changes can be rolled back.
    pub async fn stop_jobs_that_wrote_a_mask(&self) {
        for job in self.jobs.running() {
            if let Some(follow_up) = job.follow_up()
                && follow_up.command.has_written_a_mask().await
            {
                job.stop().await;
            }
        }
    }

    /// Returns a sentence for the model about each job of this session that has ended without the
    /// model knowing. Each is returned only once.
    pub fn take_ended_job_notices(&self, session_id: &str) -> Vec<String> {
        self.jobs.all().iter().filter_map(|job| job.take_end_notice(session_id)).collect()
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
            if self.workspace.is_task() {
                self.prepare_task_for(&sandbox).await;
                return sandbox;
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
        if hook.is_some_and(|run| run.hook.trigger.is_guard()) {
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

fn command_intent(command: CommandFacts) -> Intent {
    let preview = Preview::Command(command.text.clone());
    Intent::new(command.tier(), CallTarget::Command(command), preview)
}
