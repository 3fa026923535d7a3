//! Deciding, and asking where the decision says to.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use serde_json::Value;
use tokio::sync::MutexGuard;

use super::{Gate, Intent, Output, Permit, Turn, wording};
use crate::{
    config::Threshold,
    egress::{Cause, Channel, Status},
    error::Result,
    policy::{
        self, CallFacts, Decision, Effect, Place, Reach, Reason, Refusal, Rule, Script, Source,
    },
    protocol::{Answer, Lifetime, Question, RAISE_THRESHOLD},
    sync::Locked,
    text::secret,
    types::{Access, Outcome, Tier, ToolCall},
};

const DO_NOT_RETRY: &str =
    "It did not run. Do not retry it or work round this; tell the user what is left undone.";

impl Gate {
    /// A command's needs are left aside, since they are asked about at any access.
    pub(super) fn runs_unasked(&self, turn: &Turn, call: &ToolCall, intent: &Intent) -> bool {
        let mut reach = intent.reach.clone();
        if let Reach::Command(command) = &mut reach {
            command.needs.clear();
        }
        // Not by way of `self.decide`: a yes to git gives no more access to a command that has not asked for it.
        let facts = CallFacts { reach: &reach, ..facts(turn, call, intent) };
        self.decide_by_policy(turn, &facts) == Decision::Run
    }

    pub(super) async fn permit(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &Arc<ToolCall>,
        intent: Intent,
    ) -> Result<Permit, Output> {
        let facts = facts(turn, call, &intent);
        let mut decision = self.decide(turn, &facts);
        let mut in_turn = None;
        if matches!(decision, Decision::Ask(_)) {
            // The answer about a call that runs beside this one may settle it too.
            in_turn = turn.cancel.run_until_cancelled(self.consulting.lock()).await;
            decision = self.decide(turn, &facts);
        }
        let passed = match decision {
            Decision::Run => Ok(false),
            Decision::Refuse(refusal) => Err(Output::stopped(Outcome::Refused, refusal)),
            Decision::Ask(reasons) => {
                self.consult(turn, call, &facts, &intent, &reasons, in_turn).await.map(|()| true)
            }
        };
        let stopped = match passed {
            Ok(is_approved) => {
                return Ok(Permit {
                    gate: self.clone(),
                    turn: turn.clone(),
                    call: call.clone(),
                    tracking: super::changes::tracking_for(&intent),
                    reach: intent.reach,
                    is_approved,
                });
            }
            Err(stopped) => stopped,
        };
        let channel = match intent.reach {
            Reach::Web { .. } => Channel::Web,
            Reach::Connect { .. } => Channel::Shell,
            _ => Channel::Mcp,
        };
        if let Some(host) =
            intent.reach.host().filter(|_| stopped.0.outcome != Outcome::Interrupted)
            && let Err(error) =
                self.egress.note(channel, Some(host), Cause::of_call(call), Status::Blocked)
        {
            self.ask.warn(error.to_string());
        }
        Err(stopped)
    }

    fn decide(&self, turn: &Turn, call: &CallFacts<'_>) -> Decision {
        match self.decide_by_policy(turn, call) {
            Decision::Ask(reasons)
                if turn.may_use_git.load(Relaxed) && is_only_about_git(call, &reasons) =>
            {
                Decision::Run
            }
            decision => decision,
        }
    }

    fn decide_by_policy(&self, turn: &Turn, call: &CallFacts<'_>) -> Decision {
        let mut intake = turn.session.intake();
        intake.flags.retain(|flag| !self.cleared.locked().contains(flag));
        intake.directions = self.directions.locked().clone();
        policy::decide(&self.rulebook.policy.borrow(), &intake, call)
    }

    async fn consult(
        self: &Arc<Self>,
        turn: &Turn,
        call: &ToolCall,
        facts: &CallFacts<'_>,
        intent: &Intent,
        reasons: &[Reason],
        in_turn: Option<MutexGuard<'_, ()>>,
    ) -> Result<(), Output> {
        let key = match &intent.reach {
            Reach::Read(Place { path, .. }) | Reach::Steering(path) => {
                format!("{} {path:?}", call.fingerprint())
            }
            reach => format!("{} {:?}", call.fingerprint(), reach.host()),
        };
        if turn.declined.locked().contains(&key) {
            return Err(Output::stopped(Outcome::Denied, "the user already declined this call")
                .remark(DO_NOT_RETRY));
        }
        let mut question = wording::question(&call.id, facts, intent, reasons);
        if is_only_about_git(facts, reasons) {
            question.because.push(
                "a yes covers the other git commands of this turn, which /undo can take back"
                    .into(),
            );
        }
        let settled = async {
            // Not held while the hooks finish, since one may have a question of its own.
            let _in_turn = in_turn;
            self.settle(turn, &question, facts, intent, reasons, key).await
        };
        tokio::join!(biased; settled, self.while_asking(turn, call, question.because.clone())).0
    }

    async fn settle(
        &self,
        turn: &Turn,
        question: &Question,
        facts: &CallFacts<'_>,
        intent: &Intent,
        reasons: &[Reason],
        key: String,
    ) -> Result<(), Output> {
        let answer = loop {
            match turn
                .cancel
                .run_until_cancelled(self.ask.ask(question.clone()))
                .await
                .ok_or_else(Output::not_started)?
            {
                Answer::Always { rules, lifetime } => match self.grant(&rules, lifetime) {
                    Ok(Effect::Allow) => break Answer::Once,
                    Ok(Effect::Deny) => break Answer::No { reason: None },
                    Err(error) => self.ask.warn(error.to_string()),
                },
                answer => break answer,
            }
        };
        let denial = match answer {
            Answer::Once | Answer::Always { .. } => {
                turn.may_use_git.fetch_or(is_only_about_git(facts, reasons), Relaxed);
                self.clear_flags(reasons);
                return Ok(());
            }
            Answer::No { reason: Some(reason) } => {
                Output::stopped(Outcome::Denied, format!("the user said no: {reason}"))
            }
            Answer::No { reason: None } => {
                Output::stopped(Outcome::Denied, "the user said no").remark(DO_NOT_RETRY)
            }
            Answer::TimedOut => {
                Output::stopped(Outcome::Denied, "nobody answered within approval_timeout")
                    .remark(DO_NOT_RETRY)
            }
            Answer::NobodyToAsk
                if reasons.contains(&Reason::Airgap)
                    && matches!(facts.reach, Reach::Mcp { .. }) =>
            {
                return Err(Output::stopped(Outcome::Refused, Refusal::Airgap));
            }
            // The reasons may quote flagged text, which must not reach the model outside a fence.
            Answer::NobodyToAsk => {
                let for_the_model = Output::stopped(
                    Outcome::Denied,
                    "it needs approval, and nobody is here to ask",
                );
                return Err(for_the_model
                    .remark(DO_NOT_RETRY)
                    .note(wording::unattended(facts, intent, reasons)));
            }
        };
        turn.declined.locked().insert(key);
        Err(denial)
    }

    /// Makes the rules of an "always", all or none, and returns what they mean for this call.
    fn grant(&self, text: &str, lifetime: Lifetime) -> Result<Effect> {
        if text.trim() == RAISE_THRESHOLD {
            self.rulebook
                .policy
                .send_modify(|policy| policy.threshold = Threshold::UpTo(Tier::SideEffecting));
            return Ok(Effect::Allow);
        }
        let read = |line: &str| {
            self.rulebook.complete(Rule { lifetime, source: Source::Answer, ..line.parse()? })
        };
        let rules: Vec<Rule> = text.trim().split('\n').map(read).collect::<Result<_>>()?;
        let effect = if rules.iter().all(|rule| rule.effect == Effect::Allow) {
            Effect::Allow
        } else {
            Effect::Deny
        };
        rules.into_iter().try_for_each(|rule| self.rulebook.add(rule)).map(|()| effect)
    }

    /// A person has seen these and said yes.
    fn clear_flags(&self, reasons: &[Reason]) {
        for reason in reasons {
            if let Reason::Flagged(flag) = reason
                && let Err(error) = self.cleared.locked().insert(flag)
            {
                self.ask.warn(error.to_string());
            }
        }
    }
}

/// Whether all that stands in a command's way is that it changes `.git`, for a user who lets the workspace be changed.
fn is_only_about_git(call: &CallFacts<'_>, reasons: &[Reason]) -> bool {
    matches!(reasons, [Reason::Tier(threshold)] if threshold.covers(Tier::SideEffecting))
        && matches!(call.reach, Reach::Command(command)
            if command.access == Access::Git && command.is_tracked() && Script::parse(&command.text).is_only_git())
}

fn facts<'a>(turn: &'a Turn, call: &'a ToolCall, intent: &'a Intent) -> CallFacts<'a> {
    let secret = match &intent.reach {
        Reach::Web { url, .. } => {
            secret::find(&percent_encoding::percent_decode_str(url.as_str()).decode_utf8_lossy())
        }
        Reach::Mcp { .. } => secret_in_value(&call.arguments.to_value()),
        _ => None,
    };
    CallFacts {
        role: &turn.role,
        tool: &call.name,
        tier: intent.tier,
        reach: &intent.reach,
        secret,
        actor: turn.actor,
        is_configured: intent.is_configured,
    }
}

/// Looks at the text itself, since JSON's escapes would break up a match.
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
