//! The base of a task: the content that each source file had when the copy was made.
//!
//! All contents are in one file, because creating files takes most of a copy's time. The base needs
//! nothing from git, so it covers uncommitted work, and folders that are no repository.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::{
        ffi::OsStringExt,
        fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use serde::{Deserialize, Serialize};

use super::{applied::AppliedFile, ignored::IgnoredListing};
use crate::{
    store,
    workspace::{Workspace, read::open_regular},
};

const LISTING_FILE: &str = "base.list";
const CONTENTS_FILE: &str = "base.contents";

/// A file or a symbolic link, with its content or its target.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version {
    pub kind: VersionKind,
    pub bytes: Vec<u8>,
}

/// Whether a [`Version`] is a link, or else its permissions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum VersionKind {
    File { mode: u32 },
    Link,
}

/// Where a [`Version`] is in the file of contents.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredVersion {
    pub kind: VersionKind,
    pub offset: u64,
    pub length: u64,
}

/// A file's inode, size and times. While they stay the same, so does the file.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u64, u64, [i64; 4]);

/// One file of the base.
#[derive(Serialize, Deserialize)]
pub struct BaseFile {
    pub version: StoredVersion,
    /// The stamps with which the original and the copy are known to have that version.
    pub stamps: Vec<Stamp>,
}

/// The files of the base, by their paths from the root.
#[derive(Default, Serialize, Deserialize)]
pub struct BaseListing {
    pub files: BTreeMap<OsString, BaseFile>,
    /// Each time that a file was applied, oldest first.
    pub applied: BTreeMap<OsString, Vec<AppliedFile>>,
    pub ignored: IgnoredListing,
}

/// The file of contents, to which several threads can add at once.
pub struct BaseContents {
    file: File,
    length: AtomicU64,
}

/// A task's base, opened for reading and changing.
pub struct Base {
    pub listing: BaseListing,
    pub contents: BaseContents,
    folder: PathBuf,
}

impl Version {
    /// Reads what is at the path `inner` of a workspace. It is `None` unless that is a file or a
    /// link, in real folders.
    pub fn read(workspace: &Workspace, inner: &OsStr) -> io::Result<Option<Self>> {
        let path = workspace.root().join(inner);
        let read = || match workspace.metadata_without_links(&path) {
            Some(metadata) if metadata.is_symlink() => {
                let bytes = fs::read_link(&path)?.into_os_string().into_vec();
                Ok(Some(Self { kind: VersionKind::Link, bytes }))
            }
            Some(metadata) if metadata.is_file() => {
                let mut bytes = Vec::new();
                open_regular(&path)?.read_to_end(&mut bytes)?;
                Ok(Some(Self { kind: VersionKind::of_file(&metadata), bytes }))
            }
            _ => Ok(None),
        };
        read().map_err(|error| naming(inner.as_ref(), error))
    }
}

/// Returns `error` with the path that it is about.
pub fn naming(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl VersionKind {
    /// Returns the kind of a regular file.
    pub fn of_file(metadata: &Metadata) -> Self {
        Self::File { mode: metadata.mode() & 0o777 }
    }
}

impl Stamp {
    /// Returns the stamp of a file or a link.
    pub fn of(file: &Metadata) -> Self {
        Self(
            file.ino(),
            file.len(),
            [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()],
        )
    }

    /// Whether `file` is the stamped one and unwritten, although it may have been moved or linked.
    pub fn is_of_same_content(&self, file: &Metadata) -> bool {
        let Self(inode, size, [seconds, nanoseconds, ..]) = *self;
        (inode, size, seconds, nanoseconds)
            == (file.ino(), file.len(), file.mtime(), file.mtime_nsec())
    }
}

impl BaseContents {
    /// Opens the contents in a task's folder. If `is_new`, they start empty.
    pub fn open(folder: &Path, is_new: bool) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(is_new).truncate(is_new).mode(0o600);
        let file = options.open(folder.join(CONTENTS_FILE))?;
        Ok(Self { length: file.metadata()?.len().into(), file })
    }

    /// Sets aside room for `length` bytes, and returns its offset.
    pub fn reserve(&self, length: u64) -> u64 {
        self.length.fetch_add(length, Relaxed)
    }

    /// Writes into room that has been set aside.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    /// Stores a whole version.
    pub fn add(&self, version: &Version) -> io::Result<StoredVersion> {
        let length = version.bytes.len() as u64;
        let offset = self.reserve(length);
        self.write_at(&version.bytes, offset)?;
        Ok(StoredVersion { kind: version.kind, offset, length })
    }

    /// Reads a version back, if there is one.
    pub fn get(&self, stored: Option<StoredVersion>) -> io::Result<Option<Version>> {
        let Some(StoredVersion { kind, offset, length }) = stored else { return Ok(None) };
        if offset.saturating_add(length) > self.length.load(Relaxed) && length > 0 {
            return Err(io::Error::other(format!("its {CONTENTS_FILE} is damaged")));
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(Some(Version { kind, bytes }))
    }
}

impl BaseListing {
    /// Whether the file at the path `inner` counts as a source, even if git has come to ignore it.
    pub fn has_source(&self, inner: &OsStr) -> bool {
        self.files.contains_key(inner) || self.applied.contains_key(inner)
    }

    /// Writes the listing of a new task. Nothing depends on it yet, so it does not wait for the disk.
    pub fn save_first(&self, folder: &Path) -> io::Result<()> {
        fs::write(folder.join(LISTING_FILE), self.encode()?)
    }

    fn encode(&self) -> io::Result<Vec<u8>> {
        postcard::to_stdvec(self).map_err(io::Error::other)
    }
}

impl Base {
    /// Opens the base in a task's folder.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let listing = postcard::from_bytes(&fs::read(folder.join(LISTING_FILE))?)
            .map_err(|_| io::Error::other(format!("its {LISTING_FILE} is damaged")))?;
        Ok(Self { listing, contents: BaseContents::open(folder, false)?, folder: folder.into() })
    }

    /// Returns the base's version of the file at the path `inner`.
    pub fn version(&self, inner: &OsStr) -> io::Result<Option<Version>> {
        self.contents.get(self.listing.files.get(inner).map(|file| file.version))
    }

    /// Saves the changed listing, after the contents that it refers to.
    pub fn save(&self) -> io::Result<()> {
        self.contents.file.sync_data()?;
        store::replace_private(&self.folder.join(LISTING_FILE), &self.listing.encode()?)
    }
}
