//! Saving results that are too long for the conversation, where `read_file` can page through them.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use super::Session;
use crate::{
    error::{Error, Result},
    store,
    text::{self, mask},
};

/// Longer lines are wrapped, because pages are counted in lines and a server's JSON often has only
/// one.
const MAX_LINE_BYTES: usize = 1000;

impl Session {
    /// Saves `content` to a new file, with credentials masked, and returns its path.
    pub fn save_long_result(&self, content: &str) -> Result<PathBuf> {
        let mut wrapped = String::with_capacity(content.len());
        for mut line in mask::apply(content).split_inclusive('\n') {
            while line.len() > MAX_LINE_BYTES {
                let (start, rest) = line.split_at(line.floor_char_boundary(MAX_LINE_BYTES));
                wrapped.extend([start, "\n"]);
                line = rest;
            }
            wrapped += line;
        }
        let path = self.results_folder.join(format!("result-{}.txt", text::nonce()));
        let written =
            store::append_private(&path).and_then(|mut file| file.write_all(wrapped.as_bytes()));
        written.map_err(|error| Error::io("write", &path, error))?;
        Ok(path)
    }

    /// Whether the resolved `path` is one of this session's saved results.
    pub fn is_saved_result(&self, path: &Path) -> bool {
        self.results_folders().iter().any(|folder| is_directly_in(path, folder))
    }
}

/// Whether the resolved `path` is in `folder` itself, which need not be resolved.
pub(super) fn is_directly_in(path: &Path, folder: &Path) -> bool {
    path.parent().is_some_and(|parent| {
        parent.file_name() == folder.file_name()
            && folder.canonicalize().is_ok_and(|folder| folder == parent)
    })
}
