//! One file for each turn that changed something, and one for each undo.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    objects::{Id, Objects},
    tree::{self, Differences},
};
use crate::{
    error::Result,
    store::{Format, Journal},
};

const FORMAT: Format<'static> = Format { format: "weir.checkpoint", version: 1 };

/// Each folder of the workspace, and the id of its listing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot(pub BTreeMap<PathBuf, String>);

impl Snapshot {
    pub fn id(&self, root: &Path) -> Option<Id> {
        Id::from_hex(self.0.get(root)?)
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.0.values().filter_map(|hex| Id::from_hex(hex))
    }

    /// Only folders that both have are compared.
    pub fn to(&self, later: &Self, objects: &Objects) -> io::Result<Differences> {
        let mut found = Differences::new();
        for root in self.0.keys().filter(|root| later.0.contains_key(*root)) {
            tree::compare(objects, root, self.id(root), later.id(root), &mut found)?;
        }
        Ok(found)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Line {
    Start {
        time: Timestamp,
        label: String,
        undoes: Option<String>,
        #[serde(default)]
        session: Option<String>,
    },
    /// Written before a change starts, so that one which weir did not live to see end can be undone too.
    Before {
        snapshot: Snapshot,
    },
    After {
        snapshot: Snapshot,
        by: By,
    },
    /// Something the turn did that no checkpoint can take back.
    Beyond {
        what: String,
    },
    /// A file that a tool changed where checkpoints do not reach.
    Unheld {
        path: String,
    },
    /// A file with hard links that a tool is about to write in place.
    Linked {
        path: PathBuf,
        links: Links,
    },
}

/// While this stays the same, so do the names that a file has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Links {
    inode: u64,
    count: u64,
}

impl Links {
    /// Absent for all but a file with several names.
    pub fn of(path: &Path) -> Option<Self> {
        let found =
            path.symlink_metadata().ok().filter(|found| found.is_file() && found.nlink() > 1)?;
        Some(Self { inode: found.ino(), count: found.nlink() })
    }
}

/// Who made a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum By {
    /// A file tool or an undo, which write only the paths that they name.
    Weir,
    Command,
    /// The user may have been at work too, as beside a background job.
    Anyone,
}

#[derive(Debug)]
pub struct Writer {
    journal: Journal,
    pub path: PathBuf,
}

impl Writer {
    pub fn start(
        folder: &Path,
        label: &str,
        undoes: Option<String>,
        session: Option<String>,
    ) -> Result<Self> {
        let time = Timestamp::now();
        let path = folder.join(format!("{}.jsonl", time.strftime("%Y%m%d-%H%M%S-%9f")));
        let mut writer = Self { journal: Journal::new(path.clone(), FORMAT), path };
        writer.append(&Line::Start { time, label: label.into(), undoes, session }).map(|()| writer)
    }

    pub fn append(&mut self, line: &Line) -> Result<()> {
        self.journal.append(line)
    }
}

#[derive(Debug, Default)]
pub struct Record {
    pub id: String,
    pub time: Timestamp,
    pub label: String,
    pub undoes: Option<String>,
    pub session: Option<String>,
    /// Each change: before, and after with who made it.
    spans: Vec<(Snapshot, Option<(Snapshot, By)>)>,
    pub beyond: BTreeSet<String>,
    pub unheld: BTreeSet<String>,
    pub linked: BTreeMap<PathBuf, Links>,
}

/// What a record did, from its first change to its last.
#[derive(Debug, Default)]
pub struct Effect {
    pub differences: Differences,
    /// Paths that the user may have changed in between.
    pub shared: BTreeSet<PathBuf>,
    /// Whether anything but weir itself was at work.
    pub has_commands: bool,
}

impl Record {
    /// The paths of all records, oldest first.
    pub fn paths(folder: &Path) -> Vec<PathBuf> {
        let all: BTreeSet<PathBuf> =
            fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path()).collect();
        all.into_iter().collect()
    }

    pub fn read(path: &Path) -> Result<Self> {
        let mut record = Self {
            id: path.file_stem().unwrap_or_default().to_string_lossy().into(),
            ..Self::default()
        };
        for line in Journal::read(path, FORMAT)? {
            match line {
                Line::Start { time, label, undoes, session } => {
                    (record.time, record.label, record.undoes, record.session) =
                        (time, label, undoes, session)
                }
                Line::Before { snapshot } => record.spans.push((snapshot, None)),
                Line::After { snapshot, by } => record
                    .spans
                    .last_mut()
                    .into_iter()
                    .for_each(|span| span.1 = Some((snapshot.clone(), by))),
                Line::Beyond { what } => _ = record.beyond.insert(what),
                Line::Unheld { path } => _ = record.unheld.insert(path),
                Line::Linked { path, links } => _ = record.linked.entry(path).or_insert(links),
            }
        }
        Ok(record)
    }

    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.spans
            .iter()
            .flat_map(|(before, after)| [Some(before), after.as_ref().map(|(after, _)| after)])
            .flatten()
    }

    /// A change that never ended is taken to last until the next one began, or until `now`.
    pub fn effect(&self, now: &Snapshot, objects: &Objects) -> io::Result<Effect> {
        let mut effect = Effect::default();
        for (index, (before, after)) in self.spans.iter().enumerate() {
            let unended = (self.spans.get(index + 1).map_or(now, |(next, _)| next), By::Anyone);
            let (after, by) = after.as_ref().map_or(unended, |(after, by)| (after, *by));
            effect.has_commands |= by != By::Weir;
            for (path, step) in before.to(after, objects)? {
                let earlier = effect.differences.entry(path.clone()).or_insert_with(|| {
                    tree::Difference { after: step.before.clone(), ..step.clone() }
                });
                if by == By::Anyone || earlier.after != step.before {
                    effect.shared.insert(path);
                }
                earlier.after = step.after;
            }
        }
        effect.differences.retain(|_, difference| difference.before != difference.after);
        Ok(effect)
    }
}
