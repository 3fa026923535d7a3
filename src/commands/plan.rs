//! `/plan`.

use super::{ReplJob, Response};
use crate::{
    engine::Conversation,
    render::{Report, Tone},
};

pub fn run<'a>(conversation: &Conversation, typed: &str) -> Response<'a> {
    conversation.set_planning(!matches!(typed, "go" | "off"));
    let say = |text| Response::Show(Report::of(Tone::Plain, text));
    match typed {
        "" | "on" => say("Plan mode is on: only read-only calls run. /plan off ends it."),
        "off" => say("Plan mode is off."),
        "go" => Response::Job(ReplJob::Message("Carry out the plan.".into())),
        task => Response::Job(ReplJob::Message(task.into())),
    }
}
