//! The plain REPL, for dumb terminals and screen readers. It prints lines, redraws nothing and
//! writes no escape sequences.

mod dialogs;
mod input;

use std::io::{self, Write};

use tokio::sync::mpsc;

use super::{
    scheduler::{FinishedWork, Scheduler, Submitted},
    user_command,
};
use crate::{
    commands::{self, ReplJob},
    engine::{Conversation, EngineOptions, Signals},
    protocol::{Addressed, Event, Events},
    render::{self, Report, turn},
    text,
};
use input::LineReader;

/// The state of the plain REPL.
struct PlainRepl<'a> {
    conversation: &'a Conversation,
    signals: &'a Signals,
    scheduler: Scheduler<'a>,
    input: LineReader,
    /// The slash commands that are typed while a question waits.
    commands: mpsc::UnboundedReceiver<String>,
    /// The last line of the model's reply, which is printed once it is complete.
    unfinished: String,
    /// The last progress message, so that it is not printed twice in a row.
    doing: String,
}

/// Runs the plain REPL until the user quits.
pub async fn run_repl(
    conversation: &Conversation,
    events: &mut Events,
    options: &EngineOptions,
    prompt: Option<String>,
    signals: &Signals,
) {
    let folder = conversation.project.workspace.start().display();
    say(format!("weir {}, in {folder}. /help lists the commands.\n", env!("CARGO_PKG_VERSION")));
    let in_use = conversation.model().map(|model| format!("Using {}.", model.name()));
    if let Some(model) = commands::found_model_notice(conversation).or(in_use) {
        say(model + "\n");
    }
    if let Some(notice) = commands::other_agents_notice(conversation) {
        say(notice + "\n");
    }
    let first_jobs = ReplJob::at_startup(conversation, options, prompt);
    let (command_sender, commands) = mpsc::unbounded_channel();
    let repl = PlainRepl {
        conversation,
        signals,
        scheduler: Scheduler::new(conversation, signals, first_jobs),
        input: LineReader::start(command_sender),
        commands,
        unfinished: String::new(),
        doing: String::new(),
    };
    repl.run(events).await;
}

/// Prints `text` at once, with secrets masked and control characters escaped.
fn say(text: impl ToString) {
    let mut stdout = io::stdout().lock();
    let text = text::printable(&text.to_string());
    drop(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()));
}

impl PlainRepl<'_> {
    async fn run(mut self, events: &mut Events) {
        let mut has_prompted = false;
        loop {
            for line in self.input.take_typed_ahead() {
                submit(&mut self.scheduler, &line);
            }
            if self.scheduler.has_quit() {
                return;
            }
            if let Some(job) = self.scheduler.start_next_job() {
                self.signals.divert_interrupt(Some(job.cancel));
            }
            let is_staying = !self.scheduler.is_quitting();
            if is_staying && self.scheduler.is_idle() && !has_prompted {
                has_prompted = true;
                say("> ");
            }
            tokio::select! {
                biased;
                () = self.signals.stop.cancelled(), if is_staying => self.scheduler.quit(),
                Some(Addressed { event, .. }) = events.recv() => self.show(event).await,
                finished = self.scheduler.next() => {
                    // Show the work's remaining events before its report.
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
                        Some(line) => submit(&mut self.scheduler, &line),
                        None => self.scheduler.quit(),
                    }
                }
            }
        }
    }

    fn finish(&mut self, finished: FinishedWork<'_>) {
        self.end_reply();
        match finished {
            FinishedWork::Task(report) => say(report),
            FinishedWork::Job { report, not_run } => {
                self.signals.divert_interrupt(None);
                say(report);
                for job in not_run {
                    say(format!("Not sent: {}\n", job.label()));
                }
            }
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
            _ if let Some(news) = turn::notice_line(&event) => say(news),
            Event::CallEnded(call) => {
                say(turn::call_line(&call));
                for line in &call.excerpt {
                    say(Report::plain(format!("  {line}")));
                }
                if !call.diff.is_empty() {
                    say(render::diff_lines(&call.diff));
                }
            }
            Event::Link { text, url } => say(format!("{text}\n{url}\n")),
            Event::Plan(steps) => say(turn::checklist(&steps)),
            Event::EarlierReply(text) => say(text + "\n"),
            Event::UserMessage(text) => say(format!("You: {text}\n")),
            Event::TextToEdit(text) => say(format!("The message was: {text}\n")),
            Event::UserCommand(terminal) => {
                let relay = user_command::relay(terminal, self.input.raw_keys());
                let relayed = tokio::select! {
                    relayed = self.signals.stop.run_until_cancelled(relay) => relayed,
                    never = self.scheduler.keep_working() => match never {},
                };
                if let Some(Err(error)) = relayed {
                    self.scheduler.interrupt();
                    say(format!("The command cannot have the terminal: {error}\n"));
                }
            }
            Event::Working(doing) if doing != self.doing => {
                say(format!("{doing}\n"));
                self.doing = doing;
            }
            event if !self.scheduler.is_quitting() => {
                let notify = self.conversation.engine.config().notify;
                let answering = dialogs::answer(event, &mut self.input, notify);
                let mut answering =
                    std::pin::pin!(self.signals.stop.run_until_cancelled(answering));
                while !self.scheduler.is_quitting() {
                    tokio::select! {
                        _ = &mut answering => break,
                        Some(command) = self.commands.recv() => submit(&mut self.scheduler, &command),
                        report = self.scheduler.next_task_report() => say(report),
                    }
                }
            }
            _ => {}
        }
    }
}

fn submit(scheduler: &mut Scheduler<'_>, line: &str) {
    if line.trim().is_empty() {
        return;
    }
    // Several lines at once are a paste, which nobody has confirmed with Enter.
    match scheduler.submit(line, line.trim_end().contains('\n'), true) {
        Submitted::Message | Submitted::Scheduled => {}
        Submitted::Show(report) => say(report),
        Submitted::Copy(_) => say("There is no clipboard in plain mode.\n"),
        Submitted::Quit => scheduler.quit(),
    }
}
