//! `/plan`.

use super::{Job, Report, Response, Tone};
use crate::runtime::Runtime;

pub fn run<'a>(runtime: &Runtime, typed: &str) -> Response<'a> {
    runtime.set_planning(!matches!(typed, "go" | "off"));
    let say = |text| Response::Show(Report::of(Tone::Plain, text));
    match typed {
        "" | "on" => say("Plan mode is on: only read-only calls run. /plan off ends it."),
        "off" => say("Plan mode is off."),
        "go" => Response::Job(Job::Message("Carry out the plan.".into())),
        task => Response::Job(Job::Message(task.into())),
    }
}
