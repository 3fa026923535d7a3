//! The state of one path at one moment, and the difference between two such states.
//!
//! These types are stored in records, so the names of their fields and variants are the file
//! format.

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

/// The extended attribute of a folder in a private layer that hides the real folder of that name.
pub const OPAQUE_ATTRIBUTE: &str = "user.overlay.opaque";

/// What is at a path: a file, a link, a folder or something else, with its permissions and owner.
/// `Option<PathState>` is `None` where there is nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathState {
    pub mode: u32,
    /// The user and the group. A comparison does not record them.
    pub owner: Option<(u32, u32)>,
    pub kind: PathKind,
}

/// The type of what is at a path, with the details that belong to that type.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PathKind {
    File {
        content: ContentId,
        stamp: Option<FileStamp>,
    },
    Link(StoredPath),
    Folder {
        is_opaque: bool,
    },
    /// A named pipe, a socket, or the device with which a private layer hides a file. The value is
    /// the type bits of its mode.
    Special(u32),
    /// Something that a comparison does not look into, such as a generated folder.
    Unseen,
}

/// An identifier for one version of a file's bytes. Two states with the same known id have the same
/// bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContentId {
    /// A number from the recorder. The bytes are saved under it when they are overwritten or
    /// removed, and until then exist only in the file itself.
    Numbered(u64),
    /// The hash of a copy that a comparison has made.
    Object(ObjectId),
    Unknown,
}

/// A file's inode, size and modification time. While these stay the same, nobody has written the
/// file in any ordinary way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileStamp {
    pub inode: u64,
    pub size: u64,
    /// The modification time, in nanoseconds.
    pub modified: i64,
}

/// A path that can be stored in JSON. One that is not UTF-8 is percent-encoded and prefixed with a
/// NUL, which no path can contain.
#[derive(Debug, Clone, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct StoredPath(pub PathBuf);

/// What was at a path before some changes and after them.
#[derive(Debug, Clone)]
pub struct PathDifference {
    pub before: Option<PathState>,
    pub after: Option<PathState>,
}

/// The difference at each path that some changes have touched.
pub type PathDifferences = HashMap<PathBuf, PathDifference>;

/// Returns the paths with each folder just before its contents. That is the order of `Path`,
/// computed much faster.
pub fn sorted_paths(differences: &PathDifferences) -> Vec<&PathBuf> {
    let mut paths = Vec::from_iter(differences.keys());
    let slash_first = |&byte: &u8| if byte == b'/' { 0 } else { byte };
    paths.sort_by_cached_key(|path| {
        Vec::from_iter(path.as_os_str().as_bytes().iter().map(slash_first))
    });
    paths
}

impl FileStamp {
    /// Returns the state of what is at `path`. `content` is used only if that is a file.
    pub fn of(metadata: &Metadata) -> Self {
        let modified =
            metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
        Self { inode: metadata.ino(), size: metadata.len(), modified }
    }
}

impl PathState {
    /// `content` is used only if it is a file.
    pub fn of(path: &Path, metadata: &Metadata, content: ContentId) -> io::Result<Self> {
        let kind = if metadata.is_file() {
            PathKind::File { content, stamp: Some(FileStamp::of(metadata)) }
        } else if metadata.is_dir() {
            PathKind::Folder {
                is_opaque: xattr::get(path, OPAQUE_ATTRIBUTE).is_ok_and(|value| value.is_some()),
            }
        } else if metadata.is_symlink() {
            PathKind::Link(StoredPath(with_folder_access(path, || fs::read_link(path))?))
        } else {
            PathKind::Special(metadata.mode() & !0o7777)
        };
        Ok(Self {
            mode: metadata.mode() & 0o7777,
            owner: Some((metadata.uid(), metadata.gid())),
            kind,
        })
    }

    /// Whether this is a folder.
    pub fn is_folder(&self) -> bool {
        matches!(self.kind, PathKind::Folder { .. })
    }

    /// Returns the id of the bytes, if this is a file.
    pub fn content(&self) -> Option<ContentId> {
        if let PathKind::File { content, .. } = self.kind { Some(content) } else { None }
    }

    /// Returns the number of the bytes, if this is a file that the recorder has numbered.
    pub fn content_number(&self) -> Option<u64> {
        if let ContentId::Numbered(number) = self.content()? { Some(number) } else { None }
    }

    /// Returns the stamp, if this is a file and it was recorded.
    pub fn stamp(&self) -> Option<FileStamp> {
        if let PathKind::File { stamp, .. } = self.kind { stamp } else { None }
    }

    /// Whether both are files that are known to have the same bytes.
    pub fn has_content_of(&self, other: &Self) -> bool {
        self.content().is_some_and(|own| own != ContentId::Unknown && Some(own) == other.content())
    }
}

impl PathDifference {
    /// Whether the two states really differ. A new modification time alone is not a change.
    pub fn is_change(&self) -> bool {
        match (&self.before, &self.after) {
            (Some(before), Some(after)) if before.content().is_some() => {
                !before.has_content_of(after)
                    || (before.mode, before.owner) != (after.mode, after.owner)
            }
            (before, after) => before != after,
        }
    }

    /// Whether the path was never anything but a folder, before or after.
    pub fn is_folder_change(&self) -> bool {
        [&self.before, &self.after].into_iter().flatten().all(PathState::is_folder)
    }
}

/// Compares the bytes, because a link to `a/` is not the same as a link to `a`.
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
