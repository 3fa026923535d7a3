//! The approval gate. Every call goes through it, to be decided, approved, run, quarantined and
//! recorded.

mod approval;
mod changes;
mod check;
mod claude_calls;
mod claude_hooks;
mod edit_batch;
mod hooks;
mod output;
mod prompt_hooks;
mod queued_hooks;
mod rulebook;
mod sequence;
mod step;
mod step_hooks;
mod tool;
mod turn;
mod wording;
mod worktree_rules;

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

pub use changes::ChangeTracker;
pub use hooks::{HOOK_TOOL_NAME, HookRun, HookRunners, HookShell};
pub use output::{GateResult, ToolOutput};
pub use prompt_hooks::HookModel;
pub use rulebook::{Rulebook, managed_rules};
pub use sequence::CallEnding;
pub use step::{StepCall, StepSettings};
pub use tool::{Intent, PreparedCall, Tool};
pub use turn::Turn;

use crate::{
    config::Tag,
    egress::{Egress, EgressCause},
    hooks::{AutomationQueue, ClaudeEvent},
    policy::{CallTarget, Rule, RuleSource, RuleTarget, UserChoices},
    protocol::{Ask, Event},
    quarantine::{self, ApprovedFlags, QuarantinedText},
    sync::Locked,
    types::{Origin, Tier, ToolCall},
    workspace::{Checkpoints, Tracking},
};

/// The check that decides, asks about, runs and records the calls of one conversation.
///
/// A tool can act only with a [`Permit`], and only the gate can create one.
///
/// Locks are taken in this order, and a later one is never held while waiting for an earlier one:
/// the turn's `change_lock`, `write_lock`, `approval_lock`, and the queue of questions for the
/// user.
pub struct Gate {
    pub user_choices: Mutex<UserChoices>,
    rulebook: Arc<Rulebook>,
    ask: Ask,
    egress: Egress,
    /// The flagged texts after which the user has approved a call, and that no longer ask.
    approved_flags: Arc<Mutex<ApprovedFlags>>,
    automation_queue: Arc<AutomationQueue>,
    hook_runners: HookRunners,
    checkpoints: Arc<Checkpoints>,
    /// What the `InstructionsLoaded` hooks have yet to be told.
    loaded_instructions: Mutex<Vec<serde_json::Value>>,
    /// Held while a call is decided and asked about, because the answer may cover the next call
    /// too.
    approval_lock: tokio::sync::Mutex<()>,
    /// Held while a call or hook that may change files is running, so that each change is
    /// attributed to the right call.
    write_lock: tokio::sync::Mutex<()>,
}

/// Proof that the gate has let a call run. Only this module can create one.
///
/// A running call also uses its permit to request things that it did not need at first.
#[derive(Clone)]
pub struct Permit {
    gate: Arc<Gate>,
    turn: Arc<Turn>,
    call: Arc<ToolCall>,
    target: CallTarget,
    is_approved: bool,
    tracking: Option<Tracking>,
}

impl Permit {
    /// Returns the turn that the call belongs to.
    pub fn turn(&self) -> &Turn {
        &self.turn
    }

    /// Returns the cause to record in the ledger for this call's network traffic.
    pub fn cause(&self) -> EgressCause {
        self.gate.egress.attribute(EgressCause::of_call(&self.call))
    }

    /// Whether the user typed exactly this URL in the conversation.
    pub fn is_typed_by_user(&self, url: &url::Url) -> bool {
        self.gate.user_choices.locked().typed_urls.contains(url)
    }

    /// Returns what the call is permitted to act on.
    pub fn target(&self) -> &CallTarget {
        &self.target
    }

    /// Whether a person approved this particular call, as opposed to a rule or `auto_approve`.
    pub fn is_approved(&self) -> bool {
        self.is_approved
    }

    /// Passes the gate again in the middle of the call, for something that it now needs.
    pub async fn request_more(&self, intent: Intent) -> GateResult<Self> {
        let permit = self.gate.request_permit(&self.turn, &self.call, intent).await?;
        self.turn.note_possible_effect();
        Ok(permit)
    }

    /// Makes a person's approval last until weir exits, as a rule that they can see and revoke.
    pub fn allow_for_the_session(&self, target: RuleTarget) {
        let rule =
            Rule { agent: self.turn.role.rule_scope(), ..Rule::allow(target, RuleSource::Answer) };
        let is_known = self.gate.rulebook.rules().iter().any(|known| {
            known.target == rule.target && (known.agent.is_none() || known.agent == rule.agent)
        });
        if self.is_approved && !is_known {
            // Only saving a rule can fail, and this one is not saved.
            drop(self.gate.rulebook.add(rule));
        }
    }

    /// Denies the model these targets of rules for the rest of the turn, on behalf of `skill`.
    pub fn deny_for_the_turn(&self, skill: &str, targets: &[String]) -> GateResult<()> {
        let rules = self.gate.rulebook.rules_that_deny(targets).map_err(ToolOutput::failed)?;
        if !rules.is_empty() {
            self.turn
                .disallowed_by_skills
                .locked()
                .push(turn::SkillDenials { skill: skill.into(), rules });
        }
        Ok(())
    }

    /// Runs the hooks on a server's form or on its answer, and returns whether one declines it.
    pub async fn is_form_declined_by_hook(
        &self,
        event: ClaudeEvent,
        server: &str,
        fields: serde_json::Value,
    ) -> bool {
        self.gate.run_claude_hooks(&self.turn, event, Some(server), fields).await.is_some()
    }

    /// Starts tracking the changes of a background job, which outlives the call.
    pub async fn track_job_changes(&self) -> GateResult<Option<ChangeTracker>> {
        self.gate.start_tracking(self).await
    }

    /// Returns a permit for a background job, which can still ask after its turn has ended.
    pub fn for_background_job(&self) -> Self {
        let Turn { role, session, .. } = &*self.turn;
        let limit = self.turn.result_limit();
        let turn = Turn::new(role.clone(), session.clone(), CancellationToken::new(), limit);
        Self { turn: turn.into(), ..self.clone() }
    }
}

impl Gate {
    /// Creates the gate of one conversation.
    pub fn new(
        rulebook: Arc<Rulebook>,
        ask: Ask,
        egress: Egress,
        approved_flags: Arc<Mutex<ApprovedFlags>>,
        automation_queue: Arc<AutomationQueue>,
        hook_runners: HookRunners,
        checkpoints: Arc<Checkpoints>,
    ) -> Self {
        Self {
            rulebook,
            ask,
            egress,
            approved_flags,
            user_choices: Mutex::default(),
            automation_queue,
            hook_runners,
            checkpoints,
            loaded_instructions: Mutex::default(),
            approval_lock: Default::default(),
            write_lock: Default::default(),
        }
    }

    /// Quarantines text that is neither a call's result nor typed by the user, such as piped input,
    /// and reports any possible prompt injection in it.
    pub fn quarantine_text(&self, text: &str, origin: Origin) -> QuarantinedText {
        let mode = self.rulebook.policy.borrow().quarantine;
        let admitted = quarantine::apply(text, origin, None, mode);
        for flag in admitted.flags() {
            self.ask.emit(Event::Flagged(flag.clone()));
        }
        admitted
    }

    /// Gets a permit for a prepared call, and runs the call while tracking its changes. Returns the
    /// output, and the intent's caution for the user.
    async fn approve_and_run(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &ToolCall,
        PreparedCall { intent, preferred, wait, action }: PreparedCall,
        may_write: bool,
    ) -> (ToolOutput, Option<String>) {
        let call = Arc::new(call.clone());
        let runs_without_asking = |intent: &Intent| self.runs_without_asking(turn, &call, intent);
        let wanted_by_hook = intent.wanted_by_hook.clone();
        let intent = preferred.into_iter().find(runs_without_asking).unwrap_or(intent);
        let intent = Intent { wanted_by_hook, ..intent };
        let tier = intent.tier;
        let access = if let CallTarget::Command(command) = &intent.target {
            Some(command.access)
        } else {
            None
        };
        let is_sensitive = intent.target.is_tagged(Tag::Sensitive);
        let caution = intent.caution.clone();
        let done = async {
            let permit = match wait {
                Some(wait) => self.request_permit_and_wait(turn, &call, intent, wait).await?,
                None => self.request_permit(turn, &call, intent).await?,
            };
            let _write_guard = if may_write { Some(self.write_lock.lock().await) } else { None };
            let tracker = self.start_tracking(&permit).await?;
            let output = if turn.cancel.is_cancelled() {
                ToolOutput::not_started()
            } else {
                if tier > Tier::ReadOnly {
                    turn.note_possible_effect();
                }
                step::run_action(action, permit).await
            };
            Ok(match tracker {
                Some(tracker) => output.changes(tracker.end(&self.ask).await),
                None => output,
            })
        };
        let output = done.await.unwrap_or_else(|stopped| stopped).with(|parts| {
            parts.tier.get_or_insert(tier);
            parts.access = parts.access.or(access);
            parts.sensitive = is_sensitive && parts.origin.is_outside();
        });
        (output, caution)
    }

    async fn start_tracking(&self, permit: &Permit) -> GateResult<Option<ChangeTracker>> {
        let Some(tracking) = permit.tracking else { return Ok(None) };
        ChangeTracker::begin(&self.checkpoints, tracking, &permit.turn.cancel).await.map(Some)
    }
}
