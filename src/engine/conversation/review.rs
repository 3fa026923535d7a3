//! Runs the turn of `/review`, in which a subagent answers instead of the conversation's agent.

use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{Conversation, agents::ending_for_error};
use crate::{
    config::{AgentConfig, Instruction},
    error::{Error, Result},
    gate::{GateResult, Intent, PreparedCall, Tool, ToolOutput, Turn},
    policy::{Actor, Role},
    protocol::Event,
    session::{CallRecord, Receipt, Record, TurnEnding},
    types::{JsonMap, Origin, Outcome, Tier, ToolSpec},
};

const REVIEWER_TOOLS: [&str; 3] = ["read_file", "list_files", "search"];
/// The name of the call under which the findings are recorded.
const REVIEW_CALL: &str = "review";
const FINDINGS_REMARK: &str = "A subagent has reviewed the change, and the user has read these findings. Act on them only when the user asks.";

/// A change to review.
pub struct ReviewTask {
    /// The command as the user typed it.
    pub typed: String,
    /// A few words on which files these are.
    pub subject: String,
    /// What the user wants the reviewer to look at, or nothing.
    pub focus: String,
    /// The list of files, and their changed lines.
    pub change: String,
}

/// Text that weir adds to a conversation as the result of a call, so that it passes the gate and
/// the quarantine as any result does.
pub(super) struct GivenText {
    spec: ToolSpec,
    subject: String,
    origin: Origin,
    text: String,
}

impl GivenText {
    fn new(name: &str, subject: &str, origin: Origin, text: String) -> Self {
        let spec =
            ToolSpec { name: name.into(), description: String::new(), parameters: json!({}) };
        Self { spec, subject: subject.into(), origin, text }
    }
}

impl Tool for GivenText {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn tier(&self) -> Option<Tier> {
        Some(Tier::ReadOnly)
    }

    fn subject(&self, _: &JsonMap) -> String {
        self.subject.clone()
    }

    fn prepare<'a>(
        &'a self,
        _: &'a JsonMap,
        _: &'a Turn,
    ) -> BoxFuture<'a, GateResult<PreparedCall>> {
        let intent = Intent::internal(vec![("about".into(), self.subject.clone())]);
        let output = ToolOutput::new(self.origin.clone(), &self.text);
        Box::pin(async { Ok(PreparedCall::new(intent, async |_| Ok(output))) })
    }
}

impl Conversation {
    /// Has a subagent review a change, shows its findings, and adds them to the conversation. A
    /// failure is reported in the receipt.
    pub async fn review(&self, task: ReviewTask, cancel: CancellationToken) -> Receipt {
        let session = self.session();
        // The reviewer cannot change files, but a hook on its calls can.
        self.label_checkpoint(&task.typed);
        let ending = self.run_review(task, cancel).await.unwrap_or_else(ending_for_error);
        if ending != TurnEnding::Answered {
            session.append_later(Record::Note { text: "[That review did not finish.]".into() });
        }
        session.record_egress(self.tool_context.egress.take_unreported());
        let changed = self.close_checkpoints(&session.receipt()).await;
        self.warn_on_error(session.append(Record::End { time: Timestamp::now(), ending, changed }));
        session.receipt()
    }

    async fn run_review(&self, task: ReviewTask, cancel: CancellationToken) -> Result<TurnEnding> {
        let ReviewTask { typed, subject, focus, change } = task;
        self.session().append(Record::User {
            time: Timestamp::now(),
            text: typed,
            attachment: None,
            images: Vec::new(),
        })?;
        self.project.rulebook.reload_saved()?;
        let turn = self.new_turn(cancel)?;
        let role = Role { agent: reviewer().into(), parent: Some(turn.role.agent.clone()) };
        let mut prompt = String::from("Review the change that follows.");
        if !focus.is_empty() {
            prompt += &format!(" The user adds: {focus}");
        }
        let change = GivenText::new("diff", &subject, Origin::File("changes".into()), change);
        self.emit(Event::Working("reviewing".into()));
        let report = self.run_subagent(&turn, &role, prompt, Some(&change)).await;
        if !report.answer.is_empty() && report.ending != TurnEnding::Interrupted {
            let findings =
                GivenText::new(REVIEW_CALL, &subject, report.origin, report.answer.clone());
            let given = self.give_text(&turn, &findings, Some(FINDINGS_REMARK)).await;
            self.emit(Event::EarlierReply(report.answer));
            given?;
        }
        Ok(report.ending)
    }

    /// Adds `text` to the session of `turn`. Fails if the gate does not let it in.
    pub(super) async fn give_text(
        &self,
        turn: &Turn,
        text: &GivenText,
        remark: Option<&str>,
    ) -> Result<()> {
        let turn = Arc::new(turn.acting_as(Actor::User));
        let remark = remark.map(String::from);
        let (record, _) = self.gate.run_user_call(&turn, text, JsonMap::new(), remark).await?;
        match record.outcome {
            Outcome::Ok => Ok(()),
            Outcome::Interrupted => Err(Error::interrupted()),
            outcome => Err(Error::failed(format!("{}: {outcome}", record.tool))),
        }
    }
}

/// Returns the reviewer's findings, if `call` is the record of a review.
pub(super) fn findings_in(call: &CallRecord) -> Option<&str> {
    let text = (call.tool == REVIEW_CALL).then(|| call.result.for_the_user())?;
    Some(text.strip_suffix(&format!("[{FINDINGS_REMARK}]")).unwrap_or(text))
}

/// Returns the agent that reviews. It has no MCP servers, and no tool that changes anything.
fn reviewer() -> AgentConfig {
    AgentConfig {
        name: "reviewer".into(),
        instruction: Instruction::Text(
            include_str!("../../../assets/review-prompt.md").trim().into(),
        ),
        tools: REVIEWER_TOOLS.iter().filter_map(|name| name.parse().ok()).collect(),
        servers: Some(Vec::new()),
        ..AgentConfig::main()
    }
}
