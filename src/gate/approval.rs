//! Applies the policy to a call, and asks the user when the policy says to.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures::FutureExt;
use serde_json::Value;
use tokio::sync::MutexGuard;

use super::{Gate, GateResult, Intent, Permit, ToolOutput, Turn, wording};
use crate::{
    config::AutoApprove,
    egress::{EgressCause, EgressChannel, EgressStatus},
    error::Result,
    policy::{
        self, AskReason, BlockReason, CallFacts, CallTarget, ClassifiedPath, Decision, Policy,
        Rule, RuleEffect, RuleSource, ShellScript,
    },
    protocol::{Answer, Question, RAISE_AUTO_APPROVE, RuleLifetime},
    sync::Locked,
    text::secret,
    types::{Access, Outcome, Tier, ToolCall},
};

const DO_NOT_RETRY: &str =
    "It did not run. Do not retry it or work around this; tell the user what is left undone.";

impl Gate {
    /// Whether the policy would run this form of the call without asking. A command's needs are
    /// ignored, because they need approval at every access level.
    pub(super) fn runs_without_asking(
        &self,
        turn: &Turn,
        call: &ToolCall,
        intent: &Intent,
    ) -> bool {
        let mut target = intent.target.clone();
        if let CallTarget::Command(command) = &mut target {
            command.needs.clear();
        }
        // This bypasses `self.decide`: an approved git command must not widen the access of a
        // command that did not request git access.
        let facts = CallFacts { target: &target, ..call_facts(turn, call, intent) };
        self.decide_by_policy(turn, &facts) == Decision::Run
    }

    /// Decides a call, asks the user if necessary, and returns the permit to run it.
    pub(super) async fn request_permit(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &Arc<ToolCall>,
        intent: Intent,
    ) -> GateResult<Permit> {
        let intent = super::step::show_variables(intent, turn);
        let is_approved = self.decide_and_ask(turn, call, &intent).await?;
        Ok(self.permit(turn, call, intent, is_approved))
    }

    /// Does the same, but also waits for `wait`. If the policy has changed during a real wait, the
    /// call is decided again.
    pub(super) async fn request_permit_and_wait(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &Arc<ToolCall>,
        intent: Intent,
        wait: impl Future<Output = GateResult<()>>,
    ) -> GateResult<Permit> {
        let mut is_approved = self.decide_and_ask(turn, call, &intent).await?;
        let mut wait = pin!(async {
            turn.cancel.run_until_cancelled(wait).await.ok_or_else(ToolOutput::not_started)?
        });
        if let Some(without_delay) = wait.as_mut().now_or_never() {
            without_delay?;
        } else {
            let facts = call_facts(turn, call, &intent);
            let permitted_by = self.decide(turn, &facts);
            wait.await?;
            if self.decide(turn, &facts) != permitted_by {
                is_approved = self.decide_and_ask(turn, call, &intent).await?;
            }
        }
        Ok(self.permit(turn, call, intent, is_approved))
    }

    fn permit(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &Arc<ToolCall>,
        intent: Intent,
        is_approved: bool,
    ) -> Permit {
        Permit {
            gate: self.clone(),
            turn: turn.clone(),
            call: intent.served_call.as_ref().unwrap_or(call).clone(),
            tracking: super::changes::tracking_for(&intent),
            target: intent.target,
            is_approved,
        }
    }

    /// Returns whether the user had to approve a call that may run. If the call may not run, a
    /// connection that it would have made is recorded in the ledger as blocked.
    async fn decide_and_ask(
        self: &Arc<Self>,
        turn: &Turn,
        call: &ToolCall,
        intent: &Intent,
    ) -> GateResult<bool> {
        let facts = call_facts(turn, call, intent);
        let decide = || match (self.decide(turn, &facts), &intent.wanted_by_hook) {
            (Decision::Run, Some(reason)) => Decision::Ask(vec![AskReason::Hook(reason.clone())]),
            (Decision::Ask(others), Some(reason)) => {
                Decision::Ask([vec![AskReason::Hook(reason.clone())], others].concat())
            }
            (decision, _) => decision,
        };
        let decide = || self.denial_with_variables(turn, &facts).unwrap_or_else(decide);
        let mut decision = decide();
        let mut guard = None;
        if matches!(decision, Decision::Ask(_)) {
            // The answer about a parallel call may cover this one too, so decide again after it.
            guard = turn.cancel.run_until_cancelled(self.approval_lock.lock()).await;
            decision = decide();
        }
        let approval = match decision {
            Decision::Run => Ok(false),
            Decision::Block(reason) => Err(ToolOutput::refused(reason)),
            Decision::Ask(reasons) => self
                .ask_for_approval(turn, call, &facts, intent, &reasons, guard)
                .await
                // The user may have tightened the policy while the prompt was open.
                .and_then(|()| match decide() {
                    Decision::Block(reason) => Err(ToolOutput::refused(reason)),
                    Decision::Run | Decision::Ask(_) => Ok(true),
                }),
        };
        let Err(stopped) = approval else { return approval };
        let call = intent.served_call.as_deref().unwrap_or(call);
        let channel = match intent.target {
            CallTarget::Web { .. } => EgressChannel::Web,
            CallTarget::Connect { .. } => EgressChannel::Shell,
            _ => EgressChannel::Mcp,
        };
        if stopped.0.outcome != Outcome::Interrupted
            && let Some(host) = intent.target.host()
            && let Err(error) = self.egress.record(
                channel,
                Some(host),
                EgressCause::of_call(call),
                EgressStatus::Blocked,
            )
        {
            self.ask.warn(error.to_string());
        }
        Err(stopped)
    }

    /// Decides by the policy, but runs further git commands once one is approved in this turn.
    pub(super) fn decide(&self, turn: &Turn, call: &CallFacts<'_>) -> Decision {
        match self.decide_by_policy(turn, call) {
            Decision::Ask(reasons)
                if turn.is_git_approved.load(Relaxed) && is_only_about_git(call, &reasons) =>
            {
                Decision::Run
            }
            decision => decision,
        }
    }

    fn decide_by_policy(&self, turn: &Turn, call: &CallFacts<'_>) -> Decision {
        let mut seen = turn.session.conversation_facts();
        seen.flags.retain(|flag| !self.approved_flags.locked().contains(flag));
        seen.user_choices = self.user_choices.locked().clone();
        let policy = self.rulebook.policy.borrow();
        for super::turn::SkillDenials { skill, rules } in turn.disallowed_by_skills.locked().iter()
        {
            let of_skill = Policy { rules: rules.clone(), ..policy.clone() };
            if let Decision::Block(BlockReason::Rule(_)) = policy::decide(&of_skill, &seen, call) {
                return Decision::Block(BlockReason::Skill(skill.clone()));
            }
        }
        policy::decide(&policy, &seen, call)
    }

    /// Shows the approval prompt and runs the hooks for it, unless the user has already declined
    /// the same call in this turn.
    async fn ask_for_approval(
        self: &Arc<Self>,
        turn: &Turn,
        call: &ToolCall,
        facts: &CallFacts<'_>,
        intent: &Intent,
        reasons: &[AskReason],
        approval_guard: Option<MutexGuard<'_, ()>>,
    ) -> GateResult<()> {
        let key = match &intent.target {
            CallTarget::Read(ClassifiedPath { path, .. }) | CallTarget::HookOrConfig(path) => {
                format!("{} {path:?}", call.fingerprint())
            }
            target => format!("{} {:?}", call.fingerprint(), target.host()),
        };
        if turn.declined_calls.locked().contains(&key) {
            return Err(
                ToolOutput::denied("the user already declined this call").remark(DO_NOT_RETRY)
            );
        }
        if let Some(answer) = turn.answer_to_batch_with(call, intent, reasons) {
            return self.apply_answer(turn, answer, facts, intent, reasons, key);
        }
        let mut question = wording::approval_prompt(&call.id, facts, intent, reasons);
        if is_only_about_git(facts, reasons) {
            let scope = "approving covers this turn's other git commands; /undo can revert them";
            question.because.push(scope.into());
        }
        let answered = async {
            // The lock is released before the hooks finish, because one may need approval itself.
            let _approval_guard = approval_guard;
            self.apply_answer(
                turn,
                self.wait_for_answer(turn, &question).await?,
                facts,
                intent,
                reasons,
                key,
            )
        };
        let hooks = self.run_hooks_while_asking(turn, call, intent, question.because.clone());
        let (answer, verdict_of_hooks) = tokio::join!(biased; answered, hooks);
        answer.and(verdict_of_hooks)
    }

    /// Asks until there is a usable answer. The rules of an "always" are added, which makes it a yes
    /// or a no.
    pub(super) async fn wait_for_answer(
        &self,
        turn: &Turn,
        question: &Question,
    ) -> GateResult<Answer> {
        loop {
            let answer = turn.cancel.run_until_cancelled(self.ask.ask(question.clone())).await;
            match answer.ok_or_else(ToolOutput::not_started)? {
                Answer::Always { rules, lifetime } => {
                    match self.apply_always_answer(&rules, lifetime) {
                        Ok(RuleEffect::Allow) => return Ok(Answer::Once),
                        Ok(RuleEffect::Deny | RuleEffect::Ask) => {
                            return Ok(Answer::No { reason: None });
                        }
                        Err(error) => self.ask.warn(error.to_string()),
                    }
                }
                answer => return Ok(answer),
            }
        }
    }

    /// Lets the call run, or returns its denial. `key` is remembered on a denial.
    fn apply_answer(
        &self,
        turn: &Turn,
        answer: Answer,
        facts: &CallFacts<'_>,
        intent: &Intent,
        reasons: &[AskReason],
        key: String,
    ) -> GateResult<()> {
        let denial = match answer {
            Answer::Once | Answer::Always { .. } => {
                turn.is_git_approved.fetch_or(is_only_about_git(facts, reasons), Relaxed);
                self.remember_approved_flags(reasons);
                return Ok(());
            }
            Answer::No { reason: Some(reason) } => {
                ToolOutput::denied(format!("the user said no: {reason}"))
            }
            Answer::No { reason: None } | Answer::OneAtATime => {
                ToolOutput::denied("the user said no").remark(DO_NOT_RETRY)
            }
            Answer::TimedOut => {
                ToolOutput::denied("nobody answered within approval_timeout").remark(DO_NOT_RETRY)
            }
            Answer::NobodyToAsk
                if reasons.contains(&AskReason::Airgap)
                    && matches!(facts.target, CallTarget::Mcp { .. }) =>
            {
                return Err(ToolOutput::refused(BlockReason::Airgap));
            }
            // The reasons may quote flagged text, which the model must see only marked as
            // untrusted. So only the user gets them.
            Answer::NobodyToAsk => {
                let denial = ToolOutput::denied("it needs approval, and nobody is here to ask");
                let for_the_user = wording::headless_denial(facts, intent, reasons);
                return Err(denial.remark(DO_NOT_RETRY).note(for_the_user));
            }
        };
        turn.declined_calls.locked().insert(key);
        Err(denial)
    }

    /// Adds the rules of an "always" answer, and returns whether they allow or deny this call. If
    /// any rule is invalid, none is added.
    fn apply_always_answer(&self, text: &str, lifetime: RuleLifetime) -> Result<RuleEffect> {
        if text.trim() == RAISE_AUTO_APPROVE {
            let raised = AutoApprove::UpTo(Tier::SideEffecting);
            self.rulebook.policy.send_modify(|policy| policy.auto_approve = raised);
            return Ok(RuleEffect::Allow);
        }
        let read = |line: &str| {
            self.rulebook.resolve(Rule { lifetime, source: RuleSource::Answer, ..line.parse()? })
        };
        let rules: Vec<Rule> = text.trim().split('\n').map(read).collect::<Result<_>>()?;
        let allows = rules.iter().all(|rule| rule.effect == RuleEffect::Allow);
        for rule in rules {
            self.rulebook.add(rule)?;
        }
        Ok(if allows { RuleEffect::Allow } else { RuleEffect::Deny })
    }

    /// Remembers that the user has seen these flags and approved, so that they do not ask again.
    fn remember_approved_flags(&self, reasons: &[AskReason]) {
        for reason in reasons {
            if let AskReason::Flagged(flag) = reason
                && let Err(error) = self.approved_flags.locked().insert(flag)
            {
                self.ask.warn(error.to_string());
            }
        }
    }
}

/// Whether a command needs approval only because it changes `.git`, for a user who lets calls
/// change the workspace without asking.
fn is_only_about_git(call: &CallFacts<'_>, reasons: &[AskReason]) -> bool {
    let CallTarget::Command(command) = call.target else { return false };
    matches!(reasons, [AskReason::Tier(auto_approve)] if auto_approve.covers(Tier::SideEffecting))
        && command.access == Access::Git
        && command.is_tracked()
        && ShellScript::parse(&command.text).is_only_git()
}

/// Gathers what the policy needs to know of a call.
pub(super) fn call_facts<'a>(
    turn: &'a Turn,
    call: &'a ToolCall,
    intent: &'a Intent,
) -> CallFacts<'a> {
    let call = intent.served_call.as_deref().unwrap_or(call);
    let secret = match &intent.target {
        CallTarget::Web { url, .. } => secret_in_url(url),
        CallTarget::Mcp { contract, .. } => secret_in_value(&call.arguments.to_value())
            .or_else(|| contract.pages.iter().find_map(secret_in_url)),
        _ => None,
    };
    CallFacts {
        role: &turn.role,
        tool: &call.name,
        tier: intent.tier,
        target: &intent.target,
        secret,
        actor: turn.actor,
        is_configured: intent.is_configured,
    }
}

fn secret_in_url(url: &url::Url) -> Option<&'static str> {
    secret::find(&percent_encoding::percent_decode_str(url.as_str()).decode_utf8_lossy())
}

/// Returns the kind of the first secret in `value`. It searches the decoded strings, because JSON's
/// escapes would break up a match.
fn secret_in_value(value: &Value) -> Option<&'static str> {
    match value {
        Value::String(text) => secret::find(text),
        Value::Array(items) => items.iter().find_map(secret_in_value),
        Value::Object(fields) => fields.iter().find_map(|(key, value)| match value {
            Value::String(text) => secret::find(&format!("{key}: {text}")),
            _ => secret::find(key).or_else(|| secret_in_value(value)),
        }),
        Value::Null | Value::Bool(_) | Value::Number(_) => None,
    }
}
