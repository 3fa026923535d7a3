//! Works out what a sandboxed command may see and change, and who supervises it.

use std::sync::Arc;

use super::{follow_up::CommandSandboxing, questions::CommandQuestions, run::CommandPurpose};
use crate::{
    policy::{CommandFacts, CommandNeed, ShellScript},
    sandbox::SandboxOptions,
    sync::blocking,
    text::mask,
    tools::ToolContext,
    types::Access,
    workspace::{CommandRights, CommandSupervisor, EarlierIndexes},
};

/// Returns the options with which to start a command, and what is needed of them afterwards.
pub(super) async fn set_up_sandboxing(
    context: &Arc<ToolContext>,
    questions: &Arc<CommandQuestions>,
    purpose: CommandPurpose<'_>,
    earlier_indexes: &Arc<EarlierIndexes>,
) -> std::io::Result<(SandboxOptions, CommandSandboxing)> {
    let (permit, command) = (questions.permit(), questions.command());
    let mut rules = context.policy.borrow().path_rules(&permit.turn().role);
    // Other agents' rules were written for their models. Other hooks may run what the model wrote.
    if matches!(purpose, CommandPurpose::UserCommand)
        || matches!(purpose, CommandPurpose::Hook(run) if run.hook.trigger.is_guard())
    {
        rules.unreadable.retain(|denied| !denied.is_from_other_agent);
        rules.unwritable.retain(|denied| !denied.is_from_other_agent);
    }
    for need in &command.needs {
        if let CommandNeed::Read(place) = need {
            rules.readable.push(place.path.clone());
        }
    }
    // Below `git` access, git usually only reads, as one part of other work. Only `git apply`
    // changes files then.
    let git_changes_files = |script: ShellScript| match command.access {
        Access::Git => script.runs(&["git".into()]),
        _ => script.runs(&["git".into(), "apply".into()]),
    };
    let is_hook = matches!(purpose, CommandPurpose::Hook(_));
    let runs_git = !is_hook
        && command.text.contains("git")
        && git_changes_files(ShellScript::parse(&command.text));
    // Input may bring a mask that the model has yet to see.
    let takes_input = matches!(purpose, CommandPurpose::JobWithTerminal);
    let may_write_a_mask = takes_input || !is_hook && may_write_a_mask(&command);
    let is_job = takes_input || matches!(purpose, CommandPurpose::Job);
    let mut hidden = Vec::new();
    let mut lent = context.workspace.skill_folders();
    if let CommandPurpose::Hook(run) = purpose {
        lent.extend(context.workspace.scripts_to_lend(&run.hook));
        if run.hook.trigger.claude().is_some() {
            lent.extend(permit.turn().session.hook_transcript());
        }
        hidden = context.workspace.isolation_of(&run.hook).hidden;
    }
    let terms = CommandRights {
        runs_git,
        may_be_rolled_back: runs_git && !is_job || may_write_a_mask,
        is_job,
        earlier_indexes: earlier_indexes.clone(),
        saved_output: permit.turn().session.existing_output_folder(),
        lent,
        is_hook,
        hidden,
        ..CommandRights::new(command.access, rules)
    };
    let auto_approve = context.policy.borrow().effective_auto_approve();
    let mut options = SandboxOptions {
        is_read_only: command.access == Access::Read,
        limits: context.workspace.limits(),
        is_elevated: command.access == Access::Git && !auto_approve.covers(command.tier()),
        ..SandboxOptions::default()
    };
    if !command.sandbox.has_broker() {
        let cancel = permit.turn().cancel.clone();
        let for_scan = context.clone();
        let scan = move || {
            for_scan.workspace.scanned_view(&for_scan.checkpoints, &terms, command.sandbox, &cancel)
        };
        let (view, secrets) = blocking(scan).await?;
        let hidden_secrets = secrets.iter().map(|path| context.workspace.show(path)).collect();
        return Ok((
            SandboxOptions { view, ..options },
            CommandSandboxing::WithoutBroker { hidden_secrets },
        ));
    }
    options.view = context.workspace.brokered_view(&terms);
    let ask = questions.asker(context.workspace.clone(), is_hook);
    let cancel = questions.finished.clone();
    let supervisor =
        Arc::new(CommandSupervisor::new(context.checkpoints.clone(), terms, ask, cancel));
    options.supervisor = Some(supervisor.clone());
    Ok((options, CommandSandboxing::WithBroker { supervisor, runs_git, may_write_a_mask }))
}

/// Whether to check the files that a command writes for masks, which costs a read of each. A
/// command that contains a whole mask is never run, but it could assemble one.
fn may_write_a_mask(command: &CommandFacts) -> bool {
    command.text.contains("mask") || mask::has_model_seen_mask()
}
