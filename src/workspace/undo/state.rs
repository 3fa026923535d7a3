//! What is at one path at one moment, and how two such states differ.

use std::{
    ffi::OsString,
    fs::{self, Metadata},
    io,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use percent_encoding::{CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use super::comparison::ObjectId;
use crate::store::access::with_folder_access;

/// Set on a folder in a toolchain's layer that hides the real folder of that name.
pub const OPAQUE: &str = "user.overlay.opaque";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub mode: u32,
    /// The user and the group. A comparison does not record them.
    pub owner: Option<(u32, u32)>,
    pub kind: Kind,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File {
        content: Content,
        stamp: Option<Stamp>,
    },
    Link(StoredPath),
    Folder {
        is_opaque: bool,
    },
    /// A named pipe, a socket, or the device with which a layer hides a file. It holds the mode's type bits.
    Special(u32),
    /// Something that a comparison does not look into, such as a generated folder.
    Unseen,
}

/// Where a file's bytes can be had. Two states with the same one have the same bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// Kept under this number once it is overwritten or removed. Until then it is only in the file itself.
    Numbered(u64),
    /// Copied by a comparison.
    Object(ObjectId),
    Unknown,
}

/// While this stays the same, nobody has written the file in any ordinary way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// In nanoseconds.
    pub modified: i64,
}

/// A path in JSON. One that is not UTF-8 is percent-encoded, after a NUL that no path can have.
#[derive(Debug, Clone, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct StoredPath(pub PathBuf);

/// What was at a path before some changes and after them.
#[derive(Debug, Clone)]
pub struct Difference {
    pub before: Option<State>,
    pub after: Option<State>,
}

pub type Differences = HashMap<PathBuf, Difference>;

/// Each folder comes just before what it holds. It is the order of paths, but takes far less time.
pub fn in_order(differences: &Differences) -> Vec<&PathBuf> {
    let mut paths = Vec::from_iter(differences.keys());
    let slash_first = |&byte: &u8| if byte == b'/' { 0 } else { byte };
    paths.sort_by_cached_key(|path| {
        Vec::from_iter(path.as_os_str().as_bytes().iter().map(slash_first))
    });
    paths
}

impl Stamp {
    pub fn of(found: &Metadata) -> Self {
        let modified = found.mtime().wrapping_mul(1_000_000_000).wrapping_add(found.mtime_nsec());
        Self { inode: found.ino(), size: found.len(), modified }
    }
}

impl State {
    /// `content` is used only if it is a file.
    pub fn of(path: &Path, found: &Metadata, content: Content) -> io::Result<Self> {
        let kind = if found.is_file() {
            Kind::File { content, stamp: Some(Stamp::of(found)) }
        } else if found.is_dir() {
            Kind::Folder { is_opaque: xattr::get(path, OPAQUE).is_ok_and(|value| value.is_some()) }
        } else if found.is_symlink() {
            Kind::Link(StoredPath(with_folder_access(path, || fs::read_link(path))?))
        } else {
            Kind::Special(found.mode() & !0o7777)
        };
        Ok(Self { mode: found.mode() & 0o7777, owner: Some((found.uid(), found.gid())), kind })
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder { .. })
    }

    pub fn content(&self) -> Option<Content> {
        if let Kind::File { content, .. } = self.kind { Some(content) } else { None }
    }

    pub fn number(&self) -> Option<u64> {
        if let Content::Numbered(number) = self.content()? { Some(number) } else { None }
    }

    pub fn stamp(&self) -> Option<Stamp> {
        if let Kind::File { stamp, .. } = self.kind { stamp } else { None }
    }

    /// Whether both are files that are known to have the same bytes.
    pub fn has_content_of(&self, other: &Self) -> bool {
        self.content().is_some_and(|own| own != Content::Unknown && Some(own) == other.content())
    }
}

impl Difference {
    /// Times alone are no change.
    pub fn is_change(&self) -> bool {
        match (&self.before, &self.after) {
            (Some(before), Some(after)) if before.content().is_some() => {
                !before.has_content_of(after)
                    || (before.mode, before.owner) != (after.mode, after.owner)
            }
            (before, after) => before != after,
        }
    }

    pub fn is_of_a_folder(&self) -> bool {
        [&self.before, &self.after].into_iter().flatten().all(State::is_folder)
    }
}

/// By bytes, since a link to `a/` is not a link to `a`.
impl PartialEq for StoredPath {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_os_str() == other.0.as_os_str()
    }
}

impl From<&Path> for StoredPath {
    fn from(path: &Path) -> Self {
        Self(path.into())
    }
}

impl From<String> for StoredPath {
    fn from(text: String) -> Self {
        match text.strip_prefix('\0') {
            Some(encoded) => Self(OsString::from_vec(percent_decode_str(encoded).collect()).into()),
            None => Self(text.into()),
        }
    }
}

impl From<StoredPath> for String {
    fn from(StoredPath(path): StoredPath) -> Self {
        const ESCAPED: &percent_encoding::AsciiSet = &CONTROLS.add(b'%');
        let text = path.into_os_string().into_string();
        text.unwrap_or_else(|bytes| format!("\0{}", percent_encode(bytes.as_bytes(), ESCAPED)))
    }
}
