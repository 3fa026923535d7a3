//! Runs work without a REPL.

use std::io::{self, Write};

use futures::{FutureExt, future::LocalBoxFuture};

use super::{OutputFormat, events::EventEncoder, print_progress, print_result, show_event};
use crate::{
    commands,
    engine::{Conversation, QueuedWorkOutcome, Signals},
    error::Result,
    protocol::{Answer, Event, Events},
    render::{Report, turn},
    text,
};

/// The event loop of a command that has no REPL.
///
/// While it waits for some work, it prints the conversation's events on stderr, and reloads the
/// config when that is requested. It also runs the hooks and automations that are waiting.
pub struct HeadlessDriver<'a> {
    conversation: &'a Conversation,
    signals: &'a Signals,
    events: Events,
    format: OutputFormat,
    lines: EventEncoder,
    reload_wanted: LocalBoxFuture<'a, ()>,
}

impl<'a> HeadlessDriver<'a> {
    /// Creates a driver that reads the conversation's `events`.
    pub fn new(
        conversation: &'a Conversation,
        events: Events,
        format: OutputFormat,
        signals: &'a Signals,
    ) -> Self {
        let reload_wanted = conversation.project.wait_for_reload_request(signals).boxed_local();
        Self {
            conversation,
            signals,
            events,
            format,
            lines: EventEncoder::default(),
            reload_wanted,
        }
    }

    /// Waits for `work` while showing events. Any question gets the answer that there is nobody to
    /// ask.
    pub async fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        self.drive_with_listener(work, decline).await
    }

    /// Waits for `work` while showing events, and passes each event on to `listener`.
    pub async fn drive_with_listener<T>(
        &mut self,
        work: impl Future<Output = T>,
        listener: impl Fn(Event),
    ) -> T {
        let show = |event: Event| {
            show_event(&event);
            if self.format == OutputFormat::Events
                && let Some(line) = self.lines.encode(&event)
            {
                drop(io::stdout().write_all(line.as_bytes()));
            }
            listener(event);
        };
        tokio::pin!(work);
        let done = loop {
            tokio::select! {
                biased;
                done = &mut work => break done,
                Some(addressed) = self.events.recv() => show(addressed.event),
                () = &mut self.reload_wanted => {
                    let project = &self.conversation.project;
                    self.reload_wanted = project.wait_for_reload_request(self.signals).boxed_local();
                    let reloaded = commands::mcp::apply_config(self.conversation);
                    print_progress(&reloaded.unwrap_or_else(|error| turn::warning(&error.to_string())));
                }
            }
        };
        while let Ok(addressed) = self.events.try_recv() {
            show(addressed.event);
        }
        done
    }

    /// Runs the next waiting hook or automation. Returns `None` if there is none, or if weir is
    /// exiting.
    pub async fn run_next_queued(&mut self) -> Option<QueuedWorkOutcome> {
        if self.signals.stop.is_cancelled() {
            return None;
        }
        let work = self.conversation.project.take_queued_work()?;
        Some(self.drive(self.conversation.run_queued_work(work, &self.signals.stop)).await)
    }

    /// Like [`Self::run_next_queued`], but prints an automation's answer on stdout.
    pub async fn run_next_and_print(&mut self) -> Result<Option<QueuedWorkOutcome>> {
        let mut outcome = self.run_next_queued().await;
        if let Some(QueuedWorkOutcome::Automation(receipt)) = &mut outcome {
            print_result(receipt, self.format)?;
        }
        Ok(outcome)
    }

    /// Runs every waiting hook and automation. Their answers go to stderr, because the command's
    /// stdout is for something else.
    pub async fn run_all_queued(&mut self) {
        while let Some(outcome) = self.run_next_queued().await {
            if let QueuedWorkOutcome::Automation(receipt) = outcome {
                for text in turn::full_summary(&receipt) {
                    print_progress(&Report::plain(text));
                }
            }
        }
    }

    /// Ends the session, runs the hooks and automations that are still waiting, and stops the
    /// background jobs. The events of servers wait for the next start.
    pub async fn end_session(&mut self) {
        let queue = &self.conversation.engine.automation_queue;
        queue.stop_handling_server_events();
        self.drive(self.conversation.end_session(&self.signals.stop)).await;
        self.run_all_queued().await;
        // Stop the jobs while events are still shown, since what they wrote may need a warning.
        self.drive(self.conversation.project.shell.jobs.stop_all()).await;
        if let lasting @ 1.. = self.conversation.project.shell.jobs.running().len() {
            print_progress(&Report::plain(format!(
                "Left {} running.",
                text::count(lasting, "job")
            )));
        }
        if let left @ 1.. = queue.waiting() {
            let events = text::count(left, "event");
            let fate =
                if queue.is_kept_in_file() { "kept for the next start" } else { "not handled" };
            print_progress(&turn::warning(&format!("stopped with {events} {fate}")));
        }
    }

    /// Shuts the conversation down. If the session cannot be saved, that is only a warning, since
    /// the work is done.
    pub async fn close(self) {
        if let Err(error) = self.conversation.shut_down().await {
            print_progress(&turn::warning(&error.to_string()));
        }
    }
}

fn decline(event: Event) {
    if let Event::Question(pending) = event {
        drop(pending.reply.send(Answer::NobodyToAsk));
    }
}
