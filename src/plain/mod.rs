//! The REPL in plain lines, for dumb terminals and screen readers: nothing is redrawn, and no escape is written.

mod dialogs;
mod input;

use std::{
    collections::VecDeque,
    io::{self, Write},
};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    commands::{self, Done, Job, Report, Response, Task, Tone, turn},
    event::Event,
    runtime::{Events, Options, Runtime, Signals},
    text,
};
use input::Input;

enum Finished {
    Job(Done),
    Task(Report),
}

type Work<'a> = LocalBoxFuture<'a, Finished>;

struct Repl<'a> {
    runtime: &'a Runtime,
    signals: &'a Signals,
    input: Input,
    work: mpsc::UnboundedSender<Work<'a>>,
    queued: VecDeque<Job<'a>>,
    /// With whether it is a turn.
    running: Option<(CancellationToken, bool)>,
    tasks: usize,
    /// The end of the reply, which is printed when its line is whole.
    unfinished: String,
    doing: String,
    is_leaving: bool,
}

pub async fn converse(
    runtime: &Runtime,
    events: &mut Events,
    options: &Options,
    prompt: Option<String>,
    signals: &Signals,
) {
    let ((work, mut new_work), (finish, finished)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    // Apart from the lines, so that it goes on while a question waits for its answer.
    let worker = async {
        let mut running = FuturesUnordered::<Work<'_>>::new();
        loop {
            tokio::select! {
                Some(work) = new_work.recv() => running.push(work),
                Some(done) = running.next() => drop(finish.send(done)),
                else => break,
            }
        }
    };
    say(format!(
        "weir {}, in {}. /help lists the commands.\n",
        env!("CARGO_PKG_VERSION"),
        runtime.workspace().start().display()
    ));
    let model = runtime.model().map(|model| format!("Using {}.", model.name()));
    commands::found(runtime).or(model).into_iter().for_each(|model| say(model + "\n"));
    let queued = Job::first(runtime, options, prompt).into();
    let mut repl = Repl {
        runtime,
        signals,
        input: Input::start(),
        work,
        queued,
        running: None,
        tasks: 0,
        unfinished: String::new(),
        doing: String::new(),
        is_leaving: false,
    };
    repl.start_task(commands::opening(runtime));
    tokio::join!(worker, repl.run(events, finished));
}

fn say(text: impl ToString) {
    let mut stdout = io::stdout().lock();
    drop(
        stdout
            .write_all(text::printable(&text.to_string()).as_bytes())
            .and_then(|()| stdout.flush()),
    );
}

impl<'a> Repl<'a> {
    async fn run(mut self, events: &mut Events, mut finished: mpsc::UnboundedReceiver<Finished>) {
        let mut reload_wanted = self.runtime.reload_wanted(self.signals).boxed_local();
        let mut has_prompted = false;
        while !self.is_leaving || self.running.is_some() || self.tasks > 0 {
            self.input.early().into_iter().for_each(|line| self.submit(&line));
            self.start_job();
            if self.running.is_none()
                && self.tasks == 0
                && !self.is_leaving
                && !std::mem::replace(&mut has_prompted, true)
            {
                say("> ");
            }
            tokio::select! {
                biased;
                () = self.signals.stop.cancelled(), if !self.is_leaving => self.leave(),
                Some(event) = events.recv() => self.show(event).await,
                Some(done) = finished.recv() => self.finish(done),
                line = self.input.next(), if !self.is_leaving => {
                    has_prompted = false;
                    match line {
                        Some(line) => self.submit(&line),
                        None => self.leave(),
                    }
                }
                () = self.runtime.agenda().stirred() => {}
                () = &mut reload_wanted, if !self.is_leaving => {
                    reload_wanted = self.runtime.reload_wanted(self.signals).boxed_local();
                    self.start_task(commands::mcp::reload(self.runtime));
                }
            }
        }
    }

    fn leave(&mut self) {
        self.is_leaving = true;
        self.running.iter().for_each(|(cancel, _)| cancel.cancel());
    }

    fn start_task(&mut self, task: Task<'a>) {
        self.tasks += 1;
        drop(
            self.work
                .send(task.map(|report| Finished::Task(Report::or_error(report))).boxed_local()),
        );
    }

    fn start_job(&mut self) {
        if self.running.is_none()
            && self.tasks == 0
            && !self.is_leaving
            && let Some(job) = self.queued.pop_front().or_else(|| Job::due(self.runtime))
        {
            let cancel = CancellationToken::new();
            self.running = Some((cancel.clone(), job.message().is_some()));
            self.signals.divert_interrupt(Some(cancel.clone()));
            drop(self.work.send(job.run(self.runtime, cancel).map(Finished::Job).boxed_local()));
        }
    }

    fn finish(&mut self, finished: Finished) {
        self.end_reply();
        match finished {
            Finished::Task(report) => {
                self.tasks -= 1;
                say(report);
            }
            Finished::Job(done) => {
                self.running = None;
                self.signals.divert_interrupt(None);
                self.runtime
                    .take_steering()
                    .into_iter()
                    .rev()
                    .for_each(|late| self.queued.push_front(Job::Message(late)));
                let dropped = if done.went_through() {
                    VecDeque::new()
                } else {
                    std::mem::take(&mut self.queued)
                };
                say(done.report(self.runtime));
                dropped.iter().for_each(|job| say(format!("Not sent: {}\n", job.label())));
            }
        }
    }

    fn submit(&mut self, line: &str) {
        let is_in_turn = self.running.as_ref().is_some_and(|(_, is_turn)| *is_turn);
        // Several lines at once are a paste, which nobody has confirmed with Enter.
        let response = match line.trim_end().contains('\n') {
            true => Response::Job(Job::Message(line.into())),
            false => commands::respond(self.runtime, line, self.running.is_some()),
        };
        match response {
            _ if line.trim().is_empty() => {}
            Response::Show(report) | Response::Help(report) => say(report),
            Response::Later(task) => self.start_task(task),
            Response::Job(Job::Message(text)) if is_in_turn && commands::can_steer(&text) => {
                self.runtime.steer(text)
            }
            Response::Job(job) => self.queued.push_back(job),
            Response::Copy(_) => say("There is no clipboard in plain mode.\n"),
            Response::Quit => self.leave(),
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
                    .fold(excerpt, |report, diff| report.then(commands::diff_lines(&diff.lines))));
            }
            Event::Link { text, url } => say(format!("{text}\n{url}\n")),
            Event::Plan(steps) => say(turn::checklist(&steps)),
            Event::Recalled(text) => say(text + "\n"),
            Event::Said(text) => say(format!("You: {text}\n")),
            Event::Compose(text) => say(format!("It was: {text}\n")),
            Event::Working(doing) if std::mem::replace(&mut self.doing, doing.clone()) != doing => {
                say(doing + "\n")
            }
            event if !self.is_leaving => {
                let notify = self.runtime.config().notify;
                self.signals
                    .stop
                    .run_until_cancelled(dialogs::answer(event, &mut self.input, notify))
                    .await;
            }
            _ => {}
        }
    }
}
