//! Saving the whole output of a command whose result is cut.
//!
//! Commands may read these files. They may not read other long results, which can be outside
//! content and would reach the model without being marked as such.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{Session, long_results::is_directly_in};
use crate::{
    store,
    text::{self, mask},
};

const FOLDER_NAME: &str = "output";
const MAX_FILE_BYTES: u64 = 64 << 20;
/// One file may take one such part of the storage budget, and all files together about four.
const PARTS_OF_BUDGET: u64 = 32;
/// The least room that a file takes on disk.
const BLOCK_BYTES: u64 = 4096;
/// How much text is collected before it is masked and written.
const BATCH_BYTES: usize = 64 << 10;
/// No secret is this long, so text is written even if it still looks like the start of one.
const MAX_UNWRITTEN_BYTES: usize = 1 << 20;

/// How much this process has saved since it last removed old files. It starts high, so that the
/// first save removes what earlier runs have left.
static SAVED_SINCE_CLEAN_UP: AtomicU64 = AtomicU64::new(MAX_FILE_BYTES);

/// The place where one session's output is saved.
pub struct OutputStore {
    folder: PathBuf,
    file_limit: u64,
}

/// A file that a command's output is being written to, with credentials masked.
pub struct SavedOutput {
    file: File,
    path: PathBuf,
    unwritten: String,
    written: u64,
    limit: u64,
    is_whole: bool,
}

impl Session {
    /// Returns the folder for saved output, which need not exist. A subagent uses its parent's, so
    /// that its report can name a file there.
    fn output_folder(&self) -> PathBuf {
        match &self.parent {
            Some((parent, _)) => parent.output_folder(),
            None => self.results_folder.join(FOLDER_NAME),
        }
    }

    /// Returns the resolved folder with this session's saved output, if any has been saved.
    pub fn existing_output_folder(&self) -> Option<PathBuf> {
        self.output_folder().canonicalize().ok()
    }

    /// Whether the resolved `path` is output that was saved for this session.
    pub fn is_saved_output(&self, path: &Path) -> bool {
        let folders = self.parent().unwrap_or(self).results_folders();
        folders.iter().any(|folder| is_directly_in(path, &folder.join(FOLDER_NAME)))
    }

    /// Returns the place for this session's output. Nothing is created before the first save.
    pub fn output_store(&self, storage_budget: u64) -> OutputStore {
        let file_limit = MAX_FILE_BYTES.min(storage_budget / PARTS_OF_BUDGET);
        OutputStore { folder: self.output_folder(), file_limit }
    }
}

impl OutputStore {
    /// Starts a new file, after removing old ones if they take too much room.
    pub fn create(&self) -> io::Result<SavedOutput> {
        if SAVED_SINCE_CLEAN_UP.load(Relaxed) >= self.file_limit {
            SAVED_SINCE_CLEAN_UP.store(0, Relaxed);
            self.remove_oldest_files();
        }
        SAVED_SINCE_CLEAN_UP.fetch_add(BLOCK_BYTES, Relaxed);
        let path = self.folder.join(format!("{}.txt", text::nonce()));
        let file = store::append_private(&path)?;
        let disk = rustix::fs::fstatvfs(&file)?;
        Ok(SavedOutput {
            file,
            path: path.canonicalize()?,
            unwritten: String::new(),
            written: 0,
            limit: self.file_limit.min(disk.f_bavail.saturating_mul(disk.f_frsize) / 10),
            is_whole: true,
        })
    }

    /// Removes the oldest output of all sessions, until the rest takes the room of two full files.
    fn remove_oldest_files(&self) {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let Some(sessions) = self.folder.ancestors().nth(2) else { return };
        let mut files = Vec::new();
        for session in entries(sessions) {
            if !session.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            for file in entries(&session.path().join(FOLDER_NAME)) {
                if let Ok(found) = file.metadata() {
                    let changed = (found.mtime(), found.mtime_nsec());
                    files.push((changed, found.len().max(BLOCK_BYTES), file.path()));
                }
            }
        }
        files.sort();
        let mut total = 0;
        for (_, size, path) in files.into_iter().rev() {
            total += size;
            if total > 2 * self.file_limit {
                drop(fs::remove_file(path));
            }
        }
    }
}

impl SavedOutput {
    /// Adds the next text of the output.
    pub fn push(&mut self, text: &str) -> io::Result<()> {
        if !self.is_whole {
            return Ok(());
        }
        self.unwritten += text;
        if self.unwritten.len() < BATCH_BYTES {
            return Ok(());
        }
        // A secret that is split between two writes would not be recognised.
        let safe = mask::safe_prefix(&self.unwritten).len();
        let is_too_much_left = self.unwritten.len() - safe > MAX_UNWRITTEN_BYTES;
        self.write(if is_too_much_left { self.unwritten.len() } else { safe })
    }

    /// Writes the rest. Returns the file's path, and its size if the output was too long for it.
    pub fn finish(mut self) -> io::Result<(PathBuf, Option<u64>)> {
        if self.is_whole {
            self.write(self.unwritten.len())?;
        }
        Ok((self.path, (!self.is_whole).then_some(self.written)))
    }

    fn write(&mut self, length: usize) -> io::Result<()> {
        // Search tools take a file with a NUL in it for binary.
        let masked = mask::apply(&self.unwritten[..length]).replace('\0', "␀");
        self.unwritten.drain(..length);
        let room = usize::try_from(self.limit - self.written).unwrap_or(usize::MAX);
        self.is_whole = masked.len() <= room;
        let kept = &masked[..masked.floor_char_boundary(room)];
        self.written += kept.len() as u64;
        SAVED_SINCE_CLEAN_UP.fetch_add(kept.len() as u64, Relaxed);
        self.file.write_all(kept.as_bytes())
    }
}
