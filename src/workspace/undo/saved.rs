//! Saving the old contents of files for one turn and its undos.

use std::{
    fs::{self, File, FileTimes},
    io::{self, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use tokio_util::sync::CancellationToken;

use super::{
    comparison::ObjectStore,
    state::{ContentId, FileStamp, PathState},
};
use crate::store::{
    self,
    access::{with_folder_access, with_owner_access},
};

/// The folder, within a project's checkpoint folder, that has a folder for each turn, named by the
/// id of its record.
pub const SAVED_FOLDER: &str = "kept";
/// The folder, within a turn's, for generated content. That is pruned first.
pub const GENERATED_FOLDER: &str = "generated";
const STAGED_FOLDER: &str = "staged";
/// How many bytes are copied between two checks for cancellation.
const COPY_CHUNK: u64 = 32 << 20;

/// The old file contents that one turn and its undos have saved.
///
/// Each is a file named by its content number, and is either a hard link to the original or a copy.
/// Contents that a comparison copied are in `objects`, which all turns share.
#[derive(Debug, Clone)]
pub struct SavedContents {
    folder: PathBuf,
    pub objects: ObjectStore,
}

impl SavedContents {
    /// Returns the saved contents of the turn with this record id. It creates nothing on disk.
    pub fn new(checkpoints: &Path, turn: &str) -> Self {
        Self {
            folder: checkpoints.join(SAVED_FOLDER).join(turn),
            objects: ObjectStore::of(checkpoints),
        }
    }

    /// Returns the turn's folder of saved contents.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns the path at which the content with this number is to be saved.
    pub fn path_for(&self, number: u64, is_generated: bool) -> PathBuf {
        let folder =
            if is_generated { self.folder.join(GENERATED_FOLDER) } else { self.folder.clone() };
        folder.join(number.to_string())
    }

    /// Returns the path of the saved `content`, if it has been saved.
    pub fn find(&self, content: ContentId) -> Option<PathBuf> {
        match content {
            ContentId::Numbered(number) => {
                let place_for = |is_generated| self.path_for(number, is_generated);
                [false, true].into_iter().map(place_for).find(|target| target.exists())
            }
            ContentId::Object(id) => Some(self.objects.path(id)).filter(|target| target.exists()),
            ContentId::Unknown => None,
        }
    }

    /// Returns a file with the bytes that `state` had at `path`: their saved copy, or else the file
    /// itself if it has not changed.
    pub fn source_of(&self, path: &Path, state: &PathState) -> Option<PathBuf> {
        let is_unchanged = || {
            path.symlink_metadata()
                .is_ok_and(|metadata| Some(FileStamp::of(&metadata)) == state.stamp())
        };
        self.find(state.content()?).or_else(|| is_unchanged().then(|| path.into()))
    }

    /// Saves a file temporarily because an undo needs its bytes at another path, and may remove or
    /// replace it first.
    pub fn stage(&self, file: &Path, number: u64) -> io::Result<()> {
        let target = self.staged(number);
        if target.exists()
            || self.link(file, &target).is_ok()
            || self.find(ContentId::Numbered(number)).is_some()
        {
            return Ok(());
        }
        self.copy(file, &target, &CancellationToken::new())
    }

    /// Whether [`Self::stage`] has saved `content`.
    pub fn is_staged(&self, content: ContentId) -> bool {
        matches!(content, ContentId::Numbered(number) if self.staged(number).exists())
    }

    /// Deletes the staged files, once an undo has finished.
    pub fn clear_staged(&self) {
        drop(fs::remove_dir_all(self.folder.join(STAGED_FOLDER)));
    }

    /// Returns the file to restore `content` from, or an error if it is missing or damaged. `stamp`
    /// is the original's.
    pub fn checked_source(
        &self,
        content: ContentId,
        stamp: Option<FileStamp>,
    ) -> io::Result<PathBuf> {
        let source = match content {
            ContentId::Numbered(number) if self.is_staged(content) => Some(self.staged(number)),
            ContentId::Object(id) if !self.objects.is_intact(id) => None,
            _ => self.find(content),
        };
        // It may have grown, because a process that had the removed file open could continue to
        // write it.
        let is_whole = |source: &PathBuf| {
            source
                .metadata()
                .is_ok_and(|metadata| stamp.is_none_or(|stamp| metadata.len() >= stamp.size))
        };
        source.filter(is_whole).ok_or_else(|| io::Error::other("its copy is missing or damaged"))
    }

    fn staged(&self, number: u64) -> PathBuf {
        self.folder.join(STAGED_FOLDER).join(number.to_string())
    }

    /// Saves `file` as a hard link at `target`, which copies nothing. It works only within one
    /// mount.
    pub fn link(&self, file: &Path, target: &Path) -> io::Result<()> {
        with_parent_folder(target, || with_folder_access(file, || fs::hard_link(file, target)))
    }

    /// Saves a copy of `file` at `target`, either complete or not at all. Where the file system
    /// can, the copy shares the original's blocks.
    pub fn copy(&self, file: &Path, target: &Path, cancel: &CancellationToken) -> io::Result<()> {
        let draft = target.with_extension("part");
        let copied = with_parent_folder(target, || copy_file(file, &draft, cancel))
            .and_then(|()| fs::rename(&draft, target));
        if copied.is_err() {
            drop(fs::remove_file(draft));
        }
        copied
    }

    /// Flushes a saved file and the folders above it to the disk, so that it survives a power cut.
    pub fn sync(&self, target: &Path) -> io::Result<()> {
        with_owner_access(target, || File::open(target))?.sync_all()?;
        let above = target.ancestors().skip(1);
        for folder in above.take_while(|folder| folder.starts_with(&self.folder)) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }
}

/// Runs `make`. If the folder of `target` is missing, creates it and runs `make` again.
fn with_parent_folder(target: &Path, mut make: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    match (make(), target.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            store::create_private_dir(folder).and_then(|()| make())
        }
        (made, _) => made,
    }
}

/// Opens a file for reading, even if its owner has no permission to. A link is not followed.
pub fn open_to_read(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    with_owner_access(path, || File::options().read(true).custom_flags(flags).open(path))
}

/// Makes `target` a private file with the bytes, the time and the extended attributes of `source`.
pub fn copy_file(source: &Path, target: &Path, cancel: &CancellationToken) -> io::Result<()> {
    let original = open_to_read(source)?;
    drop(fs::remove_file(target));
    let mut copy = File::options().write(true).create_new(true).mode(0o600).open(target)?;
    while io::copy(&mut (&original).take(COPY_CHUNK), &mut copy)? == COPY_CHUNK {
        if cancel.is_cancelled() {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
    store::copy_extended_attributes(source, &copy);
    copy.set_times(FileTimes::new().set_modified(original.metadata()?.modified()?))
}

/// Whether two files have the same content.
pub fn have_same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let (mut one, mut other) = (open_to_read(one)?, open_to_read(other)?);
    let (first, second) = (one.metadata()?, other.metadata()?);
    if (first.dev(), first.ino()) == (second.dev(), second.ino()) {
        return Ok(true);
    }
    if first.len() != second.len() {
        return Ok(false);
    }
    let length = first.len().clamp(1, 256 << 10) as usize;
    let (mut piece, mut other_piece) = (vec![0; length], vec![0; length]);
    loop {
        let count = one.read(&mut piece)?;
        other.read_exact(&mut other_piece[..count])?;
        if count == 0 || piece[..count] != other_piece[..count] {
            return Ok(count == 0);
        }
    }
}
