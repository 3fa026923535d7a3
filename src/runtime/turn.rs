//! Opening and closing a turn.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{Conversation, Runtime};
use crate::{
    agent::{self, Agent},
    egress::{Channel, Status},
    error::{Error, Kind, Result},
    event::{Access, Change, Outcome, Tier},
    gate::Turn,
    policy::MAIN_AGENT,
    sandbox::Sandbox,
    session::{Ending, Receipt, Record},
    sync::Locked,
    text,
    tools::blocking,
};

/// About a quarter of the model's window, since a token is about four bytes, within these bounds.
const RESULT_BYTES: (u64, u64) = (4000, 40_000);

#[derive(Debug, Default)]
pub struct Prompt {
    /// What the user wrote.
    pub typed: String,
    pub piped: Option<String>,
}

impl Runtime {
    /// Something that the model should know at the start of its next turn.
    pub fn tell_model(&self, news: &str) {
        self.conversation.locked().news.locked().insert(format!("[{news}]"));
    }

    pub async fn turn(&self, prompt: Prompt, cancel: &CancellationToken) -> Receipt {
        let conversation = self.conversation();
        let session = &conversation.session;
        let ending = self
            .converse(&conversation, prompt, cancel.child_token())
            .await
            .unwrap_or_else(|error| match error.kind {
                Kind::Interrupted => Ending::Interrupted,
                _ => Ending::Failed(error.to_string()),
            });
        let has_failed = matches!(ending, Ending::Failed(_));
        let closed = session.append(Record::End {
            time: Timestamp::now(),
            ending,
            egress: self.egress.take_unreported(),
        });
        if let (Err(error), false) = (closed, has_failed) {
            self.kit.ask.warn(error.to_string());
        }
        let receipt = session.receipt();
        if !self.kit.checkpoints.is_idle() {
            let (checkpoints, beyond) = (self.kit.checkpoints.clone(), self.beyond_undo(&receipt));
            self.kit.report_settled(blocking(move || checkpoints.end_turn(beyond)).await);
        }
        receipt
    }

    /// What the turn did that no checkpoint holds.
    fn beyond_undo(&self, receipt: &Receipt) -> Vec<String> {
        let ran = receipt
            .calls
            .iter()
            .filter(|call| !matches!(call.outcome, Outcome::Denied | Outcome::Refused));
        let of_calls = ran.flat_map(|call| {
            let own = match call.access {
                Some(Access::Git) => Some("commits, and whatever else changed in .git".into()),
                Some(Access::Host) => Some(
                    "whatever unconfined commands did outside the workspace, or in .git".into(),
                ),
                _ => (call.tool.starts_with("mcp_") && call.risk > Some(Tier::ReadOnly))
                    .then(|| format!("the call to {}", call.tool)),
            };
            let is_outside = |change: &&Change| {
                change.path.starts_with('/') && !self.workspace.contains(change.path.as_ref())
            };
            own.into_iter().chain(
                call.changes
                    .iter()
                    .filter(is_outside)
                    .map(|change| format!("{}, which is outside the workspace", change.path)),
            )
        });
        let sent = receipt
            .egress
            .iter()
            .filter(|entry| entry.status == Status::Sent && entry.channel != Channel::Model);
        of_calls
            .chain(
                sent.filter_map(|entry| Some(format!("what was sent to {}", entry.host.as_ref()?))),
            )
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    async fn converse(
        &self,
        conversation: &Conversation,
        prompt: Prompt,
        cancel: CancellationToken,
    ) -> Result<Ending> {
        let model = self.model().ok_or_else(|| Error::usage("there is no model"))?;
        tracing::info!(session = conversation.session.id(), model = %model.name(), "turn.start");
        let label = prompt
            .typed
            .lines()
            .chain(prompt.piped.iter().flat_map(|text| text.lines()))
            .find(|line| !line.trim().is_empty());
        self.kit
            .checkpoints
            .name_turn(text::clip(label.unwrap_or_default().trim(), 60).into_owned());
        self.kit.shell.started_sandbox().into_iter().for_each(Sandbox::refresh);
        self.policy.send_modify(|policy| policy.typed_urls.extend(urls_in(&prompt.typed)));
        let attachment = prompt.piped.map(|text| self.gate.admit_piped(&text));
        let news = std::mem::take(&mut *conversation.news.locked());
        news.into_iter().try_for_each(|text| conversation.session.append(Record::Note { text }))?;
        conversation.session.append(Record::User {
            time: Timestamp::now(),
            text: prompt.typed.clone(),
            attachment,
        })?;
        self.rulebook.read_saved()?;
        self.hub.read_pins();
        cancel
            .run_until_cancelled(self.wait_for_servers(|server| server.required))
            .await
            .transpose()?;

        let system = conversation
            .system_prompt
            .get_or_init(|| agent::system_prompt(&self.workspace, &self.kit.ask));
        let result_limit =
            model.context_window().unwrap_or(u64::MAX).clamp(RESULT_BYTES.0, RESULT_BYTES.1)
                as usize;
        let turn =
            Arc::new(Turn::new(MAIN_AGENT, conversation.session.clone(), cancel, result_limit));
        let named = turn.cancel.run_until_cancelled(self.named_in(&prompt.typed)).await;
        for named in named.transpose()?.into_iter().flatten() {
            self.fetch(&turn, named).await?;
        }
        let (tools, gate, ask) = (&self.tools, &self.gate, &self.kit.ask);
        Agent { model, tools, gate, ask, max_steps: self.max_steps }.run(&turn, system).await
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
