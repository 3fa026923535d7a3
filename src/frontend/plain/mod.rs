//! The REPL in plain lines, for dumb terminals and screen readers: nothing is redrawn, and no escape is written.

mod dialogs;
mod input;

use std::io::{self, Write};

use super::scheduler::{Finished, Scheduler, Submitted};
use crate::{
    commands::{self, ReplJob},
    engine::{Conversation, Options, Signals},
    protocol::{Addressed, Event, Events},
    render::{self, Tone, turn},
    text,
};
use input::Input;

struct Repl<'a> {
    conversation: &'a Conversation,
    signals: &'a Signals,
    scheduler: Scheduler<'a>,
    input: Input,
    /// The end of the reply, which is printed when its line is whole.
    unfinished: String,
    doing: String,
}

pub async fn converse(
    conversation: &Conversation,
    events: &mut Events,
    options: &Options,
    prompt: Option<String>,
    signals: &Signals,
) {
    say(format!(
        "weir {}, in {}. /help lists the commands.\n",
        env!("CARGO_PKG_VERSION"),
        conversation.project.workspace.start().display()
    ));
    let in_use = conversation.model().map(|model| format!("Using {}.", model.name()));
    if let Some(model) = commands::found(conversation).or(in_use) {
        say(model + "\n");
    }
    let repl = Repl {
        conversation,
        signals,
        scheduler: Scheduler::new(
            conversation,
            signals,
            ReplJob::first(conversation, options, prompt),
        ),
        input: Input::start(),
        unfinished: String::new(),
        doing: String::new(),
    };
    repl.run(events).await;
}

fn say(text: impl ToString) {
    let mut stdout = io::stdout().lock();
    drop(
        stdout
            .write_all(text::printable(&text.to_string()).as_bytes())
            .and_then(|()| stdout.flush()),
    );
}

impl Repl<'_> {
    async fn run(mut self, events: &mut Events) {
        let mut has_prompted = false;
        loop {
            for line in self.input.early() {
                self.submit(&line);
            }
            if self.scheduler.has_left() {
                return;
            }
            if let Some(job) = self.scheduler.start_next_job() {
                self.signals.divert_interrupt(Some(job.cancel));
            }
            let is_staying = !self.scheduler.is_leaving();
            if is_staying && self.scheduler.is_idle() && !has_prompted {
                has_prompted = true;
                say("> ");
            }
            tokio::select! {
                biased;
                () = self.signals.stop.cancelled(), if is_staying => self.scheduler.leave(),
                Some(Addressed { event, .. }) = events.recv() => self.show(event).await,
                finished = self.scheduler.next() => {
                    // What the work has said on its way comes before its report.
                    while let Ok(Addressed { event, .. }) = events.try_recv() {
                        self.show(event).await;
                    }
                    if let Some(finished) = finished {
                        self.finish(finished);
                    }
                }
                line = self.input.next(), if is_staying => {
                    has_prompted = false;
                    match line {
                        Some(line) => self.submit(&line),
                        None => self.scheduler.leave(),
                    }
                }
            }
        }
    }

    fn finish(&mut self, finished: Finished<'_>) {
        self.end_reply();
        match finished {
            Finished::Task(report) => say(report),
            Finished::Job { report, not_run } => {
                self.signals.divert_interrupt(None);
                say(report);
                for job in not_run {
                    say(format!("Not sent: {}\n", job.label()));
                }
            }
        }
    }

    fn submit(&mut self, line: &str) {
        if line.trim().is_empty() {
            return;
        }
        // Several lines at once are a paste, which nobody has confirmed with Enter.
        match self.scheduler.submit(line, line.trim_end().contains('\n'), true) {
            Submitted::Message | Submitted::Scheduled => {}
            Submitted::Show(report) | Submitted::Help(report) => say(report),
            Submitted::Copy(_) => say("There is no clipboard in plain mode.\n"),
            Submitted::Quit => self.scheduler.leave(),
        }
    }

    fn end_reply(&mut self) {
        if !self.unfinished.is_empty() {
            say(std::mem::take(&mut self.unfinished) + "\n");
        }
    }

    async fn show(&mut self, event: Event) {
        if let Event::Text(text) = &event {
            self.unfinished += text;
            let whole = self.unfinished.rfind('\n').map_or(0, |end| end + 1);
            return say(self.unfinished.drain(..whole).as_str());
        }
        if matches!(event, Event::Replied(_) | Event::Retrying { .. }) {
            self.end_reply();
        }
        match event {
            _ if let Some(news) = turn::news(&event) => say(news),
            Event::CallEnded(call) => {
                let excerpt = call.excerpt.iter().fold(turn::call(&call), |report, line| {
                    report.text(Tone::Plain, format!("  {line}"))
                });
                say(call
                    .diff
                    .iter()
                    .fold(excerpt, |report, diff| report.then(render::diff_lines(&diff.lines))));
            }
            Event::Link { text, url } => say(format!("{text}\n{url}\n")),
            Event::Plan(steps) => say(turn::checklist(&steps)),
            Event::Recalled(text) => say(text + "\n"),
            Event::Said(text) => say(format!("You: {text}\n")),
            Event::Compose(text) => say(format!("It was: {text}\n")),
            Event::Working(doing) if std::mem::replace(&mut self.doing, doing.clone()) != doing => {
                say(doing + "\n")
            }
            event if !self.scheduler.is_leaving() => {
                let notify = self.conversation.engine.config().notify;
                let answering = dialogs::answer(event, &mut self.input, notify);
                tokio::select! {
                    _ = self.signals.stop.run_until_cancelled(answering) => {}
                    never = self.scheduler.keep_working() => match never {},
                }
            }
            _ => {}
        }
    }
}
