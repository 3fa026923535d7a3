//! Deciding, and asking where the decision says to.

use serde_json::Value;

use super::{
    Gate, Intent, Output, Permit,
    wording::{self, Grant},
};
use crate::{
    egress::{Channel, Status},
    event::{Answer, Flag, Outcome},
    policy::{self, Call, Decision, Reach, Reason, Refusal, Rule},
    sync::Locked,
    text::secret,
};

const DO_NOT_RETRY: &str =
    "It did not run. Do not retry it or work round this; tell the user what is left undone.";

impl Gate {
    pub(super) async fn approve(&self, permit: &Permit, intent: &Intent) -> Result<(), Output> {
        let secret = secret_in(permit, &intent.reach);
        let call = Call {
            agent: permit.turn.agent,
            tool: &permit.call.name,
            tier: intent.tier,
            reach: &intent.reach,
            secret,
        };
        let decision = policy::decide(&self.policy.borrow(), &self.open_flags(permit), &call);
        let stopped = match decision {
            Decision::Run => return Ok(()),
            Decision::Refuse(refusal) => Output::stopped(Outcome::Refused, refusal),
            Decision::Ask(reasons) => match self.consult(permit, &call, intent, &reasons).await {
                Ok(()) => return Ok(()),
                Err(stopped) => stopped,
            },
        };
        if stopped.outcome == Outcome::Interrupted {
            return Err(stopped);
        }
        if let Some(host) = intent.reach.host() {
            let channel =
                if matches!(intent.reach, Reach::Web { .. }) { Channel::Web } else { Channel::Mcp };
            if let Err(error) =
                self.egress.note(channel, Some(host), permit.cause(), Status::Blocked)
            {
                self.ask.warn(error.to_string());
            }
        }
        Err(stopped)
    }

    fn open_flags(&self, permit: &Permit) -> Vec<Flag> {
        let mut flags: Vec<Flag> = Vec::new();
        for flag in permit.turn.session.flags() {
            if !flags.contains(&flag) && !self.cleared.locked().contains(&flag) {
                flags.push(flag);
            }
        }
        flags
    }

    async fn consult(
        &self,
        permit: &Permit,
        call: &Call<'_>,
        intent: &Intent,
        reasons: &[Reason],
    ) -> Result<(), Output> {
        let key = format!("{} {:?}", permit.call.fingerprint(), intent.reach.host());
        if permit.turn.declined.locked().contains(&key) {
            return Err(Output::stopped(Outcome::Denied, "the user already declined this call")
                .remark(DO_NOT_RETRY));
        }
        let grants = wording::grants(call, reasons);
        let question = wording::question(call, intent, reasons, &grants);
        let answer = permit
            .turn
            .cancel
            .run_until_cancelled(self.ask.ask(question))
            .await
            .ok_or_else(Output::not_started)?;
        let denial = match answer {
            Answer::Once | Answer::Always(_) => {
                if let Answer::Always(choice) = answer {
                    grants
                        .into_iter()
                        .nth(choice)
                        .into_iter()
                        .for_each(|grant| self.grant(call.agent, grant));
                }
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
                if reasons.contains(&Reason::Airgap) && matches!(call.reach, Reach::Mcp { .. }) =>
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
                    .note(wording::unattended(call, reasons)));
            }
        };
        permit.turn.declined.locked().insert(key);
        Err(denial)
    }

    fn grant(&self, agent: &str, grant: Grant) {
        self.policy.send_modify(|policy| match grant {
            Grant::Rules(targets) => policy
                .rules
                .extend(targets.into_iter().map(|target| Rule::from_answer(agent, target))),
            Grant::Threshold(threshold) => policy.threshold = threshold,
        });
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

fn secret_in(permit: &Permit, reach: &Reach) -> Option<&'static str> {
    match reach {
        Reach::Web { url, .. } => {
            secret::find(&percent_encoding::percent_decode_str(url.as_str()).decode_utf8_lossy())
        }
        Reach::Mcp { .. } => secret_in_value(&permit.call.arguments.to_value()),
        Reach::Read(_) | Reach::Write(_) | Reach::Command(_) => None,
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
