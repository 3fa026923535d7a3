//! Asks about the edits of one step together.
//!
//! Each edit still passes the whole gate afterwards. The answer stands for it only if it changes the
//! very lines that were shown, and needs approval for no new reason.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use super::{Gate, Intent, Tool, Turn, approval::call_facts, wording};
use crate::{
    hooks::ClaudeEvent,
    policy::{AskReason, Decision},
    protocol::{Answer, Preview, Question},
    sync::Locked,
    types::{Arguments, DiffLine, Tier, ToolCall},
};

/// The user's answer about one call of a batch.
pub(super) struct BatchAnswer {
    call_id: String,
    changes: u64,
    answer: Answer,
}

/// Whether the call is one of the tools that edit files.
pub(super) fn is_edit(call: &ToolCall) -> bool {
    ["edit_file", "write_file", "apply_patch"].contains(&&*call.name)
}

impl Gate {
    /// Asks one question about those of `calls` that need approval only because they change files.
    pub(super) async fn ask_about_edits_together(
        self: &Arc<Self>,
        turn: &Arc<Turn>,
        calls: &[(ToolCall, Arc<dyn Tool>)],
    ) {
        let edits_run_unasked =
            self.rulebook.policy.borrow().effective_auto_approve().covers(Tier::SideEffecting);
        // Such a hook must see each call that is asked about.
        let is_for_hooks = self.has_claude_hooks(ClaudeEvent::PermissionRequest);
        if calls.len() < 2 || edits_run_unasked || is_for_hooks || !self.ask.is_attended() {
            return;
        }
        let (mut lines, mut shown, mut first) = (Vec::new(), Vec::new(), None);
        for (call, tool) in calls {
            let Arguments::Valid(arguments) = &call.arguments else { continue };
            let Ok(prepared) = tool.prepare(arguments, turn).await else { continue };
            let facts = call_facts(turn, call, &prepared.intent);
            if let Decision::Ask(reasons) = self.decide(turn, &facts)
                && let ([AskReason::Tier(_)], Preview::Diff(own)) =
                    (&reasons[..], &prepared.intent.preview)
            {
                lines.extend_from_slice(own);
                shown.push((call.id.clone(), digest_of_changes(own)));
                first.get_or_insert_with(|| {
                    (call, wording::approval_prompt(&call.id, &facts, &prepared.intent, &reasons))
                });
            }
        }
        let Some((first_call, mut question)) = first.filter(|_| shown.len() > 1) else { return };
        question.heading[0] = wording::question_about_edits(&lines);
        let question =
            Question { preview: Preview::Diff(lines.into()), can_be_split: true, ..question };
        let hooks = self.run_hooks_while_asking(turn, first_call, question.because.clone());
        let (answer, _) = tokio::join!(biased; self.wait_for_answer(turn, &question), hooks);
        if let Ok(answer) = answer
            && answer != Answer::OneAtATime
        {
            let answer_for =
                |(call_id, changes)| BatchAnswer { call_id, changes, answer: answer.clone() };
            turn.batch_answers.locked().extend(shown.into_iter().map(answer_for));
        }
    }
}

impl Turn {
    /// Returns what the user has answered about the batch that `call` was in, if that still applies.
    pub(super) fn answer_to_batch_with(
        &self,
        call: &ToolCall,
        intent: &Intent,
        reasons: &[AskReason],
    ) -> Option<Answer> {
        let answers = self.batch_answers.locked();
        let BatchAnswer { changes, answer, .. } =
            answers.iter().find(|known| known.call_id == call.id)?;
        let is_as_shown = matches!((reasons, &intent.preview), ([AskReason::Tier(_)], Preview::Diff(lines)) if digest_of_changes(lines) == *changes);
        (is_as_shown || *answer != Answer::Once).then(|| answer.clone())
    }
}

/// Digests the files and lines that a diff changes. Their numbers and neighbours are left out, since
/// an earlier edit of the batch may move those.
fn digest_of_changes(lines: &[DiffLine]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for line in lines.iter().filter(|line| !matches!(line, DiffLine::Context(..) | DiffLine::Gap)) {
        (std::mem::discriminant(line), line.text()).hash(&mut hasher);
    }
    hasher.finish()
}
