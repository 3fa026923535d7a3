//! Decides what a REPL runs and when. The full and the plain REPL share it.

use std::{collections::VecDeque, convert::Infallible};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

use crate::{
    commands::{JobResult, LineResponse, ReplJob, ReplTask, can_steer, mcp, prepare_repl, respond},
    engine::{Conversation, Signals},
    render::Report,
};

/// The queue of a REPL's work.
///
/// A [`ReplJob`], such as a turn, runs alone and in order. A [`ReplTask`] starts as soon as it is
/// submitted, even during a job. The next job starts only once no task is left.
pub struct Scheduler<'a> {
    conversation: &'a Conversation,
    signals: &'a Signals,
    queued: VecDeque<ReplJob<'a>>,
    running: Option<RunningJob>,
    running_tasks: usize,
    /// Drops the interruptible tasks that are running.
    interrupt_tasks: CancellationToken,
    work: FuturesUnordered<LocalBoxFuture<'a, EndedWork>>,
    /// Work that ended while the REPL was busy with a question.
    unreported: VecDeque<EndedWork>,
    reload_wanted: LocalBoxFuture<'a, ()>,
    is_quitting: bool,
}

/// A handle on the job that is running.
#[derive(Clone)]
pub struct RunningJob {
    pub cancel: CancellationToken,
    /// The user's message, if the job is a turn.
    pub message: Option<String>,
}

/// The result of a job or a task, before the scheduler has accounted for it.
enum EndedWork {
    Job(JobResult),
    Task(Report),
}

/// What a REPL has to show when some work has ended.
pub enum FinishedWork<'a> {
    /// A job has ended. If it did not succeed, the jobs queued after it are returned in `not_run`.
    Job {
        report: Report,
        not_run: VecDeque<ReplJob<'a>>,
    },
    Task(Report),
}

/// What happened to a line that the user sent. The last four cases are those of [`LineResponse`].
pub enum Submitted {
    /// It goes to the model.
    Message,
    /// It is a command that runs now or later.
    Scheduled,
    Show(Report),
    Copy(String),
    Quit,
}

impl<'a> Scheduler<'a> {
    /// Creates a scheduler that starts the sandbox, asks about trust, and then runs the `first`
    /// jobs.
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
            interrupt_tasks: CancellationToken::new(),
            work: FuturesUnordered::new(),
            unreported: VecDeque::new(),
            reload_wanted: conversation.project.wait_for_reload_request(signals).boxed_local(),
            is_quitting: false,
        };
        scheduler.start_task(prepare_repl(conversation).boxed_local());
        scheduler
    }

    /// Handles a line that the user sent. A paste is never a command. A message steers a running
    /// turn only if `may_steer`, and is otherwise queued.
    pub fn submit(&mut self, line: &str, is_paste: bool, may_steer: bool) -> Submitted {
        let is_in_turn = self.running.as_ref().is_some_and(|job| job.message.is_some());
        let response = if is_paste {
            LineResponse::Job(ReplJob::Message(line.into()))
        } else {
            respond(self.conversation, line, self.running.is_some())
        };
        match response {
            LineResponse::Job(ReplJob::Message(text)) => {
                if may_steer && is_in_turn && can_steer(&text) {
                    self.conversation.steer(text);
                } else {
                    self.queued.push_back(ReplJob::Message(text));
                }
                return Submitted::Message;
            }
            LineResponse::Job(job) => self.queued.push_back(job),
            LineResponse::Task(task) => self.start_task(task),
            LineResponse::InterruptibleTask(task) => self.start_interruptible_task(task),
            LineResponse::Show(report) => return Submitted::Show(report),
            LineResponse::Copy(text) => return Submitted::Copy(text),
            LineResponse::Quit => return Submitted::Quit,
        }
        Submitted::Scheduled
    }

    /// Starts `task` alongside any other work.
    pub fn start_task(&mut self, task: ReplTask<'a>) {
        self.running_tasks += 1;
        self.work.push(task.map(|report| EndedWork::Task(Report::or_error(report))).boxed_local());
    }

    fn start_interruptible_task(&mut self, task: ReplTask<'a>) {
        if self.interrupt_tasks.is_cancelled() {
            self.interrupt_tasks = CancellationToken::new();
        }
        let task = self.interrupt_tasks.clone().run_until_cancelled_owned(task);
        self.start_task(
            task.map(|ended| ended.unwrap_or_else(|| Ok(Report::faint("Interrupted."))))
                .boxed_local(),
        );
    }

    /// Starts the next queued job, or else a waiting hook or automation. It does nothing while
    /// other work is running.
    pub fn start_next_job(&mut self) -> Option<RunningJob> {
        if !self.is_idle() || self.is_quitting {
            return None;
        }
        let job =
            self.queued.pop_front().or_else(|| ReplJob::take_queued_event(self.conversation))?;
        let cancel = CancellationToken::new();
        self.running =
            Some(RunningJob { cancel: cancel.clone(), message: job.message().map(String::from) });
        self.work.push(job.run(self.conversation, cancel).map(EndedWork::Job).boxed_local());
        self.running.clone()
    }

    /// Runs the work until some of it ends. Returns `None` when there may be a new job to start. It
    /// is safe to cancel.
    pub async fn next(&mut self) -> Option<FinishedWork<'a>> {
        if let Some(ended) = self.unreported.pop_front() {
            return Some(self.finish(ended));
        }
        tokio::select! {
            biased;
            Some(ended) = self.work.next() => return Some(self.finish(ended)),
            () = &mut self.reload_wanted, if !self.is_quitting => {
                let project = &self.conversation.project;
                self.reload_wanted = project.wait_for_reload_request(self.signals).boxed_local();
                self.start_task(mcp::reload(self.conversation).boxed_local());
            }
            () = self.conversation.engine.automation_queue.wait_for_work() => {}
        }
        None
    }

    /// Keeps the work running while the REPL waits for an answer. Results are saved for
    /// [`Self::next`].
    pub async fn keep_working(&mut self) -> Infallible {
        while let Some(ended) = self.work.next().await {
            self.unreported.push_back(ended);
        }
        std::future::pending().await
    }

    /// Like [`Self::keep_working`], but returns the report of the next task that ends.
    pub async fn next_task_report(&mut self) -> Report {
        while let Some(ended) = self.work.next().await {
            match ended {
                EndedWork::Task(report) => {
                    self.running_tasks -= 1;
                    return report;
                }
                job => self.unreported.push_back(job),
            }
        }
        std::future::pending().await
    }

    fn finish(&mut self, ended: EndedWork) -> FinishedWork<'a> {
        let done = match ended {
            EndedWork::Job(done) => done,
            EndedWork::Task(report) => {
                self.running_tasks -= 1;
                return FinishedWork::Task(report);
            }
        };
        self.running = None;
        for too_late_to_steer in self.conversation.take_steering().into_iter().rev() {
            self.queued.push_front(ReplJob::Message(too_late_to_steer));
        }
        let not_run =
            if done.succeeded() { VecDeque::new() } else { std::mem::take(&mut self.queued) };
        FinishedWork::Job { report: done.report(self.conversation), not_run }
    }

    /// Returns the jobs that have not started yet.
    pub fn queued(&self) -> impl Iterator<Item = &ReplJob<'a>> {
        self.queued.iter()
    }

    /// Whether no job or task is running.
    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.running_tasks == 0
    }

    /// Interrupts the running job, if there is one, and the tasks that allow it.
    pub fn interrupt(&self) {
        self.interrupt_tasks.cancel();
        if let Some(job) = &self.running {
            if !self.is_quitting {
                self.conversation.engine.automation_queue.dismiss_running_work();
            }
            job.cancel.cancel();
        }
    }

    /// Interrupts the running job and starts no more. Running work is still awaited, so that it can
    /// stop its child processes and close its records.
    pub fn quit(&mut self) {
        self.is_quitting = true;
        self.interrupt();
    }

    /// Whether [`Self::quit`] has been called.
    pub fn is_quitting(&self) -> bool {
        self.is_quitting
    }

    /// Whether the REPL is quitting and all of its work has ended.
    pub fn has_quit(&self) -> bool {
        self.is_quitting && self.is_idle()
    }
}
