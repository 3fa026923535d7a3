//! The old contents that one turn and its undos have kept.

use std::{
    fs::{self, File, FileTimes},
    io::{self, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use tokio_util::sync::CancellationToken;

use super::{
    comparison::Objects,
    state::{Content, Stamp, State},
};
use crate::store::{
    self,
    access::{with_folder_access, with_owner_access},
};

/// Holds a folder for each turn, named as its record is.
pub const KEPT: &str = "kept";
/// Within a turn's folder, for what a tool can make again and is pruned first.
pub const GENERATED: &str = "generated";
const STAGED: &str = "staged";
/// Between two such pieces a copy can be stopped.
const PIECE: u64 = 32 << 20;

#[derive(Debug, Clone)]
pub struct Kept {
    folder: PathBuf,
    pub objects: Objects,
}

impl Kept {
    pub fn new(checkpoints: &Path, turn: &str) -> Self {
        Self { folder: checkpoints.join(KEPT).join(turn), objects: Objects::of(checkpoints) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn place_for(&self, number: u64, is_generated: bool) -> PathBuf {
        let folder = if is_generated { self.folder.join(GENERATED) } else { self.folder.clone() };
        folder.join(number.to_string())
    }

    pub fn find(&self, content: Content) -> Option<PathBuf> {
        match content {
            Content::Numbered(number) => [false, true]
                .into_iter()
                .map(|is_generated| self.place_for(number, is_generated))
                .find(|place| place.exists()),
            Content::Object(id) => Some(self.objects.path(id)).filter(|place| place.exists()),
            Content::Unknown => None,
        }
    }

    /// A file with the bytes that `state` had at `path`: their copy, or else the file itself if it has not changed.
    pub fn source_of(&self, path: &Path, state: &State) -> Option<PathBuf> {
        let is_unchanged =
            || path.symlink_metadata().is_ok_and(|found| Some(Stamp::of(&found)) == state.stamp());
        self.find(state.content()?).or_else(|| is_unchanged().then(|| path.into()))
    }

    /// Holds on to a file whose bytes an undo needs at another path, since the undo may first remove or replace it.
    pub fn stage(&self, file: &Path, number: u64) -> io::Result<()> {
        let place = self.staged(number);
        if place.exists()
            || self.link(file, &place).is_ok()
            || self.find(Content::Numbered(number)).is_some()
        {
            return Ok(());
        }
        self.copy(file, &place, &CancellationToken::new())
    }

    pub fn is_staged(&self, content: Content) -> bool {
        matches!(content, Content::Numbered(number) if self.staged(number).exists())
    }

    pub fn clear_staged(&self) {
        drop(fs::remove_dir_all(self.folder.join(STAGED)));
    }

    /// The file to restore `content` from, unless it has been damaged. `stamp` is that of the original.
    pub fn checked_source(&self, content: Content, stamp: Option<Stamp>) -> io::Result<PathBuf> {
        let source = match content {
            Content::Numbered(number) if self.is_staged(content) => Some(self.staged(number)),
            Content::Object(id) if !self.objects.is_whole(id) => None,
            _ => self.find(content),
        };
        // It may have grown, since whoever had a removed file open could go on writing it.
        let is_whole = |source: &PathBuf| {
            source.metadata().is_ok_and(|found| stamp.is_none_or(|stamp| found.len() >= stamp.size))
        };
        source.filter(is_whole).ok_or_else(|| io::Error::other("its copy is missing or damaged"))
    }

    fn staged(&self, number: u64) -> PathBuf {
        self.folder.join(STAGED).join(number.to_string())
    }

    /// Keeps the very inode, which costs no copy. It works only within one mount.
    pub fn link(&self, file: &Path, place: &Path) -> io::Result<()> {
        in_new_folder(place, || with_folder_access(file, || fs::hard_link(file, place)))
    }

    /// The copy appears whole or not at all. Where the file system can, it shares the original's blocks.
    pub fn copy(&self, file: &Path, place: &Path, cancel: &CancellationToken) -> io::Result<()> {
        let draft = place.with_extension("part");
        let copied = in_new_folder(place, || copy_file(file, &draft, cancel))
            .and_then(|()| fs::rename(&draft, place));
        if copied.is_err() {
            drop(fs::remove_file(draft));
        }
        copied
    }

    /// Makes what has been kept, and the way to it, outlast a power cut.
    pub fn sync(&self, place: &Path) -> io::Result<()> {
        with_owner_access(place, || File::open(place))?.sync_all()?;
        for folder in
            place.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.folder))
        {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }
}

fn in_new_folder(place: &Path, mut make: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    match (make(), place.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            store::create_private_dir(folder).and_then(|()| make())
        }
        (made, _) => made,
    }
}

pub fn open_to_read(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    with_owner_access(path, || File::options().read(true).custom_flags(flags).open(path))
}

/// Makes `target` a private file with the bytes, the time and the extended attributes of `source`.
pub fn copy_file(source: &Path, target: &Path, cancel: &CancellationToken) -> io::Result<()> {
    let original = open_to_read(source)?;
    drop(fs::remove_file(target));
    let mut copy = File::options().write(true).create_new(true).mode(0o600).open(target)?;
    while io::copy(&mut (&original).take(PIECE), &mut copy)? == PIECE {
        if cancel.is_cancelled() {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
    store::copy_extended_attributes(source, &copy);
    copy.set_times(FileTimes::new().set_modified(original.metadata()?.modified()?))
}

pub fn have_same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let (mut one, mut other) = (open_to_read(one)?, open_to_read(other)?);
    let (about_one, about_other) = (one.metadata()?, other.metadata()?);
    if (about_one.dev(), about_one.ino()) == (about_other.dev(), about_other.ino()) {
        return Ok(true);
    }
    if about_one.len() != about_other.len() {
        return Ok(false);
    }
    let length = about_one.len().clamp(1, 256 << 10) as usize;
    let (mut piece, mut other_piece) = (vec![0; length], vec![0; length]);
    loop {
        let count = one.read(&mut piece)?;
        other.read_exact(&mut other_piece[..count])?;
        if count == 0 || piece[..count] != other_piece[..count] {
            return Ok(count == 0);
        }
    }
}
