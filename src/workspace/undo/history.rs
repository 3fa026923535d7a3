//! Which record an undo or a redo takes back.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io,
};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::{
    Checkpoints, Progress,
    comparison::{Look, Objects},
    effect::Effect,
    kept::Kept,
    record::{Heading, Line, Record},
    state::Stamp,
};
use crate::session::Position;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Direction {
    /// Takes back the last turn that still stands, of this session if one is named.
    Undo { session: Option<String> },
    /// The same, among the turns of this session from this point on.
    Rewind { session: String, position: Position, time: Timestamp },
    /// Takes back the last undo, of a turn of this session if one is named.
    Redo { session: Option<String> },
}

/// The record that is to be taken back.
pub struct Target {
    pub id: String,
    pub label: String,
    pub effect: Effect,
    pub kept: Kept,
    pub stamps: EqualStamps,
    /// An earlier attempt that was interrupted, and is to be finished.
    pub unfinished: Option<Record>,
}

/// Undo puts old bytes back under a new stamp. This leads from each such stamp to the older ones.
#[derive(Clone, Default)]
pub struct EqualStamps(HashMap<Stamp, Vec<Stamp>>);

impl EqualStamps {
    /// `stamp` and every stamp that the same bytes have had before.
    pub fn of(&self, stamp: Stamp) -> Vec<Stamp> {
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

    fn learn_from(&mut self, record: &Record) {
        for line in &record.lines {
            if let Line::Same { was, is } = line {
                self.0.entry(*is).or_default().push(*was);
            }
        }
    }
}

/// The turn that a record goes back to.
struct Origin {
    id: String,
    heading: Heading,
    /// Whether the record takes that turn back, and is not the turn itself or a redo of it.
    is_undone_by_it: bool,
}

impl Checkpoints {
    /// A damaged record is an error only if it is newer than the one that is wanted.
    pub(super) fn find(
        &self,
        progress: &mut Progress,
        direction: &Direction,
    ) -> io::Result<Option<Target>> {
        let mut stamps = EqualStamps::default();
        let mut taken_back = HashSet::new();
        let mut unfinished: HashMap<String, Record> = HashMap::new();
        let mut passed_over = BTreeSet::new();
        let mut last_resort = None;
        // Newest first, so that whatever took a record back has been seen before it.
        for id in Record::ids(&self.folder).into_iter().rev() {
            let record = Record::read(&self.folder, &id)?;
            stamps.learn_from(&record);
            if taken_back.contains(&id) {
                continue;
            }
            let origin = self.origin_of(&record)?;
            let is_unfinished = record.is_unfinished_undo();
            if direction.wants(&record, &origin) {
                let mut effect = self.effect_of(progress, &record)?;
                effect.beyond.append(&mut passed_over);
                if effect.is_empty() {
                    passed_over = effect.beyond;
                } else {
                    let kept = Kept::new(&self.folder, &origin.id);
                    let (label, unfinished) =
                        (record.heading.label.clone(), unfinished.remove(&id));
                    let target =
                        Target { id, label, effect, kept, stamps: stamps.clone(), unfinished };
                    if !record.heading.comes_last || target.unfinished.is_some() {
                        return Ok(Some(target));
                    }
                    last_resort.get_or_insert(target);
                }
            }
            match record.heading.undoes.clone() {
                Some(target) if is_unfinished => _ = unfinished.entry(target).or_insert(record),
                Some(target) => _ = taken_back.insert(target),
                None => {}
            }
        }
        Ok(last_resort)
    }

    fn origin_of(&self, record: &Record) -> io::Result<Origin> {
        let mut origin = Origin {
            id: record.id.clone(),
            heading: record.heading.clone(),
            is_undone_by_it: false,
        };
        // A record can only take back an older one, so this ends even in damaged files.
        while let Some(older) = origin.heading.undoes.clone().filter(|older| *older < origin.id) {
            let heading = Record::heading(&self.folder, &older)?;
            origin = Origin { id: older, heading, is_undone_by_it: !origin.is_undone_by_it };
        }
        Ok(origin)
    }

    fn effect_of(&self, progress: &mut Progress, record: &Record) -> io::Result<Effect> {
        let room = super::storage::Room::for_turn(&self.dirs, self.workspace.storage_budget())
            .for_a_comparison();
        let mut effect =
            Effect::of(record, &self.workspace, &Objects::of(&self.folder), |start| {
                let comparer = self.comparer(progress)?;
                let (now, _) = comparer.snapshot(
                    &start.existing_roots(),
                    Look::Afresh,
                    room,
                    &CancellationToken::new(),
                )?;
                comparer.differences(start, &now).map(|_| now)
            })?;
        effect.end_at_the_present(
            &self.workspace,
            &Kept::new(&self.folder, &self.origin_of(record)?.id),
        )?;
        Ok(effect)
    }
}

impl Direction {
    fn wants(&self, record: &Record, origin: &Origin) -> bool {
        let is_of = |session: Option<&String>| {
            session.is_none() || origin.heading.session.as_ref() == session
        };
        // Half a redo is taken back before anything older is.
        let is_turn = record.heading.undoes.is_none()
            || !origin.is_undone_by_it && record.is_unfinished_undo();
        match self {
            Self::Undo { session } => is_turn && is_of(session.as_ref()),
            Self::Rewind { session, position, time } => {
                let is_later = origin
                    .heading
                    .position
                    .map_or(origin.heading.time >= *time, |own| own >= *position);
                is_turn && is_of(Some(session)) && is_later
            }
            Self::Redo { session } => origin.is_undone_by_it && is_of(session.as_ref()),
        }
    }
}
