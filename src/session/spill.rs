//! Results too long for the conversation, saved where `read_file` can page through them.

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

/// Pages are counted in lines, and a server's JSON often has only one.
const LONGEST_LINE: usize = 1000;

impl Session {
    pub fn spill(&self, content: &str) -> Result<PathBuf> {
        let mut folded = String::with_capacity(content.len());
        for mut line in mask::apply(content).split_inclusive('\n') {
            while line.len() > LONGEST_LINE {
                let (start, rest) = line.split_at(line.floor_char_boundary(LONGEST_LINE));
                folded.extend([start, "\n"]);
                line = rest;
            }
            folded += line;
        }
        let path = self.spill_folder.join(format!("result-{}.txt", text::nonce()));
        let written =
            store::append_private(&path).and_then(|mut file| file.write_all(folded.as_bytes()));
        written.map_err(|error| Error::io("write", &path, error))?;
        Ok(path)
    }

    /// Whether the resolved `path` is one of this session's saved results.
    pub fn spilled(&self, path: &Path) -> bool {
        path.parent().is_some_and(|parent| {
            parent.ends_with(&self.id)
                && self.spill_folder.canonicalize().is_ok_and(|folder| folder == parent)
        })
    }
}
