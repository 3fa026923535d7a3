//! What a REPL runs and when, whichever way it is drawn.

use std::{collections::VecDeque, convert::Infallible};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

use crate::{
    commands::{Done, ReplJob, Response, Task, can_steer, mcp, opening, respond},
    engine::{Conversation, Signals},
    render::Report,
};

/// Runs jobs one at a time, in order, and tasks as soon as they come. A job starts only once no task is left.
pub struct Scheduler<'a> {
    conversation: &'a Conversation,
    signals: &'a Signals,
    queued: VecDeque<ReplJob<'a>>,
    running: Option<RunningJob>,
    running_tasks: usize,
    work: FuturesUnordered<LocalBoxFuture<'a, Ended>>,
    /// What ended while the REPL was busy with a question.
    unreported: VecDeque<Ended>,
    reload_wanted: LocalBoxFuture<'a, ()>,
    is_leaving: bool,
}

#[derive(Clone)]
pub struct RunningJob {
    pub cancel: CancellationToken,
    /// The user's message, if the job is a turn.
    pub message: Option<String>,
}

enum Ended {
    Job(Done),
    Task(Report),
}

/// What a REPL has to show when some work has ended.
pub enum Finished<'a> {
    /// If the job did not go through, those that were queued behind it are not run.
    Job {
        report: Report,
        not_run: VecDeque<ReplJob<'a>>,
    },
    Task(Report),
}

/// What has become of a line that the user sent.
pub enum Submitted {
    /// It goes to the model.
    Message,
    /// It is a command that runs now or later.
    Scheduled,
    Show(Report),
    Help(Report),
    Copy(String),
    Quit,
}

impl<'a> Scheduler<'a> {
    /// `first` are the jobs that the command line asks for.
    pub fn new(
        conversation: &'a Conversation,
        signals: &'a Signals,
        first: Vec<ReplJob<'a>>,
    ) -> Self {
        let mut scheduler = Self {
            conversation,
            signals,
            queued: first.into(),
            running: None,
            running_tasks: 0,
            work: FuturesUnordered::new(),
            unreported: VecDeque::new(),
            reload_wanted: conversation.project.reload_wanted(signals).boxed_local(),
            is_leaving: false,
        };
        scheduler.start_task(opening(conversation));
        scheduler
    }

    /// Takes a line of the user's. A paste is never a command, and a message steers a running turn only if it `may_steer`.
    pub fn submit(&mut self, line: &str, is_paste: bool, may_steer: bool) -> Submitted {
        let is_in_turn = self.running.as_ref().is_some_and(|job| job.message.is_some());
        let response = if is_paste {
            Response::Job(ReplJob::Message(line.into()))
        } else {
            respond(self.conversation, line, self.running.is_some())
        };
        match response {
            Response::Job(ReplJob::Message(text)) => {
                if may_steer && is_in_turn && can_steer(&text) {
                    self.conversation.steer(text);
                } else {
                    self.queued.push_back(ReplJob::Message(text));
                }
                return Submitted::Message;
            }
            Response::Job(job) => self.queued.push_back(job),
            Response::Later(task) => self.start_task(task),
            Response::Show(report) => return Submitted::Show(report),
            Response::Help(report) => return Submitted::Help(report),
            Response::Copy(text) => return Submitted::Copy(text),
            Response::Quit => return Submitted::Quit,
        }
        Submitted::Scheduled
    }

    pub fn start_task(&mut self, task: Task<'a>) {
        self.running_tasks += 1;
        self.work.push(task.map(|report| Ended::Task(Report::or_error(report))).boxed_local());
    }

    /// Starts the next job of the queue or the agenda, unless other work is under way.
    pub fn start_next_job(&mut self) -> Option<RunningJob> {
        if !self.is_idle() || self.is_leaving {
            return None;
        }
        let job = self.queued.pop_front().or_else(|| ReplJob::due(self.conversation))?;
        let cancel = CancellationToken::new();
        self.running =
            Some(RunningJob { cancel: cancel.clone(), message: job.message().map(String::from) });
        self.work.push(job.run(self.conversation, cancel).map(Ended::Job).boxed_local());
        self.running.clone()
    }

    /// Drives the work until some ends. It returns `None` when there may be a new job to start, and can be cancelled.
    pub async fn next(&mut self) -> Option<Finished<'a>> {
        if let Some(ended) = self.unreported.pop_front() {
            return Some(self.finish(ended));
        }
        tokio::select! {
            biased;
            Some(ended) = self.work.next() => return Some(self.finish(ended)),
            () = &mut self.reload_wanted, if !self.is_leaving => {
                self.reload_wanted = self.conversation.project.reload_wanted(self.signals).boxed_local();
                self.start_task(mcp::reload(self.conversation));
            }
            () = self.conversation.engine.agenda.wait_for_work() => {}
        }
        None
    }

    /// Drives the work and keeps what ends for [`Self::next`], for a REPL that is waiting for an answer.
    pub async fn keep_working(&mut self) -> Infallible {
        while let Some(ended) = self.work.next().await {
            self.unreported.push_back(ended);
        }
        std::future::pending().await
    }

    fn finish(&mut self, ended: Ended) -> Finished<'a> {
        let done = match ended {
            Ended::Job(done) => done,
            Ended::Task(report) => {
                self.running_tasks -= 1;
                return Finished::Task(report);
            }
        };
        self.running = None;
        for too_late_to_steer in self.conversation.take_steering().into_iter().rev() {
            self.queued.push_front(ReplJob::Message(too_late_to_steer));
        }
        let not_run =
            if done.went_through() { VecDeque::new() } else { std::mem::take(&mut self.queued) };
        Finished::Job { report: done.report(self.conversation), not_run }
    }

    pub fn queued(&self) -> impl Iterator<Item = &ReplJob<'a>> {
        self.queued.iter()
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.running_tasks == 0
    }

    pub fn interrupt(&self) {
        if let Some(job) = &self.running {
            job.cancel.cancel();
        }
    }

    /// Starts nothing more. What is running is still seen to its end, so that its children and records are closed.
    pub fn leave(&mut self) {
        self.is_leaving = true;
        self.interrupt();
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn has_left(&self) -> bool {
        self.is_leaving && self.is_idle()
    }
}
