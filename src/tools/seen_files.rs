//! Which version of a file the model has seen, so that it never overwrites a change unknowingly.

use std::path::Path;

use crate::{
    session::{SeenFile, Session},
    workspace::version_of,
};

/// What the model knows of a file's present content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Familiarity {
    /// It has neither read nor written the file with a file tool, or there is no such file.
    Unseen,
    Current,
    /// The file has changed since the model last saw it.
    Outdated,
}

/// Returns what the model in `session` knows of the file at the resolved `path`.
pub fn familiarity(session: &Session, path: &Path) -> Familiarity {
    let transcript = session.transcript();
    let seen = transcript.seen_files.iter().rfind(|seen| seen.path == path.to_string_lossy());
    match seen.zip(version_of(path)) {
        None => Familiarity::Unseen,
        Some((seen, version)) if seen.version == version => Familiarity::Current,
        Some(_) => Familiarity::Outdated,
    }
}

/// Returns the present version of the file at the resolved `path`, to be recorded as seen.
pub fn present_version(path: &Path) -> Option<SeenFile> {
    Some(SeenFile { path: path.to_string_lossy().into(), version: version_of(path)? })
}
