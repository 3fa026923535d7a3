//! A folder at one moment. It is stored with postcard, so the order of fields and variants is the format.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::objects::{ObjectId, Objects};
use crate::workspace::undo::state::{self, Content};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub name: OsString,
    pub state: State,
    /// While this holds, `state` need not be read again.
    pub stamp: Option<Stamp>,
    /// A folder's entries, once they are in memory.
    #[serde(skip)]
    pub inner: Option<Vec<Entry>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub mode: u32,
    pub kind: Kind,
}

/// An id is absent while the content has only been looked at, and not yet stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File(Option<ObjectId>),
    Link(OsString),
    Folder(Option<ObjectId>),
    /// A git folder's store of objects, which is not looked into. In version 1, all of a git folder.
    Git,
    /// A generated folder, which is not looked into.
    Generated,
    /// A file that there was no room to copy.
    Uncopied(Stamp),
    Special,
    Unreadable,
    /// A file whose bytes git has as this blob. They are copied from there only once the file has changed.
    InGit {
        content: ObjectId,
        blob: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// In nanoseconds. Unlike the time of modification, no program can set it.
    pub changed: i128,
}

/// What stands at a path before and after. A folder's own state leaves out what is in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Difference {
    pub before: Option<State>,
    pub after: Option<State>,
}

pub type Differences = BTreeMap<PathBuf, Difference>;

impl State {
    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder(_))
    }

    fn is_unseen(&self) -> bool {
        matches!(self.kind, Kind::Git | Kind::Generated | Kind::Unreadable)
    }

    /// As the record of changes has it.
    pub fn recorded(&self) -> state::State {
        let file = |content| state::Kind::File { content, stamp: None };
        let kind = match &self.kind {
            Kind::File(Some(id)) | Kind::InGit { content: id, .. } => file(Content::Object(*id)),
            Kind::File(None) | Kind::Uncopied(_) => file(Content::Unknown),
            Kind::Link(target) => state::Kind::Link(Path::new(target).into()),
            Kind::Folder(_) => state::Kind::Folder { is_opaque: false },
            Kind::Git | Kind::Generated | Kind::Special | Kind::Unreadable => state::Kind::Unseen,
        };
        state::State { mode: self.mode, owner: None, kind }
    }

    fn own(&self) -> Self {
        if self.is_folder() { Self { kind: Kind::Folder(None), ..*self } } else { self.clone() }
    }

    fn listing(&self) -> Option<ObjectId> {
        match self.kind {
            Kind::Folder(id) => id,
            _ => None,
        }
    }
}

pub fn store(objects: &Objects, entries: &[Entry]) -> io::Result<ObjectId> {
    objects.put(&postcard::to_stdvec(entries).map_err(io::Error::other)?)
}

pub fn load(objects: &Objects, id: ObjectId) -> io::Result<Vec<Entry>> {
    postcard::from_bytes(&objects.get(id)?).map_err(io::Error::other)
}

/// Adds what differs between two folders at `path`.
pub fn compare(
    objects: &Objects,
    path: &Path,
    before: Option<ObjectId>,
    after: Option<ObjectId>,
    found: &mut Differences,
) -> io::Result<()> {
    if before == after {
        return Ok(());
    }
    let entries = |id: Option<ObjectId>| id.map_or(Ok(Vec::new()), |id| load(objects, id));
    let mut pairs: BTreeMap<OsString, [Option<State>; 2]> = BTreeMap::new();
    for (side, id) in [before, after].into_iter().enumerate() {
        for entry in entries(id)? {
            pairs.entry(entry.name).or_default()[side] = Some(entry.state);
        }
    }
    for (name, [before, after]) in pairs.into_iter().filter(|(_, [before, after])| before != after)
    {
        let path = path.join(name);
        // What was not looked into on one side would seem to have come or gone with all that it holds.
        let is_unseen = |state: &Option<State>| state.as_ref().is_some_and(State::is_unseen);
        let is_folder = |state: &Option<State>| state.as_ref().is_some_and(State::is_folder);
        if is_unseen(&before) && (is_unseen(&after) || is_folder(&after))
            || is_folder(&before) && is_unseen(&after)
        {
            continue;
        }
        let listing = |state: &Option<State>| state.as_ref().and_then(State::listing);
        compare(objects, &path, listing(&before), listing(&after), found)?;
        let difference = Difference {
            before: before.as_ref().map(State::own),
            after: after.as_ref().map(State::own),
        };
        if difference.before != difference.after {
            found.insert(path, difference);
        }
    }
    Ok(())
}

/// Adds the folder `id` and everything in it.
pub fn reach(
    objects: &Objects,
    id: ObjectId,
    reached: &mut HashSet<ObjectId>,
    listed: &mut HashSet<ObjectId>,
) -> io::Result<()> {
    // A file may hold the very bytes of a listing, so having reached an id is not having read it.
    if listed.insert(id) {
        reached.insert(id);
        for entry in load(objects, id)? {
            match entry.state.kind {
                Kind::File(content) => reached.extend(content),
                Kind::InGit { content, .. } => _ = reached.insert(content),
                Kind::Folder(Some(inner)) => reach(objects, inner, reached, listed)?,
                _ => {}
            }
        }
    }
    Ok(())
}
