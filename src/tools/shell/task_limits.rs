//! What is different about commands in a task, which must never reach the user's own files.

use crate::{
    gate::{GateResult, ToolOutput},
    policy::{CommandFacts, SandboxStrength},
    sandbox::Sandbox,
    sync::blocking,
    tools::ToolContext,
    types::Access,
};

impl ToolContext {
    /// Fails if this is a task, and the sandbox could not hold `command` to the task's copy.
    pub(super) fn check_stays_in_task(&self, command: &CommandFacts) -> GateResult<()> {
        if !self.workspace.is_task() || command.is_tracked() {
            return Ok(());
        }
        let why = match (command.sandbox, command.access) {
            (SandboxStrength::Absent, _) => "there is no sandbox; use the file tools",
            (_, Access::Host) => "it needs access host; do without, or leave that step to the user",
            _ => "the sandbox here can hold only commands with access read",
        };
        Err(ToolOutput::failed(format!(
            "not run: this task works on a copy of the workspace, and may run nothing that could reach the original, but {why}"
        )))
    }

    /// Adapts the task's copy to a sandbox that has just started, and says what the task lacks there.
    pub(super) async fn prepare_task_for(&self, sandbox: &Sandbox) {
        if self.workspace.is_shown_as_original() {
            return;
        }
        let why = sandbox.fallback_reason().unwrap_or_default();
        self.ask.warn(match sandbox.strength() {
            SandboxStrength::Absent => format!("there is no sandbox ({why}), so a task can run no command"),
            SandboxStrength::Partial => format!("only part of the sandbox works ({why}), so a task can run only commands that read"),
            SandboxStrength::Full | SandboxStrength::FixedRules => {
                "without namespaces, a task has no ports or /tmp of its own, and its copy is at another path, so a build that records paths may run again".into()
            }
        });
        let workspace = self.workspace.clone();
        if let Err(error) = blocking(move || workspace.relocate_python_environments()).await {
            self.ask.warn(format!("a Python environment may not work in the copy: {error}"));
        }
    }
}
