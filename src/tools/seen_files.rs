//! Which version of a file the model has seen, so that it never overwrites a change unknowingly.

use std::{collections::HashMap, path::Path, sync::Mutex};

use crate::{
    session::{SeenFile, Session},
    sync::Locked,
    text,
    workspace::{Checkpoints, FilePage, version_of},
};

/// Reading one page of a larger file must not mean reading all of it.
const MAX_DIGESTED_BYTES: u64 = 256 << 10;

/// Whether the file at the resolved `path` has a change that the model in `session` has not seen.
pub fn has_unseen_change(session: &Session, checkpoints: &Checkpoints, path: &Path) -> bool {
    let Some((_, seconds, nanoseconds)) = version_of(path) else { return false };
    let transcript = session.transcript();
    if let Some(seen) =
        transcript.seen_files.iter().rfind(|seen| seen.path == path.to_string_lossy())
    {
        return !is_unchanged(seen);
    }
    if session.parent().is_some_and(|parent| has_unseen_change(parent, checkpoints, path)) {
        return true;
    }
    // The model may know any other file from a search or a command. So what counts is whether
    // it has changed during the conversation, unless all of it is the agent's own work.
    let began = transcript
        .user_messages
        .first()
        .map(|first| (first.time.as_second(), first.time.subsec_nanosecond().into()));
    began.is_some_and(|began| (seconds, nanoseconds) > began)
        && path.metadata().is_ok_and(|file| file.len() > 0)
        && !checkpoints.is_made_by_agent(path)
}

/// How far the model has read each file from its start, so that the pages of one version add up.
#[derive(Default)]
pub struct ReadingProgress(Mutex<HashMap<(String, String), (SeenFile, usize)>>);

impl ReadingProgress {
    /// Notes that `page` of `file` was read in `session`. Returns whether all of it now has been.
    pub fn add_page(&self, session: &Session, file: &SeenFile, page: &FilePage) -> bool {
        let mut progress = self.0.locked();
        let key = (session.id().to_owned(), file.path.clone());
        let of_this_version =
            progress.remove(&key).filter(|(earlier, _)| earlier.version == file.version);
        let mut lines_read = of_this_version.map_or(0, |(_, lines)| lines);
        let has_no_gap = page.skipped <= lines_read;
        if has_no_gap && !page.has_more {
            return true;
        }
        if has_no_gap {
            lines_read = lines_read.max(page.skipped + page.lines);
        }
        progress.insert(key, (file.clone(), lines_read));
        false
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

/// Returns a version that no file has, which records that the model does not know this one.
pub fn unknown_version(path: &Path) -> SeenFile {
    SeenFile { path: path.to_string_lossy().into(), version: (0, 0, 0), digest: None }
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
