//! The one path of every call: decide, ask, run, quarantine, record.

mod approval;
mod changes;
mod hooks;
mod output;
mod rulebook;
mod sequence;
mod tool;
mod turn;
mod wording;

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

pub use changes::Following;
pub use hooks::{HOOK, HookRun, HookShell};
pub use output::Output;
pub use rulebook::{Rulebook, managed_rules};
pub use sequence::Passed;
pub use tool::{Intent, Prepared, Tool};
pub use turn::Turn;

use crate::{
    config::Tag,
    egress::{Cause, Egress},
    hooks::Agenda,
    policy::{Directions, Reach, Rule, Source, Target},
    protocol::{Ask, Event},
    quarantine::{self, Admitted, Cleared},
    sync::Locked,
    types::{Origin, ToolCall},
    workspace::{Checkpoints, Tracking},
};

/// Decides, asks about, runs and records the calls of one conversation. Nothing else can make a [`Permit`].
///
/// Its locks are taken in this order, and a later one is never held while waiting for an earlier:
/// the turn's `changing`, `writing`, `consulting`, and the queue of questions in [`Ask`].
pub struct Gate {
    pub directions: Mutex<Directions>,
    rulebook: Arc<Rulebook>,
    ask: Ask,
    egress: Egress,
    cleared: Arc<Mutex<Cleared>>,
    agenda: Arc<Agenda>,
    shell: Arc<dyn HookShell>,
    checkpoints: Arc<Checkpoints>,
    /// Held while a question is decided and asked, since its answer may settle the next.
    consulting: tokio::sync::Mutex<()>,
    /// Held while a call or a hook runs that may change files, so that each change is told of under its own call.
    writing: tokio::sync::Mutex<()>,
}

/// Proof that the gate let a call run. Only this module can make one.
#[derive(Clone)]
pub struct Permit {
    gate: Arc<Gate>,
    turn: Arc<Turn>,
    call: Arc<ToolCall>,
    reach: Reach,
    is_approved: bool,
    tracking: Option<Tracking>,
}

impl Permit {
    pub fn turn(&self) -> &Turn {
        &self.turn
    }

    pub fn cause(&self) -> Cause {
        self.gate.egress.own(Cause::of_call(&self.call))
    }

    pub fn is_typed_by_user(&self, url: &url::Url) -> bool {
        self.gate.directions.locked().typed_urls.contains(url)
    }

    /// What it was let through for.
    pub fn reach(&self) -> &Reach {
        &self.reach
    }

    /// Whether a person said yes to this very call.
    pub fn is_approved(&self) -> bool {
        self.is_approved
    }

    /// Passes the gate again in the middle of the call, for something it did not reach at first.
    pub async fn extend(&self, intent: Intent) -> Result<Self, Output> {
        self.gate.permit(&self.turn, &self.call, intent).await
    }

    /// Makes a yes last until weir ends, as a rule that the user can see and revoke.
    pub fn allow_for_the_session(&self, target: Target) {
        let rule = Rule { agent: self.turn.role.scope(), ..Rule::allow(target, Source::Answer) };
        let is_known = self.gate.rulebook.rules().iter().any(|known| known.target == rule.target);
        if self.is_approved && !is_known {
            // Only saving a rule can fail, and this one is not saved.
            drop(self.gate.rulebook.add(rule));
        }
    }

    /// Goes on following the call's changes once it has returned, for a background job.
    pub async fn follow_further(&self) -> Result<Option<Following>, Output> {
        self.gate.follow(self).await
    }

    /// For a background job, whose questions do not end with the turn that started it.
    pub fn outliving_the_turn(&self) -> Self {
        let Turn { role, session, .. } = &*self.turn;
        Self {
            turn: Turn::new(
                role.clone(),
                session.clone(),
                CancellationToken::new(),
                self.turn.result_limit(),
            )
            .into(),
            ..self.clone()
        }
    }
}

impl Gate {
    pub fn new(
        rulebook: Arc<Rulebook>,
        ask: Ask,
        egress: Egress,
        cleared: Arc<Mutex<Cleared>>,
        agenda: Arc<Agenda>,
        shell: Arc<dyn HookShell>,
        checkpoints: Arc<Checkpoints>,
    ) -> Self {
        let (consulting, writing) = Default::default();
        Self {
            rulebook,
            ask,
            egress,
            cleared,
            directions: Mutex::default(),
            agenda,
            shell,
            checkpoints,
            consulting,
            writing,
        }
    }

    /// Takes in text that is no call's result, and that the user did not type.
    pub fn admit(&self, text: &str, origin: Origin) -> Admitted {
        let admitted =
            quarantine::admit(text, origin, None, self.rulebook.policy.borrow().quarantine);
        for flag in admitted.flags() {
            self.ask.emit(Event::Flagged(flag.clone()));
        }
        admitted
    }

    async fn carry_out(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        call: &ToolCall,
        Prepared { intent, preferred, action }: Prepared,
        may_write: bool,
    ) -> (Output, Option<String>) {
        let call = Arc::new(call.clone());
        let intent = preferred
            .into_iter()
            .find(|intent| self.runs_unasked(turn, &call, intent))
            .unwrap_or(intent);
        let (tier, access) = (
            intent.tier,
            if let Reach::Command(command) = &intent.reach { Some(command.access) } else { None },
        );
        let (is_sensitive, caution) =
            (intent.reach.is_tagged(Tag::Sensitive), intent.caution.clone());
        let done = async {
            let permit = self.permit(turn, &call, intent).await?;
            let _alone = if may_write { Some(self.writing.lock().await) } else { None };
            let following = self.follow(&permit).await?;
            let output = if turn.cancel.is_cancelled() {
                Output::not_started()
            } else {
                action(permit).await.unwrap_or_else(|stopped| stopped)
            };
            Ok(match following {
                Some(following) => output.changes(following.end(&self.ask).await),
                None => output,
            })
        };
        let output = done.await.unwrap_or_else(|stopped| stopped).with(|parts| {
            (parts.tier, parts.access) = (parts.tier.or(Some(tier)), parts.access.or(access));
            parts.sensitive = is_sensitive && parts.origin.is_outside();
        });
        (output, caution)
    }

    async fn follow(&self, permit: &Permit) -> Result<Option<Following>, Output> {
        let Some(tracking) = permit.tracking else { return Ok(None) };
        Following::begin(&self.checkpoints, tracking, &permit.turn.cancel).await.map(Some)
    }
}
