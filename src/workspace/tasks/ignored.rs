//! Finding what a task has done to ignored files and dependencies, which are never applied.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    fs::Metadata,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    base::{Stamp, Version},
    changes::TaskChanges,
    folders::{FileRole, Folder},
};
use crate::{store::access, text, workspace::Workspace};

/// A folder with more changed files than this is named as a whole.
const MOST_NAMED_IN_A_FOLDER: usize = 20;
/// Python writes this folder into its packages whenever it runs them.
const BYTECODE_FOLDER: &str = "__pycache__";

/// What the copy held besides source files when it was made, by paths from the root.
#[derive(Default, Serialize, Deserialize)]
pub struct IgnoredListing {
    pub files: BTreeMap<OsString, IgnoredFile>,
    /// A digest of the paths in each dependency folder. They are too many to list.
    pub dependencies: BTreeMap<OsString, u64>,
    /// When the copy was complete, in seconds and nanoseconds.
    copied: (i64, i64),
}

/// An ignored file in the copy, as it was made.
#[derive(Serialize, Deserialize)]
pub struct IgnoredFile {
    stamp: Stamp,
    is_shared: bool,
}

/// The paths at which a task's copy differs from its [`IgnoredListing`].
#[derive(Default)]
pub struct IgnoredChanges {
    files: BTreeSet<PathBuf>,
    dependencies: BTreeSet<PathBuf>,
}

/// The state of one walk over a copy.
struct IgnoredWalk<'a> {
    task: &'a TaskChanges,
    original: &'a Workspace,
    found: IgnoredChanges,
    present: IgnoredListing,
    /// The folders of build output and git data, in which new files are nobody's work.
    unwatched: Vec<PathBuf>,
}

impl IgnoredListing {
    /// Notes an ignored file that has just been put into the copy.
    pub fn add_file(&mut self, inner: OsString, metadata: &Metadata) {
        let file = IgnoredFile { stamp: Stamp::of(metadata), is_shared: metadata.nlink() > 1 };
        self.files.insert(inner, file);
    }

    /// Notes the names of the files in `folder`, if it is part of a dependency folder.
    pub fn add_dependency_names(&mut self, folder: &Folder<'_>) {
        let Some(top) = watched_dependency(folder) else { return };
        let digest = self.dependencies.entry(top.into()).or_default();
        for (name, kind) in &folder.entries {
            if !kind.is_dir() && folder.role_of(name, false) == FileRole::Dependency {
                // If another build of weir hashes differently, it only names a folder too many.
                let mut hasher = DefaultHasher::new();
                (folder.inner().as_os_str(), name).hash(&mut hasher);
                *digest = digest.wrapping_add(hasher.finish());
            }
        }
    }

    /// Notes that the copy is now complete.
    pub fn finish(&mut self) {
        let now = Timestamp::now();
        self.copied = (now.as_second(), now.subsec_nanosecond().into());
    }

    /// Whether the file at `inner` was ignored when `copy` was made, and the task has left it alone.
    pub fn is_untouched(&self, copy: &Workspace, inner: &OsStr) -> bool {
        let Some(file) = self.files.get(inner) else { return false };
        let Some(now) = copy.metadata_without_links(&copy.root().join(inner)) else { return false };
        if !file.is_shared {
            return file.stamp == Stamp::of(&now);
        }
        // The user's side can change a shared file's number of links, and write to it in place.
        let users = copy.original_root().join(inner).symlink_metadata();
        file.stamp.is_of_same_content(&now) || users.is_ok_and(|users| is_same_file(&users, &now))
    }

    /// Unlike the modification time, the change time cannot be kept by a move or set back.
    fn has_changed_since_copying(&self, metadata: &Metadata) -> bool {
        (metadata.ctime(), metadata.ctime_nsec()) > self.copied
    }
}

impl IgnoredChanges {
    /// Compares the task's copy with what it held when it was made from `original`.
    pub fn find(task: &TaskChanges, original: &Workspace) -> io::Result<Self> {
        let mut walk = IgnoredWalk {
            task,
            original,
            found: Self::default(),
            present: IgnoredListing::default(),
            unwatched: Vec::new(),
        };
        walk.visit(&Folder::top(&task.copy, task.copy.root(), FileRole::Source)?)?;
        walk.add_removed_and_renamed();
        walk.add_sources_moved_out_of_sight()?;
        Ok(walk.found)
    }

    /// Whether the task has changed none of them.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.dependencies.is_empty()
    }

    /// Returns a phrase for each kind of change.
    pub fn describe(&self) -> Vec<String> {
        let mut by_top = BTreeMap::<_, Vec<String>>::new();
        for file in &self.files {
            let top = file.iter().next().unwrap_or_default();
            by_top.entry(top).or_default().push(file.display().to_string());
        }
        let mut files = Vec::new();
        for (top, names) in by_top {
            if names.len() > MOST_NAMED_IN_A_FOLDER {
                files.push(format!("{} in {}", text::count(names.len(), "file"), top.display()));
            } else {
                files.extend(names);
            }
        }
        let folders = self.dependencies.iter().map(|folder| folder.display().to_string()).collect();
        [(files, "ignored files"), (folders, "dependency folders")]
            .into_iter()
            .filter(|(names, _)| !names.is_empty())
            .map(|(names, what)| format!("its changes to {what}: {}", names.join(", ")))
            .collect()
    }
}

impl IgnoredWalk<'_> {
    fn visit(&mut self, folder: &Folder<'_>) -> io::Result<()> {
        if matches!(folder.role, FileRole::BuildOutput | FileRole::GitData) {
            self.unwatched.push(folder.path.clone());
            return Ok(());
        }
        self.present.add_dependency_names(folder);
        for (name, kind) in &folder.entries {
            let visited = if kind.is_dir() {
                let listing = &self.task.base.listing.ignored;
                folder.enter_as_copied(name, listing).and_then(|inner| self.visit(&inner))
            } else {
                self.visit_file(folder, name)
            };
            match visited {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                // Whatever cannot be looked at may be work.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.found.files.insert(folder.inner().join(name));
                }
                visited => visited?,
            }
        }
        Ok(())
    }

    fn visit_file(&mut self, folder: &Folder<'_>, name: &OsStr) -> io::Result<()> {
        let listing = &self.task.base.listing;
        let inner = folder.inner().join(name);
        match (folder.role_of(name, false), watched_dependency(folder)) {
            (FileRole::Ignored, _)
                if !listing.has_source(inner.as_os_str())
                    && !listing.ignored.is_untouched(&self.task.copy, inner.as_os_str()) =>
            {
                self.found.files.insert(inner);
            }
            (FileRole::Dependency, Some(top))
                if !self.found.dependencies.contains(top)
                    && self.is_changed_dependency(folder, name)? =>
            {
                self.found.dependencies.insert(top.into());
            }
            _ => {}
        }
        Ok(())
    }

    fn is_changed_dependency(&self, folder: &Folder<'_>, name: &OsStr) -> io::Result<bool> {
        let (copy, listing) = (&self.task.copy, &self.task.base.listing.ignored);
        let file = folder.path.join(name).symlink_metadata()?;
        // The change time of a shared file also moves when another task links it, or the user
        // removes it. Its folder is the task's alone.
        let may_have_changed = listing.has_changed_since_copying(&file)
            && ((file.mtime(), file.mtime_nsec()) > listing.copied
                || listing.has_changed_since_copying(&folder.path.symlink_metadata()?));
        if !may_have_changed {
            return Ok(false);
        }
        let inner = folder.inner().join(name).into_os_string();
        let (Some(users), Some(tasks)) =
            (Version::read(self.original, &inner)?, Version::read(copy, &inner)?)
        else {
            return Ok(true);
        };
        // weir itself may have pointed the file at the copy.
        Ok(users.kind != tasks.kind
            || users.bytes != tasks.bytes && copy.with_path_of_copy(&users.bytes) != tasks.bytes)
    }

    fn add_removed_and_renamed(&mut self) {
        let (copy, listing) = (&self.task.copy, &self.task.base.listing.ignored);
        for inner in listing.files.keys() {
            if copy.metadata_without_links(&copy.root().join(inner)).is_none() {
                self.found.files.insert(inner.into());
            }
        }
        let (before, now) = (&listing.dependencies, &self.present.dependencies);
        for top in before.keys().chain(now.keys()) {
            if before.get(top).unwrap_or(&0) != now.get(top).unwrap_or(&0) {
                self.found.dependencies.insert(top.into());
            }
        }
    }

    /// Applying deletes such a file from its old place, so the task's may be the only one left.
    fn add_sources_moved_out_of_sight(&mut self) -> io::Result<()> {
        let TaskChanges { copy, base, changes, .. } = self.task;
        let changed = changes.files.keys().filter_map(|inner| base.listing.files.get(inner));
        let stamps = Vec::from_iter(changed.flat_map(|file| &file.stamps));
        if changes.files.values().all(Option::is_some) {
            return Ok(());
        }
        for folder in &self.unwatched {
            for (inner, _) in access::descendants(folder)? {
                let path = folder.join(inner);
                let is_moved = path
                    .symlink_metadata()
                    .is_ok_and(|file| stamps.iter().any(|stamp| stamp.is_of_same_content(&file)));
                if is_moved {
                    self.found.files.insert(path.strip_prefix(copy.root()).unwrap_or(&path).into());
                }
            }
        }
        Ok(())
    }
}

/// Returns the dependency folder to which the files in `folder` belong, unless they are a cache.
fn watched_dependency<'a>(folder: &'a Folder<'_>) -> Option<&'a Path> {
    let holds_packages =
        folder.role == FileRole::Dependency && !folder.path.ends_with(BYTECODE_FOLDER);
    folder.dependency_top.as_deref().filter(|_| holds_packages)
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}
