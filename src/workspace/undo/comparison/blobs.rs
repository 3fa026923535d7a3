//! Using git's blobs in place of copies: a file that matches its blob is copied only once it has
//! changed.

use std::{
    collections::BTreeMap,
    io::{self, Read, Seek, Write},
    path::Path,
};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::{
    copy_budget::CopyBudget,
    objects::{ObjectId, ObjectStore},
    tree::{TreeDifferences, TreeKind},
};
use crate::{sandbox::git_with, text, workspace::repository::worktree_of};

/// How many blobs to ask git for at a time, since its whole answer is in memory.
const BLOBS_AT_ONCE: usize = 256;
const SHA1_DIGITS: usize = 40;

/// A reader that also hashes what it reads, as git would.
struct HashingReader<'a, R> {
    source: &'a mut R,
    hash: Context,
}

impl<R: Read> Read for HashingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.hash.update(&buffer[..count]);
        Ok(count)
    }
}

/// Returns the id of the file's content, if that is exactly the blob's. An edit, a filter or other
/// line endings make it differ.
pub fn content_id_if_same(
    file: &mut impl Read,
    size: u64,
    blob: &str,
) -> io::Result<Option<ObjectId>> {
    let algorithm = if blob.len() == SHA1_DIGITS { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 };
    let mut hashing = HashingReader { source: file, hash: Context::new(algorithm) };
    hashing.hash.update(format!("blob {size}\0").as_bytes());
    let content = ObjectId::of(&mut hashing)?;
    Ok((text::hex(hashing.hash.finish().as_ref()) == blob).then_some(content))
}

/// Stores each side of a difference that only git has. A failure is only logged, because undo
/// reports whatever is missing.
pub fn copy_from_git(differences: &TreeDifferences, objects: &ObjectStore, budget: &CopyBudget) {
    let mut by_worktree: BTreeMap<&Path, Vec<&str>> = BTreeMap::new();
    for (path, states) in differences {
        for state in states.iter().flatten() {
            if let TreeKind::InGit { content, blob } = &state.kind
                && !objects.path(*content).exists()
                && let Some(worktree) = worktree_of(path)
            {
                by_worktree.entry(worktree).or_default().push(blob);
            }
        }
    }
    for (worktree, blobs) in by_worktree {
        for some in blobs.chunks(BLOBS_AT_ONCE) {
            if let Err(error) = copy_some(worktree, some, objects, budget) {
                tracing::warn!(%error, "comparison.blobs.fail");
            }
        }
    }
}

fn copy_some(
    worktree: &Path,
    blobs: &[&str],
    objects: &ObjectStore,
    budget: &CopyBudget,
) -> io::Result<()> {
    let mut wanted = tempfile::tempfile()?;
    wanted.write_all((blobs.join("\n") + "\n").as_bytes())?;
    wanted.rewind()?;
    let answer = git_with(worktree, &["cat-file", "--batch=%(objectsize)"], &[], Some(wanted))?;
    // Each blob comes as a line with its size, its bytes and a line feed. A missing one is only a
    // line.
    let mut rest = &answer[..];
    while let Some(end) = rest.iter().position(|&byte| byte == b'\n') {
        let size = String::from_utf8_lossy(&rest[..end]).parse::<usize>();
        rest = &rest[end + 1..];
        if let Some(bytes) = size.ok().and_then(|size| rest.get(..size)) {
            if budget.take(bytes.len() as u64, false) {
                objects.put(bytes)?;
            }
            rest = rest.get(bytes.len() + 1..).unwrap_or_default();
        }
    }
    Ok(())
}
