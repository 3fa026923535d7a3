//! Which version of a file the model has seen, so that it never overwrites a change unknowingly.

use std::path::Path;

use crate::{
    session::{SeenFile, Session},
    text,
    workspace::{Workspace, version_of},
};

/// Reading one page of a larger file must not mean reading all of it.
const MAX_DIGESTED_BYTES: u64 = 256 << 10;

/// Whether the file at the resolved `path` has a change that the model in `session` has not seen.
pub fn has_unseen_change(session: &Session, workspace: &Workspace, path: &Path) -> bool {
    let Some((_, seconds, nanoseconds)) = version_of(path) else { return false };
    let transcript = session.transcript();
    if let Some(seen) =
        transcript.seen_files.iter().rfind(|seen| seen.path == path.to_string_lossy())
    {
        return !is_unchanged(seen);
    }
    if session.parent().is_some_and(|parent| has_unseen_change(parent, workspace, path)) {
        return true;
    }
    // The model may know any other file from a search or a command. So what counts is whether
    // someone else has changed it during the conversation.
    let began = transcript
        .user_messages
        .first()
        .map(|first| (first.time.as_second(), first.time.subsec_nanosecond().into()));
    let name = workspace.show(path);
    began.is_some_and(|began| (seconds, nanoseconds) > began)
        && !transcript.call_summary.changed.newest_first().any(|changed| *changed == *name)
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
