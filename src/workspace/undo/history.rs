//! Finding the record that an undo or a redo reverts.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io,
};

use jiff::Timestamp;

use super::{
    Checkpoints, Recording,
    comparison::ScanMode,
    effect::NetEffect,
    record::{RecordHeader, UndoLine, UndoRecord},
    saved::SavedContents,
    state::FileStamp,
    storage::StorageQuota,
};
use crate::{
    session::{LogPosition, Session},
    sync::Locked,
};

/// Which record to revert. An undo is recorded like a turn, so a redo is the undo of an undo.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum UndoDirection {
    /// Reverts the last turn that has not been undone, of this session if one is given.
    Undo { session: Option<String> },
    /// Reverts the last such turn of this session that began at or after this point.
    Rewind { session: String, position: LogPosition, time: Timestamp },
    /// Reverts the last undo, of a turn of this session if one is given.
    Redo { session: Option<String> },
}

/// The record that is to be reverted, with everything that is needed to plan that.
pub struct UndoTarget {
    pub id: String,
    pub label: String,
    pub effect: NetEffect,
    pub saved: SavedContents,
    pub stamps: EqualStamps,
    /// The record of an earlier attempt that was interrupted, and is to be finished.
    pub unfinished: Option<UndoRecord>,
}

/// A map from each stamp to the older stamps of the same bytes. Undo restores old bytes under a new
/// stamp, which earlier records do not know.
#[derive(Clone, Default)]
pub struct EqualStamps(HashMap<FileStamp, Vec<FileStamp>>);

impl EqualStamps {
    /// Returns `stamp` and every stamp that the same bytes have had before.
    pub fn equal_to(&self, stamp: FileStamp) -> Vec<FileStamp> {
        let mut all = vec![stamp];
        let mut next = 0;
        while let Some(one) = all.get(next).copied() {
            for older in self.0.get(&one).into_iter().flatten() {
                if !all.contains(older) {
                    all.push(*older);
                }
            }
            next += 1;
        }
        all
    }

    /// Adds the stamps that `record` says are of the same bytes.
    pub fn learn_from(&mut self, record: &UndoRecord) {
        for line in &record.lines {
            if let UndoLine::Same { was, is } = line {
                self.0.entry(*is).or_default().push(*was);
            }
        }
    }
}

/// The turn at the start of a record's chain of undos and redos.
struct OriginalTurn {
    id: String,
    header: RecordHeader,
    /// Whether the record reverts that turn, as opposed to being the turn itself or a redo of it.
    is_undone: bool,
}

impl Checkpoints {
    /// Makes the turns from before `session` was forked count as its own.
    pub fn inherit_turns(&self, session: &Session) {
        self.fork_origins.locked().insert(session.id().into(), session.fork_origins());
    }

    /// Whether a turn is of this session, or of one that it was forked from afterwards.
    pub(super) fn is_of_session(&self, turn: &RecordHeader, session: &str) -> bool {
        let Some(own) = &turn.session else { return false };
        own == session
            || self.fork_origins.locked().get(session).into_iter().flatten().any(|origin| {
                origin.session == *own && turn.position.is_none_or(|start| start < origin.position)
            })
    }

    /// Returns the record that `direction` asks for, skipping those that changed no files. A
    /// damaged record is an error only if it is newer than that one.
    pub(super) fn find_target(
        &self,
        recording: &mut Recording,
        direction: &UndoDirection,
    ) -> io::Result<Option<UndoTarget>> {
        let mut stamps = EqualStamps::default();
        let mut reverted = HashSet::new();
        let mut unfinished: HashMap<String, UndoRecord> = HashMap::new();
        let mut skipped_irreversible = BTreeSet::new();
        let mut last_resort = None;
        // Newest first, so that an undo is seen before the record that it reverted.
        for id in UndoRecord::ids(&self.folder).into_iter().rev() {
            let record = UndoRecord::read(&self.folder, &id)?;
            stamps.learn_from(&record);
            if reverted.contains(&id) {
                continue;
            }
            let origin = self.original_turn_of(&record)?;
            let is_unfinished = record.is_unfinished_undo();
            if direction.selects(&record, &origin, self) {
                let saved = SavedContents::new(&self.folder, &origin.id);
                let mut effect = self.effect_of(recording, &record, &saved)?;
                effect.irreversible.append(&mut skipped_irreversible);
                if effect.is_empty() {
                    skipped_irreversible = effect.irreversible;
                } else {
                    let label = record.header.label.clone();
                    let unfinished = unfinished.remove(&id);
                    let stamps = stamps.clone();
                    let target = UndoTarget { id, label, effect, saved, stamps, unfinished };
                    if !record.header.comes_last || target.unfinished.is_some() {
                        return Ok(Some(target));
                    }
                    last_resort.get_or_insert(target);
                }
            }
            match record.header.undoes.clone() {
                Some(target) if is_unfinished => _ = unfinished.entry(target).or_insert(record),
                Some(target) => _ = reverted.insert(target),
                None => {}
            }
        }
        Ok(last_resort)
    }

    fn original_turn_of(&self, record: &UndoRecord) -> io::Result<OriginalTurn> {
        let (id, header) = (record.id.clone(), record.header.clone());
        let mut origin = OriginalTurn { id, header, is_undone: false };
        // A record can only revert an older one, so this loop ends even if files are damaged.
        while let Some(older) = origin.header.undoes.clone().filter(|older| *older < origin.id) {
            let header = UndoRecord::read_header(&self.folder, &older)?;
            origin = OriginalTurn { id: older, header, is_undone: !origin.is_undone };
        }
        Ok(origin)
    }

    /// Returns a record's net effect. What weir was killed in the middle of ends at the present.
    pub(super) fn effect_of(
        &self,
        recording: &mut Recording,
        record: &UndoRecord,
        saved: &SavedContents,
    ) -> io::Result<NetEffect> {
        let room =
            StorageQuota::for_turn(&self.dirs, self.workspace.storage_budget()).snapshot_limit();
        let mut effect = NetEffect::of(record, &self.workspace, &saved.objects, |start| {
            let comparer = self.ensure_comparer(recording)?;
            let roots = start.existing_roots();
            let (now, _) = comparer.snapshot(&roots, ScanMode::Full, room, &Default::default())?;
            comparer.differences(start, &now).map(|_| now)
        })?;
        effect.end_open_changes(&self.workspace, saved)?;
        Ok(effect)
    }
}

impl UndoDirection {
    fn selects(
        &self,
        record: &UndoRecord,
        origin: &OriginalTurn,
        checkpoints: &Checkpoints,
    ) -> bool {
        let is_of = |session: Option<&String>| {
            session.is_none_or(|session| checkpoints.is_of_session(&origin.header, session))
        };
        // An unfinished redo counts as a turn, so that it is reverted before anything older.
        let is_turn =
            record.header.undoes.is_none() || !origin.is_undone && record.is_unfinished_undo();
        match self {
            Self::Undo { session } => is_turn && is_of(session.as_ref()),
            Self::Rewind { session, position, time } => {
                let RecordHeader { position: start, time: started, .. } = origin.header;
                let is_later = start.map_or(started >= *time, |start| start >= *position);
                is_turn && is_of(Some(session)) && is_later
            }
            Self::Redo { session } => origin.is_undone && is_of(session.as_ref()),
        }
    }
}
