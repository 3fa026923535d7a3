//! Running work with no REPL: progress goes to stderr, the config is reloaded, and the agenda is worked off.

use std::io::{self, Write};

use futures::{FutureExt, future::LocalBoxFuture};

use super::{Format, deliver, events::Lines, progress, show};
use crate::{
    commands,
    engine::{AgendaOutcome, Conversation, Signals},
    error::Result,
    protocol::{Answer, Event, Events},
    render::{Report, Tone, turn},
    text,
};

pub struct Driver<'a> {
    conversation: &'a Conversation,
    signals: &'a Signals,
    events: Events,
    format: Format,
    lines: Lines,
    reload_wanted: LocalBoxFuture<'a, ()>,
}

impl<'a> Driver<'a> {
    pub fn new(
        conversation: &'a Conversation,
        events: Events,
        format: Format,
        signals: &'a Signals,
    ) -> Self {
        let reload_wanted = conversation.project.reload_wanted(signals).boxed_local();
        Self { conversation, signals, events, format, lines: Lines::default(), reload_wanted }
    }

    pub async fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        self.drive_for(work, decline).await
    }

    /// `listener` gets each event once it has been shown.
    pub async fn drive_for<T>(
        &mut self,
        work: impl Future<Output = T>,
        listener: impl Fn(Event),
    ) -> T {
        let show = |event: Event| {
            show(&event);
            if self.format == Format::Events
                && let Some(line) = self.lines.of(&event)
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
                    self.reload_wanted = self.conversation.project.reload_wanted(self.signals).boxed_local();
                    progress(&commands::mcp::apply_config(self.conversation).unwrap_or_else(|error| turn::warning(&error.to_string())));
                }
            }
        };
        while let Ok(addressed) = self.events.try_recv() {
            show(addressed.event);
        }
        done
    }

    /// The next thing on the agenda, unless weir is stopping.
    pub async fn attend(&mut self) -> Option<AgendaOutcome> {
        let (conversation, stop) = (self.conversation, &self.signals.stop);
        let due = (!stop.is_cancelled()).then(|| conversation.engine.agenda.take())??;
        Some(self.drive(conversation.attend_to(due, stop)).await)
    }

    /// The same, for a command whose output is what its automations answer.
    pub async fn attend_and_deliver(&mut self) -> Result<Option<AgendaOutcome>> {
        let mut attended = self.attend().await;
        if let Some(AgendaOutcome::Automation(receipt)) = &mut attended {
            deliver(receipt, self.format)?;
        }
        Ok(attended)
    }

    /// All that is on the agenda, for a command whose stdout is for something else.
    pub async fn work_off(&mut self) {
        while let Some(attended) = self.attend().await {
            if let AgendaOutcome::Automation(receipt) = attended {
                for text in turn::account(&receipt) {
                    progress(&Report::of(Tone::Plain, text));
                }
            }
        }
    }

    /// Ends the session, and sees to what that and the turns before it have set off.
    pub async fn wind_up(&mut self) {
        self.drive(self.conversation.end_session(&self.signals.stop)).await;
        self.work_off().await;
        // Here, while events are still shown, since what a job has written may call for a warning.
        self.drive(self.conversation.project.shell.jobs.stop_all()).await;
        if let left @ 1.. = self.conversation.engine.agenda.waiting() {
            progress(&turn::warning(&format!(
                "stopped with {} not acted on",
                text::count(left, "event")
            )));
        }
    }

    /// A session that the disk does not take is only a warning, since the work is done.
    pub async fn close(self) {
        if let Err(error) = self.conversation.shut_down().await {
            progress(&turn::warning(&error.to_string()));
        }
    }
}

fn decline(event: Event) {
    if let Event::Question(pending) = event {
        drop(pending.reply.send(Answer::NobodyToAsk));
    }
}
