//! Opening and closing a turn.

use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{Conversation, Runtime};
use crate::{
    agent,
    error::{Kind, Result},
    gate::Turn,
    policy::MAIN_AGENT,
    session::{Ending, Receipt, Record},
    sync::Locked,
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
    pub async fn turn(&self, prompt: Prompt, cancel: &CancellationToken) -> Receipt {
        let conversation = self.conversation.locked().clone();
        let session = &conversation.session;
        tracing::info!(session = session.id(), model = %self.model().name(), "turn.start");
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
            self.agent.ask.warn(error.to_string());
        }
        session.receipt()
    }

    async fn converse(
        &self,
        conversation: &Conversation,
        prompt: Prompt,
        cancel: CancellationToken,
    ) -> Result<Ending> {
        self.policy.send_modify(|policy| policy.typed_urls.extend(urls_in(&prompt.typed)));
        let attachment = prompt.piped.map(|text| self.agent.gate.admit_piped(&text));
        conversation.session.append(Record::User {
            time: Timestamp::now(),
            text: prompt.typed,
            attachment,
        })?;
        cancel
            .run_until_cancelled(self.wait_for_servers(|server| server.required))
            .await
            .transpose()?;

        let system = conversation
            .system_prompt
            .get_or_init(|| agent::system_prompt(&self.workspace, &self.agent.ask));
        let result_limit =
            self.model().context_window().unwrap_or(u64::MAX).clamp(RESULT_BYTES.0, RESULT_BYTES.1)
                as usize;
        self.agent
            .run(
                &Arc::new(Turn::new(
                    MAIN_AGENT,
                    conversation.session.clone(),
                    cancel,
                    result_limit,
                )),
                system,
            )
            .await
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
