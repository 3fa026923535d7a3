//! `/plan`: turns plan mode on and off.

use super::{LineResponse, ReplJob};
use crate::{engine::Conversation, render::Report};

/// Runs `/plan`. `typed` is `on`, `off`, `go`, or a task to plan.
pub fn run<'a>(conversation: &Conversation, typed: &str) -> LineResponse<'a> {
    conversation.set_planning(!matches!(typed, "go" | "off"));
    let say = |text| LineResponse::Show(Report::plain(text));
    match typed {
        "" | "on" => say("Plan mode is on: only read-only calls run. /plan off ends it."),
        "off" => say("Plan mode is off."),
        "go" => LineResponse::Job(ReplJob::Message("Carry out the plan.".into())),
        task => LineResponse::Job(ReplJob::Message(task.into())),
    }
}
