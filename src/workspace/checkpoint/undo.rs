//! Showing a turn's changes, and taking them back.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
};

use tokio_util::sync::CancellationToken;

use super::{
    Checkpoints, FileDiff, Progress, Survey,
    changes::{is_build_output, named},
    record::{By, Effect, Line, Links, Record, Snapshot, Writer},
    restore::{Restored, restore},
    tree::{Kind, State},
    vault::{Look, Vault},
};
use crate::sync::Locked;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Direction {
    /// Takes back the last turn that still stands.
    Undo,
    /// The same, if that is one of this session.
    UndoWithin(String),
    /// The same, among the turns of this session from this time on.
    Rewind(String, jiff::Timestamp),
    /// Takes back the last undo.
    Redo,
}

#[derive(Debug)]
pub enum Undone {
    Nothing,
    /// Nothing was done, because the turn is of another session.
    Elsewhere {
        label: String,
    },
    /// Nothing was done, because these paths have changed since.
    Conflicts {
        label: String,
        paths: Vec<String>,
    },
    Done {
        label: String,
        restored: Vec<String>,
        removed: Vec<String>,
        /// What was in the way and in no checkpoint, and where it is now.
        set_aside: Vec<String>,
        not_restored: Vec<String>,
        failures: Vec<String>,
    },
}

struct Found {
    record: Record,
    effect: Effect,
    now: Snapshot,
    survey: Survey,
}

/// What taking a record back would do to the workspace as it is now.
struct Plan {
    wanted: BTreeMap<PathBuf, Option<State>>,
    /// Those of `wanted` that the user has changed since, or may have.
    conflicts: Vec<PathBuf>,
    /// Those of `wanted` whose present content no checkpoint holds.
    unheld: BTreeSet<PathBuf>,
    /// What will not be touched, each with why.
    left: BTreeSet<String>,
}

impl Checkpoints {
    /// The last turn that still stands: what it was asked, and what it changed.
    pub fn last_changes(&self) -> io::Result<Option<(String, Vec<FileDiff>)>> {
        let mut progress = self.progress.locked();
        let Some(Found { record, effect, .. }) = self.find(&mut progress, &Direction::Undo)? else {
            return Ok(None);
        };
        let objects = &self.vault(&mut progress.vault)?.objects;
        let diffs =
            named(&effect.differences).map(|(path, change)| self.file_diff(objects, path, change));
        Ok(Some((record.label, diffs.collect())))
    }

    /// `decided` holds the conflicts that the user has seen, and whether to overwrite them.
    pub fn undo(
        &self,
        direction: &Direction,
        decided: Option<(&[String], bool)>,
    ) -> io::Result<Undone> {
        let mut progress = self.progress.locked();
        let Some(Found { record, effect, now, survey }) = self.find(&mut progress, direction)?
        else {
            return Ok(Undone::Nothing);
        };
        if matches!(direction, Direction::UndoWithin(own) if record.session.as_ref() != Some(own)) {
            return Ok(Undone::Elsewhere { label: record.label });
        }
        let vault = self.vault(&mut progress.vault)?;
        let show = |path: &PathBuf| self.workspace.show(path);
        let Plan { mut wanted, conflicts, unheld, mut left } = self.plan(vault, &record, &effect);
        let (seen, overwrites) = decided.unwrap_or_default();
        if !conflicts.iter().all(|path| seen.contains(&show(path))) {
            return Ok(Undone::Conflicts {
                label: record.label,
                paths: conflicts.iter().map(show).collect(),
            });
        }
        let keeps_some = !overwrites && !conflicts.is_empty();
        for path in conflicts.iter().filter(|_| keeps_some) {
            wanted.remove(path);
            left.insert(format!("{}, kept as you have it", show(path)));
        }

        let mut writer = Writer::start(&vault.records(), &record.label, Some(record.id), None)
            .map_err(io::Error::other)?;
        writer.append(&Line::Before { snapshot: now.clone() }).map_err(io::Error::other)?;
        let mut in_place = Vec::new();
        for (path, links) in record.linked.into_iter().filter(|(path, _)| wanted.contains_key(path))
        {
            if Links::of(&path) == Some(links) {
                in_place.push(links);
                writer.append(&Line::Linked { path, links }).map_err(io::Error::other)?;
            } else {
                left.insert(format!("the hard links of {}, which have changed since", show(&path)));
            }
        }
        let Restored { failed, occupied, set_aside } =
            restore(&vault.objects, &wanted, &unheld, &in_place);
        let (snapshot, _) = vault.snapshot(
            &self.workspace.roots(),
            &self.workspace.repositories,
            Look::Afresh,
            &CancellationToken::new(),
        )?;
        writer
            .append(&Line::After { snapshot: snapshot.clone(), by: By::Weir })
            .map_err(io::Error::other)?;
        // An undo that was kept from doing anything does not use the turn up.
        if snapshot == now && (keeps_some || !failed.is_empty()) {
            std::fs::remove_file(&writer.path)?;
        }
        // What a job does from here on is no longer that turn's, and nor is the undo itself.
        if progress.writing_jobs > 0 {
            progress.open.take().map_or(Ok(()), |snapshot| {
                progress.write(&Line::After { snapshot, by: By::Command })
            })?;
            self.start_record(&mut progress, "a background job")?;
            self.leave_open_for_jobs(&mut progress, snapshot)?;
        }

        let builds: Vec<String> = survey.builds.iter().map(show).collect();
        let builds = (effect.has_commands && !builds.is_empty())
            .then(|| format!("build folders: {}", crate::text::some_of(&builds)));
        let holding = occupied
            .iter()
            .map(|path| format!("{} is left, since it holds other files", show(path)));
        let is_done = |path: &PathBuf| !failed.contains_key(path) && !occupied.contains(path);
        let (restored, removed): (Vec<_>, Vec<_>) = named(&effect.differences)
            .filter_map(|(path, _)| wanted.get_key_value(path).filter(|_| is_done(path)))
            .partition(|(_, state)| state.is_some());
        Ok(Undone::Done {
            label: record.label,
            restored: restored.into_iter().map(|(path, _)| show(path)).collect(),
            removed: removed.into_iter().map(|(path, _)| show(path)).collect(),
            set_aside: set_aside
                .iter()
                .map(|(from, to)| format!("{} as {}", show(from), show(to)))
                .collect(),
            not_restored: left
                .into_iter()
                .chain(holding)
                .chain(builds)
                .chain(record.beyond)
                .collect(),
            failures: failed
                .iter()
                .map(|(path, error)| format!("{}: {error}", show(path)))
                .collect(),
        })
    }

    fn plan(&self, vault: &Vault, record: &Record, effect: &Effect) -> Plan {
        let show = |path: &PathBuf| self.workspace.show(path);
        let mut wanted: BTreeMap<PathBuf, Option<State>> = BTreeMap::new();
        let (mut conflicts, mut unheld) = (Vec::new(), BTreeSet::new());
        let no_copy = |path: &str| format!("{path}, which no checkpoint holds");
        let mut left: BTreeSet<String> = record.unheld.iter().map(|path| no_copy(path)).collect();
        for (path, change) in &effect.differences {
            match vault.state_at(path) {
                Ok(current) if current == change.before => {}
                Ok(current)
                    if change.before.as_ref().is_some_and(|before| !before.is_held())
                        || current.as_ref().is_some_and(is_left_alone) =>
                {
                    if current.is_some_and(|current| current.kind == Kind::Build) {
                        continue;
                    }
                    left.insert(no_copy(&show(path)));
                }
                Ok(Some(current)) if is_only_copy(&current) && change.before.is_none() => {
                    left.insert(format!("{} is left, since no checkpoint holds it", show(path)));
                }
                Ok(current) => {
                    conflicts.extend(
                        (current != change.after || effect.shared.contains(path))
                            .then(|| path.clone()),
                    );
                    unheld.extend(current.filter(is_only_copy).map(|_| path.clone()));
                    wanted.insert(path.clone(), change.before.clone());
                }
                Err(folder) => _ = left.insert(no_copy(&show(&folder))),
            }
        }
        Plan { wanted, conflicts, unheld, left }
    }

    fn find(&self, progress: &mut Progress, direction: &Direction) -> io::Result<Option<Found>> {
        let paths = Record::paths(&self.folder.join("turns"));
        if paths.is_empty() {
            return Ok(None);
        }
        self.settle(progress)?;
        let vault = self.vault(&mut progress.vault)?;
        let mut undos = BTreeSet::new();
        // A damaged one stands in the way only of those before it.
        let (mut records, mut damage) = (Vec::new(), None);
        for path in &paths {
            match Record::read(path) {
                Ok(record) => records.push(record),
                Err(error) => (records, damage) = (Vec::new(), Some(io::Error::other(error))),
            }
        }
        for record in &records {
            if record.undoes.as_ref().is_some_and(|target| !undos.contains(target)) {
                undos.insert(record.id.clone());
            }
        }
        // Newest first, so that whatever took a record back has been seen before it.
        let (mut taken_back, mut passed_over) = (BTreeSet::new(), BTreeSet::new());
        let mut scanned: Option<(Vec<PathBuf>, (Snapshot, Survey))> = None;
        for mut record in records.into_iter().rev() {
            if taken_back.contains(&record.id) {
                continue;
            }
            taken_back.extend(record.undoes.clone());
            let is_wanted = match direction {
                Direction::Undo | Direction::UndoWithin(_) => record.undoes.is_none(),
                Direction::Rewind(session, since) => {
                    record.session.as_ref() == Some(session) && record.time >= *since
                }
                Direction::Redo => undos.contains(&record.id),
            };
            if is_wanted {
                // A folder that was added to that session is not part of this one.
                let known = record
                    .snapshots()
                    .flat_map(|snapshot| snapshot.0.keys().cloned())
                    .filter(|root| root.is_dir());
                let roots: Vec<PathBuf> = known
                    .chain(self.workspace.roots())
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect();
                let has_passed_over = scanned.is_some();
                let (now, survey) = match scanned.take() {
                    Some((same, found)) if same == roots => found,
                    _ => vault.snapshot(
                        &roots,
                        &self.workspace.repositories,
                        Look::Afresh,
                        &CancellationToken::new(),
                    )?,
                };
                let mut effect = record.effect(&now, &vault.objects)?;
                record.beyond.append(&mut passed_over);
                effect.has_commands |= has_passed_over;
                if !record.unheld.is_empty() || !effect.differences.values().all(is_build_output) {
                    return Ok(Some(Found { record, effect, now, survey }));
                }
                (passed_over, scanned) = (record.beyond, Some((roots, (now, survey))));
            }
        }
        damage.map_or(Ok(None), Err)
    }
}

fn is_only_copy(state: &State) -> bool {
    matches!(state.kind, Kind::Large(_) | Kind::Unreadable)
}

fn is_left_alone(state: &State) -> bool {
    matches!(state.kind, Kind::Git | Kind::Build)
}
