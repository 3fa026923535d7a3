//! Queueing the events of a server, together with the cursor that says how far they were read.
//!
//! No limit drops such an event. It waits in the queue, and once that is full, at the server.

use std::{path::Path, sync::Arc};

use super::{
    AutomationQueue,
    backlog::{BacklogChange, EventSource, Position, WaitingWork, short_digest},
    file::QueueFile,
};
use crate::{error::Result, hooks::HookEvent, sync::Locked};

/// How much work one subscription may have waiting before weir stops reading it.
const MAX_WAITING: usize = 1000;
const MAX_WAITING_BYTES: usize = 16 << 20;

/// One event that a server has sent.
pub struct ReceivedEvent {
    /// The id that it has whenever the server sends it.
    pub id: Option<String>,
    pub event: HookEvent,
}

impl AutomationQueue {
    /// Takes over the work in the file at `path`, and keeps the queue there from now on. Returns
    /// false if another weir has the file.
    pub fn keep_in_file(&self, path: &Path) -> Result<bool> {
        let Some((mut file, mut backlog)) = QueueFile::open(path)? else { return Ok(false) };
        let mut state = self.state.locked();
        for change in state.backlog.as_changes() {
            backlog.apply(change);
        }
        file.rewrite(&backlog)?;
        state.backlog = backlog;
        state.file = Some(file);
        self.follow_config(&mut state);
        self.wake();
        Ok(true)
    }

    /// Whether work that is left waiting will be there at the next start.
    pub fn is_kept_in_file(&self) -> bool {
        self.state.locked().file.is_some()
    }

    /// Waits until this weir is the one that keeps the queue, which it must be to read events.
    pub async fn wait_for_file(&self) {
        self.wait_until(|| self.is_kept_in_file()).await;
    }

    /// Whether so many events from `source` are waiting that weir should read no more.
    pub fn is_full(&self, source: &EventSource) -> bool {
        self.has_used_share_of_limits(source, 1)
    }

    /// Waits until at most half as many events from `source` are waiting as may.
    pub async fn wait_for_room(&self, source: &EventSource) {
        self.wait_until(|| !self.has_used_share_of_limits(source, 2)).await;
    }

    fn has_used_share_of_limits(&self, source: &EventSource, divisor: usize) -> bool {
        let state = self.state.locked();
        let own = state.backlog.work.iter().filter(|work| work.source.as_ref() == Some(source));
        own.clone().count() >= MAX_WAITING / divisor
            || own.map(|work| work.bytes).sum::<usize>() >= MAX_WAITING_BYTES / divisor
    }

    async fn wait_until(&self, is_true: impl Fn() -> bool) {
        let mut changes = self.changed.subscribe();
        while !is_true() {
            drop(changes.changed().await);
        }
    }

    /// Returns the cursor from which to go on reading `source`.
    pub fn cursor(&self, source: &EventSource) -> Option<String> {
        self.state.locked().backlog.positions.get(&source.subscription)?.cursor.clone()
    }

    /// Queues those of `events` that have not come before, and makes `cursor` the new cursor. If
    /// that cannot be saved, nothing changes.
    pub fn receive(
        &self,
        source: &EventSource,
        events: Vec<ReceivedEvent>,
        cursor: Option<String>,
    ) -> Result<()> {
        let mut state = self.state.locked();
        let none_yet = Position::default();
        let old = state.backlog.positions.get(&source.subscription).unwrap_or(&none_yet);
        let mut position = Position { cursor, ..Position::default() };
        let mut changes = Vec::new();
        for ReceivedEvent { id, event } in events {
            if let Some(id) = id.as_deref().map(short_digest) {
                if old.seen.contains(&id) || position.seen.contains(&id) {
                    continue;
                }
                position.seen.push_back(id);
            }
            for work in state.work_for(&Arc::new(event)) {
                let source = Some(source.clone());
                changes.push(BacklogChange::Queued(WaitingWork { source, ..work }));
            }
        }
        if changes.is_empty() && position.cursor == old.cursor {
            return Ok(());
        }
        let subscription = source.subscription.clone();
        changes.push(BacklogChange::Received { subscription, position });
        state.save(&changes)?;
        state.apply(changes);
        self.wake();
        Ok(())
    }

    /// Leaves the events of servers that are still waiting for the next start.
    pub fn stop_handling_server_events(&self) {
        self.state.locked().is_exiting = true;
    }
}
