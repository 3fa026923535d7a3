//! Which version of a file the model has seen, so that it never overwrites a change unknowingly.

use std::path::Path;

use crate::{
    session::{SeenFile, Session},
    text,
    workspace::version_of,
};

/// Reading one page of a larger file must not mean reading all of it.
const MAX_DIGESTED_BYTES: u64 = 256 << 10;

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
    match seen.filter(|_| path.exists()) {
        None => Familiarity::Unseen,
        Some(seen) if is_unchanged(seen) => Familiarity::Current,
        Some(_) => Familiarity::Outdated,
    }
}

/// Returns the present version of the file at the resolved `path`, to be recorded as seen.
pub fn present_version(path: &Path) -> Option<SeenFile> {
    Some(SeenFile {
        path: path.to_string_lossy().into(),
        version: version_of(path)?,
        digest: digest_of(path),
    })
}

/// Whether a file still has the content that the model saw.
pub fn is_unchanged(seen: &SeenFile) -> bool {
    let path = Path::new(&seen.path);
    version_of(path) == Some(seen.version)
        || seen.digest.is_some() && digest_of(path) == seen.digest
}

fn digest_of(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_DIGESTED_BYTES)?;
    std::fs::read(path).ok().map(text::digest)
}
