//! Opening and closing a turn.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{Conversation, sessions::OpenSession};
use crate::{
    agent::{Agent, Occasion, window},
    egress::{Channel, Status},
    error::{Error, Kind, Result},
    gate::Turn,
    model::Model,
    protocol::Event,
    session::{Receipt, Record, TurnEnding},
    sync::{Locked, blocking},
    text,
    types::{Access, Change, Origin, Tier},
};

const TAKEN_BACK: &str = "The message does not fit the model, and is taken back. Shorten it, or save it in a file for the model to page through.";

#[derive(Debug)]
pub struct Prompt {
    pub text: String,
    /// Only the user's own words can name a file to attach, or allow a URL.
    pub is_users: bool,
    pub attached: Option<(String, Origin)>,
}

impl Prompt {
    pub fn typed(text: String) -> Self {
        Self { text, is_users: true, attached: None }
    }
}

impl Conversation {
    /// The running turn takes it in after its current step.
    pub fn steer(&self, text: String) {
        self.gate.directions.locked().typed_urls.extend(urls_in(&text));
        self.steering.locked().push(text);
    }

    pub fn steering(&self) -> Vec<String> {
        self.steering.locked().clone()
    }

    /// What came too late for the turn that has ended.
    pub fn take_steering(&self) -> Vec<String> {
        std::mem::take(&mut self.steering.locked())
    }

    pub fn usable_model(&self) -> Result<Arc<Model>> {
        self.model().ok_or_else(|| Error::usage("there is no model yet; /model sets one up"))
    }

    pub(super) fn agent<'a>(&'a self, model: &'a Model) -> Agent<'a> {
        let (tools, gate, ask, steering) =
            (&self.tools, &self.gate, &self.tool_context.ask, &self.steering);
        Agent { model, tools, gate, ask, max_steps: self.engine.max_steps, steering }
    }

    pub(super) fn new_turn(&self, cancel: CancellationToken) -> Result<Turn> {
        let window = self.model().and_then(|model| model.context_window());
        self.tools.set_window(window);
        Ok(Turn::new(self.role()?, self.session(), cancel, window::result_limit(window)))
    }

    /// About how many the next request would have.
    pub fn tokens_used(&self) -> u64 {
        let (session, role) = (self.session(), self.role().unwrap_or_default());
        let fixed =
            window::fixed_bytes(&self.prompt_for(&role), &self.tools.snapshot(&session, &role));
        let tokens = window::tokens_used(fixed, &session.transcript());
        self.tool_context.ask.emit(Event::Context(tokens));
        tokens
    }

    /// False if there was nothing to compact.
    pub async fn compact(&self, focus: &str) -> Result<bool> {
        self.agent(&*self.usable_model()?).compact(&self.session(), Occasion::Asked(focus)).await
    }

    pub(super) fn name_turn(&self, text: &str) {
        let label = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
        let session = self.session();
        self.tool_context.checkpoints.name_turn(
            text::clip(label, 60).into_owned(),
            session.id(),
            session.transcript().end,
        );
    }

    /// Returns the turn's net change, unless the record cannot say.
    pub(super) async fn close_checkpoints(&self, receipt: &Receipt) -> Option<Vec<Change>> {
        self.tool_context.shell.stop_jobs_that_wrote_a_mask().await;
        if self.tool_context.checkpoints.end_turn_at_once() {
            return Some(Vec::new());
        }
        let (checkpoints, beyond) =
            (self.tool_context.checkpoints.clone(), self.beyond_undo(receipt));
        let changed = blocking(move || checkpoints.end_turn(beyond)).await;
        changed
            .inspect_err(|error| {
                self.tool_context
                    .ask
                    .warn(format!("the turn's changes could not all be recorded: {error}"))
            })
            .ok()
    }

    pub async fn turn(&self, prompt: Prompt, cancel: &CancellationToken) -> Receipt {
        let open = self.open_session();
        let session = &open.session;
        let typed = prompt.text.clone();
        let ended = self.converse(&open, prompt, cancel.child_token()).await;
        // Left in the conversation, it would make every later request too long as well.
        let oversized = session.transcript().unanswered().filter(|_| {
            !self.is_automatic && ended.as_ref().is_err_and(|error| error.kind == Kind::TooLong)
        });
        let hinted = |error: Error| {
            if oversized.is_some() { error.without_hints().hint(TAKEN_BACK) } else { error }
        };
        let ending = ended.map_err(hinted).unwrap_or_else(super::agents::ending_of);
        let has_failed = matches!(ending, TurnEnding::Failed(_));
        self.publish_end(&ending, cancel).await;
        session.note_egress(self.tool_context.egress.take_unreported());
        let changed = self.close_checkpoints(&session.receipt()).await;
        let closed = session.append(Record::End { time: Timestamp::now(), ending, changed });
        if let (Err(error), false) = (closed, has_failed) {
            self.tool_context.ask.warn(error.to_string());
        }
        let receipt = session.receipt();
        if let Some(position) = oversized {
            if let Err(error) = session.rewind(position) {
                self.tool_context.ask.warn(error.to_string());
            }
            self.tool_context.ask.emit(Event::Compose(typed));
            self.tokens_used();
        }
        receipt
    }

    /// What the turn did that no checkpoint holds.
    fn beyond_undo(&self, receipt: &Receipt) -> Vec<String> {
        let ran = receipt.calls.keys().filter(|kind| !kind.outcome.is_held_back());
        let of_calls = ran.filter_map(|kind| match kind.access {
            Some(Access::Host) => {
                Some("whatever unconfined commands did outside the workspace".into())
            }
            _ => (kind.tool.is_mcp() && kind.risk > Some(Tier::ReadOnly))
                .then(|| format!("the call to {}", kind.tool)),
        });
        let totals = receipt.traffic.totals().iter();
        let sent = totals
            .filter(|total| total.status == Status::Sent && total.channel != Channel::Model)
            .filter_map(|total| Some(format!("what was sent to {}", total.host.as_ref()?)));
        BTreeSet::from_iter(of_calls.chain(sent)).into_iter().collect()
    }

    async fn converse(
        &self,
        open: &OpenSession,
        prompt: Prompt,
        cancel: CancellationToken,
    ) -> Result<TurnEnding> {
        let (session, time) = (&open.session, Timestamp::now());
        let Prompt { text, is_users, attached } = prompt;
        let typed = if is_users { &*text } else { "" };
        self.name_turn(
            attached.as_ref().filter(|_| text.trim().is_empty()).map_or(&text, |(piped, _)| piped),
        );
        self.gate.directions.locked().typed_urls.extend(urls_in(typed));
        self.tool_context.egress.attribute_to(session.id());
        let attachment = attached.map(|(text, origin)| self.gate.admit(&text, origin));
        let news = std::mem::take(&mut *open.news.locked());
        for text in news {
            session.append_later(Record::Note { text });
        }
        let is_on = self.is_planning();
        if is_on || session.transcript().is_planning {
            session.append_later(Record::Planning { is_on });
        }
        session.append(Record::User { time, text: text.clone(), attachment })?;
        let model = self.usable_model()?;
        tracing::info!(session = session.id(), model = %model.name(), "turn.start");
        self.project.rulebook.read_saved()?;
        self.project.hub.read_pins();
        cancel
            .run_until_cancelled(self.project.wait_for_servers(|server| server.required))
            .await
            .transpose()?;

        let turn = Arc::new(self.new_turn(cancel)?);
        self.publish_start(&turn, &text).await;
        self.fetch_named(&turn, &model, typed).await?;
        self.agent(&model).run(&turn, &self.prompt_for(&turn.role)).await
    }

    /// For a session that is taken up where a person can end the mode.
    pub(super) fn resume_planning(&self) {
        if self.session().transcript().is_planning && !self.is_planning() {
            self.set_planning(true);
            self.tool_context.ask.warn("plan mode is still on; /plan off ends it");
        }
    }
}

/// Punctuation after a URL may or may not be part of it, so both readings count.
fn urls_in(text: &str) -> impl Iterator<Item = Url> {
    let words = text.split(|c: char| c.is_whitespace() || "<>\"`".contains(c));
    let from_scheme = words.filter_map(|word| {
        Some(&word[word.find("https://").into_iter().chain(word.find("http://")).min()?..])
    });
    from_scheme
        .flat_map(|url| [url, url.trim_end_matches(|c| ".,;:!?)]'".contains(c))])
        .filter_map(|url| url.parse().ok())
}
