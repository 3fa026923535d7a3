//! Runs a hook's command in the sandbox.

use std::{path::Path, sync::Arc};

use futures::future::BoxFuture;

use super::{
    command_intent,
    run::{CommandPurpose, StartedCommand},
};
use crate::{
    gate::{HookRun, HookShell, Intent, PreparedCall},
    hooks::HookExit,
    policy::{CommandFacts, SandboxStrength},
    sandbox::Program,
    store,
    sync::Locked,
    tools::ToolContext,
    types::Access,
};

/// The code becomes part of one argument of each command.
const MAX_SET_UP_BYTES: u64 = 16 << 10;
const SIGNS_OF_A_MISSING_PACKAGE: [&str; 2] = ["ModuleNotFoundError", "No solution found"];

impl ToolContext {
    /// Gives a hook's `program` the variables that only hooks have.
    pub(super) fn set_variables_of_hook(&self, program: &mut Program, run: &HookRun) {
        let workspace = &self.workspace;
        let project = workspace.as_commands_see(workspace.project_folder_of(&run.hook));
        program.set_variable("CLAUDE_PROJECT_DIR", project);
        for (name, folder) in run.hook.folders() {
            program.set_variable(name, workspace.as_commands_see(folder));
        }
        if let Some(file) = &run.environment_file {
            program.set_variable("CLAUDE_ENV_FILE", file);
        }
        // The folder of a hook's script is protected.
        program.set_variable("PYTHONDONTWRITEBYTECODE", "1");
        if run.hook.trigger.is_guard() && workspace.names_no_python_module(&run.hook) {
            // Otherwise `python -c "import json"` would load a `json.py` that the model has written.
            program.set_variable("PYTHONSAFEPATH", "1");
        }
    }

    /// Accounts for what follows from keeping uv away from the project, in how a guard has ended.
    pub(super) fn allow_for_uv(&self, exit: &mut HookExit) {
        // Such a line would be taken for the guard's reason.
        let is_about_the_project = |line: &&str| line.ends_with("used outside of a project");
        exit.stderr =
            Vec::from_iter(exit.stderr.lines().filter(|line| !is_about_the_project(line)))
                .join("\n");
        if exit.code != 0
            && SIGNS_OF_A_MISSING_PACKAGE.iter().any(|sign| exit.stderr.contains(sign))
        {
            exit.was_hindered = true;
            self.ask.warn(
                "a guard lacks a Python package; if it is one of the project's, run `uv sync`",
            );
        }
    }

    fn take_environment_file(&self, written: &Path) {
        let path = self.workspace.to_sandbox_tmp(written).unwrap_or(written.into());
        match store::take_file(&path, MAX_SET_UP_BYTES) {
            Ok(Some(code)) => {
                let (mut all, code) = (self.shell.set_up_by_hooks.locked(), code + "\n");
                if !all.contains(&code) {
                    all.push(code);
                }
            }
            Ok(None) => {}
            Err(error) => self.ask.warn(format!("a hook's CLAUDE_ENV_FILE is not used: {error}")),
        }
    }
}

impl HookShell for ToolContext {
    fn prepare(self: Arc<Self>, run: HookRun) -> BoxFuture<'static, PreparedCall> {
        Box::pin(async move {
            let sandbox = self.sandbox_for(Some(&run)).await.strength();
            let (text, access) = (run.hook.command().into(), run.hook.access);
            let configured =
                CommandFacts { text, access, sandbox: SandboxStrength::Full, needs: Vec::new() };
            let access = match access {
                _ if sandbox == SandboxStrength::Absent => Access::Host,
                Access::Write | Access::Git if run.is_during_a_change => Access::Read,
                access => access,
            };
            let command = CommandFacts { access, sandbox, ..configured.clone() };
            // The config approves the command only at the access level that it names, so not where
            // the sandbox cannot enforce that level.
            let is_configured = configured.access == Access::Host || command.is_tracked();
            let trigger = Some("it is a hook from the config".into());
            let intent = Intent { trigger, is_configured, ..command_intent(command) };
            PreparedCall::new(intent, async move |permit| {
                let mut started =
                    StartedCommand::launch(&self, &permit, CommandPurpose::Hook(&run)).await?;
                let end = started.wait(run.hook.timeout).await;
                let output = started.finish(end).await;
                if let Some(file) = &run.environment_file {
                    self.take_environment_file(file);
                }
                output
            })
        })
    }
}
