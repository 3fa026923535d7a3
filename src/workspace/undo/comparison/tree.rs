//! A folder tree as a scan has seen it. Listings are stored with postcard, so the order of fields
//! and variants is the file format.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::objects::{ObjectId, ObjectStore};
use crate::workspace::undo::state::{self, ContentId};

/// One name in a folder's listing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TreeEntry {
    pub name: OsString,
    pub state: TreeState,
    /// While the file has this stamp, `state` need not be read again.
    pub stamp: Option<ScanStamp>,
    /// A folder's entries, once they are in memory.
    #[serde(skip)]
    pub children: Option<Vec<TreeEntry>>,
}

/// The permissions and the kind of an entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeState {
    pub mode: u32,
    pub kind: TreeKind,
}

/// The type of an entry, with its content. An id is `None` while the content has only been
/// inspected, and not yet stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TreeKind {
    File(Option<ObjectId>),
    Link(OsString),
    Folder(Option<ObjectId>),
    /// A git object store, which is not scanned. In version 1, a whole git folder.
    Git,
    /// A generated folder, which is not scanned.
    Generated,
    /// A file that there was no room to copy.
    Uncopied(ScanStamp),
    Special,
    Unreadable,
    /// A file whose bytes git has as this blob. They are copied from there only once the file has
    /// changed.
    InGit {
        content: ObjectId,
        blob: String,
    },
}

/// A file's inode, size and change time, by which a scan knows that it has not changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScanStamp {
    pub inode: u64,
    pub size: u64,
    /// The change time, in nanoseconds. Unlike the modification time, no program can set it.
    pub changed: i128,
}

/// The state of each changed path, before and after. A folder's state leaves out its contents.
pub type TreeDifferences = BTreeMap<PathBuf, [Option<TreeState>; 2]>;

impl TreeState {
    /// Whether this is a folder that is scanned.
    pub fn is_folder(&self) -> bool {
        matches!(self.kind, TreeKind::Folder(_))
    }

    fn is_unseen(&self) -> bool {
        matches!(self.kind, TreeKind::Git | TreeKind::Generated | TreeKind::Unreadable)
    }

    /// Converts this state into the form that records use.
    pub fn to_path_state(&self) -> state::PathState {
        let file = |content| state::PathKind::File { content, stamp: None };
        let kind = match &self.kind {
            TreeKind::File(Some(id)) | TreeKind::InGit { content: id, .. } => {
                file(ContentId::Object(*id))
            }
            TreeKind::File(None) | TreeKind::Uncopied(_) => file(ContentId::Unknown),
            TreeKind::Link(target) => state::PathKind::Link(Path::new(target).into()),
            TreeKind::Folder(_) => state::PathKind::Folder { is_opaque: false },
            TreeKind::Git | TreeKind::Generated | TreeKind::Special | TreeKind::Unreadable => {
                state::PathKind::Unseen
            }
        };
        state::PathState { mode: self.mode, owner: None, kind }
    }

    fn without_listing(&self) -> Self {
        if self.is_folder() { Self { kind: TreeKind::Folder(None), ..*self } } else { self.clone() }
    }

    fn listing(&self) -> Option<ObjectId> {
        match self.kind {
            TreeKind::Folder(id) => id,
            _ => None,
        }
    }
}

/// Stores a folder's listing, and returns its id.
pub fn store(objects: &ObjectStore, entries: &[TreeEntry]) -> io::Result<ObjectId> {
    objects.put(&postcard::to_stdvec(entries).map_err(io::Error::other)?)
}

/// Reads the listing with this id.
pub fn load(objects: &ObjectStore, id: ObjectId) -> io::Result<Vec<TreeEntry>> {
    postcard::from_bytes(&objects.get(id)?).map_err(io::Error::other)
}

/// Adds to `found` what differs between two listings of the folder at `path`.
pub fn compare(
    objects: &ObjectStore,
    path: &Path,
    before: Option<ObjectId>,
    after: Option<ObjectId>,
    found: &mut TreeDifferences,
) -> io::Result<()> {
    if before == after {
        return Ok(());
    }
    let entries = |id: Option<ObjectId>| id.map_or(Ok(Vec::new()), |id| load(objects, id));
    let mut pairs: BTreeMap<OsString, [Option<TreeState>; 2]> = BTreeMap::new();
    for (side, id) in [before, after].into_iter().enumerate() {
        for entry in entries(id)? {
            pairs.entry(entry.name).or_default()[side] = Some(entry.state);
        }
    }
    for (name, [before, after]) in pairs.into_iter().filter(|(_, [before, after])| before != after)
    {
        let path = path.join(name);
        // A folder that was scanned on only one side would seem to have been added or removed with
        // all its contents.
        let is_unseen =
            |state: &Option<TreeState>| state.as_ref().is_some_and(TreeState::is_unseen);
        let is_folder =
            |state: &Option<TreeState>| state.as_ref().is_some_and(TreeState::is_folder);
        if is_unseen(&before) && (is_unseen(&after) || is_folder(&after))
            || is_folder(&before) && is_unseen(&after)
        {
            continue;
        }
        let listing = |state: &Option<TreeState>| state.as_ref().and_then(TreeState::listing);
        compare(objects, &path, listing(&before), listing(&after), found)?;
        let states = [before, after].map(|state| state.as_ref().map(TreeState::without_listing));
        if states[0] != states[1] {
            found.insert(path, states);
        }
    }
    Ok(())
}

/// Adds the listing `id` and every object below it to `reached`. `listed` has the listings that
/// have been read.
pub fn mark_reachable(
    objects: &ObjectStore,
    id: ObjectId,
    reached: &mut HashSet<ObjectId>,
    listed: &mut HashSet<ObjectId>,
) -> io::Result<()> {
    // A file can have the same bytes as a listing, so an id in `reached` may not have been read.
    if listed.insert(id) {
        reached.insert(id);
        for entry in load(objects, id)? {
            match entry.state.kind {
                TreeKind::File(content) => reached.extend(content),
                TreeKind::InGit { content, .. } => _ = reached.insert(content),
                TreeKind::Folder(Some(inner)) => mark_reachable(objects, inner, reached, listed)?,
                _ => {}
            }
        }
    }
    Ok(())
}
